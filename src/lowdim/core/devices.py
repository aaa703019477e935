"""Where the arithmetic runs."""

import sys
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.launch import launched_workers, local_rank
from lowdim.core.types import Array

# Floating-point operations past which a GPU repays its start-up, and then also torch's import.
_WORTH_A_GPU = 2e11
_WORTH_IMPORTING_TORCH = 5e12
_KEPT_BYTES = 2**31


@dataclass(frozen=True)
class Device:
    """NumPy on the host if `name` is None, and otherwise the torch device of that name."""

    name: str | None = None
    widens: bool = False  # float32 to float64, since the program has told torch to round its products

    def holding(self, dtype: np.dtype[Any]) -> Any:
        """The type that such values have there."""
        return getattr(self.library, "float64" if self.widens and dtype == np.float32 else dtype.name)

    def put(self, values: Array) -> Any:
        if self.name is None:
            return values
        return self.library.tensor(
            np.ascontiguousarray(values), dtype=self.holding(values.dtype), device=self.name
        )

    @property
    def room(self) -> int:
        """The bytes that rows may take there while they are kept."""
        if self.name is None or not self.name.startswith("cuda"):
            return _KEPT_BYTES
        cuda = self.library.cuda
        spare = cuda.memory_reserved(self.name) - cuda.memory_allocated(self.name)
        return int(cuda.mem_get_info(self.name)[0] + spare) // (8 if self.widens else 4)

    @property
    def library(self) -> Any:
        """NumPy or torch, for the functions that both spell alike."""
        return np if self.name is None else import_module("torch")

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return self.library.empty(shape, dtype=self.holding(dtype), device=self.name)

    def get(self, values: Any) -> Array:
        """Back on the host, in float64."""
        return np.asarray(values if self.name is None else values.cpu(), dtype=np.float64)


HOST = Device()


def choose_device(device: object, operations: float) -> Device:
    """The device for a user's `device` setting and a job of about this many operations."""
    name = str(device)
    worth_looking = _WORTH_A_GPU if "torch" in sys.modules else _WORTH_IMPORTING_TORCH
    if name == "cpu" or (name == "auto" and operations < worth_looking):
        return HOST
    kind, colon, index = name.partition(":")
    if name != "auto" and (kind != "cuda" or (colon and not index.isdigit())):
        raise InputError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    gpus = _gpus()
    if name == "auto" and not gpus:
        return HOST
    if int(index or 0) >= len(gpus):
        raise InputError(
            f"device={name!r} was asked for, but torch finds {len(gpus)} GPUs. Use device='cpu'."
        )
    if index:
        name = gpus[int(index)]
    else:
        name = gpus[local_rank() % len(gpus)] if launched_workers() > 1 else gpus[0].removesuffix(":0")
    return Device(name, _rounds_products(name))


def _rounds_products(name: str) -> bool:
    import torch

    has_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    return has_tf32 or torch.is_autocast_enabled(torch.device(name).type)


def device_after_fit(device: object) -> Device:
    """A model that was fitted on a GPU may be opened where there is none."""
    try:
        return choose_device(device, 0)
    except InputError:
        return HOST


def _gpus() -> list[str]:
    import torch

    return [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
