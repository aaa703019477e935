"""Finding principal components: from complete rows, and from a running sketch."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lowdim.core.devices import choose_device
from lowdim.core.progress import Progress
from lowdim.core.rows import Rows
from lowdim.core.settings import check_number
from lowdim.core.types import Array
from lowdim.linear.sizes import Size
from lowdim.linear.sketch import Deferred, Sketch, Tally
from lowdim.solvers.krylov import Report, strictest_tol
from lowdim.solvers.moments import Moments, density, measure
from lowdim.solvers.operators import DOUBLE, Operator
from lowdim.solvers.spectrum import Method, Spectrum, choose_method, leading_spectrum

# scikit-learn's names for its solvers, and the route that each asks for.
METHODS: dict[str, Method] = {
    "auto": "auto",
    "full": "gram",
    "covariance_eigh": "gram",
    "arpack": "krylov",
    "randomized": "krylov",
}
_DEFAULT_TOL = 1e-4


@dataclass(frozen=True)
class Solver:
    """The settings of the eigensolver, and the two steps that use them."""

    method: Method
    tol: float
    seed: int
    device: object
    report: Report

    @classmethod
    def of(
        cls, name: str, tol: float, seed: int, device: object, progress: Progress, dtype: object = DOUBLE
    ) -> Self:
        default = strictest_tol(dtype) if name == "arpack" else _DEFAULT_TOL
        tol = check_number("tol", tol, zero=True, below=1) or default
        return cls(METHODS[name], max(tol, 1e-16), seed, device, progress.update)

    def measure(self, rows: Rows, count: int, *, centre: bool) -> Moments:
        n_rows, n_columns = rows.shape
        by_columns = n_rows >= n_columns
        with_gram = by_columns and choose_method(rows.shape, count, density(rows), self.method) == "gram"
        operations = n_rows * n_columns * min(*rows.shape, 16 * count + 400)
        device = choose_device(self.device, 0 if rows.source.is_sparse else operations)
        return measure(rows, centre=centre, with_gram=with_gram, device=device)

    def spectrum(self, operator: Operator, count: int) -> Spectrum:
        return leading_spectrum(
            operator, count, self.method, tol=self.tol, seed=self.seed, report=self.report
        )


@dataclass(frozen=True)
class Principal:
    """Sums of squares along the leading axes. There are fewer than `count` if the rank is lower."""

    tally: Tally
    count: int
    scatters: Array
    axes: Array
    scatter_left: float
    solver: str
    error: float = 0.0
    sketch: Sketch | Deferred | None = None


def padded(values: Array, count: int) -> Array:
    """The first `count` along the last axis, with zeros for those that a low rank leaves out."""
    result = np.zeros((*values.shape[:-1], count))
    result[..., : values.shape[-1]] = values[..., :count]
    return result


def of_rows(rows: Rows, size: Size, solver: Solver) -> Principal:
    moments = solver.measure(rows, size.first_guess(Tally.count_samples(rows), rows.shape[1]), centre=True)
    tally = Tally.of(rows, moments.mean, moments.scatter)
    return _of_moments(moments, tally, size, solver)


def of_sketch(sketch: Sketch, size: Size, solver: Solver) -> Principal:
    moments = measure(Rows.of(sketch.factor), centre=False, with_gram=False)
    found = _of_moments(moments, sketch.tally, size, replace(solver, method="gram"))
    return replace(found, sketch=sketch)


def _of_moments(moments: Moments, tally: Tally, size: Size, solver: Solver) -> Principal:
    wanted = size.first_guess(tally.n_samples, len(tally.mean))
    if not size.count and moments.matrix.has_gram:  # the size is best chosen from the whole spectrum
        solver = replace(solver, method="gram")
    while True:
        spectrum = solver.spectrum(moments.matrix, wanted)
        count, wanted = moments.matrix.workers.decide(size.choose(spectrum, wanted, tally))
        if not wanted:
            break
    scatters, axes = spectrum.values[:count], spectrum.leading_vectors(count)
    sketch: Sketch | Deferred | None = None if spectrum.gram is None else Deferred(tally, spectrum.gram)
    left = max(tally.scatter.sum() - scatters.sum(), 0)
    if spectrum.is_whole:  # adding up the other values avoids a difference that may cancel
        sketch, left = Sketch.of_spectrum(tally, spectrum), spectrum.values[count:].sum()
    return Principal(tally, count, scatters, axes, left, spectrum.method, spectrum.error, sketch)
