"""The gradient of one unit in its input, by the most exact route that a model allows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lowdim.core.sources import dense
from lowdim.core.types import Array
from lowdim.jobs.units.subject import Subject

Slopes = Callable[[Array], Array]  # from float64 rows to the gradient at each

_MOST_PROBES = 256
_STEP = 3e-3  # of the radius: wide enough for codes that an iterative solver finds


def linear_weights(subject: Subject, unit: int, rows: Array) -> Array | None:
    """The unit's weights, if over these rows it is a linear map along its row of `components_`."""
    components = getattr(subject.estimator, "components_", None)
    if (
        components is None
        or not subject.layout.is_numeric
        or components.shape != (subject.n_units, rows.shape[1])
    ):
        return None
    weights = dense(components[unit : unit + 1])[0].astype(np.float64)
    along, responses = (rows - rows.mean(axis=0)) @ weights, subject.responses(rows)[:, unit]
    responses = responses - responses.mean()
    if not along.any() or not responses.any():
        return None
    gain = float(along @ responses / (along @ along))
    return gain * weights if np.abs(gain * along - responses).max() < 1e-6 * np.abs(responses).max() else None


def exact_slopes(subject: Subject, unit: int) -> Slopes | None:
    estimator: Any = subject.estimator
    if not subject.layout.is_numeric:
        return None
    if hasattr(estimator, "_unit_slopes"):
        return partial(estimator._unit_slopes, unit=unit)
    is_network = getattr(estimator, "uses_network_", False) and hasattr(estimator, "_network_for")
    if is_network and not estimator._double.bottleneck.is_sparse:
        return partial(_autoencoder_slopes, estimator, unit)
    return None


def _autoencoder_slopes(estimator: Any, unit: int, rows: Array) -> Array:
    import torch

    inputs = torch.from_numpy(estimator._inputs(rows)).requires_grad_()
    with torch.enable_grad():
        total = estimator._double.codes(inputs)[:, unit].sum()
    slopes, reading = torch.autograd.grad(total, inputs)[0].numpy(), estimator._reading
    return np.asarray(
        estimator._code_units[unit] * (slopes @ reading.T if reading.ndim == 2 else slopes * reading)
    )


def probed_slopes(subject: Subject, unit: int, free: Array, radius: float) -> Slopes:
    """Central differences through `transform`: along every free column, or else along random directions.

    Those correct the last estimate for the row in that place, so an ascent gathers them over its steps.
    """
    generator, step = np.random.default_rng(0), _STEP * radius

    estimates: dict[int, Array] = {}

    def slope(place: int, row: Array) -> Array:
        directions = np.zeros((min(len(free), _MOST_PROBES), len(row)))
        if len(free) <= _MOST_PROBES:
            directions[np.arange(len(free)), free] = 1
        else:  # they share no column, so they are orthogonal
            owners = generator.permutation(len(free)) % _MOST_PROBES
            directions[owners, free] = (
                generator.choice([-1, 1], len(free)) / np.sqrt(np.bincount(owners))[owners]
            )
        ahead, behind = (subject.responses(row + side * directions)[:, unit] for side in (step, -step))
        last = estimates.get(place, np.zeros(len(row)))
        estimates[place] = last + ((ahead - behind) / (2 * step) - directions @ last) @ directions
        return estimates[place]

    return lambda rows: np.array([slope(*pair) for pair in enumerate(rows)])
