"""The journal, which keeps the input records of a study's runs in its store.

The lock lists only a summary of the inputs. The journal holds all of them, however many there are, and says which run
used which. Nothing in it is ever modified. If an amendment changes an input but keeps the finished runs
(`--keep-runs`), it adds a new entry for those runs, which names the entry that it replaces.
"""

import hashlib
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hypotest.files import write_atomically, write_gitignore
from hypotest.registration.inputs import InputKey

InputRecord = dict[InputKey, str]
"""The inputs of one run, each with its hash."""


class RecordFolder:
    """A folder of records, each named by the hash of its content, so that runs with equal inputs share a file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._records: dict[str, InputRecord] = {}

    def put(self, record: InputRecord) -> str:
        """Save a record, and return its identifier."""
        content = json.dumps(sorted(record.items())).encode()
        identifier = _hash_content(content)
        self._records[identifier] = record
        path = self._folder / f"{identifier}.json"
        if not (path.exists() and path.read_bytes() == content):
            write_atomically(path, content)
        return identifier

    def get(self, identifier: str) -> InputRecord | None:
        """Return the record, or None if its file is missing or damaged."""
        if identifier not in self._records:
            with suppress(OSError):
                content = (self._folder / f"{identifier}.json").read_bytes()
                if _hash_content(content) == identifier:
                    pairs = json.loads(content)
                    self._records[identifier] = {InputKey(*key): sys.intern(digest) for key, digest in pairs}
        return self._records.get(identifier)


class JournalEntry(NamedTuple):
    """An entry saying that one or more runs of a command or Python file used the inputs in one input record."""

    version_hash: str
    """The hash of the plan's version under which the entry was made."""
    revision: str
    """The name of one state of the inputs of a command or Python file (see `LockedInput`)."""
    record_id: str
    """The identifier of the record in the journal's `RecordFolder`."""
    may_have_shown_results: bool = True
    """Whether the author may have seen results.

    It is False only if the runs crashed or wrote nothing. Someone who interrupts a run may have seen its output first.
    """
    replaces: str = ""
    """If an amendment kept these runs, the identifier of the entry that described them before the amendment."""

    @property
    def identifier(self) -> str:
        return _hash_content(json.dumps(self).encode())


class Journal:
    """The journal entries in one store.

    Args:
        store: The store's folder.
        version_hashes: The hashes of the lock's versions and drafts, in order. The store may also hold entries that
            were made under another lock. They are ignored, because revision "1" of one lock need not have the same
            inputs as revision "1" of another.
    """

    def __init__(self, store: Path, version_hashes: Sequence[str]) -> None:
        self._store = store
        self.version_hashes = list(version_hashes)
        self._folder = store / "inputs" / "journal"
        self.records = RecordFolder(store / "inputs" / "records")
        self._entries: dict[str, JournalEntry] = {}
        self.refresh()

    def refresh(self) -> None:
        """Load the entries that other processes have added."""
        for file in self._folder.glob("*.json"):
            if file.stem not in self._entries:
                with suppress(OSError, ValueError, TypeError):
                    entry = JournalEntry(*json.loads(file.read_bytes()))
                    self._entries[entry.identifier] = entry

    def add(self, entry: JournalEntry) -> str:
        """Add an entry, and return its identifier."""
        path = self._folder / f"{entry.identifier}.json"
        if not path.exists():
            write_gitignore(self._store)
            write_atomically(path, json.dumps(entry).encode())
        self._entries[entry.identifier] = entry
        return entry.identifier

    def get(self, identifier: str) -> JournalEntry | None:
        if identifier not in self._entries:
            self.refresh()
        return self._entries.get(identifier)

    def latest_replacement(self, entry: JournalEntry) -> JournalEntry:
        """Follow the chain of replacements from an entry, and return the last entry in it."""
        replacements = self._replacements()
        while entry.identifier in replacements:
            entry = replacements[entry.identifier]
        return entry

    def current_entries(self, revision: str) -> list[JournalEntry]:
        """Return this lock's entries for a revision, except those that have been replaced."""
        replaced = self._replacements()
        entries = (entry for identifier, entry in self._entries.items() if identifier not in replaced)
        return [entry for entry in entries if entry.revision == revision and entry.version_hash in self.version_hashes]

    def all_records(self) -> list[InputRecord]:
        identifiers = {entry.record_id for entry in self._entries.values()}
        return [record for record in map(self.records.get, identifiers) if record]

    def _replacements(self) -> dict[str, JournalEntry]:
        """Map the identifier of each replaced entry to its replacement. The latest version's replacement wins."""
        replacing = [
            entry for entry in self._entries.values() if entry.replaces and entry.version_hash in self.version_hashes
        ]
        replacing.sort(key=lambda entry: self.version_hashes.index(entry.version_hash))
        return {entry.replaces: entry for entry in replacing}


def _hash_content(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
