"""Deriving a network by a function of the user's. Only its weights are stored, so it may change nothing else."""

import inspect
from contextlib import suppress

import torch
from torch.nn.utils import prune

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.splits import view
from hypotest.lab.functions import Code
from hypotest.lab.models.inspection.copying import private_copy, unwrapped
from hypotest.lab.models.network import Network
from hypotest.lab.randomness import global_stream
from hypotest.lab.training.divergence import finite_tensors, spoil_if_diverged
from hypotest.lab.unlearning.own import Examples, checked_state, pinning_only_on_host, state_in
from hypotest.lab.user_code import user_code
from hypotest.spec.applied import Applied
from hypotest.spec.errors import InputError
from hypotest.spec.options import arguments

_TRIED = 8
_OFFERED = {"data": "data", "dataset": "data", "train_set": "data", "seed": "seed"}


def asked_for(options: Applied, code: Code) -> dict[str, str]:
    """The function's parameters that hypotest fills, each with "data" or "seed"."""
    signature, given = inspect.signature(code.function(options.apply)), options.options or {}
    free = [own for own in list(signature.parameters.values())[1:] if own.name not in given]
    named = [own for own in free if own.kind in (own.POSITIONAL_OR_KEYWORD, own.KEYWORD_ONLY)]
    asked = {own.name: _OFFERED[own.name] for own in named if own.name in _OFFERED}
    try:
        signature.bind(None, **asked, **given)
    except TypeError as error:
        remedy = 'It takes the module, then "data" and "seed" if it names them, and what is under "options:".'
        raise InputError(f"{options.apply} cannot be called: {error}.", remedy) from None
    return asked


def apply(network: Network, data: Dataset, options: Applied, seed: int, code: Code) -> None:
    """Change the network's weights in place. The function works on a copy, which must then compute what they do."""
    sound, images = finite_tensors(network.module), Examples(network, view(data, options.split))
    shapes = {name: tensor.shape for name, tensor in network.module.state_dict().items()}
    module, offered = private_copy(network.module), {"data": images, "seed": seed}
    given = {name: offered[what] for name, what in asked_for(options, code).items()}
    with global_stream(seed, "applying", data.device), pinning_only_on_host():
        returned = code.call(options.apply, module, **given, **arguments(options.options))
    result = (unwrapped(returned) if isinstance(returned, torch.nn.Module) else module).to(data.device)
    if any(weight.dtype in (torch.float16, torch.bfloat16) for weight in result.parameters()):
        result.float()
    for layer in result.modules():
        for name in [name for name, _ in layer.named_buffers(recurse=False) if name.endswith("_mask")]:
            with suppress(ValueError):  # it is no mask of torch's pruning
                prune.remove(layer, name.removesuffix("_mask"))
    state = checked_state(state_in(returned, shapes) or result.state_dict(), shapes, options.apply)
    network.module.load_state_dict(state)
    result.load_state_dict(state)
    tried = view(data, options.split).pixels(torch.arange(min(_TRIED, len(images)), device=data.device))
    with torch.no_grad(), user_code(options.apply):
        outputs = [network.through(own.eval(), tried) for own in (result, network.module)]
    try:
        torch.testing.assert_close(*outputs, rtol=1e-4, atol=1e-5, equal_nan=True)
    except AssertionError:
        remedy = 'Only weights are kept. Hooks and replaced layers belong in a condition: {modify: "file.py:function"}.'
        raise InputError(f"{options.apply} changes more of the network than its weights.", remedy) from None
    spoil_if_diverged(network.module, sound)
