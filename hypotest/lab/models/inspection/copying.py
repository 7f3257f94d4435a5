"""Copy a user's module, so that using the copy cannot change the original, and remove wrappers such as DataParallel."""

import copy
import sys
import types
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn

from hypotest.spec.errors import InputError


def copy_module(module: nn.Module, *, share_weights: bool = False) -> nn.Module:
    """Return a deep copy in which DataParallel and torch.compile wrappers, at any depth, are removed.

    Args:
        module: The module to copy.
        share_weights: Whether the copy's parameters use the same memory as the original's. Nothing may then write to
            them. The copy still has its own layers, hooks, buffers and gradients, and converting it to another type or
            device does not affect the original.

    Raises:
        InputError: If the module holds something that cannot be copied.
    """
    # If the memo has an entry for an object's id, deepcopy uses that entry as the object's copy.
    memo: dict[int, Any] = _alias_parameters(module) if share_weights else {}
    layers = list(module.modules())
    module_part_ids = {id(part) for part in (*layers, *module.parameters(), *module.buffers())}
    unfilled_closure_cells: list[tuple[types.CellType, object]] = []
    for value in (value for layer in layers for value in _iter_attribute_values(layer)):
        if isinstance(value, nn.UninitializedBuffer):
            memo[id(value)] = nn.UninitializedBuffer().to(value.dtype)
        elif isinstance(value, torch.Tensor) and value.grad_fn is not None:
            # weight_norm and pruning leave non-leaf tensors on a layer, which deepcopy refuses to copy.
            memo[id(value)] = value.detach().clone()
        elif isinstance(value, types.FunctionType) and value.__closure__ and id(value) not in memo:
            memo[id(value)] = _copy_closure(value, module_part_ids, unfilled_closure_cells)
    try:
        # Make the copy of each wrapper be the copy of the module inside it. Inner layers come first, so that a wrapper
        # within a wrapped module is removed too.
        for layer in reversed(layers):
            inner = unwrap_module(layer)
            if inner is not layer:
                memo[id(layer)] = copy.deepcopy(inner, memo)
        result = copy.deepcopy(module, memo)
        for cell, content in unfilled_closure_cells:
            cell.cell_contents = copy.deepcopy(content, memo)
    except (TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise InputError(
            f"the network cannot be copied: {type(error).__name__}: {error}",
            "Make sure that copy.deepcopy(module) works, by keeping open files, locks and similar objects outside the "
            "module.",
            code="network_not_copyable",
        ) from error
    for weight in result.parameters():
        # TorchScript copies by cloning, which leaves the copy in the original's autograd graph.
        if weight.grad_fn is not None:
            weight.detach_().requires_grad_()
    return result


def unwrap_module(module: nn.Module) -> nn.Module:
    """Return the module inside any DataParallel, DistributedDataParallel and torch.compile wrappers."""
    while True:
        if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            module = module.module
        elif type(module).__name__ == "OptimizedModule":  # Importing the class from torch._dynamo takes a second.
            module = module.get_submodule("_orig_mod")
        else:
            return module


def force_eager() -> AbstractContextManager[object]:
    """Return a context in which compiled functions run eagerly, so that each operation can be observed."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def _alias_parameters(module: nn.Module) -> dict[int, nn.Parameter]:
    """Return a new parameter with the same memory for each parameter that can be shared, by the original's id."""
    # An embedding with `max_norm` rescales its weight in place during the forward pass.
    rescaled_ids = {
        id(layer.weight)
        for layer in module.modules()
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.max_norm is not None
    }
    return {
        id(weight): nn.Parameter(weight.detach(), weight.requires_grad)
        for weight in module.parameters()
        # A tensor that was made in inference mode cannot take part in a backward pass, but its copy can.
        if type(weight) is nn.Parameter and not weight.is_inference() and id(weight) not in rescaled_ids
    }


def _iter_attribute_values(layer: nn.Module) -> Iterator[object]:
    """Yield the layer's attributes, or their items if they are dicts, lists or tuples. This includes its hooks."""
    for value in vars(layer).values():
        if isinstance(value, dict):
            yield from value.values()
        elif isinstance(value, list | tuple):
            yield from value
        else:
            yield value


def _copy_closure(
    function: types.FunctionType, module_part_ids: set[int], unfilled_closure_cells: list[tuple[types.CellType, object]]
) -> object:
    """Copy a function, with an empty closure cell wherever it has captured a part of the module.

    deepcopy does not copy functions, so after `net.forward = lambda x: net.head(x)`, a copy of `net` would keep running
    the original's layers. Each new closure cell is appended to `unfilled_closure_cells` with its original content, and
    the caller fills it with a copy of that content.
    """
    closure = []
    for cell in function.__closure__ or ():
        try:
            content = cell.cell_contents
        except ValueError:  # The captured variable was never assigned.
            content = None
        captured = content.__self__ if isinstance(content, types.MethodType) else content
        if id(captured) in module_part_ids:
            cell = types.CellType()
            unfilled_closure_cells.append((cell, content))
        closure.append(cell)
    function_copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, tuple(closure)
    )
    function_copy.__kwdefaults__ = function.__kwdefaults__
    vars(function_copy).update(vars(function))
    return function_copy
