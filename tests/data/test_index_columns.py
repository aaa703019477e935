import numpy as np
import pandas as pd
import pytest

from lowdim.data.codecs.index_columns import find_index_columns

N_ROWS = 600
DAYS = pd.date_range("2023-06-01", periods=N_ROWS)
INDEX_COLUMNS = {
    "invoice numbers": lambda rng: 50_000 + rng.integers(1, 5, N_ROWS).cumsum(),
    "repeated invoice numbers": lambda rng: 50_000 + (rng.random(N_ROWS) < 0.3).cumsum(),
    "newest first": lambda rng: -np.arange(N_ROWS) + 9000,
    "slightly unordered": lambda rng: np.arange(N_ROWS) + rng.integers(5, size=N_ROWS),
    "with a typo": lambda rng: np.where(np.arange(N_ROWS) == 77, 1e9, np.arange(N_ROWS)),
    "with missing values": lambda rng: np.where(rng.random(N_ROWS) < 0.2, np.nan, np.arange(N_ROWS)),
    "restarting": lambda rng: np.arange(N_ROWS) % 300,
    "shuffled invoice numbers": lambda rng: rng.permutation(rng.integers(1, 4, N_ROWS).cumsum()),
    "odometer": lambda rng: rng.exponential(30, N_ROWS).cumsum(),
    "shuffled Unix seconds": lambda rng: rng.integers(1_700_000_000, 1_703_000_000, N_ROWS),
    "Unix milliseconds": lambda rng: 1.7e12 + rng.lognormal(10, 2, N_ROWS).cumsum(),
    "YYYYMMDD": lambda rng: DAYS.strftime("%Y%m%d").astype(int),
    "years": lambda rng: DAYS.year,
}
MEASUREMENTS = {
    "noise": lambda rng: rng.normal(size=N_ROWS),
    "uniform": lambda rng: rng.random(N_ROWS),
    "sorted normal": lambda rng: np.sort(rng.normal(size=N_ROWS)),
    "sorted skewed": lambda rng: np.sort(rng.lognormal(size=N_ROWS))[::-1],
    "sorted classes": lambda rng: np.arange(N_ROWS) // 200,
    "hour of the day": lambda rng: np.arange(N_ROWS) % 24,
    "random walk": lambda rng: rng.normal(size=N_ROWS).cumsum(),
    "revenue": lambda rng: rng.normal(1e9, 2e8, N_ROWS),
    "weight near 2000": lambda rng: rng.normal(2000, 20, N_ROWS).round(),
    "constant": lambda rng: np.full(N_ROWS, 2024),
    "empty": lambda rng: np.full(N_ROWS, np.nan),
}


@pytest.mark.parametrize("name", INDEX_COLUMNS | MEASUREMENTS)
def test_index_columns_are_distinguished_from_measurements(rng, name):
    values = np.column_stack([(INDEX_COLUMNS | MEASUREMENTS)[name](rng), rng.normal(size=N_ROWS)])
    assert find_index_columns(values, np.zeros(2, bool)).tolist() == [name in INDEX_COLUMNS, False]


def test_counter_in_shuffled_rows_is_found_by_its_date(rng):
    values = rng.permutation(np.column_stack([86_400.0 * np.arange(N_ROWS), 3 * np.arange(N_ROWS)]))
    assert find_index_columns(values, np.array([True, False])).all()
