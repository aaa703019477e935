"""The changing state of a training loop's objects, as data that a model file can hold.

A resumed fit builds its objects again, so only their numbers are kept: each attribute that is a number,
an array, a tensor, a random generator, a torch module, a `Changing` object, or a plain list or dict of those.
"""

import sys
from collections.abc import Iterator
from numbers import Number
from typing import Any

import numpy as np


class Changing:
    """Marks an object whose attributes belong to the state of whatever holds it."""


def state_of(holder: object) -> dict[str, Any]:
    """It shares memory with the objects."""
    return {name: _saved(value) for name, value in _parts(holder)}


def set_state(holder: object, state: dict[str, Any]) -> None:
    """Tensors and generators are changed in place, since other objects may hold them too."""
    parts = dict(_parts(holder))
    for name, saved in state.items():
        if _is_tensor(part := parts.get(name)):
            part.detach().copy_(sys.modules["torch"].tensor(saved))  # type: ignore[union-attr]
        elif isinstance(part, np.random.Generator):
            part.bit_generator.state = saved
        elif _is_holder(part):
            set_state(part, saved)
        else:
            setattr(holder, name, saved)


def _saved(value: Any) -> Any:
    if _is_tensor(value):
        return (
            (value.float() if value.dtype == sys.modules["torch"].bfloat16 else value).detach().cpu().numpy()
        )
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    return state_of(value) if _is_holder(value) else value


def _parts(holder: Any) -> Iterator[tuple[str, Any]]:
    if _is_module(holder):
        yield from (*holder.named_parameters(), *holder.named_buffers())
        for place, part in holder.named_modules():
            own = vars(part).items()
            yield from (
                (f"{place}:{name}", each) for name, each in own if isinstance(each, np.random.Generator)
            )
        return
    for name, value in (holder if isinstance(holder, dict) else vars(holder)).items():
        is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        if (
            is_array
            or _is_plain(value)
            or _is_tensor(value)
            or _is_holder(value)
            or isinstance(value, np.random.Generator)
        ):
            yield name, value


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, Number | np.bool_)


def _is_holder(value: Any) -> bool:
    is_weights = isinstance(value, dict) and bool(value) and all(map(_is_tensor, value.values()))
    return is_weights or isinstance(value, Changing) or _is_module(value)


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _is_module(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)
