"""Pass simulated studies through hypotest's decision rule, and print their error rates as Markdown tables.

`error_rates.py` is the command that uses this module, and `populations.py` draws the studies' samples.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from populations import Population
from scipy import optimize

from hypotest.spec.analysis import AnalysisOptions, Relation
from hypotest.stats.decision import HypothesisOutcome, SequentialDesign
from hypotest.stats.evidence import TestedComparison, combine_comparisons
from hypotest.stats.rule import DecisionRule
from hypotest.stats.samples import SampleSummary

ALPHA = AnalysisOptions().alpha
TARGET_POWER = 0.8
ALLOWED_STANDARD_ERRORS = 3.3
"""A true rate of exactly alpha is overestimated by this many standard errors once in 2,000 simulations."""
LARGE_EFFECT = 2.0
"""A mean difference so large, compared with any of the simulated noise, that its test always passes."""


class TrueComparison(NamedTuple):
    """One comparison of a prediction, and the true mean of its differences. By default it is on its boundary."""

    relation: Relation = ">"
    margin: float = 0.0
    mean: float = 0.0


Scenario = list[list[TrueComparison]]
"""The hypotheses of a plan, each with its comparisons. Every comparison gets an independent sample."""

SINGLE_TEST: Scenario = [[TrueComparison()]]
HOLM_FAMILY: Scenario = SINGLE_TEST * 5
SCENARIOS: dict[str, Scenario] = {
    "Single test": SINGLE_TEST,
    "Chain, one test on its boundary": [[TrueComparison(), TrueComparison(mean=LARGE_EFFECT)]],
    "Chain, both tests on their boundaries": [[TrueComparison(), TrueComparison()]],
    "Equivalence at its margin": [[TrueComparison("~", margin=LARGE_EFFECT, mean=LARGE_EFFECT)]],
    "Holm family of five": HOLM_FAMILY,
}


class ErrorRates(NamedTuple):
    """The shares of studies in which some hypothesis is supported, and in which some hypothesis is refuted."""

    supported: float
    refuted: float


@dataclasses.dataclass
class Simulation:
    """The number of studies that are simulated for each cell of a table, and the seed of their random numbers."""

    studies: int
    seed: int

    @property
    def limit(self) -> float:
        """The largest error rate that is compatible with alpha, given the simulation's own error."""
        return ALPHA + ALLOWED_STANDARD_ERRORS * math.sqrt(ALPHA * (1 - ALPHA) / self.studies)

    def random_generator(self, n: int) -> np.random.Generator:
        """Return a new generator for studies of `n` seeds, so that no cell depends on the cells that ran before it."""
        return np.random.default_rng([self.seed, n])

    def outcomes(
        self, scenario: Scenario, population: Population, n: int, analysis: AnalysisOptions
    ) -> list[HypothesisOutcome]:
        """Return each hypothesis's verdicts in studies of up to `n` seeds, from the code that gives real verdicts."""
        random = self.random_generator(n)
        rule = DecisionRule(analysis)
        design = SequentialDesign([n] * len(scenario), confirmatory=[True] * len(scenario), n_withdrawn=0, rule=rule)
        hypotheses = [
            [(comparison, population(random, self.studies, design.looks)) for comparison in comparisons]
            for comparisons in scenario
        ]
        is_invalid = np.zeros(self.studies, dtype=bool)
        evidence_by_look = []
        for _ in design.looks:
            evidence = []
            for comparisons in hypotheses:
                tested = [_test(rule, comparison, next(samples)) for comparison, samples in comparisons]
                evidence.append((combine_comparisons(tested), is_invalid))
            evidence_by_look.append(evidence)
        return design.simulate_looks(evidence_by_look)

    def rates(self, scenario: Scenario, population: Population, n: int, **analysis: Any) -> ErrorRates:
        """Return the error rates in studies of `n` seeds. The keywords are keys of a plan's `analysis`."""
        outcomes = self.outcomes(scenario, population, n, AnalysisOptions(**analysis))
        return ErrorRates(
            supported=float(np.any([outcome.supported for outcome in outcomes], axis=0).mean()),
            refuted=float(np.any([outcome.refuted for outcome in outcomes], axis=0).mean()),
        )

    def detectable_effect(self, population: Population, n: int, largest: float, **analysis: Any) -> float:
        """Return how far the truth must lie beyond the boundary to be supported in 80% of studies.

        The search covers the distances from 0 to `largest`.
        """

        def excess_power(effect: float) -> float:
            return self.rates([[TrueComparison(mean=effect)]], population, n, **analysis).supported - TARGET_POWER

        return float(optimize.brentq(excess_power, 0, largest, xtol=largest * 1e-4))

    def format_rate(self, rate: float) -> str:
        """Return a rate in percent, in bold if it exceeds alpha by more than the simulation's error."""
        return f"**{100 * rate:.1f}**" if rate > self.limit else f"{100 * rate:.1f}"

    def row(self, labels: Sequence[str], cells: Sequence[Sequence[float]]) -> None:
        """Print a row of a table: its labels, and then each cell's error rates."""
        print_row(*labels, *(" / ".join(map(self.format_rate, rates)) for rates in cells))


def _test(rule: DecisionRule, comparison: TrueComparison, sample: SampleSummary) -> TestedComparison:
    """Move a sample whose true mean is 0 to the comparison's true mean, and test it."""
    values = None if sample.values is None else sample.values + comparison.mean
    sample = dataclasses.replace(sample, means=sample.means + comparison.mean, values=values, is_simulated=True)
    return rule.test(sample, comparison.relation, comparison.margin)


def print_header(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n|{'---|' * len(titles)}")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
