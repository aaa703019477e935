"""Resizing and color conversion of images of any dtype, in the shape (height, width, channels)."""

import numpy as np
from PIL import Image

from lowdim.core.types import Array

_LUMA_WEIGHTS = np.array([[0.299], [0.587], [0.114]], np.float32)  # ITU-R BT.601, as in Pillow


def resize_image(image: Array, size: tuple[int, int]) -> Array:
    """Resample bilinearly to `size`, which is (height, width). The result is floating-point."""
    image = image.astype(np.result_type(image, np.float32), copy=False)
    if image.shape[:2] == size:
        return image
    offset, scale = 0.0, 1.0
    if image.dtype != np.float32:  # Pillow resamples in float32, whose range and precision are lower
        finite = image[np.isfinite(image)]
        offset, scale = (finite.min(), np.ptp(finite) or 1.0) if finite.size else (offset, scale)
    channels = [
        Image.fromarray(((channel - offset) / scale).astype(np.float32)).resize(
            size[::-1], Image.Resampling.BILINEAR
        )
        for channel in np.moveaxis(image, 2, 0)
    ]
    return np.asarray(np.dstack([np.asarray(channel, image.dtype) for channel in channels]) * scale + offset)


def fill_from_nearest(image: Array, is_nodata: Array) -> Array:
    """Replace the pixels where `is_nodata` with the nearest other pixel, or with 0 if there is none."""
    from scipy import ndimage

    if is_nodata.all():
        return np.zeros_like(image)
    indices = ndimage.distance_transform_edt(is_nodata, return_distances=False, return_indices=True)
    return np.asarray(image[tuple(indices)])


def compute_luma(colors: Array) -> Array:
    """Convert gray or RGB `colors` to one channel."""
    return colors if colors.shape[2] == 1 else colors @ _LUMA_WEIGHTS


def get_full_scale(dtype: np.dtype) -> float:
    """Return the value of opaque alpha."""
    return 1.0 if dtype.kind == "f" else float(np.iinfo(dtype).max)


def composite_on_white(image: Array) -> Array:
    """Return the color channels. A second or fourth channel is alpha."""
    if image.shape[2] % 2:
        return image
    white, values = get_full_scale(image.dtype), image.astype(np.result_type(image, np.float32))
    opacity = values[:, :, -1:] / white
    return np.asarray(values[:, :, :-1] * opacity + white * (1 - opacity))
