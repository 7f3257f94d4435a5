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
from hypotest.reporting.numbers import (
    all_equal,
    decimals_for,
    decimals_of,
    fixed,
    interval_name,
    p_value,
    power_of_ten,
    probability,
    settled,
    stated,
)
from hypotest.reporting.rule import CORRECTIONS, name_of_test
from hypotest.spec.analysis import VERDICTS, Analysis
from hypotest.spec.wording import Inline, code, counted, listing, plain
from hypotest.stats.sampling import Diagnostics

PLURALS = {"seed": "seeds", "example": "examples", "class": "classes", "fold": "folds", "run": "runs"}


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


def point(analysis: Analysis) -> str:
    """What each dot of a figure stands for."""
    return "class" if analysis.unit != "seed" else "fold" if analysis.folds else "seed" if analysis.paired else "run"


def units(result: ComparisonResult, analysis: Analysis) -> str:
    """`10 seeds and 360 examples`."""
    told = (
        counted(result.n, point(analysis))
        if analysis.unit == "seed"
        else counted(result.n, analysis.unit, PLURALS[analysis.unit])
    )
    if result.runs:
        told = f"{' and '.join(f'{n:,}' for n in result.runs)} runs"
    if not (parts := result.uncertainty):
        return told
    return ("" if parts.seeds is None else f"{told}, ") + counted(parts.n_examples, "example")


def finding(result: ComparisonResult, comparison: Comparison, analysis: Analysis) -> Inline:
    """What was measured: "Accuracy under same was 0.618 lower than under wrong (bounds ...), beyond the margin"."""
    mean, bounds = settled(result)
    decimals, sign = decimals_of(result), -1 if mean < 0 else 1
    low, high = sorted(sign * end for end in bounds)
    size = fixed(abs(mean), decimals)
    spread = f"the same in all {units(result, analysis)}" if all_equal(result) else units(result, analysis)
    if low != high:
        spread = f"{interval_name([result])} {fixed(low, decimals)} to {fixed(high, decimals)}; {spread}"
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


def stop(hypothesis: HypothesisResult, budget: int) -> str:
    """Where a hypothesis stands in its looks, unless it went through all of them."""
    seeds = hypothesis.looks[-1].n if hypothesis.looks else budget
    if hypothesis.next_look:
        return f"Undecided at {seeds:,} of {budget:,} seeds; its look at {hypothesis.next_look:,} is still to come."
    if seeds < budget and hypothesis.verdict != "invalid" and any(c.n > 1 for c in hypothesis.comparisons):
        return f"Stopped at {seeds:,} of {budget:,} seeds. An estimate at an early stop tends to be too large."
    return ""


def uncertainty(result: ComparisonResult) -> str:
    """How much is the seeds' and how much the examples', and so which would help."""
    parts = result.uncertainty
    assert parts
    examples = f"{counted(parts.n_examples, 'example')} (in {counted(parts.n_blocks, 'block')})"
    if parts.seeds is None:
        return f"The standard error is {plain(parts.examples, 2)}, all from the {examples}. No other seed was seen."
    if parts.seeds_share is None:
        return f"The difference varies neither over the seeds nor over the {examples}."
    share = round(100 * parts.seeds_share)
    advice = "More of either would help."
    if not 25 <= share <= 75:
        more, less = ("seeds", "examples") if share > 75 else ("examples", "seeds")
        advice = f"More {more} would help; more {less} hardly would."
    return (
        f"The seeds give {share}% of the variance and the {examples} {100 - share}%, with standard errors of "
        f"{plain(parts.seeds, 2)} and {plain(parts.examples, 2)}. {advice}"
    )


def frequentist(hypothesis: HypothesisResult, analysis: Analysis) -> str:
    def side(p: float, p_skew: float | None, adjusted: float) -> str:
        below = "below" if adjusted < analysis.alpha else "not below"
        skew = f", with skew {p_value(p_skew, analysis.alpha)}" if analysis.skew and p_skew is not None else ""
        correction = f", corrected {p_value(adjusted, analysis.alpha)}" if corrected else ""
        return (
            f"{stated('p', p_value(p, analysis.alpha))}{skew}{correction}, which is {below} α = {plain(analysis.alpha)}"
        )

    corrected = hypothesis.family_size > 1 and analysis.correction != "none"
    equal = list(map(all_equal, hypothesis.comparisons))
    test = "All differences are equal, so p is 2⁻ⁿ for the side that they lie on"
    if not all(equal):
        test = f"One-sided {name_of_test(analysis)}" + (
            " (p is 2⁻ⁿ where all differences are equal)" if any(equal) else ""
        )
    if any(c.uncertainty and c.uncertainty.seeds is not None for c in hypothesis.comparisons):
        test += ", over seeds and examples"
    if hypothesis.looks:
        test += ", sequential"
    if _has_either_side(hypothesis):
        test += ", doubled where != allows either side"
    if not all(link.exact for comparison in hypothesis.comparisons for link in comparison.links):
        test += ", from random arrangements of signs"
    if corrected:
        test += f", with {CORRECTIONS[analysis.correction]} over {hypothesis.family_size} hypotheses"
    support = side(hypothesis.p, hypothesis.p_skew, hypothesis.p_skew_adjusted or hypothesis.p_adjusted)
    adjusted = hypothesis.p_negation_skew_adjusted or hypothesis.p_negation_adjusted
    negation = side(hypothesis.p_negation, hypothesis.p_negation_skew, adjusted)
    return f"{test}. For the prediction, {support}. For its negation, {negation}."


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
    p, over = stated("p", p_value(zero.p, log10_p=zero.log10_p)), ""
    if result.uncertainty:
        over = "Over the blocks: " if result.uncertainty.seeds is None else "Over the seeds alone: "
    if zero.t is None or result.dz is None or result.dz_ci is None:
        return f"{over}All differences are equal; two-sided, {p}."
    both, less, greater = (power_of_ten(x or 0) for x in (zero.log10_bf10, zero.log10_bf_less, zero.log10_bf_greater))
    return [
        f"{over}t({plain(zero.df, 3) if zero.df % 1 else zero.df}) = {fixed(zero.t, 2)}, two-sided {p}; ",
        symbol("d", "z"),
        f" = {fixed(result.dz, 2)} [{fixed(result.dz_ci[0], 2)}, {fixed(result.dz_ci[1], 2)}]; ",
        symbol("BF", "10"),
        f" = {both} (one-sided: {less} for lower, {greater} for higher).",
    ]


def sensitivity(result: ComparisonResult, analysis: Analysis) -> str:
    parts = []
    if result.leave_one_out == {}:
        parts.append(f"Leaving out any one {point(analysis)} leaves the verdict as it is.")
    for verdict in dict.fromkeys((result.leave_one_out or {}).values()):
        points = [left for left, other in (result.leave_one_out or {}).items() if other == verdict]
        which = (
            f"{point(analysis)} {points[0]}"
            if len(points) == 1
            else f"any one of {PLURALS[point(analysis)]} {listing(points)}"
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
    if gain < 0 and not all_equal(result):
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
