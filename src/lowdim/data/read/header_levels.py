"""Headers of several rows, as pandas writes a MultiIndex and as spreadsheets merge cells."""

from collections import defaultdict
from collections.abc import Sequence

from lowdim.data.datasets import join_levels
from lowdim.data.read import headers
from lowdim.data.read.headers import Row

_MAX_LEVEL_COUNT = 4


def parse_header_levels(rows: Sequence[Row]) -> tuple[list[str], int] | None:
    """The column names and the number of header rows, or None unless `rows` start with several levels."""
    levels = list(rows[:1])
    while len(levels) < min(_MAX_LEVEL_COUNT, len(rows) - 1) and _is_next_level(levels, rows[len(levels) :]):
        levels.append(rows[len(levels)])
    if len(levels) < 2:
        return None
    names, remaining = _join_names(levels), rows[len(levels) :]
    index_names = _get_index_names(remaining[0], remaining[1:])
    # Above the index names there are at most the names of the levels, in one column.
    if sum(map(bool, names[: len(index_names)])) <= 1:
        names[: len(index_names)] = index_names
    else:
        index_names = []
    if headers.has_duplicates(names):
        return None
    # Under unique names, a second row of words is a row of units, unless pandas' index names follow it.
    # One empty cell in the top row may be only a column without a name.
    spanned_count = levels[0].count("") - _fill_spans(levels[0], levels[-1]).count("")
    has_groups = headers.has_duplicates(levels[0]) or spanned_count + headers.has_duplicates(levels[-1]) >= 2
    if not (has_groups or (index_names and not levels[0][0])):
        return None
    return names, len(levels) + bool(index_names)


def _is_next_level(levels: Sequence[Row], rows: Sequence[Row]) -> bool:
    """Whether `rows[0]` continues the header `levels`."""
    row, body = rows[0], rows[1:]
    if not row[-1] and _get_index_names(row, body):
        return False
    if headers.is_labels(row, body):
        return True
    # Labels that are numbers, such as years, or that stand above text need evidence from the structure.
    names = _join_names([_fill_spans(level, row) for level in levels])
    if not headers.is_words(levels[0][:1]) or not headers.has_duplicates(names):
        return False
    groups = defaultdict(list)
    for name, label in zip(names, row, strict=True):
        groups[name].append(label)
    repeated = [labels for name, labels in groups.items() if name and len(labels) > 1]
    if not all(map(all, repeated)) or row in body:
        return False
    is_product = len(repeated) > 1 and all(labels == repeated[0] for labels in repeated)
    has_level_name = headers.is_words(row[:1]) and not headers.is_words(body[-1][:1])
    has_index = not levels[0][0] and (not row[0] or has_level_name)
    return is_product or has_index or (len(body) > 1 and bool(_get_index_names(body[0], body[1:])))


def _get_index_names(row: Row, body: Sequence[Row]) -> list[str]:
    """The leading cells of `row` if they name the index: the rest are empty, and they are unlike `body`."""
    count = row.index("") if "" in row else 0
    if not body or any(row[count:]) or not headers.is_words(row[:count]):
        return []
    shapes = {headers.get_shape(later[0]) for later in body if any(map(str.isdigit, later[0]))}
    is_data = any(later[0] == row[0] for later in body) or headers.get_shape(row[0]) in shapes
    return [] if is_data else list(row[:count])


def _fill_spans(level: Row, last_level: Row) -> list[str]:
    """`level` with each label repeated over the empty cells that it spans."""
    filled = list(level)
    for index in range(1, len(filled)):
        if not filled[index] and last_level[index] and last_level[index - 1]:
            filled[index] = filled[index - 1]
    return filled


def _join_names(levels: Sequence[Row]) -> list[str]:
    upper = [_fill_spans(level, levels[-1]) for level in levels[:-1]]
    return [join_levels(labels) for labels in zip(*upper, levels[-1], strict=True)]
