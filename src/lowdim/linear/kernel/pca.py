"""Kernel PCA: PCA of features phi(x) that are known only by k(x, y) = phi(x).phi(y).

Its codes are the centred kernel's leading eigenvectors (Schoelkopf, Smola and Mueller 1998).
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from lowdim.core.errors import InputError, note
from lowdim.core.estimator import derived
from lowdim.core.progress import Progress, Verbose
from lowdim.core.rows import Rows
from lowdim.core.settings import check_choice, check_count, check_number, seed_from
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.linear.filling import FillsGaps
from lowdim.linear.kernel import choosing, preimages, routes
from lowdim.linear.kernel.functions import Points
from lowdim.linear.kernel.preimages import Preimages
from lowdim.linear.kernel.solving import MOST_FOR_DENSE, Expansion, Request
from lowdim.linear.principal import padded
from lowdim.solvers.products import multiply
from lowdim.solvers.spectrum import canonical_signs

_MOST_STREAMED_ROWS = 2**17


class KernelPCA(FillsGaps):
    """Principal components in a kernel's feature space, with a way back to the rows.

    Parameters
    ----------
    n_components : int or None
        None keeps every component that stands above rounding.
    kernel : str or callable
        "rbf", "poly", "cosine", "laplacian", "linear", "sigmoid" or "precomputed"; or a function, of two
        sets of rows or of two rows, which also gets `kernel_params`.
    gamma : float or None
        By default one over the median squared distance between rows ("rbf"), the median L1 distance
        ("laplacian") or the mean squared length ("poly", "sigmoid").
    degree, coef0 : float
        The polynomial is (gamma x.y + coef0) ** degree, and the sigmoid tanh(gamma x.y + coef0).
    n_landmarks : "auto", int or None
        "auto" is exact up to 20,000 rows, and then draws landmarks until the eigenvalues are within
        about 0.5%. A number fixes the most landmarks, and None is always exact.
    alpha : float or None
        The ridge of the regression from codes to rows. By default cross-validation picks it.
    fit_inverse_transform : bool
        Learn that regression in `fit`, rather than when it is first needed.
    eigen_solver : str
        "auto" picks by size. "dense" decomposes the whole kernel; "arpack" and "randomized" are block Krylov.
    tol, max_iter
        Block Krylov's relative error in the eigenvalues, and its most steps. 0 means 1e-6 while the kernel
        fits in memory and then 1e-4, or for "arpack" about all that the precision allows.
    remove_zero_eig : bool
        Leave out the components past the kernel's rank, whose codes are zero.
    random_state, device, verbose
        As for every estimator.
    iterated_power, copy_X, n_jobs
        Accepted from scikit-learn code, and not needed.

    Attributes
    ----------
    eigenvalues_, eigenvectors_, gamma_, X_transformed_fit_
        As in scikit-learn, in float64.
    X_fit_ : array or sparse matrix
        The rows that new ones are compared with: all the training rows, or the landmarks.
    n_landmarks_ : int or None
        None if the fit is exact.
    approximation_error_ : float
        A cautious estimate of the largest relative error of an eigenvalue.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> X, ring = make_circles(200, factor=0.2, noise=0.02, random_state=0)
    >>> codes = KernelPCA(1, gamma=3).fit_transform(X)[:, 0]
    >>> len(set(zip(ring, codes > 0)))  # the sign of one code tells the rings apart
    2
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: str | Callable[..., Any] = "rbf",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_landmarks: int | Literal["auto"] | None = "auto",
        alpha: float | None = None,
        fit_inverse_transform: bool = False,
        eigen_solver: str = "auto",
        tol: float = 0.0,
        max_iter: int | None = None,
        remove_zero_eig: bool = False,
        random_state: Any = 0,
        device: str = "auto",
        verbose: Verbose = "auto",
        iterated_power: int | str = "auto",
        copy_X: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.n_landmarks = n_landmarks
        self.alpha = alpha
        self.fit_inverse_transform = fit_inverse_transform
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.remove_zero_eig = remove_zero_eig
        self.random_state = random_state
        self.device = device
        self.verbose = verbose
        self.iterated_power = iterated_power
        self.copy_X = copy_X
        self.n_jobs = n_jobs

    def fit_transform(self, X: Any, y: object = None) -> Array:
        """Fit, and give the training rows' codes without computing the kernel again."""
        codes = self.fit(X).X_transformed_fit_
        is_sampled = isinstance(X, Rows) and len(codes) < X.shape[0]
        return self._codes(X) if is_sampled else np.array(codes, self._input_type_)

    def _fit(self, rows: Rows) -> None:
        self._input_type_ = rows.dtype
        if self.kernel == "precomputed" and rows.has_missing_cells():
            rows.refuse(np.isnan, "is missing (NaN), which no cell of a precomputed kernel can be.")
        if self.kernel != "precomputed":  # the fit keeps a code for each of its rows
            seed = rows.workers.decide(seed_from(self.random_state))
            if (sample := rows.at_most(_MOST_STREAMED_ROWS, seed)) is not rows:
                rows.has_missing_cells()  # names an infinite cell by its own row
                note(f"Kernel PCA is fitted on a uniform sample of {sample.shape[0]:,} rows.")
                rows = sample
        super()._fit(rows)

    def _fit_complete(self, rows: Rows) -> None:
        kernel = choosing.parse(self.kernel, self.gamma, self.degree, self.coef0, self.kernel_params)
        with Progress("Kernel PCA", self.verbose if rows.workers.is_first else False) as progress:
            request = self._request(rows, progress)
            setting = choosing.fitted_to(rows, kernel)
            found, self.n_landmarks_ = rows.workers.decide(
                routes.expand(rows, setting, request, self.n_landmarks)
            )
        if not len(found.values):
            raise choosing.no_variance()
        if kernel.name in ("rbf", "laplacian") and rows.shape[0] > 10 and abs(found.values[0] - 1) < 1e-3:
            note(
                f"With gamma={setting.kernel.gamma:g} no two rows are alike, so new rows get codes near "
                "zero. Lower gamma, or leave it unset."
            )
        self.kernel_, self.gamma_, self.mean_ = setting.kernel, setting.kernel.gamma, setting.mean
        keeps_zeros = self.n_components is not None and not self.remove_zero_eig
        self._adopt(found, request.count if keeps_zeros else len(found.values))
        self.preimages_: Preimages | None = None
        if self.n_landmarks_ is not None:
            self._examples_ = _examples(rows)
        if self.fit_inverse_transform:
            self.preimages_ = self._preimages

    def _request(self, rows: Rows, progress: Progress) -> Request:
        check_choice("eigen_solver", self.eigen_solver, ("auto", "dense", "arpack", "randomized"))
        if self.alpha is not None:
            check_number("alpha", self.alpha, zero=True)
        most = rows.shape[0]
        if self.n_landmarks not in ("auto", None):
            most = min(most, check_count("n_landmarks", self.n_landmarks, 2))
        if self.n_components is None:
            count = min(most, rows.shape[1]) if self.kernel in ("linear", "cosine") else most
        else:
            count = min(check_count("n_components", self.n_components), rows.shape[0])
        if count > most:
            raise InputError(f"n_components={count} needs at least as many landmarks, not {most}.")
        if max(count, most * (self.eigen_solver == "dense")) > MOST_FOR_DENSE:
            raise InputError(
                f"Decomposing the whole kernel takes at most {MOST_FOR_DENSE:,} rows, not {most:,}. "
                "Set n_components to the number that you need, with eigen_solver='auto'."
            )
        max_iter = None if self.max_iter is None else check_count("max_iter", self.max_iter)
        tol = check_number("tol", self.tol, zero=True, below=1)
        seed = rows.workers.decide(seed_from(self.random_state))
        return Request(count, self.eigen_solver, tol, max_iter, seed, self.device, progress)

    def _adopt(self, found: Expansion, count: int) -> None:
        signs = canonical_signs(found.vectors.T)
        self.n_components_, self.eigenvalues_ = count, padded(found.values, count)
        self.eigenvectors_, self.X_transformed_fit_, self.weights_, self.offsets_ = (
            padded(part * signs, count) for part in (found.vectors, found.codes, found.weights, found.offsets)
        )
        self.X_fit_, self.precision_ = found.references, found.dtype.name
        self.approximation_error_ = found.error

    def _references(self, dtype: np.dtype[Any]) -> list[tuple[Points, Array]]:
        """The prepared reference rows with their weights, a strip at a time."""
        if dtype not in self._cache_:
            if self.X_fit_ is None:
                strips = [Points(None, None, slice(None))]
            else:
                strips = self.kernel_.strips(self.X_fit_, dtype)
            self._cache_[dtype] = [(strip, self.weights_[strip.span].astype(dtype)) for strip in strips]
        references: list[tuple[Points, Array]] = self._cache_[dtype]
        return references

    def _encode_complete(self, values: Matrix) -> Array:
        dtype = np.promote_types(values.dtype, self.precision_)
        points, codes = self.kernel_.points(values, dtype), -self.offsets_
        for strip, weights in self._references(dtype):
            codes = codes + multiply(self.kernel_.between(points, strip), weights)
        return np.asarray(codes, values.dtype)

    def _rows_per_block(self) -> int:
        return int(np.clip(2**23 // len(self.mean_), 64, 512))

    @derived
    def _preimages(self) -> Preimages:
        if self.kernel_.name == "precomputed":
            raise InputError(
                "A precomputed kernel has no rows to go back to. Pass the rows, and the kernel as a function."
            )
        if self.preimages_ is not None:
            return self.preimages_
        ids, rows = _examples(Rows.of(self.X_fit_)) if self.n_landmarks_ is None else self._examples_
        rows = rows if self.kernel_.is_sparse else np.ascontiguousarray(dense(rows))
        return Preimages.learn(self.X_transformed_fit_[ids], rows, self.alpha)

    def _decode(self, codes: Array) -> Array:
        return self._preimages.of(codes)

    def _prepare_to_decode(self) -> None:
        _ = self._preimages

    @property
    def is_linear(self) -> bool:
        return False

    @property
    def holds_training_rows(self) -> bool:
        """Whether a saved file shows rows of the data."""
        return self.kernel != "precomputed"

    def findings(self) -> dict[str, float]:
        figures = {"gamma": self.gamma_, "landmarks": self.n_landmarks_}
        figures["estimated relative error of the eigenvalues"] = self.approximation_error_
        return {name: value for name, value in figures.items() if value is not None}

    def _saved_state(self) -> dict[str, Any]:
        state = super()._saved_state()
        # An exact fit holds all the rows, so it can leave the pre-images until they are needed.
        if state["fitted"] and (self.n_landmarks_ is not None or KernelPCA._preimages in self._cache_):
            state["fitted"]["preimages_"] = self._preimages
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.allow_nan = not tags.input_tags.pairwise
        return tags


def _examples(rows: Rows) -> tuple[Array, Matrix]:
    """The rows that pre-images are learned from, and their ids."""
    ids = rows.sample_ids(preimages.MOST_ROWS, 0)
    return ids, rows.take(ids).matrix()
