"""A private copy of a module, with input normalisation inside and its norm layers known."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import nn

from hypotest.spec.data import Normalize
from hypotest.spec.errors import InputError

BUFFERS = {"mean": "running_mean", "variance": "running_var"}


class Network:
    """Takes images in [0, 1]. The module that it was made from is never touched.

    `sites` names the layers that hold running statistics, in the order of their calls. They are found by their
    buffers and are never replaced, so frozen and fused layers keep their own arithmetic.
    """

    def __init__(
        self,
        module: nn.Module,
        normalize: Normalize,
        shape: tuple[int, ...],
        device: torch.device,
        features: str | None = None,
    ) -> None:
        self.normalize, self._shape, self._device, self._features = normalize, shape, device, features
        self.module = copy.deepcopy(module).eval().to(device)
        self._mean = torch.tensor(normalize.mean, device=device).view(-1, *[1] * (len(shape) - 1))
        self._std = torch.tensor(normalize.std, device=device).view(-1, *[1] * (len(shape) - 1))
        self._layers = {
            name: layer
            for name, layer in self.module.named_modules()
            if all(isinstance(getattr(layer, buffer, None), torch.Tensor) for buffer in BUFFERS.values())
        }
        self.sites = self._call_order(torch.zeros((2, *shape), device=device))
        # On a CPU a batch is fastest while its activations fit the cache; a GPU wants many more pixels at once.
        self.batch = max(1, (2**16 if device.type == "cpu" else 2**20) // math.prod(shape[1:]))

    def __call__(self, images: torch.Tensor, buffers: Mapping[str, torch.Tensor] | None = None) -> torch.Tensor:
        """The outputs, with `buffers` standing in for the module's own for this call alone."""
        inputs = (images - self._mean) / self._std
        outputs: torch.Tensor = torch.func.functional_call(self.module, dict(buffers or {}), (inputs,))
        return outputs

    def features(self, images: torch.Tensor, buffers: Mapping[str, torch.Tensor] | None = None) -> torch.Tensor:
        """(images, features): the input of the head."""
        seen: list[torch.Tensor] = []
        head = self.module.get_submodule(self._features or "linear")
        with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone())):
            self(images, buffers)
        return seen[-1].flatten(1)

    def eps(self, site: str) -> float:
        return float(getattr(self._layers[site], "eps", 1e-5))

    def modified(self, change: Callable[[nn.Module], object]) -> "Network":
        """A copy that `change` has altered, in anything but its weights."""
        module = copy.deepcopy(self.module)
        returned = change(module)
        module = returned if isinstance(returned, nn.Module) else module
        before, after = list(self.module.parameters()), list(module.parameters())
        if len(before) != len(after) or not all(map(torch.equal, before, after)):
            raise InputError("the function changed the network's weights.", "Change only buffers, or add hooks.")
        return Network(module, self.normalize, self._shape, self._device, self._features)

    def stored(self, site: str, statistic: str) -> torch.Tensor:
        """The running `mean` or `variance` that a layer came with."""
        buffer: torch.Tensor = getattr(self._layers[site], BUFFERS[statistic])
        return buffer

    @contextmanager
    def before_sites(self, hook: Callable[[str, torch.Tensor], None]) -> Iterator[None]:
        """Call `hook(site, input)` before each norm layer runs."""
        handles = [
            layer.register_forward_pre_hook(lambda _, inputs, name=name: hook(name, inputs[0]))
            for name, layer in self._layers.items()
        ]
        try:
            yield
        finally:
            for handle in handles:
                handle.remove()

    def _call_order(self, images: torch.Tensor) -> tuple[str, ...]:
        calls: Counter[str] = Counter()
        with torch.no_grad(), self.before_sites(lambda site, _: calls.update([site])):
            self(images)
        for site, count in calls.items():
            if count > 1:
                problem = f'the norm layer "{site}" runs {count} times in one pass, so it has no one set of statistics.'
                raise InputError(problem, "Give each use a layer of its own.")
        return tuple(calls)
