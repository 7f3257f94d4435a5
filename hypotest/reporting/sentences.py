"""Findings in plain sentences that a reviewer can quote."""

from collections import Counter
from collections.abc import Iterator

from hypotest.analysis.results import (
    CheckResult,
    ComparisonResult,
    HypothesisResult,
    Verdicts,
)
from hypotest.plan.design import Comparison
from hypotest.registration.status import Registered
from hypotest.reporting.blocks import strong
from hypotest.reporting.numbers import (
    all_equal,
    decimals_of,
    estimate,
    fixed,
    interval_name,
    p_value,
    probability,
    settled,
    stated,
)
from hypotest.spec.analysis import VERDICTS, Analysis
from hypotest.spec.wording import Inline, code, counted, listing, plain

PLURALS = {"seed": "seeds", "example": "examples", "class": "classes", "fold": "folds", "run": "runs"}


def tally(verdicts: Verdicts) -> str:
    """`4 hypotheses: 3 supported, 1 refuted.`"""
    counts = Counter(hypothesis.verdict for hypothesis in verdicts.hypotheses)
    parts = [f"{counts[v]} {v}" for v in VERDICTS if v in counts]
    return f"{counted(len(verdicts.hypotheses), 'hypothesis', 'hypotheses')}: {', '.join(parts)}."


def registered(first: Registered, analysis: Analysis) -> str:
    """`registered verdict: refuted, n = 10, p = 0.003`"""
    p = "" if first.p_value is None else f", {stated('p', p_value(first.p_value, analysis.alpha))}"
    return f"registered verdict: {first.verdict}, n = {first.n:,}{p}"


def registered_tally(verdicts: Verdicts) -> str:
    """` As registered, before later changes: 1 refuted.`, if any hypothesis has been withdrawn since its verdict."""
    counts = Counter(claim.registered.verdict for claim in verdicts.withdrawn if claim.registered)
    parts = [f"{counts[verdict]} {verdict}" for verdict in VERDICTS if verdict in counts]
    return f" As registered, before later changes: {', '.join(parts)}." if parts else ""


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


def evidence(hypothesis: HypothesisResult, analysis: Analysis) -> str:
    """Both analyses of the prediction, or of its negation where that decided."""
    is_refuted = hypothesis.verdict == "refuted"
    p, p_skew = (hypothesis.p_negation, hypothesis.p_negation_skew) if is_refuted else (hypothesis.p, hypothesis.p_skew)
    told = f"{'For the negation, ' if is_refuted else ''}{stated('p', p_value(p, analysis.alpha))}"
    if analysis.skew and p_skew is not None:
        told += f", with skew {p_value(p_skew, analysis.alpha)}"
    if hypothesis.family_size > 1 and analysis.correction != "none":
        told += f", corrected over {hypothesis.family_size} hypotheses {p_value(hypothesis.deciding_p, analysis.alpha)}"
    told += (
        f", which is {'below' if hypothesis.deciding_p < analysis.alpha else 'not below'} α = {plain(analysis.alpha)}"
    )
    if remarks := list(p_remarks(hypothesis)):
        told += f" ({'; '.join(remarks)})"
    if (posterior := deciding_posterior(hypothesis)) is None:
        return f"{told}. Equal differences have no posterior, so p decides alone."
    shown = probability(posterior, analysis.posterior).replace(">", "over").replace("<", "under")
    reach = "reaches" if posterior >= analysis.posterior else "falls short of"
    return f"{told}. The posterior probability is {shown}, which {reach} {plain(analysis.posterior)}."


def p_remarks(hypothesis: HypothesisResult) -> Iterator[str]:
    """Where p is not simply that of the plan's test."""
    if hypothesis.looks:
        yield "sequential"
    if any(c.links and all_equal(c) for c in hypothesis.comparisons):
        yield "p is 2⁻ⁿ where all differences are equal"
    if any(comparison.relation == "!=" for comparison in hypothesis.comparisons):
        yield "doubled where != allows either side"
    if not all(link.exact for comparison in hypothesis.comparisons for link in comparison.links):
        yield "from random arrangements of signs"


def deciding_posterior(hypothesis: HypothesisResult) -> float | None:
    return hypothesis.posterior_negation if hypothesis.verdict == "refuted" else hypothesis.posterior_probability


def needed(result: ComparisonResult) -> str:
    """Where the bounds must lie for the comparison to hold."""
    margin = f"±{plain(result.margin)}" if result.margin else "0"
    one_sided = {"<": f"< {plain(-result.margin)}", ">": f"> {plain(result.margin)}"}
    return (one_sided | {"~": f"within {margin}", "!=": f"beyond {margin}"})[result.relation]


def marked_estimate(hypothesis: HypothesisResult, result: ComparisonResult) -> Inline:
    """A comparison's estimate, with the bound in bold that decided the hypothesis, or that would have to."""
    mean, bracket, rest = estimate(result).partition(" [")
    if not bracket or hypothesis.verdict == "invalid" or result is not hypothesis.comparisons[hypothesis.deciding]:
        return estimate(result)
    is_positive = settled(result)[0] > 0
    upper_supports = {"<": True, ">": False, "~": is_positive, "!=": not is_positive}[result.relation]
    low, high = rest.removesuffix("]").split(", ")
    ends = (low, strong(high)) if upper_supports != (hypothesis.verdict == "refuted") else (strong(low), high)
    return [f"{mean} [", ends[0], ", ", ends[1], "]"]


def levels(result: ComparisonResult) -> str:
    """`0.32 against 0.94`: the means of both sides."""
    if result.left.mean is None or result.right.mean is None:
        return ""
    decimals = decimals_of(result)
    return " against ".join(
        plain(s.mean or 0) if s.constant else fixed(s.mean or 0, decimals or (3 if abs(s.mean or 0) < 100 else 0))
        for s in (result.left, result.right)
    )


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
