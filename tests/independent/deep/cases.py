"""Networks small enough to check by loops, and their gradients."""

import numpy as np
import torch

from lowdim.independent.deep.network import Network
from lowdim.independent.deep.regions import Team
from lowdim.independent.deep.stages import plan_stages

SHAPE = (27, 14, 2)
STAGES = [
    {"field": (4, 5), "stride": 2, "block": 2, "maps": 2, "pool": (3, 2), "norm": 3},
    {
        "field": (5, 2),
        "stride": (2, 1),
        "block": (2, 1),
        "maps": 3,
        "pool": 2,
        "norm": (3, 1),
        "signed": True,
    },
    # It has fewer rows of blocks, and of outputs, than four regions.
    {"field": (8, 3), "stride": (3, 1), "block": 1, "maps": 4, "pool": (2, 1), "norm": 1},
]


def images(count=8):
    return torch.tensor(np.random.default_rng(0).laplace(size=(*SHAPE, count)))


def network(team=None):
    """In float64, and calibrated."""
    team = team or Team()
    built = Network.untrained(plan_stages(STAGES, SHAPE, None), team, None, seed=3)
    built.layers = [type(layer)(layer.stage, layer.weights.double(), team, None) for layer in built.layers]
    built.cost(built.band_of(images()), range(3), calibrates=True)
    return built


def gradients(built, band, trained):
    """The cost, and the gradient of each trained stage in the shape of its weights."""
    found = {}
    cost = built.descend(band, trained, lambda slab, gradient: found.update({slab: gradient.clone()}))
    layers = [built.layers[at] for at in trained]
    parts = [[found[slab].flatten() for slab in layer.slabs] or [layer.weights.flatten()] for layer in layers]
    return cost, [torch.cat(own).view_as(layer.weights) for own, layer in zip(parts, layers, strict=True)]
