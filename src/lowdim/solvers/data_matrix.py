"""Rows as an operator, centred and weighted as they are multiplied."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from lowdim.core.devices import HOST, Device
from lowdim.core.rows import Block, Rows
from lowdim.core.sources import MatrixSource, dense
from lowdim.core.threads import thread_count
from lowdim.core.types import Array, Matrix
from lowdim.core.workers import Workers
from lowdim.solvers.folding import column_sums, minus_row, subtract_row
from lowdim.solvers.operators import DOUBLE, Operator
from lowdim.solvers.products import NARROW, gram_of, kernels_pay, multiply

_NON_ZEROS_WORTH_THREADS = 2**16


@dataclass(frozen=True, eq=False)
class DataMatrix(Operator):
    """sqrt(weights) * (rows - shift - rest), over dense, sparse or streamed rows.

    `shift` is subtracted from each block before any product, which an offset far above the spread
    needs. The `rest` of the mean is taken out of the products afterwards, which keeps rows sparse.
    """

    rows: Rows
    dtype: np.dtype[Any]
    shift: Array | None = None
    rest: Array | None = None
    device: Device = HOST
    density: float = 1.0
    known_gram: tuple[Array, Array] | None = None
    sent: list[Block] = field(default_factory=list)  # the rows on a GPU, shared by copies of this matrix
    has_own_threads = True

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape

    @property
    def workers(self) -> Workers:
        return self.rows.workers

    @property
    def has_gram(self) -> bool:
        return self.known_gram is not None

    def in_double(self) -> DataMatrix:
        if self.dtype == DOUBLE:
            return self
        double = replace(self, dtype=DOUBLE, known_gram=None)
        if self.rest is None:
            return double
        # The error of a mean that was summed in float32 would count as variance.
        (sums,) = self.rows.sum(lambda block: [double._column_sums(block)], kept=self._sent())
        return replace(double, rest=sums / self.rows.total_weight)

    def _column_sums(self, block: Block) -> Array:
        values, roots, _ = self._prepared(block)
        return self.device.get(column_sums(values) if roots is None else roots[:, 0] ** 2 @ values)

    def transposed(self) -> Operator | None:
        is_small = self.shape[0] * self.shape[1] <= 2**24 and self.workers.size == 1
        return _Transposed(self) if self.rows.source.in_memory or is_small else None

    def of_columns(self, columns: Array) -> DataMatrix | None:
        if not isinstance(source := self.rows.source, MatrixSource):
            return None
        shift, rest = (None if part is None else part[columns] for part in (self.shift, self.rest))
        rows = replace(self.rows, source=MatrixSource(source.matrix[:, columns]))
        return DataMatrix(rows, self.dtype, shift, rest, density=self.density).in_double()

    def shifted(self, values: Matrix) -> Matrix:
        if self.shift is None:
            return values.astype(self.dtype, copy=False)
        return minus_row(values, self.shift.astype(self.dtype, copy=False))

    def _put(self, values: Array) -> Any:
        return self.device.put(values.astype(self.dtype, copy=False))

    def _prepared(self, block: Block) -> Block:
        roots = None if block.weights is None else self._put(np.sqrt(block.weights)[:, None])
        if self.device == HOST:
            return Block(self.shifted(block.values), roots, block.start)
        values = block.values if self.sent else self._send(block).values
        values = values.to(self.device.holding(self.dtype))
        return Block(values if self.shift is None else values - self._put(self.shift), roots, block.start)

    def _send(self, block: Block) -> Block:
        return block._replace(values=self.device.put(block.values.astype(self.rows.dtype, copy=False)))

    def _sent(self) -> list[Block]:
        """The rows as they are stored, which go to a GPU only once if they fit there."""
        if self.device != HOST and not self.sent and self._keeps_blocks:
            self.sent.extend([self._send(block) for block in self.rows.blocks(self._block_rows)])
        return self.sent

    @cached_property
    def _use_kernels(self) -> bool:
        return self.device == HOST and kernels_pay(self.shape, self.density)

    @property
    def block_size(self) -> int:
        # SciPy's products cost more with each vector, and narrow blocks need fewer vectors in all.
        return NARROW // 2 if self.density < 1 and not self._use_kernels else NARROW

    @cached_property
    def _keeps_blocks(self) -> bool:
        """Whether making a block costs more than multiplying it, and all blocks fit in memory."""
        source, n_bytes = self.rows.source, self.shape[0] * self.shape[1] * self.dtype.itemsize
        if self.shape[0] < self.workers.size or not (source.in_memory or self.device != HOST):
            return False
        is_costly = self.device != HOST or not isinstance(source, MatrixSource)
        return source.is_sparse or (is_costly and n_bytes <= self.device.room)

    @cached_property
    def _block_rows(self) -> int:
        share = -(-self.shape[0] // thread_count())
        if self.rows.source.is_sparse:
            is_small = self.shape[0] * self.shape[1] * self.density < _NON_ZEROS_WORTH_THREADS
            return min(self.shape[0] if is_small else share, 2**17)
        if self.device != HOST:
            return max(1, min(2**16, (2**28 if self.rows.source.in_memory else 2**24) // self.shape[1]))
        if not self._keeps_blocks and (self.shift is not None or self.dtype != self.rows.source.dtype):
            return self.rows.block_rows(least=64)  # each block is copied, which is quick within the cache
        # Each block adds a whole result to the total, so it needs enough rows to repay that.
        most = min(max(256, 2**23 // self.shape[1]), 2**16)
        return max(-(-share // -(-share // most)), self.rows.block_rows())

    @cached_property
    def _kept(self) -> list[Block] | None:
        if not self._keeps_blocks:
            return None
        return [self._prepared(block) for block in self._sent() or self.rows.blocks(self._block_rows)]

    def _sum(self, work: Any) -> list[Array]:
        kept = self._kept

        def run(block: Block) -> list[Any]:
            parts: list[Any] = work(block if kept else self._prepared(block))
            return parts if self.device == HOST else [self.device.get(part) for part in parts]

        return self.rows.sum(run, self._block_rows, kept or self.sent)

    def _forward(self, vectors: Array) -> Any:
        """The function from a prepared block to its rows of A V'."""
        columns = self._put(np.ascontiguousarray(vectors.T))
        offsets = None if self.rest is None else self._put(vectors @ self.rest)

        def forward(block: Block) -> Any:
            products = multiply(block.values, columns, self._use_kernels)
            if offsets is not None:
                subtract_row(products, offsets)
            return products if block.weights is None else products * block.weights

        return forward

    def _backward(self, products_of: Any) -> Array:
        """U'A, for the U whose rows `products_of` gives block by block."""

        def backward(block: Block) -> list[Any]:
            products = products_of(block)
            if block.weights is not None:
                products = products * block.weights
            sums = [] if self.rest is None else [column_sums(products)]
            return [multiply(block.values.T, products, self._use_kernels), *sums]

        total, *sums = self._sum(backward)
        return total.T if self.rest is None else total.T - np.outer(sums[0], self.rest)

    def times(self, vectors: Array) -> Array:
        forward = self._forward(vectors)
        return self.rows.apply(
            lambda block: self.device.get(forward(self._prepared(block))), self._block_rows, kept=self.sent
        ).T

    def transposed_times(self, vectors: Array) -> Array:
        return self._backward(lambda block: self._put(vectors.T[block.span]))

    def gram_times(self, vectors: Array) -> Array:
        # Both products use a block while it is at hand, so a stream is read once, not twice.
        return self._backward(self._forward(vectors))

    def gram(self) -> tuple[Array, Array]:
        return self.known_gram or self.centred_gram(*self.raw_sums(with_gram=True))

    def centred_gram(self, sums: Array, gram: Array) -> tuple[Array, Array]:
        """Centres in place."""
        squares = gram.diagonal().copy()
        if self.rest is not None:
            gram -= np.outer(sums, sums / self.rows.total_weight)
        return gram, squares

    def raw_sums(self, *, with_gram: bool) -> list[Array]:
        """One pass for the shifted rows' column sums, and their Gram matrix or just its diagonal."""

        def sums(block: Block) -> tuple[Any, Any]:
            with np.errstate(all="ignore"):  # callers look for what is not finite
                values, roots, _ = self._prepared(block)
                if roots is not None:
                    values = sparse.csr_array(values * roots) if sparse.issparse(values) else values * roots
                if with_gram:
                    second = gram_of(values)
                elif sparse.issparse(values):
                    second = np.bincount(values.indices, values.data**2, values.shape[1])
                elif self.device == HOST:
                    second = np.einsum("ij,ij->j", values, values)
                else:
                    second = values.square().sum(dim=0)
                first = column_sums(values) if roots is None else roots[:, 0] @ values
                if self.device != HOST:
                    return self.device.get(first), self.device.get(second)
                return first, dense(second)

        in_cache = self.device == HOST and not self.rows.source.is_sparse
        size = self.rows.block_rows(least=64) if in_cache else self._block_rows
        if with_gram and size < min(4096, self.shape[0]):
            # Each block adds a whole Gram matrix to the total, so it needs enough rows to repay that.
            size = max(size, min(4096, max(256, -(-self.shape[0] // thread_count()))))
        return self.rows.sum(sums, size, self._sent())


class _Transposed(Operator):
    """The transpose of data in memory, whose centring and weights then act on the short vectors."""

    has_own_threads = True

    def __init__(self, data: DataMatrix) -> None:
        self._data, self.dtype, self.density = data, data.dtype, data.density
        matrix = data.rows.matrix()
        matrix = matrix if data.shift is None else data.shifted(matrix)
        columns = Rows.of(matrix.T.tocsr() if sparse.issparse(matrix) else matrix.T)
        self._raw = DataMatrix(columns, data.dtype, device=data.device, density=data.density)
        self._weights = np.ones(data.shape[0]) if data.rows.weights is None else data.rows.weights

    @property
    def shape(self) -> tuple[int, int]:
        return self._raw.shape

    @property
    def block_size(self) -> int:
        return self._raw.block_size

    def in_double(self) -> _Transposed:
        return self if self.dtype == DOUBLE else _Transposed(self._data.in_double())

    def transposed(self) -> Operator:
        return self._data

    def _before(self, vectors: Array) -> Array:
        vectors = self._weighted(vectors)
        if self._data.rest is None:
            return vectors
        return np.asarray(vectors - np.outer(vectors.sum(axis=1), self._weights / self._weights.sum()))

    def _weighted(self, vectors: Array) -> Array:
        return vectors if self._data.rows.weights is None else np.asarray(vectors * np.sqrt(self._weights))

    def _after(self, products: Array) -> Array:
        if self._data.rest is not None:
            products = products - (products @ self._weights)[:, None] / self._weights.sum()
        return self._weighted(products)

    def times(self, vectors: Array) -> Array:
        return self._raw.times(self._before(vectors))

    def transposed_times(self, vectors: Array) -> Array:
        return self._after(self._raw.transposed_times(vectors))

    def gram_times(self, vectors: Array) -> Array:
        return self._after(self._raw.gram_times(self._before(vectors)))

    def gram(self) -> tuple[Array, Array]:
        gram, squares = self._raw.gram()
        if self._data.rest is not None:
            squares = squares + np.average(squares, weights=self._weights)
        return self._after(self._after(gram).T), squares * self._weights
