"""Work out which role each column of a sheet plays.

A role is what a column contributes to a trial: its model, seed, condition, measure, task, example, cluster or value.
Three shapes of table are supported:

- Long: each row holds one value, and its other columns say which trial that is.
- Wide: each measure, or each condition, has its own column of values.
- Roles in the headers: each seed has its own column, or a measure's column pattern such as `acc_{seed}` captures roles
  from the headers. These tables are unpivoted to long format.

A header may also span several rows, as that of a pandas pivot table does. Each of those rows is called a level. By the
time that a sheet gets here, each level has been turned into a column (`Sheet.header_level_columns`).

`detect_layout` is the entry point. Columns are identified by their column id, which is their position as text.
Headers are compared by their `header_key`, which ignores case and treats spaces, `_` and `-` alike.
"""

import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import polars as pl

from hypotest.plan.catalog import NO_CONDITION
from hypotest.plan.patterns import match_captures
from hypotest.plan.predictions.mentions import MentionedNames, make_name_matcher
from hypotest.plan.schema import Plan
from hypotest.sources.tables.catalog import assumed_measures
from hypotest.sources.tables.collector.read_options import (
    COLUMN_PLACEHOLDER,
    ROLES,
    measure_column_names,
    read_options_for,
    reference_column_names,
)
from hypotest.sources.tables.collector.spelling import DECIMAL_COMMA, apply_where_filter
from hypotest.sources.tables.formats import numerals
from hypotest.sources.tables.formats.sheets import (
    LINE_COLUMN,
    LINES_PER_FILE,
    SEED_HEADER,
    ReadOptions,
    Sheet,
    header_key,
    is_index_header,
)
from hypotest.sources.tables.formats.stacked_headers import default_level_name
from hypotest.spec.errors import InputError, locate_errors_at, locate_errors_under, suggest_choices
from hypotest.spec.formatting import format_list, strip_sweep_label
from hypotest.spec.tables import TableOptions

_EXAMPLE_ROLES = ("example", "cluster")
_OPTIONAL_ROLES = ("task", *_EXAMPLE_ROLES)
"""The roles that a column takes only if the plan says so."""
_NUMBER_LIKE = r"^\W*\d[\d\s.,eE%+-]*$"
_FORMULA_REMEDY = "Correct the formula, or replace it by the value that it should give."
_ORIGINAL_COLUMN_ID = "original_column_id"
"""When a table is unpivoted to one row per value, this column records which of the sheet's columns held the value."""


@dataclass(frozen=True, eq=False)
class TableLayout:
    """A sheet's rows, with their roles identified.

    Attributes:
        rows: The rows that pass the `where` filter. They have a line number and a text column for each role except
            `header_role`. "example" and "cluster" may be empty, and a wide table has no "value" column. If a trial has
            several rows, the plan can choose one by a ranking column, such as the epoch. The column "ranking_entry"
            holds each row's text in that ranking column.
        header_role: The role that the headers play in a wide table. None for a long table.
        value_columns: For a wide table, the column id of each measure or condition.
        filtered_row_count: The number of rows that `where` removed.
        runs_removed_by_filter: The models and seeds of the removed rows, as the table spells them. The model is None
            if no column holds it.
        columns_without_role: The header of each column that plays no role, by column id. Includes `value_columns`.
        seed_location: Whether the seeds are in a "column" or in the "headers". "single_run" means that the table holds
            the examples of one run, or one run on each task. None means that the runs are unpaired and have no seeds,
            so the caller must number them. "files" means that each text log is an unpaired run.
    """

    rows: pl.DataFrame
    header_role: Literal["measure", "condition"] | None
    value_columns: dict[str, str]
    filtered_row_count: int
    runs_removed_by_filter: list[tuple[str | None, str]]
    columns_without_role: dict[str, str]
    seed_location: Literal["column", "headers", "single_run", "files"] | None


def detect_layout(sheet: Sheet, plan: Plan, mentioned: MentionedNames) -> TableLayout:
    """Identify the role of each column, apply the `where` filter, and unpivot any roles that are in the headers.

    Args:
        sheet: The table as text.
        plan: The plan, whose `table` options assign roles to columns.
        mentioned: The names that the plan's predictions use. Its `terms_without_model` have no `model.` prefix, like
            `clean` in `clean > resnet.noisy`, so they may be conditions or models.

    Raises:
        InputError: If a column that is needed is missing, or if the filter leaves no rows.
    """
    table = plan.table
    assert table

    # Find the column of each role. The helpers add the columns that they take to `used_columns`.
    used_columns: set[str] = set()
    header_roles = {role for options in plan.table_measures.values() for role in options.roles_in_headers}
    skipped_roles = {*header_roles, "measure", "value"} if header_roles else set()
    roles = _role_expressions(sheet, table, used_columns, skipped_roles)
    roles |= _infer_header_level_roles(sheet, plan, mentioned, roles, used_columns)
    has_explicit_value_column = bool(table.value or sheet.header_level_columns)
    if "measure" not in roles and not has_explicit_value_column and _has_measure_columns(sheet, plan, mentioned):
        # The measures have their own columns, so a column called "value" is nothing special.
        roles.pop("value", None)
        used_columns.discard(sheet.find_column("value") or "")

    # Filter the rows, and find the column that ranks repeated rows.
    filter_and_ranking_columns: set[str] = set()
    with locate_errors_under("best" if table.best else "order"):
        ranking = table.ranking_column
        ranking_entry = pl.col(_take_column(sheet, ranking, filter_and_ranking_columns)) if ranking else pl.lit("")
    kept_rows = _filter_rows(sheet, table, filter_and_ranking_columns, header_roles)
    _reject_spreadsheet_errors(sheet, kept_rows, roles)
    # A column that filters, ranks or normalises the rows counts as used, unless it may also hold a measure's values.
    # The reference columns hold the low and high scores by which a `task_scale` normalises a measure.
    reference_columns = filter(None, map(sheet.find_column, reference_column_names(plan)))
    # These options read no file. They serve only to test whether a header matches one of the names.
    value_header_matcher = ReadOptions(
        {*measure_column_names(plan, mentioned), *mentioned.terms_without_model, *mentioned.conditions}
    )
    for column in (*filter_and_ranking_columns, *reference_columns):
        if column in sheet.header_level_columns or not value_header_matcher.matches(sheet.header[int(column)]):
            used_columns.add(column)
    _require_header_level_roles(sheet, used_columns)
    runs_removed_by_filter = _runs_removed_by_filter(sheet, kept_rows, roles)
    columns_without_role = {
        str(i): name for i, name in enumerate(sheet.header) if str(i) not in used_columns and not is_index_header(name)
    }
    ranking_entry = ranking_entry.str.replace(DECIMAL_COMMA, "$1.$2")  # For example, "0,5" becomes "0.5".
    rows = kept_rows.with_columns(ranking_entry=ranking_entry, **roles)

    # Unpivot the columns whose headers hold a seed or another role.
    seed_location = _locate_seeds(sheet, plan, roles, header_roles, columns_without_role.values())
    if header_roles or seed_location == "headers":
        if header_roles:
            column_roles = _match_measure_columns(
                sheet, columns_without_role, plan, measure_column_names(plan, mentioned)
            )
        else:
            seed_columns = _find_seed_columns(sheet, columns_without_role, roles, plan)
            column_roles = pl.DataFrame(list(seed_columns.items()), [_ORIGINAL_COLUMN_ID, "seed"], orient="row")
        rows = _unpivot(rows, column_roles, roles)
        unpivoted = set(column_roles[_ORIGINAL_COLUMN_ID])
        columns_without_role = {
            column: name for column, name in columns_without_role.items() if column not in unpivoted
        }
        roles |= {role: pl.col(role) for role in ("value", *column_roles.columns) if role != _ORIGINAL_COLUMN_ID}
    if seed_location == "single_run":
        rows = rows.with_columns(seed=pl.lit("0"))
    rows = _add_example_ids(rows)

    # Decide whether the table is wide, and fill in a constant name for each role that has no column.
    header_role = (
        None if "value" in roles else _infer_header_role(sheet, rows, columns_without_role.values(), roles, mentioned)
    )
    if header_role != "condition" and not {"model", "condition"} & roles.keys():
        raise _missing_column_error(
            sheet,
            '"condition" or "model"',
            "Name the column that says which condition a result belongs to",
            "condition",
        )
    declared_value_columns = {options.get_value_column(name) for name, options in plan.table_measures.items()}
    plan_models = {*plan.table_models, *mentioned.models}
    defaults = {
        "model": _only_or_default(set(map(strip_sweep_label, plan_models)) if table.task else plan_models, "model"),
        "condition": NO_CONDITION,
        # `assumed_measures` gives the names that the plan's predictions, controls and `show` entries use as measures.
        "measure": _only_or_default(declared_value_columns or assumed_measures(plan, mentioned), "value"),
    }
    rows = rows.with_columns(
        **{role: pl.lit(name) for role, name in defaults.items() if role not in (*roles, header_role)}
    )
    if seed_location == "files":
        # `LINE_COLUMN` holds `file_index * LINES_PER_FILE + line_in_file`. Each model's files are numbered from 0.
        file_number = (pl.col(LINE_COLUMN) // LINES_PER_FILE).rank("dense").over("model") - 1
        rows = rows.with_columns(seed=file_number.cast(pl.String))
    if "condition" in roles:
        # An empty entry is a missing name. It becomes null so that it is not mistaken for NO_CONDITION.
        rows = rows.with_columns(pl.col("condition").replace("", None))

    value_columns = {}
    if header_role:
        value_columns = _find_value_columns(
            sheet, kept_rows, columns_without_role, read_options_for(plan, mentioned).conditions_and_measures
        )
    if sheet.header_level_columns:  # Unpivoted rows share their line, so count the lines.
        filtered_row_count = sheet.data[LINE_COLUMN].n_unique() - kept_rows[LINE_COLUMN].n_unique()
    else:
        filtered_row_count = len(sheet.data) - len(kept_rows)
    return TableLayout(
        rows,
        header_role,
        value_columns,
        filtered_row_count,
        runs_removed_by_filter,
        columns_without_role,
        seed_location,
    )


def _locate_seeds(
    sheet: Sheet, plan: Plan, roles: Collection[str], header_roles: Collection[str], headers_without_role: Iterable[str]
) -> Literal["column", "headers", "single_run", "files"] | None:
    """Return the value for `TableLayout.seed_location`, or raise an error if seeds are needed but absent."""
    assert plan.table
    if "seed" in roles or "seed" in header_roles:
        return "column" if "seed" in roles else "headers"
    seed_headers = [name for name in headers_without_role if SEED_HEADER.fullmatch(name)]
    # A table of per-example scores is taken to hold one run, unless the plan or headers such as "seed_0" give
    # several seeds. So is a table of tasks, except that its unpaired runs need no seeds.
    may_hold_one_run = plan.has_per_example_scores or (plan.table.task and plan.analysis.paired)
    plan_has_several_seeds = len(plan.seeds or ()) > 1
    headers_have_several_seeds = sum(not name.isdigit() for name in seed_headers) > 1
    if may_hold_one_run and not (plan_has_several_seeds or headers_have_several_seeds):
        return "single_run"
    if header_roles and plan.analysis.paired:
        raise _missing_column_error(
            sheet, '"seed"', "Trials are paired by seed. Name the column that holds the seeds", "seed"
        )
    if plan.analysis.paired or (len(seed_headers) > 1 and not header_roles):
        return "headers"
    allows_repeated_rows = plan.table.repeats != "error"
    run_may_have_several_rows = allows_repeated_rows or plan.table.best or plan.has_per_example_scores
    if run_may_have_several_rows:
        # The option `line` is set only for text logs. It is the form of their result lines, such as "loss {loss}".
        is_made_of_text_logs = plan.table.line and sheet.files
        if is_made_of_text_logs and not plan.has_per_example_scores:
            return "files"
        advice = "Name the column that says which run a row belongs to"
        raise _missing_column_error(sheet, '"seed"', advice, "seed")
    return None


def _add_example_ids(rows: pl.DataFrame) -> pl.DataFrame:
    """Normalise the "example" and "cluster" columns, and add them as empty text if they are absent.

    An example's id is prefixed by its cluster, since the questions of each passage, say, may all be numbered from 0.
    """
    rows = rows.with_columns(
        # A spreadsheet may have turned the id 3 into 3.0.
        (pl.col(role).fill_null("").str.replace(r"^(\d+)\.0$", "$1") if role in rows else pl.lit("")).alias(role)
        for role in _EXAMPLE_ROLES
    )
    when_clustered = pl.when((pl.col("example") != "") & (pl.col("cluster") != ""))
    return rows.with_columns(example=when_clustered.then(pl.format("{}/{}", "cluster", "example")).otherwise("example"))


def misspelled_column_hints(sheet: Sheet, plan: Plan) -> Iterator[str]:
    """Yield a hint for each role option that resembles a column's name without matching it.

    Such an option is taken as a constant name for every row, so a typo does not cause an error by itself.
    """
    for role in ("model", "condition", "measure"):
        text = getattr(plan.table, role)
        if text and not COLUMN_PLACEHOLDER.search(text) and sheet.find_column(text) is None:
            for similar_header in difflib.get_close_matches(text, sheet.header, 1):
                yield f'Under "table", "{role}: {text}" matches no column. Did you mean "{similar_header}"?'


def _role_expressions(
    sheet: Sheet, table: TableOptions, used_columns: set[str], skipped_roles: Collection[str]
) -> dict[str, pl.Expr]:
    """Return an expression for each role that a column or an option provides, and update `used_columns`."""
    optional_roles = [role for role in _OPTIONAL_ROLES if getattr(table, role)]
    roles = {}
    for role in (*ROLES, *optional_roles):
        if role in skipped_roles:
            continue
        with locate_errors_under(role):
            expression = _role_expression(sheet, role, getattr(table, role), used_columns)
        if expression is not None:
            roles[role] = expression
    return roles


def _infer_header_level_roles(
    sheet: Sheet, plan: Plan, mentioned: MentionedNames, assigned_roles: Collection[str], used_columns: set[str]
) -> dict[str, pl.Expr]:
    """Assign roles to the unnamed rows (levels) of a multi-row header, and update `used_columns`.

    A level whose labels are the plan's models gets the role "model", and likewise for the other roles. If no level gets
    the role "measure" in that way, the first remaining level does, as in a pandas pivot table.
    """
    assert plan.table
    filter_columns = set(map(sheet.find_column, plan.table.where))
    unassigned: dict[str, set[str]] = {}  # The normalised labels of each level that has no role yet.
    for number, column in enumerate(sheet.header_level_columns, 1):
        is_unnamed = sheet.header[int(column)] == default_level_name(number)  # For example, "header 2".
        if is_unnamed and column not in used_columns:
            unassigned[column] = _normalize_names(sheet.data[column].unique())
    # A label such as "seed_0" can name a seed, but a bare number could be anything.
    non_numeric_labels = (label for labels in unassigned.values() for label in labels if not label.isdigit())
    names_by_role = {
        "measure": measure_column_names(plan, mentioned),
        "model": {*plan.table_models, *mentioned.models},
        "condition": mentioned.conditions | mentioned.terms_without_model,
        "seed": set(filter(SEED_HEADER.fullmatch, non_numeric_labels)),
    }
    column_by_role = {}
    for role, names in names_by_role.items():
        if role in assigned_roles:
            continue
        matching = [column for column, labels in unassigned.items() if labels & _normalize_names(names)]
        if matching:
            column_by_role[role] = matching[0]
            del unassigned[matching[0]]
    if "measure" not in assigned_roles and "measure" not in column_by_role:
        remaining = [
            column for column, labels in unassigned.items() if labels != {"value"} and column not in filter_columns
        ]
        if remaining:
            column_by_role["measure"] = remaining[0]
    used_columns.update(column_by_role.values())
    return {role: pl.col(column) for role, column in column_by_role.items()}


def _require_header_level_roles(sheet: Sheet, used_columns: Collection[str]) -> None:
    """Raise an error if a row of a multi-row header has several labels but no role.

    The values under its different labels would otherwise be mistaken for repeats of one trial.
    """
    for column in sheet.header_level_columns:
        labels = sheet.data[column].unique(maintain_order=True)
        name = sheet.header[int(column)]
        if column not in used_columns and len(labels) > 1:
            problem = (
                f"the header of {sheet.path} has a row with the labels {format_list(labels, 8)}, "
                "and the plan does not say what they are."
            )
            remedy = f'Under "table", give that row a role, as in model: "{name}". '
            remedy += f'Or select one of its labels, as in where: {{"{name}": "{labels[0]}"}}.'
            raise InputError(problem, remedy, code="header_level_unassigned")


def _normalize_names(names: Iterable[str]) -> set[str]:
    """Normalise the names for comparison, and drop their sweep labels. `Net[wide]` becomes `net`."""
    return {header_key(strip_sweep_label(name)) for name in names}


def _has_measure_columns(sheet: Sheet, plan: Plan, mentioned: MentionedNames) -> bool:
    """Return whether any of the plan's measures has a column of its own."""
    return any(sheet.find_column(name) for name in measure_column_names(plan, mentioned))


def _missing_column_error(sheet: Sheet, missing: str, advice: str, role: str) -> InputError:
    columns = format_list(filter(None, sheet.header), 30)
    remedy = f'{advice}, by adding {role}: "{{COLUMN}}" under "table". The columns are: {columns}.'
    return InputError(f"{sheet.path} has no column {missing}.", remedy, code="missing_role_column")


def _only_or_default(names: Collection[str], default: str) -> str:
    return next(iter(names)) if len(names) == 1 else default


def _take_column(sheet: Sheet, name: str, used_columns: set[str]) -> str:
    """Return the id of a required column, and add it to `used_columns`."""
    column = sheet.find_column(name)
    if column is None:
        remedy = suggest_choices(name, filter(None, sheet.header), "Its columns are")
        raise InputError(f'{sheet.path} has no column "{name}".', remedy, code="unknown_column")
    used_columns.add(column)
    return column


def _role_expression(sheet: Sheet, role: str, pattern: str | None, used_columns: set[str]) -> pl.Expr | None:
    """Return the expression that gives each row's text for a role, or None if the table does not have that role.

    `pattern` is the plan's option for the role: a column name, a constant, or a template such as `{arch}[{width}]`.
    None selects the column that has the role's name. A template gives empty text in rows where a column is empty.
    """
    if pattern is None:
        column = sheet.find_column(role)
        if column is None or (role == "condition" and (sheet.data[column] == "").all()):
            return None
    parts = COLUMN_PLACEHOLDER.split(pattern or role)  # Literal text alternates with column names.
    literals, column_names = parts[::2], parts[1::2]
    if not column_names:
        (text,) = literals
        is_column = role in ("seed", "value", *_OPTIONAL_ROLES) or sheet.find_column(text) is not None
        return pl.col(_take_column(sheet, text, used_columns)) if is_column else pl.lit(text)
    columns = [_take_column(sheet, name.strip(), used_columns) for name in column_names]
    if literals == ["", ""]:  # The pattern is a single placeholder.
        return pl.col(columns[0])
    pieces = [pl.lit(literals[0])]
    for column, literal in zip(columns, literals[1:], strict=True):
        pieces += [
            pl.col(column).str.replace(DECIMAL_COMMA, "$1.$2"),
            pl.lit(literal),
        ]
    return (
        pl.when(pl.all_horizontal(pl.col(column_id) != "" for column_id in columns))
        .then(pl.concat_str(pieces))
        .otherwise(pl.lit(""))
    )


def _filter_rows(
    sheet: Sheet, table: TableOptions, used_columns: set[str], header_roles: Collection[str]
) -> pl.DataFrame:
    """Return the rows that pass the `where` filters, except those on `header_roles`, and update `used_columns`."""
    rows = sheet.data
    errors_by_column: dict[str, list[str]] = {}
    for name in table.where:
        if name in header_roles:
            continue
        with locate_errors_under("where", name):
            column = _take_column(sheet, name, used_columns)
            texts = rows[column].unique()
            passing = apply_where_filter(sheet, table, name, texts)
        # A spreadsheet formula that failed, such as `#REF!`, might have given a value that this filter selects. Its row
        # is kept for now, and is an error unless another filter removes it.
        selects_listed_values = name in table.required_values  # Otherwise the filter lists values to exclude.
        if selects_listed_values:
            errors = set(texts.filter(texts.str.contains(numerals.SPREADSHEET_ERROR)))
            errors_by_column[column] = list(errors.difference(passing))
        rows = rows.filter(pl.col(column).is_in([*passing, *errors_by_column.get(column, ())]))
    for column, error_texts in errors_by_column.items():
        _reject_error_rows(sheet, rows.filter(pl.col(column).is_in(error_texts)), column)
    return rows


def _reject_spreadsheet_errors(sheet: Sheet, rows: pl.DataFrame, roles: Mapping[str, pl.Expr]) -> None:
    """Raise an error if a header, name or seed is a formula that failed, such as `#REF!`.

    It would otherwise count as a name that the plan does not use, and its values would be left out.
    """
    for header in sheet.header:
        if numerals.is_spreadsheet_error(header):
            problem = f'the header has the spreadsheet error "{header}" instead of the name of a column.'
            raise InputError(problem, _FORMULA_REMEDY, code="spreadsheet_error", file=sheet.path)
    for role, expression in roles.items():
        if role == "value":
            continue
        for column in expression.meta.root_names():
            _reject_error_rows(sheet, rows.filter(pl.col(column).str.contains(numerals.SPREADSHEET_ERROR)), column)


def _reject_error_rows(sheet: Sheet, error_rows: pl.DataFrame, column: str) -> None:
    """Raise an error for the first of the rows that have a failed formula in `column`, if there are any."""
    if not error_rows.is_empty():
        problem = (
            f'the column "{sheet.header[int(column)]}" has the spreadsheet error "{error_rows[column][0]}", '
            "so it is unclear which trial this row belongs to."
        )
        raise sheet.error_at_line(error_rows[LINE_COLUMN][0], problem, _FORMULA_REMEDY, code="spreadsheet_error")


def _runs_removed_by_filter(
    sheet: Sheet, kept_rows: pl.DataFrame, roles: dict[str, pl.Expr]
) -> list[tuple[str | None, str]]:
    """Return the distinct models and seeds of the rows that the filters removed."""
    if "seed" not in roles or len(kept_rows) == len(sheet.data):
        return []
    removed_rows = sheet.data.join(kept_rows, on=LINE_COLUMN, how="anti")
    runs = removed_rows.select(model=roles.get("model", pl.lit(None, pl.String)), seed=roles["seed"])
    return list(runs.unique().iter_rows())


def _find_seed_columns(
    sheet: Sheet, columns_without_role: dict[str, str], roles: Collection[str], plan: Plan
) -> dict[str, str]:
    """Return the columns that each hold one seed, with their headers.

    Headers such as `seed_0` are preferred. Bare numbers could just as well be epochs, so they are accepted only if the
    plan lists its seeds.
    """
    numbered = {column: name for column, name in columns_without_role.items() if SEED_HEADER.fullmatch(name)}
    prefixed = {column: name for column, name in numbered.items() if not name.isdigit()}
    if len(prefixed or numbered) < 2 or "value" in roles:
        error = _missing_column_error(
            sheet, '"seed"', "Trials are paired by seed. Name the column that holds the seeds", "seed"
        )
        if plan.analysis.folds:
            # A seed is a whole number, so the digit 0 serves as the separator: repeat 1 and fold 2 give the seed 102.
            error.remedy += ' If two columns together identify a fold, combine them: seed: "{repeat}0{fold}".'
        else:
            error.remedy += ' If the runs are not paired, add "analysis: {paired: false}".'
        if not plan.analysis.tasks:
            error.remedy += ' If the rows are data sets or environments, name their column: task: "COLUMN".'
        if not plan.has_per_example_scores:
            error.remedy += ' If the rows score items, name their column: example: "COLUMN".'
        if is_index_header(sheet.header[0]):
            error.remedy += (
                f' If the first, unnamed column holds the seeds, add seed: "{sheet.header[0] or "Unnamed: 0"}".'
            )
        raise error
    if not prefixed and not plan.lists_seeds:
        problem = (
            f'{sheet.path} has no column "seed", and it is unclear whether the columns '
            f"{format_list(numbered.values(), 8)} are seeds."
        )
        raise InputError(
            problem,
            'If they are seeds, list them under "seeds" in the plan, or rename them to seed_0, seed_1 and so on.',
            code="ambiguous_seed_columns",
        )
    return prefixed or numbered


def _unpivot(rows: pl.DataFrame, column_roles: pl.DataFrame, roles: Collection[str]) -> pl.DataFrame:
    """Reshape the rows to one row per value.

    `column_roles` lists the columns that hold values, each with what its header says, such as the seed. Those roles are
    added to each of the column's values.
    """
    long = rows.unpivot(
        column_roles[_ORIGINAL_COLUMN_ID].unique(maintain_order=True).to_list(),
        index=[LINE_COLUMN, "ranking_entry", *roles],
        variable_name=_ORIGINAL_COLUMN_ID,
    )
    return (
        long.join(column_roles, on=_ORIGINAL_COLUMN_ID, maintain_order="left")
        .drop(_ORIGINAL_COLUMN_ID)
        .sort(LINE_COLUMN, maintain_order=True)
    )


def _infer_header_role(
    sheet: Sheet, rows: pl.DataFrame, headers: Collection[str], roles: Collection[str], mentioned: MentionedNames
) -> Literal["measure", "condition"]:
    """Return whether the headers of a wide table are conditions or measures.

    They are conditions if the predictions use them as terms. A term that names a model does not count, even if a
    hyperparameter column happens to have the same name.
    """
    models = _normalize_names(rows["model"].unique()) if "model" in roles and not mentioned.models else set()
    unqualified_terms = _normalize_names(mentioned.terms_without_model)
    terms = _normalize_names(mentioned.conditions) | (set() if unqualified_terms <= models else unqualified_terms)
    if "condition" not in roles and terms & _normalize_names(headers):
        return "condition"
    if "measure" in roles:
        raise _missing_column_error(sheet, '"value"', "Name the column that holds the values", "value")
    return "measure"


def _find_value_columns(
    sheet: Sheet, rows: pl.DataFrame, columns_without_role: dict[str, str], plan_names: Collection[str]
) -> dict[str, str]:
    """Return the value columns of a wide table by name: the columns that the plan names, and any that hold numbers."""
    columns = {}
    for name in sorted(plan_names):
        column = sheet.find_column(name)
        if column and column in columns_without_role:
            columns[name] = column
    plan_name_keys = {header_key(name) for name in plan_names}
    for column, name in columns_without_role.items():
        if column in columns.values():
            continue
        # For example, the header "lr[0.1]" matches the sweep "lr".
        if header_key(strip_sweep_label(name)) in plan_name_keys:
            columns[name] = sheet.find_column(name) or column
        elif rows[column].str.contains(_NUMBER_LIKE).any():
            columns.setdefault(name, column)
    return columns


def _match_measure_columns(
    sheet: Sheet, columns_without_role: Mapping[str, str], plan: Plan, measures: Collection[str]
) -> pl.DataFrame:
    """Match the headers against the plan's measures, including column patterns such as `acc_{seed}`.

    Returns:
        One row per matching column, with its id in `_ORIGINAL_COLUMN_ID`, its "measure", and each role that the pattern
        captured from its header. The `where` filters on those roles have been applied.
    """
    assert plan.table
    patterns = {
        str(options.explicit_value_column): name
        for name, options in plan.table_measures.items()
        if options.roles_in_headers
    }
    exact_columns = {}
    for name in sorted({*measures} - patterns.keys()):
        column_id = sheet.find_column(name)
        if column_id:
            exact_columns[name] = column_id
    rows = [{_ORIGINAL_COLUMN_ID: column, "measure": name} for name, column in exact_columns.items()]
    # A pattern such as "{model}" also matches the headers of the labels and the weights, which are not models.
    label_and_weight_headers = [
        name for options in plan.table_measures.values() for name in (options.label_column, options.weight)
    ]
    taken_columns = {*exact_columns.values(), *map(sheet.find_column, filter(None, label_and_weight_headers))}
    candidates = {column: header for column, header in columns_without_role.items() if column not in taken_columns}
    for pattern, name in patterns.items():
        with locate_errors_at("measures", name, "column"):
            captures = match_captures(pattern, list(candidates.values()), make_name_matcher(plan))
            if not captures:
                remedy = suggest_choices(pattern, filter(None, sheet.header), "Its columns are")
                raise InputError(f'{sheet.path} has no column that matches "{pattern}".', remedy, code="unknown_column")
        roles = plan.table_measures[name].roles_in_headers
        rows += [
            {_ORIGINAL_COLUMN_ID: column, "measure": pattern, **{role: captures[header][role] for role in roles}}
            for column, header in candidates.items()
            if header in captures
        ]
    column_roles = pl.DataFrame(rows, infer_schema_length=None)
    captured_roles = column_roles.columns[2:]  # Those after `_ORIGINAL_COLUMN_ID` and "measure".
    for role in plan.table.where:
        if role in captured_roles:
            with locate_errors_under("where", role):
                passing = apply_where_filter(sheet, plan.table, role, column_roles[role].drop_nulls().unique())
            column_roles = column_roles.filter(pl.col(role).is_null() | pl.col(role).is_in(passing))
    return column_roles
