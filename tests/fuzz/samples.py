"""One small good file of each kind that lowdim reads."""

import gzip
import struct
from functools import partial

import edfio
import numpy as np
import scipy.io
import soundfile
import tifffile
from PIL import Image
from scipy import sparse

from tests.forms import FORMS, orders

_TABLES = ("csv", "csv.gz", "semicolons and decimal commas", "utf-16", "title", "no header", "parquet")
_TABLES += ("spaces before quotes", "json lines", "xlsx")
_TIFF_STACKS = {
    "ome": {"kind": "ome", "compression": "lzw"},
    "imagej": {"kind": "imagej", "truncate": True},
    "tiled": {"tile": (16, 16), "compression": "zlib"},
}


def write_samples(folder):
    """The path of each, in a folder of its own that is named after its kind."""
    X = np.sin(np.outer(np.arange(24), [1, 2.3, 3.7]))
    pixels = (127 + 100 * X.reshape(4, 6, 3)).astype(np.uint8)
    frame = orders(24).assign(at=[f"{day + 1}/03/2024 10:{day:02}" for day in range(24)])
    writers = {
        "array.npy": lambda path: np.save(path, X),
        "arrays.npz": lambda path: np.savez(path, X=X, y=X[:, 0]),
        "csr.npz": lambda path: sparse.save_npz(path, sparse.csr_array(X)),
        "coo.npz": lambda path: sparse.save_npz(path, sparse.coo_array(X)),
        "dense.mtx": lambda path: scipy.io.mmwrite(path, X),
        "symmetric.mtx": lambda path: scipy.io.mmwrite(path, X[:5] @ X[:5].T, symmetry="symmetric"),
        "sparse.mtx": lambda path: scipy.io.mmwrite(path, sparse.coo_array(X)),
        "idx3-ubyte": lambda path: path.write_bytes(_idx(pixels)),
        "idx3-ubyte.gz": lambda path: path.write_bytes(gzip.compress(_idx(pixels), mtime=0)),
        "aligned.dat": lambda path: np.savetxt(path, X, "%9.4f"),
        "records.json": lambda path: frame.assign(tags=[[1, 2]] * 24).to_json(path, orient="records"),
        "prose.txt": lambda path: path.write_text(
            "".join(f"the {a} cats saw {a % 5} dogs\n" for a in range(24))
        ),
        "signal.csv": lambda path: np.savetxt(
            path, np.c_[np.arange(24) / 8, X], "%.3f", ",", header="t,a,b,c"
        ),
        "signal.wav": lambda path: soundfile.write(path, X / 2, 8000),
        "signal.flac": lambda path: soundfile.write(path, X / 2, 8000),
        "signal.edf": lambda path: edfio.Edf([edfio.EdfSignal(each, 8) for each in X.T]).write(path),
    }
    for suffix in ("png", "jpg", "bmp", "gif", "tif", "webp"):
        writers[f"image.{suffix}"] = lambda path: [
            Image.fromarray(each).save(path.with_stem(stem))
            for stem, each in (("image", pixels), ("other", ~pixels))
        ]
    stack = np.moveaxis(pixels, 2, 0)
    for kind, options in _TIFF_STACKS.items():
        writers[f"{kind}/image.tif"] = partial(
            tifffile.imwrite, data=stack, photometric="minisblack", **options
        )
    paths = {}
    for kind in (*_TABLES, *writers):
        (own := folder / kind.partition("/")[0]).mkdir()
        paths[kind] = own / kind.rpartition("/")[2] if kind in writers else FORMS[kind](frame, own)
        if kind in writers:
            writers[kind](paths[kind])
    return paths


def _idx(pixels):
    return struct.pack(">4B3I", 0, 0, 8, 3, *pixels.shape) + pixels.tobytes()
