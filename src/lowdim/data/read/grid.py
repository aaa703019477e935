"""Finding the table in a grid of text, such as a CSV or a sheet."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lowdim.core.errors import InputError, counted, listing, note
from lowdim.core.types import Array
from lowdim.data import limits
from lowdim.data.cells.formulas import GUARDED
from lowdim.data.cells.numbers import contains
from lowdim.data.datasets import default_names
from lowdim.data.options import ReadOptions
from lowdim.data.read import headers
from lowdim.data.read.footers import BatchOrRow, FooterFilter
from lowdim.data.read.header_levels import parse_header_levels
from lowdim.data.read.totals import count_summary_rows


@dataclass(frozen=True)
class Grid:
    origin: str
    first_data_row: int
    width: int  # cells per row of data
    used: range  # the cells that are columns, and not an empty margin
    names: list[str]
    has_header: bool
    options: ReadOptions
    value_columns: frozenset[int]
    has_comments: bool  # whether a row that starts with # is a comment, unlike the first column's values
    empty_rows: list[int] = field(default_factory=list)  # see `Table.empty_rows`

    @property
    def index_names(self) -> list[str]:
        """R and pandas leave the column of row names without a name."""
        return [name for name in self.names[:1] if not name]

    def build_table(self, columns: Sequence[Any]) -> Any:
        """The data in `width` columns of text that hold every row below the header."""
        batch = pa.record_batch(list(columns), names=default_names(self.width))
        tables = list(self.read_tables(lambda: [batch]))
        return pa.concat_tables(tables).combine_chunks() if tables else self._select_columns(batch[:0])

    def read_tables(self, read_parts: Callable[[], Iterable[BatchOrRow]]) -> Iterator[Any]:
        """The data among the rows below the header. `read_parts` is called again to verify a total."""

        def read_with_totals() -> Iterator[Any]:
            footer_filter = FooterFilter(self.origin, self.used.start, self.value_columns)
            return self._remove_non_data_rows(
                map(self._select_columns, footer_filter.remove_footer(read_parts()))
            )

        last_table = None
        for table in read_with_totals():
            if last_table is not None:
                yield last_table
            last_table = table
        if last_table is not None:
            if summary_count := count_summary_rows(last_table, read_with_totals, self.options):
                note(f"{self.origin}: skipped {counted(summary_count, 'row')} of totals at the bottom.")
            yield last_table.slice(0, len(last_table) - summary_count)

    def _select_columns(self, batch: Any) -> Any:
        """A table of `batch` without its margins."""
        columns = batch.columns
        for index in {*range(self.width)} - {*self.used}:
            if not _blank(columns[index]).all():
                raise InputError(f"{self.origin}: column {index + 1} has values but no name. Give it one.")
        for name, index in zip(self.names, self.used, strict=True):
            could_be_long = columns[index].get_total_buffer_size() > limits.CELL_BYTES
            if could_be_long and (pc.max(pc.binary_length(columns[index])).as_py() or 0) > limits.CELL_BYTES:
                raise limits.long_cell(self.origin, f"in column {name!r}")
            if self.options.delimiter and self.width > 2:
                self._check_quotes(columns[index], name, self.options.delimiter)
        return pa.table([columns[index] for index in self.used], names=self.names)

    def _remove_non_data_rows(self, tables: Iterable[Any]) -> Iterator[Any]:
        """`tables` without repeated headers, and without empty rows, which are recorded in `empty_rows`."""
        # Headings that are numbers, such as 0 and 1, may well be a row too.
        may_repeat = self.has_header and len(self.names) > 1 and headers.is_words(self.names[-1:])
        row_count = empty_count = 0
        for table in tables:
            if may_repeat and len(repeats := _rows_equal_to(table, self.names)):
                note(f"{self.origin}: skipped the header where it is repeated, as in files that were joined.")
                table = table.take(np.delete(np.arange(len(table)), repeats))
            if len(empty := _find_empty_rows(table)):
                if empty[0] < len(table) - len(empty):  # the rows below move up
                    note(f"{self.origin}: skipped {counted(len(empty), 'row')} of empty cells.")
                table = table.take(np.delete(np.arange(len(table)), empty))
                # Each pass over the file assigns the same values.
                self.empty_rows[empty_count : empty_count + len(empty)] = (
                    row_count + empty - np.arange(len(empty))
                ).tolist()
            row_count, empty_count = row_count + len(table), empty_count + len(empty)
            yield table

    def _check_quotes(self, column: Any, name: str, delimiter: str) -> None:
        """Two stray quotes make one cell of all the rows between them."""
        if not contains(column, "\n"):
            return
        for cell in column.filter(pc.match_substring(column, "\n")).to_pylist():
            first, *inner, last = (line.count(delimiter) for line in cell.split("\n"))
            if inner and {first + last, *inner} == {self.width - 1}:
                raise InputError(
                    f"{self.origin}: in column {name!r}, the quote before {listing([cell])} takes in "
                    f"{len(inner) + 1} more rows. Remove it, or write it twice inside quotes."
                )


def _blank(text: Any) -> Array:
    return np.asarray(pc.or_kleene(pc.utf8_is_space(text), pc.equal(text, "")).fill_null(True))


def _find_empty_rows(table: Any) -> Array:
    rows = np.flatnonzero(_blank(table.column(0)))
    for index in range(1, table.num_columns):
        if not len(rows):
            break
        rows = rows[_blank(table.column(index).take(rows))]
    return rows


def _rows_equal_to(table: Any, cells: Sequence[str]) -> Array:
    rows = np.flatnonzero(pc.equal(table.column(-1), cells[-1]).fill_null(False))
    for index, cell in enumerate(cells[:-1]):
        if not len(rows):
            break
        found = pc.utf8_trim(table.column(index).take(rows).fill_null(""), " \ufeff")
        rows = rows[np.asarray(pc.equal(found, cell))]
    return rows


def find_grid(rows: Sequence[headers.Row], options: ReadOptions, known: Sequence[str], origin: str) -> Grid:
    """Lay out a table from its first rows. `known` are the column names that a model expects."""
    numbered = list(enumerate(rows))[options.skip_rows or 0 :]
    filled = [(index, cells) for index, row in numbered if any(cells := list(map(str.strip, row)))]
    if not filled:
        raise InputError(f"{origin} has no rows of data. Add some.")
    filled = filled[: headers.count_rows_before_notes([row for _, row in filled])]
    widths = Counter(len(row) for _, row in filled[1:] or filled)
    # Titles and notes are single cells, so those count for less.
    width = max(widths, key=lambda width: (widths[width] * (1 if width > 1 else 0.2), width))
    limits.check_table_width(width, origin)
    before_gaps = {at for at, (one, other) in enumerate(pairwise(filled)) if other[0] > one[0] + 1}
    n_titles = headers.count_titles([row for _, row in filled], width, before_gaps)
    if n_titles and headers.has_duplicates(filled[n_titles][1]):
        # Labels that span several columns leave their row as empty as a title.
        n_titles -= _parse_levels(filled[n_titles - 1 :], width) is not None
    if options.skip_rows is None and n_titles:
        title = listing(filter(None, filled[0][1]), 1)
        note(f"{origin}: skipped {counted(n_titles, 'title row')} above the table ({title}).")
        filled = filled[n_titles:]

    (position, first), below = filled[0], [(index, row) for index, row in filled[1:] if len(row) == width]
    body = [row for _, row in below]
    first = _widened(first, body, width, f"{origin}: row {position + 1}")
    levels = None if options.header is False else _parse_levels([(position, first), *below], width)
    if levels:
        first, header_row_count = levels
        position, body = below[header_row_count - 2][0], body[header_row_count - 1 :]
        if index_row := _get_ambiguous_index_row(rows[position], body):
            note(f"{origin}: read {listing([index_row])} as the name of the first column, and not as a row.")
    is_inferred = options.header is None and not levels
    has_header = headers.is_header(first, body, known) if is_inferred else options.header is not False
    in_use = [index for index in range(width) if first[index] or any(row[index] for row in body)]
    used = range(width) if not has_header and len(known) == width else range(in_use[0], in_use[-1] + 1)
    names = default_names(len(used))
    has_comments = 2 * sum(row[0].startswith("#") for row in body) <= len(body)
    if not has_header:
        if options.header is None and not known and headers.could_be_headings(first):
            note(f"{origin}: read the first row ({listing(first, 3)}) as data. For names, pass --header.")
        return Grid(
            origin,
            position,
            width,
            used,
            names,
            False,
            options,
            headers.find_value_columns(body),
            has_comments,
        )

    if is_inferred and not known and not headers.is_words(first[-2:]):
        note(f"{origin}: read the first row ({listing(first, 3)}) as names. If it is data, pass --no-header.")
    if is_inferred and len(body) > 3 and headers.is_units(body[0], body[1:]):
        units = listing(filter(None, body[0]), 3)
        note(f"{origin}: skipped the row of units ({units}). If it is data, pass --header.")
        position, body = below[0][0], body[1:]
    first[0] = first[0].removeprefix("# ")  # as numpy.savetxt writes a header
    first = [
        re.sub(GUARDED, r"\1", name) if "'" in name else name for name in first
    ]  # as lowdim itself guards one
    names = [first[index] or (names[place] if place else "") for place, index in enumerate(used)]
    return Grid(
        origin,
        position + 1,
        width,
        used,
        names,
        True,
        options,
        headers.find_value_columns(body),
        has_comments,
    )


def _parse_levels(
    numbered_rows: Sequence[tuple[int, headers.Row]], width: int
) -> tuple[list[str], int] | None:
    rows = [row for _, row in numbered_rows if len(row) == width]
    return parse_header_levels(rows) if len(numbered_rows[0][1]) == width else None


def _get_ambiguous_index_row(last_header_row: headers.Row, body: Sequence[headers.Row]) -> str:
    """The index name in `last_header_row`, if it could also be the label of a row of missing values."""
    is_ambiguous = not any(last_header_row[1:]) and headers.is_words([row[0] for row in body])
    return last_header_row[0] if is_ambiguous else ""


def _widened(first: list[str], body: Sequence[headers.Row], width: int, place: str) -> list[str]:
    """The first row with as many cells as those below it."""
    if len(first) == width - 1 and not any(row[-1] for row in body):
        return [*first, ""]  # each row of data ends in a delimiter
    if len(first) == width - 1 > 1 and len({row[0] for row in body}) == len(body):
        return ["", *first]  # R gives the column of row names no heading
    if len(first) < width or any(first[width:]):
        raise InputError(
            f"{place} has {counted(len(first), 'cell')}, but the rows below have {width}. "
            "Fix that row, or pass --skip-rows or --delimiter."
        )
    return first[:width]
