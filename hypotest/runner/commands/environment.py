"""What a command is started with: its arguments with variables expanded, its Python, and its GPU."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hypotest.plan.paths import with_variables
from hypotest.spec.errors import InputError

_GPUS = "CUDA_VISIBLE_DEVICES"
VARIABLE = re.compile(r"\$\{[A-Z_][A-Z0-9_]*\}")
"""Other spellings are left to the program, which may have an interpolation of its own."""


def expanded(argument: str) -> str:
    text = VARIABLE.sub(lambda match: with_variables(match[0]), argument)
    return re.sub(r"(?:^|(?<==))~(?=/)", lambda _: str(Path.home()), text)


def search_path() -> str:
    """Unless an environment is active, `python` is the one that runs hypotest."""
    is_active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_DEFAULT_ENV", "base") != "base"
    return os.pathsep.join([*([] if is_active else [str(Path(sys.executable).parent)]), *os.get_exec_path()])


def is_python(word: str) -> bool:
    return bool(re.fullmatch(r"python[\d.]*(\.exe)?", Path(word).name))


def program(name: str, folder: Path) -> Path | None:
    found = shutil.which(folder / name) if re.search(r"[/\\]", name) else shutil.which(name, path=search_path())
    return Path(found) if found else None


def with_gpu(variables: Mapping[str, str], device: str, worker: int | None) -> dict[str, str]:
    """The variables of a command. Workers take the GPUs in turn, and a command that runs alone sees them all."""
    if not (match := re.fullmatch(r"auto|mps|cpu|cuda(?::([0-9]+))?", device)):
        raise InputError(f'"{device}" is not a device.', "Use auto, cpu, cuda (or cuda:1, ...) or mps.")
    if device == "cpu":
        return {**variables, _GPUS: ""}
    gpus = _gpus(variables) if worker is not None or "cuda" in device else []
    if "cuda" in device and int(match[1] or 0) >= len(gpus):
        raise InputError(f'there is no device "{device}" on this machine.', "Leave --device out, or use cpu.")
    number = int(match[1]) if match[1] else worker
    return {**variables, _GPUS: gpus[number % len(gpus)]} if gpus and number is not None else dict(variables)


def _gpus(variables: Mapping[str, str]) -> list[str]:
    if _GPUS in variables:
        return [gpu for gpu in variables[_GPUS].replace(" ", "").split(",") if gpu not in ("", "-1")]
    with suppress(OSError):
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
        return re.findall(r"^GPU ([0-9]+):", listed, re.MULTILINE)
    return []
