"""The write-back of observed values, and the notation of imputed ones."""

import datetime
import json
import uuid
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lowdim
from lowdim.core.sources import Stretches
from lowdim.data import datasets
from lowdim.data.cells import dates, formulas, numbers
from lowdim.data.options import ReadOptions
from lowdim.data.read import json_lines
from lowdim.data.writeback.notation import NumberNotation, format_dates
from lowdim.data.writeback.passthrough import Passthrough

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")

ROW_COUNT = 24
X = np.arange(ROW_COUNT) * 1.25 + 0.25
Y = np.sin(X).round(3)


@pytest.fixture(scope="module")
def imputer():
    return lowdim.Imputer().fit(pa.table({"x": X, "y": Y}))


def read_records(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def write_records(records, path):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def read_text_columns(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False).to_dict("list")


def test_only_formulas_are_guarded():
    values = [
        "-$51.30",
        "-5%",
        "-1,234.5",
        "+1.5",
        "-1.234,50 \u20ac",
        "-1\u202f234",
        "-.5e-3",
        "-inf",
        "-1:30",
        "--",
    ]
    values += ["-1 days +23:59:00", "-", None]
    runnable = [
        "=1",
        "-1+1",
        "+A1",
        "-$A$1",
        "-E5",
        "@SUM(1)",
        "-5%+cmd|'/c calc'!A0",
        "-1\n=2",
        "--A1",
        "\t1",
    ]
    guarded, count = formulas.guard(pa.array(values + runnable))
    assert guarded.to_pylist() == values + ["'" + text for text in runnable]
    assert count == len(runnable)


@pytest.mark.parametrize(
    ("examples", "values", "expected"),
    [
        (["$1,200.50", "$3.00"], [12345.6, -2], ["$12,345.60", "-$2.00"]),
        (["($3.00)", "$4.25"], [-1.5, 2], ["($1.50)", "$2.00"]),
        (["-$3.10"], [5], ["$5.00"]),
        (["12.5%", "3.0%"], [0.07, 0.123], ["7.0%", "12.3%"]),
        (["1.234,50 \u20ac"], [9876.5], ["9.876,50 \u20ac"]),
        (["007", "120"], [45], ["045"]),
        (["+1.5", "2.5-"], [3, -3], ["+3.0", "3.0-"]),
        (["1.25", "3", ".5"], [2, 0.125, 1e-7], ["2", "0.125", "0.0000001"]),
        (["1.50E+03", "2.25E-01"], [31_000], ["3.10E+04"]),
        ([f"{number}.50" for number in range(10)], [1 / 3, -0.001], ["0.33", "0.00"]),
        ([], [1.5, -2], ["1.5", "-2"]),
    ],
)
def test_numbers_take_the_notation_of_their_column(examples, values, expected):
    parsed = numbers.parse_numbers(pa.array(examples, pa.string()), None)[0]
    notation = NumberNotation.from_examples(list(zip(examples, parsed.tolist(), strict=True)), ".")
    assert notation.format_values(np.array(values, float), percent_is_fraction=True).to_pylist() == expected


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("2020-12-25", "2024-03-04"),
        ("25.12.2020", "04.03.2024"),
        ("1/25/20", "3/4/24"),
        ("2020/01/25 07:30", "2024/03/04 03:05"),
        ("25-DEC-2020", "04-MAR-2024"),
        ("December 5, 2020", "March 4, 2024"),
        ("12/25/2020 1:30:00 PM", "3/4/2024 3:05:06 AM"),
        ("2020-12-25T10:00:00.250-03:30", "2024-03-03T23:35:06.000-03:30"),
        ("2020-12-25 10:00:00 UTC", "2024-03-04 03:05:06 UTC"),
    ],
)
def test_dates_take_the_notation_of_their_column(example, expected):
    seconds = datetime.datetime(2024, 3, 4, 3, 5, 6, tzinfo=datetime.UTC).timestamp()
    examples = [(example, dates.parse_dates(pa.array([example]), None)[0][0])]
    assert format_dates(np.array([seconds]), examples, False, "").to_pylist() == [expected]


def test_imputed_text_matches_its_column_in_every_format(tmp_path):
    columns = {
        "x": X,
        "price": [f"-${value * 100:,.2f}" for value in X],
        "share": [f"{value:.2f}%" for value in X],
        "took": [f"00:{value // 60:02}:{value % 60:02}" for value in (X * 20).astype(int)],
    }
    expected = pd.DataFrame(columns)
    table = expected.copy()
    table.loc[9, "price"] = table.loc[12, "share"] = table.loc[15, "took"] = None
    table.to_csv(tmp_path / "in.csv", index=False)
    model = lowdim.Imputer().fit(tmp_path / "in.csv")
    for suffix, read in {"csv": pd.read_csv, "parquet": pd.read_parquet}.items():
        model.write(tmp_path / "in.csv", tmp_path / f"out.{suffix}")
        pd.testing.assert_frame_equal(read(tmp_path / f"out.{suffix}"), expected)
    assert model.transform(tmp_path / "in.csv")["share"][12].as_py() == 0.1525


def test_decimal_commas_become_points_and_keep_their_digits(tmp_path):
    lines = [
        f"{1000 * x:,.2f} \u20ac;{y:.3f};a, b".translate({44: 46, 46: 44}) for x, y in zip(X, Y, strict=True)
    ]
    (tmp_path / "in.csv").write_text("\n".join(["x;y;note", *lines]), "utf-8")
    lowdim.Imputer().fit(tmp_path / "in.csv").write(tmp_path / "in.csv", tmp_path / "out.csv")
    assert read_text_columns(tmp_path / "out.csv") == {
        "x": [f"{1000 * x:.2f} \u20ac" for x in X],
        "y": [f"{y:.3f}" for y in Y],
        "note": ["a. b"] * ROW_COUNT,
    }


@pytest.mark.parametrize("lines_per_batch", [1, 100])
def test_json_values_keep_their_types_across_batches(imputer, tmp_path, monkeypatch, lines_per_batch):
    monkeypatch.setattr(json_lines, "_BATCH_CHARACTERS", 30 * lines_per_batch)
    values = [1, "1", 2.5, True, 2**70, {"a": 1}, {"b": [1, "x"]}, [], {}, None, ""]
    records = [{"x": index, "y": 0.5, "value": value} for index, value in enumerate(values)]
    write_records(records, tmp_path / "in.jsonl")
    imputer.write(tmp_path / "in.jsonl", tmp_path / "out.jsonl")
    assert (tmp_path / "out.jsonl").read_text() == (tmp_path / "in.jsonl").read_text()
    imputer.write(tmp_path / "in.jsonl", tmp_path / "out.parquet")
    expected = [value if isinstance(value, str | None) else json.dumps(value) for value in values]
    assert pq.read_table(tmp_path / "out.parquet")["value"].to_pylist() == expected


def test_passthrough_selects_the_native_rows_of_one_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "_BATCH_CHARACTERS", 50)
    values = [str(index) if index % 5 == 0 else index for index in range(20)]
    write_records([{"value": value} for value in values], tmp_path / "in.jsonl")
    table = json_lines.read_json_lines(tmp_path / "in.jsonl", ReadOptions(), []).only(Stretches(3, 6, 12))
    passthrough = Passthrough(table, {"value": 0}, "json", {})
    batches = [passthrough.select(batch) for _, batch in table.own_batches()]
    assert [value for batch in batches for value in batch["value"].to_pylist()] == values[3:9] + values[15:]


def test_imputed_fraction_is_not_rounded_among_json_integers(imputer, tmp_path):
    write_records([{"x": 3, "y": 1}, {"x": 4, "y": None}], tmp_path / "in.jsonl")
    expected = imputer.transform(pa.table({"x": [3.0, 4.0], "y": [1.0, None]}))["y"][1].as_py()
    imputer.write(tmp_path / "in.jsonl", tmp_path / "out.jsonl")
    assert expected != round(expected)
    assert [repr(record["y"]) for record in read_records(tmp_path / "out.jsonl")] == ["1", repr(expected)]


def test_objects_of_a_frame_keep_their_types(imputer, tmp_path):
    values = [1, "1", True, 2.5, {"a": [1]}, None]
    imputer.write(pd.DataFrame({"x": X[:6], "y": Y[:6], "value": values}), tmp_path / "out.jsonl")
    assert repr([record["value"] for record in read_records(tmp_path / "out.jsonl")]) == repr(values)


def test_workbook_keeps_its_sheet_name_and_number_formats(tmp_path):
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.title = "Sales"
    for row in [("x", "share", "code"), *((x, x / 100, "123") for x in X.tolist())]:
        sheet.append(row)
    for cell in sheet["B"][1:]:
        cell.number_format = "0.000%"
    sheet["B5"], sheet["B6"], sheet["B7"] = None, "NA", "<1"
    workbook.save(path := tmp_path / "in.xlsx")
    model = lowdim.Imputer().fit(path)
    model.write(path, tmp_path / "imputed.xlsx")
    lowdim.fit(path, "pca", 1, exclude="code").denoise(path, tmp_path / "denoised.xlsx")
    for name in ("denoised.xlsx", "imputed.xlsx"):
        output = openpyxl.load_workbook(tmp_path / name)["Sales"]
        assert {cell.number_format for cell in output["B"][1:]} == {"0.000%"}
        assert output["C2"].value == "123"
    assert [cell.value for cell in output["B"][4:7]] == [
        pytest.approx(X[row] / 100, abs=2e-4) for row in (3, 4)
    ] + ["<1"]
    model.write(path, tmp_path / "out.parquet")
    schema = pq.read_schema(tmp_path / "out.parquet")
    assert not schema.metadata
    assert not any(field.metadata for field in schema)


def test_workbook_times_among_markers_keep_their_type(tmp_path):
    times = [datetime.datetime(2020, 1, 1) + datetime.timedelta(hours=hours) for hours in X.tolist()]
    frame = pd.DataFrame({"x": X, "y": Y, "start": times, "end": ["n/a", *times[1:]]})
    frame.to_excel(path := tmp_path / "in.xlsx", index=False)
    model = lowdim.AnomalyDetector().fit(path)
    model.write(path, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["end"].to_pylist() == [None, *times[1:]]
    model.write(path, tmp_path / "out.csv")
    output = read_text_columns(tmp_path / "out.csv")
    assert (output["start"], output["end"]) == (list(map(str, times)), list(map(str, frame["end"])))


def test_type_of_a_text_column_holds_its_late_values(imputer, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "_HEAD_ROWS", 1)
    parts = {"a": ["1", "2", str(2**60 + 1)] * 30, "b": ["1"] * 90, "c": ["0.5", "1", "007"] * 30}
    for name, values in parts.items():
        frame = pd.DataFrame(
            {"x": 1.5, "y": 0.5, "value": values, "count": ["2.5" if name == "c" else "1"] * 90}
        )
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    imputer.write(tmp_path / "*.csv", tmp_path / "out.parquet")
    output = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert output["value"] == [value for values in parts.values() for value in values]
    assert output["count"] == [1] * 180 + [2.5] * 90


def test_results_keep_the_pandas_index_and_dtypes_of_parquet(tmp_path):
    frame = pd.DataFrame({"x": X, "y": Y}, pd.Index([f"row {x}" for x in X], name="key"))
    frame["serial"] = pd.array([None, *range(2**60 + 1, 2**60 + ROW_COUNT)], "Int64")
    frame.to_parquet(tmp_path / "in.parquet")
    lowdim.AnomalyDetector().fit(tmp_path / "in.parquet").write(
        tmp_path / "in.parquet", tmp_path / "out.parquet"
    )
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet")[list(frame)], frame)


def test_passthrough_text_is_copied_by_encode_decode_and_separate(tmp_path):
    columns = {"time": [f"{index / 4:.3f}" for index in range(ROW_COUNT)], "x": np.cos(X * X), "y": Y}
    pd.DataFrame(columns | {"state": ["TRUE", "NA", "FALSE"] * 8}).to_csv(
        path := tmp_path / "in.csv", index=False
    )
    model = lowdim.fit(path, "pca", 2, columns=["x", "y"])
    model.encode(path, tmp_path / "codes.csv")
    model.decode(tmp_path / "codes.csv", tmp_path / "decoded.csv")
    lowdim.separate(path, tmp_path / "sources.csv")
    for name in ("codes.csv", "decoded.csv", "sources.csv"):
        output = read_text_columns(tmp_path / name)
        assert (output["time"], output["state"]) == (columns["time"], ["TRUE", "NA", "FALSE"] * 8)


BYTES, BYTES_AS_TEXT = [b"caf\xc3\xa9", b"\xff\x00", b"\\x41"], ["caf\u00e9", "\\xff00", "\\x5c783431"]
KEYS = [uuid.UUID(int=number) for number in range(3)]
UNUSUAL_COLUMNS = {
    "binary": (pa.array(BYTES), BYTES_AS_TEXT),
    "large_binary": (pa.array(BYTES, pa.large_binary()), BYTES_AS_TEXT),
    "binary_view": (pa.array(BYTES, pa.binary_view()), BYTES_AS_TEXT),
    "binary_dictionary": (pa.array(BYTES).dictionary_encode(), BYTES_AS_TEXT),
    "fixed_binary": (pa.array([b"\x00\x01", b"ab", b"cd"], pa.binary(2)), ["\\x0001", "ab", "cd"]),
    "string_view": (pa.array(list("abc"), pa.string_view()), list("abc")),
    "run_end": (pa.RunEndEncodedArray.from_arrays([2, 3], ["a", "b"]), list("aab")),
    "list_view": (pa.array([[1], [], [2, 3]], pa.list_view(pa.int8())), ["[1]", "[]", "[2, 3]"]),
    "nested_binary": (pa.array([[b"\xff"], [], [b"a"]]), ['["\\\\xff"]', "[]", '["a"]']),
    "map": (pa.array([[("a", 1)], [], []], pa.map_(pa.string(), pa.int8())), ['[["a", 1]]', "[]", "[]"]),
    "uuid": (pa.array([key.bytes for key in KEYS], pa.uuid()), list(map(str, KEYS))),
    "json": (pa.array(["[1]", "{}", "[]"], pa.json_()), ["[1]", "{}", "[]"]),
    "union": (
        pa.UnionArray.from_sparse(
            pa.array([0, 1, 0], pa.int8()), [pa.array(list("abc")), pa.array([[1]] * 3)]
        ),
        ["a", "[1]", "c"],
    ),
    "decimal": (
        pa.array([Decimal(f"{digit}.00000000000000000001") for digit in "123"]),
        [f"{digit}.00000000000000000001" for digit in "123"],
    ),
}


@pytest.mark.parametrize("is_fitted", [False, True])
@pytest.mark.parametrize("name", UNUSUAL_COLUMNS)
def test_unusual_arrow_types_are_written_readably(imputer, tmp_path, name, is_fitted):
    array, expected = UNUSUAL_COLUMNS[name]
    table = pa.table({"x": X, "y": Y, name: pa.chunked_array([array] * 8)})
    model = lowdim.Imputer().fit(table) if is_fitted else imputer
    if is_fitted:
        lowdim.fit(table, "pca", 1).encode(table, tmp_path / "codes.csv")
    for suffix in ("csv", "jsonl", "xlsx", "parquet"):
        model.write(table, tmp_path / f"out.{suffix}")
    assert read_text_columns(tmp_path / "out.csv")[name][:3] == expected
    assert [cell.value for cell in openpyxl.load_workbook(tmp_path / "out.xlsx").active["C"][1:4]] == expected
    values = [record[name] for record in read_records(tmp_path / "out.jsonl")[:3]]
    assert [value if isinstance(value, str) else json.dumps(value) for value in values] == expected
    stored = pq.read_table(tmp_path / "out.parquet")[name][:3].to_pylist()
    assert stored == (expected if name == "union" else array.to_pylist())


def test_durations_keep_their_unit_in_csv(imputer, tmp_path):
    waits = pa.array([10**17 + 1, -1_500_000_000, None], pa.duration("ns"))
    imputer.write(pa.table({"x": X[:3], "y": Y[:3], "wait": waits}), tmp_path / "out.csv")
    assert pa.array(pd.to_timedelta(pd.read_csv(tmp_path / "out.csv")["wait"])).equals(waits)
