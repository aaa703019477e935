"""Panels of distances. Each distance becomes a z-score of its logarithm, and each opinion is a mean of some.

A row's score is a soft maximum of the opinions, so that one kind of oddness is enough.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri

from lowdim.core.estimator import Estimator
from lowdim.core.model_file import Saveable
from lowdim.core.rows import Block, Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.jobs.anomalies.ellipsoid import Ellipsoid
from lowdim.jobs.anomalies.manifold import Manifold, nearest_of
from lowdim.jobs.anomalies.pairs import Pairs
from lowdim.jobs.anomalies.threshold import MINORITY
from lowdim.jobs.anomalies.views import Roster, Views

_WIDEST_ELLIPSOID = 1024
_PLAIN_MISFIT = 5  # standard errors. A cell's misfit counts as it is up to here, and then by its logarithm
EDGE, _CELL, _PAIR = 1, 2, 3  # the ensemble's opinions, after the distance from the manifold
_LABEL_RIDGE = 2e-3  # a label that is rarer than this is no more surprising for it


@dataclass(frozen=True, kw_only=True)
class Panel(Saveable, ABC):
    """Its methods take raw rows, and the place of each among the training rows, or -1."""

    views: Views
    roster: Roster
    calibration: Array | None = None  # a floor, a centre and a spread for each distance

    takes_threads: ClassVar[bool] = True
    _WEIGHTS: ClassVar[Array]  # of each distance in each opinion
    _OFFSETS: ClassVar[Array]
    _LEAST_SPREADS: ClassVar[Array]
    _IS_LOCAL: ClassVar[Array]  # whether a distance is small within a far but tight group

    @abstractmethod
    def _distances(self, values: Array, own: Array) -> Array: ...

    @abstractmethod
    def misfits(self, values: Array, own: Array, opinion: int) -> Array:
        """How much each column is to blame, in this opinion."""

    @abstractmethod
    def predict_missing(self, values: Array, own: Array) -> list[Array]:
        """Return each model's prediction of the raw rows from their observed values."""

    @property
    def block_rows(self) -> int:
        return max(8, min(256, 2**17 // len(self.views.owners)))

    def opinions(self, values: Array, own: Array) -> Array:
        return self._weighed(self._distances(values, own))

    @property
    def n_opinions(self) -> int:
        return len(self._OFFSETS)

    def opinions_of(self, values: Matrix, self_indices: Array | None = None) -> Array:
        """Of any number of rows. Without `self_indices`, each is looked up among the training rows."""

        def opinions(block: Block) -> Array:
            rows = dense(block.values)
            return self.opinions(
                rows, self.roster.find(rows) if self_indices is None else self_indices[block.span]
            )

        return Rows.of(values).apply(opinions, self.block_rows, threads=self.takes_threads)

    def _weighed(self, distances: Array) -> Array:
        assert self.calibration is not None
        floor, centre, spread = self.calibration
        return np.asarray((np.log(distances + floor) - centre) / spread @ self._WEIGHTS + self._OFFSETS)

    def calibrated(self, values: Array) -> tuple[Self, Array]:
        """The panel with its scales set by its training rows, and its opinions of them."""
        places = self.roster.find(values)  # equal rows get one score, as they do when scored later
        distances = Rows.of(values).apply(
            lambda block: self._distances(block.values, places[block.span]),
            self.block_rows,
            threads=self.takes_threads,
        )
        low, middle, high = np.quantile(distances, [0.25, 0.5, 0.9], axis=0)
        logs = np.log(distances + (floor := 0.1 * (middle + high) + 1e-4))
        # Where rows repeat, the usual ones say nothing of how far an ordinary rare one may be.
        shares = np.where(
            low < 1e-3 * distances.max(axis=0), 0.98, np.where(self._IS_LOCAL, 0.75, 1 - MINORITY)
        )
        lower, centre, upper = np.quantile(logs, [0.25, 0.5, 0.75], axis=0)
        tails = np.array([np.quantile(column, share) for column, share in zip(logs.T, shares, strict=True)])
        spread = np.max(
            [(upper - lower) / 1.35, (tails - centre) / ndtri(shares), self._LEAST_SPREADS], axis=0
        )
        # Far from the rows, the local distances all grow alike.
        spread[self._IS_LOCAL] = spread[self._IS_LOCAL].max()
        panel = replace(self, calibration=np.array([floor, centre, spread]))
        return panel, panel._weighed(distances)


def score_of(opinions: Array) -> Array:
    return np.asarray(np.logaddexp.reduce(2 * opinions, axis=1) / 2)


@dataclass(frozen=True, kw_only=True)
class Ensemble(Panel):
    """Off the manifold, out on its edge, with a wrong cell or a rare pair. Each leaves the row itself out."""

    manifold: Manifold
    ellipsoid: Ellipsoid | None
    is_in_ellipsoid: Array
    middle: Array
    pairs: Pairs | None

    # Distances: nearest, patch, kernel; crowd, middle; worst cell; rarest pair.
    _WEIGHTS = block_diag([0.55, 0.55, 0.55], [0.75, 0.25], [1.1], [0.8]).T
    _OFFSETS = np.array([0, 0, -2.0, -1.0])
    _LEAST_SPREADS = np.array([0.02] * 5 + [0.07, 0.35])
    _IS_LOCAL = np.array([True] * 3 + [False] * 4)

    @classmethod
    def of(cls, values: Array, is_label: Array) -> Self:
        """`values` are shuffled."""
        views = Views.of(values, is_label)
        manifold, view = Manifold.of(views.bent(values)), views.straight(values)
        is_used, is_whole = manifold.is_core, ~np.isnan(view).any(axis=1)
        if (is_used & is_whole).sum() >= min(5 * view.shape[1] + 50, is_used.sum()):
            is_used = is_used & is_whole
        else:
            view = np.where(np.isnan(view), views.straightened(manifold.points), view)
        # A rare label or flag may be wholly outside the core, and is still no surprise.
        used, is_rare = view[is_used], views.is_state(values)[views.owners]
        ridges = (
            is_rare * (np.nanvar(view, axis=0) - used.var(axis=0)).clip(0)
            + _LABEL_RIDGE * is_label[views.owners]
        )
        ellipsoid = Ellipsoid.of(used, ridges) if view.shape[1] <= _WIDEST_ELLIPSOID else None
        return cls(
            views=views,
            roster=Roster.of(values),
            manifold=manifold,
            ellipsoid=ellipsoid,
            is_in_ellipsoid=is_used,
            middle=np.median(used, axis=0),
            pairs=Pairs.of(values, is_label) if is_label.any() else None,
        )

    def _weighed(self, distances: Array) -> Array:
        # Ordinary rows in a thin tail can be very far from their neighbours, so that counts ever less.
        opinions = super()._weighed(distances)
        opinions[:, 0] = 5 * np.arcsinh(opinions[:, 0] / 5)
        return opinions

    @cached_property
    def _straight_points(self) -> Array:
        return self.views.straightened(self.manifold.points)

    def _cell_misfits(self, view: Array, own: Array) -> Array:
        if self.ellipsoid is None:
            return np.asarray(np.nan_to_num(view - self.middle) ** 2)
        return self.ellipsoid.misfits(view, (own >= 0) & self.is_in_ellipsoid[own])

    def _distances(self, values: Array, own: Array) -> Array:
        view = self.views.straight(values)
        worst_cell = np.sqrt(self._cell_misfits(view, own).max(axis=1))
        sizes = np.abs(view - self.middle)
        from_middle = np.nansum(sizes, axis=1) / (~np.isnan(sizes)).sum(axis=1).clip(1)
        filled, ids, others = self.manifold.distances(self.views.bent(values), own)
        gaps = self._straight_points.take(ids, axis=0)
        gaps -= self.views.straightened(filled)[:, None]
        nearest = nearest_of(np.vecdot(gaps, gaps))  # in the other view, so that neither one decides alone
        rarest = self.pairs.shortfalls(values, own >= 0).max(axis=(1, 2)) if self.pairs else np.ones(len(own))
        return np.column_stack([nearest, others, from_middle, _PLAIN_MISFIT + worst_cell, rarest])

    def misfits(self, values: Array, own: Array, opinion: int) -> Array:
        if opinion == _PAIR:
            if self.pairs is None:
                return np.zeros(values.shape)
            # Of the two columns of the rarest pair, the one that also goes worse with the others.
            logs, misfits = np.log(self.pairs.shortfalls(values, own >= 0)), np.zeros(values.shape)
            misfits[:, self.pairs.columns] = logs.max(axis=2) + 1e-3 * logs.sum(axis=2)
            return misfits
        if opinion == _CELL:
            return self.views.per_column(self._cell_misfits(self.views.straight(values), own))
        if opinion == EDGE:
            return self.views.per_column((self.views.straight(values) - self.middle) ** 2)
        view = self.views.bent(values)
        return self.views.per_column((view - self.manifold.expected(view, own)) ** 2)

    def predict_missing(self, values: Array, own: Array) -> list[Array]:
        predictions = [self.views.straightened(self.manifold.expected(self.views.bent(values), own))]
        if self.ellipsoid:
            predictions.append(self.ellipsoid.filled(self.views.straight(values)))
        return [self.views.from_straight(each) for each in predictions]


@dataclass(frozen=True, kw_only=True)
class Folds(Panel):
    """One method's reconstruction error, and the distance of its code from the usual codes.

    A training row is judged by the fit that left its fold out, and a new row by all the fits.
    """

    estimators: list[Estimator]
    codes: list[Ellipsoid]

    takes_threads = False  # the estimators have their own
    _LEAST_SPREADS = np.full(2, 0.02)
    _WEIGHTS, _OFFSETS, _IS_LOCAL = np.eye(2), np.array([0, -0.5]), np.array([True, False])

    @classmethod
    def of(cls, values: Array, views: Views, fit: Callable[[Array], Estimator], n_folds: int) -> Self:
        view, folds = views.straight(values), np.arange(len(values)) % n_folds
        estimators = [fit(view[folds != fold]) for fold in range(n_folds)]
        codes = [
            Ellipsoid.of(_positions(estimator, view[folds != fold][:20_000]))
            for fold, estimator in enumerate(estimators)
        ]
        return cls(views=views, roster=Roster.of(values), estimators=estimators, codes=codes)

    @property
    def block_rows(self) -> int:
        return max(64, 2**20 // len(self.views.owners))

    def _mean(self, work: Callable[[int, Array], Array], values: Array, own: Array, width: int) -> Array:
        view, totals, n_folds = self.views.straight(values), np.zeros((len(values), width)), len(self.codes)
        for fold in range(n_folds):
            if len(rows := np.flatnonzero((own < 0) | (own % n_folds == fold))):
                totals[rows] += work(fold, view[rows])
        return np.asarray(totals / np.where(own < 0, n_folds, 1)[:, None])

    def _distances(self, values: Array, own: Array) -> Array:
        def distances(fold: int, view: Array) -> Array:
            errors, codes = (
                self.estimators[fold].squared_errors(view)[:, 0],
                _positions(self.estimators[fold], view),
            )
            return np.column_stack([np.sqrt(errors), self.codes[fold].distances(codes)])

        return self._mean(distances, values, own, 2)

    def _rebuilt(self, values: Array, own: Array) -> Array:
        def rebuilt(fold: int, view: Array) -> Array:
            return self.estimators[fold].reconstruct(view)

        return self._mean(rebuilt, values, own, len(self.views.owners))

    def misfits(self, values: Array, own: Array, opinion: int) -> Array:
        usual = self.estimators[0].mean_ if opinion else self._rebuilt(values, own)
        return self.views.per_column((self.views.straight(values) - usual) ** 2)

    def predict_missing(self, values: Array, own: Array) -> list[Array]:
        return [self.views.from_straight(self._rebuilt(values, own))]


def _positions(estimator: Estimator, view: Array) -> Array:
    """The codes, or just their lengths if they are too long for a covariance."""
    codes = dense(estimator._codes(view)).astype(np.float64)
    return codes if codes.shape[1] <= _WIDEST_ELLIPSOID else np.linalg.norm(codes, axis=1, keepdims=True)
