"""Build the reported result of one comparison: its estimate, intervals, effect size, p-values and Bayes factors."""

import dataclasses
import math

import numpy as np

from hypotest.analysis.comparison_data import ComparisonData
from hypotest.analysis.results import (
    ComparisonResult,
    EvidenceResult,
    OneSidedTestResult,
    PriorCurve,
    SideResult,
    SignCounts,
    TwoSidedTestResult,
    UncertaintyBreakdown,
)
from hypotest.plan.comparisons import Comparison
from hypotest.stats.bayes import BayesFactors, jzs_bayes_factors
from hypotest.stats.differences import FloatArray, Interval, sign_relative_to
from hypotest.stats.evidence import OneSidedEvidence, StatisticalEvidence, TestedComparison
from hypotest.stats.frequentist import cohens_dz_interval, t_test
from hypotest.stats.half_width import HalfWidth
from hypotest.stats.rule import DecisionBounds
from hypotest.stats.samples import SampleSummary

PRIOR_SCALES = (0.1, 0.14, 0.2, 0.28, 0.4, 0.5, 0.7, 1.0, 1.4, 2.0, 2.8)
"""The Cauchy prior scales at which the report shows how sensitive the Bayesian result is to the prior."""


def build_unmeasured_result(comparison: Comparison, n: int) -> ComparisonResult:
    """Return a result that identifies the comparison but has no measured numbers, for use when trials are missing."""
    return ComparisonResult(
        label=comparison.label,
        relation=comparison.relation,
        margin=comparison.margin,
        by_construction=comparison.is_constant,  # The trials cancel out, as in `a - a`.
        n=n,
        # The size of each independent group of runs. It is empty if the test is on one difference per seed or per task.
        runs=()
        if comparison.is_over_sampled_tasks
        else tuple(len(group.seeds) for group in comparison.independent_groups),
        # A side is a weighted sum of cells plus a number. Without any weights, it is just that number.
        left=SideResult(label=comparison.left.label, constant=not comparison.left.weights),
        right=SideResult(label=comparison.right.label, constant=not comparison.right.weights),
    )


def build_comparison_result(
    comparison: Comparison, data: ComparisonData, tested: TestedComparison, bounds: DecisionBounds
) -> ComparisonResult:
    """Return the full result of a comparison that was measured and tested."""
    analysis, sample = data.analysis, data.sample
    evidence_for_prediction = to_evidence_result(tested.support)
    # If the observations are a benchmark's tasks instead of seeds, a side's mean is taken over those tasks.
    left, right = (
        SideResult(
            label=side.label,
            constant=not side.weights,
            mean=math.fsum(values / len(values)) if data.has_one_difference_per_task else data.side_mean(side),
            values=tuple(values.tolist()),
        )
        for side, values in ((comparison.left, data.left), (comparison.right, data.right))
    )
    # The half-width of the confidence interval, without the skew allowance.
    half_width = float(HalfWidth(sample).at_level(0.025))  # 2.5% in each tail gives a 95% interval.
    # Effect sizes and the test against zero are the conventional ones, which use only the variance between
    # the differences themselves, and none that is added for the choice of examples.
    conventional_sample = sample.without_example_variance
    t = _t_statistic(conventional_sample, boundary=0)
    effective_size = float(conventional_sample.effective_n)
    is_sign_test = analysis.test == "sign"  # Its posterior does not use the Cauchy prior.
    # The sample leaves out the seeds or tasks at which a run diverged, but the reported size includes them.
    reported_size = 1 if data.has_one_difference_per_run_group else sample.n + len(data.diverged)
    return dataclasses.replace(
        build_unmeasured_result(comparison, n=reported_size),
        left=left,
        right=right,
        points=data.observation_ids,  # The seed, class label or task index to which each value of a side belongs.
        estimate=data.estimate,
        ci=(float(sample.means) - half_width, float(sample.means) + half_width),
        bounds=bounds,
        uncertainty=_uncertainty(data),
        # Cohen's d_z is the mean difference divided by the standard deviation of the differences.
        dz=None if t is None else t / math.sqrt(effective_size),
        dz_ci=None if t is None else cohens_dz_interval(t, float(conventional_sample.df), effective_size),
        p=evidence_for_prediction.p,
        p_skew=evidence_for_prediction.p_skew,  # The p-value with the skew allowance.
        posterior_probability=evidence_for_prediction.posterior,
        # "links" is the stored name of a comparison's one-sided tests.
        links=tuple(_one_sided_result(one_sided, sample) for one_sided in tested.one_sided_results),
        against_zero=run_two_sided_test(conventional_sample, analysis.prior_scale),
        prior_curve=None if t is None or is_sign_test else _prior_curve(comparison, sample, analysis.prior_scale),
        signs=_count_signs(comparison, data) if is_sign_test else None,
        bias=_bias_to_report(comparison, data.bias_range),
    )


def _bias_to_report(comparison: Comparison, bias_range: Interval) -> float:
    """Return the bias that could favour the prediction, or if there is none, the one that could favour its negation."""
    # The measure's bias on a finite test set may have shifted the estimate by anything from `downward` (at most 0) to
    # `upward` (at least 0).
    downward, upward = bias_range
    return (downward or upward) if comparison.relation == "<" else (upward or downward)


def _count_signs(comparison: Comparison, data: ComparisonData) -> SignCounts:
    """Count the differences that satisfy the comparison, and those that lie exactly on a boundary."""
    differences, tolerance = data.sample.values, data.sample.tolerance
    assert differences is not None
    # For each one-sided test and difference: 1 if it is on the predicted side, 0 if tied, and -1 otherwise.
    signs = np.array(
        [
            test.predicted_sign * sign_relative_to(differences, test.boundary, tolerance)
            for test in comparison.one_sided_tests
        ]
    )
    # For "!=", differences in opposite directions do not add up, so the more frequent direction counts.
    holds = max(signs > 0, key=np.sum) if comparison.relation == "!=" else (signs > 0).all(axis=0)
    return SignCounts(
        n_total=len(differences) + len(data.diverged),
        n_holding=int(holds.sum()),
        n_tied=int((signs == 0).any(axis=0).sum()),
        diverged=data.diverged,
    )


def to_evidence_result(evidence: StatisticalEvidence) -> EvidenceResult:
    """Convert p-values and a posterior probability from single-element arrays to plain floats."""
    p, log10_p, posterior, deciding_p = map(float, evidence)
    return EvidenceResult(p, log10_p, None if math.isnan(posterior) else posterior, p_skew=deciding_p)


def run_two_sided_test(sample: SampleSummary, prior_scale: float) -> TwoSidedTestResult:
    """Return the two-sided t test of a zero mean difference, with Jeffreys-Zellner-Siow (JZS) Bayes factors."""
    df: float = int(sample.df) if sample.df % 1 == 0 else float(sample.df)
    t = _t_statistic(sample, boundary=0)
    if t is None:
        # All differences are equal, so use the two-sided sign test: p = 2^-(n - 1), or 1 if they are all zero.
        exponent = sample.n - 1 if sample.sign_relative_to(0) else 0
        # Subtracting from 0.0 keeps `log10_p` from being -0.0.
        return TwoSidedTestResult(t=None, df=df, p=2.0**-exponent, log10_p=0.0 - exponent * math.log10(2))
    p, log10_p = map(float, t_test(abs(t), df))
    factors = _bayes_factors(sample, t, prior_scale)
    return TwoSidedTestResult(
        t=t,
        df=df,
        p=min(1.0, 2 * p),
        log10_p=min(0.0, log10_p + math.log10(2)),
        log10_bf10=factors.log_two_sided / math.log(10),
        # The one-sided Bayes factors, for a mean difference below zero and above zero.
        log10_bf_less=factors.log_less / math.log(10),
        log10_bf_greater=factors.log_greater / math.log(10),
    )


def _t_statistic(sample: SampleSummary, boundary: float) -> float | None:
    return float(sample.t_statistic(boundary)) if sample.standard_errors else None


def _bayes_factors(sample: SampleSummary, t: FloatArray | float, prior_scale: float) -> BayesFactors:
    return jzs_bayes_factors(float(t), float(sample.effective_n), prior_scale, float(sample.df))


def _one_sided_result(tested: OneSidedEvidence, sample: SampleSummary) -> OneSidedTestResult:
    side, boundary = tested.one_sided_test
    return OneSidedTestResult(
        side=side,
        boundary=boundary,
        t=_t_statistic(sample, boundary),
        # "forward" and "reverse" are the stored names of the evidence for the two sides of the boundary.
        forward=to_evidence_result(tested.predicted_side),
        reverse=to_evidence_result(tested.opposite_side),
        exact=not tested.is_monte_carlo,
    )


def _uncertainty(data: ComparisonData) -> UncertaintyBreakdown | None:
    """Split the standard error into the seeds' and the examples' components, if the examples contribute."""
    if not data.example_variation:
        return None
    # The examples' component comes last. A seeds' component precedes it unless there is only one seed.
    *seed_errors, example_error = (float(component.standard_errors) for component in data.sample.components)
    total_error = float(data.sample.standard_errors)
    return UncertaintyBreakdown(
        seeds=seed_errors[0] if seed_errors else None,
        examples=example_error,
        seeds_share=(seed_errors[0] / total_error) ** 2 if seed_errors and total_error else None,
        n_examples=data.example_variation.n_examples,
        n_blocks=data.example_variation.n_blocks,
    )


def _prior_curve(comparison: Comparison, sample: SampleSummary, prior_scale: float) -> PriorCurve:
    """Return the Bayes factor against zero and the comparison's posterior probability at each prior scale."""
    scales = tuple(sorted({*PRIOR_SCALES, prior_scale}))
    conventional_sample = sample.without_example_variance
    # "!=" holds if either of its one-sided tests does. The other relations need all of theirs.
    combine = max if comparison.relation == "!=" else min
    t_statistics = [test.predicted_sign * sample.t_statistic(test.boundary) for test in comparison.one_sided_tests]
    return PriorCurve(
        scales=scales,
        log10_bf10=tuple(
            _bayes_factors(conventional_sample, conventional_sample.t_statistic(0), scale).log_two_sided / math.log(10)
            for scale in scales
        ),
        posterior_probability=tuple(
            combine(_bayes_factors(sample, t, scale).posterior_greater for t in t_statistics) for scale in scales
        ),
    )
