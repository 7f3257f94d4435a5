"""How often the decision rule gives a wrong verdict when the truth lies on a boundary.

A truth on the boundary is the limit both of predictions that are just false and of those that are just true. So each
cell gives two rates: how often the verdict is "supported", which is wrong on the one side, and how often "refuted",
which is wrong on the other. No one truth suffers both, so each is to be held against alpha, and not their sum.
"""

import argparse
import math
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hypotest.spec.analysis import Analysis, Relation
from hypotest.stats.decision import Family, weigh_comparison, weigh_prediction
from hypotest.stats.differences import Differences, Sample

Noise = Callable[[np.random.Generator, int], NDArray[np.float64]]

SEEDS = (3, 5, 10, 30)
ALPHA = Analysis().alpha
ALLOWED_ERRORS = 3.3
"""In standard errors. If all 56 normal rates were exactly alpha, one would pass this in at most about 3% of runs."""
FAR = 0.5
"""Tens of standard deviations of each noise: a link this far inside its boundary always holds."""

NOISES: dict[str, Noise] = {  # each has mean 0, on the scale of an accuracy
    "normal": lambda random, n: 0.01 * random.standard_normal(n),
    "heavy-tailed": lambda random, n: 0.01 * random.standard_t(3, n),
    "discrete": lambda random, n: random.binomial(50, 0.98, n) / 50 - random.binomial(50, 0.98, n) / 50,
    "skewed": lambda random, n: 0.01 * (random.standard_exponential(n) - 1),
}


class Truth(NamedTuple):
    """One comparison of a prediction, and the true mean of its differences."""

    relation: Relation = ">"
    margin: float = 0.0
    mean: float = 0.0


class Scenario(NamedTuple):
    name: str
    hypotheses: list[list[Truth]]
    analysis: Analysis = Analysis()


SCENARIOS = (
    Scenario("single link", [[Truth()]]),
    Scenario("single link, wilcoxon", [[Truth()]], Analysis(test="wilcoxon")),
    Scenario("single link, permutation", [[Truth()]], Analysis(test="permutation")),
    Scenario("chain, one link on its boundary", [[Truth(), Truth(mean=FAR)]]),
    Scenario("chain, both links on theirs", [[Truth(), Truth()]]),
    Scenario("equivalence at its margin", [[Truth("~", margin=FAR, mean=FAR)]]),
    Scenario("Holm family of five", [[Truth()]] * 5),
)

LEGEND = """\
- Heavy-tailed: Student's t with 3 degrees of freedom. Skewed: exponential, with its long tail to the right.
  Discrete: the difference of two accuracies of 98% on 50 images, which is zero in 31% of seeds.
- Links predict a mean above 0. Equivalence sits at its upper margin, far from the lower one.
- A chain has two independent links. One on its boundary and the other far inside is the least favourable case for
  "supported"; both on their boundaries, for "refuted".
- The family's rates are those of at least one such verdict among five independent hypotheses."""


def simulate(scenario: Scenario, noise: Noise, n: int, studies: int, random: np.random.Generator) -> list[float]:
    """The shares of studies in which some hypothesis is supported, and in which some is refuted."""
    drawn = [
        [[mean + noise(random, n) for *_, mean in truths] for truths in scenario.hypotheses] for _ in range(studies)
    ]
    cases = []
    for truths, values in zip(scenario.hypotheses, zip(*drawn, strict=True), strict=True):
        samples = (Sample.of([Differences(own, largest=1.0) for own in link]) for link in zip(*values, strict=True))
        tested = [
            weigh_comparison(s, t.relation, t.margin, scenario.analysis) for s, t in zip(samples, truths, strict=True)
        ]
        cases.append(weigh_prediction(tested))
    decisions = Family(cases, [True] * len(cases), 0, scenario.analysis).decisions
    return [
        float(np.any([getattr(d, verdict) for d in decisions], axis=0).mean()) for verdict in ("supported", "refuted")
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=4000, help="simulated studies a cell (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="of the simulation (default: %(default)s)")
    arguments = parser.parse_args()
    if arguments.studies < 1 or arguments.seed < 0:
        parser.error("--studies must be at least 1, and --seed at least 0")
    error = math.sqrt(ALPHA * (1 - ALPHA) / arguments.studies)
    limit = ALPHA + ALLOWED_ERRORS * error

    print(f"Wrongly supported / wrongly refuted, in % of {arguments.studies:,} studies a cell (seed {arguments.seed}).")
    print(f"The simulation's standard error is {100 * error:.2f} points at a rate of alpha = {ALPHA:.0%}.")
    print(f"Bold rates exceed alpha by more than {ALLOWED_ERRORS} standard errors, which is {limit:.1%}.\n")
    print("| scenario | differences | " + " | ".join(f"{n} seeds" for n in SEEDS) + " |")
    print("|---|---|" + "---|" * len(SEEDS))
    worst = 0.0
    for i, scenario in enumerate(SCENARIOS):
        for j, (name, noise) in enumerate(NOISES.items()):
            cells = []
            for n in SEEDS:
                random = np.random.default_rng([arguments.seed, i, j, n])
                rates = simulate(scenario, noise, n, arguments.studies, random)
                cells.append(" / ".join(f"**{100 * r:.1f}**" if r > limit else f"{100 * r:.1f}" for r in rates))
                if name == "normal":
                    worst = max(worst, *rates)
            print(f"| {scenario.name} | {name} | {' | '.join(cells)} |", flush=True)
    print(f"\n{LEGEND}\n")
    outcome = "exceeds alpha beyond" if worst > limit else "is at or below alpha within"
    print(f"The largest rate for normal differences, {worst:.1%}, {outcome} simulation error.")
    return int(worst > limit)


if __name__ == "__main__":
    sys.exit(main())
