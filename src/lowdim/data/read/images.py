"""Many image files as rows of one size, one number of channels and one scale."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import batched, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lowdim.core.errors import InputError, counted, listing, note
from lowdim.core.layout import Layout, Picture
from lowdim.core.rows import Rows
from lowdim.core.spool import Spool
from lowdim.core.threads import for_each
from lowdim.core.types import Array
from lowdim.data import limits
from lowdim.data.datasets import PAGE_NAME, Numbers
from lowdim.data.options import ReadOptions
from lowdim.data.read.image_search import ImageFiles, file_labels
from lowdim.data.read.pixels import Header, get_white_level, read_headers, read_pixels
from lowdim.data.shades import EIGHT_BITS, SIXTEEN_BITS, Shades

_DEFAULT_PIXELS = 128 * 128

type _FileHeaders = tuple[Path, list[Header]]


def read_images(files: ImageFiles, options: ReadOptions) -> Numbers:
    # Pillow warns of odd metadata, which is not used, and of sizes that are within our own limit.
    with warnings.catch_warnings(action="ignore"):
        file_headers = [(path, read_headers(path)) for path in files.images]
    headers = [header for _, own_headers in file_headers for header in own_headers]
    paths = [path for path, own_headers in file_headers for _ in own_headers]  # of each row
    fitted = options.habits.get("image_shape")
    layout = Layout(image_shape=fitted or _common_shape(headers, options.height_and_width))
    picture = layout.picture
    if picture is None or picture.channels not in (1, 3):
        raise InputError(
            f"{files.origin}: the model was fitted on rows of shape {fitted}, which are not grey or RGB "
            "images. Give it an array of that shape."
        )
    if options.height_and_width not in (None, picture[:2]):
        raise InputError(f"The model takes images of {_spelled(picture[:2])}. Leave out --image-size.")
    limits.check_row_size(math.prod(picture[:3]), "--image-size")
    shades = options.habits.get("shades", EIGHT_BITS) if fitted else _common_shades(paths, headers)
    with warnings.catch_warnings(action="ignore"):
        spool = _decode_files(file_headers, picture, shades)
    _note_files(files, paths, headers)
    _note_size(files.origin, headers, picture, is_fitted=bool(fitted), is_asked=bool(options.image_size))
    _note_values(files.origin, headers, picture, shades)
    rows, labels = Rows(spool, layout), _build_labels(file_headers, files.root)
    return Numbers(files.origin, Rows.of(rows.matrix(), layout=layout) if spool.is_small else rows, labels)


def _common_shape(headers: list[Header], size: tuple[int, int] | None) -> tuple[int, ...]:
    if size is None:
        counts = Counter(header.size for header in headers)
        most = max(counts.values())
        commonest = sorted((size for size, count in counts.items() if count == most), key=math.prod)
        height, width = commonest[len(commonest) // 2]
        shrink = min(1, math.sqrt(_DEFAULT_PIXELS / (height * width)))
        size = max(1, round(height * shrink)), max(1, round(width * shrink))
    return (*size, 3) if any(header.is_colour for header in headers) else size


def _common_shades(paths: list[Path], headers: list[Header]) -> Shades:
    examples = {header.white: path for path, header in zip(paths, headers, strict=True)}
    if None in examples and len(examples) > 1:
        raise InputError(
            f"{examples[None]} has floating-point, signed, 32-bit or 64-bit values, which share no "
            f"scale with those of {examples.get(255) or examples[65535]}. "
            "Save all the images at one depth."
        )
    return SIXTEEN_BITS if 65535 in examples else EIGHT_BITS


def _build_labels(file_headers: list[_FileHeaders], root: Path) -> Any:
    labels = file_labels([path for path, _ in file_headers], root)
    n_pages = [len(headers) for _, headers in file_headers]
    if max(n_pages) == 1:
        return labels
    pages = pa.array(np.concatenate([np.arange(1, count + 1) for count in n_pages]))
    return labels.take(np.repeat(np.arange(len(n_pages)), n_pages)).append_column(PAGE_NAME, pages)


def _decode_files(file_headers: list[_FileHeaders], picture: Picture, shades: Shades) -> Spool:
    black, white = shades
    dtypes = {header.dtype for _, headers in file_headers for header in headers}
    is_integer = shades in (EIGHT_BITS, SIXTEEN_BITS) and all(map(get_white_level, dtypes))
    dtype = np.min_scalar_type(int(white)) if is_integer else np.result_type(np.float32, *dtypes)
    spool = Spool(math.prod(picture[:3]), dtype)

    def decode_rows(path: Path, headers: list[Header]) -> Iterator[Array]:
        for image, header in zip(read_pixels(path, picture), headers, strict=True):
            values = image.ravel()
            if header.white is not None and (0, header.white) != shades:
                values = black + values * ((white - black) / header.white)
            yield np.rint(values) if is_integer and values.dtype.kind == "f" else values

    def decode_batch(batch: tuple[_FileHeaders, ...]) -> Array:
        return np.stack([row for path, headers in batch for row in decode_rows(path, headers)])

    batch_size = max(1, min(32, 2**20 // spool.n_columns))  # one small image is too little work for a task
    for is_stack, group in groupby(file_headers, key=lambda entry: len(entry[1]) > batch_size):
        if is_stack:  # streamed, since its rows may not fit in memory
            for row in (row for path, headers in group for row in decode_rows(path, headers)):
                spool.append(row[None])
        else:
            batches = list(batched(group, batch_size, strict=False))
            for_each(decode_batch, batches, len(batches), spool.append)
    return spool


def _note_files(files: ImageFiles, paths: list[Path], headers: list[Header]) -> None:
    if files.others:
        note(
            f"{files.origin}: skipped {counted(len(files.others), 'file')} other than PNG, JPEG, BMP, GIF, "
            f"TIFF and WebP: {listing(map(files.name_of, files.others))}."
        )
    rows = list(zip(paths, headers, strict=True))
    if names := [files.name_of(path) for path, header in rows if header.has_more_frames]:
        note(f"{files.origin}: only the first frame of {listing(names)} is read.")
    if names := [files.name_of(path) for path, header in rows if header.has_unused_samples]:
        note(f"{files.origin}: only the color and alpha samples of {listing(dict.fromkeys(names))} are read.")


def _note_size(
    origin: str, headers: list[Header], picture: Picture, *, is_fitted: bool, is_asked: bool
) -> None:
    sizes = sorted((header.size for header in headers if header.size != picture[:2]), key=math.prod)
    if not sizes or is_asked:
        return
    span = " to ".join(map(_spelled, dict.fromkeys([sizes[0], sizes[-1]])))
    if is_fitted:
        reason = "the model's size."
    elif len(sizes) < len(headers):
        reason = "the commonest size. Choose another with --image-size."
    else:
        reason = f"as the default is about {_DEFAULT_PIXELS:,} pixels at most. Choose with --image-size."
    note(f"{origin}: resized {counted(len(sizes), 'image')} of {span} to {_spelled(picture[:2])}, {reason}")


def _note_values(origin: str, headers: list[Header], picture: Picture, shades: Shades) -> None:
    if picture.channels == 1 and (count := sum(header.is_colour for header in headers)):
        note(
            f"{origin}: made {counted(count, 'colour image')} grey, like those that the model was fitted on."
        )
    if count := sum(header.white is not None and (0, header.white) != shades for header in headers):
        note(f"{origin}: put {counted(count, 'image')} on the scale from {shades[0]:g} to {shades[1]:g}.")


def _spelled(size: tuple[int, int]) -> str:
    return f"{size[0]} x {size[1]}"
