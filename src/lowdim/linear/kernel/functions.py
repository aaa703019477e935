"""Kernels k(x, y), as tiles of values between two sets of prepared rows.

Rows are shifted and scaled once, in float64, so that a tile is one matrix product and a few passes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.utils.extmath import safe_sparse_dot

from lowdim.core.devices import HOST, Device
from lowdim.core.model_file import Saveable
from lowdim.core.sources import dense, stack
from lowdim.core.types import Array, Matrix

TILE = 1280  # rows on a side
FAR = 1e4  # past this exponent from the centre, |x|^2 + |y|^2 - 2 x.y cancels even in float64
_LEAST_EXPONENT = -40.0  # below any rounding, and its square is not yet a slow denormal
_STEPS_WORTH_NUMBA = 2**22


class Points(NamedTuple):
    """Prepared rows, their squared lengths, and their place among the training rows."""

    values: Any
    squares: Any
    span: slice


@dataclass(frozen=True, eq=False)
class Kernel(Saveable):
    name: str  # of a built-in kernel, or "precomputed", "matrix function" or "pair function"
    gamma: float | None = None
    degree: float = 3
    coef0: float = 1
    function: Callable[..., Any] | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    centre: Array | None = None  # subtracted from the rows, where that leaves the centred kernel as it is
    columns: Array | None = None  # outside these, every training row equals the centre
    is_sparse: bool = False
    rounding: float = 0.0  # of values that come from elsewhere

    def points(self, rows: Matrix, dtype: Any, device: Device = HOST, start: int = 0) -> Points:
        span = slice(start, start + rows.shape[0])
        if self.name == "precomputed":
            return Points(dense(rows).astype(dtype, copy=False), None, span)
        values = self.shifted(rows)
        if self.function is not None:
            return Points(values, None, span)
        squares, gamma = squared_lengths(values), self.gamma or 1.0
        scale: Any = {"rbf": np.sqrt(2 * gamma), "laplacian": gamma}.get(self.name, np.sqrt(gamma))
        if self.name == "cosine":
            scale = 1 / np.sqrt(np.where(squares > 0, squares, 1))
        if self.is_sparse:
            values.data *= np.repeat(scale, np.diff(values.indptr)) if np.ndim(scale) else scale
        else:
            values *= np.reshape(scale, (-1, 1))
        values = values.astype(dtype, copy=False)
        values = values if self.columns is None else values.take(self.columns, axis=1)
        return Points(device.put(values), device.put((squares * scale**2).astype(dtype)), span)

    def shifted(self, rows: Matrix) -> Matrix:
        """A copy in float64, less the centre."""
        if self.is_sparse:
            values = sparse.csr_array(rows, dtype=np.float64, copy=True)
            # scikit-learn's L1 distances take no wider indices.
            values.indices, values.indptr = sparse.safely_cast_index_arrays(values, np.int32)
            return values
        values = np.array(dense(rows), np.float64, order="C")
        if self.centre is not None:
            values -= self.centre
        return values

    def strips(self, rows: Matrix, dtype: Any, device: Device = HOST) -> list[Points]:
        """The rows, prepared a tile's side at a time."""
        return [self.points(rows[at : at + TILE], dtype, device, at) for at in range(0, rows.shape[0], TILE)]

    def across(self, left: Points, strips: list[Points], device: Device = HOST) -> Any:
        return device.library.hstack([self.between(left, right, device) for right in strips])

    def between(self, left: Points, right: Points, device: Device = HOST) -> Any:
        """The kernel's value for each pair, in the points' precision."""
        if self.name == "precomputed":
            return left.values[:, right.span]
        if self.function is not None:
            return self._called(left.values, right.values)
        if self.name == "laplacian":
            exponents = _city_block(left.values, right.values, device)
            exponents *= -1
            return _decayed(exponents, device)
        if self.is_sparse:  # SciPy would first build a sparse result, which is nearly full
            products = safe_sparse_dot(left.values, right.values.T, dense_output=True)
        else:
            products = left.values @ right.values.T
        if self.name != "rbf":
            return self._of_products(products, device)
        products -= left.squares[:, None] / 2
        products -= right.squares / 2
        if device == HOST and right.squares.max() > FAR:
            _measure_far_pairs(products, left, right)
        return _decayed(products, device)

    def diagonal(self, points: Points, device: Device = HOST) -> Array:
        """k(x, x) for each row, in float64."""
        values = points.values
        if self.name == "precomputed":
            return np.array(values[:, points.span].diagonal(), np.float64)
        if self.function is not None:
            step = 1 if self.name == "pair function" else 64
            parts = (values[at : at + step] for at in range(0, values.shape[0], step))
            return stack([self._called(part, part).diagonal() for part in parts])  # type: ignore[no-any-return]
        if self.name in ("rbf", "laplacian"):
            return np.ones(values.shape[0])
        return np.asarray(self._of_products(device.get(points.squares).copy(), HOST))

    def _of_products(self, products: Any, device: Device) -> Any:
        if self.name in ("linear", "cosine"):
            return products
        products += self.coef0
        if self.name == "sigmoid":
            return device.library.tanh(products, out=products)
        if self.degree not in (2, 3, 4, 5):
            return products**self.degree
        powers = products * products  # far quicker than the general power
        for _ in range(int(self.degree) - 2):
            powers *= products
        return powers

    def _called(self, left: Matrix, right: Matrix) -> Array:
        assert self.function is not None
        if self.name == "matrix function":
            return np.array(dense(self.function(left, right, **self.arguments)), np.float64)
        firsts, seconds = (
            [rows[[at]] for at in range(rows.shape[0])] if self.is_sparse else rows for rows in (left, right)
        )
        values = [[self.function(x, y, **self.arguments) for y in seconds] for x in firsts]
        return np.array(values, np.float64).reshape(left.shape[0], right.shape[0])


def squared_lengths(values: Matrix) -> Array:
    squares = (
        values.power(2).sum(axis=1) if sparse.issparse(values) else np.einsum("ij,ij->i", values, values)
    )
    return np.asarray(squares).ravel()


def dense_where_used(*parts: Matrix) -> list[Array]:
    """Dense rows with the same distances. Sparse ones lose the columns that none of them uses."""
    if not sparse.issparse(parts[0]):
        return list(parts)
    used = np.unique(np.concatenate([[0], *(part.indices for part in parts)]))
    return [dense(part[:, used]) for part in parts]


def _decayed(exponents: Any, device: Device) -> Any:
    device.library.clip(exponents, _LEAST_EXPONENT, 0, out=exponents)
    return device.library.exp(exponents, out=exponents)


def _measure_far_pairs(exponents: Array, left: Points, right: Points) -> None:
    """Use differences where both rows are far from the centre. If only one is, the pair is far apart."""
    rows, columns = np.flatnonzero(left.squares > FAR), np.flatnonzero(right.squares > FAR)
    if len(rows):
        first, second = dense_where_used(left.values[rows], right.values[columns])
        exponents[np.ix_(rows, columns)] = cdist(first, second, "sqeuclidean") / -2


def _city_block(left: Any, right: Any, device: Device) -> Any:
    if device != HOST:
        return device.library.cdist(left, right, p=1)
    if sparse.issparse(left):
        from sklearn.metrics.pairwise import manhattan_distances

        return manhattan_distances(left, right)
    if left.size * len(right) < _STEPS_WORTH_NUMBA:
        return cdist(left, right, "cityblock").astype(left.dtype, copy=False)
    from lowdim.linear.kernel import city_block

    return city_block.distances(left, right)
