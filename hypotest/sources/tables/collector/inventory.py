"""Build the inventory of a table: its models, conditions, measures and seeds.

The plan is resolved against the full inventory. The lock records only the part that the design uses.
"""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from hypotest.plan.catalog import NO_CONDITION
from hypotest.plan.design import Design
from hypotest.plan.names import lookup_name, natural_sort_key
from hypotest.plan.predictions.mentions import find_mentioned_names, make_name_matcher
from hypotest.plan.schema import Plan
from hypotest.registration.inputs import SeedsByModelAndCondition, TableInventory
from hypotest.sources.tables.catalog import declared_seeds
from hypotest.sources.tables.collector.cells import LabelledSheet
from hypotest.sources.tables.collector.layout import TableLayout
from hypotest.sources.tables.formats.sheets import LINE_COLUMN
from hypotest.spec.formatting import format_list, strip_sweep_label
from hypotest.spec.notes import Note


def build_inventory(
    labelled: LabelledSheet, earlier_unpaired_seeds: SeedsByModelAndCondition, required_models: Sequence[str]
) -> TableInventory:
    """Return the inventory of every name in a table.

    A model without declared seeds gets the seeds of all its rows, so that a seed that one condition lacks shows as
    missing.

    Args:
        labelled: The table.
        earlier_unpaired_seeds: The seeds of the unpaired runs that the table had when it was last read.
        required_models: The models that the table must hold. If there are none, it has the models of its rows.
    """
    plan = labelled.plan
    layout = labelled.layout
    rows = labelled.rows
    # In a wide table, `header_role` says whether the headers of the value columns name measures or conditions. It is
    # None for a long table.
    if layout.header_role == "condition":
        present_conditions = {model: list(layout.value_columns) for model in rows["model"].unique()}
    else:
        present_conditions = dict(rows.group_by("model").agg(pl.col("condition").unique()).iter_rows())
    present_seeds = dict(rows.group_by("model").agg(pl.col("seed").unique().sort()).iter_rows())
    models = required_models or sorted(present_seeds, key=natural_sort_key)
    all_conditions = sorted(
        {name for names in present_conditions.values() for name in names}, key=natural_sort_key
    ) or [NO_CONDITION]

    def expected_conditions(model: str) -> tuple[str, ...]:
        """Return the conditions that a model should have.

        These include conditions that only other models have, which then show as missing. The exception is a family of
        which the model has members of its own, since networks may differ in their layers, for example.
        """
        model_conditions = set(present_conditions.get(model, ()))
        families = set(map(strip_sweep_label, model_conditions))
        return tuple(
            name for name in all_conditions if name in model_conditions or strip_sweep_label(name) not in families
        )

    all_seeds = tuple(sorted(rows["seed"].unique()))
    conditions_by_model = {model: expected_conditions(model) for model in models}
    first_seed = 1 if _seeds_start_at_one(plan, present_seeds) else 0
    declared = {model: tuple(first_seed + seed for seed in declared_seeds(plan, model) or ()) for model in models}
    return TableInventory(
        seeds={model: declared[model] or tuple(present_seeds.get(model, all_seeds)) for model in models},
        conditions=conditions_by_model,
        unpaired_seeds={}
        if plan.analysis.paired
        else _unpaired_seeds(layout, rows, conditions_by_model, plan, earlier_unpaired_seeds),
        # Each measure's range is None for now, and is filled in once the values have been parsed.
        measure_ranges=dict.fromkeys(labelled.table_name_by_measure),
    )


def _seeds_start_at_one(plan: Plan, seeds: Mapping[str, Sequence[int]]) -> bool:
    """Return whether the table numbers the runs of `seeds: N` from 1 to N instead of from 0.

    The table must have neither seed 0 nor a seed above N. Otherwise the author could choose which runs to leave out.
    """
    gives_number_of_seeds = plan.table and plan.table.seeds_given_as_count
    if not (gives_number_of_seeds and plan.analysis.paired):
        return False
    is_in_plan = make_name_matcher(plan)
    models = [model for model in seeds if is_in_plan(strip_sweep_label(model))] or list(seeds)
    declared_count_by_model = {}
    for model in models:
        declared = declared_seeds(plan, model)
        if declared:
            declared_count_by_model[model] = len(declared)
    are_within_one_to_n = all(
        min(seeds[model]) >= 1 and max(seeds[model]) <= count for model, count in declared_count_by_model.items()
    )
    if not are_within_one_to_n:
        return False
    # Seed N shows that the numbering starts at 1. At an interim analysis, it need not be in the table yet.
    may_be_incomplete = bool(declared_count_by_model and plan.analysis.looks)
    return may_be_incomplete or any(max(seeds[model]) == count for model, count in declared_count_by_model.items())


def restrict_to_design(inventory: TableInventory, design: Design) -> TableInventory:
    """Return the part of an inventory that is needed to resolve the plan to the same design again."""
    mentioned = find_mentioned_names(design.plan)
    models = {cell.model for cell in design.cells}
    # `lookup_name` finds the entry that has a name, or all members of a family. Its values are their full names.
    models |= {model for name in mentioned.models for model in lookup_name(name, list(inventory.seeds)).values()}
    measures = {cell.measure for cell in design.cells}
    measures |= {
        measure for name in mentioned.measures for measure in lookup_name(name, list(inventory.measure_ranges)).values()
    }
    model_conditions = {(cell.model, cell.condition) for cell in design.cells}
    return TableInventory(
        seeds={model: seeds for model, seeds in inventory.seeds.items() if model in models},
        conditions={
            model: tuple(name for name in names if (model, name) in model_conditions)
            for model, names in inventory.conditions.items()
            if model in models
        },
        unpaired_seeds={
            model: {name: seeds for name, seeds in seeds_by_condition.items() if (model, name) in model_conditions}
            for model, seeds_by_condition in inventory.unpaired_seeds.items()
            if model in models
        },
        measure_ranges=dict.fromkeys(name for name in inventory.measure_ranges if name in measures),
    )


def _unpaired_seeds(
    layout: TableLayout,
    rows: pl.DataFrame,
    conditions: Mapping[str, Sequence[str]],
    plan: Plan,
    earlier_unpaired_seeds: SeedsByModelAndCondition,
) -> SeedsByModelAndCondition:
    """Return the seeds of each model and condition of an unpaired plan, in the order in which looks use them.

    Seeds that the table had when it was last read come first, so new runs may have any seed and any position.
    """
    grouped = (
        _classify_entries(layout, rows)
        .filter("is_run")
        .group_by("model", "condition")
        .agg(pl.col("seed").unique().sort())
    )
    present_seeds = {(model, condition): seeds for model, condition, seeds in grouped.iter_rows()}

    def choose_seeds(model: str, condition: str) -> tuple[int, ...]:
        declared = declared_seeds(plan, model)
        # `seeds: N` is stored as the seeds 0 to N - 1. Any other list names particular seeds.
        if declared and declared != tuple(range(len(declared))):
            return declared
        # `seeds: N` asks for N runs, whatever their seeds.
        present = present_seeds.get((model, condition), [])
        count = len(declared or present)
        if plan.analysis.tasks and not count:
            # The model has no runs on this task. Expect two, which will show as missing. Otherwise the task would
            # silently drop out of the average over tasks.
            count = 2
        earlier_index_by_seed = {
            seed: i for i, seed in enumerate(earlier_unpaired_seeds.get(model, {}).get(condition, ()))
        }
        chosen = sorted(present, key=lambda seed: earlier_index_by_seed.get(seed, len(earlier_index_by_seed)))[:count]
        if not plan.analysis.looks:
            chosen.sort()
        # Runs that are still missing get the placeholder seeds -1, -2, and so on.
        placeholders = range(-1, len(chosen) - count - 1, -1)
        return *chosen, *placeholders

    return {model: {name: choose_seeds(model, name) for name in names} for model, names in conditions.items()}


def trailing_empty_entry_notes(labelled: LabelledSheet, design: Design) -> Iterator[Note]:
    """Yield a note on the unpaired groups whose last entries are empty, if the plan does not count their runs.

    Such entries are read as padding, but a table cannot show that they are not runs that failed.
    """
    if design.plan.analysis.paired:
        return
    entries = _classify_entries(labelled.layout, labelled.rows)
    used_groups = {(cell.model, cell.condition) for cell in design.cells}
    groups = entries.filter("may_be_failed_run").select("model", "condition").unique(maintain_order=True)
    names = [
        f'"{condition or model}"'
        for model, condition in groups.iter_rows()
        if (model, condition) in used_groups and not declared_seeds(design.plan, model)
    ]
    if names:
        yield Note(
            "trailing_empty_entries",
            f"The last entries of {format_list(dict.fromkeys(names), 6)} are empty, and were not counted as runs. If "
            'they are runs that failed, write NaN there, or give the number of runs under "seeds".',
        )


def _classify_entries(layout: TableLayout, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the entries of an unpaired plan, with the columns "is_run" and "may_be_failed_run".

    The first says whether an entry is a run, whether it succeeded or failed. The second marks the entries that are read
    as padding, although a run that failed would look the same.

    When groups of runs are listed side by side, the shorter groups end in empty entries, which are not runs. An empty
    entry before a group's last value is a failed run. The exception is a group whose values are all at positions where
    every other group is empty. This happens in a pivot table in which each group has its own seeds, such as 0 to 4 for
    one and 5 to 9 for another. All empty entries of such a group are only padding.
    """
    has_one_column_per_condition = layout.header_role == "condition"
    has_one_column_per_seed = layout.seed_location == "headers"
    if has_one_column_per_condition:
        columns = layout.value_columns.items()
        rows = pl.concat(rows.with_columns(condition=pl.lit(name), value=column) for name, column in columns)
    elif not has_one_column_per_seed:
        return rows.with_columns(is_run=True, may_be_failed_run=False)
    has_value = pl.col("value") != ""
    group = ("model", "condition")
    # A run's position in its group is its line if each group is a column, and its seed if each group is a row.
    position = pl.col(LINE_COLUMN if layout.header_role else "seed")
    rows = rows.with_columns(shares_position_with_other_group=has_value & (has_value.sum().over(position) > 1))
    is_before_last_value = position < position.filter(has_value).max().over(group)
    is_side_by_side = pl.col("shares_position_with_other_group").any().over(group)
    is_run = (has_value | (is_side_by_side & is_before_last_value)).fill_null(False)
    may_be_failed_run = ~is_run & (is_side_by_side | ~has_value.any().over(position))
    return rows.with_columns(is_run=is_run, may_be_failed_run=may_be_failed_run)
