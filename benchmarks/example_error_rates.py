"""The sections of `error_rates.py` in which the test examples are a sample too.

Each function takes the folder of the reference data. If that is None, it leaves out the real runs.
"""

import itertools
from pathlib import Path

import numpy as np
import real_runs
from populations import NOISES, examples_at_looks, few_clusters, one_checkpoint, seeds_and_examples
from simulation import HOLM_FAMILY, SINGLE_TEST, Simulation, TrueComparison, print_header, print_row

from hypotest.spec.analysis import AnalysisOptions


def print_seeds_and_examples(run: Simulation, data: Path | None) -> None:
    """Real networks, with both the seeds and the test images drawn at random."""
    if not data:
        return
    seed_columns = ("1 seed", "5 seeds", "10 seeds", "30 seeds")
    print_header("Comparison", "Images", *seed_columns, "Holm family, 10 seeds", "10 seeds, `examples: fixed`")
    for (name, differences), n_images in itertools.product(real_runs.cifar_differences(data).items(), (1000, 10000)):
        population = seeds_and_examples(differences, n_images)
        cells = [
            run.rates(SINGLE_TEST, seeds_and_examples(differences[:1], n_images), 1),
            *(run.rates(SINGLE_TEST, population, n) for n in (5, 10, 30)),
            run.rates(HOLM_FAMILY, population, 10),
            run.rates(SINGLE_TEST, seeds_and_examples(differences, n_images, examples_are_fixed=True), 10),
        ]
        run.row([name, f"{n_images:,}"], cells)


def print_one_run(run: Simulation, data: Path | None) -> None:
    """One checkpoint near the ceiling, and a table with one run of each model and a score for each item."""
    sizes = (100, 300, 1000, 10000)
    print_header("True accuracy", *(f"{size:,} examples" for size in sizes))
    for accuracy in (0.9, 0.98, 0.99, 0.995, 0.999):
        run.row([f"{accuracy:.1%}"], [run.rates(SINGLE_TEST, one_checkpoint(accuracy, size), 1) for size in sizes])

    # In a table, each item is a block of its own.
    sizes = (300, 1000, 3000)
    print_header("Comparison", *(f"{size:,} items" for size in sizes))
    if data:
        for name, differences in real_runs.cifar_differences(data).items():
            designs = [seeds_and_examples(differences[:1], size, max_blocks=size) for size in sizes]
            run.row([name], [run.rates(SINGLE_TEST, design, 1) for design in designs])
    for accuracy in (0.9, 0.99, 0.999):
        cells = [run.rates(SINGLE_TEST, one_checkpoint(accuracy, size, n_blocks=size), 1) for size in sizes]
        run.row([f"An accuracy of {accuracy:.1%} and a constant"], cells)


def print_looks_over_examples(run: Simulation, data: Path | None) -> None:
    """One real network, with looks at 250, 1,000, 4,000 and 10,000 images."""
    print_looks_at_extreme_scores(run)
    if not data:
        return
    n_images, looks = 10_000, (250, 1000, 4000)
    populations = {name: examples_at_looks(values[0]) for name, values in real_runs.cifar_differences(data).items()}
    print_header("Comparison", "Single test", "Holm family of five", "`obrien_fleming`", "`skew: 0`")
    for name, population in populations.items():
        cells = [
            run.rates(SINGLE_TEST, population, n_images, looks=looks),
            run.rates(HOLM_FAMILY, population, n_images, looks=looks),
            run.rates(SINGLE_TEST, population, n_images, looks=looks, spending="obrien_fleming"),
            run.rates(SINGLE_TEST, population, n_images, looks=looks, skew=0),
        ]
        run.row([name], cells)

    gaps = (1, 2, 5, 20)
    print("\nThe share of studies that support a true gap, with looks and without, and the mean number of images used.")
    print_header("Comparison", *(f"Gap of {gap}" for gap in gaps))
    for name, population in populations.items():
        texts = []
        for gap in gaps:
            scenario = [[TrueComparison(mean=gap / 100)]]
            (outcome,) = run.outcomes(scenario, population, n_images, AnalysisOptions(looks=looks))
            without_looks = run.rates(scenario, population, n_images).supported
            texts.append(
                f"{outcome.supported.mean():.0%} ({without_looks:.0%}), {round(outcome.stopping_size.mean(), -1):,.0f}"
            )
        print_row(name, *texts)


def print_looks_at_extreme_scores(run: Simulation) -> None:
    """Scores of which a few are extreme, with the same looks. They show which measures can stop early."""
    n_images, looks = 10_000, (250, 1000, 4000)
    noise = run.random_generator(0).standard_normal(200_000)
    is_extreme = np.arange(len(noise)) % 200 == 0
    # Each entry holds the scores, and whether they have a limited range.
    populations = {
        "The log-probability of a classifier that is 99% accurate": (-np.logaddexp(0, -8 - 3.5 * noise), False),
        "Normal, but 1 in 200 is 100 SD lower": (noise - 100 * is_extreme, False),
        "A change in confidence with an SD of 0.02, but 1 in 200 is 0.9 lower": (0.02 * noise - 0.9 * is_extreme, True),
    }
    print_header("Scores", "Without looks", "Looks without the allowance", "Looks with the allowance")
    for name, (scores, is_bounded) in populations.items():
        plain = examples_at_looks(scores, allowance="never")
        cells = [run.rates(SINGLE_TEST, plain, n_images), run.rates(SINGLE_TEST, plain, n_images, looks=looks)]
        if is_bounded:
            cells.append(run.rates(SINGLE_TEST, examples_at_looks(scores, allowance="interim"), n_images, looks=looks))
        run.row([name], cells)


def print_few_clusters(run: Simulation, data: Path | None) -> None:
    """A test set that consists of six or eight clusters of examples."""
    sizes = list(itertools.product((6, 8), (1, 5)))
    titles = (f"{n_clusters} clusters, {n} {'seed' if n == 1 else 'seeds'}" for n_clusters, n in sizes)
    print_header("Effects of the clusters", *titles)
    for name in ("Normal", "Heavy-tailed", "Skewed"):
        run.row([name], [run.rates(SINGLE_TEST, few_clusters(NOISES[name], n_clusters), n) for n_clusters, n in sizes])
    if data:
        hans = real_runs.hans_accuracies(data)
        cells = []
        for n_clusters, n in sizes:
            # A study of one seed is about that network alone.
            cells.append(run.rates(SINGLE_TEST, seeds_and_examples(hans if n > 1 else hans[:1], n_clusters), n))
        run.row(["Real"], cells)
