"""How a unit's response to its top images holds up as they are shifted, scaled and turned."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from lowdim.core.errors import InputError
from lowdim.core.layout import Layout, Picture
from lowdim.core.settings import check_count
from lowdim.core.sources import dense
from lowdim.core.types import Array
from lowdim.jobs.units.subject import Subject, check_sign
from lowdim.jobs.units.top import strongest
from lowdim.model.examples import example_count, sample_examples

_STEPS = np.linspace(-1, 1, 13)


@dataclass(frozen=True)
class Invariance:
    """By change ("right" and "down" in pixels, "scale", and "rotation" in degrees anticlockwise)."""

    unit: int
    amounts: dict[str, Array]
    responses: dict[str, Array]  # a line for each amount, and a column for each image
    usual_response: float  # the mean over a sample of all rows


def unit_invariance(
    model: Any, data: Any, unit: int, *, sign: int = 1, count: int = 10, **options: Any
) -> Invariance:
    """A unit's response to its `count` top images in `data`, under shifts, scalings and rotations.

    Examples
    --------
    >>> import lowdim, numpy as np
    >>> images = np.random.default_rng(0).random((50, 8, 8))
    >>> found = unit_invariance(lowdim.PCA(2).fit(images.reshape(50, 64)), images, 0)
    >>> found.responses["rotation"].shape
    (13, 10)
    """
    return find_invariance(Subject.of(model, data, options), unit, sign, count)


def is_of_pictures(layout: Layout) -> bool:
    return layout.picture is not None and min(layout.picture[:2]) > 1


def find_invariance(
    subject: Subject, unit: int, sign: int, count: int, top_rows: Array | None = None
) -> Invariance:
    unit, sign, picture = subject.checked(unit), check_sign(sign), subject.layout.picture
    if picture is None or not is_of_pictures(subject.layout):
        raise InputError(
            "Only images can be shifted, scaled and turned. Give the data as (n, height, width)."
        )
    if top_rows is None:
        top_rows = strongest(subject, np.array([unit]), np.array([sign]), check_count("count", count))[0][0]
    rows = dense(subject.values_at(top_rows)).astype(np.float64)
    rows = np.where(np.isnan(rows), subject.estimator.mean_, rows)
    amounts = {
        "right": np.unique(np.rint(_STEPS * max(1, picture.width / 4))),
        "down": np.unique(np.rint(_STEPS * max(1, picture.height / 4))),
        "scale": 2**_STEPS,
        "rotation": 90 * _STEPS,
    }
    responses = {
        change: np.array(
            [subject.responses(changed(rows, picture, **{change: size}))[:, unit] for size in sizes]
        )
        for change, sizes in amounts.items()
    }
    sample = sample_examples(subject.parts(), min(500, example_count(rows.shape[1]))).values
    return Invariance(unit, amounts, responses, float(subject.responses(sample)[:, unit].mean()))


def changed(
    rows: Array, picture: Picture, right: float = 0, down: float = 0, scale: float = 1, rotation: float = 0
) -> Array:
    """The images moved about their centres. Their edges are drawn out to fill what comes into view."""
    height, width, channels, channels_first = picture
    images = (
        rows.reshape(-1, channels, height, width)
        if channels_first
        else np.moveaxis(rows.reshape(-1, height, width, channels), 3, 1)
    )
    cosine, sine = np.cos(np.radians(rotation)), np.sin(np.radians(rotation))
    matrix, centre = (
        np.array([[cosine, sine], [-sine, cosine]]) / scale,
        np.array([height - 1, width - 1]) / 2,
    )
    offset = centre - matrix @ (centre + np.array([down, right]))
    planes = [
        ndimage.affine_transform(plane, matrix, offset, order=1, mode="nearest")
        for plane in images.reshape(-1, height, width)
    ]
    moved = np.reshape(planes, images.shape)
    return (moved if channels_first else np.moveaxis(moved, 1, 3)).reshape(rows.shape)
