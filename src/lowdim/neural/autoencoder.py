"""The autoencoder: networks f and g that minimise the error of g(f(x)) (Hinton and Salakhutdinov 2006)."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning

from lowdim.core.errors import InputError
from lowdim.core.evidence import is_really_lower
from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.neural.assembly import Assembly
from lowdim.neural.base import refuse_one_row
from lowdim.neural.blueprint import Blueprint
from lowdim.neural.linear_start import LinearStart
from lowdim.neural.parts.columns import Columns
from lowdim.neural.parts.corruption import Corruption
from lowdim.neural.settings import Settings, widths_of
from lowdim.neural.trained import Trained
from lowdim.neural.training import sizing
from lowdim.neural.training.fitting import Training
from lowdim.neural.training.reconstruction import Material, Reconstruction
from lowdim.neural.training.trainer import first_record

_FEWEST_STEPS = 10


class Autoencoder(Trained, Settings):
    """An autoencoder that starts as PCA, and stays PCA unless held-out rows show it is better.

    Parameters
    ----------
    n_components : int or None
        The length of the code. None takes the length that `PCA("auto")` picks.
    hidden : sequence of int, or None
        The encoder's hidden widths or counts of channels, which the decoder mirrors. None chooses them.
    network : "dense", "conv" or callable
        Your own is given (n_inputs, n_components, n_outputs), and returns a torch module with `encode`
        and `decode`.
    image_shape : (height, width), (height, width, channels) or None
        Says that flat rows are images.
    tied : bool
        Use the transposes of the encoder's weights in the decoder.
    init : "auto", "pca" or "random"
        "pca" adds the network to a fixed PCA, which "auto" does wherever the other parts allow.
        "random" is the plain network, with no PCA to fall back on.
    corruption, noise
        See `DenoisingAutoencoder`.
    bottleneck : "plain", "rectified", "logistic" or callable
        Your own is given `n_components`, and returns a `Bottleneck`.
    likelihood : "auto", "gaussian", "bounded", "bernoulli" or callable
        "bounded" clips the output to the limits that the data shows, and is what "auto" uses for any
        but a linear network. For a `Model`'s table, "auto" gives each column the likelihood of its
        kind. Your own is given the `Columns`, and returns a `Likelihood`.
    max_epochs, max_time : number or None
        Train for up to this many passes, or seconds. Training ends sooner once it stops gaining.
    batch_size, learning_rate, weight_decay : number or None
        None chooses them.
    random_state, device, verbose
        As for every estimator.

    Attributes
    ----------
    history_ : list of dict
        One record per validation, from step 0 on: step, epoch, seconds, rate, training_loss and
        validation_error, which is the squared error per held-out row.
    uses_network_ : bool
        False if the model is PCA, because the network was no better.
    hidden_, n_iter_, filters_
        The widths, the number of steps taken, and the first layer's weights.

    Examples
    --------
    >>> import numpy as np
    >>> t = np.linspace(-2, 2, 400)
    >>> arc = np.column_stack([np.sin(t), np.cos(t)])
    >>> Autoencoder(1).fit(arc).variance_explained(arc) > 0.99
    True
    """

    _task: Callable[..., Reconstruction] = Reconstruction
    _excludes_norm_outliers = True

    def _fit(self, rows: Rows) -> None:
        training = Training.of(self, rows)
        refuse_one_row(self, rows)
        self._check_settings()
        rows = self._with_image_shape(rows)
        self.layout_, likelihood = rows.layout, self._choose_likelihood(rows)
        on_pca = self._suits_pca() if self.init == "auto" else self.init == "pca"
        fit_start = partial(LinearStart.fit, training=training, is_read=on_pca)
        overall = fit_start(rows, self.n_components or self._default_length(rows))
        self.mean_, self.n_components_ = overall.pca.mean_, overall.n_codes
        hidden = widths_of(self.hidden)
        self.hidden_ = self._default_hidden(rows) if hidden is None else hidden
        self.history_ = [first_record(overall.error)]

        is_linear = not self.hidden_ and self.network == "dense" and self.likelihood == "auto"
        has_nothing_to_gain = not overall.error or is_linear or rows.shape[0] < 10 or self.max_epochs == 0
        self.uses_network_ = False
        if not (on_pca and self._is_plain and has_nothing_to_gain):
            with torch.inference_mode(False), torch.enable_grad():
                self.uses_network_ = self._train(rows, overall, fit_start, training, likelihood, on_pca)
        if not self.uses_network_:
            self.linear_, self.blueprint_, self.weights_ = overall.trimmed(), None, None
        self.n_iter_ = int(self.history_[-1]["step"])

    def _train(
        self,
        rows: Rows,
        overall: LinearStart,
        fit_start: Callable[[Rows, int], LinearStart],
        training: Training,
        likelihood: Any,
        on_pca: bool,
    ) -> bool:
        """Train a network, and say whether to keep it."""
        rest, held = sizing.validation_split(rows, len(self.mean_), training.seed)
        start = overall
        if on_pca and self._is_plain and sizing.pca_overfits(rows.shape[0], len(self.mean_)):
            # A PCA that has seen the validation rows would hide what the network gains on new ones.
            with suppress(InputError):  # the other rows may be all equal
                start = unseen if (unseen := fit_start(rest, overall.n_codes)).error else overall
        self.linear_ = start
        self.blueprint_ = blueprint = self._draw_up(rows, held, likelihood, on_pca)
        assembly = Assembly(blueprint, start.pca, training.seed)
        # Invented counts would lack the noise that the negative binomial is there to learn.
        may_invent = self._is_plain and bool(self.hidden_) and not rows.layout.is_counts
        material = Material(
            rest, held, self._inputs, overall.has_gaps, training.seed, blueprint.corruption, may_invent
        )
        pace = self._pace(assembly, rest.shape[0])
        self.history_, task = training.run(assembly, pace, rest, partial(self._task, assembly, material))
        self._keep_weights(assembly)
        self.residuals_ = task.residuals()
        if (
            not on_pca
            and self.max_time
            and self.max_epochs is None
            and self.history_[-1]["step"] < _FEWEST_STEPS
        ):
            warnings.warn(
                f"max_time left time for only {self.history_[-1]['step']:.0f} steps, "
                "so the network is all but untrained. Allow more time.",
                ConvergenceWarning,
                stacklevel=2,
            )
        if not (on_pca and self._is_plain):
            return True
        # The rival is PCA of all rows. On new rows it does a little better than the PCA of the rest.
        share = 1 - rest.shape[0] / rows.shape[0]
        rival_errors = (1 - share) * start.errors(held) + share * overall.errors(held)
        return rows.workers.decide(is_really_lower(task.held_out_errors(), rival_errors))

    def _draw_up(self, rows: Rows, held: Rows, likelihood: Any, on_pca: bool) -> Blueprint:
        start, corruption, added_variance = self.linear_, None, 0.0
        columns = Columns.of(rows, held, start.pca, self._first_error() if on_pca else start.pca.var_.sum())
        if self.corruption is not None:
            clean = dense(rows.sample(max(100, 2**18 // len(self.mean_)), 0).numeric_view().matrix()).astype(
                float
            )
            corruption = Corruption.chosen(self.corruption, self.noise, clean, columns)
            noisy = corruption(clean, columns, np.random.default_rng(0))
            added_variance = float(np.nanmean((noisy - clean) ** 2))
            if on_pca:  # the noise that lies within PCA's subspace passes through it
                passed = np.mean((start.encode(noisy) - start.encode(clean)) ** 2) * start.n_codes
                columns = replace(columns, unit=float(np.sqrt(columns.unit**2 + passed / len(self.mean_))))
        if likelihood == "auto":
            is_deep = self.hidden_ or self.network != "dense" or self.bottleneck == "rectified"
            likelihood = "bounded" if is_deep else "gaussian"
        parts = (self.network, likelihood, self.bottleneck, self._bottleneck_settings(columns, on_pca))
        return Blueprint(
            start.n_codes, self.hidden_, self.tied, on_pca, *parts, corruption, added_variance, columns
        )

    @property
    def _is_plain(self) -> bool:
        """Whether all it does is reconstruct, so that PCA can stand in for it."""
        return self.corruption is None and self.bottleneck == "plain"

    @property
    def starts_as_pca(self) -> bool:
        """Whether the first record of `history_` is PCA's error."""
        return self._is_plain and self.init != "random"

    def _suits_pca(self) -> bool:
        return self.bottleneck == "plain"

    def _first_error(self) -> float:
        """The squared error per row that a start from PCA leaves to the network. It is never zero."""
        return self.linear_.error or 1e-4 * float(self.linear_.pca.var_.sum())

    def _default_length(self, rows: Rows) -> int | None:
        return None

    def _default_hidden(self, rows: Rows) -> tuple[int, ...]:
        if self.network == "conv":
            assert rows.layout.picture
            return sizing.channel_counts(rows.layout.picture)
        return sizing.hidden_widths(rows.shape[0], len(self.mean_), self.n_components_, self.max_time)

    def _bottleneck_settings(self, columns: Columns, on_pca: bool) -> dict[str, Any]:
        return {}

    def _pace(self, assembly: Assembly, n_rows: int) -> sizing.Pace:
        if self.network == "conv":
            return sizing.convolutional_pace(assembly.network.products_per_row, len(self.mean_))
        if not self.hidden_ and self.bottleneck not in ("plain", "gaussian"):
            return sizing.shallow_pace(assembly, n_rows, len(self.mean_))
        return sizing.dense_pace(assembly, self.hidden_, n_rows, len(self.mean_))

    def _choose_likelihood(self, rows: Rows) -> Any:
        """A name or a user's own, or "auto" for squared error in the form that suits the network."""
        if self.likelihood == "auto":
            return "by-column" if any(group.kind != "real" for group in rows.layout.groups) else "auto"
        if isinstance(self.likelihood, str) and not rows.layout.is_numeric:
            raise InputError(
                "Categories and count matrices have their own likelihoods. Leave likelihood='auto'."
            )
        return self.likelihood

    def refitted(self, X: Any) -> Self:
        """The PCA that this fell back on, fitted afresh to `X` without trying a network again."""
        settings = self.get_params(deep=False) | {"n_components": self.n_components_}
        other = type(self)(**settings | {"max_epochs": 0}).fit(X).set_params(**settings)
        other.history_, other.n_iter_ = self.history_, self.n_iter_
        return other  # type: ignore[no-any-return]
