"""`best_units` keeps all copies of a row in one half."""

import numpy as np
import pytest

import lowdim


def test_copies_do_not_inflate_the_accuracy_on_random_labels(rng):
    X, y = rng.normal(size=(60, 50)), np.arange(60) % 2
    model = lowdim.PCA(50).fit(X)
    expected = lowdim.best_units(model, X, y)[1]
    actual = lowdim.best_units(model, np.tile(X, (5, 1)), np.tile(y, 5))[1]
    assert (actual.unit, actual.n_tested) == (expected.unit, 5 * expected.n_tested)
    assert actual.balanced_accuracy == pytest.approx(expected.balanced_accuracy)
