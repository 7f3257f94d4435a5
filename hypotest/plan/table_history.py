"""The standing of a plan whose trials come from an outside table.

A table's trials all come into view at once, when the file appears. Before that no name can be looked up, so claims are
compared by how they are written.
"""

import dataclasses
import itertools
from collections.abc import Hashable, Iterator, Sequence

from hypotest.plan import grammar
from hypotest.plan.design import Design
from hypotest.plan.inventory import TableCatalog
from hypotest.plan.lock import Lock, Run, Version
from hypotest.plan.mentions import mentions
from hypotest.plan.names import family_of
from hypotest.plan.resolution import resolve
from hypotest.plan.schema import Control, Plan
from hypotest.plan.status import Definition, Exposure, Standing, oriented, standing
from hypotest.spec.tables import Column

_THE_TABLE: frozenset[Hashable] = frozenset({"table"})


def table_design(lock: Lock, run: Run) -> Design:
    assert run.table
    plan = lock.version_of(run).plan
    return resolve(plan, TableCatalog(plan, run.table))


def table_standing(lock: Lock, last: Run | None = None) -> Standing:
    """The current hypotheses' standing, for the table as `last` read it."""
    runs = [run for run in lock.runs if run.table]
    contents = {run.table.digest for run in runs if run.table and last and _same_question(lock, run, last)}
    notes = ["The table gave other trials in another run of this plan."] * (len(contents) > 1)
    plan = lock.versions[-1].plan
    entries = [entry for entry in lock.entries if entry in lock.versions or entry in runs]
    blind = list(itertools.takewhile(lambda entry: isinstance(entry, Version) and entry.table_absent, entries))
    if not blind:
        return Standing(dict.fromkeys(plan.hypotheses, "retrospective"), notes=tuple(notes))

    # Seeds and family members that the plan leaves open are fixed by the first table that a claim was judged on.
    first: dict[Hashable, Hashable] = {}
    for run in runs:
        first = _extents(lock, run) | first
    now = first | (_extents(lock, last) if last else {})
    assert isinstance(blind[-1], Version)
    stood = [
        dataclasses.replace(d, prediction=(d.prediction, first.get(d.prediction))) for d in _written(blind[-1].plan)
    ]
    current = [dataclasses.replace(d, prediction=(d.prediction, now.get(d.prediction))) for d in _written(plan)]
    return standing(current, [Exposure(_THE_TABLE, stood)] * (len(blind) < len(entries)), notes)


def _same_question(lock: Lock, one: Run, other: Run) -> bool:
    """Whether the two runs took the same cells, so that one table would have given both the same trials."""
    return set(table_design(lock, one).cells) == set(table_design(lock, other).cells)


def _extents(lock: Lock, run: Run) -> dict[Hashable, Hashable]:
    """For each claim of a run, the models, conditions and seeds that it came to."""
    design = table_design(lock, run)
    return {
        definition.prediction: frozenset(
            (cell.model, cell.condition, c.seeds) for c in claim.comparisons for cell in c.cells
        )
        for definition, claim in zip(_written(design.plan), design.claims, strict=True)
    }


def _written(plan: Plan) -> Iterator[Definition]:
    assert plan.table
    mapping = dataclasses.replace(plan.table, where={}, decimal=None)
    rows = frozenset((column, frozenset(values)) for column, values in plan.table.where.items())
    for name, hypothesis in plan.hypotheses.items():
        about = _families(hypothesis, plan)
        listed = frozenset(
            (model, entry.seeds or plan.seeds)
            for model, entry in plan.listed.items()
            if about is None or family_of(model) in about
        )
        guards = set(_comparisons(hypothesis, hypothesis.given, 0.0, plan))
        for control in plan.controls.values():
            if about is None or (other := _families(control, plan)) is None or about & other:
                guards.update(_comparisons(control, control.predict, control.margin, plan))
        comparisons = frozenset(_comparisons(hypothesis, hypothesis.predict, hypothesis.margin, plan))
        prediction = comparisons, plan.analysis, repr(mapping), rows, listed or plan.seeds
        yield Definition(name, hypothesis, prediction, frozenset(guards), _THE_TABLE)


def _families(entry: Control, plan: Plan) -> set[str] | None:
    """The models or families of models that an entry is about. None where only the table can tell."""
    named = mentions([entry])
    bare = set() if entry.model else set(map(family_of, named.bare))
    return {*map(family_of, named.models), *bare} if bare <= set(map(family_of, plan.listed)) else None


def _comparisons(entry: Control, texts: Sequence[str], margin: float, plan: Plan) -> Iterator[Hashable]:
    def measure(name: str) -> Hashable:
        chosen = {m: c for m, c in plan.columns.items() if name in (m, family_of(m))} or {name: Column()}
        return frozenset((column.column or m, column.scale) for m, column in chosen.items())

    def form(node: grammar.Node) -> Hashable:
        match node:
            case grammar.Number():
                return node.value
            case grammar.Term():
                return node.model and node.model.text, node.name.text
            case grammar.Call():
                function = node.function.text
                return function if function in grammar.REDUCTIONS else measure(function), form(node.argument)
        assert isinstance(node, grammar.Arithmetic)
        rest = tuple((operator, form(operand)) for operator, operand in node.rest)
        return (form(node.first), rest) if rest else form(node.first)

    context = frozenset(entry.model), frozenset(map(measure, entry.measure))
    for text in texts:
        prediction = grammar.parse_prediction(text)
        for relation, sides in zip(prediction.relations, itertools.pairwise(prediction.sides), strict=True):
            yield oriented(form(sides[0]), relation, form(sides[1])), margin, context
