"""Finished work on disk: weights, statistics tables and scores, each in a file of its own."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from hypotest.files import write_atomically
from hypotest.lab.digests import tensor_digest

ENGINE = 1
"""Raise this when a correction changes what a recipe gives, so that work stored before it is not reused."""


class Artifact(NamedTuple):
    tensors: dict[str, torch.Tensor]
    digest: str
    version: str
    """The hash of the plan's version under which it was made."""


def recipe_key(kind: str, *ingredients: object) -> str:
    """A file name from options, seeds and the digests of dependencies. No name from the plan goes into it."""
    text = json.dumps([ENGINE, *ingredients], default=_options, sort_keys=True)
    return f"{kind}/{hashlib.sha256(text.encode()).hexdigest()[:32]}"


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: str) -> Artifact | None:
        """The artifact, on the CPU. A damaged file counts as none, and is made again."""
        try:
            with safe_open(self._path(key), framework="pt") as file:
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
                artifact = Artifact(tensors, **(file.metadata() or {}))
        except (OSError, SafetensorError, TypeError):
            return None
        return artifact if artifact.digest == tensor_digest(tensors) else None

    def put(self, key: str, tensors: Mapping[str, torch.Tensor], version: str) -> Artifact:
        """Store the tensors, and return what the store then holds: if another run was first, its artifact."""
        host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        artifact = Artifact(host, tensor_digest(host), version)
        content = save(host, metadata={"digest": artifact.digest, "version": version})
        if not (self._folder / ".gitignore").exists():
            write_atomically(self._folder / ".gitignore", b"*\n")
        write_atomically(self._path(key), content, replace=False)
        if stored := self.get(key):
            return stored
        write_atomically(self._path(key), content)
        return artifact

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.safetensors"


def _options(options: Any) -> dict[str, Any]:
    """Only the options that differ from their defaults, so that a release which adds one keeps the old keys."""
    fields = dataclasses.fields(options)
    return {f.name: getattr(options, f.name) for f in fields if getattr(options, f.name) != f.default}
