"""Prepare the environment of a command: expand its arguments, find its program, and choose its GPU."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hypotest.plan.paths import expand_variables
from hypotest.spec.errors import InputError

_GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"
VARIABLE_PATTERN = re.compile(r"\$\{[A-Z_][A-Z0-9_]*\}")
"""Matches `${UPPER_CASE}`. Other forms are passed on unchanged, since the program may interpolate them itself."""


def expand_argument(argument: str) -> str:
    """Expand `${VARIABLE}` in an argument, and `~/` at its start or after an equals sign."""
    text = VARIABLE_PATTERN.sub(lambda match: expand_variables(match[0]), argument)
    return re.sub(r"(?:^|(?<==))~(?=/)", lambda _: str(Path.home()), text)


def build_search_path() -> str:
    """Return the PATH for commands.

    Unless a virtual environment is active, the folder of hypotest's own interpreter comes first, so that `python` in a
    command means that interpreter. A conda environment counts as a virtual environment, unless it is conda's "base".
    """
    has_active_environment = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_DEFAULT_ENV", "base") != "base"
    folders = os.get_exec_path()
    if not has_active_environment:
        folders = [str(Path(sys.executable).parent), *folders]
    return os.pathsep.join(folders)


def is_python(word: str) -> bool:
    """Return whether a word of a command names a Python interpreter."""
    return bool(re.fullmatch(r"python[\d.]*(\.exe)?", Path(word).name))


def find_program(name: str, folder: Path) -> Path | None:
    """Return the location of a program, or None. A name with a slash is relative to `folder`, and others use PATH."""
    has_slash = re.search(r"[/\\]", name)
    location = shutil.which(folder / name) if has_slash else shutil.which(name, path=build_search_path())
    return Path(location) if location else None


def assign_gpu(variables: Mapping[str, str], device: str, worker: int | None) -> dict[str, str]:
    """Return the environment variables with CUDA_VISIBLE_DEVICES set for one command.

    Args:
        variables: The command's environment.
        device: The value of --device.
        worker: The worker's number, by which GPUs are assigned round-robin. None means that the command runs alone, and
            sees all GPUs unless `device` names one.

    Raises:
        InputError: If the device is invalid or does not exist.
    """
    match = re.fullmatch(r"auto|mps|cpu|cuda(?::([0-9]+))?", device)
    if not match:
        raise InputError(
            f'"{device}" is not a valid value for --device.',
            "Use auto, cpu, mps, cuda, or a numbered GPU such as cuda:1.",
            code="unknown_device",
        )
    if device == "cpu":
        return {**variables, _GPU_VARIABLE: ""}
    requested_gpu = match[1]  # The number in "cuda:1", or None.
    gpus = _list_gpus(variables) if worker is not None or "cuda" in device else []
    if "cuda" in device and int(requested_gpu or 0) >= len(gpus):
        raise InputError(
            f'there is no device "{device}" on this machine.',
            "Leave out --device to choose one automatically, or use --device cpu.",
            code="device_not_available",
        )
    gpu_index = int(requested_gpu) if requested_gpu else worker
    if not gpus or gpu_index is None:
        return dict(variables)
    return {**variables, _GPU_VARIABLE: gpus[gpu_index % len(gpus)]}


def _list_gpus(variables: Mapping[str, str]) -> list[str]:
    """Return the ids of the GPUs that CUDA_VISIBLE_DEVICES allows or, if it is not set, that nvidia-smi lists."""
    if _GPU_VARIABLE in variables:
        return [gpu for gpu in variables[_GPU_VARIABLE].replace(" ", "").split(",") if gpu not in ("", "-1")]
    with suppress(OSError):
        output = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
        return re.findall(r"^GPU ([0-9]+):", output, re.MULTILINE)
    return []
