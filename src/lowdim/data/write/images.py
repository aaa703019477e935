"""Rows that are images, as a folder of PNG files. Nothing that exists is replaced."""

import re
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from lowdim.core.errors import InputError, counted, note
from lowdim.core.files import writable_folder
from lowdim.core.layout import Layout
from lowdim.core.types import Array, FilePath
from lowdim.data.datasets import FILE_NAME, PAGE_NAME, Chunk, ImageChunk
from lowdim.data.read.image_search import TIFF_SUFFIXES, files_under, is_image

_DEEPEST = 16


def check_folder(path: FilePath) -> Path:
    folder = writable_folder(path)
    # Reconstructions among the originals would be read as data by the next fit.
    if folder.exists() and (image := next(filter(is_image, files_under(folder)), None)):
        raise InputError(f"{folder} already holds images, such as {image}. Name a new or empty folder.")
    return folder


def write_images(chunks: Iterable[Chunk], folder: Path) -> None:
    from PIL import Image

    with placing(folder) as place:
        for chunk in chunks:
            names, pages = (_get_labels(chunk, column_name) for column_name in (FILE_NAME, PAGE_NAME))
            for pixels, name, page in zip(_pixels(chunk, folder), names, pages, strict=True):
                if page is not None and str(name).lower().endswith(TIFF_SUFFIXES):
                    name = f"{name.rpartition('.')[0]}-{page}.png"
                with place("" if name is None else str(name), ".png")[0].open("xb") as file:
                    Image.fromarray(pixels).save(file, "PNG")


def _get_labels(chunk: Chunk, column_name: str) -> list[Any]:
    carried = [] if chunk.columns is None else chunk.columns.column_names
    column = next((name for name in carried if name.casefold() == column_name), None)
    return list(chunk.columns[column].to_pylist()) if column else [None] * len(chunk)


def write_image(chunks: Iterator[Chunk], path: Path) -> None:
    """The only row, as an image file."""
    from lowdim.data.read.photos import Photo
    from lowdim.data.write.photos import write_photo

    if len(first := next(chunks)) > 1 or next(chunks, None) is not None:
        raise InputError(f"Cannot write several rows to the image {path}. Name a folder, or an .npy file.")
    write_photo(Photo(_pixels(first, path)[0]), path)


@contextmanager
def placing(folder: Path) -> Iterator[Callable[[str, str], tuple[Path, Path]]]:
    """For a wanted name and suffix: where to write, and the name in `folder` once the block succeeds."""
    with _filling(folder) as staging:
        names, rows = _Names(entry.name for entry in folder.iterdir()), count(1)

        def place(wanted: str, suffix: str) -> tuple[Path, Path]:
            name = names.claim(wanted, next(rows), suffix)
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            return staging / name, name

        yield place
    if names.changed:
        note(
            f"{folder}: changed {counted(len(names.changed), 'name')} that clashed or could not be used, "
            f"such as {names.changed[0]}."
        )


def _pixels(chunk: Chunk, folder: Path) -> Array:
    picture = Layout(image_shape=chunk.row_shape).picture
    if not isinstance(chunk, ImageChunk) or picture is None or picture.channels > 4:
        raise InputError(
            f"Cannot write {folder}: rows of shape {chunk.row_shape} are not pictures. Use .npy."
        )
    values = np.moveaxis(chunk.array(), 1, 3) if picture.channels_first else chunk.array()
    black, white = chunk.shades
    top = 65535 if white - black > 255 and picture.channels == 1 else 255  # Pillow has no 16-bit colour
    levels = np.rint(np.nan_to_num((values - black) * (top / (white - black))).clip(0, top))
    shape = picture[:2] if picture.channels == 1 else picture[:3]
    return np.asarray(levels, np.min_scalar_type(top)).reshape(-1, *shape)


@contextmanager
def _filling(folder: Path) -> Iterator[Path]:
    """Give a hidden folder, whose entries move up into `folder` if the block succeeds."""
    is_new = not folder.exists()
    try:
        folder.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", ".", folder) as staging:
            yield Path(staging)
            for entry in list(Path(staging).iterdir()):
                entry.rename(folder / entry.name)
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror or error}.") from error
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # only an empty one goes


class _Names:
    """Relative paths that differ on every file system, from each other and from `existing` entries."""

    def __init__(self, existing: Iterable[str]) -> None:
        self.changed: list[str] = []
        self._uses = Counter(_key(Path(name)) for name in existing)
        self._folders: dict[Path, Path] = {}

    def claim(self, name: str, row: int, suffix: str) -> Path:
        stem = name.rpartition(".")[0] if is_image(Path(name)) else name
        parts = [part for part in map(_safe, re.split(r"[/\\]", stem)) if part]
        *folders, last = parts[-_DEEPEST:] or [f"{row:06}"]
        parent = Path()
        for folder in folders:
            if parent / folder not in self._folders:
                self._folders[parent / folder] = self._unused(parent, folder, "")
            parent = self._folders[parent / folder]
        path = self._unused(parent, last, suffix)
        if name and path.as_posix() != stem + suffix:
            self.changed.append(f"{name[:80]!r} to {path.as_posix()!r}")
        return path

    def _unused(self, parent: Path, stem: str, suffix: str) -> Path:
        path = first = parent / f"{stem}{suffix}"
        while self._uses[_key(path)]:
            self._uses[_key(first)] += 1
            path = parent / f"{stem}-{self._uses[_key(first)]}{suffix}"
        self._uses[_key(path)] = 1
        return path


def _key(path: Path) -> str:
    return unicodedata.normalize("NFC", path.as_posix()).casefold()


def _safe(part: str) -> str:
    """One step of a path that is not hidden, leads nowhere else, and is legal on Windows too."""
    part = re.sub(r'[<>:"|?*\x00-\x1f]', "_", part).encode()[:240].decode(errors="ignore").strip(" .")
    return "_" + part if re.match(r"(?i)(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", part) else part
