"""Choosing the device, and making its arithmetic repeatable."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from hypotest.spec.errors import InputError


def choose_device(name: str) -> torch.device:
    """`auto` is CUDA if there is any, else Apple's MPS, else the CPU. A device asked for by name must exist."""
    mps = torch.backends.mps.is_available()
    # device_count also counts the GPUs that a driver too old for this torch cannot start.
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto":
        name = "cuda" if gpus else "mps" if mps else "cpu"
    match = re.fullmatch(r"cpu|mps|cuda(?::([1-9]?[0-9]))?", name)
    if not match:
        raise InputError(f'"{name}" is not a device.', "Use auto, cpu, cuda (or cuda:1, ...) or mps.")
    if name == "cpu" or (mps if name == "mps" else int(match[1] or 0) < gpus):
        return torch.device(name)
    remedy = "Use --device cpu, or install a build of torch that supports your GPU."
    raise InputError(f'torch {torch.__version__} finds no device "{name}" on this machine.', remedy)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"cpu ({torch.get_num_threads()} threads)" if device.type == "cpu" else device.type


@contextmanager
def repeatable() -> Iterator[None]:
    """Deterministic kernels in full float32, with gradients on. The caller's settings come back after.

    A caller's autocast or TF32 would otherwise change the trials without a word, and the store would keep them.
    """
    with ExitStack() as stack:

        def override(owner: object, **settings: object) -> None:
            for name, value in settings.items():
                stack.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)

        backends: Any = torch.backends
        override(backends.cudnn, enabled=True, benchmark=False, deterministic=True)
        # Since torch 2.9 each operation has a switch, and reading the older ones raises once those have been used.
        if hasattr(backends, "fp32_precision"):
            for owner in (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv):
                override(owner, fp32_precision="ieee")
        else:
            override(backends.cudnn, allow_tf32=False)
        if (precision := torch.get_float32_matmul_precision()) != "highest":
            stack.callback(torch.set_float32_matmul_precision, precision)
            torch.set_float32_matmul_precision("highest")
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":  # random streams are drawn on the CPU
            stack.enter_context(torch.device("cpu"))
        with torch.inference_mode(False), torch.enable_grad():
            yield
