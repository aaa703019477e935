"""Finding the image files that paths, globs and folders stand for. No file is opened."""

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from lowdim.core.errors import InputError, listing
from lowdim.core.files import user_path
from lowdim.core.shards import find_common_root, find_root, natural_order, shards_in
from lowdim.core.types import FilePath
from lowdim.data.datasets import FILE_NAME, FOLDER_NAME

TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8")  # the last three are OME's names for BigTIFF
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", *TIFF_SUFFIXES, ".webp")


@dataclass
class ImageFiles:
    origin: str
    root: Path  # what the names in the `file` column are relative to
    images: list[Path]
    others: list[Path]

    def name_of(self, file: Path) -> str:
        return relative_name(file, self.root)


def relative_name(file: Path, root: Path) -> str:
    relative = Path(os.path.relpath(file, root)).as_posix()
    return os.fsencode(relative).decode(errors="replace")  # a table holds only valid UTF-8


def file_labels(files: Sequence[Path], root: Path) -> Any:
    """The `pyarrow.Table` that names rows which are files."""
    names = [relative_name(path, root) for path in files]
    folders = [str(PurePosixPath(name).parent) if "/" in name else None for name in names]
    return pa.table({FILE_NAME: names} | ({FOLDER_NAME: folders} if any(folders) else {}))


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def find_images(paths: FilePath | Sequence[FilePath]) -> ImageFiles | None:
    """None if the paths stand for no images, or name a folder of shards."""
    entries = [user_path(entry) for entry in ([paths] if isinstance(paths, str | PathLike) else paths)]
    if any(entry.is_dir() and shards_in(entry) for entry in entries):
        return None
    found = [find_files(entry) for entry in entries]
    files = [file for matches in found for file in matches]
    if not any(map(is_image, files)):
        if folders := [entry for entry in entries if entry.is_dir()]:
            held = f", only {listing(file.name for file in files)}" if files else ""
            raise InputError(
                f"The folder {folders[0]} has no images (PNG, JPEG, BMP, GIF, TIFF or WebP) and no .npy or "
                f"Parquet files{held}. Name a file, or a glob."
            )
        return None
    for entry, matches in zip(entries, found, strict=True):
        if not matches and not entry.is_dir():
            raise InputError(f"{entry} matches no files.")
    return ImageFiles(
        str(entries[0]) + f" and {len(entries) - 1:,} more" * (len(entries) > 1),
        find_common_root(entries),
        [file for file in files if is_image(file)],
        [file for file in files if not is_image(file)],
    )


def find_files(entry: Path) -> list[Path]:
    """Return the files of a directory or a glob in order, or else `entry` itself."""
    if entry.is_dir():
        if any((entry / name).exists() for name in ("zarr.json", ".zgroup", ".zarray")):
            raise InputError(f"{entry} is a Zarr store, which is not read. Save it as .h5ad or .npy.")
        return sorted(files_under(entry), key=_order)
    if entry.exists() or not glob.has_magic(str(entry)):
        return [entry]
    root = find_root(entry)
    files: set[Path] = set()
    for match in map(Path, glob.glob(str(entry), recursive=True)):
        if "__MACOSX" not in match.parts[len(root.parts) :]:
            files.update(files_under(match) if match.is_dir() else [match])
    return sorted(files, key=_order)


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file that is not hidden. Links are followed, unless they lead round in a circle."""
    if (real := folder.resolve()) in above:
        return
    try:
        with os.scandir(folder) as listed:
            entries = [entry for entry in listed if entry.name[0] != "." and entry.name != "__MACOSX"]
    except OSError as error:
        raise InputError(f"Cannot list the folder {folder}: {error.strerror}.") from error
    for entry in entries:
        if entry.is_dir():
            yield from files_under(folder / entry.name, (*above, real))
        else:
            yield folder / entry.name


def _order(path: Path) -> tuple[Any, ...]:
    # The name itself settles ties, such as 01 and 1, which the file system would settle by chance.
    return [natural_order(part.casefold()) for part in path.parts], path.parts
