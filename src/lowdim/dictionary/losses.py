"""The loss |x - z D|_q^q / q. Below q = 2 it lets a few cells be far off, and coding takes ADMM."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from lowdim.core.devices import HOST, Device
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.dictionary.penalty import Penalty
from lowdim.dictionary.sums import Sums
from lowdim.solvers.moments import typical_size
from lowdim.solvers.shrinking import lengths_of, softened

SPREAD_ROWS = 512


@dataclass(frozen=True)
class Loss:
    power: float = 2.0
    width: float = 1.0  # half of a cell's usual spread, which sets only ADMM's pace

    @classmethod
    def suited_to(cls, sample: Array, power: float = 2.0) -> Self:
        sample = sample[is_informative(sample)]
        spread = _spread(sample) or typical_size(sample)
        if power < 2 and len(sizes := np.abs(sample[np.abs(sample) > 0])):
            spread = min(spread, 1.5 * float(np.median(sizes)))  # which wild cells do not sway
        return cls(float(power), spread / 2)

    @property
    def dtype(self) -> type[np.floating]:
        """What learning needs for cells of about size 1: a large offset takes more digits."""
        return np.float32 if self.width > 0.01 else np.float64

    def shrunk(self, values: Array) -> Array:
        """The proximal step: the r for which r + width (r / width)^(q - 1) is the value."""
        if self.power == 1:
            return softened(values, self.width)
        sizes, exponent = np.abs(values) / self.width, 1 / (self.power - 1)
        slopes = np.minimum(sizes, sizes ** (self.power - 1))  # from above, Newton's steps cannot overshoot
        for _ in range(6):
            lower = slopes ** (exponent - 1)
            slopes -= (lower * slopes + slopes - sizes) / (exponent * lower + 1)
        return np.asarray(values - np.copysign(self.width * slopes, values))


class Fitter:
    """Codes rows in a dictionary under a loss and a penalty."""

    def __init__(self, atoms: Array, dtype: Any, loss: Loss, penalty: Penalty, device: Device = HOST) -> None:
        self._atoms, self._loss, self._penalty = atoms.astype(dtype, copy=False), loss, penalty
        if (weight := loss.width ** (2 - loss.power)) != 1:
            penalty = replace(penalty, alpha=weight * penalty.alpha, ridge=weight * penalty.ridge)
        self._coder = penalty.coder(atoms, dtype, device)

    def codes(self, rows: Matrix) -> Matrix:
        return self._coder(rows) if self._loss.power == 2 else self._robust(dense(rows), 400)[0]

    def explain(self, rows: Array) -> tuple[Sums, Array]:
        """The sums for a step of learning, and the loss's slopes R, in the units of a residual."""
        sums, power = Sums(self._atoms), self._loss.power
        if power != 2:
            found, slopes = self._robust(rows, 12)
            sums.add_dense(found, slopes)
            codes, loss = sparse.csr_array(found), np.nansum(np.abs(rows - found @ self._atoms) ** power)
        else:
            slopes = sums.add_residuals(rows, codes := self._coder(rows), self._atoms)
            loss = np.vdot(slopes, slopes)
        sums.cost[:] = loss / power + self._penalty.value(codes)
        return sums, slopes

    def _robust(self, rows: Array, max_iter: int) -> tuple[Array, Array]:
        """Split x into z D and r, with the slopes as the dual variable. Each row stops on its own."""
        codes = np.zeros((len(rows), len(self._atoms)), self._atoms.dtype)
        if np.isinf(rows).any():
            return codes * np.nan, rows
        slopes, misfits = np.zeros_like(rows), np.nan_to_num(rows - rows.clip(*self._limits(rows)))
        live, least = np.arange(len(rows)), 1e-3 * self._loss.width * np.sqrt(rows.shape[1])
        for _ in range(min(max_iter, 30) if self._penalty.is_greedy else max_iter):
            # A greedy coder has no dual problem, so it is given the cleaned rows alone.
            carried = 0 if self._penalty.is_greedy else slopes[live]
            codes[live] = found = dense(self._coder(rows[live] - misfits[live] + carried))
            total = np.nan_to_num(rows[live] - found @ self._atoms) + carried
            shrunk = self._loss.shrunk(total)
            changes = lengths_of(shrunk - misfits[live]) + lengths_of(total - shrunk - slopes[live])
            misfits[live], slopes[live] = shrunk, total - shrunk
            if not len(live := live[changes > least]):
                break
        return codes, slopes

    def _limits(self, rows: Array) -> tuple[Array, Array]:
        """What a cell can be without counting as wild at the start."""
        middle = np.median(np.abs(np.nan_to_num(rows)), axis=1, keepdims=True)
        reach = 5 * np.maximum(middle, self._loss.width)
        return -reach, reach


def is_informative(rows: Array) -> Array:
    """False for a row of zeros and gaps, which says nothing of any atom."""
    return np.asarray((np.abs(rows) > 0).any(axis=1))


def _spread(rows: Array) -> float:
    """A cell's usual distance from its column's middle, which a few huge rows must not set."""
    if not len(rows := rows[:: 1 + len(rows) // SPREAD_ROWS]):
        return 0.0
    is_seen = ~np.isnan(rows)
    counts = is_seen.sum(axis=0)
    deviations = rows - np.sort(rows, axis=0)[counts // 2, np.arange(len(counts))]  # NaN sorts last
    if not np.any(deviations[is_seen]):
        return 0.0
    unit = typical_size(deviations)
    cells = np.where(is_seen, deviations / unit, 0)
    sizes = lengths_of(cells) / np.sqrt(is_seen.sum(axis=1))
    about_the_mean = 1 - np.sum(cells.sum(axis=0) ** 2 / np.maximum(counts, 1)) / counts.sum()
    return unit * float(min(np.sqrt(about_the_mean), 2 * np.median(sizes[sizes > 0])))
