"""The detector's defaults on tables with copies, index columns, ties, constants and corrupt values."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from lowdim import AnomalyDetector
from tests.mixed_tables import TRANSFORMS, make_mixed_table

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")
any_method = pytest.mark.parametrize("method", ["auto", "pca"])

N_ROWS = 2400
HOURS = pd.date_range("2025-01-01", periods=N_ROWS, freq="h")
INDEX_COLUMNS = {
    "timestamps": lambda rng: {"time": HOURS},
    "date strings": lambda rng: {"day": HOURS.strftime("%Y-%m-%d")},
    "Unix seconds": lambda rng: {"time": 1_700_000_000 + rng.integers(1, 900, N_ROWS).cumsum()},
    "invoice numbers": lambda rng: {"invoice": 20_000 + rng.integers(1, 4, N_ROWS).cumsum()},
    "elapsed time": lambda rng: {"elapsed": 0.25 * np.arange(N_ROWS)},
    "remaining stock": lambda rng: {"stock": 1e4 - rng.uniform(1, 2, N_ROWS).cumsum()},
    "several": lambda rng: {
        "ordered": HOURS,
        "shipped": HOURS + pd.to_timedelta(rng.integers(24, 96, N_ROWS), "h"),
        "meter": rng.exponential(5, N_ROWS).cumsum(),
    },
}


def compute_flagged_fraction(detector, table):
    return (detector.predict(table) == -1).mean()


@any_method
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("seed", range(3))
def test_uninformative_changes_keep_ranking_and_false_alarm_rate(method, transform, seed):
    train, test = make_mixed_table(seed, 500), make_mixed_table(seed, 2000, sample_seed=1)
    changed_train, changed_test = TRANSFORMS[transform](train, test)
    detector = AnomalyDetector(method).fit(changed_train)
    expected = AnomalyDetector(method).fit(train).score_samples(test)
    assert spearmanr(detector.score_samples(changed_test), expected).statistic > 0.9
    assert compute_flagged_fraction(detector, changed_test) < 3 * detector.false_alarm_rate


@any_method
@pytest.mark.parametrize("order", ["oldest first", "newest first", "shuffled"])
@pytest.mark.parametrize("name", INDEX_COLUMNS)
def test_later_rows_are_judged_by_their_other_columns(rng, method, order, name):
    table = make_mixed_table(0, N_ROWS).assign(**INDEX_COLUMNS[name](rng))
    train, later = table[:600], table[600:]
    train = {
        "oldest first": train,
        "newest first": train[::-1],
        "shuffled": train.sample(frac=1, random_state=0),
    }[order]
    detector = AnomalyDetector(method).fit(train)
    assert compute_flagged_fraction(detector, later) < 0.03
    corrupt = later[-20:].assign(x2=later["x2"].mean() + 12 * later["x2"].std())
    assert compute_flagged_fraction(detector, corrupt) == 1
    assert {reasons[0].column for reasons in detector.explain(corrupt)} == {"x2"}


def test_implausible_times_are_still_anomalies(rng):
    table = make_mixed_table(0, N_ROWS).assign(**INDEX_COLUMNS["several"](rng))
    detector, later = AnomalyDetector().fit(table[:600]), table[-10:]
    shipped_early = later.assign(shipped=later["ordered"] - pd.Timedelta(days=20))
    for name, rows in (("shipped", shipped_early), ("ordered", later.assign(ordered=pd.Timestamp(0)))):
        assert compute_flagged_fraction(detector, rows) == 1
        assert {reasons[0].column for reasons in detector.explain(rows)} == {name}
    delay = detector.explain(shipped_early)[0][0].expected - later["ordered"].iloc[0]
    assert pd.Timedelta(hours=24) <= delay <= pd.Timedelta(hours=96)


def test_outlier_in_the_sort_column_is_flagged():
    table = make_mixed_table(1, 600).sort_values("x0")
    outliers = table[-5:].assign(x0=table["x0"].max() + 10 * table["x0"].std())
    assert compute_flagged_fraction(AnomalyDetector().fit(table), outliers) == 1


@pytest.mark.parametrize(("method", "n_distinct"), [("auto", 1), ("auto", 2), ("auto", 5), ("pca", 5)])
@pytest.mark.parametrize("n_copies", [4, 20, 200])
def test_tied_rows_are_not_flagged(rng, method, n_distinct, n_copies):
    X = np.tile(rng.normal(size=(n_distinct, 3)), (n_copies, 1))
    assert compute_flagged_fraction(AnomalyDetector(method).fit(X), X) == 0


@any_method
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize(
    ("before", "after"), [(0, 1), (0, -1e-4), (1018, 1018.5), ("ok", "failed"), (False, True)]
)
def test_change_in_constant_column_is_flagged_and_named(rng, method, scale, before, after):
    table = pd.DataFrame(scale * rng.normal(size=(300, 4))).add_prefix("x")
    detector, changed = AnomalyDetector(method).fit(table.assign(state=before)), table.assign(state=after)
    assert compute_flagged_fraction(detector, changed) == 1
    assert {reasons[0].column for reasons in detector.explain(changed[:30])} == {"state"}


@any_method
@pytest.mark.parametrize(("n_rows", "n_extreme"), [(8, 1), (12, 2), (20, 4), (45, 5), (100, 15)])
@pytest.mark.parametrize("is_repeated", [False, True])
def test_extreme_values_are_flagged_in_small_tables(rng, method, n_rows, n_extreme, is_repeated):
    X = rng.normal(50, 10, (n_rows, 3))
    X[:n_extreme, 1] = -9999 if is_repeated else rng.uniform(2500, 9000, n_extreme)
    is_flagged = AnomalyDetector(method).fit_predict(X) == -1
    assert is_flagged[:n_extreme].all()
    assert is_flagged[n_extreme:].sum() <= 1


@pytest.mark.parametrize(("n_corrupt", "min_exact_fraction"), [(1, 0.9), (2, 0.8)])
def test_reasons_are_exactly_the_corrupt_columns_among_correlated_ones(rng, n_corrupt, min_exact_fraction):
    X = rng.normal(size=(1100, 1)) + 0.1 * rng.normal(size=(1100, 6))
    detector, rows = AnomalyDetector().fit(X[:1000]), X[1000:]
    corrupt = rng.random(rows.shape).argsort(axis=1)[:, :n_corrupt]
    rows[np.arange(100)[:, None], corrupt] += rng.choice([-2, 2], (100, 1))
    named = [{reason.column for reason in reasons} for reasons in detector.explain(rows)]
    assert np.mean([*map(set.__eq__, named, map(set, corrupt.tolist()), strict=True)]) >= min_exact_fraction


@any_method
def test_every_reason_of_a_flagged_row_differs_from_its_expected_value(method):
    train, test = make_mixed_table(2, 600), make_mixed_table(2, 3000, sample_seed=1)
    detector = AnomalyDetector(method, false_alarm_rate=0.05).fit(train)
    for reasons in detector.explain(test[detector.predict(test) == -1]):
        assert reasons
        for column, observed, expected in reasons:
            assert observed != expected
            assert not isinstance(observed, float) or abs(observed - expected) > 0.2 * train[column].std()


def test_mild_drift_is_not_named_beside_a_corrupt_value(rng):
    detector, drifted = AnomalyDetector().fit(rng.normal(size=(1000, 6))), 1.3 * rng.normal(size=(200, 6))
    drifted[:, 0] = 1000
    assert np.mean([len(reasons) == 1 for reasons in detector.explain(drifted)]) > 0.9


def test_column_with_one_observed_value_is_fitted_in_every_fold(rng):
    X = rng.normal(size=(70, 4))
    X[1:, 3] = np.nan
    assert np.isfinite(AnomalyDetector("pca").fit(X).score_samples(X)).all()
