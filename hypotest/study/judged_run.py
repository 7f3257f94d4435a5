"""Bring together what is needed to judge the trials of one call of `hypotest run`.

The commands `run`, `report` and `verify` all use this module, so that they judge in the same way.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from hypotest.plan.design import Design
from hypotest.registration.entries import RunEntry
from hypotest.registration.lock import Lock
from hypotest.registration.status import Statuses
from hypotest.sources.base import Source
from hypotest.spec.format_history import ALL_CHECKS, ApplicableChecks

if TYPE_CHECKING:
    from hypotest.analysis.results import Verdicts
    from hypotest.trials.measurements import Measurements


@dataclass(frozen=True)
class JudgedRun:
    """The trials of one run, with the lock and the design under which they are judged.

    Attributes:
        source: The source of the trials.
        lock: The study's lock, or an anonymous or redacted copy of it.
        entry: The run's entry in `lock`.
        design: The design against which the trials are judged.
        measurements: The trials and their manifest.
    """

    source: Source
    lock: Lock
    entry: RunEntry
    design: Design
    measurements: "Measurements"

    @classmethod
    def from_lock(cls, source: Source, lock: Lock, measurements: "Measurements") -> Self:
        """Look up the run that produced the trials, which `lock` must record, and resolve its design."""
        entry = lock.find_run(measurements.manifest.run_entry_hash)
        assert entry
        return cls(source, lock, entry, source.design_for_run(lock, entry), measurements)

    def with_later_lock(self, lock: Lock) -> Self:
        """Return the run under a later state of its lock. The design is resolved again only after an amendment."""
        if len(lock.versions) == len(self.lock.versions):
            return replace(self, lock=lock)
        return self.from_lock(self.source, lock, self.measurements)

    @cached_property
    def statuses(self) -> Statuses:
        """The status of each hypothesis under this release's rules."""
        return self.source.compute_statuses(self.lock, self.entry)

    def compute_verdicts(
        self, *, fit_robustness_models: bool, checks: ApplicableChecks = ALL_CHECKS, statuses: Statuses | None = None
    ) -> "Verdicts":
        """Judge the trials.

        Args:
            fit_robustness_models: Whether to fit the Student-t and hierarchical models, which never affect a verdict.
            checks: The checks that apply. Some are left out only to recompute an older report.
            statuses: The status of each hypothesis, such as confirmatory. By default, this release's rules decide it.
        """
        from hypotest.analysis.evaluation import compute_verdicts

        inspector = self.source.make_inspector(self.design, self.measurements)
        return compute_verdicts(
            inspector,
            statuses or self.statuses,
            fit_robustness_models=fit_robustness_models,
            checks=checks,
        )
