"""What a hypothesis about an outside table comes to, as far as the plan alone can tell.

Before the table exists no name can be looked up, so claims are compared by how they are written. The names of models
and conditions pick the table's rows, and are therefore part of a claim. A measure is its column and scale.
"""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from hypotest.plan.lookup import select
from hypotest.plan.predictions import grammar
from hypotest.plan.schema import Control, Plan
from hypotest.registration.status import GIVEN, Definition
from hypotest.sources.tables.catalog import declared_seeds
from hypotest.spec.analysis import oriented
from hypotest.spec.options import writable_fields
from hypotest.spec.tables import Column, Excluded, Table
from hypotest.spec.wording import family_of

THE_TABLE: frozenset[Hashable] = frozenset({"table"})
"""A table's trials all come into view at once, when the file appears, so they count as one."""


class _Written(NamedTuple):
    """One comparison, and the families of the models that it is about: None where only the table can tell."""

    form: Hashable
    families: frozenset[str] | None

    def may_share_a_model(self, other: "_Written") -> bool:
        return self.families is None or other.families is None or bool(self.families & other.families)


def written_definitions(plan: Plan) -> Iterator[Definition]:
    controls = [
        (c, name)
        for name, control in plan.controls.items()
        for c in _written(control, control.predict, control.margin, plan)
    ]
    for name, hypothesis in plan.hypotheses.items():
        own = list(_written(hypothesis, hypothesis.predict, hypothesis.margin, plan))
        guards = {c.form: GIVEN for c in _written(hypothesis, hypothesis.given, 0.0, plan)}
        guards |= {c.form: control for c, control in controls if any(map(c.may_share_a_model, own))}
        prediction = frozenset(c.form for c in own), plan.analysis, reading(plan), plan.accepted(hypothesis)
        yield Definition(name, hypothesis, prediction, guards, THE_TABLE)


def reading(plan: Plan) -> Hashable:
    """A key that plans share if they take the same rows of the same file in the same roles."""
    assert plan.table
    return rows_key(plan.table)


def rows_key(table: Table) -> Hashable:
    rows = frozenset(
        (column, column in table.kept, frozenset(values.not_ if isinstance(values, Excluded) else values))
        for column, values in table.where.items()
    )
    others = (field.name for field in writable_fields(table) if field.name not in ("where", "decimal", "text"))
    return tuple(getattr(table, name) for name in others), rows


def column_of(measure: str, plan: Plan) -> tuple[str, Hashable, Hashable, Hashable]:
    """Where a measure's values come from, whatever the plan calls it."""
    column = plan.columns.get(measure, Column())
    return column.column or measure, column.scale, frozenset(column.values.items()), column.missing


def _written(entry: Control, texts: Sequence[str], margin: float, plan: Plan) -> Iterator[_Written]:
    models: list[str | None] = [model for name in entry.model for model in _listed(name, plan)]
    for text, model, measure in itertools.product(texts, models or [None], entry.measure or [None]):
        prediction = grammar.parse_prediction(text)
        for relation, sides in zip(prediction.relations, itertools.pairwise(prediction.sides), strict=True):
            reader = _Reader(plan, model)
            left, right = (reader.form(side, measure) for side in sides)
            families = None if None in reader.models else frozenset(family_of(str(name)) for name in reader.models)
            yield _Written((oriented(left, relation, right), margin), families)


def _listed(name: str, plan: Plan) -> list[str]:
    """The models that `name` stands for. One that the plan does not list is left for the table to explain."""
    return list(select(name, plan.listed).values()) or [name]


class _Reader:
    """Gives expressions a form that can be compared, and collects the `models` that they are about."""

    def __init__(self, plan: Plan, model: str | None) -> None:
        self._plan = plan
        self._model = model
        self.models: set[str | None] = set()

    def form(self, node: grammar.Node, measure: str | None) -> Hashable:
        match node:
            case grammar.Number():
                return node.value
            case grammar.Term():
                return self._term(node), measure and self._measure(measure)
            case grammar.Call() if node.function.text in grammar.REDUCTIONS:
                return node.function.text, self.form(node.argument, measure)
            case grammar.Call():
                return self.form(node.argument, node.function.text)
        assert isinstance(node, grammar.Arithmetic)
        rest = tuple((operator, self.form(operand, measure)) for operator, operand in node.rest)
        return (self.form(node.first, measure), rest) if rest else self.form(node.first, measure)

    def _term(self, term: grammar.Term) -> Hashable:
        plan, name = self._plan, term.name.text
        model = term.model.text if term.model else self._model
        about = model or (name if select(name, plan.listed) else None)
        self.models.add(about)
        members = _listed(about, plan) if about else plan.listed
        return model, name, frozenset((m, declared_seeds(plan, m)) for m in members) or plan.seeds

    def _measure(self, name: str) -> Hashable:
        plan = self._plan
        declared = select(name, plan.columns)
        # A column that the plan gives another name is no longer a member of its family in the table.
        renamed = {c.column for c in plan.columns.values() if c.column and c.column != name == family_of(c.column)}
        sources = frozenset((label, column_of(measure, plan)) for label, measure in (declared or {None: name}).items())
        return sources, frozenset(() if declared else renamed)
