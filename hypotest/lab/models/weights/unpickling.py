"""Read the tensors in a torch file that also holds other Python objects, without running any code.

`torch.load(weights_only=True)` refuses a whole file for one unknown class, and cannot be told to skip it. Here the file
is read by `InertUnpickler`, which replaces each object by an `InertObject`: a placeholder that only remembers the
`name` of the class or function, its `args` and its `state`. The tensors are then built from their placeholders and the
file's bytes.
"""

import io
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import torch

from hypotest.file_formats.magic_bytes import N_BYTES_TO_DETECT_FORMAT, detect_format
from hypotest.file_formats.pickles import InertObject, InertUnpickler

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES = {
    "Float": torch.float32,
    "Double": torch.float64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
    "ComplexFloat": torch.complex64,
    "ComplexDouble": torch.complex128,
    "Untyped": torch.uint8,
}


class _LazyStorage:
    """The bytes of a torch storage, which are read when a tensor first needs them."""

    def __init__(self, class_name: str, read_bytes: Callable[[], bytes]) -> None:
        self.dtype = _STORAGE_DTYPES.get(class_name.rpartition(".")[2].removesuffix("Storage"))
        self._read_bytes = read_bytes
        self._bytes: torch.Tensor | None = None

    def tensor(self, offset: int, size: Any, stride: Any, dtype: torch.dtype) -> torch.Tensor:
        if self._bytes is None:
            content = bytearray(self._read_bytes())
            self._bytes = torch.frombuffer(content, dtype=torch.uint8) if content else None
        flat = torch.empty(0, dtype=dtype) if self._bytes is None else self._bytes.view(dtype)
        return flat.as_strided(size, stride, offset)  # This raises if the tensor reaches outside the storage.


class _TorchUnpickler(InertUnpickler):
    """An inert unpickler that also understands how a torch file refers to the storages that hold its tensors' bytes.

    Args:
        file: The pickle.
        global_names: A set to which the name of each class and function in the pickle is added.
        read_storage: Returns a storage's bytes, given its key. It is None for a pickle that should have no storages.
    """

    def __init__(
        self, file: IO[bytes], global_names: set[str], read_storage: Callable[[str], bytes] | None = None
    ) -> None:
        super().__init__(file, on_global=global_names.add, encoding="utf-8")
        self.storages: dict[str, _LazyStorage] = {}
        self._read_storage = read_storage

    def persistent_load(self, pid: Any) -> object:
        if pid[0] == "module":  # The legacy format stores a module class together with its source code.
            _, module_class, *_ = pid
            return module_class
        read_storage = self._read_storage
        # A storage's id is ("storage", class, key, device, size). The legacy format adds a sixth item, which is None
        # unless the storage is a view of another.
        _, storage_class, key, *_ = pid
        is_view = len(pid) > 5 and pid[5] is not None
        if read_storage is None or is_view:
            raise pickle.UnpicklingError("a storage of an unknown form")
        return self.storages.setdefault(key, _LazyStorage(storage_class.name, lambda: read_storage(key)))


def read_without_executing(path: Path) -> tuple[Any, set[str]]:
    """Read a file written by `torch.save` or `pickle.dump`, without running any code.

    Returns:
        The file's tensors in nested dicts, and the names of all classes and functions that the file refers to. A
        pickled module becomes its state dict, and every other value becomes None.
    """
    global_names: set[str] = set()
    with path.open("rb") as file:
        is_archive = detect_format(file.read(N_BYTES_TO_DETECT_FORMAT)) == "zip"
        file.seek(0)
        if not is_archive:
            return _InertObjectConverter(global_names)(_read_legacy(file, global_names)), global_names
        with zipfile.ZipFile(file) as archive:
            root_folder = archive.namelist()[0].partition("/")[0]

            def read_member(name: str) -> bytes:
                member = archive.getinfo(f"{root_folder}/{name}")
                # torch can be told to omit checksums. Without the attribute, zipfile skips its check.
                if not member.CRC:
                    del member.CRC
                return archive.read(member)

            if f"{root_folder}/byteorder" in archive.namelist() and read_member("byteorder") != b"little":
                raise pickle.UnpicklingError("big-endian tensors")
            unpickled = _TorchUnpickler(
                io.BytesIO(read_member("data.pkl")), global_names, lambda key: read_member(f"data/{key}")
            ).load()
            return _InertObjectConverter(global_names)(unpickled), global_names


def _read_legacy(file: IO[bytes], global_names: set[str]) -> Any:
    """Read torch's format from before version 1.6 (five pickles, then the storages), or a plain pickle."""
    first = _TorchUnpickler(file, global_names).load()
    if type(first) is not int or first != _LEGACY_MAGIC:
        return first
    _version, _system = _TorchUnpickler(file, global_names).load(), _TorchUnpickler(file, global_names).load()
    bytes_by_storage_key: dict[str, bytes] = {}
    reader = _TorchUnpickler(file, global_names, bytes_by_storage_key.__getitem__)
    unpickled = reader.load()
    storage_keys = _TorchUnpickler(file, global_names).load()  # The storages follow in this order.
    for key in storage_keys:
        dtype = reader.storages[key].dtype
        if dtype is None:
            raise pickle.UnpicklingError("a storage of an unknown type")
        size = int.from_bytes(file.read(8), "little") * dtype.itemsize
        bytes_by_storage_key[key] = file.read(size)
        if len(bytes_by_storage_key[key]) != size:
            raise EOFError
    return unpickled


class _InertObjectConverter:
    """Converts `InertObject`s to tensors and dicts, and everything else to None."""

    def __init__(self, global_names: set[str]) -> None:
        self._global_names = global_names
        # Maps an object's id to the object and its converted value. Keeping the object stops its id from being reused.
        self._cache: dict[int, tuple[object, Any]] = {}

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, InertObject | dict):
            return None
        if id(value) not in self._cache:
            # Store None first, to end the recursion if the object refers back to itself, as OmegaConf's nodes do.
            self._cache[id(value)] = value, None
            self._cache[id(value)] = value, self._convert(value)
        _, converted = self._cache[id(value)]
        return converted

    def _convert(self, value: InertObject | dict[Any, Any]) -> Any:
        if isinstance(value, InertObject):
            if value.name.startswith("torch._utils._rebuild_parameter"):
                return self(value.args[0])
            if value.name == "torch._tensor._rebuild_from_type_v2":
                rebuild, _tensor_class, rebuild_args, *_ = value.args
                # `rebuild` is a placeholder too. Calling it runs no code, and only records the arguments.
                return self(rebuild(*rebuild_args))
            if value.name.startswith("torch._utils._rebuild_tensor"):
                return self._to_tensor(value)
            if isinstance(value.state, dict) and {"_parameters", "_buffers", "_modules"} <= value.state.keys():
                return self._to_state_dict(value.state)
        return {key: self(entry) for key, entry in _get_dict_items(value).items()} or None

    def _to_tensor(self, pickled_tensor: InertObject) -> torch.Tensor | None:
        storage, offset, size, stride, *rest = pickled_tensor.args
        if isinstance(storage, InertObject):  # pickle.dump embeds each storage as a small file in the legacy format.
            (content,) = storage.args
            # Pickle protocol 2 has no bytes type, and writes bytes as a call that encodes a Latin-1 string.
            content = content if isinstance(content, bytes) else content.args[0].encode("latin1")
            storage = _read_legacy(io.BytesIO(content), self._global_names)
        # `rest` starts with requires_grad and the backward hooks. `_rebuild_tensor_v3` then takes the dtype, whereas
        # earlier versions use the dtype of the storage. A dict of flags may come last.
        optional_args = rest[2:]
        if pickled_tensor.name.endswith("v3"):
            dtype = vars(torch).get(optional_args[0].name.removeprefix("torch."))
        else:
            dtype = storage.dtype
        # Flags mark a lazily conjugated or negated tensor, whose values differ from its bytes.
        has_flags = any(isinstance(argument, dict) and argument for argument in optional_args)
        if not isinstance(dtype, torch.dtype) or has_flags:
            return None
        tensor: torch.Tensor = storage.tensor(offset, size, stride, dtype)
        return tensor

    def _to_state_dict(self, state: dict[str, Any]) -> dict[str, Any]:
        """Return the state dict of a pickled `nn.Module`, given the module's attributes."""
        non_persistent = state.get("_non_persistent_buffers_set", ())
        # Pickle protocol 2 writes a set as a call of `set` on a list.
        non_persistent = non_persistent.args[0] if isinstance(non_persistent, InertObject) else non_persistent
        direct_tensors = _get_dict_items(state["_parameters"]) | _get_dict_items(state["_buffers"])
        tensors = {
            name: self(value)
            for name, value in direct_tensors.items()
            if value is not None and name not in non_persistent
        }
        for name, child in _get_dict_items(state["_modules"]).items():
            tensors |= {f"{name}.{key}": tensor for key, tensor in (self(child) or {}).items()}
        return tensors


def _get_dict_items(value: InertObject | dict[Any, Any]) -> dict[Any, Any]:
    """Return a dict as it is, or the items that the pickle assigned to a placeholder for a mapping."""
    if isinstance(value, dict):
        return value
    if value.name == "collections.OrderedDict" and value.args:  # Python 2 pickled the items as an argument.
        return dict(value.args[0])
    return value.entries
