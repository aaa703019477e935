"""Exact nearest neighbours under cosine, dot product or Euclidean distance, and vectors stored for them."""

from typing import NamedTuple, Self

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.settings import check_choice
from lowdim.core.types import Array
from lowdim.solvers.shrinking import unit_rows

METRICS = ("cosine", "dot", "l2")
DTYPES = ("float32", "float16", "int8")
_SCORES_AT_ONCE = 2**22


def nearest(
    queries: Array, stored: Array, count: int, metric: str, own: Array | None = None
) -> tuple[Array, Array]:
    """The ids of each query's neighbours, the nearest first, and their scores, which are higher when nearer.

    `own` is each query's own place among the `stored`, which is passed over.
    """
    if metric == "cosine":
        queries, stored = unit_rows(queries), unit_rows(stored)
    elif metric == "l2":
        centre = stored.mean(axis=0, dtype=np.float64).astype(stored.dtype)
        queries, stored = queries - centre, stored - centre
    halves = np.vecdot(stored, stored) / 2 if metric == "l2" else None
    ids, scores, step = [], [], max(1, _SCORES_AT_ONCE // len(stored))
    for start in range(0, len(queries), step):
        block = queries[start : start + step] @ stored.T
        if halves is not None:
            block -= halves
        if own is not None:
            block[np.arange(len(block)), own[start : start + step]] = -np.inf
        best = block.argpartition(-count, axis=1)[:, -count:]
        found = np.take_along_axis(block, best, axis=1)
        order = np.argsort(-found, axis=1)
        ids.append(np.take_along_axis(best, order, axis=1))
        scores.append(np.take_along_axis(found, order, axis=1))
    return np.concatenate(ids), np.concatenate(scores)


def share_kept(true: Array, found: Array) -> float:
    """The recall: how many of each row's true neighbours were found."""
    return float((true[:, :, None] == found[:, None]).any(axis=2).mean())


class Storage(NamedTuple):
    """Codes in fewer bytes, in a form that the metric still ranks."""

    metric: str
    int8_scale: float

    @classmethod
    def of(cls, codes: Array, metric: str) -> Self:
        """One scale for all columns, which keeps every metric. A few wild rows are clipped."""
        sizes = np.abs(unit_rows(codes) if metric == "cosine" else codes).max(axis=1)
        return cls(metric, 127 / (float(min(sizes.max(), 2 * np.quantile(sizes, 0.99))) or 1))

    def stored(self, codes: Array, dtype: str) -> Array:
        check_choice("dtype", dtype, DTYPES)
        codes = unit_rows(codes) if self.metric == "cosine" else codes
        if dtype == "int8":
            return np.asarray(np.rint(codes * self.int8_scale).clip(-127, 127), np.int8)
        largest, limits = float(np.abs(codes).max()), np.finfo(dtype)
        if largest > float(limits.max) or 127 / self.int8_scale < 100 * float(limits.tiny):
            raise InputError(
                f"Codes of size {largest:.3g} do not fit in {dtype}. Use int8, or rescale the vectors."
            )
        return codes.astype(dtype)
