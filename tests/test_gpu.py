"""Every method with device="cuda": on a GPU if there is one, and always on a stand-in for it."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

import lowdim
from lowdim.core import devices
from lowdim.neural.training import sizing
from tests.reference import curved
from tests.stand_in_gpu import OnDevice, stand_in_gpu

X = curved(320).astype(np.float32)
IMAGES = curved(128, 64).reshape(-1, 8, 8).astype(np.float32)
GAPPY = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
TOKENS = np.random.default_rng(0).integers(20, size=(60, 1)) + np.arange(12)
TABLE = pd.DataFrame(
    {"a": GAPPY[:, 0], "b": X[:, 1] > 0, "c": np.array(["x", "y", "z"])[X[:, 2:5].argmax(axis=1)]}
    | {"d": np.rint(np.exp(2 * X[:, 5])).astype(int), "e": X[:, 6]}
)
SHORT = {"max_epochs": 2}
FITS = [
    (lowdim.PCA(2), X),
    (lowdim.PCA(2, svd_solver="arpack"), X),
    (lowdim.TruncatedSVD(2), X),
    (lowdim.KernelPCA(2), X),
    (lowdim.KernelPCA(2, n_landmarks=100), X),
    (lowdim.SparsePCA(2), X),
    (lowdim.ICA(2), X),
    (lowdim.RICA(16, **SHORT), X),
    (lowdim.TICA(16, **SHORT), X),
    (lowdim.DictionaryLearning(8, max_epochs=1), X),
    (lowdim.KSVD(8, n_nonzero_coefs=2, max_iter=1, dict_init=X[:8]), X),
    (lowdim.Autoencoder(2, max_epochs=6), X),
    (lowdim.Autoencoder(2, tied=True, init="random", **SHORT), GAPPY),
    (lowdim.DenoisingAutoencoder(2, network="conv", **SHORT), IMAGES),
    (lowdim.SparseAutoencoder(24, max_epochs=8), X),
    (lowdim.SparseAutoencoder(24, bottleneck="l1", **SHORT), X),
    (lowdim.SparseAutoencoder(24, bottleneck="kl", **SHORT), X),
    (lowdim.VAE(2, total_correlation=1, **SHORT), X > 0),
    (lowdim.VAE(2, n_importance_samples=2, **SHORT), X),
    (lowdim.StackedAutoencoder(2, hidden=8, max_epochs=1), X),
    (lowdim.MaskedAutoencoder(2, **SHORT), IMAGES),
    (lowdim.MaskedAutoencoder(4, vocabulary_size=32, **SHORT), TOKENS),
    (lowdim.MaskedAutoencoder(4, vocabulary_size=32, network="lstm", **SHORT), TOKENS),
    (lowdim.Compressor(3, hidden=8, **SHORT), X),
    (lowdim.RBM(30, **SHORT), GAPPY),
    (lowdim.RBM(6, persistent=False, **SHORT), X > 0),
    (lowdim.DBN(3, hidden=5, max_epochs=1), X),
    (lowdim.DBM(3, hidden=(5, 4), max_epochs=1), X > 0),
    (lowdim.GAN(2, max_epochs=1), GAPPY),
    (lowdim.GAN(2, network="conv", max_epochs=1), IMAGES),
]
REAL = pytest.param("real", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))
pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")


@pytest.fixture(params=["stand-in", REAL])
def on_gpu(request, monkeypatch):
    """Runs some work, in mixed precision where it may be, and checks that the device was used."""

    def run(work):
        with monkeypatch.context() as patch:
            patch.setattr(sizing, "_LEAST_PRODUCTS_TO_MIX", 0)
            if request.param == "real":
                torch.cuda.reset_peak_memory_stats()
                before, result = torch.cuda.memory_allocated(), work()
                assert torch.cuda.max_memory_allocated() > before
                return result
            with stand_in_gpu(patch):
                before, result = OnDevice.n_products, work()
            assert OnDevice.n_products > before
            return result

    return run


@pytest.mark.parametrize(("estimator", "data"), FITS, ids=[repr(pair[0]) for pair in FITS])
def test_a_fit_on_the_gpu_scores_as_on_the_cpu(estimator, data, on_gpu, tmp_path):
    on_gpu(lambda: clone(estimator).set_params(device="cuda").fit(data).save(tmp_path / "model"))
    expected = clone(estimator).set_params(device="cpu").fit(data).score(data)
    # The file is opened where there may be no GPU.
    assert lowdim.load(tmp_path / "model").score(data) == pytest.approx(expected, abs=0.05)


def test_the_jobs_train_on_the_gpu(on_gpu):
    complete = curved(2240).astype(np.float32)  # enough distinct rows for the imputer's network
    is_missing = np.random.default_rng(0).random(complete.shape) < 0.05
    filled = on_gpu(
        lambda: lowdim.Imputer(device="cuda").fit_transform(np.where(is_missing, np.nan, complete))
    )
    assert np.mean((filled - complete)[is_missing] ** 2) < 0.2 * complete.var()
    few = lowdim.FewLabelClassifier(lowdim.VAE(4, **SHORT), method="fine-tune", device="cuda")
    assert on_gpu(lambda: few.fit(X, X[:, 0] > np.median(X[:, 0]))).accuracy_ > 0.7


@pytest.mark.parametrize("method", ["vae", "rbm", "gan"])
def test_a_table_fits_on_the_gpu(method, on_gpu):
    model = on_gpu(lambda: lowdim.fit(TABLE, method, 3, device="cuda", **SHORT))
    expected = lowdim.fit(TABLE, method, 3, device="cpu", **SHORT).variance_explained(TABLE)
    assert model.variance_explained(TABLE) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("solver", ["full", "randomized"])
@pytest.mark.parametrize("room", [0, 2**31])
def test_small_variances_are_right_whether_or_not_the_rows_stay(solver, room, on_gpu, monkeypatch, rng):
    monkeypatch.setattr(devices.Device, "room", room)
    mixing = np.linalg.qr(rng.standard_normal((240, 240)))[0] * np.logspace(0, -24, 240).clip(1e-4)
    rows = (rng.standard_normal((70_000, 240), np.float32) @ mixing.T + 50).astype(np.float32)
    model = on_gpu(lambda: lowdim.PCA(24, svd_solver=solver, device="cuda").fit(rows))
    exact = np.linalg.eigvalsh(np.cov(rows.T, dtype=np.float64))[::-1][:24]
    np.testing.assert_allclose(model.explained_variance_, exact, rtol=2e-4)


@pytest.mark.parametrize("setting", ["autocast", "tf32"])
@pytest.mark.parametrize(
    "estimator",
    [
        lowdim.PCA(8),
        lowdim.KernelPCA(8),
        lowdim.KernelPCA(8, n_landmarks=100),
        lowdim.DictionaryLearning(8, max_epochs=1),
        lowdim.KSVD(8, n_nonzero_coefs=2, max_iter=1),
    ],
    ids=repr,
)
def test_a_program_that_rounds_its_own_products_gets_the_same_codes(estimator, setting, on_gpu, request):
    rows = curved(600, 64).astype(np.float32)

    def codes():
        return clone(estimator).set_params(device="cuda").fit_transform(rows)

    def codes_with_rounding():
        if setting == "tf32":
            products = torch.backends.cuda.matmul
            request.addfinalizer(partial(setattr, products, "fp32_precision", products.fp32_precision))
            products.fp32_precision = "tf32"
        with torch.autocast(torch.device(devices._gpus()[0]).type, torch.bfloat16, setting == "autocast"):
            return codes()

    expected, found = on_gpu(codes), on_gpu(codes_with_rounding)
    assert found.dtype == expected.dtype
    assert np.linalg.norm(found - expected) < 2e-3 * np.linalg.norm(expected)
