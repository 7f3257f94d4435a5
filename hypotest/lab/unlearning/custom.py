"""User-defined unlearning methods.

The user's function receives the module, the forget set and the retain set, the last two as ordinary torch data sets, so
that existing code runs unchanged. It modifies the module in place, or returns a module or a state dict.
"""

import inspect
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch

from hypotest.lab.data.splits import SplitView
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.hashing import hash_tensors
from hypotest.lab.models.input_format import ModuleInputs
from hypotest.lab.models.inspection.copying import unwrap_module
from hypotest.lab.models.inspection.hooks import get_running_statistics
from hypotest.lab.models.inspection.tracing import find_norm_layers
from hypotest.lab.models.network import Network
from hypotest.lab.unlearning.base import apply_unlearning, validate_method
from hypotest.lab.unlearning.context import UnlearningContext
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list
from hypotest.spec.options import copy_arguments
from hypotest.spec.unlearning.custom import CustomMethod


class NormalizedExamples(torch.utils.data.Dataset[tuple[ModuleInputs, torch.Tensor]]):
    """A torch data set of (input, label) pairs, with inputs normalised as the module expects them.

    The examples are stored on the CPU. They are returned on the module's device, except in a DataLoader worker, which
    cannot use a GPU.
    """

    def __init__(self, network: Network, split_view: SplitView) -> None:
        whole_split, normalize = split_view.whole_split, network.normalize
        self._whole_split = whole_split.to_cpu()
        self._ids = split_view.ids.cpu()
        # Shape both as (channels, 1, ...), so that they broadcast over one example.
        self._mean, self._std = (
            torch.tensor(values).view(-1, *[1] * (whole_split.stored_inputs.ndim - 2))
            for values in (normalize.mean, normalize.std)
        )
        self._device = whole_split.labels.device
        self._input_format = network.input_format

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: int) -> tuple[ModuleInputs, torch.Tensor]:
        """Return one example. Sequences are padded to a common length, so that a DataLoader can stack them."""
        example_id = self._ids[index]
        device = "cpu" if torch.utils.data.get_worker_info() else self._device
        raw_inputs = self._whole_split.inputs(example_id[None])
        label = self._whole_split.targets(example_id[None])[0].to(device)
        # If the examples are dicts of tensors, such as tokenised texts, `raw_inputs` holds only the example's id in
        # `records`. `collate` looks up the tensors for such ids and makes a batch of them.
        records = self._input_format.records
        if records:
            batch_of_one = records.collate(raw_inputs, pad_to_max_length=True)
            return {key: tensor[0].to(device) for key, tensor in batch_of_one.items()}, label
        # A module that takes integers, such as token ids, gets them without normalisation.
        inputs = raw_inputs[0].long() if self._input_format.as_integers else (raw_inputs[0] - self._mean) / self._std
        return inputs.contiguous().to(device), label


@contextmanager
def pin_only_cpu_tensors() -> Iterator[None]:
    """Make `pin_memory` skip GPU tensors, which torch would reject in a DataLoader with `pin_memory=True`."""
    original_pin_memory = torch.Tensor.pin_memory

    def pin_if_on_cpu(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        return original_pin_memory(tensor, *args, **kwargs) if tensor.is_cpu else tensor

    with mock.patch.object(torch.Tensor, "pin_memory", pin_if_on_cpu):
        yield


@validate_method.register
def validate_signature(options: CustomMethod, user_code: UserCodeLoader) -> None:
    """Raise `InputError` unless the function accepts the module, the two data sets and the plan's options."""
    try:
        signature = inspect.signature(user_code.load_function(options.method))
        signature.bind("module", "forget set", "retain set", **(options.options or {}))
    except TypeError as error:
        raise InputError(
            f"{options.method} cannot be called: {error}.",
            "The function must take the module, the forget set and the retain set as its first three arguments, and "
            'each key under "options:" as a keyword argument.',
            code="function_signature_mismatch",
        ) from None


@apply_unlearning.register
def run_custom_method(options: CustomMethod, context: UnlearningContext) -> None:
    """Call the user's function, and load the weights that it produces.

    If the plan sets `norm_mode: eval`, the function must leave the running statistics of the norm layers unchanged.
    """
    network = context.network
    module = network.module
    statistics_before = _hash_running_statistics(network)
    shapes = {name: tensor.shape for name, tensor in module.state_dict().items()}
    datasets = (NormalizedExamples(network, split_view) for split_view in (context.forget_set, context.retain_set))
    with pin_only_cpu_tensors():
        returned = context.user_code.call(options.method, module, *datasets, **copy_arguments(options.options))
    state = find_state_dict(returned, shapes) or module.state_dict()
    module.load_state_dict(validate_state_dict(state, shapes, options.method))
    if options.norm_mode == "eval" and _hash_running_statistics(network) != statistics_before:
        raise InputError(
            f'{options.method} changed the running statistics of the norm layers, but the plan says "norm_mode: eval".',
            'Do not call train() on the norm layers in that function, or change the plan to "norm_mode: train".',
            code="running_statistics_changed",
        )


def validate_state_dict(
    state: Mapping[str, torch.Tensor], shapes: Mapping[str, torch.Size], function: str
) -> Mapping[str, torch.Tensor]:
    """Return `state`, or raise `InputError` if the user's `function` has added, removed or reshaped a tensor."""
    new_shapes = {name: getattr(tensor, "shape", None) for name, tensor in state.items()}
    changed = sorted({name for name, _ in shapes.items() ^ new_shapes.items()})
    if changed:
        raise InputError(
            f"{function} added, removed or reshaped these entries of the state dict: {format_list(changed, 3)}.",
            "Change only the values of the existing weights and buffers.",
            code="state_dict_mismatch",
        )
    return state


def find_state_dict(returned: object, names: Collection[str]) -> Mapping[str, torch.Tensor] | None:
    """Return the first state dict in a function's return value, or None if there is none.

    The value may be a module, a mapping with some of the keys in `names`, or a container that holds either of these
    among other results, such as a loss history.
    """
    if isinstance(returned, torch.nn.Module):
        return unwrap_module(returned).state_dict()
    if isinstance(returned, Mapping) and any(name in returned for name in names):
        return {name: value for name, value in returned.items() if isinstance(value, torch.Tensor)}
    if isinstance(returned, Mapping):
        returned = list(returned.values())
    if isinstance(returned, list | tuple):
        for item in returned:
            state = find_state_dict(item, names)
            if state:
                return state
    return None


def _hash_running_statistics(network: Network) -> str:
    return hash_tensors(get_running_statistics(find_norm_layers(network.module)))
