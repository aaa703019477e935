"""The deep Boltzmann machine: layers that all pull on each other (Salakhutdinov and Hinton 2009)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from lowdim.core.errors import InputError
from lowdim.core.rows import Rows
from lowdim.core.types import Array
from lowdim.generative.boltzmann.base import BoltzmannMachine, check_size, example_rows
from lowdim.generative.boltzmann.dbn import DBN, layer_widths
from lowdim.generative.boltzmann.fitted import MEAN_FIELD_ROUNDS
from lowdim.generative.boltzmann.machine import Machine
from lowdim.generative.boltzmann.rbm import RBM

_PRE_TRAINING_SHARE = 0.3  # of the time
_UPPER_SHARE = 0.5


@dataclass(eq=False, repr=False)
class DBM(BoltzmannMachine):
    """A deep Boltzmann machine. A row's code is the mean-field probability that each top unit is on.

    Its layers are pre-trained as RBMs, and then trained together with persistent chains.

    Parameters
    ----------
    n_components : int or None
        The number of units in the top layer. None chooses up to 500.
    hidden : sequence of int, or None
        The widths of the layers below it. None chooses one.
    max_epochs, max_time : number or None
        Passes for each layer and for the joint training, and seconds for the whole fit.
    visible, n_gibbs_steps, batch_size, learning_rate, weight_decay, random_state, device, verbose
        As for `RBM`.

    Attributes
    ----------
    layer_weights_ : list of array
        The weights from each layer to the next, from the visible units up.
    layer_intercepts_ : list of array
        The biases of each layer, the visible one first.

    Examples
    --------
    >>> twins = np.random.default_rng(0).integers(2, size=(500, 2)).repeat(2, axis=1)
    >>> dbm = DBM(3, hidden=6, max_epochs=30).fit(twins)
    >>> dbm.transform(twins).shape, bool(dbm.log_likelihood(twins).mean() > -1.7)
    ((500, 3), True)
    """

    _: KW_ONLY
    hidden: Sequence[int] | int | None = None

    def _fit(self, rows: Rows) -> None:
        training = self._begin(rows)
        *below, self.n_components_ = widths = layer_widths(self.n_components, self.hidden, rows)
        if not below:
            raise InputError("A DBM needs at least one width in hidden. With none, it is an RBM.")
        self.hidden_ = tuple(below)
        check_size([rows.layout.width or rows.shape[1], *widths])
        names = ("visible", "n_gibbs_steps", "batch_size", "learning_rate", "weight_decay")
        early = training.part(_PRE_TRAINING_SHARE)
        settings = {name: getattr(self, name) for name in names}
        rbms = DBN(fine_tune=False)._grow_rbms(widths, DBN._affordable(rows, early), early, **settings)

        first = rbms[0]
        scale = first.visible_.scale.copy()
        scale[: len(first.noise_)] /= first.noise_
        self.mean_, self.visible_ = first.mean_, replace(first.visible_, scale=scale)
        start, links = self._joined(rbms)
        limits = self.visible_.noise_limits(self._states(example_rows(rows).matrix()), below[0])
        self._train(
            rows, training, start, first.noise_, limits, links=links, rate_share=0.5, n_temperatures=100
        )
        self.n_iter_ += sum(rbm.n_iter_ for rbm in rbms)
        self.readout_ = self._readout(example_rows(rows))

    @property
    def _spans(self) -> list[slice]:
        """Where each layer lies in its side of the machine."""
        widths = [len(self.mean_), *self.hidden_, self.n_components_]
        return [
            slice(sum(widths[at % 2 : at : 2]), sum(widths[at % 2 : at + 1 : 2])) for at in range(len(widths))
        ]

    def _between(self, weights: Tensor) -> list[Tensor]:
        """Views of the blocks that join each layer to the next."""
        pairs = enumerate(pairwise(self._spans))
        return [(weights.T if at % 2 else weights)[lower, upper] for at, (lower, upper) in pairs]

    def _joined(self, rbms: list[RBM]) -> tuple[Machine, Tensor | None]:
        """The RBMs as one machine, and which of its weights exist.

        An upper RBM has learned the same patterns in its visible layer as the one below already makes there.
        Its weights are halved, so as not to count them twice. Each unit keeps its field at the means.
        """
        parts = [rbm._single for rbm in rbms]
        means = [parts[0].x_mean, *(part.y_mean for part in parts)]
        fields = [
            parts[0].x_fields(means[1][None])[0],
            *(part.y_fields(part.x_mean[None])[0] for part in parts),
        ]
        x_mean, y_mean, x_field, y_field = (
            torch.cat(each[side::2]) for each in (means, fields) for side in (0, 1)
        )
        weights, links = torch.zeros(2, len(x_mean), len(y_mean))
        for block, linked, part in zip(self._between(weights), self._between(links), parts, strict=True):
            block.copy_(part.weights * (1 if part is parts[0] else _UPPER_SHARE))
            linked.fill_(1)
        biases = (x_field - weights @ y_mean, y_field - x_mean @ weights)
        return Machine(weights, *biases, x_mean, y_mean, parts[0].units), None if links.all() else links

    def _readout(self, rows: Rows) -> Array:
        """The ridge regression of the first hidden layer on the code, with its intercept as a last row.

        Clamping the top layer alone would let the layers below fall into whichever mode is nearest.
        """
        x, y_fields = self._double.infer(
            torch.from_numpy(self._states(rows.matrix(), float)), MEAN_FIELD_ROUNDS
        )
        codes, first = self._code_of(x, y_fields), y_fields[:, : self._n_first].sigmoid()
        gaps = codes - codes.mean(dim=0)
        gram = gaps.T @ gaps
        gram.diagonal().add_(0.1 * gram.diagonal().mean() * len(gram) / len(gaps) + 1e-6)
        slopes = torch.linalg.solve(gram, gaps.T @ first)
        return np.asarray(
            torch.vstack([slopes, first.mean(dim=0) - codes.mean(dim=0) @ slopes]).float().numpy()
        )

    @property
    def _n_first(self) -> int:
        return self.hidden_[0]

    def _code_of(self, x: Tensor, y_fields: Tensor) -> Tensor:
        return x[:, self._spans[-1]] if len(self.hidden_) % 2 else y_fields[:, self._spans[-1]].sigmoid()

    def _decode(self, codes: Array) -> Array:
        readout = torch.tensor(self.readout_.astype(codes.dtype))
        return self._rows_below(torch.addmm(readout[-1], torch.tensor(codes), readout[:-1]).clamp(0, 1))

    @property
    def layer_weights_(self) -> list[Array]:
        return [
            self.components_.T,
            *(block.numpy().copy() for block in self._between(self._single.weights)[1:]),
        ]

    @property
    def layer_intercepts_(self) -> list[Array]:
        self._require_fitted()
        found = [self.weights_["y_bias" if at % 2 else "x_bias"][span] for at, span in enumerate(self._spans)]
        return [found[0][self.visible_.order.argsort()], *found[1:]]
