"""A method that the user writes: a function that changes the module in place."""

import inspect
from collections.abc import Collection, Mapping

import torch

from hypotest.lab.digests import tensor_digest
from hypotest.lab.functions import Code
from hypotest.lab.inspection.copying import unwrapped
from hypotest.lab.inspection.tapping import statistics_of
from hypotest.lab.inspection.tracing import norm_layers
from hypotest.lab.network import Network
from hypotest.lab.splits import View
from hypotest.lab.unlearning.student import Student
from hypotest.spec.errors import InputError, listing
from hypotest.spec.options import arguments
from hypotest.spec.unlearning import OwnMethod


class Examples(torch.utils.data.Dataset[tuple[torch.Tensor, torch.Tensor]]):
    """Pairs of an input, normalised as the module takes it, and its label. Both are on the module's device."""

    def __init__(self, network: Network, images: View) -> None:
        self._network, self._images = network, images

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        label = self._images.labels[index]
        pixels = self._images.pixels(torch.tensor([index], device=label.device))
        return self._network.inputs(pixels)[0], label.clone()


def check_signature(options: OwnMethod, code: Code) -> None:
    try:
        inspect.signature(code.function(options.method)).bind(None, None, None, **(options.options or {}))
    except TypeError as error:
        remedy = 'A method takes the module, the forget set and the retained set, then what is under "options:".'
        raise InputError(f"{options.method} cannot be called: {error}.", remedy) from None


def own_method(student: Student, options: OwnMethod, code: Code) -> None:
    network = student.network
    module, before = network.module, _statistics(network)
    names = {name: tensor.shape for name, tensor in module.state_dict().items()}
    sets = (Examples(network, images) for images in (student.forget, student.retain))
    returned = code.call(options.method, module, *sets, **arguments(options.options))
    result = _state_in(returned, names) or module.state_dict()
    now = {name: tensor.shape for name, tensor in result.items()}
    if changed := sorted({name for name, _ in names.items() ^ now.items()}):
        problem = f"{options.method} added, removed or reshaped {listing(changed, 3)}."
        raise InputError(problem, "A method may change only the values of weights and buffers.")
    module.load_state_dict(result)
    if options.norm_mode == "eval" and _statistics(network) != before:
        problem = f"{options.method} changed the running statistics, but the plan says norm_mode: eval."
        raise InputError(problem, "Do not call train() on the norm layers, or write norm_mode: train.")


def _state_in(returned: object, names: Collection[str]) -> Mapping[str, torch.Tensor] | None:
    """A module's or a state dict, also beside other results such as a history of losses."""
    if isinstance(returned, torch.nn.Module):
        return unwrapped(returned).state_dict()
    if isinstance(returned, Mapping) and any(name in returned for name in names):
        return {name: value for name, value in returned.items() if isinstance(value, torch.Tensor)}
    parts = (
        returned.values() if isinstance(returned, Mapping) else returned if isinstance(returned, list | tuple) else ()
    )
    return next(filter(None, (_state_in(part, names) for part in parts)), None)


def _statistics(network: Network) -> str:
    return tensor_digest(statistics_of(norm_layers(network.module)))
