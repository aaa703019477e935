"""The leading eigenpairs of a positive semi-definite operator, by block Lanczos with thick restarts.

Power iteration keeps only its last block of products. A block Krylov method keeps them all and picks
the best vectors from their span, so narrow blocks reach a given accuracy in far fewer products
(Musco and Musco 2015; Tropp and Webber 2023).
"""

import math
from collections.abc import Callable

import numpy as np

from lowdim.core.settings import generator_for
from lowdim.core.threads import own_threads_if
from lowdim.core.types import Array
from lowdim.core.workers import Workers
from lowdim.solvers.operators import DOUBLE, NULL, Eigenpairs, Symmetric

Report = Callable[[float | None, str], None]

_LOOSEST_LATER_TOL = 1e-4
_CELLS_WORTH_PROBING = 2**17  # of the basis
_SMALL_CELLS = 2**20  # of a matrix whose products cost less than threads or a test of convergence


def strictest_tol(dtype: object) -> float:
    """For users of "arpack", who expect the vectors to be exact too."""
    return 1e-14 if dtype == DOUBLE else 1e-6


def basis_limit(count: int, block_size: int) -> int:
    """The most vectors that the search keeps. The dimension must be larger."""
    return 2 * count + 9 * block_size


def by_krylov[Products: Symmetric](
    operator: Products,
    count: int,
    tol: float,
    max_products: int,
    seed: int,
    report: Report | None = None,
    guess: Array | None = None,
    *,
    in_all: float = math.inf,
) -> tuple[Eigenpairs, Products]:
    """The pairs, and the operator in the precision that they needed.

    They are found in rounds. Each round projects out the larger ones that are already known. A `guess`
    must be near the leading vectors, and hold more than `count` of them. `max_products` is for one round.
    If all rounds need more than `in_all`, the pairs are incomplete and their error is infinite.
    """
    if operator.dtype != DOUBLE and tol < 1e-6:
        operator = operator.in_double()
    generator = generator_for(seed)
    dimension, block_size = operator.shape[1], operator.block_size
    is_small = operator.shape[0] * dimension <= _SMALL_CELLS
    values, vectors, error = np.empty(0), np.empty((0, dimension)), 0.0

    def outside(block: Array) -> Array:
        return block - (block @ vectors.T) @ vectors if len(vectors) else block

    def multiply(block: Array) -> Array:
        nonlocal in_all
        in_all -= len(block)
        return outside(operator.gram_times(outside(block)))

    while (wanted := count - len(values)) and error <= tol:
        if len(values) and in_all < 2 * wanted:
            return Eigenpairs(values, vectors, math.inf), operator
        # To a loose tolerance, a flat spectrum is one cluster after another, and each would take a round.
        aim = min(tol, _LOOSEST_LATER_TOL) if len(values) else tol
        start = generator.standard_normal((block_size, dimension)) if guess is None else guess
        with own_threads_if(operator.has_own_threads and not is_small):
            found = _lanczos(
                multiply,
                outside(start),
                wanted,
                tol=aim,
                resolution=1e-9 if operator.dtype == DOUBLE else 1e-5,
                floor=max(NULL * values.sum(), operator.noise),
                max_products=max_products,
                generator=generator,
                workers=operator.workers,
                report=report,
                first_check=0 if guess is not None else (wanted + block_size) * (3 if is_small else 1),
            )
        guess = None
        if operator.dtype != DOUBLE and len(found.values) < wanted:
            operator = operator.in_double()
            continue
        if not len(found.values):
            break
        found = operator.workers.decide(found)
        reached = max(aim, found.error)
        sure = _count_complete(found.values, len(start), reached) if found.error <= tol else count
        values = np.concatenate([values, found.values[:sure]])
        vectors = np.concatenate([vectors, outside(found.vectors[:sure])])
        error = max(error, found.error)
    if (values[1:] > values[:-1]).any():  # a later round found more of a cluster
        order = np.argsort(-values, kind="stable")
        values, vectors = values[order], vectors[order]
    return Eigenpairs(values, vectors, error), operator


def _count_complete(values: Array, block_size: int, tol: float) -> int:
    """A block may find only `block_size` values of a tight cluster. What follows that many is in doubt."""
    lasts = values[block_size - 1 :]
    spans, gaps = values[: len(lasts)] - lasts, -np.diff(lasts, append=lasts[-1:])
    clustered = lasts[spans < np.maximum((4 * tol + 1e-9) * lasts, gaps / 20)]
    return int((values > (1 - tol - 1e-9) * clustered[0]).sum()) if len(clustered) else len(values)


def _lanczos(
    multiply: Callable[[Array], Array],
    start: Array,
    count: int,
    *,
    tol: float,
    resolution: float,
    floor: float,
    max_products: int,
    generator: np.random.Generator,
    workers: Workers,
    report: Report | None,
    first_check: int,
) -> Eigenpairs:
    """Up to `count` pairs, each value within about `tol` of the truth unless the products run out.

    A value's relative error is at most its squared residual |C v - value v| / value, divided by its
    relative gap to the values that the search has not yet seen.

    Pairs under `floor`, or under `resolution` times the largest value, are lost in rounding and are
    left out. The rows of `start` are the first block, and `first_check` products come before any test.
    """
    size, dimension = start.shape
    limit = basis_limit(count, size)
    basis, projected = np.empty((limit + size, dimension)), np.zeros((limit, limit))
    basis[:size] = _new_directions(start, basis[:0], 0, generator)[0]
    watch = _Watch(generator.standard_normal((2, limit)), min(1e-8, tol / 100))
    filled, coupled_from, n_products, next_check = 0, 0, 0, first_check
    while True:
        newest, filled = slice(filled, filled + size), filled + size
        products = multiply(basis[newest])
        n_products += size
        # In exact arithmetic only the last two blocks overlap the products.
        near = slice(coupled_from, filled)
        overlap = products @ basis[near].T
        scale = np.abs(overlap).max()
        products = products - overlap @ basis[near]
        projected[newest, :filled] = 0
        if watch.sees_a_leak(products, basis[:filled]):
            projected[newest, :filled] = leak = products @ basis[:filled].T
            products -= leak @ basis[:filled]
            scale = max(scale, np.abs(leak).max())
        projected[newest, near] += overlap
        basis[filled : filled + size], remainder = _new_directions(products, basis[:filled], scale, generator)
        coupled_from = newest.start

        is_full = filled + size > limit
        if n_products < min(next_check, max_products) and not is_full:
            continue
        values, rotation = np.linalg.eigh(projected[:filled, :filled], UPLO="L")
        values, rotation = values[::-1], rotation[:, ::-1].T
        resolved = int((values[:count] > max(resolution * values[0], floor)).sum())
        residuals = np.linalg.norm(rotation[:resolved, newest] @ remainder / values[:resolved, None], axis=1)
        gaps = 1 - values[min(count + size, filled) - 1] / values[:resolved]
        errors = residuals**2 / np.maximum(gaps, 0.01)
        resolved, n_open = workers.decide((resolved, int((errors > tol).sum())))
        if not n_open or n_products >= max_products:
            vectors = rotation[:resolved] @ basis[:filled]
            return Eigenpairs(values[:resolved], vectors, float(errors.max(initial=0)))
        if report:
            report(1 - n_open / count, f"{count - n_open} of {count} components")
        # A check costs the cube of the basis size, and each new vector rarely settles a whole pair.
        next_check = n_products + int(n_open * min(2, (filled / 200) ** 2 + 0.2))
        if is_full:
            keep = count + (filled - count) // 3
            basis[:keep] = rotation[:keep] @ basis[:filled]
            basis[keep : keep + size] = basis[filled : filled + size]
            projected[:keep, :keep] = np.diag(values[:keep])
            filled, coupled_from = keep, 0
            watch.forget()


class _Watch:
    """Tells from two random mixtures of the basis whether rounding has led new vectors back into it.

    That takes several steps to build up, and until then it does no harm (Simon 1984).
    """

    def __init__(self, weights: Array, most: float) -> None:
        self._weights, self._most = weights, most
        self.forget()

    def forget(self) -> None:
        self._mixtures: Array | float = 0.0
        self._n_mixed = 0

    def sees_a_leak(self, vectors: Array, basis: Array) -> bool:
        if basis.size < _CELLS_WORTH_PROBING:
            return True
        self._mixtures += self._weights[:, self._n_mixed : len(basis)] @ basis[self._n_mixed :]
        self._n_mixed = len(basis)
        unit = max(vectors.max(), -vectors.min()) or 1.0
        scaled = vectors / unit
        shortest = np.linalg.eigvalsh(scaled @ scaled.T)[0]
        return bool(np.square(self._mixtures @ scaled.T).sum() >= self._most**2 * shortest)


def _new_directions(
    products: Array, basis: Array, scale: float, generator: np.random.Generator
) -> tuple[Array, Array]:
    """Orthonormal rows N, outside the basis as the products are, and R with products = R N."""
    unit = scale or 1.0
    products = products / unit
    sizes, axes = np.linalg.eigh(products @ products.T)
    if sizes[0] > 1e-4 * max(sizes[-1], 1e-6):
        # The symmetric root does not depend on the signs of the axes, in which workers could differ.
        return (axes / np.sqrt(sizes)) @ axes.T @ products, unit * (axes * np.sqrt(sizes)) @ axes.T
    # The block has all but lost a direction. Noise at the level of rounding supplies a new one.
    directions = products + 1e-18 * generator.standard_normal(products.shape)
    for _ in range(2):
        directions = np.linalg.qr(directions.T)[0].T
        directions -= (directions @ basis.T) @ basis
    directions = np.linalg.solve(np.linalg.cholesky(directions @ directions.T), directions)
    return directions, unit * (products @ directions.T)
