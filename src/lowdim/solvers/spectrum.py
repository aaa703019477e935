"""The leading eigenpairs of A'A for an operator A: the one eigensolver behind PCA, kernel PCA and the SVD.

Squaring A loses its small singular values to rounding. Both routes, `gram` and `krylov`, therefore test which
pairs they have really resolved, and go back to A itself for the rest.
"""

import warnings
from dataclasses import dataclass
from typing import Literal

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from lowdim.core.settings import generator_for
from lowdim.core.types import Array
from lowdim.solvers.gram import LARGEST_GRAM, all_pairs, formed, leading_pairs
from lowdim.solvers.krylov import Report, basis_limit, by_krylov
from lowdim.solvers.operators import Operator
from lowdim.solvers.products import NARROW

Method = Literal["auto", "gram", "krylov"]


@dataclass(frozen=True)
class Spectrum:
    """Squared singular values above rounding noise, and their right vectors as rows."""

    values: Array
    vectors: Array
    method: Literal["gram", "krylov"]
    error: float
    is_whole: bool  # whether the pairs past those asked for are here too, if less accurately
    left: Array | None = None  # the left vectors, where they came free
    gram: Array | None = None  # A'A, if it was formed but not wholly decomposed

    def leading_vectors(self, count: int) -> Array:
        """A copy if there are more, so that the result does not keep them all alive."""
        return self.vectors[:count].copy() if len(self.vectors) > count else self.vectors


def choose_method(
    shape: tuple[int, int], count: int, density: float = 1.0, method: Method = "auto"
) -> Method:
    """The route that needs less work for a matrix of this shape."""
    if min(shape) <= basis_limit(count, NARROW) + 2 * NARROW:
        return "gram"
    if method != "auto":
        return method
    if min(shape) <= 512 or (min(shape) <= 1024 and max(shape) >= 10 * min(shape) and density == 1):
        return "gram"  # exact, and quick enough
    return "gram" if _products_for_a_gram(shape, count, density) < 2.5 * count + 80 else "krylov"


def _products_for_a_gram(shape: tuple[int, int], count: int, density: float) -> float:
    """How many Krylov products cost as much as forming and solving the Gram matrix."""
    short, long = min(shape), max(shape)
    if short > LARGEST_GRAM:
        return np.inf
    # Sparse arithmetic is some 30 times slower per non-zero, and narrow products reach 60% of peak.
    slowness = 1 if density == 1 else 30
    gram = long * (short * density) ** 2 * slowness**2 + 14 * short**3
    upkeep = (4000 + 70 * count) * short  # of the basis
    return float(gram / (7 * long * short * density * slowness + upkeep))


def leading_spectrum(
    operator: Operator, count: int, method: Method, *, tol: float, seed: int, report: Report | None = None
) -> Spectrum:
    """The first `count` pairs, or fewer if the rank is lower. The work is done on the shorter side."""
    short = (operator.transposed() if operator.shape[0] < operator.shape[1] else None) or operator
    is_transposed = short is not operator
    shape = (max(short.shape), short.shape[1])
    pairs = None
    if not operator.has_gram and choose_method(shape, count, operator.density, method) == "krylov":
        # A flat spectrum converges slowly, so the search stops once the exact route is clearly cheaper.
        affordable = 2 * _products_for_a_gram(shape, count, operator.density) if method == "auto" else np.inf
        most = 200 * (count + NARROW)
        may_give_up = affordable < most
        in_all = affordable if may_give_up else np.inf
        pairs, short = by_krylov(short, count, tol, int(min(affordable, most)), seed, report, in_all=in_all)
        if pairs.error > tol and may_give_up:
            pairs = None
        elif pairs.error > tol:
            warnings.warn(
                f"The components reached an estimated error of {pairs.error:.1e}, not {tol:.1e}. "
                "Raise tol, or ask for the exact solver, 'full'.",
                ConvergenceWarning,
                stacklevel=2,
            )
    route: Literal["gram", "krylov"] = "krylov" if pairs else "gram"
    gram, is_whole = None, False
    if not pairs:
        gram, squares = formed(short)
        pairs = leading_pairs(short, gram, squares, count) if method == "auto" else None
        if not pairs:
            (pairs, short), gram, is_whole = all_pairs(short, gram, squares, count), None, True
    if not is_transposed:
        return Spectrum(pairs.values, pairs.vectors, route, pairs.error, is_whole, gram=gram)
    values, left = pairs.values[:count], pairs.vectors[:count]
    is_whole &= len(pairs.values) <= count
    return Spectrum(values, other_side(short, values, left), route, pairs.error, is_whole, left)


def other_side(operator: Operator, values: Array, vectors: Array) -> Array:
    """The left singular vectors, as rows, from the right ones."""
    if not len(values):
        return np.empty((0, operator.shape[0]))
    spread = np.sqrt(values[0] / values[-1])
    if spread > 100:
        operator = operator.in_double()
    left = operator.times(vectors / np.sqrt(values)[:, None])
    if spread > 100:  # rounding in the large directions shows in the small ones
        left = np.linalg.inv(np.linalg.cholesky(left @ left.T)) @ left
    return left


def complete_basis(vectors: Array, count: int) -> Array:
    """Add rows up to `count` that depend only on the span of the given ones, and fix every sign in place."""
    if len(vectors) < count:
        extra = generator_for(0).standard_normal((count - len(vectors), vectors.shape[1]))
        for _ in range(2):
            extra = np.linalg.qr((extra - (extra @ vectors.T) @ vectors).T)[0].T
        vectors = np.concatenate([vectors, extra])
    vectors *= canonical_signs(vectors)[:, None]
    return vectors


def canonical_signs(vectors: Array) -> Array:
    """The signs that make each row's largest entry positive. Rounding does not decide a tie."""
    highest, lowest = vectors.max(axis=1), vectors.min(axis=1)
    signs = np.where(highest >= -lowest, 1.0, -1.0)
    for row in (abs(highest + lowest) < 1e-5 * highest).nonzero()[0]:
        signs[row] = np.sign(vectors[row, np.argmax(np.abs(vectors[row]) > (1 - 2e-5) * highest[row])])
    return signs
