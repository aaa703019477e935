"""Each export, loaded by the library that it is for, against lowdim's own codes of held-out rows."""

from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case
from lowdim.core.sources import dense


def _onnxruntime(path, rows):
    import onnxruntime

    return onnxruntime.InferenceSession(path).run(None, {"rows": rows})[0]


def _numpy(path, rows):
    with np.load(path) as saved:
        return rows @ saved["matrix"].T + saved["bias"]


def _faiss(path, rows):
    import faiss

    return faiss.read_VectorTransform(path).apply(rows)


def _sentence_transformers(path, rows):
    from sentence_transformers.sentence_transformer.modules import Dense

    return Dense.load(path)({"sentence_embedding": torch.tensor(rows)})["sentence_embedding"].detach().numpy()


def _sae_lens(path, rows):
    from sae_lens import SAE

    return SAE.load_from_disk(path).encode(torch.tensor(rows)).detach().numpy()


LOADERS = {
    "onnx": ("onnxruntime", _onnxruntime),
    "npz": ("numpy", _numpy),
    "faiss": ("faiss", _faiss),
    "sentence-transformers": ("sentence_transformers", _sentence_transformers),
    "saelens": ("sae_lens", _sae_lens),
}


def _compared(model, to, rows):
    library, encode = LOADERS[to]
    if find_spec(library) is None:
        return Result(library, None, None, "not installed; use the Python in .venv/loaders")
    with TemporaryDirectory() as folder:
        written = lowdim.export(model, to, Path(folder) / "export")
        found = encode(str(written.path), rows.astype(written.dtype))
    codes = dense(model.transform(rows.astype(np.float64)))
    errors = np.abs(found - codes).max(axis=1) / np.abs(codes).max(axis=1).mean()
    quality = f"{written.dtype}, largest error {errors.max():.1e}, {(errors > 1e-5).sum()} rows past 1e-5"
    return Result(library, None, None, quality)


@case("exports")
def exports():
    vectors, images = datasets.embeddings(), datasets.mnist()
    linear = ("onnx", "npz", "faiss", "sentence-transformers")
    for title, model, (train, test), formats in [
        ("MiniLM, PCA", lowdim.PCA(64), vectors, linear),
        ("MiniLM, compressor", lowdim.Compressor(64, hidden=0, max_time=3), vectors, linear),
        (
            "MiniLM, compressor with a hidden layer",
            lowdim.Compressor(64, hidden=256, max_time=3),
            vectors,
            ["onnx"],
        ),
        ("MiniLM, top-k", lowdim.SparseAutoencoder(1024, max_time=3), vectors, ("onnx", "saelens")),
        ("MNIST, VAE", lowdim.VAE(16, max_time=5), images, ("onnx",)),
    ]:
        model.fit(train)
        yield f"{title}, {len(test):,} rows", [_compared(model, to, test) for to in formats]
