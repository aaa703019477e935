"""The deep belief network: RBMs stacked greedily (Hinton, Osindero and Teh 2006).

The top RBM is the prior, and each one below gives its visible units from its hidden ones.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from lowdim.core.layout import ColumnGroup, Layout
from lowdim.core.progress import Verbose
from lowdim.core.rows import Rows
from lowdim.core.settings import check_choice, check_count
from lowdim.core.types import Array, Matrix
from lowdim.generative.boltzmann.base import check_size, default_width, example_rows
from lowdim.generative.boltzmann.fitted import MEAN_FIELD_ROUNDS
from lowdim.generative.boltzmann.machine import entropies
from lowdim.generative.boltzmann.noise import FreshNoise
from lowdim.generative.boltzmann.rbm import RBM
from lowdim.generative.boltzmann.units import BINARY
from lowdim.generative.boltzmann.unrolling import soften, straighten, unrolled
from lowdim.neural.chain import Chain
from lowdim.neural.settings import widths_of
from lowdim.neural.stack import Stack
from lowdim.neural.training.fitting import Training
from lowdim.neural.training.sizing import Pace, chain_pace


def layer_widths(n_components: int | None, hidden: Any, rows: Rows) -> tuple[int, ...]:
    top = default_width(rows) if n_components is None else check_count("n_components", n_components)
    below = widths_of(hidden)
    return (*((default_width(rows),) if below is None else below), top)


@dataclass(eq=False, repr=False)
class DBN(Stack):
    """A deep belief network. It samples with its RBMs, and codes with the autoencoder that they unroll into.

    Parameters
    ----------
    n_components : int or None
        The number of units in the top layer. None chooses up to 500.
    hidden : sequence of int, or None
        The widths of the layers below it. None chooses one.
    fine_tune : bool
        Train the unrolled autoencoder to reconstruct, with linear units on top. Without it, the codes
        are the top RBM's probabilities.
    visible, persistent, n_gibbs_steps
        As for `RBM`.
    max_epochs, max_time : number or None
        Passes for each layer and for the fine-tuning, and seconds for the whole fit.
    random_state, device, verbose
        As for every estimator.

    Attributes
    ----------
    rbms_, layers_ : list
        The RBMs from the bottom up, and the autoencoder that each became.

    Examples
    --------
    >>> twins = np.random.default_rng(0).integers(2, size=(500, 2)).repeat(2, axis=1)
    >>> dbn = DBN(4, hidden=8, max_epochs=30).fit(twins)
    >>> dbn.sample(5).shape, dbn.variance_explained(twins) > 0.9
    ((5, 4), True)
    """

    n_components: int | None = None
    _: KW_ONLY
    hidden: Sequence[int] | int | None = None
    fine_tune: bool = True
    visible: str = "auto"
    persistent: bool = True
    n_gibbs_steps: int | None = None
    max_epochs: float | None = None
    max_time: float | None = None
    random_state: Any = 0
    device: str = "auto"
    verbose: Verbose = "auto"

    _greedy_share = 0.4

    def _fit(self, rows: Rows) -> None:
        training = Training.of(self, rows)
        check_choice("fine_tune", self.fine_tune, (False, True))
        rows, widths = self._affordable(rows, training), layer_widths(self.n_components, self.hidden, rows)
        settings = {name: getattr(self, name) for name in ("visible", "persistent", "n_gibbs_steps")}
        self.rbms_ = self._grow_rbms(widths, rows, training, **settings)
        layers = [unrolled(rbm, self._rows_at(rows, at), training.seed) for at, rbm in enumerate(self.rbms_)]
        if self.fine_tune and len(layers) > 1:
            straighten(layers[-1], self._rows_at(example_rows(rows), len(layers) - 1).matrix())
            for layer in layers[:-1]:
                soften(layer)
        self.layers_ = layers
        self._finish(rows, training)
        self.n_iter_ += sum(rbm.n_iter_ for rbm in self.rbms_)
        self.history_ = self.history_ or self.rbms_[-1].history_

    def _grow_rbms(self, widths: Sequence[int], rows: Rows, training: Training, **settings: Any) -> list[RBM]:
        """Greedy pre-training, which a DBM starts with too."""
        for pair in pairwise([rows.layout.width or rows.shape[1], *widths]):
            check_size(pair)
        blanks = [RBM(width, random_state=training.seed, **settings) for width in widths]
        for blank in blanks[1:]:
            blank.visible = "auto"
        self.layout_ = rows.layout
        self._grow(blanks, rows, training)
        self.mean_ = self.layers_[0].mean_
        return blanks

    def _tuning_pace(self, chain: Chain, n_rows: int, n_columns: int) -> Pace:
        """Weights that were learned for the likelihood have further to go than an autoencoder's."""
        widest = max(100, *(rbm.n_components_ for rbm in self.rbms_))
        return chain_pace(chain, n_rows, n_columns, rate=0.1 / widest**0.5)

    def _scale_of(self, codes: Array) -> float:
        return 1.0

    def _rows_at(self, rows: Rows, depth: int) -> Rows:
        above = super()._rows_at(rows, depth)
        return replace(above, layout=Layout((ColumnGroup("binary", above.shape[1]),))) if depth else above

    def _generator(self, random_state: Any) -> np.random.Generator:
        self._require_fitted()
        return self.rbms_[0]._generator(random_state)

    def sample(self, n: int = 1, random_state: Any = None, *, noise: bool = True) -> Array:
        """Draw from the top RBM, and then down. Without `noise`, the last step gives its mean row."""
        generator, (first, *upper) = self._generator(random_state), self.rbms_
        hidden = self.rbms_[-1]._hidden_samples(check_count("n", n), generator)
        rows = []
        for part in hidden.split(self._rows_per_block()):
            for rbm in reversed(upper):
                part = torch.from_numpy(rbm._rows_below(part.float(), generator))
            rows.append(first._rows_below(part.double(), generator if noise else None))
        return self._shaped_as_fitted(np.concatenate(rows))

    def log_likelihood(
        self, X: Any, n_samples: int = 10, *, log_partition: float | None = None, random_state: Any = None
    ) -> Array:
        """A lower bound on log p(x) in nats, from `n_samples` passes up. `log_partition` is the top RBM's."""
        generator, (*lower, top) = self._generator(random_state), self.rbms_
        check_count("n_samples", n_samples)

        def one_bound(seen: torch.Tensor) -> torch.Tensor:
            total = seen.new_zeros(len(seen))
            for machine in (rbm._double for rbm in lower):
                fields = machine.infer(seen, MEAN_FIELD_ROUNDS)[1]
                above = BINARY.draw(fields.clone(), FreshNoise(generator))
                total += entropies(fields) + machine.log_given(seen, above)
                seen = above
            return total + top._double.log_bounds(seen, MEAN_FIELD_ROUNDS)

        def bounds(values: Matrix) -> Array:
            seen, log_scales = self.rbms_[0]._seen(values, generator)
            return np.asarray(
                (sum(one_bound(seen) for _ in range(n_samples)) / n_samples - log_scales).numpy()
            )

        found = self.rbms_[0]._per_block(replace(self._later_rows(X), names=None), bounds)
        return found - (top._log_partition if log_partition is None else log_partition)
