"""Assign the rows of a sheet to cells and seeds, and select the entries that a design needs.

This takes two stages, because the design depends on the names in the table. `label_rows` runs first. Once the design is
known, `LabelledSheet.select_entries` picks out its entries.

An entry is the text at one row and column. In a wide table, `layout.header_role` says whether each measure or each
condition has its own column. In a long table it is None, and all values are in one column.
`layout.value_columns` maps each of those measures or conditions to the id of its column.
"""

import dataclasses
import re
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from hypotest.plan.catalog import NO_CONDITION
from hypotest.plan.design import Design
from hypotest.plan.predictions.mentions import MentionedNames, find_mentioned_names
from hypotest.plan.schema import Plan
from hypotest.sources.tables.catalog import declared_seeds
from hypotest.sources.tables.collector.layout import TableLayout, detect_layout
from hypotest.sources.tables.collector.spelling import canonical_spellings
from hypotest.sources.tables.collector.tasks import model_names_for_listed_tasks, name_models_by_task
from hypotest.sources.tables.collector.values import SelectedEntries
from hypotest.sources.tables.formats import numerals
from hypotest.sources.tables.formats.sheets import LINE_COLUMN, Sheet
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.formatting import strip_sweep_label
from hypotest.trials.measurements import CELL_COLUMNS


class LabelledSheet(NamedTuple):
    """A sheet whose rows are labelled with their model, condition, measure and seed.

    Attributes:
        plan: The plan. Its `table` options are the ones with which this sheet was read.
        sheet: The table as text.
        layout: The roles of the sheet's columns.
        rows: The rows of `layout` that have all their names and a seed. The seeds are integers.
        unlabelled_row_count: The number of rows that were skipped, such as notes and summaries.
        table_measures: The measures that the table has.
        table_name_by_measure: The table's name for each measure that the plan can refer to.
    """

    plan: Plan
    sheet: Sheet
    layout: TableLayout
    rows: pl.DataFrame
    unlabelled_row_count: int
    table_measures: list[str]
    table_name_by_measure: dict[str, str]

    def select_entries(self, design: Design) -> tuple[SelectedEntries, pl.DataFrame]:
        """Return the entries that a design needs, and the unplanned entries.

        An unplanned entry is a value that the table has for one of the design's cells, but for a seed that the design
        does not use.
        """
        assert self.plan.table
        layout = self.layout
        entries = _design_entries(layout, self.rows, design, self.table_name_by_measure)
        planned_runs = pl.DataFrame(
            list({(cell.model, cell.condition, design.seeds_of(cell)) for cell in design.cells}),
            schema={"model": pl.String, "condition": pl.String, "seed": pl.List(pl.Int64)},
            orient="row",
        ).explode("seed")
        unplanned_entries = entries.filter(pl.col("value") != "").join(
            planned_runs, on=planned_runs.columns, how="anti"
        )
        value_column_names = (
            cell.condition if layout.header_role == "condition" else self.table_name_by_measure.get(cell.measure)
            for cell in design.cells
        )
        used_column_ids = {layout.value_columns.get(name or "") for name in value_column_names}
        unused_columns = {
            column_id: header
            for column_id, header in layout.columns_without_role.items()
            if column_id not in used_column_ids
        }
        entries = entries.join(planned_runs, on=planned_runs.columns, how="semi")
        return SelectedEntries(self.sheet, self.plan.table, entries, unused_columns), unplanned_entries


def label_rows(sheet: Sheet, plan: Plan) -> LabelledSheet:
    """Label each row of a sheet with its model, condition, measure and seed.

    Args:
        sheet: The table as text.
        plan: The plan, whose `table` options say how to read the sheet.

    Returns:
        The labelled rows, with names in the plan's spelling.

    Raises:
        InputError: If a column is missing, or if a row may be a result but does not say of which trial.
    """
    names_in_plan = find_mentioned_names(plan)
    layout = detect_layout(sheet, plan, names_in_plan)
    if plan.table and plan.table.task:
        # The table has results on several tasks, so each model is renamed to `method[task]`.
        layout = dataclasses.replace(layout, rows=name_models_by_task(sheet, layout.rows, plan))
    layout = _apply_plan_spelling(layout, plan, names_in_plan)
    table_has_seeds = layout.seed_location is not None  # The location is, for example, a column or the headers.
    rows, unlabelled = _split_labelled(layout.rows if table_has_seeds else _assign_seeds_by_position(layout.rows))
    unlabelled_row_count = _check_and_count_unlabelled_rows(sheet, unlabelled, plan, names_in_plan, layout)
    if rows.is_empty():
        problem = "no row identifies a trial. Every row lacks a seed, or the name of its model, condition or measure."
        raise InputError(
            problem,
            'Fill in what is missing, or name the right columns under "table" in the plan.',
            code="no_labelled_rows",
            file=sheet.path,
        )
    table_measures = list(layout.value_columns) if layout.header_role == "measure" else sorted(rows["measure"].unique())
    table_name_by_measure = _map_measures_to_table_names(sheet, table_measures, plan)
    return LabelledSheet(plan, sheet, layout, rows, unlabelled_row_count, table_measures, table_name_by_measure)


def _apply_plan_spelling(layout: TableLayout, plan: Plan, names_in_plan: MentionedNames) -> TableLayout:
    """Return the layout with names in the plan's spelling. "original_spelling" keeps the table's own."""
    method_task_names = model_names_for_listed_tasks(plan)  # A name `method[task]` for each task that the plan lists.
    # A term without a `model.` prefix, such as `a` in `a < net.b`, may name either a condition or a model.
    plan_names_by_role = {
        "model": {*plan.table_models, *names_in_plan.models, *names_in_plan.terms_without_model, *method_task_names},
        "condition": names_in_plan.conditions | names_in_plan.terms_without_model,
        "measure": names_in_plan.measures
        | {options.get_value_column(name) for name, options in plan.table_measures.items()},
    }
    roles_in_rows = [role for role in CELL_COLUMNS if role != layout.header_role]
    rows = layout.rows.with_columns(original_spelling=pl.concat_str(roles_in_rows, separator=" ", ignore_nulls=True))
    for role in roles_in_rows:
        rows = rows.with_columns(
            pl.col(role).replace(canonical_spellings(rows[role].drop_nulls().unique(), plan_names_by_role[role]))
        )
    spellings = canonical_spellings(layout.value_columns, plan_names_by_role[layout.header_role or "measure"])
    # If two columns would get the same name, keep the table's spellings.
    if len(set(spellings.values())) < len(spellings):
        spellings = {name: name for name in spellings}
    value_columns = {spellings[name]: column for name, column in layout.value_columns.items()}
    return dataclasses.replace(layout, rows=rows, value_columns=value_columns)


def _split_labelled(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Split the rows into those that have every name and a valid seed, which becomes an integer, and the rest."""
    seed_by_text = numerals.parse_seeds(rows["seed"].unique())
    has_names = [pl.col(role) != "" for role in ("model", "measure") if role in rows.columns]
    if "condition" in rows.columns:
        has_names.append(pl.col("condition").is_not_null())
    is_labelled = pl.all_horizontal(pl.col("seed").is_in(list(seed_by_text)), *has_names)
    labelled = rows.filter(is_labelled).with_columns(
        pl.col("seed").replace_strict(seed_by_text, default=None, return_dtype=pl.Int64)
    )
    return labelled, rows.filter(~is_labelled)


def _check_and_count_unlabelled_rows(
    sheet: Sheet, unlabelled: pl.DataFrame, plan: Plan, names_in_plan: MentionedNames, layout: TableLayout
) -> int:
    """Check that the rows without complete labels can be skipped safely, and return their number.

    Notes, horizontal rules and summaries are skipped. Any other row may belong to a trial, and raises an error. The
    exception is a row with a missing label when the plan lists its seeds: if the row was needed, the trial shows as
    missing.
    """
    # In `unlabelled`, the sheet's own columns are named by their position: "0", "1" and so on.
    sheet_columns = [str(index) for index in range(len(sheet.header)) if str(index) in unlabelled.columns]
    models = _relevant_models(unlabelled["model"].unique(), names_in_plan, layout)
    for row in unlabelled.filter(pl.col("model").is_in(models)).iter_rows(named=True):
        # A table with seeds in its headers was reshaped to one row per value, which removed the sheet's own columns.
        if sheet_columns:
            texts = [row[column] for column in sheet_columns if row[column]]
        else:
            texts = [row["seed"], row["value"]]
        is_single_text = len(texts) == 1 and not numerals.parse_seeds(texts)
        is_note = is_single_text or "".join(texts).startswith("# ")
        # A horizontal rule, such as the one below the header of a Markdown table.
        is_rule = all(re.fullmatch(r":?[-–—=]+:?", text) for text in texts)
        # A summary row has a label such as "mean" in place of the seed, or as its first entry.
        is_summary = any(map(numerals.is_summary_label, (row["seed"], *texts[:1])))
        if is_note or is_rule or is_summary:
            continue
        # A missing condition is null, because empty text stands for "no condition". A row with an empty task is marked
        # "lacks_task". Its model name is then empty too, although the table does name the method.
        is_missing_by_role = {
            "model": row.get("model") == "" and not row.get("lacks_task"),
            "task": row.get("lacks_task", False),
            "measure": row.get("measure") == "",
            "seed": numerals.is_missing_label(row["seed"]),
            "condition": row.get("condition", "") is None,
        }
        missing_roles = [role for role, is_missing in is_missing_by_role.items() if is_missing]
        if not missing_roles:
            remedy = 'Give every run a whole number as its seed, or leave such rows out with "where" under "table".'
            raise sheet.error_at_line(
                row[LINE_COLUMN], f'the seed "{row["seed"]}" is not a whole number.', remedy, code="seed_not_integer"
            )
        plan_lists_seeds_of_model = plan.lists_seeds or declared_seeds(plan, row["model"])
        if not plan_lists_seeds_of_model:
            remedy = (
                "Fill in what is missing, or remove the row. Cells that were merged in a spreadsheet need the value "
                'in every row. If the row is not a result, you can instead list the "seeds" in the plan, '
                "and it will be skipped."
            )
            raise sheet.error_at_line(
                row[LINE_COLUMN], f"this row has no {' and no '.join(missing_roles)}.", remedy, code="row_missing_label"
            )
    return unlabelled[LINE_COLUMN].n_unique()


def _relevant_models(models: Iterable[str], names_in_plan: MentionedNames, layout: TableLayout) -> list[str]:
    """Return the `models` that the plan may refer to, by name or by family.

    The empty name always counts. If the plan names no models, every model counts.
    """
    has_conditions = layout.header_role == "condition" or (layout.rows["condition"] != NO_CONDITION).any()
    plan_models = names_in_plan.models if has_conditions else names_in_plan.terms_without_model
    return [
        model for model in models if not plan_models or not model or {model, strip_sweep_label(model)} & plan_models
    ]


def _map_measures_to_table_names(sheet: Sheet, table_measures: list[str], plan: Plan) -> dict[str, str]:
    """Map each measure to its name in the table, and raise an error if a declared measure is missing."""
    # A measure's value column holds its scores or, for a metric such as F1, the examples' predictions.
    declared = {name: options.get_value_column(name) for name, options in plan.table_measures.items()}
    for name, table_name in declared.items():
        if table_name not in table_measures and not plan.commands:  # With commands, another model's files may have it.
            metric_name = plan.table_measures[name].named_metric  # Such as "f1", if the plan names one.
            if metric_name:
                remedy = suggest_choices(table_name, filter(None, sheet.header), "Its columns are")
                option_name = plan.table_measures[name].value_column_option_name
                raise InputError(
                    f'{sheet.path} has no column "{table_name}" for the "{option_name}" of "{name}".',
                    remedy,
                    code="unknown_column",
                ).at("measures", strip_sweep_label(name), option_name)
            remedy = suggest_choices(table_name, table_measures, "Its measures are")
            raise InputError(f'{sheet.path} has no measure "{table_name}".', remedy, code="unknown_column").at(
                "measures", name, "column"
            )
    return {name: name for name in table_measures if name not in declared.values()} | declared


def _design_entries(
    layout: TableLayout, rows: pl.DataFrame, design: Design, table_name_by_measure: dict[str, str]
) -> pl.DataFrame:
    """Return one row per entry that belongs to a cell of the design, with the entry's text in "value"."""
    # Until the last line, "measure" holds the table's name for each measure.
    design_cells = pl.DataFrame(
        [(cell.model, cell.condition, table_name_by_measure.get(cell.measure), cell.measure) for cell in design.cells],
        schema=dict.fromkeys([*CELL_COLUMNS, "measure_in_plan"], pl.String),
        orient="row",
    )
    key_roles = [role for role in CELL_COLUMNS if role != layout.header_role]
    # "ranking_entry" is the text, such as an epoch, that decides which of a trial's several rows is used.
    kept_columns = [LINE_COLUMN, "ranking_entry", "original_spelling", "seed", "example", "cluster", *key_roles]
    rows = rows.join(design_cells, on=key_roles, how="semi")
    if layout.header_role:
        # Unpivot the wide table. A value column that the table lacks gives empty entries.
        parts = [
            rows.select(
                *kept_columns,
                pl.lit(name, pl.String).alias(layout.header_role),
                value=layout.value_columns.get(name, pl.lit("")),
            )
            for name in design_cells[layout.header_role].unique()
        ]
        rows = pl.concat(parts)
    joined = rows.select(*dict.fromkeys([*kept_columns, *CELL_COLUMNS]), "value").join(design_cells, on=CELL_COLUMNS)
    return joined.drop("measure").rename({"measure_in_plan": "measure"}).sort(LINE_COLUMN, *CELL_COLUMNS, "seed")


def _assign_seeds_by_position(rows: pl.DataFrame) -> pl.DataFrame:
    """Give rows without seeds a seed: their position among the rows with the same model, condition and measure."""
    return rows.with_columns(
        seed=pl.int_range(pl.len()).over(role for role in CELL_COLUMNS if role in rows).cast(pl.String)
    )
