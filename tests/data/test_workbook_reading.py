"""Merged cells, durations, stray cells and misnamed files in workbooks."""

import re
import zipfile
from datetime import time, timedelta
from xml.sax.saxutils import escape

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlwt
from numpy.testing import assert_allclose
from openpyxl.worksheet.cell_range import CellRange

import lowdim
from lowdim import DataWarning, InputError
from lowdim.data.cells.durations import parse_durations
from lowdim.data.cells.objects import cell_text, to_text_array
from lowdim.data.options import ReadOptions
from lowdim.data.read.opening import open_data

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")

HEADER = ["group", "kind", "x", "y"]
ROWS = [[f"G{index // 4}", f"k{index % 3}", index + 0.5, index * index % 7] for index in range(12)]


def write_xlsx(path, rows, merged=()):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for reference in merged:
        workbook.active.merge_cells(reference)
    workbook.save(path)
    return workbook


def iter_displayed_cells(rows, merged):
    """Yield (row, column, value, rows spanned, columns spanned). A covered cell has the value None."""
    spans = {}
    for cell_range in map(CellRange, merged):
        spans |= dict.fromkeys(cell_range.cells, (0, 0))
        spans[cell_range.min_row, cell_range.min_col] = (cell_range.size["rows"], cell_range.size["columns"])
    for row_index, row in enumerate(rows):
        for column_index, value in enumerate(row):
            span = spans.get((row_index + 1, column_index + 1), (1, 1))
            yield row_index, column_index, value if any(span) else None, *span


def write_xls(path, rows, merged=()):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("Sheet")
    for row, column, value, n_rows, n_columns in iter_displayed_cells(rows, merged):
        if n_rows * n_columns > 1:
            sheet.write_merge(row, row + n_rows - 1, column, column + n_columns - 1, value)
        elif value is not None:
            sheet.write(row, column, value)
    workbook.save(path)


def write_ods(path, rows, merged=(), trailer="", manifest=""):
    xml_rows = [""] * len(rows)
    for row, _, value, n_rows, n_columns in iter_displayed_cells(rows, merged):
        start = "<table:table-cell" if n_rows else "<table:covered-table-cell"
        if n_rows * n_columns > 1:
            start += f' table:number-rows-spanned="{n_rows}" table:number-columns-spanned="{n_columns}"'
        if value is None:
            xml_rows[row] += f"{start}/>"
        elif not isinstance(value, str):
            xml_rows[row] += f'{start} office:value-type="float" office:value="{value}"/>'
        elif "PT" in value:
            xml_rows[row] += f'{start} office:value-type="time" office:time-value="{value}"/>'
        else:
            xml_rows[row] += f'{start} office:value-type="string" office:string-value="{escape(value)}"/>'
    namespaces = " ".join(
        f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{prefix}:1.0"'
        for prefix in ("office", "table")
    )
    body = "".join(f"<table:table-row>{row or '<table:table-cell/>'}</table:table-row>" for row in xml_rows)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", f"<manifest:manifest>{manifest}</manifest:manifest>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Sheet">{body}{trailer}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )


WRITERS = {".xlsx": write_xlsx, ".xls": write_xls, ".ods": write_ods}


def read_rows(path, **options):
    table = pa.concat_tables(open_data(path, ReadOptions(**options)).native_batches())
    return [table.column_names, *(list(row.values()) for row in table.to_pylist())]


def replace_in_parts(path, replacements):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            for pattern, replacement in replacements.items():
                text = re.sub(pattern, replacement, text)
            archive.writestr(name, text)


@pytest.fixture(params=WRITERS)
def read_merged(request, tmp_path):
    def write_and_read(rows, merged):
        WRITERS[request.param](path := tmp_path / f"table{request.param}", rows, merged)
        return read_rows(path)

    return write_and_read


def test_each_row_gets_its_merged_label(read_merged):
    rows = [[group, group if group == "G2" else kind, x, y] for group, kind, x, y in ROWS]
    rows[0][1] = "G0"
    rows[5][0] = rows[6][0] = None
    merged = ["A2:B2", "A3:A5", "A10:B13"]
    assert read_merged([HEADER, *rows], merged) == [HEADER, *rows]


def test_a_row_with_only_a_merged_label_is_kept(read_merged):
    rows = [[group, None if x == 2.5 else x] for group, _, x, _ in ROWS]
    assert read_merged([["group", "x"], *rows], ["A2:A5", "A6:A9", "A10:A13"]) == [["group", "x"], *rows]


@pytest.mark.parametrize(
    ("titles", "merged"),
    [
        ([["Report"]], ["A1:D1"]),
        ([["Report"], []], ["A1:F2"]),
        ([[None, "Report"], ["Draft"]], ["B1:C1", "A2:D2"]),
        ([["Report", None, None, "Draft"], []], ["A1:C1"]),
    ],
)
def test_merged_titles_are_skipped(read_merged, titles, merged):
    assert read_merged([*titles, HEADER, *ROWS], merged) == [HEADER, *ROWS]


@pytest.mark.parametrize("titles", [[], [["Report"]], [["Report"], []]])
@pytest.mark.parametrize("labels", ["abab", "abcd"])
def test_a_merged_header_of_two_rows(read_merged, titles, labels):
    top = len(titles) + 1
    merged = [f"A{top}:A{top + 1}", f"B{top}:C{top}", f"D{top}:E{top}", *["A1:E1"] * bool(titles)]
    rows = [[f"r{index}", x, y, x * y, -x] for index, (_, _, x, y) in enumerate(ROWS)]
    names = ["id", *map("{}_{}".format, ["low", "low", "high", "high"], labels, strict=True)]
    header = [["id", "low", None, "high", None], [None, *labels]]
    assert read_merged([*titles, *header, *rows], merged) == [names, *rows]


@pytest.mark.parametrize("outer_levels", [[["low", "high"]], [["low"]], [["all"], ["low", "high"]]])
@pytest.mark.parametrize("level_names", [False, True])
def test_pandas_multiindex_columns_and_rows(tmp_path, rng, outer_levels, level_names):
    columns = pd.MultiIndex.from_product([*outer_levels, ["a", "b"]])
    if level_names:
        columns.names = ["scope", "field", "item"][-columns.nlevels :]
    index = pd.MultiIndex.from_product(
        [["north", "south", "east"], [2021, 2022, 2023]], names=["site", "year"]
    )
    frame = pd.DataFrame(rng.normal(size=(9, len(columns))).round(4), index, columns)
    frame.to_excel(tmp_path / "table.xlsx")
    names = ["site", "year", *map("_".join, columns)]
    assert read_rows(tmp_path / "table.xlsx") == [names, *frame.reset_index().to_numpy().tolist()]


def test_merges_that_only_enlarge_cells_add_no_rows_or_columns(read_merged):
    rows = [cells for row in [HEADER, *ROWS] for cells in ([row[0], None, *row[1:]], [])]
    spans = ["AB", "CC", "DD", "EE"]
    merged = [f"{left}{row}:{right}{row + 1}" for row in range(1, len(rows), 2) for left, right in spans]
    assert read_merged(rows, merged) == [HEADER, *ROWS]


def test_one_header_merged_over_two_columns_names_the_first(read_merged):
    assert read_merged([HEADER, *ROWS], ["C1:D1"]) == [[*HEADER[:3], "column_4"], *ROWS]


@pytest.mark.parametrize("number_format", ["[h]:mm", "[h]:mm:ss", "h:mm", "[mm]:ss"])
def test_durations_are_numeric(tmp_path, rng, number_format):
    minutes = rng.integers(0, 3000, 40)
    minutes[:3] = 0, 1440, 1439
    rows = [[value / 1440, value / 7] for value in minutes.tolist()]
    workbook = write_xlsx(path := tmp_path / "table.xlsx", [["took", "x"], *rows])
    for cell in workbook.active["A"]:
        cell.number_format = number_format
    workbook.save(path)
    assert [row[0] for row in read_rows(path)[1:]] == [timedelta(minutes=int(value)) for value in minutes]
    assert_allclose(parse_durations(open_data(path, ReadOptions()).head["took"].chunk(0)), 60 * minutes)
    codes = lowdim.fit(path, "pca", 1).encode(path)
    assert "took" not in codes.column_names
    assert_allclose(abs(np.corrcoef(codes.columns[-1], minutes)[0, 1]), 1)


def test_ods_durations_and_times_of_day(tmp_path):
    rows = [["PT36H30M00S", "PT06H30M00S"], ["PT01H00M00S", "PT23H00M00S"], ["-PT00H00M01.5S", "PT00H00M00S"]]
    write_ods(tmp_path / "table.ods", [["took", "clock"], *rows])
    assert read_rows(tmp_path / "table.ods")[1:] == [
        [timedelta(hours=36.5), time(6, 30)],
        [timedelta(hours=1), time(23)],
        [timedelta(seconds=-1.5), time(0)],
    ]


@pytest.mark.parametrize("reference", ["XFD1048576", "CA1000000", "XFD1", "A1048576", "Z5000", "H300"])
def test_a_stray_value_is_named(tmp_path, reference):
    workbook = write_xlsx(path := tmp_path / "table.xlsx", [HEADER, *ROWS])
    workbook.active[reference] = "x"
    workbook.save(path)
    with pytest.raises(InputError, match=rf"\b{reference}\b"):
        read_rows(path)


def test_a_stray_value_is_named_in_ods_and_xls(tmp_path):
    trailer = (
        '<table:table-row table:number-rows-repeated="1048562"><table:table-cell/></table:table-row>'
        '<table:table-row><table:table-cell table:number-columns-repeated="16383"/>'
        '<table:table-cell office:value-type="float" office:value="1"/></table:table-row>'
    )
    write_ods(tmp_path / "table.ods", [HEADER, *ROWS], trailer=trailer)
    with pytest.raises(InputError, match=r"\(XFD1048576\)"):
        read_rows(tmp_path / "table.ods")
    rows = [[], *([None, *row] for row in [HEADER, *ROWS]), *[[]] * 19_985, [*[None] * 255, 1]]
    write_xls(tmp_path / "table.xls", rows)
    with pytest.raises(InputError, match=r"\(IV20000\)"):
        read_rows(tmp_path / "table.xls")


def test_a_far_cell_that_is_only_formatted_is_ignored(tmp_path):
    workbook = write_xlsx(path := tmp_path / "table.xlsx", [HEADER, *ROWS])
    workbook.active["XFD1048576"].number_format = "0%"
    workbook.save(path)
    assert read_rows(path) == [HEADER, *ROWS]


@pytest.mark.parametrize(
    "replacements",
    [
        {'<dimension ref="[^"]*"': '<dimension ref="A1"'},
        {'<dimension ref="[^"]*"': '<dimension ref="A1:XFD1048576"'},
        {r'(<c|<row) r="\w+"': r"\1"},
        {
            "schemas.openxmlformats.org/spreadsheetml/2006": "purl.oclc.org/ooxml/spreadsheetml",
            "schemas.openxmlformats.org/officeDocument/2006": "purl.oclc.org/ooxml/officeDocument",
        },
    ],
    ids=["small dimension", "large dimension", "no references", "strict"],
)
def test_xlsx_variants_have_the_same_values_and_formats(tmp_path, replacements):
    workbook = write_xlsx(path := tmp_path / "table.xlsx", [HEADER, *ROWS])
    for cell in workbook.active["C"]:
        cell.number_format = "0.000%"
    workbook.save(path)
    replace_in_parts(path, replacements)
    assert read_rows(path) == [HEADER, *ROWS]
    schema = next(open_data(path, ReadOptions()).native_batches()).schema
    assert [field.metadata[b"number_format"] for field in schema][1:] == [b"General", b"0.000%", b"General"]


def test_a_formula_without_a_cached_value_is_reported(tmp_path):
    write_xlsx(tmp_path / "table.xlsx", [HEADER, *ROWS, ["G9", "k0", "=1+1", 2]])
    with pytest.warns(DataWarning, match="formulas without a stored result, such as C14"):
        read_rows(tmp_path / "table.xlsx")


@pytest.mark.parametrize(("content", "extension"), [(".xlsx", ".xls"), (".xls", ".xlsx"), (".ods", ".xlsb")])
def test_a_workbook_with_another_extension_is_read(tmp_path, content, extension):
    WRITERS[content](path := tmp_path / f"table{extension}", [HEADER, *ROWS], ["A2:A5"])
    assert read_rows(path) == [HEADER, *ROWS]


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), ("\t", "utf-16")])
def test_delimited_text_named_xls_is_read(tmp_path, delimiter, encoding):
    lines = [delimiter.join(map(str, row)) + "\n" for row in [HEADER, *ROWS]]
    (tmp_path / "table.xls").write_text("".join(lines), encoding)
    table = open_data(tmp_path / "table.xls", ReadOptions()).head
    assert (table.column_names, table["group"].to_pylist()) == (HEADER, [row[0] for row in ROWS])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\ufeff\n<table>\n<tr><td>1</td></tr></table>", "an HTML page"),
        ('<html xmlns:o="urn:schemas-microsoft-com:office:office"\nxmlns="x">', "an HTML page"),
        ('<?xml version="1.0"?>\n<Workbook/>', "an XML document"),
    ],
)
def test_markup_named_xls_gets_the_cause(tmp_path, text, cause):
    (tmp_path / "table.xls").write_text(text, "utf-8")
    with pytest.raises(InputError, match=f"is {cause}, not a workbook"):
        read_rows(tmp_path / "table.xls")


@pytest.mark.parametrize("extension", WRITERS)
def test_an_encrypted_workbook_gets_the_cause(tmp_path, extension):
    path = tmp_path / f"table{extension}"
    if extension == ".ods":
        write_ods(path, [], manifest="<manifest:encryption-data/>")
    else:
        # An encrypted xlsx is a compound file with this stream. Its directory entry is the name and its size.
        old_entry, new_entry = (
            name.encode("utf-16-le").ljust(64, b"\0") + (2 * len(name) + 2).to_bytes(2, "little")
            for name in ("Workbook", "EncryptedPackage")
        )
        write_xls(path, ROWS)
        path.write_bytes(path.read_bytes().replace(old_entry, new_entry))
    with pytest.raises(InputError, match="password-protected"):
        read_rows(path)


def test_a_truncated_workbook_gets_the_cause(tmp_path):
    write_xlsx(path := tmp_path / "table.xlsx", ROWS)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="truncated"):
        read_rows(path)


def test_vectorized_float_formatting_matches_cell_text(rng):
    numbers = np.outer([1, -1.234, 9.99999, *rng.normal(size=20)], 10.0 ** np.arange(-20, 21)).ravel()
    values = [None, 0.0, -0.0, 0.125, np.nan, np.inf, *numbers.tolist(), *numbers.round(3).tolist()]
    assert to_text_array(values).to_pylist() == list(map(cell_text, values))
