"""Apply a user-defined function to a module, and check that it leaves the weights unchanged."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import nn

from hypotest.lab.hashing import hash_tensors
from hypotest.lab.models.inspection.copying import unwrap_module
from hypotest.lab.models.inspection.tracing import find_norm_layers
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list


class _OriginalWeight(NamedTuple):
    """A parameter as it was before the modification. `path` is its full name, and `name` its name within `layer`."""

    path: str
    layer: nn.Module
    name: str
    hash: str | None


class ModuleModification:
    """The result of calling `modify` on a module, which it may change in place or replace.

    Attributes:
        module: The modified module.
        inner_module: The submodule in which layers have their original names. It is `module` itself, unless the
            function wrapped the original in a new module.
    """

    def __init__(self, original: nn.Module, modify: Callable[[nn.Module], object]) -> None:
        self._original_weights = [
            _OriginalWeight(f"{path}.{name}".lstrip("."), layer, name, _hash_if_tensor(weight))
            for path, layer in original.named_modules()
            for name, weight in layer.named_parameters(recurse=False)
        ]
        original_layers = set(original.modules())
        original_hooks = {layer: _hook_ids(layer) for layer in original.modules()}
        returned = modify(original)
        self.module = module = unwrap_module(returned) if isinstance(returned, nn.Module) else original
        self.inner_module = original if original in set(module.modules()) else module
        self._hooked_layers = {
            layer for layer in module.modules() if _hook_ids(layer) - original_hooks.get(layer, set())
        }
        if module in original_layers and set(module.parameters()) != set(original.parameters()):
            raise InputError(
                f"the function returned only a part of the network, a {type(module).__name__}.",
                "Modify the network in place and return None, or return the whole network.",
                code="returned_part_of_network",
            )
        # New layers start in train mode, so put them in eval mode. Dropout and norm layers are the exception: the mode
        # changes what they compute, and hypotest cannot tell which one the user intends. If they are in train mode, a
        # later check rejects the network instead.
        for layer in set(module.modules()) - original_layers - set(find_norm_layers(module).values()):
            if not isinstance(layer, nn.modules.dropout._DropoutNd | nn.modules.batchnorm._NormBase):
                layer.training = False

    def count_unused_hooks(self, run_forward: Callable[[], object]) -> int:
        """Return the number of layers that were given a hook but are never called during `run_forward`.

        A layer counts once, however many hooks it was given.
        """
        called: set[nn.Module] = set()
        with ExitStack() as stack:
            for layer in self._hooked_layers:
                stack.enter_context(layer.register_forward_pre_hook(lambda layer, _: called.add(layer)))
            if self._hooked_layers:
                run_forward()
        return len(self._hooked_layers - called)

    def require_same_weights(self) -> None:
        """Raise an `InputError` if any weight was changed, removed or added.

        Call this after a forward pass, since a hook may change weights only when it runs.
        """
        current_hashes = {_hash_if_tensor(tensor) for tensor in (*self.module.parameters(), *self.module.buffers())}
        changed_names = []
        for original_weight in self._original_weights:
            current_hash = _hash_if_tensor(getattr(original_weight.layer, original_weight.name, None))
            if original_weight.hash not in current_hashes or current_hash != original_weight.hash:
                changed_names.append(original_weight.path)
        # Match each current parameter to an original one with the same values. One that has no match was added.
        unmatched_counts = Counter(original_weight.hash for original_weight in self._original_weights)
        for path, weight in self.module.named_parameters():
            unmatched_counts.subtract([_hash_if_tensor(weight)])
            if unmatched_counts[_hash_if_tensor(weight)] < 0:
                changed_names.append(path)
        if changed_names:
            raise InputError(
                f"the function changed these weights of the network: {format_list(dict.fromkeys(changed_names), 3)}.",
                "A condition may add hooks or change buffers, but not weights. To test a network with different "
                "weights, define it as a separate model.",
                code="condition_changes_weights",
            )


def _hook_ids(layer: nn.Module) -> set[int]:
    return {*layer._forward_hooks, *layer._forward_pre_hooks}


def _hash_if_tensor(tensor: object) -> str | None:
    return hash_tensors({"": tensor}) if isinstance(tensor, torch.Tensor) else None
