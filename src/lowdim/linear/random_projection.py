"""Random projections, which keep all distances nearly as they are (Johnson and Lindenstrauss 1984)."""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse

from lowdim.core.devices import choose_device
from lowdim.core.errors import InputError, note
from lowdim.core.estimator import derived
from lowdim.core.progress import Verbose
from lowdim.core.rows import Rows
from lowdim.core.settings import check_choice, check_count, check_number, generator_for, seed_from
from lowdim.core.sources import dense
from lowdim.core.threads import for_each
from lowdim.core.types import Array, Matrix
from lowdim.linear.filling import FillsGaps
from lowdim.linear.projection import Projection
from lowdim.solvers.moments import mean_of
from lowdim.solvers.products import multiply

_MOST_DENSE_CELLS = 2**22
_MOST_CELLS = 2**30
_FULL = 0.25  # the density past which BLAS is the quicker
_CHECKED_ROWS = 128


class RandomProjection(FillsGaps):
    """codes = X @ components_.T, for a random matrix that does not depend on the rows.

    Parameters
    ----------
    n_components : int, "auto" or None
        "auto" and None take the Johnson-Lindenstrauss bound for `eps` and the number of rows. If that is
        no less than the number of columns, the rows are only rotated.
    eps : float
        The share by which a squared distance may change.
    kind : "auto", "gaussian" or "sparse"
        "auto" is sparse for sparse rows, or if a Gaussian matrix would have over 4 million cells.
    density : float, "auto" or None
        The share of a sparse matrix that is not zero. By default it is 1 / sqrt(n_components).
    random_state, device, verbose
        As for every estimator.

    Attributes
    ----------
    components_ : array or sparse matrix
    distortion_, typical_distortion_ : float
        The largest and the root-mean-square relative change of a squared distance, among 128 sampled rows.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(50, 5000))
    >>> projection = RandomProjection(eps=0.4).fit(X)
    >>> projection.n_components_, projection.distortion_ < 0.4
    (267, True)
    """

    _is_product = _notices_gaps = True

    def __init__(
        self,
        n_components: int | str | None = "auto",
        *,
        eps: float = 0.1,
        kind: str = "auto",
        density: float | str | None = None,
        random_state: Any = 0,
        device: str = "auto",
        verbose: Verbose = "auto",
    ) -> None:
        self.n_components = n_components
        self.eps = eps
        self.kind = kind
        self.density = density
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def _fit_complete(self, rows: Rows) -> None:
        check_choice("kind", self.kind, ("auto", "gaussian", "sparse"))
        choose_device(self.device, 0)
        self.mean_ = mean_of(rows)
        (n_rows, n_columns), seed = rows.shape, rows.workers.decide(seed_from(self.random_state))
        eps, is_automatic = check_number("eps", self.eps, below=1), self.n_components in (None, "auto")
        bound = math.ceil(4 * math.log(n_rows) / (eps**2 / 2 - eps**3 / 3))  # Dasgupta and Gupta 2003
        count = min(bound, n_columns) if is_automatic else check_count("n_components", self.n_components)
        is_large = rows.source.is_sparse or count * n_columns > _MOST_DENSE_CELLS or self.density is not None
        is_sparse = self.kind == "sparse" or (self.kind == "auto" and is_large)
        share = count**-0.5
        if self.density not in (None, "auto"):
            share = check_number("density", self.density, below=1.001)
        if count * n_columns * (share if is_sparse else 1) > _MOST_CELLS:
            raise InputError(
                f"A projection of {n_columns:,} columns to {count:,} would not fit in memory. "
                "Use kind='sparse', a lower density or fewer components."
            )
        if is_automatic and bound >= n_columns:
            note(
                f"eps={eps:g} needs no fewer components than there are columns, so all {n_columns:,} columns "
                "are kept. To shorten the rows, raise eps or set their length."
            )
            columns = _rotation(n_columns, is_sparse, seed)
        else:
            columns = (
                _sparse(n_columns, count, share, seed) if is_sparse else _gaussian(n_columns, count, seed)
            )
        self.components_, self.n_components_ = columns.T, count
        self._sample_ = rows.sample(_CHECKED_ROWS, seed)

    @cached_property
    def distortion_(self) -> float:
        return float(abs(self._changes).max())

    @cached_property
    def typical_distortion_(self) -> float:
        return float(np.mean(self._changes**2) ** 0.5)

    @derived
    def _changes(self) -> Array:
        """Of the sample's squared distances. Measuring them takes longer than the fit itself."""
        sample = self._sample_.matrix().astype(self._sample_.dtype)
        sample = sample if sparse.issparse(sample) else sample - sample[0]
        sample = sample / (abs(sample).max() or 1)
        before, after = _squared_distances(sample), _squared_distances(self._encode_complete(sample))
        is_clear = before > 1e-9 * before.max()
        return after[is_clear] / before[is_clear] - 1 if is_clear.any() else np.zeros(1)

    def _drop_sample(self) -> None:
        """No copy of the model is to show rows of the data."""
        if "_sample_" in vars(self):
            _ = self.distortion_, self.typical_distortion_
            del self._sample_

    def _saved_state(self) -> dict[str, Any]:
        self._drop_sample()
        return super()._saved_state()

    def __getstate__(self) -> dict[str, Any]:
        self._drop_sample()
        return super().__getstate__()

    @derived
    def _columns(self) -> dict[tuple[Any, bool], Matrix]:
        """The matrix in the form that is quickest for each kind of block."""
        return {}

    def _encode_complete(self, values: Matrix) -> Array:
        if (key := (values.dtype, sparse.issparse(values))) not in self._columns:
            columns = self.components_.T.astype(values.dtype, copy=False)
            if sparse.issparse(columns):
                is_full = not key[1] and columns.nnz > _FULL * math.prod(columns.shape)
                is_small = math.prod(columns.shape) <= _MOST_DENSE_CELLS
                columns = columns.toarray() if is_small or is_full else columns.tocsr()
            self._columns[key] = columns if sparse.issparse(columns) else np.ascontiguousarray(columns)
        if sparse.issparse(self._columns[key]) and not sparse.issparse(values):
            from lowdim.linear import scattering  # Numba is slow to load

            return scattering.multiply(values, self._columns[key])
        return dense(multiply(values, self._columns[key]))

    def _rows_per_block(self) -> int:
        return max(super()._rows_per_block(), min(512, 2**26 // len(self.mean_)))

    def _in_double(self) -> Matrix:
        """In one memory order, so that rounding is the same before and after saving."""
        matrix = self.components_
        return (
            matrix.astype(np.float64).tocsr()
            if sparse.issparse(matrix)
            else np.array(matrix, float, order="C")
        )

    @derived
    def _inverse_gram(self) -> Array:
        matrix = self._in_double()
        gram = dense(matrix @ matrix.T)
        factor, failure = linalg.lapack.dpotrf(gram)
        if failure or factor.diagonal().min() < 1e-4 * factor.diagonal().max():  # some codes are redundant
            return np.linalg.pinv(gram, 1e-13, hermitian=True)
        upper = np.triu(linalg.lapack.dpotri(factor)[0])
        return np.asarray(upper + np.triu(upper, 1).T)

    @derived
    def _decoder(self) -> Projection | None:
        """The way back as one matrix, unless only a sparse one fits in memory."""
        if math.prod(self.components_.shape) > _MOST_DENSE_CELLS:
            return None
        inverse = np.asarray(self._inverse_gram @ (matrix := self._in_double()))
        return Projection(self.mean_ - matrix @ self.mean_ @ inverse, inverse, np.ones(0))

    def _prepare_to_decode(self) -> None:
        _ = self._inverse_gram

    def _decode(self, codes: Array) -> Array:
        """The row nearest to the mean that has this code."""
        if self._decoder is not None:
            return self._decoder.decode(codes)
        rows, step = np.empty((len(codes), len(self.mean_)), codes.dtype), self._rows_per_block()
        weights = (codes - self.components_ @ self.mean_) @ self._inverse_gram

        def write(start: int) -> None:
            rows[start : start + step] = weights[start : start + step] @ self.components_ + self.mean_

        for_each(write, starts := range(0, len(codes), step), len(starts), lambda _: None)
        return rows

    def refitted(self, X: Any) -> Self:
        """An automatic length stays so: it grows with the rows, and may mean that they are kept whole."""
        return type(self)(**self.get_params()).fit(X)

    def findings(self) -> dict[str, float]:
        return {"largest change of a sampled squared distance": self.distortion_}


def _gaussian(n_columns: int, count: int, seed: int) -> Array:
    columns, step = np.empty((n_columns, count), np.float32), max(1, 2**18 // count)

    def draw(start: int) -> None:
        part = columns[start : start + step]
        np.random.default_rng((seed, 1, start)).standard_normal(dtype=np.float32, out=part)
        part /= math.sqrt(count)

    for_each(draw, starts := range(0, n_columns, step), len(starts), lambda _: None)
    return columns


def _sparse(n_columns: int, count: int, density: float, seed: int) -> Matrix:
    """Every column of the data goes to one code in each of several bands (Kane and Nelson 2014).

    So none is lost. The sizes vary a little, so that two columns cannot cancel exactly either.
    """
    generator, n_bands = generator_for(seed), min(count, max(1, round(density * count)))
    edges, shape = np.linspace(0, count, n_bands + 1).round().astype(np.int32), (n_columns, n_bands)
    places = edges[:-1] + (generator.random(shape, np.float32) * np.diff(edges)).astype(np.int32)
    cells = generator.random(shape, np.float32) - 0.5
    cells = (np.copysign(np.float32(0.975), cells) + cells / 10) / math.sqrt(n_bands)
    starts = np.arange(n_columns + 1, dtype=np.int32) * n_bands
    return sparse.csr_array((cells.ravel(), places.ravel(), starts), shape=(n_columns, count))


def _rotation(size: int, is_sparse: bool, seed: int) -> Matrix:
    if is_sparse or size > 1024:  # a dense one would cost more than it could give
        return sparse.eye_array(size, format="csr")[generator_for(seed).permutation(size)]
    return np.linalg.qr(generator_for(seed).standard_normal((size, size)))[0]


def _squared_distances(rows: Matrix) -> Array:
    rows = rows.astype(np.float64)
    products = dense(rows @ rows.T)
    squares = products.diagonal()
    return np.asarray((squares[:, None] + squares - 2 * products)[np.triu_indices(len(squares), 1)])
