"""A fitted model beside the data that it is shown, which is only ever read in parts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.estimator import Estimator
from lowdim.core.layout import Layout
from lowdim.core.rows import Rows
from lowdim.core.settings import is_whole
from lowdim.core.sources import dense, stack
from lowdim.core.types import Array, Matrix
from lowdim.core.workers import ALONE
from lowdim.data.codecs.base import Codec, Form
from lowdim.data.codecs.matrix import MatrixCodec
from lowdim.data.datasets import Dataset, Numbers, Table, joined
from lowdim.data.options import ReadOptions
from lowdim.jobs.intake import open_any
from lowdim.model.pipeline import Pipeline

_CODES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Subject:
    estimator: Estimator
    codec: Codec
    data: Dataset

    @classmethod
    def of(cls, model: Any, data: Any, options: dict[str, Any]) -> Self:
        if isinstance(model, Pipeline):
            dataset = model._open(data, dict(options))
            return cls(model.estimator, model.codec, dataset)
        if not isinstance(model, Estimator):
            raise InputError(f"Units belong to a lowdim estimator or Model, not to a {type(model).__name__}.")
        model._require_fitted()
        names = getattr(model, "feature_names_in_", None)
        codec = MatrixCodec(model.layout_, model.n_features_in_, names, [], Form())
        return cls(model, codec, open_any(data, ReadOptions.only(options), codec))

    @property
    def n_units(self) -> int:
        return self.estimator._n_features_out

    @property
    def layout(self) -> Layout:
        """The fit's, with the data's image shape if the fit knew of none."""
        layout = self.estimator.layout_
        if layout.image_shape is None and layout.is_numeric and isinstance(self.data, Numbers):
            return replace(layout, image_shape=self.data.rows.layout.image_shape)
        return layout

    def checked(self, unit: Any) -> int:
        if not is_whole(unit) or not 0 <= unit < self.n_units:
            raise InputError(f"There is no unit {unit!r}. This model has units 0 to {self.n_units - 1}.")
        return int(unit)

    def parts(self) -> Iterator[Rows]:
        step = max(1, _CODES_AT_ONCE // self.n_units)
        for rows, _ in self.codec.rows(self.data):
            for block in replace(rows, workers=ALONE).blocks(step):
                yield Rows.of(block.values, first_row=rows.first_row + block.start)

    def responses(self, values: Matrix | Rows) -> Array:
        """`values` may be rows as the estimator takes them, without their column names."""
        return dense(self.estimator._codes(values if isinstance(values, Rows) else Rows.of(values)))

    def values_at(self, ids: Array) -> Matrix:
        """These rows in this order, as the estimator takes them."""
        wanted, places = np.unique(ids, return_inverse=True)
        found = []
        for rows in self.parts():
            own = wanted[(wanted >= rows.first_row) & (wanted < rows.first_row + rows.shape[0])]
            found += [rows.source.take(own - rows.first_row)] if len(own) else []
            if rows.first_row + rows.shape[0] > wanted[-1]:
                break
        return stack(found)[places.ravel()]

    def columns_at(self, ids: Array) -> Any:
        """The same rows of the user's own table, or their file names, as a `pyarrow.Table`, or None."""
        if not isinstance(self.data, Table):
            return None if self.data.labels is None else self.data.labels.take(ids)
        wanted, places = np.unique(ids, return_inverse=True)
        found, start = [], 0
        for batch in self.data.read():
            found.append(batch.take(wanted[(wanted >= start) & (wanted < start + len(batch))] - start))
            if (start := start + len(batch)) > wanted[-1]:
                break
        return joined(found).take(places)


def check_sign(sign: Any) -> int:
    if isinstance(sign, bool) or sign not in (1, -1):
        raise InputError(f"sign must be 1 for high responses or -1 for low ones, not {sign!r}.")
    return int(sign)
