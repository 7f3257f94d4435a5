"""The events that show what a process depends on, and the hooks that collect them inside Python.

This module is also loaded into the user's own interpreter, by `startup/sitecustomize.py`. It must therefore import
only small parts of the standard library, and run on Python 3.8.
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
    """Its kind, the path or name that it is about, and a detail that depends on the kind."""

READ = "read"  # The detail is the file's signature when it was opened.
WRITE = "write"  # The file was written, renamed to this path, or removed.
MISS = "miss"  # The process looked for a file that did not exist.
LIST = "list"  # A folder was listed. The detail is the Python file that asked, if that is known.
EXECUTE = "execute"  # The detail is the program's signature.
VARIABLE = "variable"  # The detail is the Python file that looked the variable up.
PYTHON = "python"  # A Python process has these hooks. The name is its version, and the detail its prefix.
TRACED = "traced"  # The operating system reports every file that is opened.
UNTRACED = "untraced"  # Some files may have been opened without being reported.

FOLDER, SPECIAL = "folder", "special"
LOG_VARIABLE = "HYPOTEST_EVENT_LOG"
WRITE_LOG_VARIABLE = "HYPOTEST_WRITE_LOG"
TRACED_VARIABLE = "HYPOTEST_TRACED"

_SYSTEM_PREFIXES = ("/proc/", "/sys/", "/lib/", "/lib64/", "/usr/lib/", "/etc/")
_STARTS_PROGRAM = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_SITE_PACKAGES = f"{os.sep}site-packages{os.sep}"


def signature(path: str) -> str:
    """Return a text that changes whenever the file does: its size and times. It is empty if nothing is there."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    if stat.S_ISREG(status.st_mode):
        return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    return FOLDER if stat.S_ISDIR(status.st_mode) else SPECIAL


class Recorder:
    """Turns file operations into events. Each method is called with an absolute path, before the operation happens."""

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self.emit = emit

    def opening(self, path: str, flags: int) -> None:
        if path.startswith(_SYSTEM_PREFIXES) and "-packages/" not in path:
            return
        if _SITE_PACKAGES in path:  # Only the package's version matters, so this skips the call to stat.
            self.emit((READ, path, ""))
            return
        if path.endswith(".pyc") and os.path.basename(os.path.dirname(path)) == "__pycache__":
            self._opening_bytecode(path)
            return
        before = signature(path)
        if before == FOLDER:
            self.emit((LIST, path, ""))
        elif before != SPECIAL:
            if not flags & (os.O_WRONLY | os.O_TRUNC):
                self.emit((READ, path, before) if before else (MISS, path, ""))
            if flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC) or (flags & os.O_CREAT and not before):
                self.writing(path)

    def writing(self, path: str) -> None:
        if "__pycache__" not in path:
            self.emit((WRITE, path, ""))

    def probing(self, path: str) -> None:
        """Note a test for a file that does not exist, since creating that file could change the result."""
        if _SITE_PACKAGES not in path and not path.startswith(_SYSTEM_PREFIXES) and not signature(path):
            self.emit((MISS, path, ""))

    def executing(self, path: str) -> None:
        before = signature(path)
        if before:
            self.emit((EXECUTE, path, before))

    def _opening_bytecode(self, path: str) -> None:
        """Python reads a module's cached bytecode instead of its source, so this counts as reading the source."""
        folder, name = os.path.split(path)
        source = os.path.join(os.path.dirname(folder), name.partition(".")[0] + ".py")
        try:
            # Python trusts the bytecode after an edit that keeps the size and falls within the same second.
            edited, compiled = os.stat(source), os.stat(path)
            if edited.st_ctime_ns > compiled.st_mtime_ns and int(edited.st_mtime) <= int(compiled.st_mtime):
                is_installed = f"{os.sep}lib{os.sep}python" in source.lower() or source.startswith(_STANDARD_LIBRARY)
                if not is_installed:
                    os.unlink(path)
        except OSError:
            pass
        self.opening(source, os.O_RDONLY)


class EventLog:
    """Appends each distinct event to a file at once, so that it survives a crash. Several processes may share one.

    Writes also go to a second file, in which other runs can see what this one has written so far.
    """

    def __init__(self, path: str, write_log: str) -> None:
        self._paths = (path, write_log)
        self._seen: set[Event] = set()

    def __call__(self, event: Event) -> None:
        if event in self._seen or event[1] in self._paths:
            return
        self._seen.add(event)
        line = "\0".join(event).encode("utf-8", "surrogateescape") + b"\0"
        for path in self._paths if event[0] == WRITE else self._paths[:1]:
            # The file is opened for each event, because the user's code may close descriptors that it does not know.
            try:
                descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0))
            except FileNotFoundError:  # The run is over, or this process is in a container without that folder.
                continue
            try:
                os.write(descriptor, line)
            finally:
                os.close(descriptor)


def read_log(path: os.PathLike[str]) -> list[Event]:
    """Return the events that an `EventLog` has written."""
    with open(path, "rb") as file:
        fields = file.read().decode("utf-8", "surrogateescape").split("\0")
    return [(fields[start], fields[start + 1], fields[start + 2]) for start in range(0, len(fields) - 3, 3)]


def handle_audit_event(
    recorder: Recorder, name: str, arguments: tuple[Any, ...], caller: FrameType | None, files: bool = True
) -> None:
    """Pass one of Python's audit events to the recorder. Without `files`, only listings of folders are passed."""
    if name in ("os.listdir", "os.scandir"):
        asker = calling_file(caller)
        if asker and not isinstance(arguments[0], int):
            recorder.emit((LIST, absolute(arguments[0] or "."), asker))
    elif not files:
        return
    elif name == "open" and not isinstance(arguments[0], int):
        recorder.opening(absolute(arguments[0]), arguments[2] or 0)
    elif name == "os.rename":
        recorder.writing(absolute(arguments[0]))
        recorder.writing(absolute(arguments[1]))
    elif name == "os.remove" and arguments[1] in (-1, None):
        recorder.writing(absolute(arguments[0]))
    elif name in _STARTS_PROGRAM:
        recorder.emit((UNTRACED, "", ""))


AUDIT_EVENTS = frozenset(("open", "os.listdir", "os.scandir", "os.rename", "os.remove", *_STARTS_PROGRAM))


def absolute(path: Any) -> str:
    """Return an absolute path that still goes through the same symbolic links, so that retargeting one is noticed."""
    text = os.fsdecode(path)
    return os.path.realpath(text) if ".." in text else os.path.abspath(text)


def calling_file(frame: FrameType | None) -> str:
    """Return the nearest caller's file outside the standard library, or nothing if the import system is calling."""
    while frame:
        file = frame.f_code.co_filename
        if "importlib" in file:
            return ""
        if not (file.startswith(("<frozen", _STANDARD_LIBRARY)) and _SITE_PACKAGES not in file):
            return file
        frame = frame.f_back
    return ""


def observe_environment(emit: Callable[[Event], None]) -> Callable[[], None]:
    """Report each variable that is looked up by name in `os.environ`. Returns a function that ends this."""
    original: Any = type(os.environ)
    copying: list[object] = [None]

    def call_site() -> tuple[str, int, int]:
        frame: Any = sys._getframe(2)
        while frame.f_back and frame.f_code.co_filename.startswith(("<frozen", _STANDARD_LIBRARY)):
            if _SITE_PACKAGES in frame.f_code.co_filename:
                break
            frame = frame.f_back
        return frame.f_code.co_filename, id(frame), frame.f_lasti

    class ObservedEnvironment(original):  # type: ignore[misc]
        def __iter__(self) -> Iterator[str]:
            copying[0] = call_site()  # Copying the whole environment looks up every name, and uses none of them.
            names: Iterator[str] = super().__iter__()
            return names

        def __getitem__(self, name: str) -> Any:
            site = call_site()
            if site != copying[0] and isinstance(name, str):
                emit((VARIABLE, name, site[0]))
            return super().__getitem__(name)

    def stop() -> None:
        os.environ.__class__ = original

    os.environ.__class__ = ObservedEnvironment
    return stop


def observe_this_process() -> None:
    """Log this process's events for as long as it lives. It is one of a command's."""
    log = EventLog(os.environ[LOG_VARIABLE], os.environ[WRITE_LOG_VARIABLE])
    recorder, files = Recorder(log), not os.environ.get(TRACED_VARIABLE)

    def audit_hook(name: str, arguments: tuple[Any, ...]) -> None:
        if name in AUDIT_EVENTS:
            handle_audit_event(recorder, name, arguments, sys._getframe().f_back, files)

    log((PYTHON, sys.version.split()[0], sys.prefix))
    observe_environment(log)
    sys.addaudithook(audit_hook)
