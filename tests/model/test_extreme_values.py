import warnings

import numpy as np
import pandas as pd
import pytest

import lowdim
from lowdim import DataWarning

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")


def make_table(row_count=600, column_count=5, seed=0):
    """Columns of about 50 +- 10 that share one factor."""
    rng = np.random.default_rng(seed)
    values = 50 + 10 * rng.normal(size=(row_count, 1)) + 2 * rng.normal(size=(row_count, column_count))
    return pd.DataFrame(values.round(2)).add_prefix("x")


def compute_rmse(actual, expected):
    return np.sqrt(np.mean((np.asarray(actual) - np.asarray(expected)) ** 2))


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize("column_count", [5, 40])
@pytest.mark.parametrize("extremes", [[-9999] * 60, [999] * 20, [1e20], [48_210, 61_500, 39_070]])
def test_extreme_values_do_not_change_the_fit(tmp_path, as_array, column_count, extremes):
    clean = make_table(column_count=column_count)
    corrupt = clean.copy()
    corrupt.iloc[: len(extremes), 1] = extremes
    clean, corrupt = (clean.to_numpy(), corrupt.to_numpy()) if as_array else (clean, corrupt)
    reference = lowdim.fit(clean, "pca", 1)
    lowdim.fit(corrupt, "pca", 1).save(tmp_path / "model.lowdim")
    model = lowdim.load(tmp_path / "model.lowdim")
    assert compute_rmse(model.denoise(corrupt), reference.denoise(clean)) < 0.3
    assert model.variance_explained(corrupt) == pytest.approx(reference.variance_explained(clean), abs=0.005)
    assert np.max(np.abs(np.asarray(corrupt))) >= 999  # the input is not modified


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_sentinels_in_every_column_of_a_wide_array(dtype):
    clean = make_table(column_count=64).to_numpy().astype(dtype)
    corrupt = np.where(np.random.default_rng(1).random(clean.shape) < 0.02, -9999, clean)
    assert compute_rmse(lowdim.fit(corrupt, "pca", 1).denoise(corrupt), clean) < 2.2


@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray])
def test_a_typo_outside_the_sample_is_found(convert):
    table = make_table(120_000)
    table.loc[[7, 60_001, 119_000], "x1"] *= 1000
    denoised = lowdim.fit(convert(table), "pca", 1).denoise(convert(table))
    assert compute_rmse(denoised, make_table(120_000)) < 2


def test_a_method_without_missing_values_gets_the_median():
    table = make_table()
    table.loc[:9, "x1"] = -9999
    denoised = lowdim.fit(table, "truncated-svd", 1).denoise(table)
    assert compute_rmse(denoised[10:], table[10:]) < 2


@pytest.mark.parametrize("value", [-9999, 999, 52_300])
def test_an_extreme_value_in_new_rows_is_missing(value):
    model, clean = lowdim.fit(make_table(), "pca", 1), make_table(20, seed=1)
    with pytest.warns(DataWarning, match=rf"'x1' has extreme values: {value} \(20 rows\)"):
        assert compute_rmse(model.denoise(clean.assign(x1=value)), clean) < 2.5


def test_a_counter_passes_its_sentinel():
    table = make_table().assign(counter=np.arange(600) * 2)
    table.loc[::40, "counter"] = 99_999
    model, later = lowdim.fit(table, "pca", 6), make_table(3).assign(counter=[9999, 150_000, 4_000_000])
    pd.testing.assert_frame_equal(model.decode(model.encode(later)), later)


@pytest.mark.parametrize("options", [{"scale": "none"}, {"not_missing": -9999}])
def test_extreme_values_can_be_kept(options):
    table = make_table()
    table.loc[:9, "x1"] = -9999
    pd.testing.assert_frame_equal(lowdim.fit(table, "pca", 5, **options).denoise(table), table)


@pytest.mark.parametrize(
    "run",
    [
        lambda data: lowdim.fit(data, "pca", 1).encode(data),
        lambda data: lowdim.AnomalyDetector().fit(data).predict(data),
        lambda data: lowdim.Imputer().fit_transform(data),
    ],
)
def test_a_sentinel_is_named_once(run):
    table = make_table(200)
    table.loc[:9, "x1"] = -1
    with warnings.catch_warnings(record=True, action="always") as caught:
        run(table)
    (message,) = [str(warning.message) for warning in caught if "--missing" in str(warning.message)]
    assert "'x1'" in message
    assert "-1 (10 rows)" in message
