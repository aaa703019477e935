"""Filters W whose responses to whitened rows x are sparse, alone or in pools.

Both minimise the mean of sum_j sqrt(eps + pool_j((Wx)^2)). TICA holds W W' = I (Hyvärinen, Hoyer and Inki
2001). RICA adds the cost |W'Wx - x|^2 instead (Le, Karpenko, Ngiam and Ng 2011).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.estimator import derived
from lowdim.core.progress import Verbose
from lowdim.core.rows import Block, Rows
from lowdim.core.settings import check_choice, check_count, check_number
from lowdim.core.types import Array, Matrix
from lowdim.independent import glitches, pools
from lowdim.independent.whitening import Whitening, whitening_of
from lowdim.linear.filling import FillsGaps
from lowdim.linear.pca import PCA
from lowdim.linear.projection import Projection
from lowdim.solvers.spectrum import canonical_signs

_MOST_WEIGHTS = 2**26
_USUAL_WEIGHT = 2  # at 0.5, the filters shun a direction that is not sparse, such as a photo's brightness


@dataclass(eq=False, repr=False)
class _Settings:
    n_components: int | None = None
    _: KW_ONLY
    whiten: bool | float = True
    pooling: str | None = None
    pool_size: int | None = None
    map_shape: Sequence[int] | None = None
    eps: float = 0.01
    max_epochs: float | None = None
    max_time: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    random_state: Any = 0
    device: str = "auto"
    verbose: Verbose = "auto"


class _SparseFilters(_Settings, FillsGaps, ABC):
    _takes_images = _excludes_norm_outliers = True
    _is_product = _prefers_complete_rows = _fits_in_own_threads = True
    _is_orthonormal: ClassVar[bool]

    @abstractmethod
    def _reconstruction_weight(self, usual: float) -> float: ...

    def _fit_complete(self, rows: Rows) -> None:
        from lowdim.independent.filter_learning import Problem, learn_filters
        from lowdim.independent.rica_objective import RicaObjective
        from lowdim.neural.training.fitting import Training

        training, asked = Training.of(self, rows), self._checked_count(rows)
        whiten = partial(self._whitening, count=asked, seed=training.seed)
        left_out, rows, white = glitches.split_off(rows, whiten(rows), whiten)
        glitches.note_left_out(left_out)
        if self.whiten in (True, False) and asked and asked < min(rows.shape[0] - 1, rows.shape[1]):
            white.note_if_short_of(asked)
        space, spreads = self._space(white)
        self.mean_, self.whitening_ = space.mean, space.matrix
        self.n_components_ = asked or len(spreads)
        self.map_shape_ = None
        if self.pooling == "map":
            self.map_shape_ = self._asked_map() or pools.squarest_map(self.n_components_)
        self.pool_ = self._pool()
        # What the pools cost per dimension, if every response has its typical size.
        typical = np.full((self.n_components_, 1), len(spreads) / self.n_components_)
        usual_weight = _USUAL_WEIGHT * float(np.sqrt(self.pool_(typical)).sum()) / len(spreads)
        objective = RicaObjective(self._reconstruction_weight(usual_weight), self.eps, self.pool_)
        problem = Problem(objective, self.n_components_, self._is_orthonormal, space.apply, spreads)
        filters, self.history_ = learn_filters(problem, rows, training)
        self.objective_ = min(record["validation_error"] for record in self.history_)
        self._adopt(filters, space.inverse)

    def _checked_count(self, rows: Rows) -> int | None:
        """Check the settings, and give the number of filters that they ask for."""
        if not isinstance(self.whiten, bool | np.bool_):
            check_number("whiten, if not True or False,", self.whiten, below=1)
        check_choice("pooling", self.pooling, (None, "groups", "map"))
        check_number("eps", self.eps)
        if self.pool_size is not None:
            check_count("pool_size", self.pool_size)
            if self.pooling is None:
                raise InputError("pool_size needs pools. Set pooling='groups' or pooling='map'.")
        count = None if self.n_components is None else check_count("n_components", self.n_components)
        if shape := self._asked_map():
            if count not in (None, math.prod(shape)):
                raise InputError(
                    f"map_shape={shape} has {math.prod(shape)} places, but n_components={count}."
                )
            count = math.prod(shape)
        most = count or min(rows.shape)
        if self.whiten in (True, False) and most * min(most, *rows.shape) > _MOST_WEIGHTS:
            raise InputError(
                f"{most:,} filters of {min(most, *rows.shape):,} dimensions are more than the limit of "
                f"{_MOST_WEIGHTS:,} weights. Lower n_components, or fit patches instead of whole images."
            )
        return count

    def _asked_map(self) -> tuple[int, int] | None:
        if self.map_shape is None:
            return None
        if self.pooling != "map" or np.shape(self.map_shape) != (2,):
            raise InputError(
                f"map_shape needs pooling='map' and two sides, such as (16, 32), not {self.map_shape!r}."
            )
        height, width = (check_count("Each side in map_shape", side) for side in self.map_shape)
        return height, width

    def _whitening(self, rows: Rows, count: int | None, seed: int) -> Whitening:
        if count is not None and count >= min(rows.shape[0] - 1, rows.shape[1]):
            count = None
        if self.whiten not in (True, False):
            for_share = PCA(self.whiten, random_state=seed, device=self.device, verbose=False).fit(rows).rank_
            count = min(count or for_share, for_share)
        return whitening_of(rows, count, device=self.device, seed=seed)

    def _space(self, white: Whitening) -> tuple[Whitening, Array]:
        """The map to the space in which filters are learned, and the rows' spreads there."""
        if self.whiten:
            return white, np.ones(len(white.matrix))
        # A turn onto the principal axes leaves the objective as it is. One scale takes the units out.
        _, spreads, axes = np.linalg.svd(white.inverse, full_matrices=False)
        unit = math.sqrt(np.mean(spreads**2))
        return replace(white, matrix=axes / unit, inverse=axes * unit), spreads / unit

    def _pool(self) -> pools.Pool:
        if self.map_shape_ is not None:
            return pools.neighbourhoods_on(self.map_shape_, self.pool_size)
        return pools.groups_of(self.n_components_, self.pool_size if self.pooling else 1)

    def _adopt(self, filters: Array, unwhitening: Array) -> None:
        basis = np.linalg.pinv(filters).T @ unwhitening
        signs, order = canonical_signs(basis)[:, None], np.arange(len(basis))
        if self.pooling is None:  # in a pool, a filter's place has a meaning
            order = np.argsort(-np.linalg.norm(basis, axis=1), kind="stable")
        self.whitened_filters_ = (signs * filters)[order]
        self.components_ = self.whitened_filters_ @ self.whitening_
        self.mixing_ = np.ascontiguousarray((signs * basis)[order].T)

    @property
    def is_linear(self) -> bool:
        return False  # the map is, but it is not quick to fit again

    @derived
    def _projection(self) -> Projection:
        spreads = np.linalg.norm(self.whitened_filters_, axis=1)
        return Projection.oblique(self.mean_, self.components_, self.mixing_.T, spreads)

    def _encode_complete(self, values: Matrix) -> Array:
        return self._projection.encode(values)

    def _decode(self, codes: Array) -> Array:
        return self._projection.decode(codes)

    def pooled_responses(self, X: Any) -> Array:
        """sqrt(eps + the sum of squared codes in each pool), which changes little as an edge shifts."""
        rows = self._later_rows(X)

        def pooled(block: Block) -> Array:
            squares = np.square(self._checked_codes(rows, block).T, order="C")
            return np.asarray(np.sqrt(self.pool_(squares) + float(self.eps)).T)

        return self._apply(rows, pooled)


@dataclass(eq=False, repr=False, kw_only=True)
class RICA(_SparseFilters):
    """Reconstruction ICA: sparse linear codes, which may be longer than the rows.

    Parameters
    ----------
    n_components : int or None
        The number of filters. None gives one per dimension of the data. Fewer work within as many
        principal components, and more are overcomplete.
    whiten : bool or float
        A number between 0 and 1 keeps that share of the variance, and whitens it.
    pooling : None, "groups" or "map"
        Filters in one pool are sparse together, and so come to resemble each other.
    pool_size : int or None
        The filters in a group (2), or the side of a neighbourhood (3, or less on a small map).
    map_shape : (int, int) or None
        The map's height and width. By default it is as square as `n_components` allows.
    reconstruction_weight : float or None
        The weight of |W'Wx - x|^2. By default it is 2 for a complete code without pools, and grows in
        step with the pools' cost.
    eps : float
        Rounds off the square root. Whitened rows have a variance of 1 in each dimension.
    max_epochs, max_time, batch_size, learning_rate, random_state, device, verbose
        As for `Autoencoder`.

    Attributes
    ----------
    components_, mixing_ : array
        The filters as rows, and the basis as columns: codes = (X - mean_) @ components_.T, and
        X = codes @ mixing_.T + mean_.
    whitened_filters_, whitening_ : array
        W, and the matrix that whitens: components_ = whitened_filters_ @ whitening_.
    map_shape_ : (int, int) or None
        The filters fill the map line by line.
    objective_, history_
        The objective per row on a sample of the training rows, and its course.

    Examples
    --------
    >>> import numpy as np
    >>> sources = np.random.default_rng(0).laplace(size=(2000, 2))
    >>> codes = RICA(max_epochs=10).fit_transform(sources @ [[2, 1], [1, 1]])
    >>> abs(np.corrcoef(codes.T, sources.T)[:2, 2:]).round(1)
    array([[1., 0.],
           [0., 1.]])
    """

    reconstruction_weight: float | None = None

    _is_orthonormal = False

    def _reconstruction_weight(self, usual: float) -> float:
        asked = self.reconstruction_weight
        self.reconstruction_weight_ = usual if asked is None else check_number("reconstruction_weight", asked)
        return self.reconstruction_weight_


@dataclass(eq=False, repr=False, kw_only=True)
class TICA(_SparseFilters):
    """Topographic ICA: orthonormal filters on a map, where neighbours respond to similar things.

    Its parameters and attributes are those of `RICA`, with `pooling="map"` by default and no
    `reconstruction_weight`. More filters than dimensions cannot be orthonormal, and keep W'W = I instead.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).laplace(size=(500, 6, 6))
    >>> tica = TICA(72, max_epochs=1).fit(X)
    >>> tica.map_shape_, tica.pooled_responses(X).shape
    ((8, 9), (500, 72))
    """

    pooling: str | None = "map"

    _is_orthonormal = True

    def _reconstruction_weight(self, usual: float) -> float:
        return 0.0
