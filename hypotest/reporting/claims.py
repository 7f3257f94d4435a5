"""State a comparison in words: what it predicted, and what was found.

The words come from the prediction's formula, and never from the author's prose. If the prose says "lower loss" while
the formula says `new > old`, the report therefore prints "loss of new is higher than that of old" right under it.

Most functions take an `Effect`, which restates a comparison as its first term minus its second, or as its only term if
the other side is a number. The `thresholds` of an effect are the values that the prediction requires it to lie above,
below or between. The `subject` of a term has the term's name, and says whether that is the name of a condition, a model
or a longer expression.

The sentences start in lower case, because they often start with a measure's name, whose spelling must not change.
"""

from hypotest.analysis.effects import Effect
from hypotest.analysis.interpretation import rests_on_upper_bound
from hypotest.analysis.results import HypothesisResult
from hypotest.reporting.blocks import strong
from hypotest.reporting.numbers import (
    format_amount,
    format_bounds,
    format_effect,
    format_estimate,
    format_term_mean,
    get_unit,
)
from hypotest.reporting.sentences import describe_sample
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.formatting import InlineText, code_span, format_list

_MEASURES_THAT_ARE_WORDS = ("accuracy", "confidence", "loss", "error", "score", "reward", "value")
"""The measures that are printed as ordinary words. Any other is printed in code font, like the plan's other names."""


def get_deciding_effect(hypothesis: HypothesisResult) -> Effect:
    """Return the effect of the comparison that refutes the hypothesis, or else of its weakest comparison."""
    return Effect(hypothesis.comparisons[hypothesis.deciding])


def describe_prediction(effect: Effect) -> InlineText:
    """Say what a comparison predicts: "accuracy under `fog` is lower than under `clean` by more than 5 points"."""
    first = _name_first_term(effect)
    low, high = (format_amount(value, effect) for value in (effect.thresholds[0], effect.thresholds[-1]))
    has_one_threshold = len(effect.thresholds) == 1
    ranges = {
        "<": f"is below {low}",
        ">": f"is above {high}",
        "~": f"is between {low} and {high}",
        "!=": f"is not {low}" if has_one_threshold else f"is below {low} or above {high}",
    }
    if not effect.second:
        return [first, f" {ranges[effect.relation]}"]
    second = _name_second_term(effect)
    if effect.relation in ("<", ">"):
        (threshold,) = effect.thresholds
        predicted, opposite = ("higher", "lower") if effect.relation == ">" else ("lower", "higher")
        required_gap = threshold if effect.relation == ">" else -threshold
        amount = format_amount(abs(threshold), effect)
        ending = ""
        if required_gap > 0:
            ending = f" by more than {amount}"
        elif required_gap < 0:  # A claim of non-inferiority, such as `new > old - 0.01`.
            ending = f", or {opposite} by less than {amount}"
        return [first, f" is {predicted} than ", second, ending]
    that = "that " if effect.first.subject.kind == effect.second.subject.kind == "condition" else ""
    is_centred_on_zero = effect.thresholds[0] == -effect.thresholds[-1]
    if not is_centred_on_zero:
        return [first, f" minus {that}", second, f" {ranges[effect.relation]}"]
    if effect.relation == "~":
        return [first, f" is within {high} of {that}", second]
    return [first, f" differs from {that}", second, "" if has_one_threshold else f" by more than {high}"]


def _describe_finding(effect: Effect) -> InlineText:
    """Say what was measured: "accuracy under `fog` (31.8%) was 61.8 points lower than under `clean` (93.6%)"."""
    first = _name_first_term(effect)
    if not effect.second:
        return [first, f" was {format_estimate(effect)}"]
    magnitude = format_estimate(effect).lstrip("+−")
    is_zero_as_printed = not magnitude.removesuffix(get_unit(effect, is_value_of_measure=False)).strip("0.")
    if is_zero_as_printed:
        comparison = "about the same as" if effect.estimate else "the same as"
    else:
        comparison = f"{magnitude} {'higher' if effect.estimate > 0 else 'lower'} than"
    first_mean, second_mean = (format_term_mean(term, effect) for term in effect.terms)
    return [first, f" ({first_mean}) was {comparison} ", _name_second_term(effect), f" ({second_mean})"]


def describe_finding_with_sample(effect: Effect, analysis: AnalysisOptions) -> InlineText:
    """Say what was measured and what was counted, as in "... (93.6%), over 10 seeds and 597 examples"."""
    if not effect.is_measured:
        return "not measured"
    return [_describe_finding(effect), f", over {describe_sample(effect.result, analysis)}"]


def _name_first_term(effect: Effect) -> InlineText:
    """Name the first term with its measure, and with its model if the hypothesis is about several."""
    measures, model_name, term = effect.what_is_compared.measures, effect.what_is_compared.model, effect.first.subject
    model: InlineText = ["for ", code_span(model_name), ", "] if model_name else ""
    # With several measures, each term already names its own, as in `ece(clean)`.
    if len(measures) > 1 or term.name == measures[0]:
        return [model, code_span(term.name)]
    (measure,) = measures
    name = measure if measure in _MEASURES_THAT_ARE_WORDS else code_span(measure)
    openings: dict[str, InlineText] = {"condition": [name, " under "], "model": [name, " of "]}
    return [model, openings.get(term.kind, ["in ", name, ", "]), code_span(term.name)]


def _name_second_term(effect: Effect) -> InlineText:
    """Name the second term so that it can follow "higher than"."""
    assert effect.second
    first, second = effect.first.subject, effect.second.subject
    has_named_measure = len(effect.what_is_compared.measures) == 1 and first.kind != "expression"
    opening = ""
    if has_named_measure and second.kind == "model":
        opening = "that of "
    elif has_named_measure and second.kind == "condition":
        opening = "under " if first.kind == "condition" else "that under "
    return [opening, code_span(second.name)]


def name_effect(effect: Effect) -> str:
    """Return the formula of the number that is reported, such as `new − old`."""
    if not effect.second:
        return effect.first.subject.name
    names = [term.subject.name for term in effect.terms]
    return " − ".join(f"({name})" if " " in name else name for name in names)


def label_axis(effect: Effect, *, is_value_of_measure: bool) -> str:
    """Return the label for an axis of the measure's values (`is_value_of_measure`), or of their differences."""
    measures = format_list(effect.what_is_compared.measures, 3)
    unit = get_unit(effect, is_value_of_measure=is_value_of_measure).strip()
    return (measures if is_value_of_measure else f"difference in {measures}") + (f" ({unit})" if unit else "")


def format_term_means(effect: Effect) -> str:
    """Format the means of both terms, as in `31.8% vs 93.6%`. The result is empty unless there are two."""
    if not (effect.second and effect.is_measured):
        return ""
    # A term that is itself a difference has the unit "points". The estimate is printed nearby and already shows it.
    return " vs ".join(format_term_mean(term, effect).removesuffix(" points") for term in effect.terms)


def format_highlighted_effect(hypothesis: HypothesisResult, effect: Effect) -> InlineText:
    """Format an effect with its bounds. If it decides the hypothesis, the bound that the verdict rests on is bold."""
    is_deciding = hypothesis.verdict != "invalid" and effect.result is hypothesis.comparisons[hypothesis.deciding]
    bounds = format_bounds(effect) if is_deciding else None
    if not bounds:
        return format_effect(effect)
    low, high = bounds
    # The verdict refers to the comparison's left side minus its right. An effect that subtracts them the other way
    # round has its upper and lower bounds exchanged.
    is_upper_bound_decisive = rests_on_upper_bound(hypothesis) != effect.sides_are_exchanged
    if is_upper_bound_decisive:
        return [f"{format_estimate(effect)} [", low, ", ", strong(high), "]"]
    return [f"{format_estimate(effect)} [", strong(low), ", ", high, "]"]


def describe_why_deciding(hypothesis: HypothesisResult) -> str:
    """Say why one comparison stands for several, as in "the weakest of 4 comparisons". With one, return ""."""
    count = len(hypothesis.comparisons)
    phrases = {"refuted": "the clearest failure among", "invalid": "the first of"}
    return f"{phrases.get(hypothesis.verdict, 'the weakest of')} {count:,} comparisons" if count > 1 else ""
