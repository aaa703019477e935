"""The space in which a GAN's networks meet the data: every column on a scale of about one."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from lowdim.core.layout import Layout
from lowdim.core.model_file import Saveable
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.neural.parts.columns import Columns

_KNOTS = 65
_FEWEST_TO_TELL = 10  # distinct values, to judge a column's tails
_ROWS_PER_VALUE = 5  # at the least, in a column that is taken to be discrete
_MOST_STEPS = 100


@dataclass(frozen=True)
class Space(Saveable):
    """A point is (row - centre) / scale, for a row of the numeric view.

    A column with heavy tails goes by its quantiles instead, which are mapped to a normal distribution's.
    `lower`, `upper` and `step` are in the row's units. Values lie a whole number of steps from `origin`.
    """

    centre: Array
    scale: Array  # zero for a constant column
    lower: Array
    upper: Array
    origin: Array
    step: Array  # zero for a continuous column
    warped: Array  # the columns with heavy tails
    scores: Array
    quantiles: Array  # of each warped column, at those scores
    layout: Layout

    @classmethod
    def of(cls, columns: Columns, sample: Array) -> Self:
        """`sample` holds rows of the numeric view."""
        layout, is_constant = columns.layout, ~(columns.lowest < columns.highest)
        centre = np.where(columns.lowest == columns.highest, columns.lowest, columns.mean)
        lowest, highest = (np.where(is_constant, centre, end) for end in (columns.lowest, columns.highest))
        origin, step = lowest.copy(), _steps(sample, lowest, highest)
        is_graded = ~is_constant & ~(step >= 0.75 * (highest - lowest))
        if layout.is_counts or (np.isfinite(columns.upper) & is_graded & (step == 0)).mean() > 0.25:
            step[:], is_graded = 0, ~is_constant  # among shades of grey, these are pixels that are seldom lit
        lower = np.where(is_graded & (step == 0), columns.lower, lowest)
        upper = np.where(is_graded, columns.upper, highest)
        for group, _, at in layout.spans():
            if group.kind in ("binary", "category"):
                lower[at], upper[at], origin[at], step[at] = 0, 1, 0, group.kind == "binary"
            elif group.kind == "count":
                lower[at], step[at] = lowest[at], 1 / group.unit

        # A column that is seldom off its limit would tower over the others whenever it was.
        least = np.where(np.isfinite(upper - lower), upper - lower, (highest - lowest) / 4) / 4
        scale = np.maximum(np.where(is_constant, 0, columns.deviation), least)
        if layout.picture:
            scale = np.where(scale > 0, scale.max() * np.sqrt(np.mean((scale / scale.max()) ** 2)), 0)
            lower, upper = np.maximum(lower, lowest.min()), np.minimum(upper, highest.max())
        scores = np.linspace(1, -1, _KNOTS) * special.ndtri(0.5 / len(sample))
        suspects = np.flatnonzero((step == 0) & ~is_constant & (layout.picture is None))
        warped = np.array([at for at in suspects if _has_heavy_tails(sample[:, at])], dtype=np.int64)
        shares = np.concatenate([[0], special.ndtr(scores[1:-1]), [1]])
        quantiles = np.array([np.nanquantile(sample[:, at], shares) for at in warped]).reshape(-1, _KNOTS)
        return cls(centre, scale, lower, upper, origin, step, warped, scores, quantiles, layout)

    def points(self, view: Matrix) -> Array:
        """Missing cells stay NaN."""
        view = dense(view)
        points: Array = (view - self.centre) / np.where(self.scale > 0, self.scale, np.inf)
        for at, quantiles in zip(self.warped, self.quantiles, strict=True):
            points[:, at] = np.interp(view[:, at], quantiles, self.scores)
        return points

    def stored_points(self, values: Matrix) -> Array:
        """The points of stored rows, in the precision of training."""
        return self.points(self.layout.numeric_view(values)).astype(np.float32)

    def limits(self) -> tuple[Array, Array]:
        """`lower` and `upper`, as points."""
        ends = np.array([self.lower, self.upper])
        lower, upper = np.where(
            np.isinf(ends), ends, self.points(np.where(np.isinf(ends), self.centre, ends))
        )
        return lower, upper

    def view(self, points: Array, *, on_steps: bool = False) -> Array:
        """Rows of the numeric view. A value on a limit, or with `on_steps` on a step, comes out exactly."""
        view = points * self.scale + self.centre
        for at, quantiles in zip(self.warped, self.quantiles, strict=True):
            view[:, at] = np.interp(points[:, at], self.scores, quantiles)
        if on_steps:
            steps = np.where(self.owners() < 0, self.step, 1)
            origin, step = self.origin[steps > 0], steps[steps > 0]
            view[:, steps > 0] = origin + step * np.rint((view[:, steps > 0] - origin) / step)
        lower, upper = (ends.astype(points.dtype) for ends in self.limits())
        np.copyto(view, self.lower, where=points <= lower)
        np.copyto(view, self.upper, where=points >= upper)
        return np.asarray(view.clip(self.lower, self.upper))

    def owners(self) -> Array:
        """For each column, which category it is a level of, or -1."""
        owners = np.full(len(self.centre), -1)
        for index, at in enumerate(at for group, _, at in self.layout.spans() if group.kind == "category"):
            owners[at] = index
        return owners


def _steps(sample: Array, lowest: Array, highest: Array) -> Array:
    """The spacing of each column that repeats a few evenly spaced values, and zero for the others."""
    ordered = np.sort(np.vstack([lowest, sample, highest]), axis=0)  # missing cells come last
    gaps, spans = np.diff(ordered, axis=0), highest - lowest
    n_values, n_observed = 1 + (gaps > 0).sum(axis=0), (~np.isnan(sample)).sum(axis=0)
    least = np.where(gaps > 0, gaps, np.inf).min(axis=0)
    is_few = (n_values * _ROWS_PER_VALUE <= n_observed) & (spans > 0) & (spans <= _MOST_STEPS * least)
    steps = np.zeros(len(spans))
    steps[is_few] = spans[is_few] / np.rint(spans[is_few] / least[is_few])
    counts = gaps[:, is_few] / steps[is_few]
    steps[is_few] *= ~(np.abs(counts - np.rint(counts)) > 1e-3).any(axis=0)
    return steps


def _has_heavy_tails(values: Array) -> bool:
    """Whether a few values make up nearly all of a continuous column's spread."""
    values = values[~np.isnan(values)]
    if len(np.unique(values)) < max(len(values) / 2, _FEWEST_TO_TELL):
        return False
    low, high = np.quantile(values, [0.1, 0.9])
    return bool((values / (high - low)).std() > 0.6)  # a normal column has 0.39, an exponential one 0.46
