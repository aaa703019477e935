"""Contrasts: functions G whose mean tells a source from a Gaussian, given by their first two derivatives."""

from collections.abc import Callable
from typing import Any

import numpy as np

# From a block of sources, one per row, to G' of each value and the mean of G'' in each row.
type Contrast = Callable[[Any], tuple[Any, Any]]


def mean_products(first: Any, second: Any) -> Any:
    """For each row, in either memory order."""
    products = np.vecdot(first, second) if first.flags.c_contiguous else np.einsum("ij,ij->i", first, second)
    return products / first.shape[1]


def log_cosh(sources: Any) -> tuple[Any, Any]:
    slopes = np.tanh(sources, out=sources)
    return slopes, 1 - mean_products(slopes, slopes)


def kurtosis(sources: Any) -> tuple[Any, Any]:
    """G = y^4 / 12."""
    squares = sources * sources
    sources *= squares
    sources /= 3
    return sources, squares.mean(axis=1)


def skewness(sources: Any) -> tuple[Any, Any]:
    """G = y - tanh y, which is y^3 / 3 near zero and does not let a few outliers decide."""
    bounded = np.tanh(sources, out=sources)
    slopes = bounded * bounded
    return slopes, 2 * (bounded.mean(axis=1) - mean_products(bounded, slopes))


def bell(sources: Any) -> tuple[Any, Any]:
    """G = -exp(-y^2 / 2)."""
    heights = np.exp(np.maximum(sources * sources * -0.5, -60))
    slopes = sources * heights
    return slopes, heights.mean(axis=1) - mean_products(slopes, sources)


CONTRASTS: dict[str, Contrast] = {
    "logcosh": log_cosh,
    "kurtosis": kurtosis,
    "skewness": skewness,
    "exp": bell,
}
