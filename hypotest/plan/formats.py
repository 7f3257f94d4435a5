"""Defaults that depend on the format under which a plan was locked.

A locked plan must keep its meaning when a later release changes a default. This module writes the defaults of the
plan's format into it as explicit values, so the rest of the code sees an ordinary plan.
`spec/format_history.py` says which format has which defaults.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

from hypotest.plan.schema import Plan
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.blocks import TABLE_BLOCK_COUNT
from hypotest.spec.conditions.ablate import Ablate
from hypotest.spec.conditions.attack import Attack
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.format_history import features_of
from hypotest.spec.formatting import strip_sweep_label
from hypotest.spec.options import format_1_defaults
from hypotest.spec.tables import BestRowRule, TableOptions, is_score_column

T = TypeVar("T")

_FORMAT_1_ANALYSIS_DEFAULTS = {"examples": "fixed", "skew": 0, "round_off": 1e-6}
"""In format 1, claims are about the test set alone, there is no skew allowance, and ties have a fixed tolerance."""


def fill_analysis_defaults(section: Mapping[str, Any], format: int) -> dict[str, Any]:
    """Return the raw `analysis` section of a plan, with the defaults of format 1 filled in if that is its format."""
    if features_of(format).has_current_analysis_defaults:
        return dict(section)
    return _FORMAT_1_ANALYSIS_DEFAULTS | dict(section)


def fill_unlearning_defaults(plan: Plan, written_models: Mapping[str, Mapping[str, Any]], format: int) -> Plan:
    """Give the unlearning options that a plan file leaves out their original defaults, if its format is 1.

    Args:
        plan: The plan as it was read, with the current defaults.
        written_models: The raw entry of each model in the file, with sweeps expanded.
        format: The format under which the plan is, or will be, locked.

    Returns:
        The plan with the defaults of that format.
    """
    if features_of(format).has_current_unlearning_defaults:
        return plan
    models = dict(plan.models)
    for name, model in plan.models.items():
        if model.unlearn:
            written = written_models[name]["unlearn"]
            omitted = {key: value for key, value in format_1_defaults(model.unlearn).items() if key not in written}
            models[name] = replace(model, unlearn=replace(model.unlearn, **omitted))
    return replace(plan, models=models)


def with_current_defaults(analysis: AnalysisOptions) -> AnalysisOptions:
    """Return the analysis with every option whose default has changed since format 1 reset to its current default."""
    changed_options = (*_FORMAT_1_ANALYSIS_DEFAULTS, "rule_version")
    return replace(analysis, **{key: getattr(AnalysisOptions(), key) for key in changed_options})


def apply_format_defaults(plan: Plan, format: int) -> Plan:
    """Apply the defaults of a format to a plan that has just been read from its file.

    Args:
        plan: The plan as it was read.
        format: The format under which the plan is, or will be, locked.

    Returns:
        The plan, expressed in the current format.

    Raises:
        InputError: If, from format 3 on, a table's `order` names a score column.
    """
    features = features_of(format)
    if features.clamps_margin_loss:  # From format 2 on, an attack clamps the Carlini-Wagner margin loss by default.
        plan = _map_options(plan, _with_clamped_margin_loss)
    if features.has_current_option_meanings:  # Format 3 changed what several options mean.
        _reject_order_by_score(plan)
        return _map_options(plan, _with_defaults_of_format_3)
    return upgrade_plan(plan, format)


def upgrade_plan(plan: Plan, format: int) -> Plan:
    """Express a plan of the given format in the current format, without changing its meaning.

    Only plans of formats 1 and 2 need any change. Unlike `apply_format_defaults`, this fills in no newer defaults.
    """
    if features_of(format).has_current_option_meanings:
        return plan
    return _map_options(plan, _upgrade_from_format_2)


def _with_clamped_margin_loss(options: Any) -> Any:
    if isinstance(options, Attack) and options.loss == "cw_margin" and options.confidence is None:
        # `confidence` is Carlini and Wagner's kappa, at which the loss is clamped. If the plan leaves it out, it is
        # None and the loss is not clamped. Format 1 keeps that behaviour, and later formats use a kappa of 0 instead.
        return replace(options, confidence=0.0)
    return options


def _with_defaults_of_format_3(options: Any) -> Any:
    if isinstance(options, TableOptions):
        return replace(options, block_count=TABLE_BLOCK_COUNT, rejects_order_by_scores=True)
    if isinstance(options, DataOptions) and _leaves_pixel_scale_unstated(options):
        # From format 3 on, the user's own float images are not divided by 255, even if their values reach 255.
        return replace(options, divides_float_images_by_255=False)
    if isinstance(options, Ablate) and options.ablate == "mean":
        # A mean over texts is taken separately at each token position.
        return replace(options, mean_per_token_position=True)
    return options


def _leaves_pixel_scale_unstated(data: DataOptions) -> bool:
    """Return whether the data is the user's own images or arrays, and the plan does not say how to scale them.

    A plan says so with `values: pixels` (divide by 255) or `values: numbers` (use them as they are).
    """
    is_users_own = bool(data.path or data.function)
    return is_users_own and not data.text and not data.values


def _upgrade_from_format_2(options: Any) -> Any:
    """Rewrite one options object so that it keeps the meaning that it had up to format 2.

    In those formats `order` could name a score, a count of seeds always began at 0, and a tokenizer was always taken
    from the main branch of its repository.
    """
    if isinstance(options, AnalysisOptions):
        return replace(options, rule_version=1)  # Keep the first version of the rule that decides verdicts.
    if isinstance(options, DataOptions):
        # `hub_options` would load the tokenizer from the same Hugging Face revision as the model, instead of from main.
        return replace(options, hub_options=None)
    if isinstance(options, TableOptions):
        # In those formats, `seeds: N` means exactly the seeds 0 to N - 1, so a table cannot number them from 1.
        options = replace(options, seeds_given_as_count=False)
        if options.order and is_score_column(options.order):
            # `order` sorts the rows of one trial, and `repeats` says whether the first or the last of them is used.
            best = BestRowRule(max=options.order) if options.repeats == "last" else BestRowRule(min=options.order)
            return replace(options, best=best, order=None, repeats="error")
    return options


def _reject_order_by_score(plan: Plan) -> None:
    """Raise `InputError` if a table's `order` names a score column, which is what `best` is for."""
    tables: dict[tuple[str, ...], TableOptions | None] = {("table",): plan.table}
    for model, results in plan.command_results.items():
        tables["models", strip_sweep_label(model), "results"] = results
    for where, table in tables.items():
        if table and table.order and is_score_column(table.order):
            problem = f'"order" must name a column of steps or times, but "{table.order}" is a score.'
            remedy = f'Replace "repeats" and "order" by best: {{min: {table.order}}} or best: {{max: {table.order}}}.'
            raise InputError(problem, remedy, code="order_is_a_score").at(*where, "order")


def _map_options(options: T, change: Callable[[Any], Any]) -> T:
    """Return a copy of `options` with `change` applied to every dataclass inside it, innermost first."""
    value: Any = options
    result = value
    if type(value) is dict:
        result = {key: _map_options(item, change) for key, item in value.items()}
    elif type(value) is tuple and value and is_dataclass(value[0]):
        result = tuple(_map_options(item, change) for item in value)
    elif is_dataclass(value) and not isinstance(value, type):
        inner = {field.name: _map_options(getattr(value, field.name), change) for field in fields(value)}
        changed = {name: item for name, item in inner.items() if item != getattr(value, name)}
        result = change(replace(value, **changed) if changed else value)
    return cast(T, result)
