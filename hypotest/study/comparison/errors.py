"""Reword an error of the plan that `compare` wrote, so that it speaks of the options that the user can give."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hypotest.spec.compare_options import get_compare_options, to_flag
from hypotest.spec.errors import InputError, suggest_choices

if TYPE_CHECKING:
    from hypotest.sources.tables.formats.sheets import Sheet

_ROLE_ERRORS = ("missing_role_column", "measure_not_given", "model_not_given", "single_method")
"""The codes of the errors that mean that the user has yet to say which column plays some role."""


@dataclass(frozen=True)
class CompareCall:
    """How `compare` was called.

    Attributes:
        options: The options that were given, by their names in Python.
        command: The command line, or None for a call from Python.
    """

    options: Mapping[str, Any]
    command: str | None

    def spell(self, name: str, value: str | None = None) -> str:
        """Return an option as this caller would write it, with its value if one is given."""
        if self.command:
            return f"{to_flag(name)} {value}" if value else to_flag(name)
        return f'{name}="{value}"' if value else f"{name}=..."

    @property
    def unpaired_option(self) -> str:
        """The option that turns off pairing, as this caller would write it."""
        return "--unpaired" if self.command else "paired=False"


def reword_error(error: InputError, call: CompareCall, read_table: "Callable[[], Sheet]") -> None:
    """Rewrite the error's remedy in place, in terms of the options of `compare`.

    If the user has not said which column plays some role, such as the seed, the new remedy lists the table's columns
    and shows the corrected call.
    """
    if error.code in (*_ROLE_ERRORS, "unknown_model", "unknown_condition"):
        sheet = read_table()
        model = str(call.options.get("model", ""))
        # In a plan, a `model` that is neither a column nor a pattern is read as the name of the table's only model.
        # `compare` needs at least two models, so here it is reported as an unknown column.
        if model and "{" not in model and sheet.find_column(model) is None:
            error.problem, error.code = f'{sheet.path} has no column "{model}".', "unknown_column"
            error.quote = None  # Do not show the line of the plan that caused the original error.
            error.remedy = suggest_choices(model, filter(None, sheet.header), "Its columns are")
            return
        if error.code in _ROLE_ERRORS and (remedy := _ask_for_roles(call, sheet)):
            error.remedy = remedy
            return
    if error.code == "file_not_found":
        error.remedy = "Give the path of a file, or a pattern in quotes."
        return
    # Find the keys of a plan that the remedy mentions, in quotes (`"repeats"`) or with a value (`repeats: last`).
    mentioned = {first or second for first, second in re.findall(r'"(\w+)"|\b(\w+): ', error.remedy)}
    # `option.key` is the key of a plan that an option sets. Several options may set keys of the same name in different
    # sections, as `measure`, `table_measure` and `metric` do. Only the most common one, here `measure`, is suggested.
    spellings = [
        call.unpaired_option if name == "paired" else call.spell(name)
        for name, option in get_compare_options().items()
        if option.key in mentioned and not name.startswith(("table_", "analysis_", "metric"))
    ]
    if re.search(r"examples: (sampled|fixed)", error.remedy):  # This is the key under `analysis`, not under `table`.
        spellings = [call.spell("analysis_examples") if text == call.spell("examples") else text for text in spellings]
    if spellings:
        error.remedy += f"\nIn compare, the keys of a plan are options ({', '.join(spellings)})."


def _ask_for_roles(call: CompareCall, sheet: "Sheet") -> str | None:
    """Return a remedy that lists the columns and the roles that none of them has, or None if no role is missing."""
    from hypotest.study.comparison.table_contents import describe_columns

    options = call.options
    measure_pattern = str(options.get("measure"))

    def is_assigned(role: str) -> bool:
        return role in options or f"{{{role}}}" in measure_pattern or sheet.find_column(role) is not None

    missing_roles = {}  # Each role maps to a phrase that completes "Say which column ...".
    if not (is_assigned("model") or is_assigned("condition")):
        missing_roles["model"] = "names the methods to compare"
    if not ("measure" in options or "metric" in options or is_assigned("value")):
        missing_roles["measure"] = "holds the values"
    has_unit_to_pair_by = (
        is_assigned("seed") or "example" in options or "task" in options or "{example}" in measure_pattern
    )
    if not has_unit_to_pair_by and options.get("paired", True):
        missing_roles["seed"] = "numbers the runs"
    if not missing_roles:
        return None
    additions = [call.spell(role, "COLUMN") for role in missing_roles]
    lines = ["The table has these columns:", describe_columns(sheet)]
    lines.append(f"Say which column {', and which '.join(missing_roles.values())}:")
    lines.append(
        f"  {call.command} {' '.join(additions)}" if call.command else f"  compare(..., {', '.join(additions)})"
    )
    if "model" in missing_roles and "measure" in missing_roles:
        pattern = call.spell("measure", '"{model}"' if call.command else "{model}")
        lines.append(f"If each method has its own column, give {pattern} in place of the first two.")
    if "seed" in missing_roles:
        lines.append(
            f"In place of {call.spell('seed', 'COLUMN')}, give {call.spell('example', 'COLUMN')} if each row scores a "
            f"test item, {call.spell('task', 'COLUMN')} if it is a data set, or {call.unpaired_option} "
            "if it is an independent run."
        )
    return "\n".join(lines)
