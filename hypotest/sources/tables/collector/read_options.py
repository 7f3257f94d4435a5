"""List the columns that a plan expects in its table, and derive from them the options for reading the file.

This needs only the plan, and comes before the file is read. `layout` later finds these columns in the sheet.
"""

import re

from hypotest.plan.predictions.mentions import MentionedNames
from hypotest.plan.schema import Plan
from hypotest.sources.tables.catalog import assumed_measures
from hypotest.sources.tables.formats.sheets import ReadOptions
from hypotest.spec.tables import TableOptions

ROLES = ("model", "seed", "condition", "measure", "value")
"""The roles that a column takes by default if it has the role's name."""
COLUMN_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
"""Matches a `{column}` placeholder in a role's option, as in `model: "{arch}[{width}]"`."""


def read_options_for(plan: Plan, mentioned: MentionedNames) -> ReadOptions:
    """Return the options for reading a plan's table, including the names to look for in its header.

    `mentioned` holds the names that the plan's predictions use. Its `terms_without_model` are those written without a
    prefix, such as `a` in `a < net.b`, which may name either a condition or a model.
    """
    table = plan.table
    assert table
    # Each of these options holds either a column's name or a pattern with `{column}` placeholders.
    column_options = [getattr(table, role) or role for role in ROLES]
    # If a trial has several rows, `ranking_column` (such as a step or a validation loss) decides which one is used.
    column_options += [table.task, table.example, table.cluster, table.ranking_column]
    column_names = [
        name for option in filter(None, column_options) for name in COLUMN_PLACEHOLDER.findall(option) or [option]
    ]
    # A measure can read up to three columns: scores or predicted outputs, true labels, and weights. The first of them,
    # `explicit_value_column`, is None if the column simply has the measure's name.
    measure_input_columns = [
        name
        for options in plan.table_measures.values()
        for name in (options.explicit_value_column, options.label_column, options.weight)
        if name
    ]
    return ReadOptions(
        column_names={
            *column_names,
            *table.where,  # The columns by which the plan filters the rows.
            *reference_column_names(plan),
            *measure_input_columns,
        },
        conditions_and_measures={
            *mentioned.terms_without_model,
            *mentioned.conditions,
            *measure_column_names(plan, mentioned),
        },
        rows=table.rows,  # For JSON, the key that holds the list of rows.
        sheet=table.sheet,  # For a workbook, the worksheet to read.
        line=table.line,  # For text logs, the pattern of the lines that count as rows.
        beside=table.beside,  # The path of a settings file next to each result file, whose keys become columns.
        curve_columns=_curve_columns(plan, table, mentioned),
        ranking_column=table.ranking_column,
        takes_last_row=table.repeats == "last",
    )


def _curve_columns(plan: Plan, table: TableOptions, mentioned: MentionedNames) -> set[str]:
    """Return the columns in which a list is a curve. In plans that were locked before format 3, a list is text."""
    if not plan.analysis.reads_lists_as_curves:
        return set()
    # `assumed_measures` gives the names that the plan alone shows to be measures, such as "loss" in `loss(a) < 1`.
    names = {table.value or "value", *measure_column_names(plan, mentioned), *assumed_measures(plan, mentioned)}
    # The option `values` maps texts, such as grades, to numbers. The entries of such a measure stay text.
    graded = {options.column or name for name, options in plan.table_measures.items() if options.values}
    # A metric that needs labels, such as F1, reads one model output from each row. That may be a class or a text,
    # so an entry such as "[music]" must stay as it is written.
    model_output_columns = {
        column
        for name, options in plan.table_measures.items()
        if options.label_column
        for column in (name, options.explicit_value_column)
    }
    if model_output_columns and measure_column_names(plan, mentioned) <= model_output_columns:
        return set()  # Then a column that is named after a model holds that model's outputs too.
    return (names | mentioned.terms_without_model | mentioned.conditions) - graded - model_output_columns


def reference_column_names(plan: Plan) -> list[str]:
    """Return the names of the columns from which the measures' `task_scale` takes a low or a high score."""
    return [name for options in plan.table_measures.values() for name in options.reference_columns]


def measure_column_names(plan: Plan, mentioned: MentionedNames) -> set[str]:
    """Return the names under which the table should hold the plan's measures."""
    declared = {options.get_value_column(name) for name, options in plan.table_measures.items()}
    return declared | (mentioned.measures - plan.table_measures.keys())
