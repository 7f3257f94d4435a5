"""A method that the user writes: a function that changes the module in place."""

import inspect
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch

from hypotest.lab.data.dataset import Split
from hypotest.lab.data.splits import View
from hypotest.lab.digests import tensor_digest
from hypotest.lab.functions import Code
from hypotest.lab.models.feeding import Inputs
from hypotest.lab.models.inspection.copying import unwrapped
from hypotest.lab.models.inspection.tapping import statistics_of
from hypotest.lab.models.inspection.tracing import norm_layers
from hypotest.lab.models.network import Network
from hypotest.lab.unlearning.kind import check, forget
from hypotest.lab.unlearning.student import Student
from hypotest.spec.errors import InputError
from hypotest.spec.options import arguments
from hypotest.spec.unlearning.own import OwnMethod
from hypotest.spec.wording import listing


class Examples(torch.utils.data.Dataset[tuple[Inputs, torch.Tensor]]):
    """Pairs of an input, normalised as the module takes it, and its label. They are held on the host.

    A DataLoader's worker cannot use a GPU, so it gets them on the CPU. Anyone else gets them on the module's device.
    """

    def __init__(self, network: Network, images: View) -> None:
        root, normalize = images.root, network.normalize
        on_host = root.images.cpu() if isinstance(root.images, torch.Tensor) else root.images
        self._root, self._ids = Split(root.name, on_host, root.labels.cpu()), images.ids.cpu()
        self._mean, self._std = (
            torch.tensor(values).view(-1, *[1] * (on_host.ndim - 2)) for values in (normalize.mean, normalize.std)
        )
        self._device, self._feeding = root.labels.device, network.feeding

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: int) -> tuple[Inputs, torch.Tensor]:
        """Sequences are padded to one length, so that a DataLoader can stack them."""
        position, device = self._ids[index], "cpu" if torch.utils.data.get_worker_info() else self._device
        pixels, label = self._root.pixels(position[None]), self._root.labels[position].clone().to(device)
        if records := self._feeding.records:
            return {key: part[0].to(device) for key, part in records.batch(pixels, longest=True).items()}, label
        inputs = pixels[0].long() if self._feeding.as_integers else (pixels[0] - self._mean) / self._std
        return inputs.contiguous().to(device), label


@contextmanager
def pinning_only_on_host() -> Iterator[None]:
    """Let a DataLoader with `pin_memory=True` pass on examples that are on a GPU already. torch would refuse them."""
    pin = torch.Tensor.pin_memory

    def pin_if_on_host(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        return pin(tensor, *args, **kwargs) if tensor.is_cpu else tensor

    with mock.patch.object(torch.Tensor, "pin_memory", pin_if_on_host):
        yield


@check.register
def check_signature(options: OwnMethod, code: Code) -> None:
    try:
        inspect.signature(code.function(options.method)).bind(None, None, None, **(options.options or {}))
    except TypeError as error:
        remedy = 'A method takes the module, the forget set and the retained set, then what is under "options:".'
        raise InputError(f"{options.method} cannot be called: {error}.", remedy) from None


@forget.register
def own_method(options: OwnMethod, student: Student) -> None:
    network = student.network
    module, before = network.module, _statistics(network)
    names = {name: tensor.shape for name, tensor in module.state_dict().items()}
    sets = (Examples(network, images) for images in (student.forget, student.retain))
    with pinning_only_on_host():
        returned = student.code.call(options.method, module, *sets, **arguments(options.options))
    module.load_state_dict(checked_state(state_in(returned, names) or module.state_dict(), names, options.method))
    if options.norm_mode == "eval" and _statistics(network) != before:
        problem = f"{options.method} changed the running statistics, but the plan says norm_mode: eval."
        raise InputError(problem, "Do not call train() on the norm layers, or write norm_mode: train.")


def checked_state(
    state: Mapping[str, torch.Tensor], shapes: Mapping[str, torch.Size], function: str
) -> Mapping[str, torch.Tensor]:
    now = {name: getattr(tensor, "shape", None) for name, tensor in state.items()}
    if changed := sorted({name for name, _ in shapes.items() ^ now.items()}):
        problem = f"{function} added, removed or reshaped {listing(changed, 3)}."
        raise InputError(problem, "It may change only the values of weights and buffers.")
    return state


def state_in(returned: object, names: Collection[str]) -> Mapping[str, torch.Tensor] | None:
    """A module's or a state dict, also beside other results such as a history of losses."""
    if isinstance(returned, torch.nn.Module):
        return unwrapped(returned).state_dict()
    if isinstance(returned, Mapping) and any(name in returned for name in names):
        return {name: value for name, value in returned.items() if isinstance(value, torch.Tensor)}
    parts = (
        returned.values() if isinstance(returned, Mapping) else returned if isinstance(returned, list | tuple) else ()
    )
    return next(filter(None, (state_in(part, names) for part in parts)), None)


def _statistics(network: Network) -> str:
    return tensor_digest(statistics_of(norm_layers(network.module)))
