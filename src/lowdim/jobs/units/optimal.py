"""The input that a unit likes best: the largest response within |x - mean| <= radius (Le et al. 2012)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.layout import Layout
from lowdim.core.settings import check_count, check_number
from lowdim.core.sources import dense
from lowdim.core.types import Array
from lowdim.data.text.words import WordCodec
from lowdim.jobs.units import slopes
from lowdim.jobs.units.subject import Subject, check_sign
from lowdim.jobs.units.top import strongest
from lowdim.model.examples import sample_examples

_STARTS = 4
_FIRST_STEP, _LEAST_STEP = 0.3, 1e-4  # of the radius


@dataclass(frozen=True)
class OptimalStimulus:
    unit: int
    values: Array  # one row, as the estimator takes it
    response: float
    radius: float
    centre: Array
    route: str  # "linear", "gradient" or "differences"
    columns: Any  # for a table or text, a `pyarrow.Table` of the row in the data's own terms, or None
    layout: Layout


def optimal_stimulus(
    model: Any,
    data: Any,
    unit: int,
    *,
    sign: int = 1,
    radius: float | None = None,
    max_iter: int = 100,
    **options: Any,
) -> OptimalStimulus:
    """The input within `radius` of the mean that drives a unit most, by ascent from its top rows in `data`.

    By default `radius` is the median distance of the rows from the mean. A table's categories stay those
    of a top row. With `sign=-1` it finds the lowest response.

    Examples
    --------
    >>> import lowdim
    >>> X = [[-3, -4], [3, 4]]
    >>> optimal_stimulus(lowdim.PCA(1).fit(X), X, 0).values.round(3)
    array([3., 4.])
    """
    return find_optimal(Subject.of(model, data, options), unit, sign, radius, max_iter)


def free_columns(layout: Layout, n_columns: int) -> Array:
    """Those that can change by small steps."""
    if layout.is_tokens or layout.is_counts:
        return np.arange(0)
    is_fixed = [group.kind == "category" for group in layout.groups for _ in range(group.size)]
    return np.flatnonzero(~np.array(is_fixed or [False] * n_columns))


def find_optimal(
    subject: Subject,
    unit: int,
    sign: int,
    radius: float | None = None,
    max_iter: int = 100,
    top_rows: Array | None = None,
) -> OptimalStimulus:
    unit, sign, max_iter = subject.checked(unit), check_sign(sign), check_count("max_iter", max_iter)
    layout, n_columns = subject.layout, subject.estimator.n_features_in_
    if not len(free := free_columns(layout, n_columns)):
        raise InputError(
            "An optimal stimulus needs numbers that can change by small steps, and this model reads only "
            "subwords, counts or categories. Look at the unit's top stimuli instead."
        )
    viewed = [at.start + offset for group, _, at in layout.spans() for offset in range(group.size)]
    centre = subject.estimator.mean_[viewed] if viewed else subject.estimator.mean_

    def complete(values: Any) -> Array:
        rows = dense(values).astype(np.float64)
        rows[:, free] = np.where(np.isnan(rows[:, free]), centre[free], rows[:, free])
        return rows

    sample = complete(sample_examples(subject.parts(), max(8, min(256, 2**22 // n_columns))).values)
    distances = np.linalg.norm((sample - centre)[:, free], axis=1)
    radius = (
        float(np.median(distances) or distances.max()) if radius is None else check_number("radius", radius)
    )
    if not radius:
        raise InputError("The rows do not vary, so they give no size for the stimulus. Set radius.")
    # Random rows too: on data of low rank, a unit may look linear that is not.
    noise = np.random.default_rng(0).normal(0, radius / math.sqrt(n_columns), (4, n_columns))
    weights = slopes.linear_weights(subject, unit, np.vstack([sample[:16], centre + noise]))
    if weights is not None:
        route, best = "linear", centre + sign * radius * weights / np.linalg.norm(weights)
    else:
        exact = slopes.exact_slopes(subject, unit)
        route, slope = (
            ("gradient", exact)
            if exact
            else ("differences", slopes.probed_slopes(subject, unit, free, radius))
        )
        if top_rows is None:
            top_rows = strongest(subject, np.array([unit]), np.array([sign]), _STARTS)[0][0]
        starts = complete(subject.values_at(top_rows[: _STARTS if exact or len(free) < 100 else 1]))
        best = _ascend(
            lambda rows: sign * subject.responses(rows)[:, unit],
            lambda rows: sign * slope(rows),
            starts,
            _Ball(centre, radius, free),
            max_iter,
        )
    response = float(subject.responses(best[None])[0, unit])
    return OptimalStimulus(
        unit, best, response, radius, centre, route, _in_own_terms(subject, best, centre), layout
    )


@dataclass(frozen=True)
class _Ball:
    centre: Array
    radius: float
    free: Array

    def nearest(self, rows: Array) -> Array:
        offsets, inside = (rows - self.centre)[:, self.free], rows.copy()
        excess = (np.linalg.norm(offsets, axis=1, keepdims=True) / self.radius).clip(1)
        inside[:, self.free] = self.centre[self.free] + offsets / excess
        return inside


def _ascend(
    height: Callable[[Array], Array], slope: slopes.Slopes, starts: Array, ball: _Ball, max_iter: int
) -> Array:
    """Projected ascent from each start, whose step grows while it gains and is halved when it does not."""
    rows = ball.nearest(starts)
    heights, steps = height(rows), np.full(len(rows), _FIRST_STEP)
    for _ in range(max_iter):
        directions = slope(rows)
        lengths = np.linalg.norm(directions, axis=1)
        tried = ball.nearest(
            rows + directions * (ball.radius * steps / np.where(lengths, lengths, 1))[:, None]
        )
        gains = (found := height(tried)) > heights
        rows[gains], heights[gains] = tried[gains], found[gains]
        steps = np.where(gains, np.minimum(1.5 * steps, 2), steps / 2)
        if steps.max() < _LEAST_STEP:
            break
    return np.asarray(rows[heights.argmax()])


def _in_own_terms(subject: Subject, row: Array, centre: Array) -> Any:
    if isinstance(subject.codec, WordCodec):
        return subject.codec.restore((row - centre)[None], None).table()
    if not subject.codec.is_table:
        return None
    return subject.codec.restore(dense(subject.layout.numeric_view(row[None])), None).table()
