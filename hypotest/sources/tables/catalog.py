"""The catalog of a table: the models, conditions, measures and seeds that a plan's predictions can refer to."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property

from hypotest.metrics import METRIC_RANGES
from hypotest.plan.catalog import NO_CONDITION, Catalog, Cell, MeasureInfo
from hypotest.plan.design import Design
from hypotest.plan.names import NameIndex, get_member_label, member_name
from hypotest.plan.predictions.default_measure import find_default_measure_candidates
from hypotest.plan.predictions.grammar import TASK_STATISTICS
from hypotest.plan.predictions.mentions import MentionedNames, all_entries, find_mentioned_names
from hypotest.plan.schema import Plan
from hypotest.registration.inputs import TableInventory
from hypotest.spec.analysis import MIN_FIXED_TASKS, TaskScaleName
from hypotest.spec.formatting import strip_sweep_label
from hypotest.spec.tables import UNBOUNDED_MEASURE_WORDS, TableMeasure
from hypotest.spec.task_scale import task_scale_name


class TableCatalog(Catalog):
    """A catalog of the names that a table holds, combined with the seeds and options that the plan declares."""

    plan_or_table_possessive = "The table's"
    """The start of an error message's list of valid names, as in "The table's models are"."""

    def __init__(self, plan: Plan, inventory: TableInventory) -> None:
        self.plan = plan
        self.inventory = inventory
        self.has_per_example_scores = plan.has_per_example_scores
        self.has_results = bool(inventory.digest)  # Only a table that was read has a hash of its trials.
        self.models = NameIndex(inventory.seeds)  # The keys of `seeds` are the names of the models.
        self.measures = NameIndex(inventory.measure_ranges)
        self._conditions = {model: NameIndex(names) for model, names in inventory.conditions.items()}
        self.has_rows_without_condition = any(NO_CONDITION in names for names in inventory.conditions.values())
        if plan.table_models and self.has_rows_without_condition:
            self.plan_or_table_possessive = "The plan's"

    def seeds(self, model: str) -> tuple[int, ...]:
        return self.inventory.seeds[model][: self.seed_limit]

    def seeds_of(self, cell: Cell) -> tuple[int, ...]:
        # If runs are unpaired, each condition has its own seeds. Otherwise all conditions have the model's seeds.
        seeds_by_condition = self.inventory.unpaired_seeds.get(cell.model, {})
        return seeds_by_condition.get(cell.condition, self.seeds(cell.model))[: self.seed_limit]

    def run_group_keys(self, weights: Mapping[Cell, float]) -> dict[Cell, Hashable]:
        """Return a key for each cell of an unpaired comparison. Cells with equal keys come from the same runs.

        Conditions of one model that have the same seeds count as the same runs. The exception is a comparison between
        conditions of a single model, such as `net.a > net.b`: there, the plan's `paired: false` can only mean that the
        two sides are separate runs. `weights` gives each cell's coefficient in the difference between the two sides,
        so its sign tells which side the cell is on.
        """
        is_within_one_model = (
            len({cell.model for cell in weights}) == 1 and len({cell.condition for cell in weights}) > 1
        )
        return {
            cell: (cell.model, self.seeds_of(cell), is_within_one_model and weight > 0)
            for cell, weight in weights.items()
        }

    def too_few_seeds_remedy(self, model: str) -> str:
        """Return advice on how to get a larger sample."""
        if self.task_of(model):
            return 'Compare the models over all tasks, as in "mean(ours) > mean(base)", or run several seeds.'
        return (
            "Run the experiment with several seeds. Copying one result to several seeds does not add evidence. To "
            'test a single run over its items instead, set "example" to their column, and keep '
            '"examples: sampled" under "analysis". To test over data sets, set "task" to their column.'
        )

    def has_blocks(self, cell: Cell) -> bool:
        return self._has_role(cell, "example")

    @property
    def block_count(self) -> int:
        # A plan of commands has no `table`. Its `command_results` hold the same options for each model's result files.
        table = self.plan.table or next(iter(self.plan.command_results.values()))
        return table.block_count

    def is_clustered(self, cell: Cell) -> bool:
        return self._has_role(cell, "cluster")

    def task_of(self, model: str) -> str | None:
        return get_member_label(model) if self.plan.table and self.plan.table.task else None

    def task_scale(self, measure: str) -> TaskScaleName | None:
        options = self.plan.table_measures.get(measure)
        return task_scale_name(options.task_scale) if options else None

    def planned_example_counts(self, design: Design, observed_counts: Mapping[Cell, int] | None) -> dict[Cell, int]:
        """Return the number of examples in each tested cell that is unclustered and may be a proportion.

        The plan's `examples` option lists the sizes of the test sets. The smallest of them takes precedence over
        `observed_counts`. A cell with neither count is left out.
        """
        counts = {}
        # These are the cells whose test counts the choice of examples as a source of uncertainty.
        for cell in design.cells_with_block_sums:
            if not self.has_blocks(cell) or self.is_clustered(cell):
                continue
            may_be_proportion = self.measure_info(cell.measure).value_range in (None, (0, 1))
            if may_be_proportion and not self.is_rescaled(cell.measure):
                observed = observed_counts.get(cell, 0) if observed_counts else 0
                declared_counts = self.plan.table_of(cell.model).examples
                counts[cell] = min(declared_counts, default=observed)
        return {cell: count for cell, count in counts.items() if count}

    def _has_role(self, cell: Cell, role: str) -> bool:
        """Return whether the table provides `role` ("example" or "cluster") for a cell, in a column or in headers."""
        measure_options = self.plan.table_measures.get(cell.measure, TableMeasure())
        has_own_column = bool(getattr(self.plan.table_of(cell.model), role))
        # A wide table has the role in its headers, which the plan matches with a pattern such as "score_{example}".
        return has_own_column or role in measure_options.roles_in_headers

    def seeds_are_declared(self, model: str) -> bool:
        return declared_seeds(self.plan, model) is not None

    def conditions(self, model: str) -> NameIndex:
        return self._conditions[model]

    def trial_identity(self, cell: Cell, seed: int) -> Hashable:
        return cell, seed

    def measure_info(self, measure: str) -> MeasureInfo:
        options = self.plan.table_measures.get(measure, TableMeasure())
        # A measure is rescaled if its `task_scale` option takes its logarithm or normalises it for each task.
        is_rescaled = self.is_rescaled(measure)
        value_range = None if is_rescaled else self.inventory.measure_ranges[measure]
        is_range_guessed = known_range(options) is None
        # A loss whose values happen to lie between 0 and 1 gets that range inferred, but is not bound by it.
        may_leave_range = is_range_guessed and options.name_has_word(measure, UNBOUNDED_MEASURE_WORDS)
        return MeasureInfo(
            value_range=value_range,
            reliable_range=None if may_leave_range else value_range,
            is_range_guessed=is_range_guessed,
            is_bounded=not is_range_guessed or options.looks_like_accuracy(measure),
            is_binary=measure in self.inventory.binary_measures and not is_rescaled,
            is_accuracy_like=value_range == (0, 1),
            better_direction=0,
            rare_change=0.0,
            # `named_metric` is what the plan wrote under the key `measure`, such as "f1".
            kind_name=options.named_metric or "",
        )

    @cached_property
    def default_measure(self) -> str | None:
        """The measure to use when a prediction names none, or None if that is ambiguous.

        This is the table's only measure, or else the one that follows from the plan.
        """
        # In a plan with commands, `measures` holds the names in the plan, and the runs may write further measures.
        if len(self.measures) == 1 and not self.plan.commands:
            return next(iter(self.measures))
        preferred = {name.casefold() for name in find_default_measure_candidates(self.plan)}
        if len(preferred) > 1:
            return None
        candidates = [name for name in self.measures if name.casefold() in preferred]
        return candidates[0] if len(candidates) == 1 else None


def get_table_catalog(design: Design) -> TableCatalog:
    """Return the catalog of a design that was built from a table."""
    assert isinstance(design.catalog, TableCatalog)
    return design.catalog


def inventory_from_plan(plan: Plan) -> TableInventory:
    """Return the inventory of a table that holds exactly the names in the plan, for use before the table exists.

    Models without declared seeds get two placeholder seeds, or one if the results have a score for each example. If
    the plan does not list its tasks, placeholders stand for those too.
    """
    mentioned = find_mentioned_names(plan)
    # A term that is written without `model.` in front of it may be either a model or a condition.
    terms = sorted(mentioned.terms_without_model | mentioned.conditions)
    term_is_model = [strip_sweep_label(term) in map(strip_sweep_label, plan.table_models) for term in terms]
    # The terms are taken for models if the plan lists them all as models. In a plan of commands, one is enough.
    terms_match_models = any(term_is_model) if plan.commands else all(term_is_model)
    terms_are_models = plan.table_models and not mentioned.models and terms_match_models
    models = list(plan.table_models) or sorted(mentioned.models) or ["model"]
    if plan.table and plan.table.task:
        if not plan.table_models and not mentioned.models:
            # The terms are taken for models, because only a model can be written with a task, as in `ours[mnli]`.
            terms_are_models, models = True, terms
        named_tasks = [label for label in map(get_member_label, (*models, *terms)) if label]
        placeholder_tasks = [f"task {number + 1}" for number in range(MIN_FIXED_TASKS)]
        model_families = plan.table_models or dict.fromkeys(map(strip_sweep_label, models))
        models = models_on_tasks(model_families, plan.table.tasks or [*named_tasks, *placeholder_tasks])
    declared_families = set(map(strip_sweep_label, plan.table_measures))
    measures = {*plan.table_measures, *(assumed_measures(plan, mentioned) - declared_families)}
    ranges = {
        name: known_range(plan.table_measures.get(name, TableMeasure())) for name in sorted(measures) or ["value"]
    }
    placeholder_seeds = (0,) if plan.has_per_example_scores else (0, 1)
    return TableInventory(
        seeds={model: declared_seeds(plan, model) or placeholder_seeds for model in models},
        conditions=dict.fromkeys(models, (NO_CONDITION,) if terms_are_models else tuple(terms)),
        measure_ranges=ranges,
    )


def known_range(options: TableMeasure) -> tuple[float, float] | None:
    """Return the range that a measure declares or that its metric has, or None if there is no such range."""
    if options.range:
        return options.range[0], options.range[1]
    # `metric_name` is the metric that the plan names, such as "f1", or that its options imply, such as "pass_at_k".
    return METRIC_RANGES.get(options.metric_name or "")


def declared_seeds(plan: Plan, model: str) -> tuple[int, ...] | None:
    """Return the seeds that the plan requires a model to have, or None if the table decides."""
    listed_model = plan.table_models.get(model)
    if listed_model is None and plan.table and plan.table.task:  # The plan may list `ours` for all of `ours[TASK]`.
        listed_model = plan.table_models.get(strip_sweep_label(model))
    return (listed_model.seeds if listed_model else None) or plan.seeds


def models_on_tasks(names: Iterable[str], tasks: Sequence[str]) -> list[str]:
    """Return `name[task]` for each name and task. A name that already has a task as its label is kept as it is."""
    models = []
    for name in names:
        models += [name] if get_member_label(name) else [member_name(name, task) for task in tasks]
    return list(dict.fromkeys(models))


def assumed_measures(plan: Plan, mentioned: MentionedNames) -> set[str]:
    """Return the names in the plan's controls, hypotheses and `show` that count as measures before any result exists.

    A prediction writes both a measure and a statistic over tasks as a call: `loss(a)` and `iqm(a)`. In a plan without
    tasks, `iqm(a)` more likely means that the tasks were forgotten than that a measure is called "iqm".
    """
    if not plan.analysis.recognises_tasks:  # The plan was locked before statistics over tasks existed.
        return mentioned.measures
    named_as_measures = {name for entry in all_entries(plan) for name in entry.measure}
    return mentioned.measures - (set(TASK_STATISTICS) - named_as_measures)
