"""The masked autoencoder's side for images and rows of numbers."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lowdim.core.errors import InputError
from lowdim.core.inputs import as_array
from lowdim.core.rows import Block, Rows
from lowdim.core.settings import generator_for
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.neural.base import NetworkEstimator, refuse_one_row, weights_of, with_weights
from lowdim.neural.linear_start import LinearStart
from lowdim.neural.masked import patch_training
from lowdim.neural.masked.patch_network import PatchNetwork
from lowdim.neural.masked.patches import Patches
from lowdim.neural.masked.settings import MaskedSettings
from lowdim.neural.masked.settling import Settler
from lowdim.neural.parts.columns import Columns
from lowdim.neural.parts.networks import seeded
from lowdim.neural.settings import widths_of, with_image_shape
from lowdim.neural.training.fitting import Training
from lowdim.neural.training.sizing import validation_split

_NETWORK_SHARE = 0.95  # of the time
_CELLS_FOR_SETTLING, _CELLS_FOR_SETTLING_PER_SECOND = 2**23, 2**19


class PatchModel(NetworkEstimator[PatchNetwork], MaskedSettings):
    weights_: dict[str, Array]

    def _fit_patches(self, rows: Rows, training: Training) -> None:
        if not rows.layout.is_numeric:
            raise InputError(
                "A masked autoencoder takes text, images or numbers, but not categories or a count matrix. "
                "For those, use the denoising autoencoder or the VAE."
            )
        refuse_one_row(self, rows)
        rows = with_image_shape(rows, self.image_shape, self.network)
        self.layout_ = rows.layout
        self.patch_size_ = Patches(rows.shape[1], rows.layout.picture, self.patch_size).size
        self.linear_ = start = LinearStart.fit(rows, self.n_components, training, is_read=True).trimmed()
        self.mean_, self.n_components_ = start.pca.mean_, start.n_codes
        rest, held = validation_split(rows, rows.shape[1], training.seed)
        self.columns_ = Columns.of(rows, held, start.pca, start.pca.var_.sum())
        self.hidden_ = widths_of(self.hidden) or patch_training.default_widths(*rows.shape)
        self.summary_width_ = patch_training.summary_width(rows.shape[0], start.n_codes)
        network = self._untrained(training.seed)
        learning = training.part(_NETWORK_SHARE)
        self.history_ = patch_training.train_on_patches(network, rest, held, self.mask_rate, learning)
        self.weights_ = weights_of(network)
        self.settling_ = rows.workers.decide(self._settling(rest, held, training))

    def _settling(self, rows: Rows, held: Rows, training: Training) -> dict[str, Any]:
        cells = min(_CELLS_FOR_SETTLING, _CELLS_FOR_SETTLING_PER_SECOND * training.rough_time)
        count, generator = max(64, int(cells / rows.shape[1])), generator_for(training.seed)
        known = dense(rows.sample(count, training.seed).matrix()).astype(rows.dtype)
        checked = dense(held.sample(min(count // 8, 256), 0).matrix()).astype(rows.dtype)
        parts, patches = np.array_split(checked, min(len(checked), 32)), self._network_for(known).patches
        hidden = np.concatenate([patches.hide_freely(len(part), generator) for part in parts])

        def guess(values: Array) -> Array:
            return self._apply(Rows.of(values), lambda block: self._guessed(block.values))

        settler = Settler.fit(self.columns_, known, checked, hidden, guess)
        return settler.settings() if settler else {}

    def _untrained(self, seed: int) -> PatchNetwork:
        patches = Patches(len(self.mean_), self.layout_.picture, self.patch_size_)
        with seeded(seed):
            return PatchNetwork(patches, self.hidden_, self.summary_width_, self.linear_, self.columns_)

    def _assembled(self, dtype: torch.dtype) -> PatchNetwork:
        return with_weights(self._untrained(0).to(dtype), self.weights_)

    def _rows_per_block(self) -> int:
        n_patches = len(self.weights_["positions"])
        return patch_training.rows_at_once(len(self.mean_), n_patches)

    def _guesses_and_codes(self, values: Matrix) -> tuple[Tensor, Tensor]:
        network = self._network_for(values)
        return network(torch.from_numpy(network.likelihood.targets(dense(values))))  # type: ignore[no-any-return]

    def _encode(self, values: Matrix) -> Array:
        codes = self._guesses_and_codes(values)[1].numpy()
        return np.asarray(codes * self._network_for(values).code_units.astype(codes.dtype))

    def _decode(self, codes: Array) -> Array:
        network = self._network_for(codes)
        outputs = network.decode(torch.from_numpy(codes / network.code_units.astype(codes.dtype)))
        return network.likelihood.expected(outputs).numpy()

    def _guessed(self, values: Array) -> Array:
        guesses, codes = self._guesses_and_codes(values)
        if not codes.isfinite().all():  # the caller then names the infinite cell
            return np.full_like(values, np.nan)
        expected = self._network_for(values).likelihood.expected(guesses).numpy()
        return np.where(np.isnan(values), expected, values)

    def _filled_cells(self, X: Any, hidden: Any) -> Array:
        rows = self._later_rows(X)
        shape = tuple(X.shape) if getattr(X, "ndim", 0) > 2 else rows.shape
        marks = np.asarray(False if hidden is None else as_array(hidden))
        if marks.dtype != bool or marks.shape not in ((), shape, shape[1:]):
            raise InputError(
                f"hidden must hold True or False in the shape {shape}, or {shape[1:]} for all rows alike, "
                f"not {marks.dtype} in the shape {marks.shape}."
            )

        def fill(values: Matrix) -> Array:
            guessed, settling = self._guessed(values), getattr(self, "settling_", None)  # older files lack it
            return Settler(self.columns_, **settling)(guessed, np.isnan(values)) if settling else guessed

        def fill_block(block: Block) -> Array:
            values = dense(block.values).astype(rows.dtype)
            values[np.broadcast_to(marks, shape)[block.span].reshape(values.shape)] = np.nan
            return self._checked_codes(rows, block._replace(values=values), fill)

        return self._apply(rows, fill_block).reshape(shape)
