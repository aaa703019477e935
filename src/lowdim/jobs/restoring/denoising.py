"""Denoising by sparse codes over a dictionary learned from the noisy image (Elad and Aharon 2006).

Each patch takes atoms until what is left is the size of the noise, and sparser patches weigh more in the
average. That result guides a Wiener filter on the noisy patches' cosine coefficients, which brings back
faint texture. The two err in different places, so their mean is better than either.
"""

import math

import numpy as np

from lowdim.core.batches import Batches
from lowdim.core.errors import InputError
from lowdim.core.progress import Progress
from lowdim.core.rows import Rows
from lowdim.core.settings import generator_for
from lowdim.core.threads import for_each, own_threads
from lowdim.core.types import Array
from lowdim.data.read.resampling import fill_from_nearest
from lowdim.dictionary.atoms import AtomSet
from lowdim.dictionary.losses import Loss
from lowdim.dictionary.online import LAST_RENEWAL, Learner
from lowdim.dictionary.penalty import Penalty
from lowdim.jobs.restoring import patches
from lowdim.jobs.restoring.canvas import Span, axes_for, colours_of
from lowdim.jobs.restoring.noise import Clipping, noise_level
from lowdim.jobs.restoring.patches import Shape, Tile
from lowdim.solvers.coding.coder import Coder

_SAMPLE_PATCHES = 40_000
_STEPS, _BATCH, _RATE, _MOST_PASSES = 20, 2048, 1.5, 8  # of learning
_MOST_ATOMS = 16
_BUSY = 7  # atoms per patch, from which the noise is faint beside the detail
_WIENER_NOISE = 0.5  # less than all of it, since the guide has lost some of the signal
_DENSE_PIXELS = 2**22  # past this, each filter takes a quarter of the patches instead of half
_FEWEST_PIXELS = 64
_FAINTEST = 1e-6  # as a share of the image's range: float32 cannot tell less from rounding


def leaving(error: float, atoms: Array) -> Penalty:
    """Codes that leave about `error` in each cell."""
    return Penalty(count=_MOST_ATOMS, error=error**2 * atoms.shape[1])


def learned(atoms: Array, examples: Array, penalty: Penalty, n_steps: int) -> Array:
    """The atoms after some steps on those of the examples that need any."""
    examples = examples[np.vecdot(examples, examples) > penalty.error]
    if not len(examples):
        return atoms
    batches = Batches(Rows.of(examples), min(_BATCH, len(examples)), seed=0)
    n_steps = min(n_steps, _MOST_PASSES * len(examples) // batches.size)
    learner = Learner(atoms.copy(), Loss(), penalty, AtomSet(), generator_for(0), shortens_long_rows=False)
    for step in range(n_steps):
        learner.step(next(batches), _RATE * (1 - step / n_steps), renews=step < LAST_RENEWAL * n_steps)
    return learner.atoms


def rebuilt(coder: Coder, atoms: Array, block: Array) -> tuple[Array, Array]:
    """Patches as their codes give them, and weights that favour the sparse ones."""
    codes = coder(block)
    return codes @ atoms, 1 / (1 + np.diff(codes.indptr))


class _Filter:
    """Denoises one plane, in units of its noise."""

    def __init__(self, examples: Array, shape: Shape, stride: int) -> None:
        self._shape, self._stride, self._basis = shape, stride, patches.cosines(shape)
        self._atoms, examples, n_steps = patches.cosines(shape, 2)[1:], patches.centred(examples), _STEPS
        # The length of pure noise, plus a little over one standard deviation of it.
        penalty = leaving(math.sqrt(1 + 1.7 / math.sqrt(examples.shape[1])), self._atoms)
        # Faint noise costs the most to remove, and there is the least to gain from doing it thoroughly.
        if penalty.coder(self._atoms, np.float32)(probes := examples[::40]).nnz > _BUSY * len(probes):
            self._stride, n_steps = 2, _STEPS // 2
        if len(examples) >= 8 * len(self._atoms):  # from fewer, the atoms would learn the noise
            self._atoms = learned(self._atoms, examples, penalty, n_steps)
        self._coder = penalty.coder(self._atoms, np.float32)

    def __call__(self, plane: Array) -> Array:
        first, second = (
            patches.chequered(plane, self._shape, at)
            if self._stride == 1
            else patches.grid(plane, self._shape, self._stride, (at, at))
            for at in (0, 1)
        )
        guide = patches.averaged(self._sparse, [plane], first, self._shape)
        return np.asarray((guide + patches.averaged(self._wiener, [plane, guide], second, self._shape)) / 2)

    def _sparse(self, noisy: Array) -> tuple[Array, Array]:
        estimates, weights = rebuilt(self._coder, self._atoms, noisy)
        # Where the atoms ran out, more than noise is left, and the excess goes back.
        if len(full := np.flatnonzero(weights <= 1 / (1 + _MOST_ATOMS))):
            left = noisy[full] - estimates[full]
            estimates[full] += left * (1 - 1 / np.square(left).mean(axis=1, keepdims=True).clip(1))
        return estimates, weights

    def _wiener(self, noisy: Array, guide: Array) -> tuple[Array, Array]:
        gains = np.square(guide @ self._basis.T)
        gains /= gains + _WIENER_NOISE
        return (noisy @ self._basis.T * gains) @ self._basis, 1 / (1 + np.vecdot(gains, gains))


def _select_measured_patches(is_nodata: Array) -> Array:
    """Return which of the sampled patches have the fewest nodata pixels: usually none."""
    sample = patches.sample(is_nodata[:, :, None], _SAMPLE_PATCHES, generator_for(0))
    fractions = sample.mean(axis=(1, 2))
    limit = np.quantile(fractions[fractions < 1], 0.25) if fractions.min() < 1 else 1
    return np.asarray(fractions <= limit)


def denoised(
    image: Array, sigma: float | None, progress: Progress, is_nodata: Array | None = None
) -> tuple[Array, float]:
    """Return the denoised image and its sigma. Pixels where `is_nodata` are ignored and unchanged."""
    colours, result = colours_of(image), image.copy()
    if is_nodata is not None:
        colours = fill_from_nearest(colours, is_nodata)
    span = Span.of(colours)
    if not math.isfinite(span.width):
        raise InputError("The image has NaN or infinite pixels. Fill them first, with inpaint_image.")
    if colours.shape[2] == 3 and all(np.array_equal(colours[:, :, 0], colours[:, :, at]) for at in (1, 2)):
        colours = colours[:, :, :1]  # grey saved as colour has the same noise in every channel
    n_pixels, shape = math.prod(image.shape[:2]), patches.patch_shape(image)
    if span.width == 0 or n_pixels == 1 or sigma == 0:
        return result, sigma or 0.0
    if sigma is None and n_pixels < _FEWEST_PIXELS:
        raise InputError(f"The noise cannot be measured in fewer than {_FEWEST_PIXELS} pixels. Give sigma.")

    axes = axes_for(colours.shape[2]).astype(np.float32)
    clipping = Clipping.of(colours if is_nodata is None else colours[~is_nodata], span)
    cut = span.to_unit(patches.sample(colours, _SAMPLE_PATCHES, generator_for(0)))
    if is_nodata is not None:
        cut = cut[_select_measured_patches(is_nodata)]
    with own_threads():
        examples = np.einsum("pc,ncj->pnj", axes, cut)
        if sigma is None:
            clipped_shares = clipping.shares(cut)
            levels = [noise_level(each, shape, clipped_shares) for each in examples]
        else:
            levels = [min(sigma / span.width, 1 / _FAINTEST)] * len(axes)
        stride, overall = 1 if n_pixels <= _DENSE_PIXELS else 2, math.hypot(*levels) / math.sqrt(len(axes))
        filters = {
            index: _Filter(examples[index] / level, shape, stride)
            for index, level in enumerate(levels)
            if level > _FAINTEST
        }

        def work(tile: Tile) -> None:
            planes = span.to_unit(colours[tile.outer]) @ axes.T
            for index, denoise in filters.items():
                planes[:, :, index] = levels[index] * denoise(planes[:, :, index] / levels[index])
            values = clipping.undone(planes[tile.kept] @ axes, overall)
            colours_of(result)[tile.inner] = span.from_unit(values, image.dtype)

        tiles = patches.tiles_of(image, patches.SIDE) if filters else []
        shares = iter(np.arange(1, len(tiles) + 1) / len(tiles))
        for_each(work, tiles, len(tiles), lambda _: progress.update(next(shares)))
    if is_nodata is not None:
        result[is_nodata] = image[is_nodata]
    return result, overall * span.width if sigma is None else sigma
