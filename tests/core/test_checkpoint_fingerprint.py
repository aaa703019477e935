from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

import lowdim
from lowdim.core import fingerprint
from lowdim.core.layout import Layout
from lowdim.core.rows import Rows
from lowdim.core.workers import Workers
from tests.core.test_checkpoints import VAE, Killed, X, fit_in, killed, steps  # noqa: F401

FRAME = pd.DataFrame(X).add_prefix("x")


def change_one_value(values):
    changed = values.copy()
    changed[301, 2] += 1e-3
    return changed


@pytest.mark.parametrize("estimator", [VAE, lowdim.DictionaryLearning(8, max_epochs=30)], ids=repr)
@pytest.mark.parametrize(
    "changed",
    [
        pd.DataFrame(change_one_value(X), columns=FRAME.columns),
        FRAME.iloc[:, ::-1],
        FRAME.iloc[[1, 0, *range(2, len(X))]],
        FRAME.add_suffix("_renamed"),
        FRAME[:-1],
    ],
    ids=["value", "column order", "row order", "names", "row count"],
)
def test_changed_data_restarts_the_fit(estimator, changed, steps, tmp_path):  # noqa: F811
    killed(tmp_path, steps, estimator, FRAME)
    with pytest.warns(lowdim.DataWarning, match="of other data"):
        fitted = fit_in(tmp_path, estimator, changed)
    assert_array_equal(fitted.transform(changed), clone(estimator).fit(changed).transform(changed))


def test_a_file_resumes_only_while_it_is_unchanged(steps, tmp_path):  # noqa: F811
    for values, message in ((X, "Resumed from step"), (change_one_value(X), "of other data")):
        np.save(path := tmp_path / "x.npy", X)
        killed(tmp_path / "checkpoints", steps, VAE, lowdim.scan(path))
        np.save(path, values)
        with pytest.warns(lowdim.DataWarning, match=message):
            fit_in(tmp_path / "checkpoints", VAE, lowdim.scan(path))


def test_the_checksum_covers_schema_weights_and_sparse_content():
    rows = Rows.of(X)
    variants = [
        rows,
        replace(rows, weights=np.ones(len(X))),
        replace(rows, weights=np.arange(len(X))),
        replace(rows, layout=Layout(image_shape=(1, X.shape[1]))),
        Rows.of(X.view(f"i{X.itemsize}")),
        Rows.of(sparse.csr_array(X)),
        Rows.of(sparse.csr_array(change_one_value(X))),
    ]
    assert len(set(map(fingerprint.compute_checksum, variants))) == len(variants)
    assert fingerprint.compute_checksum(Rows.of(np.asfortranarray(X))) == fingerprint.compute_checksum(rows)


def test_each_worker_covers_its_own_partition():
    def compute_checksums(values):
        return [fingerprint.compute_checksum(Rows.of(values, workers=Workers(rank, 2))) for rank in (0, 1)]

    assert np.equal(compute_checksums(X), compute_checksums(change_one_value(X))).tolist() == [True, False]


def test_a_fit_without_a_checkpoint_computes_no_fingerprint(monkeypatch, tmp_path):
    monkeypatch.setattr(fingerprint, "_compute_content_checksums", lambda _: pytest.fail("data was hashed"))
    fit_in(tmp_path / "checkpoints", VAE, X, every=600)


TABLE = FRAME.assign(region=["north", "south"] * (len(X) // 2))


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (TABLE, "Resumed from step"),
        (TABLE.rename(columns={"x0": "load"}), "of other data"),
        (TABLE.replace({"region": {"south": "west"}}), "of other data"),
        (TABLE.assign(x0=TABLE["x0"] + 8), "of other data"),
    ],
    ids=["unchanged", "name", "level", "offset"],
)
def test_a_model_resumes_only_for_the_same_table(changed, message, steps, tmp_path):  # noqa: F811
    def fit_table(table):
        table.to_csv(tmp_path / "x.csv", index=False)
        with lowdim.checkpoints(tmp_path / "checkpoints", 1e-9):
            lowdim.fit(tmp_path / "x.csv", "vae", 2, max_epochs=5)

    steps.at = 20
    with pytest.raises(Killed):
        fit_table(TABLE)
    with pytest.warns(lowdim.DataWarning, match=message):
        fit_table(changed)
