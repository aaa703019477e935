"""The size of an image's noise, and the bias that clipping adds to it.

White noise adds sigma^2 to every eigenvalue of the patches' covariance, and the image adds little to the
low ones (Chen, Zhu and Heng 2015). Patches are chosen for having little coarse detail, and measured by
their fine detail: white noise is independent between the two, so the choice adds no bias.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from lowdim.core.types import Array
from lowdim.jobs.restoring.canvas import Span
from lowdim.jobs.restoring.patches import Shape, centred, cosines

_QUIET_SHARE = 0.1
_ENOUGH_PATCHES = 500
_PILE = 0.001  # the share of the values that must be at an extreme for it to count as a clipping level


def noise_level(patches: Array, shape: Shape, clipped_shares: Array) -> float:
    """The standard deviation of the noise in one plane's patches."""
    ties = (patches[:, 1:] == patches[:, :-1]).mean(axis=1)
    is_usable = ties < 1  # a blank border says nothing of the noise in the picture
    usual = np.median(ties[is_usable]) if is_usable.any() else 1
    if usual > 0.5:  # a drawing: noise would break the ties
        return 0.0
    is_usable &= ties <= usual + 0.1  # the rest are partly blank
    is_usable &= clipped_shares <= max(0.02, np.quantile(clipped_shares[is_usable], 0.25))
    pitches = np.add.outer(*(np.arange(side) / side for side in shape)).ravel()
    is_fine = pitches > np.median(pitches)
    waves = centred(patches[is_usable]) @ cosines(shape).T
    count = max(_ENOUGH_PATCHES, int(_QUIET_SHARE * len(waves)))
    quiet = waves[np.argsort(np.square(waves[:, ~is_fine]).sum(axis=1))[:count]]
    fine = quiet[:, is_fine].astype(np.float64)
    values = np.linalg.eigvalsh(fine.T @ fine / len(fine)).clip(0)
    if len(fine) < 10 * len(values):  # chance spreads the eigenvalues too widely
        return float(np.sqrt(values.mean()))
    # Pure noise gives none below this share of its variance (Marchenko and Pastur 1967). Patches
    # overlap, so they count as fewer.
    lowest_share = (1 - np.sqrt(len(values) / (len(fine) / 4))) ** 2
    return float(np.sqrt(min(values.mean(), values[0] / lowest_share)))


class Clipping(NamedTuple):
    """Whether values pile up at 0 and at 1, which shows that the noise was cut off there."""

    below: bool
    above: bool

    @classmethod
    def of(cls, colours: Array, span: Span) -> Self:
        least = max(10, _PILE * colours.size)
        return cls(*(int(np.count_nonzero(colours == end)) >= least for end in (span.lowest, span.highest)))

    def shares(self, patches: Array) -> Array:
        return np.asarray(((patches == 0) & self.below | (patches == 1) & self.above).mean(axis=(1, 2)))

    def undone(self, means: Array, sigma: float) -> Array:
        """The values whose clipped noisy copies have these means. Black would otherwise come out grey."""
        distances = np.linspace(0, 4, 65)
        seen = distances * special.ndtr(distances) + np.exp(-(distances**2) / 2) / np.sqrt(2 * np.pi)
        places, biases = sigma * seen, sigma * (seen - distances)
        values = means
        if self.below:
            values = np.maximum(values - np.interp(means, places, biases), 0)
        if self.above:
            values = np.minimum(values + np.interp(1 - means, places, biases), 1)
        return values
