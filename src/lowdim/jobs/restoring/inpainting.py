"""Inpainting by sparse codes that grow ever more exact (Guleryuz 2006), over a learned dictionary.

From a smooth fill, each round codes the patches that touch a gap, averages them, and keeps the result only
in the gaps. Coarse codes carry edges across a gap, and finer ones add texture. The atoms learn on the way.
"""

from functools import partial

import numpy as np
from scipy import ndimage

from lowdim.core.errors import InputError
from lowdim.core.progress import Progress
from lowdim.core.rows import Rows
from lowdim.core.settings import generator_for
from lowdim.core.threads import for_each, own_threads
from lowdim.core.types import Array
from lowdim.dictionary.ksvd import improve
from lowdim.jobs.restoring import patches
from lowdim.jobs.restoring.canvas import Span, axes_for, colours_of
from lowdim.jobs.restoring.denoising import leaving, rebuilt
from lowdim.jobs.restoring.patches import Tile
from lowdim.jobs.restoring.smooth_fill import fill_smoothly

_SAMPLE_PATCHES = 3000
_ERRORS = np.geomspace(0.35, 0.08, 16)  # of each round's codes, as shares of a typical patch's contrast
_OVERSHOOT = 1.8
_STRIDE = 3  # each round shifts the grid of patches


def inpainted(image: Array, missing: Array, progress: Progress) -> Array:
    """`missing` has the shape of the image with its channels. Gaps in alpha are filled as a grey image."""
    result = image.copy()
    channels, n_colours = np.atleast_3d(result), colours_of(image).shape[2]
    for part in (slice(n_colours), slice(n_colours, None)):
        if missing[:, :, part].any():
            _fill(channels[:, :, part], missing[:, :, part], progress)
    return result


def _fill(channels: Array, missing: Array, progress: Progress) -> None:
    if missing.all(axis=(0, 1)).any():
        raise InputError("Every pixel of a channel is missing. The mask must be true only in the gaps.")
    span = Span.of(channels[~missing])
    if not np.isfinite(span.width):
        raise InputError("The image has an infinite pixel outside the mask. Mark it as missing.")
    channels[missing] = span.from_unit(np.zeros(1), channels.dtype)
    values = np.empty(channels.shape, np.float32)
    for index in range(channels.shape[2]):
        plane = span.to_unit(channels[:, :, index]).copy()
        fill_smoothly(plane, np.ascontiguousarray(missing[:, :, index]))
        values[:, :, index] = plane
    tiles = [tile for tile in patches.tiles_of(values, patches.SIDE) if missing[tile.inner].any()]
    with own_threads():
        _sharpen(values, missing, tiles, progress)
    for tile in tiles:
        filled = span.from_unit(values[tile.inner].clip(0, 1), channels.dtype)
        np.copyto(channels[tile.inner], filled, where=missing[tile.inner])


def _sharpen(values: Array, missing: Array, tiles: list[Tile], progress: Progress) -> None:
    axes, shape = axes_for(values.shape[2]).astype(np.float32), patches.patch_shape(values)
    atoms, generator = patches.cosines(shape, 2)[1:], generator_for(0)

    def examples() -> Array:
        return patches.centred(axes[0] @ patches.sample(values, _SAMPLE_PATCHES, generator))

    contrast = float(np.sqrt(np.square(examples()).mean()))
    if contrast < 1e-6:
        return
    for done, error in enumerate(_ERRORS):
        make_coder = partial(leaving(float(error * contrast), atoms).coder, dtype=np.float32)
        if len(rows := examples()) >= 8 * len(atoms):
            atoms = improve(Rows.of(rows), atoms, make_coder, 1, seed=done)
        estimate = partial(rebuilt, make_coder(atoms), atoms)
        work = partial(_new_values, values, missing, axes, estimate, (done, done + done // _STRIDE))
        found: list[Array] = []
        # Tiles read each other's margins, so none is changed until all are done.
        for_each(work, tiles, len(tiles), found.append)
        overshoot = _OVERSHOOT if done < len(_ERRORS) - 1 else 1
        for tile, new in zip(tiles, found, strict=True):
            part, gaps = values[tile.inner], missing[tile.inner]
            part[gaps] += overshoot * (new - part[gaps])
        progress.update((done + 1) / len(_ERRORS))


def _new_values(
    values: Array,
    missing: Array,
    axes: Array,
    estimate: partial[tuple[Array, Array]],
    shifts: tuple[int, int],
    tile: Tile,
) -> Array:
    planes, shape = values[tile.outer] @ axes.T, patches.patch_shape(values)
    down, across = ((shift - side.start) % _STRIDE for shift, side in zip(shifts, tile.outer, strict=True))
    corners = patches.grid(planes[:, :, 0], shape, _STRIDE, (down, across))
    origin = [-(side // 2) for side in shape]  # puts each window's answer at its top left corner
    touches = ndimage.maximum_filter(missing[tile.outer].any(axis=2), shape, origin=origin)
    corners = corners[touches[corners[:, 0], corners[:, 1]]]
    for index in range(len(axes)):
        planes[:, :, index] = patches.averaged(estimate, [planes[:, :, index]], corners, shape)
    return np.asarray((planes[tile.kept] @ axes)[missing[tile.inner]])
