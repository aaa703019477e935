"""Training steps and PCA on a GPU, against plain PyTorch. Without one, the cases are skipped."""

import copy
from functools import partial

import numpy as np
import torch
from torch import nn

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, race, timed

_STEPS = 2000


def gpu():
    if not torch.cuda.is_available():
        raise datasets.Absent("a GPU")
    return "cuda"


class TopK(nn.Module):
    def forward(self, responses):
        values, units = responses.topk(32, sorted=False)
        return torch.zeros_like(responses).scatter(1, units, values.relu())


def plain_loop(network, rows, size, n_steps):
    """With the data on the device, bfloat16 and fused Adam."""
    optimiser = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    for _ in range(n_steps):
        batch = rows[torch.randint(len(rows), (size,), device=rows.device)]
        with torch.autocast(rows.device.type, torch.bfloat16):
            loss = (network(batch) - batch).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return loss.item()  # waits for the device


def steps(device, train, batch):
    width = train.shape[1]
    inner = [nn.Linear(512, 512), nn.GELU()]
    halves = [
        [nn.Linear(n_in, 512), nn.GELU(), *copy.deepcopy(inner), nn.Linear(512, n_out)]
        for n_in, n_out in ((width, 32), (32, width))
    ]
    pairs = {
        "autoencoder": (lowdim.Autoencoder(32, hidden=(512, 512)), [*halves[0], *halves[1]]),
        "top-k": (
            lowdim.SparseAutoencoder(6144, n_nonzero_coefs=32),
            [nn.Linear(width, 6144), TopK(), nn.Linear(6144, width)],
        ),
    }
    for name, (model, layers) in pairs.items():
        model.set_params(device=device, batch_size=batch, max_epochs=1).fit(train)
        last = model.set_params(max_epochs=_STEPS * batch / len(train)).fit(train).history_[-1]
        loop = partial(
            plain_loop, nn.Sequential(*layers).to(device), torch.from_numpy(train).to(device), batch
        )
        loop(3)
        peer = Result(
            "plain loop", timed(partial(loop, last["step"]))[0] / last["step"], None, "", is_peer=True
        )
        yield (
            f"one {name} step of {batch:,} rows",
            [Result("lowdim", last["seconds"] / last["step"], None, ""), peer],
        )


def pca(device, rows):
    """Both start and end on the host. The peer's ratio counts at the first setting that is as accurate."""
    centred = rows - rows.mean(axis=0)
    exact = np.linalg.eigvalsh((centred.T @ centred).astype(float))[-50:].sum()

    def peer(n_iter):
        return (
            torch.pca_lowrank(torch.from_numpy(rows).to(device), 60, niter=n_iter)[2][:, :50].T.cpu().numpy()
        )

    def missed(axes):
        return 1 - np.square(centred @ axes.T.astype(rows.dtype), dtype=float).sum() / exact

    contenders = {"lowdim": lambda: lowdim.PCA(50, device=device).fit(rows).components_}
    n_iter = next(
        (
            count
            for count in (2, 4, 8, 16)
            if missed(peer(count)) <= max(missed(contenders["lowdim"]()), 1e-5)
        ),
        32,
    )
    contenders[f"torch.pca_lowrank, niter={n_iter}"] = partial(peer, n_iter)
    yield (
        f"50 components of {rows.shape[0]:,} x {rows.shape[1]:,}",
        race(contenders, lambda axes: f"variance missed {missed(axes):.1e}", 3),
    )


@case("gpu-steps")
def steps_of_two_sizes():
    for batch in (256, 2048):
        yield from steps(gpu(), datasets.mnist()[0], batch)


case("gpu-pca")(lambda: pca(gpu(), datasets.planted(50_000, 4000, 0.5).astype(np.float32)))
