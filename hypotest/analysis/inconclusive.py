"""Explain why a hypothesis is inconclusive, and estimate how much more data would decide it."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from hypotest.analysis.look import Judgement
from hypotest.plan.reading.sections import MAX_SEEDS
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.formatting import format_number
from hypotest.spec.notes import Note
from hypotest.stats.decision import HypothesisDecision
from hypotest.stats.evidence import PredictionEvidence, StatisticalEvidence, passes_thresholds
from hypotest.stats.sample_size import find_min_sample_size
from hypotest.stats.samples import SampleSummary


def explain_inconclusive(judgement: Judgement, analysis: AnalysisOptions) -> Iterator[Note]:
    """Yield the sentences that explain an inconclusive verdict in the report."""
    hypothesis = judgement.tested
    for index, data in hypothesis.data.items():
        comparison, sample = hypothesis.claim.comparisons[index], data.sample
        if not sample.standard_errors and any(
            sample.sign_relative_to(test.boundary) == 0 for test in comparison.one_sided_tests
        ):
            yield Note("on_the_boundary", f'In "{comparison.label}" all differences are equal and lie on the boundary.')
    yield describe_unmet_threshold(judgement.evidence, judgement.decision, analysis)
    if _blocked_by_skew(judgement.evidence, judgement.decision, analysis) and not analysis.folds:
        yield _advise_sample_size(judgement)


def describe_unmet_threshold(
    prediction: PredictionEvidence, decision: HypothesisDecision, analysis: AnalysisOptions
) -> Note:
    """Return a sentence that says which part of the decision rule the prediction or its negation failed."""
    blocked = _blocked_by_skew(prediction, decision, analysis)
    if blocked:
        name, p, p_skew = blocked
        return Note(
            "blocked_by_skew",
            f"Only the allowance for skew leaves it undecided: the {name} has a corrected p {_format_p(p)} without "
            f"it, and of {format_number(p_skew, 3)} with it.",
        )
    for name, evidence, p_adjusted, p_skew in _prediction_and_negation(prediction, decision):
        posterior_passes = evidence.posterior >= analysis.posterior
        if p_skew < analysis.alpha:
            return Note(
                "posterior_too_low",
                f"Only the frequentist analysis of the {name} was met: its posterior probability falls short.",
            )
        if p_adjusted < analysis.alpha:
            return Note(
                "skew_and_posterior_unmet",
                f"The {name} met neither analysis: its p is below alpha only without the allowance for skew.",
            )
        if np.isnan(evidence.posterior) and evidence.p < 1:
            return Note(
                "too_few_equal_differences",
                f"All differences are equal and lie on the side of the {name}, so p decides alone, and they are too "
                f"few: its corrected p is {p_skew:.3g}.",
            )
        if evidence.p < analysis.alpha:
            opening = (
                f"Only the Bayesian analysis of the {name} was met"
                if posterior_passes
                else f"The {name} met neither analysis"
            )
            return Note(
                "blocked_by_correction",
                f"{opening}: its p is below alpha before the correction for {decision.family_size} hypotheses, "
                "not after.",
            )
        if posterior_passes:
            return Note("p_too_high", f"Only the Bayesian analysis of the {name} was met: its p is not below alpha.")
    return Note("neither_analysis_met", "Neither the prediction nor its negation met either analysis.")


def _blocked_by_skew(
    prediction: PredictionEvidence, decision: HypothesisDecision, analysis: AnalysisOptions
) -> tuple[str, float, float] | None:
    """Find whether the prediction or its negation would pass without the skew allowance.

    Return its name with its corrected p-values without and with the allowance, or None if neither would pass.
    """
    for name, evidence, p, p_skew in _prediction_and_negation(prediction, decision):
        if passes_thresholds(p, evidence.posterior, analysis):
            return name, p, p_skew
    return None


def _format_p(p: float) -> str:
    return "below 0.001" if p < 0.001 else f"of {format_number(p, 2)}"


def _prediction_and_negation(
    prediction: PredictionEvidence, decision: HypothesisDecision
) -> Iterator[tuple[str, StatisticalEvidence, float, float]]:
    """Yield the name, the evidence, and the corrected `p` and `p_skew` of the prediction and of its negation."""
    yield "prediction", prediction.support, float(decision.p_adjusted), float(decision.p_skew_adjusted)
    yield "negation", prediction.negation, float(decision.p_negation_adjusted), float(decision.p_negation_skew_adjusted)


def _advise_sample_size(judgement: Judgement) -> Note:
    """Return a sentence on how many seeds would give a verdict if the mean, spread and skewness stayed the same."""
    data_by_index = judgement.tested.data
    multi_seed_samples = {index: data.sample for index, data in data_by_index.items() if not data.is_one_network}
    analysis = next(iter(data_by_index.values())).analysis
    unit = analysis.unit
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
    if unit == "class" or not any(data.examples or unit == "example" for data in data_by_index.values()):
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
