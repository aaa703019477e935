"""Fitting methods on one split, and keeping the simplest that no other really beats."""

from dataclasses import replace
from typing import Any, NamedTuple

from lowdim.core.clock import now
from lowdim.core.errors import InputError
from lowdim.core.estimator import Estimator
from lowdim.core.interrupts import is_interrupted
from lowdim.core.rows import Rows
from lowdim.core.settings import is_whole
from lowdim.core.splitting import drop_duplicates
from lowdim.model.code_length import choose_code_length
from lowdim.model.cross_validation import CrossValidation, is_small, split_into_folds
from lowdim.model.holdout import HoldOut
from lowdim.model.intake import Prepared
from lowdim.model.judging import judged, simplest_of_the_best
from lowdim.model.methods import METHODS, candidates
from lowdim.model.recipe import Recipe
from lowdim.model.summary import SizeCurve, Summary, Trial

# With this many rows for each component, a sample's PCA does as well on new rows as that of all.
_ROWS_PER_COMPONENT, _FEWEST_SAMPLED, _MOST_SAMPLED_CELLS = 500, 20_000, 2**24


class Entrant(NamedTuple):
    method: str
    n_components: Any
    settings: dict[str, Any]
    time_share: float = 1  # beside those of the entrants after it
    most_rows: int | None = None


class Contest:
    """The short comparison that a fit makes. `lowdim.compare` adds entrants and figures to it."""

    forgives: tuple[type[Exception], ...] = ()  # what an entrant may raise without ending the rest
    recipe: Recipe
    deadline: float | None
    sizes: SizeCurve | None = None

    def run(self, prepared: Prepared, hold_out: HoldOut, deadline: float | None) -> tuple[Estimator, Summary]:
        self.recipe, self.deadline = prepared.recipe, deadline
        if self.recipe.method != "pca":  # which would soon find one, with no pass of its own
            prepared.refuse_infinities()
        try:
            return self._run(prepared.rows, hold_out)
        except InputError:
            prepared.refuse_infinities()
            raise

    def _run(self, rows: Rows, hold_out: HoldOut) -> tuple[Estimator, Summary]:
        count, n_rows, n_held_out = self.recipe.n_components, rows.shape[0], len(hold_out.indices)
        needs_every_row = is_whole(count) and n_rows - n_held_out < count <= n_rows
        training, held = hold_out.split(rows) if n_held_out and not needs_every_row else (rows, None)
        seed, is_cross_validated = self.recipe.shared["random_state"], held is not None and is_small(rows)
        if held is None:
            count = self.code_length(rows, [])
        elif is_cross_validated:  # one split would make the code length vary with the seed
            count = self.code_length(drop_duplicates(rows), split_into_folds(rows, hold_out, seed))
        else:
            distinct = drop_duplicates(training)
            count = self.code_length(distinct, [(distinct, held)])
        if is_whole(count) and not is_whole(self.recipe.n_components):
            count = min(count, training.shape[0])
        entrants = self.entrants(training, count)
        estimators, trials, failures = self._tried(entrants[: None if held else 1], training, held, count)
        at = rows.workers.decide(simplest_of_the_best(trials))
        winner, estimator = estimators[at]
        evaluated = estimator
        if is_refitted := held is not None and estimator.is_linear:  # quick, so no row need be wasted
            started, estimator = now(), estimator.refitted(rows)
            if winner.most_rows is not None:
                trials[at] = replace(trials[at], seconds=now() - started)
        n_held_out = n_rows - training.shape[0]
        summary = Summary(winner.method, n_rows, n_held_out, trials, is_refitted, failures, self.sizes)
        if not is_cross_validated or held is None:
            return estimator, summary
        n_components = count if is_whole(count) else evaluated.n_components_
        validation = CrossValidation.run(rows, hold_out, n_components, seed)
        if validation is None:
            return estimator, summary
        return estimator, replace(
            summary,
            trials=[validation.calibrate(trial) for trial in trials],
            n_folds=validation.n_folds,
            interval=validation.compute_interval(evaluated.squared_errors(held)),
            in_sample_variance_explained=estimator.variance_explained(rows),
        )

    def code_length(self, rows: Rows, splits: list[tuple[Rows, Rows]]) -> Any:
        """Return the `n_components` that suits `rows`, and the (training, held-out) pairs in `splits`."""
        count, recipe = self.recipe.n_components, self.recipe
        sizes_itself = METHODS[candidates(recipe.method)[0]].sizes_itself
        sizes_itself |= isinstance(recipe.parameters.get("layers"), list | tuple)
        if is_whole(count) or (count is None and sizes_itself) or rows.layout.is_tokens:
            return count
        return choose_code_length(rows, count, recipe.shared, splits)

    def entrants(self, training: Rows, count: Any) -> list[Entrant]:
        """The simplest first."""
        *earlier, last = candidates(self.recipe.method)
        most_rows = None
        if last == "pca":  # its first fit is only there to be judged, and the model is the second
            enough = max(_FEWEST_SAMPLED, _ROWS_PER_COMPONENT * count)
            if 3 * enough < training.shape[0] and enough * training.shape[1] <= _MOST_SAMPLED_CELLS:
                most_rows = enough
        return [*(Entrant(name, count, {}, 0) for name in earlier), Entrant(last, count, {}, 1, most_rows)]

    def measured(self, trial: Trial, estimator: Estimator, count: Any) -> Trial:
        return trial

    def seconds_left(self) -> float | None:
        return None if self.deadline is None else self.deadline - now()

    def seconds_for(self, waiting: list[Entrant], trials: list[Trial]) -> float | None:
        """The time for the first of those `waiting`."""
        if (left := self.seconds_left()) is None:
            return None
        left -= trials[0].seconds if trials else 0  # to refit it
        return left * waiting[0].time_share / (sum(each.time_share for each in waiting) or 1)

    def fitted(self, entrant: Entrant, rows: Rows, seconds: float | None) -> Estimator:
        if entrant.most_rows is not None and entrant.most_rows < rows.shape[0]:
            rows = rows.sample(entrant.most_rows, self.recipe.shared["random_state"])
        return self.recipe.build(entrant.method, entrant.n_components, seconds, **entrant.settings).fit(rows)

    def _tried(
        self, entrants: list[Entrant], training: Rows, held: Rows | None, count: Any
    ) -> tuple[list[tuple[Entrant, Estimator]], list[Trial], dict[str, str]]:
        """What could be fitted, its figures, and why the rest could not."""
        estimators: list[tuple[Entrant, Estimator]] = []
        trials: list[Trial] = []
        failures = {}
        for at, entrant in enumerate(entrants):
            is_cut_short = training.workers.decide(is_interrupted())
            if estimators and is_cut_short:
                failures[entrant.method] = "The fit was cut short before its turn."
                continue
            try:
                METHODS[entrant.method].estimator_class()  # its imports are not part of its time
                started = now()
                estimator = self.fitted(entrant, training, self.seconds_for(entrants[at:], trials))
                if trial := judged(entrant.method, now() - started, estimator, training, held):
                    trials.append(self.measured(trial, estimator, count))
                estimators.append((entrant, estimator))
            except self.forgives as error:
                if not estimators and entrant is entrants[-1]:
                    raise
                failures[entrant.method] = " ".join(str(error).split()) or type(error).__name__
        return estimators, trials, failures
