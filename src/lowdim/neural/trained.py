"""A trained autoencoder at work: from rows to codes and back."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from lowdim.core.estimator import derived
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.neural.assembly import Assembly
from lowdim.neural.base import NetworkEstimator, weights_of, with_weights
from lowdim.neural.blueprint import Blueprint
from lowdim.neural.linear_start import LinearStart
from lowdim.neural.parts.atoms import AtomNetwork, Pattern, SparseCodes


class Trained(NetworkEstimator[Assembly]):
    linear_: LinearStart
    blueprint_: Blueprint | None
    weights_: dict[str, Array] | None
    uses_network_: bool

    @property
    def is_linear(self) -> bool:
        return not getattr(self, "uses_network_", True)

    @property
    def filters_(self) -> Array:
        """The first layer's weights: a row of the data's width per unit, or (n, 3, 3, channels) kernels."""
        self._require_fitted()
        if not self.uses_network_:
            return self.linear_.pca.components_
        network = self._double.network
        if isinstance(network, AtomNetwork):
            return network.filters.numpy().copy()
        first = next((part for part in network.modules() if isinstance(part, nn.Linear | nn.Conv2d)), None)
        if isinstance(first, nn.Conv2d):
            return first.weight.permute(0, 2, 3, 1).numpy().copy()
        if first is None or first.in_features != self._double.n_inputs:
            raise AttributeError("This network does not start with a linear or convolutional layer.")
        reading = self._reading
        return np.asarray(
            first.weight.numpy() @ reading.T if reading.ndim == 2 else first.weight.numpy() * reading
        )

    @derived
    def _input_scales(self) -> Array:
        assert self.blueprint_
        return self.blueprint_.input_scales(self.linear_.pca)

    @derived
    def _reading(self) -> Array:
        """The matrix, or the diagonal, that takes a centred row to the network's inputs."""
        assert self.blueprint_
        reads_components = self.blueprint_.reads_components
        return self.linear_.pca.components_.T * self._input_scales if reads_components else self._input_scales

    def _inputs(self, view: Matrix) -> Array:
        assert self.blueprint_
        inputs = (
            self.linear_.components(view) if self.blueprint_.reads_components else self.linear_.centred(view)
        )
        inputs *= self._input_scales.astype(inputs.dtype)
        return inputs

    def _assembled(self, dtype: torch.dtype) -> Assembly:
        assert self.blueprint_
        assert self.weights_ is not None
        return with_weights(Assembly(self.blueprint_, self.linear_.pca, 0, dtype), self.weights_)

    def _keep_weights(self, assembly: Assembly) -> None:
        self.weights_ = weights_of(assembly)
        self._cache_ = {}

    @derived
    def _code_units(self) -> Array:
        """The network works on whitened codes. Users get them in the data's units, as from PCA."""
        assert self.blueprint_
        if self.blueprint_.on_pca:
            return self.blueprint_.code_deviations(self.linear_.pca)
        return np.ones(self.n_components_)

    def _rows_per_block(self) -> int:
        if self.blueprint_ and self.blueprint_.network == "conv":
            return max(1, 2**17 // len(self.mean_))
        return max(super()._rows_per_block(), min(1024, 2**26 // len(self.mean_)))

    def _raw_code(self, view: Matrix) -> Any:
        inputs = self._inputs(view)
        inputs[np.isinf(inputs)] = np.nan  # which no rectifier can hide
        return self._network_for(view).encode(torch.from_numpy(inputs))

    def _encode(self, values: Matrix) -> Any:
        view = self.layout_.numeric_view(values)
        return self._encode_view(view) if self.uses_network_ else self.linear_.encode(view)

    def _encode_view(self, view: Matrix) -> Any:
        return self._in_units(self._network_for(view).bottleneck.code(self._raw_code(view)))

    def _in_units(self, codes: Tensor | SparseCodes) -> Matrix:
        if isinstance(codes, SparseCodes):
            columns, shape = (
                codes.pattern.columns.numpy(),
                (len(codes.pattern.starts) - 1, self.n_components_),
            )
            cells = codes.values.numpy() * self._code_units[columns].astype(codes.values.numpy().dtype)
            matrix = sparse.csr_array(
                (cells, columns.astype(np.int32), codes.pattern.starts.numpy().astype(np.int32)), shape
            )
            matrix.eliminate_zeros()
            matrix.sort_indices()
            return matrix
        values = codes.numpy()
        values = values * self._code_units.astype(values.dtype)
        return sparse.csr_array(values) if self._has_sparse_codes else values

    def _outputs(self, codes: Matrix) -> Tensor:
        """The likelihood's parameters."""
        assembly, units = self._network_for(codes), self._code_units.astype(codes.dtype)
        if sparse.issparse(codes) and isinstance(assembly.network, AtomNetwork):
            columns, starts = (
                torch.from_numpy(part.astype(np.int64)) for part in (codes.indices, codes.indptr)
            )
            values = torch.from_numpy(codes.data / units[codes.indices])
            return assembly.decode(SparseCodes(values, Pattern(columns, starts, self.n_components_)))
        return assembly.decode(torch.from_numpy(dense(codes) / units))

    def _decode(self, codes: Array) -> Array:
        if not self.uses_network_:
            return self.linear_.decode(codes)
        return self._network_for(codes).likelihood.expected(self._outputs(codes)).numpy()
