import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import lowdim
from lowdim import DataWarning, InputError
from lowdim.model.methods import METHODS, SAMPLERS


def people(count=600):
    generator = np.random.default_rng(0)
    kind = generator.choice(3, count, p=[0.7, 0.25, 0.05])
    return pd.DataFrame(
        {
            "kind": pd.Categorical(np.array(["a", "b", "c"])[kind]),
            "height": 150 + 20 * kind + generator.normal(0, 4, count),
            "rating": generator.integers(1, 6, count),
            "member": generator.random(count) < 0.1,
            "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(generator.integers(0, 99, count), "D"),
        }
    )


@pytest.mark.parametrize(("method", "settings"), [("pca", {}), ("vae", {"hidden": 32, "max_epochs": 40})])
def test_a_table_keeps_its_types_ranges_and_shares(method, settings):
    table = people()
    model = lowdim.fit(table, method, 3, **settings)
    new = model.sample(5000)
    assert new.dtypes.equals(table.dtypes)
    for name in ("height", "rating", "joined"):
        assert new[name].between(table[name].min(), table[name].max()).all()
    assert_allclose(*(rows["kind"].value_counts(normalize=True) for rows in (new, table)), atol=0.03)
    assert abs(new["member"].mean() - table["member"].mean()) < 0.03
    assert new.groupby("kind", observed=True)["height"].mean().diff()["b"] > 10
    assert new.merge(table).empty
    assert new.equals(model.sample(5000))
    assert not new.equals(model.sample(5000, random_state=1))
    assert "<h2>Samples" in model.report().html


def test_left_out_columns_take_nothing_from_the_data(tmp_path, monkeypatch):
    monkeypatch.setattr("lowdim.model.sampling._CELLS_AT_ONCE", 70)
    table = people(50).assign(name=[f"n{row}" for row in range(50)], id=range(100, 150), secret="x")
    with pytest.warns(DataWarning):
        model = lowdim.fit(table, "pca", 2, exclude="secret")
    with pytest.warns(DataWarning, match="not drawn: 'name', 'id', 'secret'"):
        assert model.sample(35, tmp_path / "new.parquet") == 35
    new = pd.read_parquet(tmp_path / "new.parquet")
    assert list(new) == list(table)
    assert (new["id"].tolist(), new["name"][34]) == (list(range(1, 36)), "sample-35")
    assert new["secret"].isna().all()
    inside = new["height"].between(table["height"].min(), table["height"].max(), inclusive="neither")
    assert inside.sum() > 25
    assert new["height"][inside].is_unique  # so each part has a seed of its own


def test_images(tmp_path, rng):
    model = lowdim.fit(rng.integers(0, 256, (40, 6, 8), np.uint8), "pca", 3)
    new = model.sample(5)
    assert (new.shape, new.min() >= 0, new.max() <= 255) == ((5, 6, 8), True, True)
    for name in ("new.npy", "new", "sheet.png"):
        model.sample(5, tmp_path / name)
    assert_array_equal(np.load(tmp_path / "new.npy"), new)
    with Image.open(tmp_path / "new/000005.png") as last, Image.open(tmp_path / "sheet.png") as sheet:
        assert_array_equal(last, np.rint(new[4]))
        assert_allclose(np.asarray(sheet)[:72:12, :96:12, 0], new[0], atol=0.51)
    with pytest.raises(InputError, match="at most 1,024"):
        model.sample(10**9, tmp_path / "sheet.png")


def test_counts_are_drawn_at_the_usual_total(rng):
    counts = rng.poisson(rng.gamma(0.5, 6, 120), (60, 120))
    with pytest.warns(DataWarning):
        new = lowdim.fit(counts, "pca", 2, scale="counts").sample(200)
    assert (new.dtype.kind, new.min()) == ("i", 0)
    assert_allclose(new.sum(axis=1), np.median(counts.sum(axis=1)), rtol=0.1)


def test_errors_name_what_would_work(tmp_path, rng):
    assert {name for name, method in METHODS.items() if hasattr(method.estimator_class(), "sample")} == {
        *SAMPLERS
    } & {*METHODS}
    rows = rng.normal(size=(30, 4))
    with pytest.raises(InputError, match=r"TruncatedSVD cannot draw.*pca.*vae"):
        lowdim.fit(rows, "truncated-svd", 2).sample(3)
    with pytest.raises(InputError, match="not pictures"):
        lowdim.fit(rows, "pca", 2).sample(3, tmp_path / "sheet.png")
    assert not list(tmp_path.iterdir())
