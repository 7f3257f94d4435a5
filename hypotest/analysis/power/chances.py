"""The chance of each verdict before a study is run, and the number of seeds that it needs."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hypotest.analysis.power import effect_sizes
from hypotest.analysis.power.draws import STUDIES, Draws
from hypotest.analysis.power.effect_sizes import EffectSize, Pilot
from hypotest.analysis.power.feasibility import course_of
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Claim, Comparison, Design
from hypotest.plan.schema import Expectation
from hypotest.registration.status import Statuses
from hypotest.spec.analysis import Analysis, Unit, Verdict
from hypotest.spec.blocks import BLOCKS
from hypotest.stats.decision import Outcome
from hypotest.stats.differences import Flags
from hypotest.stats.evidence import Case, weigh_comparison, weigh_prediction
from hypotest.stats.samples import Sample, in_blocks
from hypotest.stats.search import least

TARGET = 0.8
MOST_NEEDED = {"seed": 1000, "class": 1000, "example": 1_000_000}

Basis = Literal["given", "plan", "pilot"]


@dataclass(frozen=True, kw_only=True)
class Power:
    """One hypothesis's prospects. `basis` is where its effect and spread come from; without one, the rest is empty."""

    name: str
    basis: Basis | None
    unit: Unit = "seed"
    """What `n` and `needed` count."""
    n: int | None = None
    """The plan's number of differences, where it is known."""
    chances: dict[Verdict, float] | None = None
    needed: int | None = None
    """The least n at which the hypothesis is supported in 80% of studies. None if no n within reach does that."""
    expected: float | None = None
    """Under looks, the mean number of seeds at which it ends."""
    lacks_examples: bool = False
    """Whether the rule will take in the choice of examples, and nothing says how much that matters."""


def power(
    design: Design,
    statuses: Statuses,
    sizes: Mapping[str, int],
    given: Expectation | None = None,
    pilot: Pilot | None = None,
    counts: Mapping[Cell, int] | None = None,
) -> tuple[Power, ...]:
    """`sizes` has each claim's n, and `counts` each cell's number of examples, where they are known.

    `given` goes before the plan's `expect`, and that before a pilot. A hypothesis with none of them counts as p = 1
    in the others' correction.
    """
    world, analysis = _World(design, statuses, sizes, given, pilot or Pilot({}, {}), counts or {}), design.plan.analysis
    planned, at, step = world.outcomes(), functools.cache(world.outcomes), analysis.folds or 1

    def result(index: int, claim: Claim) -> Power:
        basis, n, unit, outcome = world.bases[claim.name], sizes.get(claim.name), design.unit_of(claim), planned[index]
        if basis is None:
            return Power(name=claim.name, basis=None, unit=unit, n=n)

        def is_enough(steps: int) -> bool:
            return bool(at(unit, steps * step)[index].supported.mean() >= TARGET)

        needed = least(is_enough, MOST_NEEDED[unit] // step, 1 if analysis.folds else 2)
        is_stated = basis != "pilot" and unit == "seed" and design.takes_examples
        return Power(
            name=claim.name,
            basis=basis,
            unit=unit,
            n=n,
            chances=_chances(outcome) if n else None,
            needed=needed and needed * step,
            expected=float(outcome.seeds.mean()) if analysis.looks and unit == "seed" else None,
            lacks_examples=is_stated and not all(effect.examples for effect in world.effects[claim.name]),
        )

    return tuple(result(index, claim) for index, claim in enumerate(design.claims))


def _chances(outcome: Outcome) -> dict[Verdict, float]:
    return {
        "supported": float(outcome.supported.mean()),
        "refuted": float(outcome.refuted.mean()),
        "inconclusive": float((~outcome.is_final).mean()),
        "invalid": float(outcome.invalid.mean()),
    }


class _World:
    """A design in which the expected effects are true."""

    def __init__(
        self,
        design: Design,
        statuses: Statuses,
        sizes: Mapping[str, int],
        given: Expectation | None,
        pilot: Pilot,
        counts: Mapping[Cell, int],
    ) -> None:
        self._design, self._statuses, self._sizes, self._pilot = design, statuses, sizes, pilot
        self.bases: dict[str, Basis | None] = {}
        self.effects: dict[str, list[EffectSize]] = {}
        for claim in design.claims:
            basis: Basis = "given" if given else "plan" if claim.hypothesis.expect else "pilot"
            expectation = given or claim.hypothesis.expect
            found = [
                effect_sizes.expected(c, expectation, counts, design.catalog)
                if expectation
                else effect_sizes.piloted(c, pilot, design.catalog)
                for c in claim.comparisons
            ]
            self.bases[claim.name] = basis if all(found) else None
            self.effects[claim.name] = [effect for effect in found if effect and all(found)]

    def outcomes(self, unit: Unit | None = None, n: int | None = None) -> list[Outcome]:
        """The outcomes as planned, or with `n` for every claim that counts that unit. Looks keep their shares."""
        design, analysis = self._design, self._design.plan.analysis
        own = [n if design.unit_of(claim) == unit else None for claim in design.claims]
        budgets = [
            size if size and unit == "seed" else claim.budget for claim, size in zip(design.claims, own, strict=True)
        ]
        if analysis.looks:
            scale = max(budgets) / max(claim.budget for claim in design.claims)
            looks = sorted({max(2, math.ceil(look * scale - 1e-9)) for look in analysis.looks})
            analysis = dataclasses.replace(analysis, looks=tuple(looks))
        course = course_of(design, self._statuses, budgets, analysis)
        draws = Draws(len(next(iter(self._pilot.values.values()), ())), analysis)
        claims = (
            self._looks(claim, size, course.looks, analysis, draws)
            for claim, size in zip(design.claims, own, strict=True)
        )
        return course.follow(zip(*claims, strict=True))

    def _looks(
        self, claim: Claim, n: int | None, looks: Sequence[int], analysis: Analysis, draws: Draws
    ) -> Iterator[tuple[Case, Flags]]:
        """The claim's case at each look, and the studies in which it is void there."""
        effects = list(zip(claim.comparisons, self.effects[claim.name], strict=False))
        growing = [(c, self._samples(claim, c, effect, n, looks, draws)) for c, effect in effects]
        for look in looks:
            tested = [weigh_comparison(next(samples), c.relation, c.margin, analysis) for c, samples in growing]
            void = self._voided(claim, min(look, n or claim.budget), draws)
            yield weigh_prediction(tested) if tested else Case(), void

    def _samples(
        self,
        claim: Claim,
        comparison: Comparison,
        effect: EffectSize,
        n: int | None,
        looks: Sequence[int],
        draws: Draws,
    ) -> Iterator[Sample]:
        unit = self._design.unit_of(claim)
        if unit == "seed" and comparison.budget > 1:  # a single network beside the runs stays one
            budgets = (n if n and runs.budget > 1 else runs.budget for runs in comparison.runs)
            return draws.looks(effect, [[min(look, budget) for look in looks] for budget in budgets])
        size = BLOCKS if unit == "seed" else n or self._sizes.get(claim.name, 2)
        rare = effect.rare._replace(examples=size) if effect.rare and unit == "example" else None
        samples = draws.looks(dataclasses.replace(effect, runs=effect.runs[:1], rare=rare), [[size] * len(looks)])
        return samples if unit == "class" else map(in_blocks, samples)

    def _voided(self, claim: Claim, seeds: int, draws: Draws) -> Flags:
        """Only a pilot tells how likely a control is to fail. Each fails on its own, whatever else was drawn."""
        void = np.zeros(STUDIES, dtype=bool)
        for control in (*self._design.controls_on(claim), *claim.given) if self.bases[claim.name] == "pilot" else ():
            if effect := effect_sizes.piloted(control, self._pilot._replace(blocks={}), self._design.catalog):
                void |= draws.uniform(id(control)) >= effect_sizes.chance_to_pass(control, effect, seeds)
        return void
