"""The PCA that an autoencoder starts from, reads its inputs through, and falls back on."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lowdim.core.model_file import Saveable
from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.linear.pca import PCA
from lowdim.neural.training import sizing
from lowdim.neural.training.fitting import Training

_OPERATIONS_PER_SECOND = 2e10  # of max_time: about a quarter of it, on a laptop
_FACTORS_FOR_GAPS = 16


@dataclass(frozen=True)
class LinearStart(Saveable):
    pca: PCA  # with more components than the code has
    filler: PCA | None  # fitted around the missing cells, if there were any
    n_codes: int
    error: float  # the variance that `n_codes` components leave

    @classmethod
    def fit(cls, rows: Rows, n_codes: int | None, training: Training, is_read: bool) -> Self:
        """Unless it `is_read` by the network, it only centres the rows and fills their gaps."""
        seed, seconds = training.seed, training.max_time and training.rough_time

        def fitted(count: int | None, data: Rows, tol: float = 0) -> PCA:
            size: Any = "auto" if count is None else min(count, *data.shape)
            return PCA(
                size, tol=tol, random_state=seed, device=training.device, verbose=training.verbose
            ).fit(data)

        rows = replace(rows.numeric_view(), names=None)
        has_gaps = rows.source.dtype.kind == "f" and rows.has_missing_cells()
        if seconds is not None and not rows.source.is_sparse:
            width = rows.shape[1]
            enough = int(max(seconds * _OPERATIONS_PER_SECOND / (width * min(width, 2000)), 100 * width))
            enough = enough if is_read else min(enough, max(50_000, 100 * width))
            rows = rows.sample(enough, seed) if enough < rows.shape[0] and enough * width < 2**28 else rows
        # Against the clock, a few passes of EM will do: the network makes up the rest.
        n_factors = n_codes if is_read or n_codes is None else min(n_codes, _FACTORS_FOR_GAPS)
        if has_gaps and n_factors is not None and n_factors >= min(rows.shape):
            n_factors = None  # with as many factors as columns, a gap could be anything
        filler = fitted(n_factors, rows, 0 if seconds is None or seconds > 30 else 0.03) if has_gaps else None
        n_codes = n_codes or (filler or fitted(None, rows)).n_components_
        pca = fitted(
            sizing.input_components(n_codes) if is_read else 1, rows.mapped(filler.filled) if filler else rows
        )
        left = pca.explained_variance_[n_codes:].sum() + pca.noise_variance_ * (
            len(pca.mean_) - pca.n_components_
        )
        return cls(pca, filler, n_codes, float(left) if n_codes < pca.rank_ else 0.0)

    @property
    def has_gaps(self) -> bool:
        return self.filler is not None

    def trimmed(self) -> Self:
        """The same, with only the code's own components."""
        if self.filler and self.filler.n_components_ == self.n_codes:
            return replace(self, pca=self.filler, filler=None)
        return replace(self, pca=self.pca.truncated(self.n_codes))

    def errors(self, rows: Rows) -> Array:
        """Each row's squared error under the code's own components."""
        return self.trimmed().pca.squared_errors(replace(rows.numeric_view(), names=None))[:, 0]

    def components(self, view: Matrix) -> Array:
        return self.pca._encode(self.filler.filled(view) if self.filler else view)

    def centred(self, view: Matrix) -> Array:
        gaps = dense((self.filler or self.pca).filled(view)) - self.pca.mean_
        return np.asarray(gaps, dtype=view.dtype)

    def encode(self, view: Matrix) -> Array:
        """PCA's code, padded with zeros if the data has fewer dimensions than the code."""
        codes = self.components(view)[:, : self.n_codes]
        return (
            codes
            if codes.shape[1] == self.n_codes
            else np.pad(codes, ((0, 0), (0, self.n_codes - codes.shape[1])))
        )

    def decode(self, codes: Array) -> Array:
        return self.pca._decode(codes[:, : self.pca.n_components_])
