"""The defaults that depend on the format under which a plan was locked. A lock freezes them.

This is the one place that knows them. What leaves it is an ordinary plan.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hypotest.plan.schema import Plan
from hypotest.spec.analysis import Analysis
from hypotest.spec.conditions import Composed, Condition, Unchanged
from hypotest.spec.conditions.attack import Attack
from hypotest.spec.conditions.kind import Step
from hypotest.spec.unlearning.kind import Method
from hypotest.spec.unlearning.projected_ascent import ProjectedAscent
from hypotest.spec.unlearning.salun import Salun
from hypotest.spec.unlearning.scrub import Scrub
from hypotest.spec.unlearning.ssd import Ssd
from hypotest.spec.unlearning.weight_noise import WeightNoise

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
    """Format 1 did not clamp Carlini and Wagner's margin."""
    if format == 1:
        return plan
    return replace(plan, conditions={name: _clamped(condition) for name, condition in plan.conditions.items()})


def _clamped(condition: Condition) -> Condition:
    def clamped(step: Step) -> Step:
        if isinstance(step, Attack) and step.loss == "cw_margin" and step.confidence is None:
            return replace(step, confidence=0.0)
        return step

    if isinstance(condition, Composed):
        return Composed(steps=tuple(map(clamped, condition.steps)))
    return condition if isinstance(condition, Unchanged) else clamped(condition)
