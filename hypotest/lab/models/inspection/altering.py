"""Letting a user's function alter a module, in anything but its weights."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import nn

from hypotest.lab.digests import tensor_digest
from hypotest.lab.models.inspection.copying import unwrapped
from hypotest.lab.models.inspection.tracing import norm_layers
from hypotest.spec.errors import InputError
from hypotest.spec.wording import listing


class Alteration:
    """`module` is what `change` made of `given`, in place or anew. Layers keep their names in `core`, a part of it."""

    def __init__(self, given: nn.Module, change: Callable[[nn.Module], object]) -> None:
        self._weights = [
            (f"{path}.{name}".lstrip("."), layer, name, _digest(weight))
            for path, layer in given.named_modules()
            for name, weight in layer.named_parameters(recurse=False)
        ]
        old, hooks = set(given.modules()), {layer: _hooks(layer) for layer in given.modules()}
        returned = change(given)
        self.module = module = unwrapped(returned) if isinstance(returned, nn.Module) else given
        self.core = given if given in set(module.modules()) else module
        self._hooked = {layer for layer in module.modules() if _hooks(layer) - hooks.get(layer, set())}
        if module in old and set(module.parameters()) != set(given.parameters()):
            remedy = "Return nothing, or the whole network."
            raise InputError(f"the function returned a part of the network, a {type(module).__name__}.", remedy)
        # New layers start in train mode. Where someone may mean that, it stays, and the checks refuse it.
        for layer in set(module.modules()) - old - set(norm_layers(module).values()):
            layer.training &= isinstance(layer, nn.modules.dropout._DropoutNd | nn.modules.batchnorm._NormBase)

    def idle_hooks(self, run: Callable[[], object]) -> int:
        """The number of layers that got a hook from the change, and that a pass by `run` never calls."""
        called: set[nn.Module] = set()
        with ExitStack() as stack:
            for layer in self._hooked:
                stack.enter_context(layer.register_forward_pre_hook(lambda layer, _: called.add(layer)))
            if self._hooked:
                run()
        return len(self._hooked - called)

    def require_same_weights(self) -> None:
        """Raise if the weights have changed. This comes after a pass, since a hook may change them only then."""
        kept = {_digest(tensor) for tensor in (*self.module.parameters(), *self.module.buffers())}
        known = Counter(digest for *_, digest in self._weights)
        altered = [
            path
            for path, layer, name, digest in self._weights
            if digest not in kept or _digest(getattr(layer, name, None)) != digest
        ]
        for path, weight in self.module.named_parameters():
            known.subtract([_digest(weight)])
            if known[_digest(weight)] < 0:
                altered.append(path)
        if altered:
            raise InputError(
                f"the function changed the network's weights, at {listing(dict.fromkeys(altered), 3)}.",
                "A condition may add hooks, or change buffers. A network with other weights is a model of its own.",
            )


def _hooks(layer: nn.Module) -> set[int]:
    return {*layer._forward_hooks, *layer._forward_pre_hooks}


def _digest(tensor: object) -> str | None:
    return tensor_digest({"": tensor}) if isinstance(tensor, torch.Tensor) else None
