"""Where and how a run's networks are worked on. None of this is part of a plan."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from hypotest.spec.errors import InputError

_OURS = dict.fromkeys(("array", "job-name", "output", "error", "signal", "nodes", "ntasks", "wait"), "")
_OURS |= dict.fromkeys(("cluster", "clusters"), "the variable SLURM_CLUSTERS, which squeue reads too")
_OURS |= {"time": "--time", "partition": "--partition", "cpus-per-task": "--threads", "mem": "--memory"}


@dataclass(frozen=True, kw_only=True)
class Slurm:
    """What each task of a job array asks for. A task works on one network, or on one for each of its GPUs."""

    partition: str | None = None
    gpus: int = 0
    time: int | str = 60
    """The limit in minutes, or as sbatch takes it. A task that runs out of it is requeued, and goes on."""
    memory: str | None = None
    sbatch: Mapping[str, str] = field(default_factory=dict)
    """Further options of sbatch, by their long names: `{"account": "lab"}`. An empty value makes a flag."""

    def __post_init__(self) -> None:
        _require_count("--gpus", self.gpus, 0)
        if self.minutes < 1:
            raise InputError(f'--time is "{self.time}".', "Give minutes, HOURS:MINUTES:SECONDS or DAYS-HOURS.")
        for name, value in self.sbatch.items():
            if not re.fullmatch(r"[a-z][a-z_-]+", name) or "\n" in str(value):
                raise InputError(f'"{name}={value}" is no option of sbatch.', "Give its long name: account=lab.")
            if (flag := _OURS.get(name.replace("_", "-"))) is not None:
                raise InputError(f'hypotest sets "{name}" itself.', f"Use {flag}." if flag else "Leave it out.")
        if self.gpus and self.reserved_gpus not in (0, self.gpus):
            problem = f"--gpus is {self.gpus}, but --sbatch reserves {self.reserved_gpus}."
            raise InputError(problem, "Leave --gpus out. Tasks use the GPUs that --sbatch reserves.")
        object.__setattr__(self, "gpus", self.gpus or self.reserved_gpus)

    @property
    def reserved_gpus(self) -> int:
        """The number of GPUs that the options of sbatch ask for, as in `gres=gpu:a100:2` or `gpus=a100:2`."""
        options = {name.replace("_", "-"): str(value) for name, value in self.sbatch.items()}
        requests = [part for part in options.get("gres", "").split(",") if part.partition(":")[0] == "gpu"]
        others = (options[name] for name in ("gpus", "gpus-per-node", "gpus-per-task") if name in options)
        requests = requests or next(others, "").split(",")
        counts = (request.rpartition(":")[2] for request in requests if request)
        return sum(int(count) if count.isdigit() else 1 for count in counts)

    @property
    def minutes(self) -> int:
        """The time in minutes, or 0 if it has none of sbatch's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
        match = re.fullmatch(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})", str(self.time).strip())
        if not match:
            return 0
        parts = list(map(int, match[2].split(":")))
        units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
        seconds = int(match[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
        return math.ceil(seconds / 60)


@dataclass(frozen=True, kw_only=True)
class Execution:
    device: str = "auto"
    workers: int | None = None
    """Networks at a time: by default one on this machine, and as many as Slurm allows."""
    threads: int | None = None
    """CPU threads for each of them."""
    slurm: Slurm | None = None

    def __post_init__(self) -> None:
        for flag, value in (("--workers", self.workers), ("--threads", self.threads)):
            if value is not None:
                _require_count(flag, value, 1)
        if self.slurm and self.device not in ("auto", "cuda" if self.slurm.gpus else "cpu"):
            remedy = "Leave --device out. Tasks use CUDA if --gpus is 1 or more, and else the CPU."
            raise InputError(f"--device {self.device} does not go with --gpus {self.slurm.gpus} on Slurm.", remedy)


def usable_cores() -> int:
    """Return the number of cores that this process may run on. A scheduler or `taskset` may allow only some."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _require_count(flag: str, value: object, least: int) -> None:
    if not isinstance(value, int) or value < least:
        raise InputError(f"{flag} is {value!r}.", f"Give a whole number, {least} or more.")
