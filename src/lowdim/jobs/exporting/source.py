"""A model that is about to be exported: its steps from raw numbers, and the check that they are exact."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from torch import nn

from lowdim.core.errors import InputError, listing, note
from lowdim.core.estimator import Estimator
from lowdim.core.rows import Rows
from lowdim.core.settings import check_choice
from lowdim.core.sources import dense
from lowdim.core.types import Array
from lowdim.data.codecs.fields import Field
from lowdim.data.codecs.scaling import Scaling
from lowdim.data.codecs.table import TableCodec
from lowdim.data.text.codec import TextCodec
from lowdim.jobs.exporting.networks import Steps, halves_of
from lowdim.jobs.exporting.probing import likely_rows
from lowdim.jobs.exporting.steps import Affine, Bend, LogShares, Unbend, folded
from lowdim.model.pipeline import Pipeline
from lowdim.neural.parts.sparsity import TopK

TOLERANCE = 1e-5
_ROWS_PER_TIE = 64

Run = Callable[[Array], Array]


class Source:
    def __init__(self, model: Any, complete_rows: bool) -> None:
        if isinstance(model, Pipeline):
            model._check_ready(None)
        elif not isinstance(model, Estimator):
            raise InputError(
                f"{type(model).__name__} gives no codes to export. Give a Model or a lowdim estimator."
            )
        self.estimator: Estimator = getattr(model, "estimator", model)
        self.estimator._require_fitted()
        self._codec: Any = getattr(model, "codec", None)
        self.layout = self.estimator.layout_
        self._fields: list[Field] = self._codec._fitted if isinstance(self._codec, TableCodec) else []
        self._refuse_other_than_numbers()
        if self._had_gaps() and not complete_rows:
            raise InputError(
                "The data had missing cells, which lowdim works around row by row and an export cannot. "
                "If you will only give it complete rows, pass --complete-rows (complete_rows=True). "
                "A row with a gap then gets NaN as its code."
            )
        self._scaling = self._table_scaling()
        self.rows, view = self._made_rows()
        self._halves = halves_of(self.estimator, view)
        self.encoder = folded([*self._scaling_steps(), *self._halves.encoder])

    def _refuse_other_than_numbers(self) -> None:
        if isinstance(self._codec, TextCodec) or self.layout.is_tokens:
            raise InputError(
                "An export takes numbers, and cannot split text into words as this model does. "
                "Use `lowdim encode`, or fit and export a model of the documents' vectors."
            )
        others = listing(field.name for field in self._fields if not _is_numeric(field))
        if others or not (self.layout.is_numeric or self.layout.is_counts):
            named = f": {others}" if others else ""
            raise InputError(
                f"An export takes numbers, and cannot read categories or dates{named}. "
                "Leave them out with --exclude, or turn them into columns of numbers before the fit."
            )

    def _table_scaling(self) -> Scaling | None:
        if not isinstance(self._codec, TableCodec) or self.layout.is_counts:
            return None
        return None if self._codec.plan.scaling.is_identity else self._codec.plan.scaling

    def _had_gaps(self) -> bool:
        if self._fields and np.ptp(self._codec.plan.extent.n_observed):
            return True
        first = getattr(self.estimator, "layers_", [self.estimator])[0]
        start = getattr(first, "linear_", None)
        return getattr(first, "filler_", None) is not None or getattr(start, "has_gaps", False)

    @property
    def columns(self) -> list[str]:
        """The name of each input, if the data had names."""
        if self._fields:
            return [
                f"{field.name}[{at}]" if field.role == "vector" else field.name
                for field in self._fields
                for at in range(field.size)
            ]
        names = self._codec.column_names if self._codec else getattr(self.estimator, "feature_names_in_", [])
        return [str(name) for name in names]

    @property
    def row_shape(self) -> tuple[int, ...]:
        shape = self._codec.layout.image_shape if self._codec else getattr(self.estimator, "row_shape_", None)
        return tuple(shape or self.rows.shape[1:])

    def _made_rows(self) -> tuple[Array, Array]:
        """Rows as the user has them, and as the estimator views them."""
        generator = np.random.default_rng(0)
        view = likely_rows(self.estimator, generator)
        if self.layout.is_counts:
            counts = generator.poisson(self.layout.likeliest(view)).astype(np.float64)
            return counts, dense(self.layout.numeric_view(counts))
        return self._scaling.undo(view) if self._scaling else view, view

    def _bends(self) -> tuple[Array, Array, Array, Array, Array]:
        """Each column is (x - origin) / unit, bent between two limits, and then less a mean and scaled."""
        scaling = self._scaling
        assert scaling is not None
        is_bent = scaling.bend > 0
        origin, unit = np.where(is_bent, scaling.origin, scaling.mean), np.where(is_bent, scaling.bend, 1)
        ends = np.array([scaling.extent.lowest, scaling.extent.highest])
        limits = np.where(is_bent, (ends - origin) / unit, 0)
        return origin, unit, limits, scaling.mean * is_bent, scaling.deviation

    def _scaling_steps(self) -> Steps:
        if self._scaling is None:
            return [LogShares(self.layout.groups[0].unit)] if self.layout.is_counts else []
        origin, unit, limits, mean, deviation = self._bends()
        bend = [Bend(*limits)] if limits.any() else []
        return [Affine(origin, 1 / unit), *bend, Affine(mean, 1 / deviation)]

    @cached_property
    def decoder(self) -> Steps | None:
        """None for counts, whose codes do not hold the row's total."""
        if self.layout.is_counts or (steps := self._halves.decoder()) is None:
            return None
        if self._scaling is not None:
            origin, unit, limits, mean, deviation = self._bends()
            unbend = [Unbend(*np.arcsinh(limits))] if limits.any() else []
            steps = [*steps, Affine(0, deviation, mean), *unbend, Affine(0, unit, origin)]
        return folded(steps)

    @cached_property
    def codes(self) -> Array:
        stored = self._scaling.apply(self.rows.copy()) if self._scaling else self.rows
        return dense(self.estimator._codes(Rows.of(stored)))

    def encoding_error(self, encode: Run, dtype: str) -> float:
        """The largest difference from lowdim's own codes, as a share of their size."""
        with np.errstate(all="ignore"):
            rows = self.rows.astype(dtype)
            errors = _relative_errors(encode(rows), self.codes)
            rows[0, -1] = np.nan
            if not np.isnan(encode(rows[:1])).any():
                raise InputError("This export would hide a missing cell. Use `lowdim encode` instead.")
        # Where the k-th and the next response are equal to rounding, either is right.
        has_ties = any(isinstance(part, TopK) for part in nn.ModuleList(self.encoder).modules())
        return float(np.sort(errors)[-1 - has_ties * max(1, len(errors) // _ROWS_PER_TIE)])

    def decoding_error(self, decode: Run, dtype: str) -> float:
        view = self.estimator.inverse_transform(self.codes).reshape(self.rows.shape)
        with np.errstate(all="ignore"):
            found = decode(self.codes.astype(dtype)).reshape(view.shape)
        return float(_relative_errors(found, self._scaling.undo(view) if self._scaling else view).max())

    def first_exact[Made](
        self, make: Callable[[str], tuple[Made, float]], dtype: str, offered: Sequence[str], name: str
    ) -> tuple[Made, str, float]:
        """What `make` gives in the first precision that is exact, with that precision and the error."""
        check_choice("dtype", dtype, ("auto", "float32", "float64"))
        if dtype not in ("auto", *offered):
            raise InputError(f"{name} has no {dtype}. Leave dtype out, or export to npz.")
        for tried in offered if dtype == "auto" else [dtype]:
            made, error = make(tried)
            if error <= TOLERANCE:
                if dtype == "auto" and tried != offered[0]:
                    note(f"float32 is too coarse for this model, so {name} takes and gives float64.")
                return made, tried, error
        off = f"In {tried}, {name} would be off by {error:.1g} of the codes' size, and the limit is 1e-05."
        if tried == "float64":
            raise InputError(f"{off} Subtract the columns' means before the fit, or use `lowdim encode`.")
        instead = "Use float64" if "float64" in offered else "Export to npz or onnx, which have float64"
        raise InputError(
            f"{off} Rounding grows where columns lie far from zero beside their spread, or are whitened. "
            f"{instead}, or subtract the columns' means before the fit."
        )


def _is_numeric(field: Field) -> bool:
    labels = None if field.levels is None else [label.lower() for label in field.levels]
    return field.role in ("number", "vector") or labels == ["false", "true"]


def _relative_errors(found: Array, wanted: Array) -> Array:
    """Each row's largest error, over its largest value or that of a typical row."""
    sizes = np.abs(wanted).max(axis=1)
    errors = np.abs(found - wanted).max(axis=1) / np.maximum(sizes, sizes.mean() or 1)
    return np.where(np.isnan(errors), np.inf, errors)
