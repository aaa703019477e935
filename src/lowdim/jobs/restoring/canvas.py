"""An image as planes to work on: its brightness, and for colour two differences between the channels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.types import Array
from lowdim.data.shades import cast_pixels

# Orthonormal, so that white noise keeps its size. Most of a photo's detail lands in the first plane.
_OPPONENTS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])


def as_image(image: Any, name: str = "The image") -> Array:
    array = np.asarray(image)
    if array.dtype.kind not in "iuf":
        raise InputError(
            f"{name} holds {array.dtype}, not integers or floats. Give an array of pixels, or for a file "
            "use `lowdim denoise`."
        )
    if not array.size or array.ndim not in (2, 3) or np.atleast_3d(array).shape[2] > 4:
        raise InputError(
            f"{name} has shape {array.shape}, not (height, width) or (height, width, 1 to 4 channels). "
            "Put the channels last, and give one image at a time."
        )
    return array


def colours_of(image: Array) -> Array:
    """A view of shape (height, width, 1 or 3), without alpha."""
    channels = np.atleast_3d(image)
    return channels[:, :, : 3 if channels.shape[2] >= 3 else 1]


def axes_for(n_channels: int) -> Array:
    """Each plane's weights on the channels."""
    return _OPPONENTS if n_channels == 3 else np.ones((1, 1))


@dataclass(frozen=True)
class Span:
    """The darkest and lightest values. Work is done on a scale from 0 to 1, so that units do not matter."""

    lowest: float
    highest: float

    @classmethod
    def of(cls, values: Array) -> Self:
        return cls(float(values.min()), float(values.max()))

    @property
    def width(self) -> float:
        return self.highest - self.lowest

    def to_unit(self, values: Array) -> Array:
        shifted = np.subtract(values, self.lowest, dtype=np.float64)
        return np.asarray(shifted / (self.width or 1), np.float32)

    def from_unit(self, values: Array, dtype: Any) -> Array:
        return cast_pixels(values.astype(np.float64) * self.width + self.lowest, dtype)
