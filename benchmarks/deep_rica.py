"""DeepRICA: its split, its speed and its largest size.

Run as a module under torchrun, it is one worker of the case `deep-rica-split`.
"""

import json
import math
import subprocess
import sys
import time
from functools import partial

import numpy as np
import torch

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, watched
from lowdim.core.inputs import as_image_rows
from lowdim.core.threads import own_threads
from lowdim.core.workers import join_workers
from lowdim.independent.deep import learning, memory
from lowdim.independent.deep.layer import Split
from lowdim.independent.deep.network import Network
from lowdim.independent.deep.regions import Team, joined_team
from lowdim.independent.deep.retina import Retina
from lowdim.independent.deep.stages import PAPER_IMAGE, plan_stages
from lowdim.neural.training.fitting import Training

BATCH = 256
ROOM = 20e9
SPLIT_STAGES, SPLIT_IMAGE = [{"field": 10, "maps": 2, "pool": 3, "norm": 3}] * 3, (102, 50, 3)


def paper_stages(side):
    return plan_stages("paper", (side, side, 3), None)


def count(stages):
    return sum(stage.n_weights for stage in stages)


def border_bytes(stages, n_regions, batch):
    """What each region sends in a joint step: its borders upwards, and the gradients of those that it got."""
    sent, splits = np.zeros(n_regions), [Split.of(stage, n_regions) for stage in stages]
    trades = [
        (own.responses, own.pooled_from, stage.responses) for own, stage in zip(splits, stages, strict=True)
    ]
    trades += [
        (own.outputs, above.read, stage.outputs)
        for own, above, stage in zip(splits, splits[1:], stages, strict=False)
    ]
    for held, wanted, shape in trades:
        shared = np.array([[len({*own} & {*other}) for other in wanted] for own in held]) * (
            1 - np.eye(n_regions)
        )
        sent += (shared.sum(axis=0) + shared.sum(axis=1)) * math.prod(shape[1:]) * batch * 4
    return sent


def compare_with_one_process():
    workers, stages = join_workers(), plan_stages(SPLIT_STAGES, SPLIT_IMAGE, None)
    images = torch.tensor(np.random.default_rng(0).laplace(size=(*SPLIT_IMAGE, 32)), dtype=torch.float32)

    def step(team):
        network, found = Network.untrained(stages, team, None, 0), {}
        network.cost(network.band_of(images), range(3), calibrates=True)
        band = team.deal(images[..., slice(*team.workers.share(32))], network.layers[0].split.read)
        team.border_bytes = 0
        cost = network.descend(band, range(3), lambda slab, gradient: found.update({slab: gradient.clone()}))
        layers = network.layers
        return (
            cost,
            [torch.cat([found[slab] for slab in each.slabs]).view_as(each.weights) for each in layers],
            layers,
        )

    expected_cost, expected, _ = step(Team())
    for n_regions in (4, 2):
        with joined_team(workers, n_regions) as team:
            cost, gradients, layers = step(team)
        parts = [
            whole[layer.split.blocks[team.region]] for whole, layer in zip(expected, layers, strict=True)
        ]
        error = max(
            float((own - part).norm() / part.norm()) for own, part in zip(gradients, parts, strict=True)
        )
        figures = (
            abs(cost / expected_cost - 1),
            error,
            sum(own.numel() for own in gradients),
            team.border_bytes,
        )
        most = np.max(workers.gather(figures), axis=0)
        if workers.is_first:
            print(json.dumps([n_regions, *most.tolist()]))


@case("deep-rica-split")
def split():
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=4", "--rdzv-backend=c10d"]
    command = [
        sys.executable,
        *launcher,
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        "-m",
        __name__,
    ]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    stages, results = plan_stages(SPLIT_STAGES, SPLIT_IMAGE, None), []
    for n_regions, cost, gradient, weights, sent in map(json.loads, lines):
        planned = border_bytes(stages, n_regions, 8 * n_regions).max()
        quality = (
            f"relative error: loss {cost:.0e}, gradients {gradient:.0e}; per worker at most "
            f"{weights / count(stages):.1%} of the weights, and {sent:,.0f} bytes ({planned:,.0f} planned)"
        )
        results.append(Result(f"{n_regions} regions x {4 // n_regions} teams", None, None, quality))
    yield f"a joint step of {count(stages):,} weights on 4 workers, against one process", results


def product_rate(device):
    """The best float32 operations per second that NumPy or torch reach on one large product."""
    side = 2048 if device == "cpu" else 8192
    square, seconds = torch.rand(side, side, device=device), []
    for matrix in (square, square.numpy() if device == "cpu" else square) * 2:
        started = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        seconds.append(time.perf_counter() - started)
    time.sleep(0.2)  # lets NumPy's idle threads stop spinning
    return 2 * side**3 / min(seconds)


def step_seconds(side, trained, n_steps, device="cpu"):
    """The quickest of some whole steps, from 8-bit images to updated weights, and of the products between."""
    stages = paper_stages(side)[: trained.stop]
    images = np.random.default_rng(0).integers(256, size=(BATCH, side, side, 3), dtype=np.uint8)
    rows = as_image_rows(images)
    retina = Retina.of(rows.matrix().mean(axis=0), rows.layout.picture, rows.matrix()[:16], 18)
    material = learning.Material(
        Network.untrained(stages, Team(), None, 0, device), retina, rows.matrix()[:16]
    )
    training = Training.of(lowdim.DeepRICA(), rows)
    task, seconds = learning.Learning(material, trained, training, learning.pace_of(stages, 1)), []
    task.validate()
    losses, rates = [], []
    for _ in range(n_steps):
        with own_threads():  # as in the trainer
            started = time.perf_counter()
            losses.append(task.step(rows.matrix(), 0.1, 1))
            seconds.append(time.perf_counter() - started)
        rates.append(product_rate(device))
    return min(seconds), max(rates), losses


def operations(side, trained):
    """Only the filters' products. The textbook's gradient would take more of them."""
    stages = paper_stages(side)
    below = sum(2 * BATCH * stage.n_weights for stage in stages[: trained.start])
    return below + sum(stages[at].operations(BATCH, to_inputs=at > trained.start) for at in trained)


def rate_result(name, side, trained, n_steps, device="cpu"):
    _, megabytes, (seconds, best_rate, losses) = watched(
        partial(step_seconds, side, trained, n_steps, device), interval=0.1
    )
    rate = operations(side, trained) / seconds
    quality = (
        f"{rate / 1e9:,.0f} GFLOP/s, {rate / best_rate:.0%} of one float32 product's {best_rate / 1e9:,.0f}; "
        f"loss {losses[0]:,.0f} to {losses[-1]:,.0f}"
    )
    return Result(name, seconds, megabytes, quality)


@case("deep-rica-speed")
def speed(side=118):
    runs = {"joint": range(3)} | {f"stage {at + 1}": range(at, at + 1) for at in range(3)}
    title = (
        f"the paper's stages on {side} x {side} ({count(paper_stages(side)):,} weights), batches of {BATCH}"
    )
    for name, trained in runs.items():
        yield title, [rate_result(name, side, trained, 3)]


def largest_side(*, is_joint):
    needs = partial(memory.training_bytes, batch=BATCH, n_regions=1, is_joint=is_joint)
    return max(side for side in range(74, 400, 4) if needs(paper_stages(side)) <= ROOM)


@case("deep-rica-largest")
def largest():
    """The peak is that of a joint step, which holds the most."""
    side = largest_side(is_joint=True)
    result = rate_result("a joint step", side, range(3), 2)
    in_turn = largest_side(is_joint=False)
    yield (
        f"in {ROOM / 1e9:.0f} GB: {side} x {side} and {count(paper_stages(side)):,} weights (by the same "
        f"estimate, {in_turn} x {in_turn} and {count(paper_stages(in_turn)):,} stage by stage)",
        [result],
    )
    stages, plans = plan_stages("paper", PAPER_IMAGE, None), []
    rate = operations(side, range(3)) / result.seconds
    for n_regions in (1, 2, 4, 8, 16):
        bands = [max(map(len, Split.of(stage, n_regions).blocks)) / stage.grid[0] for stage in stages]
        work = sum(
            share * stage.operations(BATCH, to_inputs=at > 0)
            for at, (share, stage) in enumerate(zip(bands, stages, strict=True))
        )
        pixels = (
            (n_regions - 1) / n_regions * max(map(len, Split.of(stages[0], n_regions).read)) * 600 * BATCH * 4
        )
        sent, room = (
            border_bytes(stages, n_regions, BATCH).max() + pixels,
            memory.training_bytes(stages, BATCH, n_regions, is_joint=True),
        )
        seconds = work / rate + sent / 1.25e9
        quality = (
            f"{sent / 1e6:,.0f} MB sent per step; {1e7 / BATCH * seconds / 86400:.1f} days for 1e7 images"
        )
        plans.append(Result(f"{n_regions} such machines", seconds, room / 1e6, quality))
    yield f"the paper's {count(stages):,} weights, planned from that rate and links of 10 Gbit/s", plans


@case("deep-rica-gpu")
def on_a_gpu():
    if not torch.cuda.is_available():
        raise datasets.Absent("a GPU")
    yield "the paper's size", [rate_result("a joint step", 200, range(3), 3, "cuda")]


if __name__ == "__main__":
    compare_with_one_process()
