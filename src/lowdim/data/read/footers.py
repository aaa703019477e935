"""Removes the notes below a table. A trailing row that could be data is kept, or else is an error."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lowdim.core.errors import InputError, counted, listing, note
from lowdim.data.read import headers

_MAX_IRREGULAR_ROWS = 100_000
_MAX_COMPARED_COLUMNS = 200
_REFERENCE_ROW_COUNT = 1000
_LAST_BATCH_MIN_ROWS = 8
_MIN_PROSE_WORDS = 4
# A comment, a label such as "Source:", a keyword, and a footnote mark or a rule.
_NOTE_PREFIXES = tuple(
    map(
        re.compile,
        (
            "#|//",
            r"[^\W\d][^:\uff1a]{0,40}(?::(?:\s|$)|\uff1a)",
            r"(?i)(?:data )?sources?\b|(?:foot)?notes?\b|copyright\b|end of\b|(?:generated|exported)\b",
            r"[*\u2020\u2021\u00a9\u00b9\u00b2\u00b3\u203b]|[(\[]?\w[)\]]\s|\(\d+ rows?\b|\W{3,}$",
        ),
    )
)
_SENTENCE = re.compile(r"(?=.*\s[a-z])\S+\s+\S+\s.*[.!]$|.*\u3002$")


@dataclass(frozen=True)
class IrregularRow:
    """A row with more or fewer cells than the table. It is an error anywhere but in a footer."""

    cells: Sequence[str]
    make_error: Callable[[], InputError]


type BatchOrRow = Any | IrregularRow  # a batch is a `pyarrow.RecordBatch` of strings


@dataclass(frozen=True)
class FooterFilter:
    origin: str
    first_column: int  # the index of the first column after the left margin
    value_columns: frozenset[int]  # those that hold numbers, dates or durations

    def remove_footer(self, parts: Iterable[BatchOrRow]) -> Iterator[Any]:
        """The batches among `parts`, without the footer. The last one includes any rows of totals."""
        pending: list[Any] = []  # the batch that ends in the latest row that is certainly data
        trailing: list[BatchOrRow] = []
        reference: list[str | None] = []
        for part in parts:
            if isinstance(part, IrregularRow):
                trailing.append(part)
                if _has_several_values(part.cells) or len(trailing) > _MAX_IRREGULAR_ROWS:
                    raise _get_first_irregular_row(trailing).make_error()
                continue
            if data_row_count := self._count_data_rows(part):
                if any(isinstance(earlier, IrregularRow) for earlier in trailing):
                    raise _get_first_irregular_row(trailing).make_error()
                *complete, last = _extend_last_batch([*pending, *trailing, part[:data_row_count]])
                yield from complete
                pending, trailing = [last], []
                reference = reference or last.column(self.first_column)[:_REFERENCE_ROW_COUNT].to_pylist()
            if data_row_count < len(part):
                trailing.append(part[data_row_count:])
        if pending and trailing:
            reference += pending[0].column(self.first_column)[-_REFERENCE_ROW_COUNT:].to_pylist()
        yield from _extend_last_batch([*pending, *self._select_data(trailing, reference)])

    def _count_data_rows(self, batch: Any) -> int:
        """The number of rows up to the last one that cannot be a note."""
        columns = batch.columns
        for row in reversed(range(len(batch))):
            if not self._may_be_note((column[row].as_py() or "").strip() for column in columns):
                return row + 1
        return 0

    def _may_be_note(self, cells: Iterable[str]) -> bool:
        filled: list[tuple[int, str]] = []
        for index, cell in enumerate(cells):
            if cell:
                filled.append((index, cell))
                if filled[0][0] > self.first_column or len(filled) > _MAX_COMPARED_COLUMNS:
                    return False
                if filled[0][1].startswith("# "):
                    return True
                if index in self.value_columns and headers.is_value(cell):
                    # "Exported:" may precede a date, but a label with several values is data.
                    is_labeled = len(filled) == 2 and filled[0][1].endswith(":")
                    if not is_labeled:
                        return False
        # Delimiters within a note can spread it over all the columns.
        return (
            len(filled) <= 1
            or any(
                index in self.value_columns and cell not in headers.MISSING_MARKERS for index, cell in filled
            )
            or (filled[0][1].endswith(":") and len(filled) == 2)
        )

    def _select_data(self, trailing: Sequence[BatchOrRow], reference: Iterable[str | None]) -> list[Any]:
        """The data rows among `trailing`, judged by `reference`: the first cells of rows that are data."""
        if not trailing:
            return []
        profile = _ColumnProfile({cell.strip() for cell in reference if cell and cell.strip()})
        has_values = self.first_column in self.value_columns
        notes: list[str] = []
        batches, is_retained, follows_blank_row = [], [], False
        data_row_count = 0  # the rows up to the last one of data. The empty rows among them are retained.
        for part in trailing:
            if isinstance(part, IrregularRow):
                text = next(filter(None, map(str.strip, part.cells)))
                is_data = headers.is_value(text) if has_values else profile.could_contain(text)
                if not profile.values or (is_data and not (notes or follows_blank_row)):
                    raise part.make_error()
                notes.append(text)
                continue
            for row in zip(*(column.to_pylist() for column in part.columns), strict=True):
                cells = [cell.strip() for cell in row if cell and cell.strip()]
                if not cells:
                    follows_blank_row, is_note = True, False
                elif not profile.values or cells[0] in headers.MISSING_MARKERS or profile.is_member(cells[0]):
                    is_note = False
                else:
                    is_alone = len(set(cells)) == 1 < len(row)  # a merged cell is repeated in each column
                    is_note = (
                        bool(notes)
                        or (is_alone and (follows_blank_row or has_values))
                        or profile.is_note(cells[0])
                    )
                if is_note:
                    notes.append(cells[0])
                is_retained.append(not is_note)
                if cells and not is_note:
                    data_row_count = len(is_retained)
            batches.append(part)
        if notes:
            row_count = counted(len(notes), "row")
            note(f"{self.origin}: skipped {row_count} of notes below the table ({listing(notes, 3)}).")
        mask = pa.array(is_retained[:data_row_count], pa.bool_())
        return (
            list(pa.Table.from_batches(batches)[:data_row_count].filter(mask).to_batches()) if batches else []
        )


class _ColumnProfile:
    """What the distinct `values` of the first column look like."""

    def __init__(self, values: set[str]) -> None:
        self.values = values
        self._shapes = set(map(headers.get_shape, values))
        self._max_word_count = max((len(value.split()) for value in values), default=0)
        self._has_prose = any(_is_phrase(value, _MIN_PROSE_WORDS) for value in values)
        patterns = _NOTE_PREFIXES if self._has_prose else (*_NOTE_PREFIXES, _SENTENCE)
        self._note_patterns = [pattern for pattern in patterns if not any(map(pattern.match, values))]

    def is_member(self, text: str) -> bool:
        """Whether `text` is one of the values, or a key with the same format."""
        shape = headers.get_shape(text)
        return text in self.values or ("9" in shape and shape in self._shapes)

    def could_contain(self, text: str) -> bool:
        has_repeats = len(self.values) <= 20
        return self.is_member(text) or not (has_repeats or self.is_note(text) or " " in text)

    def is_note(self, text: str) -> bool:
        is_phrase = not self._has_prose and _is_phrase(text, self._max_word_count + 2)
        return is_phrase or any(pattern.match(text) for pattern in self._note_patterns)


def _is_phrase(text: str, min_word_count: int) -> bool:
    words = text.split()
    return len(words) >= min_word_count and 2 * sum(map(str.islower, words)) >= len(words)


def _has_several_values(cells: Sequence[str]) -> bool:
    cells = [cell.strip() for cell in cells[:_MAX_COMPARED_COLUMNS]]
    has_prefix = any(pattern.match(cells[0]) for pattern in _NOTE_PREFIXES)
    return not has_prefix and sum(map(headers.is_value, cells)) >= max(2, len(cells) / 2)


def _get_first_irregular_row(parts: Iterable[BatchOrRow]) -> IrregularRow:
    return next(part for part in parts if isinstance(part, IrregularRow))


def _extend_last_batch(batches: list[Any]) -> list[Any]:
    """The same rows, with at least `_LAST_BATCH_MIN_ROWS` in the last batch if there are that many."""
    while len(batches) > 1 and len(batches[-1]) < _LAST_BATCH_MIN_ROWS:
        *batches, previous, last = batches
        split = max(0, len(previous) - _LAST_BATCH_MIN_ROWS)
        batches += [previous[:split]] * (split > 0) + [pa.concat_batches([previous[split:], last])]
    return batches
