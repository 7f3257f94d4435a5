"""State a comparison in words: what it predicted, and what was found.

The words come from the prediction's formula, and never from the author's prose. If the prose says "lower loss" while
the formula says `new > old`, the report therefore prints "loss of new is higher than that of old" right under it.

Most functions take an `Effect`, which restates a comparison as its first term minus its second, or as its only term if
the other side is a number. The `thresholds` of an effect are the values that the prediction requires it to lie above,
below or between. The `subject` of a term has the term's name, and says whether that is the name of a condition, a model
or a longer expression. If the term is an average over tasks, such as `iqm(ours)`, the subject's `statistic` is "iqm"
and its `methods` are `("ours",)`.

The sentences start in lower case, because they often start with a measure's name, whose spelling must not change.
"""

from hypotest.analysis.effects import Effect
from hypotest.analysis.interpretation import rests_on_upper_bound
from hypotest.analysis.results import HypothesisResult, SideSubject
from hypotest.reporting.blocks import multiline, strong
from hypotest.reporting.numbers import (
    format_amount,
    format_bounds,
    format_effect,
    format_estimate,
    format_ratio,
    format_term_mean,
    get_unit,
)
from hypotest.reporting.sentences import describe_sample, name_sign_test_units
from hypotest.spec.analysis import AnalysisOptions, TaskScaleName
from hypotest.spec.formatting import InlineText, code_span, format_count, format_list, format_number

_MEASURES_THAT_ARE_WORDS = ("accuracy", "confidence", "loss", "error", "score", "reward", "value")
"""The measures that are printed as ordinary words. Any other is printed in code font, like the plan's other names."""
_STATISTIC_NAMES = {"mean": "mean", "iqm": "interquartile mean"}
_SCALE_PREFIXES: dict[TaskScaleName | None, str] = {"log": "log ", "normalised": "normalised "}


def get_deciding_effect(hypothesis: HypothesisResult) -> Effect:
    """Return the effect of the comparison that refutes the hypothesis, or else of its weakest comparison."""
    return Effect(hypothesis.deciding_comparison)


def describe_prediction(effect: Effect, analysis: AnalysisOptions) -> InlineText:
    """Say what a comparison predicts: "accuracy under `fog` is lower than under `clean` by more than 5 points"."""
    return [_describe_scope(effect, analysis), _describe_relation(effect)]


def _describe_scope(effect: Effect, analysis: AnalysisOptions) -> str:
    """Return the opening words that say where a prediction should hold, such as "on new tasks like these, "."""
    benchmark = effect.result.benchmark
    if analysis.test == "sign":
        units = "new tasks like these" if benchmark else name_sign_test_units(effect.result, analysis)
        if effect.relation in ("<", ">"):
            return f"{'on' if benchmark else 'in'} most {units}, "
        # Each threshold is tested on its own, which locates the median but not most of the differences.
        return f"judged by the median over {units}, "
    if not benchmark:
        return ""
    is_about_new_tasks = benchmark.rule == "sampled"
    if is_about_new_tasks:
        return "on new tasks like these, "
    return "on this task alone, " if benchmark.n_tasks == 1 else f"on these {benchmark.n_tasks:,} tasks alone, "


def _describe_relation(effect: Effect) -> InlineText:
    first = _name_first_term(effect)
    low, high = (format_amount(value, effect) for value in (effect.thresholds[0], effect.thresholds[-1]))
    has_one_threshold = len(effect.thresholds) == 1
    range_phrases = {
        "<": f"is below {low}",
        ">": f"is above {high}",
        "~": f"is between {low} and {high}",
        "!=": f"is not {low}" if has_one_threshold else f"is below {low} or above {high}",
    }
    if not effect.second:
        return [first, f" {range_phrases[effect.relation]}"]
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
    # Between two conditions, the sentence needs a pronoun: "accuracy under `fog` differs from that under `clean`".
    pronoun = "that " if effect.first.subject.kind == effect.second.subject.kind == "condition" else ""
    is_centred_on_zero = effect.thresholds[0] == -effect.thresholds[-1]
    if not is_centred_on_zero:
        return [first, f" minus {pronoun}", second, f" {range_phrases[effect.relation]}"]
    if effect.relation == "~":
        return [first, f" is within {high} of {pronoun}", second]
    return [first, f" differs from {pronoun}", second, "" if has_one_threshold else f" by more than {high}"]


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
    ratio = f", a {_describe_ratio(effect)}" if effect.has_ratio else ""
    if effect.result.uses_sign_test:  # The median difference is not the difference of the terms' means.
        return [first, f" was {comparison} ", _name_second_term(effect), ratio]
    first_mean, second_mean = (format_term_mean(term, effect) for term in effect.terms)
    return [first, f" ({first_mean}) was {comparison} ", _name_second_term(effect), f" ({second_mean})", ratio]


def _describe_ratio(effect: Effect) -> str:
    return f"ratio of {format_ratio(effect)}"


def _count_wins(effect: Effect) -> str:
    """Return the count of a sign test, as in "won in 11 of 12". Against a margin or a number, the verb is "held"."""
    result = effect.result
    assert result.signs  # These are the sign test's counts of wins, ties and diverged runs.
    verb = "won" if _is_inequality_without_margin(effect) else "held"
    is_single_run = result.n == 1
    if is_single_run:  # The test counted the examples or blocks of that run.
        return f"{verb} {result.signs.n_holding:,} of {result.signs.n_total:,} times"
    return f"{verb} in {result.signs.n_holding:,} of {result.n:,}"


def _is_inequality_without_margin(effect: Effect) -> bool:
    """Return whether the prediction is simply that the first term is above, or below, the second."""
    return effect.second is not None and effect.relation in ("<", ">") and effect.thresholds == [0]


def _describe_signs(effect: Effect, analysis: AnalysisOptions) -> InlineText:
    """Say what a sign test counted: "`ours` won in 11 of 12 seeds (1 tie counts as a loss)"."""
    result, first = effect.result, effect.first.subject
    assert result.signs
    winner = first.methods[0] if first.methods and first.statistic == "mean" else first.name
    units = "" if result.n == 1 else f" {name_sign_test_units(result, analysis)}"
    n_tied, n_diverged = result.signs.n_tied, len(result.signs.diverged)
    non_wins = [format_count(n_tied, "tie")] if n_tied else []
    if n_diverged:
        non_wins.append(f"{n_diverged:,} with a diverged or failed run")
    ending = "counts as a loss" if n_tied + n_diverged == 1 else "count as losses"
    return [
        code_span(winner) if _is_inequality_without_margin(effect) else "the prediction",
        f" {_count_wins(effect)}{units}",
        f" ({' and '.join(non_wins)} {ending})" if non_wins else "",
    ]


def describe_finding_with_sample(effect: Effect, analysis: AnalysisOptions) -> InlineText:
    """Say what was measured and what was counted, as in "... (93.6%), over 10 seeds and 597 examples"."""
    if not effect.is_measured:
        return "not measured"
    result = effect.result
    sample = f", over {describe_sample(result, analysis)}"
    if not result.signs:
        return [_describe_finding(effect), sample]
    # The median leaves out the runs that diverged or failed.
    of_remaining_runs = " of the others" if result.signs.diverged else ""
    # A count such as "11 of 12 seeds" already gives the whole sample, unless the sample also includes a number of
    # examples or a number of runs on each task.
    sample_includes_examples = bool(result.uncertainty)  # This is set only if the examples add to the standard error.
    sample_includes_runs_per_task = bool(result.benchmark and result.benchmark.tasks)
    count_gives_whole_sample = result.n > 1 and not (sample_includes_examples or sample_includes_runs_per_task)
    return [
        _describe_signs(effect, analysis),
        f"; at the median{of_remaining_runs}, ",
        _describe_finding(effect),
        "" if count_gives_whole_sample else sample,
    ]


def name_scaled_measure(measure: str, task_scale: TaskScaleName | None) -> str:
    """Return the name of a measure on the scale on which it is tested, such as "log rmse"."""
    return _SCALE_PREFIXES.get(task_scale, "") + measure


def _name_measure(effect: Effect, *, with_scale: bool = True) -> InlineText:
    """Name the only measure of an effect, in a sentence."""
    (measure,) = effect.what_is_compared.measures
    prefix = _SCALE_PREFIXES.get(effect.what_is_compared.task_scale, "") if with_scale else ""
    return [prefix, measure if measure in _MEASURES_THAT_ARE_WORDS else code_span(measure)]


def _name_average_over_tasks(term: SideSubject, effect: Effect) -> InlineText:
    """Name a term such as `iqm(ours)`: "interquartile mean score of `ours`"."""
    assert term.statistic and term.methods
    if term.statistic != "improvement":
        return [f"{_STATISTIC_NAMES[term.statistic]} ", _name_measure(effect), " of ", code_span(term.methods[0])]
    first, second = map(code_span, term.methods)
    measure = _name_measure(effect, with_scale=False)
    return ["the probability that a run of ", first, " has higher ", measure, " than a run of ", second]


def _name_first_term(effect: Effect) -> InlineText:
    """Name the first term with its measure, and with its model if the hypothesis is about several."""
    measures, model_name, term = effect.what_is_compared.measures, effect.what_is_compared.model, effect.first.subject
    model: InlineText = ["for ", code_span(model_name), ", "] if model_name else ""
    # With several measures, each term already names its own, as in `ece(clean)`.
    if len(measures) > 1:
        return [model, code_span(term.name)]
    if term.name == measures[0]:
        return [model, _SCALE_PREFIXES.get(effect.what_is_compared.task_scale, ""), code_span(term.name)]
    if term.statistic:
        return [model, _name_average_over_tasks(term, effect)]
    name = _name_measure(effect, with_scale=not effect.is_probability_of_improvement)
    openings: dict[str, InlineText] = {"condition": [name, " under "], "model": [name, " of "]}
    return [model, openings.get(term.kind, ["in ", name, ", "]), code_span(term.name)]


def _name_second_term(effect: Effect) -> InlineText:
    """Name the second term so that it can follow "higher than"."""
    assert effect.second
    first, second = effect.first.subject, effect.second.subject
    if first.statistic and second.methods and len(effect.what_is_compared.measures) == 1:
        if first.statistic == second.statistic != "improvement":
            return ["that of ", code_span(second.methods[0])]
        return _name_average_over_tasks(second, effect)
    has_named_measure = len(effect.what_is_compared.measures) == 1 and first.kind != "expression"
    opening = ""
    if has_named_measure and second.kind == "model":
        opening = "that of "
    elif has_named_measure and second.kind == "condition":
        opening = "under " if first.kind == "condition" else "that under "
    return [opening, code_span(second.name)]


def name_effect(effect: Effect, *, briefly: bool = False) -> str:
    """Return the formula of the reported number, such as `new − old`. For `briefly`, see `name_terms_briefly`."""
    names = name_terms_briefly(effect) if briefly else [term.subject.name for term in effect.terms]
    if not effect.second:
        return names[0]
    return " − ".join(f"({name})" if " " in name else name for name in names)


def name_terms_briefly(effect: Effect) -> list[str]:
    """Return the terms' names for a figure. If all are means over tasks, `mean(ours)` is shortened to `ours`."""
    subjects = [term.subject for term in effect.terms]
    methods = [subject.methods[0] for subject in subjects if subject.methods and subject.statistic == "mean"]
    is_unambiguous = len(set(methods)) == len(subjects)
    return methods if is_unambiguous else [subject.name for subject in subjects]


def label_axis(effect: Effect, *, is_value_of_measure: bool) -> str:
    """Return the label for an axis of the measure's values (`is_value_of_measure`), or of their differences."""
    listed_measures = format_list(effect.what_is_compared.measures, max_items=3)
    quantity = name_scaled_measure(listed_measures, effect.what_is_compared.task_scale)
    if effect.is_probability_of_improvement:
        quantity = "probability of improvement"
    unit = get_unit(effect, is_value_of_measure=is_value_of_measure).strip()
    return (quantity if is_value_of_measure else f"difference in {quantity}") + (f" ({unit})" if unit else "")


def list_means_or_wins(effect: Effect) -> list[str]:
    """Return the numbers that are printed beside an estimate: both terms' means or a count of wins, and any ratio."""
    if not effect.is_measured:
        return []
    numbers = []
    if effect.result.uses_sign_test:
        numbers = [_count_wins(effect)]
    elif effect.second:
        # A term that is itself a difference has the unit "points". The estimate is printed nearby and already shows it.
        numbers = [format_term_mean(term, effect).removesuffix(" points") for term in effect.terms]
    return [*numbers, _describe_ratio(effect)] if effect.has_ratio else numbers


def _is_difference(term: SideSubject) -> bool:
    return not term.is_value_of_measure and " - " in term.name


def compares_differences(effect: Effect) -> bool:
    """Return whether one of the two means that are printed beside the estimate is itself a difference."""
    has_means = effect.is_measured and effect.second is not None and not effect.result.uses_sign_test
    return has_means and any(_is_difference(term.subject) for term in effect.terms)


def format_requirement(effect: Effect) -> str:
    """Say where the prediction needs the bounds to lie, as in `> 5` or `within ±5`."""
    low, high = format_number(effect.thresholds[0]), format_number(effect.thresholds[-1])
    if effect.relation in ("<", ">"):
        return f"{effect.relation}\u00a0{low}"
    if effect.relation == "!=" and len(effect.thresholds) == 1:
        return f"≠\u00a0{low}"
    limits = f"±{high}" if effect.thresholds[0] == -effect.thresholds[-1] else f"{low} to {high}"
    return f"{'within' if effect.relation == '~' else 'outside'} {limits}"


def format_means_or_wins(effect: Effect) -> InlineText:
    """Format `list_means_or_wins` for a table cell, as in `31.8% vs 93.6%` or `won in 11 of 12`.

    A mean that is itself a difference is marked with Δ, so that it is not read as a value of the measure.
    """
    numbers = list_means_or_wins(effect)
    if compares_differences(effect):
        for position, term in enumerate(effect.terms):
            if _is_difference(term.subject):
                numbers[position] = f"Δ\u00a0{numbers[position]}"
    if numbers and effect.has_ratio:
        return multiline(" vs ".join(numbers[:-1]), numbers[-1])
    return " vs ".join(numbers)


def name_means_or_wins_column(analysis: AnalysisOptions) -> str:
    """Return the heading of a column of `format_means_or_wins`."""
    return "Wins" if analysis.test == "sign" else "Means"


def name_estimate(effect: Effect) -> str:
    """Return the formula of an estimate with what kind of number it is, such as `median of new − old`."""
    is_logarithm = effect.what_is_compared.task_scale == "log" and not effect.is_probability_of_improvement
    median = "median of " if effect.result.uses_sign_test else ""
    return median + name_effect(effect) + (" on a log scale" if is_logarithm else "")


def format_highlighted_effect(hypothesis: HypothesisResult, effect: Effect) -> InlineText:
    """Format an effect with its bounds. If it decides the hypothesis, the bound that the verdict rests on is bold."""
    is_deciding = hypothesis.verdict != "invalid" and effect.result is hypothesis.deciding_comparison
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
