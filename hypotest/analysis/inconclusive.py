"""Explain an inconclusive verdict: why it is so, what would decide it, and what a plain t test would have said."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from hypotest.analysis.examples_needed import advise_example_count
from hypotest.analysis.look import Judgement
from hypotest.spec.analysis import AnalysisOptions, Verdict
from hypotest.spec.formatting import format_number
from hypotest.spec.notes import Note
from hypotest.stats.decision import HypothesisFamily
from hypotest.stats.sample_size import find_min_sample_size
from hypotest.stats.samples import SampleSummary, VarianceComponent

MAX_ADVISED_SEEDS = 1000
"""An effect that needs more seeds than this is too close to its threshold for an estimate to mean anything."""


def explain_inconclusive(judgement: Judgement) -> Iterator[Note]:
    """Yield the reason for an inconclusive verdict, then what would decide it, and then a plain t test's result."""
    hypothesis = judgement.tested  # The hypothesis, with its data and its uncorrected test results.
    for index, data in hypothesis.data_by_comparison.items():
        comparison, sample = hypothesis.claim.comparisons[index], data.sample
        is_on_boundary = any(sample.sign_relative_to(test.boundary) == 0 for test in comparison.one_sided_tests)
        has_no_variation = not sample.standard_errors  # The array holds a single standard error.
        if is_on_boundary and has_no_variation:
            yield Note(
                "on_the_boundary",
                f'In "{comparison.label}" every difference lies exactly on the predicted threshold, which favours '
                "neither side. More of the same results would not decide it, but a different margin would.",
            )
            return
    reason = describe_unmet_threshold(judgement.family, judgement.position)
    if reason.code == "blocked_by_skew":
        reason = _describe_blocking_bias_or_example_noise(judgement) or reason
    yield reason
    yield _advise_sample_size(judgement)
    # A plain t test is described only if no run diverged, and if the differences vary once the uncertainty from the
    # choice of test examples is left out.
    if all(
        data.sample.without_example_variance.standard_errors and not data.diverged
        for data in hypothesis.data_by_comparison.values()
    ):
        yield _describe_plain_t_test(judgement)


def _describe_blocking_bias_or_example_noise(judgement: Judgement) -> Note | None:
    """Return the reason for an inconclusive verdict, if bias or example noise may be the cause instead of skew."""
    if any(any(data.bias_range) for data in judgement.tested.data_by_comparison.values()):
        return Note(
            "blocked_by_bias",
            "The result is too close to the threshold once the bias of the calibration error on a test set of "
            "this size is allowed for.",
        )
    if judgement.rule.options.test == "sign":
        return Note("blocked_by_example_noise", "Too many of the wins are within the noise of the test examples.")
    return None


def describe_unmet_threshold(family: HypothesisFamily, position: int) -> Note:
    """Return a sentence that says which part of the decision rule a prediction or its negation failed.

    `position` is the index of the hypothesis in `family`.
    """
    analysis = family.rule.options
    prediction = family.evidence[position]
    support, negation = family.corrected_p_values(position)
    sides = (("prediction", prediction.support, support), ("negation", prediction.negation, negation))
    # `p` is the p-value without the skew allowance, and `deciding_p` the one with it, on which verdicts rest.
    for name, evidence, corrected in sides:
        if family.rule.passes(corrected.p, evidence.posterior):
            return Note(
                "blocked_by_skew",
                f"The data favour the {name}, but the sample is too small to rule out skewed noise as the cause.",
            )
    for name, evidence, corrected in sides:
        if corrected.deciding_p < analysis.alpha:
            return Note(
                "posterior_too_low",
                f"The p-value favours the {name}, but its posterior probability is below {analysis.posterior:g}.",
            )
        if corrected.p < analysis.alpha:
            return Note(
                "skew_and_posterior_unmet",
                f"The data lean towards the {name}, but skewed noise could be the cause, and its posterior "
                f"probability is below {analysis.posterior:g}.",
            )
        all_differences_equal = np.isnan(evidence.posterior)
        if all_differences_equal and evidence.p < 1:
            return Note(
                "too_few_equal_differences",
                f"All differences are equal and favour the {name}, but they are too few to rule out chance.",
            )
        if evidence.p < analysis.alpha:
            return Note(
                "blocked_by_correction",
                f"The data favour the {name}, but not strongly enough after the correction for "
                f"{family.family_size(position)} hypotheses.",
            )
        if evidence.posterior >= analysis.posterior:
            return Note(
                "p_too_high",
                f"The posterior probability favours the {name}, but its p-value is not below {analysis.alpha:g}.",
            )
    return Note("neither_analysis_met", "The result is too close to the predicted threshold, given its noise.")


def _describe_plain_t_test(judgement: Judgement) -> Note:
    """Return a sentence with the p-value of a one-sided t test on the differences, with none of the corrections."""
    analysis = judgement.rule.options
    # These samples keep only the variation between seeds, or between examples if there is a single run.
    samples = {
        index: data.sample.without_example_variance for index, data in judgement.tested.data_by_comparison.items()
    }
    # Test the hypothesis again, with these samples in place of its own and without the skew allowance.
    evidence = judgement.tested.evidence_with(samples, judgement.rule.assuming_normality())
    p_support, p_negation = float(evidence.support.p), float(evidence.negation.p)
    if p_support < analysis.alpha:
        outcome = f"would have supported it ({_format_p(p_support)}), but errs more often than this rule"
    elif p_negation < analysis.alpha:
        outcome = f"would have refuted it ({_format_p(p_negation)}), but errs more often than this rule"
    else:
        outcome = f"would not have decided it either ({_format_p(p_support)})"
    test = "t test for folds" if analysis.folds and not analysis.tasks else "t test"
    return Note("plain_t_test", f"A plain, uncorrected {test} {outcome}.")


def _format_p(p: float) -> str:
    if p < 0.001:
        return "p < 0.001"
    return "p > 0.99" if p > 0.99 else f"p = {format_number(p, 2)}"


def _advise_sample_size(judgement: Judgement) -> Note:
    """Return a sentence on how many seeds would give a verdict if the mean, spread and skewness stayed the same."""
    data_by_index = judgement.tested.data_by_comparison
    # Leave out the comparisons that have one seed in each run group, because they do not show how seeds vary.
    multi_seed_samples = {
        index: data.sample for index, data in data_by_index.items() if not data.has_one_difference_per_run_group
    }
    analysis = judgement.rule.options
    is_over_tasks = any(data.has_one_difference_per_task for data in data_by_index.values())
    if analysis.folds and not is_over_tasks:
        # Cross-validation folds share their data. The t test allows for that, so repeating them adds little power.
        return Note("more_differences_needed", "Deciding it takes more data; repeating the folds helps little.")
    if analysis.unit == "class":
        return Note("more_differences_needed", "Deciding it takes more classes.")
    if analysis.unit == "example" or not multi_seed_samples:
        return advise_example_count(judgement) or Note("more_examples_needed", "Deciding it takes more test examples.")

    def find_verdict_with(n: int) -> Verdict:
        extrapolated = {
            index: _extrapolate(sample, n, analysis)
            for index, sample in multi_seed_samples.items()
            if sample.n + sample.n_diverged < n
        }
        # `decide_with` judges the hypothesis as if its comparisons had these samples.
        return judgement.decide_with(extrapolated).verdict if extrapolated else "inconclusive"

    noun = "seeds" if analysis.paired else "runs per side"
    if is_over_tasks:
        noun = "tasks"
    # The sign test looks only at how often each side wins.
    assumption_phrase = "the same share of wins" if analysis.test == "sign" else "the same mean and spread"
    if find_verdict_with(MAX_ADVISED_SEEDS) != "inconclusive":
        size_needed = find_min_sample_size(lambda n: find_verdict_with(n) != "inconclusive", MAX_ADVISED_SEEDS)
        assert size_needed
        outcome = "support" if find_verdict_with(size_needed) == "supported" else "refute"
        return Note(
            "more_tasks_needed" if is_over_tasks else "more_seeds_needed",
            f"A new study of about {size_needed:,} {noun} with {assumption_phrase} would {outcome} it.",
        )
    includes_example_variance = any(data.example_variation for data in data_by_index.values())
    if includes_example_variance:
        return advise_example_count(judgement) or Note(
            "more_examples_needed", f"Deciding it takes more test examples; more {noun} alone would not."
        )
    return Note(
        "too_close_to_decide",
        f"Even {MAX_ADVISED_SEEDS:,} {noun} with {assumption_phrase} would not decide it; that takes a different "
        "margin.",
    )


def _extrapolate(sample: SampleSummary, n: int, analysis: AnalysisOptions) -> SampleSummary:
    """Return the summary that `n` seeds would give with the same mean, standard deviation and skewness."""
    seed_component, *other_components = sample.components
    factor = n / (sample.n + sample.n_diverged)
    scaled = _scale_component(seed_component, factor)
    # Only a benchmark under `tasks: fixed` has this component. It is the variance of each seed's total over all tasks,
    # which would replace `seed_component` if the results of one seed on different tasks were correlated.
    correlated = sample.component_if_correlated
    if correlated:
        # `runs_per_group` sets a lower limit on the skew allowance. Under `tasks: fixed` it is a constant, whatever the
        # number of seeds, so its scaling is undone.
        scaled = scaled._replace(runs_per_group=seed_component.runs_per_group)
    extrapolated = dataclasses.replace(
        sample,
        n=n,
        components=(scaled, *other_components),
        component_if_correlated=_scale_component(correlated, factor) if correlated else None,
        values=None,
    )
    if analysis.test != "sign":
        return extrapolated
    assert sample.values is not None
    # The sign test needs individual differences, so the observed ones are repeated, each about equally often.
    n_finite = round(sample.n * factor)
    repeated = np.sort(sample.values)[((np.arange(n_finite) + 0.5) * sample.n / n_finite).astype(int)]
    return dataclasses.replace(extrapolated, n=n_finite, values=repeated, n_diverged=n - n_finite)


def _scale_component(component: VarianceComponent, factor: float) -> VarianceComponent:
    """Return the variance component that `factor` times as many runs would give."""
    return component._replace(
        standard_errors=component.standard_errors / math.sqrt(factor),
        df=(component.df + 1) * factor - 1,
        n_units=component.n_units * factor,
        runs_per_group=None if component.runs_per_group is None else component.runs_per_group * factor,
        effective_n=component.effective_n * factor,
    )
