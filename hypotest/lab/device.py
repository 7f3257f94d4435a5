"""Choose the compute device, and configure torch so that results are reproducible."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.utils.deterministic
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from hypotest.lab.memory import keep_freed_memory
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count

MAX_BATCH_SIZE = 4096
_CPU_PIXELS_THAT_FIT_CACHE = 2**16
"""The largest number of pixels in a batch for which the activations still fit in a CPU's cache."""
_CPU_SMALLEST_EFFICIENT_BATCH = 8
_CPU_ENLARGED_BATCH_MAX_PIXELS = 2**19
"""A batch on a CPU is enlarged to `_CPU_SMALLEST_EFFICIENT_BATCH` examples only as far as this number of pixels."""
_MPS_BATCH_PIXELS = 2**20


def choose_device(name: str) -> torch.device:
    """Return the torch device for a `--device` option.

    Args:
        name: "cpu", "mps", "cuda", "cuda:N" or "auto". "auto" chooses CUDA if it is available and the CPU otherwise. It
            never chooses Apple's MPS, whose kernels have returned wrong gradients without an error.

    Returns:
        The device.

    Raises:
        InputError: If the name is not valid, or this machine has no such device.
    """
    has_mps = torch.backends.mps.is_available()
    # `device_count` alone would also count GPUs whose driver is too old for this version of torch.
    n_gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto":
        name = "cuda" if n_gpus else "cpu"
    match = re.fullmatch(r"cpu|mps|cuda(?::(?P<gpu_index>[1-9]?[0-9]))?", name)
    if not match:
        raise InputError(
            f'"{name}" is not a valid device name.',
            "Use one of auto, cpu, cuda (or cuda:1 and so on, for a specific GPU) and mps.",
            code="unknown_device",
        )
    is_available = has_mps if name == "mps" else int(match["gpu_index"] or 0) < n_gpus
    if name == "cpu" or is_available:
        return torch.device(name)
    remedy = "Use --device cpu, or install a build of torch that supports your GPU."
    raise InputError(
        f'the device "{name}" is not available to torch {torch.__version__} on this machine.',
        remedy,
        code="device_not_available",
    )


def choose_worker_device(name: str, worker_index: int) -> str:
    """Return a worker's device. Workers are assigned to GPUs round-robin, unless `name` selects a single GPU."""
    device = choose_device(name)
    return f"cuda:{worker_index % torch.cuda.device_count()}" if str(device) == "cuda" else str(device)


def supports_channels_last(device: torch.device) -> bool:
    """Return whether the channels_last memory format may be used on the device.

    On MPS, BatchNorm's backward pass is wrong in that format (PyTorch issues 175189, 181411, 188371, 189233).
    """
    return device.type != "mps"


def has_faulty_pooling(device: torch.device, forward: Callable[[], object]) -> bool:
    """Return whether `forward` uses padded average pooling on CUDA, whose gradient is wrong in channels_last.

    This is PyTorch issue 188344. Comparing the gradients in the two memory formats would not reliably reveal it,
    because the error can be very small by the time that it reaches the first layer.
    """
    if device.type != "cuda":
        return False
    detector = _PaddedPoolingDetector()
    with detector:
        forward()
    return detector.saw_padded_pooling


class _PaddedPoolingDetector(TorchFunctionMode):
    """Records whether `avg_pool2d` is called with padding."""

    saw_padded_pooling = False

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function is torch.nn.functional.avg_pool2d:
            # The signature is avg_pool2d(input, kernel_size, stride, padding, ...).
            padding = args[3] if len(args) > 3 else (kwargs or {}).get("padding", 0)
            self.saw_padded_pooling |= any(padding) if isinstance(padding, tuple | list) else bool(padding)
        return function(*args, **(kwargs or {}))


def choose_batch_size(device: torch.device, pixels_per_example: int, activation_bytes: int) -> int:
    """Return the batch size for evaluation, given one example's number of pixels and bytes of activations.

    On a CPU, a batch is fastest while its activations fit in the cache, unless it is then so small that reading the
    weights dominates. On a CUDA GPU, the activations may take a quarter of the memory, since a backward pass keeps them
    all. The batch size affects floating-point rounding, so it is based on the total memory. The free memory would make
    the results depend on what else is running.
    """
    if device.type == "cpu":
        smallest_batch = min(_CPU_SMALLEST_EFFICIENT_BATCH, _CPU_ENLARGED_BATCH_MAX_PIXELS // pixels_per_example)
        return max(1, _CPU_PIXELS_THAT_FIT_CACHE // pixels_per_example, smallest_batch)
    if device.type != "cuda":
        return max(1, _MPS_BATCH_PIXELS // pixels_per_example)
    memory_budget = torch.cuda.get_device_properties(device).total_memory // 4
    n_examples_that_fit = int(memory_budget // max(1, activation_bytes))
    previous_power_of_two = 1 << max(0, n_examples_that_fit.bit_length() - 1)
    return min(MAX_BATCH_SIZE, previous_power_of_two)


@contextmanager
def use_tf32(enabled: bool) -> Iterator[None]:
    """Allow or forbid TF32 in CUDA's matrix products and convolutions. Other devices are not affected."""
    backends: Any = torch.backends
    cudnn_allowed_tf32 = backends.cudnn.allow_tf32
    matmul_allowed_tf32 = torch.get_float32_matmul_precision() != "highest"
    backends.cudnn.allow_tf32 = backends.cuda.matmul.allow_tf32 = enabled
    try:
        yield
    finally:
        backends.cudnn.allow_tf32 = cudnn_allowed_tf32
        backends.cuda.matmul.allow_tf32 = matmul_allowed_tf32


def describe_device(device: torch.device) -> str:
    """Return the device's type for display, with the GPU's name or the number of CPU threads."""
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"cpu ({format_count(torch.get_num_threads(), 'thread')})" if device.type == "cpu" else device.type


@contextmanager
def compute_settings(threads: int | None, device: torch.device) -> Iterator[None]:
    """Apply all the settings under which networks are trained and measured.

    If `threads` is None, torch keeps its current number of threads.
    """
    with ExitStack() as stack:
        stack.callback(_set_num_threads, torch.get_num_threads())
        _set_num_threads(threads)
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            # The fused attention kernels have a deterministic backward pass only in torch's strict mode. That mode
            # forbids operations that ordinary networks need, such as the backward pass of adaptive pooling.
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        # `keep_freed_memory` speeds up batches, by keeping malloc from returning freed memory to the operating system.
        with deterministic_mode(), keep_freed_memory():
            yield


@contextmanager
def preserve_torch_settings() -> Iterator[None]:
    """Run the user's code, and afterwards undo its changes to torch's global settings.

    Scripts often enable TF32 or set the number of threads, which must not affect later measurements.
    """
    threads = torch.get_num_threads()
    grad_enabled = torch.is_grad_enabled()
    try:
        with deterministic_mode(), torch.set_grad_enabled(grad_enabled):
            yield
    finally:
        _set_num_threads(threads)


def _set_num_threads(threads: int | None) -> None:
    if threads and threads != torch.get_num_threads():
        torch.set_num_threads(threads)


@contextmanager
def deterministic_mode() -> Iterator[None]:
    """Use deterministic kernels in full float32 with gradients enabled, and restore the caller's settings on exit.

    A caller's autocast or TF32 setting would otherwise change the trials silently, and the store would keep them.
    """
    with ExitStack() as stack:

        def override(owner: object, **settings: object) -> None:
            """Set attributes of `owner` now, and restore their previous values when `stack` is closed."""
            for name, value in settings.items():
                stack.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)

        backends: Any = torch.backends
        override(backends.cudnn, enabled=True, benchmark=False, deterministic=True)
        if torch.cuda.is_available():
            # cuBLAS is deterministic only with this environment variable, which it reads when it is initialised.
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            mode = torch.get_deterministic_debug_mode()
            stack.callback(torch.set_deterministic_debug_mode, mode)
            # An operation without a deterministic kernel gives a warning and still runs.
            torch.set_deterministic_debug_mode(mode or "warn")
            override(torch.utils.deterministic, fill_uninitialized_memory=False)
        # Since torch 2.9, TF32 has two settings: the older `allow_tf32`, and an `fp32_precision` for each operation.
        # torch raises an error if code reads `allow_tf32` while the two disagree, and the user's code may read it, for
        # example through `torch.backends.cudnn.flags`. So both are set. Writing `allow_tf32` overwrites
        # `fp32_precision`, so `allow_tf32` must be written first, both here and when the settings are restored.
        if hasattr(backends, "fp32_precision"):
            cudnn, mkldnn = backends.cudnn, backends.mkldnn
            operations = backends.cuda.matmul, mkldnn.matmul, cudnn.conv, cudnn.rnn, mkldnn.conv, mkldnn.rnn
            for operation in operations:
                stack.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
            stack.callback(setattr, cudnn, "allow_tf32", cudnn.conv.fp32_precision == "tf32")
            cudnn.allow_tf32 = False
            for operation in operations:
                operation.fp32_precision = "ieee"
        else:
            override(backends.cudnn, allow_tf32=False)
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        if torch.get_default_device().type != "cpu":  # hypotest draws its random numbers on the CPU.
            stack.enter_context(torch.device("cpu"))
        with torch.inference_mode(False), torch.enable_grad():
            yield
