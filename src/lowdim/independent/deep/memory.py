"""How much memory a fit needs, worked out before any of it is taken."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lowdim.core.errors import InputError
from lowdim.core.threads import thread_count
from lowdim.independent.deep.stages import LocalStage

MOST_COPIED = 2**25  # weights, past which no spare copy is kept to go back to

_MAPS_AT_ONCE = 8  # of the largest, beside those that the way back needs, and with the spares


def largest_map(stages: Sequence[LocalStage]) -> int:
    return max(
        max(math.prod(stage.inputs), math.prod(stage.responses) * (1 + stage.signed)) for stage in stages
    )


def usual_batch(stages: Sequence[LocalStage]) -> int:
    """The images of one team. A large network needs more of them to outweigh its update."""
    return 256 if sum(stage.n_weights for stage in stages) > MOST_COPIED else 64


def checked_count(stages: Sequence[LocalStage]) -> int:
    """The rows that measure the objective, and calibrate the stages."""
    return max(64, min(1024, 2**22 // largest_map(stages)))


def training_bytes(stages: Sequence[LocalStage], batch: int, n_regions: int, *, is_joint: bool) -> int:
    """Per worker: the weights, two moments for each that is being trained, and the maps of a team's batch."""
    combined = sum if is_joint else max
    trained = combined(stage.n_weights for stage in stages)
    weights = sum(stage.n_weights for stage in stages) + (4 if trained <= MOST_COPIED else 2) * trained
    kept = combined(math.prod(stage.inputs) + math.prod(stage.responses) for stage in stages)
    maps = max(batch, checked_count(stages)) * (kept + _MAPS_AT_ONCE * largest_map(stages))
    slab = max(stage.n_weights // stage.grid[0] for stage in stages)
    n_slabs = min(2 * thread_count() + 2, 2 * max(stage.grid[0] for stage in stages))  # gradients and fields
    return 4 * ((weights + maps) // n_regions + n_slabs * slab)


def host_bytes() -> float:
    """This worker's share of the machine's memory, or infinity where that is unknown."""
    limit = math.inf
    with suppress(AttributeError, ValueError, OSError):
        limit = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(ValueError, OSError):  # a container's
        limit = min(limit, int(Path("/sys/fs/cgroup/memory.max").read_text(encoding="ascii")))
    return limit / int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def check_room(stages: Sequence[LocalStage], needed: int, room: float, purpose: str, remedy: str) -> None:
    if needed > room:
        raise InputError(
            f"A network of {sum(stage.n_weights for stage in stages):,} weights needs {needed / 1e9:,.1f} GB "
            f"per worker {purpose}, and there are {room / 1e9:,.1f} GB. {remedy}"
        )
