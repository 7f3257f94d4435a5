"""Store weights, normalisation statistics, images and scores as safetensors files."""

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

from hypotest.lab.hashing import hash_tensors
from hypotest.runner.store import Store
from hypotest.sources.networks.collector.provenance import CodeProvenance

_CHECKSUM_KEY = "seal"
"""The key under which a file's metadata holds its `_metadata_checksum`."""


class Artifact(NamedTuple):
    """A set of tensors in the store.

    Attributes:
        tensors: The tensors, on the CPU.
        digest: The hash of the tensors.
        version: The hash of the plan's version under which they were computed.
        device: The device on which they were computed, or "" if the file does not say.
    """

    tensors: dict[str, torch.Tensor]
    digest: str
    version: str
    device: str = ""


class TensorStore(Store):
    """A store of tensors that detects damaged and outdated files.

    If the user's code took part in computing an artifact, the artifact is stored with a reference to the files and
    other inputs that this code read. It is valid only while those inputs are unchanged.

    Args:
        folder: The folder of the study's store.
        provenance: Records and checks the inputs of the user's code. It is None if there is no such code.
        libraries: The versions of the libraries with which new artifacts are computed.
    """

    suffix = ".safetensors"

    def __init__(
        self, folder: Path, provenance: CodeProvenance | None = None, libraries: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(folder)
        self._provenance = provenance
        self._libraries = json.dumps(libraries or {})
        self.library_versions_as_json: set[str] = set()
        """Which library versions computed the artifacts that `get` has returned so far.

        Each item is a JSON object that maps libraries to versions. The item "null" stands for files of earlier formats,
        which record no versions.
        """

    def get(self, key: str | None) -> Artifact | None:
        """Return the artifact under `key`, or None if the key is None or the file is missing, damaged or outdated."""
        if key is None:
            return None
        try:
            with safe_open(self._path(key), framework="pt") as file:
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
                metadata = file.metadata() or {}
            checksum = metadata.pop(_CHECKSUM_KEY, None)
            libraries = metadata.pop("libraries", "null")
            # These refer to the journal's records of the files and other inputs that the user's code read.
            journal_entries = json.loads(metadata.pop("inputs", "{}"))
            # Older releases (file format 2) stored the hashes of those files here, instead of journal entries.
            legacy_file_hashes = json.loads(metadata.pop("reads", "{}"))
            artifact = Artifact(tensors, **metadata)
        except (OSError, SafetensorError, TypeError, RuntimeError, ValueError):
            return None
        # The oldest files record neither a device nor a checksum.
        is_intact = checksum == _metadata_checksum(artifact) or (checksum is None and not artifact.device)
        if not is_intact or artifact.digest != hash_tensors(tensors):
            return None
        if self._provenance and not self._provenance.is_reusable(
            key, artifact.version, journal_entries, legacy_file_hashes
        ):
            return None
        self.library_versions_as_json.add(libraries)
        return artifact

    def put(
        self, key: str, tensors: Mapping[str, torch.Tensor], version: str, device: str = "", *, replace: bool = False
    ) -> Artifact:
        """Store the tensors and return the stored artifact.

        `version` is the hash of the plan's version under which the tensors were computed.

        Unless `replace` is set, a valid artifact that another process stored first is kept and returned instead.
        """
        return self._put(key, tensors, version, device, self._provenance_metadata(key, version), replace=replace)

    @contextmanager
    def background_writer(
        self, key: str, version: str, device: str
    ) -> Iterator[Callable[[Mapping[str, torch.Tensor]], None]]:
        """Yield a function that overwrites the artifact under `key` from a background thread.

        The tensors must not be modified after they are passed. Each call first waits for the previous write, so the
        store is at most one write behind. All writes are complete when the block ends.
        """
        pending: list[Future[Artifact]] = []

        def submit(tensors: Mapping[str, torch.Tensor]) -> None:
            if pending:
                pending.pop().result()
            pending.append(
                executor.submit(
                    self._put, key, tensors, version, device, self._provenance_metadata(key, version), replace=True
                )
            )

        with ThreadPoolExecutor(1) as executor:
            yield submit
        for future in pending:
            future.result()

    def _provenance_metadata(self, key: str, version: str) -> dict[str, str]:
        """Return the metadata of a new artifact that says which libraries and inputs of the user's code were used."""
        journal_entries = self._provenance.record_artifact(key, version) if self._provenance else {}
        return {"libraries": self._libraries, "inputs": json.dumps(journal_entries)}

    def _put(
        self,
        key: str,
        tensors: Mapping[str, torch.Tensor],
        version: str,
        device: str,
        provenance_metadata: dict[str, str],
        *,
        replace: bool,
    ) -> Artifact:
        cpu_tensors = {
            name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
        }
        artifact = Artifact(cpu_tensors, hash_tensors(cpu_tensors), version, device)
        metadata = {
            "digest": artifact.digest,
            "version": version,
            "device": device,
            _CHECKSUM_KEY: _metadata_checksum(artifact),
        }
        content = save(cpu_tensors, metadata | provenance_metadata)
        if not replace:
            self.write(key, content, replace=False)
            stored = self.get(key)
            if stored:
                return stored
        self.write(key, content, replace=True)
        return artifact


def _metadata_checksum(artifact: Artifact) -> str:
    """Return a checksum of the artifact's plan version and device, which the hash of its tensors does not cover.

    Without it, a damaged file could make a trial appear to have run under another version of the plan.
    """
    return hashlib.sha256(f"{artifact.version}/{artifact.device}".encode()).hexdigest()[:16]
