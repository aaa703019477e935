"""Type aliases."""

from os import PathLike
from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
type Matrix = Any  # a 2-D NumPy array or a SciPy CSR matrix; SciPy ships no annotations
type FilePath = str | PathLike[str]
