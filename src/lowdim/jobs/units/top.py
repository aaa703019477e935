"""The rows that units respond to most, found in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from lowdim.core.errors import InputError
from lowdim.core.layout import Layout
from lowdim.core.settings import check_count
from lowdim.core.types import Array, Matrix
from lowdim.data.datasets import Chunk, Numbers, Table
from lowdim.data.text.codec import TextCodec
from lowdim.data.text.words import TOP_WORDS, WordCodec
from lowdim.jobs.units.subject import Subject, check_sign
from lowdim.model.redaction import SourceColumns, redact_columns

_USUAL_UNITS = 16


@dataclass(frozen=True)
class TopStimuli:
    """`rows` and `responses` have a line for each of `units`, with the strongest first."""

    units: Array
    rows: Array  # counting from 0
    responses: Array
    values: Matrix  # of those rows, line after line, as the estimator takes them. None for tables and text
    columns: Any  # a `pyarrow.Table` of the same rows of the user's table, or of their file names, or None
    layout: Layout
    source_columns: SourceColumns | None = field(default=None, repr=False)  # `columns`, for a figure
    top_words: list[str] | None = None  # of each document, if the model has a vocabulary of words

    def table(self) -> Any:
        """A `pyarrow.Table` of the unit, rank, row and response, and then the data's own columns."""
        n_units, count = self.rows.shape
        own = {
            "unit": self.units.repeat(count),
            "rank": np.tile(np.arange(1, count + 1), n_units),
            "row": self.rows.ravel(),
            "response": self.responses.ravel(),
        }
        if self.columns is None:
            return pa.table(own)
        names = [f"data_{name}" if name.casefold() in own else name for name in self.columns.column_names]
        return Chunk(self.columns.rename_columns(names)).after(pa.table(own)).table()

    def redact(self, label_by: Sequence[str] = ()) -> TopStimuli:
        """A copy whose `columns` have no identifiers or documents, except those named in `label_by`."""
        columns = redact_columns(self.source_columns, label_by)
        if self.top_words is not None:
            columns = {TOP_WORDS: self.top_words} | columns
        return replace(self, columns=pa.table(columns) if columns else None, source_columns=None)


def top_stimuli(
    model: Any, data: Any, units: Any = None, count: int = 8, *, sign: Any = 1, **options: Any
) -> TopStimuli:
    """The `count` rows to which each unit responds most. Memory does not grow with the data.

    Parameters
    ----------
    model : estimator or Model
    data
        Anything that the model encodes, including `lowdim.scan(...)`. `options` say how a file was saved.
    units : int or sequence of int
        By default the first 16.
    sign : 1 or -1, or one for each unit
        -1 finds the lowest responses.

    Examples
    --------
    >>> import lowdim
    >>> X = [[0, 0], [5, 4], [1, 1], [9, 9]]
    >>> top_stimuli(lowdim.PCA(1).fit(X), X, count=2).rows
    array([[3, 1]])
    """
    return find_top(Subject.of(model, data, options), units, count, sign)


def find_top(subject: Subject, units: Any, count: int, sign: Any) -> TopStimuli:
    asked = range(min(subject.n_units, _USUAL_UNITS)) if units is None else np.ravel(units).tolist()
    chosen, signs = (
        np.array([subject.checked(unit) for unit in asked]),
        list(map(check_sign, np.ravel(sign).tolist())),
    )
    if not len(chosen) or len(signs) not in (1, len(chosen)):
        raise InputError("Name at least one unit, and give one sign, or one for each unit.")
    ids, responses = strongest(subject, chosen, np.array(signs), check_count("count", count))
    is_matrix = isinstance(subject.data, Numbers) and not subject.layout.is_tokens
    values = subject.values_at(ids.ravel()) if is_matrix else None
    columns, source_columns = subject.columns_at(ids.ravel()), None
    if columns is not None:
        data, codec = subject.data, subject.codec
        text_names = (
            codec.get_text_names(data) if isinstance(codec, TextCodec) and isinstance(data, Table) else []
        )
        source_columns = SourceColumns.from_dataset(data, columns, ids.ravel(), text_names)
    top_words = None
    if isinstance(subject.codec, WordCodec):
        top_words = subject.codec.summarize_documents(subject.values_at(ids.ravel()))
    return TopStimuli(chosen, ids, responses, values, columns, subject.layout, source_columns, top_words)


def strongest(subject: Subject, units: Array, signs: Array, count: int) -> tuple[Array, Array]:
    """For each unit, row numbers and their responses. Of equal ones, the earlier row comes first."""
    ids, scores = np.empty((len(units), 0), np.int64), np.empty((len(units), 0))
    for rows in subject.parts():
        new = (subject.responses(rows)[:, units] * signs).T
        places = np.array([_highest(line, count) for line in new])
        ids = np.hstack([ids, rows.first_row + places])
        scores = np.hstack([scores, np.take_along_axis(new, places, 1)])
        kept = np.argsort(-scores, axis=1, kind="stable")[:, :count]
        ids, scores = np.take_along_axis(ids, kept, 1), np.take_along_axis(scores, kept, 1)
    return ids, scores * signs[:, None]


def _highest(scores: Array, count: int) -> Array:
    """The first `count` places of a stable sort, without sorting the rest."""
    cut = max(0, len(scores) - count)
    places = np.flatnonzero(scores >= np.partition(scores, cut)[cut])
    return places[np.argsort(-scores[places], kind="stable")[:count]]
