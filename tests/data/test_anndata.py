import pickle
import tracemalloc
import warnings

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import lowdim
from lowdim.core import hdf5_sources
from lowdim.core.anndata_input import make_names_unique
from lowdim.core.inputs import as_rows
from lowdim.core.sources import dense
from lowdim.data.options import ReadOptions
from lowdim.data.read import h5ad
from lowdim.data.read.opening import open_data
from tests.single_cell import BARCODES, CELL_TYPES, N_CELLS, N_GENES, make_anndata, run_command

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")

VIEW_INDEX = np.random.default_rng(0).permutation(N_CELLS)[:70], slice(5, None)


def get_elements(data):
    elements = {"X": data.X, "obs": data.obs, "var": data.var, "uns": dict(data.uns)}
    for slot in ("layers", "obsm", "varm", "obsp", "varp"):
        elements |= {f"{slot}/{key}": value for key, value in getattr(data, slot).items() if key}
    return elements | {"raw/X": data.raw.X, "raw/var": data.raw.var}


def assert_elements_kept(output, expected, changed=(), added_obs=()):
    actual = get_elements(output) | {"obs": output.obs.drop(columns=list(added_obs))}
    expected = get_elements(expected)
    assert actual.keys() == expected.keys() | set(changed)
    for name in expected.keys() - set(changed):
        if isinstance(expected[name], pd.DataFrame):
            pd.testing.assert_frame_equal(actual[name], pd.DataFrame(expected[name]))
        elif name == "uns":
            assert actual[name] == expected[name]
        else:
            assert sparse.issparse(actual[name]) == sparse.issparse(expected[name]), name
            assert_array_equal(dense(actual[name]), dense(expected[name]), name, strict=True)


@pytest.fixture(scope="module")
def shared_path(tmp_path_factory):
    make_anndata().write_h5ad(path := tmp_path_factory.mktemp("anndata") / "cells.h5ad")
    return path


@pytest.fixture(scope="module")
def shared_data(shared_path):
    return anndata.read_h5ad(shared_path)


@pytest.fixture(scope="module")
def model(shared_path):
    with warnings.catch_warnings(action="ignore", category=lowdim.DataWarning):
        return lowdim.fit(shared_path, "pca", 3)


@pytest.fixture
def path(tmp_path, shared_path):
    return shared_path.copy_into(tmp_path)


@pytest.fixture
def data(shared_data):
    """The content of `path`. Copying is much faster than reading it again."""
    return shared_data.copy()


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(h5ad, "MAX_LOADED_BYTES", 0)
    monkeypatch.setattr(hdf5_sources, "_MAX_SKIPPED_VALUES", 200)
    monkeypatch.setattr(hdf5_sources, "_VALUES_PER_COPY", 1500)
    monkeypatch.setattr(hdf5_sources, "_VALUES_PER_READ", 2000)


@pytest.mark.parametrize("form", ["file", "object", "backed", "backed view"])
def test_encode_decode_and_denoise_keep_every_other_element(path, data, form):
    expected = data.copy()
    if form != "object":
        data = path if form == "file" else anndata.read_h5ad(path, backed="r")
    if "view" in form:
        data, expected = data[VIEW_INDEX], expected[VIEW_INDEX].copy()
    model, outputs = lowdim.fit(data, "pca", 3), [path.with_name(f"{name}.h5ad") for name in "abc"]
    assert model.encode(data, outputs[0]) == model.decode(outputs[0], outputs[1]) == expected.n_obs
    model.denoise(data, outputs[2])
    encoded, decoded, denoised = map(anndata.read_h5ad, outputs)
    assert_elements_kept(encoded, expected, ["obsm/X_lowdim"], ["lowdim_library_size"])
    assert_allclose(encoded.obsm["X_lowdim"], model.encode(expected.X), atol=1e-4)
    assert_elements_kept(decoded, encoded, ["X"])
    assert_elements_kept(denoised, expected, ["X"])
    for restored in (decoded.X, denoised.X, model.decode(encoded)):
        assert_allclose(dense(restored), dense(model.denoise(expected.X)), rtol=1e-3, atol=1e-3)
    if form == "object":
        assert_elements_kept(data, expected)


@pytest.mark.parametrize(
    ("key", "element"),
    [("raw", "raw/X"), ("log", "layers/log"), ("X_pca", "obsm/X_pca"), ("obsm/scores", "obsm/scores")],
)
def test_key_selects_the_matrix_that_is_fitted_and_replaced(path, data, key, element):
    output = path.with_name("output.h5ad")
    matrix = dense(get_elements(data)[element])
    expected = lowdim.fit(matrix, "pca", 2).denoise(matrix)
    for source in (path, anndata.read_h5ad(path, backed="r")) if key == "raw" else (path,):
        lowdim.fit(source, "pca", 2, key=key).denoise(source, output)
        assert_elements_kept(denoised := anndata.read_h5ad(output), data, [element])
        assert_allclose(dense(get_elements(denoised)[element]), expected, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("options", [{}, {"exclude": "gene7"}])
def test_genes_that_the_model_did_not_fit_keep_their_values(path, data, options):
    output = path.with_name("output.h5ad")
    subset = data[:, :4:-1].copy()
    model = lowdim.fit(subset, "pca", 3, **options)
    model.denoise(path, output)
    denoised = anndata.read_h5ad(output)
    assert_elements_kept(denoised, data, ["X"])
    assert_array_equal(dense(denoised.X[:, :5]), dense(data.X[:, :5]))
    model.denoise(subset, output)
    assert_allclose(dense(denoised[:, subset.var_names].X), dense(anndata.read_h5ad(output).X), atol=1e-4)
    assert np.abs(dense(denoised.X - data.X)[:, 8:]).max() > 1


def test_object_columns_with_nulls_are_written_as_categoricals(tmp_path, data, model):
    data.obs["note"] = pd.Series(["a", None, "b"] * 30, data.obs_names, dtype=object)
    model.encode(data, tmp_path / "output.h5ad")
    expected = data.obs["note"].astype("category")
    assert data.obs["note"].dtype == object
    assert anndata.read_h5ad(tmp_path / "output.h5ad").obs["note"].cat.codes.equals(expected.cat.codes)


def test_categories_of_an_anndata_0_7_file_are_kept(path, model):
    with h5py.File(path, "r+") as file:
        del file["obs"]
        obs = file.create_group("obs")
        obs.attrs.update({"encoding-type": "dataframe", "encoding-version": "0.1.0", "_index": "_index"})
        obs.attrs["column-order"] = ["cell_type"]
        obs["_index"], obs["__categories/cell_type"] = BARCODES, CELL_TYPES
        obs["cell_type"] = np.arange(N_CELLS) % 3
        obs["cell_type"].attrs["categories"] = obs["__categories/cell_type"].ref
    model.encode(path, path.with_name("output.h5ad"))
    assert anndata.read_h5ad(path.with_name("output.h5ad")).obs["cell_type"].tolist() == CELL_TYPES * 30


def test_cluster_ids_color_the_map_as_categories(data, model):
    data.obs["leiden"] = pd.Categorical((np.arange(N_CELLS) % 14).astype(str))
    figure = lowdim.plot_codes(model, data, labels="leiden")
    assert [trace.name for trace in figure.data][:3] == ["other or missing", "0", "1"]


def test_decode_keeps_obs_if_the_fitted_genes_were_dropped(path, data, model):
    output = path.with_name("output.h5ad")
    model.encode(path, output)
    model.decode(anndata.read_h5ad(output)[:, :10], output)
    decoded = anndata.read_h5ad(output)
    assert decoded.shape == (N_CELLS, N_GENES)
    pd.testing.assert_series_equal(decoded.obs["cell_type"], data.obs["cell_type"])


def test_codes_of_an_array_go_to_x_and_obsm_and_decode_at_their_library_size(tmp_path):
    counts = make_anndata(np.asarray).X
    model = lowdim.fit(counts, "pca", 3)
    model.encode(counts, tmp_path / "codes.h5ad")
    codes = anndata.read_h5ad(tmp_path / "codes.h5ad")
    assert_array_equal(codes.X, codes.obsm.pop("X_lowdim"))
    for source in (tmp_path / "codes.h5ad", codes):
        model.decode(source, tmp_path / "decoded.h5ad")
        assert_allclose(anndata.read_h5ad(tmp_path / "decoded.h5ad").X.sum(1), counts.sum(1), rtol=1e-4)


def test_tasks_add_their_results(path, data, monkeypatch):
    monkeypatch.chdir(path.parent)
    run_command(["classify", "cells.h5ad", "--label", "known_type", "-o", "classes.h5ad"])
    output = anndata.read_h5ad("classes.h5ad")
    added = ["predicted", "confidence", *(f"probability_{name}" for name in CELL_TYPES)]
    assert_elements_kept(output, data, added_obs=added)
    assert output.obs["predicted"].tolist() == data.obs["cell_type"].tolist()

    detector = lowdim.AnomalyDetector().fit(path, key="X_pca")
    detector.write(path, "scored.h5ad")
    output = anndata.read_h5ad("scored.h5ad")
    assert_elements_kept(output, data, added_obs=["anomaly_score", "is_anomaly", "reasons"])
    assert_allclose(output.obs["anomaly_score"], -detector.score_samples(data))

    arguments = ["compress", "cells.h5ad", "--key", "X_pca", "--dim", "4", "--linear", "--dtype", "int8"]
    run_command([*arguments, "--set", "max_epochs=1", "-o", "short.h5ad"])
    assert_elements_kept(output := anndata.read_h5ad("short.h5ad"), data, ["obsm/X_lowdim"])
    assert (output.obsm["X_lowdim"].shape, output.obsm["X_lowdim"].dtype) == ((N_CELLS, 4), np.int8)


def test_impute_replaces_only_the_missing_values(tmp_path):
    data = make_anndata(np.asarray)[:, :6].copy()
    data.X[::7, 2] = np.nan
    lowdim.Imputer(max_time=0.5).fit(data).write(data, tmp_path / "output.h5ad")
    assert_elements_kept(output := anndata.read_h5ad(tmp_path / "output.h5ad"), data, ["X"])
    assert np.isfinite(output.X).all()
    assert_array_equal(output.X[~np.isnan(data.X)], data.X[~np.isnan(data.X)], strict=True)


def test_obs_columns_group_label_and_color_without_being_fitted_or_stored(path):
    model = lowdim.fit(path, "pca", 3, group="batch")
    assert model.estimator.n_features_in_ == N_GENES
    assert model.summary.n_held_out % 9 == 0 < model.summary.n_held_out
    comparison = lowdim.compare(path, 3, label="cell_type", methods=["pca"])
    assert comparison.table[0]["probe_accuracy"] == 1
    assert not comparison.model.codec.is_table

    model.save(model_path := path.with_name("model.lowdim"))
    stored = model_path.read_bytes() + pickle.dumps(model)
    model.report(path, report_path := path.with_name("report.json"), labels="cell_type")
    report = report_path.read_bytes()
    assert b"B cell" in report
    assert b"B cell" not in stored
    for identifier in ("@example.org", *(barcode[:16] for barcode in BARCODES)):
        assert identifier.encode() not in stored + report
    model.report(path, report_path, label_by="barcode")
    assert BARCODES[0][:16] in report_path.read_text()


@pytest.mark.parametrize(
    ("to_storage", "compression"),
    [(np.asarray, "gzip"), (sparse.csr_matrix, None), (sparse.csr_matrix, "gzip"), (sparse.csc_matrix, None)],
)
def test_streamed_rows_equal_loaded_rows(tmp_path, small_blocks, to_storage, compression):
    annotated = make_anndata(to_storage)
    data = anndata.AnnData(annotated.X, raw=anndata.AnnData(annotated.raw.X))  # the other slots are not read
    data.write_h5ad(tmp_path / "cells.h5ad", compression=compression)
    backed, indices = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r"), np.array([0, 1, 3, 40, 69])
    for rows, expected in (
        (open_data(tmp_path / "cells.h5ad", ReadOptions()).rows, data.X),
        (as_rows(backed), data.X),
        (as_rows(backed[VIEW_INDEX]), data[VIEW_INDEX].X),
        (as_rows(backed[VIEW_INDEX].raw), data[VIEW_INDEX].raw.X),
    ):
        assert not rows.source.in_memory
        assert_array_equal(np.vstack(list(map(dense, rows.source.read(2, 68, 7)))), dense(expected)[2:68])
        assert_array_equal(dense(rows.source.take(indices)), dense(expected)[indices])


@pytest.mark.parametrize("to_storage", [np.asarray, sparse.csc_matrix])
def test_encode_holds_only_blocks_of_a_backed_matrix(tmp_path, monkeypatch, to_storage):
    for name in ("_VALUES_PER_READ", "_VALUES_PER_COPY"):
        monkeypatch.setattr(hdf5_sources, name, 2**17)
    monkeypatch.setattr("lowdim.data.codecs.matrix._CELLS_PER_PART", 2**17)
    matrix = np.random.default_rng(0).random((2000, 1500), np.float32)
    anndata.AnnData(to_storage(matrix)).write_h5ad(tmp_path / "cells.h5ad")
    model, backed = lowdim.fit(matrix[:50], "pca", 2), anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    model.encode(backed[:5], tmp_path / "output.h5ad")  # imports
    tracemalloc.start()
    model.encode(backed, tmp_path / "output.h5ad")
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < matrix.nbytes / 2


def test_estimators_take_objects_views_and_backed_files(path, data):
    backed = anndata.read_h5ad(path, backed="r")
    for source, matrix in (
        (data, data.X),
        (backed, data.X),
        (backed.X, data.X),
        (data[10:], data.X[10:]),
        (data.raw, data.raw.X),
    ):
        assert_allclose(lowdim.PCA(2).fit_transform(source), lowdim.PCA(2).fit_transform(matrix), atol=1e-2)
    with pytest.raises(lowdim.InputError, match="the fit saw"):
        lowdim.PCA(2).fit(data).transform(data[:, ::-1])


@pytest.mark.filterwarnings("ignore:Variable names are not unique", "ignore:Suffix used")
def test_duplicate_gene_names_stay_distinct(tmp_path):
    names = ["A", "A", "A-1", "B", "A", "B"]
    assert make_names_unique(names) == tuple(anndata.utils.make_index_unique(pd.Index(names)))
    data = make_anndata()
    data.var_names = [*names, *data.var_names[6:]]
    model = lowdim.fit(data, "pca", 3)
    expected = model.encode(data.X)
    assert_allclose(model.encode(data), expected)
    model.codec.names = data.var_names.to_numpy(object)  # as earlier versions saved them
    assert_allclose(model.encode(data), expected, atol=1e-5)
    model.denoise(data, tmp_path / "output.h5ad")
    assert_elements_kept(output := anndata.read_h5ad(tmp_path / "output.h5ad"), data, ["X"])
    assert_allclose(dense(output.X), dense(model.denoise(data.X)), atol=1e-4)


def test_unreadable_files_get_their_cause(path, model):
    with pytest.raises(lowdim.InputError, match=r"no matrix 'counts'.*'raw'.*'layers/log'.*'obsm/X_pca'"):
        lowdim.fit(path, key="counts")
    with pytest.raises(lowdim.InputError, match=r"--label names 'type'.* obs has 'cell_type'"):
        lowdim.compare(path, label="type")
    with pytest.raises(lowdim.InputError, match="would replace an input"):
        model.encode(anndata.read_h5ad(path, backed="r"), path)
    path = path.copy(path.with_name("other.h5ad"))
    with h5py.File(path, "r+") as file:
        del file["X"]
        file.create_dataset("X", (N_CELLS, N_GENES), "f4", compression=32015, allow_unknown_filter=True)
    with pytest.raises(lowdim.InputError, match="HDF5 filter 32015"):
        lowdim.fit(path)
    with h5py.File(path, "r+") as file:
        file["obs/age"].attrs["encoding-version"] = "9.0.0"
    with pytest.raises(lowdim.InputError, match="Upgrade anndata"):
        lowdim.fit(path)
    with h5py.File(path, "w") as file:
        file["matrix"] = np.eye(3)
    with pytest.raises(lowdim.InputError, match="not an AnnData"):
        lowdim.fit(path)


def test_table_output_of_a_task_has_the_obs_columns(data, tmp_path):
    lowdim.AnomalyDetector().fit(data).write(data, tmp_path / "out.parquet")
    actual = pd.read_parquet(tmp_path / "out.parquet")
    assert actual.iloc[:, 0].tolist() == list(data.obs_names)
    for name, expected in data.obs.items():
        assert actual[name].dropna().to_dict() == expected.reset_index(drop=True).dropna().to_dict()
