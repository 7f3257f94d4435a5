"""The state of a training run between two epochs. Random streams need no saving, as each epoch has its own."""

import hashlib
import pickle
from collections.abc import Mapping

import torch
from torch import nn

from hypotest.lab.digests import tensor_digest

Snapshot = Mapping[str, torch.Tensor]

_TORCHS_OWN = frozenset(vars(nn.Module()))


def take(module: nn.Module, optimizer: torch.optim.Optimizer, epochs: int) -> Snapshot:
    """Copies, after so many epochs."""
    tensors = {f"module/{name}": tensor for name, tensor in module.state_dict().items()}
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{number}/{name}": value for name, value in state.items() if value is not None}
    return {name: tensor.detach().clone() for name, tensor in tensors.items()} | {"epochs": torch.tensor(epochs)}


def epochs_of(snapshot: Snapshot) -> int:
    return int(snapshot["epochs"])


def restore(snapshot: Snapshot, module: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Returns the number of epochs that are done."""
    weights = module.state_dict()  # for the versions of the layers, which it carries beside its items
    weights.update({name: snapshot[f"module/{name}"] for name in weights})
    module.load_state_dict(weights)
    state: dict[int, dict[str, torch.Tensor]] = {}
    for key, tensor in snapshot.items():
        if key.startswith("optimizer/"):
            _, number, name = key.split("/")
            state.setdefault(int(number), {})[name] = tensor.clone()
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return epochs_of(snapshot)


def unsaved_state(module: nn.Module) -> list[object]:
    """A fingerprint of what the layers hold beside their state dict, such as a count of steps.

    If training changes that, a snapshot is not enough to go on from.
    """
    found: list[object] = [[(name, tensor.shape) for name, tensor in module.state_dict().items()]]
    for layer in module.modules():
        held = {name: value for name, value in vars(layer).items() if name not in _TORCHS_OWN}
        held |= {name: layer._buffers.get(name) for name in sorted(layer._non_persistent_buffers_set)}
        found += [(name, _fingerprint(value)) for name, value in held.items()]
    return found


def _fingerprint(value: object) -> object:
    if isinstance(value, torch.Generator):
        value = value.get_state()
    try:
        if isinstance(value, torch.Tensor):
            return tensor_digest({"": value})
        return hashlib.sha256(pickle.dumps(value)).digest()
    except Exception:  # pickling runs code of any kind; mostly this is a lambda
        return id(value)
