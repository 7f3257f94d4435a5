"""Describe results in sentences that a reviewer can quote."""

from collections import Counter
from collections.abc import Iterator

from hypotest.analysis.interpretation import (
    check_thresholds,
    get_deciding_posterior,
    get_mean_and_bounds,
    has_equal_differences,
    locate_estimate,
    rests_on_upper_bound,
)
from hypotest.analysis.results import (
    CheckResult,
    ComparisonResult,
    HypothesisResult,
    Verdicts,
)
from hypotest.plan.design import Comparison
from hypotest.registration.status import RegisteredVerdict
from hypotest.reporting.blocks import strong
from hypotest.reporting.numbers import (
    choose_comparison_decimals,
    format_equation,
    format_estimate,
    format_fixed,
    format_p_value,
    format_probability,
    get_interval_label,
)
from hypotest.spec.analysis import VERDICTS, AnalysisOptions
from hypotest.spec.formatting import InlineText, code_span, format_count, format_list, format_number

UNIT_PLURALS = {"seed": "seeds", "example": "examples", "class": "classes", "fold": "folds", "run": "runs"}


def summarize_verdicts(verdicts: Verdicts) -> str:
    """Count the verdicts, as in `4 hypotheses: 3 supported, 1 refuted.`."""
    counts = Counter(hypothesis.verdict for hypothesis in verdicts.hypotheses)
    parts = [f"{counts[verdict]} {verdict}" for verdict in VERDICTS if verdict in counts]
    return f"{format_count(len(verdicts.hypotheses), 'hypothesis', 'hypotheses')}: {', '.join(parts)}."


def describe_registered_verdict(original: RegisteredVerdict, analysis: AnalysisOptions) -> str:
    """Describe the verdict of a hypothesis before it was changed: `registered verdict: refuted, n = 10, p = 0.003`."""
    p = (
        ""
        if original.p_value is None
        else f", {format_equation('p', format_p_value(original.p_value, analysis.alpha))}"
    )
    return f"registered verdict: {original.verdict}, n = {original.n:,}{p}"


def summarize_registered_verdicts(verdicts: Verdicts) -> str:
    """Count the original verdicts of hypotheses that were withdrawn after being judged.

    The result is empty if there are none, and otherwise a sentence with a leading space, such as ` As registered,
    before later changes: 1 refuted.`.
    """
    counts = Counter(withdrawn.registered.verdict for withdrawn in verdicts.withdrawn if withdrawn.registered)
    parts = [f"{counts[verdict]} {verdict}" for verdict in VERDICTS if verdict in counts]
    return f" As registered, before later changes: {', '.join(parts)}." if parts else ""


def summarize_controls(verdicts: Verdicts) -> str:
    """Say that all controls passed, or list the failed controls with the models that they failed for."""
    count = len(verdicts.controls)
    failed = []
    for control in verdicts.controls:
        if not control.passed:
            models = dict.fromkeys(model for check in control.checks if not check.passed for model in check.models)
            failed.append(f"{control.name} (for {format_list(models, 3)})")
    if failed:
        return f"{len(failed)} of {format_count(count, 'control')} failed: {format_list(failed)}."
    return {0: "The plan has no controls.", 1: "Its control passed."}.get(
        count, f"{format_both_or_all(count)} controls passed."
    )


def format_both_or_all(count: int) -> str:
    """Return "Both" for a count of 2, and otherwise "All N"."""
    return "Both" if count == 2 else f"All {count}"


def get_unit_name(analysis: AnalysisOptions) -> str:
    """Return the noun for what one dot in a figure represents."""
    if analysis.unit != "seed":  # Examples are too many to draw, so they are shown by class.
        return "class"
    if analysis.folds:
        return "fold"
    return "seed" if analysis.paired else "run"


def describe_sample(result: ComparisonResult, analysis: AnalysisOptions) -> str:
    """Describe the sample of a comparison, as in `10 seeds, 360 examples`."""
    if result.runs:  # The numbers of runs that are compared without pairing.
        sample = f"{' and '.join(f'{n:,}' for n in result.runs)} runs"
    elif analysis.unit == "seed":
        sample = format_count(result.n, get_unit_name(analysis))
    else:
        sample = format_count(result.n, analysis.unit, UNIT_PLURALS[analysis.unit])
    if not result.uncertainty:
        return sample
    examples = format_count(result.uncertainty.n_examples, "example")
    return examples if result.uncertainty.seeds is None else f"{sample}, " + examples


def describe_finding(result: ComparisonResult, comparison: Comparison, analysis: AnalysisOptions) -> InlineText:
    """Describe the measured difference of a comparison in one sentence.

    For example: "Accuracy under same was 0.618 lower than under wrong (bounds ...), beyond the margin of 0.1."
    """
    mean, bounds = get_mean_and_bounds(result)
    decimals = choose_comparison_decimals(result)
    sign = -1 if mean < 0 else 1
    low, high = sorted(sign * end for end in bounds)
    magnitude = format_fixed(abs(mean), decimals)
    details = (
        f"the same in all {describe_sample(result, analysis)}"
        if has_equal_differences(result)
        else describe_sample(result, analysis)
    )
    if low != high:
        details = (
            f"{get_interval_label([result])} {format_fixed(low, decimals)} to {format_fixed(high, decimals)}; {details}"
        )
    measures = {cell.measure for cell in comparison.cells}
    measure = measures.pop() if len(measures) == 1 else None
    sides = (comparison.left, comparison.right)
    # A plain name is a single cell without a factor, a constant, or a measure of its own as in `ece(intact)`.
    left_is_plain_name, right_is_plain_name = (
        list(side.weights.values()) == [1] and not side.constant and "(" not in side.label for side in sides
    )
    preposition = "under " if comparison.cells[0].condition else "of "
    opening = f"For {comparison.scope.model}, " if comparison.scope.label and comparison.scope.model else ""
    if measure and left_is_plain_name:
        opening += f"{measure} {preposition}"
    elif measure:
        opening += f"in {measure}, "
    # Capitalise the sentence, unless it starts with a measure whose name is an identifier and not a plain word.
    if measure in ("accuracy", "confidence") or not opening.startswith(str(measure)):
        opening = opening[:1].upper() + opening[1:]
    compares_conditions = bool(measure) and left_is_plain_name and right_is_plain_name and preposition == "under "
    amount = (
        f"{magnitude} {'lower' if sign < 0 else 'higher'} than "
        if float(magnitude.replace("−", "-"))
        else "the same as "
    )
    return [
        opening,
        code_span(result.left.label),
        f" was {amount}{'under ' if compares_conditions else ''}",
        code_span(result.right.label),
        f" ({details}){_margin_clause(result)}.",
    ]


def describe_verdict(hypothesis: HypothesisResult, deciding: Comparison, analysis: AnalysisOptions) -> list[InlineText]:
    """Return the opening paragraph of a hypothesis's section: its verdict and the finding that decided it."""
    opening: list[InlineText] = [strong(f"{hypothesis.verdict.capitalize()}. ")]
    if hypothesis.verdict == "invalid":
        return [*opening, "The experiment does not allow a verdict, for or against."]
    result = hypothesis.comparisons[hypothesis.deciding]
    count = len(hypothesis.comparisons)
    if count > 1:
        lead = {
            "supported": f"{format_both_or_all(count)} comparisons hold; the weakest is ",
            "refuted": f"{format_both_or_all(count)} comparisons had to hold; the one that fails most clearly is ",
            "inconclusive": f"{format_both_or_all(count)} comparisons had to hold; the weakest is ",
        }
        opening += [lead[hypothesis.verdict], code_span(result.label), ". "]
    return [*opening, describe_finding(result, deciding, analysis), *(f" {reason}" for reason in hypothesis.reasons)]


def describe_stopping(hypothesis: HypothesisResult, max_seeds: int) -> str:
    """Say that a hypothesis stopped early or still awaits a look. Return an empty string if neither is the case."""
    seeds = hypothesis.looks[-1].n if hypothesis.looks else max_seeds
    if hypothesis.next_look:
        return f"Undecided at {seeds:,} of {max_seeds:,} seeds; its look at {hypothesis.next_look:,} is still to come."
    if (
        seeds < max_seeds
        and hypothesis.verdict != "invalid"
        and any(comparison.n > 1 for comparison in hypothesis.comparisons)
    ):
        return f"Stopped at {seeds:,} of {max_seeds:,} seeds. An estimate at an early stop tends to be too large."
    return ""


def describe_uncertainty(result: ComparisonResult) -> str:
    """Say how much of the variance comes from seeds and how much from examples, and which to add more of."""
    components = result.uncertainty
    assert components
    examples = f"{format_count(components.n_examples, 'example')} (in {format_count(components.n_blocks, 'block')})"
    # `seeds` and `examples` are the standard errors from each. With one run, `seeds` is None.
    if components.seeds is None:
        return (
            f"The standard error is {format_number(components.examples, 2)}, all from the {examples}. "
            "No other seed was seen."
        )
    if components.seeds_share is None:
        return f"The difference varies neither over the seeds nor over the {examples}."
    share = round(100 * components.seeds_share)
    advice = "More of either would help."
    if not 25 <= share <= 75:
        more, less = ("seeds", "examples") if share > 75 else ("examples", "seeds")
        advice = f"More {more} would help; more {less} hardly would."
    return (
        f"The seeds give {share}% of the variance and the {examples} {100 - share}%, with standard errors of "
        f"{format_number(components.seeds, 2)} and {format_number(components.examples, 2)}. {advice}"
    )


def describe_test_results(hypothesis: HypothesisResult, analysis: AnalysisOptions) -> str:
    """Report the p-value and posterior probability of the prediction, or of its negation if it was refuted."""
    is_refuted = hypothesis.verdict == "refuted"
    p, p_skew = (hypothesis.p_negation, hypothesis.p_negation_skew) if is_refuted else (hypothesis.p, hypothesis.p_skew)
    text = f"{'For the negation, ' if is_refuted else ''}{format_equation('p', format_p_value(p, analysis.alpha))}"
    if analysis.skew and p_skew is not None:
        text += f", with skew {format_p_value(p_skew, analysis.alpha)}"
    if hypothesis.family_size > 1 and analysis.correction != "none":
        text += (
            f", corrected over {hypothesis.family_size} hypotheses "
            f"{format_p_value(hypothesis.deciding_p, analysis.alpha)}"
        )
    checks = check_thresholds(hypothesis, analysis)
    text += f", which is {'below' if checks.p_is_below_alpha else 'not below'} α = {format_number(analysis.alpha)}"
    if remarks := list(list_p_value_remarks(hypothesis)):
        text += f" ({'; '.join(remarks)})"
    posterior = get_deciding_posterior(hypothesis)
    if posterior is None:
        return f"{text}. Equal differences have no posterior, so p decides alone."
    posterior_text = format_probability(posterior, analysis.posterior).replace(">", "over").replace("<", "under")
    verb = "reaches" if checks.posterior_reaches_threshold else "falls short of"
    return f"{text}. The posterior probability is {posterior_text}, which {verb} {format_number(analysis.posterior)}."


def list_p_value_remarks(hypothesis: HypothesisResult) -> Iterator[str]:
    """Yield a remark for each way in which the p-value differs from a plain result of the plan's test."""
    if hypothesis.looks:
        yield "sequential"
    # `links` are a comparison's one-sided tests.
    if any(comparison.links and has_equal_differences(comparison) for comparison in hypothesis.comparisons):
        yield "p is 2⁻ⁿ where all differences are equal"
    if any(comparison.relation == "!=" for comparison in hypothesis.comparisons):
        yield "doubled where != allows either side"
    if not all(test.exact for comparison in hypothesis.comparisons for test in comparison.links):
        yield "from random arrangements of signs"


def describe_required_range(result: ComparisonResult) -> str:
    """Say where the bounds must lie for the comparison to hold, as in `> 0.1` or `within ±0.1`."""
    margin = f"±{format_number(result.margin)}" if result.margin else "0"
    one_sided = {"<": f"< {format_number(-result.margin)}", ">": f"> {format_number(result.margin)}"}
    return (one_sided | {"~": f"within {margin}", "!=": f"beyond {margin}"})[result.relation]


def format_highlighted_estimate(hypothesis: HypothesisResult, result: ComparisonResult) -> InlineText:
    """Format a comparison's estimate, with the bound that matters for the verdict in bold.

    Only the hypothesis's deciding comparison gets a bold bound, and only if the verdict is not invalid.
    """
    mean, bracket, rest = format_estimate(result).partition(" [")
    if not bracket or hypothesis.verdict == "invalid" or result is not hypothesis.comparisons[hypothesis.deciding]:
        return format_estimate(result)
    low, high = rest.removesuffix("]").split(", ")
    if rests_on_upper_bound(hypothesis):
        return [f"{mean} [", low, ", ", strong(high), "]"]
    return [f"{mean} [", strong(low), ", ", high, "]"]


def format_side_means(result: ComparisonResult) -> str:
    """Format the means of both sides, as in `0.32 against 0.94`. Return an empty string if either is missing."""
    if result.left.mean is None or result.right.mean is None:
        return ""
    decimals = choose_comparison_decimals(result)
    texts = []
    for side in (result.left, result.right):
        mean = side.mean or 0
        default_decimals = 3 if abs(mean) < 100 else 0
        texts.append(format_number(mean) if side.constant else format_fixed(mean, decimals or default_decimals))
    return " against ".join(texts)


def _margin_clause(result: ComparisonResult) -> str:
    """Return the closing clause of a finding, which compares the estimate with the margin."""
    position = locate_estimate(result)
    if position == "opposite":
        return ", against the predicted direction"
    if result.margin or result.relation == "~":
        return f", {position} the margin of {format_number(result.margin)}"
    return ""


def format_clean_accuracy(result: HypothesisResult, max_listed: int = 1000) -> str:
    """List each model's accuracy without attack or corruption. Beyond `max_listed` models, give only the range."""
    accuracies = (
        result.clean if len(result.clean) <= max_listed else sorted(result.clean, key=lambda accuracy: accuracy.mean)
    )
    texts = [f"{accuracy.label} {format_fixed(accuracy.mean, 3)}" for accuracy in accuracies]
    return ", ".join(texts) if len(accuracies) <= max_listed else f"from {texts[0]} to {texts[-1]}"


def list_qualifiers(result: CheckResult | ComparisonResult) -> list[str]:
    """Return the remarks to print next to a comparison: its margin, and whether it is decided by construction."""
    qualifiers = [f"margin {format_number(result.margin)}"] if result.margin else []
    return [*qualifiers, "by construction"] if result.by_construction else qualifiers
