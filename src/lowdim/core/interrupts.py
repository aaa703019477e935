"""Ctrl-C during training: the first one ends the training and lets the fit finish, and a second aborts it."""

import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class FitInterrupted(KeyboardInterrupt):
    """Ctrl-C cut the training short. What was being fitted is whole, with the best weights so far."""


@dataclass
class Interruption:
    is_asked: bool = False
    is_agreed: bool = False  # by all workers
    is_listening: bool = False

    def listen(self) -> None:
        """Until training starts there is nothing to keep. A handler of the user's own is left alone."""
        is_ours = threading.current_thread() is threading.main_thread() and not self.is_asked
        if is_ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._hear)
            self.is_listening = True

    def _hear(self, *_: object) -> None:
        self.is_asked = True
        self.stop_listening()

    def stop_listening(self) -> None:
        if self.is_listening:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            self.is_listening = False


_current: ContextVar[Interruption | None] = ContextVar("interruption", default=None)


def current_interruption() -> Interruption | None:
    return _current.get()


def is_interrupted() -> bool:
    """Whether this process has had a Ctrl-C during the fit."""
    return (interruption := _current.get()) is not None and interruption.is_asked


@contextmanager
def interruptible() -> Iterator[None]:
    """Wraps a whole fit. The outermost one raises `FitInterrupted` once the fit is complete."""
    if _current.get() is not None:
        yield
        return
    token = _current.set(interruption := Interruption())
    try:
        yield
    finally:
        interruption.stop_listening()
        _current.reset(token)
    if interruption.is_asked or interruption.is_agreed:
        raise FitInterrupted("Training was cut short. The model is fitted, with the best weights so far.")


@contextmanager
def warning_if_cut_short() -> Iterator[None]:
    """For a function that returns what it fits, which raising would lose."""
    try:
        yield
    except FitInterrupted as interruption:
        warnings.warn(str(interruption), stacklevel=4)
