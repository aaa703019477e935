"""From rows to the maps that the first stage reads, by local contrast normalisation (Jarrett et al. 2009):

    detail = image - blurred(image)
    map    = detail / sqrt(blurred(detail^2) + a share of the image's, and of the usual, mean of detail^2)

Without it, filters spend themselves on lighting and on the few strongest edges of each image.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lowdim.core.layout import Picture
from lowdim.core.model_file import Saveable
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.independent.deep.stages import Shape

_BLUR = 0.5  # of the side of a first field
_LEAST_BLUR = 2  # pixels: with less, the detail is mostly noise
_FLOOR = 0.1  # of the usual mean square of the detail


def shape_of(picture: Picture | None, n_columns: int) -> Shape:
    """A flat row stands upright, since regions are bands of rows."""
    if picture is None:
        return n_columns, 1, 1
    return (picture.width, 1, picture.channels) if picture.height == 1 else picture[:3]


@dataclass(frozen=True)
class Retina(Saveable):
    shape: Shape
    channels_first: bool
    blur: int  # in pixels. Zero for flat rows, whose neighbouring columns may be unrelated
    centre: Array
    unit: float
    floor: float = 1.0  # keeps a faint image from being raised to full contrast
    overall: float = 0.15  # the weight of the whole image's contrast, which does the same for a faint part

    @classmethod
    def of(cls, mean: Array, picture: Picture | None, sample: Matrix, field: int) -> Self:
        rows = dense(sample).astype(np.float64)
        centre, median = mean, np.median(rows, axis=0)
        sizes, from_median = (np.abs(rows - middle).mean(axis=1) for middle in (mean, median))
        if np.median(sizes) > 3 * np.median(from_median):  # a glitch has dragged the mean away
            centre, sizes = median, from_median
        unit = float(np.median(sizes) or sizes.mean() or 1)
        is_first, blur = (
            (picture.channels_first, max(_LEAST_BLUR, round(_BLUR * field))) if picture else (False, 0)
        )
        retina = cls(shape_of(picture, len(mean)), is_first, blur, centre, unit)
        usual = float(retina._detail(retina.standardised(sample)).square().mean(dim=(0, 1, 2)).median())
        # Images that are each of one shade have only rounding for detail.
        return replace(retina, floor=_FLOOR * max(usual, 1e-6))

    def standardised(self, values: Matrix, dtype: type = np.float32) -> Tensor:
        precision = np.result_type(values.dtype, dtype)
        centred = np.subtract(dense(values), self.centre.astype(precision), dtype=precision)
        return torch.from_numpy(
            np.divide(centred, self.unit, out=centred).astype(dtype, order="C", copy=False)
        )

    def maps(self, standardised: Tensor) -> Tensor:
        """(height, width, channels, images), with a mean square near one."""
        detail = self._detail(standardised)
        local = detail.square().mean(dim=2, keepdim=True)
        squares = local.mean(dim=(0, 1, 2)) + self.floor
        if self.blur:
            squares = torch.add(self.overall * squares, self._blurred(local), alpha=1 - self.overall)
        return detail * squares.rsqrt()

    @property
    def n_brightnesses(self) -> int:
        return self.shape[2] if self.blur else 0

    def brightness(self, standardised: Tensor) -> Tensor:
        """The mean of each channel, which the maps of an image leave out: (channels, images)."""
        return self._images(standardised).mean(dim=(0, 1))[: self.n_brightnesses]

    def _images(self, rows: Tensor) -> Tensor:
        height, width, channels = self.shape
        if self.channels_first:
            return rows.reshape(-1, channels, height, width).permute(2, 3, 1, 0)
        return rows.reshape(-1, height, width, channels).permute(1, 2, 3, 0)

    def _detail(self, rows: Tensor) -> Tensor:
        images = self._images(rows).contiguous()
        return images - self._blurred(images) if self.blur else images

    def _blurred(self, images: Tensor) -> Tensor:
        """Close to a Gaussian blur, in a time that does not grow with its width: it works on coarse cells."""
        height, width = self.shape[:2]
        cell = min(self.blur, height), min(self.blur, width)
        cells = functional.avg_pool2d(images.flatten(2)[None].permute(0, 3, 1, 2), cell, ceil_mode=True)
        cells = functional.avg_pool2d(cells, 3, stride=1, padding=1, count_include_pad=False)
        size = cell[0] * cells.shape[2], cell[1] * cells.shape[3]
        blurred: Tensor = functional.interpolate(cells, size, mode="bilinear")
        return blurred.permute(0, 2, 3, 1)[0, :height, :width].reshape(images.shape)
