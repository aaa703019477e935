"""Which parts an autoencoder has, and how each is built."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from lowdim.core.errors import InputError
from lowdim.core.model_file import Saveable
from lowdim.core.types import Array
from lowdim.linear.pca import PCA
from lowdim.neural.parts.atoms import AtomNetwork
from lowdim.neural.parts.bottlenecks import Bottleneck, Logistic, Rectified
from lowdim.neural.parts.columns import Columns
from lowdim.neural.parts.convolutional import ConvolutionalNetwork
from lowdim.neural.parts.corruption import Corruption
from lowdim.neural.parts.gaussian_code import GaussianCode
from lowdim.neural.parts.likelihoods import Likelihood
from lowdim.neural.parts.mixed import LIKELIHOODS
from lowdim.neural.parts.networks import DenseNetwork, Sizes, TiedNetwork
from lowdim.neural.parts.sparsity import L1, TargetRate, TopK

_BOTTLENECKS: dict[str, Callable[..., Bottleneck]] = {
    "plain": Bottleneck,
    "rectified": Rectified,
    "logistic": Logistic,
    "top-k": TopK,
    "l1": L1,
    "kl": TargetRate,
    "gaussian": GaussianCode,
}


@dataclass(frozen=True)
class Blueprint(Saveable):
    """Everything but the trained weights. Each part is a name, or a user's own."""

    n_codes: int
    hidden: tuple[int, ...]
    tied: bool
    on_pca: bool
    network: str | Callable[[int, int, int], nn.Module]
    likelihood: str | Callable[[Columns], Likelihood]
    bottleneck: str | Callable[[int], Bottleneck]
    bottleneck_settings: dict[str, Any]
    corruption: Corruption | None
    added_variance: float  # per column, by the corruption
    columns: Columns

    @property
    def reads_components(self) -> bool:
        """Whether the inputs are leading principal components, which are fewer and better conditioned."""
        return self.on_pca and not self.tied and self.network == "dense"

    def input_scales(self, pca: PCA) -> Array:
        """What the principal components, or else the centred columns, are multiplied by."""
        if not self.reads_components:
            return np.full(len(pca.var_), (pca.var_.mean() + self.added_variance) ** -0.5)
        variances = pca.explained_variance_[: pca.rank_] + self.added_variance
        # The code's own components are whitened. Later ones fade, but more slowly than in the data.
        scales = (
            variances**-0.5 * np.minimum(1, variances / variances[min(self.n_codes, pca.rank_ - 1)]) ** 0.25
        )
        return np.pad(scales, (0, pca.n_components_ - pca.rank_))

    def code_deviations(self, pca: PCA) -> Array:
        """The spread of each of PCA's codes, and the size of the error for any past its rank."""
        variances = pca.explained_variance_[: min(self.n_codes, pca.rank_)] + self.added_variance
        return np.pad(
            np.sqrt(variances), (0, self.n_codes - len(variances)), constant_values=self.columns.unit
        )

    def make_likelihood(self) -> Likelihood:
        make = LIKELIHOODS[self.likelihood] if isinstance(self.likelihood, str) else self.likelihood
        return make(self.columns)

    def make_bottleneck(self) -> Bottleneck:
        make = _BOTTLENECKS[self.bottleneck] if isinstance(self.bottleneck, str) else self.bottleneck
        bottleneck = make(self.n_codes, **self.bottleneck_settings)
        if not isinstance(bottleneck, Bottleneck):
            raise InputError("bottleneck must return a lowdim.Bottleneck.")
        return bottleneck

    def make_network(self, n_inputs: int, bottleneck: Bottleneck) -> nn.Module:
        sizes = Sizes(n_inputs, bottleneck.raw_per_code * self.n_codes, self.n_codes, len(self.columns.mean))
        if callable(self.network):
            return _checked(self.network(sizes.inputs, sizes.code, sizes.outputs), sizes)
        if self.network == "conv":
            assert self.columns.layout.picture
            return ConvolutionalNetwork(
                sizes, self.columns.layout.picture, self.hidden, start_silent=self.on_pca
            )
        if bottleneck.is_sparse and not self.hidden:
            return AtomNetwork(sizes, int(bottleneck.n_active) if isinstance(bottleneck, TopK) else None)
        return (TiedNetwork if self.tied else DenseNetwork)(sizes, self.hidden, start_silent=self.on_pca)


def _checked(network: Any, sizes: Sizes) -> nn.Module:
    if not (isinstance(network, nn.Module) and hasattr(network, "encode") and hasattr(network, "decode")):
        raise InputError("network must return a torch module that has `encode` and `decode`.")
    ends = {"encode": (sizes.inputs, sizes.raw_code), "decode": (sizes.code, sizes.outputs)}
    for name, (n_in, n_out) in ends.items():
        with torch.no_grad():
            shape = tuple(getattr(network.eval(), name)(torch.zeros(2, n_in)).shape[1:])
        if shape != (n_out,):
            hint = ": the means, then the log deviations" * (name == "encode" and n_out > sizes.code)
            raise InputError(
                f"The network's {name} must give {n_out} numbers per row{hint}. It gave {shape}."
            )
    return network
