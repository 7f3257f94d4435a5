"""Observe the inputs of the user-defined functions that a plan names.

These functions run inside hypotest's own process, whose system calls cannot be traced. Instead, Python's audit hook
reports what Python opens, and the call stack shows whose code opened it. To see what compiled libraries and child
processes open, `FolderWatcher` uses Linux's inotify to watch the project and each folder whose path appears in
the user's code or in its arguments.

Everything that is observed becomes an *event*: a tuple (kind, path, detail), such as the read of a file or of an
environment variable.
"""

import builtins
import dataclasses
import errno
import functools
import itertools
import os
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from types import FrameType
from typing import Any

from hypotest.plan.schema import Plan
from hypotest.runner.inputs import events
from hypotest.runner.inputs.declarations import DeclaredInputs
from hypotest.runner.inputs.project import Project, is_within
from hypotest.runner.inputs.record_builder import Event, RunObservation, analyze_events
from hypotest.runner.inputs.run_recorder import RunRecorder

MAX_DATA_FILES = 100
"""If a function that loads data opens more files than this, only the hash of the loaded data is recorded."""

_MAX_ITEMS_SEARCHED = 100
"""How many items of a list or tuple are searched for paths."""

_active_observers: list["FunctionObserver"] = []

MAX_PROJECT_FOLDERS, MAX_OTHER_FOLDERS = 5_000, 200
"""The most folders to watch in the project, and under each further folder that the user's code refers to."""
_MAX_PATH_LENGTH = 4096


class FunctionObserver:
    """Collects the events of a plan's functions, and attributes each event to the plan's Python files.

    Args:
        recorder: The recorder of the study's runs.
        plan: The plan.
        files: The location of each Python file, by its path as written in the plan.
    """

    def __init__(self, recorder: RunRecorder, plan: Plan, files: dict[str, Path]) -> None:
        self.recorder = recorder
        self._declared = {
            path_in_plan: DeclaredInputs.from_function(path_in_plan, path, plan) for path_in_plan, path in files.items()
        }
        self._python_file_paths = {path_in_plan: str(path.resolve()) for path_in_plan, path in files.items()}
        self._user_modules = set(self._python_file_paths.values())
        """The user's source files that this study has loaded."""
        self._user_files_by_event: dict[Event, set[str]] = defaultdict(set)
        """Each event in order, with the user's source files that were on the call stack when it happened."""
        self._signatures: dict[str, str] = {}
        """The signature (size and times) that each of the user's source files had when it was first read."""
        self._observations: dict[str, RunObservation] = {}
        """The cached results of `get_observation`. A new event clears them."""
        self._event_recorder = events.EventRecorder(self._emit)
        self._start_time_ns = time.time_ns()
        self._running_file: str | None = None
        """Inside `calling`, the Python file that is being imported or called."""
        self._called_functions: set[tuple[str, str]] = set()
        self._buffered_data_events: list[tuple[Event, set[str]]] | None = None
        """The events that `skip_reads_of_many_data_files` buffers. It is None unless the user's function that loads
        data is running.
        """
        self._watcher: FolderWatcher | None = None
        self._saw_every_open = True
        """Whether every file that was opened so far is certain to have caused an event."""
        self._thread_state = threading.local()
        self._assigned_variables: dict[str, str | None] = {}
        """The environment variables that the user's code has set. `watching` sets them again on each entry."""

    @property
    def original_variables(self) -> dict[str, str | None]:
        """The original values of the environment variables that the user's code has read and then changed."""
        original = self.recorder.current_inputs.environment  # The variables with which a run starts.
        names = {
            name
            for kind, name, caller_file in self._user_files_by_event
            if kind == events.VARIABLE and caller_file in self._user_modules
        }
        return {name: original.get(name) for name in names - {"PATH"} if original.get(name) != os.environ.get(name)}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Observe the plan's code inside this context.

        Environment variables that the code changes are restored on exit, and are changed again on the next entry.
        """
        _install_audit_hook()
        _set_variables(self._assigned_variables)
        with ExitStack() as stack:
            self._watcher = stack.enter_context(FolderWatcher(self.recorder.current_inputs.project))
            stop_observing_environment = events.observe_environment(self._emit)
            stack.callback(stop_observing_environment)
            original_import = builtins.__import__
            stack.callback(setattr, builtins, "__import__", original_import)
            builtins.__import__ = functools.partial(self._observe_import, original_import)
            _active_observers.append(self)
            stack.callback(_active_observers.remove, self)
            try:
                yield
            finally:
                self._saw_every_open &= self._watcher.is_complete
                stack.close()
                originals = self.original_variables
                self._assigned_variables = {name: os.environ.get(name) for name in originals}
                _set_variables(originals)
                if any(kind == events.WRITE for kind, _, _ in self._user_files_by_event):
                    for path_in_plan in self._python_file_paths:
                        self.get_observation(path_in_plan)  # This also records which code wrote each file.

    @contextmanager
    def calling(self, path: Path, function: str) -> Iterator[None]:
        """Attribute the events inside this context to the Python file at `path`, which is being imported or called.

        During a function's first call, a profiler also looks for paths whose folders should be watched.
        """
        if self._running_file or self not in _active_observers:
            yield
            return
        assert self._watcher
        self._watcher.take_events()  # Discard earlier events, which came from hypotest or another program.
        is_first_call = (str(path), function) not in self._called_functions and sys.getprofile() is None
        self._called_functions.add((str(path), function))
        self._running_file = str(path)
        if is_first_call:
            sys.setprofile(self._watch_paths_in_call)
        try:
            yield
        finally:
            if is_first_call:
                sys.setprofile(None)
            # Loading data may open enough files to overflow inotify's queue. That does no harm, because the reads of a
            # function that opens more than `MAX_DATA_FILES` data files are discarded anyway.
            is_reading_data = self._buffered_data_events is not None
            for event in self._watcher.take_events(ignore_overflow=is_reading_data):
                self._emit(event)
            self._running_file = None

    @contextmanager
    def skip_reads_of_many_data_files(self) -> Iterator[None]:
        """Buffer the file events of a function that loads data, and record them only if few files were opened."""
        buffered: list[tuple[Event, set[str]]] = []
        self._buffered_data_events = buffered
        try:
            yield
        finally:
            self._buffered_data_events = None
        if len({path for (_, path, _), _ in buffered}) <= MAX_DATA_FILES:
            for event, user_files in buffered:
                self._add_event(event, user_files)

    def get_observation(self, path_in_plan: str) -> RunObservation:
        """Return what one of the plan's Python files has depended on so far."""
        if path_in_plan not in self._observations:
            state = self.recorder.current_inputs
            with self._unobserved():
                # The output history records which code wrote which files, so that stale files can be detected later.
                state.output_history.refresh()
                saw_every_open = self._saw_every_open and bool(self._watcher and self._watcher.is_complete)
                file_events = [(events.TRACED, "", "")] if saw_every_open else []
                # A TRACED event says that no opened file was missed. The audit hook emits UNTRACED when it may have
                # missed some, which does not matter if the watcher saw them all.
                file_events += [
                    (kind, path, detail)
                    for kind, path, detail in self._events_of(path_in_plan)
                    if not (saw_every_open and kind == events.UNTRACED)
                ]
                context = dataclasses.replace(
                    self.recorder.make_context(self._declared[path_in_plan], self._start_time_ns), in_process=True
                )
                observed = analyze_events(file_events, context, state)
                self._observations[path_in_plan] = observed
                if observed.written_files:
                    history_entry = state.output_history.begin(command_digest="", record={})  # There is no command.
                    observed.add_written_files_to_history(history_entry, state.output_history)
        return self._observations[path_in_plan]

    def _events_of(self, path_in_plan: str) -> list[Event]:
        """Return the events of a file's code and of all modules that it imports, whichever file loaded them first."""
        events_with_user_files = list(self._user_files_by_event.items())
        imports = defaultdict(set)
        for (kind, path, _), user_files in events_with_user_files:
            if kind == events.READ and path in self._user_modules:
                for importer in user_files:
                    imports[importer].add(path)
        modules = [self._python_file_paths[path_in_plan]]
        for module in modules:  # The list grows during the loop, until it holds all indirect imports.
            modules += imports[module].difference(modules)
        return [event for event, user_files in events_with_user_files if not user_files.isdisjoint(modules)]

    def _emit(self, event: Event) -> None:
        """Record an event if the user's code caused it, and watch any new folder that the event points to."""
        # For a read, `detail` is the file's signature. For a listing or a variable, it is the Python file that asked.
        # For a variable, `path` is its name.
        kind, path, detail = event
        user_files = self._find_user_files_on_stack()
        if not user_files:
            return
        state = self.recorder.current_inputs
        with self._unobserved():
            is_python_file = kind == events.READ and path.endswith(".py")
            if kind in (events.READ, events.LIST) and detail and state.project.can_be_input(path):
                if is_python_file and state.packages.find_owners(path) is None:  # It belongs to no installed package.
                    self._user_modules.add(path)
                    self._signatures.setdefault(path, detail)
                elif self._watcher and self._buffered_data_events is None:
                    self._watcher.watch_path(path)
            elif kind == events.VARIABLE and detail in self._user_modules and self._watcher:
                self._watcher.watch_path(state.environment.get(path, ""))
        is_file_access = kind in (events.READ, events.NOT_FOUND, events.LIST)
        is_data = is_file_access and not is_python_file and "site-packages" not in path
        if self._buffered_data_events is not None and is_data:
            self._buffered_data_events.append((event, user_files))
        else:
            self._add_event(event, user_files)

    def _add_event(self, event: Event, user_files: set[str]) -> None:
        if not user_files <= self._user_files_by_event[event]:
            self._user_files_by_event[event] |= user_files
            self._observations.clear()

    def _find_user_files_on_stack(self) -> set[str]:
        """Return the user's source files whose code is running in this thread."""
        if getattr(self._thread_state, "is_unobserved", False):
            return set()
        user_files = {self._running_file} if self._running_file else set()
        frame: FrameType | None = sys._getframe()
        while frame:
            file = frame.f_code.co_filename
            if file.endswith("linecache.py"):  # It reads sources only to quote them, in a warning or a traceback.
                return set()
            if file in self._user_modules:
                user_files.add(file)
            frame = frame.f_back
        return user_files

    @contextmanager
    def _unobserved(self) -> Iterator[None]:
        """Ignore this thread's events inside this context, so that the observer does not record its own reads."""
        was_unobserved = getattr(self._thread_state, "is_unobserved", False)
        self._thread_state.is_unobserved = True
        try:
            yield
        finally:
            self._thread_state.is_unobserved = was_unobserved

    def _observe_import(
        self, original: Any, /, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        """Wrap `__import__` to record an import as a read, even if the module is loaded and no file is opened."""
        module = original(name, globals, locals, fromlist, level)
        if isinstance(globals, dict) and globals.get("__file__") in self._user_modules:
            full_name = getattr(module, "__name__", name) if fromlist else name
            parts = full_name.split(".")
            # "from a.b import c" imports a and a.b, and also a.b.c if that is a module.
            names = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
            names += [f"{full_name}.{member}" for member in fromlist or ()]
            for imported in names:
                file = getattr(sys.modules.get(imported), "__dict__", {}).get("__file__")
                if isinstance(file, str) and os.path.isabs(file):
                    self._emit((events.READ, file, self._signatures.get(file, "")))
        return module

    def _watch_paths_in_call(self, frame: FrameType, event: str, argument: Any) -> None:
        """Watch the folder of each path that the user's code holds or passes to a library, before it is opened.

        This is a profile function for `sys.setprofile`.
        """
        if event != "call" or self._watcher is None:
            return
        values: list[Any] = []
        if frame.f_code.co_filename in self._user_modules:
            values = list(frame.f_code.co_consts)
            if frame.f_locals is not frame.f_globals:  # This is a function, and not the top level of a module.
                values += frame.f_locals.values()
        elif frame.f_back and frame.f_back.f_code.co_filename in self._user_modules:
            values = list(frame.f_locals.values())
            if frame.f_code.co_name == "__init__":  # Skip `self`, which is not initialized yet.
                values = values[1:]
        if not values:
            return
        with self._unobserved():
            for value in values:
                items = value[:_MAX_ITEMS_SEARCHED] if type(value) in (list, tuple) else [value]
                for item in items:
                    if type(item) is str or issubclass(type(item), PurePath):
                        self._watcher.watch_path(str(item))

    def handle_audit_event(self, name: str, arguments: tuple[Any, ...]) -> None:
        if self._find_user_files_on_stack():
            caller = sys._getframe(2)  # Skip this method and the audit hook.
            events.handle_audit_event(self._event_recorder, name, arguments, caller)


def _set_variables(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@functools.cache
def _install_audit_hook() -> None:
    """Install one audit hook for all studies, since Python cannot remove a hook. It idles without an observer."""

    def audit_hook(name: str, arguments: tuple[Any, ...]) -> None:
        if _active_observers and name in events.AUDIT_EVENTS:
            _active_observers[-1].handle_audit_event(name, arguments)

    sys.addaudithook(audit_hook)


class FolderWatcher:
    """A context manager that watches the project's folders, and other folders as they are added.

    On other systems than Linux it reports no events.
    """

    def __init__(self, project: Project) -> None:
        self.is_complete = False
        """Whether every file that was opened in the project is certain to have caused an event."""
        self._project = project
        self._inotify: Any = None
        self._folders: dict[int, str] = {}
        """The watched folders, by inotify's watch descriptor."""
        self._texts_already_checked: set[str] = set()
        self._noisy_folders = {os.path.realpath(tempfile.gettempdir()), os.path.expanduser("~")}
        """These are never watched, because other programs open files in them all the time."""

    def __enter__(self) -> "FolderWatcher":
        if sys.platform == "linux":
            from inotify_simple import INotify

            try:
                self._inotify = INotify(nonblocking=True)
            except OSError:  # The user has reached the system's limit on inotify instances.
                return self
            self.is_complete = True
            folders = self._project.folders_under(self._project.top_folder)
            self._watch(itertools.islice(folders, MAX_PROJECT_FOLDERS))
            has_unwatched_folders = next(folders, None) is not None
            self.is_complete &= not has_unwatched_folders
        return self

    def __exit__(self, *details: object) -> None:
        if self._inotify:
            self._inotify.close()
        self._inotify = None

    def watch_path(self, text: str) -> None:
        """If the string is the path of a folder, watch that folder. For a file, watch the folder that holds it."""
        may_be_path = os.sep in text and len(text) <= _MAX_PATH_LENGTH
        if not self._inotify or not may_be_path or text in self._texts_already_checked:
            return
        self._texts_already_checked.add(text)
        text = os.path.expanduser(text)
        signature = events.file_signature(text)
        if signature in ("", events.SPECIAL):  # The path is missing, or is a device or a pipe.
            return
        path = os.path.realpath(text)
        folder = path if signature == events.FOLDER else os.path.dirname(path)
        if folder in self._noisy_folders or not self._project.may_hold_inputs(folder):
            return
        if signature != events.FOLDER:
            self._watch([folder])
        elif not is_within(self._project.plan_folder, folder):
            # A folder that contains the plan is skipped, because its path is too general to show what will be read.
            self._watch(itertools.islice(self._project.folders_under(folder), MAX_OTHER_FOLDERS))

    def take_events(self, *, ignore_overflow: bool = True) -> list[tuple[str, str, str]]:
        """Return the events since the last call, except for Python sources, which Python's audit hook reports.

        An event is (kind, path, detail). The detail of a read is the file's signature: its size and times.

        If the kernel's queue has overflowed, events were lost. `is_complete` then becomes false, unless
        `ignore_overflow` is set.
        """
        if not self._inotify:
            return []
        from inotify_simple import flags

        # These dicts serve as ordered sets.
        opened: dict[str, None] = {}
        written: dict[str, None] = {}
        for event in self._inotify.read(timeout=0):
            if event.mask & flags.Q_OVERFLOW:
                self.is_complete &= ignore_overflow
            elif event.name and not event.mask & flags.ISDIR and not event.name.endswith((".py", ".pyc")):
                path = os.path.join(self._folders[event.wd], event.name)
                if event.mask & flags.OPEN:
                    opened[path] = None
                else:
                    written[path] = None
        # Writing a file also causes an OPEN event, which must not count as a read.
        reads = [(events.READ, path, events.file_signature(path)) for path in opened if path not in written]
        writes = [(events.WRITE, path, "") for path in written]
        return writes + [(kind, path, signature) for kind, path, signature in reads if signature]

    def _watch(self, folders: Iterable[str]) -> None:
        from inotify_simple import flags

        for folder in folders:
            try:
                self._folders[self._inotify.add_watch(folder, flags.OPEN | flags.CLOSE_WRITE | flags.MOVED_TO)] = folder
            except OSError as error:
                self.is_complete &= error.errno != errno.ENOSPC  # ENOSPC means that the limit on watches is reached.
