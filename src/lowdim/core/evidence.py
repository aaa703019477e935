"""Whether one model's held-out error is really lower than another's."""

import numpy as np

from lowdim.core.types import Array

_CONFIDENCE = 0.975
_LEAST_GAIN = 0.01


def is_really_lower(errors: Array, rival_errors: Array) -> bool:
    """Whether `errors` are at least 1% lower, by more than chance would give on these same rows."""
    from scipy.special import stdtrit  # which would slow every command's start

    gains = rival_errors - errors
    if len(gains) < 2 or not gains.mean() > _LEAST_GAIN * rival_errors.mean():
        return False
    gains = gains / np.abs(gains).max()
    return bool(gains.mean() > stdtrit(len(gains) - 1, _CONFIDENCE) * gains.std(ddof=1) / np.sqrt(len(gains)))


def standard_error(values: Array) -> float:
    """Of their mean, in any units."""
    largest = float(np.abs(values).max())
    return float(largest * (values / largest).std() / np.sqrt(max(len(values) - 1, 1))) if largest else 0.0
