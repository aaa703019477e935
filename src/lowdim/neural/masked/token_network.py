"""A masked language model: -log p(token | the tokens that are not hidden) (Devlin et al. 2019).

The mean state of a row must also predict the row's hidden tokens, as a bag of words (Chen 2017).
Without that, the mean says little of what a document is about until very late in training.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lowdim.core.layout import PADDING
from lowdim.core.types import Array
from lowdim.neural.masked.documents import Documents
from lowdim.neural.masked.layers import Attention, Layer, Recurrence, marked_first, normalised
from lowdim.neural.parts.networks import rounding

_TOKENS_AT_ONCE = 2048
_EMBEDDING_SPREAD = 0.05
_COMMON = 1e-3


class Guesses(NamedTuple):
    positions: Tensor
    logits: Tensor  # for each position, and last, for any hidden token given only the row's mean state


class TokenNetwork(nn.Module):
    """Its logits are added to the unigram model's, and come from the embeddings that it reads."""

    log_frequencies: Tensor

    def __init__(self, kind: str, hidden: Sequence[int], frequencies: Array) -> None:
        super().__init__()
        self.mixed_precision, self.width = False, max(hidden)
        width, self._mask_id = self.width, len(frequencies)
        self.embeddings = nn.Parameter(_EMBEDDING_SPREAD * torch.randn(len(frequencies) + 1, width))
        # Layers are slow to find a token's neighbours, so each token starts with a share of them.
        self.neighbours = nn.Parameter(0.5 * torch.randn(2, width))
        mixers = (
            Recurrence(width, inner) if kind == "lstm" else Attention(width, inner, is_ordered=True)
            for inner in hidden
        )
        self.layers = nn.ModuleList(Layer(mixer, width, n) for mixer, n in zip(mixers, hidden, strict=True))
        self.head = nn.Linear(width, width, bias=False)
        self.topic_head = nn.Linear(width, width, bias=False)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.topic_head.weight)
        self.register_buffer("log_frequencies", torch.tensor(np.log(frequencies)).float(), persistent=False)

    def _embedded(self, ids: Tensor) -> Tensor:
        states = functional.embedding(ids.clamp(min=0), self.embeddings)
        states = normalised(states.bfloat16() if self.mixed_precision and self.training else states)
        around = functional.pad(states * (ids != PADDING)[..., None], (0, 0, 1, 1))
        before, after = self.neighbours.to(states)
        return states.addcmul(around[:, :-2], before).addcmul(around[:, 2:], after)

    def _summed(self, states: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        """A weighted sum over each row, and its weight. Common tokens count for less (Arora et al. 2017)."""
        weights = _COMMON / (_COMMON + self.log_frequencies[ids].exp()) * (ids != PADDING)
        return (weights[:, None] @ normalised(states))[:, 0], weights.sum(dim=1)

    def forward(self, ids: Tensor, hidden: Tensor, least: int = 1) -> Guesses:
        """Guesses at each row's hidden positions, and at others to make up `least`."""
        positions, is_present = marked_first(hidden, least), ids != PADDING
        with rounding(ids.device, self.mixed_precision and self.training):
            states = self._embedded(ids.masked_fill(hidden, self._mask_id))
            for layer in self.layers[:-1]:
                states = layer(states, is_present)
            topics = self.topic_head(normalised(self._summed(states, ids.masked_fill(hidden, PADDING))[0]))
            outputs = self.head(normalised(self.layers[-1](states, is_present, positions)))
            outputs = torch.cat([outputs, topics[:, None]], dim=1)
            return Guesses(positions, functional.linear(outputs, self.embeddings[:-1], self.log_frequencies))

    def _tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(values).to(self.embeddings.device)

    def predictions(self, windows: Documents, hidden: Array) -> Iterator[tuple[Array, Tensor]]:
        """Batch by batch, hidden places in the documents' ids, and the log-probabilities there."""
        for batch in windows.by_length(min(_TOKENS_AT_ONCE, 2**25 // self._mask_id)):
            marks = batch.matrix(hidden, False)
            if (asked := marks.any(axis=1)).any():
                ids, is_hidden = (
                    self._tensor(batch.matrix(batch.ids, PADDING)[asked]),
                    self._tensor(marks[asked]),
                )
                positions, logits = self(ids, is_hidden)
                rows, columns = marks.nonzero()
                logits = logits[is_hidden.gather(1, positions).nonzero(as_tuple=True)]
                yield batch.starts[rows] + columns, logits.log_softmax(dim=1)

    def losses(self, windows: Documents, hidden: Array) -> Iterator[tuple[Array, Array]]:
        """Batch by batch, hidden places and the nats lost at each."""
        for places, guesses in self.predictions(windows, hidden):
            truth = self._tensor(windows.ids[places]).long()
            yield places, functional.nll_loss(guesses, truth, reduction="none").cpu().numpy()

    def pooled(self, documents: Documents, window: int) -> Array:
        """The mean over each document's tokens of every layer's states, side by side."""
        sums = np.zeros((len(documents), len(self.layers) * self.width), np.float32)
        totals = np.zeros(len(documents), np.float32)
        for batch in documents.windows(window).by_length(_TOKENS_AT_ONCE):
            ids = self._tensor(batch.matrix(batch.ids, PADDING))
            states, is_present, parts = self._embedded(ids), ids != PADDING, []
            for layer in self.layers:
                states = layer(states, is_present)
                part, weights = self._summed(states, ids)
                parts.append(part)
            owners = documents.owners(batch.starts)
            np.add.at(sums, owners, torch.cat(parts, dim=1).cpu().numpy())
            np.add.at(totals, owners, weights.cpu().numpy())
        return sums / np.maximum(totals, 1e-30)[:, None]
