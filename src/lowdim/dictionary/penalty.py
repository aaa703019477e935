"""What makes a code sparse, and the coder that suits each kind."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lowdim.core.devices import HOST, Device
from lowdim.core.errors import InputError
from lowdim.core.model_file import Saveable
from lowdim.core.settings import check_choice, check_count, check_number, is_whole
from lowdim.core.types import Array, Matrix
from lowdim.solvers.coding.coder import MOST_ITERATIONS, Coder, Lasso, Proximal, Pursuit
from lowdim.solvers.proximal import Forest


@dataclass(frozen=True, eq=False)
class Penalty(Saveable):
    """h(z) = alpha |z| + ridge |z|_2^2 / 2, or else a limit on the count of atoms or on the squared error.

    |z| is the L1 norm, the sum of the L2 norms of the `groups` (a label per atom), or that of every subtree
    (`parents` has an index per atom, or per sorted label if there are groups, and -1 for a root).
    """

    alpha: float = 0.0
    ridge: float = 0.0
    positive: bool = False
    count: int | None = None
    error: float = 0.0
    groups: Any = None
    parents: Any = None

    def __post_init__(self) -> None:
        check_choice("positive", self.positive, (False, True))
        checked = {
            "alpha": check_number("alpha", self.alpha, zero=True),
            "ridge": check_number("ridge", self.ridge, zero=True),
            "positive": bool(self.positive),
            "count": None if self.count is None else check_count("n_nonzero_coefs", self.count),
            "error": check_number("max_error", self.error, zero=True),
            "groups": None if self.groups is None else _as_labels(self.groups),
            "parents": None if self.parents is None else _as_parents(self.parents),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        is_structured = self.forest is not None
        if self.is_greedy and (self.alpha or self.ridge or is_structured):
            raise InputError(
                "n_nonzero_coefs and max_error choose atoms greedily, and do not combine with alpha, ridge, "
                "groups or parents. Give one kind or the other."
            )

    @property
    def is_greedy(self) -> bool:
        return self.count is not None or self.error > 0

    @cached_property
    def forest(self) -> Forest | None:
        if self.groups is None and self.parents is None:
            return None
        nodes = np.arange(len(self.parents)) if self.groups is None else self.groups
        parents = np.full(nodes.max() + 1, -1) if self.parents is None else self.parents
        if len(parents) != nodes.max() + 1:
            raise InputError(
                f"With groups, parents needs an entry for each of the {nodes.max() + 1} groups, "
                f"but it has {len(parents)}."
            )
        return Forest.of(nodes, parents)

    def check_size(self, n_atoms: int) -> None:
        if self.forest is not None and len(self.forest.nodes) != n_atoms:
            raise InputError(
                f"{'parents' if self.groups is None else 'groups'} needs an entry for each of the "
                f"{n_atoms} atoms, but it has {len(self.forest.nodes)}."
            )

    def coder(
        self, atoms: Array, dtype: Any, device: Device = HOST, max_iter: int = MOST_ITERATIONS
    ) -> Coder:
        """What turns a block of rows into their codes, as CSR."""
        self.check_size(len(atoms))
        problem = (atoms, dtype, self.forest, self.alpha, self.ridge, self.positive, max_iter)
        # Without a penalty on the norm, only an active set ends in a known number of steps.
        if device != HOST and (self.alpha or (self.is_greedy and not self.positive)):
            from lowdim.solvers.coding.batched import BatchedProximal, BatchedPursuit  # torch is slow to load

            if self.is_greedy:
                return BatchedPursuit(device, atoms, dtype, self.count, self.error)
            return BatchedProximal(device, *problem)
        if self.is_greedy:
            return Pursuit(atoms, dtype, self.count, self.error, self.positive)
        if self.forest is not None and self.alpha:
            return Proximal(*problem)
        return Lasso(atoms, dtype, self.alpha, self.ridge, self.positive)

    def value(self, codes: Matrix) -> float:
        """h, summed over the rows of a CSR matrix. It is zero for greedy codes."""
        values = codes.data.astype(np.float64)
        norm = np.abs(values).sum() if self.forest is None else self.forest.norm(codes)
        return float(self.alpha * norm + self.ridge * (values @ values) / 2)


def default_count(n_columns: int) -> int:
    return max(1, n_columns // 10)


def _as_labels(groups: Any) -> Array:
    """Each label's place among the sorted labels."""
    try:
        if np.ndim(groups) == 1 and len(groups):
            return np.unique(groups, return_inverse=True)[1]
    except TypeError, ValueError:  # ragged lists, or labels that cannot be sorted
        pass
    raise InputError("groups must be a flat list with one label per atom, such as [0, 0, 1, 1].")


def _as_parents(parents: Any) -> Array:
    entries = np.asarray(parents, dtype=object)
    if (
        entries.ndim != 1
        or not len(entries)
        or not all(is_whole(p) and -1 <= p < len(entries) for p in entries)
    ):
        raise InputError(
            "parents must be a flat list of indices into itself, with -1 for a root, such as [-1, 0, 0]."
        )
    return entries.astype(np.intp)
