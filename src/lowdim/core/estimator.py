"""The contract that everything which learns a code keeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from lowdim.core import model_file
from lowdim.core.anndata_input import is_anndata
from lowdim.core.errors import InputError, listing
from lowdim.core.fingerprint import register_fit_inputs
from lowdim.core.inputs import as_image_rows, as_rows
from lowdim.core.interrupts import interruptible
from lowdim.core.norm_outliers import exclude_norm_outliers
from lowdim.core.rows import Block, Rows
from lowdim.core.sources import MatrixSource, dense
from lowdim.core.threads import own_threads_if
from lowdim.core.types import Array, FilePath, Matrix

_CELLS_IN_ONE_PRODUCT, _CELLS_THAT_WAKE_BLAS = 2**23, 2**10
_CELLS_IN_A_SHORT_FIT = 2**21


class derived[Value]:
    """A property of a fitted estimator that is built on first use, and never saved or pickled."""

    def __init__(self, build: Callable[[Any], Value]) -> None:
        self._build = build

    def __get__(self, estimator: Any, owner: object = None) -> Value:
        if estimator is None:
            return self  # type: ignore[return-value]
        cache: dict[object, Value] = estimator._cache_
        if self not in cache:
            cache[self] = self._build(estimator)
        return cache[self]


class SavedParameters(BaseEstimator, model_file.Saveable):
    """Is saved as its parameters and its public fitted attributes."""

    def _fitted_names(self) -> list[str]:
        return [name for name in vars(self) if name.endswith("_") and not name.startswith("__")]

    def _saved_state(self) -> dict[str, Any]:
        fitted = {name: getattr(self, name) for name in self._fitted_names() if not name.startswith("_")}
        return {"parameters": self.get_params(deep=False), "fitted": fitted}

    @classmethod
    def _from_saved_state(cls, state: dict[str, Any]) -> Self:
        estimator = cls(**state["parameters"])
        if fitted := {name: value for name, value in state["fitted"].items() if name.endswith("_")}:
            estimator.__dict__.update(fitted, _cache_={})
        return estimator


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, SavedParameters, ABC):
    """A subclass gives `_fit`, `_encode` and `_decode`, and sets `mean_` and `n_components_`."""

    mean_: Array
    n_components_: int
    _cache_: dict[object, Any]

    _takes_missing_cells = True
    _takes_images = False
    _has_sparse_codes = False
    _excludes_norm_outliers = False
    _is_product = False  # each way is one matrix product, which passes NaN on and keeps sparse rows sparse
    _decodes_by_product = False
    _has_own_threads = False  # true of torch, whose threads would compete with ours

    @property
    def _fits_in_own_threads(self) -> bool:
        """If so, BLAS's threads stay asleep in a short fit, since they would spin through most of it."""
        return self._has_own_threads

    @abstractmethod
    def _fit(self, rows: Rows) -> None: ...

    @abstractmethod
    def _encode(self, values: Matrix) -> Array:
        """Codes for a block of floating-point rows. An infinite cell must give a non-finite code."""

    @abstractmethod
    def _decode(self, codes: Array) -> Array:
        """Rows in the layout's numeric view."""

    def _prepare_to_decode(self) -> None:
        """Build here what is too costly for each thread that decodes a block to build."""

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the code from the rows of `X`. `y` is ignored."""
        return self._refit(X, None)

    def _refit(self, X: Any, sample_weight: Any) -> Self:
        # Fitting a blank copy leaves this estimator as it was if the fit fails.
        fitted = object.__new__(type(self))
        fitted.__dict__.update(vars(self))
        fitted._forget()
        with interruptible():
            rows = fitted._first_rows(X, sample_weight)
            is_short = rows.shape[0] * rows.shape[1] <= _CELLS_IN_A_SHORT_FIT
            with (
                own_threads_if(is_short and self._fits_in_own_threads),
                register_fit_inputs(rows, vars(fitted).get("feature_names_in_")),
            ):
                fitted._fit(exclude_norm_outliers(rows) if self._excludes_norm_outliers else rows)
            self._forget()
            self.__dict__.update(vars(fitted))
        return self

    def _forget(self) -> None:
        for name in self._fitted_names():
            del self.__dict__[name]

    def __setattr__(self, name: str, value: Any) -> None:
        # Users of scikit-learn turn components round by assigning them, and expect the codes to follow.
        if name in ("components_", "mean_") and name in self.__dict__ and self.__dict__.get("_cache_"):
            self._cache_ = {}
        super().__setattr__(name, value)

    def transform(self, X: Any) -> Array:
        """The code of each row."""
        return self._codes(X)

    def _codes(self, X: Any) -> Array:
        """`transform`, whatever `set_output` says."""
        rows = self._later_rows(X)
        size = _rows_per_product(rows, self._n_features_out) if self._is_product else None
        return self._apply(rows, lambda block: self._checked_codes(rows, block), size)

    def inverse_transform(self, X: Any) -> Array:
        """The row that each code stands for."""
        self._require_fitted()
        codes = as_rows(X)
        if codes.shape[1] != self._n_features_out:
            raise InputError(
                f"The codes have {codes.shape[1]} columns, but this model's have {self._n_features_out}."
            )

        self._prepare_to_decode()

        def decode(block: Block) -> Array:
            values = block.values if self._has_sparse_codes else dense(block.values)
            values = values.astype(codes.dtype, copy=False)
            if not is_finite(values):
                _refuse_block(codes, block, "is missing or infinite, which no code can be.")
            return self._decode(values)

        is_product = self._is_product or self._decodes_by_product
        size = codes.shape[0] if is_product else None  # blocks would only be copied into the result
        return self._shaped_as_fitted(self._apply(codes, decode, size))

    def reconstruct(self, X: Any) -> Array:
        """Each row, encoded and decoded again."""
        rows = self._later_rows(X)
        self._prepare_to_decode()
        rebuilt = self._apply(rows, lambda block: self._decode(self._checked_codes(rows, block)))
        return rebuilt.reshape(X.shape) if getattr(X, "ndim", 0) > 2 else rebuilt

    def _shaped_as_fitted(self, rows: Array) -> Array:
        """Rows as images, if the fit was given a stack of them."""
        return rows.reshape(-1, *self.row_shape_) if hasattr(self, "row_shape_") else rows

    def squared_errors(self, X: Any) -> Array:
        """Two columns: each row's squared distance from its reconstruction, and from the training mean.

        Only observed cells count.
        """
        rows = self._later_rows(X)
        self._prepare_to_decode()

        def errors(block: Block) -> Array:
            values = dense(self.layout_.numeric_view(block.values))
            totals = []
            for guess in (self._decode(self._checked_codes(rows, block)), self.mean_):
                gap = np.subtract(values, guess, dtype=np.float64)
                gap[np.isnan(gap)] = 0
                totals.append(np.einsum("ij,ij->i", gap, gap))
            return np.column_stack(totals)

        return self._apply(rows, errors)

    def variance_explained(self, X: Any) -> float:
        """1 - |X - reconstruct(X)|^2 / |X - training mean|^2, over the observed cells."""
        return explained_share(self.squared_errors(X))

    def score(self, X: Any, y: object = None) -> float:
        """`variance_explained`, under the name that scikit-learn's searches call."""
        return self.variance_explained(X)

    @property
    def is_linear(self) -> bool:
        """Whether the fitted code is a linear map, which is quick to fit again."""
        return True

    def findings(self) -> dict[str, float]:
        """Figures particular to the method, by name, for a summary of the fit."""
        return {}

    def refitted(self, X: Any) -> Self:
        """A linear estimator with the same length of code, fitted afresh to `X`."""
        return type(self)(**self.get_params(deep=False) | {"n_components": self.n_components_}).fit(X)

    def save(self, path: FilePath) -> None:
        """Write a model file that `lowdim.load` opens."""
        self._require_fitted()
        model_file.save(self, path)

    def _apply(self, rows: Rows, work: Any, size: int | None = None) -> Array:
        if not self._has_own_threads or self.is_linear:
            return rows.apply(work, size or self._rows_per_block())
        # After a product, BLAS's threads spin for longer than torch takes over a whole block.
        with own_threads_if(rows.shape[0] * rows.shape[1] > _CELLS_THAT_WAKE_BLAS):
            return rows.apply(work, size or self._rows_per_block(), threads=False)

    def _rows_per_block(self) -> int:
        return max(16, min(2**19 // len(self.mean_), 2**14))

    def _checked_codes(
        self, rows: Rows, block: Block, encode: Callable[[Matrix], Array] | None = None
    ) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            codes = (encode or self._encode)(block.values.astype(rows.dtype, copy=False))
        # Looking at the codes instead of the input saves a pass over the input.
        if not is_finite(codes):
            if self._takes_missing_cells:
                _refuse_block(
                    rows, block, "is infinite (inf) or too large. Replace it, or leave it empty.", True
                )
            _refuse_block(rows, block, f"is NaN, inf or too large, which {type(self).__name__} cannot take.")
        return codes

    def _first_rows(self, X: Any, sample_weight: Any = None) -> Rows:
        rows = as_rows(as_image_rows(X) if self._takes_images else X, sample_weight)
        if getattr(X, "ndim", 0) > 2:
            self.row_shape_ = tuple(X.shape[1:])
        if hasattr(X, "columns"):
            validate_data(self, X, skip_check_array=True)
        elif rows.names:
            self.feature_names_in_ = np.array(rows.names, dtype=object)
        self.n_features_in_, self.layout_ = rows.shape[1], rows.layout
        self._cache_ = {}
        return rows

    def _later_rows(self, X: Any, sample_weight: Any = None) -> Rows:
        self._require_fitted()
        rows = as_rows(as_image_rows(X) if self._takes_images else X, sample_weight)
        names = vars(self).get("feature_names_in_")
        if (ours := self.layout_.picture) and rows.layout.picture not in (None, ours):
            raise InputError(
                f"The images have shape {rows.layout.image_shape}, "
                f"but the fit saw {self.layout_.image_shape}."
            )
        if isinstance(X, Rows) or is_anndata(X):
            if names is not None and rows.names and rows.names != tuple(names):
                raise InputError(f"The columns are {listing(rows.names)}, but the fit saw {listing(names)}.")
        elif not _has_columns(X, names):
            validate_data(
                self, X if hasattr(X, "columns") else _shaped(rows), skip_check_array=True, reset=False
            )
        if rows.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {rows.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return rows

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._takes_missing_cells
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __getstate__(self) -> dict[str, Any]:
        return {name: {} if name == "_cache_" else value for name, value in super().__getstate__().items()}


def explained_share(squared_errors: Array) -> float:
    """The share of variance explained, from the result of `Estimator.squared_errors`."""
    error, variance = squared_errors.sum(axis=0)
    return float(1 - error / variance) if variance else 0.0


def is_finite(values: Matrix) -> bool:
    return bool(np.isfinite(values.data if sparse.issparse(values) else values).all())


def _rows_per_product(rows: Rows, n_codes: int) -> int | None:
    """Larger blocks than usual, for rows in memory that have no gaps to fill."""
    if not isinstance(rows.source, MatrixSource):
        return None
    matrix, (n_rows, width) = rows.source.matrix, rows.shape
    if sparse.issparse(matrix):
        return max(16, 2**20 // max(matrix.nnz // n_rows, n_codes)) if is_finite(matrix) else None
    if n_rows <= 16 or matrix.dtype != rows.dtype or not rows.layout.is_numeric or not is_finite(matrix[:4]):
        return None
    if n_rows * width <= _CELLS_IN_ONE_PRODUCT:  # BLAS's threads start sooner than ours
        return n_rows
    # Each block reads all the weights, which a few long rows do not repay.
    return max(16, min(128, _CELLS_IN_ONE_PRODUCT // width)) if width > 4096 else None


def _has_columns(X: Any, names: Array | None) -> bool:
    """Whether `X` has just these column names, or like the fit has none. scikit-learn is slow to tell."""
    columns = getattr(X, "columns", None)
    if columns is None or names is None:
        return columns is None and names is None
    return bool((columns.tolist() if hasattr(columns, "tolist") else list(columns)) == names.tolist())


def _shaped(rows: Rows) -> Any:
    """A stand-in for the data, in which scikit-learn finds the column count and no names."""
    return np.empty((0, rows.shape[1]))


def _refuse_block(rows: Rows, block: Block, problem: str, skip_missing: bool = False) -> None:
    sizes = np.nan_to_num(np.abs(dense(block.values), dtype=np.float64), nan=0 if skip_missing else np.inf)
    row, column = np.unravel_index(sizes.argmax(), sizes.shape)
    raise InputError(f"{rows.cell_name(block.start + int(row), int(column))} {problem}")
