"""Networks from timm and torchvision, by name. Neither is needed until a plan names it."""

import difflib
import importlib
import warnings
from typing import Any

import torch
from torch import nn

from hypotest.lab.user_code import user_code
from hypotest.spec.data import Normalize
from hypotest.spec.errors import InputError
from hypotest.spec.models import Model
from hypotest.spec.options import arguments

_DOWNLOAD = "Check the options, and that the weights can be downloaded or are in the cache. Or name a checkpoint."


def from_library(model: Model, channels: int, classes: int) -> tuple[nn.Module, Normalize | None]:
    """The module and, if it has published weights, the normalisation that those were trained with."""
    library, _, name = model.architecture.partition(":")
    build = _from_timm if library == "timm" else _from_torchvision
    return build(model, name, arguments(model.options), channels, classes)


def _from_timm(
    model: Model, name: str, options: dict[str, Any], channels: int, classes: int
) -> tuple[nn.Module, Normalize | None]:
    timm = _imported("timm")
    if ":" not in name and not timm.is_model(name):  # a colon leads to a hub or a folder
        raise _unknown("timm", name, timm.list_models(), "timm.list_models()")
    if not model.pretrained:
        options = {"num_classes": classes, "in_chans": channels} | options
    options = {"pretrained": model.pretrained} | options
    if model.pretrained and not options["pretrained"]:
        raise _contradiction("pretrained")
    with _blaming(model, options["pretrained"]):
        module = timm.create_model(name, **options)
    published = module.pretrained_cfg
    if model.pretrained and options.get("num_classes") not in (None, 0, published.get("num_classes")):
        problem = "with this num_classes, timm would put an untrained head on the pretrained network."
        remedy = (
            'Remove it. To fine-tune, write "train:" in the place of "pretrained:", and options: {pretrained: true}.'
        )
        raise InputError(problem, remedy, where=("options",))
    if not options["pretrained"]:
        return module, None
    return module, _for_channels(published["mean"], published["std"], options.get("in_chans"))


def _from_torchvision(
    model: Model, name: str, options: dict[str, Any], channels: int, classes: int
) -> tuple[nn.Module, Normalize | None]:
    models = _imported("torchvision").models
    if name.lower() not in (known := models.list_models()):
        raise _unknown("torchvision", name, known, "torchvision.models.list_models()")
    chosen = options.pop("weights", "DEFAULT" if model.pretrained else None)
    if model.pretrained and chosen is None:
        raise _contradiction("weights")
    if chosen is None:
        with _blaming(model, False), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The default weight initialization")  # about some future release
            module = models.get_model(name, **{"num_classes": classes} | options)
        _take_channels(module, channels)
        return module, None
    offered = models.get_model_weights(name).__members__
    if (weights := offered.get(str(chosen).rpartition(".")[2])) is None:
        problem = f'torchvision has no weights "{chosen}" for {name}.'
        raise InputError(problem, f"It has: {', '.join(offered)}.", where=("options",))
    with _blaming(model, True):
        module = models.get_model(name, weights=weights, **options)
        transforms = weights.transforms()
        return module, Normalize(mean=tuple(transforms.mean), std=tuple(transforms.std))


def _take_channels(module: nn.Module, channels: int) -> None:
    """torchvision has no option for this, so people replace the first convolution."""
    first = next((layer for layer in module.modules() if isinstance(layer, nn.Conv2d | nn.Conv3d)), None)
    if first is not None and first.in_channels != channels:
        first.in_channels = channels
        first.weight = nn.Parameter(torch.empty(first.out_channels, channels, *first.kernel_size))
        first.reset_parameters()


def _for_channels(mean: tuple[float, ...], std: tuple[float, ...], channels: int | None) -> Normalize:
    """timm adapts its first layer to another number of channels, which then share the average mean and spread."""
    if channels not in (None, len(mean)):
        mean, std = (sum(mean) / len(mean),), (sum(std) / len(std),)
    return Normalize(mean=tuple(mean), std=tuple(std))


def _blaming(model: Model, downloads: bool) -> Any:
    return (
        user_code(model.architecture, _DOWNLOAD) if downloads else user_code(model.architecture, "Check its options.")
    )


def _imported(library: str) -> Any:
    try:
        return importlib.import_module(library)
    except Exception as error:  # a torchvision built for another torch raises RuntimeError or AttributeError
        if isinstance(error, ModuleNotFoundError) and error.name == library:
            problem, remedy = "is not installed.", f"Install it where hypotest is: pip install {library}."
        else:
            problem = f"is installed, but cannot be imported: {type(error).__name__}: {error}"
            remedy = f"Install the torchvision that was built for torch {torch.__version__}, from the same index."
        raise InputError(f"{library} {problem}", remedy, where=("architecture",)) from error


def _unknown(library: str, name: str, known: list[str], lister: str) -> InputError:
    near = difflib.get_close_matches(name.partition(".")[0].lower(), known, n=1)
    remedy = "".join(f'Did you mean "{library}:{guess}"? ' for guess in near) + f"{lister} lists them all."
    return InputError(f'{library} has no architecture "{name}".', remedy, where=("architecture",))


def _contradiction(key: str) -> InputError:
    return InputError(
        f'the model is pretrained, but its option "{key}" says otherwise.', "Remove one.", where=("options",)
    )
