"""For sources that make their own trials: what each hypothesis comes to, and when its trials could first be seen."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.design import Comparison, Design
from hypotest.registration.lock import Lock
from hypotest.registration.status import GIVEN, Definition, Exposure, Statuses, late_controls, statuses
from hypotest.runner.commands.record import retry_notes
from hypotest.spec.analysis import oriented

Glimpses = Callable[[Design, Sequence[Cell]], frozenset[Hashable]]
"""Every way in which the trials of these cells can have been seen."""


def statuses_after(
    lock: Lock, exposures: Sequence[Exposure], current: Sequence[Definition], notes: Sequence[str]
) -> Statuses:
    late = late_controls(current, (claim for exposure in exposures for claim in exposure.claims))
    return replace(statuses(current, exposures, (*_notes(lock), *notes)), late=late)


def _notes(lock: Lock) -> Iterator[str]:
    if any(run.found for run in lock.runs if run.kind == "run"):
        yield (
            "Some trials were already stored when this lock first asked for them, from a run that it does not record. "
            "Hypotheses that use them are exploratory."
        )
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
