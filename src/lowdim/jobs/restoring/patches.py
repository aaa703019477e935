"""Overlapping patches: where they lie, cutting them out, and averaging them back into a plane."""

import math
from collections.abc import Callable
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lowdim.core.types import Array
from lowdim.solvers.compiling import compiled

type Shape = tuple[int, int]
type Area = tuple[slice, ...]

SIDE = 8
_TILE_SIDE = 256
_BLOCK = 2048  # patches, few enough for their products with the atoms to stay in the cache


class Tile(NamedTuple):
    inner: Area  # what it answers for
    outer: Area  # that and a margin
    kept: Area  # the inner part, within the outer


def patch_shape(image: Array) -> Shape:
    return min(SIDE, image.shape[0]), min(SIDE, image.shape[1])


def tiles_of(image: Array, margin: int) -> list[Tile]:
    def along(size: int) -> list[tuple[slice, slice, slice]]:
        edges = np.linspace(0, size, math.ceil(size / _TILE_SIDE) + 1).astype(int).tolist()
        return [
            (slice(start, stop), slice(first, stop + margin), slice(start - first, stop - first))
            for start, stop in pairwise(edges)
            for first in [max(0, start - margin)]
        ]

    return [Tile(*zip(*sides, strict=True)) for sides in product(*map(along, image.shape[:2]))]


def grid(plane: Array, shape: Shape, stride: int, offsets: tuple[int, int] = (0, 0)) -> Array:
    """The top left corners, as rows, of patches that cover the plane."""
    starts = [
        np.unique(np.r_[0, offset : size - side : stride, size - side])
        for size, side, offset in zip(plane.shape, shape, offsets, strict=True)
    ]
    return np.stack(np.meshgrid(*starts, indexing="ij"), axis=2).reshape(-1, 2)


def chequered(plane: Array, shape: Shape, colour: int) -> Array:
    """The corners on one colour of a chessboard, and all along the edges, where few patches overlap."""
    corners = grid(plane, shape, 1)
    (top, left), (bottom, right) = corners.T, corners[-1]
    is_at_edge = (top == 0) | (left == 0) | (top == bottom) | (left == right)
    return np.asarray(corners[((top + left) % 2 == colour) | is_at_edge])


def sample(image: Array, count: int, generator: np.random.Generator) -> Array:
    """Up to `count` patches of an image with channels, in the shape (patches, channels, cells)."""
    windows = sliding_window_view(image, patch_shape(image), (0, 1))
    n_places = math.prod(windows.shape[:2])
    places = np.sort(generator.choice(n_places, min(count, n_places), replace=False))
    return np.asarray(windows[np.divmod(places, windows.shape[1])].reshape(len(places), image.shape[2], -1))


def centred(patches: Array) -> Array:
    return np.asarray(patches - patches.mean(axis=-1, keepdims=True))


def cosines(shape: Shape, per_cell: int = 1) -> Array:
    """The cosine basis of patches as rows of length 1, or an overcomplete one. The first row is flat."""
    waves = []
    for side in shape:
        count = side * per_cell if side > 1 else 1
        waves.append(np.cos(np.outer(np.arange(count), np.arange(side) + 0.5) * np.pi / count))
        waves[-1][1:] = centred(waves[-1][1:])
    atoms = np.kron(*waves)
    return np.asarray(atoms / np.linalg.norm(atoms, axis=1, keepdims=True), np.float32)


def averaged(
    estimate: Callable[..., tuple[Array, Array]], planes: list[Array], corners: Array, shape: Shape
) -> Array:
    """The weighted mean of estimates for the first plane's patches. It is 0 where no patch lies.

    `estimate` gets each plane's patches without their means, and gives new patches and their weights.
    """
    planes = [np.ascontiguousarray(plane, np.float32) for plane in planes]
    total, weights = np.zeros((2, *planes[0].shape), np.float32)
    for start in range(0, len(corners), _BLOCK):
        block = corners[start : start + _BLOCK]
        patches = np.empty((len(planes), len(block), math.prod(shape)), np.float32)
        means = np.empty((len(planes), len(block)), np.float32)
        for index, plane in enumerate(planes):
            _cut(plane, block, *shape, patches[index], means[index])
        estimates, trust = (np.ascontiguousarray(part, np.float32) for part in estimate(*patches))
        _add(total, weights, block, *shape, estimates, means[0], trust)
    return np.asarray(np.divide(total, weights, out=total, where=weights > 0))


@compiled
def _cut(plane: Array, corners: Array, height: int, width: int, patches: Array, means: Array) -> None:
    for index in range(len(corners)):
        patch, left, total = patches[index], np.uintp(corners[index, 1]), np.float32(0)
        for i in range(height):
            line, start = plane[corners[index, 0] + i], np.uintp(i * width)
            for j in range(np.uintp(width)):  # unsigned indices need no check for wrapping round
                patch[start + j] = line[left + j]
        for cell in range(len(patch)):
            total += patch[cell]
        mean = means[index] = total / np.float32(len(patch))
        for cell in range(len(patch)):
            patch[cell] -= mean


@compiled
def _add(
    total: Array,
    weights: Array,
    corners: Array,
    height: int,
    width: int,
    patches: Array,
    means: Array,
    trust: Array,
) -> None:
    for index in range(len(corners)):
        patch, left, weight, mean = patches[index], np.uintp(corners[index, 1]), trust[index], means[index]
        for i in range(height):
            row, start = np.uintp(corners[index, 0] + i), np.uintp(i * width)
            for j in range(np.uintp(width)):
                total[row, left + j] += weight * (patch[start + j] + mean)
                weights[row, left + j] += weight
