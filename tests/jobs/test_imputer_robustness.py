"""The Imputer on duplicate rows, extreme values and discrete domains, and its invariances."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import lowdim
from lowdim import Imputer
from tests.mixed_tables import TRANSFORMS, make_mixed_table

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")

NUMERIC_COLUMNS = ["x0", "x1", "x2", "x3", "x4", "amount", "count"]


def mask_cells(table, columns, fraction=0.2):
    is_hidden = np.random.default_rng(1).random((len(table), len(columns))) < fraction
    return table.assign(**table[columns].mask(is_hidden))


def compute_rmse(actual, expected):
    return np.sqrt(np.mean((np.asarray(actual, float) - np.asarray(expected, float)) ** 2))


def evaluate_imputer(train, test):
    """Return the real and the reported numeric errors in standard deviations, and accuracies of `kind`."""
    imputer, given = Imputer().fit(train), mask_cells(test, [*NUMERIC_COLUMNS, "kind"])
    filled, scores = imputer.transform(given), {score["name"]: score for score in imputer.column_scores_}
    real = [
        compute_rmse(filled[name][given[name].isna()], test[name][given[name].isna()]) / test[name].std()
        for name in NUMERIC_COLUMNS
    ]
    reported = [scores[name]["error"] / test[name].std() for name in NUMERIC_COLUMNS]
    accuracy = (filled["kind"] == test["kind"])[given["kind"].isna()].mean()
    return np.array([np.mean(real), np.mean(reported), accuracy, scores["kind"]["accuracy"]])


def make_split(seed, n_rows=300):
    return make_mixed_table(seed, n_rows), make_mixed_table(seed, 4000, sample_seed=1)


@cache
def evaluate_baseline(seed, n_rows=300):
    return evaluate_imputer(*make_split(seed, n_rows))


def assert_matches_baseline(figures, seed, n_rows=300):
    """The numeric errors agree within 5%, and the accuracies within 0.04."""
    baseline = evaluate_baseline(seed, n_rows)
    assert figures[:2] == pytest.approx(baseline[:2], rel=0.05)
    assert figures[2:] == pytest.approx(baseline[2:], abs=0.04)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_uninformative_changes_keep_real_and_reported_errors(transform, seed):
    assert_matches_baseline(evaluate_imputer(*TRANSFORMS[transform](*make_split(seed))), seed)


@pytest.mark.parametrize("n_rows", [25, 300])
@pytest.mark.parametrize(("fraction", "n_copies"), [(1, 1), (1, 19), (0.1, 19), (0.5, 3)])
def test_copies_of_rows_change_nothing(n_rows, fraction, n_copies):
    train, test = make_split(0, n_rows)
    copies = [train[: int(fraction * n_rows)]] * n_copies
    figures = evaluate_imputer(pd.concat([train, *copies], ignore_index=True), test)
    assert figures == pytest.approx(evaluate_baseline(0, n_rows))


def test_copies_stay_out_of_the_network_validation():
    train, test = make_split(0, 2000)
    figures = evaluate_imputer(pd.concat([train] * 3, ignore_index=True), test)
    assert figures == pytest.approx(evaluate_baseline(0, 2000))


@pytest.mark.parametrize(
    "make_identifier",
    [int, "row-{:05}".format, lambda index: 1_700_000_000 + 60 * index, lambda index: index * 7919 % 99_991],
)
def test_copies_that_differ_in_an_identifier(make_identifier):
    train, test = make_split(0)
    train = pd.concat([train] * 8, ignore_index=True)
    train["entry"] = [make_identifier(index) for index in range(len(train))]
    test["entry"] = [make_identifier(len(train) + index) for index in range(len(test))]
    assert_matches_baseline(evaluate_imputer(train, test), 0)


@pytest.mark.parametrize(
    ("n_cities", "is_balanced", "has_segment"),
    [(100, False, False), (100, True, False), (100, False, True), (400, False, True)],
)
def test_functional_dependency_with_equal_rows(rng, n_cities, is_balanced, has_segment, tmp_path):
    cities = (
        np.arange(10 * n_cities) % n_cities if is_balanced else rng.integers(n_cities, size=10 * n_cities)
    )
    table = pd.DataFrame({"city": [f"c{i}" for i in cities], "state": [f"s{i % 20}" for i in cities]})
    if has_segment:
        table["segment"] = rng.choice(["a", "b"], len(table))
    given = mask_cells(table, ["state"], 0.1)
    Imputer(max_time=1).fit(given, categorical="city").save(tmp_path / "model")
    imputer = lowdim.load(tmp_path / "model")
    assert (imputer.transform(given)["state"] == table["state"])[given["state"].isna()].mean() > 0.98
    assert imputer.column_scores_[1]["accuracy"] > 0.98
    assert imputer.column_scores_[1]["filled_by"] == "lookup"
    assert imputer.column_scores_[0]["accuracy"] < 0.3


def test_equal_rows_of_correlated_categories_keep_their_weight(rng):
    latent = rng.integers(4, size=(1500, 1))
    answers = np.where(rng.random((1500, 6)) < 0.8, latent, rng.integers(4, size=(1500, 6)))
    table = pd.DataFrame(np.array(list("abcd"))[answers]).add_prefix("q")
    imputer = Imputer().fit(table[:800])
    accuracy = (imputer.transform(table[800:].assign(q0=None))["q0"] == table["q0"][800:]).mean()
    assert accuracy > 0.8
    assert imputer.scores_["category_accuracy"] == pytest.approx(0.85, abs=0.03)


def make_load_table(n_rows, seed):
    """`temperature` predicts `load` with an RMSE of 4.4, and `load` has a standard deviation of 10.4."""
    factor, *noise = np.random.default_rng(seed).normal(size=(4, n_rows))
    columns = {"temperature": 20 + 3 * factor + noise[0], "load": 50 + 10 * factor + 3 * noise[1]}
    return pd.DataFrame(columns | {"pressure": 30 + 3 * factor + noise[2]}).round(2)


@pytest.mark.parametrize("column", ["load", "temperature"])
@pytest.mark.parametrize(
    ("value", "step"), [(-9999, 7), (9999, 100), (999, 7), (-1, 7), (1e20, 50), ("typo", 50)]
)
def test_extreme_values_in_the_fit(column, value, step):
    expected = make_load_table(600, 0)
    table = expected.copy()
    table.loc[3::step, column] = 1000 * table[column] if value == "typo" else value
    table.loc[::4, "load"] = np.nan
    imputer = Imputer().fit(table)
    filled = imputer.transform(table)
    assert compute_rmse(filled["load"][::4], expected["load"][::4]) < 4.5
    assert imputer.column_scores_[1]["error"] < 4.5
    pd.testing.assert_frame_equal(filled.mask(table.isna()), table, check_exact=True)


@pytest.mark.parametrize("value", [-9999, 999, -1, 1e20, 21_500])
def test_extreme_values_only_in_new_rows(value):
    expected = make_load_table(300, 1)
    filled = Imputer().fit(make_load_table(300, 0)).transform(expected.assign(load=np.nan, temperature=value))
    assert compute_rmse(filled["load"], expected["load"]) < 5.5
    assert (filled["temperature"] == value).all()


def test_heavy_tail_is_not_masked(rng):
    income = np.exp(10 + 1.5 * rng.normal(size=1000)).round()
    table = pd.DataFrame({"income": income, "tax": 0.3 * income})
    largest = table.nlargest(5, "income")
    filled = Imputer().fit(table).transform(largest.assign(tax=np.nan))
    assert filled["tax"].to_numpy() == pytest.approx(largest["tax"], rel=0.02)


@pytest.mark.parametrize(
    "levels", [[12, 24, 36, 60], np.arange(1, 11) / 2, [10027, 20134, 30501, 60614, 94110], [0.25, 0.5, 1.0]]
)
def test_discrete_columns_get_existing_values(rng, levels):
    table = make_load_table(400, 0)
    ranks = (table["load"] + 5 * rng.normal(size=400)).rank(method="first").astype(int) - 1
    table["value"] = np.take(levels, ranks * len(levels) // 400)
    given = mask_cells(table, ["value"], 0.3)
    imputer = Imputer().fit(given)
    for filled in (imputer.transform(given), *imputer.draws(given, 2)):
        assert set(filled["value"]) <= set(levels)


@pytest.mark.parametrize("n_copies", [5, 20])
def test_copies_with_different_missing_cells(n_copies):
    train, test = make_split(0)
    expected = pd.concat([train] * n_copies, ignore_index=True)
    given = mask_cells(expected, [*NUMERIC_COLUMNS, "kind"], 0.1)
    assert_matches_baseline(evaluate_imputer(given, test), 0)
    is_restored = Imputer().fit_transform(given)["x0"] == expected["x0"]
    assert is_restored[given["x0"].isna()].mean() > 0.98


def test_rows_that_share_dependent_columns_are_not_copies(rng):
    attributes = rng.normal(size=(200, 5))[rng.integers(200, size=1000)]
    table = pd.DataFrame(attributes).add_prefix("attribute").assign(quantity=rng.normal(size=1000))
    assert Imputer().fit(mask_cells(table, ["quantity"])).filler_.merged_rows is None


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pd.DataFrame.to_numpy])
@pytest.mark.parametrize("is_in_fit", [False, True])
def test_sentinel_is_named_once(convert, is_in_fit):
    clean = make_load_table(200, 0)
    corrupt = clean.copy()
    corrupt.loc[::20, "load"] = -9999
    with pytest.warns(lowdim.DataWarning, match="--missing=-9999") as caught:
        Imputer().fit(convert(corrupt if is_in_fit else clean)).transform(convert(corrupt))
    assert len(caught) == 1


def test_not_missing_keeps_an_extreme_value_in_the_fit():
    table = make_load_table(200, 0).assign(is_open=np.arange(200) % 10 == 0)
    table.loc[table["is_open"], "load"] = 9999
    filled = Imputer().fit(table, not_missing="9999").transform(table[:1].assign(load=np.nan))
    assert filled["load"][0] == pytest.approx(9999, rel=0.01)
