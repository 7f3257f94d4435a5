"""The main loop of a worker process that the `local` executor has started.

The worker reads pickled objects from standard input: first an `Assignment`, which holds everything that is needed to
run jobs, together with the worker's number, and then one job at a time. It writes pickled `WorkerMessage` objects to
standard output.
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
    from hypotest.runner.executors.assignment import Job

_SECONDS_BETWEEN_MESSAGES = 0.2
_STDIN, _STDOUT, _STDERR = 0, 1, 2


class WorkerMessage(NamedTuple):
    """A worker's report of progress, of a finished job, or of a warning or error."""

    activity: str = ""
    """A description of what the worker is doing."""
    work_done: int = 0
    """How far the progress bar has advanced since the last message."""
    is_job_finished: bool = False
    warning: str | None = None
    error: Exception | None = None


class _ForwardingReporter:
    """A `ProgressReporter` that forwards progress to the parent process, in batches."""

    def __init__(self, send: Callable[[WorkerMessage], None]) -> None:
        self._send = send
        self._activity = ""
        self._unreported_work = 0
        self._last_report_time = 0.0

    def begin(self, activity: str) -> None:
        self._activity = activity
        self.report()

    def advance(self, work: int) -> None:
        self._unreported_work += work
        if time.monotonic() - self._last_report_time > _SECONDS_BETWEEN_MESSAGES:
            self.report()

    def warn(self, warning: str) -> None:
        self._send(WorkerMessage(self._activity, warning=warning))

    def report(self, is_job_finished: bool = False) -> None:
        self._send(WorkerMessage(self._activity, self._unreported_work, is_job_finished))
        self._unreported_work = 0
        self._last_report_time = time.monotonic()


def main() -> None:
    """Run jobs until the parent process ends this worker, or a job raises an error."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent process handles Ctrl-C.
    # Move the pipes off standard input and output, so that the user's code cannot read or corrupt the messages.
    requests = os.fdopen(os.dup(_STDIN), "rb")
    replies = os.fdopen(os.dup(_STDOUT), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN)
    os.dup2(_STDERR, _STDOUT)
    # Unpickling the assignment imports modules. Do it before the second thread starts, to avoid concurrent imports.
    assignment, worker_number = _read_request(requests)
    jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
    threading.Thread(target=_receive_jobs, args=(requests, jobs), daemon=True).start()
    send = functools.partial(_send, replies)

    from hypotest.spec.errors import HypotestError, RunError

    reporter = _ForwardingReporter(send)
    try:
        incoming_jobs = iter(jobs.get, None)  # It never ends, and blocks until the parent sends the next job.
        for _ in assignment.run_jobs(worker_number, incoming_jobs, reporter):
            reporter.report(is_job_finished=True)
    except HypotestError as error:
        send(WorkerMessage(error=error))
    except Exception:
        text = f"A worker process failed with an unexpected error. Finished work is kept.\n{traceback.format_exc()}"
        send(WorkerMessage(error=RunError(text, code="worker_failed")))
    _exit_immediately()


def _receive_jobs(requests: IO[bytes], jobs: "queue.SimpleQueue[Job]") -> None:
    while True:
        jobs.put(_read_request(requests))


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
