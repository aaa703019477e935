"""The parts joined: a fixed PCA, and a network that learns what the PCA gets wrong.

    code   = bottleneck(PCA's code + a * network.encode(inputs))
    output = PCA's reconstruction from that code + b * network.decode(code)

`a` and `b` are the size of PCA's error. A network that starts at zero therefore starts as PCA, and
spends no steps, and none of its precision, on the linear part. Without `on_pca` there is only the network.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lowdim.core.types import Array
from lowdim.linear.pca import PCA
from lowdim.neural.blueprint import Blueprint
from lowdim.neural.parts.atoms import AtomNetwork
from lowdim.neural.parts.bottlenecks import Moment
from lowdim.neural.parts.likelihoods import Likelihood
from lowdim.neural.parts.networks import rounding, seeded


class Coder(nn.Module):
    """What the task of reconstruction trains: one assembly, or a chain of them."""

    likelihood: Likelihood
    n_inputs: int

    def codes(self, inputs: Tensor) -> Any:
        raise NotImplementedError

    def decode(self, codes: Any) -> Tensor:
        """The likelihood's parameters."""
        raise NotImplementedError

    def loss(self, inputs: Tensor, misfit: Callable[[Any], Tensor], moment: Moment) -> Tensor:
        """The objective. `misfit` gives the loss of each row when it is decoded from a code."""
        raise NotImplementedError

    def normalise_atoms(self) -> None:
        """Bring the weights that leave each sparse unit back to unit length."""
        raise NotImplementedError


class Assembly(Coder):
    to_code: Tensor
    code_offset: Tensor
    code_spread: Tensor
    from_code: Tensor
    offset: Tensor
    spread: Tensor

    def __init__(self, blueprint: Blueprint, pca: PCA, seed: int, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.n_inputs, self._on_pca = len(blueprint.input_scales(pca)), blueprint.on_pca
        with seeded(seed):
            self.likelihood, self.bottleneck = blueprint.make_likelihood(), blueprint.make_bottleneck()
            self.network: Any = blueprint.make_network(self.n_inputs, self.bottleneck)
        if self.bottleneck.is_stochastic:
            self.likelihood.learn_noise()
        self.mixed_precision = False
        self.path_gains: nn.Parameter | None = None

        fixed = {"offset": self.likelihood.offset, "spread": self.likelihood.spread}
        if blueprint.on_pca:
            fixed |= self._linear_path(blueprint, pca)
        elif isinstance(self.network, AtomNetwork):  # atoms of unit length must stay so in the data's space
            fixed["spread"] = np.ones(len(pca.mean_))
        else:
            fixed["spread"] = self.likelihood.spread / 4
        self.to(dtype)
        for name, values in fixed.items():
            self.register_buffer(name, torch.tensor(values, dtype=dtype), persistent=False)

    def _linear_path(self, blueprint: Blueprint, pca: PCA) -> dict[str, Array]:
        """Codes past the data's rank, if there are any, have no part in it."""
        n_codes, n_linear = blueprint.n_codes, min(blueprint.n_codes, pca.rank_)
        scales, unit = blueprint.input_scales(pca), blueprint.columns.unit
        deviations, axes = blueprint.code_deviations(pca), np.zeros((n_codes, len(pca.mean_)))
        axes[:n_linear] = pca.components_[:n_linear]
        to_components = (
            np.eye(len(scales), n_codes) * axes.any(axis=1) if blueprint.reads_components else axes.T
        )
        to_code = to_components / np.where(scales > 0, scales, 1)[:, None] / deviations
        offset, spread = (
            np.zeros(n_codes),
            np.minimum(1, unit * np.sqrt(len(pca.mean_) / n_codes) / deviations),
        )
        if self.bottleneck.is_stochastic:
            # The posterior of probabilistic PCA. The gains let training shut a unit's path.
            noise = np.minimum(unit / deviations, 0.95)
            self.path_gains = nn.Parameter(torch.tensor(np.sqrt(1 - noise**2)).repeat(2, 1))
            to_code = np.pad(to_code, ((0, 0), (0, n_codes)))
            offset, spread = np.append(offset, np.log(noise)), np.append(spread, np.full(n_codes, 0.5))
        from_code = deviations[:, None] * axes * self.likelihood.slope
        return {"to_code": to_code, "code_offset": offset, "code_spread": spread, "from_code": from_code}

    def encode(self, inputs: Tensor) -> Any:
        """The raw code, which the bottleneck takes."""
        learned = self._run(self.network.encode, inputs)
        if not self._on_pca:
            return learned
        to_code = self.to_code if self.path_gains is None else self.to_code * self.path_gains[0].repeat(2)
        return torch.addcmul(self.code_offset, learned, self.code_spread).addmm_(inputs, to_code)

    def codes(self, inputs: Tensor) -> Any:
        return self.bottleneck.code(self.encode(inputs))

    def decode(self, codes: Any) -> Tensor:
        outputs = torch.addcmul(self.offset, self._run(self.network.decode, codes), self.spread)
        if not self._on_pca:
            return outputs
        return outputs.addmm_(
            codes if self.path_gains is None else codes * self.path_gains[1], self.from_code
        )

    def loss(self, inputs: Tensor, misfit: Callable[[Any], Tensor], moment: Moment) -> Tensor:
        return self.bottleneck.loss(self.encode(inputs), misfit, moment)

    @torch.no_grad()
    def normalise_atoms(self) -> None:
        if self.bottleneck.is_sparse and (atoms := _atoms_of(self.network)) is not None:
            atoms.div_(torch.linalg.vector_norm(atoms, dim=1, keepdim=True).clamp(min=1e-12))

    def _run(self, half: Callable[[Any], Any], values: Any) -> Any:
        like = self.offset
        with rounding(like.device, self.mixed_precision and self.training):
            results = half(values)
        return results.to(like.dtype) if isinstance(results, Tensor) else results


def _atoms_of(network: Any) -> Tensor | None:
    """The weights that leave each unit of the code, one unit to a row."""
    if isinstance(network, AtomNetwork):
        return network.atoms
    decoder = getattr(network, "decoder", None)
    first = decoder[0] if isinstance(decoder, nn.Sequential) else None
    return first.weight.detach().T if isinstance(first, nn.Linear) else None
