"""Estimate by simulation the probability of each verdict, and the sample size that a study needs.

Simulated studies go through the same tests, corrections and looks as a real one.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hypotest.analysis.power import effect_sizes
from hypotest.analysis.power.draws import N_SIMULATED_STUDIES, StudySampler
from hypotest.analysis.power.effect_sizes import AssumedEffect, NoiseModel, PilotData
from hypotest.analysis.power.feasibility import build_sequential_design, list_last_look_sizes
from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import Comparison, ResolvedHypothesis
from hypotest.plan.design import Design
from hypotest.plan.schema import Expectation
from hypotest.registration.status import Statuses
from hypotest.spec.analysis import SamplingUnit, Verdict
from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT
from hypotest.stats.decision import HypothesisOutcome
from hypotest.stats.differences import BoolArray
from hypotest.stats.evidence import PredictionEvidence, combine_comparisons
from hypotest.stats.rule import DecisionRule
from hypotest.stats.sample_size import find_min_sample_size
from hypotest.stats.samples import RareExampleAllowance, SampleSummary, treat_as_block_means

TARGET_POWER = 0.8
MAX_SAMPLE_SIZE = {"seed": 1000, "class": 1000, "task": 1000, "example": 1_000_000}
"""The largest sample size that is searched, for each unit of analysis."""
_MIN_SAMPLE_SIZE = 2
"""The smallest sample that has a variance. It also stands in for a planned size that is not known."""

EffectSource = Literal["given", "plan", "pilot"]
"""Where the assumed effect comes from: the caller ("given"), the plan's `expect`, or a pilot.

"given" here has nothing to do with a hypothesis's preconditions.
"""


@dataclass(frozen=True, kw_only=True)
class Power:
    """The power analysis of one hypothesis.

    Attributes:
        name: The name of the hypothesis.
        basis: The source of the assumed effect and spread. If it is None, nothing was simulated.
        unit: What `n` and `needed` count.
        n: The planned number of differences, if it is known.
        chances: The probability of each verdict at `n`.
        needed: The smallest n at which 80% of studies support the hypothesis, or None if `MAX_SAMPLE_SIZE` is too few.
        expected: The mean number of seeds or examples at which the study stops, if the plan has looks.
        median_stop: The median of the same number.
        lacks_examples: Whether the real test will include variance from sampling examples that the simulation omits,
            because no estimate of it is available.
    """

    name: str
    basis: EffectSource | None
    unit: SamplingUnit = "seed"
    n: int | None = None
    chances: dict[Verdict, float] | None = None
    needed: int | None = None
    expected: float | None = None
    median_stop: int | None = None
    lacks_examples: bool = False


def estimate_power(
    design: Design,
    statuses: Statuses,
    planned_sizes: Mapping[str, int],
    override: Expectation | None = None,
    pilot: PilotData | None = None,
    example_counts: Mapping[Cell, int] | None = None,
) -> tuple[Power, ...]:
    """Estimate the power of each hypothesis in a design.

    The assumed effect comes from `override` if it is set, else from the hypothesis's `expect`, else from the pilot. A
    hypothesis with none of these counts as p = 1 in the correction of the others.

    Args:
        design: The design to simulate.
        statuses: The hypotheses' statuses, which determine the families.
        planned_sizes: The sample size (number of differences) of each hypothesis, by name, where it is known.
        override: An effect and spread to assume for all hypotheses.
        pilot: The results of the latest pilot.
        example_counts: The number of examples in each cell, where it is known.

    Returns:
        One result per hypothesis, in the order of the design.
    """
    analysis = design.plan.analysis
    simulator = _Simulator(
        design, statuses, planned_sizes, override, pilot or PilotData(values={}, blocks={}), example_counts or {}
    )
    planned_outcomes = simulator.outcomes()
    outcomes_at = functools.cache(simulator.outcomes)
    # A cross-validation can grow only by whole repetitions, each of which adds one difference for every fold.
    size_increment = 1 if analysis.tasks else analysis.folds or 1

    def build_power(index: int, claim: ResolvedHypothesis) -> Power:
        effect_source = simulator.effect_sources[claim.name]
        n = planned_sizes.get(claim.name)
        unit = design.sampling_unit(claim)
        outcome = planned_outcomes[index]
        if effect_source is None:
            return Power(name=claim.name, basis=None, unit=unit, n=n)

        def is_enough(n_increments: int) -> bool:
            return bool(outcomes_at(unit, n_increments * size_increment)[index].supported.mean() >= TARGET_POWER)

        increments_needed = find_min_sample_size(
            is_enough, MAX_SAMPLE_SIZE[unit] // size_increment, min_size=1 if size_increment > 1 else _MIN_SAMPLE_SIZE
        )
        needs_example_variance = effect_source != "pilot" and unit == "seed" and design.includes_example_uncertainty
        # An effect's `test_set_noise` is the variance from the choice of test examples, or None without an estimate.
        has_example_variance = all(effect.test_set_noise for effect in simulator.effects[claim.name])
        has_looks = bool(analysis.looks and n) and unit == simulator.look_unit
        return Power(
            name=claim.name,
            basis=effect_source,
            unit=unit,
            n=n,
            chances=_verdict_probabilities(outcome) if n else None,
            needed=None if increments_needed is None else increments_needed * size_increment,
            expected=float(outcome.stopping_size.mean()) if has_looks else None,
            median_stop=int(np.quantile(outcome.stopping_size, 0.5, method="higher")) if has_looks else None,
            lacks_examples=needs_example_variance and not has_example_variance,
        )

    return tuple(build_power(index, claim) for index, claim in enumerate(design.hypotheses))


def _sample_examples_at_looks(
    effect: AssumedEffect,
    split_size: int,
    look_sizes: Sequence[int],
    sampler: StudySampler,
    interim_allowance: RareExampleAllowance | None,
) -> Iterator[SampleSummary]:
    """Yield one network's sample at each look over examples. `look_sizes` count the examples at each look.

    Before the last look, `interim_allowance` takes the place of the effect's allowance for rare examples, because an
    interim look gives such an allowance to every measure that has a bounded range.
    """
    noise = effect.noise_by_run_group[0]
    if effect.test_set_noise:
        # A pilot estimates two standard errors on the whole split: one from the choice of examples, which all its
        # networks share, and one between seeds. Part of the second may also come from sampling examples, so both are
        # combined, to be safe. Multiplying by sqrt(split_size) gives the standard deviation of a single example.
        standard_error = math.hypot(float(effect.test_set_noise.standard_errors), noise.std)
        noise = NoiseModel(standard_error * math.sqrt(split_size))
    samples = sampler.samples_at_looks(
        dataclasses.replace(effect, noise_by_run_group=(noise,), test_set_noise=None), [look_sizes]
    )
    for size, sample in zip(look_sizes, samples, strict=True):
        allowance = interim_allowance if size < look_sizes[-1] else effect.rare_allowance
        rare_allowance = allowance._replace(n_examples=size) if allowance else None
        # As in a real analysis, the skew allowance uses the count and the skewness that block means would have.
        yield treat_as_block_means(dataclasses.replace(sample, rare_allowance=rare_allowance))


def _verdict_probabilities(outcome: HypothesisOutcome) -> dict[Verdict, float]:
    return {
        "supported": float(outcome.supported.mean()),
        "refuted": float(outcome.refuted.mean()),
        "inconclusive": float((~outcome.is_final).mean()),  # The other three verdicts are final.
        "invalid": float(outcome.invalid.mean()),
    }


class _Simulator:
    """Simulates studies of a design in which the assumed effects are true."""

    def __init__(
        self,
        design: Design,
        statuses: Statuses,
        planned_sizes: Mapping[str, int],
        override: Expectation | None,
        pilot: PilotData,
        example_counts: Mapping[Cell, int],
    ) -> None:
        self._design = design
        self._statuses = statuses
        self._planned_sizes = planned_sizes
        self._pilot = pilot
        self.look_unit = "example" if design.looks_count_examples else "seed"
        """What the plan's looks count."""
        self._planned_last_look_sizes = list_last_look_sizes(design, split_sizes={})
        if design.looks_count_examples:
            self._planned_last_look_sizes = [
                planned_sizes.get(claim.name, size)
                for claim, size in zip(design.hypotheses, self._planned_last_look_sizes, strict=True)
            ]
        self.effect_sources: dict[str, EffectSource | None] = {}
        self.effects: dict[str, list[AssumedEffect]] = {}
        for claim in design.hypotheses:
            expectation = override or claim.hypothesis.expect
            effect_source: EffectSource
            effects: list[AssumedEffect | None]
            if expectation:
                effect_source = "given" if override else "plan"
                effects = [
                    effect_sizes.effect_from_expectation(comparison, expectation, example_counts, design.catalog)
                    for comparison in claim.comparisons
                ]
            elif claim.name in pilot.invalid_hypotheses:
                # A flaw made this hypothesis invalid in the pilot, so the pilot gives no effect to assume.
                effect_source, effects = "pilot", [None]
            else:
                effect_source = "pilot"
                effects = [
                    effect_sizes.effect_from_pilot(comparison, pilot, design.catalog)
                    for comparison in claim.comparisons
                ]
            is_complete = all(effects)
            self.effect_sources[claim.name] = effect_source if is_complete else None
            self.effects[claim.name] = [effect for effect in effects if effect] if is_complete else []

    def outcomes(self, unit: SamplingUnit | None = None, n: int | None = None) -> list[HypothesisOutcome]:
        """Simulate the design as planned, or with sample size `n` for every hypothesis that is tested over `unit`.

        The looks are rescaled, so that each stays at the same fraction of the last one.
        """
        design, analysis = self._design, self._design.plan.analysis
        size_overrides = [n if design.sampling_unit(claim) == unit else None for claim in design.hypotheses]
        last_look_sizes = [
            size if size and unit == self.look_unit else planned
            for planned, size in zip(self._planned_last_look_sizes, size_overrides, strict=True)
        ]
        if analysis.looks:
            scale = max(last_look_sizes) / max(self._planned_last_look_sizes)
            # Subtracting 1e-9 keeps round-off from raising a whole number to the next one.
            looks = sorted({max(_MIN_SAMPLE_SIZE, math.ceil(look * scale - 1e-9)) for look in analysis.looks})
            analysis = dataclasses.replace(analysis, looks=tuple(looks))
        # This object corrects the p-values for the looks and for the number of hypotheses.
        sequential = build_sequential_design(design, self._statuses, last_look_sizes, analysis)
        n_pilot_seeds = len(next(iter(self._pilot.values.values()), ()))
        sampler = StudySampler(n_pilot_seeds, analysis)
        per_hypothesis = (
            self._simulate_hypothesis(claim, size, sequential.looks, sequential.rule, sampler)
            for claim, size in zip(design.hypotheses, size_overrides, strict=True)
        )
        return sequential.simulate_looks(zip(*per_hypothesis, strict=True))

    def _simulate_hypothesis(
        self,
        claim: ResolvedHypothesis,
        n: int | None,
        looks: Sequence[int],
        rule: DecisionRule,
        sampler: StudySampler,
    ) -> Iterator[tuple[PredictionEvidence, BoolArray]]:
        """Yield the hypothesis's evidence at each look, with a mask of the studies in which a control has failed."""
        # Each comparison gets an iterator over its sample at each look. Without an assumed effect, this list is empty.
        sample_streams = [
            (comparison, self._simulate_comparison(claim, comparison, effect, n, looks, sampler))
            for comparison, effect in zip(claim.comparisons, self.effects[claim.name], strict=False)
        ]
        for look in looks:
            tested = [
                rule.test(next(samples), comparison.relation, comparison.margin)
                for comparison, samples in sample_streams
            ]
            n_seeds = 1 if self._design.looks_count_examples else min(look, n or claim.max_seeds)
            is_invalid = self._simulate_control_failures(claim, n_seeds, sampler)
            evidence = combine_comparisons(tested) if tested else PredictionEvidence()
            yield evidence, is_invalid

    def _simulate_comparison(
        self,
        claim: ResolvedHypothesis,
        comparison: Comparison,
        effect: AssumedEffect,
        n: int | None,
        looks: Sequence[int],
        sampler: StudySampler,
    ) -> Iterator[SampleSummary]:
        """Return an iterator over the comparison's simulated sample at each look."""
        unit = self._design.sampling_unit(claim)
        if comparison.is_over_sampled_tasks:
            # The observations are tasks. A later look adds seeds but no tasks, so the sample size is the same at
            # every look.
            return sampler.samples_at_looks(effect, [[n or len(comparison.tasks)] * len(looks)])
        if unit == "task":
            # `n` counts the tasks of another comparison in the hypothesis. This comparison keeps its planned seeds.
            unit, n = "seed", None
        if unit == "seed" and comparison.max_seeds > 1:
            # A single network that is compared with a set of runs stays a single network, whatever `n` is.
            group_sizes = (n if n and runs.max_seeds > 1 else runs.max_seeds for runs in comparison.run_groups)
            return sampler.samples_at_looks(effect, [[min(look, size) for look in looks] for size in group_sizes])
        if self._design.looks_count_examples and unit == "example":
            planned_size = self._planned_sizes.get(claim.name, _MIN_SAMPLE_SIZE)
            interim_allowance = effect_sizes.predict_interim_allowance(comparison, planned_size, self._design.catalog)
            return _sample_examples_at_looks(
                effect, planned_size, [min(look, n or planned_size) for look in looks], sampler, interim_allowance
            )
        # One network is tested over its blocks, examples or classes, whose number is the same at every look.
        size = DEFAULT_BLOCK_COUNT if unit == "seed" else n or self._planned_sizes.get(claim.name, _MIN_SAMPLE_SIZE)
        rare_allowance = (
            effect.rare_allowance._replace(n_examples=size) if effect.rare_allowance and unit == "example" else None
        )
        samples = sampler.samples_at_looks(
            dataclasses.replace(
                effect, noise_by_run_group=effect.noise_by_run_group[:1], rare_allowance=rare_allowance
            ),
            [[size] * len(looks)],
        )
        # As in a real analysis, the skew allowance uses the count and the skewness that block means would have.
        return samples if unit == "class" else map(treat_as_block_means, samples)

    def _simulate_control_failures(self, claim: ResolvedHypothesis, n_seeds: int, sampler: StudySampler) -> BoolArray:
        """Return a mask of the studies in which a control or a precondition of the hypothesis fails.

        Only a pilot shows how likely a failure is. Each control fails independently of everything else.
        """
        failed = np.zeros(N_SIMULATED_STUDIES, dtype=bool)
        if self.effect_sources[claim.name] != "pilot":
            return failed
        for control in (*self._design.controls_for(claim), *claim.given):
            # Without the pilot's block sums, the effect has no variance from sampling examples.
            effect = effect_sizes.effect_from_pilot(control, self._pilot._replace(blocks={}), self._design.catalog)
            if effect:
                pass_probability = effect_sizes.control_pass_probability(control, effect, n_seeds)
                # Keyed by the control's identity, the draws are the same for every hypothesis and look.
                failed |= sampler.uniform(id(control)) >= pass_probability
        return failed
