import numpy as np
import pandas as pd
import pytest

import lowdim
from lowdim import mutual_information, total_correlation


@pytest.mark.parametrize("correlation", [0, 0.3, -0.9, 0.9999])
def test_a_gaussian_pair_under_any_monotone_change(rng, correlation):
    x, y = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 5000).T
    exact = -np.log(1 - correlation**2) / 2
    assert mutual_information(x, y) == pytest.approx(exact, abs=0.04)
    assert mutual_information(np.exp(3 * x), 1e-9 * y**3) == pytest.approx(exact, abs=0.04)


@pytest.mark.parametrize("n_columns", [3, 12])
def test_gaussian_columns(rng, n_columns):
    mixing = rng.normal(size=(n_columns, n_columns))
    covariance = mixing.T @ mixing
    exact = (np.log(covariance.diagonal()).sum() - np.linalg.slogdet(covariance)[1]) / 2
    assert total_correlation(rng.normal(size=(5000, n_columns)) @ mixing) == pytest.approx(exact, rel=0.03)
    assert total_correlation(rng.laplace(size=(5000, n_columns))) < 0.01 * n_columns + 0.02


@pytest.mark.parametrize("n_pairs", [1, 6])
def test_uncorrelated_mixtures(rng, n_pairs):
    """A uniform square turned by 45 degrees has two triangular margins, and 1 - log 2 nats."""
    mixing = np.kron(np.eye(n_pairs), [[1, 1], [1, -1]])
    X = rng.uniform(size=(10_000, 2 * n_pairs)) @ mixing
    assert total_correlation(X) == pytest.approx(n_pairs * (1 - np.log(2)), rel=0.12)


def test_dependence_that_no_linear_map_removes(rng):
    """y is uniform, and given x it is uniform on a tenth of its range."""
    x = rng.uniform(size=10_000)
    y = (3 * x + rng.uniform(0, 0.1, 10_000)) % 1
    assert mutual_information(x, y) == pytest.approx(np.log(10), rel=0.08)


def test_labels_and_groups_of_columns(rng):
    labels = rng.integers(4, size=5000)
    assert mutual_information(labels, labels % 2) == pytest.approx(np.log(2), abs=0.04)
    X = rng.normal(size=(5000, 3))
    assert mutual_information(X, X.sum(axis=1) + rng.normal(size=5000)) == pytest.approx(np.log(2), abs=0.05)


def test_the_matrix_of_pairs_skips_gaps_and_constants(rng):
    x, noise = rng.normal(size=(2, 3000))
    frame = pd.DataFrame({"x": x, "y": np.where(np.arange(3000) % 9, x + noise, np.nan), "flat": 1.0})
    half = np.log(2) / 2
    expected = [[np.nan, half, 0], [half, np.nan, 0], [0, 0, np.nan]]
    np.testing.assert_allclose(mutual_information(frame), expected, atol=0.04)
    assert mutual_information(frame.x, frame.y) == pytest.approx(half, abs=0.04)


def test_a_determined_column_gives_infinity(rng):
    X = rng.normal(size=(500, 2))
    assert mutual_information(X[:, 0], np.exp(X[:, 0])) == np.inf
    assert total_correlation(np.column_stack([X, X.sum(axis=1)])) == np.inf


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [(range(9), range(8), "pair up"), ([1, 2], [2, 1], "needs over 5 rows"), ([1, np.inf], [1, 2], "row 1")],
)
def test_bad_input(x, y, message):
    with pytest.raises(lowdim.InputError, match=message):
        mutual_information(list(x), list(y))


def test_what_a_group_holds_within_itself_hides_nothing(rng):
    a, b, c = rng.normal(size=(3, 3000))
    for group in ([a, a**2 + 0.05 * b], [a, a]):
        assert mutual_information(np.column_stack(group), a + c) == pytest.approx(np.log(2) / 2, abs=0.05)


def test_groups_of_labels(rng):
    bits, labels = rng.random((3000, 2)) < 0.5, rng.integers(4, size=3000)
    assert mutual_information(bits, bits[:, 0] ^ bits[:, 1]) == pytest.approx(np.log(2), abs=0.01)
    within_label = labels + rng.random(3000)
    assert mutual_information(np.eye(4)[labels], within_label) == pytest.approx(np.log(4), abs=0.02)
    assert mutual_information(bits, labels) < 0.03


def test_one_wild_row_is_no_dependence(rng):
    X = rng.normal(size=(3000, 3))
    X[5] = 1e9
    assert total_correlation(X) < 0.05
