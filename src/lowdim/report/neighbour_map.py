"""A flat map that keeps neighbours together: PaCMAP (Wang, Huang, Rudin and Shaposhnik, 2021).

With d = 1 + |y_i - y_j|^2, it minimises the sum of d / (10 + d) over near pairs, d / (10,000 + d) over
middling pairs, and 1 / (1 + d) over far pairs. Middling pairs count only at first, to set the overall shape.
"""

import numpy as np

from lowdim.core.types import Array
from lowdim.solvers.neighbours import nearest

_NEAR, _MIDDLING, _FAR = 10, 5, 20
_STAGE = 60  # steps


def _standard(codes: Array) -> Array:
    centred = codes - codes.mean(axis=0)
    return np.asarray(centred / (np.abs(centred).max() or 1), np.float32)


def near_rows(codes: Array) -> Array:
    """Each row's nearest others, the nearest first."""
    points = _standard(codes)
    return nearest(points, points, max(1, min(_NEAR, len(points) - 1)), "l2", own=np.arange(len(points)))[0]


def _middling_rows(points: Array, generator: np.random.Generator) -> Array:
    """For each row, the second nearest of six drawn at random."""
    drawn = generator.integers(len(points), size=(6, len(points)))
    distances = np.array([np.square(points[others] - points).sum(axis=1) for others in drawn])
    return np.asarray(drawn[distances.argsort(axis=0)[1], np.arange(len(points))])


def neighbour_map(codes: Array, near: Array, start: Array) -> Array:
    """Two coordinates for each row, from its `near_rows` and a first guess at them."""
    n_rows, points, generator = len(start), _standard(codes), np.random.default_rng(0)
    middling = np.column_stack([_middling_rows(points, generator) for _ in range(_MIDDLING)])
    others = np.hstack([near, middling, generator.integers(n_rows, size=(n_rows, _FAR))])
    sizes = [_NEAR, _MIDDLING, _FAR]
    offsets = np.repeat(np.array([10, 10_000, 1], np.float32), sizes)

    places = (0.01 * start / start.std() + 1e-4 * generator.normal(size=start.shape)).T.astype(np.float32)
    mean, square = np.zeros_like(places), np.zeros_like(places)
    for step in range(4 * _STAGE):
        stage, done = divmod(step / _STAGE, 1)
        strengths = (2, 1000 - 997 * done, -1) if stage == 0 else (3, 3, -1) if stage == 1 else (1, 0, -1)
        gaps = places[:, :, None] - places.take(others, axis=1)
        weights = offsets * np.repeat(np.array(strengths, np.float32), sizes)
        gaps *= weights / (1 + offsets + gaps[0] ** 2 + gaps[1] ** 2) ** 2
        gradient = gaps.sum(axis=2) - [np.bincount(others.ravel(), pull.ravel(), n_rows) for pull in gaps]
        mean += 0.1 * (gradient - mean)  # Adam
        square += 0.001 * (gradient**2 - square)
        places -= np.sqrt(1 - 0.999 ** (step + 1)) / (1 - 0.9 ** (step + 1)) * mean / (np.sqrt(square) + 1e-7)
    return np.asarray(places.T)
