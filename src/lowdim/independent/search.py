"""Finding the unmixing matrix: on ever larger samples, then on all rows, and last in float64."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy.optimize import linear_sum_assignment

from lowdim.core.rows import Rows
from lowdim.core.settings import generator_for
from lowdim.core.types import Array
from lowdim.independent.contrasts import Contrast, log_cosh, skewness
from lowdim.independent.evidence import evidence
from lowdim.independent.objective import Objective, Unmixing
from lowdim.independent.whitened import kept, sample_of
from lowdim.solvers.krylov import Report
from lowdim.solvers.quasi_newton import minimise, new_memory
from lowdim.solvers.shrinking import nearest_orthonormal, unit_rows

_GROWTH = 5
USUAL_TOL, FINEST_IN_SINGLE = 1e-4, 2e-6
_NEWTON_STEPS = 4
_MOST_LEAPS, _SETTLED = 12, 0.99  # more would let rounding decide which minimum is found
_POOR_EVIDENCE = 2000  # a source is then found only to about 2%


@dataclass(frozen=True)
class Found:
    matrix: Array
    contrasts: Sequence[Contrast]
    residual: float
    n_iter: int
    place: Unmixing | None = None  # where the last descent ended


@dataclass(frozen=True)
class Search:
    contrast: Contrast | None  # None: log cosh, and skewness for each source that log cosh can hardly see
    is_orthogonal: bool
    tol: float | None  # None: the usual figure if Newton's steps work, and otherwise the finest in float32
    max_iter: int
    seed: int
    report: Report | None = None

    def run(self, white: Rows, start: Array | None = None, *, is_sample: bool = False) -> Found:
        """`white` are whitened rows, in float64 if `tol` needs it."""
        n_rows, count = white.shape
        if start is None:
            start = generator_for(self.seed).standard_normal((count, count))
        memory = new_memory()

        def on(rows: Rows, contrasts: Sequence[Contrast], is_orthogonal: bool) -> Objective:
            return Objective(rows, contrasts, is_orthogonal, is_sample or rows.shape[0] < n_rows)

        def descend(found: Found, rows: Rows, tol: float, is_orthogonal: bool) -> Found:
            objective, place = on(rows, found.contrasts, is_orthogonal), found.place
            if place is None or place.objective != objective:
                place = Unmixing(objective, found.matrix)
            steps_left = self.max_iter - found.n_iter
            result = minimise(place, tol, steps_left // 4 if tol > final else steps_left, memory, self.report)
            place = cast(Unmixing, result.place)
            return Found(place.matrix, found.contrasts, result.residual, found.n_iter + result.n_iter, place)

        def adapt(found: Found, sample: Rows, tol: float) -> tuple[Found, bool]:
            """Change contrasts for as long as that pays, and say whether some source is still hard to see."""
            while True:
                chosen, is_in_doubt = _with_skewness(found, sample, n_rows)
                if chosen is found:
                    return found, is_in_doubt
                memory.clear()
                found = descend(chosen, sample, tol, True)

        is_in_doubt = self.contrast is None
        final = max(self.tol or USUAL_TOL, FINEST_IN_SINGLE)
        single = white if white.dtype == np.float32 else kept(white, np.asarray, np.float32)
        sizes = _sample_sizes(n_rows, count)
        sample = sample_of(single, sizes[0], self.seed)
        found = self._leap(on(sample, [self.contrast or log_cosh] * count, True), nearest_orthonormal(start))
        # A sample may lack a rare source, and would then let a free matrix grow without bound.
        for size in sizes:
            sample = sample if size == sizes[0] else sample_of(single, size, self.seed)
            rough = max(final, min(0.05 / np.sqrt(size), 1e-3))
            found = descend(found, sample, rough, True)
            found, is_in_doubt = adapt(found, sample, rough) if is_in_doubt else (found, False)
        if is_in_doubt and size < n_rows:
            found = adapt(found, sample_of(single, _largest_sample(count), self.seed), rough)[0]
        if not self.is_orthogonal:
            memory.clear()
        found, earlier = descend(found, single, final, self.is_orthogonal), found
        if self.tol is None and found.n_iter > earlier.n_iter + _NEWTON_STEPS:
            # Dependent sources make plateaus, on which a small gradient does not mean a near minimum.
            found = descend(found, single, FINEST_IN_SINGLE, self.is_orthogonal)
        elif self.tol and self.tol < final:
            found = descend(found, white, self.tol, self.is_orthogonal)
        return found

    def _leap(self, objective: Objective, matrix: Array) -> Found:
        """FastICA's long steps pass over the poor local minima that a descent from the start would end in."""
        place, n_iter, cosine = Unmixing(objective, matrix), 0, 0.0
        while cosine < _SETTLED and n_iter < min(_MOST_LEAPS, self.max_iter // 4):
            turn = objective.rows.workers.decide(place.fixed_point_turn())
            place, n_iter, cosine = (
                Unmixing(objective, turn @ place.matrix),
                n_iter + 1,
                turn.diagonal().min(),
            )
        return Found(place.matrix, objective.contrasts, np.inf, n_iter, place)

    def stability(self, white: Rows, matrix: Array, n_restarts: int) -> Array:
        """Each source's mean squared correlation with its match in fits from other starts to half the rows.

        On the same rows, every start would agree even on Gaussian sources, which only chance has shaped.
        """
        size, total = max(2, min(white.shape[0] // 2, _largest_sample(len(matrix)))), np.zeros(len(matrix))
        for seed in range(self.seed + 1, self.seed + 1 + n_restarts):
            search = replace(self, seed=seed, tol=USUAL_TOL, max_iter=min(self.max_iter, 500))
            other = search.run(white.sample(size, seed), is_sample=True).matrix
            likeness = (unit_rows(matrix) @ unit_rows(other).T) ** 2
            total += likeness[linear_sum_assignment(likeness, maximize=True)]
        return total / n_restarts


def _largest_sample(count: int) -> int:
    return min(2**19, 2**24 // count)


def _sample_sizes(n_rows: int, count: int) -> list[int]:
    """The first is enough to tell the sources apart. Few rows are their own sample."""
    sizes: list[int] = []
    size = max(4096, 128 * count)
    while 2 * size <= n_rows and (size <= _largest_sample(count) or not sizes):
        sizes.append(size)
        size *= _GROWTH
    return sizes or [n_rows]


def _with_skewness(found: Found, sample: Rows, n_rows: int) -> tuple[Found, bool]:
    """The fit with other contrasts, if skewness would find some source far better than log cosh does.

    The flag says whether log cosh sees some source poorly.
    """
    even, odd = evidence(sample, found.matrix, [log_cosh, skewness])
    is_skewed = np.array([contrast is skewness for contrast in found.contrasts])
    # Up to the number of sources is what a search finds in Gaussian noise.
    is_poor = ~is_skewed & ((even - 6 * len(even)) * n_rows / sample.shape[0] < _POOR_EVIDENCE)
    if not (is_better := is_poor & (odd > np.maximum(4 * even, 15))).any():
        return found, bool(is_poor.any())
    order = np.argsort(is_skewed := is_skewed | is_better, kind="stable")
    contrasts = [skewness if flag else log_cosh for flag in is_skewed[order]]
    return replace(found, matrix=found.matrix[order], contrasts=contrasts), True
