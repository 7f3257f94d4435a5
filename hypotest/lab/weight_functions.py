"""Derive a network from another by calling a user-defined function, such as one that prunes weights.

Only the resulting weights are stored, so the function must not change anything else about the network.
"""

import inspect
from contextlib import suppress

import torch
from torch.nn.utils import prune

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.splits import select_split
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.models.inspection.copying import copy_module, unwrap_module
from hypotest.lab.models.network import Network
from hypotest.lab.randomness import seed_global_generators
from hypotest.lab.training.divergence import fill_nan_if_diverged, finite_tensor_names
from hypotest.lab.unlearning.custom import (
    NormalizedExamples,
    find_state_dict,
    pin_only_cpu_tensors,
    validate_state_dict,
)
from hypotest.lab.user_errors import report_user_errors
from hypotest.spec.custom_derivation import CustomDerivation
from hypotest.spec.errors import InputError
from hypotest.spec.options import copy_arguments

_N_EXAMPLES_TO_COMPARE_OUTPUTS = 8
_INJECTABLE_PARAMETERS = {"data": "data", "dataset": "data", "train_set": "data", "seed": "seed"}
"""Maps each parameter name that hypotest recognises in the user's function to what it passes for that parameter."""


def find_injected_parameters(options: CustomDerivation, user_code: UserCodeLoader) -> dict[str, str]:
    """Return the parameters of the user's function that hypotest fills in, each mapped to "data" or "seed".

    Raises:
        InputError: If the function cannot be called with these parameters and the plan's options.
    """
    signature = inspect.signature(user_code.load_function(options.function_reference))
    plan_arguments = options.options or {}
    parameters = list(signature.parameters.values())[1:]  # The first parameter takes the module.
    injected = {}
    for parameter in parameters:
        accepts_keyword = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if accepts_keyword and parameter.name in _INJECTABLE_PARAMETERS and parameter.name not in plan_arguments:
            injected[parameter.name] = _INJECTABLE_PARAMETERS[parameter.name]
    try:
        signature.bind(None, **injected, **plan_arguments)  # None stands in for the module.
    except TypeError as error:
        raise InputError(
            f"{options.function_reference} cannot be called: {error}.",
            'The function must take the module as its first argument, and each key under "options:" as a keyword '
            'argument. It may also have the parameters "data" and "seed", which hypotest fills in.',
            code="function_signature_mismatch",
        ) from None
    return injected


def apply_weight_function(
    network: Network, data: Dataset, options: CustomDerivation, seed: int, user_code: UserCodeLoader
) -> None:
    """Change the network's weights in place with a user-defined function.

    The function works on a copy of the module. Its weights are then loaded into `network`, and both must give the same
    outputs. Otherwise the function changed something that would not be stored, such as a hook.

    Args:
        network: The network to change.
        data: The dataset, one split of which is passed to the function if it has a parameter for data.
        options: The function's name, its arguments and the split.
        seed: The seed for the global random generators during the call.
        user_code: The loader of the user's Python files.

    Raises:
        InputError: If the function fails, or changes more than the weights.
    """
    initially_finite = finite_tensor_names(network.module)
    # This is a torch data set of (input, label) pairs, with the inputs normalised as the module expects them.
    examples = NormalizedExamples(network, select_split(data, options.split))
    shapes = {name: tensor.shape for name, tensor in network.module.state_dict().items()}
    module = copy_module(network.module)
    injectable = {"data": examples, "seed": seed}
    injected = {
        name: injectable[value_name] for name, value_name in find_injected_parameters(options, user_code).items()
    }
    # "applying" only labels the random stream. The examples may be on a GPU already, where a DataLoader with
    # `pin_memory=True` would fail without `pin_only_cpu_tensors`.
    with seed_global_generators(seed, "applying", data.device), pin_only_cpu_tensors():
        returned = user_code.call(options.function_reference, module, **injected, **copy_arguments(options.options))
    # The function may return a module or a state dict, or change its argument in place.
    changed_module = (unwrap_module(returned) if isinstance(returned, torch.nn.Module) else module).to(data.device)
    if any(weight.dtype in (torch.float16, torch.bfloat16) for weight in changed_module.parameters()):
        changed_module.float()
    # Make torch's pruning permanent, so that the state dict has its original keys again.
    for layer in changed_module.modules():
        mask_names = [name for name, _ in layer.named_buffers(recurse=False) if name.endswith("_mask")]
        for name in mask_names:
            with suppress(ValueError):  # The buffer was not made by torch's pruning.
                prune.remove(layer, name.removesuffix("_mask"))
    state = validate_state_dict(
        find_state_dict(returned, shapes) or changed_module.state_dict(), shapes, options.function_reference
    )
    network.module.load_state_dict(state)
    changed_module.load_state_dict(state)
    check_inputs = select_split(data, options.split).inputs(
        torch.arange(min(_N_EXAMPLES_TO_COMPARE_OUTPUTS, len(examples)), device=data.device)
    )
    with torch.no_grad(), report_user_errors(options.function_reference):
        outputs = [
            network.logits_with_module_replaced(candidate.eval(), check_inputs)
            for candidate in (changed_module, network.module)
        ]
    try:
        torch.testing.assert_close(*outputs, rtol=1e-4, atol=1e-5, equal_nan=True)
    except AssertionError:
        raise InputError(
            f"{options.function_reference} changes more than the weights of the network, so its result cannot be "
            "stored.",
            'To add hooks or replace layers, call the function from a condition instead: {modify: "file.py:function"}.',
            code="changes_more_than_weights",
        ) from None
    # If a tensor that was finite no longer is, all weights become NaN, so that every measure shows the failure.
    fill_nan_if_diverged(network.module, initially_finite)
