"""A network that guesses every column from the others. Once trained, it runs on NumPy alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from lowdim.core.model_file import Saveable
from lowdim.core.types import Array
from lowdim.jobs.imputing.space import FeatureSpace

LARGEST_LOGIT = 30
_GATE_SCALE = 0.3  # the gate learns more slowly than the layers around it
_FARTHEST = 6  # standard deviations
_ROWS_PER_BUMP = 1000  # with fewer, the bumps serve to tell the rows apart
_MOST_BUMPS_PER_NUMBER, _MOST_BUMPS = 16, 256


@dataclass(frozen=True)
class Bumps(Saveable):
    """More inputs for a number: one triangle around each of its quantiles (after Gorishniy et al. 2022).

    With them a network soon learns a sharp step, or what one special value means. A number with few
    values has a triangle for each, and is guessed like a category.
    """

    columns: Array
    knots: Array  # three rows: where each triangle starts, peaks and ends
    is_class: Array

    @classmethod
    def fit(cls, features: Array, space: FeatureSpace) -> Self:
        numbers = np.flatnonzero(~space.is_label).tolist()
        count = min(_MOST_BUMPS_PER_NUMBER, _MOST_BUMPS // max(1, len(numbers)))
        n_knots = min(count, len(features) // _ROWS_PER_BUMP)
        columns, is_class, triangles = [], [], [np.zeros((3, 0))]
        for column in numbers if count >= 4 else ():
            cells = features[:20_000, space.starts[column]]
            distinct, ties = np.unique(cells[~np.isnan(cells)], return_counts=True)
            if len(distinct) > count:  # a very common value must not use up the quantiles
                shares = np.cumsum(ties)
                for _ in range(4):
                    shares = np.cumsum(np.minimum(ties, shares[-1] / count))
                distinct = np.unique(distinct[np.searchsorted(shares, np.linspace(0, shares[-1], n_knots))])
            if len(distinct) > 2:
                knots = np.concatenate([[-1e30], distinct, [1e30]])
                triangles.append(np.stack([knots[:-2], knots[1:-1], knots[2:]]))
                columns += [column] * len(distinct)
                is_class += [len(ties) <= count] * len(distinct)
        return cls(
            np.array(columns, np.intp), np.hstack(triangles).astype(np.float32), np.array(is_class, bool)
        )

    def added_to(self, features: Array, space: FeatureSpace) -> Array:
        (start, peak, end), cells = self.knots, features.take(space.starts[self.columns], axis=1)
        heights = np.minimum((cells - start) / (peak - start), (end - cells) / (end - peak))
        return np.hstack([features, heights.clip(0)])

    def output_owners(self, space: FeatureSpace) -> Array:
        """The column of each output: the targets, and then the classes of numbers."""
        return np.append(space.target_owners, self.columns[self.is_class])


def inputs_of(features: Array, visible: Array, owners: Array) -> Array:
    """The features of the `visible` columns, and a flag for each of the other columns."""
    shown = np.where(visible.take(owners, axis=1), features, 0)
    return np.hstack([shown.clip(-_FARTHEST, _FARTHEST, out=shown), ~visible], dtype=np.float32)


def forward(
    weights: Sequence[Any], biases: Sequence[Any], inputs: Any, rectified: Callable[[Any], Any]
) -> Any:
    """Numbers and logits, for arrays or tensors. The second layer gates the first."""
    hidden = rectified(inputs @ weights[0] + biases[0])
    hidden = hidden * (hidden @ (_GATE_SCALE * weights[1]) + biases[1])
    return hidden @ weights[2] + biases[2]


@dataclass(frozen=True)
class MaskedNetwork(Saveable):
    bumps: Bumps
    weights: list[Array]
    biases: list[Array]

    def guess(self, features: Array, space: FeatureSpace) -> Array:
        visible, owners = (
            ~np.isnan(features[:, space.starts[:-1]]),
            np.append(space.owners, self.bumps.columns),
        )
        inputs = inputs_of(self.bumps.added_to(features, space), visible, owners)
        outputs = forward(self.weights, self.biases, inputs, lambda cells: cells.clip(0))
        outputs, logits = np.hsplit(outputs, [space.n_targets])
        columns, peaks = self.bumps.columns[self.bumps.is_class], self.bumps.knots[1, self.bumps.is_class]
        for column in np.unique(columns):
            own = columns == column
            outputs[:, space.starts[column]] = softmax(logits[:, own], axis=1) @ peaks[own]
        if not space.is_label.any():
            return np.asarray(outputs)
        largest = np.maximum.reduceat(outputs, space.starts[:-1], axis=1).take(space.target_owners, axis=1)
        odds = np.exp((outputs - largest).clip(-LARGEST_LOGIT))
        return np.asarray(np.where(space.is_one_hot, odds, outputs))
