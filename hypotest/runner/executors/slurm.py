"""Run jobs on a Slurm cluster, through submitit.

The jobs are submitted as one Slurm array. Each of its elements, which Slurm calls an *array task*, runs some of them.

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
from typing import Any, NamedTuple

from hypotest.runner.executors.assignment import Assignment, Job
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
"""The maximum number of array tasks, unless the cluster allows fewer. Each runs several jobs in turn if necessary."""
MAX_TIMEOUTS = 20
"""How many times an array task is requeued after it reaches its time limit."""
MAX_POLL_SECONDS = 30
_LOG_TAIL_LINES = 5
SQUEUE_RETRY_SECONDS = 600
"""For how long a failing squeue is retried. It fails while the Slurm controller restarts."""


def require_slurm() -> None:
    """Raise an `InputError` unless submitit and Slurm's programs are available."""
    if importlib.util.find_spec("submitit") is None:
        raise InputError(
            "--executor slurm needs the package submitit, which is not installed.",
            'Install it: pip install "submitit>=1.5".',
            code="missing_library",
        )
    for program in ("sbatch", "squeue", "srun"):
        if not shutil.which(program):
            raise InputError(
                f"--executor slurm needs the program {program}, which was not found on PATH.",
                "Run hypotest on a login node of the cluster.",
                code="slurm_not_found",
            )


def run_on_slurm(
    assignment: Assignment,
    list_unfinished: Callable[[], Sequence[Job]],
    options: Slurm,
    workers: int | None,
    progress: ProgressTracker,
) -> None:
    """Submit the unfinished jobs as a Slurm array, and wait for the array to end.

    If an array for the same work is already in the queue, wait for that array first.

    Args:
        assignment: Everything that a worker needs in order to run the jobs.
        list_unfinished: Returns the jobs that have no results in the store yet. It also updates the progress bar.
        options: The resources to request.
        workers: The maximum number of jobs to run at once, or None for no limit.
        progress: Receives the state of the queue.

    Raises:
        RunError: If the submission fails, or jobs are still unfinished when the array has ended.
    """
    # `identity` holds the values that distinguish this work from any other, such as the store's folder and the plan's
    # hash. Its `repr` is the same whenever the same work is requested.
    work_hash = hashlib.sha256(repr(assignment.identity).encode()).hexdigest()
    name = f"hypotest-{work_hash[:12]}"
    how_to_cancel = f"The jobs that were submitted to Slurm keep running. To cancel them: scancel --name {name}"
    try:
        _wait_for_array(name, list_unfinished, progress, is_earlier_array=True)
        jobs = list_unfinished()
        if not jobs:
            return
        submitted = _submit(name, assignment, jobs, options, workers)
        _wait_for_array(name, list_unfinished, progress)
    except KeyboardInterrupt:
        progress.warn(Note("slurm_jobs_continue", how_to_cancel))
        raise
    except InputError as error:  # The first results have shown a mistake in the plan.
        error.remedy += f"\n{how_to_cancel}"
        raise
    remaining = list_unfinished()
    if remaining:
        raise _unfinished_jobs_error(remaining, submitted, assignment.job_noun)


class _SubmittedArrayTask(NamedTuple):
    """submitit's handle on one array task, and the jobs that it was given."""

    handle: Any
    jobs: Sequence[Job]


@dataclass(frozen=True)
class _ArrayTask:
    """The function that one array task calls on its node. It runs its jobs in local worker processes.

    It does no computing in its own process. At the time limit submitit raises an exception from a signal handler, and
    that exception must not land in the middle of a network's forward or backward pass.
    """

    assignment: Assignment
    jobs: Sequence[Job]
    workers: int

    def __call__(self) -> HypotestError | None:
        printed = set()

        def log(update: Progress) -> None:
            line = update.warning or update.task  # Here `task` is the description of the work in progress.
            if line not in printed:
                printed.add(line)
                print(line, flush=True)

        try:
            # Only the messages are logged, so the total amount of work is a dummy value.
            run_locally(self.assignment, self.jobs, self.workers, ProgressTracker(log, total=1))
        except HypotestError as error:
            print(error, flush=True)
            return error
        return None

    def checkpoint(self) -> Any:
        """Make submitit requeue the array task at its time limit. Its results so far are in the store."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _submit(
    name: str, assignment: Assignment, jobs: Sequence[Job], options: Slurm, workers: int | None
) -> list[_SubmittedArrayTask]:
    """Divide the jobs among array tasks, and submit the array."""
    import submitit
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    # Each array task gets one batch of jobs, and has one worker for each of its GPUs.
    workers_per_batch = max(1, options.gpus)
    batch_size = workers_per_batch * math.ceil(len(jobs) / workers_per_batch / _get_max_array_size())
    batches = [jobs[start : start + batch_size] for start in range(0, len(jobs), batch_size)]
    extra_options = _sbatch_options(options)
    if "no_requeue" not in extra_options:  # Allow requeueing, unless the user has asked for sbatch's --no-requeue.
        extra_options = {"requeue": True} | extra_options
    cluster_variables = {key: value for key, value in os.environ.items() if key.startswith(_SLURM_CONFIG_VARIABLES)}
    try:
        executor = submitit.SlurmExecutor(assignment.store_folder / "slurm", max_num_timeout=MAX_TIMEOUTS)
        executor.update_parameters(
            job_name=name,
            partition=options.partition or os.environ.get("SBATCH_PARTITION"),
            time=options.minutes,
            mem=options.memory,
            ntasks_per_node=1,
            cpus_per_task=workers_per_batch * assignment.threads,
            # Some Slurm releases do not pass this option on from sbatch to srun.
            srun_args=[f"--cpus-per-task={workers_per_batch * assignment.threads}"],
            array_parallelism=max(1, workers // workers_per_batch) if workers else len(batches),
            signal_delay_s=30,
            stderr_to_stdout=True,
            wckey=None,  # Clusters that track this accounting key reject submitit's default value.
            additional_parameters=extra_options,
        )
        # Inside an allocation, the array would otherwise inherit that allocation's SLURM_ variables.
        with submitit.helpers.clean_env():
            os.environ.update(cluster_variables)
            handles = executor.submit_array([_ArrayTask(assignment, batch, workers_per_batch) for batch in batches])
    except (FailedJobError, FailedSubmissionError, OSError) as error:
        remedy = "Check --partition, --gpus, --time, --memory and --sbatch, and that the disk of --out has free space."
        raise RunError(
            f"The jobs could not be submitted: {str(error).strip()}\n{remedy}", code="slurm_submission_failed"
        ) from error
    return [_SubmittedArrayTask(handle, batch) for handle, batch in zip(handles, batches, strict=True)]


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
    # Request the GPUs, unless the user's own sbatch options already do so.
    if options.gpus and not options.gpus_requested_by_sbatch:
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
    name: str, list_unfinished: Callable[[], object], progress: ProgressTracker, is_earlier_array: bool = False
) -> None:
    """Poll the queue, at growing intervals, until no array task is left in it."""
    started = time.monotonic()
    previous_states = None
    while states := _count_queued_array_tasks(name):
        if states != previous_states:
            list_unfinished()  # Called for its side effect of updating the progress bar.
        summary = ", ".join(f"{count} {state}" for state, count in states.items())
        progress.begin(f"Slurm array {name}{', submitted earlier' if is_earlier_array else ''}: {summary}")
        previous_states = states
        seconds_waited = time.monotonic() - started
        time.sleep(min(1 + seconds_waited / 20, MAX_POLL_SECONDS))


def _count_queued_array_tasks(name: str) -> Counter[str]:
    """Count the pending and running array tasks by state.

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
        "--format=%T %r",  # Each array task's state, and the reason for it.
    ]
    # SQUEUE_ variables would filter the output.
    variables = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    deadline = time.monotonic() + SQUEUE_RETRY_SECONDS
    while True:
        result = subprocess.run(command, capture_output=True, text=True, env=variables)
        if not result.returncode:
            break
        # squeue says "Unable to contact slurm controller" while the controller is down.
        is_temporary = "contact" in result.stderr or "timed out" in result.stderr
        if time.monotonic() > deadline or not is_temporary:
            raise RunError(
                f"squeue failed: {result.stderr.strip()}\nWhen squeue works again, run the same command to resume.",
                code="squeue_failed",
            )
        time.sleep(MAX_POLL_SECONDS)
    lines = (line.strip().partition(" ") for line in result.stdout.splitlines())
    return Counter(f"waiting ({reason})" if state == "PENDING" else state.lower() for state, _, reason in lines)


def _unfinished_jobs_error(
    remaining: Sequence[Job], submitted: Sequence[_SubmittedArrayTask], noun: str
) -> HypotestError:
    """Return the error that a failed array task returned, or else an error that quotes the end of a log.

    `noun` is the message's word for one job, such as "network".
    """
    failed = [array_task for array_task in submitted if set(array_task.jobs) & set(remaining)]
    for array_task in failed:
        error = _load_returned_value(array_task.handle.paths.result_pickle)
        if isinstance(error, HypotestError):
            return error
    array_task = failed[0] if failed else submitted[0]
    log: Path = array_task.handle.paths.stdout
    lines = log.read_text(errors="replace").splitlines()[-_LOG_TAIL_LINES:] if log.exists() else []
    hint = f"The end of {log}:" + "".join(f"\n  {line}" for line in lines)
    if not lines:
        hint = f"There is no log at {log}. The array task was cancelled, or the nodes cannot access that folder."
    job_list = format_list((f"({job})" for job in remaining), max_items=5)
    return RunError(
        f"Slurm left {format_count(len(remaining), noun)} unfinished: {job_list}.\n{hint}\n"
        "Finished work is kept. Run the same command to submit the rest.",
        code="slurm_tasks_unfinished",
    )


def _load_returned_value(path: Path) -> object:
    """Read an array task's return value from submitit's result file, or return None if there is none."""
    try:
        _outcome, returned_value = pickle.loads(path.read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError):
        return None
    return returned_value
