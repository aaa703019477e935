"""`denoise_image` and `inpaint_image`."""

from typing import Any

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.progress import Progress, Verbose
from lowdim.core.settings import check_number
from lowdim.core.types import Array
from lowdim.jobs.restoring.canvas import as_image, colours_of
from lowdim.jobs.restoring.denoising import denoised
from lowdim.jobs.restoring.inpainting import inpainted


def denoise_image(image: Any, sigma: float | None = None, *, verbose: Verbose = "auto") -> Array:
    """The image without its noise, in the same shape and type.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, channels)
        Integers or floats in any units. A second or fourth channel is alpha, and is kept as it is.
    sigma : float or None
        The standard deviation of the noise in each channel, in the image's units. None measures it.

    Examples
    --------
    >>> import numpy as np
    >>> clean = np.kron([[60, 180], [180, 60]], np.ones((32, 32)))
    >>> noisy = clean + np.random.default_rng(0).normal(0, 20, clean.shape)
    >>> bool((denoise_image(noisy) - clean).std() < 5)
    True
    """
    sigma = None if sigma is None else check_number("sigma", sigma, zero=True)
    if np.ma.is_masked(image):
        raise InputError("The image has masked pixels. Fill them first, with inpaint_image.")
    with Progress("Denoising", verbose) as progress:
        return denoised(as_image(image), sigma, progress)[0]


def inpaint_image(image: Any, missing: Any = None, *, verbose: Verbose = "auto") -> Array:
    """The image with its missing pixels filled in, in the same shape and type. The rest are untouched.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, channels)
        Integers or floats in any units. NaN and masked pixels are missing too.
    missing : array of shape (height, width), or of the image's shape
        True, or not zero, where a pixel is missing. The first form leaves alpha as it is.

    Examples
    --------
    >>> import numpy as np
    >>> ramp = np.add.outer(np.arange(20.0), np.arange(20.0))
    >>> ramp[10, 10] = np.nan
    >>> round(float(inpaint_image(ramp)[10, 10]))
    20
    """
    pixels = as_image(image)
    gaps = gaps_of(pixels, missing)
    if np.ma.is_masked(image):
        gaps |= np.atleast_3d(np.ma.getmaskarray(image))
    if missing is None and pixels.dtype.kind != "f" and not np.ma.isMaskedArray(image):
        raise InputError("An image of integers has no NaN to mark its gaps. Give the mask `missing`.")
    with Progress("Inpainting", verbose) as progress:
        return inpainted(pixels, gaps, progress)


def gaps_of(image: Array, missing: Any) -> Array:
    """What the mask marks and what is NaN, in the shape (height, width, channels)."""
    gaps = np.atleast_3d(np.isnan(image))
    if missing is None:
        return gaps
    mask = np.asarray(missing)
    if mask.dtype.kind not in "biuf" or mask.shape not in (image.shape, image.shape[:2]):
        raise InputError(
            f"The mask holds {mask.dtype} of shape {mask.shape}, but the image has shape {image.shape}. "
            "Give a mask of the same height and width that is true where a pixel is missing."
        )
    marked = gaps if mask.shape == image.shape else colours_of(gaps)
    marked |= np.atleast_3d(mask != 0)
    return gaps
