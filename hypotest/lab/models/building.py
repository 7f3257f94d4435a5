"""From a model's options to its network."""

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
    """The network with the initial weights of `seed`, or with `weights`, which came from `source`."""
    # One network must not differ by seed in what it draws and never saves.
    seed = 0 if model.shares_weights else of_replica(seed, model.replica)
    channels, classes = _channels(data), data.outputs
    if model.is_built_in and len(data.shape) != 3:
        problem = f"{model.architecture} takes images (channels, height, width), but the data is {described(data)}."
        raise InputError(problem, 'Name a network of your own: "file.py:function".', where=("architecture",))
    cautions = [*(weights.cautions if isinstance(weights, Checkpoint) else ())]
    module, published = _new_module(model, channels, classes, seed, code, data)
    if weights is not None and not _is_own(model):
        saved_channels, saved_classes = _sizes_in(weights, source, module, model, channels, classes)
        if (saved_channels, saved_classes) != (channels, classes):
            channels = saved_channels
            module, published = _new_module(model, channels, saved_classes, seed, code, data)

    given = model.data.normalize
    normalize = published if published and given is None else data.normalization(given)
    if data.shape[:1] == (1,):  # grey images are repeated for a network that takes colour, by broadcasting
        asked = (model.options or {}).get("in_chans") if model.architecture.startswith("timm:") else None
        channels = asked or max(channels, len(published.mean) if published else 1)
    normalize = Normalize(mean=(normalize.mean * channels)[:channels], std=(normalize.std * channels)[:channels])

    probes = _probes(data)
    is_untouched = set(normalize.mean) == {0} and set(normalize.std) == {1} and data.values == "other"
    feeding = Feeding(data.records, may_be_whole=data.is_whole and is_untouched, last_token=bool(data.vocabulary))
    _materialise(module, model, data, seed)
    state_of(module)  # refuses what the store could not hold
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
        feeding=feeding,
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
    """The layers that hold running statistics, in call order.

    Any but a built-in architecture needs `data` for that. Without, they come in the order of their definition, and
    include those that never run.
    """
    if model.is_built_in:
        narrow = replace(model, width=1 / 16)  # it has the same names, and is built sooner
        module, _ = _new_module(narrow, channels=1, classes=2, seed=0, code=None)
        plain = Normalize(mean=(0.0,), std=(1.0,))
        return Network(
            module, plain, (1, 64, 64), torch.device("cpu"), probes=torch.zeros(2, 1, 64, 64), trusted=True
        ).sites
    if data is not None:
        return build_network(model, data, 0, code=code).sites
    return tuple(norm_layers(_new_module(model, channels=3, classes=1000, seed=0, code=code)[0]))


def parts_of(model: Model, code: Code, data: Dataset | None, counted_in: Sequence[str]) -> tuple[Part, ...]:
    """The modules that an ablation can name. The channels of those that `counted_in` matches take `data` to count."""
    if data is None:
        return parts_in(_new_module(model, channels=3, classes=1000, seed=0, code=code)[0])
    network = build_network(model, data, 0, code=code)
    parts = parts_in(network.module)
    wanted = [part.name for part in parts if any(fnmatchcase(part.name, pattern) for pattern in counted_in)]
    widths = {name: network.geometry.width(Place(name), network.probe) for name in wanted}
    return tuple(replace(part, channels=widths.get(part.name, 0)) for part in parts)


def _channels(data: Dataset) -> int:
    return data.shape[0] if data.shape else 1


def _is_own(model: Model) -> bool:
    return not model.is_built_in and model.architecture.partition(":")[0] not in LIBRARIES


def _new_module(
    model: Model, channels: int, classes: int, seed: int, code: Code | None, data: Dataset | None = None
) -> tuple[nn.Module, Normalize | None]:
    """A module that no one else holds, and the normalisation that was published with its weights."""
    with global_stream(seed, "initial weights"), gpu_stream(seed, "initial weights"):
        if model.is_built_in:
            return built_in(model, channels, classes), None
        if model.architecture.startswith(HUB):
            assert code, "a model's folder is found by the study's code"
            return from_transformers(model, Repository(model.architecture, code.locate, model.options), data, classes)
        if not _is_own(model):
            return from_library(model, channels, classes)
        assert code, "a network of the user's own needs the study's code"
        module = code.call(model.architecture, **arguments(model.options))
    if not isinstance(module, nn.Module):
        is_class = isinstance(module, type) and issubclass(module, nn.Module)
        found = (
            f"the class {module.__name__}" if is_class else "None" if module is None else f"a {type(module).__name__}"
        )
        remedy = "Let it return the network itself, a torch.nn.Module."
        raise InputError(f"{model.architecture} returned {found}.", remedy, where=("architecture",))
    # In float32 before it is loaded, or a module in half precision would round the checkpoint.
    return private_copy(module).float(), None


def _sizes_in(
    weights: Weights, source: object, module: nn.Module, model: Model, channels: int, classes: int
) -> tuple[int, int]:
    """The channels and classes that the checkpoint was made for, given a module made for the data's.

    It may know more classes than the data has, as when the data is a subset; and colour, where the data is grey.
    """
    wanted, found = state_of(module), best_match(module, weights, source).found
    layers = [name for name in wanted if wanted[name].dim() > 1]
    pairs = [(wanted[name].shape, found[name].shape) for name in layers if name in found]
    pairs = [(ours, theirs) for ours, theirs in pairs if len(ours) == len(theirs) and ours != theirs]
    heads = [theirs[0] for ours, theirs in pairs if ours[0] == classes and ours[1:] == theirs[1:]]
    colour = channels == 1 and any((ours[1], theirs[1]) == (1, 3) for ours, theirs in pairs)
    return 3 if colour and not model.is_built_in else channels, max([classes, *heads])


def _probes(data: Dataset) -> torch.Tensor:
    """A few examples from all over the training split, or from those of it that have the commonest length."""
    index = torch.arange(len(data.train), device=data.device)
    if data.records:
        index = max(data.records.alike(data.train.pixels(index)), key=len)
    return data.train.pixels(index[probe_positions(len(index), data.device)])


def _materialise(module: nn.Module, model: Model, data: Dataset, seed: int) -> None:
    """Lazy layers take their shapes, and draw their weights, in their first pass."""
    if not any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        return
    probes = _probes(data).cpu()
    what = f"{model.architecture}, given inputs of the shape {tuple(probes.shape)},"
    with torch.no_grad(), global_stream(seed, "initial lazy weights"), user_code(what):
        module.cpu().eval()
        Feeding().call(module, data.records.batch(probes) if data.records else probes.clone())
    if unborn := [name for name, tensor in module.state_dict(keep_vars=True).items() if nn.parameter.is_lazy(tensor)]:
        problem = f'the lazy tensor "{unborn[0]}" of {model.architecture} gets no shape from a pass in eval mode.'
        raise InputError(problem, "Give that layer its sizes, or remove it.")


def same_start(model: Model, data: Dataset, code: Code) -> list[Flaw]:
    """The flaw, if there is one, that the seed has no hold on the initial weights of a user's network."""
    if not (model.train and _is_own(model)):
        return []
    starts = []
    for seed in (0, 1):
        module, _ = _new_module(model, _channels(data), data.outputs, seed, code)
        _materialise(module, model, data, seed)
        starts.append({name: weight.detach() for name, weight in module.named_parameters()})
    if not same_values(*starts):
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
