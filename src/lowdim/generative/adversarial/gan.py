"""The generative adversarial network (Goodfellow et al. 2014). Its objective is in `contest.py`."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from lowdim.core.errors import InputError
from lowdim.core.progress import Verbose
from lowdim.core.rows import Rows
from lowdim.core.settings import check_choice, check_count, check_number, generator_for
from lowdim.core.sources import dense
from lowdim.core.splitting import drop_duplicates, split_validation_rows
from lowdim.core.types import Array, Matrix
from lowdim.generative.adversarial.contest import Contest
from lowdim.generative.adversarial.critic import convolutional_critic, dense_critic
from lowdim.generative.adversarial.generator import Encoder, Generator
from lowdim.generative.adversarial.inversion import Inversion
from lowdim.generative.adversarial.space import Space
from lowdim.generative.adversarial.start import Start
from lowdim.neural.base import NetworkEstimator, refuse_one_row, weights_of, with_weights
from lowdim.neural.linear_start import LinearStart
from lowdim.neural.parts.columns import Columns
from lowdim.neural.parts.networks import seeded
from lowdim.neural.settings import widths_of, with_image_shape
from lowdim.neural.training import sizing
from lowdim.neural.training.fitting import Training

_LONGEST_DEFAULT_CODE = 64
_SHORTEST_SIDE_TO_CONVOLVE = 12
_FACTORS_FOR_GAPS = 16
_MOST_CHECKED = 1000  # rows
_CONTEST_SHARE = 0.9  # of the time


@dataclass(eq=False, repr=False)
class GAN(NetworkEstimator[Any]):
    """A generator trained against a discriminator, and then an encoder trained to invert it.

    The generator starts as PCA's decoder, and its codes come from a mixture of Gaussians.

    Parameters
    ----------
    n_components : int or None
        The length of the code. None takes the number of columns, up to 64.
    network : "auto", "dense" or "conv"
        "auto" is "conv" for images of at least 12 pixels a side.
    hidden : sequence of int, or None
        The discriminator's widths or counts of channels, which the generator mirrors. None chooses them.
    image_shape : (height, width), (height, width, channels) or None
        Says that flat rows are images.
    n_clusters : int or None
        The number of Gaussians that codes are drawn from. None takes as many as the rows can support.
    penalty : float
        The weight of the discriminator's squared gradient, relative to the spread within a cluster.
    max_epochs, max_time : number or None
        Train for up to this many passes, or seconds. Training ends sooner once it stops gaining.
    batch_size, learning_rate : number or None
        None chooses them.
    random_state, device, verbose
        As for every estimator.

    Attributes
    ----------
    history_ : list of dict
        As for `Autoencoder`. Its validation_error is a distance between samples and held-out rows.
    network_, hidden_, n_clusters_, n_iter_
        What was chosen, and the number of adversarial steps taken.

    Examples
    --------
    >>> t = np.random.default_rng(0).uniform(0, 2 * np.pi, 1000)
    >>> gan = GAN(max_epochs=10).fit(np.column_stack([np.sin(t), np.cos(t)]))
    >>> float(np.linalg.norm(gan.sample(500), axis=1).mean().round(1))
    1.0
    """

    n_components: int | None = None
    _: KW_ONLY
    network: str = "auto"
    hidden: Sequence[int] | int | None = None
    image_shape: Sequence[int] | None = None
    n_clusters: int | None = None
    penalty: float = 0.4
    max_epochs: float | None = None
    max_time: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    random_state: Any = 0
    device: str = "auto"
    verbose: Verbose = "auto"

    _excludes_norm_outliers = True

    def _fit(self, rows: Rows) -> None:
        training = Training.of(self, rows)
        self._check_settings()
        refuse_one_row(self, rows)
        rows = with_image_shape(rows, self.image_shape, self.network)
        self.layout_ = rows.layout
        overall = LinearStart.fit(rows, 1, training, is_read=False).pca
        self.mean_ = overall.mean_
        self._choose_sizes(rows)

        # Few rows are all needed for training. The distance counts copies of them against the generator.
        rest, held = rows, rows.sample(self._most_checked, training.seed)
        if drop_duplicates(rows).shape[0] > _MOST_CHECKED:
            rest, held = split_validation_rows(
                rows, lambda n_rows: min(self._most_checked, n_rows // 5), training.seed
            )
        sample = rest.sample(max(64, min(2**24 // len(self.mean_), 50_000)), training.seed)
        columns = Columns.of(rows, sample, overall, 1.0)
        self.space_ = Space.of(columns, dense(sample.numeric_view().matrix()))
        points = self.space_.stored_points(sample.matrix())
        start = self._start(points, training, rows)

        with torch.inference_mode(False), torch.enable_grad():
            generator = self._contest(start, training.part(_CONTEST_SHARE), rest, held)
            if not self.layout_.picture:
                real, count = torch.from_numpy(points).to(generator.grain), 4 * self._most_checked
                generator.match_piles(real, count, generator_for(training.seed))
            encoder = self._invert(generator, start, training, rest, held)
        self.weights_ = weights_of(nn.ModuleDict({"generator": generator, "encoder": encoder}))

    def _check_settings(self) -> None:
        for name in ("n_components", "n_clusters"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        check_choice("network", self.network, ("auto", "dense", "conv"))
        check_number("penalty", self.penalty, zero=True)
        if widths_of(self.hidden) == ():
            raise InputError("A GAN needs at least one width in hidden.")

    def _choose_sizes(self, rows: Rows) -> None:
        picture, width = rows.layout.picture, len(self.mean_)
        self.n_components_ = self.n_components or min(width, _LONGEST_DEFAULT_CODE)
        is_large_image = picture and min(picture.height, picture.width) >= _SHORTEST_SIDE_TO_CONVOLVE
        self.network_ = self.network if self.network != "auto" else "conv" if is_large_image else "dense"
        self.encoder_hidden_ = sizing.hidden_widths(rows.shape[0], width, self.n_components_, None)
        self.hidden_ = widths_of(self.hidden) or (
            sizing.channel_counts(picture)
            if picture and self.network_ == "conv"
            else sizing.hidden_widths(rows.shape[0], width, self.n_components_, self.max_time)
        )

    @property
    def _most_checked(self) -> int:
        return max(16, min(_MOST_CHECKED, 2**22 // len(self.mean_)))

    def _start(self, points: Array, training: Training, rows: Rows) -> Start:
        gaps = np.isnan(points)
        points[:, gaps.all(axis=0)] = 0  # the column's few values are all in other rows
        n_factors = min(self.n_components_, _FACTORS_FOR_GAPS if gaps.any() else math.inf)
        linear = LinearStart.fit(Rows.of(points), int(n_factors), training, is_read=True)
        start = Start.fit(points, linear, self.n_components_, self.n_clusters, training.seed)
        self.linear_, start = rows.workers.decide((linear, start))
        self.n_clusters_ = len(start.shares)
        return start

    def _contest(self, start: Start, training: Training, rows: Rows, held: Rows) -> Generator:
        picture, width = self.layout_.picture, len(self.mean_)
        with seeded(training.seed):
            generator = self._new_generator().float()
            if picture and self.network_ == "conv":
                critic = convolutional_critic(picture, self.hidden_)
            else:
                critic = dense_critic(width, self.hidden_, start.grain)
        generator.begin_at(start)
        pace = self._pace(critic.products_per_row)
        setup = training.setup(pace, rows)
        for player in (generator, critic):
            player.to(setup.device).mixed_precision = setup.is_mixed
        task = Contest(
            generator,
            critic,
            lambda player: training.optimiser(player, pace, rows.workers),
            self.space_,
            self.space_.stored_points(held.matrix()),
            self.penalty,
            training.seed,
        )
        self.history_ = training.drive(task, setup, rows)
        self.n_iter_ = int(self.history_[-1]["step"])
        task.average.mixed_precision = setup.is_mixed
        return task.average

    def _pace(self, critic_products: int) -> sizing.Pace:
        """A step passes through the discriminator about as often as three steps of an autoencoder."""
        width, products = len(self.mean_), 4 * critic_products
        if self.network_ == "conv":
            pace = replace(sizing.convolutional_pace(products, width), patience=20_000)
        else:
            batch = int(np.clip(2**16 / width, 64, 256))
            pace = sizing.Pace(0, 0, batch, 1000 if width < 100 else 20_000, products)
        return replace(pace, rate=0.002, decay=0, momentum=0.5, check_cost=0.3)

    def _invert(
        self, generator: Generator, start: Start, training: Training, rows: Rows, held: Rows
    ) -> Encoder:
        with seeded(training.seed):
            encoder = self._new_encoder(min(start.grain, 1.0))
        pace = sizing.dense_pace(encoder, self.encoder_hidden_, rows.shape[0], len(self.mean_))
        pace = replace(pace, rate=pace.rate / 2, batch=self._pace(1).batch, patience=300)
        training = replace(training, max_epochs=None, learning_rate=None)
        setup = training.setup(pace, rows)._replace(max_steps=min(self.n_iter_, 300 + self.n_iter_ // 4))
        optimiser = training.optimiser(encoder.to(generator.grain.device), pace, rows.workers)
        jitter = start.grain if drop_duplicates(rows).shape[0] <= _MOST_CHECKED else 0  # none were held out
        task = Inversion(
            encoder, generator, optimiser, self.space_, self._inputs, held.matrix(), jitter, training.seed
        )
        training.drive(task, setup, rows)
        return encoder

    def _inputs(self, points: Array) -> Array:
        """The code's own components are whitened, and later ones keep their size beside the last of those."""
        rank = self.linear_.pca.rank_
        variances = self.linear_.pca.explained_variance_[:rank]
        deviations = np.sqrt(np.maximum(variances, variances[min(self.n_components_, rank) - 1]))
        return np.asarray(self.linear_.components(points)[:, :rank] / deviations, points.dtype)

    def _new_generator(self) -> Generator:
        return Generator(self.space_, self.n_components_, self.n_clusters_, self.network_, self.hidden_)

    def _new_encoder(self, reach: float = 1.0) -> Encoder:
        return Encoder(self.linear_.pca.rank_, self.n_components_, self.encoder_hidden_, reach)

    def _assembled(self, dtype: torch.dtype) -> Any:
        with seeded(0):
            both = nn.ModuleDict({"generator": self._new_generator(), "encoder": self._new_encoder()})
        return with_weights(both.to(dtype), self.weights_)

    def _rows_per_block(self) -> int:
        return max(1, 2**17 // len(self.mean_)) if self.network_ == "conv" else super()._rows_per_block()

    def _encode(self, values: Matrix) -> Array:
        view = dense(self.layout_.numeric_view(values))
        inputs = self._inputs(self.space_.points(view).astype(values.dtype))
        codes: Array = self._network_for(values).encoder(torch.from_numpy(inputs)).numpy()
        codes[np.isinf(view).any(axis=1)] = np.nan  # a constant or warped column would hide it
        return codes

    def _decode(self, codes: Array) -> Array:
        points = self._network_for(codes).generator.expected(torch.tensor(codes))
        return self.space_.view(points.numpy()).astype(codes.dtype, copy=False)

    def sample(self, n: int = 1, random_state: Any = None, *, noise: bool = True) -> Array:
        """Draw codes from the prior, and a row for each. Without `noise`, give each code's mean row."""
        draws, generator = self._generator(random_state), self._single.generator
        rows = np.empty((check_count("n", n), len(self.mean_)))
        size = self._rows_per_block()
        for start in range(0, n, size):
            count = min(size, n - start)
            points = (
                generator.sample(count, draws)
                if noise
                else generator.expected(generator.draw_codes(count, draws))
            )
            rows[start : start + count] = self.space_.view(points.numpy(), on_steps=noise)
        return self._shaped_as_fitted(rows)
