"""Everything that is reported about one comparison beside its links: sizes of effect, Bayes factors, levels."""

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


def unmeasured(comparison: Comparison, n: int) -> ComparisonResult:
    """A comparison that lacks a trial: what it would have been, and no numbers."""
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
    analysis, sample, support = paired.analysis, paired.sample, as_result(tested.support)
    left, right = (
        Side(label=side.label, constant=not side.weights, mean=paired.mean(side), values=tuple(values.tolist()))
        for side, values in ((comparison.left, paired.left), (comparison.right, paired.right))
    )
    leading, half = sample.leading, float(HalfWidth(sample).at(0.025))
    t, size = _t(leading, 0), float(leading.size)
    return dataclasses.replace(
        unmeasured(comparison, 1 if paired.is_one_network else sample.n),
        left=left,
        right=right,
        points=paired.points,
        estimate=paired.estimate,
        ci=(paired.estimate - half, paired.estimate + half),
        bounds=bounds,
        uncertainty=_uncertainty(paired),
        dz=None if t is None else t / math.sqrt(size),
        dz_ci=None if t is None else dz_interval(t, float(leading.df), size),
        p=support.p,
        p_skew=support.p_skew,
        posterior_probability=support.posterior,
        links=tuple(_link(link, sample) for link in tested.links),
        against_zero=against_zero(leading, analysis.prior_scale),
        prior_curve=None if t is None else _prior_curve(comparison, sample, analysis.prior_scale),
    )


def as_result(evidence: Evidence) -> EvidenceResult:
    """The evidence of one study, as plain numbers."""
    p, log10_p, posterior, p_skew = map(float, evidence)
    return EvidenceResult(p, log10_p, None if math.isnan(posterior) else posterior, p_skew)


def against_zero(sample: Sample, prior_scale: float) -> AgainstZero:
    df: float = int(sample.df) if sample.df % 1 == 0 else float(sample.df)
    if (t := _t(sample, 0)) is None:
        halvings = sample.n - 1 if sample.side_of(0) else 0
        return AgainstZero(t=None, df=df, p=2.0**-halvings, log10_p=0.0 - halvings * math.log10(2))
    p, log10_p = map(float, t_test(abs(t), df))
    factors = _factors(sample, t, prior_scale)
    return AgainstZero(
        t=t,
        df=df,
        p=min(1.0, 2 * p),
        log10_p=min(0.0, log10_p + math.log10(2)),
        log10_bf10=factors.log_two_sided / math.log(10),
        log10_bf_less=factors.log_less / math.log(10),
        log10_bf_greater=factors.log_greater / math.log(10),
    )


def _t(sample: Sample, boundary: float) -> float | None:
    return float(sample.t(boundary)) if sample.errors else None


def _factors(sample: Sample, t: Floats | float, prior_scale: float) -> BayesFactors:
    return jzs(float(t), float(sample.size), prior_scale, float(sample.df))


def _link(tested: TestedLink, sample: Sample) -> LinkResult:
    (side, boundary), forward, reverse = tested.link, as_result(tested.forward), as_result(tested.reverse)
    t = _t(sample, boundary)
    return LinkResult(side=side, boundary=boundary, t=t, forward=forward, reverse=reverse, exact=tested.exact)


def _uncertainty(paired: Paired) -> Uncertainty | None:
    if not paired.examples:
        return None
    *seeds, examples = (float(part.errors) for part in paired.sample.parts)
    whole = float(paired.sample.errors)
    return Uncertainty(
        seeds=seeds[0] if seeds else None,
        examples=examples,
        seeds_share=(seeds[0] / whole) ** 2 if seeds and whole else None,
        n_examples=paired.examples.examples,
        n_blocks=paired.examples.blocks,
    )


def _prior_curve(comparison: Comparison, sample: Sample, prior_scale: float) -> PriorCurve:
    scales, leading = tuple(sorted({*PRIOR_SCALES, prior_scale})), sample.leading
    pick = max if comparison.relation == "!=" else min
    distances = [link.side * sample.t(link.boundary) for link in comparison.links]
    return PriorCurve(
        scales=scales,
        log10_bf10=tuple(_factors(leading, leading.t(0), scale).log_two_sided / math.log(10) for scale in scales),
        posterior_probability=tuple(
            pick(_factors(sample, t, scale).posterior_greater for t in distances) for scale in scales
        ),
    )
