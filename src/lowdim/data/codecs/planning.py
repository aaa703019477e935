"""Deciding, from a table's values, how each fitted column is scaled and modelled."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from lowdim.core.errors import InputError, listing
from lowdim.core.layout import ColumnGroup, Layout
from lowdim.core.model_file import Saveable
from lowdim.core.rows import Rows
from lowdim.core.types import Array
from lowdim.data.cells.durations import format_durations
from lowdim.data.codecs.collecting import Collected
from lowdim.data.codecs.counts import looks_like_counts
from lowdim.data.codecs.domains import find_bounds, find_discrete_levels, snap_to_levels
from lowdim.data.codecs.fields import Field
from lowdim.data.codecs.scaling import Extent, Scaling

_SAMPLE_CELLS = 2**21
_LARGEST_COUNT = 100  # past this, a count is as good as continuous
_DAY = 86_400
_MAX_DOMAIN_COLUMNS, _MAX_FRACTIONAL_SAMPLE = 2000, 10_000


@dataclass(frozen=True)
class Plan(Saveable):
    """Per stored column."""

    scaling: Scaling
    step: Array  # what every value was a multiple of, or 0
    is_limited: Array  # whether values past the extent mean nothing
    is_counts: bool
    dtype: str
    bounds: Array | None = None  # a lower and an upper row
    levels: dict[str, Array] = dataclasses.field(default_factory=dict)  # by the index of a discrete column

    @property
    def extent(self) -> Extent:
        return self.scaling.extent

    def tidied(self, values: Array, *, keeps_exact: bool = False) -> Array:
        """Whole where the column was whole, and not negative where it never was. See `constrain`."""
        lowest, highest = self.extent.lowest, self.extent.highest
        floor = np.where(self.is_limited | (lowest >= 0), 0, -np.inf)
        if keeps_exact and self.bounds is not None:
            minimum = values.min(axis=0)
            is_input = (minimum <= -self._resolution / 2) & _is_round(minimum, self._resolution)
            floor = np.where(is_input & ~self.is_limited, -np.inf, floor)
        stepped = np.flatnonzero(self.step)
        values[:, stepped] = np.rint(values[:, stepped] / self.step[stepped]) * self.step[stepped] + 0.0
        return np.asarray(values.clip(floor, np.where(self.is_limited, highest, np.inf), out=values))

    def constrain(self, values: Array, *, keeps_exact: bool) -> Array:
        """Move `values` into each column's bounds and onto its levels, in place.

        With `keeps_exact`, a value that is round to within rounding error stays. Only a lossless
        reconstruction gives one, so it is an input that lay outside the fitted domain.
        """
        if self.bounds is None:
            return values
        for column in np.flatnonzero(np.isfinite(self.bounds).any(axis=0)).tolist():
            decoded, levels = values[:, column], self.levels.get(str(column))
            valid = (
                decoded.clip(*self.bounds[:, column]) if levels is None else snap_to_levels(decoded, levels)
            )
            if keeps_exact:
                resolution = self._resolution[column]
                moved = np.flatnonzero(np.abs(decoded - valid) > resolution / 2)
                exact = moved[_is_round(decoded[moved], resolution)]
                valid[exact] = decoded[exact]
            values[:, column] = valid
        return values

    @cached_property
    def _resolution(self) -> Array:
        """Each column's `step`, or else the unit of its sixth significant digit."""
        magnitude = np.fmax(np.fmax(-self.extent.lowest, self.extent.highest), 1e-300)
        return np.where(self.step > 0, self.step, 10.0 ** (np.floor(np.log10(magnitude)) - 5))

    def describe(self, fields: Sequence[Field], layout: Layout) -> Iterator[tuple[str, str]]:
        """Each field's kind, and some words on it."""
        kinds = [group.kind for group in layout.groups for _ in range(group.size)]
        column = 0
        for field in fields:
            lowest, highest = self.extent.lowest[column], self.extent.highest[column]
            if field.levels is not None:
                is_boolean = {label.lower() for label in field.levels} <= {"true", "false"}
                yield (
                    "boolean" if is_boolean else "category",
                    f"{len(field.levels):,}: {listing(field.levels, 4)}",
                )
            elif field.role == "date":
                yield (
                    "date",
                    " to ".join(str(np.datetime64(int(day // _DAY), "D")) for day in (lowest, highest)),
                )
            elif field.duration_format:
                ends = format_durations(np.array([lowest, highest]), field.duration_format)
                yield "number", f"seconds, {ends[0]} to {ends[1]}"
            elif field.role == "vector":
                yield "vector", f"{field.size:,} numbers"
            else:
                kind = {"real": "number", "binary": "boolean"}.get(kinds[column], "count")
                yield (
                    kind,
                    f"{lowest:.6g} to {highest:.6g}" + ", log-like scale" * bool(self.scaling.bend[column]),
                )
            column += field.size


@np.errstate(over="ignore", invalid="ignore")
def _is_round(values: Array, resolution: Array) -> Array:
    multiples = values / resolution
    return np.asarray((np.abs(multiples - np.rint(multiples)) < 1e-6) & (np.abs(multiples) < 1e8))


def get_stored_names(fields: Sequence[Field]) -> list[str]:
    """The field name of each stored column."""
    return [field.name for field in fields for _ in range(field.size)]


def is_count_table(fields: Sequence[Field], rows: Rows, scale: str) -> bool:
    others = [field.name for field in fields if field.role in ("category", "date")]
    if scale == "counts" and others:
        raise InputError(f"A count matrix holds only numbers. Leave out {listing(others)} with --exclude.")
    return scale == "counts" or (scale == "auto" and not others and looks_like_counts(rows))


def plan_columns(
    fields: Sequence[Field], collected: Collected, scale: str, *, is_counts: bool, allows_asinh: bool
) -> tuple[Plan, Layout]:
    rows, extent = collected.rows, collected.extent
    sizes = [field.size for field in fields]
    roles = np.repeat([field.role for field in fields], sizes)
    n_levels = np.repeat([0 if field.levels is None else len(field.levels) for field in fields], sizes)
    is_label, is_date = roles == "category", roles == "date"
    is_number = ~is_label & ~is_date
    extent = replace(extent, highest=np.where(is_label, n_levels - 1, extent.highest))
    is_raw = (
        is_counts
        or scale == "none"
        or (scale == "auto" and not (is_label | is_date).any() and extent.is_one_measurement(is_number))
    )

    has_domain = (roles == "number") & (not is_counts and len(roles) <= _MAX_DOMAIN_COLUMNS)
    count = 8 if is_raw and not (is_date | has_domain).any() else max(1000, _SAMPLE_CELLS // len(roles))
    is_all = count >= rows.shape[0] and rows.source.in_memory
    sample = (rows if is_all else rows.sample(count, seed=0)).matrix()
    is_whole = is_number & extent.is_whole & (extent.lowest == 0) & (not is_raw)
    is_binary = (is_whole & (extent.highest == 1)) | (is_label & (n_levels <= 2))
    is_count = is_whole & ~is_binary & (extent.highest <= _LARGEST_COUNT)
    for column in np.flatnonzero(is_count).tolist():
        is_count[column] = _is_count(sample[:, column])
    scaled = is_date | (is_number & ~is_binary & (not is_raw))
    scaling = Scaling.fit(sample, extent, scaled, bendable=(roles == "number") & ~is_count & allows_asinh)

    groups: list[ColumnGroup] = []
    is_plain = ~is_count & (is_binary | ~is_label)
    starts = np.flatnonzero(~is_plain | np.diff(np.where(is_plain, is_binary, 2), prepend=2).astype(bool))
    for column, stop in pairwise([*starts.tolist(), len(roles)]):
        if is_count[column]:
            groups.append(ColumnGroup("count", centre=scaling.mean[column], unit=scaling.deviation[column]))
        elif is_label[column] and not is_binary[column]:
            groups.append(ColumnGroup("category", levels=int(n_levels[column])))
        else:
            groups.append(ColumnGroup("binary" if is_binary[column] else "real", stop - column))
    is_days = is_date.copy()
    is_days[is_date] = ~(np.nan_to_num(sample[:, is_date]) % _DAY).any(axis=0)
    step = np.where(is_days, _DAY, extent.is_whole.astype(np.float64))
    bounds, levels = _fit_domains(sample, extent, get_stored_names(fields), has_domain & ~is_binary)
    plan = Plan(scaling, step, is_binary | is_label, is_counts, rows.dtype.name, bounds, levels)
    return plan, Layout(tuple(groups))


def _fit_domains(
    sample: Array, extent: Extent, names: Sequence[str], has_domain: Array
) -> tuple[Array, dict[str, Array]]:
    """`Plan.bounds` and `Plan.levels`. `extent` covers the rows that `sample` missed."""
    bounds, all_levels = np.array([[-np.inf], [np.inf]]).repeat(len(names), axis=1), {}
    for column in np.flatnonzero(has_domain).tolist():
        values, ends = (
            sample[:, column],
            (extent.lowest[column], extent.highest[column]),
        )
        if not extent.is_whole[column]:  # it has a few levels or none
            values = values[:: -(-len(values) // _MAX_FRACTIONAL_SAMPLE)]
        if (levels := find_discrete_levels(values)) is not None:
            bounds[:, column], levels = ends, np.union1d(levels, ends)
            if not (extent.is_whole[column] and (np.diff(levels) == 1).all()):  # or else rounding suffices
                all_levels[str(column)] = levels
        else:
            lower, upper = find_bounds(values, names[column])
            bounds[:, column] = lower if lower <= ends[0] else -np.inf, upper if upper >= ends[1] else np.inf
    return bounds, all_levels


def _is_count(values: Array) -> bool:
    """Small whole numbers that lean towards zero, unlike ratings and percentages."""
    values = values[~np.isnan(values)]
    return len(values) > 0 and bool(np.mean((values - values.mean()) ** 3) > 0.5 * values.std() ** 3)
