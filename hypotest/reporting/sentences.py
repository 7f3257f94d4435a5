"""Describe verdicts, samples and test results in sentences.

The sentences that state what a comparison predicted and what was found are in `hypotest.reporting.claims`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from hypotest.analysis.interpretation import get_deciding_posterior, has_equal_differences, is_tested_over_tasks
from hypotest.analysis.results import (
    BenchmarkResult,
    CleanAccuracyResult,
    ComparisonResult,
    HypothesisResult,
    SeriesResult,
    Verdicts,
)
from hypotest.registration.status import RegisteredVerdict, WithdrawnHypothesis
from hypotest.reporting.numbers import format_equation, format_fixed, format_p_value, format_probability
from hypotest.spec.analysis import VERDICTS, AnalysisOptions
from hypotest.spec.formatting import format_count, format_list, strip_sweep_label

UNIT_PLURALS = {
    "seed": "seeds",
    "example": "examples",
    "class": "classes",
    "fold": "folds",
    "run": "runs",
    "task": "tasks",
}
WITHDRAWAL_EFFECT_PHRASE = (
    "counts as p = 1 in the correction of any confirmatory hypotheses, and affects no other p-value"
)
"""What a hypothesis still does after an amendment has withdrawn it."""
_FEW_BLOCKS = 90
"""With a single run, the number of blocks of examples is mentioned if it is below this.

The report calls these blocks "groups".
"""


def summarize_verdicts(verdicts: Verdicts) -> str:
    """Count the verdicts, as in `4 hypotheses: 3 supported, 1 refuted.`."""
    return f"{format_count(len(verdicts.hypotheses), 'hypothesis', 'hypotheses')}: {_count_verdicts(verdicts)}."


def _count_verdicts(hypotheses: Iterable[HypothesisResult]) -> str:
    counts = Counter(hypothesis.verdict for hypothesis in hypotheses)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if verdict in counts)


def summarize_first_claim(verdicts: Verdicts) -> str:
    """Give the verdict on the plan's first claim, or return "" if the count of all verdicts already tells it.

    The first claim is the first entry under `hypotheses`, with all of its members if it has a sweep.
    Authors usually put their main claim first, and a count over all hypotheses can hide what became of it.
    """
    name = strip_sweep_label(verdicts.hypotheses[0].name)
    members = [hypothesis for hypothesis in verdicts if strip_sweep_label(hypothesis.name) == name]
    if len(members) == len(verdicts.hypotheses) or len({hypothesis.verdict for hypothesis in verdicts}) == 1:
        return ""
    if len(members) == 1:
        return f"The first claim, {members[0].name}, is {members[0].verdict}."
    return f"The first claim, {name}, has {len(members):,} variants: {_count_verdicts(members)}."


def describe_registered_verdict(original: RegisteredVerdict, analysis: AnalysisOptions) -> str:
    """Describe the verdict of a hypothesis before it changed: `registered verdict: refuted, 10 seeds, p = 0.003`."""
    parts: list[str] = [original.verdict]
    if analysis.tasks != "sampled":  # Otherwise the lock does not say whether `n` counted tasks or seeds.
        parts.append(_count_units(original.n, analysis))
    if original.p_value is not None:
        parts.append(format_equation("p", format_p_value(original.p_value, analysis.alpha)))
    return f"registered verdict: {', '.join(parts)}"


def name_withdrawn(withdrawn: WithdrawnHypothesis) -> str:
    """Name a withdrawn hypothesis so that it is not mistaken for the current one of the same name."""
    return f"{withdrawn.name} (earlier version)" if withdrawn.altered_or_dropped == "altered" else withdrawn.name


def describe_withdrawal(withdrawn: WithdrawnHypothesis, analysis: AnalysisOptions) -> str:
    """Give a withdrawn hypothesis's original verdict, if any, and say that it stays in the family of hypotheses."""
    consequence = f"{withdrawn.altered_or_dropped} after its results could be seen; {WITHDRAWAL_EFFECT_PHRASE}"
    if withdrawn.registered:  # The verdict that it got while it was confirmatory.
        return f"{describe_registered_verdict(withdrawn.registered, analysis)}; {consequence}"
    return consequence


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


def get_unit_name(analysis: AnalysisOptions, comparison: ComparisonResult | None = None) -> str:
    """Return the noun for what one dot in a figure represents, in the plan as a whole or in one comparison."""
    if comparison and is_tested_over_tasks(comparison):
        return "task"
    if analysis.unit != "seed":  # Examples are too many to draw, so they are shown by class.
        return "class"
    if analysis.folds:
        return "fold"
    return "seed" if analysis.paired else "run"


def name_sign_test_units(comparison: ComparisonResult, analysis: AnalysisOptions) -> str:
    """Return the plural noun for the things among which a sign test counts wins, such as "seeds"."""
    if analysis.unit == "example":
        return "examples"
    if comparison.uncertainty and comparison.uncertainty.seeds is None:  # A single run.
        return "examples or blocks of examples"
    return UNIT_PLURALS[get_unit_name(analysis, comparison)]


def describe_majority_caveat(hypothesis: HypothesisResult) -> str:
    """Return a caveat if the verdict is about most seeds and not about their mean, and otherwise "".

    This happens if all paired differences are equal, so that a sign test decides the verdict.
    """
    if "about_most_not_mean" not in hypothesis.warning_codes:
        return ""
    comparison = next(filter(has_equal_differences, hypothesis.comparisons))
    return f"about most {'tasks' if is_tested_over_tasks(comparison) else 'seeds'}, not their mean"


def _count_tasks(benchmark: BenchmarkResult, analysis: AnalysisOptions) -> str:
    """Count a benchmark's tasks and runs, as in `8 tasks with 3 seeds each`."""
    tasks = format_count(benchmark.n_tasks, "task")
    run_counts = [len(scores_on_task) for method in benchmark.methods for scores_on_task in method.scores]
    run_counts = run_counts or [task.n_runs for task in benchmark.tasks]
    if not run_counts:  # A trial is missing.
        return tasks
    range_start = "" if min(run_counts) == max(run_counts) else f"{min(run_counts):,} to "
    return (
        f"{tasks} with {range_start}{_count_units(max(run_counts), analysis)}{' each' if benchmark.n_tasks > 1 else ''}"
    )


def _count_units(n: int, analysis: AnalysisOptions) -> str:
    """Return a sample size with the name of what it counts."""
    unit = get_unit_name(analysis) if analysis.unit == "seed" else analysis.unit
    return "1 run" if n == 1 and unit == "seed" else format_count(n, unit, UNIT_PLURALS[unit])


def describe_sample(result: ComparisonResult, analysis: AnalysisOptions) -> str:
    """Say what was counted, as in `10 seeds and 360 examples` or `1 run and 10,000 examples`."""
    if result.benchmark:
        sample = _count_tasks(result.benchmark, analysis)
    elif result.runs and max(result.runs) > 1:  # The numbers of runs that are compared without pairing.
        sample = f"{' and '.join(f'{n:,}' for n in result.runs)} unpaired runs"
        if len(set(result.runs)) == 1:
            sample = f"{result.runs[0]:,} unpaired runs each"
    else:
        sample = _count_units(result.n, analysis)
    uncertainty = result.uncertainty
    if not uncertainty:
        return sample
    sample += f" and {format_count(uncertainty.n_examples, 'example')}"
    # With one run, the blocks of examples are the whole sample, so it matters if they are unusually few.
    has_single_run = uncertainty.seeds is None  # This is the standard error across seeds, which needs several.
    if has_single_run and uncertainty.n_blocks < min(uncertainty.n_examples, _FEW_BLOCKS):
        sample += f" in {uncertainty.n_blocks} groups"
    return sample


def describe_samples(hypotheses: Iterable[HypothesisResult], analysis: AnalysisOptions) -> list[str]:
    """Return the distinct samples of the hypotheses' deciding comparisons."""
    comparisons = (hypothesis.deciding_comparison for hypothesis in hypotheses)
    return list(dict.fromkeys(describe_sample(comparison, analysis) for comparison in comparisons))


def format_corrected_p(hypothesis: HypothesisResult, analysis: AnalysisOptions) -> str:
    """Format the one p-value that the report gives for a hypothesis. An invalid one gets an empty string."""
    return "" if hypothesis.p_value is None else format_p_value(hypothesis.p_value, analysis.alpha)


def get_look_unit(hypothesis: HypothesisResult) -> str:
    """Return what the hypothesis's looks count: "seeds", "examples" or "clusters"."""
    return f"{hypothesis.example_looks.unit}s" if hypothesis.example_looks else "seeds"


def _get_max_size(hypothesis: HypothesisResult, max_seeds: int) -> int:
    return hypothesis.example_looks.sizes[-1] if hypothesis.example_looks else max_seeds


def has_stopped_early(hypothesis: HypothesisResult, max_seeds: int) -> bool:
    """Return whether a hypothesis was decided at a look, before it had used all of its seeds or examples."""
    # Under looks over seeds, a hypothesis that rests on a single difference is not said to have stopped early.
    has_several_differences = any(comparison.n > 1 for comparison in hypothesis.comparisons)
    return (
        bool(hypothesis.looks)
        and hypothesis.looks[-1].n < _get_max_size(hypothesis, max_seeds)
        and not hypothesis.next_look  # This is the size of the look that an undecided hypothesis is waiting for.
        and hypothesis.verdict != "invalid"
        and (bool(hypothesis.example_looks) or has_several_differences)
    )


def describe_stopping(hypothesis: HypothesisResult, max_seeds: int) -> str:
    """Say that a hypothesis stopped early or still awaits a look. Return an empty string if neither is the case."""
    if not hypothesis.looks:
        return ""
    progress = f"{hypothesis.looks[-1].n:,} of {_get_max_size(hypothesis, max_seeds):,} {get_look_unit(hypothesis)}"
    if hypothesis.next_look:
        return f"Undecided at {progress}; its look at {hypothesis.next_look:,} is still to come."
    if has_stopped_early(hypothesis, max_seeds):
        return f"Stopped at {progress}, at a planned look. An estimate at an early stop tends to be too large."
    return ""


def describe_scored_examples(results: Iterable[SeriesResult]) -> str:
    """Say how many examples the shown terms were scored on. The result is empty without looks over examples."""
    labels_by_count: dict[int, list[str]] = {}
    for result in results:
        if result.n_examples:
            labels_by_count.setdefault(result.n_examples, []).append(result.label)
    if not labels_by_count:
        return ""
    usual_count = max(labels_by_count, key=lambda count: len(labels_by_count[count]))
    exceptions = "".join(
        f"; {format_list(dict.fromkeys(labels), 4)} on {count:,}"
        for count, labels in labels_by_count.items()
        if count != usual_count
    )
    return f"Scored on {format_count(usual_count, 'example')}{exceptions}."


def group_sentences(sentences_by_name: Mapping[str, Sequence[str]]) -> list[tuple[list[str], str]]:
    """Return lines of text, each with the names of the hypotheses that it is about, so that little is repeated.

    A sentence that more than two hypotheses share gets a line of its own. The others stay together with their
    hypothesis.
    """
    counts = Counter(sentence for sentences in sentences_by_name.values() for sentence in sentences if sentence)
    names_by_line: dict[str, list[str]] = {sentence: [] for sentence, count in counts.items() if count > 2}
    for name, sentences in sentences_by_name.items():
        shared = [sentence for sentence in sentences if counts[sentence] > 2]
        own = " ".join(sentence for sentence in sentences if sentence and sentence not in shared)
        for line in filter(None, (*shared, own)):
            names_by_line.setdefault(line, []).append(name)
    return [(names, line) for line, names in names_by_line.items()]


def describe_uncertainty(result: ComparisonResult) -> str:
    """Say how the variance divides between seeds and examples, or return "" unless both contribute."""
    # A sign test counts wins, and does not use the variance.
    if not result.uncertainty or result.uncertainty.seeds_share is None or result.uses_sign_test:
        return ""
    share = round(100 * result.uncertainty.seeds_share)
    return f"Seeds account for {share}% of the variance, and the choice of examples for {100 - share}%."


def describe_test_results(hypothesis: HypothesisResult, analysis: AnalysisOptions) -> str:
    """Give the p-value and posterior probability of the prediction, or of its negation if it was refuted."""
    corrections = ["skew"] if analysis.skew and analysis.test != "sign" else []
    if hypothesis.family_size > 1 and analysis.correction != "none":
        corrections.append(f"{hypothesis.family_size:,} hypotheses")
    remarks = [f"corrected for {' and for '.join(corrections)}"] if corrections else []
    remarks += list_p_value_remarks(hypothesis)
    text = "For the negation, " if hypothesis.verdict == "refuted" else "For the prediction, "
    text += format_equation("p", format_corrected_p(hypothesis, analysis))
    if remarks:
        text += f" ({'; '.join(remarks)})"
    posterior = get_deciding_posterior(hypothesis)
    if posterior is None:  # The Bayesian model cannot be fitted if all paired differences are the same.
        return f"{text}."
    required_posterior = analysis.posterior
    posterior_text = format_probability(posterior, required_posterior).replace(">", "over").replace("<", "under")
    return f"{text}, and the posterior probability is {posterior_text}."


def list_p_value_remarks(hypothesis: HypothesisResult) -> Iterator[str]:
    """Yield a remark for each way in which the p-value differs from a plain result of the plan's test."""
    # Under looks over examples, a hypothesis that needs the whole split has one look, and so no interim analysis.
    is_judged_once = hypothesis.example_looks is not None and len(hypothesis.example_looks.sizes) == 1
    if hypothesis.looks and not is_judged_once:
        yield "adjusted for interim analyses"
    if any(comparison.uses_sign_test for comparison in hypothesis.comparisons):
        yield "from a sign test"
    # The p-value is that of the deciding comparison, which has no one-sided tests if it could not be measured.
    elif (deciding := hypothesis.deciding_comparison).one_sided_tests and has_equal_differences(deciding):
        yield "from a test for differences that are all equal"
    # `bias` is how far the finite size of the test set may have shifted the estimate of a measure such as ECE.
    if any(comparison.bias for comparison in hypothesis.comparisons):
        yield "adjusted for the bias of the calibration error"
    if any(comparison.relation == "!=" for comparison in hypothesis.comparisons):
        yield "two-sided where either direction counts"
    # A permutation test is not exact if it samples from the possible sign flips because they are too many to list.
    if not all(test.exact for comparison in hypothesis.comparisons for test in comparison.one_sided_tests):
        yield "estimated from random sign flips"


def format_clean_accuracy(accuracies: Sequence[CleanAccuracyResult], max_listed: int = 1000) -> str:
    """List each model's accuracy without attack or corruption. Beyond `max_listed` models, give only the range."""
    is_listed = len(accuracies) <= max_listed
    ordered = accuracies if is_listed else sorted(accuracies, key=lambda accuracy: accuracy.mean)
    texts = [f"{accuracy.label} {format_fixed(100 * accuracy.mean, 1)}%" for accuracy in ordered]
    return ", ".join(texts) if is_listed else f"from {texts[0]} to {texts[-1]}"
