import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import lowdim
from lowdim import DataWarning, InputError
from lowdim.data.codecs.bending import choose_bends
from tests.forms import code_matrix, orders

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")


def kinds(data, **options):
    return {column.name: column.kind for column in lowdim.fit(data, "pca", 1, **options).codec.column_notes()}


def lossless(data, tmp_path):
    lowdim.fit(data, "pca", len(lowdim.fit(data, "pca", 1).estimator.mean_)).save(tmp_path / "model")
    return lowdim.load(tmp_path / "model")


def test_guesses(rng):
    frame = orders(200).assign(
        row=np.arange(200),
        customer_id=rng.choice(10**6, 200, replace=False),
        income=rng.choice(10**6, 200, replace=False),
        year=np.arange(1825, 2025),
        remark=[f"seen by the {number}th driver" for number in rng.integers(400, size=200)],
        doors=rng.choice(["2", "4", "5 or more"], 200),
        blank=np.nan,
    )
    assert kinds(frame) == {
        **dict.fromkeys(["order", "row", "customer_id", "remark", "blank"], "left out"),
        **dict.fromkeys(["price", "change", "income", "year"], "number"),
        "city": "category",
        "doors": "category",
        "day": "date",
        "returns": "count",
        "paid": "boolean",
    }
    with pytest.warns(
        DataWarning, match="carried to the output, as identifier: 'order', 'row', 'customer_id'"
    ):
        kinds(frame)


def test_options_override_the_guesses():
    assert kinds(orders(), exclude="price,3", categorical=["returns"]) == kinds(orders()) | {
        "price": "left out",
        "day": "left out",
        "returns": "category",
    }
    fitted = [
        name for name, kind in kinds(orders(), columns=["order", "price"]).items() if kind != "left out"
    ]
    assert fitted == ["order", "price"]
    with pytest.raises(InputError, match=r"--exclude names 'prize'.*'price'"):
        kinds(orders(), exclude="prize")


def typed_frame(rng, n=60):
    return pd.DataFrame(
        {
            "id": pd.array([*(2**60 + np.arange(n - 1)), None], dtype="Int64"),
            "name": [f" ={number}, é " for number in range(n)],
            "small": rng.integers(-100, 100, n).astype("int8"),
            "single": rng.normal(size=n).astype("float32"),
            "skewed": rng.lognormal(0, 3, n),
            "nullable": pd.array(rng.integers(9, size=n), dtype="Int32"),
            "flag": rng.random(n) < 0.5,
            "size": pd.Categorical(rng.choice(["S", "L"], n), ["S", "M", "L"], ordered=True),
            "grade": pd.Categorical(rng.choice([3, 1, 2], n)),
            "word": pd.array(rng.choice(["a", "b", "c"], n), dtype="string"),
            "when": pd.date_range("2020-01-01", periods=n, freq="37h", tz="Europe/Paris")[rng.permutation(n)],
            "wait": pd.to_timedelta(rng.integers(500, size=n), "s"),
            "constant": 7,
        },
        index=pd.Index([f"r{number}" for number in range(n)], name="key"),
    )


def test_a_pandas_frame_comes_back_as_it_came(rng, tmp_path):
    frame = typed_frame(rng)
    model = lowdim.fit(frame, "pca", 15, exclude="id")
    model.save(tmp_path / "model")
    codes = lowdim.load(tmp_path / "model").encode(frame)
    pd.testing.assert_frame_equal(codes[["id", "name"]], frame[["id", "name"]])
    pd.testing.assert_frame_equal(lowdim.load(tmp_path / "model").decode(codes), frame, atol=1e-6)


def test_numbered_pandas_columns_keep_their_numbers(rng, tmp_path):
    frame = pd.DataFrame(rng.normal(size=(30, 3)), index=range(5, 35))
    model = lossless(frame, tmp_path)
    pd.testing.assert_frame_equal(model.decode(model.encode(frame)), frame)
    assert_allclose(model.encode(frame.to_numpy()), model.encode(frame))


def test_a_polars_frame_comes_back_as_it_came(rng, tmp_path):
    frame = pl.from_pandas(typed_frame(rng).drop(columns=["id", "grade"])).with_columns(
        pl.col("word").cast(pl.Enum(["c", "b", "a"])), pl.col("when").dt.date().alias("day")
    )
    model = lossless(frame, tmp_path)
    polars.testing.assert_frame_equal(model.decode(model.encode(frame)), frame)


def test_parquet_comes_back_as_it_came(rng, tmp_path):
    import pyarrow.parquet as pq

    table = pa.table(
        {
            "price": [decimal.Decimal(int(cents)) / 100 for cents in rng.integers(10**5, size=40)],
            "vector": pa.array(rng.integers(50, size=(40, 3)).tolist(), pa.list_(pa.float32())),
            "tags": [["a"] * (row % 3) for row in range(40)],
            "blob": [bytes([row]) for row in range(40)],
            "day": [
                datetime.date(1960, 1, 1) + datetime.timedelta(int(days))
                for days in rng.integers(9999, size=40)
            ],
        }
    )
    pq.write_table(table, tmp_path / "in.parquet")
    model = lossless(tmp_path / "in.parquet", tmp_path)
    model.encode(tmp_path / "in.parquet", tmp_path / "codes.parquet")
    model.decode(tmp_path / "codes.parquet", tmp_path / "back.parquet")
    assert pq.read_table(tmp_path / "back.parquet").equals(pq.read_table(tmp_path / "in.parquet"))


def test_a_parquet_files_pandas_index_is_kept(tmp_path):
    frame = orders().set_index("order")
    frame.to_parquet(tmp_path / "in.parquet")
    model = lowdim.fit(tmp_path / "in.parquet", "pca", 2)
    model.encode(tmp_path / "in.parquet", tmp_path / "codes.parquet")
    model.decode(tmp_path / "codes.parquet", tmp_path / "back.parquet")
    pd.testing.assert_index_equal(pd.read_parquet(tmp_path / "back.parquet").index, frame.index)


def test_new_data_is_matched_by_name():
    frame = orders()
    model = lowdim.fit(frame, "pca", 3)
    shuffled = (
        frame[frame.columns[::-1]].rename(columns={"price": " Price"}).drop(columns="order").assign(extra=1)
    )
    with pytest.warns(DataWarning, match="Ignored 'extra'"):
        assert_allclose(code_matrix(model.encode(shuffled)), code_matrix(model.encode(frame)))
    assert_allclose(code_matrix(model.encode(frame.iloc[[3]])), code_matrix(model.encode(frame))[[3]])
    with pytest.raises(InputError, match=r"lacks 1 column .*'price'"):
        model.encode(frame.drop(columns="price"))


def test_an_unseen_label_is_a_gap_and_a_respelled_one_is_not():
    frame = orders()
    model = lowdim.fit(frame, "pca", 3)

    def codes(city):
        return code_matrix(model.encode(frame.assign(city=city)))

    with pytest.warns(DataWarning, match="'Oslo' is a label that the fit did not see"):
        assert_allclose(codes("Oslo"), codes(None))
    assert_allclose(codes("ZU\u0308RICH."), codes("Zürich"))


def test_a_columns_units_do_not_matter():
    frame = orders()
    other = frame.assign(price=frame.price * 1e9, change=frame.change * 1e-9 + 1e-7)
    assert_allclose(
        *(code_matrix(lowdim.fit(table, "pca", 3).encode(table)) for table in (frame, other)), atol=1e-6
    )


def test_a_wide_table_of_one_measurement_is_fitted_as_its_matrix(rng):
    X = (rng.normal(size=(300, 40)) * np.linspace(1, 3, 40)).astype("float32")
    codes = lowdim.fit(pd.DataFrame(X), "pca", 3).encode(pd.DataFrame(X))
    assert (codes.dtypes == "float32").all()
    assert_allclose(codes, lowdim.PCA(3).fit_transform(X), atol=1e-4)


def test_heavy_tails_neither_take_over_nor_blow_up(rng):
    size = rng.normal(size=2000)
    frame = pd.DataFrame({"size": size, "wealth": np.exp(3 * size + 0.1 * rng.normal(size=2000))})
    model = lowdim.fit(frame, "pca", 1)
    back = model.decode(model.encode(frame))
    assert np.median(np.abs(np.log(back.wealth.clip(1e-9) / frame.wealth))) < 0.15
    assert model.decode(np.array([[-10.0], [10]])).wealth.between(0, 100 * frame.wealth.max()).all()


def test_too_many_categories_for_a_dense_one_hot(rng):
    shop = rng.integers(600, size=2400)
    frame = pd.DataFrame(
        {"shop": [f"s{number}" for number in shop], "x": shop % 7, "y": rng.normal(size=2400)}
    )
    frame.loc[:20, "shop"] = None
    for method, settings in (("pca", {}), ("autoencoder", {"max_epochs": 1})):
        model = lowdim.fit(frame, method, 2, **settings)
        back = model.decode(model.encode(frame))
        assert model.codec.fields[0].levels.size == frame.shop.nunique()
        assert back.shop.isin(frame.shop).all()
        assert (back.x == frame.x).mean() > 0.9


def test_the_autoencoder_models_each_kind_of_column(rng):
    kind, level = rng.integers(12, size=3000), rng.uniform(-1, 1, 3000)
    frame = pd.DataFrame(
        {
            "kind": [f"k{number}" for number in kind],
            "colour": np.array(list("rgbk"))[kind % 4],
            "odd": kind % 2 == 1,
            "visits": rng.poisson(np.exp(2 * level)),
            "level": level,
            "square": level**2 + 0.02 * rng.normal(size=3000),
        }
    )
    gappy = frame.astype({"odd": "boolean"}).mask(rng.random(frame.shape) < 0.03)
    models = [lowdim.fit(gappy[:2000], method, 3) for method in ("pca", "autoencoder")]
    linear, network = (model.decode(model.encode(frame[2000:])) for model in models)
    labels = ["kind", "colour", "odd"]
    assert (network[labels] != frame[2000:][labels]).sum().sum() < 0.1 * (
        linear[labels] != frame[2000:][labels]
    ).sum().sum()
    assert models[1].variance_explained(frame[2000:]) > 0.9 > models[0].variance_explained(frame[2000:])
    assert network.visits.min() >= 0
    assert np.corrcoef(network.visits, frame.visits[2000:])[0, 1] > 0.85


def test_bends_are_those_of_each_column_alone(rng):
    columns = np.array(
        [rng.lognormal(0, 2, 400), 1e4 + rng.standard_cauchy(400), rng.normal(size=400), np.ones(400)]
    )
    columns[rng.random(columns.shape) < 0.2] = np.nan
    origin, bend = choose_bends(columns)
    skewed, tailed = (column[~np.isnan(column)] for column in columns[:2])
    assert_allclose(origin, [0, np.median(tailed), 0, 0])
    assert_allclose(bend, [np.quantile(skewed, 0.01), bend[1], 0, 0])
    spreads = np.abs(tailed - origin[1])
    assert bend[1] == pytest.approx(2 * np.median(spreads[spreads > 0]))
