"""Recognizes the rows at the end of a table that hold the sums or means of the rows above."""

import re
from collections.abc import Callable, Iterable
from itertools import chain, pairwise, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lowdim.core.types import Array
from lowdim.data.cells import durations, missing, numbers
from lowdim.data.options import ReadOptions

_LABEL = re.compile(
    r"(?i)\s*(?:(?:grand |overall )?(?:total[es]?|sum|average|mean)|avg\.?|all|summe|gesamt|totaal|suma"
    "|\u0438\u0442\u043e\u0433\u043e|\u5408\u8a08|\u5408\u8ba1|\u603b\u8ba1|\ud569\uacc4)\\s*:?\\s*"
)
_SUBTOTAL = r"(?i)^\s*sub-? ?total\b|\S total\s*$|^\s*total:?\s*$"
_MAX_SUMMARY_ROWS = 3
_MAX_LABEL_INDEX = 8
_MAX_COMPARED_COLUMNS = 32


def count_summary_rows(
    last_table: Any, read_tables: Callable[[], Iterable[Any]], options: ReadOptions
) -> int:
    """The number of rows of totals or averages at the end of `last_table`, a table of strings.

    `read_tables` gives every row again, and is called only if the last row has a label such as "Total".
    """
    label_indices: list[int] = []
    for row in range(len(last_table) - 1, 1, -1)[:_MAX_SUMMARY_ROWS]:
        cells = (column[row].as_py() or "" for column in last_table.columns[:_MAX_LABEL_INDEX])
        index, label = next(((index, cell) for index, cell in enumerate(cells) if cell.strip()), (0, ""))
        if not _LABEL.fullmatch(label):
            break
        label_indices.append(index)
    if not label_indices:
        return 0

    candidates = last_table.slice(len(last_table) - len(label_indices))
    indices = [index for index, column in enumerate(candidates.columns) if column.null_count < len(column)]
    indices = [index for index in indices if index not in label_indices][:_MAX_COMPARED_COLUMNS]
    if not indices:
        return 0
    sample = pa.concat_arrays([missing.plain(last_table.column(index)[-1000:]) for index in indices])
    mark = options.decimal or numbers.decimal_mark(sample) or ("," if options.delimiter == ";" else ".")

    def parse_table(table: Any) -> Array:
        return np.array([_parse_values(table.column(index), mark, options) for index in indices])

    all_rows, detail_rows = _Statistics(len(indices)), _Statistics(len(indices))
    tables: Iterable[Any] = chain(read_tables(), [None])
    for table, following in pairwise(tables):
        body = table.slice(0, len(table) - len(candidates) * (following is None))
        is_subtotal = pc.match_substring_regex(body.column(label_indices[0]), _SUBTOTAL).fill_null(False)
        all_rows.update(values := parse_table(body))
        detail_rows.update(values[:, ~is_subtotal.to_numpy()])
    is_summary = (
        all_rows.is_summary(row) or detail_rows.is_summary(row) for row in parse_table(candidates).T[::-1]
    )
    return len(list(takewhile(bool, is_summary)))


def _parse_values(column: Any, mark: str, options: ReadOptions) -> Array:
    text = missing.plain(column)
    values, is_failure = numbers.parse_numbers(text, mark, options.missing)
    if is_failure is not None and is_failure.any():
        values = np.where(is_failure, durations.parse_durations(text), values)
    return values


class _Statistics:
    """Running statistics of each compared column."""

    def __init__(self, column_count: int) -> None:
        self.counts, self.sums = np.zeros(column_count), np.zeros(column_count)
        self.minima, self.maxima = np.full(column_count, np.inf), np.full(column_count, -np.inf)
        self.resolutions = np.ones(column_count)

    def update(self, values: Array) -> None:
        """`values` is columns x rows."""
        is_finite = np.isfinite(values)
        self.counts += is_finite.sum(axis=1)
        self.sums += values.sum(axis=1, where=is_finite)
        self.minima = np.fmin(self.minima, values.min(axis=1, where=is_finite, initial=np.inf))
        self.maxima = np.fmax(self.maxima, values.max(axis=1, where=is_finite, initial=-np.inf))
        self.resolutions = np.fmin(self.resolutions, _compute_resolutions(values[:, :1000]))

    @np.errstate(all="ignore")
    def is_summary(self, row: Array) -> bool:
        """Whether `row` holds the sums or the means, to within rounding."""
        is_compared = np.isfinite(row) & (self.counts >= 2)
        rounding = _compute_resolutions(row[:, None]) / 2 + 1e-9 * np.abs(row)
        # The addends may have been rounded after they were summed.
        drift = np.fmin(self.resolutions * np.sqrt(self.counts), 0.02 * np.abs(self.sums))
        is_sum = is_compared & (np.abs(row - self.sums) <= rounding + drift)
        is_mean = is_compared & (np.abs(row - self.sums / self.counts) <= rounding + drift / self.counts)
        if (is_sum & (np.abs(row) > np.fmax(-self.minima, self.maxima) + rounding)).any():
            return True  # no ordinary row would match by chance, and other columns may hold ratios
        is_match = is_sum | is_mean
        is_precise = rounding < 0.01 * (self.maxima - self.minima)
        return bool((is_match & is_precise).any() and is_match.sum() > is_compared.sum() / 2)


@np.errstate(all="ignore")
def _compute_resolutions(values: Array) -> Array:
    """The unit of the last decimal digit that each column of `values`, which is columns x rows, uses."""
    resolutions = np.zeros(len(values))
    for digit_count in reversed(range(10)):
        is_exact = (values.round(digit_count) == values).all(axis=1, where=np.isfinite(values))
        resolutions[is_exact] = 10.0**-digit_count
    return resolutions
