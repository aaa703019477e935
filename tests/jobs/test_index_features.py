import numpy as np
import pandas as pd
import pytest

import lowdim


def make_sorted_rows(rng, n_rows):
    """Return rows sorted by class, so that any index predicts the class of the fitted rows."""
    y = np.sort(rng.integers(3, size=n_rows))
    return rng.normal(size=(n_rows, 3)) + 2.5 * np.eye(3)[y], y


@pytest.mark.parametrize("convert", [np.asarray, lambda X: pd.DataFrame(X).add_prefix("x")])
@pytest.mark.parametrize(("start", "max_step"), [(1_700_000_000, 5000), (10_000, 7)])
def test_index_column_does_not_change_predictions_of_later_rows(rng, tmp_path, convert, start, max_step):
    (X, y), (later, _) = make_sorted_rows(rng, 300), make_sorted_rows(rng, 300)
    index = start + np.cumsum(rng.integers(0, max_step, 600))
    with pytest.warns(lowdim.DataWarning, match="as times or counters"):
        lowdim.FewLabelClassifier().fit(convert(np.column_stack([X, index[:300]])), y).save(tmp_path / "m")
    actual = lowdim.load(tmp_path / "m").predict(convert(np.column_stack([later, index[300:]])))
    assert np.mean(actual == lowdim.FewLabelClassifier().fit(convert(X), y).predict(convert(later))) > 0.99


@pytest.mark.parametrize("values", [np.linspace(0, 1, 300), np.arange(18, 78).repeat(5)])
def test_measurement_that_the_table_is_sorted_by_is_used(rng, values):
    X, y = np.column_stack([values, rng.normal(size=(300, 2))]), (values > np.median(values)).astype(int)
    assert lowdim.FewLabelClassifier().fit(X, y).accuracy_ > 0.9


def test_date_that_the_user_names_is_used(rng):
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=200), "x": rng.normal(size=200)})
    assert lowdim.FewLabelClassifier().fit(table, np.arange(200) // 100, columns=["day", "x"]).accuracy_ > 0.9
