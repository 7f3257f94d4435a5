"""The records of a study's runs, kept in its store.

The lock holds the inputs that a reader needs to see. The journal holds all of them, however many, and says which run
had which. Nothing in it is ever changed: an amendment that keeps runs adds entries that replace earlier ones.
"""

import hashlib
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hypotest.files import keep_out_of_git, write_atomically
from hypotest.registration.inputs import InputKey

Record = dict[InputKey, str]
"""The inputs of one run, each with its digest."""


class RecordFolder:
    """Records in files that are named by their content, so that runs with the same inputs share one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._records: dict[str, Record] = {}

    def put(self, record: Record) -> str:
        content = json.dumps(sorted(record.items())).encode()
        identifier = _identifier(content)
        self._records[identifier] = record
        path = self._folder / f"{identifier}.json"
        if not (path.exists() and path.read_bytes() == content):
            write_atomically(path, content)
        return identifier

    def get(self, identifier: str) -> Record | None:
        """Return the record, or None if its file is missing or damaged."""
        if identifier not in self._records:
            with suppress(OSError):
                content = (self._folder / f"{identifier}.json").read_bytes()
                if _identifier(content) == identifier:
                    pairs = json.loads(content)
                    self._records[identifier] = {InputKey(*key): sys.intern(digest) for key, digest in pairs}
        return self._records.get(identifier)


class JournalEntry(NamedTuple):
    """Says that some runs of one revision had the inputs in one record."""

    version: str
    """The hash of the plan's version under which the entry was made."""
    revision: str
    record: str
    has_results: bool = True
    """It is False for runs that failed by themselves."""
    replaces: str = ""
    """The identifier of the earlier entry of the same runs, if an amendment carried them over."""

    @property
    def identifier(self) -> str:
        return _identifier(json.dumps(self).encode())


class Journal:
    """The entries of one store.

    Args:
        store: The study's store.
        versions: The hashes of the lock's versions and drafts, in order. Revisions mean nothing outside their lock.
    """

    def __init__(self, store: Path, versions: Sequence[str]) -> None:
        self._store, self.versions = store, list(versions)
        self._folder = store / "inputs" / "journal"
        self.records = RecordFolder(store / "inputs" / "records")
        self._entries: dict[str, JournalEntry] = {}
        self.refresh()

    def refresh(self) -> None:
        """Take in the entries that other processes have added."""
        for file in self._folder.glob("*.json"):
            if file.stem not in self._entries:
                with suppress(OSError, ValueError, TypeError):
                    entry = JournalEntry(*json.loads(file.read_bytes()))
                    self._entries[entry.identifier] = entry

    def add(self, entry: JournalEntry) -> str:
        """Add an entry, and return its identifier."""
        if not (path := self._folder / f"{entry.identifier}.json").exists():
            keep_out_of_git(self._store)
            write_atomically(path, json.dumps(entry).encode())
        self._entries[entry.identifier] = entry
        return entry.identifier

    def get(self, identifier: str) -> JournalEntry | None:
        if identifier not in self._entries:
            self.refresh()
        return self._entries.get(identifier)

    def latest(self, entry: JournalEntry) -> JournalEntry:
        """Return the entry that now stands for the same runs."""
        replacements = self._replacements()
        while entry.identifier in replacements:
            entry = replacements[entry.identifier]
        return entry

    def current(self, revision: str) -> list[JournalEntry]:
        """Return this lock's entries of a revision that no later one replaces."""
        replaced = self._replacements()
        entries = (entry for identifier, entry in self._entries.items() if identifier not in replaced)
        return [entry for entry in entries if entry.revision == revision and entry.version in self.versions]

    def all_records(self) -> list[Record]:
        identifiers = {entry.record for entry in self._entries.values()}
        return [record for record in map(self.records.get, identifiers) if record]

    def _replacements(self) -> dict[str, JournalEntry]:
        replacing = [entry for entry in self._entries.values() if entry.replaces and entry.version in self.versions]
        return {entry.replaces: entry for entry in sorted(replacing, key=lambda e: self.versions.index(e.version))}


def _identifier(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
