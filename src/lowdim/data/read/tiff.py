"""A TIFF file as a sequence of frames, each decoded on demand by tifffile."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tifffile import PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from lowdim.core.files import reading
from lowdim.core.types import Array
from lowdim.data import limits
from lowdim.data.read.orientation import apply_orientation, swaps_axes
from lowdim.data.read.tiff_samples import SampleFormat, needs_libtiff

# Formats in which only tifffile's series give the images: they may share one IFD, or have vendor axes.
_SERIES_FORMATS = ("shaped", "lsm", "stk", "fluoview", "nih", "scanimage", "sis")
# tifffile recovers from these errors without losing pixels, but only warns if it loses the axes in tag 270.
_RECOVERABLE_ERROR = re.compile(r"ByteCounts tag|OME series|ImageJ series")
_LOST_DESCRIPTION = re.compile(r"TiffTag 270 .*invalid value offset")
_MAX_OME_PLANES = 2**22

_logged_errors: ContextVar[list[str] | None] = ContextVar("logged_errors", default=None)


def _capture_log_record(record: logging.LogRecord) -> bool:
    errors, message = _logged_errors.get(), record.getMessage()
    is_error = record.levelno >= logging.ERROR and not _RECOVERABLE_ERROR.search(message)
    if errors is not None and is_error:
        errors.append(re.sub(r"^<.*?> ", "", message))
    elif errors is not None and _LOST_DESCRIPTION.search(message):
        errors.append("its ImageDescription lies outside the file")
    return errors is None


logging.getLogger("tifffile").addFilter(_capture_log_record)


@contextmanager
def _raise_on_corruption(path: Path) -> Iterator[None]:
    """tifffile only logs a broken IFD chain or a truncated strip, and returns partial data."""
    errors: list[str] = []
    token = _logged_errors.set(errors)
    try:
        with reading(path, "a TIFF image"):
            yield
            if errors:
                raise ValueError(errors[0])
    finally:
        _logged_errors.reset(token)


@dataclass(frozen=True, eq=False)
class Frame:
    """One two-dimensional image with all its samples: usually one page."""

    keyframe: TiffPage  # the page whose tags describe the frame
    planes: Sequence[tuple[Any, int]]  # each page that stores it, and the index of the plane in that page
    stored_shape: tuple[int, int, int]  # height, width and samples, before the orientation is applied
    sample_format: SampleFormat
    orientation: int
    series: TiffPageSeries | None = None  # set if the file is read by series instead of by IFD

    @property
    def size(self) -> tuple[int, int]:
        height, width, _ = self.stored_shape
        return (width, height) if swaps_axes(self.orientation) else (height, width)

    @property
    def resolution(self) -> list[tuple[int, int]] | None:
        """The upright horizontal and vertical pixels per ResolutionUnit, as rationals."""
        ratios = [self.keyframe.tags.valueof(name) for name in ("XResolution", "YResolution")]
        if not all(isinstance(ratio, tuple) and len(ratio) == 2 and min(ratio) > 0 for ratio in ratios):
            return None
        return ratios[::-1] if swaps_axes(self.orientation) else ratios

    @property
    def is_mask(self) -> bool:
        return self.keyframe.is_mask or self.keyframe.photometric == PHOTOMETRIC.MASK

    @property
    def n_rows(self) -> int:
        """The number of its images that are rows in a fit: each gray channel, or one color image."""
        sample_format = self.sample_format.as_gray_or_rgb()
        return len(sample_format.image_channels) if sample_format.n_color_samples == 1 else 1


class TiffStack:
    """`frames` are the full-resolution images of an open file; `stored_frames` include its masks."""

    def __init__(self, file: TiffFile, path: Path) -> None:
        self.file, self.path = file, path
        self._volume: tuple[Any, Array] | None = None  # the last volumetric page that was decoded
        pages = [page.aspage() for page in file.pages]
        frames = self._list_series_frames(len(pages)) or self._list_page_frames(pages)
        if not frames:
            raise ValueError("it has no image")
        largest = max(math.prod(frame.size) for frame in frames)
        self.stored_frames = [
            frame
            for frame in frames
            if file.is_ome or not frame.keyframe.is_reduced or math.prod(frame.size) == largest
        ]
        self.frames = [frame for frame in self.stored_frames if not frame.is_mask] or self.stored_frames
        self.has_previews = len(self.stored_frames) < len(frames) or any(page.subifds for page in pages)
        n_values = sum(math.prod(frame.stored_shape) for frame in self.stored_frames)
        limits.check_stack_size(n_values, file.filehandle.size, path)

    def read_samples(self, frame: Frame) -> Array:
        """Return the stored samples, upright, in the shape (height, width, samples)."""
        with _raise_on_corruption(self.path):
            planes = [self._read_plane(page, index) for page, index in frame.planes]
        samples = planes[0] if len(planes) == 1 else np.stack(planes)
        return apply_orientation(samples.reshape(frame.stored_shape), frame.orientation)

    def read_images(self, frame: Frame) -> list[Array]:
        """Return the frame's gray or RGB images, each of shape (height, width, channels)."""
        with _raise_on_corruption(self.path):
            samples = frame.sample_format.convert_colors(self.read_samples(frame))
        return frame.sample_format.as_gray_or_rgb().split_images(samples)

    def get_array_layout(self) -> tuple[tuple[int, ...], list[Frame]]:
        """Return the axes before the frame axes, such as (T, Z, C), and the frames in C order over them."""
        frames = self.frames
        if len(frames) == 1:
            return (), frames
        is_uniform = len({(frame.stored_shape, frame.sample_format.dtype) for frame in frames}) == 1
        # tifffile allocates a list entry for each plane that the OME-XML declares.
        if is_uniform and _count_ome_planes(self.file.ome_metadata or "") <= _MAX_OME_PLANES:
            with _raise_on_corruption(self.path):
                series = self.file.series[0]
                if series.kind == "ome":
                    by_offset = {frame.keyframe.offset: frame for frame in frames}
                    ordered = [by_offset[page.offset] for page in series if page and page.offset in by_offset]
                    frames = ordered if len(ordered) == len(frames) else frames
            if math.prod(shape := get_leading_shape(series, frames[0])) == len(frames):
                return shape, frames
        return (len(frames),), frames

    def _list_page_frames(self, pages: list[TiffPage]) -> list[Frame]:
        subpages = [child.aspage() for page in pages if page.subifds for child in page.pages or ()]
        largest = max((page.size for page in pages), default=0)
        pages = pages + [page for page in subpages if page.size >= largest]
        return [
            frame
            for page in pages
            if page.size
            for frame in self._build_frames(page, [(page, index) for index in range(self._check_page(page))])
        ]

    def _list_series_frames(self, n_pages: int) -> list[Frame]:
        """Return no frames if the IFDs list the images themselves."""
        file, frames = self.file, []
        if not n_pages or file.is_ome:
            return []
        is_single_ifd_imagej = file.is_imagej and n_pages == 1
        if not (is_single_ifd_imagej or any(getattr(file, f"is_{name}") for name in _SERIES_FORMATS)):
            return []
        for series in file.series:
            keyframe = series.keyframe
            depth = self._check_page(keyframe)
            if is_single_ifd_imagej and not series.is_truncated:
                n_declared = (file.imagej_metadata or {}).get("images", 1)
                pixels_end = keyframe.dataoffsets[0] + keyframe.nbytes
                if (
                    n_declared > 1
                    and keyframe.is_final
                    and keyframe.offset < pixels_end < file.filehandle.size - 8
                ):
                    raise ValueError(f"it ends before the last of its {n_declared:,} images")
                return []
            if series.kind in ("generic", "uniform") or not keyframe.size:
                return []
            n_images = series.size // keyframe.size
            if series.kind == "shaped" and n_images > n_pages and "truncated" not in keyframe.description:
                return []  # a page that was extracted from a stack together with its description
            if series.is_truncated:
                self._check_extent(keyframe.dataoffsets[0] + series.nbytes)
                planes: list[tuple[Any, int]] = [(keyframe, index) for index in range(n_images * depth)]
            else:
                planes = [(page, index) for page in series for index in range(depth)]
            frames += self._build_frames(keyframe, planes, series)
        return frames

    def _build_frames(
        self, page: TiffPage, planes: list[tuple[Any, int]], series: TiffPageSeries | None = None
    ) -> list[Frame]:
        file, sample_format = self.file, SampleFormat.from_page(page, self.path)
        shape, n_planes = (page.imagelength, page.imagewidth, page.samplesperpixel), 1
        # The metadata of these formats refers to the stored raster, and their readers ignore Orientation.
        ignores_orientation = file.is_ome or file.is_imagej or page.is_geotiff
        orientation = 1 if ignores_orientation else page.tags.valueof("Orientation", 1)
        if (file.is_ome or file.is_imagej) and sample_format.colormap is not None and page.bitspersample >= 8:
            sample_format = sample_format.as_channels(shape[2])  # intensities with a display LUT
        if series is not None and (trailing := _get_trailing_shape(series)) and trailing[:2] != shape[:2]:
            # With axes such as YXC, tifffile stores one page of shape (X, C) for each Y.
            if math.prod(trailing) % math.prod(shape) == 0:
                n_planes = math.prod(trailing) // math.prod(shape)
                shape = (trailing[0], trailing[1], math.prod(trailing[2:]))
                limits.check_row_size(math.prod(shape), self.path)
                sample_format, orientation = sample_format.as_channels(shape[2]), 1
        elif self._has_channels_as_samples(page, series):
            sample_format = sample_format.as_channels(shape[2])
        return [
            Frame(page, planes[start : start + n_planes], shape, sample_format, orientation, series)
            for start in range(0, len(planes), n_planes)
        ]

    def _has_channels_as_samples(self, page: TiffPage, series: TiffPageSeries | None) -> bool:
        """Whether samples tagged as RGB or RGBA are channels or slices according to the file's axes."""
        if page.photometric != PHOTOMETRIC.RGB:
            return False
        if self.file.is_imagej:
            return 3 < page.samplesperpixel == (self.file.imagej_metadata or {}).get("channels")
        if series is None or (series.axes.endswith("YXC") and page.samplesperpixel == 3):
            return False
        return "S" not in series.axes and series.axes[-3 if page.planarconfig == 2 else -1] in "CZT"

    def _check_page(self, page: TiffPage) -> int:
        """Check the declared size before anything is allocated, and return the number of planes."""
        limits.check_row_size(page.imagelength * page.imagewidth, self.path)
        # A fit resizes an image before its channels count, so four channels may exceed the limit.
        limits.check_row_size(max(page.size, math.prod(page.chunks) * page.is_tiled) // 4, self.path)
        if page.imagedepth > self.file.filehandle.size:
            raise ValueError(f"ImageDepth={page.imagedepth:,} exceeds the file size")
        return page.imagedepth

    def _check_extent(self, end_offset: int) -> None:
        if end_offset > self.file.filehandle.size:
            raise ValueError(
                f"it has {self.file.filehandle.size:,} bytes, but its pixels end at {end_offset:,}"
            )

    def _read_plane(self, page: Any, index: int) -> Array:
        """Decode one plane in the shape (height, width, samples)."""
        keyframe, handle = page.keyframe, self.file.filehandle
        n_separate, depth, height, width, _ = keyframe.shaped
        if keyframe.is_contiguous:
            self._check_extent(page.dataoffsets[0] + keyframe.nbytes)
        elif len(page.dataoffsets) < math.prod(keyframe.chunked):
            raise ValueError(f"page {page.index} has too few strips or tiles for its size")
        else:
            self._check_extent(max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))))
        if needs_libtiff(keyframe):
            return self._decode_with_libtiff(page)
        if index >= depth:  # the images of a truncated series follow its only page
            handle.seek(page.dataoffsets[0] + index // depth * keyframe.nbytes)
            volume = handle.read_array(self.file.byteorder + keyframe.dtype.char, keyframe.size)
        elif self._volume is not None and self._volume[0] is page:
            volume = self._volume[1]
        else:
            volume = page.asarray(maxworkers=1)  # other threads would bypass _logged_errors
            self._volume = (page, volume) if depth > 1 else None
        plane = volume.reshape(keyframe.shaped)[:, index % depth]
        return np.asarray(np.moveaxis(plane, 0, 2).reshape(height, width, -1) if n_separate > 1 else plane[0])

    def _decode_with_libtiff(self, page: Any) -> Array:
        with Image.open(self.path, formats=["TIFF"]) as image:
            image.seek(page.index)
            orientation = page.keyframe.tags.valueof("Orientation", 1)
            inverse_orientation = {6: 8, 8: 6}.get(orientation, orientation)  # Pillow returns it upright
            return apply_orientation(np.asarray(image.convert("RGB")), inverse_orientation)


@contextmanager
def open_tiff(path: Path) -> Iterator[TiffStack]:
    """Open one file. The other files of a multi-file dataset that its metadata names are not opened."""
    with _raise_on_corruption(path):
        handle = path.open("rb")
    with handle:
        with _raise_on_corruption(path):
            stack = TiffStack(TiffFile(handle, _multifile=False, is_mmstack=False, is_ndtiff=False), path)
        yield stack


def get_leading_shape(series: TiffPageSeries, frame: Frame) -> tuple[int, ...]:
    """Return the axes of `series` that index its frames."""
    n_frames = series.size // math.prod(frame.stored_shape)
    shapes = (series.shape[:length] for length in range(series.ndim + 1))
    return next((shape for shape in shapes if math.prod(shape) == n_frames), (n_frames,))


def _get_trailing_shape(series: TiffPageSeries) -> tuple[int, ...]:
    return series.shape[series.axes.index("YX") :] if "YX" in series.axes else ()


def _count_ome_planes(xml: str) -> int:
    elements = re.findall(r"<(?:\w+:)?Pixels\b[^<>]*", xml)
    return sum(math.prod(map(int, re.findall(r"Size[ZCT]\s*=\s*.(\d{1,20})", each))) for each in elements)
