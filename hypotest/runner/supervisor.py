"""Supervise one user command: log its output, observe its inputs, and leave none of its processes behind.

This file is run as a script, between hypotest and the command. Its arguments are its `SupervisorSettings` as JSON,
followed by the command. It prints how the command failed, or an empty line after a success. It terminates all of the
command's processes when the command finishes, when the time limit is reached, or when hypotest exits. The script
notices that hypotest has exited, even by being killed, because its own standard input closes.
"""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import IO, NamedTuple

import psutil

if __name__ == "__main__":  # This script has the command's PYTHONPATH, which may not include hypotest.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))

from hypotest.runner.inputs import events, syscalls

GRACE_SECONDS = 3
"""The seconds between SIGTERM and SIGKILL."""
_PR_SET_CHILD_SUBREAPER = 36  # This prctl option makes orphaned descendants children of this process.
_STDIN, _STDOUT = 0, 1
INTERRUPTED = "was interrupted"
"""The failure that is reported if the supervisor gets SIGTERM, or hypotest exits, while the command is running."""


class SupervisorSettings(NamedTuple):
    """The options that hypotest passes to the supervisor script."""

    timeout: float
    """The time limit in seconds, or 0 for none."""
    log: str
    """The file for what the command prints."""
    log_limit: int
    """The maximum size of the log, in bytes."""
    event_log: str
    """The file that logs each event of the command, such as opening a file or reading an environment variable."""
    write_log: str
    """A second log with only the files that the command writes, so that concurrent runs can see them."""
    may_trace: bool
    """Whether the command's system calls may be traced."""


def terminate_processes(list_processes: Callable[[], Iterable[psutil.Process]]) -> None:
    """Send SIGTERM to processes, then SIGKILL after a grace period, and wait for them to exit.

    `list_processes` is called repeatedly, because the processes may start others meanwhile. The wait ends after two
    grace periods at most.
    """
    start = time.monotonic()
    terminated: set[psutil.Process] = set()
    while True:
        alive = list(filter(_is_alive, list_processes()))
        if not alive or time.monotonic() >= start + 2 * GRACE_SECONDS:
            return
        for process in alive:
            with suppress(psutil.Error):
                if time.monotonic() > start + GRACE_SECONDS:
                    process.kill()
                elif process not in terminated:
                    process.terminate()
        terminated.update(alive)
        time.sleep(0.02)


def describe_exit_status(status: int) -> str:
    """Describe a process's return code, as in "exited with status 1" or "was ended by SIGKILL"."""
    names = {-number: number.name for number in signal.Signals}  # A negative status is the signal that ended it.
    return f"was ended by {names[status]}" if status in names else f"exited with status {status}"


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _copy_output(output: IO[bytes], path: str, limit: int) -> None:
    """Stream the output to the log. If the log would exceed its limit, keep only its first and last parts."""
    kept_bytes = limit // 4  # How much is kept at each end when the log is cut.
    cut_notice = b"\n[hypotest cut output here, because the log reached its size limit]\n"
    with output, open(path, "r+b", buffering=0) as log:
        while chunk := os.read(output.fileno(), min(2**16, kept_bytes)):
            with suppress(OSError):  # A full disk must not leave the command blocked on its pipe.
                if log.tell() + len(chunk) > limit:
                    log.seek(-kept_bytes, os.SEEK_END)
                    tail = log.read()
                    log.seek(kept_bytes)
                    log.write(cut_notice + tail)
                    log.truncate()
                log.write(chunk)


def _start(settings: SupervisorSettings, arguments: list[str]) -> "subprocess.Popen[bytes]":
    """Start the command so that its inputs are observed, by audit hooks and, if possible, by tracing system calls."""
    is_traced = settings.may_trace and syscalls.can_trace()
    # This folder holds a `sitecustomize` module, which installs the hooks in each Python process of the command.
    startup_folder = os.path.join(os.path.dirname(events.__file__), "startup")
    observer_variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, [startup_folder, os.environ.get("PYTHONPATH")])),
        events.LOG_VARIABLE: settings.event_log,
        events.WRITE_LOG_VARIABLE: settings.write_log,
        events.TRACED_VARIABLE: "1" if is_traced else "",
    }
    recorder = events.EventRecorder(events.EventLog(settings.event_log, settings.write_log))
    # Windows searches beside the running interpreter before PATH, and would find the base Python instead of the virtual
    # environment's.
    program = shutil.which(arguments[0]) or arguments[0]
    return subprocess.Popen(
        [program, *arguments[1:]],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | observer_variables,
        # This runs in the child just before the command starts. Its system calls are then reported to `recorder`.
        preexec_fn=syscalls.trace_next_child(recorder) if is_traced else None,
    )


def _run(settings: SupervisorSettings, arguments: list[str]) -> str:
    """Run the command to its end. Return how it failed, or an empty string after a success."""
    stop_waiting = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop_waiting.set())
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        process = _start(settings, arguments)
    except OSError as error:
        return f"could not be started ({error.strerror})"

    def stop_waiting_after(blocking_call: Callable[[], object]) -> None:
        blocking_call()
        stop_waiting.set()

    copier = threading.Thread(target=_copy_output, args=(process.stdout, settings.log, settings.log_limit), daemon=True)
    copier.start()
    # Stop waiting when the command exits, or when standard input closes because hypotest has exited.
    for blocking_call in (process.wait, lambda: os.read(_STDIN, 1)):
        threading.Thread(target=stop_waiting_after, args=(blocking_call,), daemon=True).start()
    ended_before_timeout = stop_waiting.wait(min(settings.timeout, threading.TIMEOUT_MAX) or None)
    status = process.returncode
    terminate_processes(lambda: psutil.Process().children(recursive=True))
    copier.join(GRACE_SECONDS)
    if status is None:  # The command was still running when the wait ended.
        return INTERRUPTED if ended_before_timeout else f"ran out of its {settings.timeout:g} seconds"
    return describe_exit_status(status) if status else ""


if __name__ == "__main__":
    failure = _run(SupervisorSettings(*json.loads(sys.argv[1])), sys.argv[2:])
    with suppress(OSError):
        os.write(_STDOUT, f"{failure}\n".encode())
