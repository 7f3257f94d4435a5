"""The design: a plan whose predictions have been resolved into comparisons between cells.

A `Design` holds one `ResolvedHypothesis` per hypothesis. Each of these consists of `Comparison`s, and each comparison
is decided by one or two one-sided tests on the difference of its sides. From these the design derives which trials must
run and how much detail each must store. `plan.predictions` builds the design, and every later stage reads it.

Each side of a comparison is reduced to a `LinearCombination` of cells.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.schema import Hypothesis, Plan
from hypotest.spec.analysis import OneSidedTest, Relation, SamplingUnit, TaskRule, one_sided_tests_for
from hypotest.spec.notes import Note

TrialBudget = Mapping[Cell, int | tuple[int, ...]]
"""The trials to collect for each cell: either the number of its first seeds, or the seeds themselves.

Under looks over examples, a cell has one seed. The number is then the size of the look up to which it is scored.
"""

ALL_EXAMPLES = 2**62
"""The size of a look that covers any whole split."""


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
    def task_of(self) -> dict[Cell, str]:
        """The task of each cell, in a comparison over tasks."""
        arguments = (argument for average in self.task_averages for argument in average.arguments)
        return {cell: task for argument in arguments for task, cells in argument.items() for cell in cells}

    @property
    def run_groups(self) -> tuple["Comparison", ...]:
        """The independent groups of runs. Trials are paired by seed within a group, but not between groups."""
        return self.independent_groups or (self,)

    @property
    def run_group_weights(self) -> list[float]:
        """The weight of each group's runs in its side: 1 in `a > b`, and 1/26 in a mean over 26 data sets."""
        magnitudes = [max(map(abs, group.difference.weights.values())) for group in self.run_groups]
        signs = {weight > 0 for weight in self.difference.weights.values()}
        # The weights are normalised to add up to the number of measured sides: 2 in `a > b`, and 1 in `a > 0.9`.
        n_sides = min(len(signs), len(magnitudes))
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
    def checked_models(self) -> frozenset[str]:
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
        return any(comparison.dependency_models & control.checked_models for comparison in self.comparisons)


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


@dataclass(frozen=True)
class Design:
    """A plan resolved into cells and comparisons.

    Attributes:
        plan: The plan itself.
        catalog: The models, conditions and measures that the plan's source offers.
        hypotheses: The resolved hypotheses, in the plan's order.
        controls: The comparisons of each control, by name.
        shows: The series of each `show` entry, by name.
        trial_budget: In a plan with looks, how many seeds or examples of each cell to measure now. None means all.
        look_size: Under looks over examples, the size of the look that this design is restricted to, if any.
    """

    plan: Plan
    catalog: Catalog
    hypotheses: tuple[ResolvedHypothesis, ...]
    controls: dict[str, tuple[Comparison, ...]]
    shows: dict[str, tuple[ShownSeries, ...]]
    trial_budget: TrialBudget | None = None
    look_size: int | None = None

    @cached_property
    def looks_count_examples(self) -> bool:
        return self.plan.looks_count_examples

    def can_stop_early(self, comparisons: Iterable[Comparison]) -> bool:
        """Return whether these comparisons can be judged at an interim look. Some need all examples of their splits."""
        if not self.looks_count_examples:
            return True
        for comparison in comparisons:
            if comparison.tasks or not all(map(self.catalog.can_be_scored_in_parts, comparison.cells)):
                return False
            # Under `unit: example`, a control or a given may compare terms that are scored on different examples. Such
            # scores cannot be paired, so there is no statistical test that could settle the comparison early.
            if self.plan.analysis.unit == "example" and len(set(map(self.catalog.scored_data, comparison.cells))) > 1:
                return False
        return True

    @property
    def checks(self) -> list[Comparison]:
        """The comparisons of all controls and givens."""
        return [*self._all_controls, *(comparison for claim in self.hypotheses for comparison in claim.given)]

    def at_look(self, size: int) -> "Design":
        """Return the design as seen by the look after `size` seeds or examples, with all later ones removed."""
        return replace(self, look_size=size) if self.looks_count_examples else self._with_first_seeds(size)

    def _with_first_seeds(self, n_seeds: int) -> "Design":
        def truncate(comparisons: Iterable[Comparison]) -> tuple[Comparison, ...]:
            return tuple(comparison.with_first_seeds(n_seeds) for comparison in comparisons)

        catalog = self.catalog.with_first_seeds(n_seeds)
        claims = tuple(
            replace(claim, comparisons=truncate(claim.comparisons), given=truncate(claim.given))
            for claim in self.hypotheses
        )
        controls = {name: truncate(control) for name, control in self.controls.items()}
        shows = {}
        for name, show in self.shows.items():
            shows[name] = tuple(replace(series, seeds=series.seeds[:n_seeds]) for series in show)
        return Design(self.plan, catalog, claims, controls, shows)

    @property
    def resamples_examples(self) -> bool:
        """Whether the uncertainty includes the sampling of test examples, in addition to the seeds."""
        analysis = self.plan.analysis
        return self.catalog.has_examples and analysis.examples == "sampled" and analysis.unit == "seed"

    @cached_property
    def cells_with_block_sums(self) -> frozenset[Cell]:
        """The cells for which a sum of scores per block is stored, so that their examples can be resampled."""
        return frozenset().union(*self._resampled_cell_groups)

    @cached_property
    def cells_with_batch_sums(self) -> frozenset[tuple[Cell, int]]:
        """The (cell, batch size) pairs for which a sum of scores per batch is also stored.

        Test-time adaptation makes the examples of a batch depend on each other. Every cell that is combined with an
        adapted cell must therefore be resampled by the same batches.
        """
        pairs: set[tuple[Cell, int]] = set()
        for cells in self._resampled_cell_groups:
            batch_size = self.catalog.adaptation_batch_size(cells)
            if batch_size:
                pairs.update((cell, batch_size) for cell in cells)
        return frozenset(pairs)

    @cached_property
    def _resampled_cell_groups(self) -> list[tuple[Cell, ...]]:
        """The cells of each comparison or shown term whose uncertainty includes the sampling of examples."""
        if not self.resamples_examples:
            return []
        comparisons = (comparison for claim in self.hypotheses for comparison in claim.comparisons)
        # The differences between sampled tasks already contain the noise of their test examples.
        groups = [comparison.cells for comparison in comparisons if comparison.task_rule != "sampled"]
        for show in self.shows.values():
            for series in show:
                # With a single seed, the interval of a share (`share_of`) is computed from the blocks of examples.
                if series.denominator and len(series.seeds) == 1:
                    groups.append(series.cells)
                if self.has_example_interval(series):
                    groups.append(tuple(series.value.weights))
        return groups

    def has_example_interval(self, series: ShownSeries) -> bool:
        """Return whether the interval of a shown term includes the sampling of examples.

        It does in three cases:

        - The term's models have the same weights in every seed, as a single checkpoint does.
        - The term is a sweep over attention heads or token positions.
        - The term is a sweep over layers or channels, and has only one seed.
        """
        cells = series.value.weights
        sweeps = list(filter(None, map(self.catalog.layer_sweep, cells)))
        is_single_network = all(self.catalog.is_single_network(cell.model) for cell in cells)
        # `is_drawn_as_map` is true for the sweeps over heads or token positions, which the report draws as heat maps.
        return is_single_network or any(sweep.is_drawn_as_map or len(series.seeds) == 1 for sweep in sweeps)

    def cells_storing_blocks(self, *, is_pilot: bool) -> frozenset[Cell]:
        """Return the cells whose block sums are stored.

        A pilot stores them for every cell, because the final plan may test a cell that the pilot only shows. They
        are also stored for every cell under looks over examples, where they are needed to test whether a control
        already holds clearly enough to skip the remaining examples.
        """
        stores_all = (is_pilot or self.looks_count_examples) and self.resamples_examples
        return self.cell_set if stores_all else self.cells_with_block_sums

    @property
    def expected_trials(self) -> tuple[tuple[str, str, str, tuple[int, ...]], ...]:
        """The model, condition, measure and seeds of each cell, in the form that a manifest stores."""
        return tuple((*cell, self.seeds_of(cell)) for cell in self.cells)

    @cached_property
    def cells_with_example_scores(self) -> frozenset[Cell]:
        """The cells for which the score of every example is stored.

        All cells need this if the unit of analysis is the example or the class. Otherwise it is needed only for a
        Wilcoxon or permutation test over the examples of a single network.
        """
        analysis = self.plan.analysis
        if analysis.unit != "seed":
            return self.cell_set
        if not self.resamples_examples or analysis.test == "t":
            return frozenset()
        cells: list[Cell] = []
        for claim in self.hypotheses:
            for comparison in claim.comparisons:
                if comparison.max_seeds == 1 or all(map(self.catalog.is_single_network, comparison.models)):
                    cells.extend(comparison.cells)
        return frozenset(cells)

    def sampling_unit(self, claim: ResolvedHypothesis) -> SamplingUnit:
        """Return the unit (seed, example, class or task) of which more would be needed to decide the hypothesis."""
        if any(comparison.task_rule == "sampled" for comparison in claim.comparisons):
            return "task"
        only_examples_vary = self.resamples_examples and (
            claim.max_seeds == 1 or all(map(self.catalog.is_same_for_all_seeds, claim.cells))
        )
        return "example" if only_examples_vary else self.plan.analysis.unit

    @cached_property
    def cells(self) -> tuple[Cell, ...]:
        """Every cell that a control, a hypothesis or a `show` entry uses. No other cell is run."""
        cells: list[Cell] = []
        for control in self.controls.values():
            cells.extend(collect_cells(control))
        for claim in self.hypotheses:
            cells.extend(collect_cells(claim.comparisons + claim.given))
        for show in self.shows.values():
            for series in show:
                cells.extend(series.cells)
        return tuple(dict.fromkeys(cells))

    @cached_property
    def cell_set(self) -> frozenset[Cell]:
        return frozenset(self.cells)

    @cached_property
    def models(self) -> tuple[str, ...]:
        """The models that some cell measures, and their source models."""
        return tuple(dict.fromkeys([*(cell.model for cell in self.cells), *self.source_models]))

    @cached_property
    def source_models(self) -> tuple[str, ...]:
        """The models on which attacks or derived data are computed. Each comes after those that its training needs."""
        return tuple(dict.fromkeys(source for cell in self.cells for source in self.catalog.source_models(cell)))

    @cached_property
    def cells_shown_by_class(self) -> frozenset[Cell]:
        """The cells of the `show` entries that have `by: class`."""
        cells: list[Cell] = []
        for name, show in self.shows.items():
            if self.plan.show[name].by:
                for series in show:
                    cells.extend(series.value.weights)
        return frozenset(cells)

    def controls_for(self, claim: ResolvedHypothesis) -> list[Comparison]:
        """Return the comparisons of the controls whose failure would invalidate the hypothesis."""
        indices: set[int] = set()
        for comparison in claim.comparisons:
            for model in comparison.dependency_models:
                indices.update(self._control_indices_by_model[model])
        return [self._all_controls[index] for index in sorted(indices)]

    @cached_property
    def _all_controls(self) -> list[Comparison]:
        return [comparison for control in self.controls.values() for comparison in control]

    @cached_property
    def _control_indices_by_model(self) -> dict[str, list[int]]:
        """For each model, the indices in `_all_controls` of the comparisons that check it."""
        indices: dict[str, list[int]] = defaultdict(list)
        for index, comparison in enumerate(self._all_controls):
            for model in comparison.checked_models:
                indices[model].append(index)
        return indices

    def notes_for(self, claim: ResolvedHypothesis) -> list[Note]:
        """Return the notes on a hypothesis that its author should see before the run.

        Notes limit what a verdict means, but never invalidate it.
        """
        notes = list(dict.fromkeys(note for cell in claim.cells for note in self.catalog.notes(cell)))
        if claim.hypothesis.margin == 0 and all(comparison.relation == "!=" for comparison in claim.comparisons):
            notes.append(
                Note("not_refutable", 'A "!=" prediction without a margin can be supported, but never refuted.')
            )
        for comparison in claim.comparisons:
            if (
                comparison.tasks
                and comparison.is_against_constant
                and self.depends_on_units_under_log_scale(comparison)
            ):
                text = (
                    f'Under "task_scale: log", the number in "{comparison.label}" is compared with the natural '
                    "logarithm of the measure, and not with the measure itself."
                )
                notes.append(Note("number_on_log_scale", text))
        return notes

    def depends_on_units_under_log_scale(self, comparison: Comparison) -> bool:
        """Return whether the difference depends on the units of measures whose logarithm is taken (`task_scale: log`).

        Changing the units, say from seconds to minutes, adds the same number to each logarithm.
        That cancels out in `a - b`, but not in `a - 0.9 * b`.
        """
        weights = comparison.difference.weights
        log_term_weights = [
            weight for cell, weight in weights.items() if self.catalog.task_scale(cell.measure) == "log"
        ]
        return abs(sum(log_term_weights)) > 1e-9 * sum(map(abs, log_term_weights))

    def required_comparisons(self, claim: ResolvedHypothesis) -> tuple[Comparison, ...]:
        """Return the comparisons in which a missing trial would invalidate the hypothesis."""
        return *claim.comparisons, *claim.given, *self.controls_for(claim)

    def cells_for_look(self, claim: ResolvedHypothesis) -> tuple[Cell, ...]:
        """Return the cells that must reach a look before the hypothesis is judged there.

        Under looks over examples, controls and givens are left out, because they have looks of their own.
        """
        return claim.cells if self.looks_count_examples else collect_cells(self.required_comparisons(claim))

    def trials(self, cells: Iterable[Cell] | None = None) -> Iterator[tuple[Cell, int]]:
        """Yield (cell, seed) for each trial of `cells`, or of all cells by default."""
        for cell in self.cells if cells is None else cells:
            for seed in self.seeds_of(cell):
                yield cell, seed

    def seeds_of(self, cell: Cell) -> tuple[int, ...]:
        """Return the seeds to measure for a cell, limited by the trial budget if there is one."""
        seeds = self.catalog.seeds_of(cell)
        budget = self.trial_budget[cell] if self.trial_budget else len(seeds)
        return seeds[:budget] if isinstance(budget, int) else budget


def collect_cells(comparisons: Iterable[Comparison]) -> tuple[Cell, ...]:
    """Return the distinct cells of the comparisons, in order of first use."""
    return tuple(dict.fromkeys(cell for comparison in comparisons for cell in comparison.cells))
