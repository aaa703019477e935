"""Values far from a sheet's table. A sheet is loaded as a dense array, so one can take gigabytes."""

from pathlib import Path

import numpy as np

from lowdim.core.errors import InputError, counted
from lowdim.core.types import Array
from lowdim.data import limits

_MAX_EMPTY_ROWS, _MAX_EMPTY_COLUMNS = 1000, 50
_MAX_STRAY_CELLS = 16  # more than these are a second block of data
_MAX_NAMED_CELLS = 3


def format_cell_reference(row_index: int, column_index: int) -> str:
    """Convert zero-based indices to a reference such as B7."""
    from xlsxwriter.utility import xl_rowcol_to_cell

    return str(xl_rowcol_to_cell(int(row_index), int(column_index)))


def check_stray_cells(row_indices: Array, column_indices: Array, path: Path, sheet_name: str) -> None:
    """Raise `InputError` for a few values far after the table, or for an extent over `limits.get_max_cells`.

    The indices are the zero-based positions of the cells that have a value.
    """
    if not len(row_indices):
        return
    top, bottom = _find_main_interval(row_indices, _MAX_EMPTY_ROWS)
    left, right = _find_main_interval(column_indices, _MAX_EMPTY_COLUMNS)
    n_cells = (int(np.ptp(row_indices)) + 1) * (int(np.ptp(column_indices)) + 1)
    file_size = path.stat().st_size
    is_over_limit = n_cells > limits.get_max_cells(file_size)
    is_stray = (row_indices > bottom) | (column_indices > right)
    if is_over_limit:
        is_stray |= (row_indices < top) | (column_indices < left)
    strays = np.flatnonzero(is_stray)
    if len(strays) and (is_over_limit or len(strays) <= _MAX_STRAY_CELLS):
        named = strays[:_MAX_NAMED_CELLS]
        references = ", ".join(
            map(format_cell_reference, row_indices[named], column_indices[named], strict=True)
        )
        if len(strays) > len(named):
            references += f" and {len(strays) - len(named):,} more"
        raise InputError(
            f"{path}, sheet {sheet_name!r}, has {counted(len(strays), 'value')} far from the table. "
            f"Clear the stray cells ({references}), or choose another sheet with --sheet."
        )
    last_cell = format_cell_reference(row_indices.max(), column_indices.max()) if is_over_limit else ""
    remedy = f"Delete the stray cells, which reach {last_cell}."
    limits.check_filled(n_cells, file_size, f"{path}, sheet {sheet_name!r},", remedy)


def _find_main_interval(indices: Array, max_gap: int) -> tuple[int, int]:
    """Split `indices` at gaps longer than `max_gap`, and return the first and last of the largest group."""
    indices = np.sort(indices)
    group = max(np.split(indices, np.flatnonzero(np.diff(indices) > max_gap + 1) + 1), key=len)
    return int(group[0]), int(group[-1])
