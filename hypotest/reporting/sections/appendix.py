"""What decides no verdict, or only in the direction that the trials did not take."""

import math
from collections.abc import Iterator

from hypotest.analysis.results import ComparisonResult, HierarchicalFit, HypothesisResult, PriorCurve, RobustFit
from hypotest.plan.design import Claim
from hypotest.reporting import sentences
from hypotest.reporting.blocks import (
    Block,
    caption,
    faint,
    figure,
    heading,
    lines,
    paragraph,
    spanning,
    strong,
    symbol,
    table,
    together,
)
from hypotest.reporting.context import Context
from hypotest.reporting.figures.forest import Scale, landmarks, point_differences
from hypotest.reporting.figures.looks import looks_figure
from hypotest.reporting.numbers import fixed, p_value, power_of_ten, probability, stated, with_interval
from hypotest.reporting.rule import analysis_text
from hypotest.spec.analysis import Analysis
from hypotest.spec.wording import Inline, code, plain
from hypotest.stats.sampling import Diagnostics
from hypotest.stats.sequential import spending_of

MOST_COMPARISONS = 4
"""Of a hypothesis with more, only the deciding one is listed. verdict.json has them all."""


def appendix(context: Context) -> Iterator[Block]:
    analysis = context.verdicts.analysis
    judged = [
        (h, claim) for h, claim in zip(context.verdicts, context.design.claims, strict=True) if h.verdict != "invalid"
    ]
    yield heading("Appendix")
    yield heading("The analysis", 2)
    yield paragraph(analysis_text(analysis))
    if judged:
        yield from _both_directions([h for h, _ in judged], analysis)
        yield from _further_statistics([h for h, _ in judged], analysis)
    if fits := [(fit, h, claim) for h, claim in judged for fit in h.hierarchical]:
        yield heading("Across models", 2)
        yield caption(
            "A hierarchical model takes a hypothesis’s models as a sample of many. It draws each one’s estimate "
            "towards the others’ as far as its own seeds, the dots, disagree. It decides nothing."
        )
        yield from (block for own in fits for block in _hierarchy(*own, analysis))
    if paths := [(h, claim) for h, claim in judged if h.looks and analysis.schedule(claim.budget)[1:]]:
        yield heading("Looks", 2)
        yield from (_looks(h, claim, analysis) for h, claim in paths)


def _both_directions(hypotheses: list[HypothesisResult], analysis: Analysis) -> Iterator[Block]:
    def cells(p: float, p_skew: float | None, adjusted: float, posterior: float | None) -> Iterator[str]:
        yield from (p_value(own, analysis.alpha) for own in (p, p_skew or p, adjusted))
        yield "none" if posterior is None else probability(posterior, analysis.posterior)

    rows = (
        [
            h.name,
            *cells(h.p, h.p_skew, h.p_skew_adjusted or h.p_adjusted, h.posterior_probability),
            *cells(
                h.p_negation,
                h.p_negation_skew,
                h.p_negation_skew_adjusted or h.p_negation_adjusted,
                h.posterior_negation,
            ),
        ]
        for h in hypotheses
    )
    others = ("With skew", 9), ("Corrected", 9), ("Posterior", 8)
    yield heading("Predictions and their negations", 2)
    columns = [("Hypothesis", 24), ("Prediction’s p", 11), *others, ("Negation’s p", 11), *others]
    yield table(columns, rows) | {"tight": True}


def _further_statistics(hypotheses: list[HypothesisResult], analysis: Analysis) -> Iterator[Block]:
    rows: list[list[Inline]] = []
    for h in hypotheses:
        for c in h.comparisons if len(h.comparisons) <= MOST_COMPARISONS else [h.comparisons[h.deciding]]:
            name = lines(h.name, code(c.label))
            rows.append([name, *_against_zero(c), _prior(c.prior_curve, analysis), _robust(c.robust)])
    columns: list[tuple[Inline, float]] = [
        ("Comparison", 22),
        ("Against zero, two-sided", 20),
        ([symbol("BF", "10"), "; for lower, higher"], 19),
        ("By the prior’s width", 19),
        ("Student-t model", 22),
    ]
    has_robust = any(row[-1] for row in rows)
    kept = len(columns) - (not has_robust)
    robust = " The Student-t model takes the same, and gives a median and a 95% credible interval." * has_robust
    yield heading("Further statistics", 2)
    yield table(columns[:kept], (row[:kept] for row in rows)) | {"tight": True}
    yield caption(
        "Tests against zero and Bayes factors take the seeds alone, or one network’s examples, and the sides as "
        f"written, with any constant.{robust} The curve is the Bayes factor’s logarithm for prior widths from "
        "0.1 to 2.8, and under it is the range of the comparison’s posterior probability. "
        f"Of over {MOST_COMPARISONS} comparisons, the deciding one is listed."
    )


def _against_zero(result: ComparisonResult) -> tuple[Inline, Inline]:
    zero = result.against_zero
    assert zero
    p = stated("p", p_value(zero.p, log10_p=zero.log10_p))
    if zero.t is None or result.dz is None or result.dz_ci is None:
        return lines("all equal", p), ""
    both, less, greater = (power_of_ten(x or 0) for x in (zero.log10_bf10, zero.log10_bf_less, zero.log10_bf_greater))
    test = f"t({plain(zero.df, 3) if zero.df % 1 else zero.df}) = {fixed(zero.t, 2)}, {p}"
    size: Inline = [symbol("d", "z"), f" = {with_interval(result.dz, result.dz_ci, 2 if abs(result.dz) < 10 else 0)}"]
    return lines(test, size), lines(both, f"{less}, {greater}")


def _prior(curve: PriorCurve | None, analysis: Analysis) -> Inline:
    if not curve:
        return ""
    sideways, upwards = Scale(map(math.log, curve.scales), room=0), Scale([0, *curve.log10_bf10])
    points = [(sideways(math.log(x)), upwards(y)) for x, y in zip(curve.scales, curve.log10_bf10, strict=True)]
    mark = points[curve.scales.index(analysis.prior_scale)]
    ends = dict.fromkeys(probability(pick(curve.posterior_probability), analysis.posterior) for pick in (min, max))
    return lines({"kind": "spark", "points": points, "mark": mark, "zero": upwards(0)}, " to ".join(ends))


def _robust(fit: RobustFit | None) -> Inline:
    if fit is None:
        return ""
    if fit.location is None or fit.diagnostics is None:
        return faint(f"Not fitted: {fit.skipped}.")
    if fit.diagnostics.problems:
        return _diagnosis(fit.diagnostics)
    return lines(with_interval(fit.location.median, fit.location.interval), faint(_diagnosis(fit.diagnostics)))


def _diagnosis(diagnostics: Diagnostics) -> str:
    if diagnostics.problems:
        return f"The sampler did not converge: {'; '.join(diagnostics.problems)}."
    return f"R-hat {diagnostics.r_hat:.3f}, ESS {diagnostics.ess:,.0f}"


def _hierarchy(fit: HierarchicalFit, result: HypothesisResult, claim: Claim, analysis: Analysis) -> Iterator[Block]:
    several = len({cell.measure for cell in claim.cells}) > 1
    measure = f" in {claim.comparisons[fit.comparisons[0]].topic.measure}" if several else ""
    name: Inline = [strong(result.name), ": ", code(fit.label), f"{measure} across models. "]
    if (
        fit.mean is None
        or fit.new_model is None
        or fit.spread is None
        or not fit.diagnostics
        or fit.diagnostics.problems
    ):
        yield caption(name, _diagnosis(fit.diagnostics) if fit.diagnostics else f"Not fitted: {fit.skipped}.")
        return
    comparisons = [result.comparisons[index] for index in fit.comparisons]
    entries = [*fit.models.values(), fit.mean, fit.new_model]
    dots = [*map(point_differences, comparisons), [], []]
    names: list[Inline] = [*map(code, fit.models), strong("The average model"), strong("A new model")]
    values = (*(x for entry in entries for x in entry.interval), *(x for row in dots for x in row))
    scale = Scale([*landmarks(comparisons[0]), *values])
    rows: list[list[Inline]] = [
        [
            row_name,
            scale.strip(entry.median, entry.interval, seeds, comparisons[0]),
            with_interval(entry.median, entry.interval),
            probability(entry.probability, analysis.posterior),
        ]
        for row_name, entry, seeds in zip(names, entries, dots, strict=True)
    ]
    first = spanning(
        [name, faint(f"Their spread is {plain(fit.spread, 2)}; {_diagnosis(fit.diagnostics)}.")], columns=4
    )
    columns = [("Model", 22), ("Difference", 40), ("Median [95% interval]", 26), ("Probability", 12)]
    yield table(columns, [[first], *rows, ["", scale.axis(), "", ""]]) | {"tight": True}


def _looks(result: HypothesisResult, claim: Claim, analysis: Analysis) -> Block:
    drawing = looks_figure(result, spending_of(analysis.schedule(claim.budget), analysis.spending))
    deciding: Inline = ["The left panel follows ", code(result.comparisons[result.deciding].label), ". "]
    stop = sentences.stop(result, claim.budget) or "It took all its looks."
    return together(
        figure(drawing, f"The path of {result.name} over its looks, against its boundaries."),
        caption(strong(f"{result.name}. "), deciding if result.comparisons[1:] else "", stop),
    )
