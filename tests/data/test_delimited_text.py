"""Quoting, footers, totals, multi-level headers, encodings and dates in delimited text."""

import csv as stdlib_csv
import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from lowdim import DataWarning, InputError
from lowdim.data.cells import dates
from lowdim.data.options import ReadOptions
from lowdim.data.read import delimited, quoting
from lowdim.data.read.opening import open_data
from tests.forms import code_matrix

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2**11)
    monkeypatch.setattr(quoting, "_BLOCK_CHARACTERS", 2**10)


def read_columns(path):
    return pa.concat_tables(open_data(path, ReadOptions()).read()).to_pydict()


def make_frame(row_count, first_column="key"):
    generator = np.random.default_rng(0)
    first_columns = {
        "key": [f"A-{index}" for index in range(row_count)],
        "city": np.resize(["Bonn", "New York", "Lyon"], row_count),
        "year": 1000 + np.arange(row_count),
    }
    values = generator.normal(50, 9, (2, row_count)).round(2)
    return pd.DataFrame({first_column: first_columns[first_column], "x": values[0], "y": values[1]})


@pytest.mark.parametrize("first_row", [3, 900])
@pytest.mark.parametrize("text_index", [0, 1, 2])
@pytest.mark.parametrize(
    "edits",
    [
        {0: '"opens'},
        {0: '"opens', 1: 'closes"'},
        {0: '"opens', 50: 'closes"'},
        {0: '"Hi" he said', 2: '"all"'},
    ],
)
def test_quotes_in_an_unquoted_tsv_are_text(csv, first_row, text_index, edits):
    texts = [edits.get(index - first_row, f"word {index}, more") for index in range(1000)]
    frame = make_frame(1000)[["x", "y"]].astype(str)
    frame.insert(text_index, "text", texts)
    path = csv("".join("\t".join(row) + "\n" for row in [frame.columns, *frame.to_numpy()]), "table.tsv")
    assert read_columns(path) == frame.to_dict("list")


@pytest.mark.parametrize(("row", "text_index"), [(3, 0), (900, 1), (900, 2)])
@pytest.mark.parametrize("text", ['"opens', 'say "hi"', "two\nlines", "a\tb", "a\tb\n\nc"])
def test_tsv_fields_that_pandas_quotes(csv, row, text_index, text):
    frame = make_frame(1000)[["x", "y"]].astype(str)
    frame.insert(text_index, "text", [text if index == row else f"word {index}" for index in range(1000)])
    for style in (stdlib_csv.QUOTE_MINIMAL, stdlib_csv.QUOTE_ALL):
        path = csv(frame.to_csv(sep="\t", index=False, quoting=style), "table.tsv")
        assert read_columns(path) == frame.to_dict("list")


def test_unpaired_quotes_in_a_tsv_of_one_column(csv):
    texts = [{10: '"opens, here', 60: 'closes"'}.get(index, f"word {index}") for index in range(100)]
    assert read_columns(csv("\n".join(["text", *texts]), "table.tsv")) == {"text": texts}


FOOTERS = [
    "# rows,700,3\n-----\n",
    "\nSource: an office\nFigures are provisional.\n",
    ",,\nSource: an office,,\nProvisional,,\n",
    ",,\nProvisional,,\n",
    "Figures are rounded to two decimals,,\n",
    "# exported 2024-01-01, 3 columns\n# end\n",
    '\nNotes\n1) one, two, three, four\n"two\nlines"\nSource: a, b, c\nExported:,2024-01-01\n',
    "\n" + "* Another footnote, in full.\n" * 300,
    "* Another footnote.,,\n" * 300,
]


@pytest.mark.parametrize(
    ("row_count", "first_column"), [(700, "key"), (5, "city"), (700, "city"), (5, "year")]
)
@pytest.mark.parametrize("footer", FOOTERS, ids=range(len(FOOTERS)))
def test_a_footer_is_skipped_with_a_warning(csv, row_count, first_column, footer):
    frame = make_frame(row_count, first_column)
    with pytest.warns(DataWarning, match="notes below the table|comments"):
        assert read_columns(csv(frame.to_csv(index=False) + footer)) == frame.astype(str).to_dict("list")


@pytest.mark.parametrize(
    ("first_column", "label"), [("key", "A-700"), ("city", "St. Louis Co."), ("year", "2024")]
)
@pytest.mark.parametrize("footer", ["", "\nSource: an office\n"])
def test_rows_with_only_their_first_cell_are_kept(csv, first_column, label, footer):
    text = make_frame(700, first_column).to_csv(index=False) + f"{label},,\n" * 400 + footer
    assert read_columns(csv(text))[first_column][700:] == [label] * 400


@pytest.mark.parametrize("tail", ["A-700\n", "A-700,5\n", "Source: x\nA-700,5,6\n", "Table 2\n1,2,3,4\n"])
def test_a_short_row_of_data_is_not_a_footer(csv, tail):
    with pytest.raises(InputError, match=r"line 703 has \d cells?, but the table has 3"):
        read_columns(csv(make_frame(700).to_csv(index=False) + "\n" + tail))


def test_comments_between_rows_and_spare_delimiters(csv):
    frame = make_frame(700)
    lines = frame.to_csv(index=False).splitlines()
    lines[100] += "\n# recalibrated"
    lines[600] += ",,"
    assert read_columns(csv("\n".join([*lines, "Source: x"]))) == frame.astype(str).to_dict("list")


@pytest.mark.parametrize(
    ("row_count", "footer", "style"),
    [(6, "", {}), (700, "\nSource: an office\n", {}), (300, "", {"sep": ";", "decimal": ","})],
)
def test_a_total_is_dropped_only_if_it_summarizes_the_rows(csv, row_count, footer, style):
    frame = make_frame(row_count)
    sums, means = frame[["x", "y"]].sum().round(1), frame[["x", "y"]].mean().round(2)
    cases = [
        ([["Total", *sums]], 0),
        ([["Total", *means]], 0),
        ([["Grand total", sums["x"], 0.37], ["Average", *means]], 0),
        ([["Total", 41.25, 63.5]], 1),
        ([["Total", *(0.9 * sums)]], 1),
        ([["Total", None, None]], 1),
    ]
    for rows, retained_count in cases:
        extended = pd.concat(
            [frame, pd.DataFrame(rows, columns=frame.columns).astype({"x": float, "y": float})]
        )
        path = csv(extended.to_csv(index=False, **style) + footer)
        assert len(read_columns(path)["key"]) == row_count + retained_count, rows


LEVELS = {
    "two": [["low", "high"], ["A", "B"]],
    "three": [["low", "high"], ["A", "B"], ["p", "q"]],
    "years": [["low", "high"], [2020, 2021]],
    "one group": [["low"], ["A", "B", "C"]],
}
INDEXES = {
    "unnamed": pd.RangeIndex(30),
    "dates": pd.date_range("2024-01-01", periods=30, name="day"),
    "text": pd.Index([f"site {letter}" for letter in "abcdefghijklmnopqrstuvwxyzABCD"], name="site"),
    "two": pd.MultiIndex.from_product([["a", "b"], range(15)], names=["site", "run"]),
}


@pytest.mark.parametrize("levels", LEVELS)
@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("has_level_names", [False, True])
def test_multi_level_headers_as_pandas_writes_them(tmp_path, rng, levels, index, has_level_names):
    level_names = ["field", "item", "part"][: len(LEVELS[levels])] if has_level_names else None
    columns = pd.MultiIndex.from_product(LEVELS[levels], names=level_names)
    frame = pd.DataFrame(rng.normal(50, 5, (30, len(columns))).round(2), INDEXES[index], columns)
    frame.to_csv(tmp_path / "table.csv")
    frame.to_excel(tmp_path / "table.xlsx")
    expected_names = ["_".join(map(str, labels)) for labels in columns]
    for path in tmp_path.iterdir():
        table = read_columns(path)
        assert list(table)[frame.index.nlevels :] == expected_names, path
        assert_array_equal(np.array([table[name] for name in expected_names], float).T, frame)
        if index != "unnamed":
            assert list(table)[: frame.index.nlevels] == frame.index.names


def test_other_two_row_headers(csv):
    rows = make_frame(30).to_csv(index=False, header=False)
    assert list(read_columns(csv("site,temp,temp\n,mean,std\n" + rows))) == ["site", "temp_mean", "temp_std"]
    assert list(read_columns(csv(",temp,load\n,mean,max\nsite,,\n" + rows))) == [
        "site",
        "temp_mean",
        "load_max",
    ]
    assert list(read_columns(csv("Report,Report,Report\nsite,x,y\n" + rows))) == ["site", "x", "y"]
    assert read_columns(csv(",temp,temp\n,mean,std\nA-99,,\n" + rows))[""][:2] == ["A-99", "A-0"]
    assert list(read_columns(csv("site,x,\n,kg,m\n" + rows))) == ["site", "x", "column_3"]
    spanning = ",low,,high,\nsite,A,B,A,B\n" + rows.replace("\n", ",1.5,2.5\n")
    assert list(read_columns(csv(spanning))) == ["site", "low_A", "low_B", "high_A", "high_B"]


def test_a_model_of_a_multi_index_frame_reads_its_csv(csv, rng):
    frame = pd.DataFrame(rng.normal(size=(30, 4)), columns=pd.MultiIndex.from_product(LEVELS["years"]))
    model = lowdim.fit(frame, "pca", 2)
    reordered = csv(frame.iloc[:, ::-1].to_csv(index=False))
    assert_allclose(code_matrix(model.encode(reordered)), code_matrix(model.encode(frame)), atol=1e-9)


@pytest.mark.parametrize("repeat_count", [1, 50])
@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "Москва Казань Самара"),
        ("koi8-r", "Москва Казань Самара"),
        ("cp1250", "Łódź Gdańsk Wrocław"),
        ("gbk", "北京 上海 广州"),
        ("shift_jis", "東京 大阪 名古屋"),
        ("big5", "台北 高雄 新竹"),
        ("euc_kr", "서울 부산 대구"),
        *(
            ("cp1252", words)
            for words in ("café", "España", "£5", "€", "Hélène", "Köln Málaga", "città", "°C")
        ),
    ],
)
def test_legacy_encodings_in_a_table_of_numbers(csv, encoding, words, repeat_count):
    labels = (words.split() * repeat_count + ["other"] * 200)[:200]
    path = csv(make_frame(200).assign(label=labels).to_csv(index=False).encode(encoding))
    assert read_columns(path)["label"] == labels


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("September 5, 2024 12:30 AM", "2024-09-05 00:30"),
        ("5 SEPT 2024 1:02:03.5 pm", "2024-09-05 13:02:03.5"),
        ("29-Feb-68 12:00 PM", "2068-02-29 12:00"),
        ("25/12/69 23:59", "1969-12-25 23:59"),
        ("2024/1/2", "2024-01-02 00:00"),
        ("30 February 2024", None),
        ("5 Marzo 2024", None),
        ("5 May 2024 13:00 PM", None),
    ],
)
def test_dates_need_no_month_names_or_meridiem_from_the_platform(monkeypatch, text, expected):
    monkeypatch.delattr(dates.pc, "strptime")
    seconds = datetime.datetime.fromisoformat(expected + "Z").timestamp() if expected else np.nan
    assert_array_equal(dates.parse_dates(pa.array([text]), True)[0], [seconds])
