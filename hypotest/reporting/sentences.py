"""Findings in plain sentences that a reviewer can quote."""

from collections import Counter

from hypotest.analysis.results import (
    CheckResult,
    ComparisonResult,
    HierarchicalFit,
    HypothesisResult,
    Posterior,
    RobustFit,
    Verdicts,
)
from hypotest.plan.design import Comparison
from hypotest.reporting.blocks import strong, symbol
from hypotest.reporting.numbers import decimals_for, fixed, p_value, power_of_ten, probability, settled, stated
from hypotest.spec.analysis import VERDICTS, Analysis
from hypotest.spec.wording import Inline, code, counted, listing, plain
from hypotest.stats.paired_tests import TESTS
from hypotest.stats.sampling import Diagnostics

CORRECTIONS = {"holm": "Holm’s correction", "bonferroni": "Bonferroni’s correction", "none": "no correction"}
PLURALS = {"seed": "seeds", "example": "examples", "class": "classes"}


def tally(verdicts: Verdicts) -> str:
    """`4 hypotheses: 3 supported, 1 refuted.`"""
    counts = Counter(hypothesis.verdict for hypothesis in verdicts.hypotheses)
    parts = [f"{counts[v]} {v}" for v in VERDICTS if v in counts]
    return f"{counted(len(verdicts.hypotheses), 'hypothesis', 'hypotheses')}: {', '.join(parts)}."


def controls(verdicts: Verdicts) -> str:
    """`All 3 controls passed.`, or those that failed, each with the models that it failed for."""
    count = len(verdicts.controls)
    failed = [
        f"{control.name} (for {listing(dict.fromkeys(m for c in control.checks if not c.passed for m in c.models), 3)})"
        for control in verdicts.controls
        if not control.passed
    ]
    if failed:
        return f"{len(failed)} of {counted(count, 'control')} failed: {listing(failed)}."
    return {0: "The plan has no controls.", 1: "Its control passed."}.get(count, f"{every(count)} controls passed.")


def every(count: int) -> str:
    return "Both" if count == 2 else f"All {count}"


def units(count: int, analysis: Analysis) -> str:
    return counted(count, analysis.unit, PLURALS[analysis.unit])


def finding(result: ComparisonResult, comparison: Comparison, analysis: Analysis) -> Inline:
    """What was measured: "Accuracy under same was 0.618 lower than under wrong (95% CI ...), beyond the margin"."""
    mean, ci = settled(result)
    decimals, sign = decimals_for(mean, ci), -1 if mean < 0 else 1
    low, high = sorted(sign * end for end in ci)
    size = fixed(abs(mean), decimals)
    if result.dz is None:
        spread = f"the same in all {units(result.n, analysis)}"
    else:
        spread = f"95% CI {fixed(low, decimals)} to {fixed(high, decimals)}; {units(result.n, analysis)}"
    measures = {cell.measure for cell in comparison.cells}
    measure = measures.pop() if len(measures) == 1 else None
    sides = (comparison.left, comparison.right)
    simple = [list(side.weights.values()) == [1] and not side.constant and "(" not in side.label for side in sides]
    under = "under " if comparison.cells[0].condition else "of "
    opening = f"For {comparison.topic.model}, " if comparison.topic.label and comparison.topic.model else ""
    if measure and simple[0]:
        opening += f"{measure} {under}"
    elif measure:
        opening += f"in {measure}, "
    if measure in ("accuracy", "confidence") or not opening.startswith(str(measure)):
        opening = opening[:1].upper() + opening[1:]
    amount = f"{size} {'lower' if sign < 0 else 'higher'} than " if float(size.replace("−", "-")) else "the same as "
    return [
        opening,
        code(result.left.label),
        f" was {amount}{'under ' if measure and all(simple) and under == 'under ' else ''}",
        code(result.right.label),
        f" ({spread}){_against_margin(result)}.",
    ]


def verdict_paragraph(hypothesis: HypothesisResult, deciding: Comparison, analysis: Analysis) -> list[Inline]:
    opening: list[Inline] = [strong(f"{hypothesis.verdict.capitalize()}. ")]
    if hypothesis.verdict == "invalid":
        return [*opening, "The experiment does not allow a verdict, for or against."]
    result, count = hypothesis.comparisons[hypothesis.deciding], len(hypothesis.comparisons)
    if count > 1:
        lead = {
            "supported": f"{every(count)} comparisons hold; the weakest is ",
            "refuted": f"{every(count)} comparisons had to hold; the one that fails most clearly is ",
            "inconclusive": f"{every(count)} comparisons had to hold; the weakest is ",
        }
        opening += [lead[hypothesis.verdict], code(result.label), ". "]
    return [*opening, finding(result, deciding, analysis), *(f" {reason}" for reason in hypothesis.reasons)]


def frequentist(hypothesis: HypothesisResult, analysis: Analysis) -> str:
    def side(p: float, adjusted: float) -> str:
        below = "below" if adjusted < analysis.alpha else "not below"
        correction = f", corrected {p_value(adjusted, analysis.alpha)}" if corrected else ""
        return f"{stated('p', p_value(p, analysis.alpha))}{correction}, which is {below} α = {plain(analysis.alpha)}"

    corrected = hypothesis.family_size > 1 and analysis.correction != "none"
    equal = [comparison.dz is None for comparison in hypothesis.comparisons]
    test = "All differences are equal, so p is 2⁻ⁿ for the side that they lie on"
    if not all(equal):
        test = f"One-sided {TESTS[analysis.test].title}" + (
            " (p is 2⁻ⁿ where all differences are equal)" if any(equal) else ""
        )
    if _has_either_side(hypothesis):
        test += ", doubled where != allows either side"
    if not all(link.exact for comparison in hypothesis.comparisons for link in comparison.links):
        test += ", from random arrangements of signs"
    if corrected:
        test += f", with {CORRECTIONS[analysis.correction]} over {hypothesis.family_size} hypotheses"
    return (
        f"{test}. For the prediction, {side(hypothesis.p, hypothesis.p_adjusted)}. "
        f"For its negation, {side(hypothesis.p_negation, hypothesis.p_negation_adjusted)}."
    )


def bayesian(hypothesis: HypothesisResult, analysis: Analysis) -> str:
    parts = []
    several = sum(len(comparison.links) for comparison in hypothesis.comparisons) > 1
    subjects = ("the prediction", "its negation")
    if _has_either_side(hypothesis):
        subjects = ("the prediction’s deciding link", "its negation’s")
    elif several:
        subjects = ("the prediction’s weakest link", "the best link of its negation")
    for subject, value in zip(subjects, (hypothesis.posterior_probability, hypothesis.posterior_negation), strict=True):
        if value is not None:
            reach = "reaches" if value >= analysis.posterior else "falls short of"
            shown = probability(value, analysis.posterior).replace(">", "over").replace("<", "under")
            parts.append(f"of {subject} is {shown}, which {reach} {plain(analysis.posterior)}")
    if not parts:
        return "Equal differences have no spread to model, so there is no posterior and p decides alone."
    return f"The posterior probability {'; that '.join(parts)}."


def against_zero(result: ComparisonResult) -> Inline:
    zero = result.against_zero
    assert zero
    p = stated("p", p_value(zero.p, log10_p=zero.log10_p))
    if zero.t is None or result.dz is None or result.dz_ci is None:
        return f"All differences are equal; two-sided, {p}."
    both, less, greater = (power_of_ten(x or 0) for x in (zero.log10_bf10, zero.log10_bf_less, zero.log10_bf_greater))
    return [
        f"t({zero.df}) = {fixed(zero.t, 2)}, two-sided {p}; ",
        symbol("d", "z"),
        f" = {fixed(result.dz, 2)} [{fixed(result.dz_ci[0], 2)}, {fixed(result.dz_ci[1], 2)}]; ",
        symbol("BF", "10"),
        f" = {both} (one-sided: {less} for lower, {greater} for higher).",
    ]


def sensitivity(result: ComparisonResult, analysis: Analysis) -> str:
    parts = []
    if result.leave_one_out == {}:
        parts.append(f"Leaving out any one {analysis.unit} leaves the verdict as it is.")
    for verdict in dict.fromkeys((result.leave_one_out or {}).values()):
        points = [point for point, other in (result.leave_one_out or {}).items() if other == verdict]
        which = (
            f"{analysis.unit} {points[0]}"
            if len(points) == 1
            else f"any one of {PLURALS[analysis.unit]} {listing(points)}"
        )
        parts.append(f"Without {which}, the verdict would be {verdict}.")
    if curve := result.prior_curve:
        low, high = (probability(pick(curve.posterior_probability), analysis.posterior) for pick in (min, max))
        span = f"stays {low}" if low == high else f"runs from {low} to {high}"
        widths = f"{plain(curve.scales[0], 3)} to {plain(curve.scales[-1], 3)}"
        parts.append(f"For prior widths from {widths}, this comparison’s posterior probability {span}.")
    return " ".join(parts)


def robust(fit: RobustFit, analysis: Analysis) -> Inline:
    if fit.location is None or fit.diagnostics is None:
        return f"Not fitted: {fit.skipped}."
    if fit.diagnostics.problems:
        return strong(not_converged(fit.diagnostics))
    agreement = strong("This disagrees with the normal model: look for outliers. ") if fit.disagrees else ""
    text = f"A Student-t model puts the difference at {_posterior(fit.location, analysis)}. "
    return [text, agreement, _converged(fit.diagnostics)]


def hierarchical(fit: HierarchicalFit, analysis: Analysis) -> Inline:
    if fit.mean is None or fit.new_model is None or fit.diagnostics is None or fit.spread is None:
        return f"Not fitted: {fit.skipped}."
    if fit.diagnostics.problems:
        return strong(not_converged(fit.diagnostics))
    return [
        f"Taking these {len(fit.models)} models as a sample of many, the average model’s difference is "
        f"{_posterior(fit.mean, analysis)}. Models differ with a spread of {plain(fit.spread, 2)}, so a new one’s "
        f"would be {_posterior(fit.new_model, analysis)}. ",
        strong("The verdict holds for the listed models, but does not carry over to others. ") if fit.disagrees else "",
        _converged(fit.diagnostics),
    ]


def not_converged(diagnostics: Diagnostics) -> str:
    return f"The sampler did not converge: {'; '.join(diagnostics.problems)}. Its estimates are not shown."


def _has_either_side(hypothesis: HypothesisResult) -> bool:
    return any(comparison.relation == "!=" for comparison in hypothesis.comparisons)


def _converged(diagnostics: Diagnostics) -> str:
    return f"(R-hat {diagnostics.r_hat:.3f}, effective sample size {diagnostics.ess:,.0f}, no divergences.)"


def _posterior(posterior: Posterior, analysis: Analysis) -> str:
    decimals = decimals_for(posterior.median, posterior.interval)
    median, low, high = (fixed(value, decimals) for value in (posterior.median, *posterior.interval))
    chance = probability(posterior.probability, analysis.posterior)
    return f"{median} (95% credible interval {low} to {high}; probability of the prediction {chance})"


def _against_margin(result: ComparisonResult) -> str:
    assert result.estimate is not None
    margin = f"the margin of {plain(result.margin)}"
    if result.relation == "~":
        return f", {'within' if abs(result.estimate) < result.margin else 'not within'} {margin}"
    gain = {"<": -result.estimate, ">": result.estimate, "!=": abs(result.estimate)}[result.relation]
    if gain < 0 and result.dz is not None:
        return ", against the predicted direction"
    return f", {'beyond' if gain > result.margin else 'not beyond'} {margin}" if result.margin else ""


def clean(result: HypothesisResult, most: int = 1000) -> str:
    """Each model's accuracy without attack or corruption. Of more than `most`, the least and the greatest."""
    told = result.clean if len(result.clean) <= most else sorted(result.clean, key=lambda found: found.mean)
    words = [f"{found.label} {fixed(found.mean, 3)}" for found in told]
    return ", ".join(words) if len(told) <= most else f"from {words[0]} to {words[-1]}"


def qualifiers(result: CheckResult | ComparisonResult) -> list[str]:
    """What stands beside a comparison: its margin, and that it holds or fails by construction."""
    notes = [f"margin {plain(result.margin)}"] if result.margin else []
    return [*notes, "by construction"] if result.by_construction else notes
