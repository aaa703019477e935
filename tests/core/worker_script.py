"""What each of two processes runs in test_workers.py."""

import os
import sys
from pathlib import Path

import numpy as np
import torch

import lowdim
from lowdim.cli.main import main
from lowdim.core.workers import join_workers
from lowdim.data.codecs.cell_reader import CellReader
from lowdim.model import turns

folder = Path(sys.argv[1])
torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
results = {}

if rank == 0:  # if either fit communicated, it would wait for the other worker for ever
    results["alone"] = lowdim.PCA(3).fit(np.load(folder / "wide.npy")).components_
    lowdim.Autoencoder(2, max_epochs=2).fit(lowdim.scan(folder / "curved-*.npy"))

# The largest goes by messages, and the others through shared memory, one after another.
workers = join_workers()
for step, length in enumerate([3, 2000, 2000, 50_000, 2000, 2_000_000]):
    total = workers.sum(np.arange(length, dtype=np.float32 if step % 2 else float) * (step + rank))
    results[f"sum {step}"] = np.abs(total - np.arange(length) * (2 * step + 1)).max() / total.max()

wide, gaps, curved = (
    lowdim.scan(folder / name, distributed=True) for name in ("wide.npy", "gaps.npy", "curved-*")
)
results["gram"] = lowdim.PCA(3).fit_transform(wide)
results["krylov"] = lowdim.PCA(3, svd_solver="arpack", tol=1e-16, random_state=None).fit_transform(wide)
results["partial"] = lowdim.PCA(3).partial_fit(wide).transform(wide)
results["svd"] = lowdim.TruncatedSVD(3).fit_transform(wide)
results["gaps"] = lowdim.PCA(2).fit_transform(gaps)
results["one row"] = lowdim.PCA(3).fit(wide).transform(lowdim.scan(folder / "one.npy", distributed=True))
for name, limit in (("epochs", {"max_epochs": 100}), ("timed", {"max_epochs": 3, "max_time": 60 + rank})):
    results[name] = lowdim.Autoencoder(2, **limit).fit(curved).reconstruct(np.load(folder / "new.npy"))
try:
    lowdim.PCA(2).fit(lowdim.scan(folder / "infinite.npy", distributed=True))
except lowdim.InputError as error:
    results["error"] = str(error)
for bottleneck in ("l1", "kl"):  # these steer by the firing rates of a batch
    sparse = lowdim.SparseAutoencoder(16, bottleneck=bottleneck, max_epochs=1).fit(curved)
    results[bottleneck] = np.concatenate([weights.ravel() for weights in sparse.weights_.values()])
results["ica"] = lowdim.ICA().fit_transform(lowdim.scan(folder / "sources.npy", distributed=True))


def command(line):
    try:
        main(line.split())
    except SystemExit as stopped:
        return stopped.code


def counting(reader, batch, first_row, parse=CellReader._values):
    results["parsed"] += len(batch)
    return parse(reader, batch, first_row)


# As on another machine, the second worker lacks the folder that the results go in.
os.chdir(folder / ("second" if rank else "first"))
CellReader._values, results["parsed"], turns._MOST_ROWS = counting, 0, 70
fit = command("fit ../table-*.parquet --method pca --dim 3 -o out/table.lowdim")
results["parsed in the fit"], results["parsed"] = results["parsed"], 0
model = "../first/out/table.lowdim"
torch.distributed.barrier()
encode = command(f"encode {model} ../table-*.parquet -o out/codes.parquet")
results["parsed in encoding"] = results["parsed"]
lines = [
    f"decode {model} ../first/out/codes.parquet -o out/back.parquet",
    f"encode {model} ../table.csv -o out/from-csv.parquet",
    "encode ../curved.lowdim ../curved-*.npy -o out/codes.npy",
    "encode ../curved.lowdim ../single.npy -o out/single.npy",
    "fit ../table-*.parquet --method vae --dim 2 --set max_epochs=1 -o out/vae.lowdim",
    "encode ../curved.lowdim ../infinite.npy -o out/never.npy",
    "encode ../curved.lowdim ../single.npy -o nowhere/never.npy",
    "fit ../infinite.parquet --method pca -o out/never.lowdim",
]
results["exits"] = [fit, encode, *map(command, lines)]
np.savez(folder / f"results-{rank}.npz", **results)
torch.distributed.destroy_process_group()
