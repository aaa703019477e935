"""Opening the data of a fit, as text or as numbers, and fitting its codec."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lowdim.core.errors import InputError, listing, note
from lowdim.core.estimator import Estimator
from lowdim.core.progress import Progress
from lowdim.core.rows import Rows
from lowdim.core.types import Array
from lowdim.core.workers import ALONE, Workers
from lowdim.data.codecs.base import Codec, Form
from lowdim.data.codecs.choosing import fit_codec, open_rows
from lowdim.data.codecs.matrix import MatrixCodec
from lowdim.data.datasets import Dataset, Numbers, Table
from lowdim.data.options import ColumnOptions, ReadOptions
from lowdim.data.text.choosing import Appetite, text_columns
from lowdim.data.text.codec import TextCodec
from lowdim.data.text.prose import is_prose
from lowdim.data.text.reading import is_table_file, is_text_file, open_documents, open_numbers
from lowdim.data.text.subwords import SubwordCodec
from lowdim.data.text.words import WordCodec
from lowdim.model.examples import Examples, example_count
from lowdim.model.holdout import NO_HOLD_OUT, HoldOut, hash_documents, select_hold_out
from lowdim.model.methods import METHODS, ON_SUBWORDS, ON_WORDS, candidates
from lowdim.model.recipe import Recipe

_APPETITES: dict[str, Appetite] = {ON_WORDS: "only", ON_SUBWORDS: "gladly"}
_LINEAR_MIXTURE_METHODS = ("ica", "fast-ica")  # a nonlinear transform of a channel breaks their model
_MOST_WORDS = 100_000
_MOST_WORDS_FOR_DENSE_METHODS = 10_000
_LONGEST_USUAL_CODE = 100


@dataclass(frozen=True)
class Prepared:
    """What a fit starts from. `recipe` has whatever the kind of data has settled."""

    data: Dataset
    codec: Codec
    rows: Rows
    recipe: Recipe
    pieces: Array | None = None  # how many rows each document was cut into

    def held_out(self, group: str | None, ordered: bool) -> tuple[HoldOut, int, int]:
        """The rows to hold out, how many of the user's rows those are, and how many there are."""
        if self.recipe.method == ON_WORDS and group is None and not ordered:
            # Nothing is chosen, so a second SVD is not worth its time.
            return NO_HOLD_OUT, 0, self.rows.shape[0]
        own = self.rows if self.pieces is None else hash_documents(self.rows, self.pieces)
        seed = self.recipe.shared["random_state"]
        hold_out = select_hold_out(self.data, own, seed, group=group, ordered=ordered)
        n_held_out = len(hold_out.indices)
        return hold_out if self.pieces is None else hold_out.expand(self.pieces), n_held_out, own.shape[0]

    def refuse_infinities(self) -> None:
        """Name an infinite cell by its row in the data, of which an estimator sees only a part."""
        if isinstance(self.data, Numbers):
            self.rows.has_missing_cells()

    def owners(self, ids: Array) -> Array:
        """The user's row that each of these rows comes from."""
        return ids if self.pieces is None else np.searchsorted(np.cumsum(self.pieces), ids, side="right")

    def examples(self, held_ids: Array | None, n_rows: int, width: int) -> Examples:
        """Rows for a report: those that the model never saw, if there are any."""
        count = example_count(width, self.codec)

        def taken(ids: Array, are_held_out: bool) -> Examples:
            found = Examples(self.rows.take(ids).matrix(), self.owners(ids), are_held_out, n_rows)
            return found.of(self.data, self.codec)

        if held_ids is None:
            return taken(self.rows.sample_ids(count, 0), False)
        held = taken(held_ids[:: -(-len(held_ids) // count)], True)
        are_few = len(held_ids) < count / 3
        return replace(held, overview=taken(self.rows.sample_ids(count, 0), False)) if are_few else held


def prepare(
    data: Any,
    recipe: Recipe,
    text: Sequence[str],
    vocabulary_size: int | None,
    columns: ColumnOptions,
    reading: ReadOptions,
    progress: Progress,
    workers: Workers = ALONE,
) -> Prepared:
    appetite = _APPETITES.get(recipe.method, "if nothing else")
    names_columns = bool(text) or columns.needs_a_table
    dataset: Dataset | None = None
    if not (names_columns and is_text_file(data)):
        dataset = open_documents(data, reading, is_expected=appetite == "only" and not names_columns)
    if dataset and appetite == "only" and is_table_file(data, reading):
        note(
            f"{dataset.origin}: read each line as one document. If it is a table, name a column with --text."
        )
    dataset = dataset or open_rows(data, reading)
    if not (positions := text_columns(dataset, text, columns, appetite)):
        if vocabulary_size is not None:
            raise InputError(f"vocabulary_size is for text, which {dataset.origin} is not. Leave it out.")
        allows_missing = METHODS[candidates(recipe.method)[0]].estimator_class()._takes_missing_cells
        columns = replace(columns, allows_asinh=recipe.method not in _LINEAR_MIXTURE_METHODS)
        codec, rows = fit_codec(dataset, columns, reading, progress, workers, allows_missing=allows_missing)
        return Prepared(dataset, codec, rows, recipe)

    assert isinstance(dataset, Table)
    headings = [dataset.names[at] for at in positions]
    if not dataset.is_typed and reading.header is None and not text and is_prose(headings):
        note(f"{dataset.origin}: read {listing(headings)} as a heading. If it is data, pass --no-header.")
    if recipe.method == ON_SUBWORDS:
        subwords, rows, pieces = SubwordCodec.fit(dataset, positions, vocabulary_size, progress)
        return Prepared(dataset, subwords, rows, recipe, pieces)
    recipe = replace(recipe, method=ON_WORDS) if recipe.method == "auto" else recipe
    recipe.check()
    usual = _MOST_WORDS if recipe.method == ON_WORDS else _MOST_WORDS_FOR_DENSE_METHODS
    words, rows = WordCodec.fit(dataset, positions, vocabulary_size or usual, progress)
    if recipe.n_components is None:
        # The spectrum of text has no elbow to find, and a longer code pays only with more documents.
        length = min(_LONGEST_USUAL_CODE, math.isqrt(rows.shape[0]), max(1, rows.shape[1] // 2))
        recipe = replace(recipe, n_components=length)
    return Prepared(dataset, words, rows, recipe)


def bare_codec(estimator: Estimator) -> Codec:
    """For an estimator that was fitted on its own."""
    estimator._require_fitted()
    names = getattr(estimator, "feature_names_in_", None)
    return MatrixCodec(estimator.layout_, estimator.n_features_in_, names, [], Form())


def open_later(data: Any, codec: Codec, text: Sequence[str], reading: ReadOptions) -> Dataset:
    """New data for a fitted codec."""
    if not isinstance(codec, TextCodec):
        if text:
            raise InputError("This model was not fitted on text. Leave out --text.")
        return open_numbers(data, reading, codec)
    if not text:
        habits = reading.with_habits(codec.form.habits)
        is_like_the_fit = codec.corpus.is_table and is_table_file(data, habits, codec.corpus.text_names)
        if not is_like_the_fit and (found := open_documents(data, habits, is_expected=True)):
            return found
    dataset = open_rows(data, reading, codec)
    return replace(dataset, text_names=text) if isinstance(dataset, Table) else dataset
