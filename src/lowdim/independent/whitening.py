"""Whitening that finds the rank, whatever units the columns are in."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lowdim.core.errors import counted, note
from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.linear.pca import PCA
from lowdim.linear.projection import Projection

_GAP_BETWEEN_UNITS = 30
_PRINTED_ROUNDING = 1e-11  # the share of the variance that writing six digits leaves in an empty direction
_WHOLE_ROUNDING = 0.4  # the variance that cutting to whole numbers leaves there


@dataclass(frozen=True)
class Whitening:
    """codes = (x - mean) @ matrix.T are uncorrelated with unit variance, and x = codes @ inverse + mean."""

    mean: Array
    matrix: Array
    inverse: Array
    variances: Array  # that each direction holds, in the data's units
    total_variance: float

    @cached_property
    def _projection(self) -> Projection:
        return Projection.oblique(self.mean, self.matrix, self.inverse, np.ones(len(self.matrix)))

    def apply(self, values: Matrix) -> Array:
        return self._projection.encode(values.astype(np.result_type(values.dtype, np.float32), copy=False))

    def note_if_short_of(self, asked: int | None) -> None:
        if asked and len(self.matrix) < asked:
            note(f"The data varies in only {counted(len(self.matrix), 'direction')}, not {asked:,}.")


def whitening_of(
    rows: Rows, n_components: int | None, *, device: Any = "auto", seed: int = 0, in_double: bool = False
) -> Whitening:
    """Onto the leading principal axes: `n_components` of them, or as many as stand above rounding."""
    most = max(1, min(rows.shape[0] - 1, rows.shape[1]))
    pca = PCA(min(n_components or most, most), whiten=True, device=device, random_state=seed, verbose=False)
    pca.fit(rows.mapped(lambda values: values.astype(np.float64)) if in_double else rows)
    mean, variances = pca.mean_, pca.var_
    units = _units(mean, variances, rows)
    if (units != 1).any():
        pca.fit(rows.mapped(lambda values: (dense(values) - mean) / units))
    assert pca.code_scales_ is not None

    axes, along = pca.components_, pca.explained_variance_
    made_of = axes**2 @ pca.var_
    stored = np.finfo(rows.dtype if rows.source.dtype.kind == "f" else np.float64).eps
    is_real = (pca.code_scales_ > 0) & (along > _PRINTED_ROUNDING * made_of)
    is_real &= along > axes**2 @ (stored * mean / units / 2) ** 2
    if rows.source.dtype.kind in "iu":
        is_real &= along > np.minimum(_WHOLE_ROUNDING * (axes**2 @ units**-2), 1e-3 * made_of)
    is_real[0] = True

    share = 1 - 1 / rows.shape[0]
    deviations = np.sqrt(share * along[is_real])[:, None]
    matrix, inverse = axes[is_real] / deviations / units, axes[is_real] * deviations * units
    return Whitening(mean, matrix, inverse, (inverse**2).sum(axis=1), share * float(variances.sum()))


def _units(mean: Array, variances: Array, rows: Rows) -> Array:
    """Each column's deviation if they fall into groups as far apart as volts and microvolts, or else ones."""
    deviations = np.sqrt(variances)
    varies = deviations > 4 * np.finfo(rows.dtype).eps * np.abs(mean)
    ordered = np.sort(deviations[varies])
    if (ordered[1:] > _GAP_BETWEEN_UNITS * ordered[:-1]).any():
        return np.where(varies, deviations, np.maximum(np.abs(mean), 1))
    return np.ones(len(mean))
