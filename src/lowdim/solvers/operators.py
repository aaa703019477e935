"""Matrices seen only through their products. Operators own the precision, the threads and the device.

Vectors are the rows of a 2-D array, and every result comes back on the host in float64.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.types import Array
from lowdim.core.workers import ALONE, Workers
from lowdim.solvers.products import NARROW

DOUBLE = np.dtype(np.float64)
NULL = 1e-26  # squares this far below those they were computed from are rounding noise


@dataclass(frozen=True)
class Eigenpairs:
    values: Array  # descending
    vectors: Array  # one per row
    error: float = 0.0  # the largest estimated relative error of a value


class Symmetric(ABC):
    """A matrix of inner products, such as A'A or a kernel. Its products are rounded to `dtype`."""

    dtype: np.dtype[Any]
    has_own_threads = False

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The second number is the length of the vectors."""

    @abstractmethod
    def gram_times(self, vectors: Array) -> Array: ...

    @abstractmethod
    def in_double(self) -> Self: ...

    @property
    def workers(self) -> Workers:
        return ALONE

    @property
    def noise(self) -> float:
        """Eigenvalues up to this size may come from the rounding of the entries alone."""
        return 0.0

    @property
    def block_size(self) -> int:
        """How many vectors are best multiplied at once."""
        return NARROW


@dataclass(frozen=True)
class GivenProducts(Symmetric):
    """A matrix in float64 whose products are so cheap that it pays to take few vectors at a time."""

    times: Callable[[Array], Array]
    size: int
    dtype = DOUBLE

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.size

    @property
    def block_size(self) -> int:
        return NARROW // 2

    def gram_times(self, vectors: Array) -> Array:
        return self.times(vectors)

    def in_double(self) -> Self:
        return self


class Operator(Symmetric):
    """A matrix A, which the eigensolver sees as A'A."""

    density = 1.0

    @abstractmethod
    def times(self, vectors: Array) -> Array:
        """A v for each vector."""

    @abstractmethod
    def transposed_times(self, vectors: Array) -> Array:
        """A'u for each vector."""

    @abstractmethod
    def transposed(self) -> Operator | None:
        """A', unless that would need a large stream in memory."""

    def of_columns(self, columns: Array) -> Operator | None:
        """These columns alone, in float64, if they are much quicker to read than all."""
        return None

    @property
    def has_gram(self) -> bool:
        """Whether `gram` costs nothing."""
        return False

    def gram_times(self, vectors: Array) -> Array:
        """A'A v for each vector, without the rounding of a stored A'A."""
        return self.transposed_times(self.times(vectors))

    def gram(self) -> tuple[Array, Array]:
        """A'A, and the sums of squares before centring, which its rounding errors are relative to."""
        chunks = np.array_split(np.eye(self.shape[1]), -(-self.shape[1] // 64))
        gram = np.concatenate([self.gram_times(chunk) for chunk in chunks])
        return gram, gram.diagonal()


class ScipyOperator(Operator):
    """A `scipy.sparse.linalg.LinearOperator`."""

    def __init__(self, operator: Any) -> None:
        if np.dtype(operator.dtype).kind not in "biuf":
            raise InputError(f"The operator holds {operator.dtype}, not real numbers.")
        self._operator = operator
        self.dtype = DOUBLE  # it is handed float64 vectors

    @property
    def shape(self) -> tuple[int, int]:
        return int(self._operator.shape[0]), int(self._operator.shape[1])

    def in_double(self) -> Self:
        return self

    def transposed(self) -> Operator:
        return ScipyOperator(self._operator.T)

    def times(self, vectors: Array) -> Array:
        return self._product(self._operator.matmat, vectors)

    def transposed_times(self, vectors: Array) -> Array:
        return self._product(self._operator.rmatmat, vectors)

    @staticmethod
    def _product(multiply: Any, vectors: Array) -> Array:
        try:
            products = multiply(vectors.T)
        except (TypeError, NotImplementedError) as error:
            raise InputError(f"The operator needs both matvec and rmatvec to work ({error}).") from error
        if not np.isfinite(products).all():
            raise InputError("The operator returned NaN or infinity.")
        return np.asarray(products, dtype=np.float64).T
