"""What the codecs for text share: finding the documents in new data, and the columns carried past them."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lowdim.core.errors import InputError
from lowdim.core.layout import Layout
from lowdim.core.model_file import Saveable
from lowdim.data.cells import labels, missing
from lowdim.data.codecs.base import Codec, ColumnNote, Form
from lowdim.data.codecs.matching import match_columns
from lowdim.data.datasets import Dataset, Table
from lowdim.data.frames import pandas_columns
from lowdim.data.options import ColumnOptions
from lowdim.data.text.choosing import text_columns
from lowdim.data.text.reading import Documents
from lowdim.data.writeback.passthrough import Passthrough

_BATCH_BYTES = 2**21


@dataclass(frozen=True)
class Corpus(Saveable):
    """The columns of the data that was fitted, and which of them held the text."""

    names: list[str]
    text_names: list[str]
    is_table: bool

    @classmethod
    def of(cls, table: Table, positions: Sequence[int]) -> Corpus:
        return cls(table.names, [table.names[at] for at in positions], not isinstance(table, Documents))


def form_of(table: Table) -> Form:
    habits = table.options.as_habits()
    return Form(table.library, table.has_header, pandas_columns=pandas_columns(table), habits=habits)


def documents(table: Table, positions: Sequence[int]) -> Iterator[tuple[Any, Any]]:
    """Each batch of a few megabytes, and its documents: the cells at `positions`, joined, and never null."""
    for _, whole in table.own_batches():
        step = max(1, len(whole) * _BATCH_BYTES // max(_BATCH_BYTES, whole.select(positions).nbytes // 2))
        for batch in (whole.slice(start, step) for start in range(0, len(whole), step)):
            cells = [_text_of(batch.column(at), table, at) for at in positions]
            yield batch, cells[0] if len(cells) == 1 else pc.binary_join_element_wise(*cells, " ")


def _text_of(column: Any, table: Table, position: int) -> Any:
    if pa.types.is_nested(column.type):
        raise InputError(f"Column {table.names[position]!r} of {table.origin} holds no text. Name another.")
    text = labels.as_text(column)
    return (text if table.is_typed else missing.cleaned(text, missing.ALWAYS)).fill_null("")


@dataclass
class TextCodec(Codec):
    corpus: Corpus
    layout: Layout
    form: Form

    @property
    def column_names(self) -> Sequence[str]:
        return self.corpus.names if self.corpus.is_table else []

    @property
    def carried_names(self) -> Sequence[str]:
        return [name for name in self.corpus.names if name not in self.corpus.text_names]

    @property
    @abstractmethod
    def vocabulary_size(self) -> int: ...

    def texts(self, data: Dataset) -> Iterator[tuple[Any, Any]]:
        """Batches of documents, each with the table of all the other columns, if there are any."""
        if not isinstance(data, Table):
            raise InputError(f"{data.origin} holds numbers, but the model was fitted on text. Give it text.")
        positions = self._text_positions(data)
        others = {name: at for at, name in enumerate(data.names) if at not in positions}
        if isinstance(data, Documents):
            for batch, texts in documents(data, positions):
                yield texts, batch.select(list(others)) if others else None
            return
        passthrough = Passthrough.from_schema(data, others, pa.schema([]))
        for batch, texts in documents(data, positions):
            yield texts, passthrough.select(batch)

    def get_text_names(self, table: Table) -> list[str]:
        """The columns of `table` that hold the documents."""
        return [table.names[position] for position in self._text_positions(table)]

    def _text_positions(self, table: Table) -> list[int]:
        names, wanted = self.corpus.names, self.corpus.text_names
        if table.text_names or isinstance(table, Documents) or not self.corpus.is_table:
            return text_columns(table, table.text_names, ColumnOptions(), "only")
        if self.form.has_header and table.has_header:
            names = [*wanted, *(table.names[at] for at in {*range(len(table.names))} - {*table.find(wanted)})]
        needed = [name in wanted for name in names]
        try:
            found = match_columns(table, names, needed, by_name=self.form.has_header)
        except InputError as error:
            raise InputError(f"{error} Or name the columns of text with --text.") from error
        return [at for at, need in zip(found, needed, strict=True) if need and at is not None]

    def column_notes(self) -> list[ColumnNote]:
        return [
            ColumnNote(name, "text" if name in self.corpus.text_names else "left out", "")
            for name in self.column_names
        ]
