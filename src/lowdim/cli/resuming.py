"""What `lowdim fit` does about checkpoints and Ctrl-C."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING

from typer import Exit

import lowdim
from lowdim.core.files import user_path
from lowdim.core.interrupts import FitInterrupted
from lowdim.core.launch import is_first_process

if TYPE_CHECKING:
    from lowdim.api.model import Model

INTERRUPTED = 130


@contextmanager
def resumable(model: Model, output: Path, every: float) -> Iterator[None]:
    """Keep checkpoints beside the output, and on Ctrl-C write the best model so far."""
    output = user_path(output)
    try:
        with lowdim.checkpoints(f"{output}.checkpoints", every) if every else nullcontext():
            yield
    except FitInterrupted:
        if is_first_process():
            model.save(path := name_for_unfinished(output))
            again = " Run the same command again to go on from here." * bool(every)
            print(f"Interrupted. Wrote the best model so far to {path}.{again}", file=sys.stderr)
        raise Exit(INTERRUPTED) from None


def name_for_unfinished(output: Path) -> Path:
    """An unfinished model replaces nothing: the Ctrl-C may have been meant to save that very file."""
    return free_name(user_path(output), "-interrupted", 1)


def free_name(path: Path, mark: str = "", first: int = 2) -> Path:
    """`path`, or if that is taken, the first numbered name that is not."""
    others = (path.with_stem(f"{path.stem}{mark}-{number}") for number in count(first))
    return next(each for each in chain([path], others) if not each.exists())
