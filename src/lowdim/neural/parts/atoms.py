"""A single layer of filters and unit-length atoms, whose products skip the zeros of a sparse code."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from lowdim.neural.parts.networks import Sizes
from lowdim.solvers.largest import largest

_SCORES_AT_ONCE = 2**22


@dataclass
class Pattern:
    """Where a sparse matrix has values: the column of each, and where each row starts, as in CSR."""

    columns: Tensor
    starts: Tensor
    width: int

    @cached_property
    def rows(self) -> Tensor:
        return torch.repeat_interleave(self.starts.diff(), output_size=len(self.columns))

    @cached_property
    def _transposed(self) -> tuple[Pattern, Tensor]:
        order = self.columns.argsort(stable=True)
        starts = functional.pad(torch.bincount(self.columns, minlength=self.width).cumsum(0), (1, 0))
        return Pattern(self.rows[order], starts, len(self.starts) - 1), order

    def times(self, values: Tensor, matrix: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.columns, matrix, self.starts, mode="sum", per_sample_weights=values, include_last_offset=True
        )

    def transposed_times(self, values: Tensor, matrix: Tensor) -> Tensor:
        pattern, order = self._transposed
        return pattern.times(values[order], matrix.contiguous())


class SparseCodes(NamedTuple):
    values: Tensor
    pattern: Pattern

    @classmethod
    def of_largest(cls, values: Tensor, columns: Tensor, width: int) -> SparseCodes:
        starts = torch.arange(0, values.numel() + 1, values.shape[1], device=values.device)
        return cls(values.flatten(), Pattern(columns.flatten(), starts, width))

    def to_dense(self) -> Tensor:
        zeros = self.values.new_zeros(len(self.pattern.starts) - 1, self.pattern.width)
        return zeros.index_put((self.pattern.rows, self.pattern.columns), self.values)


class AtomNetwork(nn.Module):
    """With `n_kept`, `encode` gives only that many responses of each row, the largest."""

    def __init__(self, sizes: Sizes, n_kept: int | None) -> None:
        super().__init__()
        self._n_kept = n_kept
        self.atoms = nn.Parameter(functional.normalize(torch.randn(sizes.code, sizes.outputs)))
        self.filters = nn.Parameter(self.atoms.detach() / 2)
        self.thresholds = nn.Parameter(torch.zeros(sizes.code))
        self.bias = nn.Parameter(torch.zeros(sizes.outputs))

    def encode(self, inputs: Tensor) -> Tensor | SparseCodes:
        if self._n_kept is None:
            return functional.linear(inputs, self.filters, self.thresholds)
        with torch.no_grad():
            device = inputs.device.type
            precision = (
                torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else inputs.dtype
            )
            filters, thresholds = self.filters.to(precision), self.thresholds.to(precision)
            # A few rows at a time, so that the responses are still in the cache when they are searched.
            blocks = inputs.split(
                max(64, _SCORES_AT_ONCE // len(filters)) if device == "cpu" else len(inputs)
            )
            found = [largest(functional.linear(rows, filters, thresholds), self._n_kept) for rows in blocks]
            values, columns = (torch.cat(parts) for parts in zip(*found, strict=True))
            values, pattern = SparseCodes.of_largest(values.to(inputs.dtype), columns, len(filters))
        return SparseCodes(_Responses.apply(values, pattern, inputs, self.filters, self.thresholds), pattern)

    def decode(self, codes: Tensor | SparseCodes) -> Tensor:
        if isinstance(codes, Tensor):
            return torch.addmm(self.bias, codes, self.atoms)
        mixed = codes.pattern.times(codes.values, self.atoms.detach())
        return _Mixture.apply(mixed, codes.pattern, codes.values.detach(), self.atoms) + self.bias  # type: ignore[no-any-return]


class _Responses(torch.autograd.Function):
    """Gives the kept responses their gradients, without the dense products of those that were dropped."""

    @staticmethod
    def forward(
        ctx: Any, values: Tensor, pattern: Pattern, inputs: Tensor, filters: Tensor, _: Tensor
    ) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(inputs, filters)
        return values.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        pattern, gradient, (inputs, filters) = ctx.pattern, gradients[0], ctx.saved_tensors
        of_inputs = pattern.times(gradient, filters) if ctx.needs_input_grad[2] else None
        of_thresholds = gradient.new_zeros(pattern.width).index_add_(0, pattern.columns, gradient)
        return None, None, of_inputs, pattern.transposed_times(gradient, inputs), of_thresholds


class _Mixture(torch.autograd.Function):
    """Gives the atoms their gradient by one more sparse product, far quicker than torch's own way."""

    @staticmethod
    def forward(ctx: Any, mixed: Tensor, pattern: Pattern, values: Tensor, _: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(values)
        return mixed.view_as(mixed)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return gradients[0], None, None, ctx.pattern.transposed_times(ctx.saved_tensors[0], gradients[0])
