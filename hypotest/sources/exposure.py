"""For sources that make their own trials: what each hypothesis comes to, and when its trials could first be seen."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.design import Comparison, Design
from hypotest.registration.entries import Outcome, Run, Version
from hypotest.registration.lock import Lock
from hypotest.registration.outcomes import Judged, Rerun, find_rerun
from hypotest.registration.status import GIVEN, Definition, Exposure, Statuses, late_controls, statuses
from hypotest.runner.commands.record import retry_notes
from hypotest.spec.analysis import oriented
from hypotest.spec.wording import counted, listing, moment

Glimpses = Callable[[Design, Sequence[Cell]], frozenset[Hashable]]
"""Every way in which the trials of these cells can have been seen."""
Define = Callable[[Version, Run | None], Sequence[Definition]]
"""Gives a version's hypotheses. Paths mean the files that the given run read, by default the latest."""


def statuses_after(
    lock: Lock, exposures: Sequence[Exposure], define: Define, last: Run | None, notes: Sequence[str]
) -> Statuses:
    """Return the statuses of the latest version's hypotheses, for the files that the run `last` read."""
    current = define(lock.versions[-1], last)
    late = late_controls(current, (claim for exposure in exposures for claim in exposure.claims))
    copied, mixed = _seen_beside(lock, define, last), _mixed(lock, define, last)
    reruns = _reruns(lock, define, current)
    changed = {claim.prediction for claim in current if claim.name in reruns and reruns[claim.name].changes_verdict}
    notes = [*_rerun_notes(lock, reruns), *_notes(lock, current, copied, mixed), *notes]
    # A claim that the runs no longer test as it was registered is withdrawn, as if its prediction had been altered.
    current = [
        replace(claim, prediction=(claim.prediction, "altered")) if claim.prediction in mixed | changed else claim
        for claim in current
    ]
    known_before = copied | {(prediction, "altered") for prediction in copied}
    return replace(statuses(current, exposures, notes, known_before), late=late)


def _seen_beside(lock: Lock, define: Define, last: Run | None) -> set[Hashable]:
    """Return the predictions whose trials another plan had seen by the time that they were first locked."""
    is_copied: dict[Hashable, bool] = {}
    if any(version.seen_beside for version in lock.versions):
        for version in lock.versions:
            for claim in define(version, last):
                is_copied.setdefault(claim.prediction, claim.name in version.seen_beside)
    return {prediction for prediction, copied in is_copied.items() if copied}


def _mixed(lock: Lock, define: Define, last: Run | None) -> set[Hashable]:
    """Return the predictions whose runs come from before and after a change that no replay has checked."""
    mixed = set[Hashable]()
    for version in lock.versions:
        if version.kept_runs and version.kept_runs.mixed:
            mixed |= {claim.prediction for claim in define(version, last) if claim.name in version.kept_runs.mixed}
    return mixed


def _reruns(lock: Lock, define: Define, current: Sequence[Definition]) -> dict[str, Rerun]:
    outcomes = lock.all(Outcome)
    history: dict[Hashable, list[Judged]] = defaultdict(list)
    if len({frozenset(verdict.values for verdict in outcome.verdicts) for outcome in outcomes}) < 2:
        return {}
    for outcome in outcomes:
        claims = {claim.name: claim for claim in define(lock.version_of(outcome), lock.run(outcome.run))}
        for verdict in (verdict for verdict in outcome.verdicts if verdict.name in claims):
            history[claims[verdict.name].prediction].append(Judged(outcome, verdict))
    return {claim.name: rerun for claim in current if (rerun := find_rerun(history[claim.prediction]))}


def _rerun_notes(lock: Lock, reruns: Mapping[str, Rerun]) -> Iterator[str]:
    runs = [run for run in lock.seen_runs if run.kind == "run"]
    if reruns:
        rerun = next(iter(reruns.values()))
        first_run = lock.run(rerun.first.outcome.run)
        first, later = moment((first_run or rerun.first.outcome).time), moment(rerun.later.outcome.time)
        if not rerun.is_current:
            yield f"These are the trials of {first}. A rerun on {later} gave other values for {listing(reruns, 4)}."
            return
        changed = [name for name, rerun in reruns.items() if rerun.changes_verdict]
        consequence = f"The verdict on {listing(changed, 4)} differs from the first one, so it is exploratory."
        yield (
            f"This is a rerun of {later}. The same trials were first made on {first}, and had other values. "
            + (consequence if changed else "The verdicts are the same as then.")
        )
    elif again := next((run for run in runs if run.is_rerun), None):
        before = (entry for entry in lock.entries[: lock.entries.index(again)] if isinstance(entry, Outcome))
        if not any(verdict.is_complete for outcome in before for verdict in outcome.verdicts):
            yield (
                f"This is a rerun of {moment(again.time)}, made without the stored runs of {moment(runs[0].time)}. The "
                "lock does not record their values, so it cannot tell whether these are the same."
            )


def _notes(
    lock: Lock, current: Sequence[Definition], copied: Container[Hashable], mixed: Container[Hashable]
) -> Iterator[str]:
    if any(run.found for run in lock.runs if run.kind == "run"):
        yield (
            "Some trials were already stored when this lock first asked for them, from a run that it does not record. "
            "Hypotheses that use them are exploratory."
        )
    if names := [claim.name for claim in current if claim.prediction in copied]:
        yield (
            f"Another plan in the same folder had already run the trials of {listing(names, 4)} when this one was "
            "locked, so the result could be known. To confirm it, use other seeds."
        )
    for number, version in enumerate(lock.versions, 1):
        if version.kept_runs and version.kept_runs.kept and not version.kept_runs.replayed:
            changed = listing((change.label for change in version.input_changes), 4)
            yield (
                f"Version {number} kept {counted(version.kept_runs.kept, 'run')} from before a change to {changed}, "
                "without a replay. That the change does not affect them is the author’s word."
            )
    if names := [claim.name for claim in current if claim.prediction in mixed]:
        yield f"The runs of {listing(names, 4)} come from both sides of such a change, so it is exploratory."
    yield from retry_notes(lock)


def definitions(design: Design, glimpses: Glimpses) -> list[Definition]:
    catalog = design.catalog
    controls = [(c, _meaning(c, catalog), name) for name, control in design.controls.items() for c in control]
    result = []
    for claim in design.claims:
        comparisons = frozenset(Counter(_meaning(c, catalog) for c in claim.comparisons).items())
        guards = {_meaning(c, catalog): GIVEN for c in claim.given}
        guards |= {meaning: name for c, meaning, name in controls if claim.depends_on(c)}
        prediction, trials = (
            (comparisons, design.plan.analysis, design.plan.accepted(claim.hypothesis)),
            glimpses(design, claim.cells),
        )
        result.append(Definition(claim.name, claim.hypothesis, prediction, guards, trials))
    return result


def _meaning(comparison: Comparison, catalog: Catalog) -> Hashable:
    left, right = ((frozenset(s.meaning(catalog).items()), s.constant) for s in (comparison.left, comparison.right))
    return oriented(left, comparison.relation, right), comparison.margin, comparison.seeds
