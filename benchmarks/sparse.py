"""The top-k autoencoder, against sparsify and against planted features."""

import io
from contextlib import redirect_stdout
from functools import partial

import torch

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, in_ever_less_time, watched
from tests.reference import planted_features, share_found

_UNITS, _ACTIVE, _BATCH, _EPOCHS = 6144, 32, 2048, 3  # sparsify's batch is 32 texts of 64 tokens


def _fit_sparsify(train, optimiser_name, n_steps):
    """The steps of sparsify's own trainer, which cannot be given stored vectors."""
    with redirect_stdout(io.StringIO()):
        from schedulefree import ScheduleFreeWrapper
        from sparsify import SparseCoder, SparseCoderConfig
        from sparsify.sign_sgd import SignSGD
        from transformers import get_linear_schedule_with_warmup

    torch.manual_seed(0)
    rows = torch.from_numpy(train)
    coder = SparseCoder(rows.shape[1], SparseCoderConfig(num_latents=_UNITS, k=_ACTIVE))
    coder.b_dec.data = rows.mean(dim=0)
    if optimiser_name == "its default":
        optimiser = ScheduleFreeWrapper(
            SignSGD(coder.parameters(), 5e-3 / (_UNITS / 2**14) ** 0.5), momentum=0.95
        )
        optimiser.train()
        schedules = []
    else:
        optimiser = torch.optim.Adam(coder.parameters(), 4e-3, fused=True)
        schedules = [get_linear_schedule_with_warmup(optimiser, n_steps // 20, n_steps)]
    order = torch.cat([torch.randperm(len(rows)) for _ in range(_EPOCHS)])
    for ids in order.split(_BATCH)[:n_steps]:
        coder.set_decoder_norm_to_unit_norm()
        coder(rows[ids]).fvu.backward()
        coder.remove_gradient_parallel_to_decoder_directions()
        for part in (optimiser, *schedules):
            part.step()
        optimiser.zero_grad()
    if not schedules:
        optimiser.eval()
    return coder


def _quality(unexplained, dead_share):
    return f"unexplained {unexplained:.4f}, {dead_share:.1%} dead"


@case("sparse-sparsify")
def against_sparsify():
    train, test = datasets.tokens()
    n_steps, peers, targets = _EPOCHS * len(train) // _BATCH, [], []
    make = partial(lowdim.SparseAutoencoder, _UNITS, n_nonzero_coefs=_ACTIVE)
    make(max_epochs=1).fit(train[:5000])
    for name in ("its default", "Adam at 4e-3"):
        _fit_sparsify(train, name, 2)
        seconds, megabytes, coder = watched(partial(_fit_sparsify, train, name, n_steps), interval=0.5)
        with torch.no_grad():
            outputs = coder(torch.from_numpy(test))
        targets.append(
            ((outputs.sae_out.numpy() - test) ** 2).sum() / ((test - train.mean(axis=0)) ** 2).sum()
        )
        dead = 1 - len(outputs.latent_indices[outputs.latent_acts > 0].unique()) / _UNITS
        peers.append(
            Result(f"sparsify, {name}", seconds, megabytes, _quality(targets[-1], dead), is_peer=True)
        )

    last = make(batch_size=_BATCH, max_epochs=1).fit(train).history_[-1]
    steps = [Result("lowdim, with its validation", last["seconds"] / last["step"], None, "")]
    steps += [Result(peer.name, peer.seconds / n_steps, None, "", is_peer=True) for peer in peers]
    yield f"one step of {_BATCH:,} x {train.shape[1]} with {_UNITS:,} units", steps

    def judge(model):
        found = model.sparsity(test)
        return found.unexplained_variance, _quality(found.unexplained_variance, found.dead_share)

    for peer, target, speed_ups in zip(peers, targets, [(8, 12, 16), (3, 4, 5)], strict=True):
        ours = in_ever_less_time(make, train, judge, target, peer.seconds, speed_ups)
        yield f"sparsify's figure after {_EPOCHS} epochs, in ever less time", [*ours, peer]


@case("sparse-planted")
def planted():
    results = []
    for n_columns, n_features, n_active in ((64, 256, 4), (128, 512, 8), (256, 2048, 8)):
        rows, features = planted_features(100_000, n_columns, n_features, n_active)
        model = lowdim.SparseAutoencoder(n_features, n_nonzero_coefs=n_active)
        seconds, megabytes, _ = watched(partial(model.fit, rows), interval=0.1)
        name = f"{n_active} of {n_features:,} in {n_columns} columns"
        results.append(
            Result(name, seconds, megabytes, f"{share_found(features, model.components_):.1%} found")
        )
    yield "100,000 rows, with as many units as features", results
