"""The masked autoencoder: hide parts of each row, and minimise the error of predicting them from the rest.

Devlin et al. 2019 for tokens, and He et al. 2022 for images.
"""

from dataclasses import replace
from typing import Any

import torch

from lowdim.core.errors import InputError
from lowdim.core.layout import ColumnGroup, Layout
from lowdim.core.rows import Rows
from lowdim.core.types import Array
from lowdim.neural.masked.documents import as_token_rows, is_ragged, refuse_strings
from lowdim.neural.masked.patch_model import PatchModel
from lowdim.neural.masked.token_model import TokenModel
from lowdim.neural.training.fitting import Training


class MaskedAutoencoder(TokenModel, PatchModel):
    """Learns by filling in hidden tokens, hidden patches of images, or hidden groups of columns.

    Parameters
    ----------
    n_components : int or None
        The length of the code. None takes the network's width for tokens, and otherwise the length
        that `PCA("auto")` picks.
    hidden : sequence of int, or None
        The width of each layer of the encoder. None chooses them.
    network : "transformer" or "lstm"
        The bidirectional LSTM is for tokens only.
    mask_rate : float or None
        The share that is hidden in training. None is 0.4 of the tokens, or half of the patches.
    vocabulary_size : int or None
        Says that rows are token ids below this, padded at their ends with -1. Lists of whole numbers
        that differ in length are tokens anyway.
    window : int
        The most tokens that the network sees at once. Longer documents are cut into even pieces.
    image_shape : (height, width), (height, width, channels) or None
        Says that flat rows are images.
    patch_size : int or None
        The side of an image's patches, or the number of columns in a group. None chooses it.
    max_epochs, max_time : number or None
        Train for up to this many passes, or seconds. Training ends sooner once it stops gaining.
    batch_size, learning_rate, weight_decay : number or None
        None chooses them. For tokens, a batch is as large as `batch_size` windows of average length.
    random_state, device, verbose
        As for every estimator.

    Attributes
    ----------
    history_ : list of dict
        One record per validation, as for `Autoencoder`. For tokens, validation_error is in nats per hidden
        token. Otherwise it is the share of the variance lost at hidden cells, plus that lost by the code.
    mean_ : array
        The mean row, or each token's frequency.
    hidden_, n_iter_
        The widths, and the number of steps taken.

    Examples
    --------
    >>> runs = [list(range(start, start + length)) for start in range(8) for length in range(3, 9)]
    >>> MaskedAutoencoder(4).fit(runs).fill([[3, 4, 0, 6]], [[False, False, True, False]])
    [[3, 4, 5, 6]]
    """

    def _first_rows(self, X: Any, sample_weight: Any = None) -> Rows:
        refuse_strings(X)
        is_tokens = self.vocabulary_size is not None or is_ragged(X)
        rows = super()._first_rows(as_token_rows(X) if is_tokens else X, sample_weight)
        if is_tokens and not rows.layout.is_tokens:
            return replace(rows, layout=Layout((ColumnGroup("token", rows.shape[1]),)))
        return rows

    def _fit(self, rows: Rows) -> None:
        training = Training.of(self, rows)
        self._check_settings(rows.layout.is_tokens)
        with torch.inference_mode(False), torch.enable_grad():
            (self._fit_tokens if rows.layout.is_tokens else self._fit_patches)(rows, training)
        self.n_iter_ = int(self.history_[-1]["step"])

    @property
    def _is_for_tokens(self) -> bool:
        self._require_fitted()
        return self.layout_.is_tokens

    def _codes(self, X: Any) -> Array:
        return self._embeddings(X) if self._is_for_tokens else super()._codes(X)

    def fill(self, X: Any, hidden: Any = None) -> Any:
        """`X` with a prediction wherever the boolean array `hidden` is true, and in each NaN cell."""
        return self._filled_tokens(X, hidden) if self._is_for_tokens else self._filled_cells(X, hidden)

    def score(self, X: Any, y: object = None) -> float:
        """Minus the nats per hidden token in `masked_losses`, or if not for tokens, `variance_explained`."""
        if not self._is_for_tokens:
            return super().score(X)
        nats, _, count = self.masked_losses(X).sum(axis=0)
        if not count:
            raise InputError("There are no tokens to score: every row is empty.")
        return float(-nats / count)

    def inverse_transform(self, X: Any) -> Array:
        """The row that each code stands for. Not for tokens."""
        self._refuse_tokens()
        return super().inverse_transform(X)

    def reconstruct(self, X: Any) -> Array:
        """Each row, encoded and decoded again. Not for tokens."""
        self._refuse_tokens()
        return super().reconstruct(X)

    def squared_errors(self, X: Any) -> Array:
        """Each row's squared distance from its reconstruction, and from the mean. Not for tokens."""
        self._refuse_tokens()
        return super().squared_errors(X)

    def _refuse_tokens(self) -> None:
        if self._is_for_tokens:
            raise InputError(
                "Tokens cannot be rebuilt from a document's embedding. Use fill to predict hidden tokens, "
                "and score or masked_losses to judge the model."
            )
