"""Holding a claim's verdict against what is wrong with the study. A flaw voids only what it could have produced."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from hypotest.analysis.inspector import Inspector
from hypotest.analysis.pairing import Paired
from hypotest.analysis.results import CheckResult
from hypotest.plan.catalog import Catalog
from hypotest.plan.design import Claim, Comparison, Design
from hypotest.plan.flaws import Flaws, design_flaws
from hypotest.spec.analysis import Verdict
from hypotest.spec.flaws import Flaw
from hypotest.spec.wording import listing
from hypotest.stats.decision import Case, Family, Tested, weigh_comparison, weigh_prediction
from hypotest.trials.measurements import Measurements


@dataclass(frozen=True)
class Weighed:
    """One claim with its comparisons paired and tested, by index. Those that lack a trial are absent."""

    claim: Claim
    paired: dict[int, Paired]
    tested: dict[int, Tested]
    given: tuple[CheckResult, ...]
    voids: tuple[str, ...]
    belated: tuple[str, ...]
    """The failures of controls that were added after its trials could be seen."""

    @cached_property
    def case(self) -> Case:
        return Case() if self.voids else weigh_prediction(list(self.tested.values()))


@dataclass(frozen=True)
class Objections:
    """Reasons why a verdict is invalid, and notes on the flaws that leave it standing."""

    voids: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class Voiding:
    def __init__(self, inspector: Inspector) -> None:
        self._design, self._inspector = inspector.design, inspector
        self.flaws = Flaws(
            [*_edits(self._design, inspector.measurements), *design_flaws(self._design), *inspector.flaws()]
        )

    def against(self, weighed: Weighed, family: Family, position: int) -> Objections:
        """`position` is the claim's in `family`, which has the verdicts that the trials would give without flaws."""
        verdict = "invalid" if weighed.voids else family.decisions[position].verdict
        accepted, voids, notes = self._design.plan.accepted(weighed.claim.hypothesis), [], []
        for flaw, is_to_blame in (*self._on_trials(weighed, verdict), *self._on_seeds(weighed, family, position)):
            if flaw.name in accepted:
                notes.append(f"{flaw.problem} The plan accepts this as {flaw.name}.")
            elif is_to_blame:
                voids.append(str(flaw))
            elif verdict != "invalid":
                notes.append(f"{flaw.problem} The verdict does not rest on that.")
        if verdict in ("supported", "invalid"):
            voids += weighed.belated
        else:
            notes += [
                f"{text} It was added after the trials were seen, and can void only support."
                for text in weighed.belated
            ]
        return Objections(tuple(dict.fromkeys(voids)), tuple(dict.fromkeys(notes)))

    def _on_trials(self, weighed: Weighed, verdict: Verdict) -> Iterator[tuple[Flaw, bool]]:
        comparisons, catalog = weighed.claim.comparisons, self._design.catalog
        deciding = {"supported": list(weighed.paired), "refuted": [int(weighed.case.refuting)]}.get(verdict, [])
        estimates = [(comparisons[index], weighed.paired[index].differences.mean) for index in deciding]
        for flaw in self.flaws.under(weighed.claim):
            yield flaw, not flaw.flatters or any(could_favour(flaw, *pair, verdict, catalog) for pair in estimates)
        for index, paired in weighed.paired.items():
            for flaw in self._inspector.idle_steps(comparisons[index], paired):
                yield flaw, verdict != "refuted" or index in deciding

    def _on_seeds(self, weighed: Weighed, family: Family, position: int) -> Iterator[tuple[Flaw, bool]]:
        """Copies are to blame if the verdict is another once each group of them counts as one seed."""
        analysis, comparisons = self._design.plan.analysis, weighed.claim.comparisons
        if analysis.unit != "seed" or weighed.voids:
            return
        distinct = {index: self._inspector.distinct(comparison) for index, comparison in enumerate(comparisons)}
        copied = {index: kept for index, kept in distinct.items() if len(kept) < len(comparisons[index].seeds)}
        if not copied:
            return
        verdict, tested = family.decisions[position].verdict, dict(weighed.tested)
        for index, kept in copied.items():
            comparison, sample = comparisons[index], weighed.paired[index].differences
            fewer = dataclasses.replace(sample, values=sample.values[kept])
            tested[index] = weigh_comparison(fewer.sample, comparison.relation, comparison.margin, analysis)
        other = family.supposing(position, weigh_prediction(list(tested.values()))).verdict
        is_one = all(len(kept) == 1 for kept in distinct.values())
        is_to_blame = is_one or (other != verdict and verdict != "inconclusive")
        worst = min(copied, key=lambda index: len(copied[index]))
        count = (
            "are copies of one result"
            if len(copied[worst]) == 1
            else f"hold only {len(copied[worst]):,} different results"
        )
        problem = f'In "{comparisons[worst].label}" the {len(comparisons[worst].seeds):,} seeds {count}.'
        yield Flaw(problem, self._inspector.copies_remedy, "identical_seeds"), is_to_blame


def could_favour(flaw: Flaw, comparison: Comparison, estimate: float, verdict: Verdict, catalog: Catalog) -> bool:
    """Whether a flaw that flatters its trials pushes the comparison's difference towards that verdict."""
    if not any(cell in flaw.cells for cell in comparison.cells):
        return False
    weights = {cell: w for cell, w in comparison.difference.weights.items() if cell in flaw.cells + flaw.baseline}
    if not all(catalog.better(cell.measure) for cell in weights):
        return True
    push = round(math.fsum(weight * catalog.better(cell.measure) for cell, weight in weights.items()), 12)
    if comparison.relation in "<>":
        return push * comparison.links[0].side * (1 if verdict == "supported" else -1) > 0
    found_alike = (comparison.relation == "~") == (verdict == "supported")
    return bool(push) if found_alike else push * estimate > 0


def _edits(design: Design, measurements: Measurements) -> Iterator[Flaw]:
    if not measurements.intact:
        which = listing(measurements.altered(), 5) or "a trial"
        yield Flaw(
            f"The stored tables are not what the run wrote. Changed, added or removed since: {which}.",
            'Run "hypotest run" on the plan, which writes them again.',
            cells=design.cells,
        )
