"""Notes and flaws about rows of an outside table that were left out, or may have been misread."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import polars as pl

from hypotest.plan.design import Design
from hypotest.plan.schema import Plan
from hypotest.sources.tables.collector.layout import Layout
from hypotest.sources.tables.collector.repeats import is_about_the_run
from hypotest.sources.tables.collector.spelling import name_key
from hypotest.sources.tables.formats import numerals
from hypotest.sources.tables.formats.sheets import GROUPS, LINE, LINES_A_FILE, Sheet, folded
from hypotest.spec.errors import suggest
from hypotest.spec.flaws import Flaw
from hypotest.spec.tables import Table, has_word, is_progress
from hypotest.spec.wording import counted, listing
from hypotest.trials.measurements import CELL, cells_in

_MOST_ABSENT = 3
_FEWEST_SORTED = 6


def unlisted_seeds(cells: pl.DataFrame, plan: Plan) -> Iterator[str]:
    """`cells` hold values of the design's models and conditions that it does not use."""
    if len(cells) and plan.analysis.paired:
        seeds = cells["seed"].unique().sort()
        yield (
            f"The table also has {counted(len(seeds), 'seed')} that the plan does not list "
            f"({listing(seeds, 8)}). They were not used."
        )
    elif len(cells):
        runs = cells.n_unique(["model", "condition", "seed"])
        yield f"The table also has results of {counted(runs, 'run')} beyond those of the plan. They were not used."


def absent_models(rows: pl.DataFrame, design: Design) -> dict[str, str]:
    """A note for each model that the plan lists and the table lacks, with a hint at how else it may be spelled."""
    held, used = set(rows["model"].unique()), design.models
    unused = sorted(held - set(used))
    return {
        f'The table has no row of the model "{model}".': (
            suggest(model, unused, "The models that the plan does not use are") if unused else ""
        )
        for model in [model for model in used if model not in held][:_MOST_ABSENT]
    }


def filtered_seeds(layout: Layout, design: Design) -> Iterator[str]:
    """Where the plan lists no seeds, a filter on the runs' state makes n smaller, and a reader should know."""
    catalog = design.catalog
    seeds = numerals.read_seeds({seed for _, seed in layout.filtered_runs})
    keys = {model: name_key(model) for model in {model for model, _ in layout.filtered_runs} if model is not None}
    left_out = defaultdict(set)
    for model, seed in layout.filtered_runs:
        if seed in seeds:
            left_out[None if model is None else keys[model]].add(seeds[seed])
    lost = [
        f'{listing(sorted(gone), 8)} of "{model}"'
        for model in sorted(design.models)
        if not catalog.seeds_are_declared(model)
        and (gone := (left_out[None] | left_out[name_key(model)]) - {*catalog.seeds(model)})
    ]
    if lost:
        yield f'The plan lists no seeds, and "where" left out every row of these: {listing(lost, 5)}.'


def dependent_seeds(table: Table, plan: Plan, cells: pl.DataFrame) -> Iterator[Flaw]:
    """Flag seeds that, by their name in the table, number the folds or the checkpoints of one experiment."""
    patterns = (table.path, table.sheet or "", *(column.column or "" for column in plan.columns.values()))
    before_seed = re.compile(rf"([^\W\d_]+)[_= -]?\{{{re.escape(table.seed or 'seed')}\}}")
    labels = [table.seed or "", *(label for text in patterns for label in before_seed.findall(text))]
    for label in labels if cells["seed"].n_unique() > 1 else ():
        if has_word(label, r"k?fold|cv|split") and not (plan.analysis.folds or plan.has_examples):
            problem = (
                f'The seeds come from "{label}". Folds share their training data, so they are not independent runs.'
            )
            remedy = 'Add "analysis: {folds: K}", with the number of folds in one round of cross-validation.'
        elif has_word(label, r"checkpoint|ckpt|epoch|step"):
            problem = f'The seeds come from "{label}". The checkpoints of one run are not independent runs.'
            remedy = 'Take the seeds from separate runs, and choose one row of each with "where", "repeats" or "best".'
        else:
            continue
        yield Flaw(problem, remedy, "dependent_seeds", cells_in(cells), where=("table",))


def groups_beside_tasks(sheet: Sheet, cells: pl.DataFrame) -> Iterator[Flaw]:
    """Flag an example that is the mean of other examples, as the file's own list of groups says."""
    members = {
        header.removeprefix(GROUPS): {name for text in sheet.cells[str(i)].unique() for name in text[1:-1].split(", ")}
        for i, header in enumerate(sheet.header)
        if header.startswith(GROUPS)
    }
    examples = set(cells["example"].unique()) if members else set()
    groups = [
        group
        for group in sorted(members.keys() & examples)
        # A long list is read as "[...]". The tasks of such a group carry its name, or that of its own parent.
        if members[group] & examples - {group}
        or ("..." in members[group] and any(name.startswith(group.partition("_")[0]) for name in examples - {group}))
    ]
    if groups:
        yield Flaw(
            f"The examples include {listing(groups, 6)}, which are groups of tasks that count as examples too.",
            f"Leave the groups out: where: {{example: {{not: [{', '.join(groups)}]}}}}.",
            "repeated_examples",
            cells_in(cells),
            where=("table",),
        )


def empty_files(sheet: Sheet) -> Iterator[str]:
    numbers = (line // LINES_A_FILE for line in sheet.cells.filter(pl.col(LINE) % LINES_A_FILE == 0)[LINE])
    if names := [sheet.files[number].name for number in numbers]:
        yield f"{counted(len(names), 'file has', 'files have')} no rows: {listing(names, 3)}."


def short_rows(sheet: Sheet, cells: pl.DataFrame) -> Iterator[Flaw]:
    """A row may leave out a last cell of text, such as a remark. If it lacks a number, any cell may be the lost one."""
    used = cells.filter(pl.col(LINE).is_in(sheet.short) & (pl.col("value") != ""))
    if used.is_empty():
        return
    rows = sheet.cells.filter(pl.col(LINE).is_in(used[LINE].implode()))
    for column in reversed([str(index) for index in range(len(sheet.header) - sheet.captured)]):
        rows = rows.filter(pl.col(column) == "")
        if len(rows) and sheet.cells[column].str.contains(numerals.PLAIN).any():
            yield Flaw(
                f"The table lacks a cell on {sheet.lines(rows[LINE].unique().sort())}, so the values "
                "there may stand in the wrong columns.",
                "Write the delimiter of every cell, also of an empty one.",
                cells=cells_in(used.filter(pl.col(LINE).is_in(rows[LINE].implode()))),
                where=("table",),
            )
            return


def look_alikes(sheet: Sheet, rows: pl.DataFrame, design: Design, has_seeds: bool) -> Iterator[Flaw]:
    """Rows under a name that is the design's but for punctuation or markup, and whose seeds that name lacks.

    In a table without seeds, any such row may be one of its runs.
    """
    rows = rows if has_seeds else rows.with_columns(seed=LINE)
    for role in (role for role in CELL if role in rows.columns):
        used = {getattr(cell, role) for cell in design.cells}
        meant = {_letters(name): name for name in sorted(used) if _letters(name)}
        others = [key for key in (*CELL, "seed") if key != role and key in rows.columns]
        for name in sorted({*rows[role].unique()} - used):
            if not (near := meant.get(_letters(name))):
                continue
            own, stray = (rows.filter(pl.col(role) == spelling) for spelling in (near, name))
            if (
                len(lost := stray.join(own, on=others, how="anti"))
                and stray.join(own, on=others, how="semi").is_empty()
            ):
                yield Flaw(
                    f'On {sheet.place(lost[LINE].min())}, the {role} is "{near}" but for punctuation or '
                    "markup, and that run would be left out.",
                    'Spell it the same in all rows. If it is another, rename it or leave it out with "where".',
                    cells=tuple(cell for cell in design.cells if getattr(cell, role) == near),
                    where=("table",),
                )


def _letters(name: str) -> str:
    """The name without tags, LaTeX commands and invisible characters, and without punctuation at its ends."""
    bare = re.sub(r"</?\w[^<>]*>|\\[A-Za-z]+|[\\{}$*`\u200b-\u200f\u2060]", "", folded(name))
    return bare.strip(" .,;:!?'\"_~^†‡")


def sorted_runs(trials: pl.DataFrame, is_choosing: bool) -> Iterator[Flaw]:
    """Without seeds, the first runs are the file's first. In a file that is sorted by a result, they are its best."""
    steps = pl.col("value").sort_by("seed").diff().drop_nulls()
    is_sorted = ((steps >= 0).all() | (steps <= 0).all()) & ((steps != 0).sum() >= _FEWEST_SORTED - 1)
    if is_choosing and len(rows := trials.filter(is_sorted.over(CELL))):
        yield Flaw(
            f"The table has no seeds, and is sorted by {cells_in(rows)[0]}, so its first runs are no fair sample.",
            'Give it a column "seed", or list the runs in the order in which they were started.',
            cells=cells_in(trials),
            where=("table",),
        )


def not_runs(sheet: Sheet, cells: pl.DataFrame, spare: Mapping[str, str]) -> Iterator[Flaw]:
    """Without seeds every row counts as a run. These are the signs that some are summaries, epochs or settings."""
    cell = pl.col("cell")
    for column, header in spare.items():
        rows = sheet.joined(cells, column)
        rows = rows.filter(cell != "").filter(cell.n_unique().over(CELL) > 1)
        summaries = rows.filter(cell.is_in([text for text in rows["cell"].unique() if numerals.is_summary(text)]))
        recurring = rows.filter(2 * cell.n_unique().over(CELL) <= pl.len().over(CELL))
        if len(summaries):
            yield Flaw(
                f"The row on {sheet.place(summaries[LINE].min())} seems to summarise others, but would count as a run.",
                f'Remove it, or name the column of the runs under "table": seed: "{header}".',
                "mixed_repeats",
                cells_in(summaries),
                where=("table",),
            )
        elif not is_about_the_run(header, rows["cell"]) and len(mixed := rows if is_progress(header) else recurring):
            yield Flaw(
                f'The table has no seeds, so rows that differ in "{header}" would count as independent runs.',
                'Pick one of its values with "where", or name the column of the runs under "table": seed: "COLUMN".',
                "mixed_repeats",
                cells_in(mixed),
                where=("table",),
            )
