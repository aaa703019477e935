"""Independent component analysis: the matrix W that makes the sources W (x - mean) least dependent."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from lowdim.core.errors import InputError, counted, listing, note
from lowdim.core.estimator import derived
from lowdim.core.progress import Progress, Verbose
from lowdim.core.rows import Block, Rows
from lowdim.core.settings import check_choice, check_count, check_number, is_whole, seed_from
from lowdim.core.sources import dense
from lowdim.core.threads import own_threads
from lowdim.core.types import Array, Matrix
from lowdim.independent import glitches
from lowdim.independent.contrasts import CONTRASTS, Contrast
from lowdim.independent.evidence import chance_evidence, look_gaussian
from lowdim.independent.search import FINEST_IN_SINGLE, USUAL_TOL, Search
from lowdim.independent.stuck_samples import exclude_stuck_rows
from lowdim.independent.whitened import cached_rows, kept
from lowdim.independent.whitening import Whitening, whitening_of
from lowdim.linear.filling import FillsGaps
from lowdim.linear.projection import Projection
from lowdim.solvers.shrinking import unit_rows
from lowdim.solvers.spectrum import canonical_signs

_MOST_SOURCES = 4096
_CELLS_WORTH_THREADS = 2**15


class ICA(FillsGaps):
    """Separate linear mixtures of independent sources. Rows are samples, and columns are channels.

    Parameters
    ----------
    n_components : int or None
        The number of sources, which are sought among that many principal components. None takes the rank.
    orthogonal : bool
        True keeps the sources uncorrelated, and gives FastICA's solution. False gives extended Infomax's.
    contrast : "auto", "logcosh", "kurtosis", "skewness" or "exp"
        Each adapts to sub- and super-Gaussian sources. "auto" is log cosh, with skewness for any source
        that log cosh can hardly tell from a Gaussian. "kurtosis" needs `orthogonal=True`.
    tol, max_iter
        The search stops when no entry of the relative gradient on all rows is above `tol`. None means 1e-4
        where a few Newton steps get there, and otherwise 2e-6.
    n_restarts : int
        How many more fits, each on a random half of the rows, go into `stability_`.
    random_state, device, verbose
        As for every estimator.

    Attributes
    ----------
    components_, mixing_, mean_
        sources = (X - mean_) @ components_.T, and X = sources @ mixing_.T + mean_. The sources have
        unit variance, and come in order of the power that they give to the channels.
    explained_variance_ratio_, kurtosis_, skewness_
        Each source's share of that power, its excess kurtosis and its skewness.
    stability_ : array or None
        Each source's mean squared correlation with its match in the restarts. Trust those above 0.95.
    whitening_, n_iter_, gradient_norm_
        The whitening matrix, the number of steps, and the largest entry of the last gradient.

    Examples
    --------
    >>> import numpy as np
    >>> t = np.linspace(0, 60, 3000)
    >>> sources = np.column_stack([np.sign(np.sin(t)), np.sin(2.7 * t)])
    >>> found = ICA().fit_transform(sources @ [[3, 1], [1, 1]])
    >>> bool(abs(np.corrcoef(found[:, 0], sources[:, 0])[0, 1]) > 0.99)
    True
    """

    _is_product = _prefers_complete_rows = True

    def __init__(
        self,
        n_components: int | None = None,
        *,
        orthogonal: bool = True,
        contrast: str = "auto",
        tol: float | None = None,
        max_iter: int = 2000,
        n_restarts: int = 0,
        random_state: Any = 0,
        device: str = "auto",
        verbose: Verbose = "auto",
    ) -> None:
        self.n_components = n_components
        self.orthogonal = orthogonal
        self.contrast = contrast
        self.tol = tol
        self.max_iter = max_iter
        self.n_restarts = n_restarts
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def _choices(self) -> tuple[Contrast | None, bool, int]:
        """The contrast, whether the mode is orthogonal, and the number of restarts."""
        check_choice("orthogonal", self.orthogonal, (True, False))
        check_choice("contrast", self.contrast, ("auto", *CONTRASTS))
        if self.contrast == "kurtosis" and not self.orthogonal:
            raise InputError("contrast='kurtosis' has no minimum unless orthogonal=True. Use 'logcosh'.")
        return CONTRASTS.get(self.contrast), self.orthogonal, check_count("n_restarts", self.n_restarts, 0)

    def _tolerances(self) -> tuple[float | None, float]:
        """The gradient that the search aims for, and the one that is enough to end without a warning."""
        tol = None if self.tol is None else check_number("tol", self.tol, below=1)
        return tol, tol or USUAL_TOL

    def _asked_count(self) -> int | None:
        return None if self.n_components is None else check_count("n_components", self.n_components)

    def _start(self, count: int) -> Array | None:
        return None

    def _fit_complete(self, rows: Rows) -> None:
        contrast, is_orthogonal, n_restarts = self._choices()
        (aim, enough), asked = self._tolerances(), self._asked_count()
        tol, max_iter = aim or USUAL_TOL, check_count("max_iter", self.max_iter)
        if min(asked or rows.shape[1], *rows.shape) > _MOST_SOURCES:
            raise InputError(f"ICA finds at most {_MOST_SOURCES:,} sources. Ask for fewer components.")
        seed = rows.workers.decide(seed_from(self.random_state))
        is_fine = tol < FINEST_IN_SINGLE and rows.dtype != np.float64
        # For most directions of narrow rows, float64 costs less than mending float32's weak ones.
        is_narrow = rows.shape[1] <= min(128, 2 * (asked or rows.shape[1]))
        whiten = partial(
            whitening_of, n_components=asked, device=self.device, seed=seed, in_double=is_fine or is_narrow
        )
        n_rows, verbose = rows.shape[0], self.verbose if rows.workers.is_first else False
        rows, whitening = exclude_stuck_rows(rows, whiten)
        if n_stuck := n_rows - rows.shape[0]:
            note(
                f"Excluded {counted(n_stuck, 'row')} from the fit, where a channel is stuck at one value "
                "(zeroed, flat, clipped or a sentinel)."
            )

        def whitened(rows: Rows, whitening: Whitening) -> Rows:
            exact = rows.mapped(lambda values: values.astype(np.float64)) if is_fine else rows
            return kept(exact, whitening.apply, np.float64 if tol < FINEST_IN_SINGLE else np.float32)

        threads = own_threads() if rows.shape[0] * rows.shape[1] > _CELLS_WORTH_THREADS else nullcontext()
        with threads, Progress(type(self).__name__, verbose) as progress:
            white = whitened(rows, whitening)
            if len(glitches.isolated(white)) and len(ids := _glitches(rows, whitening, whiten, seed)):
                glitches.note_left_out(ids)
                whitening = whiten(rows := rows.exclude(ids))
                white = whitened(rows, whitening)
            whitening.note_if_short_of(asked)
            count = len(whitening.matrix)
            search = Search(contrast, is_orthogonal, aim, max_iter, seed, progress.update)
            found = search.run(white, self._start(count))
            unmixing = unit_rows(found.matrix)
            patterns = np.linalg.solve(unmixing.T, whitening.inverse)
            powers = (patterns**2).sum(axis=1)
            order = np.argsort(-powers, kind="stable")
            signs = canonical_signs(patterns[order])[:, None]
            unmixing = signs * unmixing[order]
            self.stability_ = search.stability(white, unmixing, n_restarts) if n_restarts else None
            self._describe_sources(white, unmixing, seed)

        self.mean_, self.n_components_, self.whitening_ = whitening.mean, count, whitening.matrix
        self.components_, self.mixing_ = unmixing @ whitening.matrix, (signs * patterns[order]).T
        self.explained_variance_ratio_ = powers[order] / whitening.total_variance
        self.n_iter_, self.gradient_norm_ = max(found.n_iter, 1), found.residual
        if found.residual > enough:
            warnings.warn(
                f"The gradient reached {found.residual:.1e} in {found.n_iter:,} steps, not {enough:.1e}. "
                "Raise max_iter or tol, or ask for fewer components.",
                ConvergenceWarning,
                stacklevel=2,
            )

    def _describe_sources(self, white: Rows, unmixing: Array, seed: int) -> None:
        rounded = unmixing.astype(white.dtype)

        def powers(block: Block) -> list[Array]:
            squares = (sources := rounded @ block.values.T) ** 2
            return [np.vecdot(squares, sources), np.vecdot(squares, squares)]

        third, fourth = white.sum(powers, cached_rows(white))
        self.skewness_, self.kurtosis_ = third / white.shape[0], fourth / white.shape[0] - 3
        clear = white.shape[0] * np.maximum(self.skewness_**2 / 6, self.kurtosis_**2 / 24)
        if len(doubtful := np.flatnonzero(clear < 3 * chance_evidence(len(clear)))) < 2:
            return
        if len(gaussian := doubtful[look_gaussian(white, unmixing[doubtful], seed)]):
            named = ", ".join(map(str, gaussian[:12])) + f" and {len(gaussian) - 12} more" * (
                len(gaussian) > 12
            )
            note(
                f"Sources {named} look Gaussian in {white.shape[0]:,} rows, so they cannot be told apart: "
                "any mix of them would do."
            )

    @derived
    def _projection(self) -> Projection:
        return Projection.oblique(self.mean_, self.components_, self.mixing_.T, np.ones(self.n_components_))

    def _encode_complete(self, values: Matrix) -> Array:
        return self._projection.encode(values)

    def _decode(self, codes: Array) -> Array:
        return self._projection.decode(codes)

    def remove(self, X: Any, sources: Any) -> Array:
        """`X` less the chosen sources, numbered from 0. All else stays, even what no source explains."""
        rows, chosen = self._later_rows(X), list(sources) if np.iterable(sources) else [sources]
        if wrong := [at for at in chosen if not (is_whole(at) and 0 <= at < self.n_components_)]:
            raise InputError(
                f"There is no source {listing(wrong)}. They are numbered from 0 to {self.n_components_ - 1}."
            )
        chosen = sorted(set(chosen))
        patterns = self.mixing_.T[chosen].astype(rows.dtype)

        def cleaned(block: Block) -> Array:
            removed = self._checked_codes(rows, block)[:, chosen] @ patterns
            return np.asarray(dense(self.layout_.numeric_view(block.values)) - removed)

        return self._apply(rows, cleaned)


def _glitches(rows: Rows, whitening: Whitening, whiten: Callable[[Rows], Whitening], seed: int) -> Array:
    """The ids of the isolated rows that a rough fit to the rest cannot take for spikes of a source."""
    split = glitches.split_off(rows, whitening, whiten)
    if not len(split.ids) or len(split.whitening.matrix) > len(whitening.matrix):  # they drown a direction
        return split.ids
    white = kept(split.rest, split.whitening.apply, np.float32)
    unmixing = Search(None, True, 1e-3, 200, seed).run(white).matrix
    are_spikes = glitches.are_spikes(rows, split, unmixing, look_gaussian(white, unmixing, seed))
    return np.asarray(rows.workers.decide(split.ids[~are_spikes]))
