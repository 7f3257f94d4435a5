"""The defaults that depend on the format under which a plan was locked. A lock freezes them.

This is the one place that knows them. What leaves it is an ordinary plan.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

from hypotest.plan.schema import Plan
from hypotest.spec.analysis import Analysis
from hypotest.spec.blocks import TABLE_BLOCKS
from hypotest.spec.conditions.ablate import Ablate
from hypotest.spec.conditions.attack import Attack
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError
from hypotest.spec.tables import Best, Table, is_score
from hypotest.spec.unlearning.kind import Method
from hypotest.spec.unlearning.projected_ascent import ProjectedAscent
from hypotest.spec.unlearning.salun import Salun
from hypotest.spec.unlearning.scrub import Scrub
from hypotest.spec.unlearning.ssd import Ssd
from hypotest.spec.unlearning.weight_noise import WeightNoise
from hypotest.spec.wording import family_of

T = TypeVar("T")

FORMAT = 3
"""The format of the lock entries, manifests and reports that this release writes."""


_FIRST_RULE = {"examples": "fixed", "skew": 0, "round_off": 1e-6}


_MOVED: dict[type[Method], dict[str, Any]] = {
    Method: {"batch": 256},
    ProjectedAscent: {"images": None, "per_class": 500, "stem": False},
    Salun: {"saliency": "batches"},
    Scrub: {"temperature": 1.0},
    Ssd: {"dampen": 10_000.0, "forget_pass": "first"},
    WeightNoise: {"vectors": False},
}
"""The defaults since format 2. The classes keep the first ones, which old locks and the keys of stores leave out."""


def moved_defaults(kind: type, format: int = FORMAT) -> dict[str, Any]:
    """The options whose defaults under this format are not those of their class."""
    moved = (own for base, own in _MOVED.items() if issubclass(kind, base) and format > 1)
    return {key: value for own in moved for key, value in own.items()}


def analysis_of(written: Mapping[str, Any], format: int) -> dict[str, Any]:
    """A plan's `analysis` as plain values, with the earlier defaults where it leaves them out."""
    return (_FIRST_RULE if format == 1 else {}) | dict(written)


def by_default(analysis: Analysis) -> Analysis:
    """The analysis with today's defaults in the place of those that have moved."""
    return replace(analysis, **{key: getattr(Analysis(), key) for key in _FIRST_RULE})


def with_defaults(plan: Plan, format: int) -> Plan:
    """Return a plan as it was just read from its file, with the defaults of the format that it is locked under."""
    if format >= 2:
        plan = _mapped(plan, _with_defaults_of_format_2)
    if format >= 3:
        _refuse_order_by_score(plan)
        return _mapped(plan, _with_defaults_of_format_3)
    return converted(plan, format)


def converted(plan: Plan, format: int) -> Plan:
    """Return a plan of that format in today's terms, with the same meaning."""
    return plan if format >= 3 else _mapped(plan, _converted_from_format_2)


def _with_defaults_of_format_2(options: Any) -> Any:
    if isinstance(options, Attack) and options.loss == "cw_margin" and options.confidence is None:
        return replace(options, confidence=0.0)
    return options


def _with_defaults_of_format_3(options: Any) -> Any:
    if isinstance(options, Table):
        return replace(options, blocks=TABLE_BLOCKS, order_is_checked=True)
    if isinstance(options, Data) and (options.path or options.function) and not (options.text or options.values):
        return replace(options, guesses_scale=False)
    if isinstance(options, Ablate) and options.ablate == "mean":
        return replace(options, by_position=True)
    return options


def _converted_from_format_2(options: Any) -> Any:
    """`order` could name a score then, a count of seeds began at 0, and a tokenizer came from the main branch."""
    if isinstance(options, Data):
        return replace(options, hub_options=None)
    if isinstance(options, Table):
        options = replace(options, seeds_are_counted=False)
        if options.order and is_score(options.order):
            best = Best(max=options.order) if options.repeats == "last" else Best(min=options.order)
            return replace(options, best=best, order=None, repeats="error")
    return options


def _refuse_order_by_score(plan: Plan) -> None:
    tables = {("table",): plan.table} | {("models", family_of(m), "results"): t for m, t in plan.results.items()}
    for where, table in tables.items():
        if table and table.order and is_score(table.order):
            problem = f'"order" is for steps and times, but "{table.order}" is a score.'
            remedy = f'Replace "repeats" and "order" by best: {{min: {table.order}}} or best: {{max: {table.order}}}.'
            raise InputError(problem, remedy).at(*where, "order")


def _mapped(options: T, change: Callable[[Any], Any]) -> T:
    """Apply `change` to every options object in a plan, the innermost first."""
    value: Any = options
    result = value
    if type(value) is dict:
        result = {key: _mapped(item, change) for key, item in value.items()}
    elif type(value) is tuple and value and is_dataclass(value[0]):
        result = tuple(_mapped(item, change) for item in value)
    elif is_dataclass(value) and not isinstance(value, type):
        inner = {field.name: _mapped(getattr(value, field.name), change) for field in fields(value)}
        changed = {name: item for name, item in inner.items() if item != getattr(value, name)}
        result = change(replace(value, **changed) if changed else value)
    return cast(T, result)
