"""The entry point: exit codes, and one line for each error or note."""

import gc
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from lowdim.cli.app import app
from lowdim.core.errors import DataWarning, LowdimError
from lowdim.core.joining import HOW_TO_RESUME, is_lost_contact
from lowdim.core.launch import is_first_process

# The library's errors name its own parameters, which the user typed as these options.
_OPTIONS = {"n_components": "--dim", "max_time": "--time"}
_PARAMETER = re.compile(rf"(^|: )({'|'.join(_OPTIONS)})[= ]")


def run() -> None:
    """`main`, for a process of its own."""
    # Walking every imported library's objects, as they load and at exit, takes a third of a second.
    gc.set_threshold(200_000)
    try:
        main()
    finally:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> None:
    shown: set[str] = set()

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if str(message) not in shown and is_first_process():
            shown.add(str(message))
            _say("Note" if issubclass(category, DataWarning) else "Warning", message)

    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # a name may not fit the console's encoding
    with warnings.catch_warnings(action="always", category=DataWarning):
        warnings.showwarning = show
        try:
            app(arguments, prog_name="lowdim", windows_expand_args=False)  # commands expand their globs
        except (LowdimError, OSError) as error:
            _say("Error", _PARAMETER.sub(lambda found: f"{found[1]}{_OPTIONS[found[2]]} ", str(error)))
            sys.exit(1)
        except RuntimeError as error:
            if not is_lost_contact(error):
                raise
            _say(
                "Error", f"Another worker has died or cannot be reached. {HOW_TO_RESUME} ({str(error)[:160]})"
            )
            sys.exit(1)
        except MemoryError:
            _say("Error", "Out of memory. Use fewer columns or a shorter code.")
            sys.exit(1)


def _say(kind: str, message: object) -> None:
    print(f"{kind}: {' '.join(str(message).split())}", file=sys.stderr)
