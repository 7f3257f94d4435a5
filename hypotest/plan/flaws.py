"""The flaws that a design shows before any trial has run, and which hypotheses rest on a flaw."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from hypotest.plan.boundaries import boundary_flaws
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Claim, Design
from hypotest.spec.errors import InputError, Where, placing
from hypotest.spec.flaws import Flaw
from hypotest.spec.kinds import Kind


class Flaws:
    """Flaws, looked up by what they bear on."""

    def __init__(self, flaws: Iterable[Flaw]) -> None:
        self.all = list(dict.fromkeys(flaws))
        self._positions: dict[object, list[int]] = defaultdict(list)
        for position, flaw in enumerate(self.all):
            for key in (*flaw.cells, *flaw.hypotheses):
                self._positions[key].append(position)

    def on(self, keys: Iterable[Cell | str]) -> list[Flaw]:
        """The flaws that bear on any of these cells, or hypotheses by name."""
        return [self.all[i] for i in sorted({i for key in keys for i in self._positions.get(key, ())})]

    def under(self, claim: Claim) -> list[Flaw]:
        return self.on((claim.name, *claim.cells))


def design_flaws(design: Design) -> Iterator[Flaw]:
    for claim in design.claims:
        for comparison in claim.comparisons + claim.given:
            for flaw in boundary_flaws(comparison, design.catalog):
                where = "hypotheses", claim.name, "margin" if comparison.margin else "predict"
                yield replace(flaw, hypotheses=(claim.name,), where=where)
        yield from _ranks_of_binary_scores(claim, design)
    for name, control in design.controls.items():
        for comparison in control:
            for flaw in boundary_flaws(comparison, design.catalog):
                guarded = tuple(claim.name for claim in design.claims if claim.depends_on(comparison))
                problem = f'The control "{name}": {flaw.problem}'
                yield replace(flaw, problem=problem, hypotheses=guarded, where=("controls", name, "predict"))


def _ranks_of_binary_scores(claim: Claim, design: Design) -> Iterator[Flaw]:
    if design.plan.analysis.test != "wilcoxon" or design.unit_of(claim) != "example":
        return
    for comparison in claim.comparisons:
        is_shifted = any(link.boundary != comparison.difference.constant for link in comparison.links)
        if is_shifted and all(design.catalog.is_binary(cell.measure) for cell in comparison.cells):
            yield Flaw(
                f'In "{comparison.label}" each example scores 0 or 1. Against a margin or a constant, the ranks of '
                "such scores say nothing of their mean.",
                'Write "test: t" or "test: permutation".',
                hypotheses=(claim.name,),
                where=("analysis", "test"),
            )


def refuse_flaws(design: Design, found: Iterable[Flaw]) -> None:
    """Raise the first mistake that the plan does not accept. This is for a plan that can still change freely."""
    _refuse_idle_options(design)
    flaws = Flaws((*design_flaws(design), *found))
    accepted: dict[Flaw, list[bool]] = defaultdict(list)
    for claim in design.claims:
        for flaw in flaws.under(claim):
            accepted[flaw].append(flaw.name in claim.hypothesis.accept)
    for flaw in flaws.all:
        # A term that is only shown may well be flattered, as in a sweep of ever longer attacks. It gets a note.
        if flaw.name not in design.plan.accept and not all(accepted[flaw] or [flaw.flatters]):
            raise InputError(flaw.problem[:1].lower() + flaw.problem[1:], flaw.advice).at(*flaw.where)


def _refuse_idle_options(design: Design) -> None:
    kinds: dict[Where, Kind | None] = {("models", name, "unlearn"): m.unlearn for name, m in design.plan.models.items()}
    for where, kind in (kinds | {("measures", name): m for name, m in design.plan.measures.items()}).items():
        with placing(*where):
            if kind:
                kind.refuse_idle_options()
