"""What estimators with a random encoder p(h|x) share."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from lowdim.core.rows import Block, Rows
from lowdim.core.types import Array, Matrix
from lowdim.neural.base import NetworkEstimator


class RandomCodes[Network](NetworkEstimator[Network]):
    @abstractmethod
    def _code_moments(self, view: Matrix) -> Array:
        """(rows, 2, code): the mean and the standard deviation."""

    @abstractmethod
    def _draw_codes(self, view: Matrix, generator: np.random.Generator) -> Array: ...

    def encode_distribution(self, X: Any) -> tuple[Array, Array]:
        """The mean and the standard deviation of each row's code."""
        moments = self._per_block(X, lambda values: self._code_moments(self.layout_.numeric_view(values)))
        return moments[:, 0], moments[:, 1]

    def sample_codes(self, X: Any, random_state: Any = None) -> Array:
        """One random code for each row."""
        generator = self._generator(random_state)
        return self._per_block(
            X, lambda values: self._draw_codes(self.layout_.numeric_view(values), generator)
        )

    def _per_block(self, X: Any, work: Callable[[Matrix], Array]) -> Array:
        """`work` on each block of stored rows, once those that cannot be encoded have been refused."""
        rows: Rows = self._later_rows(X)

        def checked(block: Block) -> Array:
            self._checked_codes(rows, block)
            return work(block.values.astype(rows.dtype, copy=False))

        return self._apply(rows, checked)
