"""The data that the cases use. docs/benchmarks.md says what goes in the folder."""

import gzip
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.feature_extraction.text import TfidfVectorizer

FOLDER = Path("data")


class Absent(Exception):
    pass


def path(name):
    if not (FOLDER / name).exists():
        raise Absent(FOLDER / name)
    return FOLDER / name


def scratch(name):
    """Where a case keeps what it has made."""
    return Path(tempfile.gettempdir()) / f"lowdim-{name}"


def mnist():
    files = (path(f"mnist/{part}-images-idx3-ubyte.gz") for part in ("train", "t10k"))
    pixels = (np.frombuffer(gzip.decompress(file.read_bytes()), "u1", offset=16) for file in files)
    return [values.reshape(-1, 784) / np.float32(255) for values in pixels]


def mnist_labels():
    files = (path(f"mnist/{part}-labels-idx1-ubyte.gz") for part in ("train", "t10k"))
    return [np.frombuffer(gzip.decompress(file.read_bytes()), "u1", offset=8).astype(int) for file in files]


def news_topics():
    """The embeddings with their topics, as training rows, their labels, test rows and theirs."""
    topics = pd.read_csv(path("ag_news/test.csv"), header=None)[0].to_numpy()
    parts = _split(np.column_stack([np.load(path("ag_news/minilm_embeddings.npy")), topics]))
    return [each for part in parts for each in (part[:, :-1], part[:, -1].astype(int))]


def tokens():
    """MiniLM's output for each token of AG News. The test tokens come from other articles."""
    cache = scratch("minilm-tokens.npz")
    if not cache.exists():
        import torch
        from transformers import AutoModel, AutoTokenizer

        name = "sentence-transformers/all-MiniLM-L6-v2"
        tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
        items = pd.read_csv(path("ag_news/test.csv"), header=None)
        texts, parts = (items[1] + " " + items[2]).tolist(), []
        for start in range(0, len(texts), 100):
            batch = tokenizer(
                texts[start : start + 100], padding=True, truncation=True, max_length=64, return_tensors="pt"
            )
            with torch.no_grad():
                parts.append(model(**batch).last_hidden_state[batch.attention_mask.bool()].numpy())
        np.savez(cache, np.concatenate(parts[:-4]), np.concatenate(parts[-4:]))
    return list(np.load(cache).values())


def embeddings():
    return _split(np.load(path("ag_news/minilm_embeddings.npy")))


def patches(side=16, per_photo=700):
    """The test patches come from other photos."""
    generator, parts = np.random.default_rng(0), []
    for file in sorted(path("bsd68").glob("*.png")):
        windows = np.lib.stride_tricks.sliding_window_view(np.asarray(Image.open(file)), (side, side))
        corners = generator.integers(windows.shape[:2], size=(per_photo, 2))
        parts.append(windows[corners[:, 0], corners[:, 1]].reshape(-1, side * side) / np.float32(255))
    return np.concatenate(parts[:56]), np.concatenate(parts[56:])


def small_patches():
    """8 x 8 patches, shuffled, each centred and of length 1. Flat ones are left out."""
    parts = []
    for part in patches(8, 4200):
        part = np.random.default_rng(0).permutation(part - part.mean(axis=1, keepdims=True))
        lengths = np.linalg.norm(part, axis=1, keepdims=True)
        parts.append((part / lengths.clip(1e-4))[lengths[:, 0] > 1e-4])
    return parts


def adbench(name):
    return _split(np.load(path(f"adbench/{name}.npz"))["X"])


def _split(X):
    X = np.random.default_rng(0).permutation(X.astype(np.float32))
    return X[: len(X) * 4 // 5], X[len(X) * 4 // 5 :]


def news_tfidf():
    items = pd.read_csv(path("ag_news/test.csv"), header=None)
    return TfidfVectorizer(ngram_range=(1, 2)).fit_transform(items[1] + " " + items[2])


def planted(n_rows, n_columns, power):
    """A random matrix whose singular values are j to the minus `power`."""
    generator, rank = np.random.default_rng(0), min(n_rows, n_columns)

    def orthonormal(length):
        gaussian = generator.standard_normal((length, rank))
        if length < 2 * rank:
            return np.linalg.qr(gaussian)[0]
        return gaussian @ np.linalg.inv(np.linalg.cholesky(gaussian.T @ gaussian)).T

    return (orthonormal(n_rows) * np.arange(1.0, rank + 1) ** -power) @ orthonormal(n_columns).T
