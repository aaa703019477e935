"""Products of two stacks of matrices, and the threads that they run in.

On a processor, the large ones of training go to NumPy: torch's BLAS is slower on AMD's chips, and does not
notice a symmetric result. Torch's idle threads would spin beside NumPy's, so each slab gets one thread
for all of its work.
"""

from collections.abc import Callable, Sequence
from contextvars import copy_context

import numpy as np
import torch
from torch import Tensor

from lowdim.core.threads import for_each
from lowdim.independent.deep.buffers import blank, is_training

_LEAST_TERMS = 2**21  # in one product, for a call of its own to pay


def is_large(like: Tensor, n_terms: int) -> bool:
    return is_training() and like.is_cpu and n_terms >= _LEAST_TERMS


def product(left: Tensor, right: Tensor, *, onto: Tensor | None = None) -> Tensor:
    """left @ right, which is added `onto` another if there is one."""
    result = blank(right, (*left.shape[:2], right.shape[2])) if onto is None else onto
    if not is_large(right, left[0].numel() * right.shape[2]) or torch.get_num_threads() > 1:
        return torch.bmm(left, right, out=result) if onto is None else onto.baddbmm_(left, right)
    with np.errstate(all="ignore"):  # the trainer notices divergence
        if onto is None:
            np.matmul(left.numpy(), right.numpy(), out=result.numpy())
        else:
            for first, second, place in zip(left.numpy(), right.numpy(), onto.numpy(), strict=True):
                place[...] += first @ second
    return result


def side_by_side[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], take: Callable[[Result], object], *, pays: bool
) -> None:
    """`for_each`, if that `pays` and there are enough items to keep the threads busy."""
    if not pays or not 1 < (n_threads := torch.get_num_threads()) <= len(items) // 2:
        for item in items:
            take(work(item))
        return
    context = copy_context()  # it holds the spare memory
    torch.set_num_threads(1)
    try:
        for_each(lambda item: context.copy().run(work, item), items, len(items), take)
    finally:
        torch.set_num_threads(n_threads)
