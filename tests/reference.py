"""Slow, obvious float64 versions of what the fast paths compute."""

import numpy as np
from scipy import sparse


def as_double(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)


def centred(X):
    X = as_double(X)
    X = X - X[0]
    return X - X.mean(axis=0)


def pca(X):
    """Variances and axes, by the SVD of the centred data."""
    _, values, axes = np.linalg.svd(centred(X), full_matrices=False)
    return values**2 / (X.shape[0] - 1), axes


def rotation(size, generator):
    return np.linalg.qr(generator.normal(size=(size, size)))[0]


def with_singular_values(n_rows, n_columns, values, generator):
    left, right = (np.linalg.qr(generator.normal(size=(n, len(values))))[0] for n in (n_rows, n_columns))
    return (left * values) @ right.T


def subspace_gap(first, second):
    """The sine of the largest angle between two row spaces."""
    first, second = (np.linalg.qr(rows.T)[0] for rows in (first, second))
    return np.linalg.norm(first - second @ (second.T @ first), 2)


def curved(n_rows, n_columns=12, seed=0):
    """Rows near a curved surface of two dimensions, which is the same for every seed."""
    factors = np.random.default_rng(seed + 1).uniform(-1, 1, size=(n_rows, 2))
    surface = np.random.default_rng(0)
    waves = np.sin(
        factors @ surface.normal(scale=1.6, size=(2, n_columns)) + surface.uniform(0, 6, n_columns)
    )
    return waves + np.random.default_rng(seed + 2).normal(scale=0.01, size=waves.shape)


def planted_features(n_rows, n_columns, n_features, n_active, seed=0):
    """Rows that are each a sum of a few positive multiples of the unit-length features, and the features."""
    generator = np.random.default_rng(seed)
    features = generator.normal(size=(n_features, n_columns)).astype(np.float32)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    rows = generator.normal(scale=0.02 / np.sqrt(n_columns), size=(n_rows, n_columns)).astype(np.float32)
    for _ in range(n_active):
        rows += features[generator.integers(n_features, size=n_rows)] * generator.uniform(
            0.5, 1.5, (n_rows, 1)
        )
    return rows, features


def share_found(features, atoms):
    return float(((features @ atoms.T).max(axis=1) >= 0.95).mean())


def spiral(turns):
    """The points of a spiral, from 0 at its inner end to 1 at its outer one."""
    angles = 3 + 9 * turns
    return np.column_stack([np.sin(angles), np.cos(angles)]) * angles[:, None] / 12


def towards_spiral(points):
    curve = spiral(np.linspace(0, 1, 4000))
    return curve[((points[:, None] - curve) ** 2).sum(axis=2).argmin(axis=1)] - points


MIXTURE_CENTRES, MIXTURE_DEVIATION = np.array([[-2.0, 0], [2, 1], [0, -2], [0.5, 2.5]]), 0.4


def mixture(n_rows, seed, noise=0.0):
    generator = np.random.default_rng(seed)
    centres = generator.choice(MIXTURE_CENTRES, n_rows)
    return generator.normal(centres, np.hypot(MIXTURE_DEVIATION, noise))


def mixture_score(points, noise):
    """The gradient of the log-density of the mixture with this much noise added."""
    gaps, variance = MIXTURE_CENTRES - points[:, None], MIXTURE_DEVIATION**2 + noise**2
    shares = np.exp(-(gaps**2).sum(axis=2, keepdims=True) / (2 * variance))
    return (shares * gaps).sum(axis=1) / shares.sum(axis=1) / variance


def mean_cosine(first, second):
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return float(np.mean((first * second).sum(axis=1) / lengths))


def sprites(n_rows, seed, side=32):
    """Images of one ellipse, and its x, y, scale and rotation. The proportions are those of dSprites."""
    factors = np.random.default_rng(seed).uniform(size=(n_rows, 4))
    x, y, scale, turn = factors.T[:, :, None, None].astype(np.float32)
    across, down = np.meshgrid(*[(np.arange(side, dtype=np.float32) + 0.5) / side] * 2)
    across, down, angle = across - 0.25 - x / 2, down - 0.25 - y / 2, np.pi * turn
    along, aside = (
        across * np.cos(angle) + down * np.sin(angle),
        down * np.cos(angle) - across * np.sin(angle),
    )
    return (np.hypot(along, 2 * aside) < 0.1 * (1 + scale)).astype(np.float32), factors
