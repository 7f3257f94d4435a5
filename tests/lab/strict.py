"""Imitate a GPU's errors for tensors on different devices, so that placement can be tested without a GPU."""

import functools

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves


class MixedDevices(AssertionError):
    pass


class OneDevice(TorchFunctionMode):
    """Raises `MixedDevices` if a call mixes two devices. Copies, scalars and CPU indices are allowed, as on a GPU."""

    copies = ("to", "copy_", "_has_compatible_shallow_copy_type")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        leaves = tree_leaves((args, kwargs))
        if name in ("__getitem__", "__setitem__") and not args[0].is_cpu:
            leaves = [args[0], *args[2:]]
        placed = [x for x in leaves if isinstance(x, torch.Generator) or (torch.is_tensor(x) and x.dim())]
        devices = {x.device.type for x in placed} | {x.type for x in leaves if isinstance(x, torch.device)}
        if len(devices) > 1 and name not in self.copies:
            raise MixedDevices(f"{name} was given {sorted(devices)}")
        return function(*args, **kwargs)


@functools.cache
def lazy_device():
    """A second device that computes on the CPU. Its back end can be started only once in a process."""
    pytest.importorskip("torch._lazy.ts_backend").init()
    return torch.device("lazy:0")
