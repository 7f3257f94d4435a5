"""Loading weights from checkpoints as people save them: strictly, and without running any code of theirs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from hypotest.spec.errors import InputError, listing

Weights = dict[str, torch.Tensor]

_WRAPPERS = ("state_dict", "model_state_dict", "model", "net", "network", "weights")
_PREFIXES = ("module.", "model.", "_orig_mod.")
_RESAVE = "Save the weights alone: torch.save(model.state_dict(), FILE)."


def read_checkpoint(path: Path) -> Weights:
    """The tensors of a checkpoint on the CPU, without the wrapper and prefixes that training scripts add."""
    if not path.is_file():
        problem = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise InputError(f"the checkpoint {path} {problem}.", "Paths start at the plan's folder.")
    weights = _unwrapped(_load(path), path)
    while prefix := next((p for p in _PREFIXES if all(name.startswith(p) for name in weights)), None):
        weights = {name.removeprefix(prefix): tensor for name, tensor in weights.items()}
    return weights


def load_weights(module: nn.Module, weights: Weights, source: object) -> None:
    """Fill `module`. Every tensor must fit; only the batch counters, which no output depends on, may be absent."""
    wanted = module.state_dict()
    weights = {name: tensor for name, tensor in wanted.items() if name.endswith("num_batches_tracked")} | weights
    misfits = {
        "it lacks": [name for name in wanted if name not in weights],
        "the architecture has no": [name for name in weights if name not in wanted],
        "the shapes differ at": [
            f"{name} ({tuple(weights[name].shape)} in the file, {tuple(tensor.shape)} wanted)"
            for name, tensor in wanted.items()
            if name in weights and weights[name].shape != tensor.shape
        ],
    }
    if problems := [f"{text} {listing(names, 3)}" for text, names in misfits.items() if names]:
        remedy = "Check that the architecture, its norm and the data are those that the checkpoint was trained with."
        raise InputError(f"{source} does not fit the model: {'; '.join(problems)}.", remedy)
    module.load_state_dict(weights)


def _load(path: Path) -> Any:
    import argparse

    from safetensors.torch import load_file

    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals([argparse.Namespace, *_numpy_scalars()]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise nearly anything
        if "unsupported global" in str(error).lower():
            raise InputError(f"{path} holds Python objects, and loading those could run code.", _RESAVE) from None
        remedy = f"Download it again if it is incomplete. {_RESAVE}"
        raise InputError(f"{path} cannot be read as a PyTorch or safetensors checkpoint.", remedy) from None


def _numpy_scalars() -> list[Any]:
    """What it takes to read a NumPy number, which is how many scripts save their best accuracy."""
    import numpy as np

    scalar = np.float64(0).__reduce__()[0]
    kinds = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    return [scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype, *kinds]


def _unwrapped(content: Any, path: Path) -> Weights:
    if isinstance(content, Mapping) and content:
        if all(isinstance(name, str) and isinstance(value, torch.Tensor) for name, value in content.items()):
            return dict(content)
        for key in _WRAPPERS:
            if isinstance(content.get(key), Mapping):
                return _unwrapped(content[key], path)
    raise InputError(f"{path} holds no weights, neither at its top nor under {listing(_WRAPPERS)}.", _RESAVE)
