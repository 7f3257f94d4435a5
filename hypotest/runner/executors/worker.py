"""The main loop of a worker process that the `local` executor has started.

The worker reads pickled objects from standard input: first the assignment with the worker's number, and then one task
at a time. It writes pickled `WorkerMessage` objects to standard output.
"""

import functools
import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from hypotest.runner.executors.assignment import Task

_SECONDS_BETWEEN_MESSAGES = 0.2
_STDIN, _STDOUT, _STDERR = 0, 1, 2


class WorkerMessage(NamedTuple):
    """A worker's report of progress, of a finished task, or of a warning or error."""

    step: str = ""
    """A description of what the worker is doing."""
    work: int = 0
    """The units of work that were done since the last message."""
    finished: bool = False
    warning: str | None = None
    error: Exception | None = None


class _ForwardingReporter:
    """A `ProgressReporter` that forwards progress to the parent process, in batches."""

    def __init__(self, send: Callable[[WorkerMessage], None]) -> None:
        self._send = send
        self._step = ""
        self._work = 0
        self._last_report_time = 0.0

    def begin(self, task: str) -> None:
        self._step = task
        self.report()

    def advance(self, work: int) -> None:
        self._work += work
        if time.monotonic() - self._last_report_time > _SECONDS_BETWEEN_MESSAGES:
            self.report()

    def warn(self, warning: str) -> None:
        self._send(WorkerMessage(self._step, warning=warning))

    def report(self, finished: bool = False) -> None:
        self._send(WorkerMessage(self._step, self._work, finished))
        self._work = 0
        self._last_report_time = time.monotonic()


def main() -> None:
    """Run tasks until the parent process ends this worker, or a task raises an error."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent process handles Ctrl-C.
    # Move the pipes off standard input and output, so that the user's code cannot read or corrupt the messages.
    requests = os.fdopen(os.dup(_STDIN), "rb")
    replies = os.fdopen(os.dup(_STDOUT), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN)
    os.dup2(_STDERR, _STDOUT)
    # Unpickling imports modules, so it is done before the second thread starts.
    assignment, number = _read_request(requests)
    tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()
    threading.Thread(target=_receive_tasks, args=(requests, tasks), daemon=True).start()
    send = functools.partial(_send, replies)

    from hypotest.spec.errors import HypotestError, RunError

    reporter = _ForwardingReporter(send)
    try:
        incoming_tasks = iter(tasks.get, None)  # It never ends, and blocks until the parent sends the next task.
        for _ in assignment.run_tasks(number, incoming_tasks, reporter):
            reporter.report(finished=True)
    except HypotestError as error:
        send(WorkerMessage(error=error))
    except Exception:
        send(
            WorkerMessage(
                error=RunError(
                    f"A worker failed. Finished work is kept.\n{traceback.format_exc()}", code="worker_failed"
                )
            )
        )
    _exit_immediately()


def _receive_tasks(requests: IO[bytes], tasks: "queue.SimpleQueue[Task]") -> None:
    while True:
        tasks.put(_read_request(requests))


def _read_request(requests: IO[bytes]) -> Any:
    """Read the next object from the parent, or exit if the pipe has closed, so that no worker outlives its parent."""
    try:
        return pickle.load(requests)
    except (EOFError, OSError, pickle.UnpicklingError):
        _exit_immediately()


def _send(replies: IO[bytes], message: WorkerMessage) -> None:
    sys.stdout.flush()
    try:
        replies.write(pickle.dumps(message))
        replies.flush()
    except OSError:
        _exit_immediately()


def _exit_immediately() -> None:
    os._exit(0)
