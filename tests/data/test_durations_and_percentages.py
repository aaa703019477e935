import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from lowdim.data.cells import durations
from tests.forms import code_matrix, read_back

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")

DURATIONS = {
    "[hh]:mm:ss": {"01:02:03": 3723, "00:00:09": 9, "136:00:00": 489_600},
    "[h]:mm:ss.00": {"1:02:03.50": 3723.5, "-0:00:09.25": -9.25, "10:00:00.00": 36_000},
    "[hh]:mm:ss,000": {"00:01:02,500": 62.5, "00:00:00,001": 0.001, "00:10:00,000": 600},
    "[h]:mm": {"1:02": 3720, "36:00": 129_600, "-0:30": -1800},
    "hh:mm": {"09:30": 34_200, "23:59": 86_340, "00:00": 0},
    "h:mm AM/PM": {"12:05 AM": 300, "12:05 PM": 43_500, "1:00 PM": 46_800},
    "[m]:ss.0": {"3:45.2": 225.2, "75:00.0": 4500, "0:09.9": 9.9},
    "(h:)m:ss": {"59:30": 3570, "1:02:03": 3723, "5:00": 300},
    "d days hh:mm:ss": {"0 days 01:02:03": 3723, "-1 days +23:59:00": -60, "2 days 00:00:00": 172_800},
    "d days": {"1 days": 86_400, "-3 days": -259_200, "0 days": 0},
    "d day, h:mm:ss": {"1 day, 2:00:00": 93_600, "0:00:05": 5, "-2 days, 23:00:00": -90_000},
}


@pytest.mark.parametrize(("duration_format", "examples"), DURATIONS.items())
def test_durations_are_parsed_and_decoded_in_their_format(csv, duration_format, examples):
    text = pa.array([*examples, None, "DNF", ""])
    expected_seconds = [*examples.values(), np.nan, np.nan, np.nan]
    assert durations.infer_duration_format(text) == duration_format
    assert_allclose(durations.parse_durations(text, duration_format), expected_seconds)
    formatted = durations.format_durations(np.array(expected_seconds), duration_format)
    assert formatted.to_pylist() == [*examples, None, None, None]
    path = csv(pd.DataFrame({"took": list(examples), "x": [1.5, 7, 2]}).to_csv(index=False))
    assert list(read_back(path)["took"]) == list(examples)


def test_omitted_seconds_of_a_time_of_day_are_zero():
    text = pa.array(["09:30:15", "10:30", "17:00:01"])
    assert durations.parse_durations(text, durations.infer_duration_format(text))[1] == 37_800


def test_a_time_of_day_stays_within_the_day():
    assert durations.format_durations(np.array([-5, 86_399, 90_000]), "hh:mm").to_pylist() == [
        "00:00",
        "23:59",
        "23:59",
    ]


def test_typed_and_text_durations_give_the_same_codes(csv, tmp_path):
    generator = np.random.default_rng(0)
    seconds = generator.integers(86_400, size=60)
    frame = pd.DataFrame({"took": pd.to_timedelta(seconds, "s"), "x": generator.normal(size=60)})
    times = frame.assign(
        took=[(datetime.datetime.min + datetime.timedelta(0, int(s))).time() for s in seconds]
    )
    forms = [frame, times, csv(frame.to_csv(index=False)), csv(times.to_csv(index=False), "times.csv")]
    expected = code_matrix(lowdim.fit(frame.assign(took=seconds), "pca", 2).encode(frame))
    for fitted_form in forms:
        lowdim.fit(fitted_form, "pca", 2).save(tmp_path / "model.lowdim")
        model = lowdim.load(tmp_path / "model.lowdim")
        for form in forms:
            assert_allclose(code_matrix(model.encode(form)), expected, atol=1e-9)
    assert list(read_back(pa.table(times))["took"]) == list(times["took"])


@pytest.mark.parametrize(
    "values", [["1:10", "1:20", "1:40", "1:80"], ["1 day", "2 days", "3 days", "7 days"]]
)
def test_ratios_and_phrases_stay_categories(values):
    frame = pd.DataFrame({"dose": values * 10, "x": np.arange(40) ** 0.5})
    assert lowdim.fit(frame, "pca", 1).codec.fields[0].role == "category"


def test_percentages_are_fractions_except_in_an_older_model(csv, tmp_path):
    fractions = pd.DataFrame({"rate": [0.123, 0.07, -0.015, 1.0], "x": [1.5, 7, 2, 4]})
    text = fractions.assign(rate=["12.3%", "7 %", "(1.5%)", "1e2%"])
    model = lowdim.fit(csv(text.to_csv(index=False)), "pca", 2)
    model.save(tmp_path / "new.lowdim")
    expected = code_matrix(model.encode(fractions))
    assert_array_equal(code_matrix(lowdim.load(tmp_path / "new.lowdim").encode(text)), expected)

    points = fractions.assign(rate=[12.3, 7, -1.5, 100])
    older_model = lowdim.fit(points, "pca", 2)
    del older_model.codec.form.habits["percent_is_fraction"]
    assert_array_equal(code_matrix(older_model.encode(text)), code_matrix(older_model.encode(points)))
