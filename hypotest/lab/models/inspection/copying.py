"""Private copies of users' modules: without their wrappers, and sharing nothing with the original."""

import copy
import sys
import types
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn

from hypotest.spec.errors import InputError


def private_copy(module: nn.Module) -> nn.Module:
    """A deep copy in which DataParallel and torch.compile, at any depth, have given way to what they wrap."""
    # deepcopy takes whatever its memo holds under an object's id as that object's copy.
    memo: dict[int, Any] = {}
    layers = list(module.modules())
    own = {id(part) for part in (*layers, *module.parameters(), *module.buffers())}
    cells: list[tuple[types.CellType, object]] = []
    for value in (value for layer in layers for value in _attributes(layer)):
        if isinstance(value, nn.UninitializedBuffer):
            memo[id(value)] = nn.UninitializedBuffer().to(value.dtype)
        elif isinstance(value, torch.Tensor) and value.grad_fn is not None:
            memo[id(value)] = value.detach().clone()  # weight_norm and pruning leave these, and deepcopy refuses them
        elif isinstance(value, types.FunctionType) and value.__closure__ and id(value) not in memo:
            memo[id(value)] = _rebound(value, own, cells)
    try:
        for layer in reversed(layers):
            if (inner := unwrapped(layer)) is not layer:
                memo[id(layer)] = copy.deepcopy(inner, memo)
        result = copy.deepcopy(module, memo)
        for cell, content in cells:
            cell.cell_contents = copy.deepcopy(content, memo)
    except (TypeError, ValueError, RuntimeError, AttributeError) as error:
        remedy = "Keep open files, locks and the like outside the module, so that copy.deepcopy(module) works."
        raise InputError(f"the network cannot be copied: {type(error).__name__}: {error}", remedy) from error
    for weight in result.parameters():
        if weight.grad_fn is not None:  # TorchScript copies by cloning, which ties the copy to the original
            weight.detach_().requires_grad_()
    return result


def unwrapped(module: nn.Module) -> nn.Module:
    while True:
        if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            module = module.module
        elif type(module).__name__ == "OptimizedModule":  # by name, as importing torch._dynamo takes a second
            module = module.get_submodule("_orig_mod")
        else:
            return module


def uncompiled() -> AbstractContextManager[object]:
    """Let functions under torch.compile run as they are written, so that each of their steps can be seen."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def _attributes(layer: nn.Module) -> Iterator[object]:
    """What the layer holds, directly or in a plain container. Its hooks are among those."""
    for value in vars(layer).values():
        yield from value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]


def _rebound(function: types.FunctionType, own: set[int], cells: list[tuple[types.CellType, object]]) -> object:
    """The function with empty cells, added to `cells`, wherever it has captured a part of the module.

    deepcopy shares functions, so `net.forward = lambda x: net.head(x)` would go on running the original's layers.
    """
    closure = []
    for cell in function.__closure__ or ():
        try:
            content = cell.cell_contents
        except ValueError:  # a variable that was never assigned
            content = None
        if id(content.__self__ if isinstance(content, types.MethodType) else content) in own:
            cells.append((cell := types.CellType(), content))
        closure.append(cell)
    twin = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__, tuple(closure))
    twin.__kwdefaults__ = function.__kwdefaults__
    vars(twin).update(vars(function))
    return twin
