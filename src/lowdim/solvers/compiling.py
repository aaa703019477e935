"""Numba, as lowdim uses it: without the interpreter's lock, and cached on disk."""

from collections.abc import Callable
from typing import Any, cast

from numba import njit
from numba.extending import register_jitable

from lowdim.core.version import __version__

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel to call from Python."""
    # Numba's cache sees changes only to the kernel's own file, and outlives an upgrade of its parts.
    function.__qualname__ += "_" + __version__.replace(".", "_")
    try:
        return cast(Function, njit(nogil=True, cache=True, **_OPTIONS)(function))
    except RuntimeError:  # there is no writable folder for the cache
        return cast(Function, njit(nogil=True, **_OPTIONS)(function))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """A part of kernels, which is compiled with them."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def fused[Function: Callable[..., Any]](function: Function) -> Function:
    """A part of kernels that becomes part of their loops: no call, and no counting of references."""
    return cast(Function, register_jitable(forceinline=True, _nrt=False, error_model="numpy")(function))
