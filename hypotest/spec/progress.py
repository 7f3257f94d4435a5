"""How a study tells its caller what it is doing."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Progress:
    task: str
    fraction: float | None = None
    """How much of the trials' work is done; None during a step of unknown length."""
    seconds_left: float | None = None
    warning: str | None = None
    """Something in the plan that the caller may want to stop the run for."""


Listener = Callable[[Progress], None]


class Gauge(Protocol):
    """What a job tells of its steps, and of its work in forward passes of one image."""

    def begin(self, task: str) -> None: ...

    def advance(self, work: int) -> None: ...

    def warn(self, warning: str) -> None: ...


class Meter:
    """Counts work against a known total, and estimates the time left from the rate so far."""

    def __init__(self, listener: Listener, total: int) -> None:
        self._listener = listener
        self._total = max(total, 1)
        self._done = 0
        self._task = ""
        self._warned: set[str] = set()
        self._first: tuple[float, int] | None = None

    def begin(self, task: str) -> None:
        self._task = task
        self._tell()

    def advance(self, work: int) -> None:
        self._done = min(self._done + work, self._total)
        if work:  # the clock starts after the first batch, which pays for loading kernels
            self._first = self._first or (time.monotonic(), self._done)
        self._tell()

    def warn(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self._listener(Progress(self._task, self._done / self._total, warning=warning))

    def _tell(self) -> None:
        left = None
        if self._first and self._done > self._first[1] and (spent := time.monotonic() - self._first[0]) > 1:
            left = spent * (self._total - self._done) / (self._done - self._first[1])
        self._listener(Progress(self._task, self._done / self._total, left))
