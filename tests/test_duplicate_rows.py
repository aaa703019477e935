"""Every internal validation split keeps the copies of a row together."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lowdim
from lowdim.core import splitting
from lowdim.core.rows import Rows
from lowdim.neural.training.sizing import validation_split


@pytest.mark.parametrize("max_marked_rows", [10, 10**6])
def test_validation_rows_are_distinct_and_absent_from_training(rng, monkeypatch, max_marked_rows):
    monkeypatch.setattr(splitting, "MOST_MARKED_ROWS", max_marked_rows)
    X = rng.permutation(rng.normal(size=(20_000, 12)).repeat(3, axis=0))
    training, held_out = splitting.split_validation_rows(Rows.of(X), lambda _: 30, seed=0)
    values = held_out.matrix()[:, 0]
    assert len(np.unique(values)) == len(values) >= 9
    assert not np.isin(values, training.matrix()[:, 0]).any()


def test_copies_do_not_change_the_validation_rows(rng):
    X = rng.normal(size=(300, 6))
    actual, expected = (validation_split(Rows.of(rows), 6, 0)[1].matrix() for rows in (np.tile(X, (7, 1)), X))
    assert_array_equal(actual, expected)


def test_a_fit_hashes_its_rows_once(rng, monkeypatch):
    shapes, find_groups = [], splitting.find_duplicate_groups
    monkeypatch.setattr(
        splitting, "find_duplicate_groups", lambda rows: shapes.append(rows.shape) or find_groups(rows)
    )
    lowdim.fit(
        rng.normal(size=(3000, 3)) @ rng.normal(size=(3, 10)) + rng.normal(size=(3000, 10)), max_epochs=1
    )
    assert shapes == [(3000, 10)]


@pytest.mark.parametrize("n_copies", [2, 10])
def test_automatic_pca_size_ignores_copies(rng, n_copies):
    X = rng.normal(size=(40, 3)) @ rng.normal(size=(3, 100)) + rng.normal(size=(40, 100))
    assert lowdim.PCA("auto").fit(X.repeat(n_copies, axis=0)).n_components_ == 3


def test_autoencoder_does_not_mistake_memorized_noise_for_a_gain(rng):
    X = np.tile(rng.normal(size=(60, 10)), (8, 1))
    assert not lowdim.Autoencoder(2, max_epochs=100).fit(X).uses_network_


def test_masked_text_loss_is_not_measured_on_copies(rng):
    words = [f"{first}{second}{third}" for first in "bdgk" for second in "aeiou" for third in "lmnr"]
    documents = [" ".join(rng.choice(words, 12)) for _ in range(40)] * 8
    model = lowdim.fit(documents, "masked-autoencoder", 16, vocabulary_size=600, max_epochs=30)
    assert model.summary.n_held_out == 8 * 8
    assert model.summary.kept.masked_loss > model.summary.kept.unigram_loss - 0.3


def test_fine_tuning_accuracy_is_not_measured_on_copies(rng):
    X, y = np.tile(rng.normal(size=(200, 20)), (5, 1)), np.tile(rng.integers(2, size=200), 5)
    classifier = lowdim.FewLabelClassifier(lowdim.PCA(20), method="fine-tune", max_time=1).fit(X, y)
    assert classifier.accuracy_interval_[0] < 0.55
    assert np.ptp(classifier.accuracy_interval_) > 0.25  # that of 40 held-out labels, not of 200


def test_a_copy_shares_its_label_with_unlabeled_copies(rng):
    X = rng.normal(size=(100, 2))
    y = (X[:, 0] > 0).astype(int)
    actual = lowdim.FewLabelClassifier().fit(np.vstack([X, X]), np.append(np.full(100, -1), y))
    assert actual.accuracy_ == lowdim.FewLabelClassifier().fit(X, y).accuracy_
