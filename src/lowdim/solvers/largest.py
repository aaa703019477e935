"""The few largest values in each row of a wide tensor."""

import math

import torch
from torch import Tensor


def largest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The values and columns of `torch.topk`, in no order.

    They can only lie in the `count` groups of columns with the largest maxima, and finding maxima is
    vectorised, which selection is not.
    """
    n_rows, width = scores.shape
    size = math.isqrt(width // count)
    if size < 4 or scores.device.type != "cpu":
        return scores.topk(count, sorted=False)
    n_groups, precision = width // size, torch.promote_types(scores.dtype, torch.float32)
    maxima = scores[:, : size * n_groups].unflatten(1, (size, n_groups)).amax(dim=1)
    groups = maxima.to(precision).topk(count, sorted=False).indices
    columns = (groups[:, None] + n_groups * torch.arange(size)[:, None]).flatten(1)
    if size * n_groups < width:
        columns = torch.cat([columns, torch.arange(size * n_groups, width).expand(n_rows, -1)], dim=1)
    values, places = scores.gather(1, columns).to(precision).topk(count, sorted=False)
    return values, columns.gather(1, places)
