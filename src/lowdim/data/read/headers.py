"""Telling titles, headers and rows of units from data. Rows are lists of stripped cells."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice, pairwise
from statistics import median, mode

from lowdim.data.cells import durations, missing
from lowdim.data.cells.numbers import looks_like_a_number
from lowdim.data.datasets import name_key

Row = Sequence[str]

_MOST_COLUMNS_COMPARED = 200
_DATE = re.compile(r"[0-9]{1,4}[-/. ]\w+[-/. ][0-9]{1,4}\b")
MISSING_MARKERS = missing.ALWAYS | missing.AMONG_NUMBERS


def count_titles(rows: Sequence[Row], width: int, before_gaps: Collection[int]) -> int:
    """The rows of words at the top that are too short or too empty to be part of the table.

    `before_gaps` are the rows that an empty one follows.
    """
    usual = median(_count_filled(row) for row in rows[len(rows) // 2 :])
    for index, row in enumerate(rows[:-1]):
        cells = [cell for cell in row if cell]
        first_full = next((later for later in rows[index + 1 :] if _count_filled(later) >= usual), row)
        header_follows = is_words(first_full)
        # Unquoted decimal commas give the rows twice the cells of their header.
        is_half = len(cells) > 1 and 2 * len(cells) == width and not before_gaps
        is_few = len(cells) <= max(2, width / 2) and not is_half
        is_short = len(row) < width - 1 and (header_follows or is_few)
        stands_apart = header_follows or (index in before_gaps and index + 1 not in before_gaps)
        is_bare = stands_apart and len(cells) <= 2 and len(cells) < usual - (usual > 2)
        is_above_a_header = is_words(rows[index + 1]) and not is_words(rows[-1])
        is_comment = row[0].startswith(("#", "sep=")) and (len(row) != width or is_above_a_header)
        # A workbook repeats a merged title in every column.
        is_merged = (
            len(cells) >= max(2, usual) and len(set(cells)) == 1 and is_words(row) and is_above_a_header
        )
        if not (is_comment or is_merged or ((is_short or is_bare) and not looks_like_a_number(cells[0]))):
            return index
    return len(rows) - 1


def is_header(first: Row, body: Sequence[Row], known: Sequence[str]) -> bool:
    """`known` are the column names that a model expects."""
    expected = {name_key(name).casefold() for name in known}
    n_known = sum(name_key(cell).casefold() in expected for cell in first if cell)
    if n_known > min(len(first), len(expected)) / 2:
        return True
    if not body:
        return not known and is_words(first)
    n_words = n_values = n_repeated = n_plainer = n_value_columns = 0
    for cell, below in _columns(first, body):
        if not holds_values(below):
            n_repeated += cell in below
            continue
        n_value_columns += 1
        if cell in MISSING_MARKERS:
            continue
        if is_value(cell) and looks_like_a_number(cell) == looks_like_a_number(next(filter(is_value, below))):
            n_values += 1
            n_plainer += cell.isdecimal() and len(below) >= 20 and not any(map(str.isdecimal, below))
        else:
            n_words += 1
    if not n_values:
        return n_words >= max(n_repeated, n_value_columns > 0)
    if n_words > n_values + n_repeated or (n_plainer == n_values >= 2 and len(set(first)) == len(first)):
        return True
    return _is_a_scale(first, body)


def is_units(row: Row, body: Sequence[Row]) -> bool:
    """Whether the row under a header has words, and no values, above all the columns of values."""
    return is_labels(row, body, min_count=2)


def is_labels(row: Row, body: Sequence[Row], min_count: int = 1) -> bool:
    """Whether `body` has at least `min_count` columns of values, and `row` has no value above any."""
    cells = []
    for cell, below in _columns(row, body):
        if holds_values(below):
            if is_value(cell):
                return False
            cells.append(cell)
    has_readings = any(re.match(r"[<>]|n\.?d\.?$", cell, re.IGNORECASE) for cell in cells)
    return len(cells) >= min_count and not MISSING_MARKERS.issuperset(cells) and not has_readings


def find_value_columns(body: Sequence[Row]) -> frozenset[int]:
    """The indices, among the first columns, of those that hold numbers, dates or durations."""
    columns = islice(zip(*body, strict=True), _MOST_COLUMNS_COMPARED)
    observed = ([cell for cell in column if cell not in MISSING_MARKERS] for column in columns)
    return frozenset(index for index, cells in enumerate(observed) if holds_values(cells))


def count_rows_before_notes(rows: Sequence[Row]) -> int:
    """The length of `rows` without the trailing ones that could be notes, which would distort the layout."""
    full_rows = (
        row
        for row in reversed(rows)
        if _count_filled(row) > 1 and not is_words(row) and not row[0].startswith("#")
    )
    if len(last_rows := list(islice(full_rows, 9))) < 2:
        return len(rows)
    width = mode(map(len, last_rows))
    margin = min(next(index for index, cell in enumerate(row) if cell) for row in last_rows)
    count = len(rows)
    while (
        len(rows[count - 1]) < width - 1
        or not any(rows[count - 1][margin + 1 :])
        or (len(rows[count - 1]) != width and is_words(rows[count - 1]))
    ):
        count -= 1
    return count


def has_duplicates(row: Row) -> bool:
    return len(set(row) - {""}) < _count_filled(row)


def get_shape(text: str) -> str:
    """`text` with "a" for each run of letters and "9" for each run of digits."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d_]+", "a", text))


def could_be_headings(row: Row) -> bool:
    return len(_rising(row)) >= 4


def is_words(row: Row) -> bool:
    return not any(map(is_value, row))


def _count_filled(row: Row) -> int:
    return len(row) - row.count("")


def _columns(top: Row, body: Sequence[Row]) -> Iterator[tuple[str, list[str]]]:
    """Each top cell with the cells below it that are not gaps, if there are any."""
    pairs = (
        (cell, [row[index] for row in body if row[index] not in MISSING_MARKERS])
        for index, cell in enumerate(top[:_MOST_COLUMNS_COMPARED])
    )
    return ((cell, below) for cell, below in pairs if below)


def holds_values(cells: Row) -> bool:
    return sum(map(is_value, cells[:40])) > 0.8 * len(cells[:40])


def is_value(cell: str) -> bool:
    return looks_like_a_number(cell) or bool(_DATE.match(cell)) or durations.is_duration(cell)


def _rising(row: Row) -> list[float]:
    """The row's numbers if, past any label in front, there is nothing else and each exceeds the last."""
    cells = row[1:] if not looks_like_a_number(row[0]) else row
    if not all(re.fullmatch(r"-?[0-9]+(?:\.[0-9]+)?", cell) for cell in cells):
        return []
    numbers = [float(cell) for cell in cells]
    return numbers if all(before < after for before, after in pairwise(numbers)) else []


def _is_a_scale(first: Row, body: Sequence[Row]) -> bool:
    """Whether a row of numbers is headings: 0, 1, 2, or years, or doses or wavelengths unlike any row."""
    numbers = _rising(first)
    if len(numbers) < 2 or first in body:
        return False
    if numbers == list(range(len(numbers))) and len(first) >= 3:
        return len(numbers) > 3 or not _rising(body[0])
    if numbers[0] >= 1900 and numbers[-1] <= 2100 and all(number.is_integer() for number in numbers):
        return not any(1900 <= number <= 2100 for row in body[:5] for number in _rising(row)[:1])
    least = 4 if len(numbers) < len(first) and len(body) >= 10 else 7
    return len(numbers) >= least and not any(map(_rising, body))
