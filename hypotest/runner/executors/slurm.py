"""Run tasks as a job array on a Slurm cluster, through submitit.

The array's name is a hash of the work. A later invocation can therefore find in Slurm's queue that the same work is
already running, and wait for it instead of submitting it again.
"""

import getpass
import hashlib
import importlib.util
import math
import os
import pickle
import re
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hypotest.runner.executors.assignment import Assignment, Task
from hypotest.runner.executors.local import run_locally
from hypotest.spec.errors import HypotestError, InputError, RunError
from hypotest.spec.execution import Slurm
from hypotest.spec.formatting import format_count, format_list
from hypotest.spec.notes import Note
from hypotest.spec.progress import Progress, ProgressTracker

_SLURM_CONFIG_VARIABLES = ("SLURM_CONF", "SLURM_CLUSTERS")
_OPTIONS_FROM_ENVIRONMENT = ("account", "qos", "reservation", "constraint", "wckey")

DEFAULT_THREADS = 2
MAX_ARRAY_SIZE = 1000
"""The most jobs in one array, unless the cluster allows fewer. With more tasks, each job runs several in turn."""
MAX_TIMEOUTS = 20
"""How many times a job is requeued after it reaches its time limit."""
MAX_POLL_SECONDS = 30
SQUEUE_RETRY_SECONDS = 600
"""For how long a failing squeue is retried. It fails while the Slurm controller restarts."""


def require_slurm() -> None:
    """Raise an `InputError` unless submitit and Slurm's programs are available."""
    if importlib.util.find_spec("submitit") is None:
        raise InputError(
            "--executor slurm needs submitit.", 'Install it: pip install "submitit>=1.5".', code="missing_library"
        )
    for program in ("sbatch", "squeue", "srun"):
        if not shutil.which(program):
            raise InputError(
                f"--executor slurm needs {program}, which is not here.",
                "Run it on a login node.",
                code="slurm_not_found",
            )


def run_on_slurm(
    assignment: Assignment,
    list_unfinished: Callable[[], Sequence[Task]],
    options: Slurm,
    workers: int | None,
    meter: ProgressTracker,
) -> None:
    """Submit the unfinished tasks as a job array, and wait for the array to end.

    If an array for the same work is already in the queue, wait for that array first.

    Args:
        assignment: The work that the tasks belong to.
        list_unfinished: Returns the tasks that have no results in the store yet. It also updates the progress meter.
        options: The resources to request.
        workers: The most tasks to run at once, or None for no limit.
        meter: Receives the state of the queue.

    Raises:
        RunError: If the submission fails, or tasks are still unfinished when the array has ended.
    """
    name = f"hypotest-{hashlib.sha256(repr(assignment.identity).encode()).hexdigest()[:12]}"
    try:
        _wait_for_array(name, list_unfinished, meter, is_earlier_array=True)
        tasks = list_unfinished()
        if not tasks:
            return
        jobs = _submit(name, assignment, tasks, options, workers)
        _wait_for_array(name, list_unfinished, meter)
    except KeyboardInterrupt:
        meter.warn(
            Note("slurm_jobs_continue", f"What was submitted to Slurm goes on. To stop it: scancel --name {name}")
        )
        raise
    except InputError as error:  # The first results have shown a mistake in the plan.
        error.remedy += f"\nWhat was submitted to Slurm goes on. To stop it: scancel --name {name}"
        raise
    remaining = list_unfinished()
    if remaining:
        raise _unfinished_tasks_error(remaining, jobs, assignment.noun)


@dataclass(frozen=True)
class _ArrayJob:
    """One job of the array, which runs its tasks in local worker processes.

    The job does no computing itself. At the time limit submitit raises an exception from a signal handler, and that
    exception must not land in the middle of a network's forward or backward pass.
    """

    assignment: Assignment
    tasks: Sequence[Task]
    workers: int

    def __call__(self) -> HypotestError | None:
        printed = set()

        def log(progress: Progress) -> None:
            line = progress.warning or progress.task
            if line not in printed:
                printed.add(line)
                print(line, flush=True)

        try:
            # Only the messages are logged, so the total amount of work is a dummy value.
            run_locally(self.assignment, self.tasks, self.workers, ProgressTracker(log, 1))
        except HypotestError as error:
            print(error, flush=True)
            return error
        return None

    def checkpoint(self) -> Any:
        """Make submitit requeue the job at its time limit. No state is saved here, since it is in the store."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _submit(
    name: str, assignment: Assignment, tasks: Sequence[Task], options: Slurm, workers: int | None
) -> list[tuple[Any, Sequence[Task]]]:
    """Divide the tasks among the jobs of an array and submit it. Return each job with its tasks."""
    import submitit
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    workers_per_job = max(1, options.gpus)
    tasks_per_job = workers_per_job * math.ceil(len(tasks) / workers_per_job / _get_max_array_size())
    batches = [tasks[start : start + tasks_per_job] for start in range(0, len(tasks), tasks_per_job)]
    extra_options = _sbatch_options(options)
    configuration = {key: value for key, value in os.environ.items() if key.startswith(_SLURM_CONFIG_VARIABLES)}
    try:
        executor = submitit.SlurmExecutor(assignment.store / "slurm", max_num_timeout=MAX_TIMEOUTS)
        executor.update_parameters(
            job_name=name,
            partition=options.partition or os.environ.get("SBATCH_PARTITION"),
            time=options.minutes,
            mem=options.memory,
            ntasks_per_node=1,
            cpus_per_task=workers_per_job * assignment.threads,
            # Some Slurm releases do not pass this option on from sbatch to srun.
            srun_args=[f"--cpus-per-task={workers_per_job * assignment.threads}"],
            array_parallelism=max(1, workers // workers_per_job) if workers else len(batches),
            signal_delay_s=30,
            stderr_to_stdout=True,
            wckey=None,  # Clusters that track this accounting key reject submitit's default value.
            additional_parameters=extra_options if "no_requeue" in extra_options else {"requeue": True} | extra_options,
        )
        # Inside an allocation, the jobs would otherwise inherit that allocation's SLURM_ variables.
        with submitit.helpers.clean_env():
            os.environ.update(configuration)
            jobs = executor.submit_array([_ArrayJob(assignment, batch, workers_per_job) for batch in batches])
    except (FailedJobError, FailedSubmissionError, OSError) as error:
        remedy = "Check --partition, --gpus, --time, --memory and --sbatch, and the free space under --out."
        raise RunError(
            f"The jobs could not be submitted: {str(error).strip()}\n{remedy}", code="slurm_submission_failed"
        ) from error
    return list(zip(jobs, batches, strict=True))


def _sbatch_options(options: Slurm) -> dict[str, object]:
    """Return the sbatch options for which submitit has no parameter.

    submitit clears the SBATCH_ environment variables, so their values are passed as options too.
    """
    extra_options: dict[str, object] = {
        name: os.environ[f"SBATCH_{name.upper()}"]
        for name in _OPTIONS_FROM_ENVIRONMENT
        if os.environ.get(f"SBATCH_{name.upper()}")
    }
    # To submitit, True means a flag without a value.
    extra_options |= {key.replace("-", "_"): value or True for key, value in options.sbatch.items()}
    if (
        options.gpus and not options.gpus_requested_by_sbatch
    ):  # The user's own sbatch options do not request the GPUs already.
        extra_options["gres"] = ",".join(filter(None, [f"gpu:{options.gpus}", options.sbatch.get("gres")]))
    return extra_options


def _get_max_array_size() -> int:
    """Return the size of the largest array that the cluster accepts. Indices run from 0 to MaxArraySize - 1."""
    if not shutil.which("scontrol"):
        return MAX_ARRAY_SIZE
    configuration = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True).stdout
    limits = re.findall(r"(?:MaxArraySize|max_array_tasks)\s*=\s*([0-9]+)", configuration)
    return max(1, min([MAX_ARRAY_SIZE, *map(int, limits)]))


def _wait_for_array(
    name: str, list_unfinished: Callable[[], object], meter: ProgressTracker, is_earlier_array: bool = False
) -> None:
    """Poll the queue, at growing intervals, until no job of the array is left in it."""
    started = time.monotonic()
    previous_states = None
    while states := _count_queued_jobs(name):
        if states != previous_states:
            list_unfinished()  # Called for its side effect of updating the meter.
        summary = ", ".join(f"{count} {state}" for state, count in states.items())
        meter.begin(f"Slurm array {name}{', submitted earlier' if is_earlier_array else ''}: {summary}")
        previous_states = states
        time.sleep(min(1 + (time.monotonic() - started) / 20, MAX_POLL_SECONDS))


def _count_queued_jobs(name: str) -> Counter[str]:
    """Count the array's pending and running jobs by state.

    This uses squeue, because submitit's own status check needs sacct, which some clusters lack.
    """
    command = [
        "squeue",
        "--noheader",
        "--array",
        "--all",
        "--user",
        getpass.getuser(),
        "--name",
        name,
        "--format=%T %r",  # Each job's state, and the reason for it.
    ]
    # SQUEUE_ variables would filter the output.
    variables = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    deadline = time.monotonic() + SQUEUE_RETRY_SECONDS
    while True:
        result = subprocess.run(command, capture_output=True, text=True, env=variables)
        if not result.returncode:
            break
        is_temporary = "contact" in result.stderr or "timed out" in result.stderr
        if time.monotonic() > deadline or not is_temporary:
            raise RunError(
                f"squeue failed: {result.stderr.strip()}\nOnce it works, the same command goes on.",
                code="squeue_failed",
            )
        time.sleep(MAX_POLL_SECONDS)
    lines = (line.strip().partition(" ") for line in result.stdout.splitlines())
    return Counter(f"waiting ({reason})" if state == "PENDING" else state.lower() for state, _, reason in lines)


def _unfinished_tasks_error(
    remaining: Sequence[Task], jobs: Sequence[tuple[Any, Sequence[Task]]], noun: str
) -> HypotestError:
    """Return the error that a failed job returned, or else an error that quotes the end of a job's log."""
    failed = [job for job, batch in jobs if set(batch) & set(remaining)]
    for job in failed:
        error = _load_job_result(job.paths.result_pickle)
        if isinstance(error, HypotestError):
            return error
    quoted_job = failed[0] if failed else next(job for job, _ in jobs)
    log: Path = quoted_job.paths.stdout
    lines = log.read_text(errors="replace").splitlines()[-5:] if log.exists() else []
    hint = f"The end of {log}:" + "".join(f"\n  {line}" for line in lines)
    if not lines:
        hint = f"There is no log at {log}. The task was cancelled, or the nodes do not see that folder."
    task_list = format_list((f"({task})" for task in remaining), max_items=5)
    return RunError(
        f"Slurm left {format_count(len(remaining), noun)} unfinished: {task_list}.\n{hint}\n"
        "Finished work is kept. The same command submits the rest.",
        code="slurm_tasks_unfinished",
    )


def _load_job_result(path: Path) -> object:
    """Return the value that one of this process's jobs returned, or None if the job wrote no result."""
    try:
        return pickle.loads(path.read_bytes())[1]  # submitit stores the pair (outcome, returned value).
    except (OSError, EOFError, pickle.UnpicklingError):
        return None
