"""What `partial_fit` keeps: a factor F with F'F equal to the scatter of all rows so far.

A factor, unlike the scatter itself, does not square the condition number, and needs only as many rows
as the data has had. Nothing is dropped from it, so the result does not depend on how rows were split.
"""

import sys
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.model_file import Saveable
from lowdim.core.rows import Block, Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array
from lowdim.solvers.gram import descending_eigenpairs
from lowdim.solvers.moments import measure
from lowdim.solvers.spectrum import Spectrum, leading_spectrum

_MOST_CELLS = 2**26  # all of the factor, up to 8,192 columns


@dataclass(frozen=True)
class Tally(Saveable):
    """Counts and per-column moments. Whole-number weights act as repeated rows."""

    n_rows: int
    weight: float
    squared_weight: float
    mean: Array
    scatter: Array

    @classmethod
    def of(cls, rows: Rows, mean: Array, scatter: Array) -> Self:
        if rows.weights is None:
            return cls(rows.shape[0], rows.total_weight, rows.total_weight, mean, scatter)
        squared = float(rows.weights @ rows.weights)
        return cls(int(np.count_nonzero(rows.weights)), rows.total_weight, squared, mean, scatter)

    @classmethod
    def count_samples(cls, rows: Rows) -> int:
        return cls.of(rows, np.empty(0), np.empty(0)).n_samples

    @property
    def n_samples(self) -> int:
        return max(self.n_rows, round(self.weight))

    @property
    def freedom(self) -> float:
        """The divisor of an unbiased variance: n - 1, or its counterpart for weights below one."""
        return self.weight - min(1.0, self.squared_weight / self.weight) or self.weight

    def rounding_variances(self, precision: float) -> Array:
        """Per column, the variance that storing its values can put in a direction that has none."""
        of_mean = max(precision / 2, 4 * sys.float_info.epsilon) * self.mean
        per_cell = of_mean**2 + max(4 * precision, 1e-13) ** 2 / self.freedom * self.scatter
        # The largest eigenvalue of pure noise exceeds its variance by this factor (Marchenko and Pastur).
        return np.asarray(per_cell * (1 + (len(per_cell) / self.n_rows) ** 0.5) ** 2)


@dataclass(frozen=True)
class Sketch(Saveable):
    tally: Tally
    pieces: tuple[Array, ...]

    @property
    def factor(self) -> Array:
        return np.concatenate([np.zeros((1, len(self.tally.mean))), *self.pieces])

    @classmethod
    def of(cls, rows: Rows, least_rank: int) -> Sketch:
        if rows.has_missing_cells():
            raise InputError(
                "partial_fit cannot take missing cells (NaN). Use fit, on lowdim.scan if need be."
            )
        own = None
        for block in rows.blocks(rows.block_rows(least=256)):
            if block.weights is None or block.weights.any():
                piece = cls._of_block(block)
                own = own.joined(piece, least_rank) if own else piece
        parts = [part for part in rows.workers.gather(own) if part]
        return reduce(lambda first, second: first.joined(second, least_rank), parts)

    @classmethod
    def of_spectrum(cls, tally: Tally, spectrum: Spectrum) -> Sketch:
        return cls(tally, (np.sqrt(spectrum.values)[:, None] * spectrum.vectors,))

    @classmethod
    def _of_block(cls, block: Block) -> Sketch:
        values = dense(block.values)
        origin = values[0 if block.weights is None else block.weights.argmax()]
        gaps = np.subtract(values, origin, dtype=np.float64)
        offset = np.average(gaps, axis=0, weights=block.weights)
        gaps -= offset
        if block.weights is not None:
            gaps *= np.sqrt(block.weights)[:, None]
        rows = Rows.of(gaps, weights=block.weights)
        return cls(Tally.of(rows, origin + offset, np.einsum("ij,ij->j", gaps, gaps)), (gaps,))

    def joined(self, other: Sketch, least_rank: int) -> Sketch:
        """The sketch of both sets of rows (Chan, Golub and LeVeque 1979)."""
        a, b = self.tally, other.tally
        weight, step = a.weight + b.weight, b.mean - a.mean
        between = np.sqrt(a.weight * b.weight / weight) * step
        tally = Tally(
            a.n_rows + b.n_rows,
            weight,
            a.squared_weight + b.squared_weight,
            a.mean + step * (b.weight / weight),
            a.scatter + b.scatter + between**2,
        )
        joined = Sketch(tally, (*self.pieces, *other.pieces, between[None]))
        rank = min(len(step), max(_MOST_CELLS // len(step), 2 * least_rank))
        room = max(2 * rank, min(16 * rank, 2**24 // len(step)), 1024)
        return joined.compressed(rank) if sum(map(len, joined.pieces)) > room else joined

    def compressed(self, rank: int) -> Sketch:
        matrix = measure(Rows.of(self.factor), centre=False, with_gram=False).matrix
        return Sketch.of_spectrum(self.tally, leading_spectrum(matrix, rank, "gram", tol=0, seed=0))


@dataclass(frozen=True)
class Deferred:
    """The scatter matrix of a fit, which is factored only if rows are ever added."""

    tally: Tally
    scatter: Array

    def joined(self, other: Sketch, least_rank: int) -> Sketch:
        values, vectors = descending_eigenpairs(self.scatter)
        factor = np.sqrt(values.clip(0))[:, None] * vectors
        return Sketch(self.tally, (factor,)).joined(other, least_rank)
