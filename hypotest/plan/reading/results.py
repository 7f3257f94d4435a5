"""Read the sections of a plan that takes its results from files: a table, or the files that its commands write.

The entry points, `read_table_sections` and `read_command_sections`, return keyword arguments for `Plan`. `read_table`
reads the options that say how to load the files: a plan's `table`, or a command's `results`.

Throughout, `values` is the plan's top-level mapping as it was parsed from YAML. `quoted_numbers` holds the key paths of
the numbers that the plan writes in quotes, such as "1.10", which have to be treated as text. `entry_phrase` is how
error messages refer to the entry that is being read, such as `model "bn"`.
"""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from hypotest.plan.line_patterns import LinePattern
from hypotest.plan.patterns import capture_names
from hypotest.plan.reading import commands
from hypotest.plan.reading.file import ERROR_IS_IN_KEY_NAME
from hypotest.plan.reading.sections import read_data_and_seeds, read_section
from hypotest.plan.reading.validation import require_mapping, validate_options
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.commands import CommandOptions
from hypotest.spec.errors import InputError, KeyPath, locate_errors_under
from hypotest.spec.formatting import strip_sweep_label
from hypotest.spec.tables import ExcludedValues, ListedModel, TableMeasure, TableOptions


class _CommandModel(NamedTuple):
    """The parts of the entry of a model whose command writes its results."""

    command: CommandOptions
    results: TableOptions
    listed_model: ListedModel


def _reject_network_sections(values: dict[str, Any], source_key: str) -> None:
    """Raise `InputError` if the plan has a section that applies only when hypotest measures the networks itself."""
    for key in ("data", "splits", "conditions"):
        if key in values:
            problem = f'a plan with "{source_key}" reads its results from files, so it cannot have "{key}".'
            raise InputError(
                problem,
                f'Remove "{key}", or remove "{source_key}" so that hypotest measures the networks itself.',
                code="section_needs_networks",
                where=(key, ERROR_IS_IN_KEY_NAME),
            )


def _read_shared_sections(values: dict[str, Any], listed_models: dict[str, ListedModel]) -> dict[str, Any]:
    """Return the fields of `Plan` that are read in the same way for a table and for commands.

    Such a plan keeps its `models` section in the field `table_models`, and its `measures` section in `table_measures`.
    """
    return {
        # `read_data_and_seeds` also serves plans that run networks. Here it finds only seeds, as there is no `data`.
        "seeds": read_data_and_seeds(values, owner="the plan").get("seeds"),
        "table_models": listed_models,
        "table_measures": read_section(
            values,
            "measures",
            models=listed_models,
            build=lambda entry, entry_phrase: validate_options(TableMeasure, entry, entry_phrase),
        ),
    }


def read_table_sections(
    values: dict[str, Any], analysis: AnalysisOptions, quoted_numbers: Collection[KeyPath]
) -> dict[str, Any]:
    """Return the fields of `Plan` for a plan that has a `table`."""
    _reject_network_sections(values, "table")
    if "inputs" in values:
        problem = 'a plan with "table" runs nothing, so it cannot have "inputs".'
        raise InputError(problem, 'Remove "inputs".', code="inputs_with_table", where=("inputs", ERROR_IS_IN_KEY_NAME))
    # The argument `models` names the models over which an entry may sweep, and a model itself cannot sweep over any.
    listed_models = read_section(values, "models", models=(), build=_read_listed_model, allowed_keys=("seeds",))
    sections = _read_shared_sections(values, listed_models)
    with locate_errors_under("table"):
        # Make the key paths relative to the table's entry.
        quoted_in_table = [where[1:] for where in quoted_numbers if where[0] == "table"]
        table = read_table(values["table"], quoted_in_table, '"table"')
        if table.task:
            # Record for each measure whether its column names hold the task, as with `column: "acc_{task}"`.
            # `explicit_value_column` is the column of the measure's values, or None if it has the measure's own name.
            sections["table_measures"] = {
                name: dataclasses.replace(
                    measure, has_task_in_headers="{task}" in (measure.explicit_value_column or "")
                )
                for name, measure in sections["table_measures"].items()
            }
        check_table_options(table, sections["table_measures"], analysis)
    # If the plan gives only the number of its seeds, the table may number them from either 0 or 1.
    return sections | {"table": dataclasses.replace(table, seeds_given_as_count=_gives_seeds_as_count(values))}


def _gives_seeds_as_count(values: dict[str, Any]) -> bool:
    """Return whether the plan gives seeds, and gives them as a count everywhere."""
    entries = [values, *(entry for entry in (values.get("models") or {}).values() if entry)]
    seed_values = [entry["seeds"] for entry in entries if "seeds" in entry]
    return bool(seed_values) and not any(isinstance(seeds, list | dict) for seeds in seed_values)


def read_command_sections(
    values: dict[str, Any], analysis: AnalysisOptions, quoted_numbers: Collection[KeyPath]
) -> dict[str, Any]:
    """Return the fields of `Plan` for a plan whose commands write the results."""
    # Keep the key paths that start with ("models", NAME, "results"), and make them relative to that entry.
    quoted_in_results = [where[3:] for where in quoted_numbers if where[2:3] == ("results",)]

    def read_model(entry: dict[str, Any], entry_phrase: str) -> _CommandModel:
        for key in ("command", "results"):
            if not entry.get(key):
                remedy = 'If commands write the results, every model needs both "command" and "results". '
                remedy += (
                    'To let hypotest measure the networks instead, give each model "architecture" and "checkpoint" in '
                    'place of "results".'
                )
                raise InputError(f'{entry_phrase} lacks "{key}".', remedy, code="missing_key", where=())
        allowed_keys = (*commands.COMMAND_KEYS, "results", "seeds")
        require_mapping(entry, keys=allowed_keys, entry_phrase=entry_phrase)
        with locate_errors_under("results"):
            # If the entry parses lines of text and has no path, it gets the path of the command's printed output.
            results_entry = commands.complete_results_entry(entry["results"])
            results = read_table(results_entry, quoted_in_results, f'"results" of {entry_phrase}')
            if results.task:
                raise InputError(
                    '"results" cannot have "task", because a command is run once for each task.',
                    'Sweep the command over the tasks, as in sweep: {options.dataset: [a, b]}, and add "analysis: '
                    '{tasks: sampled}". If one run is scored on several data sets, name their column with "example".',
                    code="role_set_by_run",
                    where=("task",),
                )
            for role in ("model", "seed"):
                if getattr(results, role):
                    raise InputError(
                        f'"results" cannot have "{role}", because hypotest already knows the {role} of each run.',
                        f'Remove "{role}".',
                        code="role_set_by_run",
                        where=(role,),
                    )
        command, unused_options = commands.read_command(entry, results.path, entry_phrase)
        commands.reject_unused_options(unused_options, entry_phrase)
        # A single run is enough if it scores each example, because the examples are then the sample.
        has_seeds = "seeds" in entry or "seeds" in values
        has_per_example_scores = results.example or "{example}" in str(values.get("measures"))
        if not (has_seeds or has_per_example_scores):
            raise InputError(
                f"{entry_phrase} has no seeds.",
                'Add "seeds: 10" to the plan. The command is then run once for each seed.',
                code="model_without_seeds",
            )
        seeds = (read_data_and_seeds(values, "the plan") | read_data_and_seeds(entry, entry_phrase)).get("seeds", (0,))
        return _CommandModel(command, results, ListedModel(seeds=seeds))

    models = read_section(values, "models", models=(), build=read_model)
    commands_by_model = {name: model.command for name, model in models.items()}
    results_by_model = {name: model.results for name, model in models.items()}
    listed_models = {name: model.listed_model for name, model in models.items()}
    _reject_network_sections(values, "results")
    sections = _read_shared_sections(values, listed_models)
    for name, results in results_by_model.items():
        with locate_errors_under("models", strip_sweep_label(name), "results"):
            check_table_options(results, sections["table_measures"], analysis)
    for name, measure in sections["table_measures"].items():
        if "model" in measure.roles_in_headers or "seed" in measure.roles_in_headers:
            remedy = 'Remove that placeholder from "column".'
            raise InputError(
                '"column" cannot contain {model} or {seed}, because hypotest already knows the model and seed of each '
                "run.",
                remedy,
                code="role_set_by_run",
            ).at("measures", strip_sweep_label(name))  # `at` sets the error's key path from the top of the plan.
    # Each model's seeds are already in its `ListedModel`, so the plan keeps none of its own.
    return sections | {"commands": commands_by_model, "command_results": results_by_model, "seeds": None}


def _read_listed_model(entry: dict[str, Any], entry_phrase: str) -> ListedModel:
    return ListedModel(**read_data_and_seeds(entry, entry_phrase))


def read_table(entry: Any, quoted_numbers: Collection[KeyPath], entry_phrase: str) -> TableOptions:
    """Read a `table` or `results` entry.

    Args:
        entry: The raw entry, which is a path or a mapping.
        quoted_numbers: The key paths, relative to the entry, of the numbers that are written in quotes.
        entry_phrase: How messages refer to the entry.

    Returns:
        The validated options.

    Raises:
        InputError: If the entry is invalid.
    """
    path = entry.get("path") if isinstance(entry, dict) else entry
    if isinstance(path, list):
        remedy = 'To read several files, use a pattern such as "runs/*.csv".'
        raise InputError(
            "a table needs a single path, but a list is given.", remedy, code="several_table_paths", where=()
        )
    # With `keys=None`, any key is allowed for now. `validate_options` checks the keys at the end.
    options = dict(
        require_mapping({"path": entry} if isinstance(entry, str) else entry, keys=None, entry_phrase=entry_phrase)
    )
    with locate_errors_under("where"):
        filters = require_mapping(options.get("where"), keys=None, entry_phrase='"where"')
        options["where"] = {column: _read_row_filter(column, value) for column, value in filters.items()}
    # The option `best` keeps the best row of each run according to a column, as in best: {min: val_loss}.
    if isinstance(options.get("best"), str):
        remedy = f"Write best: {{min: {options['best']}}} or best: {{max: {options['best']}}}."
        raise InputError(
            '"best" does not say whether lower or higher is better.',
            remedy,
            code="best_needs_direction",
            where=("best",),
        )
    # A filter on a quoted number, such as "1.10", compares its column as text. Its key path is ("where", COLUMN, ...).
    text_columns = {str(key_path[1]) for key_path in quoted_numbers if len(key_path) > 1 and key_path[0] == "where"}
    options.setdefault("text", sorted(text_columns))  # The plan may list such columns itself, under `text`.
    for key, value in options.items():
        if key not in ("where", "best") and isinstance(value, dict) and list(value.values()) == [None]:
            options[key] = f"{{{next(iter(value))}}}"  # YAML reads an unquoted {seed} as a mapping.
    # If the path or the sheet's name has the placeholder {example}, as in "scores/{example}.json", the text that it
    # matches names the example by default. The same goes for {cluster}.
    captures = capture_names(f"{options.get('path')}/{options.get('sheet')}")
    defaults = {role: role for role in ("example", "cluster") if role in captures}
    return validate_options(TableOptions, defaults | options, entry_phrase)


def _read_row_filter(column: str, entry: Any) -> list[Any] | ExcludedValues:
    """Read one entry of `where`, which is a value, a list of values or `{not: VALUES}`."""

    def as_list(value: Any) -> list[Any]:
        return ["" if item is None else item for item in (value if isinstance(value, list) else [value])]

    if not isinstance(entry, dict):
        return as_list(entry)
    with locate_errors_under(column):
        entry_phrase = f'"{column}" under "where"'
        return validate_options(ExcludedValues, {key: as_list(value) for key, value in entry.items()}, entry_phrase)


def check_table_options(table: TableOptions, measures: Mapping[str, TableMeasure], analysis: AnalysisOptions) -> None:
    """Check that a table's options agree with the plan's measures and analysis.

    A role (model, condition, seed, example and so on) can have a column of its own. It can also be part of the column
    headers, as the seed is if a measure has `column: "acc_{seed}"`. No role may be given in both ways, and all measures
    must take the same roles from the headers, apart from the example and the cluster.

    The key paths of errors are relative to the table's entry, except those given with `at`, which start at the top of
    the plan.
    """
    if table.line:  # For a text log, this is the form of its lines, such as "step {step} loss {loss}".
        LinePattern.parse(table.line)  # This raises an error if the pattern is invalid.
    if analysis.unit != "seed":
        problem = f'"unit: {analysis.unit}" applies only to networks that hypotest measures itself.'
        remedy = 'Remove "unit". To test over items, name their column with "example". For data sets, use "task".'
        raise InputError(problem, remedy, code="unit_needs_networks").at("analysis", "unit")
    # For each role that is taken from the headers, the name of a measure whose `column` captures it.
    header_roles = {role: name for name, measure in measures.items() for role in measure.roles_in_headers}
    if header_roles:
        for role in (*header_roles, "measure", "value"):
            # "task: task" is allowed, because it only declares that the placeholder {task} holds the tasks.
            names_the_placeholder = role == "task" and table.task == "task"
            if getattr(table, role) and not names_the_placeholder:
                problem = f'"{role}" cannot be given here, because the "column" pattern of a measure takes its place.'
                raise InputError(
                    problem,
                    f'Remove either "{role}" or the placeholders in "column".',
                    code="role_given_twice",
                    where=(role,),
                )
    for role in header_roles:
        if role in ("example", "cluster"):
            continue
        for name, measure in measures.items():
            if role not in measure.roles_in_headers:
                problem = (
                    f'measure "{header_roles[role]}" reads the {role} from the column headers, but measure "{name}" '
                    "does not."
                )
                raise InputError(
                    problem, f'Add {{{role}}} to the "column" of "{name}" too.', code="inconsistent_header_roles"
                ).at("measures", strip_sweep_label(name))
    # The option "example" names the column that identifies the examples, and "examples" says how many there must be.
    has_per_example_scores = table.example or "example" in header_roles
    if not has_per_example_scores and (table.cluster or table.examples or "cluster" in header_roles):
        key = "examples" if table.examples else "cluster"
        remedy = 'Name the column that identifies the items, as in example: "COLUMN".'
        raise InputError(
            f'"{key}" needs "example", which is not set.', remedy, code="option_needs_examples", where=(key,)
        )
    for name, measure in measures.items():
        if measure.metric and not has_per_example_scores:
            raise InputError(
                f'measure "{name}" is computed from the rows of single examples, but "example" is not set.',
                'Name the column that identifies the examples, as in example: "COLUMN". If the table already holds '
                'the metric of each run, give the measure only a "column".',
                code="option_needs_examples",
                where=(),
            )
        # A metric such as pass@k needs a row for each attempt. `repeats` says what to do with several rows of a trial.
        if measure.counts_attempts and (table.best or table.repeats in ("first", "last")):
            key = "best" if table.best else "repeats"
            raise InputError(
                f'"{key}" keeps one row of each example, but measure "{name}" needs all of its attempts.',
                f'Remove "{key}", and select rows with "where" if necessary.',
                code="attempts_discarded",
                where=(key,),
            )
    if has_per_example_scores and analysis.folds:
        remedy = 'Remove "folds". To compare over several data sets, name their column with "task" instead.'
        raise InputError(
            '"folds" cannot be combined with a table that scores individual examples.',
            remedy,
            code="folds_with_examples",
        ).at("analysis", "folds")
