import os
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits

import lowdim
from lowdim.independent.deep import buffers, filters, learning, products
from lowdim.independent.rica_objective import reconstruction_cost
from tests.independent.deep import cases
from tests.processes import free_port, python


def windows(maps, size, stride=(1, 1)):
    down, across = (range(0, maps.shape[axis] - size[axis] + 1, stride[axis]) for axis in (0, 1))
    return [[maps[row : row + size[0], column : column + size[1]] for column in across] for row in down]


def each(function, grid):
    return torch.stack([torch.stack([function(cell) for cell in line]) for line in grid])


def slow_stage(layer, weights, inputs):
    """The cost and the outputs, one block and one window at a time."""
    stage, n_images = layer.stage, inputs.shape[-1]
    fields = each(
        lambda field: field.transpose(0, 1).reshape(-1, n_images),
        windows(inputs * layer.gain, stage.field, stage.stride),
    )
    responses, (down, across) = inputs.new_zeros(*stage.responses, n_images), stage.block
    for row, column in product(*map(range, stage.grid)):
        block = (weights[row, column] @ fields[row, column]).view(down, across, stage.maps, n_images)
        responses[row * down : (row + 1) * down, column * across : (column + 1) * across] = block

    def pooled(maps):
        return each(
            lambda window: (window.square().sum((0, 1)) + stage.eps).sqrt(), windows(maps, stage.pool)
        )

    def normalised(window):
        variance, mean = torch.var_mean(window, (0, 1, 2), correction=0)
        return (window[stage.norm[0] // 2, stage.norm[1] // 2] - mean) / (variance + stage.floor).sqrt()

    cost = reconstruction_cost(weights, fields.mT) + layer.pooling_weight * pooled(responses).sum() / n_images
    passed = torch.cat([responses.relu(), (-responses).relu()], 2) if stage.signed else responses
    return cost, (each(normalised, windows(pooled(passed), stage.norm)) - layer.centre) * layer.scale


def test_costs_outputs_and_gradients_are_those_of_the_formulas(monkeypatch):
    network, images = cases.network(), cases.images()
    weights = [layer.weights.clone().requires_grad_() for layer in network.layers]
    costs, maps = [], [images.clone().requires_grad_()]
    for layer, own in zip(network.layers, weights, strict=True):
        cost, outputs = slow_stage(layer, own, maps[-1])
        costs.append(cost)
        maps.append(outputs)

    assert maps[1].mean(dim=-1).abs().max() < 1e-12
    assert maps[1].square().mean().item() == pytest.approx(1, abs=1e-3)
    totals = {trained: sum(costs[at] for at in trained) for trained in (range(3), range(1), range(2, 3))}
    gradients = {
        trained: list(torch.autograd.grad(total, [weights[at] for at in trained], retain_graph=True))
        for trained, total in totals.items()
    }
    (slopes,) = torch.autograd.grad(maps[-1].flatten(0, 2)[5].sum(), maps[0])

    for slab_cells in (1, 500):
        monkeypatch.setattr(filters, "_SLAB_CELLS", slab_cells)
        network = cases.network()
        torch.testing.assert_close(network.outputs(images), maps[-1])
        for trained, total in totals.items():
            cost, found = cases.gradients(network, images, trained)
            assert cost == pytest.approx(total.item()) == network.cost(images, trained)
            torch.testing.assert_close(found, gradients[trained])
        torch.testing.assert_close(network.slopes(images, 5), slopes)


def test_memory_is_used_again_only_once_its_last_view_is_gone():
    like = torch.zeros(2**18)
    with buffers.Spares().in_use():
        view = buffers.blank(like)[:1]
        place = view.data_ptr()
        assert place % 64 == 0
        assert buffers.blank(like).data_ptr() != place
        held = buffers.blank(like)
        del view
        assert buffers.blank(like).data_ptr() == place != held.data_ptr()


def test_the_ways_of_large_networks_learn_the_same(monkeypatch, rng):
    images, usual_threads = rng.laplace(size=(40, 12, 9, 2)), torch.get_num_threads()
    model = lowdim.DeepRICA(8, joint=True, max_epochs=3)
    expected = model.fit_transform(images)
    monkeypatch.setattr(buffers, "_LEAST_BYTES", 1)
    monkeypatch.setattr(learning, "_CELLS_AT_ONCE", 1)
    monkeypatch.setattr(filters, "_SLAB_CELLS", 1)
    monkeypatch.setattr(products, "_LEAST_TERMS", 1)
    torch.set_num_threads(2)
    try:
        with threadpool_limits(2, "blas"):
            model.fit(images)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(usual_threads)
    np.testing.assert_allclose(model.transform(images), expected, atol=1e-3)


def test_four_workers_in_every_layout_match_one_process(tmp_path, rng):
    images = rng.laplace(size=(32, 16, 8)).astype(np.float32)
    np.save(tmp_path / "images.npy", images)
    for joint in (False, True):
        single = lowdim.DeepRICA(joint=joint, max_epochs=5, batch_size=len(images)).fit(images)
        single.save(tmp_path / f"joint-{joint}.lowdim")
    # The variables that torchrun would set, without the seconds that it takes to start.
    job = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "WORLD_SIZE": "4",
        "OMP_NUM_THREADS": "1",
    }

    def worker(rank):
        script, own = "tests.independent.deep.worker_script", {"RANK": str(rank), "LOCAL_RANK": str(rank)}
        python("-m", script, tmp_path, cwd=Path(__file__).parents[3], env=os.environ | job | own)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(worker, range(4)))
    model = lowdim.load(tmp_path / "model.lowdim")
    assert model.estimator.n_regions == 2
    assert sum(arrays["filters"].size for arrays in model.estimator.weights_) == model.estimator.n_weights_
    assert model.decode(model.encode(images)).shape == images.shape
