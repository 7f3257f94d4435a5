"""Choosing the device, and making its arithmetic repeatable."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.utils.deterministic
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from hypotest.lab.memory import recycling
from hypotest.spec.errors import InputError
from hypotest.spec.wording import counted

MOST_AT_ONCE = 4096


def choose_device(name: str) -> torch.device:
    """`auto` is CUDA if there is any, else the CPU. A device asked for by name must exist.

    Apple's MPS has to be asked for, since its kernels have given wrong gradients without an error.
    """
    mps = torch.backends.mps.is_available()
    # device_count also counts the GPUs that a driver too old for this torch cannot start.
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto":
        name = "cuda" if gpus else "cpu"
    match = re.fullmatch(r"cpu|mps|cuda(?::([1-9]?[0-9]))?", name)
    if not match:
        raise InputError(f'"{name}" is not a device.', "Use auto, cpu, cuda (or cuda:1, ...) or mps.")
    if name == "cpu" or (mps if name == "mps" else int(match[1] or 0) < gpus):
        return torch.device(name)
    remedy = "Use --device cpu, or install a build of torch that supports your GPU."
    raise InputError(f'torch {torch.__version__} finds no device "{name}" on this machine.', remedy)


def device_of_worker(name: str, number: int) -> str:
    """Workers take the GPUs in turn, unless `name` is that of one GPU."""
    device = choose_device(name)
    return f"cuda:{number % torch.cuda.device_count()}" if str(device) == "cuda" else str(device)


def suits_channels_last(device: torch.device) -> bool:
    """Whether channels_last may be tried.

    On MPS, BatchNorm's backward pass is wrong in that layout (PyTorch issues 175189, 181411, 188371, 189233).
    """
    return device.type != "mps"


def has_faulty_pooling(device: torch.device, forward: Callable[[], object]) -> bool:
    """Return whether a pass pools with padding on CUDA, whose backward pass is wrong in channels_last.

    The error (PyTorch issue 188344) can be too small in the first layer's gradient for a comparison to notice.
    """
    if device.type != "cuda":
        return False
    seen = _PaddedPooling()
    with seen:
        forward()
    return seen.is_used


class _PaddedPooling(TorchFunctionMode):
    is_used = False

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function is torch.nn.functional.avg_pool2d:
            padding = args[3] if len(args) > 3 else (kwargs or {}).get("padding", 0)
            self.is_used |= any(padding) if isinstance(padding, tuple | list) else bool(padding)
        return function(*args, **(kwargs or {}))


def batch_on(device: torch.device, pixels: int, activations: int) -> int:
    """The examples in a batch of measuring, from the pixels of one and the bytes of all that its layers give.

    On a CPU a batch is fastest while its activations fit the cache, unless it is then so small that reading the
    weights takes the time. On a GPU they may take a quarter of its memory, as a backward pass keeps them all. That is
    not the free memory, so that rounding does not depend on what else is running.
    """
    if device.type == "cpu":
        return max(1, 2**16 // pixels, min(8, 2**19 // pixels))
    if device.type != "cuda":
        return max(1, 2**20 // pixels)
    fitting = torch.cuda.get_device_properties(device).total_memory // 4 // max(1, activations)
    return min(MOST_AT_ONCE, 1 << max(0, int(fitting).bit_length() - 1))


@contextmanager
def tensor_cores(wanted: bool) -> Iterator[None]:
    """Whether CUDA may multiply and convolve in TF32. It changes nothing on another device."""
    backends: Any = torch.backends
    before = backends.cudnn.allow_tf32, torch.get_float32_matmul_precision() != "highest"
    backends.cudnn.allow_tf32 = backends.cuda.matmul.allow_tf32 = wanted
    try:
        yield
    finally:
        backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32 = before


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"cpu ({counted(torch.get_num_threads(), 'thread')})" if device.type == "cpu" else device.type


@contextmanager
def working(threads: int | None, device: torch.device) -> Iterator[None]:
    """All that is set while networks are trained and measured. Without `threads`, torch's number stays."""
    with ExitStack() as stack:
        stack.callback(_use_threads, torch.get_num_threads())
        _use_threads(threads)
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            # The fused kernels' backward passes are repeatable only in the mode that forbids operations, such as
            # adaptive pooling's backward pass, which ordinary networks need.
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        with repeatable(), recycling():
            yield


@contextmanager
def without_side_effects() -> Iterator[None]:
    """Undo what a user's code changes in torch's settings.

    Scripts often switch TF32 on or set the threads, which must not last into the measuring.
    """
    threads, gradients = torch.get_num_threads(), torch.is_grad_enabled()
    try:
        with repeatable(), torch.set_grad_enabled(gradients):
            yield
    finally:
        _use_threads(threads)


def _use_threads(threads: int | None) -> None:
    if threads and threads != torch.get_num_threads():
        torch.set_num_threads(threads)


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
        if torch.cuda.is_available():
            # cuBLAS reads this when it starts. An operation without a deterministic kernel warns, and still runs.
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            stack.callback(torch.set_deterministic_debug_mode, mode := torch.get_deterministic_debug_mode())
            torch.set_deterministic_debug_mode(mode or "warn")
            override(torch.utils.deterministic, fill_uninitialized_memory=False)
        # Since torch 2.9 each operation has a switch. Reading cuDNN's older one, as torch.backends.cudnn.flags does,
        # raises unless it agrees with those. Setting it resets them, so it is set first and put back first.
        if hasattr(backends, "fp32_precision"):
            cudnn, mkldnn = backends.cudnn, backends.mkldnn
            owners = backends.cuda.matmul, mkldnn.matmul, cudnn.conv, cudnn.rnn, mkldnn.conv, mkldnn.rnn
            for owner in owners:
                stack.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
            stack.callback(setattr, cudnn, "allow_tf32", cudnn.conv.fp32_precision == "tf32")
            cudnn.allow_tf32 = False
            for owner in owners:
                owner.fp32_precision = "ieee"
        else:
            override(backends.cudnn, allow_tf32=False)
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":  # random streams are drawn on the CPU
            stack.enter_context(torch.device("cpu"))
        with torch.inference_mode(False), torch.enable_grad():
            yield
