"""Turn a run's events into its record: the inputs that the run had, each with its hash at that time.

An *event* is one observed action of the run, such as opening a file (see `events`). A run is *traced* if the operating
system reported every file that it opened. Otherwise, only what happened inside Python was observed.

The *project* is the folder tree that holds the plan and the user's code. Files are recorded under *portable names*,
such as paths relative to the plan, which stay valid on another machine. The inputs that are *declared* are those that
the plan names, under `code` and `inputs` or in the command line.

The *output history* remembers which run wrote each file, and what that run's inputs were. Such a run is the file's
*writer*. A file is *stale* if its writer's inputs have changed since.
"""

import dataclasses
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hypotest.registration.inputs import MISSING, SOURCE_SUFFIXES, InputKey
from hypotest.runner.commands.environment import is_python
from hypotest.runner.inputs import events
from hypotest.runner.inputs.declarations import DeclaredInputs
from hypotest.runner.inputs.journal import InputRecord
from hypotest.runner.inputs.output_history import OutputHistory, WriterRun
from hypotest.runner.inputs.project import is_within
from hypotest.runner.inputs.state import IN_COMMAND_PYTHON, IN_ENVIRONMENT_BIN, InputState, hash_dotenv, is_dotenv
from hypotest.runner.inputs.variables import find_mentioned_variables, is_tracked_variable
from hypotest.spec.errors import InputError

Event = tuple[str, str, str]
"""An event's kind, the name of what it concerns, and a detail such as a signature or the calling file."""

UNKNOWN_DIGEST = "unknown"
"""The placeholder hash of a file that changed after it was read, and before it could be hashed."""
UNTRACEABLE_LAUNCHERS = frozenset(
    ("docker", "podman", "singularity", "apptainer", "enroot", "srun", "sbatch", "ssh", "kubectl")
)
"""Programs that run their work where it cannot be traced: in a container, or on another machine."""
MAX_ARGUMENT_FOLDER_FILES, MAX_ARGUMENT_FOLDER_BYTES = 200_000, 5 * 10**9
"""Limits for a folder among a traced command's arguments. Beyond them, only the files that were read are inputs."""

_MAX_FILES_SCANNED_FOR_VARIABLES = 2000
_MAX_STALE_FILES_SHOWN = 10
_DOWNLOAD_CACHE = re.compile(r"[\\/](?:huggingface|torch)[\\/]hub[\\/]|[\\/]models--")
# The types of file that a compiled library is not expected to open, so that Python's audit hook sees every read.
_SUFFIXES_READ_BY_PYTHON_ONLY = (
    ".py",
    ".md",
    ".rst",
    ".tex",
    ".ipynb",
    ".yml",
    ".yaml",
    ".toml",
    ".cfg",
    ".ini",
    ".gitignore",
)


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """What is known about a run apart from its events."""

    declared: DeclaredInputs
    start_time_ns: int
    """When the run started, in nanoseconds by the clock of the file system."""
    command_digests: Collection[str]
    """The hashes of all commands in the plan."""
    small_files: Collection[str] = ()
    """The paths of the project's code and configuration files before the run."""
    history_entry: WriterRun | None = None
    """This run's own entry in the output history."""
    in_process: bool = False
    """Whether the run is a user-defined function in hypotest's process, as opposed to a command."""
    runs_being_analysed: frozenset[str] = frozenset()
    """The runs whose inputs are already being worked out.

    Finding a run's inputs means finding those of each run whose files it read. If two runs have read each other's
    files, this set ends the recursion.
    """


@dataclass
class RunObservation:
    """What a run turned out to depend on, and which files it left behind."""

    record: InputRecord = field(default_factory=dict)
    written_files: list[str] = field(default_factory=list)
    edited_in_place: list[str] = field(default_factory=list)
    """The user's code and configuration files that the run read and then rewrote."""
    stale_files: dict[str, str] = field(default_factory=dict)
    """The files that the run read although another run wrote them from different inputs, each with what differs."""
    stale_writer: WriterRun | None = None
    """One of the runs that wrote those stale files. Whatever this run wrote is stale for the same reason."""
    stale_inputs: InputRecord = field(default_factory=dict)
    """The inputs of `stale_writer`."""

    def add_written_files_to_history(self, history_entry: WriterRun, history: OutputHistory) -> None:
        """Add the files that the run has left to the output history, with the inputs that they derive from."""
        record = self.record
        stale_writer = self.stale_writer
        if stale_writer:  # The new files derive from stale ones, so they are recorded with the same outdated inputs.
            history_entry = dataclasses.replace(
                history_entry, plan_name=stale_writer.plan_name, command_digest=stale_writer.command_digest
            )
            record = record | self.stale_inputs
        history.finish(history_entry, record, written_files=self.written_files, edited_in_place=self.edited_in_place)


def analyze_events(log: Sequence[Event], context: RunContext, state: InputState) -> RunObservation:
    """Work out a run's inputs and outputs from its events.

    Call this soon after the run, while its files are still as it left them.

    Args:
        log: The run's events, in order.
        context: What else is known about the run.
        state: The current state of the inputs.

    Returns:
        The run's input record, and the files that it wrote.
    """
    observation = _RecordBuilder(log, context, state).build()
    state.hash_cache.save()
    return observation


def build_declared_record(declared: DeclaredInputs, state: InputState) -> InputRecord:
    """Return the record of the inputs that are known before a run.

    Variables that hold an absolute path are left out, because only the run shows whether the path is for input or
    output.
    """
    context = RunContext(declared=declared, start_time_ns=0, command_digests=())
    record = _RecordBuilder((), context, state, is_before_run=True).build().record
    path_variables = {name for name, value in state.environment.items() if os.path.isabs(value)}
    kept_variables = set(declared.variables) - path_variables
    return {key: digest for key, digest in record.items() if key.kind != "variable" or key.name in kept_variables}


def stale_files_error(stale_files: dict[str, str]) -> InputError:
    """Return the error for stale files, given each file's name and the change that made it stale."""
    shown = itertools.islice(stale_files.items(), _MAX_STALE_FILES_SHOWN)
    lines = [f"\n  {name}, written before a change to {cause}" for name, cause in shown]
    first_name = next(iter(stale_files))
    return InputError(
        f"the runs read stale files. An earlier run wrote them, and its inputs have changed since:{''.join(lines)}",
        "Delete or move those files, so that they are created again.\n"
        "If a file does not depend on what changed (a download, for example), list it or its folder in the plan: "
        f'inputs: ["{first_name}"]\n'
        f'If it has no effect on the results, exclude it: inputs: ["!{first_name}"]',
        code="stale_files_read",
        where=(),
    )


def find_writer_inputs(writer: WriterRun, context: RunContext, state: InputState) -> InputRecord:
    """Return the inputs of a run that wrote a file.

    A command that is still going, or was killed, has recorded only the inputs that were known at its start. The rest
    are read from its event log. The file has already been written, so whatever it depends on is in the log by now.
    """
    # The history stores input records apart from the runs, which refer to them by `record_id`.
    record = state.output_history.records.get(writer.record_id) or {}
    if writer.is_finished or not writer.event_log or writer.name in context.runs_being_analysed:
        return record
    try:
        log = events.read_event_log(Path(writer.event_log))
    except OSError:  # The run has just ended and removed its log.
        return state.output_history.records.get(state.output_history.reload(writer).record_id) or {}
    writer_context = RunContext(
        # Of the entries under the writer's `inputs` key, only the exclusions, such as "!log.txt", are needed here.
        declared=DeclaredInputs(listed_entries=tuple(writer.exclusions)),
        start_time_ns=int(writer.time * 1e9),  # For an unfinished run, `time` is when it started, in seconds.
        command_digests=context.command_digests,
        small_files=context.small_files,
        history_entry=writer,
        runs_being_analysed=context.runs_being_analysed | {writer.name},
    )
    return _RecordBuilder(log, writer_context, state).build().record | record


def find_staleness_cause(
    writer: WriterRun, writer_inputs: InputRecord, command_digests: Collection[str], state: InputState
) -> str | None:
    """Describe what has changed since a run wrote its files, or return None if nothing has."""
    is_command_of_this_plan = writer.command_digest and writer.plan_name == state.project.plan_name
    if is_command_of_this_plan and writer.command_digest not in command_digests:
        return "its command"
    differences = state.find_differences(writer_inputs)
    return next((difference.key.label for difference in differences), None)


class _RecordBuilder:
    """Builds the `RunObservation` of one run. The order of the calls in `build` matters."""

    def __init__(
        self, log: Sequence[Event], context: RunContext, state: InputState, is_before_run: bool = False
    ) -> None:
        self._context = context
        self._state = state
        self._project = state.project
        self._is_before_run = is_before_run
        self._observation = RunObservation()
        self._reads: dict[str, list[str]] = defaultdict(list)
        """Each file that was read before the run wrote to it, with its signatures at those times."""
        self._written: set[str] = set()
        self._other_events: dict[str, list[tuple[str, str]]] = defaultdict(list)
        """The name and detail of each event other than a read or write, by kind."""
        self._variable_by_path: dict[str, str] = {}
        """Maps an absolute path to the environment variable that holds it, with the longest path first."""
        self._used_path_variables: set[str] = set()
        self._fully_used_folders: set[str] = set()
        """The folders in which every file is an input, so that adding a file there changes the inputs."""
        self._staleness_causes: dict[str, str | None] = {}
        """For each run whose outputs were read, what has changed since it ran."""
        for kind, name, detail in log:
            if kind == events.WRITE:
                self._written.add(name)
            elif kind == events.READ:
                if not self._is_own_output(name):
                    self._reads[name].append(detail)
            else:
                self._other_events[kind].append((name, detail))

    def build(self) -> RunObservation:
        self._add_programs()
        self._add_packages()
        # The files that the plan names under `code` and `inputs`.
        declared_files = self._context.declared.listed_files(self._project)
        self._assume_read([*declared_files, *self._context.declared.argument_files(self._project)])
        for path, is_from_folder_or_pattern in declared_files.items():
            if is_from_folder_or_pattern:
                self._fully_used_folders.add(os.path.dirname(path))
        if not self._is_before_run:
            self._add_argument_folders()
            self._add_whole_project_if_untraced()
        # Keep the files that count as inputs. `can_be_input` rules out system files, Python environments and tools'
        # state files.
        self._reads = {
            path: signatures
            for path, signatures in self._reads.items()
            if (path in declared_files or self._project.can_be_input(path)) and not self._is_excluded(path)
        }
        variables = self._find_variables()
        for path, signatures in self._reads.items():
            self._add_file(path, signatures, is_declared=path in declared_files)
        self._add_files_not_found()
        self._add_folder_listings()
        self._add_variables(variables)
        self._observation.written_files = [path for path in self._surviving_outputs() if not self._is_excluded(path)]
        return self._observation

    def _is_own_output(self, path: str) -> bool:
        """Return whether the run has written this file so far, or has renamed a folder to a path that contains it."""
        if not self._written:
            return False
        while path not in self._written:
            path, name = os.path.split(path)
            if not name:  # The top of the file system has been reached.
                return False
        return True

    def _is_excluded(self, path: str) -> bool:
        declared = self._context.declared
        return bool(declared.listed_entries) and declared.excludes(self._project.portable_name(path))

    def _surviving_outputs(self) -> Iterable[str]:
        """Yield the files that the run wrote, apart from downloaded models.

        A file that no longer exists is left out as a temporary file, unless the run had read it before writing to it.
        """
        for path in sorted(self._written):
            if self._project.can_be_input(path) and not _DOWNLOAD_CACHE.search(path):
                if os.path.isdir(path):
                    yield from self._project.files_under(path)
                elif os.path.isfile(path) or path in self._reads:
                    yield path

    def _add_with_current_hash(self, key: InputKey) -> None:
        """Add an input with its current hash, unless the plan excludes it."""
        digest = self._state.digest(key)
        if digest is not None and not self._context.declared.excludes(key.name):
            self._observation.record[key] = digest

    def _add_programs(self) -> None:
        """Add the programs that were found on PATH. Programs started by their path count as files that were read."""
        for path, signature in self._other_events[events.EXECUTE]:
            name = os.path.basename(path)
            if is_python(name) or self._is_own_output(path):
                continue
            if self._state.which(name) != path:
                self._reads[path].append(signature)
            elif self._project.is_in_environment(path):
                # A program in a virtual environment's `bin` folder counts as a package that is installed there.
                self._add_with_current_hash(InputKey("package", name, IN_ENVIRONMENT_BIN))
            else:
                self._add_with_current_hash(InputKey("program", name))

    def _add_packages(self) -> None:
        """Replace the reads of installed packages' files with those packages' versions, and add Python's version."""
        for path in list(self._reads):
            owning_packages = self._state.packages.find_owners(path)
            if owning_packages is None:  # The file belongs to no installed package.
                continue
            del self._reads[path]
            for name, site_packages in owning_packages:
                # A label for the package's environment, by which its version is looked up again later.
                installed_in = self._state.label_for_install_folder(site_packages, in_process=self._context.in_process)
                key = InputKey("package", name, installed_in)
                if key not in self._observation.record:
                    self._add_with_current_hash(key)
        # Each Python process of the run logs one such event when it starts.
        for version, prefix in self._other_events[events.PYTHON]:
            # The default Python is the one on the PATH of commands. Any other is identified by its `sys.prefix`.
            is_default = version == self._state.digest(InputKey("package", "python"))
            installed_in = IN_COMMAND_PYTHON if is_default else self._project.portable_name(prefix)
            self._observation.record[InputKey("package", "python", installed_in)] = version

    def _assume_read(self, paths: Iterable[str]) -> None:
        """Treat these files as read although no event says so, unless this or another run wrote them."""
        for path in paths:
            if (
                path not in self._reads
                and not self._is_own_output(path)
                and not self._state.output_history.writers_of(path)
            ):
                self._reads[path] = [events.file_signature(path)]

    def _add_argument_folders(self) -> None:
        """If an argument of the command is a folder, treat all the files in it as read."""
        for folder in self._context.declared.argument_folders(self._project):
            if self._has_outputs_under(folder):  # It is a place for logs or checkpoints, so only what was read counts.
                continue
            files = self._project.files_under(folder)
            if self._is_traced:
                first_files = list(itertools.islice(files, MAX_ARGUMENT_FOLDER_FILES + 1))
                files = iter(first_files)
                unread = (path for path in first_files if path not in self._reads)
                if (
                    len(first_files) > MAX_ARGUMENT_FOLDER_FILES
                    or sum(map(os.path.getsize, unread)) > MAX_ARGUMENT_FOLDER_BYTES
                ):
                    continue
            user_files = [path for path in files if self._state.packages.find_owners(path) is None]
            self._assume_read(user_files)
            self._fully_used_folders.update(map(os.path.dirname, user_files))

    def _has_outputs_under(self, folder: str, suffix: str = "") -> bool:
        written = (path for path in self._written if is_within(path, folder) and path.endswith(suffix))
        return any(map(self._project.can_be_input, written)) or self._state.output_history.has_outputs_under(
            folder, suffix
        )

    @property
    def _is_traced(self) -> bool:
        """Whether the operating system reported every file that the run opened."""
        programs = {os.path.basename(path) for path, _ in self._other_events[events.EXECUTE]}
        return (
            # A TRACED event says that system calls were traced, and an UNTRACED event that some may have been missed.
            bool(self._other_events[events.TRACED])
            and not self._other_events[events.UNTRACED]
            and not programs & UNTRACEABLE_LAUNCHERS
        )

    def _add_whole_project_if_untraced(self) -> None:
        """If reads could not be traced, assume that the run read every file in the project.

        If only Python ran, its audit hook has seen all reads of source and configuration files, so the assumption is
        needed only for files that a compiled library might read.
        """
        if self._is_traced:
            return
        # An UNTRACED event says that files may have been opened unobserved, for example by a subprocess.
        started_programs = self._other_events[events.UNTRACED] or self._other_events[events.EXECUTE]
        is_python_alone = self._python_is_observed and not started_programs
        for path in self._project.files_under(self._project.top_folder):
            if path in self._reads or (is_python_alone and path.endswith(_SUFFIXES_READ_BY_PYTHON_ONLY)):
                continue
            _, _, ctime = events.file_signature(path).rpartition(":")  # A signature is "size:mtime:ctime".
            changed_at = int(ctime or 0)
            if changed_at > self._context.start_time_ns and not path.lower().endswith(SOURCE_SUFFIXES):
                self._written.add(path)
            elif self._state.packages.find_owners(path) is None:
                self._assume_read([path])

    @property
    def _python_is_observed(self) -> bool:
        return self._context.in_process or bool(self._other_events[events.PYTHON])

    def _find_variables(self) -> set[str]:
        """Return the environment variables that the user's code or command used, and fill in `_variable_by_path`.

        Variables that are not tracked, such as those for credentials, schedulers and devices, are left out.
        """
        environment = self._state.environment
        lookups = self._other_events[events.VARIABLE]
        used = {name for name, caller_file in lookups if self._is_users_code(caller_file)}
        used.update(self._context.declared.variables)
        source_files_first = sorted(self._reads, key=lambda path: not path.lower().endswith(SOURCE_SUFFIXES))
        files_to_scan = source_files_first[:_MAX_FILES_SCANNED_FOR_VARIABLES]
        used |= find_mentioned_variables(files_to_scan, environment, python_lookups_recorded=self._python_is_observed)
        used = set(filter(is_tracked_variable, used))
        for name in sorted(used | {name for name, _ in lookups if is_tracked_variable(name)}):
            value = environment.get(name, "")
            # A variable that only a library looked up, such as HF_HOME, is used to name the files under its path. That
            # is not done if the path contains the plan, since every file of the project would then be named after it.
            if os.path.isabs(value) and (name in used or not is_within(self._project.plan_folder, value)):
                self._variable_by_path[os.path.normpath(value)] = name
        self._variable_by_path = dict(sorted(self._variable_by_path.items(), key=lambda item: -len(item[0])))
        return used

    def _is_users_code(self, file: str) -> bool:
        if file == "<string>":  # As in python -c.
            return not self._context.in_process
        path = os.path.join(self._project.plan_folder, file)
        is_real_file = file[0] != "<"  # Python gives code without a file a name such as "<frozen os>".
        return is_real_file and self._project.can_be_input(path) and self._state.packages.find_owners(path) is None

    def _names_of(self, path: str) -> list[str]:
        """Return the names under which a file is recorded.

        A file under a folder that a variable points to is named `${VARIABLE}/...`, so that it is looked up wherever the
        variable points later. If it is in the project, it keeps its ordinary name as well.
        """
        for location, variable in self._variable_by_path.items():
            if is_within(path, location):
                self._used_path_variables.add(variable)
                name = f"${{{variable}}}{path[len(location) :].replace(os.sep, '/')}"
                return [name, self._project.portable_name(path)] if self._project.contains(path) else [name]
        return [self._project.portable_name(path)]

    def _add_file(self, path: str, signatures: list[str], *, is_declared: bool) -> None:
        """Add a file that the run read, with the hash that the file had when it was read."""
        hash_cache = self._state.hash_cache
        observation = self._observation
        digests = {
            hash_cache.digest_for_signature(path, signature or events.file_signature(path)) for signature in signatures
        }
        # The hash is unknown if the run read several versions of the file.
        digest = digests.pop() if len(digests) == 1 else None
        if path in self._written and digest and digest == hash_cache.digest(path):
            self._written.remove(path)  # It was written back as it was.
        writer = None if is_declared else self._find_earlier_writer(path, signatures)
        if writer:
            self._inherit_inputs(path, writer)
        elif digest is None and not os.path.exists(path):
            return
        elif path in self._written and path in self._context.small_files:
            observation.edited_in_place.append(path)
        for name in self._names_of(path):
            if writer:  # An input of the kind "output" is a file that another run wrote.
                observation.record[InputKey("output", name)] = digest or UNKNOWN_DIGEST
            elif digest and is_dotenv(path) and os.path.exists(path):
                # A `.env` file is hashed without its comments and credentials, so that an API key may be replaced.
                observation.record[InputKey("dotenv", name)] = hash_dotenv(path)
            else:
                observation.record[InputKey("file", name)] = digest or UNKNOWN_DIGEST

    def _find_earlier_writer(self, path: str, signatures: list[str]) -> WriterRun | None:
        """Return the other run that wrote the content which this run read, if there is one."""
        history = self._state.output_history
        this_run = self._context.history_entry
        writers = [writer for writer in history.writers_of(path) if not this_run or writer.name != this_run.name]
        if not writers or history.is_edited_in_place(path):
            return None
        is_unchanged_since_read = signatures == [events.file_signature(path)]
        latest_writer = writers[0]
        return history.writer_of_content(path, excluding=this_run) if is_unchanged_since_read else latest_writer

    def _inherit_inputs(self, path: str, writer: WriterRun) -> None:
        """Add the inputs of the run that wrote a file, or mark the file as stale if those inputs have changed."""
        if writer.name not in self._staleness_causes:
            record = find_writer_inputs(writer, self._context, self._state)
            cause = find_staleness_cause(writer, record, self._context.command_digests, self._state)
            self._staleness_causes[writer.name] = cause
            if cause:
                self._observation.stale_writer = writer
                self._observation.stale_inputs = record
            else:
                self._observation.record = record | self._observation.record
        cause = self._staleness_causes[writer.name]
        if cause:
            self._observation.stale_files[self._project.portable_name(path)] = cause

    def _add_files_not_found(self) -> None:
        """Add the files that the run looked for and did not find, since creating one could change its result."""
        for path, _ in self._other_events[events.NOT_FOUND]:
            is_in_known_folder = self._project.contains(path) or any(
                is_within(path, folder) for folder in self._variable_by_path
            )
            if not is_in_known_folder or not self._project.can_be_input(path) or self._is_own_output(path):
                continue
            if self._state.packages.find_owners(path) is None and not self._is_excluded(path):
                self._observation.record.update({InputKey("absence", name): MISSING for name in self._names_of(path)})

    def _add_folder_listings(self) -> None:
        """Add the listings of folders from which the run read files.

        A run that listed a folder and read its CSV files would also have read a new CSV file, so the names that match
        `*.csv` are an input.
        """
        patterns_by_folder: dict[str, set[str]] = defaultdict(set)
        for path in self._reads:
            folder, name = os.path.split(path)
            patterns_by_folder[folder].add(f"*{os.path.splitext(name)[1]}")
        for folder in list(patterns_by_folder):
            patterns_by_folder[os.path.dirname(folder)].add("*/")  # This pattern matches the subfolders.
        callers_by_folder = defaultdict(set)
        for folder, caller_file in self._other_events[events.LIST]:
            callers_by_folder[folder].add(caller_file)
        for folder in (callers_by_folder.keys() | self._fully_used_folders) & patterns_by_folder.keys():
            is_listed_by_user = folder in self._fully_used_folders or any(
                self._is_users_code(caller_file) for caller_file in callers_by_folder[folder] if caller_file
            )
            may_be_import_folder = "*.py" in patterns_by_folder[folder] or is_within(self._project.plan_folder, folder)
            if may_be_import_folder and not is_listed_by_user:
                continue  # Python itself lists every folder that it imports from.
            for pattern in patterns_by_folder[folder]:
                if not self._may_match_outputs(folder, pattern):
                    for name in self._names_of(os.path.join(folder, pattern.rstrip("/"))):
                        trailing_slash = "/" if pattern.endswith("/") else ""
                        self._add_with_current_hash(InputKey("listing", name + trailing_slash))

    def _may_match_outputs(self, folder: str, pattern: str) -> bool:
        """Return whether a listing may include files that runs write, so that it would change with every run."""
        if pattern in ("*", "*/") and is_within(self._project.plan_folder, folder):
            return True
        return self._has_outputs_under(folder, pattern.strip("*/"))

    def _add_variables(self, used: set[str]) -> None:
        """Add the environment variables that the run used.

        A variable that only says where files are read or written, such as DATA_DIR, may differ between machines. Its
        value is therefore not recorded. The files that were read under it are inputs instead.
        """
        environment = self._state.environment
        for location, variable in self._variable_by_path.items():
            is_for_outputs = any(is_within(path, location) for path in self._written)
            if variable in self._used_path_variables:  # An input of the kind "location" does not record the path.
                self._add_with_current_hash(InputKey("location", variable))
            if variable in self._used_path_variables or is_for_outputs:
                used -= {name for name in used if environment.get(name) == environment[variable]}
        search_path = [entry for entry in environment.get("PYTHONPATH", "").split(os.pathsep) if entry]
        # Pointing PYTHONPATH at another checkout changes the code without changing any file that was read.
        for entry in search_path:
            folder = os.path.normpath(os.path.join(self._project.plan_folder, entry))
            if not is_within(self._project.plan_folder, folder) and any(
                is_within(path, folder) for path in self._reads
            ):
                used.add("PYTHONPATH")
        for name in used:
            self._add_with_current_hash(InputKey("variable", name))
