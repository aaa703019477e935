"""The Imputer on rows past the fitted times."""

import numpy as np
import pandas as pd
import pytest

import lowdim
from lowdim import Imputer

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")

TIME_COLUMNS = {
    "date": lambda steps: pd.Timestamp("2022-01-01") + pd.to_timedelta(steps, "D"),
    "unix_seconds": lambda steps: 1_700_000_000 + 3600 * steps,
    "counter": lambda steps: 100 + steps,
}


def make_series(n_rows, time="date"):
    """`rising` and `falling` have a trend and noise of 10. `temperature` predicts `load` within 4.4."""
    steps, (factor, *noise) = np.arange(n_rows), np.random.default_rng(0).normal(size=(5, n_rows))
    columns = {
        "time": TIME_COLUMNS[time](steps),
        "rising": 100 + 900 * steps / n_rows + 10 * noise[0],
        "falling": 2000 - 900 * steps / n_rows + 10 * noise[1],
        "temperature": 20 + 3 * factor + noise[2],
        "load": 50 + 10 * factor + 3 * noise[3],
    }
    return pd.DataFrame(columns)


def compute_error(imputer, table, column):
    return np.sqrt(
        np.mean((imputer.transform(table.assign(**{column: np.nan}))[column] - table[column]) ** 2)
    )


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize(
    ("time", "n_rows"),
    [("date", 90), ("date", 900), ("unix_seconds", 900), ("counter", 1500), ("date", 3000)],
)
def test_trends_continue_and_other_columns_are_unaffected(time, n_rows, is_shuffled):
    table = make_series(n_rows, time)
    train, later = table[: 2 * n_rows // 3], table[2 * n_rows // 3 :]
    imputer = Imputer().fit(train.sample(frac=1, random_state=0) if is_shuffled else train)
    assert compute_error(imputer, later, "rising") < 14
    assert compute_error(imputer, later, "falling") < 14
    assert compute_error(imputer, later, "load") < 5


def test_earlier_rows_and_a_saved_model(tmp_path):
    table = make_series(600)
    Imputer().fit(table[200:]).save(tmp_path / "model")
    assert compute_error(lowdim.load(tmp_path / "model"), table[:200], "rising") < 14


def test_column_whose_last_values_are_missing():
    table = make_series(600)
    filled = Imputer().fit_transform(table.assign(rising=table["rising"][:400]))
    assert (filled["rising"] - table["rising"])[400:].abs().mean() < 11


def test_missing_date_follows_a_meter():
    table = make_series(600).assign(meter=10.5 * np.arange(600))
    filled = Imputer().fit(table[:400]).transform(table[400:].assign(time=pd.NaT))
    assert (filled["time"] - table["time"][400:]).abs().max() <= pd.Timedelta(days=1)


def test_draws_follow_the_trend():
    table = make_series(600)
    draws = Imputer().fit(table[:400]).draws(table[400:].assign(rising=np.nan), 10)
    residuals = np.array([drawn["rising"] for drawn in draws]) - (100 + 1.5 * np.arange(400, 600))
    assert abs(residuals.mean()) < 5
    assert residuals.std() == pytest.approx(10, rel=0.25)


@pytest.mark.parametrize(
    ("name", "start", "stop", "noise", "decimals", "lower", "upper"),
    [
        ("stock", 500, -300, 20, 0, 0, np.inf),
        ("rating", 2, 7, 0.7, 0, 1, 5),
        ("percent_done", 10, 130, 2, 1, 0, 100),
        ("level", 20, 170, 5, 1, 0, 100),
        ("coverage", 0.1, 1.4, 0.03, 3, 0, 1),
    ],
)
def test_bounded_columns_stay_in_their_domain(rng, name, start, stop, noise, decimals, lower, upper):
    cells = (np.linspace(start, stop, 600) + noise * rng.normal(size=600)).round(decimals).clip(lower, upper)
    table = make_series(600).assign(**{name: cells})
    imputer, later = Imputer().fit(table[:330]), table[330:].assign(**{name: np.nan})
    for filled in (imputer.transform(later), *imputer.draws(later, 1)):
        assert filled[name].between(lower, upper).all()
        assert (filled[name] - table[name][330:]).abs().mean() < 2 * noise


@pytest.mark.parametrize(
    "shape", [lambda steps: 10.0 * (steps > 200), lambda steps: 10 * np.tanh(steps / 80)]
)
def test_level_shift_is_not_extrapolated(rng, shape):
    table = make_series(900).assign(level=shape(np.arange(900)) + rng.normal(size=900))
    assert compute_error(Imputer().fit(table[:400]), table[400:], "level") < 1.5


def test_sentinel_in_a_trending_column_or_a_date_is_not_a_time():
    table = make_series(600)
    imputer, later = Imputer().fit(table[:400]), table[400:]
    assert compute_error(imputer, later.assign(falling=-9999.0), "rising") < 14
    filled = imputer.transform(table[:400].assign(time=pd.Timestamp("1900-01-01"), rising=np.nan))
    assert (filled["rising"] - table["rising"][:400]).abs().mean() < 16


def test_each_level_of_a_category_has_its_own_slope(rng, tmp_path):
    days, sites = np.divmod(np.arange(900), 4)
    meter = 1000 + np.array([1, 3, -1, 0])[sites] * days + rng.normal(size=900)
    table = pd.DataFrame(
        {"time": TIME_COLUMNS["date"](days), "site": np.take(list("abcd"), sites), "meter": meter}
    )
    Imputer().fit(table[:600]).save(tmp_path / "model")
    assert compute_error(lowdim.load(tmp_path / "model"), table[600:], "meter") < 5


@pytest.mark.parametrize("name", ["id", "row", "Unnamed: 0", "customer_number"])
def test_row_number_or_identifier_is_not_a_time(name):
    imputer = Imputer().fit(make_series(60, "counter").rename(columns={"time": name}))
    assert name not in [score["name"] for score in imputer.column_scores_]
