"""Generated mixed tables, and changes to a table that carry no information."""

import numpy as np
import pandas as pd


def make_mixed_table(seed, n_rows, sample_seed=0):
    """Return independent rows of the distribution that `seed` selects. All columns depend on two factors.

    The columns are `x0` to `x4` in different units, a skewed `amount`, a `count`, a `kind` and a `flag`.
    """
    structure, rng = np.random.default_rng(seed), np.random.default_rng((seed, sample_seed, 1))
    angles = structure.uniform(0, np.pi, 9)
    scores = rng.normal(size=(n_rows, 2)) @ np.array([np.cos(angles), np.sin(angles)])
    scores += 0.3 * rng.normal(size=scores.shape)
    numbers = (scores[:, :5] + structure.uniform(-8, 8, 5)) * 10 ** structure.uniform(-1, 3, 5)
    return (
        pd.DataFrame(numbers.round(4))
        .add_prefix("x")
        .assign(
            amount=np.exp(3 + 0.6 * scores[:, 5]).round(2),
            count=rng.poisson(np.exp(0.7 + 0.5 * scores[:, 6])),
            kind=np.array(["low", "middle", "high"])[np.digitize(scores[:, 7], [-0.5, 0.6])],
            flag=scores[:, 8] > 0.3,
        )
    )


def _duplicate_rows(train, test):
    copies = np.random.default_rng(0).integers(2, 6, len(train))
    return train.loc[train.index.repeat(copies)].sample(frac=1, random_state=0, ignore_index=True), test


def _add_advancing_column(train, test):
    times = pd.date_range("2025-01-01", periods=len(train) + len(test), freq="h")
    return train.assign(time=times[: len(train)]), test.assign(time=times[len(train) :])


def _apply_to_both(change):
    return lambda train, test: (change(train), change(test))


# Each maps a training table and a table of later rows to a changed pair.
TRANSFORMS = {
    "duplicate_rows": _duplicate_rows,
    "rescale_column": _apply_to_both(lambda table: table.assign(x1=table["x1"] * 4096)),
    "add_constant_column": _apply_to_both(lambda table: table.assign(constant=7.5)),
    "add_advancing_column": _add_advancing_column,
    "reorder_columns": _apply_to_both(lambda table: table[table.columns[::-1]]),
}
