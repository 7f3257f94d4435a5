"""Options for reading a table of results that another program wrote, and for mapping its rows to trials.

This module also holds the heuristics that guess from a column's name what the column contains.
"""

import re
from dataclasses import dataclass, field
from typing import Literal

from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list
from hypotest.spec.measures.base import check_range
from hypotest.spec.options import Options, internal_option, non_default_fields, option
from hypotest.spec.table_metrics import TABLE_METRICS, MetricName, TableMetric
from hypotest.spec.task_scale import ReferenceScores, TaskScale

UNBOUNDED_MEASURE_WORDS = r"loss|nll|time|seconds|ms|latency|steps?|epochs?|norm|ratio|count|r?mse|mae|distance|kl"
"""A regular expression for words that, in a measure's name, suggest that it has no upper bound."""
ACCURACY_WORDS = r"acc|accuracy|top ?[15]|f1|auc|auroc|precision|recall|map|m?iou|dice|confidence|probe|success"
"""A regular expression for words in the name of an accuracy-like measure, which is a fraction or a percentage."""
# Regular expressions for the words in a column's name that show which direction of its values is better.
LOWER_IS_BETTER_WORDS = r"loss|nll|err|error|perplexity|ppl|r?mse|mae|wer|cer|fid"
HIGHER_IS_BETTER_WORDS = r"acc|accuracy|f1|auc|auroc|bleu|rouge|reward|m?iou|dice"
_SCORE_WORDS = rf"{LOWER_IS_BETTER_WORDS}|{HIGHER_IS_BETTER_WORDS}|val|valid|validation|dev|score"
_PROGRESS_PATTERN = re.compile(r"(?<![a-z])(epoch|step|iter|iteration|round|update)s?$", re.IGNORECASE)
_TASK_PATTERN = re.compile(
    r"(?<![a-z])(data[ _]?set|task|env|environment|game|benchmark|corpus)s?([ _.-]?(name|id))?$", re.IGNORECASE
)

HEADER_ROLES = ("model", "condition", "seed", "example", "cluster")
"""The placeholders that a measure's `column` may contain. For example, "acc_{seed}" reads the seed from "acc_3"."""


def split_camel_case(header: str) -> str:
    """Return the header with a space inserted at each camelCase boundary."""
    return re.sub(r"([a-z])([A-Z])", r"\1 \2", header).strip()


def has_word(header: str, words: str) -> bool:
    """Return whether the header contains a whole word that matches the regular expression `words`."""
    return bool(re.search(rf"(?<![a-z])({words})(?![a-z])", split_camel_case(header).lower()))


def is_progress_column(header: str) -> bool:
    """Return whether a column's name says that it counts the epochs or steps of a run."""
    return bool(_PROGRESS_PATTERN.search(split_camel_case(header)))


def is_task_column(header: str) -> bool:
    """Return whether a column's name suggests that it holds the data sets or environments of a benchmark."""
    return bool(_TASK_PATTERN.search(split_camel_case(header)))


def is_score_column(header: str) -> bool:
    """Return whether a column's name says that it holds a score, such as a validation loss."""
    return has_word(header, _SCORE_WORDS) and not is_progress_column(header)


@dataclass(frozen=True, kw_only=True)
class ExcludedValues(Options):
    """Values that a row must not have, written as `{not: VALUES}` under `where`."""

    not_: tuple[str, ...] = option("The values that a row must not have in this column", min_length=1)


@dataclass(frozen=True, kw_only=True)
class BestRowRule(Options):
    """Chooses among the rows of a run by taking the lowest or highest value of a column."""

    min: str | None = option("Use the row with the lowest value in this column", None, min_length=1)
    max: str | None = option("Use the row with the highest value in this column", None, min_length=1)

    def __post_init__(self) -> None:
        if bool(self.min) == bool(self.max):
            remedy = 'Write "best: {min: val_loss}" or "best: {max: val_accuracy}".'
            raise InputError('"best" needs either "min" or "max".', remedy, code="best_needs_direction", where=())

    @property
    def column(self) -> str:
        return str(self.min or self.max)


@dataclass(frozen=True, kw_only=True)
class TableOptions(Options):
    """How results are read from files. `model`, `condition` and `measure` may be patterns like "{method}[{dataset}]".

    Such a pattern combines the entries of several columns into one name.
    """

    path: str = option(
        'The file to read, or a pattern such as "{model}/seed_{seed}/*.json", relative to the plan', min_length=1
    )
    rows: str | None = option(
        "The key of the list of rows inside a JSON document, such as log_history", None, min_length=1
    )
    line: str | None = option(
        'For a text log, the form of the lines that are rows, such as "step {step} loss {loss} *"', None, min_length=1
    )
    beside: str | None = option(
        "A YAML or JSON file, relative to each result file, whose keys are further columns", None, min_length=1
    )
    sheet: str | None = option('The sheet to read from a workbook, or a pattern such as "{model}"', None, min_length=1)
    where: dict[str, tuple[str, ...] | ExcludedValues] = field(
        default_factory=dict,
        metadata={
            "description": (
                "A filter on the rows. For each column, give the value or values to keep, or {not: VALUES} for those "
                "to leave out"
            )
        },
    )
    text: tuple[str, ...] | None = option(
        'The columns under "where" that are compared as text, so that 1.10 differs from 1.1. By default, a column is '
        'compared as text if "where" gives it a number in quotes',
        None,
    )
    model: str | None = option(
        'The column that names the model of each row. The default is "model"', None, min_length=1
    )
    seed: str | None = option('The column that holds the seed of each row. The default is "seed"', None, min_length=1)
    task: str | None = option(
        "The column that names the data set or environment on which each model was trained anew. It makes each model "
        "a family with one member for each task",
        None,
        min_length=1,
    )
    tasks: tuple[str, ...] = option(
        "The tasks that every model must have. Other tasks are left out. Without this list, the table decides which "
        "tasks there are, and no hypothesis is confirmatory",
        (),
    )
    example: str | None = option(
        "The column that names the item of each row, if one trained model is scored on many items",
        None,
        min_length=1,
    )
    cluster: str | None = option(
        "The column that groups examples that are not independent, such as the passage that several questions are "
        "about",
        None,
        min_length=1,
    )
    examples: tuple[int, ...] = option(
        "The number of examples that the table must contain. If its test sets differ in size, list the sizes", ()
    )
    condition: str | None = option(
        'The column that names the condition of each row. The default is "condition"', None, min_length=1
    )
    measure: str | None = option(
        'The column that names the measure of each row. The default is "measure"', None, min_length=1
    )
    value: str | None = option(
        'The column that holds the values, in a table with one row per measure. The default is "value"',
        None,
        min_length=1,
    )
    repeats: Literal["error", "first", "last", "mean"] = option(
        "What to do if several rows belong to one trial: stop with an error, use the first or the last row, or take "
        "their mean",
        "error",
    )
    order: str | None = option(
        "The column, such as a step or a time, that decides which row is the first or the last. By default it is the "
        "order in the file",
        None,
    )
    best: BestRowRule | None = option(
        "Use the best row of each run according to a validation score, as in {min: val_loss}", None
    )
    decimal: Literal["point", "comma"] | None = option(
        "The decimal separator. It is needed only if the numbers in the file are ambiguous", None
    )
    block_count: int = internal_option(DEFAULT_BLOCK_COUNT, stored_as="blocks")
    """The number of blocks that the examples are divided into."""
    rejects_order_by_scores: bool = internal_option(False, stored_as="order_is_checked")
    """Whether to reject an `order` column whose values look like scores."""
    seeds_given_as_count: bool = internal_option(False, stored_as="seeds_are_counted")
    """Whether the plan gives its seeds as a count, in which case the table may number them from 0 or from 1."""

    def __post_init__(self) -> None:
        if min(self.examples, default=2) < 2:
            raise InputError(
                f'"examples" must be at least 2 for a statistical test, but is {min(self.examples)}.',
                "Give the number of examples that the table must contain.",
                code="too_few_examples",
                where=("examples",),
            )
        if self.tasks and not self.task:
            remedy = 'Name the column that holds the tasks, as in task: "COLUMN".'
            raise InputError(
                '"tasks" needs "task", which is not set.', remedy, code="option_needs_tasks", where=("tasks",)
            )
        for position, task in enumerate(self.tasks):
            if task in self.tasks[:position]:
                raise InputError(
                    f'the task "{task}" is listed twice.',
                    "List each task once.",
                    code="duplicate_task",
                    where=("tasks", position),
                )
        if self.order and self.repeats not in ("first", "last"):
            problem = f'"order" has no effect with "repeats: {self.repeats}".'
            raise InputError(
                problem,
                'Write "repeats: first" or "repeats: last", or remove "order".',
                code="option_has_no_effect",
                where=("order",),
            )
        if self.best and self.repeats != "error":
            problem = (
                '"best" cannot be combined with "repeats", because both decide what to do with several rows of one '
                "trial."
            )
            raise InputError(problem, "Keep one of the two.", code="best_and_repeats", where=("repeats",))

    @property
    def required_values(self) -> dict[str, tuple[str, ...]]:
        """The entries of `where` that list the values a row must have, as opposed to values it must not have."""
        return {column: values for column, values in self.where.items() if not isinstance(values, ExcludedValues)}

    @property
    def ranking_column(self) -> str | None:
        """The column that decides which row is used when a trial has several, or None."""
        return self.best.column if self.best else self.order


@dataclass(frozen=True, kw_only=True)
class ListedModel(Options):
    """A model that the table must contain."""

    seeds: tuple[int, ...] | None = option(
        'The seeds that the table must contain for this model. By default they are the plan\'s "seeds"',
        None,
        min_length=1,
    )


@dataclass(frozen=True, kw_only=True)
class TableMeasure(Options):
    """A measure whose values are read from a table of results."""

    column: str | None = option(
        "The name of the measure in the table. By default it is the same as in the plan. A placeholder such as {seed} "
        "or {example} reads the seed or the example from the column headers",
        None,
        min_length=1,
    )
    measure: MetricName | None = option(
        "A metric to compute from each example's prediction and label, or from its log-likelihood. Without it, the "
        "measure is the mean of a column of scores",
        None,
    )
    prediction: str | None = option(
        'The column of the predicted classes, scores or texts. The default is "prediction"', None, min_length=1
    )
    label: str | None = option(
        'The column of the true classes, numbers or reference texts. The default is "label"', None, min_length=1
    )
    positive: str | None = option(
        "The label of the positive class, for f1 and auroc. auroc needs it unless the labels are 0 and 1",
        None,
        min_length=1,
    )
    log_likelihood: str | None = option(
        'For perplexity, the column of each text\'s total log-likelihood in nats. The default is "log_likelihood"',
        None,
        min_length=1,
    )
    weight: str | None = option(
        "The column of each example's weight, such as its number of words or tokens", None, min_length=1
    )
    pass_at: int | None = option(
        "Score each example by the chance that at least one of this many attempts succeeds. Each row is one attempt",
        None,
        ge=1,
    )
    pass_all: int | None = option(
        "Score each example by the chance that all of this many attempts succeed. Each row is one attempt", None, ge=1
    )
    values: dict[str, float] = field(
        default_factory=dict,
        # In the example, C and I are the grades "correct" and "incorrect".
        metadata={"description": "The number that each word in the column stands for, such as {C: 1, I: 0}"},
    )
    scale: float = option(
        "A factor by which every value is multiplied. For example, 0.01 converts percentages to fractions", 1.0
    )
    range: tuple[float, ...] | None = option("The smallest and the largest possible value, after scaling", None)
    missing: float | None = option(
        "The score, after scaling, to give an example or a run whose value is empty or NaN", None
    )
    task_scale: TaskScale | None = option(
        "How the values are made comparable between tasks: none, log, or {low: ..., high: ...} with a number or a "
        "column for each",
        None,
    )
    has_task_in_headers: bool = internal_option(False)
    """Whether the task is read from the column headers, as with `column: "acc_{task}"`.

    This is stored, instead of being worked out from `column`, because `{task}` was not a special placeholder in plans
    that were locked in file format 2 or earlier.
    """

    def __post_init__(self) -> None:
        if self.scale == 0:
            raise InputError(
                '"scale" is 0, which would turn every value into 0.',
                "Give another factor, such as 0.01 to convert percentages to fractions.",
                code="zero_scale",
                where=("scale",),
            )
        check_range(self.range)
        self._check_metric_options()
        if self.task_scale == "log" and self.missing is not None and self.missing <= 0:
            raise InputError(
                f'"missing" is {self.missing:g}, but "task_scale: log" needs values above 0.',
                'Give failed runs a score above 0, or use another "task_scale".',
                code="log_of_non_positive",
                where=("missing",),
            )
        if self.range and self.missing is not None and not self.range[0] <= self.missing <= self.range[1]:
            problem = f'"missing" is {self.missing:g}, which is outside the measure\'s range {list(self.range)}.'
            raise InputError(
                problem,
                "Give a score within the range, in the units after scaling.",
                code="missing_score_outside_range",
                where=("missing",),
            )

    def _check_metric_options(self) -> None:
        """Raise an error if an option does not apply to the measure's metric, or if one that it needs is absent."""
        # An empty `values` mapping counts as not given.
        keys_in_plan = [key for key, value in non_default_fields(self).items() if value != {}]
        # Each of these keys makes the measure a metric, instead of the plain mean of a column.
        metric_selector = next(
            (key for key in ("measure", "pass_at", "pass_all", "weight") if key in keys_in_plan), None
        )
        allowed_keys = self.metric.options if self.metric else ("column", "values", "scale", "range", "missing")
        for key in keys_in_plan:
            if key in (*allowed_keys, metric_selector, "task_scale", "has_task_in_headers"):
                continue
            if metric_selector:
                problem = f'"{key}" cannot be combined with "{metric_selector}: {getattr(self, metric_selector)}".'
                remedy = f'Remove "{key}". This metric takes the options {format_list(allowed_keys)}.'
            else:
                problem = f'"{key}" needs "measure", which is not set.'
                suitable_metric = next(name for name, metric in TABLE_METRICS.items() if key in metric.options)
                remedy = f'Name the metric to compute, as in "measure: {suitable_metric}".'
            raise InputError(problem, remedy, code="option_not_for_metric", where=(key,))
        if self.counts_attempts and self.missing not in (None, 0, 1):
            problem = f'"missing" is {self.missing:g}, but an attempt must either succeed or fail.'
            raise InputError(problem, 'Write "missing: 0".', code="attempts_not_binary", where=("missing",))
        if self.measure == "f1" and self.positive is None:
            raise InputError(
                '"measure: f1" needs "positive", which is the label of the class that it scores.',
                'Add "positive", or write "measure: macro_f1" for the mean over all classes.',
                code="missing_key",
                where=("measure",),
            )

    @property
    def named_metric(self) -> MetricName | None:
        """The metric that the plan names under the key `measure`, such as "f1", if any."""
        return self.measure

    @property
    def metric_name(self) -> str | None:
        """The measure's key in `TABLE_METRICS`, or None if it is the plain mean of a column."""
        if self.measure:
            return self.measure
        if self.counts_attempts:
            return "pass_at_k" if self.pass_at else "pass_all_k"
        return "weighted_mean" if self.weight else None

    @property
    def metric(self) -> TableMetric | None:
        return TABLE_METRICS[self.metric_name] if self.metric_name else None

    @property
    def is_mean_of_examples(self) -> bool:
        """Whether a trial's value is the unweighted mean of one score for each example.

        An example's score may come from several rows, as under pass@k.
        """
        return self.metric is None or self.metric.is_mean_of_examples

    @property
    def is_mean_of_rows(self) -> bool:
        """Whether each row has a score of its own, and a trial's value is simply the mean of those scores.

        Unlike `is_mean_of_examples`, this is false for pass@k.
        """
        return self.metric_name in (None, "accuracy")

    @property
    def counts_attempts(self) -> bool:
        """Whether an example has several rows, each of which is an attempt that succeeded or failed."""
        return bool(self.pass_at or self.pass_all)

    @property
    def explicit_value_column(self) -> str | None:
        """The column of the scores, predictions or log-likelihoods, or None if it has the measure's own name."""
        if self.measure == "perplexity":
            return self.log_likelihood or "log_likelihood"
        return (self.prediction or "prediction") if self.measure else self.column

    def get_value_column(self, name: str) -> str:
        """Return the column of the scores, predictions or log-likelihoods, given the measure's name in the plan."""
        return self.explicit_value_column or name

    @property
    def value_column_option_name(self) -> str:
        """The option that names `explicit_value_column`."""
        if not self.measure:
            return "column"
        return "log_likelihood" if self.measure == "perplexity" else "prediction"

    @property
    def label_column(self) -> str | None:
        """The column of the labels, or None if the measure needs none."""
        needs_labels = self.metric and self.metric.labels  # `labels` is the type of the labels, or None.
        return (self.label or "label") if needs_labels else None

    @property
    def roles_in_headers(self) -> tuple[str, ...]:
        """The roles, such as "seed" or "example", that the `column` pattern captures from the headers."""
        roles = tuple(role for role in HEADER_ROLES if "{" + role + "}" in (self.explicit_value_column or ""))
        return (*roles, "task") if self.has_task_in_headers else roles

    @property
    def reference_columns(self) -> tuple[str, ...]:
        """The columns from which `task_scale` takes its `low` and `high`."""
        return tuple(self.task_scale.columns.values()) if isinstance(self.task_scale, ReferenceScores) else ()

    def looks_like_accuracy(self, name: str) -> bool:
        """Return whether the measure's name suggests a proportion such as accuracy, F1 or AUC."""
        if self.measure:
            return self.measure in ("accuracy", "f1", "macro_f1", "auroc")
        return self.name_has_word(name, ACCURACY_WORDS) and not self.name_has_word(name, UNBOUNDED_MEASURE_WORDS)

    def name_has_word(self, name: str, words: str) -> bool:
        """Return whether `name` (the measure's name in the plan) or `column` has a word that matches `words`."""
        return has_word(f"{name} {self.column or ''}", words)
