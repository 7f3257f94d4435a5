"""The lock: an append-only, hash-chained log of a plan's versions and runs. docs/registration.md gives the format."""

import copy
import hashlib
import json
import secrets
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from hypotest.files import decode, read_at_most, write_atomically
from hypotest.plan.formats import FORMAT, analysis_of, converted
from hypotest.plan.schema import adapter
from hypotest.plan.stamped_seeds import awaits_stamp, with_first_seed
from hypotest.registration.credentials import PLACEHOLDER, redacted
from hypotest.registration.entries import (
    ENTRY_CLASSES,
    Attempt,
    Attempts,
    Event,
    Failure,
    LockEntry,
    Observation,
    Run,
    Stamp,
    Version,
)
from hypotest.registration.inputs import DROPPED, Input, InputKey
from hypotest.registration.migration import Migration
from hypotest.registration.sealing import Seals
from hypotest.spec.errors import InputError, RunError
from hypotest.spec.options import as_written
from hypotest.version import __version__

E = TypeVar("E", bound=LockEntry)

MOST_BYTES = 500_000_000
_RESTORE = "A lock is never edited by hand. Restore it from version control or a backup."


class Lock:
    """The entries of one lock, checked against their hashes. A lock that does not exist yet has none."""

    def __init__(self, text: str, name: object, salt: str | None = None) -> None:
        """`salt` is for a lock that has none yet. By default it is drawn at random."""
        self.text = ""
        self.entries: list[LockEntry] = []
        self.is_anonymous = False
        """Whether it came without the texts that it seals. Each then reads as `withheld-` and a few digits."""
        self.is_redacted = False
        """Whether credentials were cut out of the texts that it seals, which then cannot be checked."""
        self.migration = Migration()
        self._name = name
        self._seals, self._has_salt = Seals(salt or secrets.token_hex(16)), False
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                self._take(line.strip(), number)

    @classmethod
    def read(cls, path: Path, salt: str | None = None) -> "Lock":
        try:
            return cls(decode(read_at_most(path, MOST_BYTES, "a lock", _RESTORE)), path, salt)
        except FileNotFoundError:
            return cls("", path, salt)
        except OSError as error:
            raise InputError(
                f"the lock cannot be read: {error.strerror}.", "Check its permissions.", file=path
            ) from None

    @property
    def salt(self) -> str:
        return self._seals.salt

    def all(self, entry_class: type[E]) -> list[E]:
        return [entry for entry in self.entries if isinstance(entry, entry_class)]

    @property
    def versions(self) -> list[Version]:
        """The registration, then each amendment."""
        return [entry for entry in self.entries if isinstance(entry, Version) and entry.kind != "draft"]

    @property
    def format(self) -> int:
        """The format under which the plan was registered, whose defaults it keeps through all amendments."""
        return next((version.format for version in self.versions), FORMAT)

    @property
    def drafts(self) -> list[Version]:
        return [entry for entry in self.entries if isinstance(entry, Version) and entry.kind == "draft"]

    @property
    def runs(self) -> list[Run]:
        """Pilots too."""
        return self.all(Run)

    @property
    def seen_runs(self) -> list[Run]:
        """The runs and pilots whose results the author could have seen: all but those that failed by themselves."""
        failed = {failure.run for failure in self.all(Failure)}
        return [run for run in self.runs if run.hash not in failed]

    @property
    def has_results(self) -> bool:
        """Whether the author could have seen any result of the study itself."""
        return any(run.kind == "run" for run in self.seen_runs)

    @property
    def attempts(self) -> list[Attempt]:
        """Each as it was last known. Those of pilots are left out."""
        noted = (entry for entry in self.entries if isinstance(entry, Attempts))
        found = (attempt for entry in noted if self.version_of(entry).kind != "draft" for attempt in entry.attempts)
        return list({attempt.name: attempt for attempt in found}.values())

    @property
    def stamps(self) -> list[Stamp]:
        return self.all(Stamp)

    @property
    def first_seed(self) -> int | None:
        """The first of the seeds that a timestamp gave, if one did."""
        return next((stamp.first_seed for stamp in self.stamps if stamp.first_seed is not None), None)

    def inputs_of(self, revisions: Iterable[str]) -> dict[InputKey, Input]:
        """Return the inputs of these revisions, each as the latest entry has it."""
        wanted = set(revisions)
        latest: dict[tuple[str, InputKey], Input] = {}
        for entry in self.entries:
            if not isinstance(entry, Version | Observation):
                continue
            for item in entry.inputs:
                latest.update({(revision, item.key): item for revision in wanted.intersection(item.revisions)})
        return {item.key: item for item in latest.values() if item.digest != DROPPED}

    def precedes_runs(self, entry: LockEntry) -> bool:
        """Whether the lock has this entry before every result of the study. Pilots do not count."""
        position = self.entries.index(entry)
        return all(run.kind != "run" or self.entries.index(run) > position for run in self.seen_runs)

    def hashed(self, version: Version) -> bytes:
        """The bytes whose SHA-256 is the version's hash."""
        lines = (json.loads(line) for line in self.text.split("\n") if line)
        return next(_compact(line["entry"]).encode() for line in lines if line["hash"] == version.hash)

    def run(self, hash: str) -> Run | None:
        return next((run for run in self.runs if run.hash == hash), None)

    def version_of(self, run: Event) -> Version:
        return next(entry for entry in self.entries if isinstance(entry, Version) and entry.hash == run.version)

    def number_of(self, entry: Event) -> int:
        """The number of the version that a run or a stamp is of, from 1. A pilot's draft has none."""
        return self.versions.index(self.version_of(entry)) + 1

    def judged_version(self, run: Run) -> Version:
        """The version by which a run's trials are judged: the latest, or for a pilot its own draft."""
        return self.version_of(run) if run.kind == "pilot" else self.versions[-1]

    def is_kin(self, other: "Lock") -> bool:
        """Whether both began as one lock."""
        return bool(self.entries and other.entries and self.entries[0].hash == other.entries[0].hash)

    @property
    def private_texts(self) -> list[str]:
        return list(self._seals.texts.values())

    def anonymous(self) -> "Lock":
        """The same chain, without its salt and the texts that it seals."""
        lines = (json.loads(line) for line in self.text.split("\n") if line)
        return Lock("\n".join(_compact({key: line[key] for key in ("hash", "entry")}) for line in lines), self._name)

    def without(self, credentials: list[str]) -> "Lock":
        """The same chain, with a placeholder for each of these credentials in the texts that it seals."""
        lines = [json.loads(line) for line in self.text.split("\n") if line]
        for private in (line["private"] for line in lines if "private" in line):
            for seal, text in list(private["values"].items()):
                if (shown := redacted(text, credentials)) != text:
                    del private["values"][seal]
                    private.setdefault("redacted", {})[seal] = shown
        return Lock("\n".join(map(_compact, lines)), self._name)

    def supposing(self, version: Version) -> "Lock":
        """The lock as it would be with one more version. It cannot be saved."""
        supposed = copy.copy(self)
        supposed.entries, supposed.text = [*self.entries, version], "unsaved"
        return supposed

    def append(
        self, entry: LockEntry, path: Path, private: str = "(?!)", stamp: Callable[["Lock"], Stamp] | None = None
    ) -> None:
        """Add an entry, and save the lock. In its prose, the pattern `private` is sealed too.

        `stamp` is given the lock with that entry. Either both entries are saved, or neither is.
        """
        if Lock.read(path).text != self.text:
            raise RunError(f"{path} was changed by another process just now. Run the command again.")
        lines = [self._line(entry, private)]
        longer = Lock(f"{self.text}{lines[0]}", path)  # never save a lock that would not be read back
        if stamp:
            lines.append(longer._line(stamp(longer), private))
            longer._take(lines[1], len(longer.entries) + 1)
        write_atomically(path, longer.text.encode())
        for line in lines:
            self._take(line, len(self.entries) + 1)

    def _line(self, entry: LockEntry, private: str) -> str:
        values = as_written(entry) | {"time": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")}
        del values["hash"]
        values, texts = self._seals.close(values, private)
        values = {"format": FORMAT, "previous": self._last_hash(), "hypotest": __version__} | values
        line = {"hash": _hash(values), "entry": values, "private": {"salt": self._seals.salt, "values": texts}}
        return _compact(line)

    def _last_hash(self) -> str | None:
        return self.entries[-1].hash if self.entries else None

    def _take(self, line: str, number: int) -> None:
        def broken(problem: str, remedy: str = _RESTORE) -> InputError:
            return InputError(problem, remedy, file=self._name, line=number)

        try:
            parts = json.loads(line)
            values, private = parts["entry"], parts.get("private", {})
            if parts["hash"] != _hash(values):
                raise broken("this entry of the lock does not match its hash: it was changed after it was written.")
            if values["previous"] != self._last_hash():
                raise broken("the lock's chain breaks here: an earlier entry was changed, moved or removed.")
            if values["format"] not in range(1, FORMAT + 1):
                raise broken(f"this lock has format {values['format']}.", "Install the later release that wrote it.")
            self.is_anonymous |= "private" not in parts
            if self._has_salt and private.get("salt", self._seals.salt) != self._seals.salt:
                raise broken("this entry has another salt than those before it.")
            self._has_salt |= "salt" in private
            self._seals.salt = private.get("salt", self._seals.salt)
            for seal, text in private.get("values", {}).items():
                if not self._seals.fits(seal, text):
                    raise broken(f'"{text}" is not what this entry of the lock sealed.')
                self._seals.texts[seal] = text
            for seal, text in private.get("redacted", {}).items():
                if PLACEHOLDER not in text:
                    raise broken(f'"{text}" is not what this entry of the lock sealed.')
                self._seals.texts[seal], self.is_redacted = text, True
            values = self.migration.upgrade(self._seals.open(values) | {"hash": parts["hash"]})
            kind = ENTRY_CLASSES[values["kind"]]
            if kind is Version:
                values["plan"]["analysis"] = analysis_of(values["plan"]["analysis"], values["format"])
            entry = adapter(kind).validate_python(values)
            if isinstance(entry, Version):
                entry = replace(entry, plan=converted(entry.plan, entry.format))
            else:
                self.version_of(entry)
            if isinstance(entry, Stamp) and not self._draw(entry):
                raise broken("this timestamp does not fit the version that it names.")
        except ValidationError:
            raise broken(
                "this entry uses options that are unknown here.", "Install the release that wrote it."
            ) from None
        except (ValueError, TypeError, KeyError, AttributeError, StopIteration, RecursionError):
            raise broken("this line is not an entry of a hypotest lock.") from None
        assert isinstance(entry, LockEntry)
        self.entries.append(entry)
        self.text += f"{line}\n"

    def _draw(self, stamp: Stamp) -> bool:
        """Put a stamp's seeds into its version. Only the latest version is stamped, and seeds are drawn once."""
        version = self.version_of(stamp)
        draws = self.first_seed is None and awaits_stamp(version.plan)
        if [version] != self.versions[-1:] or draws != (stamp.first_seed is not None):
            return False
        plan = with_first_seed(version.plan, stamp.first_seed)
        self.entries[self.entries.index(version)] = replace(version, plan=plan)
        return True


def _compact(values: Any) -> str:
    return json.dumps(values, separators=(",", ":"), allow_nan=False)


def _hash(values: Any) -> str:
    return hashlib.sha256(_compact(values).encode()).hexdigest()
