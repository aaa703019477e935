"""The map between rows and their coordinates on some axes, in the rows' own precision."""

from typing import Any, Self

import numpy as np
from scipy import sparse

from lowdim.core.types import Array, Matrix
from lowdim.solvers.folding import minus_row, subtract_row
from lowdim.solvers.products import in_parts, multiply


class Projection:
    """codes = ((rows - mean) @ axes.T) * scales, and back.

    `spreads` are the codes' standard deviations before scaling. They tell how much rounding the
    smallest code can bear, and so whether the fast forms of the product are safe.
    """

    def __init__(self, mean: Array, axes: Array, spreads: Array, scales: Array | None = None) -> None:
        self._mean, self._axes, self._scales = mean, axes, scales
        self._inverse: Array | None = None
        live = spreads[spreads > 0]
        self._largest = float(live.max(initial=0))
        self._smallest = float(live.min(initial=self._largest))
        self._encoders: dict[Any, tuple[Array | None, Array, Array | None]] = {}
        self._decoders: dict[Any, Array] = {}

    @classmethod
    def oblique(cls, mean: Array, filters: Array, inverse: Array, spreads: Array) -> Self:
        """codes = (rows - mean) @ filters.T, with these spreads, and rows = codes @ inverse + mean."""
        lengths = np.linalg.norm(filters, axis=1)
        lengths[lengths == 0] = 1
        projection = cls(mean, filters / lengths[:, None], spreads / lengths, lengths)
        projection._inverse = inverse
        return projection

    def encode(self, values: Matrix) -> Array:
        is_sparse = sparse.issparse(values)
        key = (values.dtype, is_sparse)
        if key not in self._encoders:
            self._encoders[key] = self._encoder(values.dtype, is_sparse)
        shift, weights, offsets = self._encoders[key]
        codes = multiply(values if shift is None else minus_row(values, shift), weights)
        if offsets is not None:
            subtract_row(codes, offsets)
        return np.asarray(codes, dtype=values.dtype)

    def _encoder(self, dtype: np.dtype[Any], is_sparse: bool) -> tuple[Array | None, Array, Array | None]:
        # One memory order, so that rounding is the same before and after saving.
        weights = np.ascontiguousarray(self._axes.T if self._scales is None else self._axes.T * self._scales)
        mean_is_small = np.linalg.norm(self._mean) <= (1e4 if dtype == np.float64 else 100) * self._smallest
        # Whitening blows the rounding of the largest code up to the size of the smallest.
        is_delicate = self._scales is not None and not max(1e-30, 1e-3 * self._largest) < self._smallest
        if is_delicate or (is_sparse and not mean_is_small):
            dtype = np.dtype(np.float64)
        # A large mean must come off before the product. What rounding leaves of it comes off after.
        shift = None if mean_is_small or is_sparse else self._mean.astype(dtype)
        offsets = (self._mean if shift is None else self._mean - shift) @ weights
        return shift, weights.astype(dtype, copy=False), offsets.astype(dtype) if offsets.any() else None

    def decode(self, codes: Array) -> Array:
        if codes.dtype not in self._decoders:
            self._decoders[codes.dtype] = np.ascontiguousarray(self._decoder(), codes.dtype)
        if len(decoder := self._decoders[codes.dtype]) > codes.shape[1]:
            codes = np.concatenate([codes, np.ones((len(codes), 1), codes.dtype)], axis=1)
        return in_parts(codes, decoder)

    def _decoder(self) -> Array:
        """A last row holds the mean, which saves a pass over the result."""
        axes = self._axes if self._inverse is None else self._inverse
        if self._scales is not None and self._inverse is None:
            axes = axes * np.divide(1, self._scales, out=np.zeros(len(axes)), where=self._scales > 0)[:, None]
        return np.vstack([axes, self._mean]) if self._mean.any() else axes
