"""`lowdim`, as a worker that meets the fate named by its first argument, once, at its 25th batch."""

import os
import signal
import sys
from pathlib import Path

from lowdim.cli.main import run
from lowdim.core.batches import Batches

fate, plain, served = Path(sys.argv.pop(1)), Batches.__next__, []


def serve(batches):
    served.append(None)
    if os.environ["RANK"] == "1" and len(served) == 25 and not fate.exists():
        fate.touch()
        os.kill(os.getpid(), getattr(signal, fate.name))
    return plain(batches)


Batches.__next__ = serve
run()
