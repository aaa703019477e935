"""Blind source separation of a recording: x = A s + mean, with independent sources s (Comon, 1994).

Dropping a source takes its column of A, times its signal, from the channels, and leaves all else as it was.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from lowdim.core import model_file
from lowdim.core.errors import InputError, counted, listing, note
from lowdim.core.files import user_path
from lowdim.core.rows import Block, Rows
from lowdim.core.settings import check_parameters, is_whole
from lowdim.core.sources import Only, Stretches
from lowdim.core.types import Array, FilePath
from lowdim.data.codecs.matching import match_columns
from lowdim.data.options import ColumnOptions, ReadOptions
from lowdim.data.signals import files
from lowdim.data.signals.recording import Channel, Recording, distinct, in_own_units
from lowdim.data.signals.tracks import Samples, Tape, is_long, new_spool
from lowdim.independent.ica import ICA
from lowdim.independent.stuck_samples import exclude_stuck_rows
from lowdim.independent.whitening import whitening_of
from lowdim.jobs.applying import refuse_fit_options

_BLOCK_CELLS = 2**21
_SAMPLE_ROWS = 2**16


class SourceNote(NamedTuple):
    source: int
    share_of_power: float
    kurtosis: float
    strongest_channel: str
    stability: float | None


@dataclass
class Separation(model_file.Saveable):
    """How the channels of a recording are unmixed. `ica` takes them in their own units."""

    ica: ICA
    units: list[str]
    names: list[str]  # of all the channels and columns
    is_used: list[bool]
    is_matched_by_name: bool
    n_samples: int
    rate: float | None
    habits: dict[str, Any]

    @property
    def channels(self) -> list[str]:
        """The names of the channels that are separated."""
        return [name for name, is_used in zip(self.names, self.is_used, strict=True) if is_used]

    def summary(self) -> list[SourceNote]:
        """What is known of each source, from the recording that was fitted."""
        ica, names = self.ica, self.channels
        return [
            SourceNote(
                source,
                float(ica.explained_variance_ratio_[source]),
                float(ica.kurtosis_[source]),
                names[np.abs(pattern).argmax()],
                None if ica.stability_ is None else float(ica.stability_[source]),
            )
            for source, pattern in enumerate(ica.mixing_.T)
        ]

    def save(self, path: FilePath) -> None:
        """Write a model file that `lowdim.load` opens."""
        model_file.save(self, path)

    @classmethod
    def _fit(cls, ica: ICA, recording: Recording, used: list[Channel], habits: dict[str, Any]) -> Self:
        stored, asked = recording.stacked(used), ica.n_components
        if lengths := [channel.unpadded_length for channel in used if channel.unpadded_length]:
            overlap = Stretches(0, min(lengths), stored.shape[0])
            stored = Rows(Only(stored.source, overlap))
        rows = in_own_units(stored, used)
        if asked is None and stored is not rows and stored.source.dtype.kind in "iu":
            ica.set_params(n_components=_rank(stored, ica.device))
        return cls(
            ica.fit(rows).set_params(n_components=asked),
            units=[channel.unit for channel in used],
            names=[channel.name for channel in recording.channels],
            is_used=[channel in used for channel in recording.channels],
            is_matched_by_name=recording.has_names and recording.form != "audio",
            n_samples=rows.shape[0],
            rate=used[0].rate,
            habits=habits,
        )

    def _matched(self, recording: Recording) -> list[Channel]:
        positions = match_columns(
            recording.as_table(), self.names, self.is_used, by_name=self.is_matched_by_name
        )
        found = zip(positions, self.is_used, strict=True)
        used = [recording.channels[at] for at, is_used in found if is_used and at is not None]
        if (
            recording.has_names
            and not self.is_matched_by_name
            and [each.name for each in used] != self.channels
        ):
            note(f"Took {listing(each.name for each in used)}, in that order, for {listing(self.channels)}.")
        for channel, unit in zip(used, self.units, strict=True):
            if unit and channel.unit and unit.casefold() != channel.unit.casefold():
                raise InputError(
                    f"In {recording.origin}, {channel.name!r} is in {channel.unit}, but the model was "
                    f"fitted in {unit}. Convert it, or fit again."
                )
        return used

    def _sources(self, recording: Recording, used: list[Channel]) -> Recording:
        signals = self._map_samples(recording, used, self.ica.n_components_, self.ica.transform)
        carried = [channel for channel in recording.channels if channel not in used]
        names = distinct(
            [*(f"source_{number}" for number in range(len(signals))), *(each.name for each in carried)]
        )
        sources = [
            Channel(name, signal, rate=used[0].rate, is_changed=True)
            for name, signal in zip(names, signals, strict=False)
        ]
        renamed = [
            replace(each, name=name) for each, name in zip(carried, names[len(sources) :], strict=True)
        ]
        n_before = min(map(recording.channels.index, used))  # a time column stays in front
        channels = [*renamed[:n_before], *sources, *renamed[n_before:]]
        return replace(recording, channels=channels, is_sources=True)

    def _cleaned(self, recording: Recording, used: list[Channel], drop: Sequence[int]) -> Recording:
        if not drop:
            recording.stacked(used)  # validates the channels
            return replace(recording, unmodified_signals=used)
        signals = self._map_samples(
            recording, used, len(used), lambda rows: self.ica.remove(rows, drop), is_cleaning=True
        )
        new = {
            channel: replace(channel, stored=signal, gain=1.0, offset=0.0, carried_as="", is_changed=True)
            for channel, signal in zip(used, signals, strict=True)
        }
        return replace(recording, channels=[new.get(channel, channel) for channel in recording.channels])

    def _map_samples(
        self,
        recording: Recording,
        used: list[Channel],
        output_count: int,
        function: Callable[[Rows], Array],
        *,
        is_cleaning: bool = False,
    ) -> Sequence[Samples]:
        """Return `output_count` signals. `function` runs in float64, since a channel may be far from zero."""
        stored = recording.stacked(used)
        row_count = stored.shape[0]
        lengths = np.array([channel.unpadded_length or row_count for channel in used])
        dtype = np.float64 if is_cleaning and any(map(_needs_float64, used)) else stored.dtype

        def map_block(block: Block) -> Array:
            if block.span.stop <= lengths.min():
                return function(Rows.of(block.values, first_row=block.start))
            is_padding = np.arange(block.start, block.span.stop)[:, None] >= lengths
            values = self._estimate_ended_channels(block.values, is_padding)
            result = function(Rows.of(values, first_row=block.start))
            return np.where(is_padding, np.nan, result) if is_cleaning else result

        blocks = in_own_units(stored, used, np.float64).blocks(max(256, _BLOCK_CELLS // len(used)))
        if is_long(row_count, output_count):
            spool = new_spool(output_count, dtype)
            for block in blocks:
                spool.append(map_block(block))
            return Tape(spool).tracks()
        signals = np.empty((output_count, row_count), dtype)
        for block in blocks:
            signals[:, block.span] = map_block(block).T
        return list(signals)

    def _estimate_ended_channels(self, values: Array, is_padding: Array) -> Array:
        """Replace the padding of shorter files with its least-squares prediction from the other channels.

        Silence would violate the mixing model, and the unmixing matrix would amplify that error.
        """
        values, mixing, mean = values.copy(), self.ica.mixing_.astype(np.float64), self.ica.mean_
        boundaries = np.flatnonzero(np.diff(is_padding.sum(axis=1), prepend=0)).tolist()
        for start, stop in pairwise([*boundaries, len(values)]):
            has_ended, segment = is_padding[start], values[start:stop]
            coefficients = mixing[has_ended] @ np.linalg.pinv(mixing[~has_ended], rtol=1e-5)
            segment[:, has_ended] = mean[has_ended] + (segment - mean)[:, ~has_ended] @ coefficients.T
        return values


def _rank(stored: Rows, device: str) -> int:
    """Only the whole numbers, and not their values in units, show which directions hold just rounding."""

    def compute_rank(rows: Rows) -> int:
        return len(
            exclude_stuck_rows(rows, partial(whitening_of, n_components=None, device=device))[1].matrix
        )

    if stored.shape[0] > 4 * _SAMPLE_ROWS:
        with suppress(InputError):  # the sample may be all silence
            if compute_rank(stored.sample(_SAMPLE_ROWS, seed=0)) == stored.shape[1]:
                return stored.shape[1]
    return compute_rank(stored)


def _needs_float64(channel: Channel) -> bool:
    """Whether the offset is so large that float32 would lose a noticeable fraction of a quantization step."""
    return abs(channel.offset) > 2**17 * abs(channel.gain)


def separate(
    signals: Any,
    output: FilePath,
    n_components: int | None = None,
    *,
    drop: Sequence[int] | None = None,
    model: Separation | None = None,
    rate: float | None = None,
    raw: bool = False,
    **options: Any,
) -> Separation:
    """Write the independent sources of a recording, or the recording without some of them.

    Parameters
    ----------
    signals : path, list of paths, array or frame
        Audio files, an EDF or BDF file, or a table or array with a channel in each column.
    output : path
        Its extension picks the format. A folder gets one audio file for each source or cleaned input.
    drop : list of int
        Sources, numbered from 0, to remove from the recording. An empty list writes it unmodified.
    model : Separation
        An earlier result, to apply instead of fitting. It supplies the default of `rate`.
    rate : float
        The sampling rate in Hz, for a table or array that has no times.
    **options
        `columns`, `exclude`, the options for reading a table, and the parameters of `ICA`.

    Examples
    --------
    >>> import numpy as np, lowdim
    >>> mixed = np.random.default_rng(0).laplace(size=(2000, 2)) @ [[3, 1, 2], [0, 1, -1]]
    >>> found = lowdim.separate(mixed, getfixture("tmp_path") / "sources.csv")
    >>> found.summary()[0].strongest_channel, found.ica.mixing_.shape
    ('column_1', (3, 2))
    """
    path, reading = user_path(output), ReadOptions.taken_from(options)
    choice = ColumnOptions(options.pop("columns", None) or (), options.pop("exclude", None) or ())
    check_parameters(options, ICA())
    if model is not None and not isinstance(model, Separation):
        raise InputError("The model is not a separation. Make one with `lowdim separate --save`.")
    if model is not None:
        refuse_fit_options(n_components, choice.needs_a_table, options.keys() - {"verbose"})
    numbers = None if drop is None else _source_numbers(drop)
    files.output_form(path)
    if model is None:
        recording = files.read_recording(signals, reading, rate)
        used = _chosen(recording, choice)
    else:
        recording = files.read_recording(signals, reading.with_habits(model.habits), rate, model.rate)
        used = model._matched(recording)
    files.check_writable(recording, used, path, is_cleaned=numbers is not None)
    model = model or Separation._fit(ICA(n_components, **options), recording, used, reading.as_habits())
    result = model._sources(recording, used) if numbers is None else model._cleaned(recording, used, numbers)
    files.write_recording(result, path, raw=raw)
    return model


def _source_numbers(drop: Any) -> list[int]:
    numbers = list(drop) if np.iterable(drop) else [drop]
    if wrong := [number for number in numbers if not is_whole(number) or number < 0]:
        raise InputError(f"There is no source {wrong[0]!r} to drop. Sources are numbered from 0, as in 0,3.")
    return sorted(set(map(int, numbers)))


def _chosen(recording: Recording, options: ColumnOptions) -> list[Channel]:
    table, used = recording.as_table(), []
    chosen, excluded = (
        table.positions(options.columns, "columns"),
        table.positions(options.exclude, "exclude"),
    )
    carried: dict[str, list[str]] = {}
    for position, channel in enumerate(recording.channels):
        if position in excluded or (chosen and position not in chosen):
            continue
        if channel.carried_as and not chosen:
            carried.setdefault(channel.carried_as, []).append(channel.name)
        else:
            used.append(channel)
    for reason, names in carried.items():
        note(f"Left out of the separation ({reason}): {listing(names)}.")
    if len(used) < 2:
        raise InputError(
            f"{recording.origin} has {counted(len(used), 'channel')} to separate. It takes at least two, "
            "and one for each source. Give more files or channels"
            + (", or name the signals with --columns." if carried else ", recorded at the same time.")
        )
    return used
