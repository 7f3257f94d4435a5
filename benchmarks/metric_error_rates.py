"""How often the decision rule is wrong about a metric that is no plain mean, such as F1, BLEU or the calibration error.

Each study scores one run on a fresh test set, and compares the metric with its true value. The examples go through the
code that computes real trials, and the resulting block sums through the code that gives real verdicts. As in
`error_rates.py`, a cell shows how often the verdict is "supported" and how often "refuted", and either is wrong.

`error_rates.py --section metrics` prints these tables.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats
from simulation import Simulation

from hypotest import metrics
from hypotest.analysis.blocks import CellBlocks
from hypotest.analysis.calibration_bias import estimate_calibration_bias
from hypotest.lab.blocks import jackknife
from hypotest.lab.measures.ece import compute_calibration_error, compute_reliability_bins
from hypotest.lab.measures.membership import compute_auc, compute_tpr_at_fpr, linearise_tpr_at_fpr
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count
from hypotest.spec.measures.membership import Membership
from hypotest.stats.decision import SequentialDesign
from hypotest.stats.evidence import combine_comparisons
from hypotest.stats.rule import DecisionRule
from hypotest.stats.samples import add_example_variance, summarize_paired

POPULATION_SIZE = 2_000_000
"""A true value that has no closed form is computed on this many examples."""
TEXT_POPULATION_SIZE = 20_000
"""Test sets of texts are drawn, with replacement, from a corpus of this size. Its score is the true value."""


class Trial(NamedTuple):
    """One run's result on one test set, as the analysis receives it."""

    value: float
    blocks: CellBlocks
    bias: float = 0.0


Draw = Callable[[np.random.Generator, int], Trial]
"""Scores one run on a fresh test set of the given size."""


class Scenario(NamedTuple):
    """A way to draw trials, with the metric's true value and its range."""

    draw: Draw
    truth: float
    value_range: tuple[float, float] | None = None


def error_rates(run: Simulation, scenario: Scenario, size: int) -> tuple[float, float]:
    """Return the shares of studies in which `metric > truth` is supported and refuted. Refused samples are redrawn."""
    random = np.random.default_rng([run.seed, size])
    verdicts = []
    while len(verdicts) < run.studies:
        try:
            trial = scenario.draw(random, size)
        except InputError as error:
            if error.code not in ("too_few_in_class", "positive_label_absent"):
                raise
        else:
            verdicts.append(judge(trial, scenario))
    supported, refuted = np.mean(verdicts, axis=0)
    return float(supported), float(refuted)


def judge(trial: Trial, scenario: Scenario) -> tuple[bool, bool]:
    """Return whether the prediction that the metric exceeds its true value is supported, and whether it is refuted."""
    blocks = trial.blocks
    influences = blocks.influences()[:, blocks.used_mask]
    residuals = influences * math.sqrt(influences.size * (influences.size - 1))
    sample = summarize_paired(np.array([[trial.value - scenario.truth]]))
    sample = add_example_variance(sample, [residuals[None]], blocks.n_independent_blocks, blocks.n_effective_blocks)
    rare_allowance = blocks.rare_allowance(scenario.value_range)
    sample = dataclasses.replace(sample, rare_allowance=rare_allowance, bias_range=(0.0, trial.bias), is_simulated=True)
    rule = DecisionRule(AnalysisOptions())
    evidence = combine_comparisons([rule.test(sample, ">", 0.0)])
    (outcome,) = SequentialDesign([sample.n], [True], 0, rule).simulate_looks([[(evidence, np.zeros(1, dtype=bool))]])
    return bool(outcome.supported[0]), bool(outcome.refuted[0])


def to_trial(result: metrics.MetricResult) -> Trial:
    return Trial(result.value, CellBlocks(result.sums[None], result.sizes[None].astype(float), limits=result.limits))


def table_blocks(size: int) -> NDArray[np.int64]:
    """Return the blocks of a table's examples: each of up to 10,000 is its own block."""
    return np.arange(size) % 10_000


def with_simulated_truth(draw: Draw, value_range: tuple[float, float] | None = None) -> Scenario:
    return Scenario(draw, draw(np.random.default_rng(0), POPULATION_SIZE).value, value_range)


def f1_scenario(recall: float, is_macro: bool) -> Scenario:
    """A classifier of three classes. The size is the expected number of examples of the rarest, which has 5%."""

    def draw(random: np.random.Generator, size: int) -> Trial:
        n = min(20 * size, POPULATION_SIZE)
        labels = random.choice(3, n, p=[0.05, 0.35, 0.6])
        is_correct = random.random(n) < np.where(labels == 0, recall, 1 - (1 - recall) / 5)
        predictions = np.where(is_correct, labels, (labels + random.integers(1, 3, n)) % 3)
        if is_macro:
            return to_trial(metrics.macro_f1(predictions, labels, table_blocks(n)))
        return to_trial(metrics.f1(predictions, labels, table_blocks(n), positive=0))

    return with_simulated_truth(draw, (0, 1))


def auroc_scenario(area: float) -> Scenario:
    """Normal scores. The size is the number of positives, and there are 300 negatives."""

    def draw(random: np.random.Generator, size: int) -> Trial:
        labels = np.arange(size + 300) < size
        scores = random.normal(size=len(labels)) + labels * math.sqrt(2) * stats.norm.ppf(area)
        return to_trial(metrics.auroc(scores, labels, table_blocks(len(labels))))

    return Scenario(draw, area, (0, 1))


def iou_scenario(n_classes: int, miss_rate: float) -> Scenario:
    """Objects with log-normal areas, of which some are missed. The size is the expected number of images per class."""
    presence = 0.1  # The share of the images that show each class.
    area_spread = 1.2  # The standard deviation of the logarithm of an object's area.
    recall = 0.95 if miss_rate < 0.1 else 0.8  # The share of its pixels that are found if an object is not missed.

    def draw_counts(random: np.random.Generator, shape: tuple[int, int]) -> NDArray[np.float64]:
        areas = (random.random(shape) < presence) * random.lognormal(0, area_spread, shape)
        found = areas * random.beta(20 * recall, 20 * (1 - recall), shape) * (random.random(shape) > miss_rate)
        spilled = areas * (1 - recall) * random.exponential(0.5, shape)
        imagined = (random.random(shape) < presence * miss_rate) * random.lognormal(0, area_spread, shape)
        return np.stack([areas, found, areas + spilled + imagined])

    def draw(random: np.random.Generator, size: int) -> Trial:
        n_images = round(size / presence)
        counts = draw_counts(random, (n_images, n_classes))
        labelled, intersections, unions = counts[:, :, counts[0].any(axis=0)]
        if not labelled.size:
            return draw(random, size)
        return to_trial(metrics.mean_iou(labelled, intersections, unions, np.arange(n_images) % DEFAULT_BLOCK_COUNT))

    _, intersections, unions = draw_counts(np.random.default_rng(0), (POPULATION_SIZE, 1))
    return Scenario(draw, float(intersections.sum() / unions.sum()), (0, 1))


def spearman_scenario(pearson: float) -> Scenario:
    def draw(random: np.random.Generator, size: int) -> Trial:
        labels, noise = random.normal(size=(2, size))
        predictions = pearson * labels + math.sqrt(1 - pearson**2) * noise
        return to_trial(metrics.spearman(predictions, labels, table_blocks(size)))

    return Scenario(draw, 6 / math.pi * math.asin(pearson / 2), (-1, 1))


def rmse_scenario(degrees_of_freedom: float) -> Scenario:
    """Errors that follow Student's t distribution."""

    def draw(random: np.random.Generator, size: int) -> Trial:
        return to_trial(metrics.rmse(random.standard_t(degrees_of_freedom, size), np.zeros(size), table_blocks(size)))

    return Scenario(draw, math.sqrt(degrees_of_freedom / (degrees_of_freedom - 2)))


def perplexity_scenario(length_spread: float) -> Scenario:
    """Texts whose lengths are log-normal with this standard deviation, and whose loss per token has a mean of 3."""

    def draw(random: np.random.Generator, size: int) -> Trial:
        tokens = np.ceil(random.lognormal(4, length_spread, size))
        log_likelihoods = -tokens * random.gamma(25, 3 / 25, size)
        return to_trial(metrics.perplexity(log_likelihoods, table_blocks(size), tokens=tokens))

    return Scenario(draw, math.exp(3))


def weighted_accuracy_scenario(accuracy: float) -> Scenario:
    def draw(random: np.random.Generator, size: int) -> Trial:
        weights = random.lognormal(0, 1, size)
        return to_trial(metrics.weighted_mean(random.random(size) < accuracy, weights, table_blocks(size)))

    return Scenario(draw, accuracy, (0, 1))


def pass_scenario(compute: Callable[..., metrics.MetricResult]) -> Scenario:
    """Eight attempts at each problem, whose success rates are mostly high, and k = 4."""

    def draw(random: np.random.Generator, size: int) -> Trial:
        successes = random.binomial(8, random.beta(3, 1, size))
        return to_trial(compute(successes, np.full(size, 8), table_blocks(size), k=4))

    return with_simulated_truth(draw, (0, 1))


def text_scenario(compute: Callable[..., metrics.MetricResult], runaway_share: float = 0.0) -> Scenario:
    """Outputs in which some words are wrong or missing. In `runaway_share` of them, a word repeats 200 times."""
    random = np.random.default_rng(0)
    vocabulary = np.array(["".join(random.choice(list("abcdefghijklmnop"), 3)) for _ in range(500)])
    predictions, references = [], []
    for _ in range(TEXT_POPULATION_SIZE):
        words = random.choice(vocabulary, 3 + random.geometric(0.15))
        output = np.where(random.random(len(words)) < random.beta(2, 6), random.choice(vocabulary, len(words)), words)
        repeats = [words[0]] * 200 if random.random() < runaway_share else []
        predictions.append(" ".join([*output[random.random(len(words)) > 0.03], *repeats]))
        references.append(" ".join(words))

    def score(indices: NDArray[np.int64]) -> Trial:
        texts = [predictions[index] for index in indices], [references[index] for index in indices]
        return to_trial(compute(*texts, table_blocks(len(indices))))

    truth = score(np.arange(TEXT_POPULATION_SIZE)).value
    return Scenario(lambda random, size: score(random.integers(TEXT_POPULATION_SIZE, size=size)), truth)


def lab_trial(value: torch.Tensor, sums: torch.Tensor, bias: float = 0.0) -> Trial:
    """Return the trial of a built-in measure, whose `sums` have the count and the sum of each block."""
    sizes, totals = sums.numpy().T
    return Trial(float(value), CellBlocks(totals[None], sizes[None]), bias)


def ece_scenario(overconfidence: float, allows_for_bias: bool = True) -> Scenario:
    """A classifier of two classes whose accuracy is `overconfidence` below its confidence, which is its true ECE."""

    def draw(random: np.random.Generator, size: int) -> Trial:
        confidences = 0.5 + 0.4999 * random.beta(2, 1, size)
        logits = torch.from_numpy(np.log(np.stack([1 - confidences, confidences], axis=1)))
        labels = torch.from_numpy(random.random(size) < confidences - overconfidence).long()
        blocks = torch.arange(size) % DEFAULT_BLOCK_COUNT
        bins_by_block = compute_reliability_bins(logits, labels, 15, blocks)
        bins = bins_by_block.sum(0)
        value, leave_one_out = compute_calibration_error(bins), compute_calibration_error(bins - bins_by_block)
        bias = estimate_calibration_bias(bins[:, :1].numpy(), bins[:, 1:2].numpy()) if allows_for_bias else 0.0
        return lab_trial(value, jackknife(value, lambda block: leave_one_out[block], blocks), bias)

    return Scenario(draw, overconfidence, (0, 1))


def membership_scenario(shift: float) -> Scenario:
    """1,000 members whose normal scores are `shift` higher. The size is fpr times the number of others, at fpr = 1%."""
    fpr = 0.01

    def draw(random: np.random.Generator, size: int) -> Trial:
        members = torch.from_numpy(random.normal(shift, size=1000))
        others = torch.from_numpy(random.normal(size=round(size / fpr)))
        member_blocks, other_blocks = (torch.arange(len(scores)) % DEFAULT_BLOCK_COUNT for scores in (members, others))
        value, statistic = compute_tpr_at_fpr(members, others, fpr), linearise_tpr_at_fpr(members, others, fpr)

        def without_block(block: int) -> torch.Tensor:
            return statistic(members[member_blocks != block], others[other_blocks != block])

        return lab_trial(value, jackknife(value, without_block, member_blocks, other_blocks))

    return Scenario(draw, float(stats.norm.sf(stats.norm.isf(fpr) - shift)), (0, 1))


def membership_auc_scenario(area: float, allows_for_rare_members: bool = True) -> Scenario:
    """Normal scores. The size is the number of members, and there are 300 non-members."""

    def draw(random: np.random.Generator, size: int) -> Trial:
        members = torch.from_numpy(random.normal(math.sqrt(2) * stats.norm.ppf(area), size=size))
        others = torch.from_numpy(np.sort(random.normal(size=300)))
        member_blocks = torch.arange(size) % DEFAULT_BLOCK_COUNT
        other_blocks = torch.from_numpy(random.permutation(300)) % DEFAULT_BLOCK_COUNT

        def without_block(block: int) -> torch.Tensor:
            return compute_auc(members[member_blocks != block], others[other_blocks != block])

        value = compute_auc(members, others)
        trial = lab_trial(value, jackknife(value, without_block, member_blocks, other_blocks))
        limits = metrics.SampleLimits(trial.blocks.n_blocks, size, Membership(measure="membership_auc").rare_change)
        return trial._replace(blocks=trial.blocks._replace(limits=limits)) if allows_for_rare_members else trial

    return Scenario(draw, area, (0, 1))


def print_table(run: Simulation, unit: str, sizes: tuple[int, ...], scenarios: dict[str, Scenario]) -> None:
    print(f"\n| one run against its true value | {' | '.join(f'{size:,} {unit}' for size in sizes)} |")
    print(f"|{'---|' * (len(sizes) + 1)}")
    for name, scenario in scenarios.items():
        run.row([name], [error_rates(run, scenario, size) for size in sizes])


def over_classes(run: Simulation) -> None:
    scenarios = {
        f"`{name}`, with a recall of {recall:.0%} in the rarest class": f1_scenario(recall, name == "macro_f1")
        for name in ("f1", "macro_f1")
        for recall in (0.6, 0.95)
    }
    print_table(run, "in the rarest class", (10, 30), scenarios)
    print_table(run, "positives", (2, 10, 50), {f"`auroc` of {area}": auroc_scenario(area) for area in (0.7, 0.95)})


def over_members(run: Simulation) -> None:
    scenarios = {f"`membership_auc` of {area}": membership_auc_scenario(area) for area in (0.5, 0.99)}
    scenarios["`membership_auc` of 0.99, without the allowance"] = membership_auc_scenario(
        0.99, allows_for_rare_members=False
    )
    print_table(run, "members", (10, 100), scenarios)


def over_masks(run: Simulation) -> None:
    scenarios = {}
    for n_classes in (1, 20, 150):
        for miss_rate in (0.03, 0.4):
            name = f"`iou` of {format_count(n_classes, 'class', 'classes')}, with {miss_rate:.0%} of the objects missed"
            scenarios[name] = iou_scenario(n_classes, miss_rate)
    # Plans are refused below 5 images per class. The first column shows why.
    print_table(run, "images per class", (2, 5, 30), scenarios)


def over_means(run: Simulation) -> None:
    scenarios = {
        "`rmse`, nearly normal errors": rmse_scenario(100),
        "`rmse`, heavy-tailed errors (t with 5 degrees of freedom)": rmse_scenario(5),
        "`perplexity`, similar lengths": perplexity_scenario(0.5),
        "`perplexity`, very unequal lengths": perplexity_scenario(1.5),
        "a weighted accuracy of 95%": weighted_accuracy_scenario(0.95),
        "`pass_at: 4`": pass_scenario(metrics.pass_at_k),
        "`pass_all: 4`": pass_scenario(metrics.pass_all_k),
    }
    print_table(run, "examples", (30, 100, 1000), scenarios)


def over_ranks_and_texts(run: Simulation) -> None:
    scenarios = {
        "`spearman` of 0.48": spearman_scenario(0.5),
        "`spearman` of 0.95": spearman_scenario(0.95),
        "`bleu`": text_scenario(metrics.bleu),
        "`chrf`": text_scenario(metrics.chrf),
        "`wer`": text_scenario(metrics.wer),
    }
    print_table(run, "examples", (100,), scenarios)
    runaway = {"`wer`, where 1% of the outputs are very long": text_scenario(metrics.wer, runaway_share=0.01)}
    print_table(run, "examples", (100, 500), runaway)


def over_biased_measures(run: Simulation) -> None:
    scenarios = {
        "`ece` of 0": ece_scenario(0),
        "`ece` of 0, without the allowance for bias": ece_scenario(0, allows_for_bias=False),
        "`ece` of 0.02": ece_scenario(0.02),
    }
    print_table(run, "examples", (1000, 10000), scenarios)
    # New plans are refused below 5 false positives. The first column shows why.
    scenarios = {f"`membership_tpr`, members {shift} SD higher": membership_scenario(shift) for shift in (0, 1)}
    print_table(run, "false positives", (1, 5, 10), scenarios)


def print_tables(run: Simulation) -> None:
    """Print every table of this file."""
    for print_part in (over_classes, over_members, over_masks, over_means, over_ranks_and_texts, over_biased_measures):
        print_part(run)
