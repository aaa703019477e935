"""A Gaussian fit, which sees a broken linear relation however many other columns vary."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lowdim.core.model_file import Saveable
from lowdim.core.types import Array
from lowdim.solvers.conditioning import expected_in_gaps

_LEAST_RIDGE = 1e-4


@dataclass(frozen=True)
class Ellipsoid(Saveable):
    mean: Array
    precision: Array
    n_rows: int

    @classmethod
    def of(cls, rows: Array, ridges: Array | float = 0.0) -> Self:
        """Few rows get a ridge, as if the covariance were partly a sphere's. Cells can be given more."""
        gaps = rows - (mean := rows.mean(axis=0))
        covariance = gaps.T @ gaps / len(rows)
        ridge = (_LEAST_RIDGE + (len(mean) / len(rows)) ** 2) * (covariance.diagonal().mean() or 1.0)
        return cls(mean, np.linalg.inv(covariance + np.diag(np.full(len(mean), ridge) + ridges)), len(rows))

    def filled(self, view: Array) -> Array:
        """Each gap at its expected value, which is where it adds nothing to the distance."""
        return np.asarray(expected_in_gaps(self.precision, view - self.mean) + self.mean)

    def distances(self, view: Array) -> Array:
        gaps = self.filled(view) - self.mean
        return np.asarray(np.sqrt(np.vecdot(gaps @ self.precision, gaps).clip(0)))

    def misfits(self, view: Array, is_member: Array) -> Array:
        """Each cell's squared distance from what the others predict, in units of that prediction's error.

        A row that the fit included gets the figures that it would have had without it.
        """
        gaps = self.filled(view) - self.mean
        pulls = gaps @ self.precision
        share = is_member[:, None] / self.n_rows
        room = (1 - share * (1 + np.vecdot(pulls, gaps)[:, None])).clip(1e-3)
        return np.asarray(pulls**2 / room / (room * self.precision.diagonal() + share * pulls**2))
