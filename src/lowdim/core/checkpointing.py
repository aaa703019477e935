"""Checkpoints. A fit resumes by running again: each training loop finds its own file and skips to that step.

A loop's files are named by its place in the fit and by its settings. Each worker keeps its own last two, so
that one is left which all have, whenever any of them was killed.
"""

import copy
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lowdim.core import model_file
from lowdim.core.clock import now, set_now
from lowdim.core.errors import InputError, ModelFileError, note
from lowdim.core.files import user_path
from lowdim.core.fingerprint import FitInputs
from lowdim.core.settings import check_number
from lowdim.core.types import FilePath
from lowdim.core.workers import ALONE, Workers

USUAL_SECONDS = 30.0
_NAME = re.compile(r"loop-[0-9]+-[0-9a-f]{12}-worker-[0-9]+-[01]\.checkpoint")
_MOST_TIME_SHARE = 0.05


@dataclass
class Snapshot(model_file.Saveable):
    number: int  # of the save, within its loop
    seconds: float
    state: dict[str, Any]
    fingerprint: int | None = None  # of the fit's inputs


@dataclass
class Checkpoints:
    folder: Path
    every: float
    n_loops: int = 0
    workers: Workers = ALONE
    is_cut_short: bool = False  # by Ctrl-C, so there is more to do
    _last_save: float = 0.0
    _save_seconds: float = 0.0
    _unwritten: dict[Path, tuple[Snapshot, FitInputs | None]] = field(default_factory=dict)

    def name_for(self, settings: str, workers: Workers) -> str:
        self.n_loops += 1
        self.workers = max(self.workers, workers, key=lambda each: each.size)
        digest = hashlib.sha256(f"{settings} {workers.size}".encode()).hexdigest()[:12]
        return f"loop-{self.n_loops}-{digest}-worker-{self.workers.rank}"

    def latest(self, name: str, workers: Workers) -> Snapshot | None:
        """The newest that every worker has."""
        found: dict[int, Snapshot] = {}
        for path in (self._path(name, 0), self._path(name, 1)):
            if path.is_file():
                try:
                    snapshot = model_file.load(path, lambda _: Snapshot, {})
                    found[snapshot.number] = snapshot
                except ModelFileError, InputError:
                    note(f"The checkpoint {path} is damaged, and is passed over.")
        shared = set.intersection(*workers.gather(set(found)))
        return found[max(shared)] if shared else None

    def has_other_checkpoint(self, name: str) -> bool:
        """Whether the current loop was saved under another name, that is, other settings or data shape."""
        paths = self.folder.glob(f"loop-{self.n_loops}-*.checkpoint")
        return any(not path.name.startswith(name.partition("-worker-")[0]) for path in paths)

    def resumed(self, snapshot: Snapshot) -> None:
        set_now(snapshot.seconds)
        self._last_save = snapshot.seconds

    def discard(self, name: str) -> None:
        for number in (0, 1):
            with suppress(OSError):
                self._path(name, number).unlink()

    @property
    def is_due(self) -> bool:
        wait = max(self.every, self._save_seconds / _MOST_TIME_SHARE if self.every >= USUAL_SECONDS else 0)
        return now() - self._last_save >= wait

    def keep(self, name: str, snapshot: Snapshot, inputs: FitInputs | None, *, is_last: bool = False) -> None:
        """A finished loop waits in memory while the fit is young, so that a short fit writes nothing."""
        if is_last and now() < self.every:
            self._unwritten[self._path(name, snapshot.number)] = copy.deepcopy(snapshot), inputs
            return
        pending = self._unwritten | {self._path(name, snapshot.number): (snapshot, inputs)}
        self._unwritten, self._save_seconds = {}, 0.0
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            for path, (checkpoint, checkpoint_inputs) in pending.items():
                # The fingerprint is computed once, so its time does not lengthen the save interval.
                checkpoint.fingerprint = checkpoint_inputs.fingerprint if checkpoint_inputs else None
                started = now()
                model_file.save(checkpoint, path)
                self._save_seconds += now() - started
        except (OSError, InputError) as error:  # a full disk is no reason to lose the fit itself
            note(f"Training goes on without a checkpoint. {error}")
        self._last_save = now()

    def clear(self) -> None:
        self.workers.gather(None)  # until the first worker has written the model, all may be needed
        with suppress(OSError):
            for path in list(self.folder.iterdir()):
                if _NAME.fullmatch(path.name) or re.fullmatch(r"\.[0-9a-f]{12}\.partial", path.name):
                    path.unlink(missing_ok=True)
            self.folder.rmdir()

    def _path(self, name: str, number: int) -> Path:
        return self.folder / f"{name}-{number % 2}.checkpoint"


_current: ContextVar[Checkpoints | None] = ContextVar("checkpoints", default=None)


def current_checkpoints() -> Checkpoints | None:
    return _current.get()


@contextmanager
def checkpoints(folder: FilePath, every: float = USUAL_SECONDS) -> Iterator[None]:
    """Within it, training saves its state in `folder` as it goes, and resumes from what it finds there.

    If the block is killed or fails, run it again. Once it ends well, the checkpoints are deleted, so save
    the model inside it. Give each fit that runs at the same time a folder of its own.

    Parameters
    ----------
    every : float
        Seconds between saves. From 30 on, they are also kept to a twentieth of the time.

    Examples
    --------
    >>> import lowdim, numpy as np
    >>> folder = getfixture("tmp_path")
    >>> with lowdim.checkpoints(folder / "checkpoints"):
    ...     vae = lowdim.VAE(1, max_epochs=5).fit(np.random.default_rng(0).random((99, 3)))
    ...     vae.save(folder / "vae.lowdim")
    """
    store = Checkpoints(user_path(folder), check_number("every", every))
    if store.folder.exists() and not store.folder.is_dir():
        raise InputError(f"Cannot keep checkpoints in {folder}: it is a file. Choose another name.")
    token, outside = _current.set(store), now()
    set_now(0)
    try:
        yield
        if not store.is_cut_short:
            store.clear()
    finally:
        _current.reset(token)
        set_now(outside + now())
