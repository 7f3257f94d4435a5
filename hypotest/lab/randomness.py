"""Reproducible random number generators.

Each generator is derived from a seed and a string that names its purpose, so results never depend on the order in which
jobs run. Numbers are drawn on the CPU, so they do not depend on the device either. The exception is code that uses a
GPU's global generator, such as dropout.
"""

import hashlib
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch


def make_generator(seed: int, random_stream: str) -> torch.Generator:
    """Return a new CPU generator whose state depends only on `seed` and `random_stream`."""
    digest = hashlib.sha256(f"{seed}/{random_stream}".encode()).digest()
    seed_of_63_bits = int.from_bytes(digest[:8], "little") >> 1  # This fits in a signed 64-bit integer.
    return torch.Generator().manual_seed(seed_of_63_bits)


class PerExampleGenerators(Sequence[torch.Generator]):
    """One random generator for each example id.

    The generators are created only when one is first used. Creating them copies the ids from the GPU, which makes the
    CPU wait, and many callers never draw a random number.
    """

    def __init__(self, seed: int, random_stream: str, ids: torch.Tensor) -> None:
        self._seed, self._random_stream, self._ids = seed, random_stream, ids

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: Any) -> Any:
        return self._generators[index]

    @cached_property
    def _generators(self) -> list[torch.Generator]:
        return [make_generator(self._seed, f"{self._random_stream}/{example_id}") for example_id in self._ids.tolist()]


def shuffled_order(count: int, seed: int, random_stream: str, device: torch.device) -> torch.Tensor:
    """Return a random permutation of `range(count)` on `device`."""
    return torch.randperm(count, generator=make_generator(seed, random_stream)).to(device)


def split_into_full_batches(order: torch.Tensor, size: int) -> tuple[torch.Tensor, ...]:
    """Split `order` into batches of `size`, dropping the remainder. Fewer than `size` items make a single batch."""
    size = min(size, len(order))
    return tuple(order[: len(order) - len(order) % size].split(size))


def derive_replica_seed(seed: int, replica: int) -> int:
    """Return the seed for a replica's initial weights and batch order.

    A plan can train several independent copies of a model for each seed, and numbers them with the option `replica`.
    Replica 0 uses `seed` itself.
    """
    return make_generator(seed, f"replica {replica}").initial_seed() if replica else seed


def draw_per_example(
    generators: Sequence[torch.Generator], draw: Callable[..., torch.Tensor], like: torch.Tensor
) -> torch.Tensor:
    """Return random numbers with the shape and device of the batch `like`, using one generator for each example.

    `draw` is `torch.rand` or `torch.randn`.
    """
    return torch.stack([draw(like.shape[1:], generator=generator) for generator in generators]).to(like.device)


@contextmanager
def seed_cuda_generator(seed: int, random_stream: str) -> Iterator[None]:
    """Seed CUDA's global generator for code that might use it, such as a function that builds a network.

    This never initialises CUDA, which would take GPU memory. Until CUDA is initialised, torch only records the seed.
    """
    if not torch.cuda.is_available():
        yield
        return
    state = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
    torch.cuda.manual_seed(make_generator(seed, random_stream).initial_seed())
    try:
        yield
    finally:
        if state is not None:
            torch.cuda.set_rng_state(state)


@contextmanager
def seed_global_generators(seed: int, random_stream: str, device: torch.device | None = None) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python, and restore their states on exit.

    Global generators are used by layers when they initialise their weights, by dropout (on `device`), and possibly by
    the user's code.
    """
    generator = make_generator(seed, random_stream)
    derived_seed = generator.initial_seed()
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    gpus = [device] if device and device.type in ("cuda", "mps") else []
    with torch.random.fork_rng(devices=gpus, device_type=gpus[0].type if gpus else "cuda"):
        torch.set_rng_state(generator.get_state())
        for gpu in gpus:
            torch.get_device_module(gpu).set_rng_state(torch.Generator(gpu).manual_seed(derived_seed).get_state(), gpu)
        random.seed(derived_seed)
        np.random.seed(derived_seed % 2**32)  # NumPy takes only 32 bits.
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
