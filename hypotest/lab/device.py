"""Choosing the device, and making its arithmetic repeatable."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hypotest.spec.errors import InputError


def choose_device(name: str) -> torch.device:
    """`auto` is CUDA if there is any, else Apple's MPS, else the CPU. A device asked for by name must exist."""
    mps = torch.backends.mps.is_available()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if mps else "cpu"
    match = re.fullmatch(r"cpu|mps|cuda(?::([0-9]{1,2}))?", name)
    if not match:
        raise InputError(f'"{name}" is not a device.', "Use auto, cpu, cuda (or cuda:1, ...) or mps.")
    if name == "cpu" or (mps if name == "mps" else int(match[1] or 0) < torch.cuda.device_count()):
        return torch.device(name)
    remedy = "Use --device cpu, or install a build of torch that supports your GPU."
    raise InputError(f'torch {torch.__version__} finds no device "{name}" on this machine.', remedy)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"cpu ({torch.get_num_threads()} threads)" if device.type == "cpu" else device.type


@contextmanager
def repeatable() -> Iterator[None]:
    """Deterministic kernels in full float32 (no TF32), with gradients on. The caller's settings come back after."""
    precision, dtype = torch.get_float32_matmul_precision(), torch.get_default_dtype()
    torch.set_float32_matmul_precision("highest")
    torch.set_default_dtype(torch.float32)
    try:
        cudnn = torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False)
        with cudnn, torch.enable_grad():
            yield
    finally:
        torch.set_float32_matmul_precision(precision)
        torch.set_default_dtype(dtype)
