"""Workers on this machine: one process each, which takes network after network."""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

import psutil

from hypotest.runner import keeper
from hypotest.runner.executors.assignment import Assignment, Task
from hypotest.runner.executors.serving import Message
from hypotest.spec.errors import HypotestError, RunError
from hypotest.spec.progress import Meter
from hypotest.spec.wording import listing

ATTEMPTS = 3
"""A network is given this many times to a worker that may die of it."""

_Inbox = queue.SimpleQueue[tuple["_Worker", Message | None]]


def run_locally(
    assignment: Assignment,
    tasks: Sequence[Task],
    workers: int,
    meter: Meter,
    on_end: Callable[[Task], None] = lambda task: None,
) -> None:
    """Do the tasks in workers, and call `on_end` with each one that has ended before its worker gets the next.

    A worker that dies is replaced, and its network goes on from what was stored. After an error no further task is
    started, and those under way are stopped, unless they would then have to start again from the beginning.
    """
    waiting, inbox = deque(tasks), _Inbox()
    deaths: Counter[Task] = Counter()
    lost: dict[Task, str] = {}
    busy: dict[_Worker, Task] = {}
    errors: list[Exception] = []
    with ExitStack() as stack:

        def fail(error: Exception) -> None:
            if assignment.can_resume:
                raise error
            if busy and not errors:
                meter.warn(f"No further {assignment.noun} is started, and those under way will finish. {error}")
            errors.append(error)

        def employ(number: int, worker: _Worker | None = None) -> None:
            if waiting and not errors:
                if worker is None:
                    stack.callback((worker := _Worker(assignment, number, inbox)).stop)
                busy[worker] = waiting.popleft()
                worker.send(busy[worker])
            elif worker:
                worker.stop()

        meter.begin("starting the workers")
        for number in range(workers):
            employ(number)
        while busy:
            try:
                worker, message = inbox.get(timeout=1)  # on Windows, Ctrl-C does not end a wait without a limit
            except queue.Empty:
                continue
            if worker not in busy:
                continue
            if message is None:
                task, ending = busy.pop(worker), worker.ending()
                deaths[task] += 1
                if deaths[task] < ATTEMPTS:
                    meter.warn(f"The worker for {task} {ending}. Another goes on from what was stored.")
                    waiting.appendleft(task)
                else:
                    lost[task] = ending
                employ(worker.number)
            elif message.error:
                del busy[worker]
                fail(message.error)
            else:
                meter.begin(message.step)
                meter.advance(message.work)
                if message.warning:
                    meter.warn(message.warning)
                if message.finished:
                    try:
                        on_end(busy.pop(worker))
                    except HypotestError as error:
                        fail(error)
                    employ(worker.number, worker)
    if errors:
        raise errors[0]
    if lost:
        named = listing((f"{task} (the last {ending})" for task, ending in lost.items()), 5)
        raise RunError(
            f"Workers died {ATTEMPTS} times on {named}.\n"
            "SIGKILL mostly means too little memory: try fewer --workers. The others are finished and kept."
        )


class _Worker:
    """A fresh interpreter. multiprocessing would import the caller's script again, or fork a process that has CUDA."""

    def __init__(self, assignment: Assignment, number: int, inbox: _Inbox) -> None:
        self.number = number
        variables = {"PYTHONPATH": os.pathsep.join(entry or os.curdir for entry in sys.path)}
        variables |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(assignment.threads))
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", "from hypotest.runner.executors.serving import main; main()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | variables,
            )
        except OSError as error:
            raise RunError(f"A worker could not be started: {error}. Try fewer --workers.") from error
        self._reader = threading.Thread(target=self._read, args=(inbox,), daemon=True)
        self._reader.start()
        threading.Thread(target=self._watch, args=(inbox,), daemon=True).start()
        self.send((assignment, number))

    def send(self, order: object) -> None:
        assert self._process.stdin
        with suppress(OSError):  # its death is told by the other pipe
            self._process.stdin.write(pickle.dumps(order))
            self._process.stdin.flush()

    def ending(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self.stop()
        return keeper.ending(self._process.returncode)

    def stop(self) -> None:
        """Stop the worker and what it started. Files are written atomically, so that costs only the step in hand."""
        assert self._process.stdin
        children = []
        with suppress(psutil.Error):
            children = (
                psutil.Process(self._process.pid).children(recursive=True) if self._process.poll() is None else []
            )
        self._process.kill()
        self._process.wait()
        keeper.end(lambda: children)
        with suppress(OSError):
            self._process.stdin.close()
        self._reader.join(1)

    def _watch(self, inbox: _Inbox) -> None:
        """A process that the worker forked keeps the pipe open after the worker's death."""
        self._process.wait()
        self._reader.join(2)
        inbox.put((self, None))

    def _read(self, inbox: _Inbox) -> None:
        assert self._process.stdout
        with self._process.stdout as replies, suppress(Exception):  # a message that was cut short may raise anything
            while True:
                inbox.put((self, pickle.load(replies)))
        inbox.put((self, None))
