"""Run tasks in a pool of worker processes on this machine. Each worker runs one task at a time."""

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

from hypotest.runner import supervisor
from hypotest.runner.executors.assignment import Assignment, Task
from hypotest.runner.executors.worker import WorkerMessage
from hypotest.spec.errors import HypotestError, RunError
from hypotest.spec.formatting import format_list
from hypotest.spec.notes import Note
from hypotest.spec.progress import ProgressTracker

ATTEMPTS = 3
"""How many workers may die on one task before the task is given up."""

_Inbox = queue.SimpleQueue[tuple["_Worker", WorkerMessage | None]]
"""The queue of messages from all workers. A message of None means that the worker has died."""


def run_locally(
    assignment: Assignment,
    tasks: Sequence[Task],
    workers: int,
    meter: ProgressTracker,
    on_end: Callable[[Task], None] = lambda task: None,
) -> None:
    """Run the tasks in worker processes, and wait until they have ended.

    A worker that dies is replaced, and its task resumes from what was stored. After an error, no further task is
    started. Running tasks are then stopped if they can resume later, and are otherwise allowed to finish.

    Args:
        assignment: The work that the tasks belong to.
        tasks: The tasks, in the order in which to start them.
        workers: The number of worker processes.
        meter: Receives the workers' progress and warnings.
        on_end: Called with each finished task, before its worker gets the next task.

    Raises:
        RunError: If a worker cannot be started, or if `ATTEMPTS` workers die on one task.
        HypotestError: The first error that a worker or `on_end` raised.
    """
    pending = deque(tasks)
    inbox = _Inbox()
    deaths: Counter[Task] = Counter()
    abandoned: dict[Task, str] = {}
    busy: dict[_Worker, Task] = {}
    errors: list[Exception] = []
    with ExitStack() as stack:

        def handle_error(error: Exception) -> None:
            if assignment.can_resume:
                raise error
            if busy and not errors:
                text = f"No further {assignment.noun} is started, and those under way will finish. {error}"
                meter.warn(Note("stopping_after_error", text))
            errors.append(error)

        def assign_next_task(number: int, worker: _Worker | None = None) -> None:
            """Give the worker the next task, or stop it if there is none. Without a worker, start a new one."""
            if pending and not errors:
                if worker is None:
                    worker = _Worker(assignment, number, inbox)
                    stack.callback(worker.stop)
                busy[worker] = pending.popleft()
                worker.send(busy[worker])
            elif worker:
                worker.stop()

        meter.begin("starting the workers")
        for number in range(workers):
            assign_next_task(number)
        while busy:
            try:
                worker, message = inbox.get(timeout=1)  # On Windows, Ctrl-C cannot interrupt a wait without a timeout.
            except queue.Empty:
                continue
            if worker not in busy:  # It was stopped, or its death has been handled already.
                continue
            if message is None:  # The worker has died.
                task = busy.pop(worker)
                exit_description = worker.describe_exit()
                deaths[task] += 1
                if deaths[task] < ATTEMPTS:
                    text = f"The worker for {task} {exit_description}. Another goes on from what was stored."
                    meter.warn(Note("worker_replaced", text))
                    pending.appendleft(task)
                else:
                    abandoned[task] = exit_description
                assign_next_task(worker.number)
            elif message.error:
                del busy[worker]
                handle_error(message.error)
            else:
                meter.begin(message.step)
                meter.advance(message.work)
                if message.warning:
                    meter.warn(message.warning)
                if message.finished:
                    try:
                        on_end(busy.pop(worker))
                    except HypotestError as error:
                        handle_error(error)
                    assign_next_task(worker.number, worker)
    if errors:
        raise errors[0]
    if abandoned:
        task_list = format_list(
            (f"{task} (the last {exit_description})" for task, exit_description in abandoned.items()), max_items=5
        )
        raise RunError(
            f"Workers died {ATTEMPTS} times on {task_list}.\n"
            "SIGKILL mostly means too little memory: try fewer --workers. The others are finished and kept.",
            code="workers_kept_dying",
        )


class _Worker:
    """The parent's handle on one worker process, which is a fresh Python interpreter.

    multiprocessing is not used, because it would either import the caller's script again or fork a process that has
    initialized CUDA.
    """

    def __init__(self, assignment: Assignment, number: int, inbox: _Inbox) -> None:
        self.number = number
        variables = {"PYTHONPATH": os.pathsep.join(entry or os.curdir for entry in sys.path)}
        variables |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(assignment.threads))
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", "from hypotest.runner.executors.worker import main; main()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | variables,
            )
        except OSError as error:
            raise RunError(
                f"A worker could not be started: {error}. Try fewer --workers.", code="worker_not_started"
            ) from error
        self._reader = threading.Thread(target=self._read_messages, args=(inbox,), daemon=True)
        self._reader.start()
        threading.Thread(target=self._wait_for_exit, args=(inbox,), daemon=True).start()
        self.send((assignment, number))

    def send(self, request: object) -> None:
        assert self._process.stdin
        with suppress(OSError):  # If the worker has died, the reader thread reports it.
            self._process.stdin.write(pickle.dumps(request))
            self._process.stdin.flush()

    def describe_exit(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=5)
        self.stop()
        return supervisor.describe_exit_status(self._process.returncode)

    def stop(self) -> None:
        """Kill the worker and its children. Files are written atomically, so only the current step is lost."""
        assert self._process.stdin
        children = []
        with suppress(psutil.Error):
            if self._process.poll() is None:
                children = psutil.Process(self._process.pid).children(recursive=True)
        self._process.kill()
        self._process.wait()
        supervisor.terminate_processes(lambda: children)
        with suppress(OSError):
            self._process.stdin.close()
        self._reader.join(timeout=1)

    def _wait_for_exit(self, inbox: _Inbox) -> None:
        """Report the worker's death. The reader can miss it, since a forked child keeps the pipe open."""
        self._process.wait()
        self._reader.join(timeout=2)
        inbox.put((self, None))

    def _read_messages(self, inbox: _Inbox) -> None:
        assert self._process.stdout
        with self._process.stdout as replies, suppress(Exception):  # Unpickling a truncated message can raise anything.
            while True:
                inbox.put((self, pickle.load(replies)))
        inbox.put((self, None))
