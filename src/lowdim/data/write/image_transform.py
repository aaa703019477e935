"""Applying a function to every image in image files, and writing results of the same size and dtype."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lowdim.core.errors import InputError, counted, note
from lowdim.core.files import WatchedFile, replacing
from lowdim.core.types import Array
from lowdim.data import limits
from lowdim.data.read.image_search import TIFF_SUFFIXES, ImageFiles
from lowdim.data.read.photos import build_tiff_photo, read_photo
from lowdim.data.read.pixels import is_tiff
from lowdim.data.write.images import check_folder, placing
from lowdim.data.write.photos import format_for, write_photo

if TYPE_CHECKING:
    from lowdim.data.read.tiff import Frame, TiffStack
    from lowdim.data.read.tiff_samples import SampleFormat


class ImageContext(NamedTuple):
    image_index: int
    n_images: int  # in the file
    is_nodata: Array | None = None  # of shape (height, width), if any pixel has the GDAL_NODATA value


# Maps an image of shape (height, width) or (height, width, channels) to one of the same shape and dtype.
type ImageTransform = Callable[[Array, ImageContext], Array]


@contextmanager
def allocate_outputs(files: ImageFiles, output: Path) -> Iterator[list[tuple[Path, Path, Path]]]:
    """Yield each input, the path to write, and the path of that file once the block has succeeded."""
    if output.suffix and not output.is_dir():
        if len(files.images) > 1:
            raise InputError(
                f"{files.origin} has {len(files.images):,} images. Give -o a folder, with no extension."
            )
        yield [(files.images[0], output, output)]
        return
    with placing(check_folder(output)) as allocate:
        paths = []
        for path in files.images:
            # PNG holds all that the other formats can, so a JPEG is not compressed a second time.
            suffix = path.suffix if path.suffix.lower() in (*TIFF_SUFFIXES, ".npy") else ".png"
            temporary, name = allocate(files.name_of(path).removesuffix(".npy"), suffix)
            paths.append((path, temporary, output / name))
        yield paths


def transform_image_file(
    path: Path, output: Path, transform: ImageTransform, *, rows_only: bool = False
) -> tuple[tuple[int, ...], np.dtype]:
    """Write the transformed images of `path` to `output`, and return the input's shape and dtype.

    With `rows_only`, `transform` gets exactly the images that are rows in a fit: CMYK is converted to RGB,
    and the extra samples of a color image are copied. Without it, `transform` must be symmetric under
    inversion, since WhiteIsZero samples may reach it as they are stored.
    """
    if not is_tiff(path):
        photo = read_photo(path)
        if photo.pixels.ndim in (2, 3) and np.atleast_3d(photo.pixels).shape[2] <= 4:
            format_for(photo.pixels, output)  # fail before the work; `transform` rejects other shapes
        write_photo(photo._replace(pixels=transform(photo.pixels, ImageContext(0, 1))), output)
        return photo.pixels.shape, photo.pixels.dtype
    from lowdim.data.read.tiff import open_tiff

    with open_tiff(path) as stack:
        return _TiffTransformer(stack, output, transform, rows_only).write()


class _TiffTransformer:
    """Holds one frame in memory at a time."""

    def __init__(self, stack: TiffStack, output: Path, transform: ImageTransform, rows_only: bool) -> None:
        self._stack, self._output, self._transform, self._rows_only = stack, output, transform, rows_only
        self._suffix = output.suffix.lower()
        self._first_indices: dict[Frame, int] = {}
        self._n_images = 0
        for frame in stack.frames:
            n_color_samples = min(3, self._get_format(frame).n_color_samples)
            limits.check_row_size(math.prod(frame.size) * n_color_samples, stack.path)
            self._first_indices[frame] = self._n_images
            self._n_images += self._count_images(frame)

    def write(self) -> tuple[tuple[int, ...], np.dtype]:
        from lowdim.data.write.tiff import write_tiff_stack

        stack = self._stack
        leading_shape, frames = stack.get_array_layout()
        shape, dtype = (*leading_shape, *self._get_array_shape(frames[0])), self._get_format(frames[0]).dtype
        if self._suffix in TIFF_SUFFIXES:
            write_tiff_stack(stack, self._output, self._get_format, self._compute_samples)
        elif self._suffix == ".npy":
            self._write_array(frames, shape, dtype)
        else:
            self._write_single_image()
        if stack.has_previews:
            note(f"{stack.path}: its thumbnails and reduced-resolution levels are not written.")
        return shape, dtype

    def _get_format(self, frame: Frame) -> SampleFormat:
        holds_cmyk = self._suffix in (*TIFF_SUFFIXES, ".npy") and not self._rows_only
        is_cmyk = frame.sample_format.n_color_samples == 4
        return frame.sample_format if is_cmyk and holds_cmyk else frame.sample_format.as_gray_or_rgb()

    def _count_images(self, frame: Frame) -> int:
        return frame.n_rows if self._rows_only else len(self._get_format(frame).image_channels)

    def _compute_samples(self, frame: Frame) -> Array:
        sample_format = self._get_format(frame)
        if frame not in self._first_indices:  # a transparency mask
            return self._stack.read_samples(frame)
        if sample_format is frame.sample_format:
            if not self._rows_only:  # only a model needs the inversion, which rounds small floats
                sample_format = sample_format.as_black_is_zero()
            images = sample_format.split_images(self._stack.read_samples(frame))
        else:
            images = self._stack.read_images(frame)
        for index in range(self._count_images(frame)):
            images[index] = np.atleast_3d(self._transform_image(frame, index, images[index]))
        return sample_format.merge_images(images)

    def _transform_image(self, frame: Frame, index: int, image: Array) -> Array:
        image, find_nodata = _squeeze_channels(image), frame.sample_format.find_nodata
        context = ImageContext(self._first_indices[frame] + index, self._n_images, find_nodata(image))
        result = self._transform(image, context)
        if (is_nodata := find_nodata(result)) is not None:  # a measured pixel must not become nodata
            result[is_nodata] = image[is_nodata]
        return result

    def _has_leading_channels(self, frame: Frame) -> bool:
        return frame.keyframe.planarconfig == 2 and frame.n_rows > 1

    def _get_array_shape(self, frame: Frame) -> tuple[int, ...]:
        n_samples = self._get_format(frame).n_samples
        if self._has_leading_channels(frame):
            return n_samples, *frame.size
        return frame.size if n_samples == 1 else (*frame.size, n_samples)

    def _write_array(self, frames: list[Frame], shape: tuple[int, ...], dtype: np.dtype) -> None:
        if len({(self._get_array_shape(frame), self._get_format(frame).dtype) for frame in frames}) > 1:
            raise InputError(
                f"{self._output} cannot hold the pages of {self._stack.path}, which differ in shape or "
                "dtype. End its name in .tif."
            )
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        with replacing(self._output) as temporary, WatchedFile(temporary) as file:
            np.lib.format.write_array_header_1_0(file, header)
            for frame in frames:
                samples = self._get_format(frame).invert_if_white_is_zero(self._compute_samples(frame))
                samples = np.moveaxis(samples, 2, 0) if self._has_leading_channels(frame) else samples
                file.write(samples.astype(dtype, copy=False).tobytes())

    def _write_single_image(self) -> None:
        stack, frame = self._stack, self._stack.frames[0]
        if (n_images := sum(len(self._get_format(each).image_channels) for each in stack.frames)) > 1:
            raise InputError(
                f"{stack.path} is a stack of {counted(n_images, 'page')} or channels, but {self._output} "
                "can hold only one image. End its name in .tif or .npy."
            )
        image = stack.read_images(frame)[0]
        build_photo = partial(build_tiff_photo, frame)
        format_for(build_photo(_squeeze_channels(image)).pixels, self._output)
        write_photo(build_photo(self._transform_image(frame, 0, image)), self._output)


def _squeeze_channels(image: Array) -> Array:
    return image[:, :, 0] if image.shape[2] == 1 else image
