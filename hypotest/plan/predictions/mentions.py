"""List the names that a plan's entries use. This needs only their text, and no catalog."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from hypotest.plan.predictions import grammar
from hypotest.plan.schema import Plan, PlanEntry


@dataclass(frozen=True)
class MentionedNames:
    """The names of the models, conditions and measures that occur in a plan's entries.

    `terms_without_model` holds the terms that are written without a `model.` prefix, such as `clean` in
    `clean > resnet.noisy`. They are conditions, or models if the source is a table without conditions.
    """

    models: set[str] = field(default_factory=set)
    conditions: set[str] = field(default_factory=set)
    terms_without_model: set[str] = field(default_factory=set)
    measures: set[str] = field(default_factory=set)


def all_entries(plan: Plan) -> list[PlanEntry]:
    """Return the plan's controls, hypotheses and `show` entries."""
    return [*plan.controls.values(), *plan.hypotheses.values(), *plan.show.values()]


def find_mentioned_names(plan: Plan, entries: Iterable[PlanEntry] | None = None) -> MentionedNames:
    """Return the model, condition and measure names that the given entries use, or all of the plan's entries."""
    names = MentionedNames()
    has_tasks = bool(plan.analysis.tasks)
    for entry in all_entries(plan) if entries is None else entries:
        names.models.update(entry.model)
        names.measures.update(entry.measure)
        for node in _walk_nodes(entry):
            # In a call such as `ece(clean)`, the name is a measure unless it is a built-in function such as `mean`.
            if isinstance(node, grammar.CallNode) and not grammar.is_function(node.function.text, has_tasks):
                names.measures.add(node.function.text)
            elif isinstance(node, grammar.TermNode) and node.model:
                names.models.add(node.model.text)
                names.conditions.add(node.name.text)
            elif isinstance(node, grammar.TermNode):
                names.terms_without_model.add(node.name.text)
    return names


def make_name_matcher(plan: Plan) -> Callable[[str], bool]:
    """Return a function that tests whether a name occurs in the plan, ignoring case.

    It matches the names of models, conditions and sweep members, and the values by which the plan filters a table.
    """
    mentioned = find_mentioned_names(plan)
    filter_values: list[str] = []
    if plan.table:
        for values in plan.table.required_values.values():
            filter_values += values
    names = (
        *plan.table_models,
        *mentioned.models,
        *mentioned.conditions,
        *mentioned.terms_without_model,
        *filter_values,
    )
    # A member such as `blend[a, b]` also matches as `blend`, `a` and `b`.
    known_names = set()
    for name in names:
        for part in (name, *re.split(r"[\[\],]", name)):
            known_names.add(part.strip().casefold())
    return lambda name: name.casefold() in known_names


def _walk_nodes(entry: PlanEntry) -> Iterator[grammar.SyntaxNode]:
    """Parse all predictions and expressions of an entry, and yield every node of their syntax trees."""
    predictions = (*getattr(entry, "predict", ()), *getattr(entry, "given", ()))
    # Only a `show` entry has `terms`, and `share_of`, which is an expression by which the terms are divided.
    expressions = (*getattr(entry, "terms", ()), getattr(entry, "share_of", None))
    stack = [side for text in predictions for side in grammar.parse_prediction(text).sides]
    stack += [grammar.parse_expression(text) for text in expressions if text]
    while stack:
        node = stack.pop()
        yield node
        if isinstance(node, grammar.CallNode):
            stack += node.arguments
        elif isinstance(node, grammar.ArithmeticNode):
            stack += [node.first, *(operand for _, operand in node.rest)]
