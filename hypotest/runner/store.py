"""Finished work on disk: weights, statistics tables and scores, each in a file of its own."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from hypotest.files import keep_out_of_git, remove_abandoned, taking_turns, write_atomically
from hypotest.lab.digests import tensor_digest
from hypotest.plan.code import CodeFile
from hypotest.runner.library import Library
from hypotest.spec.options import changed_fields

ENGINE = 1
"""Raise this when a correction changes what a recipe gives, so that work stored before it is not reused."""


class Artifact(NamedTuple):
    tensors: dict[str, torch.Tensor]
    digest: str
    version: str
    """The hash of the plan's version under which it was made."""
    device: str = ""
    """What it was made on, where the file says."""


class Key(str):
    """An artifact's name in the store. `code` has the digests of the user's Python files that have a part in it."""

    code: frozenset[str] = frozenset()


def recipe_key(kind: str, *ingredients: object) -> Key:
    """A file name from options, seeds and the digests of dependencies. No name from the plan goes into it.

    Nor do options at their defaults, so that a release which adds one keeps the old keys.
    """
    text = json.dumps([ENGINE, *ingredients], default=changed_fields, sort_keys=True)
    key = Key(f"{kind}/{hashlib.sha256(text.encode()).hexdigest()[:32]}")
    key.code = frozenset(re.findall(r'"([0-9a-f]{64})\.py:', text))
    return key


class Store:
    """What the user's code had a part in is stored with the files that the code read, and lasts while those do."""

    def __init__(self, folder: Path, library: Library | None = None, code: Iterable[CodeFile] = ()) -> None:
        self.folder = folder
        self._reads = library.reads if library else None
        self._files = [(file.digest, library.file_of(file.path)) for file in code] if library else []

    def get(self, key: str | None) -> Artifact | None:
        """The artifact, on the CPU. A damaged or outdated file counts as none, and is made again. No key has none."""
        if key is None:
            return None
        try:
            with safe_open(self._path(key), framework="pt") as file:
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
                notes = file.metadata() or {}
            seal, record = notes.pop("seal", None), json.loads(notes.pop("reads", "null"))
            artifact = Artifact(tensors, **notes)
        except (OSError, SafetensorError, TypeError, RuntimeError, ValueError):
            return None
        sealed = seal == _seal(artifact) or (seal is None and not artifact.device)
        if not sealed or artifact.digest != tensor_digest(tensors):
            return None
        if self._reads and (files := self._code_of(key)):
            return artifact if isinstance(record, dict) and self._reads.hold(record, files) else None
        return artifact

    def put(
        self, key: str, tensors: Mapping[str, torch.Tensor], version: str, device: str = "", *, replace: bool = False
    ) -> Artifact:
        """Store the tensors, and return what the store then holds: if another run was first, its artifact."""
        host = {
            name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
        }
        artifact = Artifact(host, tensor_digest(host), version, device)
        notes = {"digest": artifact.digest, "version": version, "device": device, "seal": _seal(artifact)}
        if self._reads and (files := self._code_of(key)):
            notes["reads"] = json.dumps({path: d for file in files for path, d in self._reads.of(file).items() if d})
        content = save(host, notes)
        keep_out_of_git(self.folder)
        if not replace:
            write_atomically(self._path(key), content, replace=False)
            if stored := self.get(key):
                return stored
        write_atomically(self._path(key), content)
        return artifact

    def turn(self, key: str, waiting: Callable[[], None]) -> AbstractContextManager[None]:
        """For work that several workers need: the first does it, and the others wait and then find it stored."""
        return taking_turns(self._path(key).with_suffix(".turn"), waiting)

    def discard(self, key: str) -> None:
        with suppress(OSError):
            self._path(key).unlink()

    def tidy(self) -> None:
        """Remove what killed writers left. Listing the folders also makes NFS show what other machines added."""
        for folder in (self.folder, *self.folder.glob("*/")):
            remove_abandoned(folder)

    def _code_of(self, key: str) -> list[Path]:
        return [file for digest, file in self._files if isinstance(key, Key) and digest in key.code]

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.safetensors"


def _seal(artifact: Artifact) -> str:
    """A damaged version would pass the trial off as another plan's. Files without a device have no seal."""
    return hashlib.sha256(f"{artifact.version}/{artifact.device}".encode()).hexdigest()[:16]
