"""The sum of the L2 norms of nested groups of atoms (Jenatton, Mairal, Obozinski and Bach 2011).

Its exact proximal step shrinks each group once, from the leaves to the roots. Disjoint groups are a forest
with only roots, and the L1 norm is one with a root per atom.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from lowdim.core.errors import InputError
from lowdim.core.types import Array, Matrix
from lowdim.solvers.compiling import fused
from lowdim.solvers.lanes import filled, if_above, load, maximum, square_root, store


@dataclass(frozen=True, eq=False)
class Forest:
    """Each node's group is its own atoms and its descendants'. Nodes are numbered by depth."""

    nodes: Array  # of each atom
    parents: Array  # of each node; the roots have one past the last node
    levels: Array  # the first node at each depth, and then the number of nodes

    @classmethod
    def of(cls, nodes: Array, parents: Array) -> Self:
        """From nodes in any order, where a root's parent is -1."""
        depths, ancestors = np.append(parents >= 0, False).astype(np.intp), np.append(parents, -1)
        for _ in range(len(parents).bit_length()):  # each round doubles the reach
            depths, ancestors = depths + depths[ancestors], ancestors[ancestors]
        if (ancestors >= 0).any():
            raise InputError(
                f"parents has a cycle through entry {ancestors.max()}. Every chain must end at a root, -1."
            )
        order = np.argsort(depths[:-1], kind="stable")
        places = np.append(np.argsort(order), len(order))
        return cls(places[nodes], places[parents[order]], np.append(0, np.bincount(depths[:-1]).cumsum()))

    def norm(self, codes: Matrix) -> float:
        """Summed over the rows of a CSR matrix."""

        def sending(targets: Array) -> Matrix:
            entries = (np.ones(len(targets)), targets, np.arange(len(targets) + 1))
            return sparse.csr_array(entries, shape=(len(targets), len(self.parents) + 1))[:, :-1]

        upwards = sending(self.parents)
        squares = rising = codes.astype(np.float64).power(2) @ sending(self.nodes)
        for _ in self.levels[2:]:
            rising = rising @ upwards
            squares = squares + rising
        return float(np.sqrt(squares.data).sum())

    def largest_in_tree(self, sizes: Array) -> Array:
        """For each atom, the largest of the sizes of the atoms under the same root."""
        roots, largest = np.arange(len(self.parents)), np.zeros(self.levels[1])
        for first, last in pairwise(self.levels[1:]):
            roots[first:last] = roots[self.parents[first:last]]
        np.maximum.at(largest, roots[self.nodes], sizes)
        return np.asarray(largest[roots[self.nodes]])


@fused
def shrink_lanes(codes: Array, forest: Any, step: Any, penalty: Any, positive: bool, sums: Array) -> None:
    """The proximal step, in place, for sixteen signals. `sums` is scratch space with a row per node, and one.

    A node's penalty is the signal's times the node's rate. Rates and ridges are the same all over a tree.
    """
    nodes, parents, rates, ridges = forest
    n_nodes, threshold, lowest = len(parents), step * penalty, 0.0 if positive else -np.inf
    for node in range(n_nodes + 1):
        store(sums, node, 0, filled(sums, 0))
    for atom in range(len(nodes)):
        values = maximum(load(codes, atom, 0), lowest)
        store(codes, atom, 0, values)
        store(sums, nodes[atom], 0, load(sums, nodes[atom], 0) + values * values)
    for node in range(n_nodes - 1, -1, -1):
        length = square_root(load(sums, node, 0))
        left = maximum(length - threshold * rates[node], 0)
        store(sums, parents[node], 0, load(sums, parents[node], 0) + left * left)
        store(sums, node, 0, if_above(left, 0, left / length, 0))
    store(sums, n_nodes, 0, filled(sums, 1))
    for node in range(n_nodes):
        store(sums, node, 0, load(sums, node, 0) * load(sums, parents[node], 0))
    for atom in range(len(nodes)):
        values = load(codes, atom, 0) * load(sums, nodes[atom], 0)
        store(codes, atom, 0, values / (step * ridges[atom] + 1) if ridges[atom] else values)


def shrink_tensor(codes: Any, forest: Any, levels: Array, step: Any, penalty: Any, positive: bool) -> Any:
    """The same for a torch tensor with a column per signal, a whole level of the forest at a time."""
    nodes, parents, rates, ridges = forest
    codes = codes.clamp(min=0) if positive else codes
    sums = codes.new_zeros((len(parents) + 1, codes.shape[1])).index_add_(0, nodes, codes * codes)
    spans = [slice(*span) for span in pairwise(levels.tolist())]
    for level in reversed(spans):
        lengths = sums[level].sqrt()
        left = (lengths - rates[level, None] * (step * penalty)).clamp(min=0)
        sums.index_add_(0, parents[level], left * left)
        sums[level] = (left / lengths).nan_to_num(0)
    sums[-1] = 1
    for level in spans[1:]:
        sums[level] *= sums[parents[level]]
    return codes * sums[nodes] / (1 + step * ridges[:, None])
