"""AnomalyDetector and Imputer on later rows of tables with year, month and day columns, or with trends."""

import numpy as np
import pandas as pd
import pytest

import lowdim
from lowdim import AnomalyDetector, Imputer
from lowdim.data.codecs.calendar_columns import extract_calendar_part, parse_calendar_part

CALENDAR_COLUMNS = {
    "year": lambda times: times.year,
    "OrderMonth": lambda times: times.month,
    "month_name": lambda times: times.month_name(),
    "quarter": lambda times: times.quarter,
    "week": lambda times: times.isocalendar().week.to_numpy(int),
    "day_of_year": lambda times: times.day_of_year,
    "period": lambda times: times.strftime("%Y-%m"),
    "year_month": lambda times: 100 * times.year + times.month,
    "snapshot_date": lambda times: 10_000 * times.year + 100 * times.month + 1,
}


def make_month(start, seed, row_count=400):
    """Return random times within 28 days of `start`, and three correlated measurements."""
    generator = np.random.default_rng(seed)
    times = pd.Timestamp(start) + pd.to_timedelta(generator.integers(0, 28 * 86_400, row_count), "s")
    values = generator.normal(size=(row_count, 1)) + 0.3 * generator.normal(size=(row_count, 3))
    return times, pd.DataFrame(50 + 10 * values, columns=["a", "b", "c"])


def compute_flagged_fraction(detector, table):
    return (detector.predict(table) == -1).mean()


@pytest.mark.parametrize("name", CALENDAR_COLUMNS)
def test_later_calendar_value_is_no_anomaly(name):
    training, later = (
        table.assign(**{name: CALENDAR_COLUMNS[name](times)})
        for times, table in (make_month("2023-12-01", 0), make_month("2024-01-01", 1))
    )
    detector = AnomalyDetector().fit(training)
    assert compute_flagged_fraction(detector, later) < 0.03
    assert compute_flagged_fraction(detector, later.assign(a=later.a + 60)) > 0.95


@pytest.mark.parametrize(
    ("name", "fitted", "new"), [("month", 7, 13), ("year", 2024, 1970), ("visits_per_month", 7, 8)]
)
def test_invalid_calendar_value_and_changed_constant_are_flagged(name, fitted, new):
    _, table = make_month("2024-07-01", 0)
    detector, changed = AnomalyDetector().fit(table.assign(**{name: fitted})), table.assign(**{name: new})
    assert compute_flagged_fraction(detector, changed) == 1
    assert detector.explain(changed[:1])[0][0] == (name, new, fitted)


@pytest.mark.parametrize("name", ["holiday", "weekday", "day_of_week", "monthly_fee", "hours_per_week"])
def test_other_names_are_no_calendar_parts(name):
    assert parse_calendar_part(name) is None


def test_calendar_parts_equal_those_of_pandas():
    times = pd.date_range("1965-01-01", "2030-01-01", freq="29h")
    seconds = (times - pd.Timestamp(0)).total_seconds().to_numpy()
    for part in ("year", "quarter", "month", "day", "dayofyear"):
        np.testing.assert_array_equal(
            extract_calendar_part(seconds, part), getattr(times, part.replace("ofyear", "_of_year"))
        )
    np.testing.assert_array_equal(
        extract_calendar_part(seconds, "week"), times.isocalendar().week.to_numpy(int)
    )


@pytest.mark.parametrize("slope", [0.3, -0.3])
def test_measurement_may_continue_or_stop_its_trend(slope, tmp_path):
    days = np.arange(2400) / 3
    table = make_month("2022-01-01", 0, len(days))[1]
    noise = np.random.default_rng(1).normal(0, 2, len(days))
    table = table.assign(
        date=pd.date_range("2022-01-01", periods=len(days), freq="8h"), level=500 + slope * days + noise
    )
    table["level"] += 8 * np.sin(days / 9)
    AnomalyDetector().fit(table[:1500]).save(tmp_path / "detector.lowdim")
    detector, later = lowdim.load(tmp_path / "detector.lowdim"), table[1500:]
    assert compute_flagged_fraction(detector, later) < 0.03
    stopped = later.assign(level=later.level - slope * (days[1500:] - 480))
    assert compute_flagged_fraction(detector, stopped) < 0.03
    corrupt = later[-1:].assign(level=later.level.iloc[-1] + 1000 * slope)
    reason = detector.explain(corrupt)[0][0]
    assert detector.predict(corrupt) == -1
    assert reason.column == "level"
    assert (reason.expected - table.level[1499]) * slope > 0


@pytest.mark.parametrize("kind", ["time", "serial_number"])
def test_copies_that_differ_in_an_unordered_key_keep_the_false_alarm_rate(kind):
    times, new = make_month("2024-01-01", 1, 900)
    keys = times if kind == "time" else np.random.default_rng(0).integers(100_000, 999_999, 900)
    training = pd.concat([make_month("2024-01-01", 0, 300)[1].assign(d=np.cos(np.arange(300)))] * 3)
    detector = AnomalyDetector().fit(training.assign(k=keys))
    assert compute_flagged_fraction(detector, new.assign(d=np.cos(np.arange(900) + 0.5), k=keys)) < 0.03


@pytest.mark.parametrize("kind", ["running_total", "batch"])
def test_irregular_counter_is_an_index(kind):
    steps = np.random.default_rng(0).lognormal(0, 1.5, 600)
    counter = np.cumsum(steps) if kind == "running_total" else np.arange(600) // 40
    table = make_month("2024-01-01", 0, 600)[1].assign(k=counter)
    detector = AnomalyDetector().fit(table[:200])
    assert compute_flagged_fraction(detector, table[200:]) < 0.03
    assert compute_flagged_fraction(detector, table[200:].assign(k=-1e6)) == 1


def test_day_of_month_is_not_compared_with_the_previous_month():
    def make_panel(seed, direction):
        days = np.tile(np.repeat(np.arange(1, 31), 5), 3)
        table = make_month("2024-01-01", seed, len(days))[1]
        return table.assign(day=days, temperature=direction * (days - 15.5) + table.a / 5)

    assert compute_flagged_fraction(AnomalyDetector().fit(make_panel(0, 1)), make_panel(1, -1)) < 0.03


@pytest.mark.parametrize("utc_offset_hours", [0, -5])
def test_imputer_computes_date_parts_from_the_date(utc_offset_hours, tmp_path):
    def make_table(start, seed):
        times, table = make_month(start, seed)
        utc_times = times - pd.Timedelta(hours=utc_offset_hours)
        return table.assign(
            time=utc_times, year=times.year, month=times.month, day=times.day, hour=times.hour
        )

    Imputer().fit(make_table("2023-12-01", 0)).save(tmp_path / "imputer.lowdim")
    imputer, later = lowdim.load(tmp_path / "imputer.lowdim"), make_table("2024-03-01", 1)
    parts = ["year", "month", "day"]
    filled = imputer.transform(later.assign(**dict.fromkeys(parts, np.nan)))
    np.testing.assert_array_equal(filled[parts], later[parts])


def test_imputer_follows_a_trend_in_unordered_periods():
    generator = np.random.default_rng(0)
    years = generator.integers(2000, 2025, 800)
    table = pd.DataFrame({"year": years, "price": 10 * (years - 1990) + generator.normal(0, 5, 800)})
    later = table[years >= 2018]
    filled = Imputer().fit(table[years < 2018]).transform(later.assign(price=np.nan))
    assert (filled.price - later.price).abs().mean() < 8
