"""A fitted model as a plain torch module."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lowdim.core.errors import InputError
from lowdim.jobs.exporting.networks import Steps
from lowdim.jobs.exporting.source import TOLERANCE, Run, Source


class CodeModule(nn.Module):
    """Raw numbers in, and lowdim's codes out. A row that lowdim would fill in or refuse gets NaN."""

    lowest: Tensor

    def __init__(self, source: Source, decoder: Steps | None, dtype: str) -> None:
        super().__init__()
        self.columns, self.row_shape, self.n_columns = source.columns, source.row_shape, source.rows.shape[1]
        encoder, decoder = copy.deepcopy((source.encoder, decoder))  # together, as they may share a network
        self.encoder = nn.Sequential(*encoder)
        self.decoder = None if decoder is None else nn.Sequential(*decoder)
        self.register_buffer("lowest", torch.tensor(0.0 if source.layout.is_counts else -torch.inf))
        self.to(getattr(torch, dtype)).eval().requires_grad_(False)

    def forward(self, rows: Tensor) -> Tensor:
        if rows.ndim < 2 or rows.flatten(1).shape[1] != self.n_columns:
            raise InputError(
                f"The shape is {tuple(rows.shape)}. Give a batch of rows of {self.n_columns} numbers each."
            )
        rows = rows.flatten(1).to(self.lowest.dtype)
        # Clipping, a rectifier or a choice of the largest could turn a missing cell into a plausible code.
        is_known = (rows.abs() < torch.inf) & (rows >= self.lowest)
        codes: Tensor = self.encoder(rows.masked_fill(~is_known, 0))
        return codes.masked_fill(~is_known.all(dim=1, keepdim=True), torch.nan)

    def decode(self, codes: Tensor) -> Tensor:
        """The rows that codes stand for, in the data's units. Whole numbers are not rounded."""
        if self.decoder is None:
            raise InputError("This model has no exact decoder as a module. Use lowdim's own decode.")
        rows: Tensor = self.decoder(codes.to(self.lowest.dtype))
        return rows.reshape(-1, *self.row_shape)


def on_arrays(apply: Callable[[Tensor], Tensor]) -> Run:
    return lambda values: apply(torch.from_numpy(values)).numpy()


def as_module(model: Any, dtype: Any = "auto", *, complete_rows: bool = False) -> CodeModule:
    """A fitted `Model` or estimator as a frozen `torch.nn.Module`, with its scaling included.

    Parameters
    ----------
    dtype : "auto", "float32", "float64" or a torch type
        "auto" is float32, unless only float64 gives lowdim's codes to 1e-5.
    complete_rows : bool
        Accept a model that was fitted around missing cells. The module gives NaN for such rows.

    Examples
    --------
    >>> import lowdim
    >>> module = as_module(lowdim.PCA(1).fit([[0, 0], [3, 4], [6, 8]]))
    >>> codes = module(torch.tensor([[9, 12]]))
    >>> codes, module.decode(codes)
    (tensor([[10.]]), tensor([[ 9., 12.]]))
    """
    source = Source(model, complete_rows)

    def make(dtype: str) -> tuple[CodeModule, float]:
        module = CodeModule(source, source.decoder, dtype)
        return module, source.encoding_error(on_arrays(module), dtype)

    name = str(dtype).removeprefix("torch.")
    module, name, _ = source.first_exact(make, name, ("float32", "float64"), "the module")
    if module.decoder is not None and not source.decoding_error(on_arrays(module.decode), name) <= TOLERANCE:
        module.decoder = None
    return module
