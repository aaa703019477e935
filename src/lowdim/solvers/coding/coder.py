"""Coders: a dictionary made ready for one way of finding codes, a block of rows at a time."""

import copy
import warnings
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.solvers.coding.accelerated import TILE, accelerated, accelerated_scratch
from lowdim.solvers.coding.gram import padded, shared_gram
from lowdim.solvers.coding.lasso import lasso, lasso_scratch
from lowdim.solvers.coding.pursuit import pursuit, pursuit_scratch
from lowdim.solvers.coding.signals import Signals, unit_signals
from lowdim.solvers.proximal import Forest
from lowdim.solvers.shrinking import lengths_of

MOST_ITERATIONS = 20_000
_MOST_ACTIVE = 1024
_HIGHEST_COST = 1e30  # which bars an atom as surely as any higher one, and fits in float32


class Codes(NamedTuple):
    """The non-zeros of one signal after another, and the signals that a finer solver should take over."""

    values: Array
    atoms: Array
    counts: Array
    doubts: Array


class Coder(ABC):
    """Turns rows, in which NaN is a missing cell, into codes. Any number of threads may call one."""

    _most_rows, _most_cells = 1024, 2**22  # at once

    def __init__(self, atoms: Array, units: Array, dtype: Any, error: float = 0.0) -> None:
        """The solver sees each atom divided by its entry of `units`, and no signal that is within `error`."""
        self.shape, self._error = atoms.shape, error
        self._units = np.where(units > 0, units, units.max() or 1.0)
        self._given = atoms.copy()
        self._set_precision(dtype)
        self.rows_at_once = max(1, min(self._most_rows, self._most_cells // max(atoms.shape)))

    def _set_precision(self, dtype: Any) -> None:
        self.dtype, self._epsilon = np.dtype(dtype), float(np.finfo(dtype).eps)
        self._atoms = np.divide(self._given, self._units[:, None], out=np.empty(self.shape, dtype))

    @abstractmethod
    def _solve(self, signals: Signals) -> Codes: ...

    @cached_property
    def _finer(self) -> Coder | None:
        """What takes over the signals that this coder has doubts about."""
        return None

    def __call__(self, signals: Matrix) -> Matrix:
        """The codes, as CSR. If any cell is infinite, every code holds a NaN."""
        n_rows = signals.shape[0]
        values, atoms = [np.empty(0, self.dtype)], [np.empty(0, np.int32)]
        counts, doubts = np.zeros(n_rows + 1, np.int32), np.zeros(n_rows, np.bool_)
        for start in range(0, n_rows, self.rows_at_once):
            block = np.ascontiguousarray(dense(signals[start : start + self.rows_at_once]), self.dtype)
            unit = unit_signals(block, self._error)
            if unit is None:
                entries = np.full(n_rows, np.nan, self.dtype), np.zeros(n_rows, int), np.arange(n_rows + 1)
                return sparse.csr_array(entries, shape=(n_rows, self.shape[0]))
            if len(unit.rows):
                found = self._solve(unit)
                counts[start + 1 + unit.rows], doubts[start + unit.rows] = found.counts, found.doubts
                scales = unit.lengths.repeat(found.counts)
                atoms.append(found.atoms[: len(scales)].astype(np.int32))
                scales /= self._units.take(atoms[-1])
                with np.errstate(over="ignore"):  # callers check the codes
                    values.append((found.values[: len(scales)] * scales).astype(self.dtype))
        starts = counts.cumsum(dtype=np.int32 if sum(map(len, atoms)) < 2**31 else np.int64)
        codes = sparse.csr_array(
            (np.concatenate(values), np.concatenate(atoms), starts), (n_rows, self.shape[0])
        )
        if not doubts.any() or self._finer is None:
            return codes
        order = np.where(doubts, n_rows - 1 + doubts.cumsum(), np.arange(n_rows))
        with np.errstate(over="ignore"):
            redone = self._finer(signals[np.flatnonzero(doubts)]).astype(self.dtype)
        return sparse.vstack([codes, redone], format="csr")[order]

    def _costs(self, penalty: float, ridge: float) -> tuple[float, Array, Array]:
        """The penalty on the longest atom, every atom's as a multiple of that, and their ridges."""
        longest = self._units.max()
        with np.errstate(over="ignore"):
            rates, ridges = longest / self._units, ridge / self._units / self._units
        return penalty / longest, np.minimum(rates, _HIGHEST_COST), np.minimum(ridges, _HIGHEST_COST)

    def _relative(self, penalty: float, signals: Signals) -> Array:
        """The penalty for each signal of length 1, up to a size at which any code is zero."""
        with np.errstate(over="ignore"):
            return np.asarray(np.minimum(penalty / signals.lengths, 2.0 * self.shape[0]))


class _OnGram(Coder):
    """Works from products of atoms, which square the condition number: hard signals get float64."""

    def __init__(self, atoms: Array, dtype: Any, most: int, error: float = 0.0) -> None:
        super().__init__(atoms, lengths_of(atoms), dtype, error)
        self._most = most

    def _set_precision(self, dtype: Any) -> None:
        super()._set_precision(dtype)
        # Rounding is taken to leave up to this much of the squared length of an atom that others explain.
        self._blur = max(64 * self._epsilon, 1e-12)
        self._columns = padded(self._atoms.T, self.dtype)
        self._gram = shared_gram(self._atoms, self._columns)
        self._squares = padded(np.einsum("ij,ij->i", self._atoms, self._atoms)[None], self.dtype)

    @cached_property
    def _finer(self) -> Coder | None:
        return self._in_float64(is_bounded=False) if self.dtype == np.float32 else None

    def _in_float64(self, is_bounded: bool) -> Coder:
        finer = copy.copy(self)
        vars(finer).pop("_finer", None)
        finer._set_precision(np.float64)
        if not is_bounded:  # by a penalty: finer differences of atoms need codes that float32 cannot hold
            finer._blur = 1e-9
        return finer

    def _problem(self, signals: Signals) -> tuple[Array, ...]:
        observed, squares = signals.observed, self._squares
        if len(observed):
            squares = observed.astype(self.dtype) @ self._columns**2
        elif not len(self._gram):
            observed = np.ones(signals.values.shape, np.bool_)
            squares = squares.repeat(len(observed), axis=0)
        return self._gram, self._columns, signals.values @ self._columns, squares, observed

    def _room(self, signals: Signals) -> Codes:
        n = len(signals.rows)
        return Codes(
            np.empty(n * self._most),
            np.empty(n * self._most, np.int32),
            np.empty(n, np.int32),
            np.empty(n, np.bool_),
        )

    def _by_active_set(
        self, signals: Signals, penalty: float, ridge: float, positive: bool, gains: Array
    ) -> Codes:
        problem, codes = self._problem(signals), self._room(signals)
        penalty, rates, ridges = self._costs(penalty, ridge)
        costs = self._relative(penalty, signals), padded(rates[None], self.dtype), ridges
        scratch = lasso_scratch(self._columns, self._most, has_own_rows=len(problem[-1]) > 0)
        lasso(problem, costs, positive, gains, self._most, self._blur, self._epsilon, scratch, tuple(codes))
        return codes


class Pursuit(_OnGram):
    """Adds atoms until there are `count`, or the squared error is at most `error`.

    For a signal with gaps, `error` shrinks with the share of its cells that are observed.
    """

    def __init__(
        self, atoms: Array, dtype: Any, count: int | None = None, error: float = 0.0, positive: bool = False
    ) -> None:
        super().__init__(atoms, dtype, int(min(count or len(atoms), *atoms.shape)), error)
        self._positive = positive

    def _solve(self, signals: Signals) -> Codes:
        gains = signals.gains if self._error else signals.gains + 1  # rounding must not end the search
        if self._positive:
            return self._by_active_set(signals, 0.0, 0.0, True, gains)
        codes, scratch = self._room(signals), pursuit_scratch(self._columns, self._most)
        pursuit(self._problem(signals), gains, self._blur, self._epsilon, scratch, tuple(codes))
        return codes


class Lasso(_OnGram):
    """Minimises |x - z D|^2 / 2 + penalty |z|_1 + ridge |z|^2 / 2, over z >= 0 if `positive`."""

    def __init__(
        self, atoms: Array, dtype: Any, penalty: float, ridge: float = 0.0, positive: bool = False
    ) -> None:
        needed = len(atoms) if ridge else min(atoms.shape)
        super().__init__(atoms, dtype, min(needed, _MOST_ACTIVE, max(2 * atoms.shape[1], 256)))
        self._may_fill = self._most < needed  # proximal steps then take over, and are faster too
        self._penalty = float(penalty), float(ridge), bool(positive)

    def _solve(self, signals: Signals) -> Codes:
        codes = self._by_active_set(signals, *self._penalty, np.empty(0))
        if self.dtype == np.float64:  # proximal steps have more room, but no more digits
            codes.doubts[:] = self._may_fill & (codes.counts == self._most)
        return codes

    @cached_property
    def _finer(self) -> Coder:
        if self.dtype == np.float32:
            return self._in_float64(is_bounded=any(self._penalty[:2]))
        return Proximal(self._given, self.dtype, None, *self._penalty)


class Proximal(Coder):
    """`Lasso` with a forest's norm in place of the L1 norm, to a tolerance."""

    def __init__(
        self,
        atoms: Array,
        dtype: Any,
        forest: Forest | None,
        penalty: float,
        ridge: float = 0.0,
        positive: bool = False,
        most_iterations: int = MOST_ITERATIONS,
    ) -> None:
        self._forest = forest = forest or Forest.of(np.arange(len(atoms)), np.full(len(atoms), -1))
        super().__init__(atoms, forest.largest_in_tree(lengths_of(atoms)), dtype)
        self._penalty, rates, ridges = self._costs(penalty, ridge)
        node_rates = np.empty(len(forest.parents), dtype)
        node_rates[forest.nodes] = rates
        self._forest_arrays = forest.nodes, forest.parents, node_rates, ridges.astype(dtype)
        self._positive = bool(positive)
        narrow = self._atoms if len(atoms) <= atoms.shape[1] else self._atoms.T
        curvature = float(np.linalg.eigvalsh(narrow @ narrow.T)[-1])
        # The residual is relative to the penalty, and the objective is off by about its square.
        tolerance = 5e-3 if self.dtype == np.float32 else 1e-7
        self._limits = 1 / (1.001 * curvature or 1), tolerance, self._epsilon, most_iterations

    @cached_property
    def _dictionary(self) -> tuple[Array, Array]:
        atoms = np.pad(self._atoms, [(0, -size % TILE) for size in self.shape])
        return atoms, atoms.T.copy()

    def _iterate(self, signals: Signals, penalties: Array) -> tuple[Codes, Array]:
        """The codes, and their residuals over the tolerance."""
        codes, misses = np.empty((len(penalties), self.shape[0]), self.dtype), np.empty(len(penalties))
        scratch = accelerated_scratch(self._dictionary[0], len(self._forest.parents))
        problem = (
            self._dictionary,
            self._forest_arrays,
            signals.values,
            signals.observed,
            penalties,
            self._positive,
        )
        accelerated(*problem, self._limits, scratch, codes, misses)
        is_used = codes != 0
        return Codes(codes[is_used], is_used.nonzero()[1], is_used.sum(axis=1), misses > 1), misses

    def _solve(self, signals: Signals) -> Codes:
        codes, misses = self._iterate(signals, self._relative(self._penalty, signals))
        if codes.doubts.any():
            warnings.warn(
                f"After {self._limits[-1]:,} iterations some codes are up to {misses.max():.2g} times the "
                "tolerance from optimal. Raise alpha or max_iter, or give the atoms equal lengths.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return codes
