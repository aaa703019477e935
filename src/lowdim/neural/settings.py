"""The parameters that every autoencoder has, their checks, and the sizes that follow from them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np
from torch import nn

from lowdim.core.errors import InputError
from lowdim.core.layout import Layout
from lowdim.core.progress import Verbose
from lowdim.core.rows import Rows
from lowdim.core.settings import check_choice, check_count, check_number
from lowdim.neural.parts.bottlenecks import Bottleneck
from lowdim.neural.parts.columns import Columns
from lowdim.neural.parts.corruption import KINDS, Corrupt
from lowdim.neural.parts.likelihoods import Likelihood


@dataclass(eq=False, repr=False)
class Settings:
    """A preset changes some defaults and adds its own. scikit-learn reads them off `__init__`."""

    n_components: int | None = None
    _: KW_ONLY
    hidden: Sequence[int] | int | None = None
    network: str | Callable[[int, int, int], nn.Module] = "dense"
    image_shape: Sequence[int] | None = None
    tied: bool = False
    init: str = "auto"
    corruption: str | Corrupt | None = None
    noise: float | None = None
    bottleneck: str | Callable[[int], Bottleneck] = "plain"
    likelihood: str | Callable[[Columns], Likelihood] = "auto"
    max_epochs: float | None = None
    max_time: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    random_state: Any = 0
    device: str = "auto"
    verbose: Verbose = "auto"

    _bottlenecks: ClassVar[tuple[str, ...]] = ("plain", "rectified", "logistic")

    def _check_settings(self) -> None:
        if self.n_components is not None:
            check_count("n_components", self.n_components)
        check_choice("tied", self.tied, (False, True))
        check_choice("init", self.init, ("auto", "pca", "random"))
        choices = {
            "network": ("dense", "conv"),
            "corruption": (None, *KINDS),
            "bottleneck": self._bottlenecks,
            "likelihood": ("auto", "gaussian", "bounded", "bernoulli"),
        }
        for name, names in choices.items():
            part = getattr(self, name)
            if isinstance(part, nn.Module):
                raise InputError(
                    f"{name} must be a function or class that builds a module, not a module itself."
                )
            if not callable(part) or (name == "bottleneck" and "plain" not in names):
                check_choice(name, part, names)
        if self.noise is not None:
            check_number("noise", self.noise)
            if self.corruption is None or callable(self.corruption):
                raise InputError(
                    "noise is the level of a named corruption. Name one, such as corruption='gaussian'."
                )
        if self.tied and (self.network != "dense" or self.bottleneck not in Settings._bottlenecks):
            raise InputError(
                "tied=True needs a dense network with a plain, rectified or logistic bottleneck."
            )
        if self.init == "pca" and self.bottleneck in ("rectified", "logistic", "top-k", "l1", "kl"):
            raise InputError(
                f"PCA's codes are signed and dense, so a {self.bottleneck} code cannot start from them."
            )
        if self.network == "conv" and widths_of(self.hidden) == ():
            raise InputError("A convolutional network needs at least one count of channels in hidden.")

    def _with_image_shape(self, rows: Rows) -> Rows:
        return with_image_shape(rows, self.image_shape, self.network)


def with_image_shape(rows: Rows, image_shape: Any, network: Any) -> Rows:
    """The rows as images of the shape that the user gave, if any. A convolutional network needs one."""
    layout = rows.layout
    if image_shape is not None:
        shape = tuple(check_count("Each side in image_shape", side) for side in np.ravel(image_shape))
        if math.prod(shape) != rows.shape[1] or not layout.is_numeric:
            raise InputError(f"image_shape={shape} does not match rows of {rows.shape[1]:,} numbers.")
        layout = Layout(layout.groups, shape)
    if network == "conv" and layout.picture is None:
        raise InputError(
            "network='conv' needs images. Give an array of shape (n, height, width) or "
            "(n, height, width, channels), or set image_shape for flat rows."
        )
    return replace(rows, layout=layout)


def widths_of(hidden: Any) -> tuple[int, ...] | None:
    if hidden is None:
        return None
    widths = hidden if isinstance(hidden, list | tuple | np.ndarray) else [hidden]
    return tuple(check_count("Each width in hidden", width) for width in widths)
