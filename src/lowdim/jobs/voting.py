"""Classifying by votes: labels spread over the codes, and logistic regression on the labelled rows.

The votes are log-probabilities, and are added with weights that cross-validation chooses. So where the
unlabelled rows say nothing about the classes, the spread labels are given no say.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize

from lowdim.core.model_file import Saveable
from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.core.splitting import assign_folds
from lowdim.core.threads import for_each, own_threads
from lowdim.core.types import Array
from lowdim.jobs.labels import UNLABELLED, Labels
from lowdim.jobs.regression import Regression
from lowdim.jobs.spreading import Graph, spread

_ALPHAS = (0.9, 0.99)
_N_FOLDS = 10
_MOST_GRAPH_ROWS = 100_000
_MASSES_AT_ONCE = 2**19
_FLOOR = 1e-3  # on a spread label's probability, shared among the classes


@dataclass(frozen=True)
class Voters(Saveable):
    graph: Graph
    masses: Array  # (alphas, graph rows, classes): what reaches each row, per label of each class
    regression: Regression
    log_prior: Array
    weights: Array

    @classmethod
    def fit(
        cls, rows: Rows, labels: Labels, groups: Array, estimator: Any, n_neighbors: int, seed: int
    ) -> tuple[Self, Array]:
        """Also says, for labelled rows, whether each was classified rightly without its own label."""
        generator, n_classes = np.random.default_rng(seed), len(labels.classes)
        # The labelled rows come first, if the graph cannot hold all.
        order = np.lexsort((generator.random(rows.shape[0]), labels.ids == UNLABELLED))
        kept = np.sort(order[: min(_MOST_GRAPH_ROWS, 2**25 // n_classes)])
        known = np.flatnonzero(labels.ids[kept] != UNLABELLED)
        targets = labels.ids[kept][known]
        # Folds that each mirrored the classes' shares would flatter a guess at the commonest class.
        folds = assign_folds(groups[kept][known], _N_FOLDS, generator)

        chosen = rows if len(kept) == rows.shape[0] else rows.take(kept)
        graph = Graph.of(dense(estimator._codes(chosen)), n_neighbors)
        with own_threads():
            masses, spread_votes = _spread_labels(graph, known, targets, folds, n_classes)
            regression, linear_votes = Regression.fit(rows, kept[known], targets, folds, n_classes, seed)
        log_prior, others = (
            _as_votes(np.bincount(targets, minlength=n_classes) + 1),
            _other_counts(targets, folds, n_classes),
        )
        votes = _with_prior(spread_votes, linear_votes, _as_votes(others + 1))
        # Every voter is bound to miss a class's only label, which says nothing of their worth.
        is_fair = others[np.arange(len(known)), targets] > 0
        is_right = np.empty(len(known), bool)
        for fold in np.unique(folds):
            is_own = folds == fold
            weights = _pool(votes[:, is_fair & ~is_own], targets[is_fair & ~is_own])
            is_right[is_own] = np.tensordot(weights, votes[:, is_own], 1).argmax(axis=1) == targets[is_own]
        voters = cls(graph, masses, regression, log_prior, _pool(votes[:, is_fair], targets[is_fair]))
        return voters, is_right if is_fair.any() else is_right[:0]

    def logits(self, rows: Rows, estimator: Any) -> Array:
        links = self.graph.links_to(dense(estimator._codes(rows)))
        spread_votes = np.stack([_as_votes(links @ masses) for masses in self.masses])
        linear_votes = rows.apply(
            lambda block: self.regression.votes(estimator.layout_.numeric_view(block.values)).swapaxes(0, 1)
        ).swapaxes(0, 1)
        return np.tensordot(self.weights, _with_prior(spread_votes, linear_votes, self.log_prior), 1)


def _with_prior(spread_votes: Array, linear_votes: Array, log_prior: Array) -> Array:
    """Each voter takes the classes to be equally common, so that their chance counts weigh only once."""
    return np.concatenate([spread_votes, linear_votes, np.broadcast_to(log_prior, spread_votes[:1].shape)])


def _other_counts(targets: Array, folds: Array, n_classes: int) -> Array:
    """For each labelled row, how many labels of each class lie outside its fold."""
    counts = np.zeros((_N_FOLDS, n_classes))
    np.add.at(counts, (folds, targets), 1)
    return np.asarray(counts.sum(axis=0) - counts[folds])


def _as_votes(masses: Array) -> Array:
    shares = masses.astype(np.float64) + 1e-9
    return np.asarray(np.log(shares / shares.sum(axis=-1, keepdims=True) + _FLOOR / masses.shape[-1]))


def _spread_labels(
    graph: Graph, known: Array, targets: Array, folds: Array, n_classes: int
) -> tuple[Array, Array]:
    """The masses from all labels, and each labelled row's votes from the other folds.

    Spreading is linear, so the labels of each class in each fold are spread apart and added up.
    """
    links = graph.own_links()
    pairs, columns = np.unique(targets * _N_FOLDS + folds, return_inverse=True)
    masses = np.zeros((len(_ALPHAS), len(graph.points), n_classes), np.float32)
    from_others, known_links = np.zeros((len(_ALPHAS), len(known), n_classes)), links[known]
    step = max(16, _MASSES_AT_ONCE // len(graph.points))
    tasks = list(product(range(len(_ALPHAS)), range(0, len(pairs), step)))

    def reach(task: tuple[int, int]) -> tuple[int, Array, Array]:
        at, start = task
        sources = np.zeros((len(graph.points), len(own := pairs[start : start + step])), np.float32)
        sources[known] = columns[:, None] == start + np.arange(len(own))
        return at, own, spread(links, sources, _ALPHAS[at])

    def add(result: tuple[int, Array, Array]) -> None:
        at, own, reached = result
        classes, starts = np.unique(own // _N_FOLDS, return_index=True)
        masses[at][:, classes] += np.add.reduceat(reached, starts, axis=1)
        heard = (known_links @ reached) * (folds[:, None] != own % _N_FOLDS)
        from_others[at][:, classes] += np.add.reduceat(heard, starts, axis=1)

    for_each(reach, tasks, len(tasks), add)
    masses /= np.bincount(targets, minlength=n_classes).clip(1)
    return masses, _as_votes(from_others / _other_counts(targets, folds, n_classes).clip(1))


def _pool(votes: Array, targets: Array) -> Array:
    """The weights, none negative, under which the votes best predict the labels."""
    usual = np.full(len(votes), 0.5)
    if not len(targets):
        return usual
    own, flat = votes[:, np.arange(len(targets)), targets].sum(axis=1), votes.reshape(len(votes), -1)

    def loss_and_gradient(weights: Array) -> tuple[float, Array]:
        logits, gaps = (weights @ flat).reshape(votes.shape[1:]), weights - usual
        chances = np.exp(logits - (peaks := logits.max(axis=1, keepdims=True)))
        totals = chances.sum(axis=1, keepdims=True)
        loss = np.sum(np.log(totals) + peaks) - weights @ own + gaps @ gaps / 2
        return loss, flat @ (chances / totals).ravel() - own + gaps

    return np.asarray(minimize(loss_and_gradient, usual, jac=True, bounds=[(0, None)] * len(usual)).x)
