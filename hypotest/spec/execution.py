"""Settings for where and how work is run: the device, the number of workers, and Slurm.

These come from the command line or the Python API. They are not part of the plan.
"""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from hypotest.spec.errors import InputError

# The sbatch options that hypotest sets itself, each with what the user should use instead, or "" if there is nothing.
_RESERVED_SBATCH_OPTIONS = dict.fromkeys(
    ("array", "job-name", "output", "error", "signal", "nodes", "ntasks", "wait"), ""
)
_RESERVED_SBATCH_OPTIONS |= dict.fromkeys(
    ("cluster", "clusters"), "the environment variable SLURM_CLUSTERS, which squeue also reads"
)
_RESERVED_SBATCH_OPTIONS |= {
    "time": "--time",
    "partition": "--partition",
    "cpus-per-task": "--threads",
    "mem": "--memory",
}


@dataclass(frozen=True, kw_only=True)
class Slurm:
    """Settings for running a study as a Slurm job array.

    Pass an instance as the `executor` of `hypotest.run`. The settings describe the resources of each array task.
    An array task works on one network at a time, or on one per GPU if it has several.

    Args:
        partition: The partition to submit to. By default Slurm chooses.
        gpus: The number of GPUs per array task. If it is 0, the work runs on the CPU, unless the `sbatch` argument
            requests GPUs with an option such as `gres`.
        time: The time limit per array task, in minutes or in any format that sbatch accepts, such as `"2:00:00"`. An
            array task that reaches the limit is requeued and resumes its work.
        memory: The memory per array task, in sbatch's format, such as `"16G"`.
        sbatch: Further sbatch options by their long names, such as `{"account": "lab"}`. An empty value passes the
            option as a flag.

    Raises:
        InputError: If a value is malformed, if `sbatch` contains an option that hypotest sets itself, or if `gpus`
            contradicts the GPUs that `sbatch` requests.

    Examples:
        >>> import hypotest
        >>> slurm = hypotest.Slurm(partition="gpu", gpus=1, time="2:00:00", sbatch={"account": "lab"})
        >>> slurm.minutes
        120
        >>> result = hypotest.run("plan.yaml", executor=slurm)  # doctest: +SKIP
    """

    partition: str | None = None
    gpus: int = 0
    time: int | str = 60
    memory: str | None = None
    sbatch: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_whole_number("--gpus", self.gpus, minimum=0)
        if self.minutes < 1:
            raise InputError(
                f'--time is "{self.time}", which is not a valid time limit.',
                "Give at least one minute, as MINUTES, HOURS:MINUTES:SECONDS or DAYS-HOURS.",
                code="invalid_time_limit",
            )
        for name, value in self.sbatch.items():
            if not re.fullmatch(r"[a-z][a-z_-]+", name) or "\n" in str(value):
                raise InputError(
                    f'"{name}={value}" is not a valid sbatch option.',
                    "Give the option's long name without leading dashes, as in account=lab.",
                    code="invalid_sbatch_option",
                )
            alternative = _RESERVED_SBATCH_OPTIONS.get(name.replace("_", "-"))
            if alternative is not None:
                raise InputError(
                    f'hypotest sets the sbatch option "{name}" itself.',
                    f"Use {alternative} instead." if alternative else "Remove it.",
                    code="reserved_sbatch_option",
                )
        if self.gpus and self.gpus_requested_by_sbatch not in (0, self.gpus):
            problem = f"--gpus is {self.gpus}, but --sbatch requests {self.gpus_requested_by_sbatch}."
            raise InputError(
                problem,
                "Remove --gpus. The array tasks use the GPUs that --sbatch requests.",
                code="conflicting_gpu_counts",
            )
        object.__setattr__(self, "gpus", self.gpus or self.gpus_requested_by_sbatch)

    @property
    def gpus_requested_by_sbatch(self) -> int:
        """The number of GPUs that the `sbatch` options request, as in `gres=gpu:a100:2` or `gpus=a100:2`."""
        options = {name.replace("_", "-"): str(value) for name, value in self.sbatch.items()}
        requests = [part for part in options.get("gres", "").split(",") if part.split(":")[0] == "gpu"]
        gpu_options = (options[name] for name in ("gpus", "gpus-per-node", "gpus-per-task") if name in options)
        requests = requests or next(gpu_options, "").split(",")
        counts = (request.split(":")[-1] for request in requests if request)
        return sum(int(count) if count.isdigit() else 1 for count in counts)

    @property
    def minutes(self) -> int:
        """The time limit in minutes, rounded up.

        It is 0 if `time` is in none of sbatch's formats: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S.
        """
        match = re.fullmatch(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})", str(self.time).strip())
        if not match:
            return 0
        days, clock_time = match.groups()
        parts = list(map(int, clock_time.split(":")))
        starts_with_hours = days or len(parts) == 3
        seconds_per_part = (3600, 60, 1) if starts_with_hours else (60, 1)
        seconds = int(days or 0) * 86400 + sum(part * unit for part, unit in zip(parts, seconds_per_part, strict=False))
        return math.ceil(seconds / 60)


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions:
    """How the work of one `hypotest run` is carried out.

    Attributes:
        device: The torch device, or "auto" to choose one.
        workers: The number of networks to process at once. The default is one on the local machine, and as many as the
            scheduler allows on Slurm.
        threads: The number of CPU threads per worker.
        slurm: The Slurm settings, or None to run on the local machine.
    """

    device: str = "auto"
    workers: int | None = None
    threads: int | None = None
    slurm: Slurm | None = None

    def __post_init__(self) -> None:
        for flag, value in (("--workers", self.workers), ("--threads", self.threads)):
            if value is not None:
                _check_whole_number(flag, value, minimum=1)
        if self.slurm and self.device not in ("auto", "cuda" if self.slurm.gpus else "cpu"):
            remedy = "Remove --device. On Slurm, CUDA is used if --gpus is 1 or more, and otherwise the CPU."
            raise InputError(
                f"--device {self.device} cannot be combined with --gpus {self.slurm.gpus} on Slurm.",
                remedy,
                code="device_conflicts_with_gpus",
            )


def count_usable_cores() -> int:
    """Return the number of cores that this process may run on. A scheduler or `taskset` may allow only some."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _check_whole_number(flag: str, value: object, minimum: int) -> None:
    if not isinstance(value, int) or value < minimum:
        raise InputError(
            f"{flag} is {value!r}, which is not allowed.",
            f"Give a whole number of {minimum} or more.",
            code="invalid_resource_count",
        )
