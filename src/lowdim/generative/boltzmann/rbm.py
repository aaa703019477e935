"""The restricted Boltzmann machine: log p(v, h) = v'Wh + a'v + b'h - log Z (Smolensky 1986; Hinton 2002)."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch
from torch import Tensor

from lowdim.core.estimator import derived, is_finite
from lowdim.core.rows import Rows
from lowdim.core.settings import check_choice
from lowdim.core.types import Array, Matrix
from lowdim.generative.boltzmann.base import BoltzmannMachine, check_size, default_width, example_rows
from lowdim.generative.boltzmann.start import first_machine, first_noise
from lowdim.linear.projection import Projection


@dataclass(eq=False, repr=False)
class RBM(BoltzmannMachine):
    """A restricted Boltzmann machine. A row's code is the probability that each hidden unit is on.

    Parameters
    ----------
    n_components : int or None
        The number of hidden units. None chooses up to 500.
    visible : "auto", "binary" or "gaussian"
        "auto" is binary for nearly two-valued data such as handwriting, in any range, and otherwise
        Gaussian with a learned noise per column. A `Model`'s booleans and categories get their own units.
    persistent : bool
        Keep the chains from step to step. False is CD-k, which starts them from each batch.
    n_gibbs_steps : int or None
        The k of either. None chooses it.
    max_epochs, max_time : number or None
        Train for up to this many passes, or seconds. Training ends sooner once it stops gaining.
    batch_size, learning_rate, weight_decay : number or None
        None chooses them. The rate is Adam's.
    random_state, device, verbose
        As for every estimator.

    Attributes
    ----------
    components_, intercept_visible_, intercept_hidden_
        W', a and b. They act on the visible units, which for data of 0s and 1s are the data itself.
    history_ : list of dict
        Its validation_error is a quick estimate of the held-out negative log-likelihood per row.

    Examples
    --------
    >>> twins = np.random.default_rng(0).integers(2, size=(500, 2)).repeat(2, axis=1)
    >>> rbm = RBM(4).fit(twins)
    >>> rbm.sample(5).shape, bool(rbm.log_likelihood(twins).mean() > -1.5)
    ((5, 4), True)
    """

    _: KW_ONLY
    persistent: bool = True

    def _fit(self, rows: Rows) -> None:
        training = self._begin(rows)
        check_choice("persistent", self.persistent, (False, True))
        count = self.n_components_ = self.n_components or default_width(rows)
        check_size([rows.layout.width or rows.shape[1], count])
        self._measure_columns(rows, training)
        visible, examples = self.visible_, self._states(example_rows(rows).matrix())
        limits, means = visible.noise_limits(examples, count), visible.states(self.mean_[None], np.float32)[0]
        gaussian = np.nan_to_num(examples[:, : visible.n_gaussian])
        noise = first_noise(gaussian, limits)
        start = first_machine(visible.units, means, gaussian / noise, count, training.seed)
        self._train(rows, training, start, noise, limits, is_persistent=self.persistent)

    @property
    def _n_first(self) -> int:
        return self.n_components_

    @derived
    def _projection(self) -> Projection:
        place = self.visible_.order.argsort()
        filters = self.components_ / self.visible_.scale[place]
        return Projection.oblique(self.visible_.zero[place], filters, filters, np.ones(len(filters)))

    def _encode_view(self, view: Matrix) -> Array:
        """Complete rows that need no clipping take one product, and stay sparse if they are."""
        if self.visible_.clips_none_of(view):
            with np.errstate(invalid="ignore", over="ignore"):
                fields = self._projection.encode(view)
                if is_finite(fields):
                    odds = np.exp(np.subtract(-self.weights_["y_bias"], fields, out=fields), out=fields)
                    return np.asarray(np.reciprocal(np.add(odds, 1, out=odds), out=odds))
        return super()._encode_view(view)

    def _code_of(self, x: Tensor, y_fields: Tensor) -> Tensor:
        return y_fields.sigmoid()

    def _decode(self, codes: Array) -> Array:
        return self._rows_below(torch.tensor(codes))

    @property
    def intercept_visible_(self) -> Array:
        self._require_fitted()
        return np.asarray(self.weights_["x_bias"][self.visible_.order.argsort()])

    @property
    def intercept_hidden_(self) -> Array:
        self._require_fitted()
        return np.asarray(self.weights_["y_bias"])
