"""How often the anomaly detector names exactly the columns in which corrupt values were planted."""

import numpy as np

import lowdim
from benchmarks.harness import Result, case
from benchmarks.tables import SAMPLE_TABLES, load_table

_N_TRIALS = 150
# Each maps a column's values, its standard deviation and a generator to corrupt values.
CORRUPTIONS = {
    "shifted by 5 to 10 standard deviations": lambda values, std, rng: (
        values + std * rng.uniform(5, 10, len(values)) * rng.choice([-1, 1], len(values))
    ),
    "multiplied by 100": lambda values, std, rng: 100 * np.where(values == 0, std, values),
    "shifted by 3 standard deviations": lambda values, std, rng: (
        values + std * rng.choice([-3, 3], len(values))
    ),
}


def count_exact_explanations(detector, train, test, corrupt, n_corrupt):
    """Return the number of flagged rows, and of those whose reasons are exactly the corrupt columns."""
    rng = np.random.default_rng(n_corrupt)
    names = [name for name in train.select_dtypes("number") if train[name].nunique() > 2]
    rows = test[test[names].notna().sum(axis=1) >= n_corrupt].sample(_N_TRIALS, replace=True, random_state=0)
    rows = rows.astype(dict.fromkeys(names, float)).reset_index(drop=True)
    ranks = (
        np.where(rows[names].isna(), 2, rng.random((_N_TRIALS, len(names)))).argsort(axis=1).argsort(axis=1)
    )
    for name, is_corrupt in zip(names, (ranks < n_corrupt).T, strict=True):
        rows.loc[is_corrupt, name] = corrupt(rows[name][is_corrupt].to_numpy(), train[name].std(), rng)
    flagged = np.flatnonzero(detector.predict(rows) == -1)
    if not len(flagged):
        return 0, 0
    named = [{reason.column for reason in reasons} for reasons in detector.explain(rows.iloc[flagged])]
    planted = [{str(names[index]) for index in np.flatnonzero(ranks[row] < n_corrupt)} for row in flagged]
    return len(flagged), sum(actual == expected for actual, expected in zip(named, planted, strict=True))


def measure_explanations(tables):
    fits = {}
    for name, table in tables:
        train = table.sample(frac=0.7, random_state=0)[:5000]
        fits[name] = lowdim.AnomalyDetector().fit(train), train, table.drop(train.index)
    for title, corrupt in CORRUPTIONS.items():
        results = []
        for n_corrupt in (1, 2):
            counts = {name: count_exact_explanations(*fit, corrupt, n_corrupt) for name, fit in fits.items()}
            n_flagged, n_exact = np.sum([*counts.values()], axis=0)
            by_table = ", ".join(
                f"{name} {exact / max(flagged, 1):.0%}" for name, (flagged, exact) in counts.items()
            )
            quality = f"{n_exact / n_flagged:.1%} of {n_flagged} flagged rows exact ({by_table})"
            results.append(Result(f"{n_corrupt} corrupt", None, None, quality))
        yield title, results


case("anomalies-reasons")(lambda: measure_explanations((name, load_table(name)) for name in SAMPLE_TABLES))
