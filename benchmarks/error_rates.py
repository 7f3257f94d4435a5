"""How often the decision rule gives a wrong verdict when the truth lies on a boundary, and what it can find.

A truth on the boundary is the limit both of predictions that are just false and of those that are just true. So each
cell gives two rates: how often the verdict is "supported", which is wrong on the one side, and how often "refuted",
which is wrong on the other. No one truth suffers both, so each is to be held against alpha, and not their sum.
"""

import argparse
import dataclasses
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import populations
from populations import NOISES, Noise, Population
from scipy import optimize, stats

from hypotest.spec.analysis import AnalysisOptions, Relation
from hypotest.stats.decision import HypothesisOutcome, SequentialDesign
from hypotest.stats.evidence import TestedComparison, combine_comparisons
from hypotest.stats.rule import DecisionRule
from hypotest.stats.samples import SampleSummary

SEEDS = (3, 5, 10, 30)
ALPHA = AnalysisOptions().alpha
ALLOWED_ERRORS = 3.3
"""In standard errors. A rate that is exactly alpha passes this once in 2,000 runs."""
FAR = 2.0
"""Many standard deviations of each noise: a link this far inside its boundary always holds."""
PAIRS = 60


class Truth(NamedTuple):
    """One comparison of a prediction, and the true mean of its differences."""

    relation: Relation = ">"
    margin: float = 0.0
    mean: float = 0.0


Family = list[list[Truth]]
LINK: Family = [[Truth()]]
FAMILIES: dict[str, Family] = {
    "single link": LINK,
    "chain, one link on its boundary": [[Truth(), Truth(mean=FAR)]],
    "chain, both links on theirs": [[Truth(), Truth()]],
    "equivalence at its margin": [[Truth("~", margin=FAR, mean=FAR)]],
    "Holm family of five": LINK * 5,
}


@dataclasses.dataclass
class Simulation:
    studies: int
    seed: int

    @property
    def limit(self) -> float:
        return ALPHA + ALLOWED_ERRORS * math.sqrt(ALPHA * (1 - ALPHA) / self.studies)

    def outcomes(
        self, family: Family, population: Population, n: int, analysis: AnalysisOptions
    ) -> list[HypothesisOutcome]:
        """The studies go through the code that gives real verdicts. Each call starts the stream anew."""
        random = np.random.default_rng([self.seed, n])
        rule = DecisionRule(analysis)
        sequential = SequentialDesign([n] * len(family), [True] * len(family), 0, rule)
        drawn = [[(truth, population(random, self.studies, sequential.looks)) for truth in own] for own in family]

        def tested(truth: Truth, samples: Iterator[SampleSummary]) -> TestedComparison:
            sample = next(samples)
            values = None if sample.values is None else sample.values + truth.mean
            sample = dataclasses.replace(sample, means=sample.means + truth.mean, values=values, is_simulated=True)
            return rule.test(sample, truth.relation, truth.margin)

        sound = np.zeros(self.studies, dtype=bool)
        return sequential.simulate_looks(
            [(combine_comparisons([tested(*link) for link in own]), sound) for own in drawn] for _ in sequential.looks
        )

    def rates(self, family: Family, population: Population, n: int, **analysis: object) -> tuple[float, float]:
        """The shares of studies in which some hypothesis is supported, and in which some is refuted."""
        outcomes = self.outcomes(family, population, n, AnalysisOptions(**analysis))
        supported, refuted = (float(np.any([o[side] for o in outcomes], axis=0).mean()) for side in (0, 1))
        return supported, refuted

    def row(self, names: Sequence[str], cells: Sequence[Sequence[float]]) -> None:
        told = (" / ".join(f"**{100 * r:.1f}**" if r > self.limit else f"{100 * r:.1f}" for r in c) for c in cells)
        print(f"| {' | '.join([*names, *told])} |", flush=True)


def header(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n|{'---|' * len(names)}")


def over_seeds(run: Simulation, noises: dict[str, Noise], pairs: Sequence[Noise]) -> None:
    header("scenario", "differences", *(f"{n} seeds" for n in SEEDS))
    for (scenario, family), (name, noise) in itertools.product(FAMILIES.items(), noises.items()):
        run.row([scenario, name], [run.rates(family, populations.seeds(noise), n) for n in SEEDS])
    if pairs:
        worst = [np.max([run.rates(LINK, populations.seeds(noise), n) for noise in pairs], axis=0) for n in SEEDS]
        run.row(["single link", f"the worst of {PAIRS} real"], worst)
    for test, name in itertools.product(("wilcoxon", "permutation"), ("discrete", "skewed")):
        run.row([test, name], [run.rates(LINK, populations.seeds(noises[name]), n, test=test) for n in SEEDS])
    for name in ("normal", "skewed"):
        run.row(["Welch", name], [run.rates(LINK, populations.unpaired(noises[name]), n) for n in SEEDS])
        run.row(["so many folds", name], [run.rates(LINK, populations.folds(noises[name]), n) for n in SEEDS])
    run.row(["`skew: 0`", "skewed"], [run.rates(LINK, populations.seeds(noises["skewed"]), n, skew=0) for n in SEEDS])


def over_looks(run: Simulation, designs: dict[str, Population]) -> None:
    header("looks at 5, 10 and 20 seeds", *FAMILIES, "single link, `obrien_fleming`")
    for name, population in designs.items():
        cells = [run.rates(family, population, 20, looks=(5, 10)) for family in FAMILIES.values()]
        run.row([name], [*cells, run.rates(LINK, population, 20, looks=(5, 10), spending="obrien_fleming")])


def over_examples(run: Simulation, tables: dict[str, populations.Floats]) -> None:
    header(
        "real networks",
        "images",
        "1 seed",
        "5 seeds",
        "10 seeds",
        "30 seeds",
        "Holm family, 10 seeds",
        "10 seeds, `examples: fixed`",
    )
    for (name, table), count in itertools.product(tables.items(), (1000, 10000)):
        own = populations.examples(table, count)
        cells = [
            run.rates(LINK, populations.examples(table[:1], count), 1),
            *(run.rates(LINK, own, n) for n in SEEDS[1:]),
        ]
        cells += [run.rates(LINK * 5, own, 10), run.rates(LINK, populations.examples(table, count, False), 10)]
        run.row([name, f"{count:,}"], cells)


def over_items(run: Simulation, tables: dict[str, populations.Floats]) -> None:
    """In a table, each item is a block of its own."""
    counts = (300, 1000, 3000)
    header("one run of a table", *(f"{count:,} items" for count in counts))
    for name, table in tables.items():
        run.row([name], [run.rates(LINK, populations.examples(table[:1], c, most_blocks=c), 1) for c in counts])
    for accuracy in (0.9, 0.99, 0.999):
        cells = [run.rates(LINK, populations.near_the_ceiling(accuracy, c, blocks=c), 1) for c in counts]
        run.row([f"an accuracy of {accuracy:.1%} and a constant"], cells)


def over_few_examples(run: Simulation, real: populations.Floats | None) -> None:
    counts = (100, 300, 1000, 10000)
    header("one checkpoint's true accuracy", *(f"{count:,} examples" for count in counts))
    for accuracy in (0.9, 0.98, 0.99, 0.995, 0.999):
        run.row([f"{accuracy:.1%}"], [run.rates(LINK, populations.near_the_ceiling(accuracy, c), 1) for c in counts])
    sizes = list(itertools.product((6, 8), (1, 5)))
    header("the tasks' effects", *(f"{count} tasks, {n} seed{'s' if n > 1 else ''}" for count, n in sizes))
    for name in ("normal", "heavy-tailed", "skewed"):
        run.row([name], [run.rates(LINK, populations.tasks(NOISES[name], count), n) for count, n in sizes])
    if real is not None:
        run.row(["real"], [run.rates(LINK, populations.examples(real if n > 1 else real[:1], c), n) for c, n in sizes])


def sensitivity(run: Simulation) -> None:
    """The d_z of normal differences that is supported in 80% of studies."""

    def outcome(dz: float, n: int, analysis: AnalysisOptions) -> HypothesisOutcome:
        return run.outcomes([[Truth(mean=0.01 * dz)]], populations.seeds(NOISES["normal"]), n, analysis)[0]

    def least(n: int, analysis: AnalysisOptions) -> float:
        return optimize.brentq(lambda dz: outcome(dz, n, analysis).supported.mean() - 0.8, 0, 10, xtol=1e-3)

    header("d_z for 80% power", *(f"{n} seeds" for n in SEEDS))
    for skew in ("auto", 0):
        print(f"| `skew: {skew}` | {' | '.join(f'{least(n, AnalysisOptions(skew=skew)):.2f}' for n in SEEDS)} |")
    found = outcome(1, 20, AnalysisOptions(looks=(5, 10)))
    print(
        f"\nWith looks at 5, 10 and 20 seeds, d_z = 1 is supported in {found.supported.mean():.0%} of studies, ", end=""
    )
    print(f"after {found.seeds.mean():.1f} seeds on average.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=4000, help="simulated studies a cell (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="of the simulation (default: %(default)s)")
    parser.add_argument("--data", type=Path, default=os.environ.get("HYPOTEST_TEST_DATA"), help="the reference data")
    arguments = parser.parse_args()
    if arguments.studies < 1 or arguments.seed < 0:
        parser.error("--studies must be at least 1, and --seed at least 0")
    run, noises, pairs, tables, tasks = Simulation(arguments.studies, arguments.seed), dict(NOISES), [], {}, None
    if arguments.data:
        berts, tables = populations.berts(arguments.data), populations.small_networks(arguments.data)
        columns = np.random.default_rng(0).permutation(list(itertools.combinations(range(berts.shape[1]), 2)))[:PAIRS]
        differences = sorted((berts[:, a] - berts[:, b] for a, b in columns), key=lambda own: abs(stats.skew(own)))
        pairs, tasks = list(map(populations.resampled, differences)), berts[:, -30:]
        noises["real"] = pairs[-1]
        skewness = np.abs(stats.skew(differences, axis=1))
        print(
            f"The real populations' skewness has a median of {np.median(skewness):.2f}, and reaches {skewness[-1]:.2f}."
        )
    else:
        print("Without --data, the real populations are left out.")
    print(f"Wrongly supported / wrongly refuted, in % of {run.studies:,} studies a cell (seed {run.seed}).")
    print(f"Bold rates exceed alpha by more than {ALLOWED_ERRORS} standard errors, which is {run.limit:.1%}.")
    over_seeds(run, noises, pairs)
    designs = {name: populations.seeds(noise) for name, noise in noises.items()}
    over_looks(
        run, designs | {f"{name}, 1,000 images": populations.examples(tables[name], 1000) for name in list(tables)[1:2]}
    )
    if tables:
        over_examples(run, tables)
    over_items(run, tables)
    over_few_examples(run, tasks)
    sensitivity(run)


if __name__ == "__main__":
    main()
