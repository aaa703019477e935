"""Writing xlsx workbooks, with the sheet name, number formats and column widths of `cells.native`."""

import datetime
import io
import math
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from functools import cache
from itertools import chain
from typing import Any

import pyarrow as pa

from lowdim.core.errors import InputError, note
from lowdim.data.cells import native
from lowdim.data.cells.serializing import flatten_column

_MAX_ROWS, _MAX_COLUMNS, _MAX_CELL_CHARACTERS, _MAX_SHEET_NAME_CHARACTERS = 1_048_576, 16_384, 32_767, 31
_DEFAULT_COLUMN_WIDTH = 20  # in characters, enough for a date and time
_PIXELS_PER_CHARACTER = 7
_EPOCH, _DAY = datetime.datetime(1899, 12, 30), datetime.timedelta(days=1)
_FIRST_SERIAL_AFTER_LEAP_DAY = 61  # the 1900 date system counts 1900-02-29, which did not exist


class _ExactFloat(float):
    """XlsxWriter formats numbers with 16 significant digits, but a float64 needs up to 17."""

    __slots__ = ()

    def __format__(self, format_spec: str) -> str:
        return repr(self).removesuffix(".0")


def serialize_workbook(tables: Iterable[Any], *, header: bool) -> memoryview:
    import xlsxwriter

    tables = iter(tables)
    first_table = next(tables, pa.table({}))
    if other_sheets := (first_table.schema.metadata or {}).get(native.OTHER_SHEETS_KEY):
        note(f"The output has one sheet. The input's other sheets are not copied: {other_sheets.decode()}.")
    content = io.BytesIO()
    # XlsxWriter keeps the rows in temporary files, and does not delete them if it fails.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        workbook = xlsxwriter.Workbook(content, {"constant_memory": True, "tmpdir": directory})
        writer = _SheetWriter(workbook, first_table.schema)
        try:
            if header:
                writer.write_header(first_table.schema)
            for table in chain([first_table], tables):
                writer.write_table(table)
            workbook.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # the OSError
        finally:
            with suppress(OSError):
                writer.sheet.row_data_fh.close()
    return content.getbuffer()


class _SheetWriter:
    def __init__(self, workbook: Any, schema: Any) -> None:
        self.workbook, self.row_index = workbook, 0
        self.get_format = cache(self._add_format)
        self.sheet = workbook.add_worksheet(_get_sheet_name(schema))
        for index, field in enumerate(list(schema)[:_MAX_COLUMNS]):
            width = float((field.metadata or {}).get(native.COLUMN_WIDTH_KEY, _DEFAULT_COLUMN_WIDTH))
            self.sheet.set_column_pixels(index, index, round(width * _PIXELS_PER_CHARACTER))

    def write_header(self, schema: Any) -> None:
        for column_index, field in enumerate(schema):
            self._write_cell(column_index, native.parse_header(field), None)
        self.row_index += 1

    def write_table(self, table: Any) -> None:
        if self.row_index + len(table) > _MAX_ROWS or table.num_columns > _MAX_COLUMNS:
            raise InputError(
                f"A sheet holds at most {_MAX_ROWS:,} rows and {_MAX_COLUMNS:,} columns. "
                "Write Parquet or CSV."
            )
        columns = [self._iter_cells(*pair) for pair in zip(table.schema, table.columns, strict=True)]
        for row in zip(*columns, strict=True):
            for column_index, (value, cell_format) in enumerate(row):
                if value is not None:
                    self._write_cell(column_index, value, cell_format)
            self.row_index += 1

    def _iter_cells(self, field: Any, column: Any) -> Iterable[tuple[Any, Any]]:
        """Return each cell's value and XlsxWriter format."""
        column_format = self._get_field_format(field, None)
        if not pa.types.is_union(column.type):
            return zip(flatten_column(column).to_pylist(), [column_format] * len(column), strict=True)
        formats = {
            type_code: self._get_field_format(child, column_format)
            for type_code, child in zip(column.type.type_codes, column.type, strict=True)
        }
        return ((scalar.as_py(), formats[scalar.type_code]) for scalar in column)

    def _get_field_format(self, field: Any, default: Any) -> Any:
        number_format = (field.metadata or {}).get(native.NUMBER_FORMAT_KEY)
        return default if number_format is None else self.get_format(number_format.decode())

    def _add_format(self, number_format: str) -> Any:
        if number_format == native.GENERAL_FORMAT:
            return None
        builtin_id = number_format.removeprefix(native.BUILTIN_FORMAT_PREFIX)
        is_builtin = builtin_id != number_format
        return self.workbook.add_format({"num_format": int(builtin_id) if is_builtin else number_format})

    def _write_cell(self, column_index: int, value: Any, cell_format: Any) -> None:
        if isinstance(value, bool):
            self.sheet.write_boolean(self.row_index, column_index, value, cell_format)
        elif _is_exact_number(value):
            self.sheet.write_number(self.row_index, column_index, _ExactFloat(value), cell_format)
        elif (serial := _to_serial(value)) is not None:
            cell_format = cell_format or self.get_format(_get_temporal_format(value))
            self.sheet.write_number(self.row_index, column_index, _ExactFloat(serial), cell_format)
        elif value == value:
            self._write_text(column_index, str(value), cell_format)

    def _write_text(self, column_index: int, text: str, cell_format: Any) -> None:
        if len(text) > _MAX_CELL_CHARACTERS:
            raise InputError(
                f"Row {self.row_index + 1:,}, column {column_index + 1} has more than the "
                f"{_MAX_CELL_CHARACTERS:,} characters that a workbook's cell holds. Write Parquet or CSV."
            )
        if text.startswith("<r>") and text.endswith("</r>"):  # `write_string` would emit this as markup
            formats = [cell_format] if cell_format else []
            self.sheet.write_rich_string(self.row_index, column_index, text[0], text[1], text[2:], *formats)
        else:
            self.sheet.write_string(self.row_index, column_index, text, cell_format)


def _get_sheet_name(schema: Any) -> str | None:
    """An ods file allows names that an xlsx file does not."""
    name = (schema.metadata or {}).get(native.SHEET_NAME_KEY, b"").decode()
    return re.sub(r"[\[\]:*?/\\]", "_", name)[:_MAX_SHEET_NAME_CHARACTERS].strip("'") or None


def _is_exact_number(value: object) -> bool:
    """Whether a numeric cell preserves `value`. A longer integer or decimal is written as text."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int):
        return abs(value) <= native.MAX_EXACT_INTEGER
    return isinstance(value, Decimal) and Decimal(f"{float(value):.15g}") == value


def _to_serial(value: object) -> float | None:
    """Convert a date, time or duration to days. Return None for other types, and for dates before 1900."""
    if getattr(value, "tzinfo", None) is not None:  # a cell has no time zone
        return None
    if isinstance(value, datetime.timedelta):
        return value / _DAY
    if isinstance(value, datetime.time):
        return (datetime.datetime.combine(_EPOCH, value, None) - _EPOCH) / _DAY
    if not isinstance(value, datetime.date) or value.year < 1900:
        return None
    time = value.time() if isinstance(value, datetime.datetime) else datetime.time()
    serial = (datetime.datetime.combine(value, time) - _EPOCH) / _DAY
    return serial - (serial < _FIRST_SERIAL_AFTER_LEAP_DAY)


def _get_temporal_format(value: Any) -> str:
    if isinstance(value, datetime.timedelta):
        return "[h]:mm:ss" + ".000" * bool(value.microseconds)
    if isinstance(value, datetime.time | datetime.datetime):
        return (
            "yyyy-mm-dd " * isinstance(value, datetime.date) + "hh:mm:ss" + ".000" * bool(value.microsecond)
        )
    return "yyyy-mm-dd"
