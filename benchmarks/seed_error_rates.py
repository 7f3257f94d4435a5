"""The sections of `error_rates.py` in which the seeds are the sample, and the claim is about their mean.

Each function takes the folder of the reference data. If that is None, it leaves out the real runs.
"""

import itertools
from pathlib import Path

import numpy as np
import populations
import real_runs
from populations import NOISE_SCALE, NOISES, Noise, paired_seeds
from scipy import stats
from simulation import SCENARIOS, SINGLE_TEST, Simulation, TrueComparison, print_header, print_row

from hypotest.spec.analysis import AnalysisOptions

SEED_COUNTS = (3, 5, 10, 30)
SEED_COLUMNS = [f"{n} seeds" for n in SEED_COUNTS]


def _noises(data: Path | None) -> dict[str, Noise]:
    """Return the synthetic noises and, as "Real", the most skewed of the BERTs' differences."""
    if not data:
        return NOISES
    return NOISES | {"Real": populations.resampled(real_runs.bert_differences(data)[-1])}


def print_paired_seeds(run: Simulation, data: Path | None) -> None:
    """Paired seeds, for each form of prediction and each test of a mean."""
    print_header("Scenario", "Differences", *SEED_COLUMNS)
    for (title, scenario), (name, noise) in itertools.product(SCENARIOS.items(), _noises(data).items()):
        run.row([title, name], [run.rates(scenario, paired_seeds(noise), n) for n in SEED_COUNTS])
    for test, name in itertools.product(("wilcoxon", "permutation"), ("Discrete", "Skewed")):
        population = paired_seeds(NOISES[name])
        run.row([f"`{test}`", name], [run.rates(SINGLE_TEST, population, n, test=test) for n in SEED_COUNTS])
    for name in ("Normal", "Skewed"):
        population = populations.cross_validation(NOISES[name])
        run.row(["Cross-validation", name], [run.rates(SINGLE_TEST, population, n) for n in SEED_COUNTS])
    skewed = paired_seeds(NOISES["Skewed"])
    run.row(["`skew: 0`", "Skewed"], [run.rates(SINGLE_TEST, skewed, n, skew=0) for n in SEED_COUNTS])
    if not data:
        return
    differences = real_runs.bert_differences(data)
    pairs = [paired_seeds(populations.resampled(values)) for values in differences]
    worst = [np.max([run.rates(SINGLE_TEST, pair, n) for pair in pairs], axis=0) for n in SEED_COUNTS]
    run.row(["Single test", f"Worst of the {len(pairs)} real pairs"], worst)
    skewness = np.abs(stats.skew(differences, axis=1))
    print(f"\nThe real pairs have a median skewness of {np.median(skewness):.2f}, and at most {skewness.max():.2f}.")


def print_looks(run: Simulation, data: Path | None) -> None:
    """Studies that may stop at 5, 10 or 20 seeds."""
    designs = {name: paired_seeds(noise) for name, noise in _noises(data).items()}
    if data:
        differences = real_runs.cifar_differences(data)["Two conditions"]
        designs["Two conditions, 1,000 images"] = populations.seeds_and_examples(differences, 1000)
    print_header("Differences", *SCENARIOS, "Single test, `obrien_fleming`")
    for name, population in designs.items():
        cells = [run.rates(scenario, population, 20, looks=(5, 10)) for scenario in SCENARIOS.values()]
        cells.append(run.rates(SINGLE_TEST, population, 20, looks=(5, 10), spending="obrien_fleming"))
        run.row([name], cells)


def print_unpaired_runs(run: Simulation, data: Path | None) -> None:
    """Two unpaired groups of runs, with very unequal sizes and spreads."""
    spread_ratios = (0.01, 0.1, 0.3, 1, 3, 10)
    group_sizes = ((3, 3), (2, 30), (3, 10), (3, 100), (5, 50), (10, 100))
    print_header("Runs", "Scores", *(f"Ratio {ratio}" for ratio in spread_ratios))
    for name, (n_small, n_large) in itertools.product(("Normal", "Skewed"), group_sizes):
        designs = [populations.unpaired_runs(NOISES[name], NOISES[name], n_large, ratio) for ratio in spread_ratios]
        run.row([f"{n_small} and {n_large}", name], [run.rates(SINGLE_TEST, design, n_small) for design in designs])


def print_single_games(run: Simulation, data: Path | None) -> None:
    """Two Atari agents on one game, for the default rule, the plain t test and the sign test."""
    if not data:
        return
    scores = real_runs.atari_scores(data)
    # The agents' runs are independent, so every run of one may be paired with every run of the other.
    differences = [
        np.subtract.outer(first_runs, second_runs).ravel()
        for first, second in real_runs.ATARI_PAIRS
        for first_runs, second_runs in zip(scores[first], scores[second], strict=True)
    ]
    rules = [
        ("The default", np.mean, {}),
        ("`skew: 0`", np.mean, {"skew": 0}),
        ("`test: sign`", np.median, {"test": "sign"}),
    ]
    print_header("Rule", "Seeds", "Median rate", "Worst rate", f"Cases above α, of {2 * len(differences)}")
    for (title, centre, analysis), n in itertools.product(rules, (3, 5, 10)):
        games = (paired_seeds(populations.resampled(values, centre)) for values in differences)
        rates = np.array([run.rates(SINGLE_TEST, game, n, **analysis) for game in games])
        median, worst = run.format_rate(np.median(rates)), run.format_rate(rates.max())
        print_row(title, str(n), median, worst, str((rates > run.limit).sum()))


def print_power(run: Simulation, data: Path | None) -> None:
    """The standardised effect d_z that is supported in 80% of studies, for normal differences."""
    normal = paired_seeds(NOISES["Normal"])
    print_header("Setting", *SEED_COLUMNS)
    for key, value in (("skew", "auto"), ("skew", 0), ("test", "sign")):
        cells = []
        for n in SEED_COUNTS:
            if value == "sign" and n < 5:  # Even a win in every seed is not significant.
                cells.append("None")
            else:
                effect = run.detectable_effect(normal, n, largest=10 * NOISE_SCALE, **{key: value})
                cells.append(f"{effect / NOISE_SCALE:.2f}")
        print_row(f"`{key}: {value}`", *cells)
    (outcome,) = run.outcomes([[TrueComparison(mean=NOISE_SCALE)]], normal, 20, AnalysisOptions(looks=(5, 10)))
    print(
        f"\nWith looks at 5, 10 and 20 seeds, an effect of d_z = 1 is supported in {outcome.supported.mean():.0%} of "
        f"studies, after {outcome.stopping_size.mean():.1f} seeds on average."
    )
