"""The design: a plan whose predictions have been resolved into comparisons between cells.

A `Design` holds the plan's hypotheses, controls and shown terms (see `comparisons`). From these it derives which trials
must run and how much detail each must store. `plan.predictions` builds the design, and every later stage reads it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.comparisons import (
    Comparison,
    ResolvedHypothesis,
    ShownSeries,
    collect_cells,
)
from hypotest.plan.schema import Plan
from hypotest.spec.analysis import SamplingUnit
from hypotest.spec.notes import Note

TrialBudget = Mapping[Cell, int | tuple[int, ...]]
"""The trials to collect for each cell: either the number of its first seeds, or the seeds themselves.

Under looks over examples, a cell has one seed. The number is then the size of the look up to which it is scored.
"""

ALL_EXAMPLES = 2**62
"""The size of a look that covers any whole split."""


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
        example_look_size: Under looks over examples, the size of the look that this design is restricted to, if any.
    """

    plan: Plan
    catalog: Catalog
    hypotheses: tuple[ResolvedHypothesis, ...]
    controls: dict[str, tuple[Comparison, ...]]
    shows: dict[str, tuple[ShownSeries, ...]]
    trial_budget: TrialBudget | None = None
    example_look_size: int | None = None

    @cached_property
    def looks_count_examples(self) -> bool:
        return self.plan.looks_count_examples

    def can_stop_early(self, comparisons: Iterable[Comparison]) -> bool:
        """Return whether these comparisons can be judged at an interim look. Some need all examples of their splits."""
        if not self.looks_count_examples:
            return True
        for comparison in comparisons:
            # A look scores only some of a cell's examples, which must be possible without the others.
            if comparison.tasks or not all(map(self.catalog.can_be_scored_in_parts, comparison.cells)):
                return False
            # Without a bound on the scores, a few examples that a look lacks could outweigh all that it holds.
            if not all(self.catalog.measure_info(cell.measure).is_bounded for cell in comparison.cells):
                return False
            # Under `unit: example`, a control or a given may compare terms that are scored on different examples. Such
            # scores cannot be paired, so there is no statistical test that could settle the comparison early.
            # `scored_data` identifies a cell's examples by their data set and split.
            if self.plan.analysis.unit == "example" and len(set(map(self.catalog.scored_data, comparison.cells))) > 1:
                return False
        return True

    @property
    def control_and_given_comparisons(self) -> list[Comparison]:
        """The comparisons of all controls and givens."""
        return [*self._all_controls, *(comparison for claim in self.hypotheses for comparison in claim.given)]

    def at_look(self, size: int) -> "Design":
        """Return the design as seen by the look after `size` seeds or examples, with all later ones removed."""
        return replace(self, example_look_size=size) if self.looks_count_examples else self._with_first_seeds(size)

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
    def includes_example_uncertainty(self) -> bool:
        """Whether the uncertainty includes the sampling of test examples, in addition to the seeds."""
        analysis = self.plan.analysis
        return self.catalog.has_per_example_scores and analysis.examples == "sampled" and analysis.unit == "seed"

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
        if not self.includes_example_uncertainty:
            return []
        comparisons = (comparison for claim in self.hypotheses for comparison in claim.comparisons)
        # The differences between sampled tasks already contain the noise of their test examples.
        groups = [comparison.cells for comparison in comparisons if not comparison.is_over_sampled_tasks]
        for show in self.shows.values():
            for series in show:
                # A `show` entry with `share_of: TERM` also reports each value as a fraction of that term, which is the
                # `denominator`. With a single seed, the interval of this fraction comes from the blocks of examples.
                if series.denominator and len(series.seeds) == 1:
                    groups.append(series.cells)
                if self.has_example_interval(series):
                    weight_by_cell = series.value.weights
                    groups.append(tuple(weight_by_cell))
        return groups

    def has_example_interval(self, series: ShownSeries) -> bool:
        """Return whether the interval of a shown term includes the sampling of examples.

        It does in three cases:

        - The term's models have the same weights in every seed, as a single checkpoint does.
        - The term is a sweep over attention heads or token positions.
        - The term is a sweep over layers or channels, and has only one seed.
        """
        cells = series.value.weights
        # `layer_sweep` also finds sweeps over heads, channels and token positions.
        sweeps = list(filter(None, map(self.catalog.layer_sweep, cells)))
        sweeps_heads_or_positions = any(sweep.is_drawn_as_heatmap for sweep in sweeps)
        is_single_network = all(self.catalog.is_single_network(cell.model) for cell in cells)
        return is_single_network or sweeps_heads_or_positions or (bool(sweeps) and len(series.seeds) == 1)

    def cells_with_stored_block_sums(self, *, is_pilot: bool) -> frozenset[Cell]:
        """Return the cells whose block sums are stored.

        A pilot stores them for every cell, because the final plan may test a cell that the pilot only shows. They
        are also stored for every cell under looks over examples, where they are needed to test whether a control
        already holds clearly enough to skip the remaining examples.
        """
        stores_all = (is_pilot or self.looks_count_examples) and self.includes_example_uncertainty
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
        if not self.includes_example_uncertainty or analysis.test == "t":
            return frozenset()
        cells: list[Cell] = []
        for claim in self.hypotheses:
            for comparison in claim.comparisons:
                if comparison.max_seeds == 1 or all(map(self.catalog.is_single_network, comparison.models)):
                    cells.extend(comparison.cells)
        return frozenset(cells)

    def sampling_unit(self, claim: ResolvedHypothesis) -> SamplingUnit:
        """Return the unit (seed, example, class or task) of which more would be needed to decide the hypothesis."""
        if any(comparison.is_over_sampled_tasks for comparison in claim.comparisons):
            return "task"
        only_examples_vary = self.includes_example_uncertainty and (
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
            # These are the compared models, their source models, and the base models of both.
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
            for model in comparison.models_invalidated_on_failure:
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

    def comparisons_with_givens_and_controls(self, claim: ResolvedHypothesis) -> tuple[Comparison, ...]:
        """Return the comparisons in which a missing trial would invalidate the hypothesis."""
        return *claim.comparisons, *claim.given, *self.controls_for(claim)

    def cells_for_look(self, claim: ResolvedHypothesis) -> tuple[Cell, ...]:
        """Return the cells that must reach a look before the hypothesis is judged there.

        Under looks over examples, controls and givens are left out, because they have looks of their own.
        """
        return (
            claim.cells
            if self.looks_count_examples
            else collect_cells(self.comparisons_with_givens_and_controls(claim))
        )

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
