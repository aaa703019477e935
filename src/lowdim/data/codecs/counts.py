"""Count matrices, whose rows differ in their totals for reasons that are of no interest."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from lowdim.core.errors import InputError, note
from lowdim.core.layout import ColumnGroup, Layout
from lowdim.core.rows import Block, Rows
from lowdim.core.sources import dense, stack
from lowdim.core.types import Array, Matrix

_LEAST_COLUMNS = 100
_MOST_KEPT_COUNTS = 2**26  # that are not zero
_CALIBRATION_ELEMENTS, _MIN_CALIBRATION_ROWS, _CALIBRATION_STEPS = 2**23, 256, 10
_MIN_PAIRED_COUNT = 100  # in the calibration sample
_MAX_COUNT_FACTOR = 20.0
_USUAL_TOTAL = (
    10_000.0  # the convention for single cells. Scaling shallow rows up to it would inflate their noise
)


def looks_like_counts(rows: Rows) -> bool:
    """Many columns of whole numbers, often zero, and rarer the larger they are, which pixels are not."""
    if rows.shape[1] < _LEAST_COLUMNS or rows.layout.image_shape:
        return False
    count = min(rows.shape[0], 8 + 2**18 // rows.shape[1])
    sample = rows.source.take(np.arange(count) * (rows.shape[0] // count if rows.source.in_memory else 1))
    values = sample.data[sample.data != 0] if sparse.issparse(sample) else sample[sample != 0]
    if not len(values) or len(values) > 0.8 * sample.shape[0] * sample.shape[1] or _is_no_count(values).any():
        return False
    frequencies = np.unique(values, return_counts=True)[1]
    falls = values.min() == 1 and frequencies.argmax() == 0 and frequencies[-1] < frequencies[0] / 20
    return bool(values.max() >= 5 and falls and _bad_cells(rows) == 0)


def _is_no_count(values: Array) -> Array:
    return np.asarray(~np.isfinite(values) | (values < 0) | (values != np.rint(values)))


def _bad_cells(rows: Rows) -> int:
    def count(block: Block) -> list[int]:
        return [_is_no_count(block.values.data if sparse.issparse(block.values) else block.values).sum()]

    return int(rows.sum(count)[0])


def has_integer_counts(rows: Rows) -> bool:
    """Whether the first rows hold only integers. Estimated counts, fitted with scale="counts", do not."""
    values = rows.source.take(np.arange(min(rows.shape[0], 64))).data
    return not _is_no_count(values).any()


def as_sparse(values: Matrix, origin: str, *, requires_integers: bool = False) -> Matrix:
    counts = sparse.csr_array(values, dtype=np.float32)
    if not (counts.data >= 0).all() or np.isinf(counts.data).any():
        raise InputError(
            f"{origin} has negative, infinite or missing cells, which counts cannot be. "
            "Fix them, or fit with --scale none."
        )
    if (is_fractional := counts.data != np.rint(counts.data)).any():
        if _is_log_normalized(counts[:64]):
            raise InputError(
                f"{origin} is log-normalized, but a count model takes raw counts and normalizes them itself. "
                "Pass the raw counts (--key selects a layer of an .h5ad file), or fit with --scale none."
            )
        if requires_integers and not _is_expected_counts(counts, int(is_fractional.argmax())):
            raise InputError(
                f"{origin} has non-integer values such as {counts.data[is_fractional.argmax()]:.4g}, so "
                "it may be normalized or log-transformed, but the model was fitted on raw counts. "
                "Pass the raw counts, round estimated counts, or fit with --scale none."
            )
    return counts


def _is_expected_counts(values: Matrix, fractional_index: int) -> bool:
    """Whether `values` may be a count model's output. `values.data[fractional_index]` is not an integer.

    A decoded row sums to its library size, or to their median. Transformed raw counts keep their ties.
    """
    doubled_totals = 2 * library_sizes(values.astype(np.float64))
    row_index = np.searchsorted(values.indptr, fractional_index, side="right") - 1
    row = values.data[values.indptr[row_index] : values.indptr[row_index + 1]]
    has_integer_totals = np.allclose(doubled_totals, np.rint(doubled_totals), rtol=1e-6, atol=0)
    return bool(has_integer_totals and len(np.unique(row)) > len(row) / 2)


def _is_log_normalized(values: Matrix) -> bool:
    """Whether the rows have one total after undoing log(1 + x), in base e, 2 or 10."""
    if values.shape[0] < 3 or not values.nnz or values.data.max() > 30:
        return False
    for base in (np.e, 2, 10):
        totals = library_sizes((values.astype(np.float64) * np.log(base)).expm1())
        totals = totals[totals > 0]
        if len(totals) >= 3 and np.ptp(totals) < 1e-3 * totals.max():
            return True
    return False


def count_rows(rows: Rows, origin: str) -> Rows:
    """The rows as a sparse matrix, with the layout that normalises them by their totals."""
    is_left_on_disk = False
    if not rows.source.in_memory and rows.shape[0] * rows.shape[1] > _MOST_KEPT_COUNTS:
        counts = as_sparse(rows.sample(max(256, _MOST_KEPT_COUNTS // 8 // rows.shape[1]), 0).matrix(), origin)
        is_left_on_disk = counts.nnz / counts.shape[0] * rows.shape[0] > _MOST_KEPT_COUNTS
    if not is_left_on_disk:
        with rows.workers.together():
            own = [as_sparse(block.values, origin) for block in rows.blocks(rows.block_rows(least=256))]
        counts = stack([part for parts in rows.workers.gather(own) for part in parts])
    sizes = library_sizes(counts)
    typical = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
    total = min(typical, _USUAL_TOTAL)
    message = (
        f"{origin} is a count matrix of {rows.shape[0]:,} samples and {rows.shape[1]:,} features. "
        f"Each row is scaled to a total of {total:,.0f} and logged; --scale none turns that off."
    )
    note(message + " If the samples are the columns, pass --transpose." * (rows.shape[0] > rows.shape[1]))
    group = ColumnGroup("library", rows.shape[1], centre=typical, unit=total)
    if is_left_on_disk:
        return rows.mapped(lambda values: as_sparse(values, origin), Layout((group,)))
    return Rows.of(counts, layout=Layout((group,)), workers=rows.workers)


def library_sizes(counts: Matrix) -> Array:
    return np.asarray(counts.sum(axis=1, dtype=np.float64))


def size_column(own_names: Sequence[str]) -> str:
    """A name for each row's total that none of the user's own columns has."""
    name = "library_size"
    while name in own_names:
        name = "_" + name
    return name


def with_sizes(carried: Any, counts: Matrix, name: str) -> Any:
    """The carried columns, and each row's total, which decoding needs to give counts back."""
    sizes = pa.array(library_sizes(counts))
    return pa.table({name: sizes}) if carried is None else carried.append_column(name, sizes)


def fit_count_factors(rows: Rows, reconstruct: Callable[[Rows], Array]) -> Array:
    """Per column, the factor that gives the decoded counts of `rows` the observed total.

    A reconstruction estimates E log(1 + x), whose back-transform is below E x, most of all in weak columns.
    This is the smearing correction of Duan (1983), solved by iterative proportional fitting.
    """
    sample = rows.sample(max(_MIN_CALIBRATION_ROWS, _CALIBRATION_ELEMENTS // rows.shape[1]), 0)
    counts = sample.matrix()
    sizes, targets = library_sizes(counts), library_sizes(counts.T)
    if sample.shape[0] < rows.shape[0]:  # the sample's total of a weak column is too noisy
        (totals,) = rows.sum(lambda block: [library_sizes(block.values.T)])
        targets = np.where(targets < _MIN_PAIRED_COUNT, totals * sizes.sum() / max(totals.sum(), 1), targets)
    decoded = rows.layout.likeliest(dense(reconstruct(sample))).astype(np.float64)
    factors = np.ones(rows.shape[1])
    for _ in range(_CALIBRATION_STEPS):
        predicted = (sizes / np.maximum(decoded @ factors, 1e-30)) @ decoded
        factors = ((targets + 1e-3) / (predicted + 1e-3)).clip(max=_MAX_COUNT_FACTOR)
    return factors


def compute_expected_counts(
    view: Array, carried: Any, layout: Layout, name: str, factors: Array | None
) -> tuple[Array, Any]:
    """Undo the normalization, and return `carried` without the totals. Without `factors`, round."""
    typical = layout.groups[0].centre
    sizes: Any = typical
    if carried is not None and name in carried.column_names:
        sizes = np.asarray(carried.column(name).cast(pa.float64()).fill_null(typical))
        carried = carried.drop_columns(name) if carried.num_columns > 1 else None
    shares = layout.likeliest(view)
    if factors is not None:
        shares *= factors
    shares *= (sizes / np.maximum(shares.sum(axis=1, dtype=np.float64), 1e-30))[:, None]
    rounded = np.rint(shares)
    if factors is None:
        return rounded, carried
    is_lossless = np.abs(shares - rounded).max(axis=1) < 1e-4 * np.minimum(rounded.max(axis=1), 100)
    shares[is_lossless] = rounded[is_lossless]
    return shares, carried
