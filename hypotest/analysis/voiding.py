"""Holding a claim's verdict against what is wrong with the study. A flaw voids only what it could have produced."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from hypotest.analysis.inspector import Inspector
from hypotest.analysis.weighing import Weighed
from hypotest.plan.catalog import Catalog
from hypotest.plan.design import Comparison, Design
from hypotest.plan.flaws import Flaws, design_flaws
from hypotest.spec.analysis import Verdict
from hypotest.spec.flaws import Flaw
from hypotest.spec.wording import listing
from hypotest.stats.decision import Decision
from hypotest.stats.samples import Sample
from hypotest.trials.measurements import Measurements

Supposing = Callable[[Mapping[int, Sample]], Decision]
"""A hypothesis's decision if some of its comparisons, by index, had other samples."""


@dataclass(frozen=True)
class Objections:
    """Reasons why a verdict is invalid, and notes on the flaws that leave it standing."""

    voids: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class Voiding:
    def __init__(self, inspector: Inspector) -> None:
        self._design, self._inspector = inspector.design, inspector
        found = (*_edits(self._design, inspector.measurements), *design_flaws(self._design), *inspector.flaws())
        self.flaws = Flaws(flaw for flaw in found if flaw.since <= max(2, inspector.format))

    def against(self, weighed: Weighed, verdict: Verdict, supposing: Supposing) -> Objections:
        """`verdict` is what the trials would give without flaws."""
        accepted, voids, notes = self._design.plan.accepted(weighed.claim.hypothesis), [], []
        for flaw, is_to_blame in (*self._on_trials(weighed, verdict), *self._on_seeds(weighed, verdict, supposing)):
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
        estimates = [(comparisons[index], weighed.paired[index].estimate) for index in deciding]
        for flaw in self.flaws.under(weighed.claim):
            yield flaw, not flaw.flatters or any(could_favour(flaw, *pair, verdict, catalog) for pair in estimates)
        for index, paired in weighed.paired.items():
            for flaw in self._inspector.idle_steps(comparisons[index], paired):
                yield flaw, verdict != "refuted" or index in deciding

    def _on_seeds(self, weighed: Weighed, verdict: Verdict, supposing: Supposing) -> Iterator[tuple[Flaw, bool]]:
        """Copies are to blame if the verdict is another once each group of them counts as one seed."""
        if self._design.plan.analysis.unit != "seed" or weighed.voids:
            return
        if "identical_seeds" in self._design.plan.accepted(weighed.claim.hypothesis):
            return  # The copies have been left out of its samples.
        comparisons = weighed.claim.comparisons
        distinct = {
            index: [self._inspector.distinct(runs) for runs in comparisons[index].runs]
            for index, paired in weighed.paired.items()
            if not paired.is_one_network
        }
        copied = [
            (len(kept), len(runs.seeds), index)
            for index, own in distinct.items()
            for kept, runs in zip(own, comparisons[index].runs, strict=True)
            if len(kept) < len(runs.seeds)
        ]
        if not copied:
            return
        other = supposing({index: weighed.paired[index].keeping(distinct[index]) for *_, index in copied}).verdict
        is_one = all(len(kept) == 1 for own in distinct.values() for kept in own)
        is_to_blame = is_one or (other != verdict and verdict != "inconclusive")
        different, seeds, worst = min(copied, key=lambda found: found[0])
        count = "are copies of one result" if different == 1 else f"hold only {different:,} different results"
        problem = f'In "{comparisons[worst].label}" the {seeds:,} seeds {count}.'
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
