"""The set that atoms are kept in, their start, and the renewal of those that do no work."""

from dataclasses import dataclass

import numpy as np

from lowdim.core.types import Array
from lowdim.solvers.compiling import compiled, inlined
from lowdim.solvers.shrinking import largest_only, lengths_of, unit_rows

_COPY, _NEAR_COPY = 0.98, 0.9  # cosines
_CHUNK = 32


@dataclass(frozen=True)
class AtomSet:
    """Vectors of length 1, which is where every used atom of the unit ball ends up."""

    positive: bool = False
    n_nonzeros: int = 0  # 0 for any number

    def nearest(self, vectors: Array) -> Array:
        vectors = np.maximum(vectors, 0) if self.positive else vectors
        return unit_rows(largest_only(vectors, self.n_nonzeros) if self.n_nonzeros else vectors)

    def like(self, rows: Array, generator: np.random.Generator) -> Array:
        """An atom near each row, and a random one where there is none."""
        atoms = self.nearest(np.nan_to_num(rows))
        drawn = generator.standard_normal((int((is_empty := ~atoms.any(axis=1)).sum()), rows.shape[1]))
        drawn[np.arange(len(drawn)), np.abs(drawn).argmax(axis=1)] = np.abs(drawn).max(axis=1)
        atoms[is_empty] = self.nearest(drawn)
        return atoms

    def descend(self, atoms: Array, curvature: Array, pull: Array) -> None:
        """Move each atom in turn to the minimum of tr(S' curvature S) / 2 - tr(S' pull), for the step S."""
        steps = np.empty_like(atoms)
        for start in range(0, len(atoms), _CHUNK):
            own = slice(start, start + _CHUNK)
            steps[own] = pull[own] - curvature[own, :start] @ steps[:start]
            _descend(atoms[own], curvature[own, own].copy(), steps[own], self.positive, self.n_nonzeros)

    def renew(self, atoms: Array, uses: Array, residuals: Array, generator: np.random.Generator) -> Array:
        """Point unused atoms, and the lesser of two copies, at what is worst explained. Gives their ids."""
        products = atoms @ atoms.T
        np.fill_diagonal(products, 0)
        is_idle = uses <= 0
        for first, second in np.argwhere(np.triu(np.abs(products) > _COPY)):
            if not is_idle[first] and not is_idle[second]:
                kept, lost = (first, second) if uses[first] >= uses[second] else (second, first)
                merged = uses[kept] * atoms[kept] + np.sign(products[kept, lost]) * uses[lost] * atoms[lost]
                atoms[kept], is_idle[lost] = self.nearest(merged[None])[0], True
        if not len(idle := np.flatnonzero(is_idle)):
            return idle
        worst = residuals[np.argsort(-lengths_of(residuals), kind="stable")[: 2 * len(idle)]]
        candidates = self.like(np.concatenate([worst, np.zeros((len(idle) + 16, atoms.shape[1]))]), generator)
        candidates = candidates.astype(atoms.dtype)
        likeness = np.abs(candidates @ atoms[~is_idle].T).max(axis=1, initial=0)
        for atom in idle:
            # The first that is new, or in a crowded space the one that is least like any other.
            atoms[atom] = candidates[np.argmin(np.maximum(likeness, _NEAR_COPY))]
            likeness = np.maximum(likeness, np.abs(candidates @ atoms[atom]))
        return idle


@compiled
def _descend(atoms: Array, curvature: Array, steps: Array, positive: bool, n_nonzeros: int) -> None:
    """`steps` holds the pulls on entry, and the steps on exit."""
    moved = np.empty(atoms.shape[1], atoms.dtype)
    for atom in range(len(atoms)):
        for j in range(len(moved)):
            moved[j] = steps[atom, j] + curvature[atom, atom] * atoms[atom, j]
        for other in range(atom):
            for j in range(len(moved)):
                moved[j] -= curvature[atom, other] * steps[other, j]
        length = _restrict(moved, positive, n_nonzeros)
        for j in range(len(moved)):
            reached = moved[j] / length if length > 0 else atoms[atom, j]
            steps[atom, j], atoms[atom, j] = reached - atoms[atom, j], reached


@inlined
def _restrict(vector: Array, positive: bool, n_nonzeros: int) -> float:
    """`AtomSet.nearest` for one vector in place, but for its length, which is returned."""
    if positive:
        for j in range(len(vector)):
            vector[j] = max(vector[j], 0)
    if 0 < n_nonzeros < len(vector):
        for j in np.argsort(np.abs(vector))[: len(vector) - n_nonzeros]:
            vector[j] = 0
    total = 0.0
    for j in range(len(vector)):
        total += np.float64(vector[j]) ** 2
    return float(np.sqrt(total))
