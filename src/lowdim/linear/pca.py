"""Principal component analysis: the orthonormal axes V that minimise |(X - mean)(I - V'V)|^2."""

import copy
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from lowdim.core.errors import InputError
from lowdim.core.estimator import Estimator, derived, is_finite
from lowdim.core.progress import Progress, Verbose
from lowdim.core.rows import Rows
from lowdim.core.settings import check_choice, check_count, seed_from
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.linear import gaps, principal
from lowdim.linear.density import Density
from lowdim.linear.projection import Projection
from lowdim.linear.sizes import Size, check_rank
from lowdim.linear.sketch import Sketch
from lowdim.solvers.moments import MissingCells
from lowdim.solvers.spectrum import complete_basis

_PER_COMPONENT = (
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "code_scales_",
)
_RESULTS = (
    *_PER_COMPONENT,
    "mean_",
    "var_",
    "n_components_",
    "n_samples_",
    "noise_variance_",
    "rank_",
    "solver_",
    "solver_error_",
)


class PCA(Estimator):
    """Principal component analysis of dense, sparse, streamed or incomplete data.

    Parameters
    ----------
    n_components : int, float, "auto", "mle" or None
        A count; a share of the variance between 0 and 1; "auto" for the count that best predicts
        hidden cells; "mle" for the likeliest under Minka's prior; or None for all that the shape allows.
    whiten : bool, "pca" or "zca"
        Scale the codes to unit variance. "zca" then turns them back onto the data's own columns.
        Directions in which the data does not vary get codes of zero.
    svd_solver : str
        "auto" picks by shape. "full" and "covariance_eigh" ask for the exact solver, and "arpack" and
        "randomized" for block Krylov.
    tol : float
        Block Krylov stops when its residuals put every variance within this relative error.
        0 means 1e-4, or for "arpack" about all that the precision allows.
    random_state, device, verbose
        As for every estimator.
    copy, iterated_power, n_oversamples, power_iteration_normalizer
        Accepted from scikit-learn code, and not needed.

    Attributes
    ----------
    components_, explained_variance_, explained_variance_ratio_, singular_values_, mean_, noise_variance_
        As in scikit-learn, in float64.
    var_ : array
        Each column's variance.
    rank_ : int
        The components past this many vary no more than the rounding of the data.
    solver_, solver_error_
        "gram", "krylov" or "em", and the relative error that block Krylov's residuals allow.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.outer([1.0, 2, 3, 4], [1, 2, 3])
    >>> PCA(1).fit(X).reconstruct([[5, 10, np.nan]]).round(3)
    array([[ 5., 10., 15.]])
    """

    _is_product = True
    _sketch_: Any  # a Sketch, if more rows can be added

    def __init__(
        self,
        n_components: int | float | Literal["auto", "mle"] | None = None,
        *,
        whiten: bool | Literal["pca", "zca"] = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        random_state: Any = 0,
        device: str = "auto",
        verbose: Verbose = "auto",
        copy: bool = True,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.random_state = random_state
        self.device = device
        self.verbose = verbose
        self.copy = copy
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Find the components. A whole-number weight counts a row that many times, and NaN is missing."""
        return self._refit(X, sample_weight)

    def _fit(self, rows: Rows) -> None:
        size, data = self._size().discount_duplicates(rows), rows.numeric_view()
        if rows.shape[0] < 2:
            raise InputError("PCA needs at least 2 rows to find any variance, but got 1 sample.")
        check_rank(size.count or 1, data.shape)
        with Progress("PCA", self.verbose if rows.workers.is_first else False) as progress:
            solver = self._solver(progress, rows)
            try:
                found = principal.of_rows(data, size, solver)
            except MissingCells:
                found = gaps.of_rows(data, size, solver)
        if not len(found.scatters):
            raise InputError("All rows are equal, so there is no variance to find components in.")
        self._precision_, self._sketch_ = _precision(rows), found.sketch
        self._adopt(found)

    def partial_fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Add rows to the fit. Up to 8,192 columns, the result is that of `fit` on all the rows."""
        size, is_first = self._size(), not self.__sklearn_is_fitted__()
        if not is_first and vars(self).get("_sketch_") is None:
            raise InputError(
                "This PCA kept only its leading components, so more rows cannot be added exactly. "
                "Use partial_fit from the first batch on, or fit on lowdim.scan(...)."
            )
        blank = type(self)()
        rows = blank._first_rows(X, sample_weight) if is_first else self._later_rows(X, sample_weight)
        sketch, precision = Sketch.of(rows.numeric_view(), size.count or 1), _precision(rows)
        if size.count and size.count > len(sketch.tally.mean):
            raise InputError(
                f"n_components={size.count} is more than the n_features={rows.shape[1]} columns."
            )
        if is_first:
            self.__dict__.update({name: getattr(blank, name) for name in blank._fitted_names()})
        else:
            sketch, precision = (
                self._sketch_.joined(sketch, size.count or 1),
                max(precision, self._precision_),
            )
        self._cache_ = {}
        for name in _RESULTS:
            self.__dict__.pop(name, None)
        self._sketch_, self._precision_, self.n_samples_seen_ = sketch, precision, sketch.tally.n_samples
        return self

    def __getattr__(self, name: str) -> Any:
        # After partial_fit the components are found on first use, not once per batch.
        if name not in _RESULTS or vars(self).get("_sketch_") is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        check_rank(self._size().count or 1, (len(self._sketch_.tally.mean),) * 2)
        with Progress("PCA", self.verbose) as progress:
            self._adopt(principal.of_sketch(self._sketch_, self._size(), self._solver(progress, None)))
        return vars(self)[name]

    def _size(self) -> Size:
        check_choice("whiten", self.whiten, (False, True, "pca", "zca"))
        check_choice("svd_solver", self.svd_solver, principal.METHODS)
        return Size.parse(self.n_components)

    def _solver(self, progress: Progress, rows: Rows | None) -> principal.Solver:
        seed = seed_from(self.random_state)
        seed, dtype = (rows.workers.decide(seed), rows.dtype) if rows else (seed, np.float64)
        return principal.Solver.of(self.svd_solver, self.tol, seed, self.device, progress, dtype)

    def _adopt(self, found: principal.Principal) -> None:
        tally, count = found.tally, found.count
        column_variances, total = tally.scatter / tally.freedom, tally.scatter.sum()
        rounding = tally.rounding_variances(self._precision_)
        variances = found.scatters / tally.freedom
        varies = variances > np.einsum("ij,ij,j->i", found.axes, found.axes, rounding)
        variances = principal.padded(variances, count)

        self.mean_, self.n_components_, self.n_samples_ = tally.mean, count, tally.n_samples
        self.var_ = column_variances
        self.components_ = complete_basis(found.axes, count)
        self.explained_variance_ = variances
        self.singular_values_ = np.sqrt(variances * tally.freedom)
        self.explained_variance_ratio_ = variances * (tally.freedom / (total or 1))
        n_left = len(tally.mean) - count
        self.noise_variance_ = float(found.scatter_left / tally.freedom / n_left) if n_left else 0.0
        scales = varies / np.sqrt(variances[: len(varies)])
        self.code_scales_ = principal.padded(scales, count) if self.whiten else None
        self.rank_ = int(np.flatnonzero(varies).max(initial=-1)) + 1
        self.solver_, self.solver_error_ = found.solver, found.error

    @derived
    def _projection(self) -> Projection:
        spreads = np.sqrt(self.explained_variance_[: self.rank_])
        return Projection(self.mean_, self.components_, spreads, self.code_scales_)

    @derived
    def _density(self) -> Density:
        axes, variances = self.components_[: self.rank_], self.explained_variance_[: self.rank_]
        return Density.of(self.mean_, axes, variances, self.noise_variance_)

    @property
    def _n_features_out(self) -> int:
        return len(self.mean_) if self.whiten == "zca" else self.n_components_

    def truncated(self, count: int) -> PCA:
        """A fitted copy with only the first `count` components."""
        count, other = min(check_count("count", count), self.n_components_), copy.copy(self)
        other._cache_, other._sketch_ = {}, None
        other.__dict__.pop("n_samples_seen_", None)
        if count < self.n_components_:
            n_left = len(self.mean_) - self.n_components_
            left = self.explained_variance_[count:].sum() + self.noise_variance_ * n_left
            other.noise_variance_ = float(left / (len(self.mean_) - count))
        for name in _PER_COMPONENT:
            if getattr(self, name) is not None:
                setattr(other, name, getattr(self, name)[:count].copy())
        other.n_components = other.n_components_ = count
        other.rank_ = min(self.rank_, count)
        return other

    def filled(self, values: Matrix) -> Matrix:
        """A block in the numeric view, with each missing cell replaced by its expected value."""
        is_sparse = sparse.issparse(values)
        if not np.isnan(values.data if is_sparse else values).any():
            return values
        values = dense(values) if is_sparse else values.copy()
        incomplete = np.isnan(values).any(axis=1) & ~np.isinf(values).any(axis=1)
        if incomplete.any():
            values[incomplete] = self._density.factors.fill(values[incomplete])
        return values

    def _encode(self, values: Matrix) -> Array:
        values = self.layout_.numeric_view(values)
        codes = self._projection.encode(values)
        if np.isnan(codes[:, 0].sum()):
            codes = self._projection.encode(self.filled(values))
        return codes @ self.components_.astype(codes.dtype) if self.whiten == "zca" else codes

    def _decode(self, codes: Array) -> Array:
        if self.whiten == "zca":
            codes = codes @ self.components_.T.astype(codes.dtype)
        return self._projection.decode(codes)

    def log_likelihood(self, X: Any) -> Array:
        """The log-density of each row's observed cells under probabilistic PCA, in nats."""
        rows = self._later_rows(X)
        density, view = self._density, self.layout_.numeric_view
        likelihoods = self._apply(rows, lambda block: density.log_likelihood(view(block.values)))
        if not is_finite(likelihoods):
            rows.has_missing_cells()  # refuses infinities
        return likelihoods

    def score_samples(self, X: Any) -> Array:
        """`log_likelihood`, under scikit-learn's name."""
        return self.log_likelihood(X)

    def score(self, X: Any, y: object = None) -> float:
        """The mean log-likelihood of the rows."""
        return float(self.log_likelihood(X).mean())

    def sample(self, n: int = 1, random_state: Any = None) -> Array:
        """Draw rows from probabilistic PCA, with the estimator's own seed unless given another."""
        self._require_fitted()
        seed = seed_from(self.random_state if random_state is None else random_state)
        return self._density.factors.sample(check_count("n", n), np.random.default_rng(seed))

    def get_covariance(self) -> Array:
        """The covariance of the probabilistic model."""
        self._require_fitted()
        return self._density.covariance()

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`."""
        self._require_fitted()
        return self._density.precision()

    def _saved_state(self) -> dict[str, Any]:
        n_columns = len(getattr(self, "mean_", ()))  # also finds the components after partial_fit
        state = super()._saved_state()
        if "n_samples_seen_" in vars(self):
            state["fitted"] |= {
                "_sketch_": self._sketch_.compressed(n_columns),
                "_precision_": self._precision_,
            }
        return state


def _precision(rows: Rows) -> float:
    """The relative rounding of the stored values. Whole numbers have none."""
    return float(np.finfo(rows.dtype if rows.source.dtype.kind == "f" else np.float64).eps)
