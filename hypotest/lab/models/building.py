"""Build a `Network` from a model's options.

The functions here also list a model's layers for the plan's checks, and check that its initial weights depend on the
seed.
"""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import torch
from torch import nn

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.functions import Code
from hypotest.lab.hub import Repository
from hypotest.lab.models.architectures import built_in
from hypotest.lab.models.feeding import Feeding
from hypotest.lab.models.inspection.copying import private_copy
from hypotest.lab.models.inspection.places import Place, parts_in
from hypotest.lab.models.inspection.tracing import norm_layers
from hypotest.lab.models.libraries import from_library
from hypotest.lab.models.matrices import use_onednn
from hypotest.lab.models.network import Network, probe_positions
from hypotest.lab.models.transformers import from_transformers
from hypotest.lab.models.weights.checkpoints import Checkpoint, Weights, same_values
from hypotest.lab.models.weights.fitting import best_match, load_weights, state_of
from hypotest.lab.randomness import global_stream, gpu_stream, of_replica
from hypotest.lab.setting import described
from hypotest.lab.user_code import user_code
from hypotest.spec.conditions.anatomy import Part
from hypotest.spec.data import HUB, Normalize
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.models import LIBRARIES, Model
from hypotest.spec.options import arguments
from hypotest.spec.wording import counted


def build_network(
    model: Model,
    data: Dataset,
    seed: int,
    weights: Weights | None = None,
    source: object = "",
    code: Code | None = None,
) -> Network:
    """Build the network of a model.

    Args:
        model: The model's options.
        data: The dataset, which determines the input shape, the number of outputs and the device.
        seed: The seed for the initial weights.
        weights: Weights to load in place of the initial ones.
        source: Where `weights` came from, for messages.
        code: The loader of the user's files. It is needed for user-defined and `hf:` architectures.

    Returns:
        The network, in eval mode, with any warnings and flaws found while building it.

    Raises:
        InputError: If the module cannot be built, does not fit the data or the weights, or fails validation.
    """
    # If all seeds share one set of weights, random tensors that are not in the state dict must not vary either.
    seed = 0 if model.shares_weights else of_replica(seed, model.replica)
    channels, classes = _count_channels(data), data.outputs
    if model.is_built_in and len(data.shape) != 3:
        problem = f"{model.architecture} takes images (channels, height, width), but the data is {described(data)}."
        raise InputError(problem, 'Name a network of your own: "file.py:function".', where=("architecture",))
    cautions = list(weights.cautions) if isinstance(weights, Checkpoint) else []
    module, published_normalize = _new_module(model, channels, classes, seed, code, data)
    if weights is not None and not _is_user_defined(model):
        saved_channels, saved_classes = _checkpoint_sizes(weights, source, module, model, channels, classes)
        if (saved_channels, saved_classes) != (channels, classes):
            channels = saved_channels
            module, published_normalize = _new_module(model, channels, saved_classes, seed, code, data)

    if published_normalize and model.data.normalize is None:
        normalize = published_normalize
    else:
        normalize = data.normalization(model.data.normalize)
    if data.shape[:1] == (1,):
        # If the network takes colour, normalising with a mean per channel repeats a grey image by broadcasting.
        in_chans = (model.options or {}).get("in_chans") if model.architecture.startswith("timm:") else None
        channels = in_chans or max(channels, len(published_normalize.mean) if published_normalize else 1)
    normalize = Normalize(mean=(normalize.mean * channels)[:channels], std=(normalize.std * channels)[:channels])

    probes = _select_probes(data)
    is_unscaled = set(normalize.mean) == {0} and set(normalize.std) == {1} and data.values == "other"
    input_format = Feeding(data.records, may_be_whole=data.is_whole and is_unscaled, last_token=bool(data.vocabulary))
    _materialise_lazy_layers(module, model, data, seed)
    state_of(module)  # This raises if the store could not save the module's state.
    if weights is not None:
        cautions += load_weights(module, weights, source)
    network = Network(
        module,
        normalize,
        data.shape,
        data.device,
        model.features,
        classes=data.outputs,
        probes=probes,
        name=model.architecture,
        trusted=model.is_built_in,
        input_format=input_format,
    )
    if model.architecture.startswith(HUB):
        use_onednn(network.module, lambda: network(probes))
    network.tf32 = model.tf32
    if model.train:
        _require_trainable(network.module, model)
    elif network.outputs > data.outputs:
        problem = (
            f"{model.architecture} has {counted(network.outputs, 'output')}, but the data's labels end at "
            f"{data.outputs - 1}. Label k is scored against output k, which is right only if the data numbers its "
            "classes as the network's training data did."
        )
        network.flaws += (Flaw(problem, "Fine-tune a head for these classes, or measure a probe.", "spare_outputs"),)
    network.cautions += tuple(cautions)
    return network


def layer_names(model: Model, code: Code | None = None, data: Dataset | None = None) -> tuple[str, ...]:
    """Return the names of the layers that have running statistics, in call order.

    Finding the call order takes a forward pass, for which architectures that are not built in need `data`. Without it,
    the layers are listed in order of definition, including any that never run.
    """
    if model.is_built_in:
        narrow = replace(model, width=1 / 16)  # A narrow network has the same layer names, and is faster to build.
        module, _ = _new_module(narrow, channels=1, classes=2, seed=0, code=None)
        identity = Normalize(mean=(0.0,), std=(1.0,))
        probes = torch.zeros(2, 1, 64, 64)
        return Network(module, identity, (1, 64, 64), torch.device("cpu"), probes=probes, trusted=True).sites
    if data is not None:
        return build_network(model, data, 0, code=code).sites
    return tuple(norm_layers(_new_module(model, channels=3, classes=1000, seed=0, code=code)[0]))


def parts_of(model: Model, code: Code, data: Dataset | None, patterns: Sequence[str]) -> tuple[Part, ...]:
    """Return the submodules that an ablation can name.

    If `data` is given, the channels are counted for the submodules whose names match one of the glob `patterns`.
    """
    if data is None:
        return parts_in(_new_module(model, channels=3, classes=1000, seed=0, code=code)[0])
    network = build_network(model, data, 0, code=code)
    parts = parts_in(network.module)
    matching_names = [part.name for part in parts if any(fnmatchcase(part.name, pattern) for pattern in patterns)]
    widths = {name: network.geometry.width(Place(name), network.probe) for name in matching_names}
    return tuple(replace(part, channels=widths.get(part.name, 0)) for part in parts)


def _count_channels(data: Dataset) -> int:
    return data.shape[0] if data.shape else 1


def _is_user_defined(model: Model) -> bool:
    return not model.is_built_in and model.architecture.partition(":")[0] not in LIBRARIES


def _new_module(
    model: Model, channels: int, classes: int, seed: int, code: Code | None, data: Dataset | None = None
) -> tuple[nn.Module, Normalize | None]:
    """Create a module that shares nothing with any other object.

    Returns:
        The module, and the input normalisation that was published with its pretrained weights, if any.
    """
    with global_stream(seed, "initial weights"), gpu_stream(seed, "initial weights"):
        if model.is_built_in:
            return built_in(model, channels, classes), None
        if model.architecture.startswith(HUB):
            assert code, "a model's folder is found by the study's code"
            return from_transformers(model, Repository(model.architecture, code.locate, model.options), data, classes)
        if not _is_user_defined(model):
            return from_library(model, channels, classes)
        assert code, "a network of the user's own needs the study's code"
        module = code.call(model.architecture, **arguments(model.options))
    if not isinstance(module, nn.Module):
        if isinstance(module, type) and issubclass(module, nn.Module):
            returned = f"the class {module.__name__}"
        elif module is None:
            returned = "None"
        else:
            returned = f"a {type(module).__name__}"
        remedy = "Let it return the network itself, a torch.nn.Module."
        raise InputError(f"{model.architecture} returned {returned}.", remedy, where=("architecture",))
    # Convert to float32 now, because loading into a half-precision module would round the checkpoint.
    return private_copy(module).float(), None


def _checkpoint_sizes(
    weights: Weights, source: object, module: nn.Module, model: Model, channels: int, classes: int
) -> tuple[int, int]:
    """Return the numbers of input channels and classes that a checkpoint was trained with.

    `module` was built for the data's `channels` and `classes`. The checkpoint may have more classes, as when the data
    is a subset, and may take colour images when the data is grey.
    """
    module_state = state_of(module)
    saved_state = best_match(module, weights, source).found
    saved_classes = classes
    takes_colour = False
    for name, tensor in module_state.items():
        if tensor.dim() < 2 or name not in saved_state:
            continue
        shape, saved_shape = tensor.shape, saved_state[name].shape
        if len(shape) != len(saved_shape) or shape == saved_shape:
            continue
        if shape[0] == classes and shape[1:] == saved_shape[1:]:
            saved_classes = max(saved_classes, saved_shape[0])
        if channels == 1 and (shape[1], saved_shape[1]) == (1, 3):
            takes_colour = True
    saved_channels = 3 if takes_colour and not model.is_built_in else channels
    return saved_channels, saved_classes


def _select_probes(data: Dataset) -> torch.Tensor:
    """Return a few evenly spaced training examples. Of sequences, only those with the commonest length are used."""
    index = torch.arange(len(data.train), device=data.device)
    if data.records:
        index = max(data.records.alike(data.train.pixels(index)), key=len)
    return data.train.pixels(index[probe_positions(len(index), data.device)])


def _materialise_lazy_layers(module: nn.Module, model: Model, data: Dataset, seed: int) -> None:
    """Run one forward pass if the module has lazy layers, which gives them their shapes and initial weights."""
    if not any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        return
    probes = _select_probes(data).cpu()
    description = f"{model.architecture}, given inputs of the shape {tuple(probes.shape)},"
    with torch.no_grad(), global_stream(seed, "initial lazy weights"), user_code(description):
        module.cpu().eval()
        Feeding().call(module, data.records.batch(probes) if data.records else probes.clone())
    still_lazy = [name for name, tensor in module.state_dict(keep_vars=True).items() if nn.parameter.is_lazy(tensor)]
    if still_lazy:
        problem = f'the lazy tensor "{still_lazy[0]}" of {model.architecture} gets no shape from a pass in eval mode.'
        raise InputError(problem, "Give that layer its sizes, or remove it.")


def same_start(model: Model, data: Dataset, code: Code) -> list[Flaw]:
    """Return one flaw if a user-defined network that will be trained starts from the same weights for two seeds."""
    if not (model.train and _is_user_defined(model)):
        return []
    initial_weights = []
    for seed in (0, 1):
        module, _ = _new_module(model, _count_channels(data), data.outputs, seed, code)
        _materialise_lazy_layers(module, model, data, seed)
        initial_weights.append({name: weight.detach() for name, weight in module.named_parameters()})
    if not same_values(*initial_weights):
        return []
    problem = (
        f"Every seed of {model.architecture} starts from the same weights, so the seeds are no sample of networks, "
        "and one lucky start would pass for an effect."
    )
    remedy = "Let the function set no seed, load no weights, and build a new module each time."
    return [Flaw(problem, remedy, "same_start")]


def _require_trainable(module: nn.Module, model: Model) -> None:
    if not any(weight.requires_grad for weight in module.parameters()):
        problem = f"{model.architecture} has no weight that requires a gradient, so there is nothing to train."
        raise InputError(problem, 'Unfreeze some, or write "pretrained: true" in the place of "train:".')
