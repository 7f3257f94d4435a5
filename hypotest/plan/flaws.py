"""Find the flaws that are evident from a design before any trial has run, and look up which hypotheses they affect."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from hypotest.plan.boundaries import find_boundary_flaws
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, ResolvedHypothesis
from hypotest.spec.errors import InputError, errors_at
from hypotest.spec.flaws import Flaw


class FlawIndex:
    """A collection of distinct flaws, indexed by the cells and hypotheses that they affect."""

    def __init__(self, flaws: Iterable[Flaw]) -> None:
        self.all = list(dict.fromkeys(flaws))
        self._positions: dict[object, list[int]] = defaultdict(list)
        for position, flaw in enumerate(self.all):
            for key in (*flaw.cells, *flaw.hypotheses):
                self._positions[key].append(position)

    def affecting(self, keys: Iterable[Cell | str]) -> list[Flaw]:
        """Return the flaws that affect any of the given cells or hypothesis names, in their original order."""
        positions: set[int] = set()
        for key in keys:
            positions.update(self._positions.get(key, ()))
        return [self.all[position] for position in sorted(positions)]

    def affecting_hypothesis(self, claim: ResolvedHypothesis) -> list[Flaw]:
        """Return the flaws that affect the hypothesis, either directly or through one of its cells."""
        return self.affecting((claim.name, *claim.cells))


def find_comparison_flaws(design: Design) -> Iterator[Flaw]:
    """Yield the flaws in the margins, constants and choice of test of the design's hypotheses and controls."""
    for claim in design.hypotheses:
        for comparison in claim.comparisons + claim.given:
            for flaw in find_boundary_flaws(comparison, design.catalog):
                where = "hypotheses", claim.name, "margin" if comparison.margin else "predict"
                yield replace(flaw, hypotheses=(claim.name,), where=where)
        yield from _find_rank_test_flaws(claim, design)
    for name, control in design.controls.items():
        for comparison in control:
            for flaw in find_boundary_flaws(comparison, design.catalog):
                dependent_hypotheses = tuple(claim.name for claim in design.hypotheses if claim.depends_on(comparison))
                problem = f'The control "{name}": {flaw.problem}'
                yield replace(
                    flaw, problem=problem, hypotheses=dependent_hypotheses, where=("controls", name, "predict")
                )


def _find_rank_test_flaws(claim: ResolvedHypothesis, design: Design) -> Iterator[Flaw]:
    """Yield a flaw wherever a Wilcoxon test would compare scores of 0 and 1 against a margin or a constant."""
    if design.plan.analysis.test != "wilcoxon" or design.sampling_unit(claim) != "example":
        return
    for comparison in claim.comparisons:
        is_shifted = any(test.boundary != comparison.difference.constant for test in comparison.one_sided_tests)
        if is_shifted and all(design.catalog.is_binary(cell.measure) for cell in comparison.cells):
            yield Flaw(
                f'In "{comparison.label}" each example scores 0 or 1. Against a margin or a constant, the ranks of '
                "such scores say nothing of their mean.",
                'Write "test: t" or "test: permutation".',
                code="ranks_of_binary_scores",
                hypotheses=(claim.name,),
                where=("analysis", "test"),
            )


def reject_unaccepted_flaws(design: Design, source_flaws: Iterable[Flaw]) -> None:
    """Raise an error for the first flaw that the plan does not accept. This is meant for plans that are not yet locked.

    Args:
        design: The design to check.
        source_flaws: The flaws that the source has found, which are checked along with those of the design.

    Raises:
        InputError: If a flaw is not accepted, or if an option is set but has no effect.
    """
    _reject_unused_options(design)
    flaws = FlawIndex((*find_comparison_flaws(design), *source_flaws))
    acceptances: dict[Flaw, list[bool]] = defaultdict(list)
    for claim in design.hypotheses:
        for flaw in flaws.affecting_hypothesis(claim):
            acceptances[flaw].append(flaw.name in claim.hypothesis.accept)
    for flaw in flaws.all:
        # Each affected hypothesis must accept the flaw. If none is affected, a flaw that can only inflate scores is
        # tolerated and gets a note. An example is the shortest attack in a `show` sweep over attack lengths.
        # `flatters` says that a flaw can only inflate scores.
        is_tolerated = all(acceptances[flaw]) if acceptances[flaw] else flaw.flatters
        if flaw.name not in design.plan.accept and not is_tolerated:
            problem = flaw.problem[:1].lower() + flaw.problem[1:]
            raise InputError(problem, flaw.advice, code=flaw.name or flaw.code).at(*flaw.where)


def _reject_unused_options(design: Design) -> None:
    """Raise `InputError` if an unlearning method or a measure sets an option that has no effect."""
    for name, model in design.plan.models.items():
        if model.unlearn:
            with errors_at("models", name, "unlearn"):
                model.unlearn.reject_unused_options()
    for name, measure in design.plan.measures.items():
        with errors_at("measures", name):
            measure.reject_unused_options()
