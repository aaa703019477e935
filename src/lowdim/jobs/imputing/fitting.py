"""Fitting the guessers, and then blending and judging them on cells hidden in rows that they did not see."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowdim.core.progress import Progress
from lowdim.core.threads import for_each
from lowdim.core.types import Array
from lowdim.jobs.imputing.blending import N_PARTS, Blender, Hidden
from lowdim.jobs.imputing.draws import Donors
from lowdim.jobs.imputing.filler import ColumnBlend, in_blocks
from lowdim.jobs.imputing.gaussian import JointGaussian, blocks_of
from lowdim.jobs.imputing.guessers import NAMES, Guessers, deviations_of, mean_targets
from lowdim.jobs.imputing.lookups import Lookup, get_by_level
from lowdim.jobs.imputing.neighbours import NearRows
from lowdim.jobs.imputing.network import MaskedNetwork
from lowdim.jobs.imputing.scores import Errors
from lowdim.jobs.imputing.space import FeatureSpace

_ROWS_FOR_A_NETWORK = 2000  # with fewer it adds little, and importing torch takes longer than the whole fit
_SECONDS_FOR_A_NETWORK = 2
_N_FOLDS = 5
_MOST_HELD = 2000
_TURNS = 8  # each cell of a held-out row is hidden in one of them
_MOST_QUERIES = 16_000
_REAL_GAIN = 0.002


@dataclass(frozen=True)
class Clock:
    limit: float | None
    started: float = field(default_factory=time.perf_counter)

    def seconds_left(self) -> float:
        return (self.limit or math.inf) + self.started - time.perf_counter()


@dataclass(frozen=True)
class Fold:
    part: Array  # the ids of the held-out rows
    training: Array  # the other rows' features
    held: Array  # the ids of the rows behind the queries
    hidden: Array  # query x column
    targets: Array
    queries: Array  # features, without the hidden cells

    def first(self, count: int) -> Fold:
        by_query = self.held, self.hidden, self.targets, self.queries
        return Fold(self.part, self.training, *(each[:count] for each in by_query))


@dataclass
class BlendFitter:
    space: FeatureSpace
    values: Array  # in random order, and without copies
    lookups: list[Lookup]
    settings: Any
    seed: int
    clock: Clock
    progress: Progress

    def run(self) -> tuple[ColumnBlend, Errors]:
        space, features = self.space, self.space.features(self.values)
        folds = self._folds(features)
        gaussians = self._gaussians(folds)
        network = self._network(folds[0]) if len(folds) == 1 else None
        judges = [
            self._guessers(fold.training, own, network) for fold, own in zip(folds, gaussians, strict=True)
        ]
        used = judges[0].are_there if network is None else self._worth_their_time(folds[0], judges[0])
        if network is not None and used[NAMES == "neighbours"].any():
            folds = [folds[0].first(_MOST_QUERIES // 2)]
        columns = self._hidden_cells(folds, judges, used)
        blender = Blender(columns, used)
        shares, blended = blender.shares(), blender.cross_fitted()
        errors = self._errors(columns, blended, {})

        gaussian = gaussians[0] if len(folds) == 1 else JointGaussian.pooled(gaussians)
        guessers = self._guessers(features, gaussian, network, shares[:, NAMES == "neighbours"].any())
        falls_back = self._falls_back(columns, blended, errors)
        donors = self._donors(folds, gaussians, columns, blended)
        if self.lookups:
            errors = self._errors(columns, blended, self._look_up_hidden_cells(folds, columns))
        return ColumnBlend(space, guessers, shares, falls_back, donors), errors

    def _folds(self, features: Array) -> list[Fold]:
        """One hold-out from a large table. In a small one, every row has its turn."""
        (n_rows, n_columns), generator = self.values.shape, np.random.default_rng((self.seed, 2))
        ids, n_turns = np.arange(n_rows), min(_TURNS, n_columns)
        if n_rows >= _ROWS_FOR_A_NETWORK:
            parts = [ids[: min(n_rows // 6, _MOST_HELD)]]
        else:
            parts = np.array_split(ids, min(_N_FOLDS, n_rows))
        most_queries = min(_MOST_QUERIES, 2**21 // features.shape[1])
        n_asked = int(np.clip(most_queries // sum(map(len, parts)), 1, n_turns))
        folds = []
        for part in parts:
            turns = generator.permuted(np.tile(np.arange(n_columns) % n_turns, (len(part), 1)), axis=1)
            held = np.tile(part, n_asked)
            hidden = np.vstack([turns == turn for turn in range(n_asked)]) & ~np.isnan(self.values[held])
            is_asked = hidden.any(axis=1)
            is_asked[0] = True  # no fold may be empty
            held, hidden = held[is_asked], hidden[is_asked]
            queries = np.where(hidden.take(self.space.owners, axis=1), np.nan, features[held])
            training = features[len(part) :] if part[0] == 0 else np.delete(features, part, axis=0)
            folds.append(Fold(part, training, held, hidden, features[held, : self.space.n_targets], queries))
        return folds

    def _gaussians(self, folds: Sequence[Fold]) -> list[JointGaussian]:
        """Each fold's Gaussian at the best ridge."""
        space, blocks = self.space, blocks_of(self.space.main_features, len(folds[0].training))
        paths = [JointGaussian.path(fold.training, blocks, self.seed) for fold in folds]
        count = max(100, min(2000, 2**17 // len(space.owners)) // len(folds))

        def advance(index: int) -> tuple[JointGaussian | None, Array]:
            if (gaussian := next(paths[index], None)) is None:
                return None, np.full(len(space.centre), np.inf)
            fold = folds[index]
            guess = space.possible(gaussian.completed(fold.queries[:count])[:, : space.n_targets])
            squares = np.add.reduceat((guess - fold.targets[:count]) ** 2, space.starts[:-1], axis=1)
            return gaussian, squares.sum(axis=0, where=fold.hidden[:count], dtype=np.float64)

        best: list[Any] = []
        least, n_ridges = math.inf, 0
        while not best or self.clock.seconds_left() > 0.7 * (self.clock.limit or 0):
            found: list[tuple[JointGaussian | None, Array]] = []
            for_each(advance, range(len(paths)), len(paths), found.append)
            error = float(np.sqrt(sum(squares for _, squares in found)).sum())
            if not error < (1 - _REAL_GAIN) * least:
                break
            best, least, n_ridges = [gaussian for gaussian, _ in found], error, n_ridges + 1
            self.progress.update(None, f"Gaussian {n_ridges}")
        return best

    def _network(self, fold: Fold) -> MaskedNetwork | None:
        if len(self.space.centre) < 2 or self.clock.seconds_left() < _SECONDS_FOR_A_NETWORK:
            return None
        from lowdim.jobs.imputing.masking import train

        self.progress.__exit__()  # the trainer shows its own
        held = self.space.features(self.values[fold.part])
        seconds = self.clock.limit and max(0.01, 0.8 * self.clock.seconds_left() - 0.5)
        mean = mean_targets(fold.training, self.space)
        return train(self.space, fold.training, held, mean, self.settings, self.seed, seconds)

    def _guessers(
        self,
        features: Array,
        gaussian: JointGaussian,
        network: MaskedNetwork | None,
        has_neighbours: Any = True,
    ) -> Guessers:
        neighbours = NearRows.fit(features, gaussian, self.space.n_targets) if has_neighbours else None
        return Guessers(mean_targets(features, self.space), gaussian, neighbours, network)

    def _worth_their_time(self, fold: Fold, judge: Guessers) -> Array:
        """The guesses to keep. Beside a network, the slower guessers often add next to nothing."""
        count = max(200, 2**17 // len(self.space.owners))
        blender = Blender(self._hidden_cells([fold.first(count)], [judge], judge.are_there), judge.are_there)
        for name in ("neighbours", "gaussian"):
            blender.drop_if_needless(name)
        return blender.allowed

    def _hidden_cells(self, folds: Sequence[Fold], judges: Sequence[Guessers], used: Array) -> list[Hidden]:
        def guessed(fold: Fold, judge: Guessers) -> Array:
            return in_blocks(
                fold.queries,
                lambda block: judge.guesses(block.values, self.space, used).swapaxes(0, 1),
                self.space,
            )

        guesses = np.concatenate(list(map(guessed, folds, judges, strict=True))).swapaxes(0, 1)
        held, hidden, targets = (
            np.concatenate([getattr(fold, name) for fold in folds]) for name in ("held", "hidden", "targets")
        )
        columns = []
        for column, queries in enumerate(map(np.flatnonzero, hidden.T)):
            at, rows = self.space.span(column), held[queries]
            values = self.values[rows, column]
            columns.append(
                Hidden(guesses[:, queries, at], targets[queries, at], values, rows % N_PARTS, queries)
            )
        return columns

    def _look_up_hidden_cells(self, folds: Sequence[Fold], columns: Sequence[Hidden]) -> dict[int, Array]:
        """Per dependent column, each hidden cell's value if its key is visible and has it in another row."""
        held, hidden = (
            np.concatenate([getattr(fold, name) for fold in folds]) for name in ("held", "hidden")
        )
        looked_up: dict[int, Array] = {}
        for key, column, majorities in reversed(self.lookups):
            queries, all_keys = columns[column].queries, self.values[:, key]
            is_supporting = get_by_level(majorities, all_keys) == self.values[:, column]
            supports = np.bincount(all_keys[is_supporting].astype(np.intp))
            keys = np.where(hidden[queries, key], np.nan, all_keys[held[queries]])
            is_supported = get_by_level(supports, keys) > is_supporting[held[queries]]
            looked_up[column] = np.where(
                is_supported, get_by_level(majorities, keys), looked_up.get(column, np.nan)
            )
        return looked_up

    def _errors(
        self, columns: Sequence[Hidden], blended: Sequence[Array], looked_up: dict[int, Array]
    ) -> Errors:
        space = self.space
        is_label = space.is_label | ((space.decimals == 0) & (space.lowest == 0) & (space.highest == 1))

        def error(column: int, targets: Array, determined: Array | None = None) -> float:
            if not len(targets):
                return math.nan
            predictions = space.likeliest(column, targets)
            if determined is not None:
                predictions = np.where(np.isnan(determined), predictions, determined)
            misses = predictions - columns[column].values
            if is_label[column]:
                return float(np.mean(misses != 0))
            return float(np.sqrt(np.mean((misses / space.spread[column]) ** 2)) * space.spread[column])

        return Errors(
            np.array([error(at, targets, looked_up.get(at)) for at, targets in enumerate(blended)]),
            np.array([error(at, column.guesses[0]) for at, column in enumerate(columns)]),
            np.array([len(column.values) for column in columns]),
            space.spread,
            is_label,
        )

    def _falls_back(self, columns: Sequence[Hidden], blended: Sequence[Array], errors: Errors) -> Array:
        """Where one label dominates, counting misses is a weak test, so probabilities settle a near tie."""
        is_better = errors.blend < errors.plain
        for at in np.flatnonzero(self.space.is_label & ~is_better & (errors.n_hidden > 0)).tolist():
            column, ours = columns[at], blended[at]
            n_disputed = np.sum(ours.argmax(axis=1) != column.guesses[0].argmax(axis=1))
            is_near = (errors.blend - errors.plain)[at] * errors.n_hidden[at] < 1.5 * math.sqrt(n_disputed)
            gains = np.sum((column.guesses[0] - column.targets) ** 2 - (ours - column.targets) ** 2, axis=1)
            is_better[at] = is_near and gains.sum() > math.sqrt(np.sum(gains**2))
        return np.asarray(~is_better)

    def _donors(
        self,
        folds: Sequence[Fold],
        gaussians: Sequence[JointGaussian],
        columns: Sequence[Hidden],
        blended: Sequence[Array],
    ) -> list[Donors | None]:
        space = self.space
        count = None if len(folds) > 1 else max(1000, 2**18 // len(space.owners))

        def deviations_in(fold: Fold, gaussian: JointGaussian) -> Array:
            return in_blocks(
                fold.queries[:count],
                lambda block: deviations_of(gaussian, block.values, space, fold.hidden[block.span]),
                space,
            )

        deviations = np.concatenate(list(map(deviations_in, folds, gaussians, strict=True)))
        donors: list[Donors | None] = [None] * len(columns)
        for at in np.flatnonzero(~space.is_label).tolist():
            kept = columns[at].queries < len(deviations)
            own = deviations[columns[at].queries[kept], at]
            donors[at] = Donors.of(
                space.unscaled(at, blended[at][kept, 0]),
                columns[at].values[kept],
                own,
                is_discrete=space.get_levels(at) is not None,
            )
        return donors
