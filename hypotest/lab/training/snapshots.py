"""The state of a training run between two epochs. Random streams need no saving, as each epoch has its own."""

import functools
import hashlib
import logging
import pickle
import types
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from hypotest.lab.digests import tensor_digest

Snapshot = Mapping[str, torch.Tensor]

_IN_THE_STATE_DICT = ("_parameters", "_buffers", "_modules", "training")
_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64}
_PLAIN = (types.NoneType, bool, int, float, complex, str, bytes, torch.dtype, torch.device)
_SHARED = (type, types.ModuleType, types.BuiltinFunctionType, logging.Logger)


def epochs_of(snapshot: Snapshot) -> int:
    return int(snapshot["epochs"])


class Snapshots:
    """Snapshots of a module's state dict, its optimiser, and those numbers and tensors on its layers that training
    changes.

    It is made before the first step, so that it knows how everything began.
    """

    def __init__(self, module: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self._module, self._optimizer = module, optimizer
        self._shapes = self._state_shapes()
        self._initial = dict(self._attributes())
        self._prints = self._fingerprints()

    def obstacle(self) -> str | None:
        """The name of something that training has changed, and that a snapshot would not bring back."""
        if self._state_shapes() != self._shapes:
            return "the shapes in its state dict"
        changed = self._changed()
        holders = Counter(_storage(value) for value in changed.values() if isinstance(value, torch.Tensor))
        for name, value in changed.items():
            if not (holders[_storage(value)] == 1 if type(value) is torch.Tensor else type(value) in _NUMBERS):
                return f'"{name}"'
        return None

    def take(self, epochs: int) -> Snapshot:
        """Copies, after so many epochs."""
        tensors = {f"module/{name}": tensor for name, tensor in self._module.state_dict().items()}
        for number, state in self._optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{number}/{name}": value for name, value in state.items() if value is not None}
        for name, value in self._changed().items():
            if isinstance(value, torch.Tensor):
                tensors[f"{'host' if value.is_cpu else 'device'} tensor/{name}"] = value
            elif type(value) in _NUMBERS:
                tensors[f"number/{name}"] = torch.tensor(value, dtype=_NUMBERS[type(value)])
        return {name: tensor.detach().clone() for name, tensor in tensors.items()} | {"epochs": torch.tensor(epochs)}

    def restore(self, snapshot: Snapshot) -> int:
        """Returns the number of epochs that are done."""
        weights = self._module.state_dict()  # for the versions of the layers, which it carries beside its items
        weights.update({name: snapshot[f"module/{name}"] for name in weights})
        self._module.load_state_dict(weights)
        attributes = {name: self._initial[name] for name in self._changed() if name in self._initial}
        state: dict[int, dict[str, torch.Tensor]] = {}
        for key, tensor in snapshot.items():
            kind, _, name = key.partition("/")
            if kind == "optimizer":
                number, _, name = name.partition("/")
                state.setdefault(int(number), {})[name] = tensor.clone()
            elif kind == "number":
                attributes[name] = tensor.item()
            elif kind.endswith("tensor"):
                device = "cpu" if kind == "host tensor" else next(self._module.parameters()).device
                attributes[name] = tensor.to(device, copy=True)
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state})
        for name, value in attributes.items():
            path, _, attribute = name.rpartition(".")
            setattr(self._module.get_submodule(path), attribute, value)
        return epochs_of(snapshot)

    def _state_shapes(self) -> dict[str, torch.Size]:
        return {name: tensor.shape for name, tensor in self._module.state_dict().items()}

    def _attributes(self) -> Iterator[tuple[str, Any]]:
        """Everything that the layers hold beside the state dict, their hooks too."""
        for path, layer in self._module.named_modules():
            if not isinstance(layer, torch.jit.ScriptModule):
                held = {name: value for name, value in vars(layer).items() if name not in _IN_THE_STATE_DICT}
                held |= {name: layer._buffers.get(name) for name in layer._non_persistent_buffers_set}
                yield from ((f"{path}.{name}".lstrip("."), value) for name, value in held.items())

    def _fingerprints(self) -> dict[str, object]:
        layers = {id(layer) for layer in self._module.modules()}
        saved = set(map(_storage, self._module.state_dict(keep_vars=True).values()))
        return {name: _fingerprint(value, saved, set(layers)) for name, value in self._attributes()}

    def _changed(self) -> dict[str, Any]:
        now = self._fingerprints()
        return {name: value for name, value in self._attributes() if now[name] != self._prints.get(name)}


def _storage(tensor: torch.Tensor) -> int:
    """A number that a tensor shares with its views."""
    with suppress(RuntimeError, NotImplementedError):
        return tensor.untyped_storage().data_ptr() or id(tensor)
    return id(tensor)


def _fingerprint(value: Any, saved: set[int], seen: set[int]) -> object:
    """A value that is equal at two times only if nothing that `value` holds has changed.

    What cannot be looked into is never equal.
    """
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, torch.Tensor) and _storage(value) in saved:
        return "saved"
    if isinstance(value, _SHARED) or id(value) in seen:
        return "known"
    try:
        if isinstance(value, torch.Tensor | torch.Generator):
            return tensor_digest({"": value if isinstance(value, torch.Tensor) else value.get_state()})
        if (parts := _parts(value)) is not None:
            return [_fingerprint(part, saved, seen | {id(value)}) for part in parts]
        return hashlib.sha256(pickle.dumps(value)).digest()
    except Exception:  # pickling runs code of any kind
        return object()


def _parts(value: Any) -> list[Any] | None:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, types.FunctionType):
        return [vars(value), value.__defaults__, *(cell.cell_contents for cell in value.__closure__ or ())]
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, weakref.ref):
        return [value()]
    # A class of the user's own may not be importable, which pickle needs. This is what pickle would be given.
    with suppress(TypeError):
        reduced = value.__reduce_ex__(4)
        if isinstance(reduced, tuple):
            return [*reduced[1:3], *(list(items or ()) for items in reduced[3:5])]
    return None
