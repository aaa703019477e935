"""Documents from a file of lines, from one file each, or from strings in memory."""

import glob
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lowdim.core.errors import InputError, counted, listing, note
from lowdim.core.files import existing_file, reading, user_path
from lowdim.core.shards import find_common_root, shards_in
from lowdim.data import limits
from lowdim.data.codecs.base import Codec
from lowdim.data.codecs.choosing import open_rows
from lowdim.data.datasets import FILE_NAME, Dataset, Library, Table
from lowdim.data.options import ReadOptions
from lowdim.data.read import array_files
from lowdim.data.read.image_search import file_labels, files_under, find_files, is_image, relative_name
from lowdim.data.read.opening import DATA_SUFFIXES, is_path
from lowdim.data.read.packing import format_of
from lowdim.data.text import prose

TEXT = "text"

_TEXT_SUFFIX = re.compile(r"|\.(?:txt|text|md|markdown|rst|tex|eml|[0-9]+)")
_BATCH_CHARACTERS = 2**21


@dataclass
class Documents(Table):
    """A table whose column `TEXT` is the documents. Any other column names them."""

    def read(self) -> Iterator[Any]:
        return self.batches()  # a head of so many rows could be the whole corpus

    @property
    def is_bare(self) -> bool:
        """Whether nothing names the documents, so that their results need no table."""
        return self.names == [TEXT] and self.frame is None


@dataclass
class TextFiles:
    origin: str
    root: Path
    files: list[Path]
    others: list[Path]
    is_one_file: bool  # named outright, so that its lines are the documents


def open_documents(data: Any, options: ReadOptions, *, is_expected: bool) -> Documents | None:
    """None for a table, a matrix or images. Unless text `is_expected`, it must look like prose."""
    if _is_strings(data, is_expected):
        return _of_strings(data, options)
    is_laid_out = options.delimiter or options.decimal or options.transpose
    if is_expected and isinstance(data, str) and " " in data and not _is_file_name(data, False):
        raise InputError(f"There is no file {listing([data])}. To give one document, put it in a list.")
    if not is_path(data) or (not is_expected and (is_laid_out or _is_folder_of_other_data(data))):
        return None
    if not (found := find_texts(data)):
        return None
    if found.is_one_file and options.delimiter:
        return None
    if not (is_expected or _holds_prose(found, options)):
        return None
    return _of_lines(found.files[0], options) if found.is_one_file else _of_files(found, options)


def open_numbers(data: Any, options: ReadOptions, codec: Codec | None) -> Dataset:
    """`open_rows`, for what cannot take text."""
    if not (codec and codec.is_table) and (found := open_documents(data, options, is_expected=False)):
        raise InputError(
            f"{found.origin} is text, and this needs numbers, a table or images. Turn it into codes first, "
            "with `lowdim fit` and `lowdim encode`. If it is a table, pass --delimiter."
        )
    return open_rows(data, options, codec)


def is_text_file(data: Any) -> bool:
    """Whether this is one file whose name allows it to be plain text."""
    is_file = isinstance(data, str | PathLike) and os.path.isfile(user_path(data))
    return is_file and find_texts(data) is not None


def is_table_file(data: Any, options: ReadOptions, known: Sequence[str] = ()) -> bool:
    """Whether a file that could be plain text splits into columns, or starts with the `known` names."""
    if not is_text_file(data):
        return False
    text = _start_of(existing_file(data), options)[0]
    first = {cell.strip('\ufeff\r" ') for cell in re.split("[\t,;|]", text[: 2**16].partition("\n")[0])}
    return bool(known and first >= {*known}) or prose.is_delimited(text)


def find_texts(paths: Any) -> TextFiles | None:
    """The files that could be text, by their names. None is opened."""
    entries = [user_path(path) for path in ([paths] if isinstance(paths, str | PathLike) else paths)]
    files: list[Path] = []
    others: list[Path] = []
    for entry in entries:
        is_folder = entry.is_dir()
        for file in find_files(entry):
            is_data = format_of(file) in DATA_SUFFIXES or is_image(file)
            is_text = _TEXT_SUFFIX.fullmatch(format_of(file)) if is_folder else not is_data
            (files if is_text else others).append(file)
    if not files:
        return None
    origin = str(entries[0]) + f" and {len(entries) - 1:,} more" * (len(entries) > 1)
    return TextFiles(origin, find_common_root(entries), files, others, len(entries) == 1 and files == entries)


def _is_folder_of_other_data(data: Any) -> bool:
    """A quick answer for images and shards, whose folders can be slow to list in full."""
    if not isinstance(data, str | PathLike) or not os.path.isdir(folder := user_path(data)):
        return False
    return bool(shards_in(folder)) or any(map(is_image, files_under(folder)))


def _holds_prose(found: TextFiles, options: ReadOptions) -> bool:
    if len(found.others) > len(found.files) or any(map(is_image, found.others)):
        return False  # the text is only notes on the data
    files = list(islice((file for file in found.files if file.is_file() and file.stat().st_size), 9))
    if not files or array_files.is_idx(files[0]):
        return False
    starts = [_start_of(file, options)[0] for file in files]
    return sum(map(prose.is_lines_of_prose, starts)) > len(starts) / 2


def _is_strings(data: Any, is_expected: bool) -> bool:
    is_column = type(data).__name__ in ("Series", "Index") or isinstance(data, pa.Array | pa.ChunkedArray)
    if not (is_column or isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.ndim == 1)):
        return False
    first = _cells(data.head(prose.SAMPLE_SIZE) if hasattr(data, "head") else data[: prose.SAMPLE_SIZE])
    texts = [cell for cell in first if isinstance(cell, str)]
    if not texts or any(isinstance(cell, PathLike) for cell in first):
        return is_expected and not any(isinstance(cell, PathLike | list | tuple | int) for cell in first)
    is_listed = isinstance(data, list | tuple)
    if is_listed and all(_is_file_name(text, is_expected) for text in texts) and is_path(data):
        return False
    return is_expected or prose.is_lettered(texts)


def _is_file_name(text: str, is_text_expected: bool) -> bool:
    if not is_text_expected and (text.isascii() and len(text.split()) == 1):
        return True
    suffix = format_of(Path(text)) if "." in text.strip(".") else ""
    if os.path.exists(os.path.expanduser(text)) or (os.sep in text and "*" in text and glob.glob(text)):
        return not is_text_expected or bool(suffix) or (os.sep in text and len(text) > 1)
    is_known = suffix in (*DATA_SUFFIXES, ".txt", ".md") or is_image(Path(text))
    return is_known and (len(text.split()) == 1 or os.path.isdir(os.path.dirname(text)))


def _cells(column: Any) -> list[Any]:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return list(column.to_pylist())
    return list(column.tolist() if hasattr(column, "tolist") else column)


def _of_strings(data: Any, options: ReadOptions) -> Documents:
    cells = _cells(data)
    try:
        texts = pa.array(cells, pa.large_string(), from_pandas=True)
    except (pa.ArrowException, UnicodeError) as error:
        raise InputError(f"Each document must be a string of valid Unicode, or None ({error}).") from error
    if not cells:
        raise InputError("There are no documents. Give at least one string.")
    is_series = type(data).__name__ == "Series"
    library: Library = "pyarrow" if not is_series else "pandas" if hasattr(data, "iloc") else "polars"
    frame = data.to_frame(TEXT) if is_series else None
    table = pa.table({TEXT: texts})
    return Documents("The data", [TEXT], lambda: iter([table]), options, frame=frame, library=library)


def _start_of(path: Path, options: ReadOptions) -> tuple[str, str]:
    from lowdim.data.read.delimited import sample_text  # its libraries are slow to load

    with reading(path, "text"):
        return sample_text(path, options)


def _opened(path: Path, encoding: str) -> AbstractContextManager[io.TextIOWrapper]:
    from lowdim.data.read.delimited import open_text

    return open_text(path, encoding, "text")


def _of_lines(path: Path, options: ReadOptions) -> Documents:
    encoding = _start_of(existing_file(path), options)[1]

    def batches() -> Iterator[Any]:
        with _opened(path, encoding) as file:
            for _ in range((options.skip_rows or 0) + bool(options.header)):
                file.readline()
            while text := file.read(_BATCH_CHARACTERS):
                rest = "" if text.endswith("\n") else file.readline(limits.DOCUMENT_CHARACTERS)
                limits.check_document(rest, path)
                lines = (text + rest).removeprefix("\ufeff").removesuffix("\n").split("\n")
                yield pa.table({TEXT: pa.array(lines, pa.string())})

    return Documents(str(path), [TEXT], batches, options)


def _of_files(found: TextFiles, options: ReadOptions) -> Documents:
    if found.others:
        names = listing(relative_name(file, found.root) for file in found.others)
        note(
            f"{found.origin}: skipped {counted(len(found.others), 'file')} not named as plain text: {names}. "
            "A glob such as 'folder/*.log' reads other kinds."
        )
    labels = file_labels(found.files, found.root)

    def batches() -> Iterator[Any]:
        start = 0
        for texts in _in_batches(_whole(file, options) for file in found.files):
            yield labels.slice(start, len(texts)).append_column(TEXT, pa.array(texts, pa.string()))
            start += len(texts)

    return Documents(found.origin, [*labels.column_names, TEXT], batches, options, index_names=[FILE_NAME])


def _whole(path: Path, options: ReadOptions) -> str:
    if path.is_file() and not path.stat().st_size:
        return ""
    with _opened(path, _start_of(existing_file(path), options)[1]) as file:
        text = file.read(limits.DOCUMENT_CHARACTERS)
    limits.check_document(text, path)
    return text.removeprefix("\ufeff")


def _in_batches(texts: Iterable[str]) -> Iterator[Sequence[str]]:
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        size += len(text)
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
