"""The results of an analysis. These classes map field for field onto verdict.json.

`Verdicts` is the top-level object, and contains all the others. docs/reference/file-formats.md describes the file for
users, so the field names are a public interface.

Reasons and warnings are `Note` objects. A `Note` is a string that also has a code. The file stores the texts in one
list, such as `warnings`, and the codes in another, such as `warning_codes`. A new result fills in the codes from its
notes, and a result that is loaded from the file rebuilds its notes from the two lists.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import GetPydanticSchema

from hypotest.plan.comparisons import TaskStatistic
from hypotest.plan.schema import get_type_adapter
from hypotest.registration.status import RegisteredVerdict, Status, WithdrawnHypothesis
from hypotest.spec.analysis import AnalysisOptions, Relation, TaskRule, TaskScaleName, Verdict
from hypotest.spec.flaws import AcceptableFlaw
from hypotest.spec.notes import Note
from hypotest.stats.differences import Interval
from hypotest.stats.mcmc import SamplerDiagnostics
from hypotest.stats.rule import DecisionBounds
from hypotest.trials.stored_notes import note_from_uncoded_text

NoteText = Annotated[Note, GetPydanticSchema(lambda _, handler: handler(str))]
"""A `Note` that verdict.json holds as a plain string."""


def _attach_codes(result: object, notes_field: str, codes_field: str) -> None:
    """Make each text in one field of a frozen result a `Note`, and list the notes' codes in another field.

    A plain string gets the code at the same position in `codes_field`. Files of earlier releases have no codes, so
    these are inferred from the texts.
    """
    texts, codes = getattr(result, notes_field), getattr(result, codes_field)
    has_codes = len(codes) == len(texts)
    notes = []
    for position, text in enumerate(texts):
        if isinstance(text, Note):
            notes.append(text)
        elif has_codes:
            notes.append(Note(codes[position], text))
        else:
            notes.append(note_from_uncoded_text(text))
    object.__setattr__(result, notes_field, tuple(notes))
    object.__setattr__(result, codes_field, tuple(note.code for note in notes))


@dataclass(frozen=True)
class EvidenceResult:
    """The p-value and the posterior probability of one statement, such as that a mean is above a boundary.

    `p_skew` is the p-value with the skew allowance. `posterior` is None if all differences are equal, in which case the
    p-value decides alone.
    """

    p: float
    log10_p: float
    posterior: float | None
    p_skew: float | None = None


@dataclass(frozen=True, kw_only=True)
class OneSidedTestResult:
    """A one-sided test that the mean difference is above (`side` 1) or below (-1) `boundary`.

    Attributes:
        t: The t statistic against the boundary, or None if all differences are equal.
        forward: The evidence that the mean is on that side.
        reverse: The evidence that the mean is on the opposite side.
        exact: False if a sign-flip test had too many sign assignments to enumerate, and sampled them.
    """

    side: int
    boundary: float
    t: float | None
    forward: EvidenceResult
    reverse: EvidenceResult
    exact: bool = True


@dataclass(frozen=True, kw_only=True)
class TwoSidedTestResult:
    """The conventional two-sided t test of no difference, with Jeffreys-Zellner-Siow (JZS) Bayes factors.

    The Bayes factors are for a nonzero (`bf10`), a negative (`bf_less`) and a positive (`bf_greater`) difference.
    """

    t: float | None
    df: int | float
    p: float
    log10_p: float
    log10_bf10: float | None = None
    log10_bf_less: float | None = None
    log10_bf_greater: float | None = None


@dataclass(frozen=True, kw_only=True)
class PriorCurve:
    """A prior sensitivity analysis, which repeats the Bayesian test with each of several `scales` of the prior.

    For each scale, it holds the Bayes factor against zero and the posterior probability that the comparison holds.
    """

    scales: tuple[float, ...]
    log10_bf10: tuple[float, ...]
    posterior_probability: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class PosteriorSummary:
    """A posterior's median and central 95% interval, and the probability that the comparison holds under it."""

    median: float
    interval: Interval
    probability: float


@dataclass(frozen=True, kw_only=True)
class RobustFit:
    """An outlier-resistant Student-t fit to one comparison's differences.

    Attributes:
        skipped: The reason why no fit was made, if so.
        location: The posterior of the typical difference.
        diagnostics: The convergence diagnostics in a report of format 1 or 2, whose fits were made by MCMC.
        disagrees: Whether the posterior probability of the prediction, or of its negation, is clearly above the plan's
            threshold under one model and below it under the other. The two are this model and the verdict's normal one.
    """

    skipped: str | None = None
    location: PosteriorSummary | None = None
    diagnostics: SamplerDiagnostics | None = None
    disagrees: bool = False


@dataclass(frozen=True, kw_only=True)
class HierarchicalFit:
    """A random-effects fit to one comparison that is repeated over several models, or averaged over several tasks.

    Attributes:
        over: What the groups are. For tasks, `models` and `new_model` hold the effects on each task and on a new task.
        label: The text of the comparison.
        comparisons: The indices of its repetitions in the hypothesis.
        skipped: The reason why no fit was made, if so.
        models: The posterior of each model's effect.
        mean: The posterior of the mean effect over models.
        spread: The posterior median of the effects' standard deviation.
        new_model: The predictive distribution of the effect in a further model.
        diagnostics: The sampler's convergence diagnostics.
        disagrees: Whether the hypothesis is supported although the mean effect misses the posterior threshold.
    """

    label: str
    comparisons: tuple[int, ...]
    over: Literal["models", "tasks"] = "models"
    skipped: str | None = None
    models: dict[str, PosteriorSummary] = field(default_factory=dict)
    mean: PosteriorSummary | None = None
    spread: float | None = None
    new_model: PosteriorSummary | None = None
    diagnostics: SamplerDiagnostics | None = None
    disagrees: bool = False


@dataclass(frozen=True, kw_only=True)
class SideResult:
    """One side of a comparison: its mean, and its value for each seed, class or task in the comparison's `points`."""

    label: str
    constant: bool
    mean: float | None = None
    values: tuple[float, ...] = ()

    @property
    def is_plain_number(self) -> bool:
        """Whether the side is a number, such as the right side of `a > 0.95`. The file stores this as `constant`."""
        return self.constant


@dataclass(frozen=True, kw_only=True)
class SideSubject:
    """What one side of a comparison stands for. The side `main - 0.01` has the name "main" and the offset -0.01.

    Attributes:
        name: The side as the plan writes it, without `offset`.
        kind: Whether the name is that of a condition or a model, or is a longer expression or a plain number.
        offset: The number that the prediction adds to the named quantity. For a plain number, it is that number.
        is_level: Whether the quantity is a value of the measure, as opposed to a difference such as `a - b`.
        statistic: The average over tasks, if the side is just one, such as `mean(ours)`.
        methods: The methods that this average is taken of. `improvement` has two, and the others have one.
    """

    name: str
    kind: Literal["condition", "model", "expression", "number"]
    offset: float
    is_level: bool
    statistic: TaskStatistic | None = None
    methods: tuple[str, ...] | None = None

    @property
    def is_value_of_measure(self) -> bool:
        """Whether the quantity is a value of the measure, and not a difference. The file stores this as `is_level`."""
        return self.is_level


@dataclass(frozen=True, kw_only=True)
class ComparisonSubject:
    """What a comparison is about, which the report needs to state it in words.

    Attributes:
        measures: The measures that it uses. Usually there is one.
        model: The model that it is about, if the hypothesis is repeated for several.
        is_proportion: Whether the measures are shares of the examples, which the report prints as percentages.
        left: What the left side stands for.
        right: What the right side stands for.
        task_scale: The `task_scale` of the measures, if they all have the same one.
    """

    measures: tuple[str, ...]
    model: str | None
    is_proportion: bool
    left: SideSubject
    right: SideSubject
    task_scale: TaskScaleName | None = None


@dataclass(frozen=True, kw_only=True)
class UncertaintyBreakdown:
    """How much of an estimate's uncertainty comes from the seeds and how much from sampling the examples.

    Attributes:
        seeds: The standard error due to the seeds, or None with a single seed.
        examples: The standard error due to the examples.
        seeds_share: The seeds' share of the total variance.
        n_examples: The smallest number of examples in any term.
        n_blocks: The smallest number of blocks in any term.
    """

    seeds: float | None
    examples: float
    seeds_share: float | None
    n_examples: int
    n_blocks: int


@dataclass(frozen=True, kw_only=True)
class TaskResult:
    """A comparison's `left - right` on one task of a benchmark.

    Attributes:
        n_runs: The smallest number of runs that a method has on the task.
        standard_error: The standard error of the estimate over those runs, or None with a single run.
        ci: Its uncorrected 95% confidence interval, or None with a single run.
    """

    name: str
    estimate: float
    n_runs: int
    standard_error: float | None = None
    ci: Interval | None = None


@dataclass(frozen=True, kw_only=True)
class MethodScores:
    """The scores of one method on a benchmark, such as `ours` in `mean(ours) > mean(base)`.

    `scores[i][j]` is the score of run j on task i, after any logarithm or normalisation that `task_scale` asks for.
    """

    label: str
    measure: str
    scores: tuple[tuple[float, ...], ...]


@dataclass(frozen=True, kw_only=True)
class BenchmarkResult:
    """The results of a comparison on each task of a benchmark.

    Attributes:
        rule: Whether the claim is about new tasks ("sampled") or about these tasks alone ("fixed").
        statistics: The averages over tasks that the comparison uses: the mean, the interquartile mean (`iqm`) or the
            probability of improvement.
        scale: How the scores were made comparable between tasks, if the plan says so with `task_scale`.
        tasks: The difference on each task. For `iqm`, it is the difference in means. It is empty if a trial is missing.
        methods: The scores of each method. Their tasks are in the same order as in `tasks`.
    """

    rule: TaskRule
    statistics: tuple[TaskStatistic, ...]
    scale: TaskScaleName | None
    n_tasks: int
    tasks: tuple[TaskResult, ...] = ()
    methods: tuple[MethodScores, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SignCounts:
    """The counts of wins and losses on which a sign test rests.

    Attributes:
        n_total: The number of differences, including those that diverged.
        n_holding: The number of differences for which the comparison holds, which are the wins.
        n_tied: The number that lie exactly on a boundary. They count as losses.
        diverged: The seeds or task indices at which a run diverged or failed. They count as losses too.
    """

    n_total: int
    n_holding: int
    n_tied: int
    diverged: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class ComparisonResult:
    """The result of one comparison. Its numbers are None if a trial is missing or not finite.

    Attributes:
        by_construction: Whether the trials cancel out, as in `a - a`, so that the difference is fixed whatever is
            measured.
        subject: What is compared. Files of earlier releases lack it, and `add_subjects` in
            `hypotest.analysis.effects` fills it in.
        n: The number of differences. For unpaired runs, it is the size of the smallest run group.
        points: The seed, class label or task index of each entry of `left.values` and `right.values`. Under
            `unit: example`, the examples are too many to list, so an entry is the mean over one class.
        estimate: The mean of `left - right`, or its median under the sign test.
        ci: The uncorrected 95% confidence interval of the mean difference.
        bounds: The confidence bounds that agree with the verdict, at the hypothesis's corrected significance levels. An
            infinite bound is None.
        uncertainty: The breakdown of the standard error, or None if sampling examples does not contribute to it.
        runs: If the runs are not paired by seed, the number of runs in each run group.
        dz: Cohen's d_z, the standardised mean difference.
        dz_ci: The 95% confidence interval of `dz`.
        p: The uncorrected p-value.
        p_skew: The uncorrected p-value with the skew allowance.
        links: The one-sided tests that make up the comparison.
        against_zero: The conventional two-sided test of whether the mean difference is zero.
        robust: An outlier-resistant fit to the same differences, which does not affect the verdict.
        leave_one_out: The seeds whose removal would change the hypothesis's verdict, each with the resulting verdict.
            It is None if the check was not run.
        benchmark: The results on each task, if the comparison averages over a benchmark's tasks.
        signs: The counts on which the sign test rests, if that is the plan's test.
        bias: How far a measure's bias on a finite test set may have raised the estimate, or lowered it if negative.
    """

    label: str
    relation: Relation
    margin: float
    by_construction: bool
    n: int
    left: SideResult
    right: SideResult
    subject: ComparisonSubject | None = None
    points: tuple[int, ...] = ()
    estimate: float | None = None
    ci: Interval | None = None
    bounds: DecisionBounds | None = None
    uncertainty: UncertaintyBreakdown | None = None
    runs: tuple[int, ...] = ()
    dz: float | None = None
    dz_ci: Interval | None = None
    p: float | None = None
    p_skew: float | None = None
    posterior_probability: float | None = None
    links: tuple[OneSidedTestResult, ...] = ()
    against_zero: TwoSidedTestResult | None = None
    prior_curve: PriorCurve | None = None
    leave_one_out: dict[int, Verdict] | None = None
    robust: RobustFit | None = None
    benchmark: BenchmarkResult | None = None
    signs: SignCounts | None = None
    bias: float = 0.0

    @property
    def one_sided_tests(self) -> tuple[OneSidedTestResult, ...]:
        """The one-sided tests that make up the comparison. This is another name for `links`."""
        return self.links

    @property
    def uses_sign_test(self) -> bool:
        """Whether the comparison was measured and the plan's test is the sign test, so that `signs` is set."""
        return self.signs is not None


@dataclass(frozen=True, kw_only=True)
class CheckResult:
    """The result of checking one comparison of a control or of a hypothesis's `given`.

    Attributes:
        rule: Whether the comparison had to hold in every seed or only on the mean.
        by_construction: Whether the trials cancel out, as in `a - a`, so that the difference is fixed whatever is
            measured.
        observed: The smallest and largest value checked. These are values of the measured side if the other side is a
            constant, and otherwise of `left - right`.
        seeds: The number of seeds that were checked, if the plan has looks over seeds.
        n_examples: The number of examples that were checked, if the plan has looks over examples.
        problem: The reason why the check could not be made, if so.
    """

    label: str
    models: tuple[str, ...]
    margin: float
    rule: Literal["every seed", "mean"]
    passed: bool
    by_construction: bool
    observed: Interval | None = None
    seeds: int | None = None
    n_examples: int | None = None
    failed_seeds: tuple[int, ...] = ()
    problem: str | None = None


@dataclass(frozen=True, kw_only=True)
class ControlResult:
    """The result of a control, which passes if all its checks do."""

    name: str
    passed: bool
    checks: tuple[CheckResult, ...]
    warnings: tuple[NoteText, ...] = ()
    warning_codes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _attach_codes(self, "warnings", "warning_codes")


@dataclass(frozen=True, kw_only=True)
class CleanAccuracyResult:
    """A model's accuracy without attack or corruption, on the images that a robustness hypothesis uses."""

    label: str
    mean: float


@dataclass(frozen=True, kw_only=True)
class LookResult:
    """The state of a hypothesis at one look. The p-values are nominal: not adjusted for looks or other hypotheses.

    Attributes:
        n: The size of this look: its number of seeds or, under looks over examples, of examples or clusters.
        estimates: The mean difference of each comparison.
        bounds: The decision bounds of each comparison.
        level: The threshold that `p_skew` must be below for the hypothesis to be supported.
        level_negation: The threshold that `p_negation_skew` must be below for it to be refuted.
    """

    n: int
    verdict: Verdict
    estimates: tuple[float | None, ...]
    bounds: tuple[DecisionBounds | None, ...]
    p: float
    p_skew: float
    level: float
    p_negation: float
    p_negation_skew: float
    level_negation: float


@dataclass(frozen=True, kw_only=True)
class ExampleLooks:
    """The planned looks of one hypothesis, under looks over examples.

    Attributes:
        sizes: The size of each look. The last is the whole split, and is the only one if the hypothesis needs it all.
        unit: What the sizes count.
    """

    sizes: tuple[int, ...]
    unit: Literal["example", "cluster"]


@dataclass(frozen=True, kw_only=True)
class HypothesisResult:
    """The verdict on one hypothesis, with the numbers behind it.

    `p_value` is the p-value to quote. The eight fields from `p` to `p_negation_skew_adjusted` hold all its variants.
    Those with `negation` in their name test the opposite of the prediction. Those with `skew` include the skew
    allowance, and are None in reports of format 1. Those with `adjusted` are corrected for multiple comparisons. If the
    plan has looks, all of them are also corrected for the repeated testing.

    Attributes:
        registered: The verdict as originally registered, if the hypothesis was later altered or its runs were repeated.
        p_value: The corrected p-value that the report prints. For a refuted hypothesis it is that of the negation, and
            for an invalid one it is None. It is filled in on construction.
        family_size: The number of hypotheses that the p-values were corrected over.
        deciding: The index of the comparison that refutes the prediction, or else of the weakest comparison.
        reasons: Why the verdict is invalid or inconclusive.
        reason_codes: The code of each reason.
        warnings: Notes that limit the scope of the verdict.
        warning_codes: The code of each warning.
        by_construction: Whether the trials cancel out in every comparison, so that no measurement matters.
        given: The checks of the hypothesis's preconditions.
        hierarchical: Random-effects fits over the hypothesis's models or over a benchmark's tasks.
        clean: Accuracies without attack or corruption, for a hypothesis about robustness.
        accepted: The flaws that the plan accepts for this hypothesis.
        looks: The result at each look so far, if the plan has looks.
        next_look: The size of the next look, if the hypothesis is undecided and those trials have not run.
        example_looks: The planned looks, if they count examples.
    """

    name: str
    verdict: Verdict
    status: Status
    registered: RegisteredVerdict | None = None
    null: str
    alternative: str
    predict: tuple[str, ...]
    margin: float
    p_value: float | None = None
    p: float
    p_adjusted: float
    p_negation: float
    p_negation_adjusted: float
    p_skew: float | None = None
    p_skew_adjusted: float | None = None
    p_negation_skew: float | None = None
    p_negation_skew_adjusted: float | None = None
    posterior_probability: float | None
    posterior_negation: float | None
    family_size: int
    deciding: int
    reasons: tuple[NoteText, ...]
    reason_codes: tuple[str, ...] = ()
    warnings: tuple[NoteText, ...]
    warning_codes: tuple[str, ...] = ()
    by_construction: bool
    comparisons: tuple[ComparisonResult, ...]
    given: tuple[CheckResult, ...] = ()
    hierarchical: tuple[HierarchicalFit, ...] = ()
    clean: tuple[CleanAccuracyResult, ...] = ()
    accepted: tuple[AcceptableFlaw, ...] = ()
    looks: tuple[LookResult, ...] = ()
    next_look: int | None = None
    example_looks: ExampleLooks | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "p_value", None if self.verdict == "invalid" else self.deciding_p)
        _attach_codes(self, "reasons", "reason_codes")
        _attach_codes(self, "warnings", "warning_codes")

    @property
    def deciding_comparison(self) -> ComparisonResult:
        """The comparison that refutes the prediction, or else the weakest comparison."""
        return self.comparisons[self.deciding]

    @property
    def deciding_p(self) -> float:
        """The corrected p-value with the skew allowance. For a refuted hypothesis, it is that of the negation."""
        # Reports of format 1 have no p-values with the skew allowance, so the plain ones stand in for them.
        if self.verdict == "refuted":
            return self.p_negation_skew_adjusted or self.p_negation_adjusted
        return self.p_skew_adjusted or self.p_adjusted


@dataclass(frozen=True, kw_only=True)
class ClassResult:
    """The mean over the seeds of one term of a `show` entry, on the examples of the class `label`."""

    label: int
    mean: float
    ci: Interval | None


@dataclass(frozen=True, kw_only=True)
class LayerResult:
    """How far a normalisation layer's statistics under a condition are from its stored ones, averaged over seeds."""

    name: str
    mean: float
    ci: Interval | None


@dataclass(frozen=True, kw_only=True)
class ShareResult:
    """A term's mean as a fraction of another term's mean.

    Attributes:
        of: The label of the denominator.
        whole: The mean of the denominator.
        share: The ratio, or None if the denominator cannot be distinguished from zero.
        ci: Fieller's 95% confidence interval of the ratio.
    """

    of: str
    whole: float
    share: float | None
    ci: Interval | None


@dataclass(frozen=True, kw_only=True)
class BinResult:
    """One bin of a reliability diagram: the images of all seeds whose top probability is in (`low`, `high`]."""

    low: float
    high: float
    images: int
    confidence: float
    accuracy: float


@dataclass(frozen=True, kw_only=True)
class SeriesResult:
    """The descriptive result of one term of a `show` entry. It does not affect any verdict.

    Attributes:
        measure: The entry's measure. It applies wherever the term does not name its own, as `ece(same)` does.
        term: The expression as the plan writes it.
        member: The label of the sweep member, if the expression covers a sweep.
        n_examples: The number of examples that the term was scored on, if the plan has looks over examples.
        values: The term's value for each of `seeds`.
        ci: The 95% confidence interval over seeds.
        ci_examples: The interval that also includes the variance from sampling examples. It is computed for a single
            network and for sweeps over attention heads or token positions.
        decided: For a difference in a sweep over attention heads or token positions, 1 or -1 if it is significantly
            above or below zero after correction for the number of members, and otherwise 0.
        problem: The reason why values are missing, if any are.
        classes: The term in each class, under `by: class`.
        bins: The non-empty bins, if the measure is a calibration error.
        layers: The value at each layer, for the measures that compare normalisation layers' running statistics.
        share: The term as a fraction of another, under `share_of`.
    """

    label: str
    model: str | None
    measure: str | None
    term: str
    member: str | None
    seeds: tuple[int, ...]
    n_examples: int | None = None
    values: tuple[float, ...] = ()
    mean: float | None = None
    ci: Interval | None = None
    ci_examples: Interval | None = None
    decided: int | None = None
    problem: str | None = None
    warnings: tuple[NoteText, ...] = ()
    warning_codes: tuple[str, ...] = ()
    classes: tuple[ClassResult, ...] = ()
    bins: tuple[BinResult, ...] = ()
    layers: tuple[LayerResult, ...] = ()
    share: ShareResult | None = None

    def __post_init__(self) -> None:
        _attach_codes(self, "warnings", "warning_codes")

    @property
    def interval(self) -> Interval | None:
        """The interval to display: `ci_examples` if there is one, and otherwise `ci`."""
        return self.ci_examples or self.ci


@dataclass(frozen=True, kw_only=True)
class Verdicts:
    """All results of a study. Index it by hypothesis name, or iterate over it, to get each `HypothesisResult`."""

    format: int = 1
    title: str
    analysis: AnalysisOptions
    hypotheses: tuple[HypothesisResult, ...]
    withdrawn: tuple[WithdrawnHypothesis, ...] = ()
    controls: tuple[ControlResult, ...] = ()
    show: dict[str, tuple[SeriesResult, ...]] = field(default_factory=dict)
    warnings: tuple[NoteText, ...] = ()
    warning_codes: tuple[str, ...] = ()
    # The version of hypotest and of each library that the analysis used, by package name.
    versions: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _attach_codes(self, "warnings", "warning_codes")

    def __getitem__(self, name: str) -> HypothesisResult:
        return {hypothesis.name: hypothesis for hypothesis in self.hypotheses}[name]

    def __iter__(self) -> Iterator[HypothesisResult]:
        return iter(self.hypotheses)

    def __contains__(self, name: object) -> bool:
        return any(name in (hypothesis.name, hypothesis) for hypothesis in self.hypotheses)

    def to_json(self) -> str:
        """Return the contents of verdict.json as strict JSON, which never contains NaN or Infinity."""
        values = get_type_adapter(Verdicts).dump_python(self, mode="json")
        return json.dumps(values, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
