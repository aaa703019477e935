"""The masked autoencoder's side for token sequences."""

from typing import Any

import numpy as np
import torch

from lowdim.core.errors import InputError
from lowdim.core.estimator import Estimator, derived
from lowdim.core.layout import PADDING, ColumnGroup, Layout
from lowdim.core.rows import Rows
from lowdim.core.settings import check_count, generator_for
from lowdim.core.splitting import split_validation_rows
from lowdim.core.types import Array
from lowdim.neural.base import weights_of, with_weights
from lowdim.neural.masked import documents as reading
from lowdim.neural.masked.documents import Documents
from lowdim.neural.masked.settings import MaskedSettings
from lowdim.neural.masked.token_network import TokenNetwork
from lowdim.neural.masked.token_training import default_widths, train_on_stream, train_on_tokens
from lowdim.neural.parts.networks import seeded
from lowdim.neural.settings import widths_of
from lowdim.neural.training.fitting import Training

_PRIOR_COUNT = 0.5
_SAMPLED_CELLS = 2**19
_TOKENS_FOR_AXES = 100_000
_TOKENS_FOR_AXES_PER_SECOND = 2500  # of max_time: about a twentieth of it
_DOCUMENTS_AT_ONCE = 8192


class TokenModel(Estimator, MaskedSettings):
    weights_: dict[str, Array]

    def _fit_tokens(self, rows: Rows, training: Training) -> None:
        size = self.vocabulary_size or rows.layout.groups[0].levels
        limit, stream, known = size or reading.LARGEST_VOCABULARY, None, rows
        if reading.is_streamed(rows):  # a sample gives the sizes, the validation and the axes
            counts = reading.token_counts(rows, limit)
            n_known = max(16, _SAMPLED_CELLS // rows.shape[1])
            stream, known = split_validation_rows(
                rows, lambda n_rows: min(n_known, n_rows // 10), training.seed
            )
        windows = Documents.read(known, limit).windows(self.window)
        if not len(windows):
            raise InputError("There are no tokens to learn from: every row is empty.")
        counts = np.bincount(windows.ids) if stream is None else counts
        n_tokens, counts = int(counts.sum()), np.pad(counts, (0, max(0, size - len(counts)))) + _PRIOR_COUNT
        self.layout_ = Layout((ColumnGroup("token", rows.shape[1], len(counts)),))
        self.mean_, self.network_, self.window_ = counts / counts.sum(), self.network, self.window
        default = default_widths(self.network, n_tokens, self.n_components)
        self.hidden_ = widths_of(self.hidden) or default
        self.n_components_ = self.n_components or max(self.hidden_)
        if self.n_components_ > (most := len(self.hidden_) * max(self.hidden_)):
            raise InputError(
                f"hidden={self.hidden!r} gives at most {most} components, not {self.n_components_}. "
                "Use wider layers, or leave hidden=None."
            )
        with seeded(training.seed):
            network = TokenNetwork(self.network_, self.hidden_, self.mean_)
        learning = network, windows, self.mask_rate, training.part(0.95)
        self.history_ = (
            train_on_tokens(*learning, rows.workers)
            if stream is None
            else train_on_stream(*learning, stream, n_tokens / rows.shape[0], self.window)
        )
        self.weights_ = weights_of(network)
        self.centre_, self.axes_ = rows.workers.decide(self._principal_axes(windows, training))

    def _principal_axes(self, windows: Documents, training: Training) -> tuple[Array, Array]:
        """Of a sample's pooled states. Unlike `PCA`, it has an axis for every code, however few the rows."""
        n_tokens = min(_TOKENS_FOR_AXES, _TOKENS_FOR_AXES_PER_SECOND * training.rough_time)
        count = max(int(n_tokens / windows.lengths.mean()), self.n_components_)
        sample = windows.only(np.sort(generator_for(training.seed).permutation(len(windows))[:count]))
        states = self._token_network.pooled(sample, self.window_).astype(np.float64)
        centre = states.mean(axis=0)
        axes = np.linalg.eigh((states - centre).T @ (states - centre))[1]
        return centre, axes.T[::-1][: self.n_components_].copy()

    @derived
    def _token_network(self) -> TokenNetwork:
        with seeded(0):
            network = TokenNetwork(self.network_, self.hidden_, self.mean_)
        return with_weights(network, self.weights_)

    def _documents(self, X: Any) -> Documents:
        self._require_fitted()
        if not self.layout_.is_tokens:
            raise InputError("This is for models of tokens, and this one was fitted on images or numbers.")
        reading.refuse_strings(X)
        return Documents.read(reading.as_token_rows(X), len(self.mean_))

    def _embeddings(self, X: Any) -> Array:
        documents = self._documents(X)
        codes = np.zeros((len(documents), self.n_components_), np.float32)
        filled = documents.lengths.nonzero()[0]
        for start in range(0, len(filled), _DOCUMENTS_AT_ONCE):
            chosen = filled[start : start + _DOCUMENTS_AT_ONCE]
            states = self._token_network.pooled(documents.only(chosen), self.window_)
            codes[chosen] = (torch.from_numpy(states - self.centre_) @ torch.tensor(self.axes_).T).numpy()
        return codes

    def masked_losses(self, X: Any) -> Array:
        """Three columns for each row of ids, of which a fixed 15% are replaced by the mask.

        They are the nats lost at those positions, the unigram model's nats there, and their count.
        """
        documents = self._documents(X)
        totals = np.zeros((len(documents), 3))
        windows, hidden = documents.windows(self.window_), documents.scoring_mask()
        for places, nats in self._token_network.losses(windows, hidden):
            figures = np.column_stack([nats, -np.log(self.mean_[documents.ids[places]]), np.ones(len(nats))])
            np.add.at(totals, documents.owners(places), figures)
        return totals

    def candidates(self, X: Any, hidden: Any, n: int = 5) -> tuple[Array, Array]:
        """The `n` likeliest ids for each hidden position, in reading order, and their probabilities."""
        documents = self._documents(X)
        return self._likeliest(documents, _marks(hidden, documents), check_count("n", n))

    def _likeliest(self, documents: Documents, marks: Array, count: int) -> tuple[Array, Array]:
        if count > len(self.mean_):
            raise InputError(f"n={count} is more than the {len(self.mean_):,} tokens of the vocabulary.")
        asked = marks.nonzero()[0]
        ids, chances = np.empty((len(asked), count), np.int64), np.empty((len(asked), count), np.float32)
        for places, guesses in self._token_network.predictions(documents.windows(self.window_), marks):
            best, at = guesses.topk(count), np.searchsorted(asked, places)
            ids[at], chances[at] = best.indices.numpy(), best.values.exp().numpy()
        return ids, chances

    def _filled_tokens(self, X: Any, hidden: Any) -> Array | list[list[int]]:
        documents = self._documents(X)
        marks, ids = _marks(hidden, documents), documents.ids.astype(np.int64)
        ids[marks] = self._likeliest(documents, marks, 1)[0][:, 0]
        if reading.is_listed(X):
            return [row.tolist() for row in np.split(ids, documents.starts[1:])]
        filled = np.full(reading.as_token_rows(X).shape, PADDING)
        filled[np.arange(filled.shape[1]) < documents.lengths[:, None]] = ids
        return filled


def _marks(hidden: Any, documents: Documents) -> Array:
    """A user's marks, as one array that runs beside the documents' ids."""
    rows = [np.asarray(row) for row in hidden] if np.iterable(hidden) else []
    is_fitting = len(rows) == len(documents) and all(
        row.ndim == 1 and len(row) >= length and (row.dtype == bool or not len(row))
        for row, length in zip(rows, documents.lengths, strict=True)
    )
    if not is_fitting:
        raise InputError("hidden must hold True or False for each id, in the same shape as the ids.")
    for index, (row, length) in enumerate(zip(rows, documents.lengths, strict=True)):
        if row[length:].any():
            raise InputError(f"hidden marks padding in row {index} (counting from 0). Put any real id there.")
    return np.concatenate([row[:length] for row, length in zip(rows, documents.lengths, strict=True)]) > 0
