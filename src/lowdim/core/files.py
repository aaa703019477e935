"""Opening inputs and replacing outputs, so that a failure never costs an existing file."""

import io
import os
import secrets
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lowdim.core.errors import InputError, LowdimError

if TYPE_CHECKING:  # it would load NumPy, which the command line's help does without
    from lowdim.core.types import FilePath


def user_path(path: FilePath) -> Path:
    """With a leading ~ as the home folder. `Path.expanduser` would raise at a file named like ~old.csv."""
    return Path(os.path.expanduser(path))


def existing_file(path: FilePath) -> Path:
    path = user_path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty. Export or copy it again.")
    return path


def writable_file(path: FilePath) -> Path:
    """Refuse an output that could not be written, before any work is spent on it."""
    path = user_path(path)
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    folder = Path(os.path.realpath(path)).parent if path.is_symlink() else path.parent
    if not folder.is_dir():
        raise InputError(f"Cannot write {path}: the folder {folder} does not exist.")
    if not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: the folder {folder} is read-only.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"Cannot write {path}: the file is read-only.")
    return path


def spare_inputs(outputs: Iterable[FilePath], inputs: Sequence[Path]) -> None:
    for output in (user_path(each) for each in outputs):
        if output.is_file() and any(map(output.samefile, inputs)):
            raise InputError(f"Writing {output} would replace an input. Choose another name.")


def writable_folder(path: FilePath) -> Path:
    """Likewise for a folder to write files in, which need not exist yet."""
    path = user_path(path)
    if not os.path.lexists(path):
        return writable_file(path)
    if not path.is_dir():
        raise InputError(f"Cannot write a folder at {path}: it is a file or a device. Choose another name.")
    if not os.access(path, os.W_OK):
        raise InputError(f"Cannot write in {path}: the folder is read-only.")
    return path


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Give a temporary name beside `path`, and rename it to `path` if the block succeeds."""
    target = Path(os.path.realpath(writable_file(path)))  # write through a link instead of replacing it
    temporary = target.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        # A private file must not become readable to others, even while it is written.
        temporary.touch(0o600 if target.exists() else 0o666)
        if target.exists():
            _copy_access(target, temporary)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def _copy_access(old: Path, new: Path) -> None:
    if hasattr(os, "chown"):
        with suppress(OSError):  # anyone may choose among their own groups, but only root gives a file away
            os.chown(new, -1, old.stat().st_gid)
            os.chown(new, old.stat().st_uid, -1)
    shutil.copymode(old, new)


class WatchedFile(io.FileIO):
    """A file for a library that ignores or garbles a failed write. The failure is raised as it closes."""

    _failure: OSError | None = None

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")

    def write(self, data: Any) -> int:
        left = whole = memoryview(data).cast("B")
        try:
            while left and not self._failure:
                left = left[super().write(left) :]
        except OSError as error:
            self._failure = error
        return len(whole)

    def fileno(self) -> int:
        raise io.UnsupportedOperation("A library that had the descriptor would write past this object.")

    def __exit__(self, *raised: object) -> None:
        self.close()
        if self._failure:
            raise self._failure


@contextmanager
def reading(path: FilePath, form: str) -> Iterator[None]:
    """Turn whatever a parser raises on a bad file into one line that names the file."""
    try:
        yield
    except LowdimError, MemoryError:
        raise
    except BaseException as error:  # each parsing library has many exception types of its own
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":  # as Rust's fail
            raise
        cause = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
        # Other exceptions also stand for valid files that use a feature which the parser lacks.
        advice = " The file is truncated or corrupt; copy it again." * isinstance(
            error, EOFError | zlib.error
        )
        raise InputError(f"Cannot read {path} as {form}: {cause}.{advice}") from error
