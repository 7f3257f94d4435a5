"""Finding the weights in checkpoints as people save them, without running any code of theirs."""

import argparse
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hypotest.lab.models.weights.unpickling import read_inertly
from hypotest.spec.errors import InputError, suggest
from hypotest.spec.wording import listing

Weights = dict[str, torch.Tensor]

_WRAPPERS = ("state_dict", "model_state_dict", "model", "net", "network", "weights")
_PREFIXES = ("module.", "model.", "_orig_mod.")
_RESAVE = "Save the weights alone: torch.save(model.state_dict(), FILE)."
_APPLY_AVERAGE = "To use the averaged ones, copy them into the network and save its state dict."
_COMMANDS = re.compile(
    r"(os|posix|nt|subprocess|runpy|shutil)\.[a-zP]\w*|(builtins|__builtin__)\.(eval|exec|open|__import__)"
)
_SIGNATURES: dict[tuple[bytes, ...], tuple[str, str]] = {
    (b"version https://git-lfs",): ("is a Git LFS pointer, not the checkpoint itself.", "Fetch it with git lfs pull."),
    (b"<!doctype", b"<html"): ("is a web page, not a checkpoint.", "Download the file that the page links to."),
    (b"\x1f\x8b", b"bzh", b"\xfd7zxz", b"\x28\xb5\x2f\xfd"): ("is compressed.", "Unpack it, and name what it holds."),
}


class Checkpoint(Weights):
    """Weights, with sentences about what else their file held."""

    cautions: tuple[str, ...] = ()


def checkpoint_file(path: Path) -> tuple[Path, str]:
    """The file and the part of it that `FILE#PART` names. A file whose own name has a # comes first."""
    name, mark, part = path.name.rpartition("#")
    return (path.with_name(name), part) if mark and name and not path.exists() else (path, "")


def read_checkpoint(path: Path) -> Checkpoint:
    """The tensors of a checkpoint on the CPU, without the wrapper and prefixes that training scripts add."""
    file, part = checkpoint_file(path)
    _require_file(file)
    content = _load(file)
    sets = dict(_sets_of_weights(content))
    key = _usual_key(content, sets)
    if part:
        return Checkpoint(without_common_prefixes(_part(file, part, sets, key)))
    if key is None:
        key = _only_key(file, sets)
    checkpoint = Checkpoint(without_common_prefixes(sets[key]))
    others = [other for other in sets if other != key and _is_another_copy(sets[other], sets[key])]
    if unused := others or [name for name in _averages(content) if not any(s.startswith(name) for s in sets)]:
        choice = f"To choose, write {file.name}#{key} or {file.name}#{others[0]}." if others else _APPLY_AVERAGE
        checkpoint.cautions = (
            f'The weights under "{key}" in {file.name} were used, not those under {listing(unused, 3)}. {choice}',
        )
    return checkpoint


def without_common_prefixes(named: Mapping[str, Any]) -> dict[str, Any]:
    named = dict(named)
    while named and (prefix := next((p for p in _PREFIXES if all(name.startswith(p) for name in named)), None)):
        named = {name.removeprefix(prefix): value for name, value in named.items()}
    return named


def under_prefix(weights: Weights, prefix: str) -> Weights:
    return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}


def _require_file(path: Path) -> None:
    if path.is_file():
        return
    remedy = "Paths start at the plan's folder."
    if not path.is_dir():
        raise InputError(f"the checkpoint {path} does not exist.", remedy)
    inside = sorted(f.name for f in path.iterdir() if f.suffix in (".safetensors", ".pt", ".pth", ".ckpt", ".bin"))
    remedy += f" Name one of its files: {listing(inside, 5)}." if inside else ""
    raise InputError(f"the checkpoint {path} is a folder, not a file.", remedy)


def _load(path: Path) -> Any:
    """Load a checkpoint by its content, as its name may end in anything."""
    from safetensors.torch import load_file

    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}.", "Check who may read it.") from None
    try:
        if start[8:].lstrip()[:1] == b"{" and int.from_bytes(start[:8], "little") < path.stat().st_size:
            return load_file(path)
        if start.startswith(b"PK"):
            _refuse_other_archives(path)
        return _unpickled(path)
    except InputError:
        raise
    except Exception:  # a damaged pickle can raise nearly anything, even a MemoryError
        for signature, (problem, remedy) in _SIGNATURES.items():
            if start.lstrip().lower().startswith(signature):
                raise InputError(f"{path} {problem}", remedy) from None
        remedy = f"Download it again if it is incomplete. {_RESAVE}"
        raise InputError(f"{path} cannot be read as a PyTorch or safetensors checkpoint.", remedy) from None


def _refuse_other_archives(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    records = {name.partition("/")[2] for name in names}
    if "constants.pkl" in records:
        remedy = "If you trust it, save its weights alone: torch.save(torch.jit.load(FILE).state_dict(), NEW_FILE)."
        raise InputError(f"{path} is a TorchScript program, and loading that could run code.", remedy)
    if "data.pkl" not in records:
        problem = f"{path} is an archive of {listing(names, 3) or 'nothing'}, not one that torch.save wrote."
        raise InputError(problem, f"Unpack it if it holds a checkpoint. {_RESAVE}")


def _unpickled(path: Path) -> Any:
    try:
        with (
            path.open("rb") as file,
            warnings.catch_warnings(action="ignore"),
            torch.serialization.safe_globals([argparse.Namespace, *_numpy_scalars()]),
        ):
            return torch.load(file, map_location="cpu", weights_only=True, mmap=False)
    except Exception:  # mostly a class that torch does not vouch for
        content, names = read_inertly(path)
    # Nothing has run and nothing would, but whoever holds such a file should hear of it.
    if commands := sorted(filter(_COMMANDS.fullmatch, names)):
        problem = f"{path} holds Python objects, and loading those could run code: it calls {listing(commands, 3)}."
        raise InputError(problem, f"Do not open it with torch.load. {_RESAVE}")
    return content


def _numpy_scalars() -> list[Any]:
    """What it takes to read a NumPy number, which is how many scripts save their best accuracy."""
    scalar = np.float64(0).__reduce__()[0]
    kinds = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    return [scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype, *kinds]


def _sets_of_weights(content: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, Weights]]:
    """Each dictionary of named tensors, with the keys that lead to it. An optimiser's state has numbers for keys."""
    if not isinstance(content, Mapping) or len(keys) > 6:
        return
    named = {name: value for name, value in content.items() if isinstance(name, str)}
    tensors = {name: value for name, value in named.items() if isinstance(value, torch.Tensor)}
    # An epoch or an accuracy may stand among the weights. A loss or a random state beside them makes no set.
    if tensors and (len(tensors) == len(content) or any("." in name and t.dim() for name, t in tensors.items())):
        yield ".".join(keys), tensors
    for name in named:
        yield from _sets_of_weights(named[name], (*keys, name))


def _usual_key(content: Any, sets: dict[str, Weights]) -> str | None:
    keys: list[str] = []
    while isinstance(content, Mapping) and len(keys) <= 6:
        wrapper = next((key for key in _WRAPPERS if isinstance(content.get(key), Mapping)), None)
        if wrapper is None:
            return ".".join(keys) if ".".join(keys) in sets else None
        keys.append(wrapper)
        content = content[wrapper]
    return None


def _only_key(file: Path, sets: dict[str, Weights]) -> str:
    keys = sorted(key for key, weights in sets.items() if any(tensor.dim() > 1 for tensor in weights.values()))
    if not keys:
        raise InputError(f"{file} holds no weights, neither at its top nor under {listing(_WRAPPERS)}.", _RESAVE)
    if len(keys) > 1:
        problem = f"{file} holds {len(keys)} sets of weights, under {listing(keys, 6)}."
        raise InputError(problem, f"Name the one that you mean after the file: {file.name}#{keys[0]}.")
    return keys[0]


def _part(file: Path, part: str, sets: dict[str, Weights], usual: str | None) -> Weights:
    """The weights under a key, or those whose names have a prefix, or both: `ema`, `state_dict.ema`."""
    if part in sets:
        return sets[part]
    if len(inside := [key for key in sets if key.startswith(f"{part}.")]) == 1:
        return sets[inside[0]]
    prefixes = [(key, part.removeprefix(f"{key}.")) for key in sets if part.startswith(f"{key}.")]
    if usual is not None:
        prefixes.append((usual, part))
    elif len(sets) == 1:
        prefixes += [(key, part) for key in sets]
    for key, prefix in prefixes:
        for weights in (sets[key], without_common_prefixes(sets[key])):
            if chosen := under_prefix(weights, f"{prefix}."):
                return chosen
    tops = [name.partition(".")[0] for key, _ in prefixes for name in sets[key] if "." in name]
    raise InputError(
        f'{file} holds no weights under "{part}".', suggest(part, filter(None, [*sorted(sets), *tops]), "It has")
    )


def _is_another_copy(other: Weights, chosen: Weights) -> bool:
    """Whether it has a tensor shaped like the largest of those chosen, and is not simply the same."""
    largest = max(chosen.values(), key=torch.Tensor.numel)
    return any(tensor.shape == largest.shape for tensor in other.values()) and not same_values(other, chosen)


def _averages(content: Mapping[Any, Any]) -> list[str]:
    """Keys that seem to hold a moving average of the weights, which some libraries keep as a list without names."""
    named = [name for name, value in content.items() if isinstance(name, str) and isinstance(value, Mapping | list)]
    return [name for name in named if content[name] and {"ema", "swa"} & set(name.lower().split("_"))]


def same_values(one: Weights, other: Weights) -> bool:
    return len(one) == len(other) and all(map(torch.equal, one.values(), other.values()))
