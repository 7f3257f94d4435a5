"""Weights, tables of statistics, images and scores in the store."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from hypotest.lab.digests import tensor_digest
from hypotest.registration.code import CodeFile
from hypotest.runner.store import Key, Store
from hypotest.sources.networks.collector.cache import Cache


class Artifact(NamedTuple):
    tensors: dict[str, torch.Tensor]
    digest: str
    version: str
    """The hash of the plan's version under which it was made."""
    device: str = ""
    """What it was made on, where the file says."""


class TensorStore(Store):
    """What the user's code had a part in is stored with the files that the code read, and lasts while those do."""

    suffix = ".safetensors"

    def __init__(self, folder: Path, cache: Cache | None = None, code: Iterable[CodeFile] = ()) -> None:
        super().__init__(folder)
        self._reads = cache.reads if cache else None
        self._files = [(file.digest, cache.file_of(file.path)) for file in code] if cache else []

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
            is_whole = isinstance(record, dict) and all(digest in record for digest, _ in files)
            return artifact if is_whole and all(self._reads.hold(record[d], [file]) for d, file in files) else None
        return artifact

    def put(
        self, key: str, tensors: Mapping[str, torch.Tensor], version: str, device: str = "", *, replace: bool = False
    ) -> Artifact:
        """Store the tensors, and return what the store then holds: if another run was first, its artifact."""
        return self._put(key, tensors, version, device, self._notes_on_reads(key), replace=replace)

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
                thread.submit(self._put, key, tensors, version, device, self._notes_on_reads(key), replace=True)
            )

        with ThreadPoolExecutor(1) as thread:
            yield put
        for future in pending:
            future.result()

    def _notes_on_reads(self, key: str) -> dict[str, str]:
        if not (self._reads and (files := self._code_of(key))):
            return {}
        return {"reads": json.dumps({own: {p: d for p, d in self._reads.of(file).items() if d} for own, file in files})}

    def _put(
        self,
        key: str,
        tensors: Mapping[str, torch.Tensor],
        version: str,
        device: str,
        reads: dict[str, str],
        *,
        replace: bool,
    ) -> Artifact:
        host = {
            name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
        }
        artifact = Artifact(host, tensor_digest(host), version, device)
        notes = {"digest": artifact.digest, "version": version, "device": device, "seal": _seal(artifact)} | reads
        content = save(host, notes)
        if not replace:
            self.write(key, content, replace=False)
            if stored := self.get(key):
                return stored
        self.write(key, content, replace=True)
        return artifact

    def _code_of(self, key: str) -> list[tuple[str, Path]]:
        return [(digest, file) for digest, file in self._files if isinstance(key, Key) and digest in key.code]


def _seal(artifact: Artifact) -> str:
    """A damaged version would pass the trial off as another plan's. Files without a device have no seal."""
    return hashlib.sha256(f"{artifact.version}/{artifact.device}".encode()).hexdigest()[:16]
