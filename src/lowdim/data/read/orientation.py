"""The Orientation tag of TIFF and EXIF, applied to arrays."""

from lowdim.core.types import Array

# The step along the rows and along the columns, after any transposition.
_STEPS = {2: (1, -1), 3: (-1, -1), 4: (-1, 1), 6: (1, -1), 7: (-1, -1), 8: (-1, 1)}


def swaps_axes(orientation: int | None) -> bool:
    return orientation in (5, 6, 7, 8)


def apply_orientation(pixels: Array, orientation: int | None) -> Array:
    """Return an upright view of `pixels`, whose first two axes are rows and columns."""
    row_step, column_step = _STEPS.get(orientation or 1, (1, 1))
    return (pixels.swapaxes(0, 1) if swaps_axes(orientation) else pixels)[::row_step, ::column_step]
