"""Workbooks as tables: xlsx, xlsm, xlsb, xls and ods."""

import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lowdim.core.errors import InputError, listing
from lowdim.core.files import reading
from lowdim.core.types import Array
from lowdim.data import limits
from lowdim.data.cells import native
from lowdim.data.cells.objects import cell_text, to_text_array
from lowdim.data.datasets import Table, default_names
from lowdim.data.options import ReadOptions
from lowdim.data.read.grid import Grid, find_grid
from lowdim.data.read.sheet_values import SheetValues, locate_ranges
from lowdim.data.read.stray_cells import check_stray_cells, format_cell_reference
from lowdim.data.read.workbook_files import LoadedSheet, is_delimited_text, load_sheet
from lowdim.data.read.xlsx_parts import XlsxPackage

_SAMPLE_ROWS = 200


def read_workbook(path: Path, options: ReadOptions, known: Sequence[str]) -> Table:
    if is_delimited_text(path):
        from lowdim.data.read.delimited import read_delimited  # its libraries are slow to load

        return read_delimited(path, options, known)
    sheet = load_sheet(path, options)
    limits.check_table_width(sheet.cells.width, path)
    with reading(path, "a workbook"):
        cells = sheet.to_values()
    rows, columns = np.nonzero(np.not_equal(cells.values, None))  # type: ignore[call-overload]
    rows, columns = cells.first_row + rows, cells.column_indices[columns]
    is_read = rows >= (options.skip_rows or 0)
    check_stray_cells(rows[is_read], columns[is_read], path, sheet.cells.name)

    grid = _find_sheet_grid(sheet, cells, options, known, path)
    text_columns = [to_text_array(column.tolist()) for column in cells.values[grid.first_data_row :].T]
    try:
        table = grid.build_table(text_columns)
    except InputError:
        _check_right_margin(cells, grid)  # its message has the cell reference
        raise

    def read_native_batches() -> Iterator[Any]:
        row_indices = grid.first_data_row + _match_rows(table, [text_columns[index] for index in grid.used])
        yield _build_native_table(path, sheet, grid, row_indices)

    return Table(
        str(path),
        grid.names,
        lambda: iter([table]),
        options,
        grid.has_header,
        False,
        grid.index_names,
        native_batches=read_native_batches,
        empty_rows=grid.empty_rows,
    )


def _find_sheet_grid(
    sheet: LoadedSheet, cells: SheetValues, options: ReadOptions, known: Sequence[str], path: Path
) -> Grid:
    if options.skip_rows is not None:
        options = replace(options, skip_rows=max(0, options.skip_rows - cells.first_row))
    sample = cells.values[: _SAMPLE_ROWS + (options.skip_rows or 0)].tolist()
    grid = find_grid([[cell_text(value) or "" for value in row] for row in sample], options, known, str(path))
    # A header that is merged across several columns names only the first, unless a second row names each.
    covered_columns = {
        column
        for (top, left), (_, right) in sheet.merged_ranges
        if top < cells.first_row + grid.first_data_row
        for column in range(left + 1, right + 1)
    }
    names, defaults = list(grid.names), default_names(len(grid.names))
    for index in range(1, len(names)):
        if (
            names[index] == grid.names[index - 1]
            and cells.column_indices[grid.used[index]] in covered_columns
        ):
            names[index] = defaults[index]
    return replace(grid, names=names)


def _check_right_margin(cells: SheetValues, grid: Grid) -> None:
    for (row, column), value in np.ndenumerate(cells.values[grid.first_data_row :, grid.used.stop :]):
        if value is not None and str(value).strip():
            reference = format_cell_reference(
                cells.first_row + grid.first_data_row + row, cells.column_indices[grid.used.stop + column]
            )
            raise InputError(
                f"{grid.origin}: cell {reference} has a value, but its column has no name. "
                "Name the column, or clear the cell."
            )


def _match_rows(table: Any, columns: Sequence[Any]) -> Array:
    """Return the index in `columns` of each row of `table`, which is a subsequence of their rows."""
    if len(table) == len(columns[0]):
        return np.arange(len(table))
    candidates = enumerate(zip(*(column.to_pylist() for column in columns), strict=True))
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return np.array([next(index for index, other in candidates if other == row) for row in rows], np.int64)


def _build_native_table(path: Path, sheet: LoadedSheet, grid: Grid, row_indices: Array) -> Any:
    cells = sheet.to_values()
    format_indices, number_formats, column_widths = _read_formats(path, sheet)
    fields, arrays = [], []
    for name, index in zip(grid.names, grid.used, strict=True):
        sheet_column = int(cells.column_indices[index])
        column_formats = format_indices[row_indices, sheet_column - sheet.cells.start[1]]
        values = cells.values[row_indices, index].tolist()
        field, array = native.build_native_column(name, values, column_formats, number_formats)
        if width := next((width for span, width in column_widths if sheet_column in span), None):
            field = field.with_metadata({**(field.metadata or {}), native.COLUMN_WIDTH_KEY: str(width)})
        header = cells.values[grid.first_data_row - 1, index] if grid.has_header else None
        if (header_type := native.get_header_type(header)) and cell_text(header) == name:
            field = field.with_metadata({**(field.metadata or {}), native.HEADER_TYPE_KEY: header_type})
        fields.append(field)
        arrays.append(array)
    metadata = {native.SHEET_NAME_KEY: sheet.cells.name, native.OTHER_SHEETS_KEY: listing(sheet.other_names)}
    return pa.table(arrays, schema=pa.schema(fields, metadata))


def _read_formats(path: Path, sheet: LoadedSheet) -> tuple[Array, list[str], list[tuple[range, float]]]:
    """Return an index into the number formats for each cell of `sheet`, those formats, and column widths."""
    format_indices = np.zeros((sheet.cells.height, sheet.cells.width), np.int32)
    if sheet.file_format != "xlsx":
        return format_indices, [native.GENERAL_FORMAT], []
    with reading(path, "a workbook"), zipfile.ZipFile(path) as archive:
        package = XlsxPackage.from_archive(archive)
        assert package is not None
        scanned, style_formats = package.scan_sheet(sheet.cells.name), package.read_number_formats()
    number_formats, style_to_format = np.unique([*style_formats, native.GENERAL_FORMAT], return_inverse=True)
    first_row, first_column = sheet.cells.start
    positions = np.array([scanned.row_indices - first_row, scanned.column_indices - first_column])
    is_inside = ((positions.T >= 0) & np.less(positions.T, format_indices.shape)).all(axis=1)
    format_indices[*positions[:, is_inside]] = style_to_format.take(
        scanned.style_indices[is_inside], mode="clip"
    )
    for rows, columns in locate_ranges(sheet.cells, sheet.merged_ranges):
        format_indices[rows, columns] = format_indices[rows.start, columns.start]
    return format_indices, number_formats.tolist(), scanned.column_widths
