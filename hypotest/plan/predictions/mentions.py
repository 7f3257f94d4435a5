"""The names that a plan's entries write, read from their text alone."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from hypotest.plan.predictions import grammar
from hypotest.plan.schema import Entry, Plan


@dataclass(frozen=True)
class Mentions:
    """`bare` terms stand without a model. They are conditions, or models in a table that has no conditions."""

    models: set[str] = field(default_factory=set)
    conditions: set[str] = field(default_factory=set)
    bare: set[str] = field(default_factory=set)
    measures: set[str] = field(default_factory=set)


def entries_of(plan: Plan) -> list[Entry]:
    return [*plan.controls.values(), *plan.hypotheses.values(), *plan.show.values()]


def mentions(entries: Iterable[Entry]) -> Mentions:
    found = Mentions()
    for entry in entries:
        found.models.update(entry.model)
        found.measures.update(entry.measure)
        for node in _nodes(entry):
            if isinstance(node, grammar.Call) and node.function.text not in grammar.REDUCTIONS:
                found.measures.add(node.function.text)
            elif isinstance(node, grammar.Term) and node.model:
                found.models.add(node.model.text)
                found.conditions.add(node.name.text)
            elif isinstance(node, grammar.Term):
                found.bare.add(node.name.text)
    return found


def writes(plan: Plan) -> Callable[[str], bool]:
    """Tells whether the plan writes a name, in any case: of a model, condition or member, or as a value to keep."""
    named = mentions(entries_of(plan))
    kept = (value for values in (plan.table.kept.values() if plan.table else ()) for value in values)
    names = (*plan.listed, *named.models, *named.conditions, *named.bare, *kept)
    parts = {part.strip().casefold() for name in names for part in (name, *re.split(r"[\[\],]", name))}
    return lambda name: name.casefold() in parts


def _nodes(entry: Entry) -> Iterator[grammar.Node]:
    predictions = (*getattr(entry, "predict", ()), *getattr(entry, "given", ()))
    nodes = [side for text in predictions for side in grammar.parse_prediction(text).sides]
    nodes += map(
        grammar.parse_expression, filter(None, (*getattr(entry, "terms", ()), getattr(entry, "share_of", None)))
    )
    while nodes:
        yield (node := nodes.pop())
        if isinstance(node, grammar.Call):
            nodes.append(node.argument)
        elif isinstance(node, grammar.Arithmetic):
            nodes += [node.first, *(operand for _, operand in node.rest)]
