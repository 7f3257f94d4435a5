"""Holding a claim's verdict against what is wrong with the study. A flaw voids only what it could have produced."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from hypotest.analysis.copies import Copies
from hypotest.analysis.decision import Case, Family, Tested, weigh_comparison, weigh_prediction
from hypotest.analysis.flaws import all_flaws, could_favour, idle_steps
from hypotest.analysis.pairing import Paired, Pairing
from hypotest.analysis.results import CheckResult, Verdict
from hypotest.plan.design import Claim, Design
from hypotest.spec.flaws import Flaw
from hypotest.tables.trials import Measurements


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
    def __init__(self, design: Design, measurements: Measurements, pairing: Pairing) -> None:
        self.flaws = all_flaws(design, measurements, pairing)
        self._design, self._pairing = design, pairing
        self._copies = Copies(design, pairing, measurements.manifest)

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
        deciding = {"supported": list(weighed.paired), "refuted": [weighed.case.refuting]}.get(verdict, [])
        estimates = [(comparisons[index], weighed.paired[index].differences.mean) for index in deciding]
        for flaw in self.flaws.under(weighed.claim):
            yield flaw, not flaw.flatters or any(could_favour(flaw, *pair, verdict, catalog) for pair in estimates)
        for index, paired in weighed.paired.items():
            for flaw in idle_steps(comparisons[index], paired, self._pairing):
                yield flaw, verdict != "refuted" or index in deciding

    def _on_seeds(self, weighed: Weighed, family: Family, position: int) -> Iterator[tuple[Flaw, bool]]:
        """Copies are to blame if the verdict is another once each group of them counts as one seed."""
        analysis, comparisons = self._design.plan.analysis, weighed.claim.comparisons
        if analysis.unit != "seed" or weighed.voids:
            return
        distinct = {index: self._copies.distinct(comparison) for index, comparison in enumerate(comparisons)}
        copied = {index: kept for index, kept in distinct.items() if len(kept) < len(comparisons[index].seeds)}
        if not copied:
            return
        verdict, tested = family.decisions[position].verdict, dict(weighed.tested)
        for index, kept in copied.items():
            comparison, sample = comparisons[index], weighed.paired[index].differences
            fewer = dataclasses.replace(sample, values=sample.values[kept])
            tested[index] = weigh_comparison(fewer, comparison.relation, comparison.margin, analysis)
        other = family.supposing(position)(weigh_prediction(list(tested.values())))
        is_one = all(len(kept) == 1 for kept in distinct.values())
        is_to_blame = is_one or (other != verdict and verdict != "inconclusive")
        yield self._copies.flaw(comparisons[min(copied, key=lambda index: len(copied[index]))]), is_to_blame
