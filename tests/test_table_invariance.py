"""Changes to a table that carry no information leave the results of fit, compare and classify unchanged."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import lowdim
from tests.mixed_tables import TRANSFORMS, make_mixed_table

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")

SEEDS = range(3)
ALL_TRANSFORMS = TRANSFORMS | {
    "identity": lambda train, test: (train, test),
    "repeat_table": lambda train, test: (pd.concat([train] * 10, ignore_index=True), test),
    "repeat_some_rows": lambda train, test: (pd.concat([train, *[train[::10]] * 9], ignore_index=True), test),
}
CHANGES = [name for name in ALL_TRANSFORMS if name != "identity"]
# Uneven copies reweight the rows, and a fit also encodes an added date. The other changes only round.
TOLERANCES = {"duplicate_rows": 0.02, "repeat_some_rows": 0.03, "add_advancing_column": 0.15}


def make_tables(seed, transform):
    return ALL_TRANSFORMS[transform](make_mixed_table(seed, 300), make_mixed_table(seed, 1000, 1))


@cache
def measure_fit(seed, transform):
    train, test = make_tables(seed, transform)
    model = lowdim.fit(train, "pca", 3)
    columns = ["x0", "x2", "x3", "x4"]
    errors = (model.denoise(test)[columns] - test[columns]).std() / test[columns].std()
    return model.summary.kept.variance_explained, errors.mean(), lowdim.fit(train, "pca").n_components


@pytest.mark.parametrize("transform", CHANGES)
@pytest.mark.parametrize("seed", SEEDS)
def test_fit_is_invariant(seed, transform):
    *actual, n_components = measure_fit(seed, transform)
    *expected, expected_n_components = measure_fit(seed, "identity")
    assert actual == pytest.approx(expected, abs=TOLERANCES.get(transform, 0.002))
    assert abs(n_components - expected_n_components) <= (transform in TOLERANCES)


@cache
def measure_comparison(seed, transform):
    train = make_tables(seed, transform)[0]
    comparison = lowdim.compare(train, 3, label="kind", methods=["pca", "kernel-pca", "random-projection"])
    return {trial.method: trial for trial in comparison.model.summary.trials}


@pytest.mark.parametrize("transform", CHANGES)
@pytest.mark.parametrize("seed", SEEDS[:2])
def test_compare_is_invariant(seed, transform):
    actual, expected = measure_comparison(seed, transform), measure_comparison(seed, "identity")
    # Shuffled copies select another 60 held-out rows, whose probe accuracy has a standard error of 0.05.
    tolerance = TOLERANCES.get(transform, 0.002)
    split_tolerance = 0.15 if transform in TOLERANCES else 0.02
    for method in ("pca", "kernel-pca"):
        assert actual[method].variance_explained == pytest.approx(
            expected[method].variance_explained, abs=tolerance if method == "pca" else max(tolerance, 0.03)
        )
        for name in ("probe_accuracy", "neighbours_kept"):
            assert getattr(actual[method], name) == pytest.approx(
                getattr(expected[method], name), abs=split_tolerance
            )


@cache
def measure_classifier(seed, transform):
    train, test = make_mixed_table(seed, 300), make_mixed_table(seed, 1000, 1)
    train, test = ALL_TRANSFORMS[transform](
        train.assign(kind=train["kind"].where(train.index % 3 == 0)), test
    )
    classifier = lowdim.FewLabelClassifier().fit(train, "kind")
    accuracy = np.mean(classifier.predict(test) == test["kind"])
    return accuracy, classifier.accuracy_, np.ptp(classifier.accuracy_interval_)


@pytest.mark.parametrize("transform", CHANGES)
@pytest.mark.parametrize("seed", SEEDS)
def test_classify_is_invariant(seed, transform):
    actual, expected = measure_classifier(seed, transform), measure_classifier(seed, "identity")
    assert actual[0] == pytest.approx(expected[0], abs=0.02)
    assert actual[1] == pytest.approx(expected[1], abs=0.05 if transform == "duplicate_rows" else 0.021)
    assert actual[2] == pytest.approx(expected[2], abs=0.02)
