"""Anomaly detection on ADBench, against PyOD's autoencoder, an isolation forest and nearest neighbours."""

import warnings

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, timed


def _standardised(scorer):
    def scores(train, test):
        scaler = StandardScaler().fit(train)
        return scorer(scaler.transform(train), scaler.transform(test))

    return scores


def _autoencoder(train, test):
    from pyod.models.auto_encoder import AutoEncoder

    with warnings.catch_warnings(action="ignore"):
        return AutoEncoder(verbose=0).fit(train).decision_function(test)


SCORERS = {
    "lowdim": lambda train, test: -lowdim.AnomalyDetector().fit(train).score_samples(test),
    "PyOD's autoencoder": _standardised(_autoencoder),
    "isolation forest": _standardised(lambda a, b: -IsolationForest(random_state=0).fit(a).score_samples(b)),
    "5th nearest neighbour": _standardised(lambda a, b: NearestNeighbors().fit(a).kneighbors(b)[0][:, -1]),
}


def _adbench(is_clean):
    seconds, areas = dict.fromkeys(SCORERS, 0.0), {name: {} for name in SCORERS}
    for scorer in SCORERS.values():  # imports are not timed
        scorer(*np.random.default_rng(0).normal(size=(2, 100, 3)))
    for file in sorted(datasets.path("adbench").glob("*.npz")):
        X, y = np.load(file)["X"].astype(np.float64), np.load(file)["y"]
        train, test, labels, truth = train_test_split(X, y, test_size=0.4, stratify=y, random_state=0)
        train = (train[labels == 0] if is_clean else train)[:5000]
        for name, scorer in SCORERS.items():
            taken, scores = timed(lambda scorer=scorer, rows=(train, test): scorer(*rows))
            seconds[name] += taken
            areas[name][file.stem.partition("_")[2]] = roc_auc_score(truth, scores)
    results = [
        Result(name, seconds[name], None, f"mean ROC-AUC {np.mean([*found.values()]):.4f}", "PyOD" in name)
        for name, found in areas.items()
    ]
    each = ", ".join(f"{name} {area:.3f}" for name, area in areas["lowdim"].items())
    return f"{len(areas['lowdim'])} sets, fit and scoring", [
        *results,
        Result("lowdim, by set", None, None, each),
    ]


@case("anomalies-contaminated")
def contaminated():
    yield _adbench(is_clean=False)


@case("anomalies-clean")
def clean():
    yield _adbench(is_clean=True)
