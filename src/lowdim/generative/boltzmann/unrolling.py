"""An RBM as one layer of an autoencoder: its weights encode, and a copy of them decodes."""

from dataclasses import replace

import numpy as np
import torch

from lowdim.core.rows import Rows
from lowdim.core.types import Array
from lowdim.generative.boltzmann.rbm import RBM
from lowdim.neural.autoencoder import Autoencoder

_SOFTENING = 0.25


def unrolled(rbm: RBM, rows: Rows, seed: int) -> Autoencoder:
    """A network with the codes and reconstructions of `rbm`, which was fitted to these rows."""
    visible, place = rbm.visible_, rbm.visible_.order.argsort()
    likelihood = "auto" if visible.units.n_before_binary else "bernoulli"
    settings = {"hidden": (), "bottleneck": "logistic", "likelihood": likelihood, "max_epochs": 0}
    layer = Autoencoder(rbm.n_components_, **settings, random_state=seed, device="cpu", verbose=False)  # type: ignore[arg-type]
    layer.fit(replace(rows, names=None))
    assembly, mean = layer._assembled(torch.float32), layer.linear_.pca.mean_
    weights, zero, scale = rbm.components_.astype(float), visible.zero[place], visible.scale[place]

    # The network reads centred columns, where the machine reads its units.
    encoder = weights / (scale * layer._input_scales)
    encoder_bias = rbm.intercept_hidden_ + weights @ ((mean - zero) / scale)
    # A discrete unit's field is the likelihood's logit. A Gaussian unit's is its mean.
    is_gaussian, outputs = place < visible.n_gaussian, assembly.likelihood
    slope = np.where(is_gaussian, outputs.slope * scale, 1)
    shift = np.where(is_gaussian, outputs.slope * (zero - mean), -outputs.offset)
    spread = np.where(assembly.spread.numpy() > 0, assembly.spread.numpy(), np.inf)
    decoder, decoder_bias = (weights * slope / spread).T, (rbm.intercept_visible_ * slope + shift) / spread

    found = (encoder, encoder_bias, decoder, decoder_bias)
    for parameter, values in zip(assembly.network.parameters(), found, strict=True):
        parameter.copy_(torch.from_numpy(values))
    layer._keep_weights(assembly)
    return layer


def soften(layer: Autoencoder) -> None:
    """Shrink the units' fields. An RBM's units are mostly saturated, and would pass on little gradient."""
    assembly = layer._assembled(torch.float32)
    for weights in assembly.network.encoder.parameters():
        weights *= _SOFTENING
    layer._keep_weights(assembly)


def straighten(layer: Autoencoder, examples: Array) -> None:
    """Make the code the units' standardised fields (Hinton and Salakhutdinov 2006 use linear units too).

    A unit that was trained as a binary one holds little more than a bit.
    """
    assembly = layer._assembled(torch.float32)
    (encoder,), (decoder,) = assembly.network.encoder, assembly.network.decoder
    fields = encoder(torch.from_numpy(layer._inputs(examples)).float())
    centres, spreads, chances = fields.mean(dim=0), fields.std(dim=0).clamp(min=1e-3), fields.sigmoid()
    encoder.weight /= spreads[:, None]
    encoder.bias.sub_(centres).div_(spreads)
    # The decoder gets the straight line that best predicts each unit's probability from its code.
    decoder.bias += decoder.weight @ chances.mean(dim=0)
    decoder.weight *= ((fields - centres) / spreads * chances).mean(dim=0)
    assert layer.blueprint_
    layer.set_params(bottleneck="plain", init="random")
    layer.blueprint_ = replace(layer.blueprint_, bottleneck="plain")
    layer._keep_weights(assembly)
