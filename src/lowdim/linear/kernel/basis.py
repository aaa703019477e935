"""Rows projected onto the span of a few landmarks in feature space (Williams and Seeger 2001).

With R'R = K[L, L] for landmarks L, a row's coordinates are k(x, L) inv(R).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import lapack

from lowdim.core.devices import HOST, Device
from lowdim.core.rows import Block, Rows
from lowdim.core.threads import for_each, scipy_threads
from lowdim.core.types import Array, Matrix
from lowdim.core.workers import Workers
from lowdim.linear.kernel.choosing import no_variance
from lowdim.linear.kernel.functions import TILE, Kernel, Points
from lowdim.linear.kernel.solving import Storable, check_finite, noise_share
from lowdim.solvers.operators import DOUBLE
from lowdim.solvers.products import NARROW, kernels_pay, multiply

KEPT_BYTES = 2**30
_PANEL = 512


@dataclass(frozen=True, eq=False)
class Basis:
    """Orthonormal coordinates in the span of some rows' features."""

    kernel: Kernel
    rows: Matrix
    whitener: Array  # upper triangular
    dtype: np.dtype[Any]
    device: Device

    @classmethod
    def of(cls, kernel: Kernel, rows: Matrix, dtype: Any, device: Device = HOST) -> tuple[Self, Array]:
        """The basis, and which rows it keeps: those that the others do not span to rounding."""
        strips = kernel.strips(rows, DOUBLE)
        with np.errstate(all="ignore"):
            gram = np.vstack([kernel.across(strip, strips) for strip in strips])
        check_finite(gram)
        scales = np.where(gram.diagonal() > 0, gram.diagonal(), np.inf) ** -0.5
        gram *= scales
        gram *= scales[:, None]
        with scipy_threads(len(gram)):
            factor, order, rank, _ = lapack.dpstrf(gram.T, 10 * noise_share(kernel, dtype), overwrite_a=True)
            if not rank:
                raise no_variance()
            whitener = np.triu(lapack.dtrtri(factor[:rank, :rank], overwrite_c=True)[0])
        kept = order[:rank] - 1
        whitener *= scales[kept, None]
        return cls(kernel, rows[kept], whitener, dtype, device), kept

    @cached_property
    def _strips(self) -> list[Points]:
        return self.kernel.strips(self.rows, self.dtype, self.device)

    @cached_property
    def _panels(self) -> list[Any]:
        """The whitener's columns without most of its zeros."""
        stops = range(_PANEL, len(self.whitener) + _PANEL, _PANEL)
        return [self.put(self.whitener[:stop, stop - _PANEL : stop]) for stop in stops]

    def put(self, values: Array) -> Any:
        return self.device.put(np.ascontiguousarray(values, self.dtype))

    def points(self, rows: Matrix) -> Points:
        return self.kernel.points(rows, self.dtype, self.device)

    def similarities(self, points: Points) -> Any:
        return self.kernel.across(points, self._strips, self.device)

    def coordinates(self, similarities: Any) -> Any:
        return self.device.library.hstack([similarities[:, : len(panel)] @ panel for panel in self._panels])


@dataclass(frozen=True, eq=False)
class Scatter(Storable):
    """The scatter matrix of the rows' coordinates in a basis.

    Forming it costs the square of the basis size per row, so products go through the kernel's values.
    """

    rows: Rows
    basis: Basis
    dtype = DOUBLE  # only a new basis can raise the precision
    has_own_threads = True

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.basis.whitener), len(self.basis.whitener)

    @property
    def workers(self) -> Workers:
        return self.rows.workers

    @property
    def block_size(self) -> int:
        return NARROW if self._kept else 4 * NARROW

    def in_double(self) -> Self:
        return self

    def _prepared(self, block: Block) -> Block:
        """A block of similarities, with k(x, x) in place of the weights."""
        with np.errstate(all="ignore"):  # the sums are checked
            points = self.basis.points(block.values)
            lengths = self.basis.kernel.diagonal(points, self.basis.device)
            return Block(self.basis.similarities(points), lengths, block.start)

    @cached_property
    def _kept(self) -> list[Block]:
        kept: list[Block] = []
        if (
            -(-self.rows.shape[0] // self.workers.size) * self.shape[0] * self.basis.dtype.itemsize
            > KEPT_BYTES
        ):
            return kept
        first, last = self.workers.share(self.rows.shape[0])
        # One allocation is handed back to the system afterwards, which the threads' many would not be.
        store = self.basis.device.empty((last - first, self.shape[0]), self.basis.dtype)

        def keep(block: Block) -> Block:
            place = store[block.start - first : block.span.stop - first]
            place[:], lengths, _ = self._prepared(block)
            return Block(place, lengths, block.start)

        for_each(keep, self.rows.blocks(TILE // 2), len(store) // TILE, kept.append)
        return kept

    def _sum(self, work: Callable[[Block], Sequence[Any]]) -> list[Array]:
        kept = self._kept

        def run(block: Block) -> Sequence[Any]:
            with np.errstate(all="ignore"):
                return work(block if kept else self._prepared(block))

        return self.rows.sum(run, TILE, kept)

    def _per_row(self, work: Callable[[Block], Array], *shape: int) -> Array:
        results = np.zeros((self.rows.shape[0], *shape))

        def store(block: Block) -> list[Any]:
            results[block.span] = work(block)
            return [0]  # each block fills its own part, so there is nothing to add up

        self._sum(store)
        return self.workers.sum(results)

    @cached_property
    def _sums(self) -> list[Array]:
        def sums(block: Block) -> list[Any]:
            assert block.weights is not None
            total = block.values.sum(0, dtype=self.basis.device.library.float64)
            return [self.basis.device.get(total), np.abs(block.weights).sum()]

        totals = self._sum(sums)
        check_finite(totals[0])
        return totals

    @cached_property
    def mean(self) -> Array:
        return np.asarray(self._sums[0] @ self.basis.whitener / self.rows.shape[0])

    @property
    def noise(self) -> float:
        return float(self._sums[1]) * noise_share(self.basis.kernel, self.basis.dtype)

    def _projector(self, axes: Array) -> Callable[[Block], Any]:
        columns, offsets = self.basis.put((axes @ self.basis.whitener.T).T), self.basis.put(axes @ self.mean)
        return lambda block: multiply(block.values, columns, self._use_kernels) - offsets

    @property
    def _use_kernels(self) -> bool:
        return self.basis.device == HOST and kernels_pay((self.rows.shape[0], self.shape[0]))

    def codes(self, axes: Array) -> Array:
        """Each row's centred coordinates along the rows of `axes`."""
        project = self._projector(axes)
        return self._per_row(lambda block: self.basis.device.get(project(block)), len(axes))

    def missed(self) -> Array:
        """The squared length of the part of each row's features that lies outside the basis."""

        def miss(block: Block) -> Array:
            coordinates = self.basis.coordinates(block.values)
            squares = self.basis.device.library.einsum("ij,ij->i", coordinates, coordinates)
            return np.asarray(np.abs(block.weights - self.basis.device.get(squares)))

        return self._per_row(miss)

    def gram_times(self, vectors: Array) -> Array:
        project, get = self._projector(vectors), self.basis.device.get

        def back(block: Block) -> list[Array]:
            codes = project(block)
            return [get(multiply(block.values.T, codes, self._use_kernels)), get(codes).sum(axis=0)]

        products, sums = self._sum(back)
        return np.asarray(products.T @ self.basis.whitener - np.outer(sums, self.mean))

    def whole(self) -> Array:
        mean = self.basis.put(self.mean)

        def square(block: Block) -> list[Array]:
            coordinates = self.basis.coordinates(block.values) - mean
            return [self.basis.device.get(coordinates.T @ coordinates)]

        return self._sum(square)[0]
