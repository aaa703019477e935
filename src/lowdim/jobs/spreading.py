"""Labels spread along a graph of near neighbours: (D - alpha W) u = labels (Zhou et al. 2004)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from lowdim.core.model_file import Saveable
from lowdim.core.rows import Block, Rows
from lowdim.core.types import Array, Matrix
from lowdim.solvers.moments import typical_size
from lowdim.solvers.smallest import smallest_products

_ROWS_AT_ONCE = 256
_CANDIDATES = 2  # per neighbour: single precision finds them, and exact distances then rank them
_TOLERANCE = 1e-4
_LENGTH_FOR_ANGLES = 16  # in longer codes, rows near the centre would be everyone's neighbours


@dataclass(frozen=True)
class Graph(Saveable):
    """Codes, centred and brought to unit size, and how many neighbours each has."""

    points: Array
    centre: Array
    size: float
    n_neighbors: int

    @classmethod
    def of(cls, codes: Array, n_neighbors: int) -> Self:
        centre = codes.mean(axis=0, dtype=np.float64)
        size = typical_size(codes - centre)
        blank = cls(np.empty(0), centre, size, min(n_neighbors, len(codes) - 1))
        return replace(blank, points=blank._placed(codes))

    def _placed(self, codes: Array) -> Array:
        places = ((codes - self.centre) / self.size).clip(-1e9, 1e9)
        if codes.shape[1] >= _LENGTH_FOR_ANGLES:
            places /= np.linalg.norm(places, axis=1, keepdims=True).clip(1e-30)
        return np.asarray(places, np.float32)

    def links_to(self, codes: Array) -> Matrix:
        """Weights from new rows to the graph's own."""
        return self._links(self._placed(codes), False)

    def own_links(self) -> Matrix:
        return self._links(self.points, True)

    @cached_property
    def _columns(self) -> Array:
        """The points with their squared lengths, so that one product ranks them by distance."""
        return np.ascontiguousarray(np.column_stack([self.points, np.vecdot(self.points, self.points)]).T)

    def _links(self, queries: Array, are_own: bool) -> Matrix:
        count, columns = self.n_neighbors, self._columns
        own = np.arange(len(queries)) if are_own else np.full(len(queries), -1)

        def nearest(block: Block) -> Array:
            padded = np.column_stack([-2 * block.values, np.ones(len(block.values), np.float32)])
            n_candidates = min(_CANDIDATES * count, len(self.points) - are_own)
            ids = np.sort(smallest_products(padded, columns, n_candidates, own[block.span]))
            gaps = self.points.take(ids, axis=0) - block.values[:, None]
            order = (squares := np.vecdot(gaps, gaps)).argsort(kind="stable")[:, :count]
            return np.stack([np.take_along_axis(each, order, axis=1) for each in (squares, ids)], axis=1)

        squares, ids = Rows.of(queries).apply(nearest, _ROWS_AT_ONCE).swapaxes(0, 1)
        weights = np.exp(-4 * squares / squares[:, -1:].clip(1e-20), dtype=np.float32)
        starts = np.arange(0, weights.size + 1, count)
        return sparse.csr_array(
            (weights.ravel(), ids.astype(np.intp).ravel(), starts), (len(queries), len(self.points))
        )


def spread(links: Matrix, sources: Array, alpha: float) -> Array:
    """Solve for every column of `sources` at once, by conjugate gradients on the normalised graph."""
    weights = (links + links.T) / 2
    scales = (weights.sum(axis=1) ** -0.5).astype(np.float32)[:, None]
    normalised = sparse.csr_array(
        weights * scales * scales.T * -alpha + sparse.eye_array(len(scales), dtype=np.float32)
    )
    residual = (sources * scales).astype(np.float32)
    solution, direction = np.zeros_like(residual), residual.copy()
    squares = first_squares = np.einsum("ij,ij->j", residual, residual)
    while (squares > _TOLERANCE**2 * first_squares).any():
        image = normalised @ direction
        step = squares / np.einsum("ij,ij->j", direction, image).clip(1e-30)
        solution += step * direction
        residual -= step * image
        squares, earlier = np.einsum("ij,ij->j", residual, residual), squares
        direction *= squares / earlier.clip(1e-30)
        direction += residual
    return np.asarray((solution * scales).clip(0))
