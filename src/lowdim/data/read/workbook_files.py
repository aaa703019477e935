"""Opening a workbook by its content, whatever its extension, and loading the sheet that has the table."""

import io
import re
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lowdim.core.errors import InputError, listing, note
from lowdim.core.files import reading
from lowdim.data import limits
from lowdim.data.options import ReadOptions
from lowdim.data.read import ods_parts
from lowdim.data.read.sheet_values import CellRange, SheetValues
from lowdim.data.read.stray_cells import check_stray_cells
from lowdim.data.read.xlsx_parts import XlsxPackage

_ZIP_SIGNATURE, _COMPOUND_FILE_SIGNATURE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MAX_UNCHECKED_CELLS = 2**16
_MARKUP_START = re.compile(r"<(?:[?!]|(?:html|head|meta|style|body|div|table|workbook|\w+>\s*<)\b)")


@dataclass(frozen=True)
class LoadedSheet:
    cells: Any  # a `CalamineSheet`, which is smaller than its Python values
    merged_ranges: Sequence[CellRange]
    file_format: str  # "xlsx", "ods", or "binary" for xls and xlsb
    other_names: Sequence[str] = ()  # of the workbook's other sheets that are not known to be empty

    def to_values(self) -> SheetValues:
        return SheetValues.from_sheet(self.cells, self.merged_ranges, is_ods=self.file_format == "ods")


def is_delimited_text(path: Path) -> bool:
    """Whether the file is CSV or TSV, which many programs export as .xls. Raises `InputError` for markup."""
    with reading(path, "a workbook"), path.open("rb") as file:
        prefix = file.read(limits.CELL_BYTES)
    if prefix.startswith((_ZIP_SIGNATURE, _COMPOUND_FILE_SIGNATURE)):
        return False
    text = prefix[:4096].decode("ascii", "ignore").replace("\0", "").lstrip().lower()
    if text.startswith("mime-version:") or _MARKUP_START.match(text):
        markup = "an XML document" if text.startswith("<?xml") and "<html" not in text else "an HTML page"
        raise InputError(
            f"{path} is {markup}, not a workbook. Open it in a spreadsheet and save it as .xlsx or CSV."
        )
    return b"\n" in prefix or b"\r" in prefix


def load_sheet(path: Path, options: ReadOptions) -> LoadedSheet:
    """Load `options.sheet`, or else the largest visible sheet."""
    with reading(path, "a workbook"), ExitStack() as stack:
        package = ods_layouts = None
        if zipfile.is_zipfile(path):
            archive = stack.enter_context(zipfile.ZipFile(path))
            package = XlsxPackage.from_archive(archive)
            if ods_parts.is_ods(archive):
                ods_layouts = _scan_ods(archive, path)
        workbook = stack.enter_context(_open_workbook(path))
        sheets, sheet_names = [], workbook.sheet_names
        for name in _select_sheet_names(workbook, path, options):
            if ods_layouts is not None:
                cells = workbook.get_sheet_by_name(name, load_merged_cells=False)
                layout = ods_layouts.get(name, ods_parts.OdsSheetLayout())
                sheets.append(LoadedSheet(cells, layout.merged_ranges, "ods"))
            elif package and name in package.sheet_parts:
                sheets.append(_load_xlsx_sheet(workbook, package, name, path))
            else:
                sheets.append(_load_binary_sheet(workbook, name, path))
    if not sheets:
        raise InputError(f"{path} has no visible sheet. Choose a hidden one with --sheet.")
    tables = [sheet for sheet in sheets if sheet.cells.height > 2 and sheet.cells.width > 1] or sheets
    sheet = max(tables, key=lambda sheet: sheet.cells.height * sheet.cells.width)
    if len(tables) > 1:
        note(f"{path}: read the largest sheet, {sheet.cells.name!r}. Choose another with --sheet.")
    ignored_names = {sheet.cells.name, *(other.cells.name for other in sheets if not other.cells.height)}
    return replace(sheet, other_names=[name for name in sheet_names if name not in ignored_names])


def _open_workbook(path: Path) -> Any:
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError

    try:
        return CalamineWorkbook.from_path(path)  # chooses the parser by the extension
    except PasswordError as error:
        raise _make_encryption_error(path) from error
    except CalamineError as error:
        content = path.read_bytes()
        if content.startswith(_ZIP_SIGNATURE) and not zipfile.is_zipfile(path):
            raise EOFError("its ZIP directory is missing") from error
        if "EncryptedPackage".encode("utf-16-le") in content:  # an encrypted xlsx under another extension
            raise _make_encryption_error(path) from error
        try:
            return CalamineWorkbook.from_filelike(io.BytesIO(content))  # tries each parser
        except CalamineError:
            raise error from None


def _make_encryption_error(path: Path) -> InputError:
    return InputError(f"{path} is encrypted (password-protected). Save a copy without the password.")


def _select_sheet_names(workbook: Any, path: Path, options: ReadOptions) -> list[str]:
    from python_calamine import SheetVisibleEnum

    if options.sheet is not None and options.sheet not in workbook.sheet_names:
        raise InputError(f"{path} has no sheet {options.sheet!r}, only {listing(workbook.sheet_names)}.")
    if (name := options.sheet or options.habits.get("sheet")) in workbook.sheet_names:
        return [str(name)]
    return [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]


def _scan_ods(archive: zipfile.ZipFile, path: Path) -> dict[str, ods_parts.OdsSheetLayout]:
    """calamine loads every sheet of an ods file on opening it, so all are checked first."""
    if ods_parts.is_encrypted(archive):
        raise _make_encryption_error(path)
    layouts = ods_parts.scan_sheets(archive) if ods_parts.needs_scan(archive) else {}
    for name, layout in layouts.items():
        rows, columns = np.array(layout.positions).reshape(-1, 2).T
        if len(rows) and _is_over_limit(int((np.ptp(rows) + 1) * (np.ptp(columns) + 1)), path):
            check_stray_cells(rows, columns, path, name)
    return layouts


def _load_xlsx_sheet(workbook: Any, package: XlsxPackage, name: str, path: Path) -> LoadedSheet:
    summary = package.summarize_sheet(name)
    xml_size = package.archive.getinfo(package.sheet_parts[name]).file_size
    is_sparse = summary.max_cells > _MAX_UNCHECKED_CELLS + xml_size
    if is_sparse or _is_over_limit(summary.max_cells, path):
        scanned = package.scan_sheet(name)
        check_stray_cells(scanned.row_indices, scanned.column_indices, path, name)
    if summary.uncalculated_cell:
        note(
            f"{path}, sheet {name!r}: formulas without a stored result, such as {summary.uncalculated_cell}, "
            "are read as missing. To calculate them, open the file in a spreadsheet and save it."
        )
    # calamine parses the sheet a second time for its merged cells.
    cells = workbook.get_sheet_by_name(name, load_merged_cells=summary.has_merged_cells)
    return LoadedSheet(cells, cells.merged_cell_ranges if summary.has_merged_cells else [], "xlsx")


def _load_binary_sheet(workbook: Any, name: str, path: Path) -> LoadedSheet:
    cells = workbook.get_sheet_by_name(name, load_merged_cells=True)
    if _is_over_limit(cells.height * cells.width, path):
        positions = [
            (row_index, column_index)
            for row_index, row in enumerate(cells.iter_rows(empty_as_none=True))
            if row.count(None) < len(row)
            for column_index, value in enumerate(row, cells.end[1] + 1 - len(row))
            if value is not None
        ]
        rows, columns = np.array(positions, np.int64).reshape(-1, 2).T
        check_stray_cells(rows, columns, path, name)
        limits.check_filled(cells.height * cells.width, path.stat().st_size, path, "Delete the stray cells.")
    return LoadedSheet(cells, cells.merged_cell_ranges, "binary")


def _is_over_limit(n_cells: int, path: Path) -> bool:
    return n_cells > limits.get_max_cells(path.stat().st_size)
