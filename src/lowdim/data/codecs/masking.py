"""Keeping a dataset's extreme values out of a fit and out of the codes, by treating them as missing."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Literal

import numpy as np

from lowdim.core.errors import counted, note
from lowdim.core.rows import Rows
from lowdim.core.sources import MatrixSource
from lowdim.core.types import Array
from lowdim.data.codecs.extremes import compute_inlier_bounds, is_sentinel_like
from lowdim.data.codecs.index_columns import find_index_columns
from lowdim.data.codecs.scaling import Extent

# "median" is for a method that rejects missing values, and "report" leaves the values unchanged.
type ExtremePolicy = Literal["missing", "median", "report"]
type ValueCounts = dict[int, Counter[Any]]  # by column

_SAMPLE_ELEMENTS, _POOLED_ELEMENTS, _MAX_SCANNED_ELEMENTS = 2**18, 2**15, 2**25
_MIN_SAMPLE_ROWS = 256
_NEW_TYPO_FACTOR = 100  # times the largest fitted magnitude
_NEW_SENTINEL_FACTOR = 5  # times the fitted range
_MIN_NEW_SENTINEL = 96  # -1 or -9 may be a measurement, unless the fit showed otherwise
_MAX_WARNINGS, _MAX_LISTED_VALUES = 5, 3


@dataclass(frozen=True)
class ExtremeFilter:
    """Each array of bounds has a lower and an upper row, and one column per stored column.

    A codec saves the fields as a dict.
    """

    bounds: Array  # any value outside is extreme
    sentinel_bounds: Array  # a sentinel-like value outside is extreme
    replacements: Array
    is_reported: Array  # whether the fit warned about that side of that column
    retained_values: Sequence[float] = field(default_factory=list)  # from the option `not_missing`

    def compute_mask(self, values: Array) -> Array:
        mask = (values < self.sentinel_bounds[0]) | (values > self.sentinel_bounds[1])
        if mask.any():
            candidates, columns = values[mask], mask.nonzero()[1]
            is_outside = (candidates < self.bounds[0, columns]) | (candidates > self.bounds[1, columns])
            is_known = self.is_reported[(candidates > self.sentinel_bounds[1, columns]) * 1, columns]
            is_code = is_sentinel_like(candidates) & (is_known | (np.abs(candidates) >= _MIN_NEW_SENTINEL))
            is_retained = np.isin(candidates, np.array(self.retained_values, candidates.dtype))
            mask[mask] = (is_outside | is_code) & ~is_retained & np.isfinite(candidates)
        return np.asarray(mask)

    def apply(self, values: Array, unreported: ValueCounts | None = None) -> Array:
        """`values` with the extreme ones replaced. Those that the fit did not report join `unreported`."""
        if not (mask := self.compute_mask(values)).any():
            return values
        if unreported is not None:
            is_reported = np.where(values > self.sentinel_bounds[1], *self.is_reported[::-1])
            _count_values(values, mask & ~is_reported, unreported)
        return np.where(mask, self.replacements.astype(np.result_type(values.dtype, np.float32)), values)

    def exempt_heavy_tails(self, is_heavy_tailed: Array) -> ExtremeFilter:
        """No magnitude marks a new value of these columns as a typo, unless the fit found some."""
        is_exempt = is_heavy_tailed & ~self.is_reported
        return replace(self, bounds=np.where(is_exempt, [[-np.inf], [np.inf]], self.bounds))

    def apply_to_rows(self, rows: Rows) -> Rows:
        if rows.source.in_memory and rows.shape[0] * rows.shape[1] <= _MAX_SCANNED_ELEMENTS:
            return replace(rows, source=MatrixSource(self.apply(rows.matrix())))
        return rows.mapped(lambda values: self.apply(values.astype(rows.dtype, copy=False)), rows.layout)


def fit_extreme_filter(
    rows: Rows,
    extent: Extent | None,
    is_number: Array,
    names: Sequence[str],
    policy: ExtremePolicy,
    retained_values: Sequence[float],
) -> tuple[ExtremeFilter | None, Extent | None]:
    """Warn about the extreme values of `rows`. Return their filter, and the extent without them if any.

    `extent` is that of all `rows`, if it is known. The filter is None under the policy "report".
    """
    # Without `extent`, no pass has been made over `rows`, and a sample from disk would cost one.
    sample = _sample_rows(rows, is_uniform=extent is not None or rows.source.in_memory)
    if extent is None:
        extent = _estimate_extent(rows, sample)
    bounds = np.array([[-np.inf], [np.inf]]).repeat(rows.shape[1], axis=1)
    bounds[:, is_number] = _detect_bounds(sample, extent, is_number, is_complete=len(sample) == rows.shape[0])
    replacements, is_reported = np.full(rows.shape[1], np.nan), np.zeros(bounds.shape, bool)
    detector = ExtremeFilter(bounds, bounds, replacements, is_reported, list(retained_values))
    counts: ValueCounts = {}
    if np.isfinite(bounds).any():
        counts, extent = _scan_rows(rows, detector)
        warn_about_extremes(counts, names, policy)
    if policy == "report":
        return None, None

    is_open = ~is_number | ~np.isfinite(extent.highest - extent.lowest)
    is_index = find_index_columns(inliers := detector.apply(sample), ~is_number)
    ends, signs = np.array([extent.lowest, extent.highest]), np.array([[-1], [1]])
    magnitude, span = np.abs(ends).max(axis=0), extent.highest - extent.lowest
    is_unbounded = is_open | (is_index & (signs > 0))
    new_bounds = signs * np.where(is_unbounded | (magnitude == 0), np.inf, _NEW_TYPO_FACTOR * magnitude)
    sentinel_bounds = np.where(is_unbounded, signs * np.inf, ends + signs * _NEW_SENTINEL_FACTOR * span)
    for column, counter in counts.items():
        extremes = np.array(list(counter))
        for side, sign in enumerate((-1, 1)):
            if len(outside := extremes[sign * extremes > sign * ends[side, column]]):
                is_reported[side, column], sentinel_bounds[side, column] = True, bounds[side, column]
                if is_unbounded[side, column]:  # a counter will pass the smaller sentinel-like values
                    sentinel_bounds[side, column] = (ends[side, column] + outside.min()) / 2
                if len(typos := outside[~is_sentinel_like(outside)]):
                    midpoint = (ends[side, column] + sign * np.min(sign * typos.astype(np.float64))) / 2
                    new_bounds[side, column] = sign * min(sign * midpoint, sign * new_bounds[side, column])
    sentinel_bounds = signs * np.minimum(signs * sentinel_bounds, signs * new_bounds)
    if policy == "median":
        replacements[~is_open] = np.nanmedian(inliers[:, ~is_open], axis=0)
    fitted = ExtremeFilter(new_bounds, sentinel_bounds, replacements, is_reported, list(retained_values))
    return fitted, extent if counts else None


def _sample_rows(rows: Rows, *, is_uniform: bool) -> Array:
    row_count = min(rows.shape[0], max(_MIN_SAMPLE_ROWS, _SAMPLE_ELEMENTS // rows.shape[1]))
    sample = rows.sample(row_count, 0) if is_uniform else rows.take(np.arange(row_count))
    return np.asarray(sample.matrix(), rows.dtype)


def _estimate_extent(rows: Rows, sample: Array) -> Extent:
    """The extent of `sample`, or that of all `rows` if their global range shows that it missed a value."""
    extent = Extent.of(sample)
    if rows.source.in_memory and sample.size < rows.shape[0] * rows.shape[1] <= _MAX_SCANNED_ELEMENTS:
        matrix, ends = rows.matrix(), [extent.lowest, extent.highest]
        ranges = [
            float(np.fmax.reduce(part, None)) - float(np.fmin.reduce(part, None)) for part in (matrix, ends)
        ]
        if ranges[0] > 2 * ranges[1]:
            return Extent.of(matrix)
    return extent


def _detect_bounds(sample: Array, extent: Extent, is_number: Array, *, is_complete: bool) -> Array:
    """The inlier bounds of the numeric columns. `extent` shows the values that `sample` missed."""
    ends = np.array([extent.lowest, extent.highest])[:, is_number]
    values = sample[:, is_number]
    if extent.is_one_measurement(is_number):
        # A pixel that is rarely lit is not extreme, so the columns share one distribution.
        pooled = np.append(values[:: -(-values.size // _POOLED_ELEMENTS)], ends)
        return np.array(compute_inlier_bounds(pooled[:, None]))
    if not is_complete:
        is_sampled = ends == [np.fmin.reduce(values), np.fmax.reduce(values)]
        values = np.vstack([values, np.where(is_sampled, np.nan, ends)])
    bounds = np.array(compute_inlier_bounds(values))
    if np.isfinite(bounds).any():
        inliers = Extent.of(np.where((values < bounds[0]) | (values > bounds[1]), np.nan, values))
        if inliers.is_one_measurement(np.ones(values.shape[1], bool)):
            bounds[0] = np.minimum(bounds[0], np.nanmin(inliers.lowest))
            bounds[1] = np.maximum(bounds[1], np.nanmax(inliers.highest))
    return bounds


def _scan_rows(rows: Rows, detector: ExtremeFilter) -> tuple[ValueCounts, Extent]:
    """The extreme values of all rows, and the extent of the others."""
    local_counts: ValueCounts = {}
    extent = None
    for block in rows.blocks():
        values = detector.apply(block.values.astype(rows.dtype, copy=False), local_counts)
        extent = Extent.of(values).joined(extent)
    results = rows.workers.gather((local_counts, extent))
    counts: ValueCounts = defaultdict(Counter)
    for worker_counts, _ in results:
        for column, counter in worker_counts.items():
            counts[column] += counter
    return counts, reduce(Extent.joined, (extent for _, extent in results if extent is not None))


def _count_values(values: Array, mask: Array, counts: ValueCounts) -> None:
    for column in np.flatnonzero(mask.any(axis=0)).tolist():
        levels, level_counts = np.unique(values[mask[:, column], column], return_counts=True)
        counts.setdefault(column, Counter()).update(dict(zip(levels, level_counts.tolist(), strict=True)))


def warn_about_extremes(counts: ValueCounts, names: Sequence[str], policy: ExtremePolicy = "missing") -> None:
    """One `DataWarning` per column. Under the policy "report", only for suspected sentinels."""
    messages = []
    for column, counter in sorted(counts.items()):
        value, count = counter.most_common(1)[0]
        is_sentinel = count >= 3 or is_sentinel_like(np.array(value))
        listed = ", ".join(
            f"{_format_value(level)} ({counted(level_count, 'row')})"
            for level, level_count in counter.most_common(_MAX_LISTED_VALUES)
        )
        if len(counter) > _MAX_LISTED_VALUES:
            listed += f" and {counted(len(counter) - _MAX_LISTED_VALUES, 'other value')}"
        message = f"Column {names[column]!r} has extreme values: {listed}."
        if is_sentinel:
            text = _format_value(value)
            message += f" If {text} is a code for a missing value, pass --missing={text}."
        if policy != "report":
            effect = "treated as missing" if policy == "missing" else "replaced by the column's median"
            messages.append(f"{message} They are {effect}; --not-missing VALUE or --scale none keeps them.")
        elif is_sentinel:
            messages.append(message)
    for message in messages[:_MAX_WARNINGS]:
        note(message)
    if len(messages) > _MAX_WARNINGS:
        note(f"{counted(len(messages) - _MAX_WARNINGS, 'more column')} had extreme values too.")


def _format_value(value: Any) -> str:
    """The shortest text that parses to `value` in its own dtype."""
    return str(value).removesuffix(".0")
