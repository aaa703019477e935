import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import lowdim
from tests.single_cell import BARCODES, N_ANTIBODIES, N_GENES, run_command, write_tenx_directory

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")


def encode_to_array(model, data):
    return model.encode(data).to_pandas().filter(like="code_").to_numpy()


@pytest.mark.parametrize(
    "options", [{}, {"suffix": ".gz", "prefix": "GSM123_pbmc_"}, {"is_version_2": True}], ids=str
)
def test_directory_and_matrix_file_fit_gene_expression(tmp_path, options):
    counts, features = write_tenx_directory(tmp_path, **options)
    genes = (
        counts[:, features["feature_types"] == "Gene Expression"] if "feature_types" in features else counts
    )
    expected = lowdim.fit(genes, "pca", 2).encode(genes)
    for source in (tmp_path, *tmp_path.glob("*matrix.mtx*")):
        assert_allclose(encode_to_array(lowdim.fit(source, "pca", 2), source), expected, atol=1e-3)


def test_h5ad_output_has_barcodes_and_feature_annotations(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counts, features = write_tenx_directory(tmp_path / "tenx", suffix=".gz")
    run_command(["fit", "tenx", "--method", "pca", "--dim", "2", "-o", "model.lowdim"])
    run_command(["encode", "model.lowdim", "tenx", "-o", "cells.h5ad"])
    output = anndata.read_h5ad("cells.h5ad")
    assert output.obs_names.tolist() == BARCODES
    assert output.var.to_dict("list") == features.to_dict("list")
    assert_array_equal(output.X.toarray(), counts)
    assert lowdim.fit("cells.h5ad", "pca", 2).estimator.n_features_in_ == N_GENES

    model, is_antibody = lowdim.load("model.lowdim"), features["feature_types"] == "Antibody Capture"
    model.denoise("tenx", "denoised.h5ad")
    assert_array_equal(anndata.read_h5ad("denoised.h5ad").X.toarray()[:, is_antibody], counts[:, is_antibody])

    # As scanpy reads the directory: with symbols as var_names.
    output.var_names = anndata.utils.make_index_unique(pd.Index(output.var.pop("gene_symbols").tolist()))
    assert_allclose(model.encode(output), output.obsm["X_lowdim"], atol=1e-5)
    assert_allclose(encode_to_array(lowdim.fit(output, "pca", 2), "tenx"), output.obsm["X_lowdim"], atol=1e-3)


@pytest.mark.parametrize(
    ("feature_types", "n_features"),
    [
        ("Antibody Capture", N_ANTIBODIES),
        ("gene expression,Antibody Capture", N_GENES + N_ANTIBODIES),
        ("all", N_GENES + N_ANTIBODIES),
    ],
)
def test_feature_types_selects_the_features_of_a_model(tmp_path, feature_types, n_features):
    counts, features = write_tenx_directory(tmp_path)
    model = lowdim.fit(tmp_path, "pca", 2, feature_types=feature_types)
    assert model.estimator.n_features_in_ == n_features
    expected = model.encode(counts[:, features["gene_ids"].isin(model.codec.column_names)])
    assert_allclose(encode_to_array(model, tmp_path), expected, atol=1e-4)


def test_cell_ranger_hdf5_equals_the_directory(tmp_path):
    counts, features = write_tenx_directory(tmp_path / "tenx")
    matrix = sparse.csc_matrix(counts.T.astype(np.int32))
    with h5py.File(tmp_path / "filtered.h5", "w") as file:
        arrays = {
            "data": matrix.data,
            "indices": matrix.indices,
            "indptr": matrix.indptr,
            "shape": matrix.shape,
        }
        arrays["barcodes"] = np.array(BARCODES, "S")
        for name, column in zip(("id", "name", "feature_type"), features, strict=True):
            arrays[f"features/{name}"] = np.array(features[column].tolist(), "S")
        for name, values in arrays.items():
            file.create_dataset(f"matrix/{name}", data=values, compression="gzip")
    model = lowdim.fit(tmp_path / "filtered.h5", "pca", 2)
    assert model.estimator.n_features_in_ == N_GENES
    assert model.encode(tmp_path / "filtered.h5").equals(model.encode(tmp_path / "tenx"))


def test_incomplete_or_ambiguous_directories_get_their_cause(tmp_path):
    write_tenx_directory(tmp_path)
    with pytest.raises(lowdim.InputError, match=r"'Peaks', but .* 'Antibody Capture', 'Gene Expression'"):
        lowdim.fit(tmp_path, feature_types="Peaks")
    (tmp_path / "barcodes.tsv").write_text("\n".join(BARCODES[1:]))
    with pytest.raises(lowdim.InputError, match=r"128 x 90, but features\.tsv has 128 lines and .* 89"):
        lowdim.fit(tmp_path)
    (tmp_path / "barcodes.tsv").unlink()
    with pytest.raises(lowdim.InputError, match=r"but no barcodes\.tsv"):
        lowdim.fit(tmp_path)
    write_tenx_directory(tmp_path, prefix="GSM2_")
    with pytest.raises(lowdim.InputError, match="several matrices"):
        lowdim.fit(tmp_path)
