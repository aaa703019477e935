"""Tables on either side of the rules for extreme values, identifiers and count input."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import lowdim
from lowdim.data.codecs.domains import find_discrete_levels
from lowdim.data.codecs.extremes import compute_inlier_bounds, is_sentinel_like

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")


def compute_extreme_mask(column):
    lower, upper = compute_inlier_bounds(column[:, None])
    return (column < lower) | (column > upper)


def make_table(**columns):
    values = np.random.default_rng(0).normal(size=(360, 3))
    return pd.DataFrame(values, columns=list("abc")).assign(**columns)


@pytest.mark.parametrize("sentinel", [-9999, -99, 999, 1e20])
@pytest.mark.parametrize("fraction", [0.25, 0.5, 0.9])
def test_frequent_sentinel_is_extreme(sentinel, fraction):
    column = np.random.default_rng(0).normal(50, 10, 400)
    column[: int(400 * fraction)] = sentinel
    np.testing.assert_array_equal(compute_extreme_mask(column), column == sentinel)


def test_frequent_sentinel_does_not_reach_decoded_values():
    table = make_table()
    table.loc[:150, "a"] = -9999
    assert lowdim.fit(table, "pca", 2).denoise(table)["a"].abs().max() < 5


@pytest.mark.parametrize(("mean", "deviation", "sentinel"), [(25, 1, 999), (900, 170, -999)])
@pytest.mark.parametrize("seed", range(10))
def test_single_sentinel_in_small_column_is_extreme(mean, deviation, sentinel, seed):
    column = np.append(np.random.default_rng(seed).normal(mean, deviation, 45), sentinel)
    np.testing.assert_array_equal(compute_extreme_mask(column), column == sentinel)


def test_flag_among_imputed_fractions_is_not_extreme():
    column = np.concatenate([np.zeros(3300), np.repeat(np.linspace(0.1, 0.18, 9), 25), np.ones(450)])
    assert not compute_extreme_mask(column).any()


def test_frequent_maximum_of_a_continuous_range_is_not_extreme():
    column = np.random.default_rng(0).normal(95, 10, 400).round().clip(max=99)
    assert not compute_extreme_mask(column).any()


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("x", [f"C{index:03d}" for index in range(60)]),
        ("x", [f"{0x9E3779B1 * index % 2**32:08x}" for index in range(1, 61)]),
        ("x", [100_003 + 14_983 * index for index in range(60)]),
        ("x", [10_000_019 + 4_499_993 * index for index in range(20)]),
        ("customer", [f"C{index:03d}" for index in range(5)]),
        ("employee", [f"jsmith{index}" for index in range(12)]),
    ],
)
def test_repeating_keys_are_not_stored_or_sampled(name, keys):
    model = lowdim.fit(make_table(**{name: keys * (360 // len(keys))}), "pca", 2)
    assert not set(model.sample(200)[name]) & set(keys)
    assert not any(str(key).encode() in pickle.dumps(model) for key in keys)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("customer", ["tier 1", "tier 2", "tier 3"]),
        ("product", [f"P{index:03d}" for index in range(60)]),
        ("model", [*(f"car{index % 30}" for index in range(358)), "land cruiser wagon 4wd", "G1159B"]),
    ],
)
def test_ordinary_labels_are_stored(name, labels):
    serialized = pickle.dumps(lowdim.fit(make_table(**{name: labels * (360 // len(labels))}), "pca", 2))
    assert all(label.encode() in serialized for label in labels)


def test_long_integers_are_levels_only_if_round():
    indices = np.random.default_rng(0).integers(3, size=300)
    assert find_discrete_levels(np.array([40_012_345.0, 40_012_391, 40_098_113])[indices]) is None
    assert len(find_discrete_levels(np.array([1e6, 2e6, 5e6])[indices])) == 3


def test_count_model_accepts_its_own_output_but_no_transformed_counts():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(0.3, 5, (3, 300))[rng.integers(3, size=200)])
    model = lowdim.fit(counts, "pca", 2)
    codes, denoised = model.encode(counts), model.denoise(counts)
    for expected_counts in (denoised, model.decode(codes)):
        assert np.corrcoef(model.encode(expected_counts).ravel(), codes.ravel())[0, 1] > 0.99
    for transformed in (np.log1p(counts), np.log1p(denoised), 1e4 * counts / counts.sum(1, keepdims=True)):
        with pytest.raises(lowdim.InputError, match="raw counts"):
            model.encode(transformed)


@pytest.mark.parametrize("row_count", [12, 300])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_duplicated_rows_do_not_turn_keys_into_fitted_columns(row_count, convert):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(3, size=(row_count, 3)), columns=list("abc"))
    table["counter"] = np.arange(row_count)
    table["tag"] = ["".join(letters) for letters in rng.choice(list("bcdfghk"), (row_count, 9))]
    table["color"] = pd.Categorical(rng.choice(["red", "green"], row_count))
    duplicated = convert(pd.concat([table] * 3, ignore_index=True))
    codes = lowdim.fit(duplicated, "pca", 2).encode(table)
    assert list(codes.columns) == ["counter", "tag", "code_0", "code_1"]


def test_table_sorted_by_rating_decodes_to_valid_ratings():
    table = make_table().sort_values("a")
    table["rating"] = (3.5 + 2 * table["a"]).round().clip(1, 6).astype(int)
    assert set(lowdim.fit(table, "pca", 1).denoise(table)["rating"]) == set(range(1, 7))


@pytest.mark.parametrize("arrow_type", [pa.string_view(), pa.json_()])
def test_duplicated_rows_with_unusual_arrow_types_are_fitted(arrow_type):
    table = pa.table(make_table(d=np.arange(360) % 7)).append_column("e", pa.array(["{}"] * 360, arrow_type))
    duplicated = pa.concat_tables([table] * 2)
    assert len(lowdim.fit(duplicated, "pca", 2).encode(duplicated)) == 720


def test_repeated_sentinel_is_extreme_in_a_very_small_column():
    column = np.array([61.5, 59.8, 56.9, 62.4, 63.3, 62.8, 62.3, 61.9, 65.1, 59.4, 64.0, 59.4001, 999, 999])
    assert 65.1 < compute_inlier_bounds(column[:, None])[1][0] < 999


def test_only_conventional_large_values_are_sentinels():
    values = np.array([1e20, -1e30, 9.969209968386869e36, np.finfo(np.float32).min, 7.3e19, 2.0**70])
    assert is_sentinel_like(values).tolist() == [True] * 4 + [False] * 2


def test_survey_years_are_levels(rng):
    assert find_discrete_levels(rng.choice([1999.0, 2008.0], 200)).tolist() == [1999, 2008]
