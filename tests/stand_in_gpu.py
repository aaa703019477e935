"""A device that computes on the CPU but keeps a GPU's rules, so that the GPU paths can be tested without one.

Its tensors do not mix with the host's, and NumPy cannot read them.
"""

from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("cpu", 1)
aten = torch.ops.aten
_COPIES = (aten.copy_, aten._to_copy)
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_PRODUCTS = (aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.addmm_, aten.convolution)


class OnDevice(torch.Tensor):
    n_products = 0
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        wrapper = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        wrapper.held = held
        return wrapper

    def __repr__(self):
        return f"OnDevice({self.held})"

    def new_tensor(self, values):
        return torch.tensor(values, dtype=self.dtype).to(DEVICE)

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


def _run(operation, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    is_there, kind = any(isinstance(each, OnDevice) for each in tensors), operation.overloadpacket
    if not is_there and kwargs.get("device") != DEVICE:
        return operation(*args, **kwargs)
    checked = [args[0], *args[2:3]] if kind in _INDEXING else [] if kind in _COPIES else tensors
    if is_there and any(not isinstance(each, OnDevice) and each.dim() for each in checked):
        raise RuntimeError(f"{operation} was given tensors on two devices")
    OnDevice.n_products += kind in _PRODUCTS
    stays = kwargs.get("device") in (None, DEVICE)
    given = (
        {id(getattr(each, "held", each)): each for each in tensors} if operation._schema.is_mutable else {}
    )
    args, kwargs = tree_map_only(OnDevice, lambda each: each.held, (args, kwargs))
    result = operation(*args, **kwargs | ({"device": torch.device("cpu")} if "device" in kwargs else {}))
    return tree_map_only(
        torch.Tensor,
        lambda each: given[id(each)] if id(each) in given else OnDevice(each) if stays else each,
        result,
    )


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


class _Constructors(TorchFunctionMode):
    """These fill their tensors without passing through the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor, torch.asarray) and str(kwargs.get("device")) == str(
            DEVICE
        ):
            return function(*args, **kwargs | {"device": None}).to(DEVICE)
        return function(*args, **kwargs)


@contextmanager
def stand_in_gpu(monkeypatch):
    """Within it, `device="cuda"` is the stand-in."""
    from lowdim.core import devices

    monkeypatch.setattr(devices, "_gpus", lambda: [str(DEVICE)])

    def move(module, *arguments, plain=torch.nn.Module._apply, **options):
        """A module's weights must change their class when they move."""
        with monkeypatch.context() as patch:
            patch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
            return plain(module, *arguments, **options)

    monkeypatch.setattr(torch.nn.Module, "_apply", move)
    with _Constructors(), _Operations(), threadpool_limits(1):  # other threads would not be in these modes
        yield
