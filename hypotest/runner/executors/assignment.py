"""The description of a study's work that is pickled and sent to workers. Unpickling it does not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from hypotest.spec.progress import ProgressReporter


class Job(NamedTuple):
    """The unit of work for one worker: a run of a command, or a network and the networks derived from it."""

    model: str
    seed: int

    def __str__(self) -> str:
        return f"{self.model}, seed {self.seed}"


@dataclass(frozen=True, kw_only=True)
class Assignment(ABC):
    """Everything that a worker needs in order to run jobs. Networks and commands each have a subclass."""

    job_noun: ClassVar[str] = "network"
    """The word for one job in messages."""
    can_resume: ClassVar[bool] = True
    """Whether a stopped job can resume from where it was, so that stopping it costs little."""
    store_folder: Path
    threads: int
    """The number of CPU threads for each worker."""

    @property
    @abstractmethod
    def identity(self) -> object:
        """A value whose `repr` is the same whenever the same work is requested.

        The Slurm job array is named after its hash, so that an array that is already queued can be found again.
        """

    @abstractmethod
    def run_jobs(self, worker_number: int, jobs: Iterable[Job], progress: ProgressReporter) -> Iterator[Job]:
        """Run the jobs in this process, and yield each job once its results are stored."""
