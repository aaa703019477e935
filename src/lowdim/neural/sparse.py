"""The sparse autoencoder: each row is a sum of a few non-negative multiples of unit-length atoms."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.estimator import derived
from lowdim.core.rows import Rows
from lowdim.core.settings import check_count, check_number
from lowdim.core.types import Array
from lowdim.neural.assembly import Assembly
from lowdim.neural.autoencoder import Autoencoder
from lowdim.neural.parts.atoms import AtomNetwork
from lowdim.neural.parts.bottlenecks import Bottleneck
from lowdim.neural.parts.columns import Columns
from lowdim.neural.training import sizing
from lowdim.neural.training.sparse_coding import SparseCoding

_ROWS_FOR_FIRING_RATES = 50_000


class Sparsity(NamedTuple):
    unexplained_variance: float  # as a share
    mean_nonzeros: float
    firing_rates: Array  # for each unit, the share of the rows on which it is not zero
    dead_share: float  # of the units: those that never fired


@dataclass(eq=False, repr=False)
class SparseAutoencoder(Autoencoder):
    """An autoencoder whose codes are mostly zeros, in CSR. It takes all of `Autoencoder`'s parameters.

    Parameters
    ----------
    n_components : int or None
        The number of units, fewer or more than the columns. None is four per column, if the rows suffice.
    bottleneck : "top-k", "l1" or "kl"
        Keep each row's largest responses, or penalise their sum, or each unit's distance from a firing rate.
    n_nonzero_coefs : int or None
        The most non-zeros in a code for "top-k", and the mean to aim for otherwise.
    alpha : float or None
        For "l1", a fixed penalty in the data's units, in place of `n_nonzero_coefs`. For "kl", its weight.
    target_rate : float or None
        For "kl", the share of the rows on which each unit should fire, in place of `n_nonzero_coefs`.
    hidden : sequence of int, or None
        None is no hidden layers, unless the network is convolutional.

    Attributes
    ----------
    components_ : (n_components, n_features) array
        The atoms. Without hidden layers, a row of numbers is `codes @ components_` plus a constant.
    firing_rates_ : array
        For each unit, the share of up to 50,000 training rows on which it fires.

    Examples
    --------
    >>> generator = np.random.default_rng(0)
    >>> X = np.eye(6)[generator.integers(6, size=600)] * generator.uniform(1, 2, (600, 1))
    >>> model = SparseAutoencoder(8, n_nonzero_coefs=1).fit(X)
    >>> model.transform(X).nnz, model.variance_explained(X) > 0.98
    (600, True)
    """

    _: KW_ONLY
    bottleneck: str | Callable[[int], Bottleneck] = "top-k"
    n_nonzero_coefs: int | None = None
    alpha: float | None = None
    target_rate: float | None = None

    _bottlenecks: ClassVar[tuple[str, ...]] = ("top-k", "l1", "kl")
    _task = SparseCoding
    _has_sparse_codes = True

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.n_nonzero_coefs is not None:
            check_count("n_nonzero_coefs", self.n_nonzero_coefs)
        if self.alpha is not None:
            check_number("alpha", self.alpha)
        if self.target_rate is not None:
            check_number("target_rate", self.target_rate, below=1)
        if self.alpha is not None and self.bottleneck == "top-k":
            raise InputError("alpha weighs a penalty, and top-k has none. Set bottleneck='l1' or 'kl'.")
        if self.target_rate is not None and self.bottleneck != "kl":
            raise InputError("target_rate needs bottleneck='kl'.")
        if self.n_nonzero_coefs and (self.target_rate or (self.alpha and self.bottleneck == "l1")):
            raise InputError("Set the sparsity by n_nonzero_coefs, or by alpha or target_rate, but not both.")

    def _fit(self, rows: Rows) -> None:
        super()._fit(rows)
        count = min(_ROWS_FOR_FIRING_RATES, 2**26 // rows.shape[1], 1000 + 400 * (self.max_time or np.inf))
        self.firing_rates_ = _firing_rates(self._codes(rows.sample(int(count), 0)))

    def _default_length(self, rows: Rows) -> int:
        width = rows.layout.width or rows.shape[1]
        return max(self.n_nonzero_coefs or 2, min(4 * width, rows.shape[0] // 4, 16_384, 2**25 // width))

    def _default_hidden(self, rows: Rows) -> tuple[int, ...]:
        return super()._default_hidden(rows) if self.network == "conv" else ()

    def _bottleneck_settings(self, columns: Columns, on_pca: bool) -> dict[str, Any]:
        usual = max(1, min(32, self.n_components_ // 4, len(self.mean_) // 2))
        n_active = min(self.n_nonzero_coefs or usual, self.n_components_)
        if self.bottleneck == "l1":
            return {"n_active": n_active, "alpha": self.alpha and self.alpha / columns.unit}
        if self.bottleneck == "kl":
            mean = self.target_rate * self.n_components_ if self.target_rate else n_active
            return {"n_active": mean, "weight": self.alpha or len(self.mean_) / mean / 4}
        return {"n_active": n_active}

    def _pace(self, assembly: Assembly, n_rows: int) -> sizing.Pace:
        pace = super()._pace(assembly, n_rows)
        if not isinstance(assembly.network, AtomNetwork):
            return replace(pace, patience=np.inf)  # the error may rise while the code grows sparse
        if pace.products_per_row > 10**6 and n_rows > 10**5:
            pace = replace(pace, batch=2048, rate=1.5 * pace.rate)
        # Which units fire changes so fast that old gradients mislead.
        return replace(pace, rate=1.5 * pace.rate, momentum=0.6, check_cost=2)

    @derived
    def _code_units(self) -> Array:
        assert self.blueprint_
        return np.full(self.n_components_, self.blueprint_.columns.unit)

    @property
    def components_(self) -> Array:
        self._require_fitted()
        return self._atoms

    @derived
    def _atoms(self) -> Array:
        network = self._double.network
        if isinstance(network, AtomNetwork):
            return network.atoms.numpy().copy()
        # What each unit adds to the row that a code of zeros stands for.
        codes = np.eye(self.n_components_ + 1, self.n_components_) * self._code_units
        rows = self.inverse_transform(codes).reshape(len(codes), -1) / self._code_units[0]
        atoms = rows[:-1] - rows[-1]
        return np.asarray(atoms / np.linalg.norm(atoms, axis=1, keepdims=True).clip(1e-30))

    def sparsity(self, X: Any) -> Sparsity:
        """The share of unexplained variance, the mean non-zeros and each unit's firing rate on `X`."""
        rates = _firing_rates(self._codes(X))
        return Sparsity(1 - self.variance_explained(X), float(rates.sum()), rates, float((rates == 0).mean()))

    def findings(self) -> dict[str, float]:
        rates = self.firing_rates_
        return {"mean non-zeros": float(rates.sum()), "dead units": int((rates == 0).sum())}


def _firing_rates(codes: Any) -> Array:
    return np.asarray(np.bincount(codes.indices, minlength=codes.shape[1]) / codes.shape[0])
