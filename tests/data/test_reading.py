import gzip
import io
import json
import struct
import zipfile

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import lowdim
from lowdim import DataWarning, InputError
from lowdim.core import spool
from lowdim.data import datasets, limits
from lowdim.data.read import delimited, json_lines
from tests.forms import FORMS, code_matrix, codes_of, orders, read_back

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")
MARKET = "%%MatrixMarket matrix coordinate integer general\n"


def npz_promising(shape):
    with (
        zipfile.ZipFile(content := io.BytesIO(), "w") as archive,
        archive.open(zipfile.ZipInfo("X.npy"), "w") as file,
    ):
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return content.getvalue()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_codes_of_the_clean_table(form, tmp_path):
    saved, clean = FORMS[form](orders(), tmp_path), codes_of(orders())
    assert_allclose(codes_of(saved), clean, atol=1e-9)
    assert_allclose(code_matrix(lowdim.fit(orders(), "pca", 3).encode(saved)), clean, atol=1e-9)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "2,000", "7"], [1234.5, 2000, 7]),
        (["1.234,5", "2.000", "0,25"], [1234.5, 2000, 0.25]),
        (["1 234,5", "12\u00a0000", "\u22123"], [1234.5, 12000, -3]),
        (["$1,200.50", "($3.25)", "4.5-"], [1200.5, -3.25, -4.5]),
        (["12.5%", "7 %", "1e-3"], [0.125, 0.07, 0.001]),
        (["1'234.5", "+2", "\uff11\uff12"], [1234.5, 2, 12]),
    ],
)
def test_numbers_as_people_write_them(csv, cells, values):
    path = csv("x;y\n" + "".join(f"{cell};{row * row}\n" for row, cell in enumerate(cells)))
    assert_allclose(read_back(path)["x"], values, atol=1e-9)


@pytest.mark.parametrize(
    ("cell", "mark", "value"), [("1,234", ",", 1.234), ("1,234", ".", 1234), ("1.234", ",", 1234)]
)
def test_an_ambiguous_number_is_not_guessed(csv, cell, mark, value):
    path = csv(f"x;y\n950;1\n{cell};5\n20;2\n")
    with pytest.raises(InputError, match=rf"column 'x', row 2 .*'{cell}'.*--decimal"):
        lowdim.fit(path, "pca", 1)
    assert read_back(path, decimal=mark)["x"][1] == pytest.approx(value)


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%d-%b-%Y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%SZ"],
)
def test_dates_as_people_write_them(csv, form):
    days = pd.to_datetime(["2024-03-02", "2023-12-25", "2024-07-09", "2024-01-01"])
    path = csv(pd.DataFrame({"day": days.strftime(form), "x": [1, 5, 2, 9]}).to_csv(index=False))
    assert list(pd.to_datetime(read_back(path)["day"])) == list(
        days.tz_localize("UTC" if "Z" in form else None)
    )


def test_an_ambiguous_date_is_not_guessed(csv):
    path = csv("day,x\n01/02/2024,1\n03/04/2024,5\n05/06/2024,2\n")
    with pytest.raises(InputError, match=r"'01/02/2024'.*--day-first or --month-first"):
        lowdim.fit(path, "pca", 1)
    assert [str(read_back(path, day_first=first)["day"][0]) for first in (True, False)] == [
        "2024-02-01",
        "2024-01-02",
    ]
    assert len(lowdim.fit(path, "pca", 1, day_first=True).encode(path)) == 3


@pytest.mark.filterwarnings("ignore:With missing cells")  # rightly said of a column with two values
def test_what_first_appears_late_is_still_read(csv, monkeypatch):
    monkeypatch.setattr(spool, "_MEMORY_BYTES", 2**14)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2**12)
    monkeypatch.setattr(datasets, "_HEAD_ROWS", 500)
    rows = "".join(f"{row % 97},{row % 13},,a{row % 3}\n" for row in range(5000))
    path = csv(f"x,y,late,kind\n{rows}1.5,3,2.5,a0\n2,3,7.5,é\n")
    model = lowdim.fit(path, "pca", 7)
    back = model.decode(model.encode(csv("x,y,late,kind\n1.5,3,2.5,é\n", "new.csv"))).to_pylist()[0]
    assert back == {"x": pytest.approx(1.5), "y": 3, "late": pytest.approx(2.5), "kind": "é"}


def test_a_stray_word_is_named_and_leaves_the_column_a_number(csv):
    frame = orders().astype({"price": object})
    frame.loc[3, "price"] = "ask Anna"
    with pytest.warns(DataWarning, match=r"column 'price', row 4 of the data: 'ask Anna' is not a number"):
        codes = codes_of(csv(frame.to_csv(index=False)))
    assert_allclose(codes, codes_of(orders()), atol=1e-9)


def test_a_dash_is_a_gap_among_labels_only_if_it_is_one_among_numbers(csv):
    assert read_back(csv("sign,x\n+,1\n-,5\n-,2\n+,9\n"))["sign"] == ["+", "-", "-", "+"]
    assert_allclose(codes_of(csv(orders().to_csv(index=False, na_rep="-"))), codes_of(orders()), atol=1e-9)
    assert_allclose(
        codes_of(csv(orders().to_csv(index=False, na_rep="-999")), missing="-999"),
        codes_of(orders()),
        atol=1e-9,
    )


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda lines: [*lines, f"Total,,,{orders()['price'].sum():.2f},,,"], "row of totals"),
        (lambda lines: [lines[0], ",,,EUR,%,count,", *lines[1:]], "row of units"),
        (lambda lines: ["Orders,,,,,,", *lines], "1 title row"),
        (lambda lines: ["# id, town, day, EUR, %, count, yes or no", *lines], "1 title row"),
        (lambda lines: [*lines[:40], lines[0], *lines[40:]], "header where it is repeated"),
    ],
)
def test_rows_that_are_not_data_are_skipped_aloud(csv, edit, said):
    with pytest.warns(DataWarning, match=said):
        codes = codes_of(csv("\n".join(edit(orders().to_csv(index=False).splitlines()))))
    assert_allclose(codes, codes_of(orders()), atol=1e-9)


@pytest.mark.parametrize(
    ("first", "names"),
    [
        ("0,1,2", ["0", "1", "2"]),
        ("2019,2020,2021", ["2019", "2020", "2021"]),
        ("# a,b,c", ["a", "b", "c"]),
        ("0.5,x,2.5", None),
    ],
)
def test_headers_that_look_like_data(csv, rng, first, names):
    back = read_back(
        csv(first + "\n" + pd.DataFrame(rng.normal(size=(30, 3))).to_csv(index=False, header=False))
    )
    assert list(back) == (names or ["column_1", "column_2", "column_3"])
    assert len(next(iter(back.values()))) == (30 if names else 31)


def test_aligned_columns_and_rs_row_names(csv):
    assert read_back(csv("  1   -2.5\n 10    3.0\n  7    1.0\n", "table.dat"))["column_1"] == [1, 10, 7]
    assert read_back(csv('"x","y"\n"a",1,5\n"b",4,2\n"c",9,9\n')) == {
        "": ["a", "b", "c"],
        "x": [1, 4, 9],
        "y": [5, 2, 9],
    }


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "t.csv is empty"),
        ("\n \n", "t.csv", "t.csv has no rows"),
        ("a,b\n", "t.csv", "t.csv has no rows of data, only a header"),
        (
            "a,b,c\n1,2,3\n4,5\n6,7,8\n2,2,2\n",
            "t.csv",
            "t.csv: line 3 has 2 cells, but the table has 3 columns.*Fix",
        ),
        ("a,b\n1,2\n4,5,6\n7,8\n", "t.csv", "t.csv: line 3 has 3 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n4,x\n', "t.csv", "quote that opens on line 3 is never closed"),
        ("a,b,a\n1,2,3\n4,5,7\n", "t.csv", "t.csv has more than one column named 'a'. Rename"),
        ("a,b\n1,2\n3,-inf\n5,1\n", "t.csv", "column 'b', row 2 of the data: the value is infinite"),
        ("a,b\n1,5,2,25\n3,5,4,75\n7,5,1,5\n", "t.csv", "row 1 has 2 cells, but the rows below have 4"),
        ("a,b\n1,2\n", "t.csv", "at least 2 rows"),
        (gzip.compress(b"a,b\n1,2\n" * 999, mtime=0)[:-20], "t.csv.gz", "Cannot read .*t.csv.gz"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "t.bin", "t.bin is neither text nor"),
        (b"PAR1 cut", "t.parquet", "Cannot read .* as Parquet"),
        (b"PK cut", "t.xlsx", "Cannot read .* as a workbook"),
        (b"PK cut", "t.npz", "Cannot read .* as a NumPy archive"),
        (b"cut", "t.h5ad", "Cannot read .* as AnnData"),
        (
            "%%MatrixMarket matrix coordinate real general\n3 3 2\n1 1 1\n",
            "t.mtx",
            "Cannot read .* Matrix Market",
        ),
        (MARKET + "2 2 1\n1 1 5\0\n", "t.mtx", r"line 3 has '\\x00' among its numbers"),
        (MARKET + "% a, b\n2 2 1\n1 1 1,5\n", "t.mtx", "line 4 has ',' among its numbers"),
        (MARKET + "2 2 9999999999\n1 1 1\n", "t.mtx", "promises 9,999,999,999 entries"),
        ("%%MatrixMarket matrix array real general\n0 3\n1\n", "t.mtx", "cannot be 0 x 3"),
        (MARKET + "99999999 2 1\n1 1 1\n", "t.mtx", "spans 99,999,999 places"),
        (npz_promising((10**9, 100)), "t.npz", "promises 800,000,000,000 bytes, but it holds 0"),
        ("a,b\n1,2\n1.8e300,1\n5,1\n", "t.csv", "column 'a', row 2 of the data: the value is over 1e"),
        ("a,b\n24-01-13,2\n24-02-15,1\n23-12-01,1\n", "t.csv", "'24-01-13' may start with its year"),
        ('{"a": [1, 2, 3], "b": [4, 5, 6]}', "t.json", 'no plain values.*orient="records"'),
        ('{\n "data": []\n}', "t.json", "line 1 is not JSON.*Write each row as"),
        ('{"a": "\\ud800"}\n', "t.jsonl", "Cannot read .* as JSON Lines"),
        ('{"a": ' + "[" * 10**5 + "]" * 10**5 + "}\n", "t.jsonl", "Cannot read .* as JSON Lines"),
        ('{"a": 1}\n{"a": 2,}\n', "t.jsonl", "line 2 is not JSON"),
        (
            struct.pack(">4B3I", 0, 0, 8, 3, 9, 2, 2) + bytes(5),
            "idx3-ubyte",
            "promises 36 bytes, but it holds 5",
        ),
        (struct.pack(">4B3I", 0, 0, 8, 3, 9, 10**5, 10**5), "idx3-ubyte", "over the limit"),
        ("x" * 100 + "," * limits.TABLE_COLUMNS + "\n", "t.csv", "250,001 columns, over the limit"),
        ("a,b\n1," + "x" * (limits.CELL_BYTES + 1) + "\n", "t.csv", "over the limit of 1,000,000 bytes"),
        (
            "a,b\n" + "1,y\n2,z\n" * 999 + "1," + "x" * (limits.CELL_BYTES + 1),
            "t.csv",
            "in column 'b' is over the limit",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_get_one_line_with_the_cause(csv, content, name, message):
    with pytest.raises(InputError, match=message) as raised:
        lowdim.fit(csv(content, name), "pca", 1)
    assert "\n" not in str(raised.value)


def test_an_encoding_that_shows_late_names_the_option(csv, monkeypatch):
    monkeypatch.setattr(delimited, "_SAMPLE_BYTES", 2**12)
    path = csv(b"x,kind\n" + b"1.25,a\n2.5,b\n" * 700 + "3,é\n".encode("cp1252"))
    with pytest.raises(InputError, match="--encoding"):
        lowdim.fit(path, "pca", 1)
    assert "é" in lowdim.fit(path, "pca", 1, encoding="cp1252").codec.fields[1].levels


def test_array_files_agree(tmp_path, rng):
    images = rng.integers(256, size=(40, 4, 5), dtype=np.uint8)
    flat = images.reshape(40, 20)
    (tmp_path / "images-idx3-ubyte.gz").write_bytes(
        gzip.compress(struct.pack(">4B3I", 0, 0, 8, 3, 40, 4, 5) + images.tobytes())
    )
    np.save(tmp_path / "images.npy", images)
    np.savez(tmp_path / "images.npz", images=images, labels=np.arange(40))
    sparse.save_npz(tmp_path / "sparse.npz", sparse.csr_array(flat))
    np.savetxt(tmp_path / "flat.csv", flat, delimiter=",")
    model = lowdim.fit(images, "pca", 3)
    for path in tmp_path.iterdir():
        codes = model.encode(path)
        assert_allclose(codes if path.suffix != ".csv" else code_matrix(codes), model.encode(flat), atol=1e-3)
    np.savez(tmp_path / "two.npz", train=flat, test=flat[:9])
    with pytest.raises(InputError, match=r"'train', 'test'.*--key"):
        model.encode(tmp_path / "two.npz")
    assert_array_equal(model.encode(tmp_path / "two.npz", key="train"), model.encode(flat))
    with pytest.raises(InputError, match="images of shape"):
        model.encode(images.transpose(0, 2, 1))


def test_a_glob_of_tables_is_one_table(tmp_path):
    for index in range(11):
        part = orders().iloc[8 * index : 8 * index + 8]
        part[part.columns[:: -1 if index else 1]].to_parquet(tmp_path / f"part-{index}.parquet", index=False)
    assert_allclose(codes_of(str(tmp_path / "part-*.parquet")), codes_of(orders()), atol=1e-9)


def test_numpy_floats_in_a_column_of_objects_are_numbers():
    mixed = pd.Series([*np.linspace(0.1, 0.9, 29), "0.5"], dtype=object)
    model = lowdim.fit(pd.DataFrame({"mixed": mixed, "plain": np.sin(np.arange(30))}), "pca", 2)
    assert [column.kind for column in model.codec.column_notes()] == ["number", "number"]


def test_matrix_market_numbers_are_read_whole(csv):
    path = csv(gzip.compress(f"{MARKET}3 2 3\n1 1 1e+05\n2 2 7\n3 1 2 ".encode()), "M.MTX.GZ")
    model = lowdim.fit(path, "pca", 2)
    assert_allclose(model.decode(model.encode(path)), [[1e5, 0], [0, 7], [2, 0]], atol=1e-6)


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-01", "2024-01-02T10:00:00"],
        [["2024-01-01"], []],
        [2**64 + 1, 2**64 + 2],
        [{"id": 2**60 + 1}, {"id": 2**60 + 3}],
        [1, None, 2.5],
        [1, "one", True],
        ["\u00e9\n", None],
    ],
    ids=str,
)
def test_json_is_read_alike_with_and_without_arrow(csv, monkeypatch, cells):
    path = csv(
        "".join(json.dumps({"cell": cell, "x": at}) + "\n" for at, cell in enumerate(cells)), "t.jsonl"
    )
    model = lowdim.fit(path, "pca", 1, columns="x")
    fast = model.encode(path)
    monkeypatch.setattr(json_lines, "_MOST_BRACKETS", 0)
    assert fast.equals(model.encode(path))


def test_json_keys_and_types_may_change_late(csv, monkeypatch):
    monkeypatch.setattr(json_lines, "_BATCH_CHARACTERS", 1)
    records = [{"x": 1, "tag": ["a"]}, {"tag": "b", "x": 2.5}, {"x": 4, "late": "yes"}]
    path = csv("\n".join(map(json.dumps, records)), "t.jsonl")
    model = lowdim.fit(path, "pca", 1, columns="x")
    back = model.decode(model.encode(path)).to_pydict()
    assert back == {"x": pytest.approx([1, 2.5, 4]), "tag": ['["a"]', "b", None], "late": [None, None, "yes"]}


def test_a_stray_cell_far_down_a_sheet_is_named(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        workbook.add_worksheet().write_row(0, 0, list("abcde"))
        workbook.worksheets()[0].write(999_999, 0, "x")
    with pytest.raises(InputError, match=r"stray cells \(A1000000\)"):
        lowdim.fit(tmp_path / "t.xlsx", "pca", 1)
