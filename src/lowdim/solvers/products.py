"""The fastest way to multiply a block of data by a few vectors."""

from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from lowdim.core.threads import blas_threads_and_kernels, for_each, thread_count
from lowdim.core.types import Array

NARROW = 16  # the number of vectors that the compiled kernels take

# Loading Numba takes a third of a second.
_CELLS_WORTH_NUMBA, _NON_ZEROS_WORTH_NUMBA = 2**25, 2**21
_CELLS_WORTH_THREADS = 2**22
_SIDE_WORTH_SKIPPING = 512
_ROWS_IN_ONE_SUM = 2048
# With these kernels, OpenBLAS does products of up to a million steps in place, without repacking.
_IN_PLACE_KERNELS, _IN_PLACE_STEPS = ("SkylakeX", "Cooperlake", "SapphireRapids"), 10**6


def kernels_pay(shape: tuple[int, int], density: float = 1.0) -> bool:
    if density < 1:
        return shape[0] * shape[1] * density >= _NON_ZEROS_WORTH_NUMBA
    # With narrower registers the kernels' sums spill to memory.
    return shape[0] * shape[1] >= _CELLS_WORTH_NUMBA and has_instructions("avx2")


@cache
def has_instructions(name: str) -> bool:
    from llvmlite import binding

    return bool(binding.get_host_cpu_features().get(name))


def multiply(block: Any, vectors: Any, use_kernels: bool = False) -> Any:
    """`block @ vectors`, for a dense or sparse block on any device."""
    if use_kernels and vectors.shape[1] == NARROW:
        from lowdim.solvers import narrow

        if sparse.issparse(block):
            return narrow.multiply_sparse(block, vectors)
        if block.itemsize in block.strides:
            return narrow.multiply(block, vectors)
    return _in_strips(block, vectors) if type(block) is type(vectors) is np.ndarray else block @ vectors


def gram_of(block: Any) -> Any:
    """`block.T @ block`, without the work on empty columns, such as the margins of images."""
    if (
        isinstance(block, np.ndarray)
        and block.flags.c_contiguous
        and min(block.shape) >= _SIDE_WORTH_SKIPPING
    ):
        most = 0.88 * block.shape[1]  # past this, copying the others costs more than it saves
        if block[:16].any(axis=0).sum() < most and (is_used := block.any(axis=0)).sum() < most:
            # One empty column stays, and stands for them all.
            used = block.take(np.append(is_used.argmin(), np.flatnonzero(is_used)), axis=1)
            places = np.cumsum(is_used) * is_used
            return (used.T @ used)[places].take(places, axis=1)
    elif not isinstance(block, np.ndarray) and not sparse.issparse(block):
        # A GPU adds along the whole block in one float32 sum, whose rounding grows with its length.
        return sum((part.T @ part).double() for part in block.split(_ROWS_IN_ONE_SUM))
    return block.T @ block


def in_parts(left: Array, right: Array) -> Array:
    """`left @ right`, with a large result written by all threads."""
    out = np.empty((len(left), right.shape[1]), np.result_type(left, right))
    step = max(64, -(-len(left) // thread_count())) if out.size > _CELLS_WORTH_THREADS else len(left) + 1

    def write(start: int) -> None:
        _in_strips(left[start : start + step], right, out[start : start + step])

    for_each(write, starts := range(0, len(left), step), len(starts), lambda _: None)
    return out


def _in_strips(left: Array, right: Array, out: Array | None = None) -> Array:
    """`left @ right`. If `right` is small, repacking `left` would cost more than the product."""
    most = 128 if right.shape[1] <= 4 * NARROW else 8  # the rows of a wide result are written side by side
    height = min(_IN_PLACE_STEPS // max(1, right.size), most) // 4 * 4
    if not height or len(left) * right.size <= _IN_PLACE_STEPS or not _strips_pay(height):
        return np.asarray(np.matmul(left, right, out=out))
    if out is None:
        out = np.empty((len(left), right.shape[1]), np.result_type(left, right))
    right, whole = np.ascontiguousarray(right), len(left) // height * height
    np.matmul(
        left[:whole].reshape(-1, height, len(right)), right, out=out[:whole].reshape(-1, height, out.shape[1])
    )
    np.matmul(left[whole:], right, out=out[whole:])
    return out


def _strips_pay(height: int) -> bool:
    """Products in place use one thread. High strips still beat two."""
    n_threads, kernels = blas_threads_and_kernels()
    return kernels in _IN_PLACE_KERNELS and n_threads <= (2 if height >= 64 else 1)
