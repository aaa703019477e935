"""One image to a file, with all of its depth and alpha. A format that would lose either is refused."""

import io
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from lowdim.core.errors import InputError
from lowdim.core.files import WatchedFile, replacing
from lowdim.core.types import Array
from lowdim.data.read.photos import Photo

_SETTINGS: dict[str, dict[str, Any]] = {
    "PNG": {},
    "TIFF": {},
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
    "BMP": {},
}
_PNG_HEADER_BYTES = 33


def format_for(pixels: Array, path: Path) -> str:
    """The format that `path` names, if it can hold these pixels."""
    if path.suffix.lower() == ".npy":
        return "NPY"
    form, n_channels = Image.registered_extensions().get(path.suffix.lower(), ""), _count_channels(pixels)
    if form not in _SETTINGS:
        raise InputError(f"Cannot write an image to {path}. End it in .png, .tif, .jpg, .webp, .bmp or .npy.")
    if pixels.dtype == np.uint8:
        holders = ["PNG", "TIFF", "WEBP", *(["JPEG", "BMP"] * (n_channels % 2))]
    elif pixels.dtype == np.uint16:
        holders = ["PNG", "TIFF"]
    else:
        holders = ["TIFF"] * (pixels.dtype.itemsize <= 8)
    if form not in holders:
        remedy = ".png" if "PNG" in holders else ".tif or .npy" if holders else ".npy"
        alpha = " with alpha" * (n_channels % 2 == 0)
        raise InputError(f"{path} cannot hold {pixels.dtype} pixels{alpha}. End its name in {remedy}.")
    return form


def write_photo(photo: Photo, path: Path) -> None:
    pixels, form = photo.pixels, format_for(photo.pixels, path)
    with replacing(path) as temporary, WatchedFile(temporary) as file:
        if form == "NPY":
            np.save(file, pixels)
        elif form == "TIFF":
            from lowdim.data.write.tiff import write_tiff_image

            write_tiff_image(file, pixels, photo.icc_profile, photo.dpi)
        elif pixels.dtype == np.uint16 and _count_channels(pixels) > 1:
            file.write(_encode_16_bit_png(photo))
        else:
            image = Image.fromarray(
                pixels.reshape(pixels.shape[:2]) if _count_channels(pixels) == 1 else pixels
            )
            tags: dict[str, Any] = {"exif": photo.exif} | ({"dpi": photo.dpi} if photo.dpi else {})
            try:
                image.save(file, form, icc_profile=photo.icc_profile, **tags, **_SETTINGS[form])
            except ValueError as error:  # such as a size past the format's limit
                raise InputError(f"Cannot write {path}: {error}. Use .png or .tif.") from error


def _count_channels(pixels: Array) -> int:
    return int(np.atleast_3d(pixels).shape[2])


def _encode_16_bit_png(photo: Photo) -> bytes:
    """Pillow cannot write 16-bit color."""
    import imagecodecs

    encoded, notes = imagecodecs.png_encode(np.ascontiguousarray(photo.pixels)), io.BytesIO()
    if photo.icc_profile:
        PngImagePlugin.putchunk(notes, b"iCCP", b"ICC Profile\0\0", zlib.compress(photo.icc_profile))
    if photo.dpi:
        per_metre = (round(dots / 0.0254) for dots in photo.dpi)
        PngImagePlugin.putchunk(notes, b"pHYs", struct.pack(">IIB", *per_metre, 1))
    if photo.exif:
        PngImagePlugin.putchunk(notes, b"eXIf", photo.exif.removeprefix(b"Exif\0\0"))
    return b"".join([encoded[:_PNG_HEADER_BYTES], notes.getvalue(), encoded[_PNG_HEADER_BYTES:]])
