"""Read, verify and append to a plan's lock file.

A lock is an append-only log of a plan's versions and runs, with one JSON object per line. Each entry includes the hash
of the previous entry, so editing, reordering or removing an earlier entry breaks the chain. Private texts such as paths
appear in the chain only as salted hashes. The texts themselves are stored beside each entry, outside the chain, so that
an anonymous copy can omit them and still be verified. docs/reference/file-formats.md gives the format.

Each line has the keys "hash", "entry" and "private". A *token* is the salted hash that stands for a private text in the
entry. "private" holds the "salt", and under "values" the text of each token. A text from which a credential was cut is
under "redacted" instead.
"""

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

from hypotest.files import decode_text, read_limited, write_atomically
from hypotest.plan.formats import fill_analysis_defaults, upgrade_plan
from hypotest.plan.schema import get_type_adapter
from hypotest.plan.timestamp_seeds import has_placeholder_seeds, with_first_seed
from hypotest.registration.anonymization import PrivateTexts
from hypotest.registration.credentials import CREDENTIAL_PLACEHOLDER, redact_secrets
from hypotest.registration.entries import (
    ENTRY_CLASSES,
    AttemptsEntry,
    EventEntry,
    FailureEntry,
    LockEntry,
    ObservedInputsEntry,
    PlanVersion,
    RecordedAttempt,
    RunEntry,
    TimestampEntry,
)
from hypotest.registration.inputs import DROPPED, InputKey, LockedInput
from hypotest.registration.migration import LockMigration
from hypotest.spec.errors import InputError, RunError
from hypotest.spec.format_history import CURRENT_FORMAT, KNOWN_FORMATS
from hypotest.spec.options import to_plan_dict
from hypotest.version import __version__

EntryT = TypeVar("EntryT", bound=LockEntry)

MAX_LOCK_BYTES = 500_000_000
_MATCHES_NOTHING = "(?!)"
_RESTORE_REMEDY = "A lock file must not be edited by hand. Restore it from version control or a backup."


class Lock:
    """The entries of one lock file, verified against their hashes.

    A lock whose file does not exist yet has no entries.

    Args:
        text: The contents of the file.
        name: The file name to show in error messages.
        salt: The salt to use if the lock has none yet. By default it is drawn at random.

    Attributes:
        text: The lines that have been loaded.
        entries: The entries, oldest first.
        is_anonymous: Whether the private texts are missing. A stand-in such as `withheld-3fa9c21b`, which ends in the
            start of the text's hash, then takes the place of each.
        is_redacted: Whether credentials were cut out of the private texts. Those texts no longer match their hashes, so
            they cannot be verified.
        migration: The converter of entries in older formats.

    Raises:
        InputError: If a line is malformed, or the hash chain is broken.
    """

    def __init__(self, text: str, name: object, salt: str | None = None) -> None:
        self.text = ""
        self.entries: list[LockEntry] = []
        self.is_anonymous = False
        self.is_redacted = False
        self.migration = LockMigration()
        self._name = name
        self._private_texts = PrivateTexts(salt or secrets.token_hex(16))
        self._salt_was_read_from_file = False
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                self._load_line(line.strip(), number)

    @classmethod
    def read(cls, path: Path, salt: str | None = None) -> "Lock":
        """Read and verify a lock file. A missing file gives an empty lock."""
        try:
            content = read_limited(path, MAX_LOCK_BYTES, expected_content="a lock", remedy=_RESTORE_REMEDY)
            return cls(decode_text(content), name=path, salt=salt)
        except FileNotFoundError:
            return cls("", path, salt)
        except OSError as error:
            raise InputError(
                f"the lock cannot be read: {error.strerror}.",
                "Check the file's permissions.",
                code="file_unreadable",
                file=path,
            ) from None

    @property
    def salt(self) -> str:
        return self._private_texts.salt

    def entries_of_type(self, entry_class: type[EntryT]) -> list[EntryT]:
        return [entry for entry in self.entries if isinstance(entry, entry_class)]

    @property
    def versions(self) -> list[PlanVersion]:
        """The original registration, followed by each amendment."""
        return [entry for entry in self.entries if isinstance(entry, PlanVersion) and entry.kind != "draft"]

    @property
    def latest_version(self) -> PlanVersion | None:
        """The latest registration or amendment, or None if the plan is not locked yet."""
        return next(reversed(self.versions), None)

    @property
    def format(self) -> int:
        """The format in which the plan was registered. The plan keeps that format's defaults through amendments."""
        return next((version.format for version in self.versions), CURRENT_FORMAT)

    @property
    def drafts(self) -> list[PlanVersion]:
        """The versions that pilots ran."""
        return [entry for entry in self.entries if isinstance(entry, PlanVersion) and entry.kind == "draft"]

    @property
    def runs(self) -> list[RunEntry]:
        """The entry of each call of `hypotest run`. Its `kind` is "pilot" for a pilot, and otherwise "run"."""
        return self.entries_of_type(RunEntry)

    @property
    def runs_with_results(self) -> list[RunEntry]:
        """The runs and pilots whose results the author could have seen.

        The only runs left out are those in which the user's code failed before it gave any result.
        """
        failed = {failure.run for failure in self.entries_of_type(FailureEntry)}
        return [run for run in self.runs if run.hash not in failed]

    @property
    def has_results(self) -> bool:
        """Whether the author could have seen any result of the study. Pilots do not count."""
        return any(run.kind == "run" for run in self.runs_with_results)

    @property
    def attempts(self) -> list[RecordedAttempt]:
        """The latest record of each attempt to run a command. The attempts of pilots are left out."""
        latest = {}
        for entry in self.entries_of_type(AttemptsEntry):
            if self.version_of(entry).kind != "draft":
                for attempt in entry.attempts:  # An attempt's `name` is its random identifier.
                    latest[attempt.name] = attempt
        return list(latest.values())

    @property
    def timestamps(self) -> list[TimestampEntry]:
        return self.entries_of_type(TimestampEntry)

    @property
    def first_seed(self) -> int | None:
        """The first of the seeds that were derived from a timestamp, or None if no timestamp gave seeds."""
        return next((stamp.first_seed for stamp in self.timestamps if stamp.first_seed is not None), None)

    def inputs_of(self, revisions: Iterable[str]) -> dict[InputKey, LockedInput]:
        """Return the inputs of these revisions, each with its most recently recorded hash."""
        requested = set(revisions)
        latest: dict[tuple[str, InputKey], LockedInput] = {}
        for entry in self.entries:
            if not isinstance(entry, PlanVersion | ObservedInputsEntry):
                continue
            for locked_input in entry.inputs:
                matching_revisions = requested.intersection(locked_input.revisions)
                latest.update({(revision, locked_input.key): locked_input for revision in matching_revisions})
        # The hash `DROPPED` marks something that has since stopped being an input.
        return {locked_input.key: locked_input for locked_input in latest.values() if locked_input.digest != DROPPED}

    def precedes_results(self, entry: LockEntry) -> bool:
        """Return whether the entry comes before every run that gave results. Pilots do not count."""
        position = self.entries.index(entry)
        return all(self.entries.index(run) > position for run in self.runs_with_results if run.kind == "run")

    def entry_bytes(self, version: PlanVersion) -> bytes:
        """Return the bytes whose SHA-256 is the version's hash. A timestamp signs these bytes."""
        lines = (json.loads(line) for line in self.text.split("\n") if line)
        return next(_compact_json(line["entry"]).encode() for line in lines if line["hash"] == version.hash)

    def find_run(self, hash: str) -> RunEntry | None:
        """Return the run whose entry has this hash, if there is one."""
        return next((run for run in self.runs if run.hash == hash), None)

    def version_of(self, event: EventEntry) -> PlanVersion:
        """Return the version of the plan that an event refers to. An event is any entry that is not a version."""
        return next(entry for entry in self.entries if isinstance(entry, PlanVersion) and entry.hash == event.version)

    def version_number_of(self, entry: EventEntry) -> int:
        """Return the number of an event's version, counting from 1. A pilot's draft has no number."""
        return self.versions.index(self.version_of(entry)) + 1

    def version_for_judging(self, run: RunEntry) -> PlanVersion:
        """Return the version by which a run's trials are judged: the latest version, or a pilot's own draft."""
        return self.version_of(run) if run.kind == "pilot" else self.versions[-1]

    def has_same_first_entry(self, other: "Lock") -> bool:
        """Return whether both locks start with the same entry, which means that they were once the same file."""
        return bool(self.entries and other.entries and self.entries[0].hash == other.entries[0].hash)

    @property
    def private_texts(self) -> list[str]:
        """The paths, names and other texts that the hash chain holds only as salted hashes."""
        return list(self._private_texts.texts.values())

    def anonymize(self) -> "Lock":
        """Return a copy with the same hash chain, but without the salt and the private texts."""
        lines = (json.loads(line) for line in self.text.split("\n") if line)
        return Lock(
            "\n".join(_compact_json({key: line[key] for key in ("hash", "entry")}) for line in lines), self._name
        )

    def redact(self, credentials: list[str]) -> "Lock":
        """Return a copy with the same hash chain, and with a placeholder for each credential in the private texts."""
        lines = [json.loads(line) for line in self.text.split("\n") if line]
        for line in lines:
            if "private" not in line:
                continue
            private = line["private"]
            for token, text in list(private["values"].items()):
                redacted_text = redact_secrets(text, credentials)
                if redacted_text != text:
                    del private["values"][token]
                    private.setdefault("redacted", {})[token] = redacted_text
        return Lock("\n".join(map(_compact_json, lines)), self._name)

    def with_unsaved_version(self, version: PlanVersion) -> "Lock":
        """Return a copy with one more version, to preview the effect of locking it. The copy cannot be saved."""
        preview = copy.copy(self)
        preview.entries = [*self.entries, version]
        preview.text = "unsaved"  # This matches no lock file, so `append` refuses to write.
        return preview

    def append(
        self,
        entry: LockEntry,
        path: Path,
        private_pattern: str = _MATCHES_NOTHING,
        request_timestamp: Callable[["Lock"], TimestampEntry] | None = None,
    ) -> None:
        """Add an entry and save the lock.

        Args:
            entry: The entry. Its time and hash are filled in here.
            path: The lock file.
            private_pattern: A regular expression. Its matches in the entry's free text are replaced with salted hashes.
            request_timestamp: A function that takes the lock with the new entry and returns a timestamp. Either both
                entries are saved, or neither is.

        Raises:
            RunError: If another process has changed the file since it was read.
        """
        if Lock.read(path).text != self.text:
            raise RunError(
                f"{path} was changed by another process while this command was running. Run the command again.",
                code="lock_changed_concurrently",
            )
        entry_line = self._serialize_entry(entry, private_pattern)
        lines = [entry_line]
        # Parsing it first ensures that an unreadable lock is never saved.
        extended = Lock(f"{self.text}{entry_line}", path)
        if request_timestamp:
            timestamp_line = extended._serialize_entry(request_timestamp(extended), private_pattern)
            lines.append(timestamp_line)
            extended._load_line(timestamp_line, len(extended.entries) + 1)
        write_atomically(path, extended.text.encode())
        for line in lines:
            self._load_line(line, len(self.entries) + 1)

    def _serialize_entry(self, entry: LockEntry, private_pattern: str) -> str:
        """Return the line for a new entry, chained to the last entry and with its private texts hashed."""
        entry_fields = to_plan_dict(entry) | {"time": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")}
        del entry_fields["hash"]
        # `hide` puts a token in place of each path, each command and each match of `private_pattern`.
        entry_fields, text_by_token = self._private_texts.hide(entry_fields, private_pattern)
        entry_fields = {"format": CURRENT_FORMAT, "previous": self._last_hash(), "hypotest": __version__} | entry_fields
        line = {
            "hash": _hash_entry(entry_fields),
            "entry": entry_fields,
            "private": {"salt": self._private_texts.salt, "values": text_by_token},
        }
        return _compact_json(line)

    def _last_hash(self) -> str | None:
        return self.entries[-1].hash if self.entries else None

    def _load_line(self, line: str, line_number: int) -> None:
        """Verify one line of the file and add its entry to `entries`."""

        def line_error(problem: str, remedy: str = _RESTORE_REMEDY, *, code: str) -> InputError:
            return InputError(problem, remedy, code=code, file=self._name, line=line_number)

        def edited_text_error(text: str) -> InputError:
            problem = f'the text "{text}" does not match its hash in this entry of the lock, so it was changed later.'
            return line_error(problem, code="lock_private_text_edited")

        try:
            parsed_line = json.loads(line)
            entry_fields = parsed_line["entry"]
            private = parsed_line.get("private", {})
            if parsed_line["hash"] != _hash_entry(entry_fields):
                raise line_error(
                    "this entry of the lock does not match its hash, so it was changed after it was written.",
                    code="lock_entry_edited",
                )
            if entry_fields["previous"] != self._last_hash():
                raise line_error(
                    "the lock's hash chain is broken at this line: an earlier entry was changed, moved or removed.",
                    code="lock_chain_broken",
                )
            if entry_fields["format"] not in KNOWN_FORMATS:
                raise line_error(
                    f"this lock has format {entry_fields['format']}, and this release of hypotest reads only "
                    f"formats 1 to {CURRENT_FORMAT}.",
                    "Upgrade hypotest to the release that wrote the lock, or a later one.",
                    code="lock_format_too_new",
                )
            self.is_anonymous |= "private" not in parsed_line
            if (
                self._salt_was_read_from_file
                and private.get("salt", self._private_texts.salt) != self._private_texts.salt
            ):
                raise line_error(
                    "this entry of the lock has a different salt from the earlier entries.", code="lock_salt_mismatch"
                )
            self._salt_was_read_from_file |= "salt" in private
            self._private_texts.salt = private.get("salt", self._private_texts.salt)
            for token, text in private.get("values", {}).items():
                if not self._private_texts.token_matches(token, text):
                    raise edited_text_error(text)
                self._private_texts.texts[token] = text
            for token, text in private.get("redacted", {}).items():
                if CREDENTIAL_PLACEHOLDER not in text:
                    raise edited_text_error(text)
                self._private_texts.texts[token] = text
                self.is_redacted = True
            entry_fields = self.migration.upgrade(
                self._private_texts.restore(entry_fields) | {"hash": parsed_line["hash"]}
            )
            entry_class = ENTRY_CLASSES[entry_fields["kind"]]
            if entry_class is PlanVersion:
                entry_fields["plan"]["analysis"] = fill_analysis_defaults(
                    entry_fields["plan"]["analysis"], entry_fields["format"]
                )
            entry = get_type_adapter(entry_class).validate_python(entry_fields)
            if isinstance(entry, PlanVersion):
                entry = replace(entry, plan=upgrade_plan(entry.plan, entry.format))
            else:
                self.version_of(entry)  # Raises StopIteration if the entry names an unknown version.
            if isinstance(entry, TimestampEntry) and not self._apply_timestamp(entry):
                raise line_error(
                    "this timestamp does not match the version of the plan that it refers to.",
                    code="lock_timestamp_mismatch",
                )
        except ValidationError:
            raise line_error(
                "this entry of the lock uses options that this release of hypotest does not know.",
                "Install the release that wrote the lock, or a later one.",
                code="lock_unknown_options",
            ) from None
        except (ValueError, TypeError, KeyError, AttributeError, StopIteration, RecursionError):
            raise line_error("this line is not a valid entry of a hypotest lock.", code="lock_line_malformed") from None
        assert isinstance(entry, LockEntry)
        self.entries.append(entry)
        self.text += f"{line}\n"

    def _apply_timestamp(self, stamp: TimestampEntry) -> bool:
        """Put the seeds that a timestamp gives into its version, and return whether the timestamp is allowed here.

        A plan may ask for its seeds to be derived from a timestamp, and has placeholder seeds until then. Only the
        latest version may be timestamped, and the seeds may be derived only once.
        """
        version = self.version_of(stamp)
        is_latest = bool(self.versions) and version == self.versions[-1]
        needs_seeds = self.first_seed is None and has_placeholder_seeds(version.plan)
        gives_seeds = stamp.first_seed is not None
        if not is_latest or needs_seeds != gives_seeds:
            return False
        plan = with_first_seed(version.plan, stamp.first_seed)
        self.entries[self.entries.index(version)] = replace(version, plan=plan)
        return True


def _compact_json(values: Any) -> str:
    return json.dumps(values, separators=(",", ":"), allow_nan=False)


def _hash_entry(entry_fields: Any) -> str:
    return hashlib.sha256(_compact_json(entry_fields).encode()).hexdigest()
