"""Bottlenecks: what lies between the encoder's output and the decoder's input, and what it costs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn


class Moment(NamedTuple):
    """Where training stands."""

    done: float  # the share of the plan
    generator: np.random.Generator


class Bottleneck(nn.Module):
    """The plain one, and the base of all others: the code is whatever the encoder gives."""

    raw_per_code = 1
    is_stochastic = False
    is_sparse = False

    def __init__(self, n_codes: int) -> None:
        super().__init__()
        self.n_codes = n_codes

    def code(self, raw: Any) -> Any:
        """The code that `transform` gives."""
        return raw

    def penalty(self, raw: Any, moment: Moment) -> Tensor | float:
        """What is added to the batch's mean loss."""
        return 0.0

    def loss(self, raw: Any, misfit: Callable[[Any], Tensor], moment: Moment) -> Tensor:
        """The objective. `misfit` gives the loss of each row when it is decoded from a code."""
        return misfit(self.code(raw)).mean() + self.penalty(raw, moment)


class Rectified(Bottleneck):
    """Makes a network with no hidden layers non-linear, as the inner layers of a stack must be."""

    def code(self, raw: Any) -> Any:
        return raw.relu()


class Logistic(Bottleneck):
    """Codes between 0 and 1, as those of an RBM are."""

    def code(self, raw: Any) -> Any:
        return raw.sigmoid()
