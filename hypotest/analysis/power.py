"""The chance of each verdict before a study is run, and the number of seeds that it needs."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hypotest.analysis import effect_sizes
from hypotest.analysis.effect_sizes import EffectSize
from hypotest.analysis.feasibility import family_in
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Claim, Comparison, Design
from hypotest.plan.schema import Expectation
from hypotest.registration.status import Statuses
from hypotest.spec.analysis import Verdict
from hypotest.stats.decision import Case, weigh_comparison, weigh_prediction
from hypotest.stats.differences import Flags, Floats, Sample
from hypotest.stats.paired_tests import TESTS

STUDIES = 4000
"""Simulated for each n, which gives a chance to within about 1.5 points."""
TARGET = 0.8
MOST_NEEDED = {"seed": 1000, "class": 1000, "example": 1_000_000}

Basis = Literal["given", "plan", "pilot"]


@dataclass(frozen=True, kw_only=True)
class Power:
    """One hypothesis's prospects. `basis` is where its effect and spread come from; without one, the rest is empty."""

    name: str
    basis: Basis | None
    n: int | None = None
    """The plan's number of differences, where it is known."""
    chances: dict[Verdict, float] | None = None
    needed: int | None = None
    """The least n at which the hypothesis is supported in 80% of studies. None if no n within reach does that."""


def power(
    design: Design,
    statuses: Statuses,
    sizes: Mapping[str, int],
    given: Expectation | None = None,
    pilot: Mapping[Cell, Floats] | None = None,
) -> tuple[Power, ...]:
    """`sizes` has each claim's n, where it is known. `given` goes before the plan's `expect`, and that before a pilot.

    A hypothesis with none of them counts as p = 1 in the others' correction.
    """
    world = _World(design, statuses, given, pilot or {})
    planned = world.chances(lambda claim, comparison: _planned_size(design, sizes.get(claim.name), comparison))

    @functools.cache
    def at(n: int) -> list[dict[Verdict, float]]:
        return world.chances(lambda claim, comparison: n)

    def result(index: int, claim: Claim) -> Power:
        basis, n = world.bases[claim.name], sizes.get(claim.name)
        if basis is None:
            return Power(name=claim.name, basis=None, n=n)
        needed = _least(lambda n: at(n)[index]["supported"] >= TARGET, MOST_NEEDED[design.plan.analysis.unit])
        return Power(name=claim.name, basis=basis, n=n, chances=planned[index] if n else None, needed=needed)

    return tuple(result(index, claim) for index, claim in enumerate(design.claims))


def _planned_size(design: Design, size: int | None, comparison: Comparison) -> int:
    return len(comparison.seeds) if design.plan.analysis.unit == "seed" else size or 2


def _least(enough: Callable[[int], bool], most: int) -> int | None:
    """Small n are tried one by one, as an exact test's power does not rise steadily; larger ones by bisection."""
    low, high = 1, 2
    while not enough(high):
        if high == most:
            return None
        low, high = high, min(most, high + 1 if high < 16 else high * 3 // 2)
    while high - low > max(1, high // 50):  # the simulation cannot tell closer n apart
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


class _World:
    """A design in which the expected effects are true."""

    def __init__(
        self, design: Design, statuses: Statuses, given: Expectation | None, pilot: Mapping[Cell, Floats]
    ) -> None:
        self._design = design
        self._statuses = statuses
        self._pilot = pilot
        self.bases: dict[str, Basis | None] = {}
        self._effects: dict[str, list[EffectSize]] = {}
        for claim in design.claims:
            basis: Basis = "given" if given else "plan" if claim.hypothesis.expect else "pilot"
            expectation = given or claim.hypothesis.expect
            found = [
                effect_sizes.expected(c, expectation) if expectation else effect_sizes.piloted(c, pilot)
                for c in claim.comparisons
            ]
            self.bases[claim.name] = basis if all(found) else None
            self._effects[claim.name] = [effect for effect in found if effect and all(found)]

    def chances(self, size: Callable[[Claim, Comparison], int]) -> list[dict[Verdict, float]]:
        design, draws = self._design, _Draws(len(next(iter(self._pilot.values()), ())))
        analysis, cases, voids = design.plan.analysis, [], []
        for claim in design.claims:
            tested = []
            for comparison, effect in zip(claim.comparisons, self._effects[claim.name], strict=False):
                n = size(claim, comparison)
                sample = draws.sample(effect, n, with_values=n <= TESTS[analysis.test].most_simulated)
                tested.append(weigh_comparison(sample, comparison.relation, comparison.margin, analysis))
            voids.append(void := self._voided(claim, size, draws))
            cases.append(weigh_prediction(tested).unless(void) if tested else Case())
        return [
            {
                "supported": float(decision.supported.mean()),
                "refuted": float(decision.refuted.mean()),
                "inconclusive": float((~(decision.supported | decision.refuted | void)).mean()),
                "invalid": float(void.mean()),
            }
            for decision, void in zip(family_in(design, self._statuses, cases).rough_decisions(), voids, strict=True)
        ]

    def _voided(self, claim: Claim, size: Callable[[Claim, Comparison], int], draws: "_Draws") -> Flags:
        """Only a pilot tells how likely a control is to fail. Each fails on its own, whatever else was drawn."""
        void = np.zeros(STUDIES, dtype=bool)
        for control in (*self._design.controls_on(claim), *claim.given) if self.bases[claim.name] == "pilot" else ():
            if effect := effect_sizes.piloted(control, self._pilot):
                void |= draws.uniform(id(control)) >= effect_sizes.chance_to_pass(control, effect, size(claim, control))
        return void


class _Draws:
    """The randomness of one set of simulated studies. The stream is fixed, so a plan always gets the same answer."""

    def __init__(self, pilot_seeds: int) -> None:
        self._random = np.random.default_rng(0)
        self._pilot_seeds = pilot_seeds
        self._shared: dict[tuple[int, bool], tuple[Floats, Floats]] = {}
        self._uniform: dict[int, Floats] = {}

    def uniform(self, key: int) -> Floats:
        if key not in self._uniform:
            self._uniform[key] = self._random.random(STUDIES)
        return self._uniform[key]

    def sample(self, effect: EffectSize, n: int, with_values: bool) -> Sample:
        if effect.loadings is None:
            means, deviations = (noise[..., 0] for noise in self._noise(n, 1, with_values))
        else:
            if (n, with_values) not in self._shared:
                self._shared[n, with_values] = self._noise(n, self._pilot_seeds, with_values)
            means, deviations = (noise @ effect.loadings for noise in self._shared[n, with_values])
        means = effect.mean + effect.spread * means
        spreads = effect.spread * np.sqrt((deviations**2).sum(axis=1) / (n - 1))
        values = means[:, None] + effect.spread * deviations if with_values else None
        return Sample(n, means, spreads, values, is_simulated=True)

    def _noise(self, n: int, factors: int, with_values: bool) -> tuple[Floats, Floats]:
        """The means (studies, factors) of n standard normals, and their deviations (studies, n, factors) from it.

        Where only sums of squares are needed, fewer rows give the same ones: Bartlett's factor of a Wishart matrix.
        """
        if with_values or n <= factors:
            noise = self._random.standard_normal((STUDIES, n, factors))
            return noise.mean(axis=1), noise - noise.mean(axis=1, keepdims=True)
        factor = np.triu(self._random.standard_normal((STUDIES, factors, factors)), 1)
        diagonal = np.arange(factors)
        factor[:, diagonal, diagonal] = np.sqrt(self._random.chisquare(n - 1 - diagonal, (STUDIES, factors)))
        return self._random.standard_normal((STUDIES, factors)) / math.sqrt(n), factor
