"""What `torchrun` tells a process about its job. Kept apart so that the command line starts without NumPy."""

import os


def launched_workers() -> int:
    """The number of processes that `torchrun` started, or 1."""
    return int(os.environ.get("WORLD_SIZE", "1")) if "RANK" in os.environ else 1


def is_first_process() -> bool:
    return launched_workers() == 1 or os.environ["RANK"] == "0"


def local_rank() -> int:
    """This process's place among those on its machine."""
    return int(os.environ.get("LOCAL_RANK", "0"))
