"""A store of tensors that writes no files."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch

from hypotest.sources.networks.collector.artifacts import Artifact, TensorStore


class InMemoryStore(TensorStore):
    """Keeps the statistics and scores of one call of `hypotest.measure`."""

    def __init__(self) -> None:
        super().__init__(Path())  # The base class requires a folder, but nothing is stored there.
        self._artifacts: dict[str | None, Artifact] = {}

    def get(self, key: str | None) -> Artifact | None:
        return self._artifacts.get(key)

    def put(
        self, key: str, tensors: Mapping[str, torch.Tensor], version: str, device: str = "", *, replace: bool = False
    ) -> Artifact:
        """Keep a copy of the tensors. `version` is the hash of the version of the plan that produced them."""
        copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
        # The digest (a hash of the tensors) is needed only for weights, and `hypotest.measure` stores no weights.
        self._artifacts[key] = Artifact(copies, digest="", version=version, device=device)
        return self._artifacts[key]

    def exclusive_access(self, key: str, on_wait: Callable[[], None]) -> AbstractContextManager[None]:
        return nullcontext()
