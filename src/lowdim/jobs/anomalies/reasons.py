"""Why a row is anomalous: the smallest set of columns whose masking makes it an inlier.

One corrupt value makes the columns that correlate with it look wrong too, so a beam search scores the row
again with candidate sets masked, and each further column must lower the score by a fixed cost.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from lowdim.core.types import Array
from lowdim.jobs.anomalies.panels import Panel, score_of

_N_CANDIDATES = 2  # columns per component of the score
_BEAM_WIDTH = 3
_COLUMN_COST = 0.7  # in units of the score
_RANGE_COST = 1.5  # of leaving unmasked a value that is a standard deviation outside the fitted range
_MIN_EFFECT, _SUFFICIENT_EFFECT = 0.25, 2.5  # in the same units
_MIN_RELATIVE_EFFECT = 0.3  # of the row's largest effect


class Reason(NamedTuple):
    """An anomalous value, and the value that the rest of its row predicts."""

    column: str | int
    observed: Any
    expected: Any

    def __str__(self) -> str:
        name = self.column if isinstance(self.column, str) else f"column {self.column}"
        if self.observed == self.expected:
            return f"{name} is {_format_value(self.observed, 4)}, as expected"
        digits = 4
        while digits < 17 and _format_value(self.observed, digits) == _format_value(self.expected, digits):
            digits += 2
        observed, expected = (_format_value(value, digits) for value in self[1:])
        return f"{name} is {observed}, expected {expected}"


def _format_value(value: object, digits: int) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"
    return str(value)


class _Hypothesis(NamedTuple):
    cost: float
    row: int
    columns: tuple[int, ...]


def attribute_scores(
    panel: Panel, values: Array, max_columns: int, inlier_score: float
) -> tuple[Array, Array]:
    """Return up to `max_columns` columns per row, worst first and padded with -1, and the expected rows."""
    self_indices, values = panel.roster.find(values), values.astype(np.float64)
    masks = _search_masks(panel, values, self_indices, max_columns, inlier_score)
    expected, expected_scores = _impute_masked(panel, values, self_indices, masks)
    # A column is a reason only if its observed value, put back among the expected ones, raises the score.
    columns = np.array([[*mask.columns, *[-1] * (max_columns - len(mask.columns))] for mask in masks])
    rows, ranks = np.nonzero(columns >= 0)
    restored, effects = expected[rows], np.zeros(columns.shape)
    restored[np.arange(len(rows)), columns[rows, ranks]] = values[rows, columns[rows, ranks]]
    if len(rows):
        effects[rows, ranks] = (
            score_of(panel.opinions_of(restored, self_indices[rows])) - expected_scores[rows]
        )
    effects[rows, ranks] += (
        _RANGE_COST * panel.views.compute_range_excesses(values)[rows, columns[rows, ranks]]
    )
    min_effects = (_MIN_RELATIVE_EFFECT * effects.max(axis=1, keepdims=True)).clip(
        _MIN_EFFECT, _SUFFICIENT_EFFECT
    )
    columns = np.take_along_axis(
        np.where(effects > min_effects, columns, -1), np.argsort(-effects, axis=1), 1
    )
    # The values of any other row agree with each other, and are compared with their columns' centers.
    is_consistent = (columns[:, 0] < 0) & ~np.isnan(values).all(axis=1)
    columns[is_consistent, 0] = panel.views.compute_marginal_deviations(values[is_consistent]).argmax(axis=1)
    expected[is_consistent] = panel.views.central_row
    return columns, expected


def _search_masks(
    panel: Panel, values: Array, self_indices: Array, max_columns: int, inlier_score: float
) -> list[_Hypothesis]:
    beam = [_Hypothesis(np.inf, row, ()) for row in range(len(values))]
    best = list(beam)
    for size in range(1, max_columns + 1):
        if not (masks := _extend_masks(panel, values, self_indices, beam)):
            break
        masked = _mask_columns(values, masks)
        scores = score_of(panel.opinions_of(masked, self_indices[[mask.row for mask in masks]]))
        costs = np.maximum(scores, inlier_score + 0.01 * (scores - inlier_score)) + size * _COLUMN_COST
        costs += _RANGE_COST * panel.views.compute_range_excesses(masked).sum(axis=1)
        by_row = defaultdict(list)
        for mask, cost in zip(masks, costs.tolist(), strict=True):
            by_row[mask.row].append(mask._replace(cost=cost))
        beam = []
        for row, hypotheses in by_row.items():
            hypotheses.sort()
            best[row] = min(best[row], hypotheses[0])
            if best[row].cost > inlier_score + (size + 1) * _COLUMN_COST:  # a larger mask could still win
                beam += hypotheses[: _BEAM_WIDTH if size < 3 else 1]
    return best


def _extend_masks(
    panel: Panel, values: Array, self_indices: Array, beam: list[_Hypothesis]
) -> list[_Hypothesis]:
    if not beam:
        return []
    masked, indices = _mask_columns(values, beam), self_indices[[each.row for each in beam]]
    extended: dict[tuple[int, frozenset[int]], _Hypothesis] = {}
    evidence = [panel.misfits(masked, indices, opinion) for opinion in range(panel.n_opinions)]
    for residuals in (*evidence, panel.views.compute_range_excesses(masked)):
        residuals = np.where(np.isnan(masked), 0, np.nan_to_num(residuals))
        for (_, row, columns), candidates, largest in zip(
            beam, np.argsort(-residuals, axis=1)[:, :_N_CANDIDATES].tolist(), residuals, strict=True
        ):
            for column in candidates:
                if largest[column] > 0:
                    extended.setdefault(
                        (row, frozenset((*columns, column))), _Hypothesis(np.inf, row, (*columns, column))
                    )
    return list(extended.values())


def _mask_columns(values: Array, masks: Iterable[_Hypothesis]) -> Array:
    masks = list(masks)
    masked = values[[mask.row for mask in masks]]
    for row, mask in zip(masked, masks, strict=True):
        row[list(mask.columns)] = np.nan
    return masked


def _impute_masked(
    panel: Panel, values: Array, self_indices: Array, masks: list[_Hypothesis]
) -> tuple[Array, Array]:
    """Return the rows with the prediction that scores lowest in their masked columns, and those scores."""
    masked = _mask_columns(values, masks)
    is_masked = np.isnan(masked) & ~np.isnan(values)
    imputed = np.array(
        [np.where(is_masked, each, values) for each in panel.predict_missing(masked, self_indices)]
    )
    scores = np.array([score_of(panel.opinions_of(each, self_indices)) for each in imputed])
    return imputed[scores.argmin(axis=0), np.arange(len(values))], scores.min(axis=0)
