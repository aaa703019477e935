"""New rows from a model that can draw them, in the user's own columns and types."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.estimator import Estimator
from lowdim.core.layout import Layout
from lowdim.core.rows import Rows
from lowdim.core.settings import check_count, seed_from
from lowdim.core.types import Array
from lowdim.data.codecs.base import Codec
from lowdim.data.datasets import Chunk, ImageChunk
from lowdim.data.shades import shades_of
from lowdim.data.text.codec import TextCodec
from lowdim.model.methods import METHODS, SAMPLERS

_CELLS_AT_ONCE = 2**21
_SHARPNESS = 10.0  # a label's log-odds, per unit of its one-hot cell
_BALANCING_STEPS = 50


def can_sample(estimator: Estimator, codec: Codec) -> bool:
    return hasattr(estimator, "sample") and not isinstance(codec, TextCodec)


def draw(estimator: Any, codec: Codec, n: int, random_state: Any, *, noise: bool = True) -> Iterator[Chunk]:
    """`n` rows, a few at a time. Without `noise`, a method that can gives each draw's mean row."""
    if isinstance(codec, TextCodec):
        raise InputError(
            "A model of text cannot write new documents. Sample from a model of a table or images."
        )
    if not can_sample(estimator, codec):
        raise InputError(
            f"{type(estimator).__name__} cannot draw new rows. Fit with a --method that can: "
            f"{', '.join(name for name in SAMPLERS if name in METHODS)}."
        )
    n, seed = check_count("n", n), seed_from(estimator.random_state if random_state is None else random_state)
    options = (
        {} if noise or "noise" not in inspect.signature(estimator.sample).parameters else {"noise": False}
    )
    step = max(1, min(2**16, _CELLS_AT_ONCE // len(estimator.mean_)))

    def views(count: int, own_seed: int) -> Array:
        return np.array(estimator.sample(count, own_seed, **options)).reshape(count, -1)

    def chunks() -> Iterator[Chunk]:
        generator, labels = np.random.default_rng((seed, 3)), None
        for start in range(0, n, step):
            view = views(min(step, n - start), seed_from(generator) if start else seed)
            if soft := _soft_labels(view, codec.layout):
                labels = labels or _Labels(views(min(step, 8192), 0), estimator.mean_)
                for columns in soft:
                    labels.draw(view, columns, generator)
            chunk = codec.restore_drawn(view, start)
            if isinstance(chunk, ImageChunk) and "shades" not in codec.form.habits:  # a bare estimator's
                mean = estimator.mean_[None]
                chunk.shades = shades_of(Rows.of(mean if mean.min() >= 0 else view))
            yield chunk

    return chunks()


def _soft_labels(view: Array, layout: Layout) -> list[range]:
    """The columns of each category or boolean that has come as scores, and not as a drawn label."""
    spans = []
    for group, _, at in layout.spans():
        if group.kind == "category":
            spans.append(range(at.start, at.stop))
        elif group.kind == "binary":
            spans += [range(column, column + 1) for column in range(at.start, at.stop)]
    return [span for span in spans if not np.isin(view[:, span], (0, 1)).all()]


class _Labels:
    """Draws labels from scores, such as a Gaussian model's, so that each is as common as it was in the fit.

    The largest score alone would give rare labels too seldom. Each label's odds are therefore scaled,
    by iterative proportional fitting on a `pilot` sample.
    """

    def __init__(self, pilot: Array, mean: Array) -> None:
        self._pilot, self._mean = pilot, mean[None]
        self._scales: dict[range, Array] = {}

    def draw(self, view: Array, columns: range, generator: np.random.Generator) -> None:
        """Replace the scores in these columns by one drawn label a row."""
        if columns not in self._scales:
            self._scales[columns] = self._balanced(columns)
        totals = np.cumsum(_odds(view, columns) * self._scales[columns], axis=1)
        chosen = (totals < generator.random((len(view), 1)) * totals[:, -1:]).sum(axis=1, keepdims=True)
        view[:, columns] = chosen if len(columns) == 1 else chosen == np.arange(len(columns))

    def _balanced(self, columns: range) -> Array:
        odds, shares = _odds(self._pilot, columns), _scores(self._mean, columns)[0].clip(0)
        scales = shares
        for _ in range(_BALANCING_STEPS):
            scales = shares * len(odds) / ((1 / (odds @ scales)) @ odds)
        return np.asarray(scales)


def _scores(view: Array, columns: range) -> Array:
    scores = view[:, columns].astype(np.float64)
    return np.column_stack([1 - scores, scores]) if len(columns) == 1 else scores


def _odds(view: Array, columns: range) -> Array:
    from scipy.special import softmax  # which would slow every command's start

    return np.asarray(softmax(_SHARPNESS * _scores(view, columns).clip(-1, 2), axis=1))
