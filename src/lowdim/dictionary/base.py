"""What the dictionary models share: rows are about codes @ components_, with one coder for all rows."""

import math
from abc import ABC
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from lowdim.core.devices import device_after_fit
from lowdim.core.errors import InputError
from lowdim.core.estimator import Estimator, derived
from lowdim.core.inputs import as_matrix
from lowdim.core.rows import Block, Rows
from lowdim.core.settings import check_count
from lowdim.core.sources import MatrixSource, dense
from lowdim.core.types import Array, Matrix
from lowdim.dictionary.atoms import AtomSet
from lowdim.dictionary.gaps import plausible_codes
from lowdim.dictionary.losses import Fitter, Loss
from lowdim.dictionary.penalty import Penalty
from lowdim.solvers.products import in_parts

_MOST_ATOMS = 16_384
_KEPT_CELLS = 2**22  # few rows get many passes, so they are scaled once
_DEFAULT_LIMITS = 256, 1024  # on the atoms, for few rows and for many


class DictionaryModel(Estimator, ABC):
    components_: Array
    spreads_: Array
    penalty_: Penalty
    loss_power_, loss_width_ = 2.0, 1.0
    n_components: int | None
    dict_init: Any
    sparse_output: bool
    device: str
    _takes_images = _decodes_by_product = _excludes_norm_outliers = True

    @property
    def _has_sparse_codes(self) -> bool:  # type: ignore[override]
        return bool(self.sparse_output)

    @property
    def is_linear(self) -> bool:
        return False

    def _mean_of(self, rows: Rows, if_unseen: Array | float = 0.0) -> Array:
        has_gaps = rows.has_missing_cells()

        def sums(block: Block) -> list[Any]:
            if not has_gaps:
                return [block.values.sum(axis=0, dtype=np.float64), block.values.shape[0]]
            values = dense(block.values)
            return [np.nansum(values, axis=0, dtype=np.float64), (~np.isnan(values)).sum(axis=0)]

        totals, counts = rows.sum(sums)
        return np.where(counts, totals / np.maximum(counts, 1), if_unseen)

    def _sample(self, rows: Rows, seed: int) -> Array:
        return dense(rows.sample(max(64, 2**18 // rows.shape[1]), seed).matrix()).astype(np.float64)

    def _start(
        self, rows: Rows, n_rows: float, count: int | None, allowed: AtomSet, generator: np.random.Generator
    ) -> Array:
        """`dict_init`, or else rows of the data, of which there will be `n_rows` in all."""
        count = count if self.n_components is None else check_count("n_components", self.n_components)
        given = None if self.dict_init is None else dense(as_matrix(self.dict_init)).astype(np.float64)
        default = int(min(rows.shape[1], np.clip(n_rows, *_DEFAULT_LIMITS)))
        count = count or (default if given is None else len(given))
        if count > _MOST_ATOMS:
            raise InputError(
                f"A dictionary has at most {_MOST_ATOMS:,} atoms, not {count:,}. Lower n_components."
            )
        if given is None:
            given = dense(rows.sample(count, int(generator.integers(2**31))).matrix()).astype(np.float64)
            given = np.pad(given, ((0, count - len(given)), (0, 0)))
        elif given.shape != (count, rows.shape[1]) or not np.isfinite(given).all():
            raise InputError(f"dict_init must be finite, of shape {count, rows.shape[1]}, not {given.shape}.")
        self.n_components_ = count
        return allowed.like(given, generator)

    @derived
    def _coders(self) -> dict[Any, Callable[[Matrix], Matrix]]:
        return {}

    @classmethod
    def _from_saved_state(cls, state: dict[str, Any]) -> Self:
        model = super()._from_saved_state(state)
        if model.__sklearn_is_fitted__():  # the compiled coders trust these shapes
            width = model.layout_.width or model.n_features_in_
            if (*model.components_.shape, *model.mean_.shape) != (model.n_components_, width, width):
                raise ValueError("its atoms do not fit its rows")
        return model

    def _coder(self, dtype: Any) -> Callable[[Matrix], Matrix]:
        if dtype not in self._coders:
            self._coders[dtype] = self._coder_for(dtype, self.penalty_)
        return self._coders[dtype]

    def _coder_for(self, dtype: Any, penalty: Penalty) -> Callable[[Matrix], Matrix]:
        loss = Loss(self.loss_power_, self.loss_width_)
        coder = Fitter(self.components_, dtype, loss, penalty, device_after_fit(self.device)).codes
        if not penalty.is_greedy or "spreads_" not in vars(self):
            return coder
        return partial(plausible_codes, coder, atoms=self.components_, mean=self.mean_, spreads=self.spreads_)

    def _encode(self, values: Matrix) -> Array:
        view = self.layout_.numeric_view(values)
        codes = self._coder(view.dtype)(view)
        return sparse.csr_array(codes) if self.sparse_output else dense(codes)

    def _decode(self, codes: Array) -> Array:
        atoms = self._single_atoms if codes.dtype == np.float32 else self.components_
        return np.asarray(codes @ atoms) if sparse.issparse(codes) else in_parts(codes, atoms)

    @derived
    def _single_atoms(self) -> Array:
        return self.components_.astype(np.float32)

    def _rows_per_block(self) -> int:
        return max(64, 2**18 // max(self.components_.shape))


def in_units_of(rows: Rows, unit: float, dtype: Any) -> Rows:
    """Dense rows in which squares and their sums stay far from overflow and underflow."""
    finer = np.result_type(rows.dtype, dtype)
    rows = rows.mapped(lambda values: np.divide(dense(values), unit, dtype=finer).astype(dtype, copy=False))
    is_small = rows.source.in_memory and math.prod(rows.shape) <= _KEPT_CELLS
    return replace(rows, source=MatrixSource(rows.matrix())) if is_small else rows
