"""Compare a study's inputs with what its lock and its journal record, and say what the next entries of the lock are."""

import dataclasses
import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from hypotest.plan.schema import Plan
from hypotest.registration.changes import changes
from hypotest.registration.code import CodeFile, function_files
from hypotest.registration.entries import Observation, Version
from hypotest.registration.inputs import DROPPED, MISSING, UNSET, Input, InputChange, InputKey, salted
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.environment import search_path
from hypotest.runner.inputs.declared import Declared
from hypotest.runner.inputs.journal import JournalEntry, Record
from hypotest.runner.inputs.records import UNKNOWN, declared_record
from hypotest.runner.inputs.runs import RunRecords, RunSetup, command_digest
from hypotest.runner.inputs.state import Difference, is_dotenv, text_digest
from hypotest.spec.errors import blame
from hypotest.spec.wording import family_of

MOST_LISTED_FILES, MOST_LISTED_IN_FOLDER, MOST_LISTED_CHANGES = 300, 30, 30
"""Beyond these numbers of data files, the lock has one digest for a folder. Source files are always listed."""
_ONLY_IN_JOURNAL = ("absence", "listing", "output")


class ChangedInput(NamedTuple):
    before: str
    after: str
    has_results: bool
    """Whether a run has used it whose results could be seen."""


Changes = dict[InputKey, ChangedInput]


class InputTracker:
    """The inputs of one plan's commands and functions. Making one runs and writes nothing.

    Args:
        space: The study.
        plan: Its plan, or its pilot's.
        is_pilot: Whether it is a pilot's, which needs no amendment after a change.
        keep: Whether finished runs are to be kept although their inputs have changed.
    """

    def __init__(self, space: Workspace, plan: Plan, *, is_pilot: bool = False, keep: bool = False) -> None:
        self._space, self._plan, self._is_pilot, self._keep = space, plan, is_pilot, keep
        self._commands = {model: command_digest(command) for model, (command, _, _) in plan.all_commands.items()}
        setup = RunSetup(
            plan=space.path.absolute(),
            own_folders=(space.trials.absolute(), space.analysis.absolute()),
            store=(space.trials / "store").resolve(),
            versions=self._revisions_by_version(),
            commands=frozenset(self._commands.values()),
            variables={"PATH": search_path(), "PYTHONPATH": os.environ.get("PYTHONPATH")},
            small_files={},
        )
        self.runs = RunRecords(setup)
        self.state, self.project = self.runs.state, self.runs.state.project
        self.changes: dict[str, Changes] = {}
        """What has changed for each revision of the locked version. `complete` fills this in."""
        self._moves: dict[str, Changes] = {}
        """The same for files that are gone, and whose content a function has read under another path."""
        self._noted: set[tuple[str, frozenset[JournalEntry]]] = set()
        self._declared: dict[str, Record] = defaultdict(dict)
        """For each revision, the inputs that are known without a run."""

    # Choosing revisions

    @cached_property
    def files(self) -> dict[str, Path]:
        return function_files(self._plan, self._space.path.parent)

    @cached_property
    def code(self) -> tuple[CodeFile, ...]:
        """The plan's Python files, with the digests that the keys of their stored work hold."""
        code: list[CodeFile] = []
        for written, path in self.files.items():
            earlier, locked = self._earlier_files(written), self._locked_file(written)
            matching = (file for file in earlier if self._has_content(file, path))
            goes_on = locked and (self._keep or not self.changes_of(locked.full_revision))
            same = locked if goes_on else next(matching, None)
            digest = same.digest if same else str(self.state.fingerprints.digest(str(path.resolve())))
            if not same and digest in (file.digest for file in code):  # Equal files may import other neighbours.
                digest = text_digest(digest + written)
            code.append(CodeFile(path=written, digest=digest))
        return tuple(code)

    def known_files(self, version: Version) -> tuple[str, ...]:
        """Return the names of the files that are known so far to be inputs of a version that `complete` gave."""
        inputs = (*self._lock.inputs_of(version.all_revisions).values(), *version.inputs)
        files = (item for item in inputs if item.kind in ("file", "dotenv", "files") and item.digest != DROPPED)
        return tuple(sorted({item.name for item in files}))

    def declared(self, model: str, seed: int) -> Declared:
        with blame("models", family_of(model), "command"):
            return Declared.by_command(self._plan.all_commands[model][0], seed, self._plan, self.project.folder)

    @cached_property
    def command_revisions(self) -> dict[str, str]:
        """The revision of each model that has a command. Models with the same command share one."""
        by_command: dict[str, str] = {}
        for digest in dict.fromkeys(self._commands.values()):
            by_command[digest] = self._command_revision(digest, taken=by_command.values())
        return {model: by_command[digest] for model, digest in self._commands.items()}

    def complete(self, version: Version, tried: Mapping[str, Record], *, is_whole: bool = True) -> Version:
        """Return the version with its inputs, as the lock would hold it if the plan were locked now.

        Args:
            version: The version without them.
            tried: What each Python file used when its functions were tried.
            is_whole: Whether they could all be tried, which takes the data.
        """
        if not (self._commands or self.files):
            return version
        revisions = self.command_revisions
        for model, revision in revisions.items():
            for declared in dict.fromkeys(self.declared(model, seed) for seed in self._plan.all_commands[model][2]):
                self._declared[revision] |= declared_record(declared, self.state)
        code = tuple(self._revised_file(file, tried[file.path], is_whole) for file in self.code)
        version = dataclasses.replace(
            version,
            code=code,
            revisions=revisions,
            inputs=self._new_inputs(),
            input_changes=self.listed_changes(self.all_changes) if self._lock.versions and not self._is_pilot else (),
            snapshot=self.snapshot(),
        )
        self.runs.setup = dataclasses.replace(
            self.runs.setup, revisions=tuple(version.all_revisions), small_files=self._small_files
        )
        self.state.fingerprints.save()
        return version

    @property
    def all_changes(self) -> Changes:
        merged: Changes = {}
        for found in self.changes.values():
            merged |= {key: change for key, change in found.items() if change.has_results or key not in merged}
        return merged

    def _command_revision(self, digest: str, taken: Iterable[str]) -> str:
        versions = self._lock.all(Version)
        earlier = [
            (version, model)
            for version in reversed(versions)
            for model, (command, _, _) in version.plan.all_commands.items()
            if model in version.revisions and command_digest(command) == digest
        ]
        candidates = list(dict.fromkeys(version.revisions[model] for version, model in earlier))
        locked = [version.revisions[model] for version, model in earlier if version is self._locked]
        used = [*taken, *(revision for version in versions for revision in version.revisions.values())]
        unused = str(max(map(int, used), default=0) + 1)
        return self._choose(next(iter(locked), None), candidates, unused)

    def _revised_file(self, file: CodeFile, tried: Record, is_whole: bool) -> CodeFile:
        earlier = [other.full_revision for other in self._earlier_files(file.path) if other.digest == file.digest]
        used = {other.full_revision for version in self._lock.all(Version) for other in version.code}
        numbered = (file.digest + (f"+{number}" if number else "") for number in itertools.count())
        unused = next(revision for revision in numbered if revision not in used)
        locked, path = self._locked_file(file.path), self.files[file.path]
        record = declared_record(Declared.by_function(file.path, path, self._plan), self.state) | tried

        def with_moves_and_additions(revision: str, found: Changes) -> Changes:
            contents = {*record.values(), self.state.digest(InputKey("imports", str(path.resolve())))}
            moves = {
                key: change
                for key, change in found.items()
                if change.after == MISSING and any(self._is_same(change.before, digest) for digest in contents)
            }
            self._moves[revision] = moves
            remaining = {key: change for key, change in found.items() if key not in moves}
            return remaining if moves or not is_whole else remaining | self._newly_read(revision, tried)

        revision = self._choose(locked.full_revision if locked else None, earlier, unused, with_moves_and_additions)
        if not revision.startswith(file.digest):  # The file itself was edited, and no run with results had read it.
            revision = unused
        self._declared[revision] |= record
        return dataclasses.replace(file, revision=revision.removeprefix(file.digest))

    def _choose(
        self,
        locked: str | None,
        candidates: list[str],
        unused: str,
        adjust: Callable[[str, Changes], Changes] = lambda revision, found: found,
    ) -> str:
        """Return the revision for the inputs as they are now: the locked one, an earlier one, or a new one."""
        latest = locked or next(iter(candidates), None)
        if latest is None:
            return unused
        found = adjust(latest, self.changes_of(latest))
        if locked:
            self.changes[locked] = found
        if not found or (locked and self._keep):
            return latest
        for other in (candidate for candidate in candidates if candidate != latest):  # The change may undo another.
            known = {key for record in self._known(other, only_with_results=True) for key in record}
            is_covered = all(key in known or change.after == MISSING for key, change in found.items())
            if known and is_covered and not self.changes_of(other, strict=True):
                return other
        if locked and not self._is_pilot and not any(change.has_results for change in found.values()):
            return locked
        self._declared[unused] |= {key: change.after for key, change in found.items() if change.after != MISSING}
        return unused

    def _earlier_files(self, written: str) -> list[CodeFile]:
        """Return what this Python file was in each version, the latest first. It may have had another path."""
        files = (file for version in reversed(self._lock.all(Version)) for file in version.code)
        return [
            file
            for file in dict.fromkeys(files)
            if file.path == written or (file.path not in self.files and self._has_content(file, self.files[written]))
        ]

    def _locked_file(self, written: str) -> CodeFile | None:
        locked = self._locked.code if self._locked else ()
        return next((file for file in self._earlier_files(written) if file in locked), None)

    def _has_content(self, file: CodeFile, path: Path) -> bool:
        """Return whether the Python file at this path is what the lock has for that one."""
        for key, item in self._lock.inputs_of([file.full_revision]).items():
            is_main_file = key.kind == "imports" or (key.kind == "file" and Path(key.name).name == Path(file.path).name)
            if is_main_file and self._is_same(item.digest, self.state.digest(InputKey(key.kind, str(path.resolve())))):
                return True
        return False

    def _newly_read(self, revision: str, tried: Record) -> Changes:
        """Return the project's files that a function reads now, and did not when the same plan was locked."""
        locked = self._locked
        if not locked or locked.format == 1 or locked.unchecked or changes(locked.plan, self._plan):
            return {}
        known = {key.name for record in self._known(revision) for key in record}
        return {
            key: ChangedInput(MISSING, digest, self._lock.has_results)
            for key, digest in tried.items()
            if key.kind in ("file", "dotenv") and key.name not in known
            if (self._is_edited_since_lock(key, digest) if locked.snapshot is not None else self._is_setting(key))
        }

    def _is_setting(self, key: InputKey) -> bool:
        return not key.is_source and self.state.path_of(key) in self._small_files

    # Finding changes

    def changes_of(self, revision: str, *, strict: bool = False, with_packages: bool = True) -> Changes:
        """Return the inputs of a revision that are no longer what its runs had, or what was locked for them."""
        with_results = {key for record in self._known(revision, only_with_results=True) for key in record}
        found: Changes = {}
        for record in self._known(revision):
            wanted = ((key, digest) for key, digest in record.items() if with_packages or key.kind != "package")
            unequal = {key: digest for key, digest in wanted if not self._is_same(digest, self.state.digest(key))}
            for key, before, after in self.state.differences(unequal, strict=strict):
                if strict or not self._is_excluded(revision, key):
                    found.setdefault(key, ChangedInput(before, after, key in with_results))
        return found

    def changes_since_runs(self, version: Version, *, with_packages: bool = True) -> Changes:
        """Return the changes to inputs that the results of a locked version rest on."""
        found = (self.changes_of(revision, with_packages=with_packages) for revision in version.all_revisions)
        return {key: change for changes in found for key, change in changes.items() if change.has_results}

    def has_other_variables(self, other: Lock, revision: str) -> bool:
        """Return whether a revision in another lock ran with other settings, or other data, given by a variable."""
        for key, item in other.inputs_of([revision]).items():
            current = self.state.digest(key) if key.kind == "variable" or key.name.startswith("${") else None
            if current is not None and item.digest not in (current, salted(current, other.salt)):
                return True
        return False

    def _known(self, revision: str, *, only_with_results: bool = False) -> Iterator[Record]:
        """Yield what the lock holds of a revision's inputs, and then each record of its runs."""
        locked = self._lock.inputs_of([revision]).values()
        yield {item.key: item.digest for item in locked if item.has_results or not only_with_results}
        entries = (entry for entry in self._entries(revision) if entry.has_results or not only_with_results)
        for identifier in dict.fromkeys(entry.record for entry in entries):
            yield self.runs.journal.records.get(identifier) or {}
        yield from (record for other, record in self._unfinished_runs if other == revision)

    def _entries(self, revision: str) -> list[JournalEntry]:
        """Return the journal's entries. Those of failed runs matter only until the next version."""
        latest = self.runs.journal.versions[-1:]
        return [entry for entry in self.runs.journal.current(revision) if entry.has_results or entry.version in latest]

    @cached_property
    def _unfinished_runs(self) -> list[tuple[str, Record]]:
        versions = self._lock.all(Version)
        start = max((position for position, version in enumerate(versions) if version.input_changes), default=0)
        unamended = {version.hash for version in versions[start:]}
        return [(revision, record) for version, revision, record in self.runs.unfinished_runs() if version in unamended]

    def _is_excluded(self, revision: str, key: InputKey) -> bool:
        """Only the locked plan's exclusions count, or adding one would hide a change that has already been made."""
        return bool(self._locked and Declared(listed=_listed_for(self._locked, revision)).excludes(key.name))

    def _is_same(self, recorded: str, current: str | None) -> bool:
        return current is not None and (recorded == current or recorded == salted(current, self._lock.salt))

    # The snapshot

    @cached_property
    def _small_files(self) -> dict[str, tuple[str, str]]:
        fingerprints = {path: self.state.fingerprints.fingerprint(path) for path in self.project.small_files}
        return {path: fingerprint for path, fingerprint in fingerprints.items() if fingerprint}

    def snapshot(self) -> tuple[str, ...]:
        """Return a digest of each small file in the project, from which neither its name nor its content shows."""
        marks = []
        for path, (_, digest) in self._small_files.items():
            name = self.project.name_of(path)
            marks.append(
                self._mark(name, str(self.state.digest(InputKey("dotenv", name))) if is_dotenv(path) else digest)
            )
        return tuple(sorted(marks))

    def _mark(self, name: str, digest: str) -> str:
        return salted(f"{name}\0{digest}", self._lock.salt)[:12]

    def _is_edited_since_lock(self, key: InputKey, digest: str) -> bool:
        snapshot, path = self._locked.snapshot if self._locked else None, self.state.path_of(key)
        if snapshot is None or key.kind not in ("file", "dotenv") or path not in self._small_files:
            return False
        assert path
        return self._mark(self.project.name_of(path), digest) not in snapshot and not self.state.outputs.writers(path)

    # Entries for the lock

    def listed_changes(self, found: Changes) -> tuple[InputChange, ...]:
        """Return the changes as the lock holds them. Where there are many, the data files are told by folder."""
        keys = sorted(found, key=lambda key: (not key.is_source, key.kind == "file", key))
        listed = {key: (found[key].before, found[key].after) for key in keys[:MOST_LISTED_CHANGES]}
        rest = keys[MOST_LISTED_CHANGES:]
        before = _by_folder({key: found[key].before for key in rest})
        after = _by_folder({key: found[key].after for key in rest})
        listed |= {key: (before[key], after[key]) for key in before}
        return tuple(
            InputChange(kind=key.kind, name=key.name, before=self._for_lock(key, old), after=self._for_lock(key, new))
            for key, (old, new) in listed.items()
        )

    def observation(self, version: Version) -> tuple[Observation | None, Changes]:
        """Return the lock's entry for what the runs of a version have shown since the last such entry.

        It comes with those of the newly seen files that were edited or added after the plan was locked.
        """
        self.refresh()
        rows: dict[tuple[InputKey, str, bool], list[str]] = defaultdict(list)
        edited: Changes = {}
        for revision in version.all_revisions:
            locked = self._lock.inputs_of([revision])
            for key in (key for key in locked if self.state.is_written_by_a_run(key)):
                rows[key, DROPPED, False].append(revision)
            entries = revision, frozenset(self._entries(revision))
            if entries in self._noted:
                continue
            self._noted.add(entries)
            for key, (digest, has_results) in self._observed(revision).items():
                known = locked.get(key)
                if known is None and version.kind != "draft" and self._is_edited_since_lock(key, digest):
                    edited[key] = ChangedInput(UNKNOWN, digest, has_results)
                is_same = known is not None and self._is_same(known.digest, digest)
                is_first_result = known is not None and has_results and not known.has_results and is_same
                if known is None or is_first_result or (key.kind == "files" and not is_same):
                    rows[key, digest, has_results].append(revision)
        return Observation(version=version.hash, inputs=self._inputs(rows)) if rows else None, edited

    def _observed(self, revision: str) -> dict[InputKey, tuple[str, bool]]:
        """Return the inputs of a revision's runs as the lock lists them, each with whether it gave results."""
        merged: Record = {}
        with_results: set[InputKey] = set()
        for entry in sorted(self._entries(revision), key=lambda entry: (entry.has_results, entry.identifier)):
            merged |= (record := self.runs.journal.records.get(entry.record) or {})
            with_results |= record.keys() if entry.has_results else set()
        inputs = {key: d for key, d in merged.items() if d != UNKNOWN and not self.state.is_written_by_a_run(key)}
        return {key: (d, key in with_results or key.kind == "files") for key, d in _summary(inputs).items()}

    def _new_inputs(self) -> tuple[Input, ...]:
        rows: dict[tuple[InputKey, str, bool], list[str]] = defaultdict(list)
        for revision, record in self._declared.items():
            locked, updates = self._lock.inputs_of([revision]), self._updates(revision)
            has_results = any(item.has_results for item in locked.values())
            for key, digest in _summary(record).items():
                if key not in locked and not self.state.is_written_by_a_run(key):
                    rows[key, digest, has_results].append(revision)
            for key in sorted(updates.keys() & locked.keys()):
                after = updates[key].after
                rows[key, DROPPED if after == MISSING else after, locked[key].has_results].append(revision)
        return self._inputs(rows)

    def _inputs(self, rows: Mapping[tuple[InputKey, str, bool], list[str]]) -> tuple[Input, ...]:
        return tuple(
            Input(**key._asdict(), digest=self._for_lock(key, digest), revisions=tuple(revisions), has_results=seen)
            for (key, digest, seen), revisions in sorted(rows.items())
        )

    def _for_lock(self, key: InputKey, digest: str) -> str:
        is_salted = len(digest) == len(salted("x", ""))
        if key.kind == "package" or is_salted or digest in (UNKNOWN, UNSET):
            return digest
        return salted(digest, self._lock.salt)

    # After the lock has grown

    def refresh(self) -> None:
        """Take in the lock's new versions, the journal's new entries, and whatever has changed on disk."""
        versions = self._revisions_by_version()
        self.runs.setup = dataclasses.replace(self.runs.setup, versions=versions)
        self.runs.journal.versions = list(versions)
        self.runs.journal.refresh()
        self.state.refresh()

    def carry_runs_over(self, version: Version, replays: Mapping[str, Record]) -> None:
        """Update the journal after an amendment, for the revisions that go on with changed or newly listed inputs.

        Args:
            version: The amendment, as the lock has it.
            replays: For each revision, the inputs that its replays had. The changed code may read further files.
        """
        self.refresh()
        journal = self.runs.journal
        for revision in version.all_revisions:
            updates = self._updates(revision)
            listed = declared_record(Declared(listed=_listed_for(version, revision)), self.state)
            for entry in (entry for entry in journal.current(revision) if entry.has_results):
                record = journal.records.get(entry.record) or {}
                if updates.keys() & record.keys() or listed.keys() - record.keys():
                    record = record | {key: updates[key].after for key in updates.keys() & record.keys()}
                    kept = {key: digest for key, digest in record.items() if digest != MISSING or key.kind == "absence"}
                    kept = listed | replays.get(revision, {}) | kept
                    journal.add(JournalEntry(version.hash, revision, journal.records.put(kept), True, entry.identifier))
            if revision in replays:
                self.runs.enter(version.hash, revision, replays[revision])
            harmless = updates if self._keep else self._moves.get(revision, {})
            self.state.outputs.accept(
                [Difference(key, change.before, change.after) for key, change in harmless.items()], self._is_same
            )

    def _revisions_by_version(self) -> dict[str, list[str]]:
        return {version.hash: version.all_revisions for version in self._lock.all(Version)}

    def _updates(self, revision: str) -> Changes:
        return self.changes.get(revision, {}) | self._moves.get(revision, {})

    @property
    def _lock(self) -> Lock:
        return self._space.lock

    @property
    def _locked(self) -> Version | None:
        return next(reversed(self._lock.versions), None)


def _listed_for(version: Version, revision: str) -> tuple[str, ...]:
    """Return the entries of `code` and `inputs` that apply to a revision."""
    commands = version.plan.all_commands
    own = (commands[model][0] for model, other in version.revisions.items() if other == revision)
    return (*version.plan.inputs, *(entry for command in own for entry in (*command.code, *command.inputs)))


def _summary(record: Record) -> Record:
    """Return the part of a record that a lock lists, with one digest for each folder of many data files."""
    record = {key: digest for key, digest in record.items() if key.kind not in _ONLY_IN_JOURNAL}
    data = sorted((key for key in record if key.kind == "file" and not key.is_source), key=lambda k: (len(k.name), k))
    crowding = Counter(key.name.rpartition("/")[0] for key in data)
    sparse = (key for key in data if crowding[key.name.rpartition("/")[0]] <= MOST_LISTED_IN_FOLDER)
    grouped = set(data) - set(itertools.islice(sparse, MOST_LISTED_FILES))
    listed = {key: digest for key, digest in record.items() if key not in grouped}
    return listed | _by_folder({key: record[key] for key in grouped})


def _by_folder(record: Record) -> Record:
    """Return one digest for the files under each folder, going up the tree until there are only a few folders."""
    folders = {key: key.name.rpartition("/")[0] for key in record}
    while len(distinct := set(folders.values())) > 10 and (depth := max(folder.count("/") for folder in distinct)):
        folders = {key: "/".join(folder.split("/")[:depth]) for key, folder in folders.items()}
    lines = defaultdict(list)
    for key in sorted(record):
        lines[folders[key]].append(f"{key.name}\0{record[key]}")
    return {InputKey("files", f"{folder or '.'}/"): text_digest("\n".join(lines[folder])) for folder in lines}
