"""Residual layers with the norm first: self-attention or a bidirectional LSTM, then a feed-forward network.

Vaswani et al. 2017; Schuster and Paliwal 1997. Positions enter attention as a penalty on distance
(Press et al. 2022).
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_UNSEEN = -1e4  # finite, so that a row with nothing to look at gives no NaN
_LARGEST_PENALTY = 30  # larger ones would give denormal weights, which are slow
_HEAD_WIDTH = 32
_EXPANSION = 2


def normalised(states: Tensor) -> Tensor:
    return functional.layer_norm(states, states.shape[-1:])


def picked(states: Tensor, positions: Tensor | None) -> Tensor:
    """(rows, length, width) states at each row's own positions, or all of them."""
    if positions is None:
        return states
    places = positions + states.shape[1] * torch.arange(len(states), device=states.device)[:, None]
    return states.flatten(0, 1).index_select(0, places.flatten()).view(*positions.shape, -1)


def marked_first(marks: Tensor, least: int = 1) -> Tensor:
    """Each row's marked positions in order, and then others up to the count of the fullest row."""
    return (~marks).argsort(dim=1, stable=True)[:, : max(least, int(marks.sum(dim=1).max()))]


class Attention(nn.Module):
    def __init__(self, width: int, inner: int, is_ordered: bool) -> None:
        super().__init__()
        self._n_heads, self._is_ordered = max(2, 2 * (inner // (2 * _HEAD_WIDTH))), is_ordered
        inner = -(-inner // self._n_heads) * self._n_heads
        self.query = nn.Linear(width, inner, bias=False)
        self.key = nn.Linear(width, inner, bias=False)
        self.value = nn.Linear(width, inner, bias=False)
        self.output = nn.Linear(inner, width, bias=False)

    def forward(self, states: Tensor, is_present: Tensor, positions: Tensor | None) -> Tensor:
        queries, keys, values = (
            part.unflatten(2, (self._n_heads, -1)).transpose(1, 2)
            for part in (self.query(picked(states, positions)), self.key(states), self.value(states))
        )
        bias = torch.where(is_present, 0, _UNSEEN).to(queries)[:, None, None]
        if self._is_ordered:
            penalties = self._penalties(states.shape[1], queries)
            bias = bias + (penalties if positions is None else penalties[:, positions].transpose(0, 1))
        if queries.is_cuda:
            mixed = functional.scaled_dot_product_attention(queries, keys, values, bias)
        else:  # on short rows, the fused kernel's backward pass is several times slower than this
            mixed = bias.add(queries @ keys.mT, alpha=queries.shape[-1] ** -0.5).softmax(dim=-1) @ values
        return self.output(mixed.transpose(1, 2).flatten(2))  # type: ignore[no-any-return]

    def _penalties(self, length: int, like: Tensor) -> Tensor:
        """Pairs of heads, from short-sighted to far-sighted. One of each leans back, and the other ahead."""
        positions, heads = torch.arange(length), torch.arange(self._n_heads)[:, None, None]
        offsets = (positions - positions[:, None]) * (1 - 2 * (heads % 2))
        slopes = 64.0 ** -(heads // 2 / max(1, self._n_heads // 2 - 1))
        penalties = slopes * torch.where(offsets > 0, offsets - 1, 2 - 2 * offsets)
        return -penalties.clamp(max=_LARGEST_PENALTY).to(like)


class Recurrence(nn.Module):
    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.forwards = nn.LSTM(width, inner, batch_first=True)
        self.backwards = nn.LSTM(width, inner, batch_first=True)
        self.output = nn.Linear(2 * inner, width, bias=False)

    def forward(self, states: Tensor, is_present: Tensor, positions: Tensor | None) -> Tensor:
        # Each row is mirrored within its own length, because torch's packed sequences miss the fused kernel.
        length = states.shape[1]
        mirror = (is_present.sum(dim=1, keepdim=True) - 1 - torch.arange(length).to(states.device)) % length
        ahead = picked(self.forwards(states)[0], positions)
        behind = self.backwards(picked(states, mirror))[0]
        behind = picked(behind, mirror if positions is None else mirror.gather(1, positions))
        return self.output(torch.cat([ahead, behind], dim=2))  # type: ignore[no-any-return]


class Layer(nn.Module):
    """Given `positions`, it computes its outputs only there."""

    def __init__(self, mixer: Attention | Recurrence, width: int, inner: int) -> None:
        super().__init__()
        self.mixer = mixer
        self.feed_forward = nn.Sequential(
            nn.Linear(width, _EXPANSION * inner, bias=False),
            nn.ReLU(),
            nn.Linear(_EXPANSION * inner, width, bias=False),
        )

    def forward(self, states: Tensor, is_present: Tensor, positions: Tensor | None = None) -> Tensor:
        states = picked(states, positions) + self.mixer(normalised(states), is_present, positions)
        return states + self.feed_forward(normalised(states))  # type: ignore[no-any-return]
