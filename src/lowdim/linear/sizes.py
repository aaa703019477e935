"""How many principal components to keep."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.rows import MOST_MARKED_ROWS, Rows
from lowdim.core.settings import is_whole
from lowdim.core.splitting import get_duplicate_groups
from lowdim.core.types import Array
from lowdim.linear.sketch import Tally
from lowdim.solvers.spectrum import Spectrum

_FIRST_GUESS = 32
_ROWS_PER_COLUMN_FOR_NO_LEVERAGE = 1000


@dataclass(frozen=True)
class Size:
    """A parsed `n_components`. With nothing set, it means all."""

    count: int | None = None
    share: float | None = None
    rule: str | None = None  # "auto" or "mle"
    independent_fraction: float = 1.0  # the effective sample size per row, below 1 if rows have copies

    @classmethod
    def parse(cls, n_components: object) -> Self:
        if n_components is None:
            return cls()
        if isinstance(n_components, str) and n_components in ("auto", "mle"):
            return cls(rule=n_components)
        if isinstance(n_components, Real):
            number = float(n_components)
            if is_whole(n_components) and number >= 1:
                return cls(count=int(number))
            if 0 < number < 1:
                return cls(share=number)
        raise InputError(
            "n_components must be a whole number of at least 1, a share of the variance between 0 and 1, "
            f"'auto', 'mle' or None, not {n_components!r}."
        )

    def discount_duplicates(self, rows: Rows) -> Self:
        """Return this size with Kish's effective sample size, if the "auto" rule depends on it."""
        max_rows = min(
            MOST_MARKED_ROWS, _ROWS_PER_COLUMN_FOR_NO_LEVERAGE * (rows.layout.width or rows.shape[1])
        )
        if self.rule != "auto" or rows.weights is not None or rows.shape[0] > max_rows:
            return self
        copy_counts = np.bincount(get_duplicate_groups(rows))
        return replace(self, independent_fraction=rows.shape[0] / float(copy_counts @ copy_counts))

    def first_guess(self, n_samples: int, n_columns: int) -> int:
        """How many components to solve for first."""
        most = _most(n_samples, n_columns)
        needs_all = not (self.share or self.rule) or self._is_minkas(n_samples, n_columns)
        return self.count or (most if needs_all else min(_FIRST_GUESS, most))

    def _is_minkas(self, n_samples: int, n_columns: int) -> bool:
        return self.rule == "mle" and n_samples > n_columns

    def choose(self, spectrum: Spectrum, wanted: int, tally: Tally) -> tuple[int, int]:
        """The count to keep and 0, or else 0 and how many components to solve for next."""
        if not (self.share or self.rule):
            return wanted, 0
        values, vectors = spectrum.values, spectrum.vectors
        most = _most(tally.n_samples, len(tally.mean))
        is_whole_spectrum = len(values) < wanted or len(values) >= most or spectrum.is_whole
        if self.share:
            count = self.for_share(values, tally) or (len(values) if is_whole_spectrum else None)
        elif self._is_minkas(tally.n_samples, len(tally.mean)):
            count = _most_evident(values, tally)
        else:
            count = _least_hidden_cell_error(values[:most], vectors[:most], tally, self.independent_fraction)
            count = count if is_whole_spectrum or count < 0.7 * len(values) else None
        if count is None:
            return 0, most if spectrum.method == "gram" else min(3 * wanted, most)
        # The exact route gives every pair, but vouches only for as many as it was asked for.
        return (max(count, 1), 0) if count <= wanted else (0, count)

    def for_share(self, scatters: Array, tally: Tally) -> int | None:
        enough = np.flatnonzero(np.cumsum(scatters) > (self.share or 1) * tally.scatter.sum())
        return int(enough[0]) + 1 if len(enough) else None


def check_rank(count: int, shape: tuple[int, int]) -> int:
    if count > min(shape):
        raise InputError(
            f"n_components={count} is more than the data allows: with n_samples={shape[0]} and "
            f"n_features={shape[1]}, it can be at most {min(shape)}."
        )
    return count


def _most(n_samples: int, n_columns: int) -> int:
    return max(1, min(n_samples - 1, n_columns))


def _most_evident(scatters: Array, tally: Tally) -> int:
    """The size with the most Bayesian evidence, in Laplace's approximation (Minka 2000, equation 30)."""
    n, d = tally.n_samples, len(tally.mean)
    if len(scatters) < max(d, 2):  # the rest is exactly zero, which no noise explains as well
        return len(scatters)
    values, sizes = scatters / scatters[0], np.arange(1, d)
    noises = np.cumsum(values[::-1])[-2::-1] / (d - sizes)

    def log_gaps(gaps: Array) -> float:
        return float(np.log(np.maximum(gaps, 1e-300)).sum())

    # The Hessian has a factor for each kept direction and each direction after it.
    among_kept = [
        log_gaps(values[k] - values[k + 1 :]) + log_gaps(1 / values[k] - 1 / values[:k]) for k in sizes - 1
    ]
    with_noise = [(d - k) * log_gaps(1 / noises[k - 1] - 1 / values[:k]) for k in sizes]
    n_angles, halves = d * sizes - sizes * (sizes + 1) / 2, (d - sizes + 1) / 2
    log_hessian = np.cumsum(among_kept) + with_noise + n_angles * np.log(n)
    log_prior = np.cumsum([math.lgamma(half) for half in halves] - halves * np.log(np.pi) - np.log(2))
    log_likelihood = -n / 2 * (np.cumsum(np.log(values[:-1])) + (d - sizes) * np.log(noises))
    log_volume = ((n_angles + sizes) * np.log(2 * np.pi) - log_hessian - sizes * np.log(n)) / 2
    return int(np.argmax(log_prior + log_likelihood + log_volume)) + 1


def _least_hidden_cell_error(scatters: Array, axes: Array, tally: Tally, independent_fraction: float) -> int:
    """The size that best predicts a hidden cell of a new row from the row's other cells.

    That error has a closed form: each residual, divided by what is left of the column's and the row's
    leverage (Josse and Husson 2012).
    """
    if len(scatters) < 2:
        return 1
    squares = axes**2
    residuals = tally.scatter - np.cumsum(scatters[:, None] * squares, axis=0)
    residuals = np.maximum(residuals, 1e-6 * tally.scatter)  # below this is rounding
    column_room = np.maximum(1 - np.cumsum(squares, axis=0), 1e-9)
    degrees_of_freedom = max(independent_fraction * tally.n_samples - 1, 1)
    row_room = np.maximum(1 - np.arange(1, len(scatters) + 1) / degrees_of_freedom, 1e-9)
    errors = (residuals / column_room**2).sum(axis=1) / row_room**2
    return int(np.argmax(errors <= 1.001 * errors.min())) + 1
