"""Run jobs in a pool of worker processes on this machine. Each worker runs one job at a time."""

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
from hypotest.runner.executors.assignment import Assignment, Job
from hypotest.runner.executors.worker import WorkerMessage
from hypotest.spec.errors import HypotestError, RunError
from hypotest.spec.formatting import format_list
from hypotest.spec.notes import Note
from hypotest.spec.progress import ProgressTracker

MAX_WORKER_DEATHS = 3
"""How many workers may die on one job before the job is given up."""

_Inbox = queue.SimpleQueue[tuple["_Worker", WorkerMessage | None]]
"""The queue of messages from all workers. A message of None means that the worker has died."""


def run_locally(
    assignment: Assignment,
    jobs: Sequence[Job],
    workers: int,
    progress: ProgressTracker,
    on_job_finished: Callable[[Job], None] = lambda job: None,
) -> None:
    """Run the jobs in worker processes, and wait until they have ended.

    A worker that dies is replaced, and its job resumes from what was stored. After an error, no further job is
    started. Running jobs are then stopped if they can resume later, and are otherwise allowed to finish.

    Args:
        assignment: Everything that a worker needs in order to run the jobs. It is sent once to each worker.
        jobs: The jobs, in the order in which to start them.
        workers: The number of worker processes.
        progress: Receives the workers' progress and warnings.
        on_job_finished: Called with each finished job, before its worker gets the next job.

    Raises:
        RunError: If a worker cannot be started, or if `MAX_WORKER_DEATHS` workers die on one job.
        HypotestError: The first error that a worker or `on_job_finished` raised.
    """
    pending = deque(jobs)
    inbox = _Inbox()
    worker_deaths: Counter[Job] = Counter()
    last_exit_by_abandoned_job: dict[Job, str] = {}
    job_by_busy_worker: dict[_Worker, Job] = {}
    errors: list[Exception] = []
    with ExitStack() as stack:

        def handle_error(error: Exception) -> None:
            if assignment.can_resume:
                raise error
            if job_by_busy_worker and not errors:
                # `job_noun` is the word for a job in messages, such as "run".
                text = f"No new {assignment.job_noun} will be started, but those in progress will finish. {error}"
                progress.warn(Note("stopping_after_error", text))
            errors.append(error)

        def assign_next_job(worker_number: int, worker: _Worker | None = None) -> None:
            """Give the worker the next job, or stop it if there is none. Without a worker, start a new one."""
            if pending and not errors:
                if worker is None:
                    worker = _Worker(assignment, worker_number, inbox)
                    stack.callback(worker.stop)
                job_by_busy_worker[worker] = pending.popleft()
                worker.send(job_by_busy_worker[worker])
            elif worker:
                worker.stop()

        progress.begin("starting the workers")
        for number in range(workers):
            assign_next_job(number)
        while job_by_busy_worker:
            try:
                worker, message = inbox.get(timeout=1)  # On Windows, Ctrl-C cannot interrupt a wait without a timeout.
            except queue.Empty:
                continue
            if worker not in job_by_busy_worker:  # It was stopped, or its death has been handled already.
                continue
            if message is None:  # The worker has died.
                job = job_by_busy_worker.pop(worker)
                exit_description = worker.describe_exit()
                worker_deaths[job] += 1
                if worker_deaths[job] < MAX_WORKER_DEATHS:
                    text = f"The worker for {job} {exit_description}. A new worker resumes from the last saved state."
                    progress.warn(Note("worker_replaced", text))
                    pending.appendleft(job)
                else:
                    last_exit_by_abandoned_job[job] = exit_description
                assign_next_job(worker.number)
            elif message.error:
                del job_by_busy_worker[worker]
                handle_error(message.error)
            else:
                progress.begin(message.activity)
                progress.advance(message.work_done)
                if message.warning:
                    progress.warn(message.warning)
                if message.is_job_finished:
                    try:
                        on_job_finished(job_by_busy_worker.pop(worker))
                    except HypotestError as error:
                        handle_error(error)
                    assign_next_job(worker.number, worker)
    if errors:
        raise errors[0]
    if last_exit_by_abandoned_job:
        job_list = format_list(
            (
                f"{job} (the last worker {exit_description})"
                for job, exit_description in last_exit_by_abandoned_job.items()
            ),
            max_items=5,
        )
        raise RunError(
            f"A worker process died {MAX_WORKER_DEATHS} times on {job_list}.\n"
            "SIGKILL usually means that the machine ran out of memory, so try fewer --workers. "
            "All other work has finished and is kept.",
            code="workers_kept_dying",
        )


class _Worker:
    """The parent's handle on one worker process, which is a fresh Python interpreter.

    multiprocessing is not used, because it would either import the caller's script again or fork a process that has
    initialized CUDA.
    """

    def __init__(self, assignment: Assignment, number: int, inbox: _Inbox) -> None:
        self.number = number
        environment_overrides = {"PYTHONPATH": os.pathsep.join(entry or os.curdir for entry in sys.path)}
        environment_overrides |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(assignment.threads))
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", "from hypotest.runner.executors.worker import main; main()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | environment_overrides,
            )
        except OSError as error:
            raise RunError(
                f"A worker process could not be started: {error}. Try fewer --workers.", code="worker_not_started"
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
        """Kill the worker and its children. Files are written atomically, so only unsaved work is lost."""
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
        """Report the worker's death. The reader thread misses it if a child of the worker keeps the pipe open."""
        self._process.wait()
        self._reader.join(timeout=2)
        inbox.put((self, None))

    def _read_messages(self, inbox: _Inbox) -> None:
        assert self._process.stdout
        with self._process.stdout as replies, suppress(Exception):  # Unpickling a truncated message can raise anything.
            while True:
                inbox.put((self, pickle.load(replies)))
        inbox.put((self, None))
