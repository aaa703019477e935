"""Sparse PCA: components that each use only a few of the columns."""

import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from lowdim.core.devices import choose_device
from lowdim.core.errors import InputError, note
from lowdim.core.estimator import derived
from lowdim.core.inputs import as_matrix
from lowdim.core.progress import Progress, Verbose
from lowdim.core.rows import Block, Rows
from lowdim.core.settings import check_count, check_number, seed_from
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.linear import sparse_loadings
from lowdim.linear.filling import FillsGaps
from lowdim.linear.projection import Projection
from lowdim.linear.sparse_loadings import Loadings, Scatter
from lowdim.solvers.gram import descending_eigenpairs
from lowdim.solvers.krylov import Report, basis_limit, by_krylov
from lowdim.solvers.moments import density, measure
from lowdim.solvers.operators import GivenProducts
from lowdim.solvers.products import NARROW
from lowdim.solvers.shrinking import largest_only, softened, unit_rows
from lowdim.solvers.spectrum import canonical_signs

if TYPE_CHECKING:
    from lowdim.solvers.coding.coder import Lasso

_DEFAULT_PENALTY = 0.3  # of each principal component's largest loading
_LARGEST_SCATTER = 8192


class SparsePCA(FillsGaps):
    """Components with few non-zero loadings, set by a penalty or by their number.

    Parameters
    ----------
    n_components : int or None
        None takes the rank.
    alpha : float or None
        The L1 penalty on the loadings, in the data's units and with scikit-learn's meaning. None gives
        each component 0.3 of the largest loading that it starts with.
    n_nonzero_coefs : int, sequence of int, or None
        Instead of a penalty: the number of non-zero loadings of every component, or of each.
    code_alpha : float
        An L1 penalty on the codes too, in their units. Each step of the fit is then a pass over the rows.
    ridge_alpha : float
        Shrinks the codes, which are otherwise those of least squares.
    tol, max_iter
        The fit stops when a step changes the loadings, or with `n_nonzero_coefs` the variance, by less
        than the share `tol`.
    random_state, device, verbose
        As for every estimator.
    V_init : array or None
        Components to start from, in place of the principal ones.
    U_init, method, n_jobs
        Accepted from scikit-learn code, and not needed.

    Attributes
    ----------
    components_ : array
        Rows of length 1. They are not orthogonal.
    explained_variance_, explained_variance_ratio_ : array
        The adjusted variance: that along each component, less what the earlier ones predict of it.
    error_ : array or None
        The objective after each step, if the only sparsity is a penalty on the loadings.
    mean_, n_iter_

    Examples
    --------
    >>> import numpy as np
    >>> a, b = np.random.default_rng(0).normal(size=(2, 100))
    >>> SparsePCA(2).fit(np.column_stack([2 * a, 2 * a, b])).components_.round(2)
    array([[0.71, 0.71, 0.  ],
           [0.  , 0.  , 1.  ]])
    """

    _notices_gaps = True

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float | None = None,
        n_nonzero_coefs: Any = None,
        code_alpha: float = 0.0,
        ridge_alpha: float = 0.0,
        tol: float = 1e-4,
        max_iter: int = 3000,
        random_state: Any = 0,
        device: str = "auto",
        verbose: Verbose = "auto",
        V_init: Any = None,
        U_init: Any = None,
        method: str = "lars",
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.n_nonzero_coefs = n_nonzero_coefs
        self.code_alpha = code_alpha
        self.ridge_alpha = ridge_alpha
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.device = device
        self.verbose = verbose
        self.V_init = V_init
        self.U_init = U_init
        self.method = method
        self.n_jobs = n_jobs

    def fit_covariance(self, covariance: Any, *, n_samples: int = 2, mean: Any = None) -> Self:
        """Fit a covariance or correlation matrix. `n_samples` only sets the scale of a given `alpha`."""
        matrix = dense(as_matrix(covariance)).astype(np.float64)
        if matrix.shape[0] != matrix.shape[1] or not np.isfinite(matrix).all():
            raise InputError(f"A covariance matrix is square and finite, but this has shape {matrix.shape}.")
        slack = 1e-3 * np.abs(matrix).max()  # for a matrix printed to a few digits
        if np.abs(matrix - matrix.T).max() > slack or np.linalg.eigvalsh(matrix)[0] < -len(matrix) * slack:
            raise InputError("This is no covariance matrix: it is not symmetric and positive semi-definite.")
        if self.code_alpha:
            raise InputError("code_alpha needs the rows themselves. Use fit.")
        fitted, freedom = type(self)(**self.get_params()), check_count("n_samples", n_samples, least=2) - 1
        fitted._first_rows(covariance)
        fitted.filler_, fitted.mean_ = None, np.zeros(len(matrix)) + (0 if mean is None else np.asarray(mean))
        fitted._solve(Scatter.of(freedom * (matrix + matrix.T) / 2), freedom, len(matrix), None)
        self._forget()
        self.__dict__.update(vars(fitted))
        return self

    def _fit_complete(self, rows: Rows) -> None:
        n_rows, n_columns = rows.shape
        with_gram = n_columns <= min(_LARGEST_SCATTER, max(512, 4 * n_rows * density(rows)))
        device = choose_device(self.device, 0 if rows.source.is_sparse else n_rows * n_columns**2)
        moments = measure(rows, centre=True, with_gram=with_gram, device=device)
        data, self.mean_ = moments.matrix, moments.mean
        scatter = Scatter.of(data.gram()[0]) if with_gram else Scatter(data.gram_times, moments.scatter)
        self._solve(scatter, n_rows - 1, min(n_rows - 1, n_columns), rows)

    def _solve(self, scatter: Scatter, freedom: int, most: int, rows: Rows | None) -> None:
        tol, max_iter = (
            check_number("tol", self.tol, zero=True, below=1),
            check_count("max_iter", self.max_iter),
        )
        for name in ("code_alpha", "ridge_alpha"):
            check_number(name, getattr(self, name), zero=True)
        if not (total := scatter.diagonal.sum()) > 0:
            raise InputError("All rows are equal, so there is no variance to find components in.")
        asked, counts = self._sizes(len(scatter.diagonal))
        # In units of the total scatter, no product overflows whatever the data's units.
        unit, raw = np.sqrt(total), scatter
        scatter = Scatter(lambda vectors: raw.times(vectors) / total, raw.diagonal / total)
        seed = rows.workers.decide(seed_from(self.random_state)) if rows else seed_from(self.random_state)
        start = self._start(scatter, asked, most, seed)
        penalties = _DEFAULT_PENALTY * np.abs(start).max(axis=1)
        if self.alpha is not None:
            penalties[:] = check_number("alpha", self.alpha, zero=True) / unit

        with Progress("SparsePCA", self.verbose if not rows or rows.workers.is_first else False) as progress:
            if counts is None:
                found = sparse_loadings.penalised(scatter, start, penalties, tol, max_iter, progress.update)
                if self.alpha is None:
                    _replace_empty(scatter, found.vectors, penalties, seed)
            else:
                counts = np.broadcast_to(counts, asked or len(start))
                found = sparse_loadings.truncated(scatter, start, counts, tol, max_iter)
            if self.code_alpha and rows:
                found = self._with_sparse_codes(
                    rows, found.vectors, counts, unit * penalties, progress.update
                )
        if found.change > tol:
            warnings.warn(
                f"The last of {max_iter:,} steps made a change of {found.change:.1e}, not under {tol:.1e}. "
                "Raise max_iter or tol.",
                ConvergenceWarning,
                stacklevel=2,
            )

        vectors = np.pad(found.vectors, ((0, (asked or len(start)) - len(found.vectors)), (0, 0)))
        covariance = scatter.times(vectors) @ vectors.T
        order, shares = sparse_loadings.adjusted_variances(
            covariance, reorder=not np.ndim(self.n_nonzero_coefs)
        )
        self.components_ = vectors[order] * canonical_signs(vectors[order])[:, None] + 0.0
        self.n_components_, self.n_iter_ = len(vectors), found.n_iter
        self.error_ = None if found.objectives is None else total * found.objectives
        self.explained_variance_ratio_, self.explained_variance_ = shares, shares * total / freedom
        self.code_spreads_ = np.sqrt(covariance.diagonal()[order].clip(0) * total / freedom)
        if n_empty := int((~vectors.any(axis=1)).sum()):
            cause = "Lower alpha" if self.alpha and len(start) == len(vectors) else "Ask for fewer"
            note(f"{n_empty:,} of the {len(vectors):,} components are all zero. {cause}.")

    def _start(self, scatter: Scatter, asked: int | None, most: int, seed: int) -> Array:
        if self.V_init is None:
            return _principal_loadings(scatter, min(asked or most, most), seed)
        axes = unit_rows(dense(as_matrix(self.V_init)).astype(np.float64))
        if (
            axes.shape != (shape := (asked or len(axes), len(scatter.diagonal)))
            or not np.isfinite(axes).all()
        ):
            raise InputError(f"V_init must be finite and have shape {shape}. Its shape is {axes.shape}.")
        return np.asarray(axes * np.sqrt(np.vecdot(scatter.times(axes), axes).clip(0))[:, None])

    def _sizes(self, n_columns: int) -> tuple[int | None, Array | None]:
        """The number of components if it is set, and their numbers of non-zeros."""
        asked = None if self.n_components is None else check_count("n_components", self.n_components)
        if asked and asked > n_columns:
            raise InputError(f"n_components={asked} is more than the n_features={n_columns} columns.")
        if self.n_nonzero_coefs is None:
            return asked, None
        if self.alpha is not None:
            raise InputError("Give the sparsity as alpha or as n_nonzero_coefs, not both.")
        is_listed = bool(np.ndim(self.n_nonzero_coefs))
        given = list(self.n_nonzero_coefs) if is_listed else [self.n_nonzero_coefs]
        if is_listed and (not given or len(given) != (asked or min(len(given), n_columns))):
            raise InputError(
                f"n_nonzero_coefs has {len(given)} entries. Give one number, or one per component."
            )
        return len(given) if is_listed else asked, np.array(
            [check_count("n_nonzero_coefs", n) for n in given]
        )

    def _with_sparse_codes(
        self, rows: Rows, vectors: Array, counts: Array | None, penalties: Array, report: Report
    ) -> Loadings:
        """Alternate between the codes of all rows and each component in turn."""
        for n_iter in range(1, self.max_iter + 1):  # noqa: B007
            coder, earlier = self._lasso(vectors), vectors.copy()

            def sums(block: Block, coder: Lasso = coder) -> list[Array]:
                codes = coder(centred := dense(block.values) - self.mean_).toarray()
                return [codes.T @ codes, codes.T @ centred]

            codes, crossed = rows.sum(sums)
            for index in np.flatnonzero(codes.diagonal()):
                wanted = crossed[[index]] - codes[index] @ vectors + codes[index, index] * vectors[index]
                if counts is None:
                    wanted = softened(wanted, penalties[index] * np.sqrt(codes[index, index]))
                vectors[index] = unit_rows(wanted if counts is None else largest_only(wanted, counts[index]))
            change = rows.workers.decide(float(np.linalg.norm(vectors - earlier) / np.sqrt(len(vectors))))
            if change <= self.tol:
                break
            report(None, f"change {change:.0e}, to reach {self.tol:.0e}")
        return Loadings(vectors, change, n_iter)

    def _lasso(self, vectors: Array) -> Lasso:
        from lowdim.solvers.coding.coder import Lasso  # Numba is slow to load

        return Lasso(vectors, np.float64, self.code_alpha, self.ridge_alpha)

    @derived
    def _coder(self) -> Lasso:
        return self._lasso(self.components_)

    @derived
    def _projection(self) -> Projection:
        products = self.components_ @ self.components_.T + self.ridge_alpha * np.eye(self.n_components_)
        filters = np.linalg.pinv(products, 1e-10, hermitian=True) @ self.components_
        return Projection.oblique(self.mean_, filters, self.components_, self.code_spreads_)

    @property
    def _is_product(self) -> bool:  # type: ignore[override]
        return not self.code_alpha

    def _encode_complete(self, values: Matrix) -> Array:
        if self.code_alpha:
            return dense(self._coder(dense(values) - self.mean_)).astype(values.dtype)
        return self._projection.encode(values)

    def _decode(self, codes: Array) -> Array:
        return self._projection.decode(codes)

    def findings(self) -> dict[str, float]:
        return {"non-zero loadings per component": np.count_nonzero(self.components_) / self.n_components_}


def _replace_empty(scatter: Scatter, vectors: Array, penalties: Array, seed: int) -> None:
    """Where the other components have taken one's place, fit it to what they cannot predict."""
    for _ in range(len(vectors)):
        is_empty = ~vectors.any(axis=1)
        if not is_empty.any() or (rest := scatter.given(vectors[~is_empty])).diagonal.sum() < 1e-9:
            return
        start = _principal_loadings(rest, int(is_empty.sum()), seed)
        places = np.flatnonzero(is_empty)[: len(start)]
        penalties[places] = _DEFAULT_PENALTY * np.abs(start).max(axis=1)
        vectors[places] = sparse_loadings.penalised(rest, start, penalties[places], 1e-4, 300).vectors


def _principal_loadings(scatter: Scatter, count: int, seed: int) -> Array:
    """Up to `count` principal axes, each as long as the root of its scatter."""
    if (size := len(scatter.diagonal)) <= basis_limit(count, NARROW) + 2 * NARROW:
        values, vectors = descending_eigenpairs(scatter.times(np.eye(size)), count)
    else:
        pairs = by_krylov(GivenProducts(scatter.times, size), count, 1e-4, 50 * count + 400, seed)[0]
        values, vectors = pairs.values, pairs.vectors
    is_real = values > 1e-9 * values[0]
    return np.asarray(np.sqrt(values[is_real])[:, None] * vectors[is_real])
