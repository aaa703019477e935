"""The one form that a recording takes between its readers and its writers."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lowdim.core.errors import InputError, listing, note
from lowdim.core.rows import Rows
from lowdim.core.types import Array
from lowdim.data.datasets import Table, name_key
from lowdim.data.signals.tracks import Samples, extent, side_by_side

TIME, TRIGGER = "time or index", "labels or triggers"

_TRIGGER_NAME = re.compile(
    r"(?<![a-z])(?:status|trig|trigger|trg|sti|stim|stimulus|marker|event|label|class|annotation|epoch|trial|id)"
    r"s?(?![a-z])",
    re.IGNORECASE,
)
_FEW_LEVELS, _MOST_CODES = 10, 64


@dataclass(eq=False)
class Channel:
    """Its values are `stored * gain + offset`. Whole numbers stay whole, so that their rounding shows."""

    name: str
    stored: Samples | None  # None for text
    gain: float = 1.0
    offset: float = 0.0
    unit: str = ""
    rate: float | None = None
    carried_as: str = ""  # why it is not taken for a signal
    original: Any = None  # what its reader needs to write it back: an EDF signal, a column, an audio file
    is_changed: bool = False
    unpadded_length: int | None = None  # set if `stored` was padded to the length of a longer file

    def __len__(self) -> int:
        return len(self.original if self.stored is None else self.stored)

    def values(self, part: slice = slice(None), padding_value: float = np.nan) -> Array:
        assert self.stored is not None
        values: Array = self.stored[part].astype(np.float64) * self.gain + self.offset
        if self.unpadded_length is not None:
            values[max(0, self.unpadded_length - (part.start or 0)) :] = padding_value
        return values


@dataclass
class Recording:
    origin: str
    channels: list[Channel]
    form: str  # "audio", "edf" or "table"
    has_names: bool = True
    is_transposed: bool = False
    is_sources: bool = False
    original: Any = None  # the input's metadata: an EDF file, audio files or a table
    files: Sequence[Path] = ()
    matrix: Array | None = field(default=None, repr=False)  # if the channels are the columns of one
    record_onsets: Array | None = None  # of each data record in seconds, if the recording is discontinuous
    unmodified_signals: Sequence[Channel] = ()  # the separated channels, if no source is dropped

    @property
    def signals(self) -> list[Channel]:
        """The result of a separation without the passthrough channels: sources or cleaned channels."""
        return [channel for channel in self.channels if channel.is_changed] or list(self.unmodified_signals)

    def compute_times(self, rows: slice) -> Array:
        """Return the time of each of these `rows` of `signals`, in seconds after the first sample."""
        signal, indices = self.signals[0], np.arange(rows.start, rows.stop)
        assert signal.rate is not None
        if self.record_onsets is None:
            return indices / signal.rate
        records, offsets = np.divmod(indices, len(signal) // len(self.record_onsets))
        return np.asarray(self.record_onsets[records] + offsets / signal.rate).round(9)

    def as_table(self) -> Table:
        """The names alone, to be looked up as those of any table are."""
        names = [channel.name for channel in self.channels]
        carried = [channel.name for channel in self.channels if channel.carried_as]
        return Table(self.origin, names, lambda: iter(()), has_header=self.has_names, index_names=carried)

    def stacked(self, channels: Sequence[Channel]) -> Rows:
        """The stored samples of these channels, one to a column."""
        if text := [channel.name for channel in channels if channel.stored is None]:
            raise InputError(f"In {self.origin}, {listing(text)} must hold numbers to be separated.")
        if other := next((channel for channel in channels if channel.rate != channels[0].rate), None):
            raise InputError(
                f"In {self.origin}, {channels[0].name!r} is at {channels[0].rate:g} Hz and {other.name!r} at "
                f"{other.rate:g} Hz. Choose channels of one rate."
            )
        if self.matrix is not None and list(channels) == self.channels:
            return Rows.of(self.matrix)
        return side_by_side([channel.stored for channel in channels])

    def kept(self, path: Path, channels: Iterable[Channel]) -> list[Channel]:
        """The channels that a format can hold, with a note on the rest."""
        kept = list(channels)
        if lost := [each.name for each in self.channels if each not in kept and each.carried_as != TIME]:
            note(f"{path} lacks {listing(lost)}, which its format cannot hold.")
        return kept


def in_own_units(stored: Rows, channels: Sequence[Channel], dtype: Any = None) -> Rows:
    """A view of what `Recording.stacked` gave."""
    gains, offsets = np.array([(channel.gain, channel.offset) for channel in channels]).T
    if dtype is None and (gains == 1).all() and not offsets.any():
        return stored
    dtype = dtype or stored.dtype
    if not np.ptp(gains) and not offsets.any():  # with few channels, one factor is several times faster
        return stored.mapped(lambda values: np.multiply(values, gains[0], dtype=dtype))
    return stored.mapped(lambda values: (values * gains + offsets).astype(dtype, copy=False))


def is_trigger(name: str, stored: Array) -> bool:
    """Named as one, or whole numbers that take a few values, or that mostly stand still at one of some."""
    if _TRIGGER_NAME.search(name):
        return True
    if len(np.unique(stored[:4096])) > _MOST_CODES:  # spares a signal the sort of all its samples
        return False
    levels = np.unique(stored[np.isfinite(stored)])
    if len(levels) > _MOST_CODES or (levels != np.rint(levels)).any():
        return False
    n_changes = np.count_nonzero(np.diff(np.nan_to_num(stored)))
    return bool(len(levels) <= min(_FEW_LEVELS, len(stored) / 10) or n_changes < len(stored) / 20)


def is_flat(stored: Samples) -> bool:
    lowest, highest = extent(stored)
    return not highest > lowest


def distinct(names: Iterable[str]) -> list[str]:
    """A name that repeats gets -2, -3 and so on."""
    found: dict[str, str] = {}
    for name in names:
        candidate, count = name, 1
        while name_key(candidate).casefold() in found:
            count += 1
            candidate = f"{name}-{count}"
        found[name_key(candidate).casefold()] = candidate
    return list(found.values())
