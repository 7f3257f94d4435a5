"""Turn a run's events into its record: the inputs that it had, each with the digest that it had then."""

import dataclasses
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from hypotest.registration.inputs import MISSING, SOURCE_SUFFIXES, InputKey
from hypotest.runner.commands.environment import is_python
from hypotest.runner.inputs import events
from hypotest.runner.inputs.declared import Declared
from hypotest.runner.inputs.journal import Record
from hypotest.runner.inputs.outputs import OutputHistory, Writer
from hypotest.runner.inputs.project import is_within
from hypotest.runner.inputs.state import PROGRAM, InputState, dotenv_digest, is_dotenv
from hypotest.runner.inputs.variables import is_setting, mentioned_variables
from hypotest.spec.errors import InputError

Event = tuple[str, str, str]

UNKNOWN = "unknown"
"""This stands in for the digest of a file that changed after it was read, and before it could be hashed."""
DELEGATES = frozenset(("docker", "podman", "singularity", "apptainer", "enroot", "srun", "sbatch", "ssh", "kubectl"))
"""Programs that have their work done where it cannot be traced: in a container, or on another machine."""
NAMED_FOLDER_FILES, NAMED_FOLDER_BYTES = 200_000, 5 * 10**9
"""A larger folder that a command names counts only through the files that a traced run read in it."""

_DOWNLOADS = re.compile(r"[\\/](?:huggingface|torch)[\\/]hub[\\/]|[\\/]models--")
_ONLY_PYTHON_READS = (".py", ".md", ".rst", ".tex", ".ipynb", ".yml", ".yaml", ".toml", ".cfg", ".ini", ".gitignore")


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """What is known of a run apart from its events."""

    declared: Declared
    started: int
    """When it started, in nanoseconds by the clock of the file system."""
    commands: Collection[str]
    """The digests of all commands in the plan."""
    small_files: Collection[str] = ()
    """The project's code and settings, as they were before the run."""
    writer: Writer | None = None
    in_process: bool = False


@dataclass
class Observed:
    """What a run turned out to depend on, and what it left behind."""

    record: Record = field(default_factory=dict)
    written: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    """The user's small files that it read and then rewrote."""
    outdated: dict[str, str] = field(default_factory=dict)
    """The files that it read although another run wrote them from other inputs, each with the input that differs."""
    outdated_writer: Writer | None = None
    """One of those runs. What this run wrote is as outdated as what that one did."""

    def enter_outputs(self, writer: Writer, outputs: OutputHistory) -> None:
        """Enter the files that the run has left into the history, with the inputs that they derive from."""
        record = self.record
        if source := self.outdated_writer:
            writer = dataclasses.replace(writer, plan=source.plan, command=source.command)
            record = record | (outputs.records.get(source.record) or {})
        outputs.finish(writer, record, self.written, self.edited)


def observe(log: Sequence[Event], context: RunContext, state: InputState) -> Observed:
    """Return what a run depended on. It must be called soon after the run, while its files are as it left them."""
    observed = _RecordBuilder(log, context, state).build()
    state.fingerprints.save()
    return observed


def declared_record(declared: Declared, state: InputState) -> Record:
    """Return the inputs that are known before a run. Whether a path is for inputs or for outputs only the run shows."""
    context = RunContext(declared=declared, started=0, commands=())
    record = _RecordBuilder((), context, state, is_forecast=True).build().record
    paths = {name for name, value in state.environment.items() if os.path.isabs(value)}
    return {
        key: digest
        for key, digest in record.items()
        if key.kind != "variable" or (key.name in declared.variables and key.name not in paths)
    }


def outdated_files_error(outdated: dict[str, str]) -> InputError:
    lines = [f"\n  {name}, written before a change to {cause}" for name, cause in list(outdated.items())[:10]]
    name = next(iter(outdated))
    return InputError(
        f"the runs read files that an earlier run wrote from other inputs:{''.join(lines)}",
        "Delete those files or move them away, so that they are made again. If a file does not depend on what changed, "
        f'as with a download, list it or its folder in the plan: inputs: ["{name}"]. If it has no effect on the '
        f'results, leave it out: inputs: ["!{name}"].',
        where=(),
    )


def outdated_by(writer: Writer, commands: Collection[str], state: InputState) -> str | None:
    """Return what has changed since a run wrote its files, if anything has."""
    if writer.command and writer.plan == state.project.plan_name and writer.command not in commands:
        return "its command"
    differences = state.differences(state.outputs.records.get(writer.record) or {})
    return next((difference.key.label for difference in differences), None)


class _RecordBuilder:
    def __init__(self, log: Sequence[Event], context: RunContext, state: InputState, is_forecast: bool = False) -> None:
        self._context, self._state, self._project = context, state, state.project
        self._is_forecast = is_forecast
        self._observed = Observed()
        self._reads: dict[str, list[str]] = defaultdict(list)
        """Each file that was read before the run wrote to it, with its signatures at those times."""
        self._written: set[str] = set()
        self._others: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._locations: dict[str, str] = {}
        """The variables that hold absolute paths, by those paths."""
        self._used_locations: set[str] = set()
        self._whole_folders: set[str] = set()
        """The folders all of whose files count, so that a new one is a change."""
        self._outdated_by: dict[str, str | None] = {}
        """For each run whose outputs were read, what has changed since it ran."""
        for kind, name, detail in log:
            if kind == events.WRITE:
                self._written.add(name)
            elif kind == events.READ:
                if not self._is_own_output(name):
                    self._reads[name].append(detail)
            else:
                self._others[kind].append((name, detail))

    def build(self) -> Observed:
        self._add_programs()
        self._add_packages()
        listed = self._context.declared.listed_files(self._project)
        self._add_unread([*listed, *self._context.declared.named_files(self._project)])
        self._whole_folders.update(os.path.dirname(path) for path, is_one_of_many in listed.items() if is_one_of_many)
        if not self._is_forecast:
            self._add_named_folders()
            self._add_whole_project_if_untraced()
        self._reads = {
            path: signatures
            for path, signatures in self._reads.items()
            if (path in listed or self._project.may_be_input(path)) and not self._is_excluded(path)
        }
        variables = self._find_variables()
        for path, signatures in self._reads.items():
            self._add_file(path, signatures, is_listed=path in listed)
        self._add_absences()
        self._add_listings()
        self._add_variables(variables)
        self._observed.written = [path for path in self._surviving_outputs() if not self._is_excluded(path)]
        return self._observed

    def _is_own_output(self, path: str) -> bool:
        """Return whether the run has written the file so far, or renamed a folder to one that holds it."""
        while self._written and path not in self._written:
            path, name = os.path.split(path)
            if not name:
                return False
        return bool(self._written)

    def _is_excluded(self, path: str) -> bool:
        declared = self._context.declared
        return bool(declared.listed) and declared.excludes(self._project.name_of(path))

    def _surviving_outputs(self) -> Iterable[str]:
        for path in sorted(self._written):
            if self._project.may_be_input(path) and not _DOWNLOADS.search(path):
                if os.path.isdir(path):
                    yield from self._project.files_under(path)
                elif os.path.isfile(path) or path in self._reads:
                    yield path

    def _put(self, key: InputKey) -> None:
        """Add an input that is known by its digest as it is now."""
        digest = self._state.digest(key)
        if digest is not None and not self._context.declared.excludes(key.name):
            self._observed.record[key] = digest

    def _add_programs(self) -> None:
        for path, signature in self._others[events.EXECUTE]:
            name = os.path.basename(path)
            if is_python(name) or self._is_own_output(path):
                continue
            if self._state.which(name) != path:
                self._reads[path].append(signature)
            elif self._project.is_in_environment(path):
                self._put(InputKey("package", name, PROGRAM))
            else:
                self._put(InputKey("program", name))

    def _add_packages(self) -> None:
        for path in list(self._reads):
            owners = self._state.packages.owners(path)
            if owners is None:
                continue
            del self._reads[path]
            for name, site in owners:
                key = InputKey("package", name, self._state.origin_of(site, in_process=self._context.in_process))
                if key not in self._observed.record:
                    self._put(key)
        for version, prefix in self._others[events.PYTHON]:
            is_default = version == self._state.digest(InputKey("package", "python"))
            self._observed.record[
                InputKey("package", "python", "" if is_default else self._project.name_of(prefix))
            ] = version

    def _add_unread(self, paths: Iterable[str]) -> None:
        """Count these files as read, unless the run only wrote them."""
        for path in paths:
            if path not in self._reads and not self._is_own_output(path) and not self._state.outputs.writers(path):
                self._reads[path] = [events.signature(path)]

    def _add_named_folders(self) -> None:
        for folder in self._context.declared.named_folders(self._project):
            if self._has_outputs_under(folder):  # It is a place for logs or checkpoints, so only what was read counts.
                continue
            files = self._project.files_under(folder)
            if self._is_traced:
                files = iter(few := list(itertools.islice(files, NAMED_FOLDER_FILES + 1)))
                unread = (path for path in few if path not in self._reads)
                if len(few) > NAMED_FOLDER_FILES or sum(map(os.path.getsize, unread)) > NAMED_FOLDER_BYTES:
                    continue
            own = [path for path in files if self._state.packages.owners(path) is None]
            self._add_unread(own)
            self._whole_folders.update(map(os.path.dirname, own))

    def _has_outputs_under(self, folder: str, suffix: str = "") -> bool:
        written = (path for path in self._written if is_within(path, folder) and path.endswith(suffix))
        return any(map(self._project.may_be_input, written)) or self._state.outputs.has_outputs_under(folder, suffix)

    @property
    def _is_traced(self) -> bool:
        programs = {os.path.basename(path) for path, _ in self._others[events.EXECUTE]}
        return bool(self._others[events.TRACED]) and not self._others[events.UNTRACED] and not programs & DELEGATES

    def _add_whole_project_if_untraced(self) -> None:
        """Where reads could not be observed, any file in the project may have been read.

        If only Python ran, its hook has seen the sources and settings, and only compiled libraries' reads are missing.
        """
        if self._is_traced:
            return
        is_python_alone = self._python_is_observed and not (
            self._others[events.UNTRACED] or self._others[events.EXECUTE]
        )
        for path in self._project.files_under(self._project.root):
            if path in self._reads or (is_python_alone and path.endswith(_ONLY_PYTHON_READS)):
                continue
            changed_at = int(events.signature(path).rpartition(":")[2] or 0)
            if changed_at > self._context.started and not path.lower().endswith(SOURCE_SUFFIXES):
                self._written.add(path)
            elif self._state.packages.owners(path) is None:
                self._add_unread([path])

    @property
    def _python_is_observed(self) -> bool:
        return self._context.in_process or bool(self._others[events.PYTHON])

    def _find_variables(self) -> set[str]:
        """Return the variables that the user's code or command used, and note those that point to its files."""
        environment, lookups = self._state.environment, self._others[events.VARIABLE]
        used = {name for name, asker in lookups if self._is_users_code(asker)}
        used.update(self._context.declared.variables)
        texts = sorted(self._reads, key=lambda path: not path.lower().endswith(SOURCE_SUFFIXES))[:2000]
        used |= mentioned_variables(texts, environment, python_is_observed=self._python_is_observed)
        used = set(filter(is_setting, used))
        for name in sorted(used | {name for name, _ in lookups if is_setting(name)}):
            value = environment.get(name, "")
            # A library's variable, such as HF_HOME, matters only as the place of files outside the project.
            if os.path.isabs(value) and (name in used or not is_within(self._project.folder, value)):
                self._locations[os.path.normpath(value)] = name
        self._locations = dict(sorted(self._locations.items(), key=lambda item: -len(item[0])))
        return used

    def _is_users_code(self, file: str) -> bool:
        if file == "<string>":  # As in python -c.
            return not self._context.in_process
        path = os.path.join(self._project.folder, file)
        return file[0] != "<" and self._project.may_be_input(path) and self._state.packages.owners(path) is None

    def _names_of(self, path: str) -> list[str]:
        """Return the file's names. One under a variable's folder follows that variable to wherever it points next."""
        for location, variable in self._locations.items():
            if is_within(path, location):
                self._used_locations.add(variable)
                name = f"${{{variable}}}{path[len(location) :].replace(os.sep, '/')}"
                return [name, self._project.name_of(path)] if self._project.contains(path) else [name]
        return [self._project.name_of(path)]

    def _add_file(self, path: str, signatures: list[str], *, is_listed: bool) -> None:
        fingerprints, observed = self._state.fingerprints, self._observed
        digests = {fingerprints.digest_when(path, signature or events.signature(path)) for signature in signatures}
        digest = digests.pop() if len(digests) == 1 else None
        if path in self._written and digest and digest == fingerprints.digest(path):
            self._written.remove(path)  # It was written back as it was.
        writer = None if is_listed else self._earlier_writer(path, signatures)
        if writer:
            self._inherit(path, writer)
        elif digest is None and not os.path.exists(path):
            return
        elif path in self._written and path in self._context.small_files:
            observed.edited.append(path)
        for name in self._names_of(path):
            if writer:
                observed.record[InputKey("output", name)] = digest or UNKNOWN
            elif digest and is_dotenv(path) and os.path.exists(path):
                observed.record[InputKey("dotenv", name)] = dotenv_digest(path)
            else:
                observed.record[InputKey("file", name)] = digest or UNKNOWN

    def _earlier_writer(self, path: str, signatures: list[str]) -> Writer | None:
        """Return the other run that wrote the file as this one read it, if one did."""
        outputs, this = self._state.outputs, self._context.writer
        writers = [writer for writer in outputs.writers(path) if not this or writer.name != this.name]
        if not writers or outputs.is_edited_in_place(path):
            return None
        is_as_read = signatures == [events.signature(path)]
        return outputs.writer_of_content(path, besides=this) if is_as_read else writers[0]

    def _inherit(self, path: str, writer: Writer) -> None:
        if writer.name not in self._outdated_by:
            cause = self._outdated_by[writer.name] = outdated_by(writer, self._context.commands, self._state)
            record = self._state.outputs.records.get(writer.record) or {}
            if cause:
                self._observed.outdated_writer = writer
            else:
                self._observed.record = record | self._observed.record
        if cause := self._outdated_by[writer.name]:
            self._observed.outdated[self._project.name_of(path)] = cause

    def _add_absences(self) -> None:
        for path, _ in self._others[events.MISS]:
            is_near = self._project.contains(path) or any(is_within(path, folder) for folder in self._locations)
            if not is_near or not self._project.may_be_input(path) or self._is_own_output(path):
                continue
            if self._state.packages.owners(path) is None and not self._is_excluded(path):
                self._observed.record.update({InputKey("absence", name): MISSING for name in self._names_of(path)})

    def _add_listings(self) -> None:
        """A run that listed a folder and read its CSV files would also have read one more."""
        patterns: dict[str, set[str]] = defaultdict(set)
        for path in self._reads:
            folder, name = os.path.split(path)
            patterns[folder].add(f"*{os.path.splitext(name)[1]}")
        for folder in list(patterns):
            patterns[os.path.dirname(folder)].add("*/")
        askers = defaultdict(set)
        for folder, asker in self._others[events.LIST]:
            askers[folder].add(asker)
        for folder in (askers.keys() | self._whole_folders) & patterns.keys():
            is_by_user = folder in self._whole_folders or any(map(self._is_users_code, filter(None, askers[folder])))
            if not is_by_user and ("*.py" in patterns[folder] or is_within(self._project.folder, folder)):
                continue  # Python lists every folder that it imports from.
            for pattern in patterns[folder]:
                if not self._may_match_outputs(folder, pattern):
                    for name in self._names_of(os.path.join(folder, pattern.rstrip("/"))):
                        self._put(InputKey("listing", name + "/" * pattern.endswith("/")))

    def _may_match_outputs(self, folder: str, pattern: str) -> bool:
        if pattern in ("*", "*/") and is_within(self._project.folder, folder):
            return True
        return self._has_outputs_under(folder, pattern.strip("*/"))

    def _add_variables(self, used: set[str]) -> None:
        environment = self._state.environment
        for location, variable in self._locations.items():
            is_for_outputs = any(is_within(path, location) for path in self._written)
            if variable in self._used_locations:
                self._put(InputKey("location", variable))
            if variable in self._used_locations or is_for_outputs:
                used -= {name for name in used if environment.get(name) == environment[variable]}
        search_path = [entry for entry in environment.get("PYTHONPATH", "").split(os.pathsep) if entry]
        for entry in search_path:  # Pointing it at another checkout changes the code, and leaves the old files as is.
            folder = os.path.normpath(os.path.join(self._project.folder, entry))
            if not is_within(self._project.folder, folder) and any(is_within(path, folder) for path in self._reads):
                used.add("PYTHONPATH")
        for name in used:
            self._put(InputKey("variable", name))
