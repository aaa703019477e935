"""The centred kernel H K H, with H = I - 11'/n, as an operator over tiles of its upper half."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from lowdim.core.devices import HOST, Device
from lowdim.core.threads import for_each, thread_count
from lowdim.core.types import Array, Matrix
from lowdim.linear.kernel.choosing import Setting
from lowdim.linear.kernel.functions import TILE, Kernel, Points
from lowdim.linear.kernel.solving import Expansion, Request, Storable, check_finite, noise_share
from lowdim.solvers.operators import DOUBLE
from lowdim.solvers.products import NARROW, kernels_pay, multiply

KEPT_BYTES = 1.75e9  # half the kernel of 20,000 rows in float64
_MOST_KNOWN = 256  # vectors whose products are kept


@dataclass(frozen=True, eq=False)
class CentredKernel(Storable):
    kernel: Kernel
    rows: Matrix
    dtype: np.dtype[Any]
    device: Device = HOST
    partial_bytes: float = 0  # for tiles, if not all of them fit
    _passes: list[tuple[Array, Array]] = field(default_factory=list, init=False)
    _kept: dict[tuple[int, int], Any] = field(default_factory=dict, init=False)
    has_own_threads = True

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape[0], self.rows.shape[0]

    def in_double(self) -> CentredKernel:
        if self.dtype == DOUBLE:
            return self
        self._kept.clear()  # or both precisions would be in memory at once
        return replace(self, dtype=DOUBLE)

    @property
    def keeps_all(self) -> bool:
        return self.kernel.name == "precomputed" or self._n_bytes <= KEPT_BYTES

    @property
    def _n_bytes(self) -> float:
        return self.shape[0] * (self.shape[0] + TILE) / 2 * self.dtype.itemsize

    @property
    def block_size(self) -> int:
        if not self.keeps_all:  # beside making a tile again, further vectors cost little
            return 4 * NARROW
        # Narrow blocks need fewer vectors in all, but more passes.
        return NARROW if kernels_pay(self.shape) or self.device != HOST else NARROW // 2

    @cached_property
    def noise(self) -> float:
        with np.errstate(all="ignore"):
            trace = sum(np.abs(self.kernel.diagonal(strip, self.device)).sum() for strip in self._strips)
            if not trace:  # as in a kernel made from distances
                trace = np.abs(self.device.get(self._tile((0, 0)))).mean() * self.shape[0]
        return float(trace) * noise_share(self.kernel, self.dtype)

    @cached_property
    def _strips(self) -> list[Points]:
        size = self.shape[0]
        strips: list[Points] = []
        n_strips = max(-(-size // TILE), min(2 * thread_count(), size // 700))
        side = -(-size // n_strips) if self.device == HOST else 4 * TILE

        def prepare(start: int) -> Points:
            return self.kernel.points(self.rows[start : start + side], self.dtype, self.device, start)

        for_each(prepare, range(0, size, side), -(-size // side), strips.append)
        return strips

    @cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        return list(combinations_with_replacement(range(len(self._strips)), 2))

    @cached_property
    def _last_kept(self) -> tuple[int, int]:
        share = 1 if self.keeps_all else self.partial_bytes / self._n_bytes
        return self._pairs[int(share * (len(self._pairs) - 1))]

    def _tile(self, pair: tuple[int, int]) -> Any:
        if (tile := self._kept.get(pair)) is None:
            with np.errstate(all="ignore"):  # the products are checked
                tile = self.kernel.between(self._strips[pair[0]], self._strips[pair[1]], self.device)
            if pair <= self._last_kept:
                self._kept[pair] = tile
        return tile

    def uncentred_times(self, vectors: Array) -> Array:
        """K v for each vector. Those that a short search found are mixtures of the ones that it tried."""
        if self._passes:
            known, results = (np.concatenate(part) for part in zip(*self._passes, strict=True))
            mixture = vectors @ known.T @ np.linalg.pinv(known @ known.T, 1e-9, hermitian=True)
            if np.abs(mixture @ known - vectors).max(initial=0) <= 1e-11 * np.abs(vectors).max(initial=0):
                return np.asarray(mixture @ results)
        return self._pass(vectors)

    def _pass(self, vectors: Array) -> Array:
        columns = self.device.put(np.ascontiguousarray(vectors.T, self.dtype))
        total, strips = np.zeros(vectors.T.shape), self._strips
        use_kernels = self.device == HOST and kernels_pay(self.shape)

        def products(pair: tuple[int, int]) -> list[tuple[slice, Any]]:
            tile, first, second = self._tile(pair), strips[pair[0]].span, strips[pair[1]].span
            sides = [(first, tile, second), (second, tile.T, first)][: 1 + (first != second)]
            with np.errstate(all="ignore"):
                return [(to, multiply(side, columns[of], use_kernels)) for to, side, of in sides]

        def add(parts: list[tuple[slice, Any]]) -> None:
            with np.errstate(all="ignore"):
                for span, part in parts:
                    total[span] += self.device.get(part)

        for_each(products, self._pairs, len(self._pairs), add)
        check_finite(total)
        return total.T

    def gram_times(self, vectors: Array) -> Array:
        results = self._pass(vectors := _centred(vectors))
        n_known = sum(len(known) for known, _ in self._passes) + len(vectors)
        if n_known <= _MOST_KNOWN and (self.shape[0] > 2 * TILE or not self.keeps_all):
            self._passes.append((vectors, results))
        return _centred(results)

    def whole(self) -> Array:
        matrix = np.empty(self.shape)
        for pair in self._pairs:
            first, second = (self._strips[index].span for index in pair)
            matrix[first, second] = self.device.get(self._tile(pair))
            matrix[second, first] = matrix[first, second].T
        check_finite(matrix)
        matrix -= matrix.mean(axis=0)
        return _centred(matrix)


def _centred(vectors: Array) -> Array:
    return np.asarray(vectors - vectors.sum(axis=1, keepdims=True) / vectors.shape[1])


def expand(
    rows: Matrix, setting: Setting, request: Request, guess: Array | None = None, tol: float = 1e-4
) -> Expansion:
    """Kernel PCA over all pairs of rows. `tol` is for when each pass must compute tiles again."""
    device = setting.device(request.device, rows.shape[0] ** 2 / 2)
    operator = CentredKernel(setting.kernel, rows, setting.dtype, device, KEPT_BYTES / 2 * (guess is None))
    pairs, operator = request.solve(operator, 1e-6 if operator.keeps_all else tol, guess)
    # Weights that add up to zero take a new row's own mean out of its kernel values.
    vectors = _centred(pairs.vectors)
    weights = vectors / np.sqrt(pairs.values)[:, None]
    codes = operator.uncentred_times(weights).T
    offsets = codes.mean(axis=0)
    references = None if setting.kernel.name == "precomputed" else rows
    return Expansion(
        references, weights.T, offsets, pairs.values, vectors.T, codes - offsets, operator.dtype, pairs.error
    )
