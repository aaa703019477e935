import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lowdim.solvers.smallest import smallest, smallest_products


@pytest.mark.parametrize("n_values", [50, 10**6])
@pytest.mark.parametrize(("width", "count"), [(1, 1), (31, 31), (64, 3), (1001, 16)])
def test_it_equals_a_sort(rng, width, count, n_values):
    values = (rng.integers(-2, n_values, size=(9, width)) * rng.choice([-1, 1], (9, 1))).astype(np.float32)
    values[0, 0], values[1, -1] = np.inf, -np.inf
    columns = smallest(values, count)
    assert_array_equal(np.take_along_axis(values, columns, axis=1), np.sort(values)[:, :count])
    assert np.diff(np.sort(columns)).all()


def test_a_row_passes_over_its_own_column(rng):
    queries, stored = rng.normal(size=(70, 5)).astype("f4"), rng.normal(size=(5, 20_000)).astype("f4")
    order = (queries @ stored).argpartition(range(5))[:, :5]
    own = np.where(np.arange(70) % 2, order[:, 0], -1)
    expected = np.where(own[:, None] < 0, order[:, :4], order[:, 1:])
    assert_array_equal(smallest_products(queries, stored, 4, own), expected)
