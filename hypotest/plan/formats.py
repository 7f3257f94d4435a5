"""The defaults that depend on the format under which a plan was locked. A lock freezes them.

This is the one place that knows them. What leaves it is an ordinary plan.
"""

from dataclasses import replace

from hypotest.plan.schema import Plan
from hypotest.spec.conditions import Composed, Condition, Unchanged
from hypotest.spec.conditions.attack import Attack
from hypotest.spec.conditions.kind import Step

FORMAT = 2
"""The format of the lock entries, manifests and reports that this release writes."""


def with_defaults(plan: Plan, format: int) -> Plan:
    """Format 1 took a millionth of any value for round-off, and did not clamp Carlini and Wagner's margin."""
    if format == 1:
        round_off = 1e-6 if plan.analysis.round_off is None else plan.analysis.round_off
        return replace(plan, analysis=replace(plan.analysis, round_off=round_off))
    return replace(plan, conditions={name: _clamped(condition) for name, condition in plan.conditions.items()})


def _clamped(condition: Condition) -> Condition:
    def clamped(step: Step) -> Step:
        if isinstance(step, Attack) and step.loss == "cw_margin" and step.confidence is None:
            return replace(step, confidence=0.0)
        return step

    if isinstance(condition, Composed):
        return Composed(steps=tuple(map(clamped, condition.steps)))
    return condition if isinstance(condition, Unchanged) else clamped(condition)
