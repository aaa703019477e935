"""Progress of long work: a bar on a terminal or in a notebook, and plain lines in a log."""

import sys
import time
from typing import Any, Literal, Self

type Verbose = bool | int | Literal["auto"]

_QUIET_SECONDS = 2.0
_SECONDS_PER_LOG_LINE = 5.0


class Progress:
    """Shows nothing for work under two seconds. `verbose="auto"` also keeps out of logs."""

    def __init__(self, label: str, verbose: Verbose) -> None:
        self._label = label
        self._interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._enabled = self._interactive if verbose == "auto" else bool(verbose)
        self._next_time = time.perf_counter() + _QUIET_SECONDS
        self._bar: Any = None

    def update(self, share_done: float | None, note: str = "") -> None:
        """Report the share of the work that is done, or None if that is unknown."""
        if not self._enabled or (now := time.perf_counter()) < self._next_time:
            return
        if self._interactive:
            self._next_time = now + 0.1
            self._bar = self._bar or self._start_bar()
            total = None if share_done is None else 1
            self._bar.update(0, total=total, completed=share_done, note=note, refresh=True)
        else:
            self._next_time = now + _SECONDS_PER_LOG_LINE
            done = "" if share_done is None else f" {share_done:.0%}"
            print(f"{self._label}:{done} {note}".rstrip(), file=sys.stderr, flush=True)

    def _start_bar(self) -> Any:
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[note]}", markup=False),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
        )
        bar.add_task(self._label, total=None, note="")
        bar.start()
        return bar

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()
