"""Random streams. Each derives from (seed, purpose), never from the order of jobs, and is drawn on the CPU."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def stream(seed: int, purpose: str) -> torch.Generator:
    digest = hashlib.sha256(f"{seed}/{purpose}".encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:8], "little") >> 1)


@contextmanager
def global_stream(seed: int, purpose: str) -> Iterator[None]:
    """For code that draws from torch's global CPU generator, as layers do when built. Restores it afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(stream(seed, purpose).get_state())
        yield
