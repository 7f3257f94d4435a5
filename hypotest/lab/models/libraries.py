"""Build timm and torchvision networks by name. Each library is imported only when a plan uses it."""

import difflib
import importlib
import warnings
from typing import Any

import torch
from torch import nn

from hypotest.lab.user_errors import report_user_errors
from hypotest.spec.data import Normalize
from hypotest.spec.errors import InputError
from hypotest.spec.models import ModelOptions
from hypotest.spec.options import copy_arguments

_DOWNLOAD_REMEDY = (
    "Check the model's options, and that the weights can be downloaded or are already cached. "
    'To load the weights from a file instead, use "checkpoint:".'
)


def build_from_library(model: ModelOptions, channels: int, classes: int) -> tuple[nn.Module, Normalize | None]:
    """Build a `timm:` or `torchvision:` architecture.

    Returns:
        The module and, if it has pretrained weights, the input normalisation that they were trained with.
    """
    library, _, name = model.architecture.partition(":")
    build = _from_timm if library == "timm" else _from_torchvision
    return build(model, name, copy_arguments(model.options), channels, classes)


def _from_timm(
    model: ModelOptions, name: str, options: dict[str, Any], n_channels: int, n_classes: int
) -> tuple[nn.Module, Normalize | None]:
    timm = _import_library("timm")
    if ":" not in name and not timm.is_model(name):  # A name with a colon refers to a hub or a folder.
        raise _unknown_architecture_error("timm", name, timm.list_models(), "timm.list_models()")
    # `model.pretrained` means that the published weights are the finished network. `options["pretrained"]` tells timm
    # to load them, which a model that is then fine-tuned may ask for too.
    if not model.pretrained:
        options = {"num_classes": n_classes, "in_chans": n_channels} | options
    options = {"pretrained": model.pretrained} | options
    if model.pretrained and not options["pretrained"]:
        raise _contradictory_option_error("pretrained")
    with _report_build_errors(model, downloads=options["pretrained"]):
        module = timm.create_model(name, **options)
    pretrained_config = module.pretrained_cfg
    # To timm, None keeps the pretrained head and 0 removes it.
    if model.pretrained and options.get("num_classes") not in (None, 0, pretrained_config.get("num_classes")):
        raise InputError(
            f'"num_classes: {options["num_classes"]}" differs from the pretrained network\'s number of classes, so '
            "timm would replace its head with an untrained one.",
            'Remove "num_classes". To fine-tune the network, replace "pretrained:" with "train:", and add options: '
            "{pretrained: true}.",
            code="untrained_head",
            where=("options",),
        )
    if not options["pretrained"]:
        return module, None
    return module, _normalize_for_channels(pretrained_config["mean"], pretrained_config["std"], options.get("in_chans"))


def _from_torchvision(
    model: ModelOptions, name: str, options: dict[str, Any], n_channels: int, n_classes: int
) -> tuple[nn.Module, Normalize | None]:
    torchvision_models = _import_library("torchvision").models
    known_names = torchvision_models.list_models()
    if name.lower() not in known_names:
        raise _unknown_architecture_error("torchvision", name, known_names, "torchvision.models.list_models()")
    weights_name = options.pop("weights", "DEFAULT" if model.pretrained else None)
    if model.pretrained and weights_name is None:
        raise _contradictory_option_error("weights")
    if weights_name is None:
        with _report_build_errors(model, downloads=False), warnings.catch_warnings():
            # This warning is about a future release of torchvision.
            warnings.filterwarnings("ignore", "The default weight initialization")
            module = torchvision_models.get_model(name, **{"num_classes": n_classes} | options)
        _set_input_channels(module, n_channels)
        return module, None
    available_weights = torchvision_models.get_model_weights(name).__members__
    _, _, short_name = str(weights_name).rpartition(".")  # "ResNet50_Weights.DEFAULT" is looked up as "DEFAULT".
    weights = available_weights.get(short_name)
    if weights is None:
        raise InputError(
            f'torchvision has no weights "{weights_name}" for {name}.',
            f"The available weights are: {', '.join(available_weights)}.",
            code="unknown_pretrained_weights",
            where=("options",),
        )
    with _report_build_errors(model, downloads=True):
        module = torchvision_models.get_model(name, weights=weights, **options)
        transforms = weights.transforms()
        return module, Normalize(mean=tuple(transforms.mean), std=tuple(transforms.std))


def _set_input_channels(module: nn.Module, channels: int) -> None:
    """Give the first convolution `channels` input channels, since torchvision has no option for that."""
    first_conv = next((layer for layer in module.modules() if isinstance(layer, nn.Conv2d | nn.Conv3d)), None)
    if first_conv is not None and first_conv.in_channels != channels:
        first_conv.in_channels = channels
        first_conv.weight = nn.Parameter(torch.empty(first_conv.out_channels, channels, *first_conv.kernel_size))
        first_conv.reset_parameters()


def _normalize_for_channels(mean: tuple[float, ...], std: tuple[float, ...], channels: int | None) -> Normalize:
    """Return the normalisation for a first layer that timm may have adapted to another number of channels.

    If the number has changed, every channel uses the average of the published means and standard deviations.
    """
    if channels not in (None, len(mean)):
        mean, std = (sum(mean) / len(mean),), (sum(std) / len(std),)
    return Normalize(mean=tuple(mean), std=tuple(std))


def _report_build_errors(model: ModelOptions, downloads: bool) -> Any:
    """Return a context manager that reports an error in building the network as a mistake of the user's."""
    remedy = _DOWNLOAD_REMEDY if downloads else "Check the model's options."
    return report_user_errors(model.architecture, remedy)


def _import_library(library: str) -> Any:
    try:
        return importlib.import_module(library)
    except Exception as error:  # A torchvision built for another torch raises RuntimeError or AttributeError.
        if isinstance(error, ModuleNotFoundError) and error.name == library:
            code = "missing_library"
            problem = "is not installed."
            remedy = f"Install it in the same environment as hypotest: pip install {library}."
        else:
            code = "library_import_failed"
            problem = f"is installed, but cannot be imported: {type(error).__name__}: {error}"
            remedy = (
                f"Install the version of torchvision that was built for torch {torch.__version__}, from the same "
                "package index as torch."
            )
        raise InputError(f"{library} {problem}", remedy, code=code, where=("architecture",)) from error


def _unknown_architecture_error(library: str, name: str, known_names: list[str], listing_call: str) -> InputError:
    architecture, _, _ = name.partition(".")  # timm appends the tag of the weights after a dot.
    close_matches = difflib.get_close_matches(architecture.lower(), known_names, n=1)
    suggestion = f'Did you mean "{library}:{close_matches[0]}"? ' if close_matches else ""
    remedy = f"{suggestion}{listing_call} lists all architectures."
    return InputError(
        f'{library} has no architecture "{name}".', remedy, code="unknown_architecture", where=("architecture",)
    )


def _contradictory_option_error(key: str) -> InputError:
    return InputError(
        f'the model has "pretrained: true", but "{key}" in its options turns the pretrained weights off.',
        f'Remove either "pretrained: true", or "{key}" from the options.',
        code="contradictory_pretrained_option",
        where=("options",),
    )
