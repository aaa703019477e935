import io
import json
import os
import sys
import warnings
from functools import cache
from pathlib import Path

import faiss
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file
from sklearn import decomposition

import lowdim
from lowdim.cli.main import main
from lowdim.core.sources import dense
from lowdim.jobs.exporting import networks
from tests.corpus import stories
from tests.reference import curved

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")

ROWS = curved(300) * 5 + 3
IMAGES = (curved(120, 63).clip(0, 1) * 255).round().reshape(-1, 7, 9)
COUNTS = np.random.default_rng(0).poisson(np.exp(2 * curved(200, 120) - 1)).astype(float)


def table():
    waves = curved(300, 5)
    return pd.DataFrame(
        {
            "height": 170 + 10 * waves[:, 0],
            "income": np.exp(9 + waves[:, 1] + 1.5 * np.random.default_rng(0).normal(size=300)),
            "member": waves[:, 2] > np.quantile(waves[:, 2], 0.3),
            "visits": np.random.default_rng(1).poisson(np.exp(waves[:, 3])),
            "grams": 1e-4 * waves[:, 4],
        }
    )


def unequal_tails():
    return np.column_stack([ROWS[:, :4], np.random.default_rng(0).lognormal(0, 2, 300), np.full(300, 7.0)])


BRIEF, DEEP = {"max_epochs": 10}, {"max_epochs": 40, "hidden": (16,)}
LINEAR = {
    "pca": lambda: (lowdim.PCA(3), ROWS),
    "whitened": lambda: (lowdim.PCA(3, whiten=True), ROWS),
    "zca": lambda: (lowdim.PCA(3, whiten="zca"), ROWS),
    "svd": lambda: (lowdim.TruncatedSVD(3), ROWS),
    "sparse-pca": lambda: (lowdim.SparsePCA(2, n_nonzero_coefs=4), ROWS),
    "projection": lambda: (lowdim.RandomProjection(6, kind="sparse"), ROWS),
    "ica": lambda: (lowdim.ICA(2), ROWS),
    "rica": lambda: (lowdim.RICA(4, max_epochs=2), ROWS),
    "linear-autoencoder": lambda: (lowdim.Autoencoder(2, hidden=()), ROWS),
    "compressor": lambda: (lowdim.Compressor(3, hidden=0, max_epochs=2), ROWS),
    "l2-compressor": lambda: (lowdim.Compressor(3, metric="l2", hidden=0, max_epochs=2), ROWS),
    "curved-decoder": lambda: (lowdim.Autoencoder(2, hidden=(), likelihood="bernoulli", **BRIEF), ROWS > 3),
    "plain-table": lambda: (lowdim.Model("pca", 3), table().drop(columns="income")),
}
SPARSE = {
    "top-k": lambda: (lowdim.SparseAutoencoder(64, n_nonzero_coefs=3, **BRIEF), ROWS),
    "l1": lambda: (lowdim.SparseAutoencoder(16, bottleneck="l1", **BRIEF), ROWS),
    "kl": lambda: (lowdim.SparseAutoencoder(16, bottleneck="kl", **BRIEF), ROWS),
    "sparse-table": lambda: (lowdim.Model("sparse-autoencoder", 8, **BRIEF), table()[["height", "grams"]]),
}
NETWORKS = {
    "autoencoder": lambda: (lowdim.Autoencoder(2, **DEEP), ROWS),
    "tied": lambda: (lowdim.Autoencoder(2, tied=True, **DEEP), ROWS),
    "denoising": lambda: (lowdim.DenoisingAutoencoder(2, **DEEP), ROWS),
    "vae": lambda: (lowdim.VAE(2, **DEEP), ROWS),
    "deep-sparse": lambda: (lowdim.SparseAutoencoder(64, n_nonzero_coefs=2, hidden=(16,), **BRIEF), ROWS),
    "convolutional": lambda: (lowdim.VAE(2, network="conv", hidden=(4, 8), max_epochs=4), IMAGES),
    "stack": lambda: (
        lowdim.StackedAutoencoder(
            layers=[decomposition.PCA(8), lowdim.SparseAutoencoder(12), lowdim.VAE(2, hidden=(8,))], **BRIEF
        ),
        ROWS,
    ),
    "rbm": lambda: (lowdim.RBM(6, **BRIEF), IMAGES > 50),
    "rbm-table": lambda: (lowdim.Model("rbm", 6, **BRIEF), table()),
    "dbn": lambda: (lowdim.DBN(3, hidden=(8,), max_epochs=3), ROWS),
    "dbm": lambda: (lowdim.DBM(3, hidden=(8,), max_epochs=3), ROWS),
    "deeper-dbm": lambda: (lowdim.DBM(3, hidden=(8, 5), max_epochs=3), ROWS),
    "gan": lambda: (lowdim.GAN(2, hidden=(16,), n_clusters=2, **BRIEF), unequal_tails()),
    "masked": lambda: (lowdim.MaskedAutoencoder(3, hidden=(16,), max_epochs=4), IMAGES),
    "masked-rows": lambda: (lowdim.MaskedAutoencoder(3, hidden=(16,), max_epochs=2), ROWS),
    "deep-compressor": lambda: (lowdim.Compressor(3, hidden=16, max_epochs=2), ROWS),
    "deep-rica": lambda: (lowdim.DeepRICA(4, max_epochs=1), IMAGES),
    "table": lambda: (lowdim.Model("vae", 2, **DEEP), table()),
    "bent-table": lambda: (lowdim.Model("pca", 3), table()),
    "counts": lambda: (lowdim.Model("pca", 3), COUNTS),
    "deep-counts": lambda: (lowdim.Model("vae", 3, hidden=(16,), max_epochs=3), COUNTS),
}
CASES = LINEAR | SPARSE | NETWORKS


@cache
def fitted(name):
    """The model, its data as plain numbers, and lowdim's own codes."""
    model, data = CASES[name]()
    with warnings.catch_warnings(action="ignore"):  # the fits are too short to converge
        model.fit(data)
    rows = np.asarray(data, float)
    return model, rows, codes_of(model, data if isinstance(data, pd.DataFrame) else rows)


def codes_of(model, data):
    codes = model.encode(data) if isinstance(model, lowdim.Model) else model.transform(data)
    return codes.to_numpy(float) if isinstance(codes, pd.DataFrame) else dense(codes)


def assert_same(found, wanted):
    assert np.asarray(found).shape == wanted.shape
    assert np.abs(np.asarray(found) - wanted).max() <= 1e-5 * np.abs(wanted).max()


def with_gap(rows):
    rows = rows[:3].copy()
    rows.reshape(3, -1)[1, 0] = np.nan
    return rows


def run_onnx(written, rows):
    session = onnxruntime.InferenceSession(written.path)
    return session.run(["codes"], {"rows": rows.astype(written.dtype)})[0]


@pytest.mark.parametrize("name", CASES)
def test_a_module_gives_the_codes_and_the_rows(name):
    model, rows, codes = fitted(name)
    module = lowdim.as_module(model)
    found = module(torch.tensor(rows))
    assert_same(found, codes)
    assert module(torch.tensor(with_gap(rows))).isnan().all(dim=1).tolist() == [False, True, False]
    if "counts" in name:
        assert module(-torch.tensor(rows[:1])).isnan().all()
        with pytest.raises(lowdim.InputError, match="own decode"):
            module.decode(found)
    elif isinstance(model, lowdim.Model):
        wanted = model.decode(codes)
        for at, column in enumerate(module.columns):
            if wanted[column].dtype.kind == "f":  # lowdim rounds the others, and keeps them above zero
                decoded = module.decode(found)[:, at]
                assert_same(decoded.relu() if rows[:, at].min() >= 0 else decoded, wanted[column].to_numpy())
    else:
        assert_same(module.decode(found), model.inverse_transform(codes))


def test_the_cases_reach_what_they_are_meant_to():
    assert all(fitted(name)[0].uses_network_ for name in ("autoencoder", "tied", "denoising", "vae"))
    assert fitted("table")[0].codec.plan.scaling.bend.any()
    assert len(fitted("gan")[0].space_.warped)


def test_a_bent_column_goes_on_straight_past_its_range():
    model, far = fitted("bent-table")[0], table().assign(income=np.linspace(-1e5, 1e8, 300))
    assert_same(model.as_module()(torch.tensor(far.to_numpy(float))), codes_of(model, far))


def test_a_module_is_a_copy_that_can_be_trained_saved_and_cast():
    model, rows, codes = fitted("autoencoder")
    module, batch = lowdim.as_module(model, torch.float64), torch.tensor(rows)
    torch.save(module, saved := io.BytesIO())
    assert_same(torch.load(io.BytesIO(saved.getvalue()), weights_only=False).float()(batch), codes)
    module.requires_grad_()
    (module.decode(module(batch)) - batch).square().mean().backward()
    for weights in module.parameters():
        weights.data -= 0.1 * weights.grad
    assert not np.allclose(module(batch).detach(), codes)
    assert_same(model.transform(rows), codes)
    with pytest.raises(lowdim.InputError, match="12 numbers"):
        module(batch[:, :1])


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.full] * (name != "table")) for name in CASES]
)
def test_onnxruntime_gives_the_codes(name, tmp_path):
    model, rows, codes = fitted(name)
    written = lowdim.export(model, "onnx", tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == [written.path]
    assert_same(run_onnx(written, rows), codes)
    assert_same(np.concatenate([run_onnx(written, rows[:1]), codes[1:]]), codes)
    assert np.isnan(run_onnx(written, with_gap(rows))).all(axis=1).tolist() == [False, True, False]
    assert os.fsencode(Path(lowdim.__file__).parent) not in written.path.read_bytes()
    notes = onnxruntime.InferenceSession(written.path).get_modelmeta().custom_metadata_map
    assert json.loads(notes["columns"]) == written.columns


@pytest.mark.full
@pytest.mark.parametrize("name", ["table", "top-k", "gan", "dbm", "convolutional", "counts"])
def test_onnx_in_float64(name, tmp_path):
    model, rows, codes = fitted(name)
    assert_same(run_onnx(lowdim.export(model, "onnx", tmp_path / "m", dtype="float64"), rows), codes)


@pytest.mark.parametrize("name", LINEAR)
def test_numpy_and_faiss_give_the_codes(name, tmp_path):
    model, rows, codes = fitted(name)
    with np.load(lowdim.export(model, "npz", tmp_path / "map").path) as saved:
        np.testing.assert_allclose(rows @ saved["matrix"].T + saved["bias"], codes, atol=1e-9)
        assert len(saved["columns"]) == rows.shape[1] * (name == "plain-table")
    transform = faiss.read_VectorTransform(str(lowdim.export(model, "faiss", tmp_path / "map").path))
    assert_same(transform.apply(rows.astype("f4")), codes)
    index = faiss.IndexPreTransform(transform, faiss.IndexFlatL2(codes.shape[1]))
    index.add(rows.astype("f4"))
    assert_same(codes[index.search(rows[:9].astype("f4"), 1)[1][:, 0]].round(1), codes[:9].round(1))


def test_the_folders_hold_what_their_libraries_compute_with(tmp_path):
    model, rows, codes = fitted("pca")
    folder = lowdim.export(model, "sentence-transformers", tmp_path / "dense").path
    weights = load_file(folder / "model.safetensors")
    assert_same(rows @ weights["linear.weight"].T + weights["linear.bias"], codes)
    assert json.loads((folder / "config.json").read_text())["activation_function"].endswith("Identity")

    model, rows, codes = fitted("l1")
    weights = load_file(lowdim.export(model, "saelens", tmp_path / "sae").path / "sae_weights.safetensors")
    assert_same(((rows - weights["b_dec"]) @ weights["W_enc"] + weights["b_enc"]).clip(0), codes)
    assert_same(codes @ weights["W_dec"] + weights["b_dec"], model.inverse_transform(codes))


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")  # those of the library's own imports
def test_sentence_transformers_gives_the_codes(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import BoW, Dense

    texts = stories(100)[0]
    bag = BoW(sorted({word for text in texts for word in text.lower().split() if word.isalpha()}))
    embedder = SentenceTransformer(modules=[bag], device="cpu")
    vectors = embedder.encode(texts)
    pca = lowdim.PCA(4).fit(vectors)
    embedder.append(Dense.load(str(lowdim.export(pca, "sentence-transformers", tmp_path / "dense").path)))
    assert_same(embedder.encode(texts), pca.transform(vectors))
    embedder.save(str(tmp_path / "whole"), create_model_card=False)
    again = SentenceTransformer(str(tmp_path / "whole"), device="cpu", local_files_only=True)
    assert_same(again.encode(texts), pca.transform(vectors))


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", SPARSE)
def test_saelens_gives_the_codes_and_the_rows(name, dtype, tmp_path):
    from sae_lens import SAE

    model, rows, codes = fitted(name)
    sae = SAE.load_from_disk(lowdim.export(model, "saelens", tmp_path / "sae", dtype=dtype).path)
    decode = model.decode if isinstance(model, lowdim.Model) else model.inverse_transform
    with torch.no_grad():
        assert_same(sae.encode(torch.tensor(rows)), codes)
        assert_same(sae(torch.tensor(rows)), np.asarray(decode(codes)))
        assert sae.encode(torch.tensor(with_gap(rows))).isnan().any(dim=1).tolist() == [False, True, False]


@pytest.mark.parametrize("offset", [1e4, 1.7e9])
def test_a_large_offset_takes_float64_or_is_refused(offset, rng, tmp_path):
    rows = rng.normal(size=(200, 3)) * [3, 2, 1] + offset
    pca = lowdim.PCA(2).fit(rows)
    with pytest.warns(lowdim.DataWarning, match="float64"):
        assert_same(lowdim.as_module(pca)(torch.tensor(rows)), pca.transform(rows))
    with np.load(lowdim.export(pca, "npz", tmp_path / "map.npz").path) as saved:
        assert_same(rows @ saved["matrix"].T + saved["bias"], pca.transform(rows))
    for to in ("faiss", "sentence-transformers"):
        with pytest.raises(lowdim.InputError, match=r"float32.*far from zero.*npz or onnx"):
            lowdim.export(pca, to, tmp_path / "out")
    with pytest.raises(lowdim.InputError, match="Use float64"):
        lowdim.as_module(pca, "float32")
    assert not (tmp_path / "out").exists()


def test_whitening_is_judged_on_rows_as_correlated_as_the_data(rng, tmp_path):
    rows = rng.normal(size=(300, 3)) * [1, 1e-2, 1e-5] @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    with pytest.raises(lowdim.InputError, match="whitened"):
        lowdim.export(lowdim.PCA(3, whiten=True).fit(rows), "faiss", tmp_path / "out")


@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_the_units_of_the_data_do_not_matter(unit):
    pca = lowdim.PCA(2).fit(ROWS * unit)
    assert_same(lowdim.as_module(pca, "float32")(torch.tensor(ROWS * unit)), pca.transform(ROWS * unit))


def test_a_wrong_translation_is_caught(monkeypatch):
    model = fitted("dbm")[0]
    monkeypatch.setattr(networks._MeanField, "forward", lambda self, fields: fields[:, :3].sigmoid())
    with pytest.raises(lowdim.InputError, match="would be off by"):
        lowdim.as_module(model)


@pytest.mark.parametrize(
    ("make", "to", "message"),
    [
        (lambda: fitted("vae")[0], "faiss", "VAE is not a linear map.*onnx"),
        (lambda: fitted("deep-compressor")[0], "faiss", "hidden=0"),
        (
            lambda: lowdim.Compressor(3, metric="l2", hidden=0, max_epochs=1).fit(ROWS + 1e5),
            "faiss",
            "far from",
        ),
        (lambda: fitted("l1")[0], "npz", "not a linear map"),
        (lambda: fitted("bent-table")[0], "npz", "log-like.*--scale none"),
        (lambda: fitted("counts")[0], "sentence-transformers", "row's total"),
        (lambda: fitted("pca")[0], "saelens", "sparse-autoencoder"),
        (lambda: fitted("deep-sparse")[0], "saelens", "no hidden layers"),
        (
            lambda: lowdim.SparseAutoencoder(8, likelihood="bounded", max_epochs=1).fit(IMAGES),
            "saelens",
            "likelihood=gaussian",
        ),
        (lambda: lowdim.fit(table().assign(city=list("abc") * 100), "pca", 2), "onnx", "'city'.*--exclude"),
        (lambda: lowdim.fit(table().assign(side=list("lr") * 150), "pca", 2), "npz", "'side'"),
        (
            lambda: lowdim.fit(table().assign(day=pd.to_datetime(np.arange(300) % 7, unit="D")), "pca", 2),
            "onnx",
            "dates: 'day'",
        ),
        (lambda: lowdim.fit(stories(40)[0], "lsa", 2), "npz", "text"),
        (lambda: lowdim.KSVD(4, n_nonzero_coefs=1, max_iter=1).fit(ROWS), "onnx", "iterative.*autoencoder"),
        (lambda: lowdim.KernelPCA(2).fit(ROWS[:50]), "onnx", "KernelPCA is not"),
        (lambda: lowdim.Imputer(), "onnx", "no codes"),
        (lambda: lowdim.Model(), "onnx", "not fitted"),
        (lambda: fitted("pca")[0], "tflite", "saelens"),
    ],
)
def test_what_cannot_be_exact_is_refused_with_the_reason(make, to, message, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        model = make()
    with pytest.raises(lowdim.InputError, match=message):
        lowdim.export(model, to, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_model_of_data_with_gaps_is_for_complete_rows_only(tmp_path):
    data = table().drop(columns="income")
    model = lowdim.fit(data.assign(height=data.height.mask(data.index % 9 == 0)), "pca", 2)
    with pytest.raises(lowdim.InputError, match=r"missing cells.*--complete-rows"):
        model.export("npz", tmp_path / "out")
    module = model.as_module(complete_rows=True)
    assert_same(module(torch.tensor(data.to_numpy(float))), codes_of(model, data))


def test_a_missing_library_is_named(monkeypatch, tmp_path):
    for to, library, package in (("faiss", "faiss", "faiss-cpu"), ("onnx", "onnxscript", "onnxscript")):
        monkeypatch.setitem(sys.modules, library, None)
        with pytest.raises(lowdim.InputError, match=f"pip install {package}"):
            lowdim.export(fitted("pca")[0], to, tmp_path / "out")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("other", ["notes.txt", "config.json", "model.safetensors"])
def test_a_folder_of_other_files_is_left_alone(other, tmp_path):
    (tmp_path / other).write_text('{"model_type": "bert"}')
    before = contents(tmp_path)
    with pytest.raises(lowdim.InputError, match=f"other files: '{other}'"):
        lowdim.export(fitted("pca")[0], "sentence-transformers", tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("to", "failing"),
    [("npz", "fsync"), ("sentence-transformers", "fsync"), ("sentence-transformers", "rename")],
)
def test_an_export_is_replaced_only_by_a_complete_one(to, failing, tmp_path, monkeypatch):
    lowdim.export(fitted("pca")[0], to, tmp_path / "out")
    before, real = contents(tmp_path), getattr(os, failing)

    def fail(*arguments):
        if failing == "fsync" or str(arguments[0]).endswith(".partial"):
            raise OSError(28, "No space left on device")
        real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(os, failing, fail)
        with pytest.raises(lowdim.InputError, match="No space"):
            lowdim.export(fitted("svd")[0], to, tmp_path / "out")
    assert contents(tmp_path) == before
    lowdim.export(fitted("svd")[0], to, tmp_path / "out")
    assert contents(tmp_path).keys() == before.keys()
    assert contents(tmp_path) != before


@pytest.mark.parametrize("name", ["pca", "plain-table"])
def test_the_command(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, rows, codes = fitted(name)
    model.save("m.lowdim")

    def run(line):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        return stopped.value.code, *capsys.readouterr()

    code, printed, _ = run("export m.lowdim --to npz -o map.npz")
    assert code == 0
    assert ("'height', 'member', 'visits', 'grams'" in printed) == (name == "plain-table")
    with np.load("map.npz") as saved:
        assert_same(rows @ saved["matrix"].T + saved["bias"], codes)
    assert json.loads(run("export m.lowdim --to faiss -o map.faiss --json")[1])["dtype"] == "float32"
    assert "would replace" in run("export m.lowdim --to npz -o m.lowdim")[2]
    assert "has no float64" in run("export m.lowdim --to faiss -o map.faiss --dtype float64")[2]
