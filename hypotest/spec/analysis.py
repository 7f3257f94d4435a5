"""Options of the statistical analysis, and the one-sided tests that make up a comparison."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from hypotest.spec.errors import InputError
from hypotest.spec.options import Options, internal_option, option

Unit = Literal["seed", "example", "class"]
"""What a statistical test counts as one independent observation."""
TestName = Literal["t", "wilcoxon", "permutation", "sign"]
Relation = Literal["<", ">", "~", "!="]
Verdict = Literal["supported", "refuted", "inconclusive", "invalid"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
MAX_SKEW = 3
MAX_LOOKS = 20
EARLY_CHECK_LEVEL = 0.001
"""The significance level for passing a control early, in an interim analysis that has scored only some examples.

If the control's p-value on those examples is below this level, it is not checked on the rest of its split.
"""
TaskRule = Literal["sampled", "fixed"]
"""Whether a claim over a benchmark is about new tasks like the benchmark's, or about its own tasks alone."""
TaskScaleName = Literal["none", "log", "normalised"]
"""How a measure is made comparable between tasks: not at all, by its logarithm, or by a low and a high score."""
SamplingUnit = Literal["seed", "example", "class", "task"]
"""What a study needs more of to decide a hypothesis. It can differ from the plan's `Unit`.

For example, more seeds do not help if only the examples vary, or if the claim is about new tasks.
"""
MIN_FIXED_TASKS = 5
"""The smallest number of tasks for which `tasks: fixed` uses a test that pools the variances of the tasks.

With fewer tasks, that test errs too often, so each seed's mean over the tasks counts as one observation instead.
"""

_INCOMPATIBLE_OPTIONS = {
    ("folds", "paired"): "the t test for cross-validation pairs the results by fold",
    ("folds", "test"): "only the t test has a correction for cross-validation",
    ("folds", "looks"): "looks need independent runs, but the folds of a cross-validation share their data",
    ("folds", "unit"): "in a cross-validation, the observations are the folds",
    ("paired", "test"): "unpaired runs are always compared with Welch's t test",
    ("paired", "unit"): "this unit pairs the scores of a single network by example or by class",
    ("tasks", "unit"): "over a benchmark, the observations are tasks or runs",
    ("fixed tasks", "test"): "only the t test can pool the variances of the tasks",
    ("fixed tasks", "folds"): "the folds of a cross-validation are not independent runs on a task",
    ("looks", "unit: class"): "each look adds seeds or examples, but no classes",
}
"""Pairs of options that cannot both be set, each with the reason that the error message gives.

An option counts as set if it differs from its default, so "paired" stands for `paired: false`.
"""


@dataclass(frozen=True, kw_only=True)
class AnalysisOptions(Options):
    """The statistical rule by which every hypothesis of the plan is decided."""

    alpha: float = option(
        "The significance level. A p-value must be below it after the correction for multiple hypotheses",
        0.05,
        gt=0,
        lt=0.5,
    )
    correction: Literal["holm", "bonferroni", "none"] = option(
        "How the p-values are corrected for testing several hypotheses", "holm"
    )
    test: TestName = option(
        "The one-sided paired test that is applied to each comparison. The sign test claims a win in most seeds, and "
        "the others a difference in the mean",
        "t",
    )
    posterior: float = option(
        "The posterior probability that the Bayesian analysis must reach for a verdict", 0.95, ge=0.5, lt=1
    )
    prior_scale: float = option(
        "The scale of the Cauchy prior on the standardised effect size", 0.70710678, ge=1e-3, le=1e3
    )
    unit: Unit = option(
        "What the test counts as independent observations. With example or class, the model must have a single seed",
        "seed",
    )
    examples: Literal["sampled", "fixed"] = option(
        "What the hypotheses are about: new examples from the same distribution as the test set (sampled), or this "
        "test set alone (fixed)",
        "sampled",
    )
    tasks: TaskRule | None = option(
        "What an average over a benchmark's tasks is about: new tasks like these (sampled), or these tasks alone "
        "(fixed). With it, the members of the families in mean(), iqm() and improvement() are tasks. For a table with "
        '"task", the default is sampled',
        None,
    )
    skew: float | Literal["auto"] = option(
        "How much skewness of the differences the test allows for: auto, or a number from 0 (which assumes symmetry) "
        "to 3",
        "auto",
    )
    looks: tuple[int, ...] = option(
        "The numbers of seeds at which to run an interim analysis, such as [5, 10]. If every network has one seed, "
        "they count examples, such as [250, 1000, 4000]. The last analysis always uses all of them",
        (),
    )
    spending: Literal["pocock", "obrien_fleming"] = option(
        "The alpha-spending function, which divides the significance level among the looks", "pocock"
    )
    paired: bool = option(
        "Whether runs are paired by seed. If false, the groups of runs are compared with Welch's t test", True
    )
    folds: int | None = option(
        "The number of folds, if the seeds in a table are the folds of a cross-validation", None, ge=2
    )
    round_off: float | None = option(
        "The relative tolerance within which two values count as equal. By default it follows from their "
        "floating-point precision",
        None,
        ge=0,
        lt=1,
    )
    rule_version: int = internal_option(2)
    """The version of the decision rule. A plan keeps the version under which it was locked."""

    def __post_init__(self) -> None:
        if self.skew != "auto" and not 0 <= self.skew <= MAX_SKEW:
            problem = f'"skew" must be auto or a number from 0 to {MAX_SKEW}, but is {self.skew:g}.'
            raise InputError(
                problem,
                f'Write "skew: auto", or a number from 0 to {MAX_SKEW}.',
                code="skew_out_of_range",
                where=("skew",),
            )
        looks_increase_from_two = all(earlier < later for earlier, later in itertools.pairwise((1, *self.looks)))
        if len(self.looks) > MAX_LOOKS or not looks_increase_from_two:
            problem = (
                f'"looks" must list at most {MAX_LOOKS} increasing numbers of seeds or examples, starting at 2 or '
                f"more, but is {list(self.looks)}."
            )
            raise InputError(
                problem, 'For example, write "looks: [5, 10, 20]".', code="invalid_looks", where=("looks",)
            )
        if self.spending != "pocock" and not self.looks:
            raise InputError(
                '"spending" has no effect without "looks".',
                'Add "looks", such as "looks: [5, 10]", or remove "spending".',
                code="option_has_no_effect",
                where=("spending",),
            )
        self._reject_incompatible_options()

    @property
    def allows_more_skew_at_small_levels(self) -> bool:
        """Whether `skew: auto` assumes more skewness when a correction for many hypotheses makes alpha small."""
        return self.rule_version >= 2

    @property
    def pools_unpaired_groups(self) -> bool:
        """Whether the skew allowance for unpaired runs uses an effective sample size that combines all their groups.

        Each group is weighted by its share of the variance. Otherwise the size of the smallest group is used.
        """
        return self.rule_version >= 2

    @property
    def accounts_for_measure_bias(self) -> bool:
        """Whether the bias that a measure such as the calibration error has on a finite test set is allowed for."""
        return self.rule_version >= 2

    @property
    def show_can_set_default_measure(self) -> bool:
        """Whether a measure that only a `show` entry names can be the default for the hypotheses, as in older plans."""
        return self.rule_version < 2

    @property
    def controls_draw_by_text_length(self) -> bool:
        """Whether a matched control at a fixed token position takes each text's length into account.

        The control draws its random sites from those that can affect the network's output, and these depend on the
        length: position 6, for example, is the last token of some texts but not of others. If this is false, all texts
        draw from the sites that affect the output for one sample text.
        """
        return self.rule_version >= 2

    @property
    def recognises_tasks(self) -> bool:
        """Whether a table's column of tasks, and a statistic over tasks such as `iqm(a)`, are recognised by name."""
        return self.rule_version >= 2

    @property
    def reads_lists_as_curves(self) -> bool:
        """Whether a list in a table's column of scores is a curve. Otherwise it is text."""
        return self.rule_version >= 2

    @property
    def allows_for_rare_examples_in_membership_auc(self) -> bool:
        """Whether `membership_auc` gets the allowance for rare examples."""
        return self.rule_version >= 2

    def look_schedule(self, max_size: int) -> tuple[int, ...]:
        """Return the size of each look, for a hypothesis that has `max_size` seeds or examples in total."""
        interim_looks = [look for look in self.looks if look < max_size]
        return (*interim_looks, max_size)

    def _reject_incompatible_options(self) -> None:
        # Each option as the plan writes it, or None if the option is at its default.
        settings = {
            "folds": f"folds: {self.folds}" if self.folds else None,
            # Sampled tasks give one paired difference each, whether or not the runs within a task are paired.
            "paired": None if self.paired or self.tasks == "sampled" else "paired: false",
            "tasks": f"tasks: {self.tasks}" if self.tasks else None,
            "fixed tasks": "tasks: fixed" if self.tasks == "fixed" else None,
            "looks": "looks" if self.looks else None,
            "unit": None if self.unit == "seed" else f"unit: {self.unit}",
            "unit: class": "unit: class" if self.unit == "class" else None,
            "test": None if self.test == "t" else f"test: {self.test}",
        }
        for (first, second), reason in _INCOMPATIBLE_OPTIONS.items():
            if settings[first] and settings[second]:
                problem = f'"{settings[first]}" cannot be combined with "{settings[second]}": {reason}.'
                option_name = first.split()[-1]  # For "fixed tasks", the option is "tasks".
                raise InputError(
                    problem, "Remove one of the two.", code="incompatible_analysis_options", where=(option_name,)
                )


class OneSidedTest(NamedTuple):
    """A test of whether the mean difference lies on one side of a boundary.

    Attributes:
        predicted_sign: 1 if the mean is predicted to lie above the boundary, and -1 if below.
        boundary: The value that the mean difference is tested against.
    """

    predicted_sign: Literal[1, -1]
    boundary: float


def one_sided_tests_for(relation: Relation, margin: float) -> tuple[OneSidedTest, ...]:
    """Return the one-sided tests that make up a comparison with this relation and margin.

    All of the tests must pass, except for `!=`, where one is enough.
    """
    # Unlike `-margin`, the subtraction does not give -0.0 for a margin of 0.
    low, high = 0.0 - margin, margin
    tests_by_relation: dict[Relation, tuple[OneSidedTest, ...]] = {
        "<": (OneSidedTest(predicted_sign=-1, boundary=low),),
        ">": (OneSidedTest(predicted_sign=1, boundary=high),),
        "~": (OneSidedTest(predicted_sign=1, boundary=low), OneSidedTest(predicted_sign=-1, boundary=high)),
        "!=": (OneSidedTest(predicted_sign=-1, boundary=low), OneSidedTest(predicted_sign=1, boundary=high)),
    }
    return tests_by_relation[relation]


def canonical_comparison(left: Hashable, relation: str, right: Hashable) -> Hashable:
    """Return a key that is equal for equivalent comparisons, such as `a < b` and `b > a`, or `a ~ b` and `b ~ a`."""
    if relation == "<":
        return "<", left, right
    if relation == ">":
        return "<", right, left
    return relation, frozenset({left, right})
