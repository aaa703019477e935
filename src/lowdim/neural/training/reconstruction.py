"""The task of reconstructing rows, for the trainer."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.neural.assembly import Coder
from lowdim.neural.parts.bottlenecks import Moment
from lowdim.neural.parts.corruption import Corruption
from lowdim.neural.training.descent import Descent
from lowdim.neural.training.optimiser import AdamW

_CHECK_CELLS = 2**19
_LEAST_RANDOM_CHECKS = 1000  # rows, so that one draw of noise does not decide which weights are best
_JITTER = 0.3  # of each code's spread
_MOST_INVENTED = 0.5
_STEPS_PER_INVENTION, _ROWS_PER_INVENTION = 8, 512  # at the most: a few rows cost as much as these do


@dataclass(frozen=True)
class Material:
    """The rows of a fit, and how they reach the network."""

    rows: Rows
    held: Rows
    inputs_of: Callable[[Matrix], Array]  # of rows in the numeric view
    has_gaps: bool
    seed: int
    corruption: Corruption | None = None
    may_invent: bool = False


class Check(NamedTuple):
    inputs: Tensor
    values: Matrix  # as stored
    view: Tensor


class Reconstruction(Descent):
    """A batch holds the encoder's inputs and then the likelihood's targets, side by side.

    The validation error is the held-out squared error per row in the numeric view, whatever the
    likelihood, so that it compares directly with that of PCA.

    Against overfitting, part of each batch may be replaced by rows that the decoder invents from jittered
    codes, which fill the space between the real ones. The share grows as the held-out rows fall behind
    a sample of the training rows.
    """

    rows_per_check = 4096

    def __init__(self, coder: Coder, material: Material, optimiser: AdamW) -> None:
        super().__init__(coder, optimiser, material.seed)
        self._coder, self._material, self._likelihood = coder, material, coder.likelihood
        self._columns, self._dtype = coder.likelihood.columns, material.held.dtype
        held = material.held
        n_repeats = -(-_LEAST_RANDOM_CHECKS // held.shape[0]) if self._has_random_checks else 1
        if n_repeats > 1 and n_repeats * held.shape[0] * held.shape[1] < 2**22:
            held = held.take(np.arange(held.shape[0]).repeat(n_repeats))
        self.n_checked, self._held = held.shape[0], self._checks(held)
        self._trained: list[Check] = []
        if material.may_invent:
            self._trained = self._checks(material.rows.sample(max(held.shape[0] // 2, 200), material.seed))
        self._first_errors: Array | None = None
        self._invented_share, self._invented = 0.0, np.empty((0, 0))

    @property
    def is_random(self) -> bool:
        return self._material.corruption is not None

    @property
    def _has_random_checks(self) -> bool:
        return self.is_random

    def _checks(self, rows: Rows) -> list[Check]:
        size = min(max(16, _CHECK_CELLS // len(self._columns.mean)), self.rows_per_check)
        checks, generator = [], np.random.default_rng((self._material.seed, 0, 0))
        for block in rows.blocks(size):
            values = self._drawn(block.values.astype(self._dtype, copy=False), generator)
            view = torch.tensor(dense(self._columns.layout.numeric_view(values)), device=self._device)
            checks.append(Check(self._tensor(self._inputs(values, generator)), values, view))
        return checks

    def _drawn(self, values: Matrix, generator: np.random.Generator) -> Matrix:
        """The rows to be reconstructed on this visit."""
        return values

    def _inputs(self, values: Matrix, generator: np.random.Generator) -> Array:
        view = self._columns.layout.numeric_view(values)
        if self._material.corruption is not None:
            view = self._material.corruption(dense(view), self._columns, generator)
        return self._material.inputs_of(view)

    def prepare(self, values: Matrix) -> Array:
        values = self._drawn(values.astype(self._dtype, copy=False), self._generator)
        parts = [self._inputs(values, self._generator), self._likelihood.targets(dense(values))]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _loss(self, batch: Array, done: float) -> Tensor:
        n_inputs, rows = self._coder.n_inputs, self._tensor(batch)
        if (count := int(self._invented_share * len(batch))) > 1:
            if len(self._invented) < count:
                n_steps = int(np.clip(_ROWS_PER_INVENTION // count, 1, _STEPS_PER_INVENTION))
                self._invented = self._invent(rows[torch.arange(n_steps * count) % len(rows), :n_inputs])
            rows[:count], self._invented = self._tensor(self._invented[:count]), self._invented[count:]
        return self._objective(rows[:, :n_inputs], rows[:, n_inputs:], done, self._generator)

    def _objective(
        self, inputs: Tensor, targets: Tensor, done: float, generator: np.random.Generator
    ) -> Tensor:
        return self._coder.loss(inputs, lambda codes: self._misfit(codes, targets), Moment(done, generator))

    def _misfit(self, codes: Any, targets: Tensor) -> Tensor:
        outputs = self._coder.decode(codes)
        if len(outputs) > len(targets):  # several codes were drawn for each row
            targets = targets.repeat(len(outputs) // len(targets), 1)
        return self._likelihood.loss(outputs, targets, self._material.has_gaps)

    @torch.no_grad()
    def _invent(self, inputs: Tensor) -> Array:
        codes = self._coder.codes(inputs)
        codes += _JITTER * codes.std(dim=0) * self._tensor(self._generator.standard_normal(codes.shape))
        with np.errstate(all="ignore"):  # the trainer deals with a diverged network
            return self.prepare(self._columns.layout.likeliest(self._view_from(codes).cpu().numpy()))

    def _view_from(self, codes: Any) -> Tensor:
        outputs = self._coder.decode(codes)
        return self._likelihood.expected(outputs if self._dtype == np.float32 else outputs.double())

    def _checked_codes(self, inputs: Tensor) -> Any:
        return self._coder.codes(inputs)

    def _squares(self, checks: list[Check]) -> Iterator[Tensor]:
        """The squared error in each cell, in units that float32 can square."""
        for inputs, _, view in checks:
            with self._checking():
                gaps = (self._view_from(self._checked_codes(inputs)) - view).div_(self._columns.unit)
            yield (gaps.masked_fill_(view.isnan(), 0) if self._material.has_gaps else gaps).square_()

    def _errors(self, checks: list[Check]) -> Array:
        errors = torch.cat([squares.sum(dim=1) for squares in self._squares(checks)])
        return np.asarray(errors.cpu().double().numpy() * self._columns.unit**2)

    def held_out_errors(self) -> Array:
        """The squared error of each held-out row."""
        return self._errors(self._held)

    def residuals(self) -> Array:
        """The root mean square error in each column of the held-out rows."""
        totals: Any = sum(squares.sum(dim=0, dtype=torch.float64) for squares in self._squares(self._held))
        counts: Any = sum((~check.view.isnan()).sum(dim=0) for check in self._held)
        return np.asarray((totals / counts.clamp(min=1)).sqrt().cpu().numpy() * self._columns.unit)

    def _validation_error(self) -> float:
        error = float(self.held_out_errors().mean())
        if self._trained:
            errors = np.array([error, self._errors(self._trained).mean()])
            self._first_errors = errors if self._first_errors is None else self._first_errors
            with np.errstate(all="ignore"):
                held_gain, trained_gain = np.log(self._first_errors / errors)
            kept = held_gain / trained_gain if 0.01 < trained_gain < math.inf else 1
            self._invented_share = _MOST_INVENTED * float(np.nan_to_num((0.9 - kept) / 0.15).clip(0, 1))
        return error

    def has_diverged(self, error: float, first_error: float) -> bool:
        return not error < max(4 * len(self._columns.mean) * self._columns.unit**2, 2 * first_error)
