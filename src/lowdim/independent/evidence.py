"""How clearly a contrast tells a source from a Gaussian, for which E G''(y) var y = cov(G'(y), y) (Stein)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowdim.core.rows import Block, Rows
from lowdim.core.types import Array
from lowdim.independent.contrasts import Contrast, kurtosis, log_cosh, skewness
from lowdim.independent.whitened import cached_rows, sample_of


def evidence(white: Rows, unmixing: Array, contrasts: Sequence[Contrast]) -> Array:
    """For each contrast and source, about one over the squared error with which it can be found."""
    rounded = unmixing.astype(white.dtype)

    def sums(block: Block) -> list[Any]:
        sources = rounded @ block.values.T
        ones = np.ones(sources.shape[1], sources.dtype)
        parts = []
        for slopes, bends in (contrast(sources.copy()) for contrast in contrasts):
            parts.append(
                [bends * len(ones), slopes @ ones, np.vecdot(slopes, slopes), np.vecdot(slopes, sources)]
            )
        return [[sources @ ones, np.vecdot(sources, sources)], parts]

    n_rows, (own, by_contrast) = white.shape[0], white.sum(sums, cached_rows(white))
    (mean, square), (bend, slope, slope_square, product) = own / n_rows, by_contrast.swapaxes(0, 1) / n_rows
    variance = np.maximum(square - mean**2, 1e-30)
    linear = (product - slope * mean) / variance
    spread = np.maximum(slope_square - slope**2 - linear**2 * variance, 1e-6)
    return np.asarray(white.workers.decide(n_rows * variance * (bend - linear) ** 2 / spread))


def chance_evidence(count: Any) -> Any:
    """What a search among this many Gaussian directions stays under, 19 times in 20 by simulation."""
    return 24 + 9 * count


def look_gaussian(white: Rows, unmixing: Array, seed: int) -> Array:
    """The largest set of sources, if it has two or more, in which no contrast sees more than chance."""
    sample = sample_of(white, min(2**18, 2**23 // white.shape[1]), seed)
    seen = evidence(sample, unmixing, (log_cosh, skewness, kurtosis)).max(axis=0)
    is_chance = np.sort(seen) < chance_evidence(np.arange(1, len(seen) + 1))
    count = np.flatnonzero(is_chance).max(initial=0) + 1
    return np.sort(np.argsort(seen)[: count if count > 1 else 0])
