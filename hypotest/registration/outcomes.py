"""The verdicts that a lock has recorded: which of them was the registered one, and which came from a rerun."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from hypotest.registration.entries import Outcome, RecordedVerdict
from hypotest.registration.lock import Lock
from hypotest.registration.status import Registered, Statuses, Withdrawn


class Judged(NamedTuple):
    """One hypothesis in one of the lock's outcomes."""

    outcome: Outcome
    verdict: RecordedVerdict


def with_registered_verdicts(statuses: Statuses, lock: Lock) -> Statuses:
    """Give each withdrawn hypothesis the verdict that it had while it was confirmatory."""
    withdrawn, taken = [], set[tuple[str, str]]()
    for claim in statuses.withdrawn:
        candidates = [
            verdict for verdict in _confirmatory_verdicts(claim, lock) if (claim.name, verdict.values) not in taken
        ]
        if candidates:
            first = next((verdict for verdict in candidates if verdict.is_complete), candidates[-1])
            # The same values may have been judged again, as after another hypothesis joined the correction.
            last = [verdict for verdict in candidates if verdict.values == first.values][-1]
            taken.add((claim.name, last.values))
            claim = replace(claim, registered=Registered(verdict=last.verdict, n=last.n, p_value=last.p_value))
        withdrawn.append(claim)
    return replace(statuses, withdrawn=tuple(withdrawn))


def _confirmatory_verdicts(claim: Withdrawn, lock: Lock) -> Iterator[RecordedVerdict]:
    for outcome in lock.all(Outcome):
        hypothesis = lock.version_of(outcome).plan.hypotheses.get(claim.name)
        if hypothesis and hypothesis.margin == claim.margin and hypothesis.predict == claim.predict:
            named = (verdict for verdict in outcome.verdicts if verdict.name == claim.name)
            yield from (verdict for verdict in named if verdict.status == "confirmatory")


class Rerun(NamedTuple):
    """A hypothesis whose trials were made more than once, with other values."""

    first: Judged
    later: Judged
    is_current: bool
    """Whether the later values are those that are judged now."""

    @property
    def changes_verdict(self) -> bool:
        return self.is_current and self.later.verdict.verdict != self.first.verdict.verdict


def find_rerun(history: Sequence[Judged]) -> Rerun | None:
    """Return the rerun, if there was one, among the outcomes of one prediction on the same trials."""
    complete = [judged for judged in history if judged.verdict.is_complete]
    others = [judged for judged in complete if judged.verdict.values != complete[0].verdict.values]
    if not others:
        return None
    later = next(judged for judged in others if judged.verdict.values == others[-1].verdict.values)
    return Rerun(complete[0], later, is_current=later.verdict.values == complete[-1].verdict.values)
