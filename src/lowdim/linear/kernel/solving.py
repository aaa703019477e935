"""What the exact and the landmark routes share: the request, the result, and the choice of eigensolver."""

import warnings
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from lowdim.core.errors import InputError
from lowdim.core.progress import Progress
from lowdim.core.types import Array, Matrix
from lowdim.linear.kernel.functions import Kernel
from lowdim.solvers.gram import descending_eigenpairs
from lowdim.solvers.krylov import basis_limit, by_krylov, strictest_tol
from lowdim.solvers.operators import DOUBLE, Eigenpairs, Symmetric
from lowdim.solvers.products import NARROW

MOST_FOR_DENSE = 12_000  # the whole decomposition then takes 5 GB and minutes


@dataclass(frozen=True)
class Expansion:
    """codes = k(rows, references) @ weights - offsets."""

    references: Matrix | None
    weights: Array
    offsets: Array
    values: Array
    vectors: Array  # a column per component, and a row per training row
    codes: Array  # of the training rows
    dtype: np.dtype[Any]
    error: float


class Storable(Symmetric):
    @abstractmethod
    def whole(self) -> Array:
        """The matrix itself, in float64."""


@dataclass(frozen=True)
class Request:
    count: int
    eigen_solver: str
    tol: float
    max_iter: int | None
    seed: int
    device: str
    progress: Progress

    def is_dense(self, size: int) -> bool:
        if size <= basis_limit(self.count, NARROW) + 2 * NARROW or self.eigen_solver == "dense":
            return True
        return self.eigen_solver == "auto" and size < min(max(8 * self.count, 256), MOST_FOR_DENSE)

    def solve[Operand: Storable](
        self, operator: Operand, tol: float, guess: Array | None = None
    ) -> tuple[Eigenpairs, Operand]:
        """The leading pairs that stand above rounding. `tol` holds unless the user gave one."""
        tol = self.tol or (strictest_tol(operator.dtype) if self.eigen_solver == "arpack" else tol)
        if self.is_dense(operator.shape[1]):
            operator = operator.in_double()
            values, vectors = descending_eigenpairs(operator.whole(), self.count)
            count = int((values > operator.noise).sum())
            return Eigenpairs(values[:count], vectors[:count].copy()), operator
        most = self.max_iter * operator.block_size if self.max_iter else 200 * (self.count + NARROW)
        pairs, operator = by_krylov(operator, self.count, tol, most, self.seed, self.progress.update, guess)
        if pairs.error > tol:
            warnings.warn(
                f"The eigenvalues reached an estimated error of {pairs.error:.1e}, not {tol:.1e}. "
                "Raise max_iter or tol, or set eigen_solver='dense'.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return pairs, operator


def noise_share(kernel: Kernel, dtype: np.dtype[Any]) -> float:
    """The share of the uncentred kernel's trace under which an eigenvalue cannot be trusted."""
    return max(kernel.rounding, 1e-13 if dtype == DOUBLE else 1e-5)


def check_finite(values: Any) -> None:
    if not np.isfinite(values).all():
        raise InputError(
            "The kernel gave NaN or infinity. For a polynomial, lower gamma or use a whole degree."
        )
