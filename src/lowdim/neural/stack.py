"""Layers that are trained one at a time, each on the codes of the one below, and then together."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse

from lowdim.core.errors import InputError
from lowdim.core.estimator import Estimator, is_finite
from lowdim.core.rows import Rows
from lowdim.core.settings import is_whole
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.neural.autoencoder import Autoencoder
from lowdim.neural.chain import Chain, JointReconstruction
from lowdim.neural.training import sizing
from lowdim.neural.training.fitting import Training
from lowdim.neural.training.reconstruction import Material
from lowdim.solvers.moments import typical_size

_ROWS_PER_SECOND = 2000


class Stack(Estimator):
    fine_tune: bool

    _has_own_threads = True
    _takes_images = _excludes_norm_outliers = True
    _greedy_share = 0.35  # of the time, if fine-tuning follows

    @staticmethod
    def _affordable(rows: Rows, training: Training) -> Rows:
        """Each layer encodes all the rows for the next, which the clock cannot cut short."""
        if training.max_time is None:
            return rows
        enough = int(_ROWS_PER_SECOND * (1 + 1.4 * training.rough_time))
        is_cut = enough < rows.shape[0] and enough * rows.shape[1] < 2**28
        return rows.sample(enough, training.seed) if is_cut else rows

    def _grow(self, blanks: list[Any], rows: Rows, training: Training) -> None:
        self.layers_: list[Any] = []
        self.scales_: list[float] = []
        self.history_: list[dict[str, float]] = []
        greedy = self._greedy_share if self.fine_tune else 1
        for index, layer in enumerate(blanks):
            if not _is_network(layer):
                self._tune_top(rows, training, 1 / (len(blanks) - index + 1))
            share = greedy / len(blanks) / (1 - greedy * index / len(blanks))
            self._add(layer, rows, training.part(share))

    def _finish(self, rows: Rows, training: Training) -> None:
        self._tune_top(rows, training, 1)
        self.n_components_ = self._encode(rows.source.take(np.arange(1)).astype(float)).shape[1]
        self.n_iter_ = sum(getattr(layer, "n_iter_", 0) for layer in self.layers_ if _is_network(layer))
        self.n_iter_ += int(self.history_[-1]["step"]) if self.history_ else 0

    def _scale_of(self, codes: Array) -> float:
        """Codes of about unit size keep the chain within float32, whatever the data's units."""
        return typical_size(codes)

    def _add(self, layer: Any, rows: Rows, training: Training) -> None:
        below = self._rows_at(rows, len(self.layers_))
        if isinstance(layer, Estimator):
            training.offer_to(layer).fit(replace(below, names=None))
        else:
            view = below.numeric_view()  # another library's layer needs its rows in memory
            layer.fit(dense(view.at_most(max(2**14, 2**25 // view.shape[1]), training.seed).matrix()))
        self.layers_.append(layer)
        self.scales_.append(1.0)
        codes = dense(self._codes_at(rows.sample(256, 0).matrix().astype(float), len(self.layers_)))
        self.scales_[-1] = self._scale_of(codes)

    def _rows_at(self, rows: Rows, depth: int) -> Rows:
        """The rows as the first `depth` layers encode them."""
        if not depth:
            return rows
        codes = rows.mapped(lambda values: dense(self._codes_at(values.astype(rows.dtype), depth)))
        if rows.source.in_memory and sizing.pays_to_prepare(codes.shape, None):
            return Rows.of(codes.apply(lambda block: block.values, threads=False), workers=rows.workers)
        return codes

    def _first_of_top_run(self) -> int:
        """The index from which every layer is a trained network."""
        fixed = [at for at, layer in enumerate(self.layers_) if not getattr(layer, "uses_network_", False)]
        return max(fixed, default=-1) + 1

    def _tune_top(self, rows: Rows, training: Training, share: float) -> None:
        first = self._first_of_top_run()
        layers = self.layers_[first:]
        if not self.fine_tune or len(layers) < 2:
            return
        below = replace(self._rows_at(rows, first), layout=layers[0].layout_)
        rest, held = sizing.validation_split(below, len(layers[0].mean_), training.seed)
        material = Material(rest, held, layers[0]._inputs, layers[0].linear_.has_gaps, training.seed)
        with torch.inference_mode(False), torch.enable_grad():
            chain = Chain(layers, self.scales_[first:])
            examples = below.sample(256, 0).numeric_view().matrix().astype(below.dtype)
            chain.standardise(torch.from_numpy(layers[0]._inputs(examples)).float())
            pace = self._tuning_pace(chain, rest.shape[0], len(layers[0].mean_))
            task = partial(JointReconstruction, chain, material)
            self.history_ = training.part(share).run(chain, pace, rest, task)[0]
        chain.hand_back(layers)

    def _tuning_pace(self, chain: Chain, n_rows: int, n_columns: int) -> sizing.Pace:
        return sizing.chain_pace(chain, n_rows, n_columns)

    def _codes_at(self, values: Matrix, depth: int) -> Matrix:
        dtype = values.dtype
        for layer, scale in zip(self.layers_[:depth], self.scales_, strict=False):
            is_first = layer is self.layers_[0]
            if isinstance(layer, Estimator):
                values = layer._encode(values if is_first else dense(values))
            else:
                values = dense(self.layout_.numeric_view(values) if is_first else values)
                values = layer.transform(values)
                values = values if sparse.issparse(values) else np.asarray(values)
            values = (values / scale).astype(dtype, copy=False)
            if not is_finite(values):  # the next layer would take it for a missing cell
                break
        return values

    def _encode(self, values: Matrix) -> Any:
        return self._codes_at(values, len(self.layers_))

    def _decode(self, codes: Array) -> Array:
        dtype = codes.dtype
        for layer, scale in zip(reversed(self.layers_), reversed(self.scales_), strict=True):
            if not hasattr(layer, "inverse_transform"):
                raise InputError(
                    f"The layer {type(layer).__name__} has no inverse_transform, so cannot decode."
                )
            decode = layer._decode if isinstance(layer, Estimator) else layer.inverse_transform
            codes = dense(decode(dense(codes) * scale)).astype(dtype, copy=False)
        return codes

    def layer_codes(self, X: Any, layer: int) -> Array:
        """Each row's code at this layer, counting from 0 at the bottom or from -1 at the top."""
        rows, count = self._later_rows(X), len(self.layers_)
        if not is_whole(layer) or not -count <= layer < count:
            raise InputError(f"layer must be a whole number from {-count} to {count - 1}, not {layer!r}.")
        encode = partial(self._codes_at, depth=layer % count + 1)
        return self._apply(rows, lambda block: self._checked_codes(rows, block, encode))

    @property
    def filters_(self) -> Array:
        """Those of the first layer."""
        self._require_fitted()
        return np.asarray(
            getattr(self.layers_[0], "filters_" if _is_network(self.layers_[0]) else "components_")
        )

    @property
    def is_linear(self) -> bool:
        return False

    @property
    def _has_sparse_codes(self) -> bool:  # type: ignore[override]
        return getattr(self.layers_[-1], "_has_sparse_codes", False)

    def _rows_per_block(self) -> int:
        ours = [layer._rows_per_block() for layer in self.layers_ if isinstance(layer, Estimator)]
        return min(ours, default=super()._rows_per_block())

    def _saved_state(self) -> dict[str, Any]:
        for layer in getattr(self, "layers_", ()):
            if not isinstance(layer, Estimator):
                raise InputError(
                    f"A model file cannot hold the layer {type(layer).__name__}, "
                    "which is not lowdim's. Use pickle."
                )
        return super()._saved_state()


def tunable_layers(estimator: Any) -> tuple[list[Any], list[float], Callable[[Matrix], Array]]:
    """The networks at the top of any estimator, their scales, and what turns rows into their inputs."""
    if isinstance(estimator, Stack):
        first = estimator._first_of_top_run()
        layers, scales = estimator.layers_[first:], estimator.scales_[first:]
    else:
        first, layers, scales = 0, [estimator] * getattr(estimator, "uses_network_", False), [1.0]

    def inputs_of(values: Matrix) -> Array:
        below = dense(estimator._codes_at(values, first)) if first else values
        return np.asarray(layers[0]._inputs(layers[0].layout_.numeric_view(below)))

    return layers, scales, inputs_of


def _is_network(layer: Any) -> bool:
    return isinstance(layer, Autoencoder)
