"""K-SVD: codes by matching pursuit, then a rank-one fit of each atom and its codes (Aharon et al. 2006).

The approximate update is one power step towards that fit (Rubinstein, Zibulevsky and Elad 2008).
"""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from lowdim.core.batches import Batches
from lowdim.core.clock import now
from lowdim.core.course import described
from lowdim.core.devices import choose_device
from lowdim.core.interrupts import is_interrupted
from lowdim.core.progress import Progress, Verbose
from lowdim.core.rows import Block, Rows
from lowdim.core.schedule import Plan
from lowdim.core.settings import check_choice, check_count, check_number, generator_for, seed_from
from lowdim.core.sources import MatrixSource, dense
from lowdim.core.threads import own_threads
from lowdim.core.types import Array, Matrix
from lowdim.dictionary.atoms import AtomSet
from lowdim.dictionary.base import DictionaryModel, in_units_of
from lowdim.dictionary.gaps import column_spreads
from lowdim.dictionary.losses import Loss
from lowdim.dictionary.online import BATCH_ROWS, Learner
from lowdim.dictionary.penalty import Penalty, default_count
from lowdim.solvers.coding.coder import Coder
from lowdim.solvers.compiling import compiled
from lowdim.solvers.moments import typical_size
from lowdim.solvers.shrinking import unit_rows

_SAMPLE_CELLS = 2**24
_MOST_POWER_STEPS = 500
_MOST_NONZEROS = 32  # by default, since a code costs their square
_N_SPLITS_TRIED = 16
_BOLDNESS = 8  # the few rows that are looked at show only part of the gain


def improve(
    rows: Rows,
    atoms: Array,
    make_coder: Callable[[Array], Coder],
    n_iter: int,
    *,
    exact: bool = False,
    seed: int = 0,
    goes_on: Callable[[float], bool] = lambda error: True,
) -> Array:
    """The atoms after `n_iter` iterations, or once `goes_on`, told the mean squared error, says no.

    Rows past a memory limit are sampled afresh for each iteration.
    """
    atoms, generator = unit_rows(np.array(atoms, rows.dtype, order="C")), generator_for(seed)
    size = max(_SAMPLE_CELLS // rows.shape[1], 8 * len(atoms))
    if rows.shape[0] <= size and (not isinstance(rows.source, MatrixSource) or rows.workers.size > 1):
        rows = Rows.of(dense(rows.take(np.arange(rows.shape[0])).matrix()))
    with own_threads():
        for done in range(n_iter):
            sample = rows if rows.shape[0] <= size else rows.sample(size, seed + done)
            codes, residuals = _explain(sample, atoms, make_coder(atoms))
            gaps = np.isnan(residuals)
            observed = (~gaps if gaps.any() else gaps[:0]).astype(atoms.dtype)
            residuals[gaps] = 0
            n_steps = _MOST_POWER_STEPS if exact else 1
            _update(atoms, residuals, observed, codes.indptr, codes.indices, codes.data, n_steps)
            uses = np.asarray(codes.power(2).sum(axis=0))
            renewed = AtomSet().renew(atoms, uses, residuals, generator)
            error = float(np.vecdot(residuals, residuals).mean(dtype=np.float64))
            if not rows.workers.decide(goes_on(error)):
                break
            if not len(renewed) and 3 < done < n_iter - 5:  # a new atom needs time to settle
                _split(atoms, uses, codes, residuals)
    return rows.workers.decide(atoms)


def _split(atoms: Array, uses: Array, codes: Matrix, residuals: Array) -> None:
    """Leave a local minimum in which one atom does the work of two, if another does next to none.

    The rows that such an atom fails have residuals along one line, which leads to the second atom.
    """
    squares = np.vecdot(residuals, residuals)
    worst = np.argsort(-squares)[: 4 * _N_SPLITS_TRIED * (1 + len(residuals) // len(atoms) // 16)]
    along = (unit_rows(residuals[worst[:_N_SPLITS_TRIED]]) @ residuals[worst].T) ** 2
    gains = (along * (along > squares[worst] / 2)).sum(axis=1)
    overlaps = (atoms @ atoms.T - np.eye(len(atoms), dtype=atoms.dtype)) ** 2
    costs = uses * (1 - overlaps.max(axis=1))
    if _BOLDNESS * gains.max() > costs.min():
        row = worst[gains.argmax()]
        code = codes[[row]].toarray()[0]
        main = np.abs(code).argmax()
        atoms[costs.argmin()] = unit_rows((residuals[row] + code[main] * atoms[main])[None])


def _explain(rows: Rows, atoms: Array, coder: Coder) -> tuple[Matrix, Array]:
    residuals = np.empty(rows.shape, atoms.dtype)

    def explain(block: Block) -> Matrix:
        codes = coder(values := dense(block.values))
        np.subtract(values, codes @ atoms, out=residuals[block.span])
        return codes

    return sparse.csc_array(rows.apply(explain, max(256, 2**19 // len(atoms))), dtype=atoms.dtype), residuals


@compiled
def _update(
    atoms: Array, residuals: Array, observed: Array, starts: Array, users: Array, codes: Array, n_steps: int
) -> None:
    """Refit each atom and its codes, given as CSC. `observed` has no rows if no cell is missing."""
    size, zero = atoms.shape[1], atoms.dtype.type(0)
    pull, weights, old = np.empty((3, size), atoms.dtype)
    for index in range(len(atoms)):
        atom = atoms[index]
        for _ in range(n_steps):
            pull[:], weights[:], total = 0, 0, zero
            for entry in range(starts[index], starts[index + 1]):
                code, residual = codes[entry], residuals[users[entry]]
                total += code * code
                for j in range(size):
                    pull[j] += code * residual[j]
                if len(observed):
                    for j in range(size):
                        weights[j] += code * code * observed[users[entry], j]
            if total == 0:
                break
            length = overlap = change = zero
            for j in range(size):
                # A cell that few of the users observe moves only a little.
                old[j] = atom[j]
                atom[j] += pull[j] / (max(weights[j], total / 20) if len(observed) else total)
                length += atom[j] * atom[j]
            for j in range(size):
                atom[j] /= np.sqrt(length)
                overlap, change = overlap + atom[j] * old[j], change + (atom[j] - old[j]) ** 2

            for entry in range(starts[index], starts[index + 1]):
                code, residual, new = codes[entry], residuals[users[entry]], zero
                if len(observed):
                    seen, square = observed[users[entry]], zero
                    for j in range(size):
                        new += atom[j] * (residual[j] + code * old[j] * seen[j])
                        square += atom[j] * atom[j] * seen[j]
                    new = new / square if square > 1e-4 else zero
                    for j in range(size):
                        residual[j] += (code * old[j] - new * atom[j]) * seen[j]
                else:
                    for j in range(size):
                        new += atom[j] * residual[j]
                    new += code * overlap
                    for j in range(size):
                        residual[j] += code * old[j] - new * atom[j]
                codes[entry] = new
            if change < 1e-12:
                break


@dataclass(eq=False, repr=False)
class _Settings:
    n_components: int | None = None
    _: KW_ONLY
    n_nonzero_coefs: int | None = None
    max_error: float | None = None
    update: str = "approximate"
    max_iter: int = 80
    max_time: float | None = None
    tol: float = 1e-3
    dict_init: Any = None
    sparse_output: bool = False
    random_state: Any = 0
    device: str = "auto"
    verbose: Verbose = "auto"


class KSVD(_Settings, DictionaryModel):
    """A dictionary in which each row takes a set number of atoms, or as many as an error target needs.

    Parameters
    ----------
    n_components : int or None
        The number of atoms. None is the number of columns, up to 1,024, or fewer for few rows.
    n_nonzero_coefs, max_error : number or None
        Coding stops at this many atoms, or at this squared error per row. With neither, it takes a tenth
        of the columns, up to 32.
    update : "approximate" or "exact"
        One power step for each atom, or its whole rank-one fit.
    max_iter, max_time : number or None
        The fit ends sooner once ten iterations lower the error by less than the share `tol`.
    dict_init : array or None
        The atoms to start from. None takes those of a short online fit under the lasso.
    sparse_output : bool
        Give codes as CSR.
    random_state, device, verbose
        As for every estimator.

    Attributes
    ----------
    components_ : array
        The atoms, as rows of length 1.
    error_, n_iter_
        The mean squared error per row after each iteration, and their number.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(300, 1)) * np.tile([[1, 0], [0, 1], [1, 1]], (100, 1))
    >>> round(KSVD(3, n_nonzero_coefs=1).fit(X).variance_explained(X), 6)
    1.0
    """

    def _fit(self, rows: Rows) -> None:
        seconds = math.inf if self.max_time is None else check_number("max_time", self.max_time)
        deadline, rows = now() + seconds, rows.numeric_view()
        check_choice("update", self.update, ("approximate", "exact"))
        max_iter, tol = check_count("max_iter", self.max_iter), check_number("tol", self.tol, zero=True)
        self.penalty_, seed = self._penalty(rows.shape[1]), rows.workers.decide(seed_from(self.random_state))
        self.mean_, sample = self._mean_of(rows), self._sample(rows, seed)
        self.spreads_ = column_spreads(sample, self.mean_)
        unit, generator = typical_size(sample), generator_for(seed)
        atoms, errors = self._start(rows, rows.shape[0], None, AtomSet(), generator), []
        penalty = replace(self.penalty_, error=self.penalty_.error / unit / unit)
        loss, device = Loss.suited_to(sample / unit), choose_device(self.device, 0)
        learner = Learner(atoms.astype(loss.dtype), loss, penalty, AtomSet(), generator, device, rows.workers)
        learner.settings = f"{described(self)} {rows.shape} {seed}"
        if self.max_time is not None:
            deadline += learner.load_kernels()

        with Progress("K-SVD", self.verbose if rows.workers.is_first else False) as progress:

            def goes_on(error: float) -> bool:
                errors.append(error * unit * unit)
                progress.update(len(errors) / max_iter, f"error {errors[-1]:.4g}")
                # At an error target, progress shows in the number of atoms instead.
                gains = len(errors) <= 10 or min(errors[-10:]) < (1 - tol) * min(errors[:-10])
                times.append(now())
                has_time = times[-1] + (times[-1] - times[-2]) < deadline and not is_interrupted()
                return (gains or bool(penalty.error)) and has_time

            if self.dict_init is None:
                batches = Batches(in_units_of(rows, unit, loss.dtype), min(BATCH_ROWS, rows.shape[0]), seed)
                n_steps = min(120, max_iter * min(5, 2 * rows.shape[0] // batches.size))
                plan = Plan(n_steps, self.max_time and deadline - 0.7 * seconds, rows.workers)
                learner.warm_up(batches, plan, progress.update)
                atoms = learner.atoms
            times = [now()]
            atoms = improve(
                in_units_of(rows, unit, rows.dtype),
                atoms,
                lambda atoms: penalty.coder(atoms, rows.dtype, device),
                max_iter if rows.workers.decide(times[0] < deadline and not is_interrupted()) else 0,
                exact=self.update == "exact",
                seed=seed,
                goes_on=goes_on,
            )
        self.components_, self.error_, self.n_iter_ = unit_rows(atoms.astype(np.float64)), errors, len(errors)

    def _penalty(self, n_columns: int) -> Penalty:
        error = 0.0 if self.max_error is None else check_number("max_error", self.max_error)
        if self.n_nonzero_coefs is None and not error:
            return Penalty(count=min(default_count(n_columns), _MOST_NONZEROS))
        return Penalty(count=self.n_nonzero_coefs, error=error)
