"""Every writer against a limit on the size of files, and last a kill in the middle of a write: FOLDER."""

import os
import resource
import shutil
import signal
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import lowdim
from lowdim.data.datasets import Chunk
from lowdim.data.options import ReadOptions
from lowdim.data.read.photos import Photo
from lowdim.data.signals.files import read_recording, write_recording
from lowdim.data.write.files import write
from lowdim.data.write.photos import write_photo

warnings.simplefilter("ignore")
folder = Path(sys.argv[1])
X = np.random.default_rng(0).laplace(size=(1200, 6))
model, images = lowdim.fit(X, "pca", 6), lowdim.fit(X.reshape(8, 30, 30), "pca", 2)
words = lowdim.fit([f"cats w{row} w{row % 7}" for row in range(60)] * 2, "lsa", 2)
recording = read_recording(X, ReadOptions(), 8000)
for channel in recording.channels:
    channel.is_changed = True
photo = Photo((X * 999).astype(np.uint8).reshape(40, 60, 3))

TABLES = ("csv", "tsv.gz", "jsonl", "parquet", "xlsx", "npy", "npz", "mtx", "h5ad")
writers = {
    "model.lowdim": images.save,
    "report.html": model.report().save,
    "export.npz": partial(images.export, "npz"),
    "words.txt": partial(words.decode, X[:, :2]),
    "images": partial(images.decode, X[:3, :2]),
    "sounds": partial(write_recording, recording),
    **{f"codes.{suffix}": partial(model.encode, X) for suffix in TABLES},
    **{
        f"signal.{suffix}": partial(write_recording, recording)
        for suffix in ("wav", "flac", "ogg", "edf", "dat")
    },
    **{
        f"photo.{suffix}": partial(write_photo, photo)
        for suffix in ("png", "jpg", "tif", "webp", "bmp", "npy")
    },
}


def contents():
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
usual = resource.getrlimit(resource.RLIMIT_FSIZE)
for name, writer in writers.items():
    writer(path := folder / name)
    size = max(each.stat().st_size for each in [*path.glob("*")] or [path])
    if name == "images":
        shutil.rmtree(path)  # a folder that has some is refused
    before = contents()
    for room in (0, size // 2, size - 40):  # the last is met only when a buffer is flushed
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
        try:
            writer(path)
            outcome = "no error"
        except Exception as error:
            outcome = f"{type(error).__name__}: {error}"
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        print(name, room, "kept" if contents() == before else "changed", outcome, sep="\t", flush=True)


def killed_after_one_chunk():
    yield Chunk(matrix=X)
    os.kill(os.getpid(), signal.SIGKILL)


(folder / "killed.csv").write_text("earlier")
write(killed_after_one_chunk(), folder / "killed.csv")
