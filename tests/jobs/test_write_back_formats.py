"""Seeded property test: no task changes an observed value or a row, for any pair of file formats."""

import csv
import datetime
import json
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lowdim

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")

FORMATS = ["csv", "xlsx", "jsonl", "parquet"]
ROW_COUNT = 60
IMPUTED_COLUMNS = ["float", "integer", "flag", "day", "amount", "zip"]
STRINGS = [
    "00501",
    "1e5",
    "1.10",
    "TRUE",
    "NA",
    "-5",
    " padded ",
    "two\nlines",
    'a "b", c',
    "\u00e9\u4e2d",
    "null",
]
ZONE = datetime.timezone(datetime.timedelta(hours=5, minutes=30))


def generate_columns(rng, input_format):
    """Return columns of Python values, of the types that `input_format` has. None is a missing value."""

    def choose(options):
        return [options[index] for index in rng.integers(len(options), size=ROW_COUNT)]

    def draw_integers(low, high):
        return rng.integers(low, high, ROW_COUNT).tolist()

    start, signal = datetime.datetime(2020, 1, 1), rng.normal(size=ROW_COUNT)
    columns = {
        "row": list(range(ROW_COUNT)),
        "label": np.where(signal > 0, "high", "low").tolist(),
        "float": (signal + rng.normal(size=ROW_COUNT) / 3).tolist(),
        "extreme": (rng.normal(size=ROW_COUNT) * 10.0 ** rng.integers(-30, 30, ROW_COUNT)).tolist(),
        "integer": draw_integers(-500, 500),
        "flag": choose([True, False]),
        "day": [start.date() + datetime.timedelta(days) for days in draw_integers(0, 900)],
        "time": [start + datetime.timedelta(seconds=seconds) for seconds in draw_integers(0, 10**8)],
        "amount": [f"{'-' * (value < 0)}${abs(value):,.2f}" for value in (signal * 900).tolist()],
        "zip": choose(["00501", "02134", "94105"]),
        "text": choose(STRINGS),
    }
    if input_format != "csv":
        columns["numeric_text"] = choose(["1e5", "1.10", "7"])
        columns["boolean_text"] = choose(["TRUE", "FALSE"])
    if input_format != "xlsx":
        columns["large_integer"] = draw_integers(2**53, 2**63)
        columns["zoned"] = [time.replace(tzinfo=ZONE) for time in columns["time"]]
    if input_format in ("xlsx", "jsonl"):
        columns["mixed"] = choose([1, 2.5, "1", "text", True])
    if input_format in ("jsonl", "parquet"):
        columns["empty_text"] = choose(["", "x"])
        columns["list"] = choose([[1, 2], [], [3]])
        columns["object"] = choose([{"a": 1, "b": "x"}, {"a": 2, "b": "2020-01-01"}])
    if input_format == "parquet":
        columns["decimal"] = [Decimal(10 * value + 1).scaleb(-9) for value in draw_integers(10**17, 10**18)]
        columns["duration"] = [datetime.timedelta(seconds=seconds) for seconds in draw_integers(-9999, 10**6)]
    if input_format == "jsonl":
        for name in ("day", "time", "zoned"):
            columns[name] = [value.isoformat() for value in columns[name]]
    return {
        name: [None if name != "row" and rng.random() < 0.1 else value for value in values]
        for name, values in columns.items()
    }


def write_input(columns, path):
    rows = list(zip(*columns.values(), strict=True))
    if path.suffix == ".parquet":
        pq.write_table(pa.table(columns), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows))
    elif path.suffix == ".csv":
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([columns, *rows])
    else:
        workbook = openpyxl.Workbook()
        for row in [list(columns), *rows]:
            workbook.active.append(row)
        workbook.save(path)


def read_columns(path):
    """Return the columns of a file as pandas or openpyxl reads them, with type inference turned off."""
    if path.suffix == ".xlsx":
        return {
            name: values for name, *values in openpyxl.load_workbook(path).active.iter_cols(values_only=True)
        }
    if path.suffix == ".csv":
        frame = pd.read_csv(path, dtype=object, keep_default_na=False, na_values=[""])
    elif path.suffix == ".jsonl":  # `read_json` would convert integers with nulls to floats
        frame = pd.DataFrame(list(map(json.loads, path.read_bytes().splitlines())), dtype=object)
    else:
        frame = pd.read_parquet(path, dtype_backend="pyarrow")
    return {
        name: [None if pd.isna([value]).all() and value != [] else value for value in frame[name].tolist()]
        for name in frame
    }


TEXT_PARSERS = {
    bool: lambda text: {"true": True, "false": False}[text.lower()],
    int: int,
    float: float,
    Decimal: Decimal,
    list: json.loads,
    dict: json.loads,
    datetime.date: datetime.date.fromisoformat,
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.timedelta: pd.Timedelta,
}


def is_stored_as_text(value, name, input_format, output_format):
    """Whether the output has no type for `value`."""
    is_zoned = getattr(value, "tzinfo", None) is not None
    match output_format:
        case "csv":
            return True
        case "jsonl":
            return isinstance(value, datetime.date | datetime.timedelta | Decimal)
        case "xlsx":
            return is_zoned or isinstance(value, list | dict | Decimal) or name == "large_integer"
    return name == "mixed" or (is_zoned and input_format == "csv")


def assert_same_value(expected, actual, name, input_format, output_format):
    if isinstance(expected, str):
        assert actual == expected or (actual, expected, output_format) == (None, "", "csv")
        return
    if is_stored_as_text(expected, name, input_format, output_format):
        actual = TEXT_PARSERS[type(expected)](actual)
    if isinstance(expected, datetime.date):  # openpyxl reads a date as a datetime
        expected, actual = (
            pd.Timestamp(expected),
            pd.Timestamp(actual) if not isinstance(actual, str) else None,
        )
        assert actual.utcoffset() == expected.utcoffset()
    assert actual == expected
    assert isinstance(actual, bool) == isinstance(expected, bool)


@pytest.mark.parametrize("task", ["impute", "anomalies", "classify"])
@pytest.mark.parametrize("input_format", FORMATS)
def test_observed_values_and_rows_are_unchanged(tmp_path, input_format, task):
    rng = np.random.default_rng([FORMATS.index(input_format), len(task)])
    columns, input_path = generate_columns(rng, input_format), tmp_path / f"input.{input_format}"
    write_input(columns, input_path)
    if input_format == "xlsx":  # openpyxl writes 16 significant digits
        columns |= {
            name: [value and float(f"{value:.16g}") for value in columns[name]]
            for name in ("float", "extreme")
        }
    if task == "classify":
        model = lowdim.FewLabelClassifier().fit(input_path, "label")
    else:
        model = (lowdim.Imputer() if task == "impute" else lowdim.AnomalyDetector()).fit(input_path)

    for output_format in FORMATS:
        model.write(input_path, output_path := tmp_path / f"output.{output_format}")
        output = read_columns(output_path)
        assert list(output)[: len(columns)] == list(columns)
        expected_columns = read_columns(input_path) if input_format == output_format == "csv" else columns
        for name, values in expected_columns.items():
            for expected, actual in zip(values, output[name], strict=True):
                is_csv_marker = input_format in ("csv", "xlsx") and expected in ("NA", "null")
                if task == "impute" and (expected in (None, "") or is_csv_marker):
                    assert actual is not None or name not in IMPUTED_COLUMNS, (output_format, name)
                elif expected is None:
                    assert actual is None, (output_format, name)
                else:
                    assert_same_value(expected, actual, name, input_format, output_format)
