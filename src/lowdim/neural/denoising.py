"""The denoising autoencoder: g(f(corrupt(x))) should be x (Vincent et al. 2010).

With Gaussian noise of deviation s, (g(f(x)) - x) / s^2 estimates the score, the gradient of the log-density
of the noisy data (Alain and Bengio 2014). Corrupting and reconstructing in turn is a Markov chain that
settles on the data's distribution (Bengio et al. 2013).
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.rows import Rows
from lowdim.core.settings import check_count
from lowdim.core.sources import dense
from lowdim.core.threads import own_threads
from lowdim.core.types import Array, Matrix
from lowdim.neural.parts.corruption import Corrupt
from lowdim.neural.stochastic import Stochastic

_LONGEST_DEFAULT_CODE = 128
_DRAWS_FOR_MOMENTS = 64


@dataclass(eq=False, repr=False)
class DenoisingAutoencoder(Stochastic):
    """An autoencoder that learns to undo noise. It takes all of `Autoencoder`'s parameters.

    Parameters
    ----------
    n_components : int or None
        The code may be longer than a row. None is the row's own length, up to 128.
    corruption : "auto", "gaussian", "masking", "salt-and-pepper", "swap" or callable
        "auto" is Gaussian for numbers, swap for a mixed table and masking for counts. Your own is
        given an array of rows and a NumPy generator, and returns the corrupted rows.
    noise : float or None
        The deviation of Gaussian noise in the data's units, or else the share of cells that are hit.
        A `Model` standardises a table's columns first.

    Attributes
    ----------
    corruption_, noise_
        What was used.

    Examples
    --------
    >>> t = np.linspace(0, 2 * np.pi, 500)
    >>> circle = np.column_stack([np.sin(t), np.cos(t)])
    >>> model = DenoisingAutoencoder(noise=0.2).fit(circle)
    >>> np.linalg.norm(model.denoise([[0, 1.3], [-0.7, 0]]), axis=1).round(1)
    array([1., 1.])
    """

    _: KW_ONLY
    corruption: str | Corrupt | None = "auto"

    def _check_settings(self) -> None:
        if self.corruption is None:
            raise InputError("A denoising autoencoder needs a corruption. For none, use Autoencoder.")
        super()._check_settings()

    def _fit(self, rows: Rows) -> None:
        super()._fit(rows)
        assert self.blueprint_
        assert self.blueprint_.corruption
        self.corruption_, self.noise_ = self.blueprint_.corruption.kind, self.blueprint_.corruption.level

    def _default_length(self, rows: Rows) -> int:
        return min(rows.layout.width or rows.shape[1], _LONGEST_DEFAULT_CODE)

    def denoise(self, X: Any) -> Array:
        """The expected clean row behind each row. Missing cells are filled in."""
        return self.reconstruct(X)

    def vector_field(self, X: Any) -> Array:
        """The step from each row to its denoised self, which points towards where the data is dense."""
        steps = self._per_block(
            X, lambda values: self._decode(self._encode(values)) - dense(self.layout_.numeric_view(values))
        )
        return steps.reshape(X.shape) if getattr(X, "ndim", 0) > 2 else steps

    def estimate_score(self, X: Any) -> Array:
        """The gradient of the log-density of the data with Gaussian noise added, at each row."""
        field = self.vector_field(X)
        if self.corruption_ != "gaussian":
            raise InputError("The vector field estimates the score only with corruption='gaussian'.")
        return field / self.noise_ / self.noise_

    def sample(
        self,
        n: int = 1,
        random_state: Any = None,
        *,
        n_steps: int = 200,
        start: Any = None,
        noise: bool = True,
    ) -> Array:
        """The ends of `n` chains that corrupt and reconstruct in turn.

        They begin at rows of `start`, or else at draws from a Gaussian with the data's mean and covariance.
        Without `noise`, the last step gives its mean row instead of a draw.
        """
        generator, n_chains = self._generator(random_state), check_count("n", n)
        if start is None:
            rows = self.linear_.pca.sample(n_chains, generator)
        else:
            given = self._per_block(start, lambda values: dense(self.layout_.numeric_view(values)))
            rows = given[np.arange(n_chains) % len(given)]
        check_count("n_steps", n_steps)
        columns = self._double.likelihood.columns

        def run(view: Array) -> Array:
            for _ in range(n_steps):
                # Far from the data, the network has learned nothing that would bring a chain back.
                codes = self._draw_codes(view.clip(columns.lowest, columns.highest), generator)
                view = self._draw_rows(codes, generator)
            return view if noise else self._decode(codes)

        parts = np.array_split(rows, -(-n_chains // self._rows_per_block()))
        with own_threads():  # BLAS's would compete with torch's
            return self._shaped_as_fitted(np.concatenate([run(part) for part in parts]))

    def _draw_codes(self, view: Matrix, generator: np.random.Generator) -> Array:
        assert self.blueprint_
        assert self.blueprint_.corruption
        noisy = self.blueprint_.corruption(dense(view), self.blueprint_.columns, generator, is_batch=False)
        return np.asarray(self._encode_view(noisy))

    def _code_moments(self, view: Matrix) -> Array:
        generator = self._generator(None)
        codes = (
            np.stack([self._draw_codes(view, generator) for _ in range(_DRAWS_FOR_MOMENTS)])
            / self._code_units
        )
        return np.asarray(
            np.stack([codes.mean(axis=0), codes.std(axis=0, ddof=1)], 1) * self._code_units, view.dtype
        )
