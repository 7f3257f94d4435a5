"""A worker process: pickled tasks come in on standard input, and pickled messages go out on standard output."""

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


class Message(NamedTuple):
    step: str = ""
    work: int = 0
    """The work done since the last message."""
    finished: bool = False
    warning: str | None = None
    error: Exception | None = None


class _Reporter:
    """Stands in for the parent's meter."""

    def __init__(self, send: Callable[[Message], None]) -> None:
        self._send, self._step, self._work, self._last = send, "", 0, 0.0

    def begin(self, task: str) -> None:
        self._step = task
        self.report()

    def advance(self, work: int) -> None:
        self._work += work
        if time.monotonic() - self._last > _SECONDS_BETWEEN_MESSAGES:
            self.report()

    def warn(self, warning: str) -> None:
        self._send(Message(self._step, warning=warning))

    def report(self, finished: bool = False) -> None:
        self._send(Message(self._step, self._work, finished))
        self._work, self._last = 0, time.monotonic()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer
    orders, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the user's code prints must not get among the messages
    # Before the thread starts, since unpickling imports modules.
    assignment, number = _next_order(orders)
    tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(orders, tasks), daemon=True).start()
    send = functools.partial(_send, replies)

    from hypotest.spec.errors import HypotestError, RunError

    try:
        for _ in assignment.serve(number, iter(tasks.get, None), reporter := _Reporter(send)):
            reporter.report(finished=True)
    except HypotestError as error:
        send(Message(error=error))
    except Exception:
        send(Message(error=RunError(f"A worker failed. Finished work is kept.\n{traceback.format_exc()}")))
    _leave()


def _listen(orders: IO[bytes], tasks: "queue.SimpleQueue[Task]") -> None:
    while True:
        tasks.put(_next_order(orders))


def _next_order(orders: IO[bytes]) -> Any:
    """The pipe closes when the parent ends, however it ends. So no worker outlives it."""
    try:
        return pickle.load(orders)
    except (EOFError, OSError, pickle.UnpicklingError):
        _leave()


def _send(replies: IO[bytes], message: Message) -> None:
    sys.stdout.flush()
    try:
        replies.write(pickle.dumps(message))
        replies.flush()
    except OSError:
        _leave()


def _leave() -> None:
    os._exit(0)
