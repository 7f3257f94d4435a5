"""Runs one command, and sees to it that none of its processes outlives it, its time limit, or hypotest.

This file is run as a script, with the limit in seconds and the command as its arguments. It prints how the command
failed, if it did. Its standard input closes when hypotest ends, however that happens.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

GRACE = 3
"""The seconds between SIGTERM and SIGKILL."""
_ADOPT_ORPHANS = 36  # Linux's PR_SET_CHILD_SUBREAPER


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


def _failure(timeout: float, arguments: list[str]) -> str:
    done = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: done.set())
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, 1, 0, 0, 0)
    try:
        process = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    except OSError as error:
        return f"could not be started ({error.strerror})"

    def wait(event: Callable[[], object]) -> None:
        event()
        done.set()

    for event in (process.wait, lambda: os.read(0, 1)):
        threading.Thread(target=wait, args=(event,), daemon=True).start()
    is_in_time, status = done.wait(min(timeout, threading.TIMEOUT_MAX) or None), process.returncode
    end(lambda: psutil.Process().children(recursive=True))
    if status is None:
        return "was interrupted" if is_in_time else f"ran out of its {timeout:g} seconds"
    return ending(status) if status else ""


if __name__ == "__main__":
    told = _failure(float(sys.argv[1]), sys.argv[2:])
    with suppress(OSError):
        os.write(1, f"{told}\n".encode())
