"""The stacked autoencoder: layers trained one at a time, then together (Vincent et al. 2010)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from sklearn.base import clone

from lowdim.core.errors import InputError
from lowdim.core.progress import Verbose
from lowdim.core.rows import Rows
from lowdim.core.settings import check_choice, check_count
from lowdim.neural.autoencoder import Autoencoder
from lowdim.neural.base import refuse_one_row
from lowdim.neural.denoising import DenoisingAutoencoder
from lowdim.neural.linear_start import LinearStart
from lowdim.neural.settings import widths_of
from lowdim.neural.sparse import SparseAutoencoder
from lowdim.neural.stack import Stack
from lowdim.neural.training import sizing
from lowdim.neural.training.fitting import Training
from lowdim.neural.vae import VAE

_PRESETS = {"denoising": DenoisingAutoencoder, "plain": Autoencoder, "sparse": SparseAutoencoder, "vae": VAE}


@dataclass(eq=False, repr=False)
class StackedAutoencoder(Stack):
    """Layers that each learn to reconstruct the codes of the one below, and are then tuned together.

    Parameters
    ----------
    n_components : int or None
        The length of the top code. None takes the length that `PCA("auto")` picks.
    hidden : sequence of int, or None
        The lengths of the codes below it. None chooses two.
    layers : "denoising", "plain", "sparse", "vae", an estimator, or a list of estimators
        A name or an estimator is repeated at each length. A list gives each layer with its own length.
        A layer that is not a lowdim network stays fixed once fitted.
    network, corruption : str
        For named layers: "conv" makes the first one convolutional, and denoising ones undo this corruption.
    fine_tune : bool
        Train each run of neighbouring networks together, to reconstruct the run's own input.
    max_epochs, max_time : number or None
        Passes for each layer and for the fine-tuning, and seconds for the whole fit.
    random_state, device, verbose
        As for every estimator.

    Attributes
    ----------
    layers_ : list
        The fitted layers. Each one's codes are divided by its entry in `scales_` on their way up.
    history_ : list of dict
        That of the last fine-tuning.

    Examples
    --------
    >>> import numpy as np
    >>> t = np.linspace(-2, 2, 400)
    >>> arc = np.column_stack([np.sin(t), np.cos(t)])
    >>> stack = StackedAutoencoder(1, hidden=(32, 16)).fit(arc)
    >>> stack.layer_codes(arc, 0).shape, stack.variance_explained(arc) > 0.99
    ((400, 32), True)
    """

    n_components: int | None = None
    _: KW_ONLY
    hidden: Sequence[int] | int | None = None
    layers: Any = "denoising"
    network: str = "dense"
    corruption: str = "auto"
    fine_tune: bool = True
    max_epochs: float | None = None
    max_time: float | None = None
    random_state: Any = 0
    device: str = "auto"
    verbose: Verbose = "auto"

    def _fit(self, rows: Rows) -> None:
        training = Training.of(self, rows)
        check_choice("fine_tune", self.fine_tune, (False, True))
        refuse_one_row(self, rows)
        if not isinstance(self.layers, str) and (self.network, self.corruption) != ("dense", "auto"):
            raise InputError("network and corruption are for named layers. Set them on your own estimators.")
        count = None if self.n_components is None else check_count("n_components", self.n_components)
        is_listed = isinstance(self.layers, list | tuple)
        start = LinearStart.fit(rows, count or (1 if is_listed else None), training, is_read=False)
        self.mean_ = start.pca.mean_
        rows = self._affordable(rows, training)
        self._grow(
            self._listed() if is_listed else self._repeated(rows, start.n_codes, training), rows, training
        )
        self._finish(rows, training)

    def _listed(self) -> list[Any]:
        if not self.layers or not all(hasattr(layer, "transform") for layer in self.layers):
            raise InputError("A list of layers must hold estimators that have fit and transform.")
        top = getattr(self.layers[-1], "n_components", None)
        if self.hidden is not None or self.n_components not in (None, top):
            raise InputError(
                "Each of a list of layers has its own length. Leave n_components and hidden None."
            )
        return [clone(layer) for layer in self.layers]

    def _repeated(self, rows: Rows, n_codes: int, training: Training) -> list[Any]:
        hidden = widths_of(self.hidden)
        if hidden is None:
            width = sizing.hidden_widths(rows.shape[0], len(self.mean_), n_codes, self.max_time)[0]
            hidden = (2 * width, width)
        if "n_components" in getattr(self.layers, "get_params", dict)():
            layers = [clone(self.layers).set_params(n_components=count) for count in (*hidden, n_codes)]
            for layer in layers[1:]:
                if getattr(layer, "network", None) == "conv" or getattr(layer, "image_shape", None):
                    layer.set_params(network="dense", image_shape=None, hidden=None)  # codes are not images
            return layers
        check_choice("layers, unless it holds estimators,", self.layers, _PRESETS)
        settings: dict[str, Any] = {"corruption": self.corruption} if self.corruption != "auto" else {}
        make: Any = partial(_PRESETS[self.layers], random_state=training.seed, **settings)
        if self.layers in ("sparse", "vae"):
            layers = [make(count) for count in (*hidden, n_codes)]
        else:
            # Clipping a reconstruction at zero makes the decoder as non-linear as the rectified encoder.
            layers = [make(count, hidden=(), bottleneck="rectified") for count in hidden]
            layers += [make(n_codes, hidden=(), init="random", likelihood="bounded" if hidden else "auto")]
        if self.network != "dense":
            layers[0].set_params(network=self.network, hidden=None)
        return layers
