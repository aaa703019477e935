"""One image at its own size and depth, with its alpha and what a viewer needs to show it."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from lowdim.core.errors import InputError, note
from lowdim.core.files import existing_file, reading
from lowdim.core.types import Array
from lowdim.data import limits
from lowdim.data.read.orientation import apply_orientation
from lowdim.data.read.pixels import opened, read_headers

if TYPE_CHECKING:
    from lowdim.data.read.tiff import Frame

_INCHES_PER_UNIT = {2: 1.0, 3: 1 / 2.54}  # by the value of a TIFF's ResolutionUnit


class Photo(NamedTuple):
    pixels: Array  # upright
    icc_profile: bytes | None = None
    exif: bytes = b""  # without the orientation
    dpi: tuple[float, float] | None = None


def read_photo(path: Path) -> Photo:
    """Read an .npy file, or an image file other than a TIFF, for which there is `open_tiff`."""
    if path.suffix.lower() == ".npy":
        with reading(path, "a NumPy array"):
            return Photo(np.load(existing_file(path)))
    # Pillow warns of odd metadata, and of sizes that are within our own limit.
    with warnings.catch_warnings(action="ignore"):
        (header,) = read_headers(path)
        limits.check_row_size(header.size[0] * header.size[1] * (3 if header.is_colour else 1), path)
        with opened(path) as image:
            if image.mode == "CMYK":
                raise InputError(f"{path} is a CMYK JPEG. Save it as RGB, or as a TIFF.")
            profile = image.info.get("icc_profile")
            pixels = _decode_16_bit_png(image, path) if _is_16_bit_color_png(image) else None
            ImageOps.exif_transpose(image, in_place=True)
            pixels = _pixels(image, header.is_colour) if pixels is None else pixels
            dpi = _validate_dpi(*map(float, image.info.get("dpi", (0, 0))))
            photo = Photo(pixels, profile, image.info.get("exif", b""), dpi)
    if header.has_more_frames:
        note(f"Only the first frame of {path} is read.")
    return photo


def build_tiff_photo(frame: Frame, pixels: Array) -> Photo:
    """Attach the metadata that other formats can hold to the gray or RGB `pixels` of `frame`."""
    from lowdim.data.read.tiff_samples import apply_colormap

    page = frame.keyframe
    has_lut = frame.sample_format.colormap is None and page.photometric == 3  # PALETTE, in ImageJ or OME
    if has_lut and pixels.ndim == 2 and page.colormap is not None and np.ptp(page.colormap, axis=0).any():
        pixels = apply_colormap(pixels, page.colormap)
    profile = page.iccprofile if isinstance(page.iccprofile, bytes) else b""
    is_matching_profile = profile[16:20] in (b"RGB ", b"GRAY")  # the color space in the ICC header
    dpi = None
    if (resolution := frame.resolution) and (inches := _INCHES_PER_UNIT.get(page.resolutionunit)):
        dpi = _validate_dpi(*(count / length / inches for count, length in resolution))
    return Photo(pixels, profile if is_matching_profile else None, dpi=dpi)


def _validate_dpi(horizontal: float, vertical: float) -> tuple[float, float] | None:
    return (horizontal, vertical) if 1 < horizontal < 1e6 and 1 < vertical < 1e6 else None


def _pixels(image: Image.Image, is_colour: bool) -> Array:
    if not image.mode.startswith("I"):
        mode = ("RGB" if is_colour else "L") + "A" * image.has_transparency_data
        image = image if image.mode == mode else image.convert(mode)
    pixels = np.asarray(image)
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def _is_16_bit_color_png(image: Any) -> bool:
    """Pillow reads these at 8 bits, and only the raw mode of the decoder shows it."""
    return bool(image.format == "PNG" and image.mode.startswith("RGB") and ";16" in image.tile[0].args)


def _decode_16_bit_png(image: Image.Image, path: Path) -> Array:
    import imagecodecs

    pixels = imagecodecs.png_decode(path.read_bytes())
    return apply_orientation(pixels, image.getexif().get(ExifTags.Base.Orientation))
