"""One image file: the headers of its images, and their pixels as a viewer would show them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from lowdim.core.errors import InputError
from lowdim.core.files import existing_file, reading
from lowdim.core.layout import Picture
from lowdim.core.types import Array
from lowdim.data import limits
from lowdim.data.read.orientation import swaps_axes
from lowdim.data.read.resampling import composite_on_white, compute_luma, fill_from_nearest, resize_image

# Pillow goes by a file's content, and has many more decoders than are wanted here.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_UNSUPPORTED_FEATURE = re.compile(r"unsupported|not supported|cannot handle", re.IGNORECASE)  # Pillow's words


class Header(NamedTuple):
    size: tuple[int, int]  # height and width, once upright
    is_colour: bool
    dtype: np.dtype
    has_more_frames: bool = False  # of an animation
    has_unused_samples: bool = False  # other than color and alpha

    @property
    def white(self) -> int | None:
        return get_white_level(self.dtype)


def get_white_level(dtype: np.dtype) -> int | None:
    """Return None for floating-point, signed, 32-bit and 64-bit values, which have no fixed white."""
    return int(np.iinfo(dtype).max) if dtype in (np.uint8, np.uint16) else None


def is_tiff(path: Path) -> bool:
    """Check the signature. An unreadable file is reported by the reader that opens it next."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            return file.read(4) in _TIFF_SIGNATURES
    return False


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Open any supported format other than TIFF."""
    with reading(path, "an image"), existing_file(path).open("rb") as file:
        try:
            with _open_image(file, path) as image:
                yield image
        except Image.DecompressionBombError as error:
            raise limits.large_row("too many", path) from error
        except (OSError, SyntaxError) as error:
            if not _UNSUPPORTED_FEATURE.search(str(error)):
                raise
            raise InputError(
                f"{path} uses a feature that lowdim cannot read: {error}. Save it as PNG or TIFF."
            ) from error


def _open_image(file: IO[bytes], path: Path) -> Image.Image:
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError as error:
        file.seek(0)
        prefix = file.read(16)
        for open_format, accepts in (Image.OPEN[name] for name in _FORMATS):
            if accepts and accepts(prefix):
                file.seek(0)
                return open_format(file, "")  # raises the error that Image.open discarded
        raise InputError(
            f"{path} is not a PNG, JPEG, BMP, GIF, TIFF or WebP file: it starts with {prefix!r}. "
            "Convert it to one of these formats."
        ) from error


def read_headers(path: Path) -> list[Header]:
    """Return one header for each row: a TIFF has one for each page and gray channel."""
    if is_tiff(path):
        return _read_tiff_headers(path)
    with opened(path) as image:
        width, height = image.size
        limits.check_row_size(height * width, path)  # it is resized before its channels count
        # A PNG's own getexif would decode it.
        if swaps_axes(Image.Image.getexif(image).get(ExifTags.Base.Orientation)):
            width, height = height, width
        dtype = np.dtype(np.uint16 if image.mode.startswith("I;16") else np.uint8)
        # A camera's MPO is one photo with its previews.
        has_more_frames = image.format != "MPO" and getattr(image, "is_animated", False)
        return [Header((height, width), _is_colour(image), dtype, has_more_frames)]


def _read_tiff_headers(path: Path) -> list[Header]:
    from lowdim.data.read.tiff import open_tiff  # other formats do not load tifffile

    headers = []
    with open_tiff(path) as stack:
        for frame in stack.frames:
            sample_format = frame.sample_format.as_gray_or_rgb()
            is_color = sample_format.n_color_samples == 3
            has_unused_samples = len(sample_format.image_channels) > frame.n_rows
            header = Header(frame.size, is_color, sample_format.image_dtype, False, has_unused_samples)
            headers += [header] * frame.n_rows
    return headers


def _is_colour(image: Image.Image) -> bool:
    if image.mode not in ("P", "PA") or image.palette is None:
        return Image.getmodebase(image.mode) != "L"
    swatch = Image.new("P", (1, 1))  # the image's own getpalette would decode it
    swatch.putpalette(image.palette)
    colours = swatch.getpalette() or []
    return not colours[0::3] == colours[1::3] == colours[2::3]


def read_pixels(path: Path, picture: Picture) -> Iterator[Array]:
    """Yield the image of each header in the size and channels of `picture`, and in its own units."""
    for values in _read_resized_images(path, picture):
        if np.isinf(values).any():
            raise InputError(f"{path} has an infinite value. Replace it, or write it as NaN.")
        values = np.broadcast_to(values, picture[:3])
        yield np.moveaxis(values, 2, 0) if picture.channels_first else values


def _read_resized_images(path: Path, picture: Picture) -> Iterator[Array]:
    if is_tiff(path):
        from lowdim.data.read.tiff import open_tiff

        with open_tiff(path) as stack:
            for frame in stack.frames:
                for pixels in stack.read_images(frame)[: frame.n_rows]:
                    # Not NaN: a pixel may be nodata in every image, and a fit rejects an empty column.
                    if (is_nodata := frame.sample_format.find_nodata(pixels)) is not None:
                        pixels = fill_from_nearest(pixels, is_nodata)
                    yield _resize_array(pixels, picture)
        return
    with opened(path) as image:
        side = 2 * max(picture.height, picture.width)
        image.draft(None, (side, side))  # a JPEG decodes much faster at a fraction of its size
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):  # Pillow's conversions would clip these to 255
            values = np.array(image, np.float32)
            if "transparency" in image.info:
                values[values == image.info["transparency"]] = 65535
            resized = _resize_array(values[:, :, None], picture)
        else:
            resized = _resize_8_bit_image(image, picture)
    yield resized


def _resize_array(image: Array, picture: Picture) -> Array:
    if image.dtype == np.uint8:
        return _resize_8_bit_image(Image.fromarray(image[:, :, 0] if image.shape[2] == 1 else image), picture)
    with np.errstate(invalid="ignore", over="ignore"):  # the caller rejects infinite values
        colors = composite_on_white(image)
        return resize_image(compute_luma(colors) if picture.channels == 1 else colors, picture[:2])


def _resize_8_bit_image(image: Image.Image, picture: Picture) -> Array:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if picture.channels == 1 else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    return np.atleast_3d(np.asarray(image.resize((picture.width, picture.height), Image.Resampling.BILINEAR)))
