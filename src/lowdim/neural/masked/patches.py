"""Which cells of a row make up each patch, and random choices of cells to hide."""

import math

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.layout import Picture
from lowdim.core.types import Array

_MOST_PATCHES = 1024
_OTHER_GRIDS = 0.8


class Patches:
    """Squares of an image with all their channels, or runs of neighbouring columns.

    `cells` has a row of column numbers for each patch. Those past the edge are `n_columns`.
    """

    def __init__(self, n_columns: int, picture: Picture | None, size: int | None) -> None:
        self.is_picture = picture is not None
        height, width, channels, channels_first = picture or Picture(1, n_columns, 1, False)
        columns = np.arange(n_columns)
        pixels = columns % (height * width) if channels_first else columns // channels
        self._down, self._across = np.divmod(pixels, width)
        self._sides = height, width
        self.size = size or self._default_size()
        self.patch_of = self._squares(self.size)
        counts = np.bincount(self.patch_of)
        if len(counts) > _MOST_PATCHES:
            raise InputError(
                f"patch_size={self.size} makes {len(counts):,} patches, and the most is {_MOST_PATCHES:,}. "
                "Use larger patches."
            )
        self.cells = np.full((len(counts), counts.max()), n_columns)
        self.cells[np.arange(counts.max()) < counts[:, None]] = np.argsort(self.patch_of, kind="stable")

    def _default_size(self) -> int:
        n_pixels = math.prod(self._sides)
        count = 64 if self.is_picture and n_pixels > 48**2 else 16
        return math.ceil(max(math.sqrt(n_pixels / count), n_pixels / count / min(self._sides)))

    def __len__(self) -> int:
        return len(self.cells)

    def hide(self, n_rows: int, n_patches: int, generator: np.random.Generator) -> Array:
        """Marks this many patches in each row."""
        return (generator.random((n_rows, len(self))).argsort() < n_patches).take(self.patch_of, axis=1)

    def hide_freely(self, n_rows: int, generator: np.random.Generator) -> Array:
        """Marks any share of the squares of a random grid, since real gaps need not follow ours."""
        squares = self.patch_of
        if generator.random() < _OTHER_GRIDS and self.size > 1:
            side = int((2 * self.size + 1) ** generator.random())
            squares = self._squares(side, *generator.integers(side, size=2))
        shares = generator.uniform(-0.1, 0.9, (n_rows, 1))
        return (generator.random((n_rows, squares.max() + 1), np.float32) < shares).take(squares, axis=1)

    def _squares(self, side: int, top: int = 0, left: int = 0) -> Array:
        """For each column, the number of its square in a grid that starts this far outside the image."""
        down, across = (self._down + top) // side, (self._across + left) // side
        return down * (across.max() + 1) + across  # type: ignore[no-any-return]
