import numpy as np
import pytest
import torch
from scipy import sparse

from lowdim.core.errors import InputError
from lowdim.solvers.proximal import Forest, shrink_tensor

PARENTS = np.array([3, 3, 0, -1, 0, -1, 4, 5])
NODES = np.array([0, 1, 2, 3, 4, 5, 6, 7, 2, 2, 5])


def members(nodes, parents):
    """The atoms of each node's group, smallest groups first."""

    def is_under(node, top):
        return node == top or (node >= 0 and is_under(parents[node], top))

    return sorted(
        ([a for a, node in enumerate(nodes) if is_under(node, top)] for top in range(len(parents))), key=len
    )


def slow_step(values, groups, threshold):
    values = values.copy()
    for group in groups:
        values[group] *= max(0, 1 - threshold / max(np.linalg.norm(values[group]), 1e-300))
    return values


def test_the_norm_sums_over_subtrees(rng):
    codes = rng.normal(size=(5, 11)) * (rng.random((5, 11)) < 0.5)
    expected = sum(np.linalg.norm(codes[:, group], axis=1).sum() for group in members(NODES, PARENTS))
    assert Forest.of(NODES, PARENTS).norm(sparse.csr_array(codes)) == pytest.approx(expected)


@pytest.mark.parametrize("positive", [False, True])
def test_the_step_shrinks_each_group_in_turn_and_is_the_minimum(rng, positive):
    forest, groups = Forest.of(NODES, PARENTS), members(NODES, PARENTS)
    values, penalties = rng.normal(size=(11, 16)), np.linspace(0, 3, 16)
    arrays = [torch.tensor(part) for part in (forest.nodes, forest.parents, np.ones(8), np.full(11, 0.4))]
    found = shrink_tensor(torch.tensor(values), arrays, forest.levels, 0.5, torch.tensor(penalties), positive)

    for start, code, penalty in zip(values.T, found.numpy().T, penalties, strict=True):
        expected = slow_step(start.clip(0) if positive else start, groups, penalty / 2) / 1.2
        np.testing.assert_allclose(code, expected, atol=1e-14)
        near = code + 1e-3 * rng.normal(size=(200, 11)) * (rng.random((200, 11)) < 0.3)
        near = np.vstack([code, near.clip(0) if positive else near])
        norms = sum(np.linalg.norm(near[:, group], axis=1) for group in groups)
        costs = ((near - start) ** 2).sum(axis=1) + penalty * norms + 0.2 * (near**2).sum(axis=1)
        assert costs[0] <= costs.min() + 1e-14


def test_a_long_chain_is_ordered_and_a_cycle_refused():
    assert len(Forest.of(np.arange(1024), np.append(np.arange(1, 1024), -1)).levels) == 1025
    with pytest.raises(InputError, match="cycle through entry 2"):
        Forest.of(np.arange(4), np.array([-1, 2, 1, 1]))


def test_a_tree_shares_its_largest_size():
    sizes = Forest.of(NODES, PARENTS).largest_in_tree(np.arange(11.0))
    assert sizes.tolist() == [9, 9, 9, 9, 9, 10, 9, 10, 9, 9, 10]
