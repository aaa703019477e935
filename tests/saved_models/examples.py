"""The data and the fits behind the saved files. Running this adds any file that is not there yet."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import lowdim
from lowdim.core.model_file import FORMAT_VERSION
from tests.reference import as_double

DIRECTORY = Path(__file__).parent
# No random generator, whose streams may change between NumPy's versions.
X = np.sin(np.outer(np.linspace(0, 3, 200), np.arange(1, 7)) + np.arange(6))
GAPPY = np.where(np.arange(X.size).reshape(X.shape) % 17, X, np.nan)
COUNTS = np.rint(np.exp(2 * X)).astype(int)
LABELS = np.where(np.arange(200) % 7, -1, X[:, 0] > 0.5)
TABLE = pd.DataFrame(
    {
        "number": GAPPY[:, 0],
        "count": COUNTS[:, 1],
        "flag": X[:, 2] > 0,
        "kind": np.array(["a", "b", "c"])[np.arange(200) // 70],
        "day": pd.date_range("2020-01-01", periods=200, unit="ns")[COUNTS[:, 3]],
    }
)
INDEXED_TABLE = TABLE.assign(
    ordered=pd.date_range("2020-01-01", periods=200, unit="ns"),
    day=lambda table: table["ordered"] + pd.to_timedelta(COUNTS[:, 3], "D"),
)
TRENDING = np.column_stack([2.5 * np.arange(200), 0.5 * np.arange(200) + GAPPY[:, 0], GAPPY[:, 1]])
SMALL = {"hidden": 8, "max_epochs": 20}


def _separation(signals):
    with tempfile.TemporaryDirectory() as folder:
        return lowdim.separate(signals, Path(folder) / "sources.npy")


FITS = {
    "pca": (lowdim.PCA(2, whiten=True).fit, GAPPY),
    "partial-pca": (lowdim.PCA(2).partial_fit, X),
    "truncated-svd": (lowdim.TruncatedSVD(2).fit, X),
    "kernel-pca": (lowdim.KernelPCA(2).fit, X[::4]),
    "sparse-pca": (lowdim.SparsePCA(2).fit, GAPPY),
    "random-projection": (lowdim.RandomProjection(4, kind="sparse").fit, X),
    "ica": (lowdim.ICA(2).fit, X),
    "fast-ica": (lowdim.FastICA(2).fit, X),
    "rica": (lowdim.RICA(8, max_epochs=5).fit, X),
    "tica": (lowdim.TICA(4, max_epochs=5).fit, X),
    "deep-rica": (lowdim.DeepRICA(4, max_epochs=1).fit, X.reshape(-1, 2, 3)),
    "dictionary": (lowdim.DictionaryLearning(7, parents=[-1, 0, 0, 1, 1, 2, 2], max_epochs=9).fit, GAPPY),
    "ksvd": (lowdim.KSVD(5, n_nonzero_coefs=2).fit, X),
    "separation": (_separation, X[:, :3]),
    "autoencoder": (lowdim.Autoencoder(1, hidden=16).fit, X),
    "tied": (lowdim.Autoencoder(2, tied=True, init="random", **SMALL).fit, GAPPY),
    "denoising": (lowdim.DenoisingAutoencoder(2, **SMALL).fit, X),
    "top-k": (lowdim.SparseAutoencoder(8, max_epochs=20).fit, X),
    "l1": (lowdim.SparseAutoencoder(8, bottleneck="l1", max_epochs=20).fit, X),
    "convolutional-vae": (lowdim.VAE(2, network="conv", hidden=2, max_epochs=20).fit, X.reshape(-1, 2, 3)),
    "stacked": (lowdim.StackedAutoencoder(2, **SMALL).fit, X),
    "gan": (partial(lowdim.fit, method="gan", n_components=2, hidden=4, max_epochs=5), TABLE),
    "masked-images": (lowdim.MaskedAutoencoder(2, **SMALL).fit, GAPPY.reshape(-1, 2, 3)),
    "masked-tokens": (lowdim.MaskedAutoencoder(2, vocabulary_size=8, **SMALL).fit, COUNTS),
    "masked-lstm": (lowdim.MaskedAutoencoder(2, vocabulary_size=8, network="lstm", **SMALL).fit, COUNTS),
    "compressor": (lowdim.Compressor(2, hidden=8, max_epochs=20).fit, X),
    "comparison": (lambda data: lowdim.compare(data, methods="pca,sparse-pca").model, X),
    "rbm": (partial(lowdim.fit, method="rbm", n_components=5, max_epochs=20), TABLE),
    "dbn": (lowdim.DBN(3, hidden=5, max_epochs=10).fit, X),
    "dbm": (lowdim.DBM(3, hidden=(5, 4), max_epochs=10).fit, X > 0),
    "table": (partial(lowdim.fit, method="vae", n_components=2, **SMALL), TABLE),
    "counts": (partial(lowdim.fit, method="vae", n_components=2, scale="counts", **SMALL), COUNTS),
    "lsa": (
        partial(lowdim.fit, method="lsa", n_components=2),
        [f"w{a} w{b} w{c}" for a, b, c in COUNTS[:, :3]],
    ),
    "subwords": (
        partial(lowdim.fit, method="masked-autoencoder", n_components=2, vocabulary_size=300, **SMALL),
        [f"cat{a} saw dog{b} and owl{c}" for a, b, c in COUNTS[:, :3]],
    ),
    "lossless-table": (partial(lowdim.fit, method="pca", n_components=6), TABLE.dropna()),
    "anomalies": (lowdim.AnomalyDetector().fit, TABLE),
    "anomalies-indexed": (lowdim.AnomalyDetector().fit, INDEXED_TABLE),
    "anomalies-by-pca": (lowdim.AnomalyDetector("pca").fit, X),
    "imputer": (lowdim.Imputer().fit, GAPPY),
    "imputer-trend": (lowdim.Imputer().fit, TRENDING),
    "imputer-network": (lowdim.Imputer().fit, np.tile(GAPPY[:, :3].round(1), (11, 1))),
    "spread": (partial(lowdim.FewLabelClassifier(lowdim.PCA(2)).fit, y=LABELS), X),
    "fine-tuned": (
        partial(lowdim.FewLabelClassifier(lowdim.VAE(2, **SMALL), method="fine-tune").fit, y=LABELS),
        X,
    ),
}


def find_saved_file(name):
    """Return the existing file of any format version, or else the path in the current format's directory."""
    return next(
        DIRECTORY.glob(f"format-*/{name}.lowdim"), DIRECTORY / f"format-{FORMAT_VERSION}/{name}.lowdim"
    )


def results(model, data):
    """The first rows' codes and reconstructions, or their probabilities."""
    if isinstance(model, lowdim.FewLabelClassifier):
        return model.predict_proba(data[:20])
    if isinstance(model, lowdim.AnomalyDetector):
        return model.score_samples(data[:20])
    if isinstance(model, lowdim.Imputer):
        return model.transform(data[:20])
    if isinstance(model, lowdim.Model):
        data, model = model.examples(data[:20]).values, model.estimator
    model = getattr(model, "ica", model)
    codes = model.transform(data[:20])
    if model.layout_.is_tokens:
        return np.column_stack(
            [codes, model.candidates(data[:20], np.eye(data.shape[1], dtype=bool)[[2] * 20], 2)[1]]
        )
    return np.column_stack([as_double(codes), model.inverse_transform(codes).reshape(20, -1)])


if __name__ == "__main__":
    for name, (fit, data) in FITS.items():
        if not (path := find_saved_file(name)).exists():
            path.parent.mkdir(exist_ok=True)
            (model := fit(data)).save(path)
            np.savetxt(path.with_suffix(".txt"), results(model, data), "%.8g")
