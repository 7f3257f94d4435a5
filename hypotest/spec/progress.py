"""Report the progress of a running study to the caller."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Progress:
    """A progress update, as passed to the callback of a running study.

    Attributes:
        task: A short description of what is being done now.
        fraction: The share of the work on the trials that is done, from 0 to 1. None if the total is unknown.
        seconds_left: The estimated remaining time, or None if there is no estimate.
        warning: A possible problem in the plan, for which the caller may want to stop the run. Usually None.
        may_stop_early: Whether a look may still end the study, so that `seconds_left` is the longest that it can take.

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
    may_stop_early: bool = False


ProgressListener = Callable[[Progress], None]


class ProgressReporter(Protocol):
    """The interface through which a job reports its progress."""

    def begin(self, activity: str) -> None:
        """Report that a new activity has started, with a short description such as `"training"`."""

    def advance(self, work: int) -> None:
        """Report finished work, counted in forward passes of one example."""

    def warn(self, warning: str) -> None:
        """Report a possible problem to the user."""


class ProgressTracker:
    """A `ProgressReporter` that counts work against a known total and extrapolates the remaining time.

    The pace is that of the last third of the time so far, because the phases of a study can differ greatly in speed.
    For example, unlearning in float32 is slower than training in bfloat16.
    """

    def __init__(self, listener: ProgressListener, total: int) -> None:
        self._listener = listener
        self._total_work = max(total, 1)
        self._done_work = 0
        self._activity = ""
        self._may_stop_early = False
        self._reported_warnings: set[str] = set()
        self._start_time = 0.0
        # Recent times at which work was reported, each with the amount of work done by then.
        self._history = deque[tuple[float, int]]()

    def set_remaining_work(self, work: int, *, is_upper_bound: bool) -> None:
        """Change the total, for example because a look has shown that less work is needed.

        `is_upper_bound` says that a later look may still end the study before all of this work is done.
        """
        self._total_work = max(self._done_work + work, 1)
        self._may_stop_early = is_upper_bound

    def begin(self, activity: str) -> None:
        self._activity = activity
        self._notify()

    def advance(self, work: int, activity: str = "") -> None:
        self._activity = activity or self._activity
        self._done_work = min(self._done_work + work, self._total_work)
        # Timing starts after the first batch, which is slow because kernels have to be loaded.
        now = time.monotonic()
        if work and not self._history:
            self._start_time = now
        if work and (not self._history or now - self._history[-1][0] > 1):
            self._history.append((now, self._done_work))
            window_start = now - (now - self._start_time) / 3
            while len(self._history) > 1 and self._history[1][0] < window_start:
                self._history.popleft()
        self._notify()

    def warn(self, warning: str) -> None:
        if warning not in self._reported_warnings:
            self._reported_warnings.add(warning)
            self._listener(Progress(self._activity, self._done_work / self._total_work, warning=warning))

    def _notify(self) -> None:
        seconds_left = None
        if self._history:
            window_start, done_before_window = self._history[0]
            done_in_window = self._done_work - done_before_window
            if done_in_window > 0:
                elapsed = time.monotonic() - window_start
                if elapsed > 1:
                    seconds_left = elapsed * (self._total_work - self._done_work) / done_in_window
        fraction = self._done_work / self._total_work
        self._listener(Progress(self._activity, fraction, seconds_left, may_stop_early=self._may_stop_early))
