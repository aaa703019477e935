"""Filling missing cells."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import KNNImputer

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, watched

# Counting from 0, in the order of horse-colic.names.
_HORSE_CATEGORIES = [0, 1, *range(6, 15), 16, 17, 20, *range(22, 28)]


def _headerless(name):
    return pd.read_csv(datasets.path(f"tables/{name}"), header=None, na_values="?", skipinitialspace=True)


def _small_tables():
    def read(name):
        return pd.read_csv(datasets.path(f"tables/{name}"))

    horses = _headerless("horse-colic.csv")
    yield "horse-colic", horses.astype(dict.fromkeys(_HORSE_CATEGORIES, "category")).drop(columns=2)
    yield "auto_imports", _headerless("auto_imports.csv")
    yield "crx", _headerless("crx.data")
    yield "penguins", read("penguins.csv")
    yield "penguins_raw", read("penguins_raw.csv").drop(columns=["Individual ID", "Date Egg", "Comments"])
    yield "titanic", read("titanic.csv").drop(columns=["name", "ticket", "cabin"])


def _numbers(table):
    return table.select_dtypes("number").columns


def _with_gaps(table, seed):
    return table.mask(np.random.default_rng(seed).random(table.shape) < 0.2)


def _figures(filled, given, truth):
    """On the hidden cells: the mean accuracy of the categories, and the mean error of the numbers."""
    accuracies, errors = [], []
    for name, column in truth.items():
        hidden = given[name].isna() & column.notna()
        if name in _numbers(truth):
            errors.append(np.sqrt(((filled[name] - column)[hidden] ** 2).mean()) / column.std())
        else:
            accuracies.append((filled[name].astype(object) == column.astype(object))[hidden].mean())
    return np.mean(accuracies), np.mean(errors)


def _quality(figures):
    return "category accuracy {:.4f}, RMSE / sd {:.4f}".format(*figures)


def _by_lowdim(train, test):
    with warnings.catch_warnings(action="ignore", category=lowdim.DataWarning):
        return lowdim.Imputer().fit(train).transform(test)


def _by_mean_and_mode(train, test):
    return test.fillna(train.mode().iloc[0].to_dict() | train[_numbers(train)].mean().to_dict())


def _by_boosting(train, test):
    kinds = {
        name: pd.CategoricalDtype(train[name].dropna().unique())
        for name in train.columns.difference(_numbers(train))
    }
    train, test = (part.astype(kinds).rename(columns=str) for part in (train, test))
    filled = test.copy()
    for name in train:
        # Without a penalty, the Newton steps for a rare class diverge. The stratified hold-out of early
        # stopping needs two rows of each class.
        if name in _numbers(train):
            model, known = HistGradientBoostingRegressor(random_state=0), train[name].notna()
        else:
            model = HistGradientBoostingClassifier(l2_regularization=1, random_state=0)
            known = train[name].isin(train[name].value_counts().loc[lambda counts: counts > 1].index)
        model.fit(train[known].drop(columns=name), train.loc[known, name])
        gaps = test[name].isna()
        filled.loc[gaps, name] = model.predict(test[gaps].drop(columns=name))
    return filled.rename(columns=int)


def _by_neighbours(train, test):
    """On standardised numbers and one-hot categories. Only for `test` equal to `train`."""
    numbers, filled, parts = _numbers(train), test.copy(), {}
    mean, deviation = train[numbers].mean(), train[numbers].std()
    for name, column in train.items():
        if name in numbers:
            parts[name] = ((column - mean[name]) / deviation[name]).to_frame()
        else:
            parts[name] = pd.get_dummies(column.astype(object), dtype=float).mask(column.isna(), axis=0)
    guesses = KNNImputer().fit_transform(np.hstack(list(parts.values())))
    ends = np.cumsum([part.shape[1] for part in parts.values()])
    for (name, part), guess in zip(parts.items(), np.hsplit(guesses, ends[:-1]), strict=True):
        is_number = name in numbers
        filled[name] = (
            guess[:, 0] * deviation[name] + mean[name] if is_number else part.columns[guess.argmax(axis=1)]
        )
    return filled


@case("impute-adult")
def adult():
    truths = [_headerless(f"adult-{part}.csv").iloc[:, :-1] for part in ("train", "test")]
    train, test = (_with_gaps(truth, seed) for seed, truth in enumerate(truths))
    fillers = {
        "lowdim": _by_lowdim,
        "gradient boosting per column": _by_boosting,
        "mean and mode": _by_mean_and_mode,
    }
    _by_lowdim(train[:2000], test[:10])  # loads torch
    results = []
    for name, fill in fillers.items():
        seconds, megabytes, filled = watched(partial(fill, train, test), interval=0.1)
        quality = _quality(_figures(filled, test, truths[1]))
        results.append(Result(name, seconds, megabytes, quality, fill is _by_boosting))
    yield "adult, 20% of cells hidden in both files", results


@case("impute-tables")
def tables():
    fillers = {"lowdim": _by_lowdim, "KNNImputer": _by_neighbours, "mean and mode": _by_mean_and_mode}
    for title, truth in _small_tables():
        results = []
        for name, fill in fillers.items():
            runs = []
            for seed in range(5):
                given = _with_gaps(truth, seed)
                seconds, _, filled = watched(partial(fill, given, given), interval=0.1)
                runs.append([seconds, *_figures(filled, given, truth)])
            seconds, *figures = np.mean(runs, axis=0)
            results.append(Result(name, seconds, None, _quality(figures)))
        yield f"{title}, 20% of cells hidden, mean of 5 masks", results
