"""Small single-cell datasets."""

import gzip

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import sparse

from lowdim.cli.main import main

N_CELLS, N_GENES, N_ANTIBODIES = 90, 120, 8
CELL_TYPES = ["T cell", "B cell", "NK"]
BARCODES = [f"{''.join(bases)}-1" for bases in np.random.default_rng(1).choice(list("ACGT"), (N_CELLS, 16))]


def run_command(arguments):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(arguments)


def make_counts(n_features=N_GENES):
    generator = np.random.default_rng(0)
    rates = generator.gamma(0.3, 4, (3, n_features))[np.arange(N_CELLS) % 3]
    return generator.poisson(rates * generator.lognormal(0, 0.3, (N_CELLS, 1))).astype(np.float32)


def make_anndata(to_storage=sparse.csr_matrix):
    """Has every slot. `raw` has more genes than `X`, and the layer "log" is not counts."""
    counts, indices = make_counts(N_GENES + 10), np.arange(N_CELLS)
    genes = pd.DataFrame(index=[f"gene{index}" for index in range(N_GENES + 10)])
    obs = {
        "cell_type": pd.Categorical.from_codes(indices % 3, [*CELL_TYPES, "unused"], ordered=True),
        "known_type": pd.Categorical.from_codes(np.where(indices < 30, indices % 3, -1), CELL_TYPES),
        "batch": pd.Categorical([f"run{index // 9}" for index in indices]),
        "age": pd.array([None if index == 3 else 20 + index % 40 for index in indices], "Int16"),
        "donor_email": pd.Categorical([f"donor{index % 4}@example.org" for index in indices]),
        "barcode": [barcode[:-2] for barcode in BARCODES],
    }
    data = anndata.AnnData(to_storage(counts), pd.DataFrame(obs, BARCODES), genes)
    data.raw = data
    data = data[:, :N_GENES].copy()
    data.var["is_variable"] = np.arange(N_GENES) % 2 == 0
    data.layers["log"] = to_storage(np.log1p(counts[:, :N_GENES]))
    data.obsm["X_pca"] = np.random.default_rng(2).normal(size=(N_CELLS, 12)).astype(np.float32)
    data.obsm["scores"] = pd.DataFrame(data.obsm["X_pca"][:, :4], BARCODES, list("abcd"))
    data.varm["PCs"] = np.ones((N_GENES, 2))
    data.obsp["distances"] = sparse.csr_matrix(np.eye(N_CELLS))
    data.varp["correlations"] = np.eye(N_GENES)
    data.uns["neighbors"] = {"params": {"metric": "euclidean", "n_neighbors": 15}}
    return data


def write_tenx_directory(directory, *, prefix="", suffix="", is_version_2=False):
    """Antibody features are spread among the genes, and gene symbols repeat. Returns counts and features."""
    directory.mkdir(exist_ok=True)
    counts = make_counts(N_GENES + N_ANTIBODIES)
    indices = range(counts.shape[1])
    features = pd.DataFrame(
        {
            "gene_ids": [f"ENSG{index:05}" for index in indices],
            "gene_symbols": [f"G{index % 100}" for index in indices],
            "feature_types": ["Gene Expression" if index % 16 else "Antibody Capture" for index in indices],
        }
    )
    features = features.iloc[:, :2] if is_version_2 else features
    open_file = gzip.open if suffix else open
    with open_file(directory / f"{prefix}matrix.mtx{suffix}", "wb") as file:
        scipy.io.mmwrite(file, sparse.coo_array(counts.T.astype(int)))
    options = {"sep": "\t", "header": False, "index": False}
    features.to_csv(directory / f"{prefix}{'genes' if is_version_2 else 'features'}.tsv{suffix}", **options)
    pd.Series(BARCODES).to_csv(directory / f"{prefix}barcodes.tsv{suffix}", **options)
    return counts, features
