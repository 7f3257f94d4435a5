"""Build the reported result of one comparison: its estimate, intervals, effect size, p-values and Bayes factors."""

import dataclasses
import math

from hypotest.analysis.paired import Paired
from hypotest.analysis.results import (
    AgainstZero,
    ComparisonResult,
    EvidenceResult,
    LinkResult,
    PriorCurve,
    Side,
    Uncertainty,
)
from hypotest.plan.design import Comparison
from hypotest.stats.bayes import BayesFactors, jzs
from hypotest.stats.bounds import Bounds
from hypotest.stats.differences import Floats
from hypotest.stats.evidence import Evidence, Tested, TestedLink
from hypotest.stats.frequentist import dz_interval, t_test
from hypotest.stats.half_width import HalfWidth
from hypotest.stats.samples import Sample

PRIOR_SCALES = (0.1, 0.14, 0.2, 0.28, 0.4, 0.5, 0.7, 1.0, 1.4, 2.0, 2.8)
"""The Cauchy prior scales at which the report shows how sensitive the Bayesian result is to the prior."""


def unmeasured(comparison: Comparison, n: int) -> ComparisonResult:
    """Return a result that identifies the comparison but has no measured numbers, for use when trials are missing."""
    return ComparisonResult(
        label=comparison.label,
        relation=comparison.relation,
        margin=comparison.margin,
        by_construction=comparison.by_construction,
        n=n,
        runs=tuple(len(runs.seeds) for runs in comparison.unpaired),
        left=Side(label=comparison.left.label, constant=not comparison.left.weights),
        right=Side(label=comparison.right.label, constant=not comparison.right.weights),
    )


def describe(comparison: Comparison, paired: Paired, tested: Tested, bounds: Bounds) -> ComparisonResult:
    """Return the full result of a comparison that was measured and tested."""
    analysis, sample = paired.analysis, paired.sample
    support = as_result(tested.support)
    left, right = (
        Side(label=side.label, constant=not side.weights, mean=paired.mean(side), values=tuple(values.tolist()))
        for side, values in ((comparison.left, paired.left), (comparison.right, paired.right))
    )
    half_width = float(HalfWidth(sample).at(0.025))
    # Effect sizes and the test against zero are the conventional ones, which use only the first variance component.
    conventional = sample.leading
    t = _t_statistic(conventional, 0)
    effective_size = float(conventional.size)
    return dataclasses.replace(
        unmeasured(comparison, 1 if paired.is_one_network else sample.n),
        left=left,
        right=right,
        points=paired.points,
        estimate=paired.estimate,
        ci=(paired.estimate - half_width, paired.estimate + half_width),
        bounds=bounds,
        uncertainty=_uncertainty(paired),
        dz=None if t is None else t / math.sqrt(effective_size),
        dz_ci=None if t is None else dz_interval(t, float(conventional.df), effective_size),
        p=support.p,
        p_skew=support.p_skew,
        posterior_probability=support.posterior,
        links=tuple(_one_sided_result(direction, sample) for direction in tested.links),
        against_zero=against_zero(conventional, analysis.prior_scale),
        prior_curve=None if t is None else _prior_curve(comparison, sample, analysis.prior_scale),
    )


def as_result(evidence: Evidence) -> EvidenceResult:
    """Convert the evidence of a single study to plain floats."""
    p, log10_p, posterior, p_skew = map(float, evidence)
    return EvidenceResult(p, log10_p, None if math.isnan(posterior) else posterior, p_skew)


def against_zero(sample: Sample, prior_scale: float) -> AgainstZero:
    """Return the two-sided t test and the JZS Bayes factors against a mean difference of zero."""
    df: float = int(sample.df) if sample.df % 1 == 0 else float(sample.df)
    t = _t_statistic(sample, 0)
    if t is None:
        # All differences are equal, so use the two-sided sign test: p = 2^-(n - 1), or 1 if they are all zero.
        exponent = sample.n - 1 if sample.side_of(0) else 0
        return AgainstZero(t=None, df=df, p=2.0**-exponent, log10_p=0.0 - exponent * math.log10(2))
    p, log10_p = map(float, t_test(abs(t), df))
    factors = _bayes_factors(sample, t, prior_scale)
    return AgainstZero(
        t=t,
        df=df,
        p=min(1.0, 2 * p),
        log10_p=min(0.0, log10_p + math.log10(2)),
        log10_bf10=factors.log_two_sided / math.log(10),
        log10_bf_less=factors.log_less / math.log(10),
        log10_bf_greater=factors.log_greater / math.log(10),
    )


def _t_statistic(sample: Sample, boundary: float) -> float | None:
    return float(sample.t(boundary)) if sample.errors else None


def _bayes_factors(sample: Sample, t: Floats | float, prior_scale: float) -> BayesFactors:
    return jzs(float(t), float(sample.size), prior_scale, float(sample.df))


def _one_sided_result(tested: TestedLink, sample: Sample) -> LinkResult:
    side, boundary = tested.link
    forward, reverse = as_result(tested.forward), as_result(tested.reverse)
    t = _t_statistic(sample, boundary)
    return LinkResult(side=side, boundary=boundary, t=t, forward=forward, reverse=reverse, exact=tested.exact)


def _uncertainty(paired: Paired) -> Uncertainty | None:
    """Split the standard error into the seeds' and the examples' components, if the examples contribute."""
    if not paired.examples:
        return None
    *seed_errors, example_error = (float(component.errors) for component in paired.sample.parts)
    total_error = float(paired.sample.errors)
    return Uncertainty(
        seeds=seed_errors[0] if seed_errors else None,
        examples=example_error,
        seeds_share=(seed_errors[0] / total_error) ** 2 if seed_errors and total_error else None,
        n_examples=paired.examples.examples,
        n_blocks=paired.examples.blocks,
    )


def _prior_curve(comparison: Comparison, sample: Sample, prior_scale: float) -> PriorCurve:
    """Return the Bayes factor against zero and the comparison's posterior probability at each prior scale."""
    scales = tuple(sorted({*PRIOR_SCALES, prior_scale}))
    conventional = sample.leading
    combine = max if comparison.relation == "!=" else min
    t_statistics = [test.side * sample.t(test.boundary) for test in comparison.links]
    return PriorCurve(
        scales=scales,
        log10_bf10=tuple(
            _bayes_factors(conventional, conventional.t(0), scale).log_two_sided / math.log(10) for scale in scales
        ),
        posterior_probability=tuple(
            combine(_bayes_factors(sample, t, scale).posterior_greater for t in t_statistics) for scale in scales
        ),
    )
