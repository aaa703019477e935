"""Cells and rows that look like something which they are not, and options that a model must remember."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lowdim
from lowdim import DataWarning, InputError
from lowdim.data.options import ReadOptions
from lowdim.data.read.opening import open_data
from tests.forms import code_matrix, read_back

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")
LATITUDES = [40.351, 41.207, 49.859, 44.004]


@pytest.mark.parametrize("options", [{}, {"exclude": "answers"}])
def test_another_columns_commas_do_not_turn_decimals_into_thousands(csv, options):
    path = csv("answers,lat\n" + "".join(f'"1,{row + 2}",{lat}\n' for row, lat in enumerate(LATITUDES)))
    assert_allclose(read_back(path, **options)["lat"], LATITUDES)


def test_a_model_remembers_the_decimal_mark(csv):
    model = lowdim.fit(csv("x\ty\n12,5\t1.203\n3\t950\n7,25\t2.000\n", "fit.tsv"), "pca", 2)
    assert model.decode(model.encode(csv("x\ty\n12\t2.500\n", "new.tsv")))["y"].to_pylist() == [2500]


@pytest.mark.parametrize("form", ["csv", "frame", "array"])
def test_a_model_remembers_what_marks_a_gap(csv, rng, tmp_path, form):
    gappy = pd.DataFrame(rng.normal(size=(40, 3)), columns=list("abc")).mask(np.eye(40, 3, dtype=bool))
    convert = {"csv": lambda frame: csv(frame.to_csv(index=False)), "frame": pd.DataFrame, "array": np.array}[
        form
    ]
    lowdim.fit(convert(gappy.fillna(-999.0)), "pca", 2, missing="-999").save(tmp_path / "model")
    codes = [
        model.encode(convert(frame))
        for model, frame in (
            (lowdim.load(tmp_path / "model"), gappy.fillna(-999.0)),
            (lowdim.fit(convert(gappy), "pca", 2), gappy),
        )
    ]
    assert_allclose(*(codes if form == "array" else map(code_matrix, codes)), atol=1e-9)


def test_a_model_remembers_the_array_and_the_encoding(csv, rng, tmp_path):
    X = rng.normal(size=(20, 3))
    np.savez(tmp_path / "both.npz", X=-X, Z=X)
    model = lowdim.fit(tmp_path / "both.npz", "pca", 2, key="Z")
    assert_allclose(model.encode(tmp_path / "both.npz"), model.encode(X))
    path = csv("都市,x\n東京,1\n大阪,5\n東京,2\n".encode("shift-jis"))
    assert read_back(path, encoding="shift-jis")["都市"] == ["東京", "大阪", "東京"]


@pytest.mark.parametrize(
    "header", ["1980,1990,2000,2015", "0.1,0.5,2.5,10", "2020-01-01,2020-01-02,2020-01-03,2020-01-04"]
)
def test_years_doses_and_dates_as_headings(csv, rng, header):
    rows = "".join(
        f"land {row},{rng.integers(50, 99)},{rng.integers(49)},{rng.integers(99)},{row % 7}\n"
        for row in range(40)
    )
    back = read_back(csv(f"country,{header}\n{rows}"))
    assert list(back) == ["country", *header.split(",")]


@pytest.mark.parametrize("top", ["name,a,b\ns0,<0.1,ND", "s0,,"])
def test_a_first_row_without_numbers_is_still_a_row(csv, top):
    back = read_back(csv(top + "\n" + "".join(f"s{row},{row % 5}.5,{row % 3}.25\n" for row in range(1, 30))))
    assert next(iter(back.values())) == [f"s{row}" for row in range(30)]


def test_carried_text_is_not_tidied(csv, rng):
    frame = pd.DataFrame(
        {
            "section": [f"1.{number}" for number in range(1, 31)],
            "remark": ['a, "b" c', *(f"  note {number}" for number in range(29))],
            "address": [f"192.168.100.{100 + number}" for number in range(30)],
            "phone": [f"555 123 {100 + 7 * number}" for number in range(30)],
        }
    )
    back = read_back(csv(frame.assign(x=rng.normal(size=30)).to_csv(index=False)), exclude="section")
    assert {name: back[name] for name in frame} == frame.to_dict("list")


def test_rows_never_vanish_in_silence(csv):
    rows = ["a,name,b", *(f"{row % 7},{chr(34) * (row in (5, 15))}n{row},{row % 3}" for row in range(30))]
    with pytest.raises(InputError, match="takes in 10 more rows"):
        lowdim.fit(csv("\n".join(rows), "quotes.csv"), "pca", 1)
    with pytest.warns(DataWarning, match="skipped 2 rows of empty cells"):
        lowdim.fit(csv("a,b\n1,2\n,\n,\n5,3\n4,9\n"), "pca", 1)


def test_na_can_be_a_real_label(csv):
    frame = pd.DataFrame({"continent": ["NA", "EU", "AS", "NA", "EU"], "x": [1, 5, 2, 9, 4]})
    assert read_back(csv(frame.to_csv(index=False)), not_missing="NA")["continent"] == list(frame.continent)
    model = lowdim.fit(frame.astype({"continent": "category"}), "pca", 4)
    assert list(model.decode(model.encode(frame)).continent) == list(frame.continent)


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S UTC", "%m/%d/%Y %H:%M:%S.%f", "%Y-%m-%d %H:%M:%S+09:00"])
def test_moments_keep_their_instant(csv, form):
    text = pd.to_datetime(
        ["2024-12-25 10:00:00.5", "2024-01-05 23:10:07.0", "2024-06-30 01:02:03.25"]
    ).strftime(form)
    back = read_back(csv(pd.DataFrame({"at": text, "x": [1, 5, 2]}).to_csv(index=False)))
    assert abs(pd.to_datetime(back["at"]) - pd.to_datetime(text)).max() < pd.Timedelta("1ms")


@pytest.mark.parametrize("scale", ["auto", "columns"])
def test_a_transposed_frame_is_matched_by_its_index(rng, tmp_path, scale):
    frame = pd.DataFrame(rng.normal(size=(4, 9)), list("abcd"), [f"s{number}" for number in range(9)])
    model = lowdim.fit(frame, "pca", 4, transpose=True, scale=scale)
    pd.testing.assert_frame_equal(model.encode(frame[::-1]), model.encode(frame))
    model.decode(model.encode(frame), tmp_path / "back.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "back.csv", index_col=0), frame)
    with pytest.raises(InputError, match="'symbol' must be numbers"):
        lowdim.fit(frame.assign(symbol=list("wxyz")), "pca", 2, transpose=True)


def test_a_pandas_index_reaches_a_file(rng, tmp_path):
    frame = pd.DataFrame(
        rng.normal(size=(6, 2)).astype(">f8"), pd.Index(list("abcdef"), name="key"), ["x", "y"]
    )
    lowdim.fit(frame, "pca", 1).encode(frame, tmp_path / "codes.parquet")
    assert list(pd.read_parquet(tmp_path / "codes.parquet")["key"]) == list("abcdef")


def test_a_users_own_library_size_column_is_kept(rng):
    frame = pd.DataFrame(rng.poisson(3, size=(8, 5))).add_prefix("g").assign(library_size=np.arange(8))
    model = lowdim.fit(frame, "pca", 5, exclude="library_size", scale="counts")
    expected = frame.astype(dict.fromkeys(frame.columns[:5], float))
    pd.testing.assert_frame_equal(model.decode(model.encode(frame)), expected)


@pytest.mark.parametrize("form", ["%.18e", "%.2e", "%.3f", "%g", "%d"])
@pytest.mark.parametrize("width", [1, 2, 5, 9])
def test_plain_numbers_without_a_header_lose_no_row(tmp_path, rng, form, width):
    for _ in range(12):
        X = rng.normal(size=(30, width)) * 10.0 ** rng.integers(1 if form == "%d" else -2, 4, width)
        np.savetxt(tmp_path / "plain.csv", X, form, delimiter=",")
        assert len(open_data(tmp_path / "plain.csv", ReadOptions()).head) == 30


@pytest.mark.parametrize(
    ("cell", "meant"),
    [
        ("9999-12-31 23:59:59", "9999-12-31 23:59:59"),
        ("5 Sept 2024 10:00", "2024-09-05 10:00:00"),
        ("2024-01-15 10:00:00 +0100", "2024-01-15 09:00:00"),
        ("2024-01-15T10:00:00-05", "2024-01-15 15:00:00"),
    ],
)
def test_an_unusual_date_keeps_its_value_beside_one_that_is_none(csv, cell, meant):
    cells = [cell, "2024-03-01T08:00:00", "0000-00-00T00:00:00", "2024-05-01T09:30:00", "2024-04-02T00:00:00"]
    with pytest.warns(DataWarning, match="row 3 .* is not a date. It is read as missing"):
        back = read_back(csv("at,x\n" + "".join(f"{at},{row**2}\n" for row, at in enumerate(cells))))
    assert [str(at)[:19] for at in back["at"][:2]] == [meant, "2024-03-01 08:00:00"]


def test_a_footnote_is_not_a_digit(csv):
    with pytest.warns(DataWarning, match="'10\u00b2' is not a number"):
        lowdim.fit(csv("x,y\n10\u00b2,1\n5,4\n7,2\n1,9\n"), "pca", 1)


def test_thousands_points_in_a_workbook_follow_its_decimal_commas(tmp_path):
    frame = pd.DataFrame({"price": ["1.200,5", "3,25", "7"], "count": ["1.234", "950", "2.000"], "y": 1.234})
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    back = read_back(tmp_path / "t.xlsx")
    assert_allclose([back["count"], back["y"]], [[1234, 950, 2000], [1.234] * 3])


def test_a_title_that_stands_apart_needs_no_header_below_it(csv):
    back = read_back(csv("Report,,\n,,\n" + "".join(f"s{row},{row % 5}.5,{row % 3}\n" for row in range(30))))
    assert back["column_1"] == [f"s{row}" for row in range(30)]


def test_a_model_of_columns_labelled_by_dates_opens(rng, tmp_path):
    labels = pd.MultiIndex.from_product([["price"], pd.date_range("2020", periods=3)])
    frame = pd.DataFrame(rng.normal(size=(9, 3)), columns=labels)
    lowdim.fit(frame, "pca", 3).save(tmp_path / "model")
    model = lowdim.load(tmp_path / "model")
    assert_allclose(model.decode(model.encode(frame)), frame)
