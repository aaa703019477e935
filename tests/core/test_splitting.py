import numpy as np
import pytest
from scipy import sparse

from lowdim.core import splitting
from lowdim.core.rows import Rows, sample_indices
from lowdim.core.splitting import (
    assign_folds,
    find_distinct_indices,
    find_duplicate_groups,
    select_held_out_indices,
)


def sample_held_out_indices(rows, n_rows, seed):
    return select_held_out_indices(rows, lambda indices: sample_indices(len(indices), n_rows, seed), seed)[0]


def make_copies(rng, n_columns, n_distinct=300):
    """Return shuffled rows with 1 to 5 copies each, and the index of each row's original."""
    distinct = rng.normal(size=(n_distinct, n_columns)).round(2)
    distinct[rng.random(distinct.shape) < 0.05] = np.nan
    originals = rng.permutation(np.repeat(np.arange(n_distinct), rng.integers(1, 6, n_distinct)))
    return distinct[originals], originals


@pytest.mark.parametrize("n_columns", [5, 200])
@pytest.mark.parametrize("convert", [np.asarray, np.float32, sparse.csr_array])
def test_groups_are_the_copies_of_each_row(rng, n_columns, convert):
    X, originals = make_copies(rng, n_columns)
    first_indices = np.unique(originals, return_index=True)[1]
    np.testing.assert_array_equal(find_duplicate_groups(convert(X)), first_indices[originals])


def test_wide_rows_that_differ_in_one_column_are_distinct(rng):
    X = np.zeros((50, 500))
    X[:, 0] = rng.normal(size=50)
    assert len(find_distinct_indices(X)) == 50


@pytest.mark.parametrize("n_copies", [1, 3])
def test_ties_in_a_discrete_table_are_independent_samples(rng, n_copies):
    X = np.tile(rng.integers(4, size=(2000, 4)), (n_copies, 1))
    assert 1950 <= len(find_distinct_indices(X)) <= 2000


@pytest.mark.parametrize("max_marked_rows", [10, 10**6])
def test_no_held_out_row_has_a_copy_among_the_training_rows(rng, monkeypatch, max_marked_rows):
    monkeypatch.setattr(splitting, "MOST_MARKED_ROWS", max_marked_rows)
    X, originals = make_copies(rng, 5, n_distinct=30_000)
    held_out = sample_held_out_indices(Rows.of(X), 60, seed=0)
    if len(X) > max_marked_rows:  # one pass replaces sampled rows with copies of the others
        assert 55 <= len(held_out) <= 65
    else:
        assert len(np.unique(originals[held_out])) == 60
    assert not np.isin(originals[held_out], np.delete(originals, held_out)).any()


def test_distinct_rows_are_held_out_uniformly(rng):
    rows = Rows.of(rng.normal(size=(500, 3)))
    np.testing.assert_array_equal(sample_held_out_indices(rows, 50, seed=1), rows.sample_ids(50, 1))


def test_copies_share_a_fold(rng):
    X, originals = make_copies(rng, 5)
    folds = assign_folds(find_duplicate_groups(X), 5, rng)
    assert len(set(zip(originals, folds, strict=True))) == 300
    assert set(folds) == set(range(5))


def test_ties_among_noisy_binary_patterns_are_independent_samples(rng):
    X = rng.integers(2, size=(3, 24))[rng.integers(3, size=1500)] ^ (rng.random((1500, 24)) < 0.02)
    assert len(find_distinct_indices(X)) > 1480


def test_copies_of_wide_binary_rows_are_found(rng):
    X = rng.integers(2, size=(300, 60))
    assert len(find_distinct_indices(X.repeat(rng.integers(1, 5, 300), axis=0))) == 300


@pytest.mark.parametrize(("n_distinct", "n_copied"), [(20, 20), (50, 10)])
def test_frequent_copies_in_a_small_table_of_measurements_are_found(rng, n_distinct, n_copied):
    X = rng.normal(size=(n_distinct, 5))
    assert len(find_distinct_indices(np.vstack([X, *[X[:n_copied]] * 9]))) == n_distinct


def test_rows_that_agree_in_the_key_columns_are_compared_in_full(rng):
    X = np.column_stack([rng.normal(size=(1500, 20)), np.zeros(1500)])
    changed = X[:100].copy()
    changed[:, -1] = 1
    groups = find_duplicate_groups(np.vstack([X, changed, X[:100]]))
    np.testing.assert_array_equal(groups, [*range(1600), *range(100)])


def test_many_copies_of_some_rows_are_copies_and_one_frequent_row_is_a_state(rng):
    X = rng.normal(size=(300, 3))
    assert len(find_distinct_indices(np.vstack([X, np.tile(X[:30], (19, 1))]))) == 300
    assert len(find_distinct_indices(np.vstack([X, np.zeros((100, 3))]))) == 400


def test_rows_with_swapped_values_one_rounding_step_apart_are_distinct():
    first, second = 0.3, 1.7
    X = np.array([[first, np.nextafter(second, 0)], [second, np.nextafter(first, 0)]])
    assert len(set(splitting.hash_rows(X))) == 2
