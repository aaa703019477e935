"""The choice between the exact kernel and landmarks, and the way from one to the other."""

import warnings
from typing import Literal

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from lowdim.core.rows import Rows
from lowdim.linear.kernel import exact, landmarks
from lowdim.linear.kernel.choosing import Setting
from lowdim.linear.kernel.solving import Expansion, Request

_MOST_EXACT_ROWS = 20_000
_AFFORDABLE_PASS = 2e13  # operations to compute half the kernel, which the exact route does a few times


def expand(
    rows: Rows, setting: Setting, request: Request, n_landmarks: int | Literal["auto"] | None
) -> tuple[Expansion, int | None]:
    """The fit, and its number of landmarks unless it is exact."""
    if setting.kernel.name == "precomputed":
        return exact.expand(rows.matrix(), setting, request), None
    n_rows, guess, tol = rows.shape[0], None, 1e-4
    asked = None if isinstance(n_landmarks, str) else n_landmarks
    if n_landmarks is not None and n_rows > (asked or _MOST_EXACT_ROWS):
        has_fallback = not asked and n_rows**2 / 2 * setting.cost <= _AFFORDABLE_PASS
        found = landmarks.expand(rows, setting, request, asked, may_fail=has_fallback)
        is_close = found.error <= landmarks.CLOSE_ENOUGH
        if not (is_close or asked or has_fallback):
            warnings.warn(
                f"{len(found.weights):,} landmarks leave the eigenvalues an estimated {found.error:.1%} "
                "off. Lower gamma or n_components, or set n_landmarks higher, or to None for exact.",
                ConvergenceWarning,
                stacklevel=2,
            )
        if is_close or not has_fallback:
            return found, len(found.weights)
        is_usable = found.error < landmarks.ROUGH and len(found.values) > request.count
        guess, tol = found.vectors.T if is_usable else None, landmarks.CLOSE_ENOUGH
    return exact.expand(rows.take(np.arange(n_rows)).matrix(), setting, request, guess, tol), None
