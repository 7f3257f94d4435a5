"""Everything that is reported about one comparison beside its links: sizes of effect, Bayes factors, levels."""

import dataclasses
import math

from hypotest.analysis.pairing import Paired
from hypotest.analysis.results import AgainstZero, ComparisonResult, EvidenceResult, LinkResult, PriorCurve, Side
from hypotest.plan.design import Comparison
from hypotest.spec.analysis import Analysis
from hypotest.stats.bayes import jzs
from hypotest.stats.decision import Evidence, Tested, TestedLink
from hypotest.stats.differences import Differences
from hypotest.stats.frequentist import dz_interval, mean_interval, t_test

PRIOR_SCALES = (0.1, 0.14, 0.2, 0.28, 0.4, 0.5, 0.7, 1.0, 1.4, 2.0, 2.8)


def unmeasured(comparison: Comparison, n: int) -> ComparisonResult:
    """A comparison that lacks a trial: what it would have been, and no numbers."""
    return ComparisonResult(
        label=comparison.label,
        relation=comparison.relation,
        margin=comparison.margin,
        by_construction=comparison.by_construction,
        n=n,
        left=Side(label=comparison.left.label, constant=not comparison.left.weights),
        right=Side(label=comparison.right.label, constant=not comparison.right.weights),
    )


def describe(comparison: Comparison, paired: Paired, tested: Tested, analysis: Analysis) -> ComparisonResult:
    sample, support = paired.differences, as_result(tested.support)
    t = None if sample.all_equal else sample.t(0)
    left, right = (
        Side(label=side.label, constant=not side.weights, mean=paired.mean(side), values=tuple(values.tolist()))
        for side, values in ((comparison.left, paired.left), (comparison.right, paired.right))
    )
    return dataclasses.replace(
        unmeasured(comparison, sample.n),
        left=left,
        right=right,
        points=paired.points,
        estimate=sample.mean,
        ci=mean_interval(sample),
        dz=None if t is None else t / math.sqrt(sample.n),
        dz_ci=None if t is None else dz_interval(t, sample.n),
        p=support.p,
        posterior_probability=support.posterior,
        links=tuple(_link(link, sample) for link in tested.links),
        against_zero=against_zero(sample, analysis.prior_scale),
        prior_curve=None if t is None else _prior_curve(comparison, sample, analysis.prior_scale),
    )


def as_result(evidence: Evidence) -> EvidenceResult:
    """The evidence of one study, as plain numbers."""
    p, log10_p, posterior = map(float, evidence)
    return EvidenceResult(p, log10_p, None if math.isnan(posterior) else posterior)


def _link(tested: TestedLink, sample: Differences) -> LinkResult:
    (side, boundary), forward, reverse = tested.link, as_result(tested.forward), as_result(tested.reverse)
    t = None if sample.all_equal else sample.t(boundary)
    return LinkResult(side=side, boundary=boundary, t=t, forward=forward, reverse=reverse, exact=tested.exact)


def against_zero(sample: Differences, prior_scale: float) -> AgainstZero:
    df = sample.n - 1
    if sample.all_equal:
        halvings = df if sample.side_of(0) else 0
        return AgainstZero(t=None, df=df, p=2.0**-halvings, log10_p=0.0 - halvings * math.log10(2))
    t = sample.t(0)
    p, log10_p = map(float, t_test(abs(t), df))
    factors = jzs(t, sample.n, prior_scale)
    return AgainstZero(
        t=t,
        df=df,
        p=min(1.0, 2 * p),
        log10_p=min(0.0, log10_p + math.log10(2)),
        log10_bf10=factors.log_two_sided / math.log(10),
        log10_bf_less=factors.log_less / math.log(10),
        log10_bf_greater=factors.log_greater / math.log(10),
    )


def _prior_curve(comparison: Comparison, sample: Differences, prior_scale: float) -> PriorCurve:
    scales = tuple(sorted({*PRIOR_SCALES, prior_scale}))
    pick = max if comparison.relation == "!=" else min
    return PriorCurve(
        scales=scales,
        log10_bf10=tuple(jzs(sample.t(0), sample.n, scale).log_two_sided / math.log(10) for scale in scales),
        posterior_probability=tuple(
            pick(
                jzs(link.side * sample.t(link.boundary), sample.n, scale).posterior_greater for link in comparison.links
            )
            for scale in scales
        ),
    )
