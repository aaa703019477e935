"""Samples in which a channel is stuck at one value: zeroed, flat-lined, clipped or filled with a sentinel.

They do not follow the mixing model, and are too many for the isolated-outlier test in `glitches`.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy.ndimage import maximum_filter

from lowdim.core.errors import InputError
from lowdim.core.rows import Rows
from lowdim.core.types import Array
from lowdim.independent.whitening import Whitening

_MAX_STUCK_FRACTION = 1 / 3
_BASELINE_FRACTION = 0.25  # a more frequent value is the channel's baseline, such as digital silence
_POINT_MASS_RATIO = 8  # of a value's count to the counts of the adjacent distinct values
_RAIL_RATIO = 3  # the same for a channel's minimum and maximum, where chance ties are rarer
_CHANCE_RUNS_PER_RECORDING = 0.01
_MAX_ANISOTROPY = 0.02
_MARGIN_ROWS, _MAX_SCATTERED_MARGIN_FRACTION = 3, 0.02
_SAMPLE_ELEMENTS, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 2**18, 1024, 2**14


def exclude_stuck_rows(rows: Rows, whiten: Callable[[Rows], Whitening]) -> tuple[Rows, Whitening]:
    """Return the rows to fit and their whitening.

    Stuck rows stay if they only rescale the covariance, as silence in all sources does.
    """
    whitening = whiten(rows)
    if len(indices := find_stuck_rows(rows)):
        with suppress(InputError):  # the remaining rows are all equal
            remaining_whitening = whiten(remaining := rows.exclude(indices))
            if rows.workers.decide(not _is_proportional(whitening, remaining_whitening)):
                return remaining, remaining_whitening
    return rows, whitening


def _is_proportional(first: Whitening, second: Whitening) -> bool:
    if len(first.matrix) != len(second.matrix):
        return False
    variance_ratios = np.linalg.svdvals(second.matrix @ first.inverse.T) ** 2
    return bool(variance_ratios[0] < (1 + _MAX_ANISOTROPY) * variance_ratios[-1])


def find_stuck_rows(rows: Rows) -> Array:
    """Return the ascending indices of the rows with a point-mass value or within an improbably long run."""
    n_rows, n_channels = rows.shape
    if rows.source.is_sparse or not rows.layout.is_numeric:
        return np.arange(0)
    sample_size = int(np.clip(_SAMPLE_ELEMENTS // n_channels, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS))
    sample = rows.sample(sample_size, 0).matrix()
    baselines, point_masses, active_fractions = _find_frequent_values(sample)
    if 2 * len(baselines) > n_channels:
        is_silent = np.all(
            [np.isin(sample[:, channel], values) for channel, values in baselines.items()], axis=0
        )
        if is_silent.mean() < _BASELINE_FRACTION / 2:  # discrete data, such as pixels, and not common silence
            return np.arange(0)
    if rows.layout.groups:  # a table's columns have legitimate point masses, so only runs count
        point_masses = {}
    local_parts, local_counts = [], np.zeros(n_channels)
    for values, _, start in rows.blocks(rows.block_rows(_MIN_SAMPLE_ROWS)):
        is_stuck = _mark_long_runs(values, _CHANCE_RUNS_PER_RECORDING / (n_rows * n_channels))
        for channel, stuck_values in point_masses.items():
            is_stuck[:, channel] |= np.isin(values[:, channel], stuck_values)
        if is_stuck.any():
            for channel, baseline in baselines.items():
                is_stuck[:, channel] &= ~np.isin(values[:, channel], baseline)
            indices = np.flatnonzero(is_stuck.any(axis=1))
            local_counts += is_stuck[indices].sum(axis=0)
            local_parts.append((start + indices, np.packbits(is_stuck[indices], axis=1)))
    # A channel that is stuck more often than this is discrete or piecewise constant by nature.
    is_continuous = np.packbits(
        rows.workers.sum(local_counts) <= _MAX_STUCK_FRACTION * active_fractions * n_rows
    )
    local_indices = [indices[(bits & is_continuous).any(axis=1)] for indices, bits in local_parts]
    stuck = np.concatenate(
        [np.arange(0), *(part for parts in rows.workers.gather(local_indices) for part in parts)]
    )
    max_count = _MAX_STUCK_FRACTION * active_fractions.max() * n_rows
    if len(stuck) > max_count:
        return stuck[:0]
    padded = _add_margins(stuck, n_rows)
    is_segmented = len(padded) <= 2 * len(stuck) + _MAX_SCATTERED_MARGIN_FRACTION * n_rows
    return padded if is_segmented and len(padded) <= max_count else stuck


def _add_margins(indices: Array, n_rows: int) -> Array:
    """Add the rows next to `indices`, since an overdriven channel is distorted between its rails too."""
    starts, stops = (indices - _MARGIN_ROWS).clip(0), (indices + _MARGIN_ROWS + 1).clip(max=n_rows)
    starts[1:] = np.maximum(starts[1:], stops[:-1])
    lengths = stops - starts
    return np.asarray(np.arange(lengths.sum()) + np.repeat(stops - np.cumsum(lengths), lengths))


def _find_frequent_values(sample: Array) -> tuple[dict[int, Array], dict[int, Array], Array]:
    """Return by channel the baselines, the other point masses, and the fraction of values off baseline."""
    ordered = np.array(sample.T, np.result_type(sample.dtype, np.float32), order="C")
    ordered.sort(axis=1)
    baselines, point_masses, active_fractions = {}, {}, np.ones(len(ordered))
    has_repeats = (ordered[:, _POINT_MASS_RATIO - 1 :] == ordered[:, : 1 - _POINT_MASS_RATIO]).any(axis=1)
    for tail in (ordered[:, :_RAIL_RATIO], ordered[:, -_RAIL_RATIO:]):
        has_repeats |= tail[:, 0] == tail[:, -1]
    for channel in np.flatnonzero(has_repeats).tolist():
        starts = np.flatnonzero(np.append(True, ordered[channel, 1:] != ordered[channel, :-1]))
        values, counts = ordered[channel, starts], np.diff(starts, append=len(sample))
        is_baseline = counts > _BASELINE_FRACTION * len(sample)
        adjacent_counts = maximum_filter(counts, footprint=[1, 1, 1, 0, 1, 1, 1], mode="constant", cval=1)
        min_ratios = np.full(len(counts), _POINT_MASS_RATIO)
        min_ratios[[0, -1]] = _RAIL_RATIO
        is_point_mass = (counts >= min_ratios * adjacent_counts) & ~is_baseline
        if is_baseline.any():
            baselines[channel] = values[is_baseline]
            active_fractions[channel] -= counts[is_baseline].sum() / len(sample)
        if is_point_mass.any():
            point_masses[channel] = values[is_point_mass]
    return baselines, point_masses, active_fractions


def _mark_long_runs(values: Array, max_probability: float) -> Array:
    """Mark runs of equal values with a probability under `max_probability` at the channel's tie rate."""
    is_stuck, is_tie = np.zeros(values.shape, bool), values[1:] == values[:-1]
    if not (is_tie[1:] & is_tie[:-1]).any():
        return is_stuck
    padded = np.zeros((values.shape[1], len(values) + 1), bool)
    padded[:, 1:-1] = is_tie.T
    edges = np.flatnonzero(padded.ravel()[1:] != padded.ravel()[:-1])
    (channels, starts), tie_counts = np.divmod(edges[::2], len(values) + 1), edges[1::2] - edges[::2]
    # Counting runs, and not ties, keeps a long stuck segment from raising the rate.
    tie_rates = (np.bincount(channels, minlength=values.shape[1]) + 1) / (len(values) + 1)
    is_long = tie_counts * np.log(tie_rates)[channels] < np.log(max_probability)
    for channel, start, tie_count in zip(
        channels[is_long], starts[is_long], tie_counts[is_long], strict=True
    ):
        is_stuck[start : start + tie_count + 1, channel] = True
    return is_stuck
