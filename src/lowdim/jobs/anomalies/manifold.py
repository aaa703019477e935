"""A row's distance from the manifold that the training rows lie on, and from its crowded parts.

off the manifold   the distance to the nearest rows; to the flat patch that the neighbours span; and to
                   the span of some rows in a Gaussian kernel's feature space (Hoffmann 2007).
out on its edge    the mean distance to the nearest quarter of the rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from lowdim.core.model_file import Saveable
from lowdim.core.types import Array
from lowdim.solvers.smallest import smallest_products

_N_NEAREST, _N_NEIGHBOURS, _N_ANCHORS = 2, 16, 256
_PATCH_RIDGE, _KERNEL_RIDGE = 0.25, 0.01
_CORE_SHARE = 0.93


@dataclass(frozen=True)
class Manifold(Saveable):
    """`own` is each row's place among the points, which it is judged without, or -1."""

    points: Array  # shuffled, in the bent view, with their gaps filled
    is_core: Array  # whether a point is in the crowded part
    n_anchors: int = 512  # the first points, which stand for all in the kernel and the crowd

    @classmethod
    def of(cls, view: Array) -> Self:
        found = cls(np.nan_to_num(view), np.ones(len(view), bool), _N_ANCHORS)
        if len(gappy := np.flatnonzero(np.isnan(view).any(axis=1))):
            counts, points = (~np.isnan(view)).sum(axis=0).clip(1), found.points.copy()
            found = replace(
                found, points=np.where(np.isnan(view), np.float32(points.sum(axis=0) / counts), view)
            )
            for part in np.array_split(gappy, len(gappy) // 256 + 1):
                points[part] = found._filled_from(view, view[part], part, found.points[part])
            found = replace(found, points=points)
        remoteness = _remoteness(found._anchor_squares(found.points))
        return replace(found, is_core=remoteness <= np.quantile(remoteness, _CORE_SHARE))

    @cached_property
    def _columns(self) -> Array:
        """The points with their squared lengths, so that one product ranks them by distance."""
        squares = np.einsum("ij,ij->i", self.points, self.points, dtype=np.float64)
        return np.ascontiguousarray(np.vstack([self.points.T, squares], dtype=np.float32))

    @cached_property
    def _columns_for_gaps(self) -> Array:
        return np.ascontiguousarray(np.hstack([self.points, self.points**2]).T)

    @cached_property
    def _anchor_columns(self) -> Array:
        anchors = self.points[: self.n_anchors].astype(np.float64)
        return np.column_stack([-2 * anchors, np.vecdot(anchors, anchors), np.ones(len(anchors))]).T

    def _anchor_squares(self, view: Array) -> Array:
        """In double precision, so that a row's score does not depend on its batch."""
        view = view.astype(np.float64)
        squares = np.column_stack([view, np.ones(len(view)), np.vecdot(view, view)]) @ self._anchor_columns
        return np.asarray(np.abs(squares, out=squares))

    @cached_property
    def _kernel(self) -> tuple[Array, float, Array]:
        """The core's anchors, the kernel's squared width, and the inverse of their kernel matrix."""
        anchors = np.flatnonzero(self.is_core[: self.n_anchors])
        squares = self._anchor_squares(self.points[anchors]).take(anchors, axis=1)
        width = float(np.median(apart)) if len(apart := squares[np.triu(squares > 1e-5)]) else 1.0
        return anchors, width, np.linalg.inv(np.exp(-squares / width) + _KERNEL_RIDGE * np.eye(len(anchors)))

    def _neighbours(self, view: Array, own: Array) -> Array:
        """The nearest points, over the cells that each row has."""
        if (is_gap := np.isnan(view)).any():
            queries, columns = [-2 * np.where(is_gap, 0, view), ~is_gap], self._columns_for_gaps
        else:
            queries, columns = [-2 * view, np.ones((len(view), 1))], self._columns
        count = max(1, min(_N_NEIGHBOURS, len(self.points) - 1))
        return smallest_products(np.hstack(queries, dtype=np.float32), columns, count, own)

    def _patch(self, view: Array, own: Array) -> tuple[Array, Array, Array]:
        """Each row's neighbours, their squared distances, and their weights in the patch's nearest point."""
        count = (ids := self._neighbours(view, own)).shape[1]
        gaps = self.points.take(ids, axis=0)
        gaps -= view[:, None]
        if np.isnan(view).any():
            gaps[np.isnan(gaps)] = 0
        products = (gaps @ gaps.mT).astype(np.float64)
        own_squares = products.diagonal(axis1=1, axis2=2).copy()
        ridges = _PATCH_RIDGE * own_squares.mean(axis=1) + 1e-20
        products[:, np.arange(count), np.arange(count)] += ridges[:, None]
        return ids, own_squares, np.linalg.solve(products, np.ones((count, 1)))[..., 0]

    def expected(self, view: Array, own: Array) -> Array:
        """The nearest point of the patch."""
        ids, _, weights = self._patch(view, own)
        return np.asarray(
            np.einsum("ij,ijk->ik", weights / weights.sum(axis=1, keepdims=True), self.points[ids])
        )

    def _filled_from(self, donors: Array, view: Array, own: Array, otherwise: Array | float) -> Array:
        """Each gap gets the nearest donor's value. A blend of several could itself be off the manifold."""
        for nearest in self._neighbours(view, own).T:
            if not (is_gap := np.isnan(view)).any():
                break
            view = np.where(is_gap, donors[nearest], view)
        return np.where(np.isnan(view), otherwise, view)

    def distances(self, view: Array, own: Array) -> tuple[Array, Array, Array]:
        """The rows with their gaps filled, their neighbours, and columns for patch, kernel and crowd."""
        if len(gappy := np.flatnonzero(np.isnan(view).any(axis=1))):
            view = view.copy()
            view[gappy] = self._filled_from(self.points, view[gappy], own[gappy], 0.0)
        squares, (anchors, width, inverse) = self._anchor_squares(view), self._kernel
        similarities = squares.take(anchors, axis=1)
        similarities *= -1 / width
        np.exp(similarities, out=similarities)
        outside = 1 - np.vecdot(similarities @ inverse, similarities)
        places = np.searchsorted(anchors, own).clip(max=len(anchors) - 1)
        if len(members := np.flatnonzero(anchors[places] == own)):
            # Leaving one anchor out is a rank-one change of the inverse.
            lean = np.vecdot(similarities[members], inverse[places[members]])
            outside[members] += lean**2 / inverse.diagonal()[places[members]]

        ids, near_squares, weights = self._patch(view, own)
        nearest = nearest_of(near_squares)
        in_kernel = np.sqrt(outside.clip(0)) + 0.05 * nearest / np.sqrt(width)  # which never saturates
        return view, ids, np.column_stack([weights.sum(axis=1) ** -0.5, in_kernel, _remoteness(squares)])


def nearest_of(squares: Array) -> Array:
    return np.asarray(np.sqrt(np.sort(squares, axis=1)[:, :_N_NEAREST]).mean(axis=1))


def _remoteness(squares: Array) -> Array:
    count = max(1, squares.shape[1] // 4)
    return np.asarray(np.sqrt(np.sort(squares, axis=1)[:, : count + 1]).mean(axis=1))
