"""`ICA` under scikit-learn's arguments."""

from functools import partial
from typing import Any

import numpy as np

from lowdim.core.errors import InputError, note
from lowdim.core.progress import Verbose
from lowdim.core.rows import Rows
from lowdim.core.settings import check_choice, check_number
from lowdim.core.types import Array
from lowdim.independent.contrasts import Contrast, bell, kurtosis, log_cosh
from lowdim.independent.ica import ICA
from lowdim.independent.search import USUAL_TOL

_FUNCTIONS = {"logcosh": log_cosh, "exp": bell, "cube": kurtosis}
_FINEST_TOL = 1e-10


class FastICA(ICA):
    """Orthogonal `ICA` with one contrast. It finds FastICA's solution, also where FastICA would cycle.

    Parameters
    ----------
    n_components, fun, fun_args, whiten, w_init
        As in scikit-learn. The data is always centred and whitened, which changes nothing if it already is.
    tol, max_iter
        As for `ICA`, except that the search always aims for a gradient between 1e-10 and 1e-4.
    algorithm, whiten_solver
        Accepted from scikit-learn code. The sources are always found together.
    random_state, device, verbose
        As for every estimator.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).laplace(size=(2000, 2)) @ [[2, 1, 0], [0, 1, 1]]
    >>> FastICA(2, fun="cube").fit(X).mixing_.shape
    (3, 2)
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        algorithm: str = "parallel",
        whiten: str | bool = "unit-variance",
        fun: Any = "logcosh",
        fun_args: dict[str, Any] | None = None,
        max_iter: int = 2000,
        tol: float | None = None,
        w_init: Any = None,
        whiten_solver: str = "svd",
        random_state: Any = 0,
        device: str = "auto",
        verbose: Verbose = "auto",
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.whiten = whiten
        self.fun = fun
        self.fun_args = fun_args
        self.max_iter = max_iter
        self.tol = tol
        self.w_init = w_init
        self.whiten_solver = whiten_solver
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def transform(self, X: Any, copy: bool = True) -> Array:
        """The sources in each row. `X` is never changed, whatever `copy` says."""
        return self._codes(X)

    def inverse_transform(self, X: Any, copy: bool = True) -> Array:
        """The rows that these sources make."""
        return super().inverse_transform(X)

    def _choices(self) -> tuple[Contrast, bool, int]:
        check_choice("algorithm", self.algorithm, ("parallel", "deflation"))
        check_choice("whiten", self.whiten, ("unit-variance", "arbitrary-variance", False))
        check_choice("whiten_solver", self.whiten_solver, ("svd", "eigh"))
        arguments = self.fun_args or {}
        if callable(self.fun):
            return partial(self.fun, **arguments), True, 0
        check_choice("fun", self.fun, _FUNCTIONS)
        if self.fun == "logcosh" and "alpha" in arguments:
            return partial(_sharpened, check_number("alpha", arguments["alpha"])), True, 0
        return _FUNCTIONS[self.fun], True, 0

    def _tolerances(self) -> tuple[float | None, float]:
        """scikit-learn's `tol` bounds a step's turn. A loose one, read as a gradient, is met at any start."""
        if self.tol is None:
            return super()._tolerances()
        tol = max(check_number("tol", self.tol, zero=True), _FINEST_TOL)
        return min(tol, USUAL_TOL), tol

    def _asked_count(self) -> int | None:
        count = super()._asked_count()
        if count and not self.whiten:
            note("n_components is ignored with whiten=False: white rows have no leading directions.")
        return count if self.whiten else None

    def _start(self, count: int) -> Array | None:
        if self.w_init is not None and np.shape(self.w_init) != (count, count):
            raise InputError(f"w_init must have shape {(count, count)}, not {np.shape(self.w_init)}.")
        return None if self.w_init is None else np.asarray(self.w_init, dtype=np.float64)

    def _fit_complete(self, rows: Rows) -> None:
        super()._fit_complete(rows)
        length, self._cache_ = np.sqrt(rows.shape[0]), {}
        self.whitening_ = self.whitening_ / length  # scikit-learn whitens each column to a length of 1
        if self.whiten == "arbitrary-variance":
            self.components_, self.mixing_ = self.components_ / length, self.mixing_ * length


def _sharpened(alpha: float, sources: Any) -> tuple[Any, Any]:
    slopes, bends = log_cosh(alpha * sources)
    return slopes, alpha * bends
