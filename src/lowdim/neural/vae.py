"""The variational autoencoder (Kingma and Welling 2014). Its objectives are in `parts/gaussian_code.py`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch

from lowdim.core.errors import InputError
from lowdim.core.estimator import derived
from lowdim.core.progress import Progress
from lowdim.core.rows import Rows
from lowdim.core.settings import check_count, check_number
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.neural.assembly import Assembly
from lowdim.neural.disentanglement import mutual_information_gap
from lowdim.neural.parts.bottlenecks import Bottleneck
from lowdim.neural.parts.columns import Columns, is_nearly_two_valued
from lowdim.neural.parts.likelihoods import Bernoulli
from lowdim.neural.stochastic import Stochastic
from lowdim.neural.training import sizing
from lowdim.neural.training.variational import Variational

_ACTIVE_VARIANCE = 0.01  # of a unit's mean over the rows (Burda et al. 2016)
_CELLS_AT_ONCE = 2**20


@dataclass(eq=False, repr=False)
class VAE(Stochastic):
    """A variational autoencoder, with all of `Autoencoder`'s parameters. `transform` gives the mean code.

    Parameters
    ----------
    beta : float
        The weight of the KL term. 1 is the ELBO.
    total_correlation : float
        The weight of a further penalty on dependence between the units. beta-TCVAE's beta is this plus 1.
    n_importance_samples : int
        Above 1, train on the importance-weighted bound.
    free_nats : float
        This much of the KL term costs nothing, so that the code never collapses whole.
    likelihood : str or callable
        "auto" is Bernoulli for nearly two-valued data such as handwriting, which is then binarised afresh
        at each draw. Otherwise it is as for `Autoencoder`, and the noise's size is learned.

    Attributes
    ----------
    active_units_, n_active_units_
        The units whose mean varies over the rows, the most varying first, and their count.
    history_ : list of dict
        Its validation_error is the objective in nats per row: by default, minus the ELBO.

    Examples
    --------
    >>> t = np.random.default_rng(0).uniform(-2, 2, 500)
    >>> vae = VAE(3).fit(np.column_stack([np.sin(t), np.cos(t), t, t**2]))
    >>> vae.sample(5).shape, vae.traverse().shape[1:]
    ((5, 4), (9, 4))
    """

    _: KW_ONLY
    bottleneck: str | Callable[[int], Bottleneck] = "gaussian"
    beta: float = 1.0
    total_correlation: float = 0.0
    n_importance_samples: int = 1
    free_nats: float = 0.5

    _bottlenecks: ClassVar[tuple[str, ...]] = ("gaussian",)
    _task = Variational

    def _check_settings(self) -> None:
        super()._check_settings()
        check_number("beta", self.beta)
        check_number("total_correlation", self.total_correlation, zero=True)
        check_number("free_nats", self.free_nats, zero=True)
        check_count("n_importance_samples", self.n_importance_samples)

    def _fit(self, rows: Rows) -> None:
        super()._fit(rows)
        sample = rows.sample(min(2000, max(64, 2**22 // rows.shape[1])), 0)
        variances = self._codes(sample).var(axis=0)
        self.n_active_units_ = int((variances > _ACTIVE_VARIANCE).sum())
        self.active_units_ = np.argsort(-variances)[: self.n_active_units_]

    def _choose_likelihood(self, rows: Rows) -> Any:
        likelihood = super()._choose_likelihood(rows)
        return "bernoulli" if likelihood == "auto" and is_nearly_two_valued(rows) else likelihood

    def _suits_pca(self) -> bool:
        # Disentangled axes are not PCA's.
        return not self.total_correlation and self.beta <= 1

    def _first_error(self) -> float:
        """That of probabilistic PCA's noise, or a little of the weakest component if PCA leaves none."""
        pca, n_codes = self.linear_.pca, self.n_components_
        width = len(pca.mean_)
        left = self.linear_.error / max(width - n_codes, 1)
        return float(width * (left or 0.005 * pca.explained_variance_[min(n_codes, pca.rank_) - 1]))

    def _bottleneck_settings(self, columns: Columns, on_pca: bool) -> dict[str, Any]:
        weights = {"beta": self.beta, "tc_weight": self.total_correlation, "free_nats": self.free_nats}
        return weights | {
            "n_draws": self.n_importance_samples,
            "warms_up": not (on_pca or self.total_correlation),
        }

    def _pace(self, assembly: Assembly, n_rows: int) -> sizing.Pace:
        pace = super()._pace(assembly, n_rows)
        # The code's own noise guards against overfitting, where the rows are many.
        decay = pace.decay / 4 if n_rows >= 20_000 else pace.decay
        return replace(pace, rate=pace.rate / 2, decay=decay, patience=math.inf)

    @derived
    def _code_units(self) -> Array:
        return np.ones(self.n_components_)

    def _code_moments(self, view: Matrix) -> Array:
        raw, bottleneck = self._raw_code(view), self._network_for(view).bottleneck
        return torch.stack([bottleneck.code(raw), bottleneck.log_deviations(raw).exp()], dim=1).numpy()  # type: ignore[operator]

    def _draw_codes(self, view: Matrix, generator: np.random.Generator) -> Array:
        moments = self._code_moments(view)
        return np.asarray(
            moments[:, 0] + moments[:, 1] * generator.standard_normal(moments[:, 0].shape), view.dtype
        )

    def sample(self, n: int = 1, random_state: Any = None, *, noise: bool = True) -> Array:
        """Draw codes from the prior, and a row for each. Without `noise`, give each code's mean row."""
        generator = self._generator(random_state)
        codes = generator.standard_normal((check_count("n", n), self.n_components_))
        return self.sample_rows(codes, generator) if noise else self.inverse_transform(codes)

    def log_likelihood(self, X: Any, n_samples: int = 1000, random_state: Any = None) -> Array:
        """log p(x) of each row's observed cells in nats, by importance sampling. It errs on the low side."""
        return self._bounds(
            X, n_samples, random_state, lambda weights: weights.logsumexp(0) - math.log(n_samples)
        )

    def elbo(self, X: Any, n_samples: int = 10, random_state: Any = None) -> Array:
        """The evidence lower bound of each row, in nats."""
        return self._bounds(X, n_samples, random_state, lambda weights: weights.mean(0))

    def _bounds(self, X: Any, n_samples: int, random_state: Any, summary: Callable[[Any], Any]) -> Array:
        check_count("n_samples", n_samples)
        generator, n_rows, n_done = self._generator(random_state), self._later_rows(X).shape[0], 0
        assembly: Any = self._single
        likelihood, at_once = assembly.likelihood, max(1, _CELLS_AT_ONCE // max(len(self.mean_), 256))

        def log_weights(raw: torch.Tensor, targets: torch.Tensor, count: int) -> torch.Tensor:
            codes, log_ratios = assembly.bottleneck.draws(raw, count, generator)
            outputs, has_gaps = assembly.decode(codes.flatten(0, 1)), bool(targets.isnan().any())
            repeated = targets.expand(count, -1) if len(targets) == 1 else targets.repeat(count, 1)
            return log_ratios - likelihood.loss(outputs, repeated, has_gaps).view(count, -1)  # type: ignore[no-any-return]

        def bounds(values: Matrix) -> Array:
            nonlocal n_done
            if isinstance(likelihood, Bernoulli):
                values = likelihood.binarised(dense(values), generator)
            raws = self._raw_code(self.layout_.numeric_view(values)).float()
            targets = torch.tensor(likelihood.targets(dense(values)), dtype=torch.float32)
            counts, step = np.diff([*range(0, n_samples, at_once), n_samples]), max(1, at_once // n_samples)
            found = []
            for raw, wanted in zip(raws.split(step), targets.split(step), strict=True):
                found.append(
                    summary(torch.cat([log_weights(raw, wanted, count) for count in counts]).double())
                )
                n_done += len(raw)
                progress.update(n_done / n_rows)
            return np.asarray((torch.cat(found) - likelihood.constants(targets.double())).numpy())

        with Progress("Importance sampling", self.verbose) as progress:
            return self._per_block(X, bounds)

    def interpolate(self, start: Any, end: Any, n_steps: int = 9) -> Array:
        """The rows along the straight line between the codes of two rows."""
        first, last = (self._code_of(row) for row in (start, end))
        return self.inverse_transform(np.linspace(first, last, check_count("n_steps", n_steps, least=2)))

    def traverse(
        self, row: Any = None, units: Sequence[int] | None = None, n_steps: int = 9, reach: float = 2.0
    ) -> Array:
        """(units, steps, ...): each unit moved alone from -`reach` to `reach`, the active ones by default.

        The others stay at the code of `row`, or without one at zero.
        """
        self._require_fitted()
        code = np.zeros(self.n_components_) if row is None else self._code_of(row)
        chosen = np.ravel(self.active_units_ if units is None else units)
        if not len(chosen) or chosen.dtype.kind not in "iu" or not np.isin(chosen, range(len(code))).all():
            raise InputError(
                f"units must be some whole numbers from 0 to {len(code) - 1}, not {chosen.tolist()}."
            )
        codes = np.tile(code, (len(chosen), check_count("n_steps", n_steps, least=2), 1))
        codes[np.arange(len(chosen)), :, chosen] = np.linspace(-reach, reach, n_steps)
        rows = self.inverse_transform(codes.reshape(-1, len(code)))
        return rows.reshape(len(chosen), n_steps, *rows.shape[1:])

    def _code_of(self, row: Any) -> Array:
        values = dense(row).reshape(1, -1)
        return np.asarray(self.encode_distribution(Rows.of(values))[0][0])

    def mutual_information_gap(self, X: Any, factors: Any) -> float:
        """From 0 to 1: how far each known factor, a column of `factors`, is held by one unit alone."""
        return mutual_information_gap(self.encode_distribution(X)[0], factors)

    def findings(self) -> dict[str, float]:
        return {"active units": self.n_active_units_}
