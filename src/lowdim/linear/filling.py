"""The base of the methods that need complete rows of numbers. It fills the gaps for them."""

from abc import abstractmethod
from contextlib import suppress

import numpy as np
from scipy import sparse

from lowdim.core.errors import InputError
from lowdim.core.estimator import Estimator, is_finite
from lowdim.core.rows import MOST_MARKED_ROWS, Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.linear.pca import PCA
from lowdim.solvers.moments import MissingCells

_COMPLETE_ROWS_PER_COLUMN, _COMPLETE_SHARE = 50, 0.05


class FillsGaps(Estimator):
    """A missing cell gets its expected value under PCA, or its column's mean if the fit met no gap."""

    filler_: PCA | None
    _notices_gaps = False  # true if `_fit_complete` raises `MissingCells` itself, which saves a pass
    _prefers_complete_rows = False  # true of methods that would take the errors of filling for structure

    @abstractmethod
    def _fit_complete(self, rows: Rows) -> None:
        """Fit finite rows in the numeric view, which may be sparse or of any real type."""

    @abstractmethod
    def _encode_complete(self, values: Matrix) -> Array:
        """Codes for a finite floating-point block in the numeric view."""

    def _fit(self, rows: Rows) -> None:
        if rows.shape[0] < 2:
            raise InputError(f"{type(self).__name__} needs at least 2 rows, but got 1 sample.")
        self.filler_ = None
        if self._notices_gaps and rows.layout.is_numeric:
            with suppress(MissingCells):
                self._fit_complete(rows)
                return
        may_skip = self._prefers_complete_rows and rows.layout.is_numeric  # skipping could lose a category
        has_gaps, rows = rows.has_missing_cells(), rows.numeric_view()
        if has_gaps:
            filler = self.filler_ = PCA("auto", verbose=False).fit(rows)
            if may_skip and (complete := _complete(rows.at_most(MOST_MARKED_ROWS, 0))):
                self._fit_complete(complete)
                return
            dtype, is_small = rows.dtype, rows.source.in_memory and rows.workers.size == 1
            rows = rows.mapped(lambda values: filler.filled(dense(values).astype(dtype)), rows.layout)
            if is_small:  # filling costs more than most passes do
                rows = Rows.of(rows.apply(lambda block: block.values), layout=rows.layout)
        self._fit_complete(rows)

    def _filled(self, view: Matrix) -> Matrix:
        if self.filler_ is not None:
            return self.filler_.filled(view)
        view = dense(view)
        return np.where(np.isnan(view), self.mean_.astype(view.dtype), view)

    def _encode(self, values: Matrix) -> Array:
        view = self.layout_.numeric_view(values)
        if self._is_product and is_finite(codes := self._encode_complete(view)):
            return codes
        if not is_finite(view):
            if np.isinf(view.data if sparse.issparse(view) else view).any():
                return np.full((view.shape[0], 1), np.inf)  # the caller names the cell
            view = self._filled(view)
        return self._encode_complete(view)


def _complete(rows: Rows) -> Rows | None:
    """The rows without gaps, if there are enough for a fit."""
    ids = np.flatnonzero(rows.apply(lambda block: np.isnan(dense(block.values)).sum(axis=1)))
    n_rows, n_columns = rows.shape
    if n_rows - len(ids) < max(_COMPLETE_ROWS_PER_COLUMN * n_columns, _COMPLETE_SHARE * n_rows):
        return None
    return rows.exclude(ids)
