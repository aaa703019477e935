"""Random values for a number, from the errors made on hidden cells with similar guesses.

These are local residual draws (Schenker and Taylor 1996) after an approximate Bayesian bootstrap (Rubin and
Schenker 1986). An error is rescaled by how much less, or more, the rest of the row says about the cell.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lowdim.core.model_file import Saveable
from lowdim.core.types import Array

_SPIKE = 0.2  # of a column's cells


@dataclass(frozen=True)
class Donors(Saveable):
    """Hidden cells of one column, in raw units and in the order of their guesses."""

    guesses: Array
    values: Array
    deviations: Array  # by the Gaussian
    is_spiked: (
        bool  # whether the column has point masses (a zero, or codes), so that `values` are not shifted
    )

    @classmethod
    def of(cls, guesses: Array, values: Array, deviations: Array, *, is_discrete: bool) -> Self:
        order, ties = np.argsort(guesses, kind="stable"), np.unique(values, return_counts=True)[1]
        is_spiked = is_discrete or ties.max(initial=0) > max(2, _SPIKE * len(values))
        return cls(guesses[order], values[order], deviations[order], bool(is_spiked))

    def draw(
        self, guesses: Array, deviations: Array, bootstrap: np.random.Generator, lots: np.random.Generator
    ) -> Array:
        count = len(self.values)
        if not count:
            return guesses
        pool = np.sort(bootstrap.integers(count, size=count))
        window = min(count, max(10, int(1.5 * np.sqrt(count))))
        # Where guesses tie, every one of them must have its turn.
        first, last = (np.searchsorted(self.guesses[pool], guesses, side) for side in ("left", "right"))
        starts = (lots.integers(first, last + 1) - window // 2).clip(0, count - window)
        chosen = pool[starts + lots.integers(window, size=len(guesses))]
        if self.is_spiked:
            return np.asarray(self.values[chosen])
        errors = self.values[chosen] - self.guesses[chosen]
        return np.asarray(guesses + errors * deviations / self.deviations[chosen])
