"""The lock: an append-only, hash-chained log of a plan's versions and runs. docs/registration.md gives the format."""

import copy
import hashlib
import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from hypotest.files import decode, read_at_most, write_atomically
from hypotest.plan.formats import FORMAT, analysis_of
from hypotest.plan.schema import Plan, adapter
from hypotest.plan.stamped_seeds import awaits_stamp, with_first_seed
from hypotest.registration.code import CodeFile, Read, Scripts
from hypotest.registration.inventory import Inventory
from hypotest.registration.sealing import Seals
from hypotest.spec.conditions.anatomy import Part
from hypotest.spec.errors import InputError, RunError
from hypotest.spec.options import as_written
from hypotest.version import __version__

MOST_BYTES = 500_000_000
_RESTORE = "A lock is never edited by hand. Restore it from version control or a backup."


@dataclass(frozen=True, kw_only=True)
class Version:
    """The plan as it stood at one time, with the layer names that its sweeps and globs ran over.

    A draft is the plan as a pilot ran it, on the pilot's seeds. It locks nothing.
    """

    kind: Literal["register", "amend", "draft"]
    plan: Plan
    layers: dict[str, tuple[str, ...]]
    parts: dict[str, tuple[Part, ...]] = field(default_factory=dict)
    """Each model's modules, if the plan ablates any."""
    code: tuple[CodeFile, ...] = ()
    scripts: tuple[Scripts, ...] = ()
    table_absent: bool = False
    """The plan names an outside table, and neither that file nor an earlier version's existed yet."""
    other_tables: tuple[str, ...] = ()
    """Digests of the files with similar names that lay where that table was expected."""
    checkpoints: tuple[str, ...] | None = None
    """The models whose weights existed already. Format 1 does not say."""
    unchecked: bool = False
    """Data or checkpoints were missing, so the first run has to look the plan over."""
    reason: str = ""
    format: int = FORMAT
    time: str = ""
    hash: str = ""


@dataclass(frozen=True, kw_only=True)
class LaterReads:
    """Files that the code of the version whose hash is `version` was first seen to read after it was locked."""

    kind: Literal["reads"] = "reads"
    version: str
    code: tuple[CodeFile, ...]
    time: str = ""
    hash: str = ""


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One start of a model's command. Those with the same `recipe` were asked to do the same."""

    name: str
    recipe: str
    model: str
    seed: int
    failure: str = ""
    """How it ended, as in "exited with status 1", unless that was well."""


@dataclass(frozen=True, kw_only=True)
class Attempts:
    """The starts of commands that a run under `version` came to know of. They stay, whatever is deleted."""

    kind: Literal["attempts"] = "attempts"
    version: str
    attempts: tuple[Attempt, ...]
    time: str = ""
    hash: str = ""


@dataclass(frozen=True, kw_only=True)
class InputDigests:
    """Digests of what one model read from files."""

    data: str
    weights: dict[int, str] = field(default_factory=dict)
    others: dict[str, str] = field(default_factory=dict)
    """The digests of the other data sets that its conditions draw from, under the keys of `other_data`."""
    settings: str = ""
    """The digest of a transformers model's configuration."""
    columns: str = ""
    """The digest of all columns of a table of texts. `data` has only the examples and their labels."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """Trials were started, or read from a table, under the version whose hash is `version`."""

    kind: Literal["run", "pilot"]
    version: str
    inputs: dict[str, InputDigests] = field(default_factory=dict)
    table: Inventory | None = None
    found: tuple[tuple[str, str, str, int], ...] = ()
    """Trials (model, condition, measure, seed) that were already stored, though this lock knows no run of them."""
    table_predates: bool = False
    """The table was absent from its path when the plan was locked, but had been written by then."""
    follows_another: bool = False
    """Its folder held the trials of a run that this lock does not record."""
    commit: str | None = None
    """The git commit that already held the version."""
    time: str = ""
    hash: str = ""


@dataclass(frozen=True, kw_only=True)
class Stamp:
    """A timestamp authority's signed reply for the version whose hash is `version`, in hexadecimal."""

    kind: Literal["stamp"] = "stamp"
    version: str
    reply: str
    first_seed: int | None = None
    """What the signature gives, if this stamp draws the plan's seeds."""
    time: str = ""
    hash: str = ""


LockEntry = Version | Run | LaterReads | Attempts | Stamp
_NOTES: dict[str, type[LockEntry]] = {"reads": LaterReads, "attempts": Attempts, "stamp": Stamp}


class Lock:
    """The entries of one lock, checked against their hashes. A lock that does not exist yet has none."""

    def __init__(self, text: str, name: object) -> None:
        self.text = ""
        self.entries: list[LockEntry] = []
        self.is_anonymous = False
        """Whether it came without the texts that it seals. Each then reads as `withheld-` and a few digits."""
        self._name = name
        self._seals, self._has_salt = Seals(secrets.token_hex(16)), False
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                self._take(line.strip(), number)

    @classmethod
    def read(cls, path: Path) -> "Lock":
        try:
            return cls(decode(read_at_most(path, MOST_BYTES, "a lock", _RESTORE)), path)
        except FileNotFoundError:
            return cls("", path)
        except OSError as error:
            raise InputError(
                f"the lock cannot be read: {error.strerror}.", "Check its permissions.", file=path
            ) from None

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
        return [entry for entry in self.entries if isinstance(entry, Run)]

    @property
    def attempts(self) -> list[Attempt]:
        """Each as it was last known. Those of pilots are left out."""
        noted = (entry for entry in self.entries if isinstance(entry, Attempts))
        found = (attempt for entry in noted if self.version_of(entry).kind != "draft" for attempt in entry.attempts)
        return list({attempt.name: attempt for attempt in found}.values())

    @property
    def stamps(self) -> list[Stamp]:
        return [entry for entry in self.entries if isinstance(entry, Stamp)]

    @property
    def first_seed(self) -> int | None:
        """The first of the seeds that a timestamp gave, if one did."""
        return next((stamp.first_seed for stamp in self.stamps if stamp.first_seed is not None), None)

    def reads(self, version: Version) -> list[Read]:
        """The files that the version's functions were seen to read, then or later."""
        later = (entry for entry in self.entries if isinstance(entry, LaterReads) and entry.version == version.hash)
        files = *version.code, *(file for entry in later for file in entry.code)
        return sorted({read for file in files for read in file.reads if read.digest})

    def precedes_runs(self, stamp: Stamp) -> bool:
        """Whether the lock has it before all runs but pilots."""
        return all(entry.kind != "run" for entry in self.entries[: self.entries.index(stamp)])

    def hashed(self, version: Version) -> bytes:
        """The bytes whose SHA-256 is the version's hash."""
        lines = (json.loads(line) for line in self.text.split("\n") if line)
        return next(_compact(line["entry"]).encode() for line in lines if line["hash"] == version.hash)

    def run(self, hash: str) -> Run | None:
        return next((run for run in self.runs if run.hash == hash), None)

    def version_of(self, run: Run | LaterReads | Attempts | Stamp) -> Version:
        return next(entry for entry in self.entries if isinstance(entry, Version) and entry.hash == run.version)

    def number_of(self, entry: Run | Stamp) -> int:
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
            values = self._seals.open(values) | {"hash": parts["hash"]}
            kind = _NOTES.get(values["kind"], Run if "version" in values else Version)
            if kind is Version:
                values["plan"]["analysis"] = analysis_of(values["plan"]["analysis"], values["format"])
            entry = adapter(kind).validate_python(values)
            if not isinstance(entry, Version):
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
