"""Run and observe one command, and end all its processes when it finishes, its time is up, or hypotest ends.

This file is run as a script. Its arguments are its `Settings` as JSON, and then the command. It prints how the command
failed, if it did. Its standard input closes when hypotest ends, however that happens.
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

if __name__ == "__main__":  # The command's environment, which this script shares, may not lead to hypotest.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))

from hypotest.runner.inputs import events, syscalls

GRACE = 3
"""The seconds between SIGTERM and SIGKILL."""
_ADOPT_ORPHANS = 36  # Linux's PR_SET_CHILD_SUBREAPER
INTERRUPTED = "was interrupted"


class Settings(NamedTuple):
    timeout: float
    """The time limit in seconds, or 0 for none."""
    log: str
    """The file for what the command prints."""
    log_limit: int
    """The most bytes that the log may take."""
    event_log: str
    write_log: str
    may_trace: bool


def end(processes: Callable[[], Iterable[psutil.Process]]) -> None:
    """Returns once they are gone. They are listed again and again, as they may start others."""
    start, asked = time.monotonic(), set[psutil.Process]()
    while (alive := list(filter(_is_alive, processes()))) and time.monotonic() < start + 2 * GRACE:
        for process in alive:
            with suppress(psutil.Error):
                if time.monotonic() > start + GRACE:
                    process.kill()
                elif process not in asked:
                    process.terminate()
        asked.update(alive)
        time.sleep(0.02)


def ending(status: int) -> str:
    names = {-number: number.name for number in signal.Signals}
    return f"was ended by {names[status]}" if status in names else f"exited with status {status}"


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _copy_output(output: IO[bytes], path: str, limit: int) -> None:
    """Copy the output to the log as it comes. A log that would pass its limit loses lines from the middle."""
    kept, gap = limit // 4, b"\n[hypotest cut output here, because the log reached its size limit]\n"
    with output, open(path, "r+b", buffering=0) as log:
        while chunk := os.read(output.fileno(), min(2**16, kept)):
            with suppress(OSError):  # A full disk must not leave the command blocked on its pipe.
                if log.tell() + len(chunk) > limit:
                    log.seek(-kept, os.SEEK_END)
                    tail = log.read()
                    log.seek(kept)
                    log.write(gap + tail)
                    log.truncate()
                log.write(chunk)


def _start(settings: Settings, arguments: list[str]) -> "subprocess.Popen[bytes]":
    is_traced = settings.may_trace and syscalls.can_trace()
    startup = os.path.join(os.path.dirname(events.__file__), "startup")
    observing = {
        "PYTHONPATH": os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")])),
        events.LOG_VARIABLE: settings.event_log,
        events.WRITE_LOG_VARIABLE: settings.write_log,
        events.TRACED_VARIABLE: "1" if is_traced else "",
    }
    recorder = events.Recorder(events.EventLog(settings.event_log, settings.write_log))
    # Windows would look beside the running interpreter before PATH, and so find the base Python of an environment.
    program = shutil.which(arguments[0]) or arguments[0]
    return subprocess.Popen(
        [program, *arguments[1:]],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | observing,
        preexec_fn=syscalls.trace_next_child(recorder) if is_traced else None,
    )


def _run(settings: Settings, arguments: list[str]) -> str:
    """Return how the command failed, or an empty text if it did not."""
    done = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: done.set())
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, 1, 0, 0, 0)
    try:
        process = _start(settings, arguments)
    except OSError as error:
        return f"could not be started ({error.strerror})"

    def wait(event: Callable[[], object]) -> None:
        event()
        done.set()

    copier = threading.Thread(target=_copy_output, args=(process.stdout, settings.log, settings.log_limit), daemon=True)
    copier.start()
    for event in (process.wait, lambda: os.read(0, 1)):
        threading.Thread(target=wait, args=(event,), daemon=True).start()
    is_in_time = done.wait(min(settings.timeout, threading.TIMEOUT_MAX) or None)
    status = process.returncode
    end(lambda: psutil.Process().children(recursive=True))
    copier.join(GRACE)
    if status is None:
        return INTERRUPTED if is_in_time else f"ran out of its {settings.timeout:g} seconds"
    return ending(status) if status else ""


if __name__ == "__main__":
    failure = _run(Settings(*json.loads(sys.argv[1])), sys.argv[2:])
    with suppress(OSError):
        os.write(1, f"{failure}\n".encode())
