"""Observe the functions that a plan names. They run inside hypotest's own process, which cannot be traced.

Python's audit hook reports what Python opens, and the call stack tells whose code opened it. For what compiled
libraries and child processes open, `folder_watch` listens to the project and to each folder that the code mentions.
"""

import builtins
import dataclasses
import functools
import os
import sys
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
from hypotest.runner.inputs.declared import Declared
from hypotest.runner.inputs.folder_watch import FolderWatch
from hypotest.runner.inputs.records import Event, Observed, observe
from hypotest.runner.inputs.runs import RunRecords

MOST_DATA_FILES = 100
"""If a data function opens more files than this, they are left to the digest of the data, which covers them."""

_active: list["FunctionObserver"] = []


class FunctionObserver:
    """Collects the events of one plan's functions, and tells which of the plan's Python files each belongs to."""

    def __init__(self, runs: RunRecords, plan: Plan, files: dict[str, Path]) -> None:
        self.runs = runs
        self._declared = {written: Declared.by_function(written, path, plan) for written, path in files.items()}
        self._files = {written: str(path.resolve()) for written, path in files.items()}
        self._modules = set(self._files.values())
        """The user's source files that this study has loaded."""
        self._events: dict[Event, set[str]] = defaultdict(set)
        """Each event, in order, with the source files whose code was running."""
        self._signatures: dict[str, str] = {}
        self._observed: dict[str, Observed] = {}
        self._recorder = events.Recorder(self._emit)
        self._started = time.time_ns()
        self._running: str | None = None
        self._called: set[tuple[str, str]] = set()
        self._data_events: list[tuple[Event, set[str]]] | None = None
        self._watch: FolderWatch | None = None
        self._is_traced = True
        self._thread = threading.local()
        self._assigned: dict[str, str | None] = {}

    @property
    def original_variables(self) -> dict[str, str | None]:
        """The values from before the code ran, of those variables that it has looked up and then set."""
        original = self.runs.state.environment
        names = {name for kind, name, asker in self._events if kind == events.VARIABLE and asker in self._modules}
        return {name: original.get(name) for name in names - {"PATH"} if original.get(name) != os.environ.get(name)}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Inside this block, the plan's code is observed. The variables that it sets for itself last only as long."""
        _install_audit_hook()
        _set_variables(self._assigned)
        with ExitStack() as stack:
            self._watch = stack.enter_context(FolderWatch(self.runs.state.project))
            stack.callback(events.observe_environment(self._emit))
            stack.callback(setattr, builtins, "__import__", original := builtins.__import__)
            builtins.__import__ = functools.partial(self._import, original)
            _active.append(self)
            stack.callback(_active.remove, self)
            try:
                yield
            finally:
                self._is_traced &= self._watch.is_complete
                stack.close()
                originals = self.original_variables
                self._assigned = {name: os.environ.get(name) for name in originals}
                _set_variables(originals)
                if any(kind == events.WRITE for kind, _, _ in self._events):
                    for written in self._files:
                        self.observed(written)

    @contextmanager
    def calling(self, path: Path, function: str) -> Iterator[None]:
        """Inside this block, one of the plan's files is being run, or one of its functions is."""
        if self._running or self not in _active:
            yield
            return
        assert self._watch
        self._watch.take_events()  # Those are hypotest's own, or another program's.
        is_first_call = (str(path), function) not in self._called and sys.getprofile() is None
        self._called.add((str(path), function))
        self._running = str(path)
        if is_first_call:
            sys.setprofile(self._look_for_paths)
        try:
            yield
        finally:
            if is_first_call:
                sys.setprofile(None)
            for event in self._watch.take_events(may_overflow=self._data_events is not None):
                self._emit(event)
            self._running = None

    @contextmanager
    def reading_data(self) -> Iterator[None]:
        held: list[tuple[Event, set[str]]] = []
        self._data_events = held
        try:
            yield
        finally:
            self._data_events = None
        if len({path for (_, path, _), _ in held}) <= MOST_DATA_FILES:
            for event, readers in held:
                self._add(event, readers)

    def observed(self, written: str) -> Observed:
        """Return what one of the plan's Python files has depended on so far."""
        if written not in self._observed:
            state = self.runs.state
            with self._unobserved():
                state.outputs.refresh()
                is_traced = self._is_traced and bool(self._watch and self._watch.is_complete)
                log = [(events.TRACED, "", "")] if is_traced else []
                log += [event for event in self._events_of(written) if not (is_traced and event[0] == events.UNTRACED)]
                context = dataclasses.replace(
                    self.runs.context(self._declared[written], self._started), in_process=True
                )
                observed = self._observed[written] = observe(log, context, state)
                if observed.written:
                    observed.enter_outputs(state.outputs.begin("", {}), state.outputs)
        return self._observed[written]

    def _events_of(self, written: str) -> list[Event]:
        """Return the events of a file's own code, and of the modules that it imports, whoever loaded those first."""
        log = list(self._events.items())
        imports = defaultdict(set)
        for (kind, path, _), readers in log:
            for reader in readers if kind == events.READ and path in self._modules else ():
                imports[reader].add(path)
        modules = [self._files[written]]
        for module in modules:
            modules += imports[module].difference(modules)
        return [event for event, readers in log if not readers.isdisjoint(modules)]

    def _emit(self, event: Event) -> None:
        kind, path, detail = event
        readers = self._readers()
        if not readers:
            return
        state = self.runs.state
        with self._unobserved():
            is_source = kind == events.READ and path.endswith(".py")
            if kind in (events.READ, events.LIST) and detail and state.project.may_be_input(path):
                if is_source and state.packages.owners(path) is None:
                    self._modules.add(path)
                    self._signatures.setdefault(path, detail)
                elif self._watch and self._data_events is None:
                    self._watch.add(path)
            elif kind == events.VARIABLE and detail in self._modules and self._watch:
                self._watch.add(state.environment.get(path, ""))
        is_data = kind in (events.READ, events.MISS, events.LIST) and not is_source and "site-packages" not in path
        if self._data_events is not None and is_data:
            self._data_events.append((event, readers))
        else:
            self._add(event, readers)

    def _add(self, event: Event, readers: set[str]) -> None:
        if not readers <= self._events[event]:
            self._events[event] |= readers
            self._observed.clear()

    def _readers(self) -> set[str]:
        """Return the user's source files whose code is running in this thread."""
        if getattr(self._thread, "is_busy", False):
            return set()
        readers = {self._running} if self._running else set()
        frame: FrameType | None = sys._getframe()
        while frame:
            file = frame.f_code.co_filename
            if file.endswith("linecache.py"):  # It reads sources only to quote them, in a warning or a traceback.
                return set()
            if file in self._modules:
                readers.add(file)
            frame = frame.f_back
        return readers

    @contextmanager
    def _unobserved(self) -> Iterator[None]:
        was_busy, self._thread.is_busy = getattr(self._thread, "is_busy", False), True
        try:
            yield
        finally:
            self._thread.is_busy = was_busy

    def _import(
        self, original: Any, /, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        """Count an import statement as reading its modules, also if they are loaded and nothing is opened."""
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

    def _look_for_paths(self, frame: FrameType, event: str, argument: Any) -> None:
        """Watch the folders of the paths that the user's code holds or passes to a library, before they are opened."""
        if event != "call" or self._watch is None:
            return
        values: Iterable[Any] = ()
        if frame.f_code.co_filename in self._modules:
            values = [*frame.f_code.co_consts, *([] if frame.f_locals is frame.f_globals else frame.f_locals.values())]
        elif frame.f_back and frame.f_back.f_code.co_filename in self._modules:
            # The first argument of a constructor is an object that is not ready for use.
            values = list(frame.f_locals.values())[frame.f_code.co_name == "__init__" :]
        if not values:
            return
        with self._unobserved():
            for value in values:
                for item in value[:100] if type(value) in (list, tuple) else [value]:
                    if type(item) is str or issubclass(type(item), PurePath):
                        self._watch.add(str(item))

    def handle_audit_event(self, name: str, arguments: tuple[Any, ...]) -> None:
        if self._readers():
            events.handle_audit_event(self._recorder, name, arguments, sys._getframe(2))


def _set_variables(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@functools.cache
def _install_audit_hook() -> None:
    """Python cannot remove an audit hook, so there is one for all studies, which is idle unless one is watching."""

    def audit_hook(name: str, arguments: tuple[Any, ...]) -> None:
        if _active and name in events.AUDIT_EVENTS:
            _active[-1].handle_audit_event(name, arguments)

    sys.addaudithook(audit_hook)
