"""Libraries that only some formats need."""

from importlib import import_module
from typing import Any

from lowdim.core.errors import InputError


def import_extra(module: str, extra: str, purpose: str, requirement: str = "") -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        name = f'"{requirement}"' if requirement else module
        raise InputError(
            f"{purpose} needs lowdim's {extra!r} extra. Install it with: pip install {name}"
        ) from error
