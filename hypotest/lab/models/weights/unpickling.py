"""Reading the tensors of a torch file that also holds objects of other classes, without running anything.

No name in the file is ever imported or called. Each becomes an inert record of what would have been done with it,
and the records of tensors are filled from the file's bytes afterwards.
"""

import io
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, ClassVar

import torch

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = {
    **{"Float": torch.float32, "Double": torch.float64, "Half": torch.float16, "BFloat16": torch.bfloat16},
    **{"Long": torch.int64, "Int": torch.int32, "Short": torch.int16, "Char": torch.int8, "Byte": torch.uint8},
    **{"Bool": torch.bool, "ComplexFloat": torch.complex64, "ComplexDouble": torch.complex128, "Untyped": torch.uint8},
}


class Inert:
    """Stands for an object of any class, or for the result of any call."""

    name: ClassVar[str] = ""
    args: tuple[Any, ...]
    state: Any
    entries: dict[Any, Any]

    def __new__(cls, *args: Any, **_: Any) -> "Inert":
        self = super().__new__(cls)
        self.args, self.state, self.entries = args, None, {}
        return self

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __call__(self, *args: Any) -> "Inert":
        return Inert(*args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, _: Any) -> None:
        """Lists hold no weights."""

    append = add = extend


class _Storage:
    def __init__(self, kind: str, read: Callable[[], bytes]) -> None:
        self.dtype = _STORAGES.get(kind.rpartition(".")[2].removesuffix("Storage"))
        self._read = read
        self._bytes: torch.Tensor | None = None

    def tensor(self, offset: int, size: Any, stride: Any, dtype: torch.dtype) -> torch.Tensor:
        if self._bytes is None:
            content = bytearray(self._read())
            self._bytes = torch.frombuffer(content, dtype=torch.uint8) if content else None
        whole = torch.empty(0, dtype=dtype) if self._bytes is None else self._bytes.view(dtype)
        return whole.as_strided(size, stride, offset)  # raises if it reaches outside the storage


class _Reader(pickle.Unpickler):
    def __init__(self, file: IO[bytes], names: set[str], read: Callable[[str], bytes] | None = None) -> None:
        super().__init__(file, encoding="utf-8", errors="replace")
        self.storages: dict[str, _Storage] = {}
        self._names, self._read = names, read

    def find_class(self, module: str, name: str) -> type:
        self._names.add(name := f"{module}.{name}")
        return type("Inert", (Inert,), {"name": name})

    def persistent_load(self, pid: Any) -> object:
        if pid[0] == "module":  # the old format keeps a class's source code beside it
            return pid[1]
        read, (_, kind, key, *_) = self._read, pid
        if read is None or (len(pid) > 5 and pid[5] is not None):
            raise pickle.UnpicklingError("a storage of an unknown form")
        return self.storages.setdefault(key, _Storage(kind.name, lambda: read(key)))


def read_inertly(path: Path) -> tuple[Any, set[str]]:
    """The file's tensors in nested dictionaries, with None for all else, and the classes and functions that it names.

    A whole module becomes its state dict.
    """
    names: set[str] = set()
    with path.open("rb") as file:
        is_archive = file.read(2) == b"PK"
        file.seek(0)
        if not is_archive:
            return _Plain(names)(_read_legacy(file, names)), names
        with zipfile.ZipFile(file) as archive:
            top = archive.namelist()[0].partition("/")[0]

            def read(name: str) -> bytes:
                record = archive.getinfo(f"{top}/{name}")
                if not record.CRC:  # torch can be told to save time by leaving checksums out
                    del record.CRC
                return archive.read(record)

            if f"{top}/byteorder" in archive.namelist() and read("byteorder") != b"little":
                raise pickle.UnpicklingError("big-endian tensors")
            content = _Reader(io.BytesIO(read("data.pkl")), names, lambda key: read(f"data/{key}")).load()
            return _Plain(names)(content), names


def _read_legacy(file: IO[bytes], names: set[str]) -> Any:
    """torch's format before 1.6, which is five pickles and then the storages; or else one plain pickle."""
    first = _Reader(file, names).load()
    if type(first) is not int or first != _LEGACY_MAGIC:
        return first
    _version, _system = _Reader(file, names).load(), _Reader(file, names).load()
    contents: dict[str, bytes] = {}
    reader = _Reader(file, names, contents.__getitem__)
    content = reader.load()
    for key in _Reader(file, names).load():
        dtype = reader.storages[key].dtype
        if dtype is None:
            raise pickle.UnpicklingError("a storage of an unknown type")
        size = int.from_bytes(file.read(8), "little") * dtype.itemsize
        contents[key] = file.read(size)
        if len(contents[key]) != size:
            raise EOFError
    return content


class _Plain:
    """Turns records into tensors and dictionaries."""

    def __init__(self, names: set[str]) -> None:
        self._names = names
        self._done: dict[int, tuple[object, Any]] = {}

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, Inert | dict):
            return None
        if id(value) not in self._done:
            self._done[id(value)] = value, None  # what refers back to its owner, as a configuration does, ends here
            self._done[id(value)] = value, self._converted(value)
        return self._done[id(value)][1]

    def _converted(self, value: Inert | dict[Any, Any]) -> Any:
        if isinstance(value, Inert):
            if value.name.startswith("torch._utils._rebuild_parameter"):
                return self(value.args[0])
            if value.name == "torch._tensor._rebuild_from_type_v2":
                return self(value.args[0](*value.args[2]))
            if value.name.startswith("torch._utils._rebuild_tensor"):
                return self._tensor(value)
            if isinstance(value.state, dict) and {"_parameters", "_buffers", "_modules"} <= value.state.keys():
                return self._state_dict(value.state)
        return {key: self(entry) for key, entry in _entries(value).items()} or None

    def _tensor(self, record: Inert) -> torch.Tensor | None:
        storage, offset, size, stride, *rest = record.args
        if isinstance(storage, Inert):  # pickle.dump gives each storage as a small file of its own
            (content,) = storage.args
            content = content if isinstance(content, bytes) else content.args[0].encode("latin1")
            storage = _read_legacy(io.BytesIO(content), self._names)
        dtype = vars(torch).get(rest[2].name.removeprefix("torch.")) if record.name.endswith("v3") else storage.dtype
        if not isinstance(dtype, torch.dtype) or any(isinstance(flags, dict) and flags for flags in rest[2:]):
            return None  # a lazily conjugated or negated tensor is not its bytes
        tensor: torch.Tensor = storage.tensor(offset, size, stride, dtype)
        return tensor

    def _state_dict(self, state: dict[str, Any]) -> dict[str, Any]:
        unsaved = state.get("_non_persistent_buffers_set", ())
        unsaved = unsaved.args[0] if isinstance(unsaved, Inert) else unsaved
        own = _entries(state["_parameters"]) | _entries(state["_buffers"])
        tensors = {name: self(value) for name, value in own.items() if value is not None and name not in unsaved}
        for name, child in _entries(state["_modules"]).items():
            tensors |= {f"{name}.{key}": tensor for key, tensor in (self(child) or {}).items()}
        return tensors


def _entries(value: Inert | dict[Any, Any]) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if value.name == "collections.OrderedDict" and value.args:  # as Python 2 wrote it
        return dict(value.args[0])
    return value.entries
