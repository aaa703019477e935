"""A kernel fitted to the data: its width, its centre, and the precision that it needs."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import pdist

from lowdim.core.devices import HOST, Device, choose_device
from lowdim.core.errors import InputError
from lowdim.core.rows import Block, Rows
from lowdim.core.settings import check_choice, check_number
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.linear.kernel.functions import FAR, Kernel, dense_where_used, squared_lengths
from lowdim.solvers.moments import density
from lowdim.solvers.operators import DOUBLE

NAMES = ("rbf", "poly", "polynomial", "cosine", "laplacian", "linear", "sigmoid", "precomputed")
_SAMPLE_ROWS = 256
_MOST_FOR_SINGLE = 100.0  # an exponent's error is about this many roundings


class Setting(NamedTuple):
    """A kernel and how to compute it on the training rows."""

    kernel: Kernel
    mean: Array
    dtype: np.dtype[Any]
    cost: float  # operations per value
    farthest: int = 0  # the row that lies farthest from the centre
    suits_a_gpu: bool = False

    def device(self, name: object, n_values: float) -> Device:
        device = choose_device(name, n_values * self.cost)
        return device if self.suits_a_gpu else HOST


def parse(kernel: Any, gamma: Any, degree: Any, coef0: Any, arguments: Any) -> Kernel:
    if callable(kernel):
        if not isinstance(arguments, dict | None):
            raise InputError(f"kernel_params must be a dict or None, not {arguments!r}.")
        return Kernel("matrix function", function=kernel, arguments=arguments or {})
    check_choice("kernel", kernel, NAMES)
    gamma = None if gamma is None else check_number("gamma", gamma)
    if not isinstance(coef0, int | float | np.number) or not np.isfinite(coef0):
        raise InputError(f"coef0 must be a finite number, not {coef0!r}.")
    name = "poly" if kernel == "polynomial" else kernel
    has_gamma = name in ("rbf", "poly", "laplacian", "sigmoid")
    return Kernel(name, gamma if has_gamma else None, check_number("degree", degree), float(coef0))


def fitted_to(rows: Rows, kernel: Kernel) -> Setting:
    if kernel.name == "precomputed":
        return _precomputed(rows, kernel)
    share = density(rows)
    count = _SAMPLE_ROWS // 2 if share < 1 else int(np.clip(2**23 // rows.shape[1], 16, _SAMPLE_ROWS))
    kernel = replace(kernel, is_sparse=share < 1)
    sample = kernel.shifted((rows if rows.shape[0] <= count else rows.sample(count, 0)).matrix())
    if kernel.name in ("rbf", "laplacian", "linear") and not kernel.is_sparse:
        # A median ignores outliers, and is exact for a constant column.
        few = sample[:: -(-len(sample) // 64)]
        kernel = replace(kernel, centre=np.sort(few, axis=0)[len(few) // 2])
    mean, is_used, squares = _survey(rows, kernel)
    cost = 2 * rows.shape[1] * (30 * share**2 if kernel.is_sparse else 1) + 200
    if kernel.function is not None:
        return Setting(_probed(kernel, sample), mean, DOUBLE, 10 * cost, int(squares.argmax()))
    if kernel.gamma is None and kernel.name not in ("linear", "cosine"):
        kernel = replace(kernel, gamma=default_gamma(kernel.name, sample, float(squares.mean())))
    reach = float(squares.max()) * (kernel.gamma or 1)
    has_far_rows = kernel.name == "rbf" and 2 * reach > FAR
    # Only inner products are blind to a column in which one side is zero.
    if not (kernel.is_sparse or has_far_rows or kernel.name == "laplacian" or is_used.mean() > 0.95):
        kernel = replace(kernel, columns=np.flatnonzero(is_used))

    if kernel.name == "laplacian":
        reach *= kernel.gamma or 1
    if kernel.name in ("rbf", "laplacian"):
        suits_single = reach < _MOST_FOR_SINGLE
    else:
        power = kernel.degree if kernel.name == "poly" else 1
        size = reach + abs(kernel.coef0) * (kernel.name == "poly")
        suits_single = kernel.name == "cosine" or abs(np.log10(size or 1)) * power < 8
    dtype = rows.dtype if suits_single and not kernel.is_sparse else DOUBLE
    return Setting(
        kernel, mean, dtype, cost, int(squares.argmax()), suits_a_gpu=not (kernel.is_sparse or has_far_rows)
    )


def default_gamma(name: str, sample: Matrix, mean_square: float) -> float:
    """One over the median distance between unequal rows, or for inner products over the mean square."""
    if name in ("poly", "sigmoid"):
        return 1 / mean_square
    (sample,) = dense_where_used(sample)
    distances = _squared_distances(sample) if name == "rbf" else pdist(sample, "cityblock")
    if distances.any():
        return 1 / float(np.median(distances[distances > 0]))
    return float(mean_square ** -(1 if name == "rbf" else 0.5))


def _squared_distances(rows: Array) -> Array:
    """As `pdist` gives them, but by a matrix product wherever that does not cancel."""
    if rows.shape[1] > 32:
        gaps = rows - rows[0]
        products = gaps @ gaps.T
        is_upper, sizes = ~np.tri(len(rows), dtype=bool), products.diagonal()[:, None] + products.diagonal()
        distances = (sizes - 2 * products)[is_upper]
        if (distances > 1e-4 * sizes[is_upper]).all():
            return np.asarray(distances)
    return np.asarray(pdist(rows, "sqeuclidean"))


def _survey(rows: Rows, kernel: Kernel) -> tuple[Array, Array, Array]:
    """The mean, the columns that ever leave the centre, and each row's squared distance from it."""
    squares = np.zeros(rows.shape[0])

    def measure(block: Block) -> tuple[Array, Array, bool]:
        values = kernel.shifted(block.values)
        with np.errstate(over="ignore"):
            squares[block.span] = squared_lengths(values)
        is_used = np.zeros(rows.shape[1]) if kernel.is_sparse else values.any(axis=0)
        return values.sum(axis=0), is_used, bool(values.nnz if kernel.is_sparse else is_used.any())

    sums, uses, varies = rows.sum(measure, 4096 if kernel.is_sparse else max(16, rows.block_rows() // 4))
    squares = rows.workers.sum(squares)
    if not varies:
        raise no_variance()
    if not 1e-280 < squares.max() < 1e280:
        raise InputError("The values are too large or too small for float64 to square. Change their units.")
    return sums / rows.shape[0] + (0 if kernel.centre is None else kernel.centre), uses > 0, squares


def no_variance() -> InputError:
    return InputError(
        "All rows are equal as far as the kernel can tell, so there is no variance to find components in. "
        "If they do differ, leave gamma unset or try another kernel."
    )


def _precomputed(rows: Rows, kernel: Kernel) -> Setting:
    if rows.shape[0] != rows.shape[1]:
        raise InputError(
            f"A precomputed kernel must be a square matrix, not {rows.shape[0]:,} x {rows.shape[1]:,}. "
            "Pass the kernel between the training rows."
        )
    ids = rows.sample_ids(_SAMPLE_ROWS, 0)
    _check_symmetry(dense(rows.take(ids).matrix()[:, ids]))
    (sums,) = rows.sum(lambda block: [dense(block.values).sum(axis=0, dtype=np.float64)])
    rounding = float(np.finfo(rows.dtype).eps) * (rows.source.dtype.kind == "f")
    return Setting(replace(kernel, rounding=rounding), sums / rows.shape[0], rows.dtype, 1)


def _probed(kernel: Kernel, sample: Matrix) -> Kernel:
    """Tell f(X, Y) -> matrix from f(x, y) -> number, with a shape that the second cannot give by chance."""
    assert kernel.function is not None
    shape = (2, 3) if sample.shape[1] > 3 else (4, 5)
    left, right = (sample[np.arange(count) % sample.shape[0]] for count in shape)
    try:
        with warnings.catch_warnings(action="ignore"):
            values = kernel.function(left, right, **kernel.arguments)
    except Exception:  # a function of two vectors can fail on matrices in any way
        values = None
    if np.shape(values) != shape:
        first = sample[:1] if kernel.is_sparse else sample[0]
        values = kernel.function(first, first, **kernel.arguments)
        if sparse.issparse(values) or np.size(values) != 1:
            raise InputError(
                "A kernel function must give a number for two rows, or a len(X) x len(Y) matrix for two "
                f"sets of rows. This one gave shape {np.shape(values)} for two rows."
            )
        kernel = replace(kernel, name="pair function")
    points = kernel.points(sample[:16], DOUBLE)
    _check_symmetry(kernel.between(points, points))
    return replace(kernel, rounding=float(np.finfo(np.float32).eps) * (dense(values).dtype == np.float32))


def _check_symmetry(values: Array) -> None:
    values = values.astype(np.float64)
    if np.isfinite(values).all() and np.abs(values - values.T).max() > 1e-4 * np.abs(values).max():
        raise InputError("The kernel is not symmetric: k(x, y) must equal k(y, x). Average the two.")
