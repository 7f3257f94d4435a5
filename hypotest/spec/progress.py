"""Report the progress of a running study to the caller."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Progress:
    """A progress update, as passed to the callback of a running study.

    Attributes:
        task: A short description of what is being done now.
        fraction: The share of the work on the trials that is done, from 0 to 1. None during a task of unknown length.
        seconds_left: The estimated remaining time, or None if there is no estimate.
        warning: A possible problem in the plan, for which the caller may want to stop the run. Usually None.

    Examples:
        >>> import hypotest
        >>> def show(update: hypotest.Progress) -> None:
        ...     if update.fraction is not None:
        ...         print(f"{update.task}: {update.fraction:.0%}")
        >>> show(hypotest.Progress("Training", fraction=0.25))
        Training: 25%
        >>> result = hypotest.run("plan.yaml", progress=show)  # doctest: +SKIP
    """

    task: str
    fraction: float | None = None
    seconds_left: float | None = None
    warning: str | None = None


ProgressListener = Callable[[Progress], None]


class ProgressReporter(Protocol):
    """The interface through which a job reports its progress."""

    def begin(self, task: str) -> None:
        """Report that a new task has started."""

    def advance(self, work: int) -> None:
        """Report finished work, counted in forward passes of one example."""

    def warn(self, warning: str) -> None:
        """Report a possible problem to the user."""


class ProgressTracker:
    """A `ProgressReporter` that counts work against a known total and extrapolates the remaining time."""

    def __init__(self, listener: ProgressListener, total: int) -> None:
        self._listener = listener
        self._total = max(total, 1)
        self._done = 0
        self._task = ""
        self._warned: set[str] = set()
        # The time at which the first work was reported, and the amount of work done by then.
        self._clock_start: tuple[float, int] | None = None

    def begin(self, task: str) -> None:
        self._task = task
        self._notify()

    def advance(self, work: int) -> None:
        self._done = min(self._done + work, self._total)
        # Timing starts after the first batch, which is slow because kernels have to be loaded.
        if work and self._clock_start is None:
            self._clock_start = (time.monotonic(), self._done)
        self._notify()

    def warn(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self._listener(Progress(self._task, self._done / self._total, warning=warning))

    def _notify(self) -> None:
        seconds_left = None
        if self._clock_start:
            start_time, done_at_start = self._clock_start
            if self._done > done_at_start:
                elapsed = time.monotonic() - start_time
                if elapsed > 1:
                    seconds_left = elapsed * (self._total - self._done) / (self._done - done_at_start)
        self._listener(Progress(self._task, self._done / self._total, seconds_left))
