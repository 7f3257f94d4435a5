"""Describe in words the decision rule, the statistical analysis, and the scope of the verdicts.

The scope of a verdict is the population that it generalizes to, such as new seeds, new examples, or both.
"""

from collections.abc import Iterator, Sequence

from hypotest.analysis.interpretation import (
    compute_max_missed_rate,
    find_smallest_sample,
    get_population,
    is_over_fixed_tasks,
)
from hypotest.analysis.results import ComparisonResult, HypothesisResult, Verdicts
from hypotest.reporting.benchmark_rule import describe_rule_for_tasks
from hypotest.reporting.sentences import get_unit_name
from hypotest.spec.analysis import EARLY_CHECK_LEVEL, MAX_LOOKS, AnalysisOptions
from hypotest.spec.formatting import format_count, format_list, format_number
from hypotest.stats.paired_tests import PAIRED_TESTS

CORRECTION_NAMES = {"holm": "Holm’s correction", "bonferroni": "Bonferroni’s correction", "none": "no correction"}
# The keys are the values of `analysis.spending`, which sets how the significance level is divided between the looks.
_INTERIM_BOUNDARY_NAMES = {"pocock": "Pocock’s boundary", "obrien_fleming": "O’Brien and Fleming’s boundary"}
# The keys are the populations that `get_population` returns. "both" means both seeds and examples.
_SCOPES = {
    "both": "new seeds, tested on new examples like those of the test set",
    "examples": "these trained models on new examples like those of the test set, but not other training runs",
    "classes": "these trained models on new classes like theirs, but not other training runs",
    "folds": "new training and test data like those of the cross-validation",
    "tasks": "new tasks like these, taken together, but not to each single task",
    "seeds on fixed tasks": "new seeds, but on these tasks and their test sets only",
    "both on fixed tasks": "new seeds and new examples, but on these tasks only",
    "examples on fixed tasks": "these trained models on new examples of these tasks, but not other training runs",
}
_BRIEF_SCOPES = {
    "both": "new seeds and examples",
    "examples": "these trained models only",
    "classes": "these trained models, new classes",
    "folds": "new folds",
    "seeds": "new seeds only",
    "tasks": "new tasks",
    "seeds on fixed tasks": "these tasks only",
    "both on fixed tasks": "new examples of these tasks",
    "examples on fixed tasks": "these trained models and tasks only",
}


def describe_test(analysis: AnalysisOptions) -> str:
    """Return the name of the statistical test that the plan uses.

    If the plan has a benchmark's tasks, this is the test for the comparisons that average over those tasks.
    """
    if analysis.tasks:
        return "t test" if analysis.tasks == "fixed" else PAIRED_TESTS[analysis.test].title
    return _describe_test_without_tasks(analysis)


def _describe_test_without_tasks(analysis: AnalysisOptions) -> str:
    if analysis.folds:
        return f"t test with Nadeau and Bengio’s correction for {analysis.folds} folds"
    return PAIRED_TESTS[analysis.test].title if analysis.paired else "Welch t test"


def describe_decision_rule(analysis: AnalysisOptions) -> str:
    """Return the rule in one sentence, for the first page."""
    return (
        f"A verdict of supported or refuted needs a corrected p-value below {format_number(analysis.alpha)} and a "
        f"posterior probability of at least {format_number(analysis.posterior)}."
    )


def describe_verdict_meanings(analysis: AnalysisOptions) -> list[tuple[str, str]]:
    """Return each of the four verdicts, with a sentence that says when it is given."""
    skew = "an allowance for skew" if analysis.skew == "auto" else f"an allowance for a skewness of {analysis.skew:g}"
    adjustments = [skew] if analysis.skew and analysis.test != "sign" else []
    adjustments.append(f"{CORRECTION_NAMES[analysis.correction]} for multiple hypotheses")
    return [
        (
            "Supported",
            f"A one-sided {describe_test(analysis)} gives a p-value below α = {format_number(analysis.alpha)}, with "
            f"{' and '.join(adjustments)}, and the prediction’s posterior probability is at least "
            f"{format_number(analysis.posterior)}.",
        ),
        ("Refuted", "The negation of the prediction meets the same two criteria."),
        ("Inconclusive", "Neither the prediction nor its negation meets both criteria."),
        ("Invalid", "A control failed, a trial is missing, or a flaw could have produced the verdict."),
    ]


def describe_generalization(verdicts: Verdicts, scope_of_seeds: str = "new seeds") -> str:
    """Describe what the verdicts generalize to. If the scope differs between hypotheses, name them.

    `scope_of_seeds` is the scope of a verdict that rests on seeds alone. The caller words it, because a
    seed may set only the randomness of training, or also, for example, the split of the data.
    """
    scopes = _SCOPES | {"seeds": scope_of_seeds}
    names_by_scope: dict[str, list[str]] = {}
    for hypothesis in verdicts:
        for scope in dict.fromkeys(_scope_keys(hypothesis, verdicts.analysis)):
            names_by_scope.setdefault(scopes[scope], []).append(hypothesis.name)
    if len(names_by_scope) == 1:
        return f"The verdicts apply to {next(iter(names_by_scope))}."
    return " ".join(
        f"The verdicts on {format_list(names, 4)} apply to {scope}." for scope, names in names_by_scope.items()
    )


def describe_scopes_briefly(verdicts: Verdicts) -> dict[str, str]:
    """Return a few words on the scope of each hypothesis, by name. All are empty if the scopes do not differ."""
    scope_by_name = {
        hypothesis.name: "; ".join(
            dict.fromkeys(_BRIEF_SCOPES[key] for key in _scope_keys(hypothesis, verdicts.analysis))
        )
        for hypothesis in verdicts
    }
    distinct_scopes = set(scope_by_name.values()) - {""}
    return scope_by_name if len(distinct_scopes) > 1 else dict.fromkeys(scope_by_name, "")


def _scope_keys(hypothesis: HypothesisResult, analysis: AnalysisOptions) -> Iterator[str]:
    """Yield the key of the scope for each measured comparison of the hypothesis."""
    for comparison in hypothesis.comparisons:
        if comparison.estimate is not None:
            yield get_population(comparison, analysis) + (" on fixed tasks" if is_over_fixed_tasks(comparison) else "")


def describe_analysis(
    analysis: AnalysisOptions, comparisons: Sequence[ComparisonResult] = (), *, looks_count_examples: bool = False
) -> list[tuple[str, str]]:
    """Return the statistical methods in full, as a topic and a paragraph for each part.

    If the study's `comparisons` are given, the parts that none of them needed are left out.
    """
    results_over_tasks = [comparison.benchmark for comparison in comparisons if comparison.benchmark]
    include_all_parts = not comparisons
    rows: list[tuple[str, str]] = []
    if analysis.tasks and (results_over_tasks or include_all_parts):
        rows += describe_rule_for_tasks(analysis, results_over_tasks)
    if len(results_over_tasks) < len(comparisons) or include_all_parts:
        rows.append(("Sample", _describe_sampling(analysis)))
    rows += [
        (
            "Tests",
            "Each comparison is split into one or two one-sided tests against a threshold, which the margin sets. Each "
            f"gets a p-value from a {describe_test(analysis)}, and a posterior probability from "
            f"{_describe_bayesian_model(analysis)}. A prediction gets the largest p-value "
            "and the smallest posterior probability of its tests. For its negation, each test is reversed. The "
            "negation gets the smallest of those p-values, multiplied by the number of tests, and the posterior "
            "probability of the same test.",
        ),
    ]
    if analysis.test == "sign":
        rows.append(("Sign test", _describe_sign_test(comparisons)))
    elif analysis.skew:
        rows.append(("Skew", _describe_skew_allowance(analysis)))
    # `bias` is how far the measure's bias on a finite test set may have moved the estimate, or 0 if it has none.
    if comparisons_with_biased_measure := [comparison for comparison in comparisons if comparison.bias]:
        rows.append(("Bias", _describe_bias_allowance(comparisons_with_biased_measure)))
    if analysis.looks:
        rows.append(("Looks", _describe_looks(analysis, looks_count_examples)))
    correction = "The p-values are not corrected for the number of hypotheses."
    if analysis.correction != "none":
        correction = (
            f"{CORRECTION_NAMES[analysis.correction]} is applied once to the predictions and once to their negations. "
            "Invalid hypotheses take part with p = 1, and so do confirmatory ones that were later withdrawn."
        )
    bounds = (
        "The confidence bounds in brackets include every correction, so they agree with the verdict: a bound is the "
        "threshold at which a test would only just meet both criteria. They are not a 95% confidence interval."
    )
    return [*rows, ("Correction", correction), ("Bounds", bounds)]


def _describe_looks(analysis: AnalysisOptions, count_examples: bool) -> str:
    unit = "examples" if count_examples else "seeds"
    text = (
        f"The results may be analysed after {format_list(analysis.looks, MAX_LOOKS)} {unit}, and after all of them. "
        f"The p-values are adjusted for these looks with {_INTERIM_BOUNDARY_NAMES[analysis.spending]}. A verdict is "
        "final at the look that reaches it."
    )
    if count_examples:
        # `EARLY_CHECK_LEVEL` is the significance level at which a control may pass before all its examples are scored.
        text += (
            " The examples are taken in a fixed shuffled order, and a cluster counts as one. A hypothesis whose "
            "measure or condition needs the whole split is judged once, on all of it. A control or a given passes at "
            f"a look only if it holds there with p < {EARLY_CHECK_LEVEL:g}, and can fail only on the whole split."
        )
    return text


def _describe_bayesian_model(analysis: AnalysisOptions) -> str:
    if analysis.test == "sign":
        return (
            "the beta posterior of the chance of a win, under a uniform prior. It is the probability that this chance "
            "is above one half"
        )
    return (
        f"the JZS model: normal differences, a Cauchy(0, {format_number(analysis.prior_scale, 4)}) prior on their "
        "standardised distance from the threshold, and Jeffreys’ prior on their variance"
    )


def _describe_sign_test(comparisons: Sequence[ComparisonResult]) -> str:
    text = (
        "A difference is a win if it lies strictly on the predicted side of the threshold. Ties, and runs that "
        "diverged or failed, count as losses, both for the prediction and for its negation. The number of wins is "
        "binomial whatever the distribution of the differences, so it needs no allowance for skew. The estimate and "
        "the bounds are those of the median difference."
    )
    # `uncertainty` is set if the choice of examples counts. Its `seeds` is the standard error across several seeds.
    if not comparisons or any(comparison.uncertainty and comparison.uncertainty.seeds for comparison in comparisons):
        text += (
            " Where the choice of test examples adds noise that all seeds share, a win must also clear the threshold "
            "by more than that noise can explain."
        )
    return text


def _describe_bias_allowance(comparisons: Sequence[ComparisonResult]) -> str:
    amounts = (f"{format_number(comparison.bias, 2)} in “{comparison.label}”" for comparison in comparisons)
    return (
        "On a finite test set, the calibration error is too high on average, even for a perfectly calibrated model. "
        "A verdict in the direction of this bias must also hold after subtracting the error that a calibrated model "
        "with the same confidences would be expected to show. The p-values and bounds include this allowance, and the "
        f"estimates do not. For the left side minus the right, it is {format_list(dict.fromkeys(amounts), 6)}."
    )


def _describe_sampling(analysis: AnalysisOptions) -> str:
    text = f"Each {'fold' if analysis.folds else analysis.unit} gives one difference between the two sides."
    if not analysis.paired:
        text = "The runs of the two sides are compared without pairing. Terms from the same runs are paired by seed."
        # This is false only for plans under the first version of the decision rule.
        if analysis.pools_unpaired_groups:
            text += (
                " The skew allowance uses an effective sample size, in which each group of runs is weighted by its "
                "share of the variance."
            )
        elif analysis.skew:
            text += " The allowance for skew is that of the smallest group of runs."
    if analysis.tasks:
        text = f"A comparison that does not average over tasks uses a {_describe_test_without_tasks(analysis)}. {text}"
    if analysis.examples == "sampled" and analysis.unit == "seed":
        text += (
            " If the trials have a score for each example, the examples are grouped into blocks, and the variance "
            "between blocks is added to the uncertainty."
        )
    return f"{text} Differences that agree up to round-off count as equal."


def _describe_skew_allowance(analysis: AnalysisOptions) -> str:
    skewness = (
        "2 for up to five differences, and between 1 and 3 for more, depending on their own skewness"
        if analysis.skew == "auto"
        else f"{analysis.skew:g}"
    )
    if analysis.skew == "auto" and analysis.allows_more_skew_at_small_levels:
        skewness += (
            ". It is never below a minimum, which falls from 2 to 1 as the sample grows from five differences to ten. "
            "If a correction lowers the significance level, this takes more differences. At levels of 1% or less, the "
            "minimum is still 2 with ten differences, and reaches 1 with fifteen"
        )
    return (
        "A t test assumes symmetric noise, which a small sample cannot confirm. The p-value is therefore raised to "
        "what gamma-distributed differences would give if their long tail were on the side that contradicts the "
        f"verdict. The assumed skewness is {skewness}. For scores of 0 or 1, the p-value also allows for types of "
        "example that are too rare to be in the test set."
    )


def describe_error_rate(verdicts: Verdicts) -> str:
    """State the intended rate of wrong verdicts, and warn that the seeds may have missed a rare outcome.

    An example is a training run that collapses for one seed in five. The text says how often such an outcome could
    occur and still be absent from all of the study's seeds.

    The text begins with "That", because it is printed directly after a statement of the decision rule.
    """
    alpha = verdicts.analysis.alpha
    opening = f"That aims to limit wrong verdicts to {format_number(100 * alpha)}%"
    if verdicts.analysis.test == "sign":
        return (
            f"{opening}, which the sign test does for any distribution of independent results. It says nothing "
            "about the mean, which a few large losses can reverse."
        )
    if not verdicts.analysis.skew:
        opening += " for symmetric noise"
    smallest_sample = find_smallest_sample(verdicts)
    if smallest_sample is None:
        return f"{opening}, but no test can allow for extreme examples that are too rare to have appeared."
    max_missed_rate = compute_max_missed_rate(smallest_sample.n, alpha)
    unit = get_unit_name(verdicts.analysis, smallest_sample)
    sample_size_phrase = format_count(smallest_sample.n, unit) + (
        " on a task" if is_over_fixed_tasks(smallest_sample) else ""
    )
    plural_noun, illustration = ("tasks", "") if unit == "task" else ("runs", ", such as collapsed trainings,")
    return (
        f"{opening}, but cannot allow for unusual {plural_noun}{illustration} that were not seen. Even if "
        f"{100 * max_missed_rate:.2g}% of all {plural_noun} were unusual, {sample_size_phrase} would "
        f"include none in {format_number(100 * alpha)}% of studies."
    )


def describe_error_rate_limits(analysis: AnalysisOptions) -> str:
    """Return the full caveat on the error rate, for the "Scope and limits" section."""
    if analysis.test == "sign":
        return (
            "The sign test keeps its error rate for any distribution, provided that the differences are independent. "
            "It ignores how large they are, so a method can win in most cases and still be worse on average."
        )
    rare_cases = "rare tasks or examples" if analysis.tasks == "sampled" else "rare examples"
    if analysis.skew:
        assumption = "The error rate stays at α only if the differences are no more skewed than the rule allows for."
    else:
        assumption = (
            "The error rate stays at α only if the differences are about normal. At α = 0.05, exponentially "
            "distributed differences raise it to about 12% for one test, and further for several."
        )
    return (
        f"{assumption} No test of a mean can guarantee that. A kind of run that occurs less often than "
        "1 − α^(1/n) may be missing from all n runs; at α = 0.05 that is 45% for five runs, and 26% for ten. If such "
        "runs differ greatly, as collapsed trainings do, wrong verdicts can be several times as frequent as α. The "
        f"same holds for {rare_cases} with extreme scores."
    )
