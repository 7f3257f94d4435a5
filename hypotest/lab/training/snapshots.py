"""Save and restore the state of a training run between epochs.

Random generators do not need saving, because each epoch derives its own from the seed.
"""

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

from hypotest.lab.hashing import hash_tensors

Snapshot = Mapping[str, torch.Tensor]
"""The state of a training run, as tensors by name.

- "epochs": The number of completed epochs.
- "module/NAME": An entry of the module's state dict.
- "optimizer/INDEX/NAME": The optimiser's state for one parameter.
- "number/NAME", "host tensor/NAME" and "device tensor/NAME": A layer's attribute that is not in the state dict, and
  that training has changed. A host tensor is restored on the CPU, and a device tensor on the module's device.
"""

_PICKLE_PROTOCOL = 4
_SKIPPED_ATTRIBUTES = ("_parameters", "_buffers", "_modules", "training")
_NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
_IMMUTABLE_TYPES = (types.NoneType, bool, int, float, complex, str, bytes, torch.dtype, torch.device)
_PROCESS_WIDE_TYPES = (type, types.ModuleType, types.BuiltinFunctionType, logging.Logger)


def completed_epochs(snapshot: Snapshot) -> int:
    """Return the number of epochs that were complete when the snapshot was taken."""
    return int(snapshot["epochs"])


class Snapshotter:
    """Takes and restores snapshots of a training run.

    A snapshot holds the module's state dict, the optimiser's state, and any other numbers and tensors on the layers
    that training has changed. Create this object before the first step, so that it can tell what has changed.
    """

    def __init__(self, module: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self._module, self._optimizer = module, optimizer
        self._shapes = self._state_shapes()
        self._initial_attributes = dict(self._attributes())
        self._initial_fingerprints = self._fingerprints()

    def find_unsavable_state(self) -> str | None:
        """Describe something that training has changed and a snapshot cannot restore, or return None."""
        if self._state_shapes() != self._shapes:
            return "the shapes in the network's state dict"
        changed = self._changed_attributes()
        storage_counts = Counter(_storage_id(value) for value in changed.values() if isinstance(value, torch.Tensor))
        for name, value in changed.items():
            if type(value) is torch.Tensor:
                # Tensors that share storage would be restored as separate copies.
                can_restore = storage_counts[_storage_id(value)] == 1
            else:
                can_restore = type(value) in _NUMBER_DTYPES
            if not can_restore:
                return f'"{name}"'
        return None

    def take(self, epochs: int) -> Snapshot:
        """Return a copy of the current state, labelled with the number of completed epochs."""
        tensors = {f"module/{name}": tensor for name, tensor in self._module.state_dict().items()}
        for parameter_index, state in self._optimizer.state_dict()["state"].items():
            tensors |= {
                f"optimizer/{parameter_index}/{name}": value for name, value in state.items() if value is not None
            }
        for name, value in self._changed_attributes().items():
            if isinstance(value, torch.Tensor):
                prefix = "host tensor" if value.is_cpu else "device tensor"
                tensors[f"{prefix}/{name}"] = value
            elif type(value) in _NUMBER_DTYPES:
                tensors[f"number/{name}"] = torch.tensor(value, dtype=_NUMBER_DTYPES[type(value)])
        return {name: tensor.detach().clone() for name, tensor in tensors.items()} | {"epochs": torch.tensor(epochs)}

    def restore(self, snapshot: Snapshot) -> int:
        """Load a snapshot into the module and the optimiser, and return its number of completed epochs."""
        # Start from the module's own state dict, whose metadata holds the version of each layer.
        weights = self._module.state_dict()
        weights.update({name: snapshot[f"module/{name}"] for name in weights})
        self._module.load_state_dict(weights)
        # Attributes that have changed since training began are reset, unless the snapshot has a value for them.
        attributes = {
            name: self._initial_attributes[name]
            for name in self._changed_attributes()
            if name in self._initial_attributes
        }
        state: dict[int, dict[str, torch.Tensor]] = {}
        for key, tensor in snapshot.items():
            prefix, _, name = key.partition("/")
            if prefix == "optimizer":
                parameter_index, _, name = name.partition("/")
                state.setdefault(int(parameter_index), {})[name] = tensor.clone()
            elif prefix == "number":
                attributes[name] = tensor.item()
            elif prefix.endswith("tensor"):
                device = "cpu" if prefix == "host tensor" else next(self._module.parameters()).device
                attributes[name] = tensor.to(device, copy=True)
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state})
        for name, value in attributes.items():
            path, _, attribute = name.rpartition(".")
            setattr(self._module.get_submodule(path), attribute, value)
        return completed_epochs(snapshot)

    def _state_shapes(self) -> dict[str, torch.Size]:
        return {name: tensor.shape for name, tensor in self._module.state_dict().items()}

    def _attributes(self) -> Iterator[tuple[str, Any]]:
        """Yield the name and value of everything on the layers that is not in the state dict, including hooks."""
        for path, layer in self._module.named_modules():
            if not isinstance(layer, torch.jit.ScriptModule):
                attributes = {name: value for name, value in vars(layer).items() if name not in _SKIPPED_ATTRIBUTES}
                attributes |= {name: layer._buffers.get(name) for name in layer._non_persistent_buffers_set}
                yield from ((f"{path}.{name}".lstrip("."), value) for name, value in attributes.items())

    def _fingerprints(self) -> dict[str, object]:
        """Return a fingerprint of each attribute, which differs from an earlier one if the attribute has changed."""
        layer_ids = {id(layer) for layer in self._module.modules()}
        state_dict_storage_ids = set(map(_storage_id, self._module.state_dict(keep_vars=True).values()))
        return {
            name: _fingerprint(value, state_dict_storage_ids, visited_ids=set(layer_ids))
            for name, value in self._attributes()
        }

    def _changed_attributes(self) -> dict[str, Any]:
        fingerprints = self._fingerprints()
        return {
            name: value
            for name, value in self._attributes()
            if fingerprints[name] != self._initial_fingerprints.get(name)
        }


def _storage_id(tensor: torch.Tensor) -> int:
    """Return a number that is the same for a tensor and its views."""
    with suppress(RuntimeError, NotImplementedError):
        return tensor.untyped_storage().data_ptr() or id(tensor)
    return id(tensor)


def _fingerprint(value: Any, state_dict_storage_ids: set[int], visited_ids: set[int]) -> object:
    """Return an object that compares equal at two times only if nothing inside `value` has changed.

    Tensors whose storage is in `state_dict_storage_ids` are ignored, as the state dict covers them. The fingerprint of
    a value that cannot be inspected never compares equal.
    """
    if isinstance(value, _IMMUTABLE_TYPES):
        return repr(value)
    if isinstance(value, torch.Tensor) and _storage_id(value) in state_dict_storage_ids:
        return "in the state dict"
    # Objects that the whole process shares are not followed, and neither are cycles.
    if isinstance(value, _PROCESS_WIDE_TYPES) or id(value) in visited_ids:
        return "not followed"
    try:
        if isinstance(value, torch.Tensor | torch.Generator):
            return hash_tensors({"": value if isinstance(value, torch.Tensor) else value.get_state()})
        referenced = _list_referenced_objects(value)
        if referenced is not None:
            return [_fingerprint(item, state_dict_storage_ids, visited_ids | {id(value)}) for item in referenced]
        return hashlib.sha256(pickle.dumps(value)).digest()
    except Exception:  # Pickling can run arbitrary code.
        return object()


def _list_referenced_objects(value: Any) -> list[Any] | None:
    """Return the objects that `value` contains or refers to, or None if they cannot be listed."""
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
    # pickle needs a class to be importable, which a user-defined class may not be. `__reduce_ex__` returns the state
    # that pickle would save.
    with suppress(TypeError):
        reduced = value.__reduce_ex__(_PICKLE_PROTOCOL)
        if isinstance(reduced, tuple):
            # The tuple is (constructor, arguments, state, list items, dict items). The last three are optional.
            arguments_and_state, item_iterators = reduced[1:3], reduced[3:5]
            return [*arguments_and_state, *(list(items or ()) for items in item_iterators)]
    return None
