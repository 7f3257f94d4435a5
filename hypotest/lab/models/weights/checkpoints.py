"""Find the weights in a checkpoint file, however a training script has nested them, without running its code.

A path may have the form `FILE#PART`, where `PART` selects one of several state dicts in the file. The "key" of
a state dict is the dotted path of dict keys that leads to it, such as "model.state_dict", or "" at the top level.
"""

import argparse
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from hypotest.file_formats.magic_bytes import N_BYTES_TO_DETECT_FORMAT, FileFormat, detect_format
from hypotest.lab.models.weights.unpickling import read_without_executing
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.formatting import format_list
from hypotest.spec.notes import Note

Weights = dict[str, torch.Tensor]

_STATE_DICT_KEYS = ("state_dict", "model_state_dict", "model", "net", "network", "weights")
_WRAPPER_PREFIXES = ("module.", "model.", "_orig_mod.")
_MAX_NESTING_DEPTH = 6
_RESAVE_REMEDY = "Save only the weights, with torch.save(model.state_dict(), FILE)."
_APPLY_AVERAGE_REMEDY = "To use the averaged weights, copy them into the network and save its state dict."
_DANGEROUS_CALLS = re.compile(
    r"(os|posix|nt|subprocess|runpy|shutil)\.[a-zP]\w*|(builtins|__builtin__)\.(eval|exec|open|__import__)"
)
"""Matches the names of functions that can run code or change files, such as `os.system`.

Of the names that start with a capital letter, only those with a P match, so that `subprocess.Popen` is included.
"""


class _ErrorParts(NamedTuple):
    """The parts of the error for a file that is not a checkpoint. `problem` follows the file's path."""

    code: str
    problem: str
    remedy: str


_COMPRESSED_ERROR = _ErrorParts(
    "checkpoint_is_compressed", "is compressed.", "Decompress it, and give the path of the resulting checkpoint."
)
_WRONG_FORMAT_ERRORS: dict[FileFormat, _ErrorParts] = {
    "lfs_pointer": _ErrorParts(
        "checkpoint_is_lfs_pointer",
        "is a Git LFS pointer, not the checkpoint itself.",
        'Download the checkpoint with "git lfs pull".',
    ),
    "html": _ErrorParts(
        "checkpoint_is_web_page", "is a web page, not a checkpoint.", "Download the file that the page links to."
    ),
    "gzip": _COMPRESSED_ERROR,
    "bzip2": _COMPRESSED_ERROR,
    "xz": _COMPRESSED_ERROR,
    "zstd": _COMPRESSED_ERROR,
}
"""The error for each format that is often mistaken for a checkpoint."""


class Checkpoint(Weights):
    """A state dict, with `warnings` for the report if its file also holds other weights that were not used."""

    warnings: tuple[Note, ...] = ()


def split_checkpoint_path(path: Path) -> tuple[Path, str]:
    """Split `FILE#PART` into the file and the part. The path of an existing file is never split."""
    name, separator, part = path.name.rpartition("#")
    return (path.with_name(name), part) if separator and name and not path.exists() else (path, "")


def read_checkpoint(path: Path) -> Checkpoint:
    """Read the weights in a PyTorch or safetensors checkpoint.

    Args:
        path: The file, optionally followed by `#PART` to select a key or a prefix within it.

    Returns:
        The tensors on the CPU, without the wrapper dicts and name prefixes that training scripts add.

    Raises:
        InputError: If the file cannot be read safely, holds no weights, or holds several sets of weights of
            which none is under a conventional key such as "state_dict".
    """
    file, part = split_checkpoint_path(path)
    _require_file(file)
    content = load_tensor_file(file)
    state_dicts = dict(_find_state_dicts(content))
    key = _find_conventional_key(content, state_dicts)
    if part:
        return Checkpoint(strip_common_prefixes(_select_part(file, part, state_dicts, key)))
    if key is None:
        key = _find_only_key(file, state_dicts)
    checkpoint = Checkpoint(strip_common_prefixes(state_dicts[key]))
    unused_keys = [
        other_key
        for other_key, other_weights in state_dicts.items()
        if other_key != key and _are_other_weights_of_same_network(other_weights, state_dicts[key])
    ]
    if unused_keys:
        code = "checkpoint_has_other_weights"
        advice = f"To choose explicitly, give the checkpoint as {file.name}#{key} or {file.name}#{unused_keys[0]}."
    else:  # Look for a moving average of the weights that is not stored as a state dict, but as a list, for example.
        unused_keys = [
            average_key
            for average_key in _find_moving_average_keys(content)
            if not any(state_dict_key.startswith(average_key) for state_dict_key in state_dicts)
        ]
        code = "checkpoint_has_averaged_weights"
        advice = _APPLY_AVERAGE_REMEDY
    if unused_keys:
        unused_list = format_list(unused_keys, 3)
        text = f'The weights under "{key}" in {file.name} were used, not those under {unused_list}. {advice}'
        checkpoint.warnings = (Note(code, text),)
    return checkpoint


def strip_common_prefixes(state_dict: Mapping[str, Any]) -> dict[str, Any]:
    """Remove the wrapper prefixes that all keys share, so that "module.model.fc.weight" becomes "fc.weight"."""
    state_dict = dict(state_dict)
    while state_dict:
        prefix = next(
            (prefix for prefix in _WRAPPER_PREFIXES if all(name.startswith(prefix) for name in state_dict)), None
        )
        if prefix is None:
            break
        state_dict = {name.removeprefix(prefix): value for name, value in state_dict.items()}
    return state_dict


def select_prefix(weights: Weights, prefix: str) -> Weights:
    """Return the tensors whose names start with `prefix`, with the prefix removed."""
    return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}


def _require_file(path: Path) -> None:
    if path.is_file():
        return
    if not path.is_dir():
        remedy = "Check the path. A relative path starts at the folder that contains the plan."
        raise InputError(f"the checkpoint {path} does not exist.", remedy, code="file_not_found")
    checkpoint_names = sorted(
        f.name for f in path.iterdir() if f.suffix in (".safetensors", ".pt", ".pth", ".ckpt", ".bin")
    )
    remedy = "Give the path of a checkpoint file. A relative path starts at the folder that contains the plan."
    if checkpoint_names:
        remedy = f"Give the path of one of the files in it: {format_list(checkpoint_names, 5)}."
    raise InputError(f"the checkpoint {path} is a folder, not a file.", remedy, code="checkpoint_is_folder")


def load_tensor_file(path: Path) -> Any:
    """Safely load a PyTorch or safetensors file, detecting its format from the content and not from its extension."""
    from safetensors.torch import load_file

    try:
        with path.open("rb") as file:
            header = file.read(N_BYTES_TO_DETECT_FORMAT)
    except OSError as error:
        raise InputError(
            f"{path} cannot be opened: {error.strerror}.", "Check the file's permissions.", code="file_unreadable"
        ) from None
    file_format = detect_format(header)
    try:
        # A safetensors file starts with the length of its JSON header in 8 bytes, followed by the header.
        if header[8:].lstrip()[:1] == b"{" and int.from_bytes(header[:8], "little") < path.stat().st_size:
            return load_file(path)
        if file_format == "zip":
            _require_torch_save_archive(path)
        return _unpickle(path)
    except InputError:
        raise
    except Exception:  # A damaged pickle can raise almost anything, even a MemoryError.
        if file_format in _WRONG_FORMAT_ERRORS:
            code, problem, remedy = _WRONG_FORMAT_ERRORS[file_format]
            raise InputError(f"{path} {problem}", remedy, code=code) from None
        remedy = f"If the file is incomplete, download it again. Otherwise, create it again. {_RESAVE_REMEDY}"
        raise InputError(
            f"{path} cannot be read as a PyTorch or safetensors checkpoint.", remedy, code="checkpoint_damaged"
        ) from None


def _require_torch_save_archive(path: Path) -> None:
    """Raise an `InputError` if the zip file is a TorchScript program, or was not written by `torch.save`."""
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    member_names = {name.partition("/")[2] for name in names}
    if "constants.pkl" in member_names:
        raise InputError(
            f"{path} is a TorchScript program, and loading it could run arbitrary code.",
            "If you trust the file, extract its weights with torch.save(torch.jit.load(FILE).state_dict(), NEW_FILE).",
            code="checkpoint_is_torchscript",
        )
    if "data.pkl" not in member_names:
        raise InputError(
            f"{path} is a zip archive that was not written by torch.save. It contains "
            f"{format_list(names, 3) or 'no files'}.",
            f"If it contains a checkpoint, unpack it and give the path of that file. {_RESAVE_REMEDY}",
            code="checkpoint_is_other_archive",
        )


def _unpickle(path: Path) -> Any:
    try:
        with (
            path.open("rb") as file,
            warnings.catch_warnings(action="ignore"),
            torch.serialization.safe_globals([argparse.Namespace, *_numpy_scalar_globals()]),
        ):
            return torch.load(file, map_location="cpu", weights_only=True, mmap=False)
    except Exception:  # The usual cause is a class that `weights_only` does not allow.
        content, global_names = read_without_executing(path)
    # No code has run, but the user should be told about a file that looks malicious.
    dangerous_calls = sorted(filter(_DANGEROUS_CALLS.fullmatch, global_names))
    if dangerous_calls:
        raise InputError(
            f"{path} is unsafe, because loading it with pickle would call {format_list(dangerous_calls, 3)}.",
            "Do not open this file with torch.load. Create a new checkpoint from a network that you trust. "
            f"{_RESAVE_REMEDY}",
            code="checkpoint_runs_code",
        )
    return content


def _numpy_scalar_globals() -> list[Any]:
    """Return the globals needed to unpickle NumPy scalars, which many scripts use to save their best accuracy."""
    rebuild_scalar = np.float64(0).__reduce__()[0]  # NumPy's private function, which pickle calls.
    dtype_classes = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    return [rebuild_scalar, (rebuild_scalar, "numpy.core.multiarray.scalar"), np.dtype, *dtype_classes]


def _find_state_dicts(content: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, Weights]]:
    """Yield each nested dict of named tensors, with the dotted path of keys that leads to it.

    An optimiser's state is not found, because its keys are integers.
    """
    if not isinstance(content, Mapping) or len(keys) > _MAX_NESTING_DEPTH:
        return
    values_by_name = {name: value for name, value in content.items() if isinstance(name, str)}
    tensors = {name: value for name, value in values_by_name.items() if isinstance(value, torch.Tensor)}
    # Some scripts save the epoch or an accuracy in the same dict as the weights. A dict with such other values counts
    # as a state dict only if it has a tensor that is named like a layer's, such as "fc.weight". A dict whose only
    # tensor is a loss or a random state does not count.
    has_layer_tensor = any("." in name and tensor.dim() for name, tensor in tensors.items())
    if tensors and (len(tensors) == len(content) or has_layer_tensor):
        yield ".".join(keys), tensors
    for name in values_by_name:
        yield from _find_state_dicts(values_by_name[name], (*keys, name))


def _find_conventional_key(content: Any, state_dicts: dict[str, Weights]) -> str | None:
    """Follow conventional keys such as "state_dict", and return their path if it leads to a state dict."""
    keys: list[str] = []
    while isinstance(content, Mapping) and len(keys) <= _MAX_NESTING_DEPTH:
        wrapper = next((key for key in _STATE_DICT_KEYS if isinstance(content.get(key), Mapping)), None)
        if wrapper is None:
            return ".".join(keys) if ".".join(keys) in state_dicts else None
        keys.append(wrapper)
        content = content[wrapper]
    return None


def _find_only_key(file: Path, state_dicts: dict[str, Weights]) -> str:
    """Return the key of the only state dict that has a weight matrix, or raise an `InputError`."""
    keys = sorted(key for key, weights in state_dicts.items() if any(tensor.dim() > 1 for tensor in weights.values()))
    if not keys:
        raise InputError(
            f"{file} contains no weights, either at its top level or under any of the keys "
            f"{format_list(_STATE_DICT_KEYS)}.",
            _RESAVE_REMEDY,
            code="checkpoint_without_weights",
        )
    if len(keys) > 1:
        raise InputError(
            f"{file} contains {len(keys)} sets of weights, under the keys {format_list(keys, 6)}.",
            f"Choose one by adding its key to the path, as in {file.name}#{keys[0]}.",
            code="checkpoint_ambiguous",
        )
    return keys[0]


def _select_part(file: Path, part: str, state_dicts: dict[str, Weights], conventional_key: str | None) -> Weights:
    """Return the weights that `part` selects: a key, a prefix of tensor names, or both, as in `state_dict.ema`."""
    if part in state_dicts:
        return state_dicts[part]
    nested_keys = [key for key in state_dicts if key.startswith(f"{part}.")]
    if len(nested_keys) == 1:
        return state_dicts[nested_keys[0]]
    # Otherwise `part` must select tensors by a prefix of their names.
    keys_and_prefixes = [(key, part.removeprefix(f"{key}.")) for key in state_dicts if part.startswith(f"{key}.")]
    if conventional_key is not None:
        keys_and_prefixes.append((conventional_key, part))
    elif len(state_dicts) == 1:
        keys_and_prefixes += [(key, part) for key in state_dicts]
    for key, prefix in keys_and_prefixes:
        for weights in (state_dicts[key], strip_common_prefixes(state_dicts[key])):
            selected = select_prefix(weights, f"{prefix}.")
            if selected:
                return selected
    top_level_names = [
        name.partition(".")[0] for key, _ in keys_and_prefixes for name in state_dicts[key] if "." in name
    ]
    raise InputError(
        f'{file} contains no weights under "{part}".',
        suggest_choices(part, filter(None, [*sorted(state_dicts), *top_level_names]), "The available parts are"),
        code="unknown_checkpoint_part",
    )


def _are_other_weights_of_same_network(other: Weights, chosen: Weights) -> bool:
    """Return whether `other` looks like different weights for the same network, judging by the largest tensor."""
    largest = max(chosen.values(), key=torch.Tensor.numel)
    return any(tensor.shape == largest.shape for tensor in other.values()) and not have_same_values(other, chosen)


def _find_moving_average_keys(content: Mapping[Any, Any]) -> list[str]:
    """Return the keys, such as "model_ema", that seem to hold a moving average of the weights as a dict or a list."""
    container_keys = [
        name for name, value in content.items() if isinstance(name, str) and isinstance(value, Mapping | list)
    ]
    return [name for name in container_keys if content[name] and {"ema", "swa"} & set(name.lower().split("_"))]


def have_same_values(first: Weights, second: Weights) -> bool:
    """Return whether two state dicts have equal tensors in the same order, whatever their names."""
    return len(first) == len(second) and all(map(torch.equal, first.values(), second.values()))
