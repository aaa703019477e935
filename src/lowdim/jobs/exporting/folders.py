"""Writing a small folder whole, so that a failure never costs the one that is there."""

import os
import secrets
import shutil
from pathlib import Path

from lowdim.core.errors import InputError, listing
from lowdim.core.files import writable_folder
from lowdim.core.types import FilePath


def replaceable_folder(path: FilePath, config: str, weights: str, key: str) -> Path:
    """Refuse a folder that holds anything but an earlier export, whose `config` file has the `key`."""
    path = writable_folder(path)
    if not path.exists():
        return path
    found = sorted(path.iterdir())
    others = [entry.name for entry in found if entry.name not in (config, weights) or not entry.is_file()]
    # A whole Transformer is saved under the same two names as a Dense module.
    if not others and not ((path / config).exists() and f'"{key}"'.encode() in (path / config).read_bytes()):
        others = [entry.name for entry in found]
    if others:
        raise InputError(f"{path} holds other files: {listing(others)}. Name a new or empty folder.")
    if path.samefile(os.curdir):
        raise InputError(f"{path} is the current folder, which an export would replace. Name one inside it.")
    return path


def replace_folder(path: Path, files: dict[str, bytes]) -> None:
    target = path.resolve()  # write through a link instead of replacing it
    new, old = (target.with_name(f".{secrets.token_hex(6)}.{end}") for end in ("partial", "replaced"))
    try:
        new.mkdir()
        if target.exists():
            shutil.copymode(target, new)
        for name, content in files.items():
            with (new / name).open("wb") as file:
                if (target / name).exists():
                    shutil.copymode(target / name, new / name)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        if target.exists():
            target.rename(old)
        new.rename(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if old.exists() and new.exists():  # the second move failed
            old.rename(target)
        for left in (new, old):
            shutil.rmtree(left, ignore_errors=True)
