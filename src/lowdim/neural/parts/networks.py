"""Networks. A network is a module with `encode(inputs)` and `decode(codes)`."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

_seeding = threading.Lock()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Layers draw from torch's one global stream, which is borrowed and left as it was."""
    with _seeding, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def rounding(device: torch.device, is_mixed: bool) -> AbstractContextManager[Any]:
    """Products in bfloat16 if `is_mixed`, and otherwise in full precision, whatever the caller has set."""
    if is_mixed or torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, torch.bfloat16, is_mixed)
    return nullcontext()  # switching it off costs as much as a small layer


class Sizes(NamedTuple):
    """The widths at a network's ends. A bottleneck turns the encoder's raw code into the decoder's code."""

    inputs: int
    raw_code: int
    code: int
    outputs: int


class DenseNetwork(nn.Module):
    """Fully connected layers of the `hidden` widths, mirrored in the decoder, with layer norm and GELU.

    With `start_silent`, both halves give zeros until they are trained.
    """

    def __init__(self, sizes: Sizes, hidden: Sequence[int], *, start_silent: bool) -> None:
        super().__init__()
        self.encoder = layers([sizes.inputs, *hidden, sizes.raw_code], start_silent)
        self.decoder = layers([sizes.code, *reversed(hidden), sizes.outputs], start_silent)

    def encode(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.encoder(inputs)  # type: ignore[no-any-return]

    def decode(self, codes: torch.Tensor) -> torch.Tensor:
        return self.decoder(codes)  # type: ignore[no-any-return]


class TiedNetwork(nn.Module):
    """A dense network whose decoder uses the transposes of the encoder's weights."""

    def __init__(self, sizes: Sizes, hidden: Sequence[int], *, start_silent: bool) -> None:
        super().__init__()
        widths = [sizes.inputs, *hidden, sizes.code]
        self.encoder = layers(widths, start_silent=False)
        self.decoder_biases = nn.ParameterList(torch.zeros(width) for width in reversed(widths[:-1]))
        self.decoder_norms = nn.ModuleList(_norm(width) for width in reversed(hidden))
        # Zero weights would silence the layers that share them, so each half has a gain instead.
        self.gains = nn.Parameter(torch.zeros(2)) if start_silent else None

    def encode(self, inputs: torch.Tensor) -> torch.Tensor:
        codes: torch.Tensor = self.encoder(inputs)
        return codes if self.gains is None else codes * self.gains[0]

    def decode(self, codes: torch.Tensor) -> torch.Tensor:
        shared = [layer for layer in reversed(self.encoder) if isinstance(layer, nn.Linear)]
        values = codes
        for index, (layer, bias) in enumerate(zip(shared, self.decoder_biases, strict=True)):
            values = functional.linear(values, layer.weight.T, bias)
            if index < len(self.decoder_norms):
                values = functional.gelu(self.decoder_norms[index](values))
        return values if self.gains is None else values * self.gains[1]


def layers(widths: Sequence[int], start_silent: bool) -> nn.Sequential:
    """Linear layers of these widths, with layer norm and GELU between them."""
    inner: list[nn.Module] = []
    for n_in, n_out in pairwise(widths[:-1]):
        inner += [nn.Linear(n_in, n_out), _norm(n_out), nn.GELU()]
    last = nn.Linear(widths[-2], widths[-1])
    nn.init.zeros_(last.bias)
    if start_silent:
        nn.init.zeros_(last.weight)
    return nn.Sequential(*inner, last)


def _norm(width: int) -> nn.Module:
    # Normalising only a few units would throw away much of what they carry.
    return nn.LayerNorm(width) if width >= 8 else nn.Identity()
