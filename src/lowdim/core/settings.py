"""Checks of users' settings, with one wording for every estimator."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

from lowdim.core.errors import InputError, listing


def is_whole(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def check_count(name: str, value: Any, least: int = 1) -> int:
    if not is_whole(value) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_number(name: str, value: Any, *, zero: bool = False, below: float = math.inf) -> float:
    """A number above zero (or from zero, if allowed) and under `below`."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and (value >= 0 if zero else value > 0) and value < below):
        limit = f" and below {below:g}" if below < math.inf else ""
        raise InputError(f"{name} must be a number {'from' if zero else 'above'} 0{limit}, not {value!r}.")
    return float(value)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not any(value is choice or (np.isscalar(value) and value == choice) for choice in choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_parameters(parameters: dict[str, Any], estimator: Any) -> None:
    if unknown := parameters.keys() - (accepted := estimator.get_params().keys()):
        raise InputError(
            f"There is no parameter {listing(sorted(unknown))}. Choose from {', '.join(accepted)}."
        )


def seed_from(random_state: Any) -> int:
    """An integer seed from any of the forms that `random_state` takes."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    return check_count("random_state", random_state, least=0)


def generator_for(seed: int) -> np.random.Generator:
    """A stream apart from `default_rng(seed)`, from which users often draw the very data being fitted."""
    return np.random.default_rng((seed, 1))
