"""Observe the inputs of the user-defined functions that a plan names.

These functions run inside hypotest's own process, whose system calls cannot be traced. Instead, Python's audit hook
reports what Python opens, and the call stack shows whose code opened it. To see what compiled libraries and child
processes open, `folder_watch` watches the project and each folder whose path the user's code handles.
"""

import builtins
import dataclasses
import functools
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from types import FrameType
from typing import Any

from hypotest.plan.schema import Plan
from hypotest.runner.inputs import events
from hypotest.runner.inputs.declarations import DeclaredInputs
from hypotest.runner.inputs.folder_watch import FolderWatcher
from hypotest.runner.inputs.record_builder import Event, RunObservation, analyze_events
from hypotest.runner.inputs.run_recorder import RunRecorder

MAX_DATA_FILES = 100
"""If a data function opens more files than this, they are not recorded. The hash of the loaded data covers them."""

_MAX_ITEMS_SEARCHED = 100
"""How many items of a list or tuple are searched for paths."""

_active_observers: list["FunctionObserver"] = []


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
            plan_path: DeclaredInputs.from_function(plan_path, path, plan) for plan_path, path in files.items()
        }
        self._files = {plan_path: str(path.resolve()) for plan_path, path in files.items()}
        self._modules = set(self._files.values())
        """The user's source files that this study has loaded."""
        self._events: dict[Event, set[str]] = defaultdict(set)
        """Each event in order, with the user's source files that were on the call stack when it happened."""
        self._signatures: dict[str, str] = {}
        """The signature (size and times) that each of the user's source files had when it was first read."""
        self._observations: dict[str, RunObservation] = {}
        self._event_recorder = events.EventRecorder(self._emit)
        self._started = time.time_ns()
        self._running_file: str | None = None
        self._called_functions: set[tuple[str, str]] = set()
        self._data_events: list[tuple[Event, set[str]]] | None = None
        """The events that `reading_data` holds back. It is None unless a data function is running."""
        self._watcher: FolderWatcher | None = None
        self._is_traced = True
        """Whether every file that was opened so far is certain to have caused an event."""
        self._thread = threading.local()
        self._assigned_variables: dict[str, str | None] = {}

    @property
    def original_variables(self) -> dict[str, str | None]:
        """The original values of the environment variables that the user's code has read and then changed."""
        original = self.recorder.state.environment
        names = {
            name for kind, name, caller_file in self._events if kind == events.VARIABLE and caller_file in self._modules
        }
        return {name: original.get(name) for name in names - {"PATH"} if original.get(name) != os.environ.get(name)}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Observe the plan's code inside this block.

        Environment variables that the code changes are restored on exit, and are changed again on the next entry.
        """
        _install_audit_hook()
        _set_variables(self._assigned_variables)
        with ExitStack() as stack:
            self._watcher = stack.enter_context(FolderWatcher(self.recorder.state.project))
            stack.callback(events.observe_environment(self._emit))
            original_import = builtins.__import__
            stack.callback(setattr, builtins, "__import__", original_import)
            builtins.__import__ = functools.partial(self._observe_import, original_import)
            _active_observers.append(self)
            stack.callback(_active_observers.remove, self)
            try:
                yield
            finally:
                self._is_traced &= self._watcher.is_complete
                stack.close()
                originals = self.original_variables
                self._assigned_variables = {name: os.environ.get(name) for name in originals}
                _set_variables(originals)
                if any(kind == events.WRITE for kind, _, _ in self._events):
                    for plan_path in self._files:
                        self.get_observation(plan_path)  # This adds the written files to the output history.

    @contextmanager
    def calling(self, path: Path, function: str) -> Iterator[None]:
        """Attribute the events inside this block to `path`, while that file or one of its functions runs.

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
            is_reading_data = self._data_events is not None
            for event in self._watcher.take_events(may_overflow=is_reading_data):
                self._emit(event)
            self._running_file = None

    @contextmanager
    def reading_data(self) -> Iterator[None]:
        """Hold back the file events of a data function, and keep them only if few files were opened."""
        buffered: list[tuple[Event, set[str]]] = []
        self._data_events = buffered
        try:
            yield
        finally:
            self._data_events = None
        if len({path for (_, path, _), _ in buffered}) <= MAX_DATA_FILES:
            for event, user_files in buffered:
                self._add_event(event, user_files)

    def get_observation(self, plan_path: str) -> RunObservation:
        """Return what one of the plan's Python files has depended on so far."""
        if plan_path not in self._observations:
            state = self.recorder.state
            with self._unobserved():
                state.outputs.refresh()
                is_traced = self._is_traced and bool(self._watcher and self._watcher.is_complete)
                log = [(events.TRACED, "", "")] if is_traced else []
                # If the watcher saw everything, the hook's warnings that it may have missed files do not apply.
                log += [
                    (kind, path, detail)
                    for kind, path, detail in self._events_of(plan_path)
                    if not (is_traced and kind == events.UNTRACED)
                ]
                context = dataclasses.replace(
                    self.recorder.make_context(self._declared[plan_path], self._started), in_process=True
                )
                observed = analyze_events(log, context, state)
                self._observations[plan_path] = observed
                if observed.written:
                    writer = state.outputs.begin(command="", record={})  # A function is not run by a command.
                    observed.record_outputs(writer, state.outputs)
        return self._observations[plan_path]

    def _events_of(self, plan_path: str) -> list[Event]:
        """Return the events of a file's code and of all modules that it imports, whichever file loaded them first."""
        log = list(self._events.items())
        imports = defaultdict(set)
        for (kind, path, _), user_files in log:
            if kind == events.READ and path in self._modules:
                for importer in user_files:
                    imports[importer].add(path)
        modules = [self._files[plan_path]]
        for module in modules:  # The list grows during the loop, until it holds all indirect imports.
            modules += imports[module].difference(modules)
        return [event for event, user_files in log if not user_files.isdisjoint(modules)]

    def _emit(self, event: Event) -> None:
        """Record an event if the user's code caused it, and watch any new folder that the event points to."""
        # For a read, `detail` is the file's signature. For a listing or a variable, it is the Python file that asked.
        # For a variable, `path` is its name.
        kind, path, detail = event
        user_files = self._find_user_files_on_stack()
        if not user_files:
            return
        state = self.recorder.state
        with self._unobserved():
            is_source = kind == events.READ and path.endswith(".py")
            if kind in (events.READ, events.LIST) and detail and state.project.may_be_input(path):
                if is_source and state.packages.find_owners(path) is None:  # It belongs to no installed package.
                    self._modules.add(path)
                    self._signatures.setdefault(path, detail)
                elif self._watcher and self._data_events is None:
                    self._watcher.watch_path(path)
            elif kind == events.VARIABLE and detail in self._modules and self._watcher:
                self._watcher.watch_path(state.environment.get(path, ""))
        is_data = kind in (events.READ, events.MISS, events.LIST) and not is_source and "site-packages" not in path
        if self._data_events is not None and is_data:
            self._data_events.append((event, user_files))
        else:
            self._add_event(event, user_files)

    def _add_event(self, event: Event, user_files: set[str]) -> None:
        if not user_files <= self._events[event]:
            self._events[event] |= user_files
            self._observations.clear()

    def _find_user_files_on_stack(self) -> set[str]:
        """Return the user's source files whose code is running in this thread."""
        if getattr(self._thread, "is_busy", False):
            return set()
        user_files = {self._running_file} if self._running_file else set()
        frame: FrameType | None = sys._getframe()
        while frame:
            file = frame.f_code.co_filename
            if file.endswith("linecache.py"):  # It reads sources only to quote them, in a warning or a traceback.
                return set()
            if file in self._modules:
                user_files.add(file)
            frame = frame.f_back
        return user_files

    @contextmanager
    def _unobserved(self) -> Iterator[None]:
        """Ignore this thread's events inside the block, so that the observer does not record its own reads."""
        was_busy = getattr(self._thread, "is_busy", False)
        self._thread.is_busy = True
        try:
            yield
        finally:
            self._thread.is_busy = was_busy

    def _observe_import(
        self, original: Any, /, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        """Wrap `__import__` to record an import as a read, even if the module is loaded and no file is opened."""
        module = original(name, globals, locals, fromlist, level)
        if isinstance(globals, dict) and globals.get("__file__") in self._modules:
            full_name = getattr(module, "__name__", name) if fromlist else name
            parts = full_name.split(".")
            names = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
            for imported in (*names, *(f"{full_name}.{member}" for member in fromlist or ())):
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
        if frame.f_code.co_filename in self._modules:
            values = list(frame.f_code.co_consts)
            if frame.f_locals is not frame.f_globals:  # This is a function, and not the top level of a module.
                values += frame.f_locals.values()
        elif frame.f_back and frame.f_back.f_code.co_filename in self._modules:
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
