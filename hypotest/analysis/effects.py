"""Restate a comparison as the effect that a reader cares about, in the measure's own unit.

The tests work on `left - right`, with any constants included. That misleads a reader: for two identical models,
`new > main - 0.01` has the difference 0.01, which looks like a gain. An `Effect` moves the constants into the
threshold, so that the same comparison reads "new minus main is 0, and had to be above -0.01". For `same > 0.95`, the
effect is the value of `same` itself. Only the presentation changes, and never a test.
"""

import math
import re
import sys
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from hypotest.analysis.interpretation import get_mean_and_bounds, has_equal_differences
from hypotest.analysis.results import (
    BenchmarkResult,
    ComparisonResult,
    ComparisonSubject,
    SideResult,
    SideSubject,
    Verdicts,
)
from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.comparisons import Comparison, LinearCombination
from hypotest.plan.design import Design
from hypotest.spec.analysis import Relation, one_sided_tests_for
from hypotest.stats.differences import Interval

_ACCURACY_NAME = re.compile(r"(?<![a-z])(acc|accuracy|top.?[15])(?![a-z])", re.IGNORECASE)
_ENDS_WITH_NUMBER = re.compile(r"(?P<name>.*[^-+*/ ]) (?P<number>[-+] (\d+\.?\d*|\.\d+)(e[-+]?\d+)?)")
_REVERSED_RELATION: dict[Relation, Relation] = {"<": ">", ">": "<", "~": "~", "!=": "!="}


def add_subjects(verdicts: Verdicts, design: Design) -> Verdicts:
    """Return the verdicts with the `subject` of every comparison filled in from the design.

    A subject describes what is compared, so that the report can put it into words: the measures, the model, and what
    each side stands for.

    If a comparison already has a subject, its `is_proportion` is kept, because it may have been inferred from the
    measured values, which the design does not always know. It only decides whether numbers are printed as percentages.
    """
    hypotheses = []
    for hypothesis, claim in zip(verdicts, design.hypotheses, strict=True):
        comparisons = []
        for result, comparison in zip(hypothesis.comparisons, claim.comparisons, strict=True):
            subject = _find_subject(comparison, design.catalog)
            if result.subject:
                subject = replace(subject, is_proportion=result.subject.is_proportion)
            comparisons.append(replace(result, subject=subject))
        hypotheses.append(replace(hypothesis, comparisons=tuple(comparisons)))
    return replace(verdicts, hypotheses=tuple(hypotheses))


def _find_subject(comparison: Comparison, catalog: Catalog) -> ComparisonSubject:
    measures = tuple(dict.fromkeys(cell.measure for cell in comparison.cells))
    # A hypothesis that lists several models or measures is repeated for each. `scope` holds the model and the measure
    # of this repetition, and a label that names whichever of the two varies. The label is empty if neither does.
    scope = comparison.scope
    is_repeated_over_models = scope.model is not None and scope.label not in ("", scope.measure)
    task_scales = {catalog.task_scale(measure) for measure in measures}
    # A logarithm, a normalised score or a probability of improvement is no longer a share of the examples.
    keeps_unit_of_measure = task_scales <= {None, "none"} and all(
        average.statistic != "improvement" for average in comparison.task_averages
    )
    return ComparisonSubject(
        measures=measures,
        model=scope.model if is_repeated_over_models else None,
        is_proportion=keeps_unit_of_measure and all(_is_proportion(measure, catalog) for measure in measures),
        left=_find_side_subject(comparison.left),
        right=_find_side_subject(comparison.right),
        task_scale=task_scales.pop() if len(task_scales) == 1 else None,
    )


def _is_proportion(measure: str, catalog: Catalog) -> bool:
    """Return whether a measure is a share of the examples. Lying in [0, 1] is not enough, since a loss may too."""
    info = catalog.measure_info(measure)
    # An accuracy-like measure lies in [0, 1] with a chance level near 0. A binary one scores each example 0 or 1.
    return info.is_accuracy_like and (info.is_binary or bool(_ACCURACY_NAME.search(measure)))


def _find_side_subject(side: LinearCombination) -> SideSubject:
    """Describe one side of a comparison. For example, `main - 0.01` has the name "main" and the offset -0.01.

    `is_level` says that the side is a value of the measure, such as `a` or `(a + b) / 2`, and not a difference.
    That is its name in `verdict.json`. The code reads it through the property `is_value_of_measure`.
    """
    if not side.weights:
        return SideSubject(name=side.label, kind="number", offset=side.constant, is_level=True)
    name, offset = side.label, 0.0
    match = _ENDS_WITH_NUMBER.fullmatch(side.label)
    if match and math.isclose(float(match["number"].replace(" ", "")), side.constant):
        name, offset = match["name"], side.constant
    if side.task_averages:
        return _find_subject_over_tasks(side, name, offset)
    if list(side.weights.values()) != [1]:
        is_value_of_measure = math.isclose(math.fsum(side.weights.values()), 1)
        return SideSubject(name=name, kind="expression", offset=offset, is_level=is_value_of_measure)
    (cell,) = side.weights
    if offset != side.constant:  # The constant is written in another way, as in `0.01 + main` or `main - 1 / 100`.
        name, offset = ".".join(filter(None, (cell.model, cell.condition))), side.constant
    if name.strip("`") == cell.condition:
        return SideSubject(name=cell.condition, kind="condition", offset=offset, is_level=True)
    # A name of the form `MEASURE(...)` is described as an expression. `MODEL` and `MODEL.CONDITION` count as models.
    return SideSubject(name=name, kind="expression" if "(" in name else "model", offset=offset, is_level=True)


def _find_subject_over_tasks(side: LinearCombination, name: str, offset: float) -> SideSubject:
    """Describe a side that averages over tasks. If it is a single, plain average, name its statistic and methods."""
    # In `improvement(a, b)`, the cells of `b` have negative weights, but their scores are first transformed to have a
    # mean of zero (see `stats.tasks`). Only the weights of the first argument therefore tell a value from a difference.
    cells_of_first_arguments: set[Cell] = set()
    for task_average in side.task_averages:
        cells_by_task = task_average.arguments[0]
        cells_of_first_arguments.update(*cells_by_task.values())
    is_value_of_measure = math.isclose(math.fsum(side.weights[cell] for cell in cells_of_first_arguments), 1)
    subject = SideSubject(name=name, kind="expression", offset=offset, is_level=is_value_of_measure)
    average, *other_averages = side.task_averages
    names_by_argument = [
        {_name_method(cell, task) for task, cells in argument_cells_by_task.items() for cell in cells}
        for argument_cells_by_task in average.arguments
    ]
    has_one_cell_per_task = len(side.weights) == sum(map(len, average.arguments))
    is_plain = is_value_of_measure and has_one_cell_per_task and not other_averages and offset == side.constant
    if not is_plain or any(len(names) > 1 for names in names_by_argument):
        return subject
    return replace(subject, statistic=average.statistic, methods=tuple(names.pop() for names in names_by_argument))


def _name_method(cell: Cell, task: str) -> str:
    """Return the name of a cell's model and condition without its task: `ours` for `ours[cifar10]`."""
    return ".".join(filter(None, (cell.model, cell.condition))).replace(f"[{task}]", "")


@dataclass(frozen=True)
class EffectTerm:
    """One of the quantities that an effect compares, with its mean and its value for each seed.

    The numbers leave out any constant that the prediction adds. For `main - 0.01`, they are those of `main`.
    """

    subject: SideSubject
    mean: float | None
    values: tuple[float, ...]


class Effect:
    """A comparison's first term minus its second, or its only term if the other side is a plain number.

    All numbers are in the unit that the report prints, which is percent if the measure is a proportion.

    Attributes:
        result: The comparison that is restated.
        what_is_compared: The measures and the model that it is about, and what each side stands for.
        sides_are_exchanged: Whether the sides were exchanged to put the measured one first, so that `0 < x` reads
            `x > 0`.
        first: The first term.
        second: The second term, or None if the first is compared with a number.
        relation: The predicted relation of the first term to the second.
        thresholds: The values of the effect at which the prediction starts or stops to hold, in ascending order.
    """

    def __init__(self, result: ComparisonResult) -> None:
        assert result.subject
        self.result = result
        self.what_is_compared = result.subject
        self._unit_factor = 100 if self.what_is_compared.is_proportion else 1
        self.sides_are_exchanged = result.left.is_plain_number and not result.right.is_plain_number
        left, right = (
            self._to_term(result.left, self.what_is_compared.left),
            self._to_term(result.right, self.what_is_compared.right),
        )
        self.first, other = (right, left) if self.sides_are_exchanged else (left, right)
        self.second = None if other.subject.kind == "number" else other
        self._offset = self.first.subject.offset - other.subject.offset
        self.relation = _REVERSED_RELATION[result.relation] if self.sides_are_exchanged else result.relation
        boundaries = {test.boundary for test in one_sided_tests_for(result.relation, result.margin)}
        self.thresholds = sorted(map(self.convert_difference, boundaries))

    def _to_term(self, side: SideResult, subject: SideSubject) -> EffectTerm:
        mean = None if side.mean is None else self._unit_factor * _subtract(side.mean, subject.offset)
        return EffectTerm(subject, mean, tuple(self._unit_factor * (value - subject.offset) for value in side.values))

    def convert_difference(self, difference: float) -> float:
        """Convert a value of `left - right` to the value of the effect."""
        return self._unit_factor * _subtract(-difference if self.sides_are_exchanged else difference, self._offset)

    def convert_interval(self, interval: Interval) -> Interval:
        """Convert an interval of `left - right` to an interval of the effect."""
        low, high = sorted(map(self.convert_difference, interval))
        return low, high

    @property
    def terms(self) -> list[EffectTerm]:
        return [self.first, self.second] if self.second else [self.first]

    @property
    def is_value_of_measure(self) -> bool:
        """Whether the effect is a value of the measure, as opposed to a difference."""
        return self.second is None and self.first.subject.is_value_of_measure

    @property
    def is_probability_of_improvement(self) -> bool:
        """Whether the terms are probabilities of improvement, as opposed to values in the measure's unit."""
        return self.result.benchmark is not None and self.result.benchmark.statistics == ("improvement",)

    @property
    def has_ratio(self) -> bool:
        """Whether the effect is a difference of two mean logarithms, so that its exponential is a ratio."""
        statistics = self.result.benchmark.statistics if self.result.benchmark else ()
        is_logarithm = self.what_is_compared.task_scale == "log" and "improvement" not in statistics
        return is_logarithm and self.second is not None and all(term.subject.is_value_of_measure for term in self.terms)

    @property
    def is_measured(self) -> bool:
        """Whether every trial that the comparison needs exists. If not, the effect has no estimate and no bounds."""
        return self.result.estimate is not None

    @property
    def estimate(self) -> float:
        mean, _bounds = get_mean_and_bounds(self.result)
        return self.convert_difference(mean)

    @property
    def bounds(self) -> Interval:
        """The confidence bounds that agree with the verdict. They may be infinite."""
        _mean, bounds = get_mean_and_bounds(self.result)
        return self.convert_interval(bounds)

    @property
    def precision_interval(self) -> Interval | None:
        """The interval whose width says how many digits of the estimate mean something."""
        # The sign test's estimate is a median, but the 95% confidence interval is that of the mean.
        if self.result.uses_sign_test:
            return self.bounds if all(map(math.isfinite, self.bounds)) else None
        # If all differences are equal, the 95% confidence interval has no width, but the bounds may have one.
        if has_equal_differences(self.result) and all(map(math.isfinite, self.bounds)):
            return self.bounds
        return self.convert_interval(self.result.ci) if self.result.ci else None

    def get_predicted_ranges(self, low: float, high: float) -> list[Interval]:
        """Return the ranges of the effect, between `low` and `high`, in which the prediction holds."""
        lowest, highest = self.thresholds[0], self.thresholds[-1]
        below, above = (low, lowest), (highest, high)
        return {"<": [below], ">": [above], "~": [(lowest, highest)], "!=": [below, above]}[self.relation]


class SupportRequirement(NamedTuple):
    """The limit that an estimate, or the margin of an equivalence, must pass for the prediction to be supported.

    `value` is not finite if the sample is too small to support the prediction at all.
    """

    kind: Literal["min_estimate", "max_estimate", "min_margin"]
    value: float


def compute_support_requirement(effect: Effect) -> SupportRequirement:
    """Return what it would take to support the prediction, with the same sample size and the same noise.

    A prediction is supported if a confidence bound lies beyond its threshold. For example, if the prediction is `a > b`
    and the lower bound is 0.5 below the estimate, the estimate has to exceed 0.5.
    """
    low, high = effect.bounds
    to_lower_bound, to_upper_bound = effect.estimate - low, high - effect.estimate
    lowest, highest = effect.thresholds[0], effect.thresholds[-1]
    if effect.relation == "~":
        # Both bounds of an equivalence must lie within the margin, so it has to exceed half of their distance.
        return SupportRequirement("min_margin", (to_lower_bound + to_upper_bound) / 2)
    if effect.relation == ">" or (effect.relation == "!=" and effect.estimate >= (lowest + highest) / 2):
        return SupportRequirement("min_estimate", highest + to_lower_bound)
    return SupportRequirement("max_estimate", lowest - to_upper_bound)


def build_planned_effect(comparison: Comparison, design: Design) -> Effect:
    """Return the effect of a comparison that has not been measured, which is enough to state its prediction."""
    subject = _find_subject(comparison, design.catalog)
    task_rule = design.plan.analysis.tasks  # "sampled" or "fixed", if the claims are over tasks.
    benchmark = None
    if task_rule and comparison.tasks:
        statistics = tuple(dict.fromkeys(average.statistic for average in comparison.task_averages))
        benchmark = BenchmarkResult(
            rule=task_rule, statistics=statistics, scale=subject.task_scale, n_tasks=len(comparison.tasks)
        )
    # `constant` says that the side is a plain number, and is read through the property `is_plain_number`.
    left, right = (
        SideResult(label=side.label, constant=not side.weights) for side in (comparison.left, comparison.right)
    )
    return Effect(
        ComparisonResult(
            label=comparison.label,
            relation=comparison.relation,
            margin=comparison.margin,
            by_construction=comparison.is_constant,  # Whether the trials cancel out, as in `a - a`.
            n=len(comparison.seeds),
            left=left,
            right=right,
            subject=subject,
            benchmark=benchmark,
        )
    )


def to_ratio(log_ratio: float) -> float:
    """Convert a difference of natural logarithms to a ratio. One that is too large for a float becomes infinite."""
    return math.exp(log_ratio) if log_ratio < math.log(sys.float_info.max) else math.inf


def _subtract(value: float, offset: float) -> float:
    """Return `value - offset`, or exactly 0 if the two differ only by floating-point error."""
    return 0.0 if math.isclose(value, offset, rel_tol=1e-12) else value - offset
