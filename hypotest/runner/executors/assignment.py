"""What another process needs to know to run a study's jobs. Reading one imports no torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from hypotest.spec.progress import Gauge


class Task(NamedTuple):
    """One run of a command, or one network with those that are derived from it."""

    model: str
    seed: int

    def __str__(self) -> str:
        return f"{self.model}, seed {self.seed}"


@dataclass(frozen=True, kw_only=True)
class Assignment(ABC):
    """A source's part of it says what the jobs are."""

    noun: ClassVar[str] = "network"
    """What a message calls one task."""
    can_resume: ClassVar[bool] = True
    """Whether a task that is stopped goes on from where it was, so that stopping it costs little."""
    store: Path
    threads: int

    @property
    @abstractmethod
    def work(self) -> object:
        """A value whose text is the same whenever the same work is asked for."""

    @abstractmethod
    def serve(self, number: int, tasks: Iterable[Task], gauge: Gauge) -> Iterator[Task]:
        """Do each task in the worker of that number, and yield it once its results are stored."""
