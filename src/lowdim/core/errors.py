"""The errors that users are meant to see. Each says what was wrong, where, and what to do."""

import warnings
from collections.abc import Iterable


class LowdimError(Exception):
    """A fault in what lowdim was given, rather than in lowdim."""


class InputError(LowdimError, ValueError):
    """Data or a setting that cannot be used."""


class ModelFileError(LowdimError, ValueError):
    """A model file that is damaged, foreign or too new."""


class DataWarning(UserWarning):
    """A choice that lowdim made about the data, such as leaving a column out."""


def listing(names: Iterable[object], most: int = 6) -> str:
    """The first few names, quoted, for a one-line message."""
    quoted = [repr(name if len(name) <= 40 else name[:37] + "...") for name in map(str, names)]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def note(message: str) -> None:
    """Tell the user of a choice that was made about their data."""
    warnings.warn(message, DataWarning, stacklevel=2)
