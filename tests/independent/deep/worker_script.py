"""Run by four workers. Each layout must give what one process does."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import lowdim
from lowdim.cli.main import main
from lowdim.core.workers import join_workers
from lowdim.independent.deep.regions import joined_team
from tests.independent.deep import cases

folder, workers = Path(sys.argv[1]), join_workers()
alone, images = cases.network(), cases.images()
references = {trained: cases.gradients(alone, images, trained) for trained in (range(3), range(1, 2))}

for n_regions in (4, 2, 1):
    with joined_team(workers, n_regions) as team:
        split = cases.network(team)
        own_images = images[..., slice(*workers.share(images.shape[-1]))]
        band = team.deal(own_images, split.layers[0].split.read)
        for trained, (expected_cost, expected) in references.items():
            cost, found = cases.gradients(split, band, trained)
            assert cost == pytest.approx(expected_cost, rel=1e-12)
            for at, own, whole in zip(trained, found, expected, strict=True):
                blocks = split.layers[at].split.blocks[team.region]
                torch.testing.assert_close(own, whole[blocks.start : blocks.stop], rtol=1e-9, atol=1e-11)
        assert len(split.layers[0].weights) * n_regions == len(alone.layers[0].weights)
        assert (team.border_bytes > 0) == (n_regions > 1)
        for arrays, whole in zip(split.gathered(), alone.gathered(), strict=True):
            np.testing.assert_array_equal(arrays["filters"], whole["filters"])
            np.testing.assert_allclose(arrays["centre"], whole["centre"], atol=1e-12)

# With batches of all the rows, every layout takes the steps of one process.
X, rows = np.load(folder / "images.npy"), lowdim.scan(folder / "images.npy", distributed=True)
for n_regions, joint in ((2, False), (4, True)):
    shared = lowdim.DeepRICA(n_regions=n_regions, joint=joint, max_epochs=5, batch_size=len(X) // 4).fit(rows)
    single = lowdim.load(folder / f"joint-{joint}.lowdim")
    np.testing.assert_allclose(shared.objectives_, single.objectives_, rtol=1e-4)
    np.testing.assert_allclose(shared.transform(X), single.transform(X), atol=5e-3)
with pytest.raises(lowdim.InputError, match="shared by 4 workers"):
    lowdim.DeepRICA(n_regions=3).fit(rows)

settings = ["--set", "n_regions=2", "--set", "max_epochs=2"]
main(
    [
        "fit",
        str(folder / "images.npy"),
        "--method",
        "deep-rica",
        *settings,
        "-o",
        str(folder / "model.lowdim"),
    ]
)
