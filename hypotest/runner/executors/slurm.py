"""Job arrays on a Slurm cluster, through submitit.

The array's name derives from the work, so the queue itself tells a later command whether that work is under way.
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
from hypotest.spec.progress import Meter, Progress
from hypotest.spec.wording import counted, listing

_CONFIGURATION = ("SLURM_CONF", "SLURM_CLUSTERS")
_FROM_VARIABLES = ("account", "qos", "reservation", "constraint", "wckey")

THREADS = 2
MOST_TASKS = 1000
"""The most tasks in one array, unless the cluster allows fewer. Beyond it, a task takes several networks in turn."""
MOST_TIMEOUTS = 20
LONGEST_PAUSE = 30
SILENCE = 600
"""The seconds for which squeue may fail, as it does while the controller restarts."""


def require_slurm() -> None:
    if importlib.util.find_spec("submitit") is None:
        raise InputError("--executor slurm needs submitit.", 'Install it: pip install "submitit>=1.5".')
    for program in ("sbatch", "squeue", "srun"):
        if not shutil.which(program):
            raise InputError(f"--executor slurm needs {program}, which is not here.", "Run it on a login node.")


def run_on_slurm(
    assignment: Assignment, unfinished: Callable[[], Sequence[Task]], options: Slurm, workers: int | None, meter: Meter
) -> None:
    """Wait for an array that is already in the queue, then submit what is still `unfinished`, and wait for that."""
    name = f"hypotest-{hashlib.sha256(repr(assignment.work).encode()).hexdigest()[:12]}"
    try:
        _wait(name, unfinished, meter, attaching=True)
        if not (tasks := unfinished()):
            return
        jobs = _submit(name, assignment, tasks, options, workers)
        _wait(name, unfinished, meter)
    except KeyboardInterrupt:
        meter.warn(f"What was submitted to Slurm goes on. To stop it: scancel --name {name}")
        raise
    except InputError as error:  # The first results have shown a mistake in the plan.
        error.remedy += f"\nWhat was submitted to Slurm goes on. To stop it: scancel --name {name}"
        raise
    if left := unfinished():
        raise _failure(left, jobs, assignment.noun)


@dataclass(frozen=True)
class _ArrayTask:
    """It only looks after workers. submitit raises from a signal handler, which must not land in a network's pass."""

    assignment: Assignment
    tasks: Sequence[Task]
    workers: int

    def __call__(self) -> HypotestError | None:
        said = set()

        def log(progress: Progress) -> None:
            if (line := progress.warning or progress.task) not in said:
                said.add(line)
                print(line, flush=True)

        try:
            run_locally(self.assignment, self.tasks, self.workers, Meter(log, 1))
        except HypotestError as error:
            print(error, flush=True)
            return error
        return None

    def checkpoint(self) -> Any:
        """submitit requeues a task that has this method. The store holds all there is to go on from."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _submit(
    name: str, assignment: Assignment, tasks: Sequence[Task], options: Slurm, workers: int | None
) -> list[tuple[Any, Sequence[Task]]]:
    import submitit
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    side_by_side = max(1, options.gpus)
    size = side_by_side * math.ceil(len(tasks) / side_by_side / _most_tasks())
    shares = [tasks[start : start + size] for start in range(0, len(tasks), size)]
    further = _sbatch_options(options)
    configuration = {key: value for key, value in os.environ.items() if key.startswith(_CONFIGURATION)}
    try:
        executor = submitit.SlurmExecutor(assignment.store / "slurm", max_num_timeout=MOST_TIMEOUTS)
        executor.update_parameters(
            job_name=name,
            partition=options.partition or os.environ.get("SBATCH_PARTITION"),
            time=options.minutes,
            mem=options.memory,
            ntasks_per_node=1,
            cpus_per_task=side_by_side * assignment.threads,
            srun_args=[f"--cpus-per-task={side_by_side * assignment.threads}"],  # some releases do not pass it on
            array_parallelism=max(1, workers // side_by_side) if workers else len(shares),
            signal_delay_s=30,
            stderr_to_stdout=True,
            wckey=None,  # clusters that track these keys refuse submitit's own (its issues 1632 and 1758)
            additional_parameters=further if "no_requeue" in further else {"requeue": True} | further,
        )
        with submitit.helpers.clean_env():  # or a command given inside an allocation would pass that one's on
            os.environ.update(configuration)
            jobs = executor.submit_array([_ArrayTask(assignment, share, side_by_side) for share in shares])
    except (FailedJobError, FailedSubmissionError, OSError) as error:
        remedy = "Check --partition, --gpus, --time, --memory and --sbatch, and the free space under --out."
        raise RunError(f"The jobs could not be submitted: {str(error).strip()}\n{remedy}") from error
    return list(zip(jobs, shares, strict=True))


def _sbatch_options(options: Slurm) -> dict[str, object]:
    """Return the options beyond those that submitit knows. It clears sbatch's variables, so they are passed here."""
    further: dict[str, object] = {
        name: os.environ[f"SBATCH_{name.upper()}"]
        for name in _FROM_VARIABLES
        if os.environ.get(f"SBATCH_{name.upper()}")
    }
    further |= {key.replace("-", "_"): value or True for key, value in options.sbatch.items()}
    if options.gpus and not options.reserved_gpus:
        further["gres"] = ",".join(filter(None, [f"gpu:{options.gpus}", options.sbatch.get("gres")]))
    return further


def _most_tasks() -> int:
    """The size of the largest array that the cluster takes. Task ids start at 0, and must lie below MaxArraySize."""
    if not shutil.which("scontrol"):
        return MOST_TASKS
    configuration = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True).stdout
    limits = re.findall(r"(?:MaxArraySize|max_array_tasks)\s*=\s*([0-9]+)", configuration)
    return max(1, min([MOST_TASKS, *map(int, limits)]))


def _wait(name: str, unfinished: Callable[[], object], meter: Meter, attaching: bool = False) -> None:
    started, before = time.monotonic(), None
    while states := _queue(name):
        if states != before:
            unfinished()  # which moves the meter on
        told = ", ".join(f"{count} {state}" for state, count in states.items())
        meter.begin(f"Slurm array {name}{', submitted earlier' if attaching else ''}: {told}")
        before = states
        time.sleep(min(1 + (time.monotonic() - started) / 20, LONGEST_PAUSE))


def _queue(name: str) -> Counter[str]:
    """The array's tasks that have not ended, by state. submitit would ask sacct, which not every cluster has."""
    command = [
        "squeue",
        "--noheader",
        "--array",
        "--all",
        "--user",
        getpass.getuser(),
        "--name",
        name,
        "--format=%T %r",
    ]
    variables = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}  # they filter
    deadline = time.monotonic() + SILENCE
    while (answer := subprocess.run(command, capture_output=True, text=True, env=variables)).returncode:
        if time.monotonic() > deadline or ("contact" not in answer.stderr and "timed out" not in answer.stderr):
            raise RunError(f"squeue failed: {answer.stderr.strip()}\nOnce it works, the same command goes on.")
        time.sleep(LONGEST_PAUSE)
    lines = (line.strip().partition(" ") for line in answer.stdout.splitlines())
    return Counter(f"waiting ({why})" if state == "PENDING" else state.lower() for state, _, why in lines)


def _failure(left: Sequence[Task], jobs: Sequence[tuple[Any, Sequence[Task]]], noun: str) -> HypotestError:
    failed = [job for job, share in jobs if set(share) & set(left)]
    for job in failed:
        if isinstance(error := _result(job.paths.result_pickle), HypotestError):
            return error
    log: Path = (failed[0] if failed else jobs[0][0]).paths.stdout
    lines = log.read_text(errors="replace").splitlines()[-5:] if log.exists() else []
    hint = f"The end of {log}:" + "".join(f"\n  {line}" for line in lines)
    if not lines:
        hint = f"There is no log at {log}. The task was cancelled, or the nodes do not see that folder."
    named = listing((f"({task})" for task in left), 5)
    return RunError(
        f"Slurm left {counted(len(left), noun)} unfinished: {named}.\n{hint}\n"
        "Finished work is kept. The same command submits the rest."
    )


def _result(path: Path) -> object:
    """What a task that this command submitted returned, if it did."""
    try:
        return pickle.loads(path.read_bytes())[1]
    except (OSError, EOFError, pickle.UnpicklingError):
        return None
