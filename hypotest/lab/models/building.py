"""Build a `Network` from a model's options.

The functions here also list a model's layers for the plan's checks, and check that its initial weights depend on the
seed.
"""

from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import cycle, islice

import torch
from torch import nn

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.hub import HubRepository
from hypotest.lab.model_context import describe_inputs
from hypotest.lab.models.architectures import build_architecture
from hypotest.lab.models.input_format import InputFormat
from hypotest.lab.models.inspection.activation_sites import ActivationSite, list_submodules
from hypotest.lab.models.inspection.copying import copy_module
from hypotest.lab.models.inspection.tracing import find_norm_layers
from hypotest.lab.models.libraries import build_from_library
from hypotest.lab.models.network import Network, probe_indices
from hypotest.lab.models.onednn import use_onednn
from hypotest.lab.models.transformers import build_from_transformers
from hypotest.lab.models.weights.checkpoints import Checkpoint, Weights, have_same_values
from hypotest.lab.models.weights.state_dict import get_storable_state, load_weights, match_state_dict
from hypotest.lab.randomness import derive_replica_seed, seed_cuda_generator, seed_global_generators
from hypotest.lab.token_positions import list_swept_positions
from hypotest.lab.user_errors import report_user_errors
from hypotest.spec.conditions.network_structure import ALL_ATTENTION_LAYERS, ModuleInfo, SweptLayers
from hypotest.spec.data import HUB_PREFIX, Normalize
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_count
from hypotest.spec.models import LIBRARIES, ModelOptions
from hypotest.spec.options import copy_arguments


def build_network(
    model: ModelOptions,
    data: Dataset,
    seed: int,
    weights: Weights | None = None,
    checkpoint_path: object = "",
    user_code: UserCodeLoader | None = None,
) -> Network:
    """Build the network of a model.

    Args:
        model: The model's options.
        data: The dataset, which determines the input shape, the number of outputs and the device.
        seed: The seed for the initial weights.
        weights: Weights to load in place of the initial ones.
        checkpoint_path: Where `weights` came from, for messages.
        user_code: The loader of the user's files. It is needed for user-defined and `hf:` architectures.

    Returns:
        The network, in eval mode, with any notes and flaws found while building it.

    Raises:
        InputError: If the module cannot be built, does not fit the data or the weights, or fails validation.
    """
    # If all seeds load the same checkpoint, they must get the same network. A module may also have random tensors that
    # are not in its state dict, so it is then always built with seed 0.
    # Otherwise the seed is combined with `replica`, which numbers independent repetitions of the same training.
    seed = 0 if model.seeds_share_weights else derive_replica_seed(seed, model.replica)
    channels, classes = _count_channels(data), data.num_outputs
    if model.is_built_in and len(data.shape) != 3:
        raise InputError(
            f"{model.architecture} needs images of shape (channels, height, width), but the data consists of "
            f"{describe_inputs(data)}.",
            'Use a network of your own that suits the data, with architecture: "file.py:function".',
            code="data_not_images",
            where=("architecture",),
        )
    notes = list(weights.warnings) if isinstance(weights, Checkpoint) else []
    module, published_normalize = _create_module(model, channels, classes, seed, user_code, data)
    if weights is not None and not _is_user_defined(model):
        saved_channels, saved_classes = _infer_checkpoint_channels_and_classes(
            weights, checkpoint_path, module, model, channels, classes
        )
        if (saved_channels, saved_classes) != (channels, classes):
            channels = saved_channels
            module, published_normalize = _create_module(model, channels, saved_classes, seed, user_code, data)
    _materialise_lazy_layers(module, model, data, seed)
    get_storable_state(module)  # This raises an error now if the module's state could not be cached later.
    if weights is not None:
        notes += load_weights(module, weights, checkpoint_path)
    network = wrap_module(module, model, data, channels, published_normalize)
    if model.architecture.startswith(HUB_PREFIX):
        speed_up_linear_layers(network, data)
    network.warnings += tuple(notes)
    return network


def wrap_module(
    module: nn.Module,
    model: ModelOptions,
    data: Dataset,
    channels: int | None = None,
    published_normalize: Normalize | None = None,
    *,
    shares_weights: bool = False,
) -> Network:
    """Return the network for a module that already has its weights. The module itself is not changed.

    Args:
        module: The module.
        model: The model's options.
        data: The dataset.
        channels: The number of input channels that the module takes. By default it is that of the data.
        published_normalize: The input normalisation that was published with the module's weights, if any.
        shares_weights: Whether the network uses the memory of the module's parameters instead of a copy.

    Raises:
        InputError: If the module does not fit the data, or fails validation.
    """
    channels = channels or _count_channels(data)
    if published_normalize and model.data.normalize is None:
        normalize = published_normalize
    else:
        normalize = data.resolve_normalization(model.data.normalize)
    is_grey = data.shape[:1] == (1,)
    if is_grey:
        # A network that expects colour gets three means and standard deviations. Normalising a grey image with them
        # broadcasts it to three channels.
        is_timm_model = model.architecture.startswith("timm:")
        requested_channels = (model.options or {}).get("in_chans") if is_timm_model else None
        channels = requested_channels or max(channels, len(published_normalize.mean) if published_normalize else 1)
    normalize = Normalize(
        mean=_repeat_to_length(normalize.mean, channels), std=_repeat_to_length(normalize.std, channels)
    )

    probes = _select_probes(data)
    holds_raw_numbers = data.value_kind == "any_range"
    normalising_changes_nothing = set(normalize.mean) == {0} and set(normalize.std) == {1}
    is_language_model = bool(data.vocabulary_size)
    # Integer inputs, such as token ids, can be passed on as integers only if normalising would not change them.
    allows_integers = data.has_integer_inputs and normalising_changes_nothing and holds_raw_numbers
    input_format = InputFormat(data.records, allows_integers=allows_integers, is_language_model=is_language_model)
    feature_layer_name = model.features  # The input of this layer serves as the features, as for a linear probe.
    network = Network(
        module,
        normalize,
        data.shape,
        data.device,
        feature_layer_name,
        classes=data.num_outputs,
        target_type=data.target_type,
        probes=probes,
        name=model.architecture,
        is_built_in=model.is_built_in,
        input_format=input_format,
        shares_weights=shares_weights,
    )
    network.tf32 = model.tf32  # Whether a GPU may use the faster but less precise TensorFloat-32 format.
    if model.train:
        _require_trainable(network.module, model)
    elif network.n_outputs > data.num_outputs:
        problem = (
            f"{model.architecture} has {format_count(network.n_outputs, 'output')}, but the largest label in the data "
            f"is {data.num_outputs - 1}. Label k is compared with output k, which is correct only if the data numbers "
            "its classes in the same way as the network's training data."
        )
        remedy = "Fine-tune a classification head for these classes, or use a probe as the measure."
        # A plan can accept this flaw by listing its `accept_name` under `accept`.
        network.flaws += (Flaw(problem, remedy, accept_name="spare_outputs"),)
    return network


def speed_up_linear_layers(network: Network, data: Dataset) -> None:
    """Run the large linear layers of a transformers model with oneDNN, if its outputs then stay the same."""
    probes = _select_probes(data)
    with network.full_precision():
        use_onednn(network.module, lambda: network(probes))


def list_norm_layers(
    model: ModelOptions, user_code: UserCodeLoader | None = None, data: Dataset | None = None
) -> tuple[str, ...]:
    """Return the names of the layers that have running statistics, in call order.

    Finding the call order takes a forward pass, for which architectures that are not built in need `data`. Without it,
    the layers are listed in order of definition, including any that never run.
    """
    if model.is_built_in:
        narrow = replace(model, width=1 / 16)  # A narrow network has the same layer names, and is faster to build.
        module, _ = _create_module(narrow, channels=1, classes=2, seed=0, user_code=None)
        identity = Normalize(mean=(0.0,), std=(1.0,))
        probes = torch.zeros(2, 1, 64, 64)
        return Network(
            module, identity, (1, 64, 64), torch.device("cpu"), probes=probes, is_built_in=True
        ).norm_layer_names
    if data is not None:
        return build_network(model, data, seed=0, user_code=user_code).norm_layer_names
    module, _ = _create_module(model, channels=3, classes=1000, seed=0, user_code=user_code)
    return tuple(find_norm_layers(module))


def list_model_submodules(
    model: ModelOptions, user_code: UserCodeLoader, data: Dataset | None, swept: SweptLayers
) -> tuple[ModuleInfo, ...]:
    """Return the submodules that an ablation can name.

    If `data` is given, the `swept` submodules come with their channel counts or token positions.
    """
    if data is None:
        module, _ = _create_module(model, channels=3, classes=1000, seed=0, user_code=user_code)
        return list_submodules(module)
    return list_network_submodules(build_network(model, data, seed=0, user_code=user_code), swept)


def list_network_submodules(network: Network, swept: SweptLayers) -> tuple[ModuleInfo, ...]:
    """Return a network's submodules, with the channel counts or token positions of those that a sweep covers.

    `swept.channels` and `swept.positions` hold the names or globs of those layers. The latter may also hold the marker
    `ALL_ATTENTION_LAYERS`, which stands for every layer that has attention heads.
    """
    submodules = []
    for info in list_submodules(network.module):
        site = ActivationSite(info.name)
        channel_count = 0
        token_positions: tuple[int, ...] = ()
        if any(fnmatchcase(info.name, pattern) for pattern in swept.channels):
            channel_count = network.activation_inspector.count_channels(site, network.run_on_probe_input)
        if any(fnmatchcase(info.name, pattern) for pattern in swept.positions):
            token_positions = list_swept_positions(network, site)
        elif info.head_count and ALL_ATTENTION_LAYERS in swept.positions:
            token_positions = list_swept_positions(network, ActivationSite(info.name, is_attention_heads=True))
        submodules.append(replace(info, channel_count=channel_count, token_positions=token_positions))
    return tuple(submodules)


def _repeat_to_length(values: tuple[float, ...], length: int) -> tuple[float, ...]:
    """Repeat or truncate the values, so that there are `length` of them."""
    return tuple(islice(cycle(values), length))


def _count_channels(data: Dataset) -> int:
    return data.shape[0] if data.shape else 1


def _is_user_defined(model: ModelOptions) -> bool:
    return not model.is_built_in and model.architecture.partition(":")[0] not in LIBRARIES


def _create_module(
    model: ModelOptions,
    channels: int,
    classes: int,
    seed: int,
    user_code: UserCodeLoader | None,
    data: Dataset | None = None,
) -> tuple[nn.Module, Normalize | None]:
    """Create a new module. It shares no tensors with any other, even if a user's function caches its result.

    Returns:
        The module, and the input normalisation that was published with its pretrained weights, if any.
    """
    with seed_global_generators(seed, "initial weights"), seed_cuda_generator(seed, "initial weights"):
        if model.is_built_in:
            return build_architecture(model, channels, classes), None
        if model.architecture.startswith(HUB_PREFIX):
            assert user_code, "an hf: architecture needs `user_code` to resolve its path"
            return build_from_transformers(
                model, HubRepository(model.architecture, user_code.resolve_path, model.options), data, classes
            )
        if not _is_user_defined(model):
            return build_from_library(model, channels, classes)
        assert user_code, "a user-defined architecture needs `user_code` to load its function"
        module = user_code.call(model.architecture, **copy_arguments(model.options))
    if not isinstance(module, nn.Module):
        if isinstance(module, type) and issubclass(module, nn.Module):
            returned = f"the class {module.__name__}"
        elif module is None:
            returned = "None"
        else:
            returned = f"a {type(module).__name__}"
        raise InputError(
            f"{model.architecture} returned {returned}, but it must return an instance of torch.nn.Module.",
            "Create the network in the function, and return it.",
            code="not_a_module",
            where=("architecture",),
        )
    # Convert to float32 now, because loading into a half-precision module would round the checkpoint.
    return copy_module(module).float(), None


def _infer_checkpoint_channels_and_classes(
    weights: Weights, checkpoint_path: object, module: nn.Module, model: ModelOptions, channels: int, classes: int
) -> tuple[int, int]:
    """Return the numbers of input channels and classes that a checkpoint was trained with.

    `module` was built for the data's `channels` and `classes`. The checkpoint may have more classes, as when the data
    is a subset, and may take colour images when the data is grey.
    """
    module_state = get_storable_state(module)
    saved_state = match_state_dict(module, weights, checkpoint_path).tensors
    saved_classes = classes
    takes_colour = False
    for name, tensor in module_state.items():
        if tensor.dim() < 2 or name not in saved_state:
            continue
        shape, saved_shape = tensor.shape, saved_state[name].shape
        if len(shape) != len(saved_shape) or shape == saved_shape:
            continue
        # A weight has the shape (outputs, inputs, ...).
        if shape[0] == classes and shape[1:] == saved_shape[1:]:
            saved_classes = max(saved_classes, saved_shape[0])
        if channels == 1 and (shape[1], saved_shape[1]) == (1, 3):
            takes_colour = True
    saved_channels = 3 if takes_colour and not model.is_built_in else channels
    return saved_channels, saved_classes


def _select_probes(data: Dataset) -> torch.Tensor:
    """Return a few evenly spaced training examples, on which the network is inspected.

    If the examples are sequences, only those with the most common length are used.
    """
    index = torch.arange(len(data.train), device=data.device)
    if data.records:  # The examples are dicts of tensors, such as tokenised texts.
        record_ids = data.train.inputs(index)
        indices_of_each_shape = data.records.group_by_shape(record_ids)
        index = max(indices_of_each_shape, key=len)
    return data.train.inputs(index[probe_indices(len(index), data.device)])


def _materialise_lazy_layers(module: nn.Module, model: ModelOptions, data: Dataset, seed: int) -> None:
    """Run one forward pass if the module has lazy layers, which gives them their shapes and initial weights."""
    if not any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        return
    probes = _select_probes(data).cpu()
    description = f"{model.architecture}, given inputs of shape {tuple(probes.shape)},"
    with torch.no_grad(), seed_global_generators(seed, "initial lazy weights"), report_user_errors(description):
        module.cpu().eval()
        InputFormat().call_module(module, data.records.collate(probes) if data.records else probes.clone())
    still_lazy = [name for name, tensor in module.state_dict(keep_vars=True).items() if nn.parameter.is_lazy(tensor)]
    if still_lazy:
        raise InputError(
            f'the lazy tensor "{still_lazy[0]}" of {model.architecture} is still uninitialised after a forward pass '
            "in eval mode.",
            "Replace its layer with one that has explicit sizes, or remove the layer.",
            code="lazy_tensor_unshaped",
        )


def check_seeds_vary_weights(model: ModelOptions, data: Dataset, user_code: UserCodeLoader) -> list[Flaw]:
    """Return one flaw if a user-defined network that will be trained starts from the same weights for two seeds."""
    if not (model.train and _is_user_defined(model)):
        return []
    initial_weights = []
    for seed in (0, 1):
        module, _ = _create_module(model, _count_channels(data), data.num_outputs, seed, user_code)
        _materialise_lazy_layers(module, model, data, seed)
        initial_weights.append({name: weight.detach() for name, weight in module.named_parameters()})
    if not have_same_values(*initial_weights):
        return []
    problem = (
        f"{model.architecture} has the same initial weights for every seed. The seeds are then not a random sample of "
        "networks, and one lucky initialisation could be mistaken for an effect."
    )
    remedy = "Make the function build a new module on each call, without setting a seed or loading weights."
    return [Flaw(problem, remedy, accept_name="same_start")]


def _require_trainable(module: nn.Module, model: ModelOptions) -> None:
    if not any(weight.requires_grad for weight in module.parameters()):
        raise InputError(
            f"{model.architecture} has no parameter that requires a gradient, so there is nothing to train.",
            'Set requires_grad=True on some parameters, or replace "train:" with "pretrained: true".',
            code="no_trainable_weights",
        )
