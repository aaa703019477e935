"""What holds for the detector, the imputer and the classifier on any table, however awkward."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import lowdim
from lowdim import AnomalyDetector, FewLabelClassifier, Imputer

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")
seeds = pytest.mark.parametrize("seed", range(12))


def drawn(seed):
    """Rows of two classes, the same rows in other units, and the classes. Odd seeds give a frame."""
    rng = np.random.default_rng(seed)
    n_rows, n_columns = (10, 41, 130)[seed % 3], rng.choice([1, 3, 8, 50])
    classes = np.arange(n_rows) % 2
    X = rng.normal(size=(n_rows, n_columns)) + 8 * classes[:, None]
    X[2:, 1:][rng.random((n_rows - 2, n_columns - 1)) < 0.15] = np.nan
    nearly_empty = np.where(np.arange(n_rows) < 2, X[:, 0], np.nan)
    X = np.column_stack([X, X[:, -1], np.full(n_rows, 2.7), nearly_empty])
    X = X.astype(np.float32 if seed % 4 < 2 else np.float64)
    # Powers of two change no digit. These reach from 1e-20 to 1e20.
    scaled = X * X.dtype.type(2.0 ** rng.choice([-66, 66]))
    if seed % 2 == 0:
        return X, scaled, classes
    others = {
        "key": [f"K{number:04}" for number in range(n_rows)],
        "remark": [f"row {number} of a table" if number % 4 else None for number in range(n_rows)],
        "day": pd.to_datetime(np.where(rng.random(n_rows) < 0.2, np.nan, 19_000 + 40 * classes), unit="D"),
        "kind": np.where(rng.random(n_rows) < 0.2, None, np.array(["low", "high"])[classes]),
        "country": "Peru",
        "blank": None,
    }
    return *(pd.DataFrame(each).add_prefix("x").assign(**others) for each in (X, scaled)), classes


def reloaded(job, folder):
    job.save(folder / "job.lowdim")
    return lowdim.load(folder / "job.lowdim")


def assert_cells_are_written_back(job, X, folder):
    if isinstance(X, pd.DataFrame):
        job.write(X, folder / "out.parquet")
        X.to_parquet(folder / "in.parquet")
        given, written = (pd.read_parquet(folder / f"{name}.parquet") for name in ("in", "out"))
        assert_frame_equal(written[given.columns], given, check_exact=True)


@seeds
def test_the_detector(seed, tmp_path):
    X, scaled, _ = drawn(seed)
    detector = AnomalyDetector().fit(scaled)
    scores = detector.score_samples(scaled)
    assert np.isfinite(scores).all()
    assert_allclose(AnomalyDetector().fit(X).score_samples(X), scores, atol=1e-3)
    assert_allclose(detector.score_samples(scaled[3:4]), scores[3], atol=1e-5)
    assert_array_equal(reloaded(detector, tmp_path).score_samples(scaled), scores)
    assert all(detector.explain(scaled))
    assert_cells_are_written_back(detector, scaled, tmp_path)

    wrong = scaled[3:4].copy()
    getattr(wrong, "iloc", wrong)[0, 0] = 1000 * np.asarray(scaled)[1, 0]
    assert detector.predict(wrong) == -1
    assert detector.explain(wrong)[0][0].column in (0, "x0")


@seeds
def test_the_imputer(seed, tmp_path):
    X, scaled, _ = drawn(seed)
    imputer, given = Imputer().fit(scaled), pd.DataFrame(scaled).copy()
    filled, numbers = pd.DataFrame(imputer.transform(scaled)), given.select_dtypes("number").columns
    for result in (filled, pd.DataFrame(imputer.draws(scaled, 1)[0])):
        assert_frame_equal(result.mask(given.isna()).fillna(given), given, check_exact=True)
        assert set(result.columns[result.isna().any()]) <= {"remark", "blank"}
        assert_array_equal(result[numbers].min(), given[numbers].min())
        assert_array_equal(result[numbers].max(), given[numbers].max())
    assert_frame_equal(pd.DataFrame(scaled), given)
    assert_frame_equal(pd.DataFrame(reloaded(imputer, tmp_path).transform(scaled)), filled, check_exact=True)

    unit = float(given.iloc[0, 0]) / np.asarray(X)[0, 0]
    plain = pd.DataFrame(Imputer().fit_transform(X))[numbers]
    assert_allclose(filled[numbers].astype(float) / unit, plain, atol=0.02)
    alone = pd.DataFrame(imputer.transform(scaled[3:4]))[numbers]
    assert_allclose(alone.astype(float) / unit, plain[3:4], atol=0.02)


@seeds
def test_the_classifier(seed, tmp_path):
    X, scaled, classes = drawn(seed)
    few = np.where(np.arange(len(classes)) < 8, classes, -1)
    classifier = FewLabelClassifier().fit(scaled, few)
    chances = classifier.predict_proba(scaled)
    assert_allclose(chances.sum(axis=1), 1)
    assert_array_equal(chances.argmax(axis=1), classes)
    assert_allclose(FewLabelClassifier().fit(X, few).predict_proba(X), chances, atol=0.01)
    assert_allclose(classifier.predict_proba(scaled[3:4])[0], chances[3], atol=1e-4)
    assert_array_equal(reloaded(classifier, tmp_path).predict_proba(scaled), chances)
    assert_cells_are_written_back(classifier, scaled, tmp_path)


@pytest.mark.parametrize("kind", [AnomalyDetector, Imputer, FewLabelClassifier])
def test_a_csv_keeps_the_text_of_its_cells(kind, tmp_path):
    lines = ["zip,price,large,day,remark,kind"] + [
        f'{n % 7:05},{n / 2 - 3:.2f},{10**20 + n**9 + 1},{n + 1:02}/03/2024,"a ""{n}"", b",{"ab"[n % 2]}'
        for n in range(20)
    ]
    (given := tmp_path / "in.csv").write_text("\n".join(lines) + "\n")
    kind().fit(given, "kind").write(given, tmp_path / "out.csv")
    written = (tmp_path / "out.csv").read_text().splitlines()
    assert [f"{new},"[: len(old) + 1] for old, new in zip(lines, written, strict=True)] == [
        f"{old}," for old in lines
    ]
    assert "'" not in "".join(written)  # a negative number is no formula
