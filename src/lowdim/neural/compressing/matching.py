"""The task of giving each row, among codes, the distribution over neighbours that it has among vectors.

It is the objective of stochastic neighbour embedding (Hinton and Roweis 2002), over a few candidates a step.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lowdim.core.types import Array, Matrix
from lowdim.neural.compressing.network import Learner
from lowdim.neural.training.descent import Descent
from lowdim.neural.training.optimiser import AdamW
from lowdim.solvers.neighbours import nearest, share_kept

CANDIDATES_PER_ROW = 4
_N_NEAR = 24
_WARMTH = 0.6  # of the gap between a row's near neighbours and its far ones
_FIRST_SHARPNESS = 0.65
_SHAKE = 0.3  # of the distance to a row's near neighbours


class Matching(Descent):
    """A batch holds row numbers. The validation error is 1 less the recall@10 of held-out rows."""

    def __init__(
        self, learner: Learner, stored: Array, held: Array, metric: str, optimiser: AdamW, seed: int
    ) -> None:
        super().__init__(learner, optimiser, seed)
        self._learner, self._metric = learner, metric
        count = min(_N_NEAR, len(stored) - 1)
        near, scores = nearest(stored, stored, count, metric, own=np.arange(len(stored)))
        gaps = scores[:, count // 6] - scores[:, -1]
        usual = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0
        # Where rows are dense, smaller differences decide. One row's gap is noisy, so it counts half.
        warmths = _WARMTH * np.sqrt(gaps.clip(usual / 100) * usual)
        spacings = np.linalg.norm(stored - stored[near[:, count // 6]], axis=1, keepdims=True)
        shakes = _SHAKE * spacings / (np.sqrt(2 * stored.var(axis=0).sum()) or 1)
        true = nearest(held, stored, min(10, count), metric)[0]
        # In a tuple, which checkpoints pass over: none of it changes.
        self._data: tuple[Any, ...] = (*map(self._tensor, (stored, held, warmths, shakes)), near, true)
        self.n_checked = (len(held) + len(stored)) // CANDIDATES_PER_ROW

    def prepare(self, values: Matrix) -> Array:
        return np.asarray(values)

    @property
    def is_random(self) -> bool:
        return True

    def _scores(self, queries: Tensor, others: Tensor) -> Tensor:
        if self._metric == "cosine":
            queries, others = functional.normalize(queries), functional.normalize(others)
        # What all of a query's scores share says nothing, and would drown the rest in rounding.
        scores = queries @ (others - others.detach().mean(dim=0)).T
        return scores - others.square().sum(dim=1) / 2 if self._metric == "l2" else scores

    def _loss(self, batch: Array, done: float) -> Tensor:
        stored, _, warmths, shakes, near, _ = self._data
        picks = self._generator.integers(near.shape[1], size=(len(batch), CANDIDATES_PER_ROW))
        # Each row's neighbours are the other rows' strangers.
        ids = torch.from_numpy(np.append(batch, np.unique(near[batch, picks]))).to(self._device)
        rows, count = stored[ids], len(batch)
        # Queries that are shaken along the data's own directions stand for the new ones that will come.
        pairs = torch.from_numpy(self._generator.integers(len(stored), size=(2, count))).to(self._device)
        rows[:count] += shakes[ids[:count]] * (stored[pairs[0]] - stored[pairs[1]])
        if self._metric == "cosine":
            rows = functional.normalize(rows)
        is_itself, warmth = ids[:count, None] == ids[count:], warmths[ids[:count], None]
        codes = self._learner(rows)
        true, found = (self._scores(each[:count], each[count:]) / warmth for each in (rows, codes))
        found = found * (_FIRST_SHARPNESS * self._learner.log_sharpness.exp())
        wanted, found = (_lifted(each, is_itself) for each in (true, found))
        return functional.cross_entropy(found, wanted.softmax(dim=1))

    def _validation_error(self) -> float:
        stored, held, *_, true = self._data
        with self._checking():
            queries, others = (self._learner(rows).cpu().numpy() for rows in (held, stored))
            if not np.isfinite(others).all():
                return np.inf
            return 1 - share_kept(true, nearest(queries, others, true.shape[1], self._metric)[0])

    def has_diverged(self, error: float, first_error: float) -> bool:
        return not error < np.inf


def _lifted(scores: Tensor, is_itself: Tensor) -> Tensor:
    """Scores far below the best would give denormal probabilities, which are very slow."""
    scores = scores.masked_fill(is_itself, -1e30)
    return scores.maximum(scores.detach().amax(dim=1, keepdim=True) - 40)
