"""Look up earlier verdicts in a lock, so that a report can show them beside the current verdicts.

An author who alters a hypothesis or repeats its runs cannot hide the verdict that it got the first time.

Each recorded verdict has a hash of the values that it compared, so equal hashes mean the same results.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from hypotest.registration.entries import RecordedVerdict, VerdictsEntry
from hypotest.registration.lock import Lock
from hypotest.registration.status import RegisteredVerdict, Statuses, WithdrawnHypothesis


class PastVerdict(NamedTuple):
    """One hypothesis's verdict, with the lock entry that recorded it."""

    entry: VerdictsEntry
    verdict: RecordedVerdict


def with_verdicts_of_withdrawn(statuses: Statuses, lock: Lock) -> Statuses:
    """Return the statuses with the verdict that each withdrawn hypothesis had while it was confirmatory."""
    withdrawn = []
    # A hypothesis may have been withdrawn several times, and no two withdrawals may be given the same verdict. This set
    # holds the (hypothesis name, hash of the compared values) of each verdict that has already been given to one.
    used_verdicts: set[tuple[str, str]] = set()
    for hypothesis in statuses.withdrawn:
        candidates = [
            verdict
            for verdict in _confirmatory_verdicts(hypothesis, lock)
            if (hypothesis.name, verdict.values_digest) not in used_verdicts
        ]
        if candidates:
            # Take the earliest verdict that had all its trials. If every verdict lacked some, take the latest.
            original = next((verdict for verdict in candidates if verdict.is_complete), candidates[-1])
            # The same values may have been judged again, for example because a new hypothesis changed the correction
            # for multiple comparisons. The latest verdict on those values is reported.
            latest_on_same_values = [
                verdict for verdict in candidates if verdict.values_digest == original.values_digest
            ][-1]
            used_verdicts.add((hypothesis.name, latest_on_same_values.values_digest))
            confirmatory_verdict = RegisteredVerdict(
                verdict=latest_on_same_values.verdict, n=latest_on_same_values.n, p_value=latest_on_same_values.p_value
            )
            hypothesis = replace(hypothesis, registered=confirmatory_verdict)
        withdrawn.append(hypothesis)
    return replace(statuses, withdrawn=tuple(withdrawn))


def _confirmatory_verdicts(withdrawn: WithdrawnHypothesis, lock: Lock) -> Iterator[RecordedVerdict]:
    """Yield the confirmatory verdicts recorded for a hypothesis with the same name, prediction and margin."""
    for entry in lock.entries_of_type(VerdictsEntry):
        hypothesis = lock.version_of(entry).plan.hypotheses.get(withdrawn.name)
        if hypothesis and hypothesis.margin == withdrawn.margin and hypothesis.predict == withdrawn.predict:
            for verdict in entry.verdicts:
                if verdict.name == withdrawn.name and verdict.status == "confirmatory":
                    yield verdict


class Rerun(NamedTuple):
    """The first and a later verdict of a hypothesis whose trials were run again and gave different values."""

    first: PastVerdict
    later: PastVerdict
    is_current: bool
    """Whether the later values are the ones that are being judged now."""

    @property
    def changes_verdict(self) -> bool:
        return self.is_current and self.later.verdict.verdict != self.first.verdict.verdict


def find_rerun(history: Sequence[PastVerdict]) -> Rerun | None:
    """Return the latest rerun that gave different values than the first complete run, or None if there is none.

    Args:
        history: The recorded verdicts of one hypothesis, oldest first. All must be about the same prediction and the
            same set of trials, although those trials may have been run more than once.
    """
    complete = [past for past in history if past.verdict.is_complete]
    if not complete:
        return None
    first, current = complete[0], complete[-1]
    differing = [past for past in complete if past.verdict.values_digest != first.verdict.values_digest]
    if not differing:
        return None
    # The rerun's values may have been judged several times. The earliest of those verdicts is reported.
    rerun_values = differing[-1].verdict.values_digest
    later = next(past for past in differing if past.verdict.values_digest == rerun_values)
    return Rerun(first, later, is_current=rerun_values == current.verdict.values_digest)
