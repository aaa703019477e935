"""Rows that are images, as data for a page."""

import base64
import io
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lowdim.core.errors import InputError
from lowdim.core.layout import Layout
from lowdim.core.types import Array
from lowdim.data.datasets import Chunk, ImageChunk

_ATLAS_PIXELS = 2_400_000
_MOST_TILES = 1024
TILE_SIDE, _GAP = 96, 4


def as_images(rows: Array, layout: Layout) -> Array | None:
    """The rows as (n, height, width) or (n, height, width, 3), or None if they are not pictures."""
    if layout.picture is None:
        return None
    height, width, channels, channels_first = layout.picture
    if channels not in (1, 3, 4) or min(height, width) < 2:
        return None
    if channels_first:
        return np.moveaxis(rows.reshape(-1, channels, height, width), 1, 3)[..., :3]
    return rows.reshape(-1, height, width, channels)[..., 0 if channels == 1 else slice(3)]


def data_url(image: Array, lowest: float, highest: float, side: int = TILE_SIDE) -> str:
    picture = _picture(image, lowest, highest)
    picture.thumbnail((side, side))
    return image_url(np.asarray(picture), most_bytes=side**2 // 2)


def image_url(pixels: Array, most_bytes: int = 400_000) -> str:
    """A PNG, or a JPEG if that would be large, as it is for photos."""
    Image.fromarray(pixels).save(file := io.BytesIO(), form := "png")
    if file.tell() > most_bytes:
        Image.fromarray(pixels).save(file := io.BytesIO(), form := "jpeg", quality=85)
    return f"data:image/{form};base64," + base64.b64encode(file.getvalue()).decode()


def atlas(images: Array, lowest: float, highest: float) -> dict[str, Any]:
    """Small copies of many images in one picture, line by line, for a script to cut apart."""
    n_images, height, width = images.shape[:3]
    zoom = min(1, TILE_SIDE / max(height, width), math.sqrt(_ATLAS_PIXELS / (n_images * height * width)))
    size, n_across = (max(1, int(zoom * width)), max(1, int(zoom * height))), math.isqrt(n_images - 1) + 1
    page = Image.new("L" if images.ndim == 3 else "RGB", (n_across * size[0], n_across * size[1]))
    for index, image in enumerate(images):
        tile = _picture(image, lowest, highest).resize(size, Image.Resampling.BOX)
        page.paste(tile, (index % n_across * size[0], index // n_across * size[1]))
    url = image_url(np.asarray(page), most_bytes=1_200_000)
    return {"url": url, "across": n_across, "width": size[0], "height": size[1]}


def sheet(images: Array, n_across: int, lowest: float, highest: float) -> Array:
    """The images as tiles on white, line by line."""
    width, height = _tile_size(images)
    page = Image.new(
        "RGB", (n_across * (width + _GAP), -(-len(images) // n_across) * (height + _GAP)), "white"
    )
    for index, image in enumerate(images):
        line, place = divmod(index, n_across)
        tile = _picture(image, lowest, highest).resize((width, height), Image.Resampling.BOX)
        page.paste(tile, (place * (width + _GAP), line * (height + _GAP)))
    return np.asarray(page)


def write_sheet(chunks: Iterable[Chunk], count: int, layout: Layout, path: Path) -> None:
    """`count` rows that are images, as the tiles of one picture."""
    from lowdim.data.read.photos import Photo
    from lowdim.data.write.photos import write_photo

    if count > _MOST_TILES:
        raise InputError(f"A sheet holds at most {_MOST_TILES:,} images. Name a folder, or an .npy file.")
    tiles = []
    for chunk in chunks:
        if not isinstance(chunk, ImageChunk) or (images := as_images(chunk.matrix, layout)) is None:
            raise InputError(
                f"Cannot write {path}: the model's rows are not pictures. Name a .csv or .npy file."
            )
        black, white = chunk.shades
        tiles += [
            np.asarray(_picture(image, black, white).resize(_tile_size(images), Image.Resampling.BOX))
            for image in images
        ]
    write_photo(Photo(sheet(np.stack(tiles), math.isqrt(count - 1) + 1, 0, 255)), path)


def tile_height(images: Array) -> int:
    """From one line of a sheet to the next."""
    return _tile_size(images)[1] + _GAP


def _tile_size(images: Array) -> tuple[int, int]:
    zoom = TILE_SIDE // max(images.shape[1:3]) or TILE_SIDE / max(images.shape[1:3])
    return max(1, round(zoom * images.shape[2])), max(1, round(zoom * images.shape[1]))


def _picture(image: Array, lowest: float, highest: float) -> Image.Image:
    levels = np.nan_to_num((image - lowest) / ((highest - lowest) or 1)).clip(0, 1)
    return Image.fromarray(np.rint(255 * levels).astype(np.uint8))
