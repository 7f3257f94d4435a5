"""Explain why a hypothesis is inconclusive, and estimate how much more data would decide it."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from hypotest.analysis.look import Judgement
from hypotest.plan.reading.sections import MAX_SEEDS
from hypotest.spec.formatting import format_number
from hypotest.spec.notes import Note
from hypotest.stats.decision import HypothesisFamily
from hypotest.stats.sample_size import find_min_sample_size
from hypotest.stats.samples import SampleSummary


def explain_inconclusive(judgement: Judgement) -> Iterator[Note]:
    """Yield the sentences that explain an inconclusive verdict in the report."""
    hypothesis = judgement.tested
    for index, data in hypothesis.data.items():
        comparison, sample = hypothesis.claim.comparisons[index], data.sample
        if not sample.standard_errors and any(
            sample.sign_relative_to(test.boundary) == 0 for test in comparison.one_sided_tests
        ):
            yield Note("on_the_boundary", f'In "{comparison.label}" all differences are equal and lie on the boundary.')
    unmet = describe_unmet_threshold(judgement.family, judgement.position)
    yield unmet
    if unmet.code == "blocked_by_skew" and not judgement.rule.options.folds:
        yield _advise_sample_size(judgement)


def describe_unmet_threshold(family: HypothesisFamily, position: int) -> Note:
    """Return a sentence that says which part of the decision rule a prediction or its negation failed."""
    analysis = family.rule.options
    prediction = family.evidence[position]
    support, negation = family.corrected_p_values(position)
    sides = (("prediction", prediction.support, support), ("negation", prediction.negation, negation))
    # `p` is the p-value without the skew allowance, and `deciding_p` the one with it, on which verdicts rest.
    for name, evidence, corrected in sides:
        if family.rule.passes(corrected.p, evidence.posterior):
            return Note(
                "blocked_by_skew",
                f"Only the allowance for skew leaves it undecided: the {name} has a corrected p "
                f"{_format_p(float(corrected.p))} without it, and of {format_number(float(corrected.deciding_p), 3)} "
                "with it.",
            )
    for name, evidence, corrected in sides:
        posterior_passes = evidence.posterior >= analysis.posterior
        if corrected.deciding_p < analysis.alpha:
            return Note(
                "posterior_too_low",
                f"Only the frequentist analysis of the {name} was met: its posterior probability falls short.",
            )
        if corrected.p < analysis.alpha:
            return Note(
                "skew_and_posterior_unmet",
                f"The {name} met neither analysis: its p is below alpha only without the allowance for skew.",
            )
        all_differences_equal = np.isnan(evidence.posterior)
        if all_differences_equal and evidence.p < 1:
            return Note(
                "too_few_equal_differences",
                f"All differences are equal and lie on the side of the {name}, so p decides alone, and they are too "
                f"few: its corrected p is {float(corrected.deciding_p):.3g}.",
            )
        if evidence.p < analysis.alpha:
            opening = (
                f"Only the Bayesian analysis of the {name} was met"
                if posterior_passes
                else f"The {name} met neither analysis"
            )
            return Note(
                "blocked_by_correction",
                f"{opening}: its p is below alpha before the correction for {family.size(position)} hypotheses, "
                "not after.",
            )
        if posterior_passes:
            return Note("p_too_high", f"Only the Bayesian analysis of the {name} was met: its p is not below alpha.")
    return Note("neither_analysis_met", "Neither the prediction nor its negation met either analysis.")


def _format_p(p: float) -> str:
    return "below 0.001" if p < 0.001 else f"of {format_number(p, 2)}"


def _advise_sample_size(judgement: Judgement) -> Note:
    """Return a sentence on how many seeds would give a verdict if the mean, spread and skewness stayed the same."""
    data_by_index = judgement.tested.data
    multi_seed_samples = {index: data.sample for index, data in data_by_index.items() if not data.is_one_network}
    analysis = judgement.rule.options
    unit = analysis.unit
    # Unpaired runs form several independent sets, which may differ in size.
    noun = "seeds" if analysis.paired else "runs in the smallest set"

    def is_decided(n: int) -> bool:
        extrapolated = {index: _extrapolate(sample, n) for index, sample in multi_seed_samples.items() if sample.n < n}
        return bool(extrapolated) and judgement.decide_with(extrapolated).verdict != "inconclusive"

    if multi_seed_samples and unit == "seed":
        seeds = find_min_sample_size(is_decided, MAX_SEEDS)
        if seeds:
            return Note(
                "more_seeds_needed",
                f"If the differences stay as they are, a study of about {seeds:,} {noun} would decide it.",
            )
    examples_add_uncertainty = any(data.examples or unit == "example" for data in data_by_index.values())
    if unit == "class" or not examples_add_uncertainty:
        return Note("more_differences_needed", "More differences are needed to decide it.")
    return Note("more_examples_needed", "That takes more examples; more seeds would not decide it.")


def _extrapolate(sample: SampleSummary, n: int) -> SampleSummary:
    """Return the summary that `n` seeds would give with the same mean, standard deviation and skewness."""
    seed_component, *other_components = sample.components
    factor = n / sample.n
    scaled = seed_component._replace(
        standard_errors=seed_component.standard_errors / math.sqrt(factor),
        df=(seed_component.df + 1) * factor - 1,
        n_units=n,
        effective_n=seed_component.effective_n * factor,
    )
    return dataclasses.replace(sample, n=n, components=(scaled, *other_components), values=None)
