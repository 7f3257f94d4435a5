"""The resolved form of a plan's predictions and `show` entries.

A `ResolvedHypothesis` consists of `Comparison`s, and each comparison is decided by one or two one-sided tests on the
difference of its sides. Each side is a `LinearCombination` of cells, and so is the term of a `ShownSeries`.
`plan.predictions` builds these objects, and a `Design` holds all those of one plan.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.schema import Hypothesis
from hypotest.spec.analysis import OneSidedTest, Relation, TaskRule, one_sided_tests_for

TaskStatistic = Literal["mean", "iqm", "improvement"]
"""The mean, the interquartile mean, or the probability that a run of one method beats a run of another."""


class TaskAverage(NamedTuple):
    """One use of `mean()`, `sum()`, `iqm()` or `improvement()` over the tasks of a benchmark.

    Attributes:
        statistic: The function. A sum is a multiple of the mean, so it counts as "mean".
        arguments: For each argument of the function, a mapping from each task's name to the argument's cells on that
            task. Only `improvement` has two arguments. An argument of `iqm` or `improvement` has one cell per task.
    """

    statistic: TaskStatistic
    arguments: tuple[Mapping[str, tuple[Cell, ...]], ...]

    @property
    def cells(self) -> list[Cell]:
        return [cell for argument in self.arguments for cells in argument.values() for cell in cells]


@dataclass(frozen=True)
class LinearCombination:
    """The expression `constant + sum(weight * trial)`, which is evaluated separately for each seed.

    Attributes:
        label: The expression as the plan writes it.
        weights: The weight of each cell's trial.
        constant: The constant term.
        task_averages: The averages over tasks that the expression contains. `iqm` and `improvement` are not linear in
            the trials. Before the weights are applied, the analysis therefore replaces their trials by numbers whose
            mean is the statistic (see `stats.tasks`).
    """

    label: str
    weights: Mapping[Cell, float] = field(default_factory=dict)
    constant: float = 0.0
    task_averages: tuple[TaskAverage, ...] = ()

    @property
    def nonlinear_statistics(self) -> frozenset[Hashable]:
        """The name and the weight of each `iqm` or `improvement` in the expression.

        `iqm(a)` and `mean(a)` have the same `weights`, so this is needed to tell them apart.
        """
        return frozenset(
            (average.statistic, self.weights[average.cells[0]])
            for average in self.task_averages
            if average.statistic != "mean"
        )

    def plus(self, other: "LinearCombination", factor: float, label: str) -> "LinearCombination":
        """Return `self + factor * other`, with the given label."""
        weights = dict(self.weights)
        for cell, weight in other.weights.items():
            weights[cell] = weights.get(cell, 0.0) + factor * weight
        constant = self.constant + factor * other.constant
        return LinearCombination(label, weights, constant, self.task_averages + other.task_averages)

    def times(self, factor: float, label: str) -> "LinearCombination":
        """Return `factor * self`, with the given label."""
        return LinearCombination(label).plus(self, factor, label)

    def with_label(self, label: str) -> "LinearCombination":
        """Return the same combination under another label."""
        return self.times(1, label)

    def cancels_out(self, catalog: Catalog) -> bool:
        """Return whether all trials cancel out, which leaves only the constant."""
        # Checking the first seed alone is cheap, and usually shows already that some trial remains.
        return not (self.weights_by_identity(catalog, n_seeds=1) or self.weights_by_identity(catalog))

    def weights_by_identity(self, catalog: Catalog, n_seeds: int | None = None) -> dict[Hashable, float]:
        """Return the weights keyed by the identity of the trials, instead of by the plan's names for them.

        Cells that are the same measurement under different names are merged, and weights that cancel are dropped. If
        `n_seeds` is given, only the trials of that many first seeds decide whether two cells are the same.
        """
        weights: dict[Hashable, float] = {}
        for cell, weight in self.weights.items():
            trial_identities = tuple(catalog.trial_identity(cell, seed) for seed in catalog.seeds(cell.model)[:n_seeds])
            weights[trial_identities] = weights.get(trial_identities, 0.0) + weight
        largest = max(map(abs, self.weights.values()), default=0.0)
        return {
            trial_identities: weight for trial_identities, weight in weights.items() if abs(weight) > 1e-12 * largest
        }


class TermScope(NamedTuple):
    """The model and measure that a term refers to when it does not name them itself.

    An entry that lists several models or measures is repeated for each. `label` tells these repetitions apart, and is
    empty if there is only one.
    """

    model: str | None
    measure: str | None
    label: str


@dataclass(frozen=True)
class Comparison:
    """One relation between two sides of a prediction, for one model, measure and sweep member.

    The prediction `a < b < c` gives the two comparisons `a < b` and `b < c`.

    Attributes:
        left: The left side, as a linear combination of cells.
        relation: One of `<`, `>`, `~` (equivalent within the margin) and `!=`.
        right: The right side.
        margin: The smallest difference that matters, in the measure's units.
        seeds: The seeds over which the sides are compared. For unpaired runs, the seeds of the smallest group.
        scope: The default model and measure of the terms.
        is_constant: Whether the trials cancel out, so that the difference is the same whatever is measured.
        base_models: The models from which the compared models are derived.
        dependency_models: The compared models, their source models, and the base models of both.
        independent_groups: The run groups, if the runs are not paired by seed or belong to different tasks. Each group
            is itself a `Comparison`, whose difference is that group's part of the whole difference: `a - b` has the
            parts `a` and `-b`.
        task_rule: "sampled" or "fixed" if the runs are grouped by a benchmark's tasks, and otherwise None.
        task: If this object is a run group of such a comparison, the task that its runs belong to.
    """

    left: LinearCombination
    relation: Relation
    right: LinearCombination
    margin: float
    seeds: tuple[int, ...]
    scope: TermScope
    is_constant: bool
    base_models: frozenset[str] = frozenset()
    dependency_models: frozenset[str] = frozenset()
    independent_groups: tuple["Comparison", ...] = ()
    task_rule: TaskRule | None = None
    task: str | None = None

    @property
    def is_grouped_by_task(self) -> bool:
        """Whether the runs are grouped by a benchmark's tasks, which may be sampled or fixed."""
        return self.task_rule is not None

    @property
    def is_over_sampled_tasks(self) -> bool:
        """Whether the claim is about new tasks (`tasks: sampled`), so that each task is one observation."""
        return self.task_rule == "sampled"

    @property
    def task_averages(self) -> tuple[TaskAverage, ...]:
        return self.difference.task_averages

    @property
    def tasks(self) -> tuple[str, ...]:
        """The tasks over which the comparison averages. It is empty for a comparison that is not over tasks."""
        return tuple(self.task_averages[0].arguments[0]) if self.task_averages else ()

    @property
    def improvement_range(self) -> tuple[float, float] | None:
        """The smallest and largest possible value of `left - right`, if it consists of `improvement()` and constants.

        Each `improvement()` is a probability, so `improvement(a, b) > 0.5` has the range (-0.5, 0.5). For any other
        comparison, the result is None.
        """
        averages, difference = self.task_averages, self.difference
        if not averages or any(average.statistic != "improvement" for average in averages):
            return None
        # The factor of each `improvement()`, such as 2 in `2 * improvement(a, b)`, is spread evenly over the tasks.
        factors = [difference.weights[average.cells[0]] * len(self.tasks) for average in averages]
        return (
            difference.constant + sum(factor for factor in factors if factor < 0),
            difference.constant + sum(factor for factor in factors if factor > 0),
        )

    @cached_property
    def task_by_cell(self) -> dict[Cell, str]:
        """The task of each cell, in a comparison over tasks."""
        arguments = (argument for average in self.task_averages for argument in average.arguments)
        return {cell: task for argument in arguments for task, cells in argument.items() for cell in cells}

    @property
    def run_groups(self) -> tuple["Comparison", ...]:
        """The independent groups of runs. Trials are paired by seed within a group, but not between groups."""
        return self.independent_groups or (self,)

    @property
    def run_group_weights(self) -> list[float]:
        """For each run group, the absolute weight with which its mean enters the difference, after normalisation.

        In an unpaired `a > b`, each of the two groups has the weight 1. In a mean over 26 data sets, each data set's
        group has the weight 1/26.
        """
        magnitudes = [max(map(abs, group.difference.weights.values())) for group in self.run_groups]
        # The weights are normalised to add up to the number of measured sides: 2 in `a > b`, and 1 in `a > 0.9`. Two
        # sides show as weights of both signs in the difference. If a single group holds both, they count as one.
        n_distinct_signs = len({weight > 0 for weight in self.difference.weights.values()})
        n_sides = min(n_distinct_signs, len(self.run_groups))
        return [magnitude * n_sides / sum(magnitudes) for magnitude in magnitudes]

    @property
    def max_seeds(self) -> int:
        """The number of seeds in the largest group of runs."""
        return max(len(group.seeds) for group in self.run_groups)

    def with_first_seeds(self, n_seeds: int) -> "Comparison":
        """Return the comparison restricted to its first `n_seeds` seeds."""
        return replace(
            self,
            seeds=self.seeds[:n_seeds],
            independent_groups=tuple(group.with_first_seeds(n_seeds) for group in self.independent_groups),
        )

    @property
    def text(self) -> str:
        return f"{self.left.label} {self.relation} {self.right.label}"

    @property
    def label(self) -> str:
        """The comparison's text, preceded by its model or measure if the entry has several."""
        return f"{self.scope.label}: {self.text}" if self.scope.label else self.text

    @cached_property
    def difference(self) -> LinearCombination:
        """The left side minus the right side."""
        return self.left.plus(self.right, factor=-1, label=self.label)

    @property
    def cells(self) -> tuple[Cell, ...]:
        return tuple(self.difference.weights)

    @cached_property
    def models(self) -> frozenset[str]:
        return frozenset(cell.model for cell in self.cells)

    @property
    def models_invalidated_on_failure(self) -> frozenset[str]:
        """The models that are invalidated if this comparison is a control and fails.

        A base model that a derived model is compared with is left out. Otherwise one failure would invalidate every
        other model derived from the same base.
        """
        return self.models - self.base_models

    @property
    def is_against_constant(self) -> bool:
        """Whether one of the sides is a plain number."""
        return not (self.left.weights and self.right.weights)

    @property
    def one_sided_tests(self) -> tuple[OneSidedTest, ...]:
        return one_sided_tests_for(self.relation, self.margin)


@dataclass(frozen=True)
class ResolvedHypothesis:
    """A hypothesis whose predictions have been resolved into comparisons.

    Attributes:
        name: The hypothesis's name in the plan.
        hypothesis: Its entry in the plan.
        comparisons: The comparisons that must all hold for the hypothesis to be supported.
        given: The comparisons of its preconditions.
    """

    name: str
    hypothesis: Hypothesis
    comparisons: tuple[Comparison, ...]
    given: tuple[Comparison, ...]

    @property
    def cells(self) -> tuple[Cell, ...]:
        return collect_cells(self.comparisons)

    @property
    def max_seeds(self) -> int:
        """The largest number of seeds that the hypothesis can use."""
        return max(comparison.max_seeds for comparison in self.comparisons)

    def depends_on(self, control: Comparison) -> bool:
        """Return whether the control checks a model that this hypothesis uses, directly or as a base or source."""
        return any(
            comparison.dependency_models & control.models_invalidated_on_failure for comparison in self.comparisons
        )


@dataclass(frozen=True)
class ShownSeries:
    """One term of a `show` entry, for one model, measure and sweep member.

    Attributes:
        value: The term, as a linear combination of cells.
        seeds: The seeds for which it is computed.
        scope: The default model and measure of the term.
        term: The term as the plan writes it.
        member: The label of the sweep member, or None if the term is not a sweep.
        denominator: The entry's `share_of` term. If it is set, the value is also reported as a share of it.
    """

    value: LinearCombination
    seeds: tuple[int, ...]
    scope: TermScope
    term: str
    member: str | None
    denominator: LinearCombination | None = None

    @property
    def cells(self) -> tuple[Cell, ...]:
        return tuple(dict.fromkeys([*self.value.weights, *(self.denominator.weights if self.denominator else ())]))


def collect_cells(comparisons: Iterable[Comparison]) -> tuple[Cell, ...]:
    """Return the distinct cells of the comparisons, in order of first use."""
    return tuple(dict.fromkeys(cell for comparison in comparisons for cell in comparison.cells))
