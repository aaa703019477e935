"""Filling the gaps of a matrix of raw numbers and label codes."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from lowdim.core.model_file import Saveable
from lowdim.core.rows import Block, Rows
from lowdim.core.types import Array
from lowdim.jobs.imputing.bounds import compute_input_bounds, find_sentinels, mask_outside_bounds
from lowdim.jobs.imputing.date_parts import DatePart, fill_date_parts
from lowdim.jobs.imputing.draws import Donors
from lowdim.jobs.imputing.guessers import Guessers, deviations_of
from lowdim.jobs.imputing.lookups import Lookup, apply_lookups
from lowdim.jobs.imputing.partial_copies import fill_from_copies
from lowdim.jobs.imputing.space import FeatureSpace
from lowdim.jobs.imputing.trends import TimeTrend

_ROUNDS = 6


@dataclass(frozen=True)
class ColumnBlend(Saveable):
    """The model of the columns that vary."""

    space: FeatureSpace
    guessers: Guessers
    shares: Array  # column x guess
    falls_back: Array  # to the mean or the mode
    donors: list[Donors | None]

    def _blended(self, features: Array, shares: Array) -> Array:
        guesses = self.guessers.guesses(features, self.space, shares.max(axis=0) > 0)
        by_target = shares[self.space.target_owners].astype(np.float32)
        return np.asarray(np.einsum("ta,ait->it", by_target, guesses))

    def fill(self, values: Array) -> None:
        space, missing = self.space, np.isnan(values)
        shares = np.where(self.falls_back[:, None], np.eye(self.shares.shape[1])[0], self.shares)
        targets = self._blended(space.features(values), shares)
        targets[missing.all(axis=1)] = self.guessers.mean
        for column in np.flatnonzero(missing.any(axis=0)).tolist():
            gaps = missing[:, column]
            values[gaps, column] = space.likeliest(column, targets[gaps, space.span(column)])

    def draw(self, values: Array, seed: tuple[int, ...], lots: np.random.Generator) -> None:
        """A row's gaps are drawn in turn, each given those before, so that they agree with each other."""
        missing = np.isnan(values)
        places = np.where(missing, lots.random(values.shape), 2).argsort(axis=1).argsort(axis=1)
        rounds = np.where(missing, places * _ROUNDS // missing.sum(axis=1, keepdims=True).clip(_ROUNDS), -1)
        for turn in range(rounds.max() + 1):
            rows = np.flatnonzero((rounds == turn).any(axis=1))
            features, due = self.space.features(values[rows]), rounds[rows] == turn
            targets = self._blended(features, self.shares)
            deviations = deviations_of(self.guessers.gaussian, features, self.space, due)
            for column in np.flatnonzero(due.any(axis=0)).tolist():
                own = due[:, column]
                guesses = targets[own, self.space.span(column)]
                values[rows[own], column] = self._drawn(column, guesses, deviations[own, column], seed, lots)

    def _drawn(
        self, column: int, targets: Array, deviations: Array, seed: tuple[int, ...], lots: np.random.Generator
    ) -> Array:
        if (donors := self.donors[column]) is None:  # the winner of a race of exponential clocks
            return self.space.likeliest(column, targets / lots.standard_exponential(targets.shape))
        guesses, bootstrap = (
            self.space.unscaled(column, targets[:, 0]),
            np.random.default_rng((*seed, column)),
        )
        return self.space.legal(column, donors.draw(guesses, deviations, bootstrap, lots))


@dataclass(frozen=True)
class Filler(Saveable):
    constants: Array  # per column: its only value, or NaN if it had none or several
    varies: Array
    blend: ColumnBlend | None
    seed: int
    # These refer to the columns that vary.
    lookups: list[Lookup] = field(default_factory=list)
    trends: list[TimeTrend] = field(default_factory=list)
    inlier_bounds: Array | None = None  # finite where the fit had extreme values
    domain_bounds: Array | None = None  # of an extrapolated value
    merged_rows: Array | None = None  # the training rows whose copies had different missing cells
    date_parts: list[DatePart] = field(default_factory=list)  # these refer to all columns

    @property
    def is_empty(self) -> Array:
        return np.asarray(~self.varies & np.isnan(self.constants))

    @property
    def holds_training_rows(self) -> bool:
        has_neighbors = self.blend is not None and self.blend.guessers.neighbours is not None
        return has_neighbors or self.merged_rows is not None

    def filled(self, values: Array, draw: int | None = None, first_row: int = 0) -> Array:
        """A float64 copy with the best guess in each gap, or else the random draw of this number."""
        values = fill_date_parts(self.date_parts, values) if self.date_parts else values
        values, blend = np.where(np.isnan(values), self.constants, values), self.blend
        if blend is None:
            return values

        def work(block: Block) -> Array:
            known = np.array(block.values)
            apply_lookups(self.lookups, known)
            part, offsets = self._prepare_inputs(known, blend.space)
            if draw is None:
                blend.fill(part)
            else:
                lots = np.random.default_rng((self.seed, draw, 1, first_row, block.start))
                blend.draw(part, (self.seed, draw, 2), lots)
                apply_lookups(self.lookups, known, keys=part)
            if self.domain_bounds is not None:
                for column in np.flatnonzero(offsets.any(axis=0)).tolist():
                    rows = np.flatnonzero(offsets[:, column])
                    numbers = part[rows, column] + offsets[rows, column]
                    part[rows, column] = blend.space.legal(column, numbers, self.domain_bounds[:, column])
            return np.where(np.isnan(known), part, known)

        if self.merged_rows is not None:
            fill_from_copies(self.merged_rows, varying := values[:, self.varies])
            values[:, self.varies] = varying
        cells = np.ix_(np.isnan(values[:, self.varies]).any(axis=1), self.varies)
        if len(cells[0]):
            values[cells] = in_blocks(values[cells], work, blend.space)
        return values

    def _prepare_inputs(self, values: Array, space: FeatureSpace) -> tuple[Array, Array]:
        """Return `values` without extreme values and minus the offsets of `trends`, and those offsets."""
        offsets = np.zeros(values.shape)
        if self.inlier_bounds is None or self.domain_bounds is None:
            return values.copy(), offsets
        time_columns = [trend.columns[0] for trend in self.trends]
        values = np.where(find_sentinels(values, space, time_columns), np.nan, values)
        for trend in self.trends:
            rows = trend.find_rows(values)
            cells = np.ix_(rows, trend.columns)
            added = trend.compute_offsets(values[rows], self.domain_bounds)
            offsets[cells] = np.where(added != 0, added, offsets[cells])  # trends may share a time column
        for column, _, part, _ in self.date_parts:
            if part != "year" and self.varies[column]:  # a day or a month restarts, so its trend ends
                index = np.count_nonzero(self.varies[:column])
                values[offsets[:, index] != 0, index], offsets[:, index] = np.nan, 0
        return mask_outside_bounds(values - offsets, compute_input_bounds(space, self.inlier_bounds)), offsets

    def find_new_sentinels(self, values: Array) -> Array:
        """Return whether each cell is a suspected sentinel on a side where the fit had no extreme value."""
        is_sentinel = np.zeros(values.shape, bool)
        if self.blend is not None and self.inlier_bounds is not None:
            inliers = mask_outside_bounds(values[:, self.varies], self.inlier_bounds)
            trending_columns = [column for trend in self.trends for column in trend.columns]
            is_sentinel[:, self.varies] = find_sentinels(inliers, self.blend.space, trending_columns)
        return is_sentinel


def in_blocks(rows: Array, work: Callable[[Block], Array], space: FeatureSpace) -> Array:
    return Rows.of(rows).apply(work, int(np.clip(2**18 // len(space.owners), 64, 2048)))
