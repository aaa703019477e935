"""Writing a model's reconstructions of image files at each image's own size, channels and dtype."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from lowdim.core.layout import Layout
from lowdim.core.progress import Progress, Verbose
from lowdim.core.types import Array
from lowdim.data.datasets import Chunk, ImageChunk
from lowdim.data.read.image_search import ImageFiles
from lowdim.data.read.pixels import get_white_level
from lowdim.data.read.resampling import composite_on_white, compute_luma, get_full_scale, resize_image
from lowdim.data.shades import Shades, cast_pixels
from lowdim.data.write.image_transform import ImageContext, allocate_outputs, transform_image_file

type _Reconstruction = tuple[Array, Shades]  # of shape (height, width, channels), and its value range


def write_reconstructions(files: ImageFiles, chunks: Iterator[Chunk], output: Path, verbose: Verbose) -> int:
    """`chunks` has one row for each image of `files`, in order. Return the number of rows."""
    reconstructions, n_rows = _iterate_reconstructions(chunks), 0
    with allocate_outputs(files, output) as paths, Progress("Denoising", verbose) as progress:
        for path, temporary, _ in paths:
            queue = _RowQueue(reconstructions)
            transform_image_file(path, temporary, partial(_take_reconstruction, queue), rows_only=True)
            n_rows += queue.n_taken
            progress.update(None, f"{n_rows:,} rows")
    return n_rows


class _RowQueue:
    """The reconstructions of one file by index. An OME-TIFF's array order may differ from its page order."""

    def __init__(self, reconstructions: Iterator[_Reconstruction]) -> None:
        self._reconstructions = enumerate(reconstructions)
        self._pending: dict[int, _Reconstruction] = {}
        self.n_taken = 0

    def take(self, index: int) -> _Reconstruction:
        while index not in self._pending:
            self._pending.update([next(self._reconstructions)])
        self.n_taken += 1
        return self._pending.pop(index)


def _iterate_reconstructions(chunks: Iterator[Chunk]) -> Iterator[_Reconstruction]:
    for chunk in chunks:
        image_shape = Layout(image_shape=chunk.row_shape).picture
        assert isinstance(chunk, ImageChunk)
        assert image_shape is not None
        for row in chunk.array():
            image = np.moveaxis(row, 0, 2) if image_shape.channels_first else row.reshape(image_shape[:3])
            yield image, chunk.shades


def _take_reconstruction(queue: _RowQueue, original: Array, context: ImageContext) -> Array:
    result = _convert_to_original_format(original, *queue.take(context.image_index))
    if context.is_nodata is not None:
        result[context.is_nodata] = original[context.is_nodata]
    return result


def _convert_to_original_format(original: Array, reconstruction: Array, shades: Shades) -> Array:
    """Undo the resizing, rescaling and compositing with which `original` was read."""
    black, white = shades
    image = np.atleast_3d(original)
    colors = resize_image(reconstruction, image.shape[:2])
    if (white_level := get_white_level(image.dtype)) is not None:
        colors = (colors - black) * (white_level / (white - black))
    if image.shape[2] < 3:
        colors = compute_luma(colors)
    elif colors.shape[2] == 1:  # a gray model replaces the luma only
        original_colors = composite_on_white(image)
        colors = colors + np.nan_to_num(original_colors - compute_luma(original_colors))
    if image.shape[2] % 2 == 0:
        alpha, full_scale = image[:, :, -1:], get_full_scale(image.dtype)
        opacity = alpha / full_scale
        colors = (colors - full_scale * (1 - opacity)) / np.where(opacity > 0, opacity, 1)
        return np.dstack([np.where(opacity > 0, cast_pixels(colors, image.dtype), image[:, :, :-1]), alpha])
    return cast_pixels(colors, image.dtype).reshape(original.shape)
