"""Choose the measure of the entries that do not name one.

A `show` entry only displays results, so adding one must never change what a hypothesis tests.
"""

from hypotest.plan.predictions.mentions import all_entries, find_mentioned_names
from hypotest.plan.schema import Plan


def find_default_measure_candidates(plan: Plan, fallback: str = "accuracy") -> set[str]:
    """Return the measures that an entry without `measure:` could be about. If there is only one, it is the default.

    Args:
        plan: The plan, with the defaults of its format applied.
        fallback: The measure of a plan that names none.
    """
    defined = {*plan.measures, *plan.table_measures}
    if plan.analysis.show_can_set_default_measure:
        # Plans under the older rules count every measure that any hypothesis, control or `show` entry names.
        return defined.union(*(entry.measure for entry in all_entries(plan))) or {fallback}
    named_by_hypotheses = {name for hypothesis in plan.hypotheses.values() for name in hypothesis.measure}
    named_by_controls = {name for control in plan.controls.values() for name in control.measure}
    candidates = defined | named_by_hypotheses | named_by_controls
    shown = find_mentioned_names(plan, plan.show.values()).measures
    if named_by_hypotheses or defined - shown:
        return candidates
    # Any remaining measure may be in the plan only for a figure or a control. The hypotheses could be about it or about
    # the fallback, so the author has to say which.
    return candidates | {fallback}
