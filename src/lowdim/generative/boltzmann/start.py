"""Where an RBM starts: independent columns, and a hidden unit for each small cluster far from the rest.

Such a cluster needs weights as long as its distance, with a bias that follows their square. Gradient steps
along that ridge are too slow to arrive.
"""

import math

import numpy as np
import torch
from scipy.spatial.distance import cdist

from lowdim.core.types import Array
from lowdim.generative.boltzmann.machine import Machine
from lowdim.generative.boltzmann.units import BINARY, Units

_FEWEST_ROWS = 3
_FAR = 6  # deviations of the noise, beyond twice the usual distance from the middle


def first_noise(states: Array, limits: Array) -> Array:
    """The most that `limits` allow, unless there is a far cluster, which shrinking noise would drag in."""
    points = states / limits[1]
    if not len(_far_clusters(points, 1)[1]):
        return np.asarray(limits[1])
    return np.asarray(states[~_is_far(points)].std(axis=0).clip(*limits))


def first_machine(units: Units, means: Array, points: Array, n_hidden: int, seed: int) -> Machine:
    """`means` are of the visible units. `points` are examples of the Gaussian ones, over their noise."""
    weights = np.random.default_rng(seed).standard_normal((len(means), n_hidden), np.float32)
    weights *= 0.5 / math.sqrt(max(weights.shape))  # just large enough for the units to differ
    shares, of_gaussian = np.full(n_hidden, 0.5, np.float32), weights[: units.n_gaussian]
    offsets, sizes = _far_clusters(points, n_hidden // 4)
    if count := len(sizes):
        # Other units that leaned towards a cluster would upset its mass.
        of_gaussian -= np.linalg.pinv(offsets) @ (offsets @ of_gaussian)
        of_gaussian[:, :count], shares[:count] = offsets.T, sizes / len(points)
    spread, x_mean, y_mean = map(torch.from_numpy, (weights, means, shares))
    y_bias = BINARY.fields_for(y_mean) - x_mean @ spread
    # With the Gaussian units summed out, this leaves each cluster's unit on for its share of the time.
    y_bias[:count] -= torch.from_numpy(np.vecdot(offsets, offsets) * (0.5 - shares[:count]))
    return Machine(spread, units.fields_for(x_mean) - spread @ y_mean, y_bias, x_mean, y_mean, units)


def _is_far(points: Array) -> Array:
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    return np.asarray(distances > 2 * np.median(distances) + _FAR)


def _far_clusters(points: Array, most: int) -> tuple[Array, Array]:
    """Each one's offset from the other points, and its count of them, the largest first."""
    is_far = _is_far(points)
    far = points[is_far] - points[~is_far].mean(axis=0)
    is_beside = cdist(far, far) < np.linalg.norm(far, axis=1, keepdims=True) / 3
    offsets, sizes = np.empty((0, points.shape[1])), np.empty(0)
    while len(sizes) < most and (counts := is_beside.sum(axis=1)).max(initial=0) >= _FEWEST_ROWS:
        members = is_beside[counts.argmax()].copy()
        offset = far[members].mean(axis=0)
        # Two units that point the same way would come on together, and put the mass at their sum.
        if (offsets @ offset < 2).all():
            offsets, sizes = np.vstack([offsets, offset]), np.append(sizes, members.sum())
        is_beside[:, members] = False
    return offsets, sizes
