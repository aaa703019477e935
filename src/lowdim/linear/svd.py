"""The truncated singular value decomposition: the best approximation A ~ U diag(s) V of a given rank."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from lowdim.core.errors import note
from lowdim.core.estimator import Estimator, derived
from lowdim.core.inputs import as_rows
from lowdim.core.progress import Progress, Verbose
from lowdim.core.rows import Rows
from lowdim.core.settings import check_choice, check_count, seed_from
from lowdim.core.types import Array, Matrix
from lowdim.linear.principal import METHODS, Solver, padded
from lowdim.linear.projection import Projection
from lowdim.linear.sizes import check_rank
from lowdim.solvers.moments import measure
from lowdim.solvers.operators import Operator, ScipyOperator
from lowdim.solvers.products import multiply
from lowdim.solvers.range_finder import gaussian_range
from lowdim.solvers.spectrum import canonical_signs, complete_basis, other_side


class TruncatedSVD(Estimator):
    """The SVD of the data as it is, without centring. On TF-IDF this is latent semantic analysis.

    Parameters
    ----------
    n_components : int or None
        The rank. None means 2, or 1 for a single column.
    algorithm : str
        "auto" picks by shape. "full" asks for the exact solver, and "arpack" and "randomized" for
        block Krylov.
    tol, random_state, device, verbose
        As for `PCA`.
    n_iter, n_oversamples, power_iteration_normalizer
        Accepted from scikit-learn code, and not needed.

    Attributes
    ----------
    components_, singular_values_, explained_variance_, explained_variance_ratio_
        As in scikit-learn, in float64.

    Examples
    --------
    >>> from scipy import sparse
    >>> TruncatedSVD(2).fit(sparse.diags_array([1.0, 4, 3, 2])).singular_values_
    array([4., 3.])
    """

    _takes_missing_cells = False
    _is_product = True

    def __init__(
        self,
        n_components: int | None = None,
        *,
        algorithm: str = "auto",
        tol: float = 0.0,
        random_state: Any = 0,
        device: str = "auto",
        verbose: Verbose = "auto",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.tol = tol
        self.random_state = random_state
        self.device = device
        self.verbose = verbose
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    def _fit(self, rows: Rows) -> None:
        check_choice("algorithm", self.algorithm, METHODS)
        data = rows.numeric_view()
        count = self._count(*data.shape)
        with Progress("SVD", self.verbose if rows.workers.is_first else False) as progress:
            seed = rows.workers.decide(seed_from(self.random_state))
            solver = Solver.of(self.algorithm, self.tol, seed, self.device, progress, rows.dtype)
            moments = solver.measure(data, count, centre=False)
            spectrum = solver.spectrum(moments.matrix, count)
        self.mean_, self.n_components_ = moments.mean, count
        self.components_ = complete_basis(spectrum.leading_vectors(count), count)
        self.singular_values_ = np.sqrt(padded(spectrum.values, count))
        self.solver_, self.solver_error_ = spectrum.method, spectrum.error

        squares = self.singular_values_**2 / data.shape[0]
        variances = squares - (self.components_ @ self.mean_) ** 2
        is_exact = spectrum.method == "gram" and moments.matrix.dtype == np.float64
        cancelled = variances < (1e-6 if is_exact else 1e-2) * squares
        if cancelled.any():
            axes = np.ascontiguousarray(self.components_[cancelled].T)
            codes = data.mapped(lambda block: multiply(block, axes))
            variances[cancelled] = measure(codes, centre=True, with_gram=False).scatter / data.shape[0]
        self.explained_variance_ = variances
        self.explained_variance_ratio_ = variances * data.shape[0] / (moments.scatter.sum() or np.inf)

    def _count(self, n_rows: int, n_columns: int) -> int:
        if self.n_components is None:
            return min(2, n_rows, n_columns)
        if n_rows < (count := check_count("n_components", self.n_components)) <= n_columns:
            note(f"n_components={count} is more than the rows allow, so the codes have {n_rows:,} numbers.")
            return n_rows
        return check_rank(count, (n_rows, n_columns))

    @derived
    def _projection(self) -> Projection:
        return Projection(np.zeros_like(self.mean_), self.components_, self.singular_values_)

    def _encode(self, values: Matrix) -> Array:
        return self._projection.encode(self.layout_.numeric_view(values))

    def _decode(self, codes: Array) -> Array:
        return self._projection.decode(codes)


def randomized_svd(
    M: Any,
    n_components: int,
    *,
    n_iter: int | None = None,
    n_oversamples: int = 10,
    tol: float = 0.0,
    random_state: Any = 0,
    device: str = "auto",
) -> tuple[Array, Array, Array]:
    """U, s and Vt of the truncated SVD of a matrix or a SciPy linear operator.

    Parameters
    ----------
    n_iter : int or None
        None runs block Krylov to `tol`, as `PCA` does. A number runs that many power iterations on
        `n_components + n_oversamples` Gaussian vectors, as in Halko et al., with no test of accuracy.

    Examples
    --------
    >>> U, s, Vt = randomized_svd([[3.0, 0], [0, 4], [0, 0]], 1)
    >>> s, Vt
    (array([4.]), array([[0., 1.]]))
    """
    solver = Solver.of("auto", tol, seed_from(random_state), device, Progress("SVD", False))
    operator, dtype = _operator(M, n_components, solver)
    if n_iter is None:
        spectrum = solver.spectrum(operator, n_components)
        values, right = spectrum.values[:n_components], spectrum.vectors[:n_components]
        left = (
            spectrum.left[:n_components] if spectrum.left is not None else other_side(operator, values, right)
        )
        singular_values = np.sqrt(padded(values, n_components))
    else:
        basis = _sampled_range(operator, n_components, n_oversamples, n_iter, solver.seed)
        small, singular_values, right = np.linalg.svd(operator.transposed_times(basis), full_matrices=False)
        left, right = small.T[:n_components] @ basis, right[:n_components]
    signs = canonical_signs(right)[:, None]
    left = np.concatenate([left * signs, complete_basis(left.copy(), n_components)[len(left) :]])
    right = complete_basis(right, n_components)
    return left.T.astype(dtype), singular_values[:n_components], right.astype(dtype, copy=False)


def range_finder(
    A: Any,
    n_components: int,
    *,
    n_iter: int | None = None,
    n_oversamples: int = 10,
    tol: float = 0.0,
    random_state: Any = 0,
    device: str = "auto",
) -> Array:
    """Orthonormal columns Q for which Q Q'A is close to A, a matrix or a SciPy linear operator.

    Parameters
    ----------
    n_iter : int or None
        None gives the best `n_components` columns, by block Krylov run to `tol`. A number gives the
        `n_components + n_oversamples` columns of Halko et al., after that many power iterations.

    Examples
    --------
    >>> import numpy as np
    >>> A = np.random.default_rng(0).normal(size=(50, 40))
    >>> range_finder(A, 5).shape, range_finder(A, 5, n_iter=2).shape
    ((50, 5), (50, 15))
    """
    if n_iter is None:
        return randomized_svd(A, n_components, tol=tol, random_state=random_state, device=device)[0]
    solver = Solver.of("randomized", tol, seed_from(random_state), device, Progress("SVD", False))
    operator, dtype = _operator(A, n_components, solver)
    return _sampled_range(operator, n_components, n_oversamples, n_iter, solver.seed).T.astype(dtype)


def _operator(matrix: Any, n_components: int, solver: Solver) -> tuple[Operator, np.dtype[Any]]:
    if isinstance(matrix, LinearOperator):
        _rank(n_components, matrix.shape)
        return ScipyOperator(matrix), np.result_type(matrix.dtype, np.float32)
    rows = as_rows(matrix)
    return solver.measure(rows, _rank(n_components, rows.shape), centre=False).matrix, rows.dtype


def _sampled_range(operator: Operator, rank: int, n_oversamples: int, n_iter: int, seed: int) -> Array:
    size = min(rank + check_count("n_oversamples", n_oversamples, least=0), *operator.shape)
    return gaussian_range(operator, size, check_count("n_iter", n_iter, least=0), seed)


def _rank(n_components: object, shape: tuple[int, int]) -> int:
    return check_rank(check_count("n_components", n_components), shape)
