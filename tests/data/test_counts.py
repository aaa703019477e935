import gzip

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.io
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import lowdim
from lowdim.core.layout import ColumnGroup, Layout
from lowdim.neural.parts.columns import Columns
from lowdim.neural.parts.discrete import Library
from tests.forms import code_matrix

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")
GENES = [f"g{number}" for number in range(120)]


def cells(n_cells, seed=0):
    """Counts along a closed loop of cell states, at very different depths."""
    genes, generator = np.random.default_rng(0), np.random.default_rng(seed + 1)
    state = generator.uniform(0, 2 * np.pi, (n_cells, 1))
    rates = np.exp(
        2.5 * np.sin(genes.integers(1, 4, 120) * state + genes.uniform(0, 7, 120)) + genes.normal(size=120)
    )
    return generator.poisson(
        rates / rates.sum(axis=1, keepdims=True) * generator.lognormal(6, 0.4, (n_cells, 1))
    )


def log_normalised(X):
    totals = X.sum(axis=1, keepdims=True)
    return np.log1p(X / totals * np.median(totals))


def test_every_form_of_a_count_matrix_gives_log_normalised_pca(tmp_path):
    X = cells(60)
    frame = pd.DataFrame(X, [f"cell-{number}" for number in range(60)], GENES)
    frame.to_csv(tmp_path / "rows.csv")
    frame.T.to_csv(tmp_path / "columns.csv.gz", index_label=False)
    anndata.AnnData(sparse.csr_matrix(X), frame[[]], frame.T[[]]).write_h5ad(tmp_path / "cells.h5ad")
    scipy.io.mmwrite(tmp_path / "plain.mtx", sparse.coo_array(X))
    scipy.io.mmwrite(tmp_path / "matrix.mtx", sparse.coo_array(X.T))
    (tmp_path / "features.tsv.gz").write_bytes(gzip.compress("\tGene\n".join(GENES).encode()))
    (tmp_path / "barcodes.tsv").write_text("\n".join(frame.index))
    files = [
        tmp_path / name for name in ("rows.csv", "columns.csv.gz", "cells.h5ad", "plain.mtx", "matrix.mtx")
    ]
    for data in (X, sparse.csr_array(X), frame, *files):
        model = lowdim.fit(data, "pca", 4, transpose=data is files[1])
        codes = model.encode(data)
        codes = codes if isinstance(codes, np.ndarray) else code_matrix(codes)
        assert_allclose(codes, lowdim.PCA(4).fit_transform(log_normalised(X)), atol=1e-3)
    reordered = anndata.AnnData(X[:, ::-1], frame[[]], frame.T[[]][::-1])
    assert_allclose(model.encode(reordered), codes, atol=1e-4)


@pytest.mark.parametrize("name", ["back.csv", "back.h5ad"])
def test_counts_come_back_at_their_own_depth_and_orientation(tmp_path, name):
    frame = pd.DataFrame(cells(9).T, GENES, [f"cell-{number}" for number in range(9)])
    frame.to_csv(tmp_path / "in.csv")
    model = lowdim.fit(tmp_path / "in.csv", "pca", 8, transpose=True)
    model.encode(tmp_path / "in.csv", tmp_path / "codes.csv")
    model.decode(tmp_path / "codes.csv", tmp_path / name)
    back = (
        pd.read_csv(tmp_path / name, index_col=0)
        if name == "back.csv"
        else anndata.read_h5ad(tmp_path / name).to_df().T
    )
    pd.testing.assert_frame_equal(
        back,
        frame.astype(back.dtypes.iloc[0]),
        check_exact=True,
        check_index_type=False,
        check_column_type=False,
    )


def test_sparse_counts_stay_sparse_and_pixels_are_not_counts(rng):
    model = lowdim.fit(sparse.csr_array(cells(50)), "pca", 3)
    assert sparse.issparse(model.examples().values)
    assert sparse.issparse(model.decode(model.encode(cells(5))))
    pixels = (rng.normal(-100, 250, size=(50, 120))).clip(0, 255).astype(int)
    assert_array_equal(lowdim.fit(pixels, "pca", 3).encode(pixels), lowdim.PCA(3).fit_transform(pixels))
    with pytest.raises(lowdim.InputError, match="counts cannot be"):
        model.encode(-cells(5))


def test_the_negative_binomial_autoencoder_beats_pca_on_curved_counts():
    models = [lowdim.fit(sparse.csr_array(cells(1500)), method, 2) for method in ("pca", "autoencoder")]
    linear, network = (1 - model.variance_explained(cells(500, seed=3)) for model in models)
    assert network < 0.4 * linear


def test_deep_rows_are_scaled_to_ten_thousand_and_decode_at_their_median_depth():
    X = cells(40) * 100
    model = lowdim.fit(X, "pca", 4, scale="counts")
    logs = np.log1p(1e4 * X / X.sum(axis=1, keepdims=True))
    assert_allclose(model.encode(X), lowdim.PCA(4).fit_transform(logs), atol=1e-3)
    assert_allclose(model.decode(model.encode(X)).sum(axis=1), np.median(X.sum(axis=1)), rtol=1e-3)


@pytest.mark.parametrize("total", [1000, 100])
def test_the_negative_binomial_matches_scipy(total):
    means, ones = np.array([0.05, 2, 40, 957.95]), np.ones(4)
    layout = Layout((ColumnGroup("library", 4, centre=1000, unit=total),))
    likelihood = Library(Columns(ones, ones, ones, ones, ones, ones, 1.0, layout))
    shape, counts = np.e, np.array([[0.0, 5, 30, 965]])

    def model(means):
        return stats.nbinom(shape, shape / (shape + means))

    support = np.arange(30_000)[:, None]
    expected = (np.log1p(support * total / 1000) * model(means).pmf(support)).sum(axis=0)
    assert_allclose(likelihood.expected(torch.tensor(np.log(means)[None])).detach()[0], expected, rtol=5e-3)
    losses = [
        likelihood.double().loss(torch.tensor(np.log(m)[None]), torch.tensor(counts), False).item()
        for m in (means, 250 * ones)
    ]
    assert losses[1] - losses[0] == pytest.approx(
        model(means).logpmf(counts).sum() - model(250 * ones).logpmf(counts).sum()
    )
