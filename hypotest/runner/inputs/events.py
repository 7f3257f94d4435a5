"""The events that show what a process depends on, and the hooks that collect them inside Python.

An event is a tuple of three strings: its kind, the path or name that it is about, and a detail that depends on the
kind.

`startup/sitecustomize.py` also loads this module into the user's own interpreter. It must therefore import only small
parts of the standard library, and run on Python 3.8.
"""

from __future__ import annotations

import os
import stat
import sys

TYPE_CHECKING = False  # Importing typing would slow down the start of every Python process of a command.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType
    from typing import Any

    Event = tuple[str, str, str]

READ = "read"  # A file was opened for reading. The detail is its `file_signature` at that time.
WRITE = "write"  # The file was written, renamed to this path, or removed.
NOT_FOUND = "miss"  # The process looked for a file that did not exist.
LIST = "list"  # A folder was listed. The detail is the Python file that listed it, if known.
EXECUTE = "execute"  # A program was started. The detail is its `file_signature`.
VARIABLE = "variable"  # An environment variable was read. The detail is the Python file that read it.
PYTHON = "python"  # A Python process started with these hooks. The name is its version, the detail its sys.prefix.
TRACED = "traced"  # System calls are being traced, so every file that is opened is reported.
UNTRACED = "untraced"  # Some files may have been opened without being reported.

FOLDER, SPECIAL = "folder", "special"
"""What `file_signature` returns for a folder, and for anything else that is not a regular file, such as a pipe."""

# The environment variables that hypotest sets for a command's processes.
LOG_VARIABLE = "HYPOTEST_EVENT_LOG"  # The file in which all events are logged.
WRITE_LOG_VARIABLE = "HYPOTEST_WRITE_LOG"  # A file that gets a copy of each write event, for concurrent runs to see.
TRACED_VARIABLE = "HYPOTEST_TRACED"  # Set if their system calls are being traced.

_SYSTEM_PREFIXES = ("/proc/", "/sys/", "/lib/", "/lib64/", "/usr/lib/", "/etc/")
_PROGRAM_START_EVENTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_SITE_PACKAGES = f"{os.sep}site-packages{os.sep}"


def file_signature(path: str) -> str:
    """Return the file's size, mtime and ctime as a string, which changes whenever the file does.

    The result is `FOLDER` or `SPECIAL` for other types of file, and is empty if the path does not exist.
    """
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    if stat.S_ISREG(status.st_mode):
        return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    return FOLDER if stat.S_ISDIR(status.st_mode) else SPECIAL


class EventRecorder:
    """Turns file operations into events. Each method is called with an absolute path, before the operation."""

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self.emit = emit

    def on_open(self, path: str, flags: int) -> None:
        is_in_python_package = "-packages/" in path  # This covers both site-packages and Debian's dist-packages.
        if path.startswith(_SYSTEM_PREFIXES) and not is_in_python_package:
            return
        if _SITE_PACKAGES in path:  # Only the package's version matters, so this skips the call to stat.
            self.emit((READ, path, ""))
            return
        if path.endswith(".pyc") and os.path.basename(os.path.dirname(path)) == "__pycache__":
            self._on_open_bytecode(path)
            return
        signature_before = file_signature(path)
        if signature_before == FOLDER:
            self.emit((LIST, path, ""))
        elif signature_before != SPECIAL:
            may_read = not flags & (os.O_WRONLY | os.O_TRUNC)
            may_write = flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC)
            creates_file = flags & os.O_CREAT and not signature_before
            if may_read:
                self.emit((READ, path, signature_before) if signature_before else (NOT_FOUND, path, ""))
            if may_write or creates_file:
                self.on_write(path)

    def on_write(self, path: str) -> None:
        if "__pycache__" not in path:
            self.emit((WRITE, path, ""))

    def on_existence_check(self, path: str) -> None:
        """Record a check for a file that does not exist, since creating that file could change the result."""
        if _SITE_PACKAGES not in path and not path.startswith(_SYSTEM_PREFIXES) and not file_signature(path):
            self.emit((NOT_FOUND, path, ""))

    def on_execute(self, path: str) -> None:
        signature_before = file_signature(path)
        if signature_before:
            self.emit((EXECUTE, path, signature_before))

    def _on_open_bytecode(self, path: str) -> None:
        """Record the opening of a module's cached bytecode as a read of its .py file. Delete outdated bytecode."""
        folder, name = os.path.split(path)
        python_file = os.path.join(os.path.dirname(folder), name.partition(".")[0] + ".py")
        try:
            # Python checks its cached bytecode only against the size of the .py file and its mtime in whole seconds.
            # After a quick edit that keeps the size, it would run the old code while hypotest hashes the new file.
            python_file_status = os.stat(python_file)
            bytecode_status = os.stat(path)
            is_edited = python_file_status.st_ctime_ns > bytecode_status.st_mtime_ns
            if is_edited and int(python_file_status.st_mtime) <= int(bytecode_status.st_mtime):
                is_installed = f"{os.sep}lib{os.sep}python" in python_file.lower()
                if not is_installed and not python_file.startswith(_STANDARD_LIBRARY):
                    os.unlink(path)
        except OSError:
            pass
        self.on_open(python_file, os.O_RDONLY)


class EventLog:
    """Appends each distinct event to a file immediately, so that it survives a crash. Processes may share a log.

    Write events also go to a second file, in which concurrent runs can see what this run has written so far.
    """

    def __init__(self, path: str, write_log: str) -> None:
        self._log = path
        self._write_log = write_log
        self._seen: set[Event] = set()

    def __call__(self, event: Event) -> None:
        kind, subject, _ = event
        is_about_own_log = subject in (self._log, self._write_log)
        if event in self._seen or is_about_own_log:
            return
        self._seen.add(event)
        line = "\0".join(event).encode("utf-8", "surrogateescape") + b"\0"
        destinations = (self._log, self._write_log) if kind == WRITE else (self._log,)
        for path in destinations:
            # The file is opened for each event, because the user's code may close descriptors that it does not know.
            try:
                descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0))
            except FileNotFoundError:  # The run is over, or this process is in a container without that folder.
                continue
            try:
                os.write(descriptor, line)
            finally:
                os.close(descriptor)


def read_event_log(path: os.PathLike[str]) -> list[Event]:
    """Return the events that an `EventLog` has written."""
    with open(path, "rb") as file:
        fields = file.read().decode("utf-8", "surrogateescape").split("\0")
    # Each event is three fields that end in NUL. The last item of `fields` is therefore empty, or was cut off.
    return [(fields[start], fields[start + 1], fields[start + 2]) for start in range(0, len(fields) - 3, 3)]


def handle_audit_event(
    recorder: EventRecorder, name: str, arguments: tuple[Any, ...], caller: FrameType | None, record_files: bool = True
) -> None:
    """Translate one of Python's audit events (see `sys.addaudithook`) into calls to the recorder.

    If `record_files` is false, only folder listings are recorded, because the system call tracer sees everything else.
    """
    # A path that is an int is a file descriptor.
    if name in ("os.listdir", "os.scandir"):
        caller_file = find_calling_file(caller)
        folder = arguments[0]
        if caller_file and not isinstance(folder, int):
            recorder.emit((LIST, absolute_path(folder or "."), caller_file))
    elif not record_files:
        return
    elif name == "open":
        path, _mode, flags = arguments[:3]
        if not isinstance(path, int):
            recorder.on_open(absolute_path(path), flags or 0)
    elif name == "os.rename":
        old_path, new_path = arguments[:2]
        recorder.on_write(absolute_path(old_path))
        recorder.on_write(absolute_path(new_path))
    elif name == "os.remove":
        path, folder_descriptor = arguments[:2]
        if folder_descriptor in (-1, None):  # The path is not relative to a folder descriptor.
            recorder.on_write(absolute_path(path))
    elif name in _PROGRAM_START_EVENTS:  # These hooks cannot see which files the other program opens.
        recorder.emit((UNTRACED, "", ""))


AUDIT_EVENTS = frozenset(("open", "os.listdir", "os.scandir", "os.rename", "os.remove", *_PROGRAM_START_EVENTS))


def absolute_path(path: Any) -> str:
    """Return an absolute path. Symbolic links are kept, so that pointing one at another file counts as a change.

    A path with ".." is the exception, because its links must be resolved in order to find the parent folder.
    """
    text = os.fsdecode(path)
    return os.path.realpath(text) if ".." in text else os.path.abspath(text)


def find_calling_file(frame: FrameType | None) -> str:
    """Return the file of the nearest caller outside the standard library, or "" if the import system is calling."""
    while frame:
        file = frame.f_code.co_filename
        if "importlib" in file:
            return ""
        is_standard_library = file.startswith(("<frozen", _STANDARD_LIBRARY)) and _SITE_PACKAGES not in file
        if not is_standard_library:
            return file
        frame = frame.f_back
    return ""


def observe_environment(emit: Callable[[Event], None]) -> Callable[[], None]:
    """Emit an event for each variable that is looked up in `os.environ`. Return a function that stops this."""
    original_class: Any = type(os.environ)
    iterating_call_site: object = None  # The call site that most recently iterated over the environment.

    def call_site() -> tuple[str, int, int]:
        """Identify the nearest call outside the standard library by its file, frame and instruction."""
        frame: Any = sys._getframe(2)  # Skip this function, and the method of ObservedEnvironment that calls it.
        while frame.f_back and frame.f_code.co_filename.startswith(("<frozen", _STANDARD_LIBRARY)):
            if _SITE_PACKAGES in frame.f_code.co_filename:
                break
            frame = frame.f_back
        return frame.f_code.co_filename, id(frame), frame.f_lasti

    class ObservedEnvironment(original_class):  # type: ignore[misc]
        def __iter__(self) -> Iterator[str]:
            # Copying the environment iterates over it and then looks up every name from the same call site. Those
            # lookups do not count as uses.
            nonlocal iterating_call_site
            iterating_call_site = call_site()
            names: Iterator[str] = super().__iter__()
            return names

        def __getitem__(self, name: str) -> Any:
            this_call_site = call_site()
            if this_call_site != iterating_call_site and isinstance(name, str):
                calling_file, _frame_id, _instruction = this_call_site
                emit((VARIABLE, name, calling_file))
            return super().__getitem__(name)

    def stop() -> None:
        os.environ.__class__ = original_class

    os.environ.__class__ = ObservedEnvironment
    return stop


def observe_this_process() -> None:
    """Log the events of this process, which belongs to a user's command, for as long as it lives."""
    log = EventLog(os.environ[LOG_VARIABLE], os.environ[WRITE_LOG_VARIABLE])
    recorder = EventRecorder(log)
    record_files = not os.environ.get(TRACED_VARIABLE)

    def audit_hook(name: str, arguments: tuple[Any, ...]) -> None:
        if name in AUDIT_EVENTS:
            handle_audit_event(recorder, name, arguments, sys._getframe().f_back, record_files)

    log((PYTHON, sys.version.split()[0], sys.prefix))
    observe_environment(log)
    sys.addaudithook(audit_hook)
