"""Restoring image files: one to a file, or many to a folder."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lowdim.core.errors import InputError, counted, listing, note
from lowdim.core.files import existing_file, user_path
from lowdim.core.progress import Progress, Verbose
from lowdim.core.settings import check_number
from lowdim.core.types import Array
from lowdim.data.read.image_search import ImageFiles, find_images, is_image
from lowdim.data.read.photos import read_photo
from lowdim.data.read.pixels import is_tiff
from lowdim.data.read.resampling import fill_from_nearest
from lowdim.data.write.image_transform import ImageContext, allocate_outputs, transform_image_file
from lowdim.jobs.restoring.canvas import as_image, colours_of
from lowdim.jobs.restoring.denoising import denoised
from lowdim.jobs.restoring.images import gaps_of
from lowdim.jobs.restoring.inpainting import inpainted

_FOR_ROWS = "To denoise rows, fit a model with `lowdim fit`, and give it to --model."

type Preview = tuple[Array, Array]  # the first image of a file, before and after


class Restored(NamedTuple):
    file: str
    output: str
    shape: tuple[int, ...]
    dtype: str
    sigma: float | None  # the median over a stack; None if gaps were filled, and nothing else
    filled_pixels: int
    n_images: int  # pages and separate channels


def restore_files(
    data: str, output: Path, sigma: float | None, mask: Path | None, verbose: Verbose, n_previews: int = 0
) -> tuple[list[Restored], list[Preview]]:
    """Return a result for each file, and a preview for each of the first `n_previews` files."""
    sigma = None if sigma is None else check_number("--sigma", sigma, zero=True)
    files, output = _found(data), user_path(output)
    masks = [] if mask is None else list(_read_masks(user_path(mask)))
    if files.others:
        skipped = listing(map(files.name_of, files.others))
        note(f"{files.origin}: skipped {counted(len(files.others), 'file')} other than images: {skipped}.")
    results, previews = [], []
    with allocate_outputs(files, output) as paths, Progress("Images", verbose) as progress:
        for file_index, (path, temporary, final_path) in enumerate(paths):
            report_progress = partial(_report_progress, progress, file_index, len(paths))
            is_verbose, keeps_preview = len(paths) == 1 and verbose, file_index < n_previews
            restorer = _FileRestorer(path, sigma, masks, is_verbose, keeps_preview, report_progress)
            shape, dtype = transform_image_file(path, temporary, restorer.restore_image)
            median_sigma = float(np.median(restorer.sigmas)) if restorer.sigmas else None
            results.append(
                Restored(
                    str(path),
                    str(final_path),
                    shape,
                    str(dtype),
                    median_sigma,
                    restorer.n_filled,
                    restorer.n_images,
                )
            )
            previews += restorer.previews
    return results, previews


def _report_progress(progress: Progress, file_index: int, n_files: int, n_done: int, n_images: int) -> None:
    if n_files > 1 or n_images > 1:  # a single image has its own progress bar
        progress.update((file_index + n_done / n_images) / n_files)


def _found(data: str) -> ImageFiles:
    if found := find_images(data):
        return found
    path = user_path(data)
    if path.is_dir() or existing_file(path).suffix.lower() != ".npy":
        raise InputError(
            f"{data} is not an image in PNG, JPEG, BMP, GIF, TIFF, WebP or .npy format. {_FOR_ROWS}"
        )
    return ImageFiles(data, path.parent, [path], [])


def _read_masks(path: Path) -> Iterator[Array]:
    if is_tiff(path):
        from lowdim.data.read.tiff import open_tiff

        with open_tiff(path) as stack:
            for frame in stack.frames:
                yield from map(_threshold_mask, stack.read_images(frame)[: frame.n_rows])
    else:
        pixels = read_photo(path).pixels
        yield _threshold_mask(pixels) if is_image(path) else pixels


def _threshold_mask(pixels: Array) -> Array:
    # A mask painted on a transparent layer is its alpha, whatever the colour of the paint.
    alpha = np.atleast_3d(pixels)[:, :, colours_of(pixels).shape[2] :]
    marks = (alpha if alpha.size and not alpha.all() else colours_of(pixels)).max(axis=2)
    return np.asarray(marks > marks.max() / 2)


@dataclass
class _FileRestorer:
    """Restores the images of one file, and accumulates their statistics."""

    path: Path
    sigma: float | None
    masks: list[Array]
    verbose: Verbose
    keeps_preview: bool
    report_progress: Callable[[int, int], None]
    sigmas: list[float] = field(default_factory=list)
    previews: list[Preview] = field(default_factory=list)
    n_filled: int = 0
    n_images: int = 0

    def restore_image(self, image: Array, context: ImageContext) -> Array:
        path = self.path
        try:
            image = as_image(image, "It")
        except InputError as error:
            raise InputError(f"{path}: {error} {_FOR_ROWS}") from error
        if not is_image(path) and len(image) > 4 * image.shape[1]:
            note(f"Took {path} for one image of {len(image):,} x {image.shape[1]:,}. {_FOR_ROWS}")
        if len(self.masks) not in (0, 1, context.n_images):
            raise InputError(
                f"--mask has {len(self.masks):,} pages, but {path} has "
                f"{counted(context.n_images, 'image')}. Give a mask with one page, or one for each image."
            )
        mask = self.masks[context.image_index % len(self.masks)] if self.masks else None
        try:
            restored = self._inpaint_and_denoise(image, mask, context)
        except InputError as error:
            location = f", image {context.image_index + 1}" * (context.n_images > 1)
            raise InputError(f"{path}{location}: {error}") from error
        if self.keeps_preview and not self.previews:
            preview = image, restored
            if (is_nodata := context.is_nodata) is not None:  # its value would set the displayed range
                preview = fill_from_nearest(image, is_nodata), fill_from_nearest(restored, is_nodata)
            self.previews.append(preview)
        self.n_images += 1
        self.report_progress(self.n_images, context.n_images)
        return restored

    def _inpaint_and_denoise(self, image: Array, mask: Array | None, context: ImageContext) -> Array:
        """Nodata pixels keep their value unless `mask` marks them, and affect no other pixel."""
        verbose, is_nodata = context.n_images == 1 and self.verbose, context.is_nodata
        gaps = unknown = gaps_of(image, mask)
        if is_nodata is not None:
            if is_nodata.all():
                return image
            unknown = gaps_of(image, is_nodata) | gaps
            if mask is not None:
                is_nodata = is_nodata & ~np.atleast_3d(mask).any(axis=2)
            gaps[is_nodata] = False
        if n_filled := int(np.count_nonzero(gaps.any(axis=2))):
            with Progress("Inpainting", verbose) as progress:
                image = np.where(gaps.reshape(image.shape), inpainted(image, unknown, progress), image)
        self.n_filled += n_filled
        if self.sigma is not None or (mask is None and not n_filled):
            with Progress("Denoising", verbose) as progress:
                image, sigma = denoised(image, self.sigma, progress, is_nodata)
            self.sigmas.append(sigma)
        return image
