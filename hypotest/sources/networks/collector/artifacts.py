"""Weights, tables of statistics, images and scores in the store."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from hypotest.lab.digests import tensor_digest
from hypotest.runner.store import Store
from hypotest.sources.networks.collector.stored_code import StoredCode


class Artifact(NamedTuple):
    tensors: dict[str, torch.Tensor]
    digest: str
    version: str
    """The hash of the plan's version under which it was made."""
    device: str = ""
    """What it was made on, where the file says."""


class TensorStore(Store):
    """What the user's code had a part in is stored with that code's inputs, and counts only while those last.

    Args:
        folder: The study's store.
        code: The user's code, if the plan has any.
        libraries: The versions of the libraries that new work is done with.
    """

    suffix = ".safetensors"

    def __init__(
        self, folder: Path, code: StoredCode | None = None, libraries: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(folder)
        self._code = code
        self._libraries = json.dumps(libraries or {})
        self.libraries_used: set[str] = set()
        """As JSON, the versions of the libraries behind all artifacts that were read. Earlier formats give "null"."""

    def get(self, key: str | None) -> Artifact | None:
        """The artifact, on the CPU. A damaged or outdated file counts as none, and is made again. No key has none."""
        if key is None:
            return None
        try:
            with safe_open(self._path(key), framework="pt") as file:
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
                notes = file.metadata() or {}
            seal, libraries = notes.pop("seal", None), notes.pop("libraries", "null")
            entries, earlier_reads = (json.loads(notes.pop(name, "{}")) for name in ("inputs", "reads"))
            artifact = Artifact(tensors, **notes)
        except (OSError, SafetensorError, TypeError, RuntimeError, ValueError):
            return None
        sealed = seal == _seal(artifact) or (seal is None and not artifact.device)
        if not sealed or artifact.digest != tensor_digest(tensors):
            return None
        if self._code and not self._code.accepts(key, artifact.version, entries, earlier_reads):
            return None
        self.libraries_used.add(libraries)
        return artifact

    def put(
        self, key: str, tensors: Mapping[str, torch.Tensor], version: str, device: str = "", *, replace: bool = False
    ) -> Artifact:
        """Store the tensors, and return what the store then holds: if another run was first, its artifact."""
        return self._put(key, tensors, version, device, self._provenance(key, version), replace=replace)

    @contextmanager
    def replacing_behind(
        self, key: str, version: str, device: str
    ) -> Iterator[Callable[[Mapping[str, torch.Tensor]], None]]:
        """Gives a function that has tensors stored under `key` by another thread. They must not change afterwards.

        It first waits for the last ones, so the store lags by one at most. All are stored when the block ends.
        """
        pending: list[Future[Artifact]] = []

        def put(tensors: Mapping[str, torch.Tensor]) -> None:
            if pending:
                pending.pop().result()
            pending.append(
                thread.submit(self._put, key, tensors, version, device, self._provenance(key, version), replace=True)
            )

        with ThreadPoolExecutor(1) as thread:
            yield put
        for future in pending:
            future.result()

    def _provenance(self, key: str, version: str) -> dict[str, str]:
        entries = self._code.enter(key, version) if self._code else {}
        return {"libraries": self._libraries, "inputs": json.dumps(entries)}

    def _put(
        self,
        key: str,
        tensors: Mapping[str, torch.Tensor],
        version: str,
        device: str,
        provenance: dict[str, str],
        *,
        replace: bool,
    ) -> Artifact:
        host = {
            name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
        }
        artifact = Artifact(host, tensor_digest(host), version, device)
        notes = {"digest": artifact.digest, "version": version, "device": device, "seal": _seal(artifact)}
        content = save(host, notes | provenance)
        if not replace:
            self.write(key, content, replace=False)
            if stored := self.get(key):
                return stored
        self.write(key, content, replace=True)
        return artifact


def _seal(artifact: Artifact) -> str:
    """A damaged version would pass the trial off as another plan's. Files without a device have no seal."""
    return hashlib.sha256(f"{artifact.version}/{artifact.device}".encode()).hexdigest()[:16]
