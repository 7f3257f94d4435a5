"""Notes and flaws about rows of a table that were left out or may have been misread.

Each check is independent, and the module `importer` calls them all. The argument `entries` always has one row per table
value that the design needs, with its line number, its trial, its example, and its text in "value".
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import polars as pl

from hypotest.plan.design import Design
from hypotest.plan.names import member_name
from hypotest.plan.schema import Plan
from hypotest.sources.tables.collector.layout import TableLayout
from hypotest.sources.tables.collector.repeats import is_run_metadata
from hypotest.sources.tables.collector.spelling import name_key
from hypotest.sources.tables.formats import numerals
from hypotest.sources.tables.formats.sheets import LINE_COLUMN, LINES_PER_FILE, TASK_GROUP_PREFIX, Sheet, normalize_text
from hypotest.spec.errors import suggest_choices
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_count, format_list, strip_sweep_label
from hypotest.spec.notes import Note
from hypotest.spec.tables import TableOptions, has_word, is_progress_column, is_task_column
from hypotest.trials.measurements import CELL_COLUMNS, unique_cells

_MAX_MISSING_MODEL_NOTES = 3
_MIN_SORTED_VALUES = 6
"""Six distinct values are in ascending or descending order by chance once in 360 times."""


def unused_seed_notes(unplanned_entries: pl.DataFrame, plan: Plan) -> Iterator[Note]:
    """Yield a note if the table has results for the design's cells under seeds that the plan does not use."""
    if len(unplanned_entries) and plan.analysis.paired:
        seeds = unplanned_entries["seed"].unique().sort()
        yield (
            Note(
                "unused_seeds",
                f"The table also has {format_count(len(seeds), 'seed')} that the plan does not list "
                f"({format_list(seeds, 8)}). Their results were not used.",
            )
        )
    elif len(unplanned_entries):
        run_count = unplanned_entries.n_unique(["model", "condition", "seed"])
        yield (
            Note(
                "unused_seeds",
                f"The table also has {format_count(run_count, 'run')} more than the plan asks for. "
                "Their results were not used.",
            )
        )


def find_missing_models(rows: pl.DataFrame, design: Design) -> dict[Note, str]:
    """Return notes on the first few models of the design that the table lacks.

    Each note is mapped to a hint on how the table may spell that model.
    """
    table_models = set(rows["model"].unique())
    unused_models = sorted(table_models - set(design.models))
    missing_models = [model for model in design.models if model not in table_models]
    notes = {}
    for model in missing_models[:_MAX_MISSING_MODEL_NOTES]:
        hint = (
            suggest_choices(model, unused_models, "The models that the plan does not use are") if unused_models else ""
        )
        notes[Note("model_not_in_table", f'The table has no row for the model "{model}".')] = hint
    return notes


def filtered_seed_notes(layout: TableLayout, design: Design) -> Iterator[Note]:
    """Yield a note if the plan lists no seeds and its `where` filter removed whole seeds, reducing the sample size."""
    catalog = design.catalog
    seed_by_text = numerals.parse_seeds({seed for _, seed in layout.runs_removed_by_filter})
    # `name_key` normalises a name, so that the table's spelling of a model matches the plan's.
    model_keys = {
        model: name_key(model) for model in {model for model, _ in layout.runs_removed_by_filter} if model is not None
    }
    filtered_seeds_by_model = defaultdict(set)
    for model, seed in layout.runs_removed_by_filter:
        if seed in seed_by_text:
            filtered_seeds_by_model[None if model is None else model_keys[model]].add(seed_by_text[seed])
    descriptions = []
    for model in sorted(design.models):
        if catalog.seeds_are_declared(model):
            continue
        # With tasks, the design calls a model `model[task]`, whereas the table has the task in another column.
        name_in_table = strip_sweep_label(model) if catalog.task_of(model) else model
        # The key None stands for every model, in a table without a model column.
        filtered_seeds = filtered_seeds_by_model[None] | filtered_seeds_by_model[name_key(name_in_table)]
        lost_seeds = filtered_seeds - {*catalog.seeds(model)}
        if lost_seeds:
            descriptions.append(f'{format_list(sorted(lost_seeds), 8)} of "{model}"')
    if descriptions:
        yield Note(
            "seeds_filtered_out",
            f'The plan lists no seeds, and "where" removed every row of these seeds: {format_list(descriptions, 5)}.',
        )


def find_dependent_seeds(table: TableOptions, plan: Plan, entries: pl.DataFrame) -> Iterator[Flaw]:
    """Yield a flaw if the seeds seem to be folds or checkpoints, which are not independent runs.

    This is judged from the name of the seed column, or from the word before a {seed} placeholder.
    """
    if entries["seed"].n_unique() <= 1:
        return
    # A {seed} placeholder may be in the path, the worksheet's name, or a measure's column, as in "fold_{seed}".
    # It may also be in `table.line`, the pattern of the lines that are read from a text log.
    columns = (options.explicit_value_column or "" for options in plan.table_measures.values())
    patterns = (table.path, table.sheet or "", table.line or "", *columns)
    word_before_seed = re.compile(rf"([^\W\d_]+)[_= -]?\{{{re.escape(table.seed or 'seed')}\}}")
    labels = [table.seed or "", *(label for text in patterns for label in word_before_seed.findall(text))]
    for label in labels:
        if has_word(label, r"k?fold|cv|split") and not (plan.analysis.folds or plan.has_per_example_scores):
            problem = (
                f'The seeds come from "{label}". Folds share their training data, so they are not independent runs.'
            )
            remedy = 'Add "analysis: {folds: K}", where K is the number of folds in one round of cross-validation.'
        elif has_word(label, r"checkpoint|ckpt|epoch|step"):
            problem = f'The seeds come from "{label}". The checkpoints of one run are not independent runs.'
            remedy = 'Take the seeds from separate runs, and choose one row of each with "where", "repeats" or "best".'
        else:
            continue
        yield Flaw(problem, remedy, "dependent_seeds", unique_cells(entries), where=("table",))


def find_averages_counted_as_examples(sheet: Sheet, entries: pl.DataFrame) -> Iterator[Flaw]:
    """Yield a flaw if an example is an lm-evaluation-harness task group, and so the mean of other examples."""
    # Each group has a column that lists its tasks, as the text "[a, b, c]".
    # The columns of `sheet.data` are named "0", "1" and so on, in the order of `sheet.header`.
    group_tasks = {
        header.removeprefix(TASK_GROUP_PREFIX): {
            name for text in sheet.data[str(i)].unique() for name in text[1:-1].split(", ")
        }
        for i, header in enumerate(sheet.header)
        if header.startswith(TASK_GROUP_PREFIX)
    }
    examples = set(entries["example"].unique()) if group_tasks else set()
    groups = []
    for group in sorted(group_tasks.keys() & examples):
        other_examples = examples - {group}
        # A long list of tasks is read as "[...]". Its tasks are then recognised by sharing the first word of the
        # group's name, as "mmlu_anatomy" does with "mmlu_stem".
        is_abbreviated = "..." in group_tasks[group]
        prefix = group.partition("_")[0]
        if group_tasks[group] & other_examples or (
            is_abbreviated and any(name.startswith(prefix) for name in other_examples)
        ):
            groups.append(group)
    if groups:
        yield Flaw(
            f"The examples include the task groups {format_list(groups, 6)} as well as the tasks in those groups, "
            "so those tasks would count twice.",
            f"Leave the groups out by adding where: {{example: {{not: [{', '.join(groups)}]}}}}.",
            "repeated_examples",
            unique_cells(entries),
            where=("table",),
        )


def empty_file_notes(sheet: Sheet) -> Iterator[Note]:
    """Yield a note on the files that have no rows."""
    # A row's line is `file_index * LINES_PER_FILE + line_in_file`. An empty file has a placeholder row at line 0.
    placeholder_lines = sheet.data.filter(pl.col(LINE_COLUMN) % LINES_PER_FILE == 0)[LINE_COLUMN]
    names = [sheet.files[line // LINES_PER_FILE].relative_path for line in placeholder_lines]
    if names:
        yield Note(
            "empty_files", f"{format_count(len(names), 'file has', 'files have')} no rows: {format_list(names, 3)}."
        )


def find_short_rows(sheet: Sheet, entries: pl.DataFrame) -> Iterator[Flaw]:
    """Yield a flaw if a row that the plan uses has too few fields, and a numeric column is among those that it lacks.

    Omitting trailing text, such as a remark, is harmless. If a number is missing, any field may be the one that was
    lost, and the others may have shifted.
    """
    short_entries = entries.filter(pl.col(LINE_COLUMN).is_in(sheet.short_row_lines) & (pl.col("value") != ""))
    if short_entries.is_empty():
        return
    rows = sheet.data.filter(pl.col(LINE_COLUMN).is_in(short_entries[LINE_COLUMN].implode()))
    # Go through the columns from the right, keeping the rows that are empty from there to the end. The last
    # `per_file_column_count` columns are skipped, because their values come from a file's path or settings.
    for column in reversed([str(index) for index in range(len(sheet.header) - sheet.per_file_column_count)]):
        rows = rows.filter(pl.col(column) == "")
        if len(rows) and sheet.data[column].str.contains(numerals.PLAIN_NUMBER).any():
            yield Flaw(
                f"The table has too few fields on {sheet.describe_lines(rows[LINE_COLUMN].unique().sort())}, "
                "so the values there may be in the wrong columns.",
                "Give every row as many delimiters as the header has, even where a field is empty.",
                code="short_rows",
                cells=unique_cells(short_entries.filter(pl.col(LINE_COLUMN).is_in(rows[LINE_COLUMN].implode()))),
                where=("table",),
            )
            return


def find_misspelled_names(sheet: Sheet, rows: pl.DataFrame, design: Design, has_seeds: bool) -> Iterator[Flaw]:
    """Yield a flaw if runs are left out because their name differs from the design's only in punctuation or markup.

    An example is the model "**ours**" where the plan says "ours". If both spellings occur with the same seed, they are
    taken to be different things. A table without seeds cannot show that, so there every such row is reported.
    """

    def bare_name(name: str, role: str) -> str:
        task = design.catalog.task_of(name) if role == "model" else None
        if task:  # With tasks, the design calls a model `model[task]`. The two parts are cleaned separately.
            return member_name(_strip_decoration(strip_sweep_label(name)), _strip_decoration(task))
        return _strip_decoration(name)

    if not has_seeds:
        rows = rows.with_columns(seed=LINE_COLUMN)  # Each line counts as a run of its own.
    for role in CELL_COLUMNS:
        if role not in rows.columns:
            continue
        design_names = {getattr(cell, role) for cell in design.cells}
        design_name_by_bare_name = {
            bare_name(name, role): name for name in sorted(design_names) if bare_name(name, role)
        }
        other_columns = [key for key in (*CELL_COLUMNS, "seed") if key != role and key in rows.columns]
        for name in sorted({*rows[role].unique()} - design_names):
            design_name = design_name_by_bare_name.get(bare_name(name, role))
            if not design_name:
                continue
            matching_rows = rows.filter(pl.col(role) == design_name)
            variant_rows = rows.filter(pl.col(role) == name)
            lost_rows = variant_rows.join(matching_rows, on=other_columns, how="anti")
            if len(lost_rows) and variant_rows.join(matching_rows, on=other_columns, how="semi").is_empty():
                yield Flaw(
                    f"On {sheet.describe_line(lost_rows[LINE_COLUMN].min())}, "
                    f'the name of the {role} differs from "{design_name}" only in punctuation or markup, '
                    "so that run would be left out.",
                    f"Use the same spelling in all rows. If it really is a different {role}, "
                    'rename it or leave it out with "where".',
                    code="misspelled_name",
                    cells=tuple(cell for cell in design.cells if getattr(cell, role) == design_name),
                    where=("table",),
                )


def _strip_decoration(name: str) -> str:
    """Remove HTML tags, LaTeX commands and invisible characters from a name, and punctuation from its ends."""
    bare = re.sub(r"</?\w[^<>]*>|\\[A-Za-z]+|[\\{}$*`\u200b-\u200f\u2060]", "", normalize_text(name))
    return bare.strip(" .,;:!?'\"_~^†‡")


def find_sorted_runs(trials: pl.DataFrame, uses_first_runs: bool) -> Iterator[Flaw]:
    """Yield a flaw if only the first runs of a table without seeds are used, and the table is sorted by a result.

    The first runs are then the best or the worst runs, and not a random sample.
    """
    if not uses_first_runs:
        return
    # In a table without seeds, "seed" numbers the runs in the order of their rows.
    differences = pl.col("value").sort_by("seed").diff().drop_nulls()
    is_monotonic = (differences >= 0).all() | (differences <= 0).all()
    has_enough_distinct_values = (differences != 0).sum() >= _MIN_SORTED_VALUES - 1
    is_sorted = is_monotonic & has_enough_distinct_values
    sorted_trials = trials.filter(is_sorted.over(CELL_COLUMNS))
    if len(sorted_trials):
        yield Flaw(
            f"The table has no seeds, and is sorted by {unique_cells(sorted_trials)[0]}, "
            "so its first runs are not a random sample.",
            'Add a "seed" column, or list the runs in the order in which they were started.',
            code="sorted_runs",
            cells=unique_cells(trials),
            where=("table",),
        )


def find_rows_that_are_not_runs(
    sheet: Sheet, entries: pl.DataFrame, unused_columns: Mapping[str, str], plan: Plan
) -> Iterator[Flaw]:
    """Yield flaws for rows of a table without seeds that look like summaries, tasks, epochs or hyperparameters.

    Without seeds, every row would count as an independent run.
    """
    # `sheet.join_column` gives each row the text that its line has in one column of the sheet, under the name "entry".
    column_text = pl.col("entry")
    for column, header in unused_columns.items():
        rows = sheet.join_column(entries, column)
        # Only a column that varies between the rows of one cell is of interest.
        rows = rows.filter(column_text != "").filter(column_text.n_unique().over(CELL_COLUMNS) > 1)
        summaries = rows.filter(
            column_text.is_in([text for text in rows["entry"].unique() if numerals.is_summary_label(text)])
        )
        # A column is taken for a hyperparameter if its values recur: it has at most half as many values as rows.
        recurring = rows.filter(2 * column_text.n_unique().over(CELL_COLUMNS) <= pl.len().over(CELL_COLUMNS))
        counts_epochs_or_steps = is_progress_column(header)
        suspect_rows = rows if counts_epochs_or_steps else recurring
        # Plans that were locked under the first version of the decision rule give a column of tasks no special meaning.
        lists_tasks = is_task_column(header) and plan.analysis.recognises_tasks
        if len(summaries):
            yield Flaw(
                f"The row on {sheet.describe_line(summaries[LINE_COLUMN].min())} seems to summarise other rows, "
                "but would count as a run.",
                f'Remove the row. Or, if "{header}" numbers the runs, add seed: "{header}" under "table".',
                "mixed_repeats",  # This is the code for any rows that would count as repeated runs but are not.
                unique_cells(summaries),
                where=("table",),
            )
        elif lists_tasks and len(rows):
            yield Flaw(
                f'The table has no seeds, so rows that differ in "{header}" would count as independent runs.',
                f'If the models were trained on each of these, add task: "{header}" under "table", and compare them as '
                'in "mean(ours) > mean(base)".',
                "mixed_repeats",
                unique_cells(rows),
                where=("table",),
            )
        # A column that only numbers the runs, or names the machine that they ran on, is harmless.
        elif not is_run_metadata(header, rows["entry"]) and len(suspect_rows):
            yield Flaw(
                f'The table has no seeds, so rows that differ in "{header}" would count as independent runs.',
                'Select one value of that column with "where". '
                'Or, if a column numbers the runs, add seed: "COLUMN" under "table".',
                "mixed_repeats",
                unique_cells(suspect_rows),
                where=("table",),
            )
