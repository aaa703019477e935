"""The meaning of a TIFF page's samples (TIFF 6.0, sections 3 to 6, 16, 18, 21 and 23).

Stored samples are an array of shape (height, width, samples). `split_images` converts them to images in
lowdim's convention: gray or RGB, zero is black, and an optional last channel is unassociated alpha.
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffPage

from lowdim.core.errors import InputError
from lowdim.core.types import Array
from lowdim.data.shades import cast_pixels

_COLOR_SAMPLE_COUNTS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.MASK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_PILLOW_MODES = {PHOTOMETRIC.YCBCR: "YCbCr", PHOTOMETRIC.CIELAB: "LAB"}
_JPEG_COMPRESSIONS = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_LIBTIFF_COMPRESSIONS = (COMPRESSION.OJPEG, COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.ADOBE_DEFLATE)
_ALPHA_TYPES = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


@dataclass(frozen=True)
class SampleFormat:
    photometric: int
    dtype: np.dtype[Any]
    bit_depth: int
    extra_samples: tuple[int, ...] = ()  # the EXTRASAMPLE type of each sample after the color samples
    colormap: Array | None = None  # of shape (3, 2**bit_depth), if photometric is PALETTE
    nodata: float | None = None  # GDAL_NODATA: the value of pixels that have no measurement

    @classmethod
    def from_page(cls, page: TiffPage, path: Path) -> Self:
        """Raise an InputError that names the cause if the page is valid but cannot be decoded."""
        photometric, dtype = page.photometric, page.dtype
        if "PhotometricInterpretation" not in page.tags and page.bitspersample != 1:
            photometric = PHOTOMETRIC.MINISBLACK
        if photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG_COMPRESSIONS:
            photometric = PHOTOMETRIC.RGB if page.planarconfig == 1 else photometric  # as it is decoded
        if needs_libtiff(page):
            return cls(PHOTOMETRIC.RGB, np.dtype(np.uint8), 8)
        if feature := _find_unsupported_feature(page, photometric):
            raise InputError(
                f"{path} is a TIFF with {feature}, which lowdim cannot read. Save it as gray or RGB with "
                "integer or floating-point samples, and with LZW, Deflate or no compression."
            )
        assert dtype is not None
        n_extra = page.samplesperpixel - _COLOR_SAMPLE_COUNTS[photometric]
        if n_extra < 0:
            raise ValueError(f"SamplesPerPixel={page.samplesperpixel} is too few for its color space")
        is_untagged_rgba = photometric == PHOTOMETRIC.RGB and n_extra == 1
        default = EXTRASAMPLE.UNASSALPHA if is_untagged_rgba else EXTRASAMPLE.UNSPECIFIED
        extra_samples = (*page.extrasamples, *[default] * n_extra)[:n_extra]
        # tifffile expands samples of unequal depths, such as RGB565, to the range of the dtype.
        is_packed = dtype.kind in "bu" and isinstance(page.bitspersample, int)
        bit_depth = page.bitspersample if is_packed else 8 * dtype.itemsize
        colormap = page.colormap if photometric == PHOTOMETRIC.PALETTE else None
        if photometric == PHOTOMETRIC.PALETTE and (colormap is None or colormap.ndim != 2):
            raise ValueError("its ColorMap tag is missing or invalid")
        # Only these samples reach `find_nodata` as they are stored.
        has_stored_values = photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and bit_depth >= 8
        nodata = _parse_nodata(page, dtype) if has_stored_values else None
        return cls(photometric, dtype, bit_depth, extra_samples, colormap, nodata)

    def as_channels(self, n_samples: int) -> Self:
        """Return the format in which each of `n_samples` samples is a separate gray channel."""
        is_inverted = self.photometric == PHOTOMETRIC.MINISWHITE
        return replace(
            self,
            photometric=PHOTOMETRIC.MINISWHITE if is_inverted else PHOTOMETRIC.MINISBLACK,
            extra_samples=(EXTRASAMPLE.UNSPECIFIED,) * (n_samples - 1),
            colormap=None,
        )

    def as_black_is_zero(self) -> Self:
        is_inverted = self.photometric == PHOTOMETRIC.MINISWHITE
        return replace(self, photometric=PHOTOMETRIC.MINISBLACK) if is_inverted else self

    def as_gray_or_rgb(self) -> Self:
        """Return the format of the samples that `convert_colors` returns."""
        if self.colormap is not None:
            is_gray = bool((self.colormap == self.colormap[0]).all())
            photometric = PHOTOMETRIC.MINISBLACK if is_gray else PHOTOMETRIC.RGB
            return type(self)(photometric, np.dtype(np.uint8), 8, self.extra_samples)
        if self.photometric in (PHOTOMETRIC.SEPARATED, *_PILLOW_MODES):
            return replace(self, photometric=PHOTOMETRIC.RGB)
        return self

    @property
    def n_color_samples(self) -> int:
        return _COLOR_SAMPLE_COUNTS[self.photometric]

    @property
    def n_samples(self) -> int:
        return self.n_color_samples + len(self.extra_samples)

    @property
    def max_value(self) -> float:
        """The stored value of full intensity or opacity."""
        return 1 if self.dtype.kind == "f" else 2 ** (self.bit_depth - (self.dtype.kind == "i")) - 1

    @property
    def image_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8) if self.bit_depth < 8 else self.dtype

    @property
    def alpha_index(self) -> int | None:
        kinds = enumerate(self.extra_samples, self.n_color_samples)
        return next((index for index, kind in kinds if kind in _ALPHA_TYPES), None)

    @property
    def image_channels(self) -> list[list[int]]:
        """The sample indices of each image. Each CMYK ink and non-alpha extra sample is a gray image."""
        n_joint = 3 if self.photometric == PHOTOMETRIC.RGB else 1
        first = [*range(n_joint), *([] if self.alpha_index is None else [self.alpha_index])]
        return [first, *([index] for index in range(self.n_samples) if index not in first)]

    def find_nodata(self, image: Array) -> Array | None:
        """Return where all color channels of `image` equal `nodata`, or None if they do nowhere."""
        if self.nodata is None:
            return None
        channels = np.atleast_3d(image)
        colors = channels[:, :, : 3 if channels.shape[2] >= 3 else 1]
        is_nodata = np.isclose(colors, self.nodata, rtol=0, atol=0, equal_nan=True).all(axis=2)
        return np.asarray(is_nodata) if is_nodata.any() else None

    def convert_colors(self, samples: Array) -> Array:
        """Convert palette, CMYK, YCbCr and Lab samples to gray or RGB."""
        colors, extras = np.split(samples, [self.n_color_samples], axis=2)
        target = self.as_gray_or_rgb()
        if self.colormap is not None:
            colors = apply_colormap(colors[:, :, 0], self.colormap[: target.n_color_samples])
            extras = cast_pixels(extras * (255 / self.max_value), np.uint8)
        elif self.photometric == PHOTOMETRIC.SEPARATED:
            transmission = 1 - colors / np.float32(self.max_value)
            colors = cast_pixels(transmission[:, :, :3] * transmission[:, :, 3:] * self.max_value, self.dtype)
        elif mode := _PILLOW_MODES.get(PHOTOMETRIC(self.photometric)):
            colors = np.asarray(Image.frombytes(mode, colors.shape[1::-1], colors.tobytes()).convert("RGB"))
        else:
            return samples
        return np.dstack([colors, extras])

    def split_images(self, samples: Array) -> list[Array]:
        """Return one array of shape (height, width, channels) for each entry of `image_channels`."""
        samples = self.invert_if_white_is_zero(samples)
        if self._is_premultiplied:
            opacity = self._compute_opacity(samples)
            samples = self._multiply_colors(samples, 1 / np.where(opacity > 0, opacity, 1))
        if self.bit_depth < 8:  # the scale on which Pillow reads a PNG of the same depth
            samples = cast_pixels(samples * np.float32(255 / self.max_value), np.uint8)
        channels = self.image_channels
        return [samples] if len(channels) == 1 else [samples[:, :, indices] for indices in channels]

    def merge_images(self, images: list[Array]) -> Array:
        """Invert `split_images`."""
        samples = images[0]
        if len(images) > 1:
            samples = np.dstack(images)[:, :, np.argsort(np.concatenate(self.image_channels))]
        if self.bit_depth < 8:
            samples = cast_pixels(samples * np.float32(self.max_value / 255), self.dtype)
        elif self.bit_depth < 8 * self.dtype.itemsize:
            samples = samples.clip(0, self.max_value)
        if self._is_premultiplied:
            samples = self._multiply_colors(samples, self._compute_opacity(samples))
        return self.invert_if_white_is_zero(samples)

    def invert_if_white_is_zero(self, samples: Array) -> Array:
        """Convert between WhiteIsZero and BlackIsZero. Alpha is unchanged."""
        if self.photometric != PHOTOMETRIC.MINISWHITE:
            return samples
        inverted = ~samples if self.dtype.kind in "bi" else self.max_value - samples
        if self.alpha_index is not None:
            inverted[:, :, self.alpha_index] = samples[:, :, self.alpha_index]
        return inverted

    @property
    def _is_premultiplied(self) -> bool:
        index = self.alpha_index
        return (
            index is not None and self.extra_samples[index - self.n_color_samples] == EXTRASAMPLE.ASSOCALPHA
        )

    def _compute_opacity(self, samples: Array) -> Array:
        return np.asarray(samples[:, :, self.alpha_index, None] / float(self.max_value))

    def _multiply_colors(self, samples: Array, factors: Array) -> Array:
        colors, extras = np.split(samples, [self.n_color_samples], axis=2)
        maximum = np.inf if self.dtype.kind == "f" else self.max_value
        return np.dstack([cast_pixels((colors * factors).clip(max=maximum), self.dtype), extras])


def _parse_nodata(page: TiffPage, dtype: np.dtype[Any]) -> float | None:
    """`page.nodata` is 0 without the tag, and also for the lowest float32, which is ArcGIS's default."""
    try:
        value = float(page.tags.valueof("GDAL_NODATA"))
    except TypeError, ValueError:
        return None
    if dtype.kind != "f" or not np.isfinite(value):
        return value
    # Some writers print the limits of float32 with six digits, as in -3.40282e+38.
    limit = math.copysign(np.finfo(dtype).max, value)
    return float(dtype.type(limit if value / limit > 1 - 1e-5 else value))


def needs_libtiff(page: TiffPage) -> bool:
    """tifffile cannot decode subsampled YCbCr without JPEG compression, nor most old-style JPEG."""
    return (
        (page.photometric, page.samplesperpixel, page.bitspersample, page.planarconfig)
        == (PHOTOMETRIC.YCBCR, 3, 8, 1)
        and page.compression in _LIBTIFF_COMPRESSIONS
        and (page.is_subsampled or page.compression == COMPRESSION.OJPEG)
    )


def apply_colormap(indices: Array, colormap: Array) -> Array:
    """Look up 8-bit colors. Some writers store 8-bit values in the 16-bit entries of `colormap`."""
    table = colormap >> 8 if colormap.max() > 255 else colormap
    return np.asarray(table.T.astype(np.uint8).take(indices, axis=0))


def _find_unsupported_feature(page: TiffPage, photometric: int) -> str | None:
    def describe(tag_name: str, value: int) -> str:
        return f"{tag_name}={int(value)}" + (f" ({value.name})" if hasattr(value, "name") else "")

    if page.dtype is None:
        return f"{describe('SampleFormat', page.sampleformat)} and BitsPerSample={page.bitspersample}"
    if page.dtype.kind == "c":
        return "complex samples"
    if page.compression != COMPRESSION.NONE and page.compression not in TIFF.DECOMPRESSORS:
        return f"the unsupported compression scheme {describe('Compression', page.compression)}"
    if page.compression not in TIFF.IMAGE_COMPRESSIONS:
        if page.predictor != 1 and page.predictor not in TIFF.UNPREDICTORS:
            return describe("Predictor", page.predictor)
        if page.is_subsampled:
            return "uncompressed or planar chroma subsampling"
    if photometric not in _COLOR_SAMPLE_COUNTS or (photometric in _PILLOW_MODES and page.dtype != np.uint8):
        return f"{page.dtype} samples and {describe('PhotometricInterpretation', photometric)}"
    if photometric == PHOTOMETRIC.SEPARATED and (
        page.samplesperpixel < 4 or page.tags.valueof("InkSet", 1) != 1
    ):
        return "inks other than CMYK"
    return None
