"""The sizes of the stages. Nothing here allocates a weight."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowdim.core.errors import InputError, listing
from lowdim.core.model_file import Saveable
from lowdim.core.settings import check_choice, check_count

type Pair = tuple[int, int]
type Shape = tuple[int, int, int]  # height, width and maps

PAPER: dict[str, Any] = {
    "field": 18,
    "stride": 4,
    "block": 4,
    "maps": 8,
    "pool": 5,
    "norm": 5,
    "signed": False,
}
PAPER_IMAGE = (200, 200, 3)

_N_STAGES = 3
_USUAL_UNITS = 128
_FEWEST_MAPS = 4  # normalising fewer against each other would leave little of them


@dataclass(frozen=True)
class LocalStage(Saveable):
    """Filters, pooling and normalisation. Each pair is (down, across), and no window overhangs an edge.

    Every `stride` positions there is a `field` of the input, which is read by its own `block` of
    positions in each of `maps` maps (Coates et al. 2013).
    """

    inputs: Shape
    field: Pair
    stride: Pair
    block: Pair
    maps: int
    pool: Pair
    norm: Pair
    signed: bool  # whether positive and negative responses are passed on in maps of their own
    eps: float = 0.01  # under the root of pooling
    floor: float = 1.0  # under that of normalisation, so that faint noise is not raised to full contrast

    @property
    def grid(self) -> Pair:
        """The number of blocks."""
        return _both(lambda axis: (self.inputs[axis] - self.field[axis]) // self.stride[axis] + 1)

    @property
    def responses(self) -> Shape:
        return (*_both(lambda axis: self.grid[axis] * self.block[axis]), self.maps)

    @property
    def outputs(self) -> Shape:
        sides = _both(lambda axis: self.responses[axis] - self.pool[axis] - self.norm[axis] + 2)
        return (*sides, self.maps * (1 + self.signed))

    @property
    def n_outputs(self) -> int:
        return math.prod(self.outputs)

    @property
    def n_filters(self) -> int:
        """In one block."""
        return math.prod(self.block) * self.maps

    @property
    def field_size(self) -> int:
        return math.prod(self.field) * self.inputs[2]

    @property
    def n_weights(self) -> int:
        return math.prod(self.grid) * self.n_filters * self.field_size

    def operations(self, batch: int, *, to_inputs: bool) -> int:
        """The floating-point operations in the matrix products of one step.

        Of the two symmetric ones, WW' and hh', only half counts.
        """
        n_filters, size = self.n_filters, self.field_size
        per_filter = (2 + to_inputs) * size * batch + 3 * n_filters * (size + batch) // 2
        return 2 * math.prod(self.grid) * n_filters * per_filter


def _both(of_axis: Callable[[int], int]) -> Pair:
    return of_axis(0), of_axis(1)


def plan_stages(asked: Any, inputs: Shape, n_units: int | None) -> list[LocalStage]:
    """The stages that a `stages` setting comes to, with at least `n_units` outputs."""
    if isinstance(asked, str) and asked == "auto":
        return _sized(inputs, n_units)
    settings = [PAPER] * _N_STAGES if isinstance(asked, str) and asked == "paper" else asked
    if not (isinstance(settings, Sequence) and settings and all(isinstance(s, Mapping) for s in settings)):
        raise InputError(
            f"stages must be 'auto', 'paper' or a list of dictionaries such as {PAPER}, not {asked!r}."
        )
    stages: list[LocalStage] = []
    for number, setting in enumerate(settings, 1):
        stages.append(_checked(setting, stages[-1].outputs if stages else inputs, number))
    if n_units is not None and n_units > (most := stages[-1].n_outputs):
        raise InputError(f"The last stage has {most:,} units, so n_components cannot be {n_units:,}.")
    return stages


def _checked(setting: Mapping[str, Any], inputs: Shape, number: int) -> LocalStage:
    if unknown := setting.keys() - PAPER.keys():
        raise InputError(f"A stage has no setting {listing(sorted(unknown))}. It takes {', '.join(PAPER)}.")
    sizes: dict[str, Any] = PAPER | dict(setting)
    maps = check_count("maps", sizes.pop("maps"))
    check_choice("signed", signed := sizes.pop("signed"), (True, False))
    for name, size in sizes.items():
        sides = size if np.shape(size) == (2,) else (size, size if inputs[1] > 1 else 1)
        sizes[name] = tuple(check_count(name, side) for side in sides)
    stage = LocalStage(inputs, maps=maps, signed=bool(signed), **sizes)
    if min(*stage.grid, *stage.outputs) < 1:
        raise InputError(
            f"Stage {number} gets {inputs[0]} x {inputs[1]} positions, which are too few for its field, pool "
            "and norm. Use larger images, smaller windows or stages='auto'."
        )
    return stage


def _sized(inputs: Shape, n_units: int | None) -> list[LocalStage]:
    """Two stages that shrink the maps, and one whose fields read most of what is left."""
    first = _local(inputs, n_strides=9, widest_stride=8, reach=3, maps=8)
    second = _local(first.outputs, n_strides=6, widest_stride=6, reach=2, maps=16)
    return [first, second, _last(second.outputs, n_units or min(_USUAL_UNITS, 2 * math.prod(inputs)))]


def _local(inputs: Shape, n_strides: int, widest_stride: int, reach: int, maps: int) -> LocalStage:
    stride = _both(lambda axis: min(max(1, round(inputs[axis] / n_strides)), widest_stride))
    field = _both(lambda axis: _covering(inputs[axis], max(reach * stride[axis], 4), stride[axis]))
    block = _both(lambda axis: 2 if inputs[axis] > field[axis] else 1)
    maps = min(maps, max(_FEWEST_MAPS, math.prod(field) * inputs[2] // math.prod(block)))
    return LocalStage(inputs, field, stride, block, maps, block, (1, 1), signed=True)


def _last(inputs: Shape, n_units: int) -> LocalStage:
    stride = _both(lambda axis: min(inputs[axis], 8))
    field = _both(lambda axis: _covering(inputs[axis], 12, stride[axis]))
    n_fields = math.prod(_both(lambda axis: (inputs[axis] - field[axis]) // stride[axis] + 1))
    maps = max(_FEWEST_MAPS, -(-n_units // (2 * n_fields)))
    return LocalStage(inputs, field, stride, (1, 1), maps, (1, 1), (1, 1), signed=True)


def _covering(length: int, field: int, stride: int) -> int:
    """The field, widened until the last one ends at the edge."""
    return length if field >= length else field + (length - field) % stride
