"""A workbook's cell types, number formats and sheet name survive `native_batches` and the xlsx writer."""

import io
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
import xlsxwriter

from lowdim.data.cells.mixed import merge_children
from lowdim.data.options import ReadOptions
from lowdim.data.read.opening import open_data
from lowdim.data.write.workbooks import serialize_workbook

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")

# Column name: Arrow type, number format, values.
COLUMNS = {
    "text": (pa.string(), "@", ["00501", "=1+1", " padded ", "1.50"]),
    "zip": (pa.int64(), "00000", [501, 2134, None, 94105]),
    "rate": (pa.float64(), "0.00%", [0.125, 1, 0.5, None]),
    "price": (pa.float64(), '#,##0.00 "€"', [1.5, -51.3, 1e20, 4]),
    "flag": (pa.bool_(), "General", [True, False, None, True]),
    "day": (pa.date32(), "mm-dd-yy", [date(2024, 1, 5), date(1900, 1, 1), None, date(9999, 12, 31)]),
    "start": (pa.timestamp("us"), "d/m/yyyy h:mm", [datetime(2024, 1, 5, hour) for hour in range(4)]),
    "clock": (pa.time64("us"), "h:mm", [time(0), time(6, 30), time(23, 59, 59, 250_000), None]),
    "took": (pa.duration("us"), "[h]:mm", [timedelta(hours=hours) for hours in (0, 1.5, 36, 2000)]),
}


def read_native_table(path, **options):
    return pa.concat_tables(open_data(path, ReadOptions(**options)).native_batches())


def write_sheet(*tables):
    return openpyxl.load_workbook(io.BytesIO(serialize_workbook(tables, header=True))).active


def list_cells(rows):
    return [
        [None if cell.value is None else (cell.value, cell.data_type, cell.number_format) for cell in row]
        for row in rows
    ]


@pytest.mark.parametrize(("first_row", "first_column", "skip_rows"), [(1, 1, None), (4, 3, None), (4, 3, 2)])
def test_types_formats_and_sheet_name_are_preserved(tmp_path, first_row, first_column, skip_rows):
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.title = "Q1 & Q2"
    for column, (name, (_, number_format, values)) in enumerate(COLUMNS.items(), first_column):
        sheet.cell(first_row, column, name)
        for row, value in enumerate(values, first_row + 1):
            cell = sheet.cell(row, column, value)
            cell.number_format = number_format
            if isinstance(value, str):
                cell.data_type = "s"
    sheet.column_dimensions[sheet.cell(1, first_column).column_letter].width = 33
    workbook.save(tmp_path / "in.xlsx")

    table = read_native_table(tmp_path / "in.xlsx", skip_rows=skip_rows, header=True)
    assert table.schema.types == [arrow_type for arrow_type, _, _ in COLUMNS.values()]
    assert table.to_pydict() == {name: values for name, (_, _, values) in COLUMNS.items()}
    output = write_sheet(table.slice(0, 1), table.slice(1))
    expected = openpyxl.load_workbook(tmp_path / "in.xlsx").active
    assert list_cells(output.rows) == list_cells(expected.iter_rows(first_row, min_col=first_column))
    assert (output.title, output.column_dimensions["A"].width) == ("Q1 & Q2", 33)


def test_cells_of_one_column_keep_their_own_types_and_formats(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["mixed", "amount"])
    mixed_values = [1.5, "00501", None, True, datetime(2024, 1, 5), 7]
    for mixed, amount, number_format in zip(
        mixed_values, [1, 2.5, 3, 4, None, 6], ["0%", "0.0", "0%", "General", "0%", "0%"], strict=True
    ):
        workbook.active.append([mixed, amount])
        workbook.active.cell(workbook.active.max_row, 2).number_format = number_format
    workbook.save(tmp_path / "in.xlsx")

    table = read_native_table(tmp_path / "in.xlsx")
    assert list_cells(write_sheet(table.slice(0, 3), table.slice(3)).rows) == list_cells(workbook.active.rows)
    assert merge_children(table["amount"]).equals(pa.array([1, 2.5, 3, 4, None, 6]))
    assert pa.types.is_union(merge_children(table["mixed"]).type)


def test_native_rows_skip_titles_empty_rows_and_repeated_headers(tmp_path):
    workbook = openpyxl.Workbook()
    rows = [[f"item {index}", index, index / 8] for index in range(9)]
    header = ["name", "count", "rate"]
    for row in [["Report"], [], header, *rows[:3], [], *rows[3:6], header, *rows[6:]]:
        workbook.active.append(row)
    workbook.save(tmp_path / "in.xlsx")
    assert [list(row.values()) for row in read_native_table(tmp_path / "in.xlsx").to_pylist()] == rows


def test_formulas_are_read_as_their_cached_values(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["number", "text"])
        for row in (1, 2, 3):
            sheet.write_formula(row, 0, "=ROW()/4", None, (row + 1) / 4)
            sheet.write_formula(row, 1, '="00"&ROW()', None, f"no. {row + 1}")
    output = write_sheet(read_native_table(tmp_path / "in.xlsx"))
    assert list(output.values)[1:] == [(0.5, "no. 2"), (0.75, "no. 3"), (1, "no. 4")]


def test_floats_are_written_with_every_digit(rng):
    values = [0.1 + 0.2, 5e-324, 1.7976931348623157e308, *rng.normal(size=200) * 10.0 ** np.arange(-100, 100)]
    assert [value for (value,) in write_sheet(pa.table({"x": values})).values][1:] == values


def test_values_without_a_format_are_written_exactly():
    values = [time(6, 30, 1), timedelta(hours=49, milliseconds=5), datetime(1900, 1, 1, 6), 10**15 - 1]
    too_long = [10**15, Decimal("0.12345678901234567890"), date(1899, 12, 31)]
    table = pa.table({str(index): [value] for index, value in enumerate(values + too_long)})
    assert list(write_sheet(table).values)[1] == (*values, *map(str, too_long))


def test_an_invalid_sheet_name_is_sanitized():
    table = pa.table({"x": [1]}, metadata={"sheet_name": "2024/25 " + "x" * 40})
    assert write_sheet(table).title == "2024_25 " + "x" * 23
