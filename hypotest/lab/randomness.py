"""Random streams. Each derives from (seed, purpose), never from the order of jobs, and is drawn on the CPU."""

import hashlib
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch


def stream(seed: int, purpose: str) -> torch.Generator:
    digest = hashlib.sha256(f"{seed}/{purpose}".encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:8], "little") >> 1)


class Streams(Sequence[torch.Generator]):
    """One stream for each id. They are made at the first draw, since reading the ids makes the host wait for a GPU."""

    def __init__(self, seed: int, purpose: str, ids: torch.Tensor) -> None:
        self._seed, self._purpose, self._ids = seed, purpose, ids

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: Any) -> Any:
        return self._made[index]

    @cached_property
    def _made(self) -> list[torch.Generator]:
        return [stream(self._seed, f"{self._purpose}/{id}") for id in self._ids.tolist()]


def shuffled_order(count: int, seed: int, purpose: str, device: torch.device) -> torch.Tensor:
    return torch.randperm(count, generator=stream(seed, purpose)).to(device)


def full_batches(order: torch.Tensor, size: int) -> tuple[torch.Tensor, ...]:
    """The order in batches of `size`, without the rest. Fewer than `size` make one batch."""
    size = min(size, len(order))
    return tuple(order[: len(order) - len(order) % size].split(size))


def of_replica(seed: int, replica: int) -> int:
    """The seed from which a model's initial weights and batches derive."""
    return stream(seed, f"replica {replica}").initial_seed() if replica else seed


def each(streams: Sequence[torch.Generator], draw: Callable[..., torch.Tensor], like: torch.Tensor) -> torch.Tensor:
    """`torch.rand` or `torch.randn` in the shape of `like` and on its device, each row from a stream of its own."""
    return torch.stack([draw(like.shape[1:], generator=generator) for generator in streams]).to(like.device)


@contextmanager
def gpu_stream(seed: int, purpose: str) -> Iterator[None]:
    """Seed CUDA's generator for code that may or may not use it, such as a function that builds a network.

    This never starts CUDA, which would take memory on a GPU. Until it has started, torch only remembers the seed.
    """
    if not torch.cuda.is_available():
        yield
        return
    state = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
    torch.cuda.manual_seed(stream(seed, purpose).initial_seed())
    try:
        yield
    finally:
        if state is not None:
            torch.cuda.set_rng_state(state)


@contextmanager
def global_stream(seed: int, purpose: str, device: torch.device | None = None) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python for the code inside. They are restored afterwards.

    Layers do when they are built, dropout does on its `device`, and users' code may.
    """
    generator = stream(seed, purpose)
    number = generator.initial_seed()
    states = random.getstate(), np.random.get_state()
    gpus = [device] if device and device.type in ("cuda", "mps") else []
    with torch.random.fork_rng(devices=gpus, device_type=gpus[0].type if gpus else "cuda"):
        torch.set_rng_state(generator.get_state())
        for gpu in gpus:
            torch.get_device_module(gpu).set_rng_state(torch.Generator(gpu).manual_seed(number).get_state(), gpu)
        random.seed(number)
        np.random.seed(number % 2**32)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
