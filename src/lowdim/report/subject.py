"""The model that a report is about, and what several sections need to know of its example rows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from lowdim.core.errors import InputError
from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.data.cells import labels, missing
from lowdim.data.codecs.base import Codec
from lowdim.data.codecs.codes import code_names
from lowdim.data.text.codec import TextCodec
from lowdim.data.text.words import WordCodec
from lowdim.model.examples import Examples, Extras
from lowdim.model.methods import METHODS, method_of
from lowdim.model.redaction import redact_columns
from lowdim.model.summary import Summary
from lowdim.report import pictures
from lowdim.report.cells import Columns
from lowdim.report.wording import text

_MOST_UNITS = 1024


@dataclass
class Subject:
    estimator: Any
    codec: Codec
    summary: Summary | None = None
    examples: Examples | None = None
    rows: bool = True  # whether any may be shown
    added: dict[str, list[Any]] = field(default_factory=dict)  # more columns of the examples
    guessed: tuple[str, ...] = ()  # those of them that come from the model
    is_from_fit: bool = False  # whether the summary has already judged rows like the examples
    colour: str | None = None  # the column that the map opens with
    overview: Subject | None = None  # the same with more rows, for the map
    label_by: Sequence[str] = ()  # the columns to show even if they are identifiers or documents

    @property
    def method(self) -> str:
        """Its name in the table of methods, or else that of its class."""
        return (
            self.summary.method
            if self.summary
            else method_of(self.estimator) or type(self.estimator).__name__
        )

    @property
    def is_text(self) -> bool:
        return isinstance(self.codec, TextCodec) or self.codec.layout.is_tokens

    @property
    def is_images(self) -> bool:
        return self.images(np.empty((1, self.columns.width))) is not None

    @property
    def shows_examples(self) -> bool:
        return self.rows and self.examples is not None

    @property
    def can_rebuild(self) -> bool:
        return self.examples is not None and not self.codec.layout.is_tokens and self.errors is not None

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.codec, len(self.estimator.mean_))

    @property
    def _examples(self) -> Examples:
        assert self.examples is not None
        return self.examples

    @property
    def count(self) -> int:
        return len(self.examples.ids) if self.examples else 0

    @property
    def sample_words(self) -> str:
        return f"{self.count:,} {'held-out rows' if self._examples.are_held_out else 'rows of the data'}"

    @property
    def scale_note(self) -> str:
        return " Counts are on the log scale that the model fits." * self.codec.layout.is_counts

    def row_name(self, example: int) -> str:
        return f"row {self._examples.ids[example] + 1:,}"

    def unit_name(self, unit: int) -> str:
        return self._unit_names[unit]

    @cached_property
    def _unit_names(self) -> list[str]:
        return code_names(self.n_units, self.codec.carried_names)

    @property
    def n_units(self) -> int:
        return int(self.estimator._n_features_out)

    def taken(self, chosen: Any = slice(None)) -> Rows:
        return Rows.of(self._examples.values[chosen])

    @cached_property
    def all_codes(self) -> Matrix:
        return self.estimator._codes(self.taken())

    @cached_property
    def units(self) -> Array:
        """The units to look at, the most telling first: in a model's own order if it ranks them."""
        if (weights := getattr(self.estimator, "firing_rates_", None)) is None:
            if self.examples is None or hasattr(self.estimator, "explained_variance_ratio_"):
                return np.arange(min(self.n_units, _MOST_UNITS))
            codes = self.all_codes
            weights = (codes != 0).sum(axis=0) if sparse.issparse(codes) else codes.std(axis=0, dtype=float)
        return np.argsort(-np.ravel(weights), kind="stable")[:_MOST_UNITS]

    @cached_property
    def codes(self) -> Array:
        """Those of the examples, with a column for each of `units`."""
        return dense(self.all_codes[:, self.units]).astype(np.float64)

    @cached_property
    def patterns(self) -> Matrix | None:
        """What each unit adds to a row's numeric view, for a model whose units each add one pattern."""
        mixing = getattr(self.estimator, "mixing_", None)
        found = getattr(self.estimator, "components_", None) if mixing is None else mixing.T
        return found if getattr(found, "shape", None) == (self.n_units, self.columns.width) else None

    def leading(self, count: int) -> Array:
        """The first columns of `codes` that vary, in the order of their units."""
        first = np.flatnonzero(np.ptp(self.codes, axis=0))[:count]
        return first[np.argsort(self.units[first])]

    @cached_property
    def squared_errors(self) -> Array | None:
        with suppress(InputError):  # tokens and precomputed kernels cannot be rebuilt
            return np.asarray(self.estimator.squared_errors(self.taken()))
        return None

    @cached_property
    def errors(self) -> Any:
        """Each example's squared error or masked loss, or None if there is neither."""
        if self.codec.layout.is_tokens:
            losses = self.estimator.masked_losses(self.taken())
            return losses[:, 0] / losses[:, 2].clip(1)
        return None if self.squared_errors is None else self.squared_errors[:, 0]

    def from_best_to_worst(self, count: int, among: Array | None = None) -> Array:
        order = np.argsort(self.errors, kind="stable")
        order = order if among is None else order[among[order]]
        return np.asarray(order[np.linspace(0, len(order) - 1, min(count, len(order))).round().astype(int)])

    def originals(self, chosen: Any = slice(None)) -> Array:
        return dense(self.codec.layout.numeric_view(self._examples.values[chosen])).astype(np.float64)

    def rebuilt(self, chosen: Any = slice(None)) -> Array:
        return np.asarray(self.estimator.reconstruct(self.taken(chosen)), np.float64)

    def decoded(self, codes: Array) -> Array:
        return np.asarray(self.estimator.inverse_transform(codes), np.float64).reshape(len(codes), -1)

    def images(self, view: Array) -> Any:
        return pictures.as_images(view, self.codec.layout)

    @cached_property
    def shades(self) -> tuple[float, float]:
        known = np.nan_to_num(dense(self._examples.values), nan=float(np.median(self.estimator.mean_)))
        return float(known.min()), float(known.max())

    @cached_property
    def _extras(self) -> Extras:
        return self._examples.extras()

    @cached_property
    def _redacted_columns(self) -> dict[str, Any]:
        columns = self._extras.columns
        is_color_named = columns is not None and self.colour in columns.rows.column_names
        color_names = (
            [self.colour] if self.colour and is_color_named and self.colour not in self.added else []
        )
        return redact_columns(columns, [*self.label_by, *color_names])

    @cached_property
    def carried(self) -> dict[str, list[Any]]:
        """The examples' `label_by` columns, and those that the model never saw, without identifiers."""
        columns = {
            name: column
            for name, column in self._redacted_columns.items()
            if name not in self._extras.text_names
        }
        values = to_typed_lists(columns)
        for name, column in columns.items():  # cluster ids such as "12" are categories, not a numeric scale
            dtype = self._extras.columns.rows.schema.field(name).type  # type: ignore[union-attr]
            if name and pa.types.is_dictionary(dtype) and missing.is_text(dtype.value_type):
                values[name] = column.to_pylist()
        return values | self.added if self.label_by else self.added | values

    @property
    def hidden_names(self) -> list[str]:
        """The columns of identifiers or documents that the report omits."""
        if (columns := self._extras.columns) is None:
            return []
        candidates = {*self.codec.carried_names, *self._extras.text_names, *self._extras.label_names}
        candidates -= {*self._redacted_columns}
        return [name or "(row names)" for name in columns.rows.column_names if name in candidates]

    @property
    def shows_documents(self) -> bool:
        """Whether `label_by` names the columns that hold the documents."""
        names = self._extras.text_names
        return bool(names) and all(name in self._redacted_columns for name in names)

    @cached_property
    def texts(self) -> list[str] | None:
        """The documents if `label_by` names them, or else their top words if the codec has a vocabulary."""
        if self.shows_documents:
            return self._extras.texts
        if isinstance(self.codec, WordCodec):
            return self.codec.summarize_documents(self._examples.values)
        return None

    def describe(self, example: int) -> str:
        """The start of a row's entry in `texts`, or else its first values in `carried`."""
        columns = {name: values for name, values in self.carried.items() if name not in self.guessed}
        if self.texts is None:
            return described(columns, example)
        prefix = described(columns, example) if self.label_by and not self.shows_documents else ""
        return "; ".join(filter(None, [prefix, text(self.texts[example], 160)]))


def described(columns: dict[str, list[Any]], row: int) -> str:
    cells = ((name, text(values[row])) for name, values in list(columns.items())[:3])
    return ", ".join(f"{name}: {cell}" for name, cell in cells if cell)


def to_typed_lists(columns: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {name or "(row names)": typed_values(column) for name, column in columns.items()}


def title_of(method: str) -> str:
    return METHODS[method].title if method in METHODS else method


def typed_values(column: Any) -> list[Any]:
    """Text that spells numbers or dates is given as those."""
    column = missing.plain(column)
    if missing.is_text(column.type):
        column = missing.cleaned(column.cast(pa.string()), missing.ALWAYS)
        column = labels.typed(column, labels.natural_type(column))
    return list(column.to_pylist())
