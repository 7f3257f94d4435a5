"""A whole design's verdicts from its measurements, look after look."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from importlib.metadata import version

from hypotest.analysis.hypothesis import hypothesis_result
from hypotest.analysis.inspector import Inspector
from hypotest.analysis.look import Judgement, Look
from hypotest.analysis.power.feasibility import course_of, out_of_reach
from hypotest.analysis.results import ControlResult, HypothesisResult, Verdicts
from hypotest.analysis.shown.examples import Shown, with_examples
from hypotest.analysis.shown.series import describe_series
from hypotest.plan.catalog import Cell
from hypotest.plan.design import cells_of
from hypotest.registration.status import Statuses
from hypotest.version import __version__


def judge(inspector: Inspector, statuses: Statuses, *, sample: bool = True) -> Verdicts:
    """The verdicts on a design's trials. `sample=False` leaves out the PyMC models, which decide nothing."""
    return _Evaluator(inspector, statuses).verdicts(sample)


def awaited_looks(inspector: Inspector, statuses: Statuses) -> dict[int, int]:
    """For each claim, by position, that is undecided and lacks the trials of its next look, that look's seeds."""
    return _Evaluator(inspector, statuses).awaited


class _Evaluator:
    def __init__(self, inspector: Inspector, statuses: Statuses) -> None:
        self._inspector, self._design, self._statuses = inspector, inspector.design, statuses
        self._look = functools.cache(functools.partial(Look, inspector))
        claims, course = self._design.claims, course_of(self._design, statuses)
        self._looks = course.looks
        self._histories: list[dict[int, Judgement]] = [{} for _ in claims]
        self.awaited: dict[int, int] = {}
        undecided = list(range(len(claims)))
        for seeds in self._looks:
            for position in undecided if seeds > self._looks[0] else ():
                if not self._has_reached(cells_of(self._design.needed_by(claims[position])), seeds):
                    self.awaited[position] = min(seeds, claims[position].budget)
            if not (undecided := [position for position in undecided if position not in self.awaited]):
                break
            for position, judgement in self._look(seeds).judge(undecided, course, statuses).items():
                self._histories[position][min(seeds, claims[position].budget)] = judgement
            undecided = [position for position in undecided if not course.outcomes[position].is_final]

    def verdicts(self, sample: bool) -> Verdicts:
        design = self._design
        libraries = ("scipy", "pingouin", "polars", *(("pymc", "nutpie", "arviz") if sample else ()))
        return Verdicts(
            title=design.plan.title,
            analysis=design.plan.analysis,
            hypotheses=tuple(self._hypotheses(sample)),
            withdrawn=self._statuses.withdrawn,
            controls=tuple(map(self._control, design.controls)),
            show={name: tuple(with_examples(list(self._show(name)))) for name in design.shows},
            warnings=(*self._statuses.notes, *self._inspector.measurements.warnings()),
            versions={"hypotest": __version__} | {name: version(name) for name in libraries},
        )

    def _has_reached(self, cells: Iterable[Cell], seeds: int) -> bool:
        """Whether each cell has a trial of that look's last seed, or of a later one. A gap before it voids."""
        planned = ((cell, self._design.catalog.seeds_of(cell)) for cell in cells)
        return all(self._inspector.pairing.has_any(cell, own[min(seeds, len(own)) - 1 :]) for cell, own in planned)

    def _latest(self, cells: Iterable[Cell]) -> Look:
        """The last look that these cells have reached, or else the first."""
        reached = [seeds for seeds in self._looks[1:] if self._has_reached(cells, seeds)]
        return self._look(max(reached, default=self._looks[0]))

    def _hypotheses(self, sample: bool) -> Iterator[HypothesisResult]:
        design, size = self._design, self._inspector.pairing.size
        sizes = {
            c.name: min(map(size, c.comparisons))
            for c in design.claims
            if design.unit_of(c) == design.plan.analysis.unit
        }
        unreachable = out_of_reach(design, self._statuses, sizes, {})
        for position, claim in enumerate(design.claims):
            history = list(self._histories[position].values())
            notes = [*unreachable[position].values(), *self._later_failures(history[-1])]
            status = self._statuses.status[claim.name]
            result = hypothesis_result(history, status, self.awaited.get(position), notes, sample)
            yield dataclasses.replace(result, registered=self._statuses.registered(claim.name))

    def _later_failures(self, last: Judgement) -> Iterator[str]:
        """Controls that held on the seeds which decided a verdict, and failed on later ones."""
        claim = last.weighed.claim
        if last.verdict != "invalid" and last.look.seeds < self._looks[-1]:
            latest = self._latest(cells_of(self._design.controls_on(claim)))
            for _, text in latest.weigher.failures(claim) if latest.seeds > last.look.seeds else ():
                yield f"{text} The verdict rests on the first {last.look.seeds:,} seeds, on which it held."

    def _control(self, name: str) -> ControlResult:
        checks, warnings = [], list[str]()
        for index, comparison in enumerate(self._design.controls[name]):
            look = self._latest(comparison.cells)
            checks.append(look.weigher.checks[name][index])
            warnings += (flaw.problem for flaw in look.voiding.flaws.on(comparison.cells))
            warnings += look.inspector.cell_notes(comparison.cells)
        passed = all(check.passed for check in checks)
        return ControlResult(name=name, passed=passed, checks=tuple(checks), warnings=tuple(dict.fromkeys(warnings)))

    def _show(self, name: str) -> Iterator[Shown]:
        for index, series in enumerate(self._design.shows[name]):
            look = self._latest(series.cells)
            seen = look.inspector.design.shows[name][index]
            by_class, flaws = bool(self._design.plan.show[name].by), look.voiding.flaws
            yield describe_series(seen, by_class, look.inspector, flaws), seen, look.inspector, flaws
