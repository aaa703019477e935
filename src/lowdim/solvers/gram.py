"""Eigenpairs of A'A from the matrix itself, with those that its rounding hides measured again."""

import sys
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy import linalg

from lowdim.core.errors import InputError
from lowdim.core.threads import scipy_threads
from lowdim.core.types import Array
from lowdim.solvers.krylov import by_krylov
from lowdim.solvers.operators import DOUBLE, NULL, Eigenpairs, GivenProducts, Operator
from lowdim.solvers.products import multiply

LARGEST_GRAM = 8192  # half a gigabyte

_EPSILON = sys.float_info.epsilon
_SIZE_WORTH_A_SEARCH, _SIZE_PER_PAIR = 160, 8


def formed(operator: Operator) -> tuple[Array, Array]:
    """`operator.gram()`, if there is room for it."""
    if (size := operator.shape[1]) > 4 * LARGEST_GRAM:
        raise InputError(
            f"The exact solver would need a {size:,} x {size:,} matrix. Use 'auto' and fewer components."
        )
    return operator.gram()


def leading_pairs(operator: Operator, gram: Array, squares: Array, count: int) -> Eigenpairs | None:
    """Only the first `count`, as accurate as `all_pairs`, or None unless that is both quick and safe."""
    if len(gram) < _SIZE_WORTH_A_SEARCH + _SIZE_PER_PAIR * count:
        return None
    products = GivenProducts(lambda vectors: multiply(gram, vectors.T).T, len(gram))
    tol = 1e-17 if operator.dtype == DOUBLE else 1e-12  # its root is about the error of the vectors
    budget = 2 * count + len(gram) // 3
    pairs = by_krylov(products, count, tol, budget, 0, in_all=2 * budget)[0]
    if pairs.error > tol:  # as on a flat spectrum
        pairs = Eigenpairs(*descending_eigenpairs(gram, count))
    values, vectors = operator.workers.decide((pairs.values, pairs.vectors))
    if len(values) < count:
        return None
    largest_error = 2 * np.finfo(operator.dtype).eps * squares.max() + _EPSILON * values[0]
    return Eigenpairs(values, vectors) if largest_error < _accuracy(operator) * values[-1] else None


def _accuracy(operator: Operator) -> float:
    return 1e-8 if operator.dtype == DOUBLE else 1e-4


def all_pairs(operator: Operator, gram: Array, squares: Array, count: int) -> tuple[Eigenpairs, Operator]:
    """Every pair, and the operator in the precision that the first `count` needed to be accurate."""
    decide, accuracy = operator.workers.decide, _accuracy(operator)
    values, vectors = decide(_of_live_columns(gram, squares))
    if not len(values):
        return Eigenpairs(values, vectors), operator

    # Errors come from the rounding of the entries, and from that of the decomposition.
    entry_rounding, swamping = 2 * np.finfo(operator.dtype).eps, _EPSILON * values[0]
    sizes = vectors**2 @ squares
    resolved = _count_resolved(values, entry_rounding * sizes + swamping, count, accuracy)
    if resolved < len(values) and operator.dtype == DOUBLE:  # the second kind needs no pass over the data
        is_small = np.arange(len(values)) >= resolved
        swamping = np.where(is_small, _EPSILON * (sizes + abs(values))[is_small].max(), swamping)
        values, vectors = decide(_refine(lambda small: small @ gram, values, vectors, resolved))
        sizes = vectors**2 @ squares
    errors = entry_rounding * sizes + swamping
    if resolved < len(values):
        kept = len(values) - _count_dependent(operator, values, vectors, squares, errors)
        values, vectors, sizes = values[:kept], vectors[:kept], sizes[:kept]
        resolved = _count_resolved(values, errors[:kept], count, accuracy)
    if operator.dtype != DOUBLE and len(values) - resolved > len(values) // 4:
        return all_pairs(operator := operator.in_double(), *operator.gram(), count)
    double = operator.in_double() if resolved < len(values) else operator
    while resolved < len(values):
        values, vectors = decide(_refine(double.gram_times, values, vectors, resolved))
        rest, sizes = values[resolved:], vectors**2 @ squares
        errors = np.where(rest > NULL * sizes[resolved:], _EPSILON * abs(rest[0]), 0)
        # What is far below the largest of the rest is still unresolved, unless all of it is noise.
        errors += _EPSILON * rest[0] * bool(errors.any())
        resolved += max(1, _count_resolved(rest, errors, max(1, count - resolved), 1e-8))
    (real,) = (values > NULL * sizes).nonzero()
    order = real[(-values[real]).argsort(kind="stable")]
    return Eigenpairs(values[order], vectors[order]), operator


def descending_eigenpairs(matrix: Array, count: int | None = None) -> tuple[Array, Array]:
    """The values of a symmetric matrix and its vectors as rows: the first `count`, or all."""
    if count and 8 * count <= (size := len(matrix)):
        # Among equal values it can fail, or find too few.
        with suppress(np.linalg.LinAlgError), scipy_threads(size):
            values, vectors = linalg.eigh(
                matrix, subset_by_index=(size - count, size - 1), check_finite=False
            )
            if len(values) == count:
                return values[::-1], vectors.T[::-1]
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors.T[::-1][:count]


def _of_live_columns(gram: Array, squares: Array) -> tuple[Array, Array]:
    (live,) = squares.nonzero()
    if len(live) == len(gram):
        return descending_eigenpairs(gram)
    values, axes = descending_eigenpairs(gram[live].take(live, axis=1))
    vectors = np.zeros((len(live), len(gram)))
    vectors[:, live] = axes
    return values, vectors


def _count_resolved(values: Array, errors: Array, count: int, accuracy: float) -> int:
    """How many values stand clear of every rounding error that could reach the first `count`."""
    if not (doubtful := errors > accuracy * values).any():
        return len(values)
    doubtful &= (errors > 0) & (values + 10 * errors >= values[min(count, len(values)) - 1])
    if not doubtful.any():
        return len(values)
    # A direction's leaning on the doubtful ones is corrected to first order, so only its square counts.
    is_clear = np.sqrt(accuracy) / 3 * values > errors[doubtful].max()
    return min(int(is_clear.sum()), int(doubtful.argmax()))


def _count_dependent(operator: Operator, values: Array, vectors: Array, squares: Array, errors: Array) -> int:
    """How many of the last values are zero because a few columns depend on each other exactly.

    Those columns alone can prove it, which saves a pass over all the others.
    """
    kept = int((values > 10 * errors).sum())
    if kept in (0, len(values)) or not values[kept - 1] > 100 * errors[kept:].max() > values[kept]:
        return 0
    shares = vectors[kept:] ** 2 * squares
    (used,) = (shares > 1e-6 * shares.sum(axis=1, keepdims=True)).any(axis=0).nonzero()
    if 8 * len(used) > len(squares) or (part := operator.of_columns(used)) is None:
        return 0
    n_dependent = len(used) - len(all_pairs(part, *part.gram(), len(used))[0].values)
    return n_dependent if n_dependent == len(values) - kept else 0


def _refine(
    gram_times: Callable[[Array], Array], values: Array, vectors: Array, resolved: int
) -> tuple[Array, Array]:
    """Measure the unresolved directions again on their own, where the large ones no longer swamp them."""
    large, small = vectors[:resolved], vectors[resolved:]
    products = gram_times(small)
    cross = products @ large.T
    leaning = cross / values[:resolved]
    if np.abs(leaning).max(initial=0) > 0.02:  # only noise leans so far, and a first-order step would skew it
        leaning *= np.abs(leaning).max(axis=0) < 1e-4
    # The Schur complement takes out what the small directions still hold of the large ones.
    small_values, rotation = descending_eigenpairs(products @ small.T - leaning @ cross.T)
    refined = [large + leaning.T @ small, rotation @ (small - leaning @ large)]
    return np.concatenate([values[:resolved], small_values]), np.concatenate(refined)
