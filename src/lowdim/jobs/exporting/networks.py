"""Each kind of estimator as steps, from the numeric view to codes and back."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lowdim.core.errors import InputError
from lowdim.core.estimator import Estimator
from lowdim.core.layout import Layout
from lowdim.core.sources import dense
from lowdim.core.types import Array
from lowdim.dictionary.base import DictionaryModel
from lowdim.generative.adversarial.gan import GAN
from lowdim.generative.boltzmann.base import BoltzmannMachine
from lowdim.generative.boltzmann.dbm import DBM
from lowdim.generative.boltzmann.fitted import MEAN_FIELD_ROUNDS
from lowdim.independent.deep.estimator import DeepRICA
from lowdim.jobs.exporting.probing import affine_form
from lowdim.jobs.exporting.steps import Affine, Call, Clip, Fixed, SomeSigmoids, Warp
from lowdim.linear.kernel.pca import KernelPCA
from lowdim.neural.masked.layers import normalised
from lowdim.neural.masked.patch_model import PatchModel
from lowdim.neural.masked.patch_network import PatchNetwork
from lowdim.neural.parts.atoms import AtomNetwork
from lowdim.neural.parts.sparsity import Sparse, TopK
from lowdim.neural.stack import Stack
from lowdim.neural.trained import Trained

Steps = list[nn.Module]


class Halves(NamedTuple):
    encoder: Steps
    decoder: Callable[[], Steps | None]  # most formats do without it


def halves_of(estimator: Any, rows: Array) -> Halves:
    """`rows` are like the estimator's data. A half that behaves as an affine map becomes one."""
    name = type(estimator).__name__
    if isinstance(estimator, DictionaryModel) or getattr(estimator, "code_alpha", None):
        instead = "code_alpha=0" if hasattr(estimator, "code_alpha") else "--method sparse-autoencoder"
        raise InputError(
            f"{name} finds each row's code by an iterative search, which no fixed network repeats exactly. "
            f"For a model that can be exported, fit with {instead}."
        )
    decode: Any
    if is_ours := isinstance(estimator, Estimator):
        on_view = estimator
        if estimator.layout_.is_counts:
            on_view = copy.copy(estimator)
            on_view.layout_ = Layout()
        encode, decode = on_view._encode, on_view._decode
    else:  # another library's layer in a stack
        encode, decode = estimator.transform, getattr(estimator, "inverse_transform", None)
    # A stack is probed layer by layer. Kernel PCA keeps no spreads, on which a check could be made.
    is_probed = not isinstance(estimator, Stack | KernelPCA)
    straight = affine_form(encode, rows, takes_sparse=is_ours) if is_probed else None
    is_network = not straight or getattr(estimator, "uses_network_", False)  # whose decoder may yet be curved
    own = _network_halves(estimator, rows) if is_network else Halves([], lambda: None)

    def decoder() -> Steps | None:
        if decode is None or isinstance(estimator, Stack):
            return own.decoder()
        takes_sparse = getattr(estimator, "_has_sparse_codes", False)
        back = affine_form(decode, dense(encode(rows)), takes_sparse=takes_sparse)
        return [back] if back else own.decoder()

    return Halves([straight] if straight else own.encoder, decoder)


def _network_halves(estimator: Any, rows: Array) -> Halves:
    if hasattr(estimator, "_encoder_module"):
        return Halves([Call(copy.deepcopy(estimator._encoder_module(torch.float64)))], lambda: None)
    if isinstance(estimator, Stack):
        return _stack(estimator, rows)
    if isinstance(estimator, Trained) and estimator.uses_network_:
        return _autoencoder(estimator)
    if isinstance(estimator, BoltzmannMachine):
        return _boltzmann(estimator)
    if isinstance(estimator, GAN):
        return _gan(estimator, rows)
    if isinstance(estimator, PatchModel):
        return _masked(estimator)
    if isinstance(estimator, DeepRICA):
        scaling = Affine(estimator.retina_.centre, np.full(len(estimator.mean_), 1 / estimator.retina_.unit))
        return Halves([scaling, Call(copy.deepcopy(estimator._encoder).double(), "codes")], lambda: None)
    raise InputError(
        f"{type(estimator).__name__} is not one of the linear maps and networks that lowdim can export. "
        "For a non-linear model that can be exported, fit with --method autoencoder."
    )


def _stack(stack: Stack, rows: Array) -> Halves:
    encoder: Steps = []
    layers = []
    for layer, scale in zip(stack.layers_, stack.scales_, strict=True):
        halves = halves_of(layer, rows)
        with torch.no_grad():
            rows = nn.Sequential(*halves.encoder).eval()(torch.from_numpy(rows)).numpy() / scale
        scales = np.full(rows.shape[1], scale)
        encoder += [*halves.encoder, Affine(0, 1 / scales)]
        layers.append((halves, scales))

    def decoder() -> Steps | None:
        steps: Steps = []
        for halves, scales in reversed(layers):
            if (own := halves.decoder()) is None:
                return None
            steps += [Affine(0, scales), *own]
        return steps

    return Halves(encoder, decoder)


def _autoencoder(model: Trained) -> Halves:
    assembly, units = model._assembled(torch.float64), model._code_units
    network, bottleneck = assembly.network, assembly.bottleneck
    encoder: Steps = [Affine(model.linear_.pca.mean_, model._reading)]
    if isinstance(network, AtomNetwork) and isinstance(bottleneck, Sparse) and not assembly._on_pca:
        # Its units share one scale, which therefore passes through the rectifier and the choice of k.
        encoder.append(Affine(0, network.filters.numpy().T * units, network.thresholds.numpy() * units))
        encoder.append(Call(bottleneck, "code") if isinstance(bottleneck, TopK) else nn.ReLU())
    else:
        encoder += [Call(assembly, "codes"), Affine(0, units)]
    decoder = [Affine(0, 1 / units), Call(assembly, "decode"), Call(assembly.likelihood, "expected")]
    return Halves(encoder, lambda: list(decoder))


class _MeanField(Fixed):
    """`Machine.infer` for complete rows, from the fields that the visible units give."""

    weights: Tensor
    bias: Tensor
    start: Tensor

    def __init__(self, model: DBM) -> None:
        machine, n_seen, top = model._double, len(model.mean_), model._spans[-1]
        free = {"weights": machine.weights, "bias": machine.x_bias, "start": machine.x_mean}
        super().__init__(**{name: values[n_seen:].numpy() for name, values in free.items()})
        self.is_top_free = bool(len(model.hidden_) % 2)
        self.top_width = top.stop - top.start

    def forward(self, fixed: Tensor) -> Tensor:
        free = self.start
        for _ in range(MEAN_FIELD_ROUNDS):
            free = ((fixed + free @ self.weights).sigmoid() @ self.weights.T + self.bias).sigmoid()
        means = free if self.is_top_free else (fixed + free @ self.weights).sigmoid()
        return means[:, -self.top_width :]


def _boltzmann(model: BoltzmannMachine) -> Halves:
    visible, machine = model.visible_, model._double
    place = visible.order.argsort()
    zero, scale, is_binary = visible.zero[place], visible.scale[place], place >= visible.n_gaussian
    weights = machine.weights.numpy()[place]
    encoder: Steps = [
        Affine(zero, 1 / scale),
        Clip(np.where(is_binary, 0, -np.inf), np.where(is_binary, 1, np.inf)),
        Affine(0, weights, machine.y_bias.numpy()),
        _MeanField(model) if isinstance(model, DBM) else nn.Sigmoid(),
    ]
    decoder: Steps = [
        Affine(0, weights[:, : model._n_first].T, machine.x_bias.numpy()[place]),
        SomeSigmoids(is_binary),
        Affine(0, scale, zero),
        Clip(visible.lower, visible.upper),
    ]
    if isinstance(model, DBM):
        decoder = [Affine(0, model.readout_[:-1], model.readout_[-1]), Clip(0, 1), *decoder]
    return Halves(encoder, lambda: decoder)


def _gan(model: GAN, rows: Array) -> Halves:
    space, networks = model.space_, model._assembled(torch.float64)
    centre, scale = space.centre.copy(), space.scale.copy()
    centre[space.warped], scale[space.warped] = 0, 1
    reading = affine_form(model._inputs, space.points(rows), takes_sparse=True)
    assert reading is not None
    encoder: Steps = [
        Affine(centre, 1 / np.where(scale > 0, scale, np.inf)),
        reading,
        Call(networks.encoder),
    ]
    decoder: Steps = [Call(networks.generator, "expected"), Affine(0, scale, centre)]
    if len(space.warped):
        encoder.insert(0, Warp(space.warped, space.quantiles, space.scores))
        decoder.append(Warp(space.warped, space.scores, space.quantiles))
    return Halves(encoder, lambda: [*decoder, Clip(space.lower, space.upper)])


class _AllPatches(nn.Module):
    """The codes of a `PatchNetwork` for complete rows, in which no shape depends on the values."""

    def __init__(self, network: PatchNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, rows: Tensor) -> Tensor:
        network = self.network
        cells = functional.pad(network.standardised(rows), (0, 1))[:, network.cells]
        is_outside = (network.cells == rows.shape[1]).expand_as(cells)
        states = network.embedding(torch.cat([cells, is_outside.to(cells)], dim=2)) + network.positions
        for layer in network.layers:
            states = layer(states, ~is_outside[..., 0])
        summary = functional.gelu(normalised(network.summary(normalised(states).flatten(1))))
        codes: Tensor = rows @ network.encoding.T + network._correction * network.coder(summary)
        return codes


def _masked(model: PatchModel) -> Halves:
    network, columns = copy.deepcopy(model._network_for(np.empty(0))), model.columns_
    encoder: Steps = [
        Affine(columns.mean, np.full(len(columns.mean), 1 / columns.unit)),
        Call(_AllPatches(network)),
        Affine(0, network.code_units),
    ]
    decoder = [
        Affine(0, 1 / network.code_units),
        Call(network, "decode"),
        Call(network.likelihood, "expected"),
    ]
    return Halves(encoder, lambda: list(decoder))
