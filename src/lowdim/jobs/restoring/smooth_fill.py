"""The smoothest surface through the known pixels: a thin plate under slight tension.

It minimises |laplacian|^2 + tension |gradient|^2 by relaxation, from the same answer at half the size.
"""

import numpy as np
from PIL import Image

from lowdim.core.types import Array
from lowdim.solvers.compiling import compiled

_SWEEPS = 40
_TENSION = 0.1  # it quadruples at each coarser level, so that the middle of a wide hole does not bulge
_OVERSHOOT = 1.5


def fill_smoothly(plane: Array, missing: Array, tension: float = _TENSION) -> None:
    """Replace the missing pixels of a float32 plane, of which at least one is known."""
    if not missing.any():
        return
    plane[missing] = 0
    sums, counts = _halved(plane), _halved(~missing)
    coarse = sums / counts.clip(1)
    fill_smoothly(coarse, counts == 0, 4 * tension)
    enlarged = Image.fromarray(coarse).resize(
        (2 * coarse.shape[1], 2 * coarse.shape[0]), Image.Resampling.BILINEAR
    )
    np.copyto(plane, np.asarray(enlarged)[: plane.shape[0], : plane.shape[1]], where=missing)
    _relax(plane, missing, tension)


def _halved(plane: Array) -> Array:
    """Sums over squares of 2 x 2."""
    sums = plane[::2, ::2].astype(np.float32)
    for part in (plane[1::2, ::2], plane[::2, 1::2], plane[1::2, 1::2]):
        sums[: part.shape[0], : part.shape[1]] += part
    return sums


@compiled
def _relax(plane: Array, missing: Array, tension: float) -> None:
    height, width = plane.shape
    for _ in range(_SWEEPS):
        for i in range(height):
            # Past an edge, the edge's own pixels are repeated.
            up, down = plane[max(i - 1, 0)], plane[min(i + 1, height - 1)]
            line, far_up, far_down = plane[i], plane[max(i - 2, 0)], plane[min(i + 2, height - 1)]
            for j in range(width):
                if missing[i, j]:
                    left, right = max(j - 1, 0), min(j + 1, width - 1)
                    near = up[j] + down[j] + line[left] + line[right]
                    slanted = up[left] + up[right] + down[left] + down[right]
                    far = far_up[j] + far_down[j] + line[max(j - 2, 0)] + line[min(j + 2, width - 1)]
                    best = ((8 + tension) * near - 2 * slanted - far) / (20 + 4 * tension)
                    line[j] += _OVERSHOOT * (best - line[j])
