"""Network size, batch size, learning rate and length of training, chosen from the data's shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import nn

from lowdim.core.layout import Picture
from lowdim.core.rows import Rows
from lowdim.core.splitting import split_validation_rows

_DEFAULT_OPERATIONS, _MOST_DEFAULT_STEPS = 6e12, 8000
_LEAST_PRODUCTS_TO_MIX = 200_000


def input_components(n_codes: int) -> int:
    """How many principal components the encoder reads. More cost time and, on real data, gain nothing."""
    return max(128, min(4 * n_codes, n_codes + 256))


def validation_split(rows: Rows, n_columns: int, seed: int) -> tuple[Rows, Rows]:
    """Hold out a fifth of small data, a tenth of more, and no more than is quick to check."""
    most = min(max(2048, 2**20 // n_columns), 10_000, max(64, 2**26 // n_columns))
    return split_validation_rows(
        rows, lambda n_rows: min(max(n_rows // 10, min(n_rows // 5, 200)), most), seed
    )


def hidden_widths(n_rows: int, n_columns: int, n_codes: int, max_time: float | None) -> tuple[int, ...]:
    if n_rows < 500:
        width = 64
    elif n_rows < 10_000 or n_columns < 100:
        width = 128
    else:
        width = 512 if max_time is not None and max_time >= 20 and n_rows >= 30_000 else 256
    return (max(width, min(2 * n_codes, 1024)),) * 2


def channel_counts(picture: Picture) -> tuple[int, ...]:
    """One layer for each halving that the image needs to come down to 25 positions."""
    channels: list[int] = []
    height, width = picture.height, picture.width
    while not channels or height * width > 25:
        channels.append(32 if not channels else 64 if len(channels) < 3 else 128)
        height, width = -(-height // 2), -(-width // 2)
    return tuple(channels)


@dataclass(frozen=True)
class Pace:
    """How a network is best trained, where the user does not say."""

    rate: float
    decay: float
    batch: int
    patience: float  # steps without a gain, at the least, before cooling down
    products_per_row: int
    bears_rounding: bool = True
    stretch: float = 1.0  # of the usual number of steps
    momentum: float = 0.9
    check_cost: float = 0.5  # of validating a row, beside training on one
    slack: float = 0  # the noise in the validation error

    def steps(self, n_rows: int, batch: int) -> int:
        affordable = _DEFAULT_OPERATIONS / (6 * batch * self.products_per_row)
        return int(
            self.stretch * max(300, min(500 + 16 * math.sqrt(n_rows), _MOST_DEFAULT_STEPS, affordable))
        )


def dense_pace(module: nn.Module, hidden: Sequence[int], n_rows: int, n_columns: int) -> Pace:
    n_weights = sum(weights.numel() for weights in module.parameters())
    # Larger batches outweigh a large network's update, and very wide rows need smaller ones.
    batch = int(max(32, min(512 if n_weights > 10**6 and n_rows >= 20_000 else 256, 2**19 / n_columns)))
    rate = 0.02 * min(1, math.sqrt(256 / max(hidden, default=1)))
    if not hidden:  # a linear network cannot overfit, and its axes still turn while its error is flat
        return Pace(rate, 0, batch, math.inf, n_weights, bears_rounding=False)
    # At the peak rate, weights fade over a thousand steps. Small networks sit on plateaus for longer.
    return Pace(rate, 0.001 / rate, batch, max(80, min(300, 10**8 // n_weights)), n_weights)


def shallow_pace(module: nn.Module, n_rows: int, n_columns: int) -> Pace:
    """For layers with no layer norm to absorb the size of a step."""
    pace = dense_pace(module, (), n_rows, n_columns)
    return replace(pace, rate=0.05 / math.sqrt(max(n_columns, 25)), bears_rounding=True)


def chain_pace(module: nn.Module, n_rows: int, n_columns: int, rate: float = 0.002) -> Pace:
    """For trained layers, which a large step would undo."""
    return replace(shallow_pace(module, n_rows, n_columns), rate=rate, decay=0.05, patience=500)


def tuning_pace(module: nn.Module, n_rows: int, n_columns: int) -> Pace:
    """For a classifier on trained layers. Its error on its own rows is no sign of when to stop."""
    return replace(chain_pace(module, n_rows, n_columns), patience=math.inf)


def convolutional_pace(products_per_row: int, n_columns: int) -> Pace:
    return Pace(0.005, 0.05, int(max(2, min(64, 2**18 / n_columns))), 300, products_per_row)


def boltzmann_pace(n_x: int, n_y: int, n_sweeps: int) -> Pace:
    """It has no momentum, which would delay the answer of the chains to each step and make them swing."""
    batch, rate = int(max(32, min(128, 2**19 / n_x))), min(0.05, 0.2 / math.sqrt(n_x + n_y))
    products = n_x * n_y * (2 + n_sweeps) // 3
    return Pace(rate, 0.01, batch, 500, products, momentum=0.0, slack=0.1 + 0.01 * (n_x + n_y))


def slowed_for_length(pace: Pace, batch: int, max_steps: float, seconds: float) -> Pace:
    """For a Boltzmann machine. Over a long fit at a high rate, modes form that its chains never find."""
    step_seconds = max(1e-3, 6 * batch * pace.products_per_row / 5e10)  # on a laptop
    n_steps = max(1, min(max_steps, seconds / step_seconds))
    return replace(pace, rate=pace.rate * min(1, math.sqrt(_MOST_DEFAULT_STEPS * pace.stretch / n_steps)))


def pca_overfits(n_rows: int, n_columns: int) -> bool:
    """Whether PCA does visibly better on its own rows than on new ones, and is cheap to fit twice."""
    return n_rows < 20 * n_columns and n_rows * n_columns < 2**24


def steps_between_checks(n_held: int, batch: int, check_cost: float) -> int:
    """Validation takes about a twentieth of the time."""
    return max(20, int(20 * check_cost * n_held / batch))


def pays_to_prepare(shape: tuple[int, int], max_time: float | None) -> bool:
    """Whether to prepare all rows once: if they fit in a gigabyte, and there is time for several epochs."""
    return shape[0] * shape[1] <= min(2**28, 1e7 * (max_time or math.inf))


def pays_to_mix_precision(device: torch.device, products_per_row: int) -> bool:
    """bfloat16 multiplies several times faster where the hardware has it, but each cast has a price."""
    if products_per_row < _LEAST_PRODUCTS_TO_MIX:
        return False
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))
