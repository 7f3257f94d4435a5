"""Reduce the hypotheses of a table plan to definitions that can be compared across plan versions.

A plan is usually locked before its table exists, when no name can be looked up yet. Hypotheses are therefore compared
by how they are written. Model and condition names select the table's rows, so they are part of the definition. A
measure is identified by its column and its conversion to numbers, whatever the plan calls it.
"""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from hypotest.plan.names import lookup_name
from hypotest.plan.predictions import grammar
from hypotest.plan.schema import Control, Plan
from hypotest.registration.status import HypothesisDefinition
from hypotest.sources.definitions import define_hypothesis
from hypotest.sources.tables.catalog import declared_seeds
from hypotest.spec.analysis import canonical_comparison
from hypotest.spec.formatting import strip_sweep_label
from hypotest.spec.options import writable_fields
from hypotest.spec.tables import ExcludedValues, TableMeasure, TableOptions

WHOLE_TABLE: frozenset[Hashable] = frozenset({"table"})
"""Stands for all of a table's trials, when recording which results an author may have seen.

Other sources record that for each trial. A table's trials all become visible together, as soon as its file exists.
"""


class _WrittenComparison(NamedTuple):
    """One comparison, as the plan writes it.

    Attributes:
        key: A value that is equal for comparisons that are written equivalently.
        model_families: The family of each model in it (`net` for `net[wide]`), or None if the table determines them.
    """

    key: Hashable
    model_families: frozenset[str] | None

    def may_share_a_model(self, other: "_WrittenComparison") -> bool:
        return (
            self.model_families is None
            or other.model_families is None
            or bool(self.model_families & other.model_families)
        )


def definitions_from_plan(plan: Plan) -> Iterator[HypothesisDefinition]:
    """Yield the definition of each hypothesis, using only the text of the plan."""
    controls = [
        (comparison, name)
        for name, control in plan.controls.items()
        for comparison in _parse_comparisons(control, control.predict, control.margin, plan)
    ]
    rows_key = plan_rows_key(plan)
    for name, hypothesis in plan.hypotheses.items():
        comparisons = list(_parse_comparisons(hypothesis, hypothesis.predict, hypothesis.margin, plan))
        yield define_hypothesis(
            plan,
            name,
            hypothesis,
            # This is a set, because writing a comparison twice does not change what is tested.
            comparisons={(rows_key, comparison.key) for comparison in comparisons},
            given=[
                comparison.key for comparison in _parse_comparisons(hypothesis, hypothesis.given, margin=0.0, plan=plan)
            ],
            controls=[
                (control.key, control_name)
                for control, control_name in controls
                if any(control.may_share_a_model(comparison) for comparison in comparisons)
            ],
            trials=WHOLE_TABLE,
        )


def plan_rows_key(plan: Plan) -> Hashable:
    """Return a key for the rows that the plan reads from its table (see `table_rows_key`)."""
    assert plan.table
    return table_rows_key(plan.table)


def table_rows_key(table: TableOptions) -> Hashable:
    """Return a key that is equal for tables that select the same rows of the same file, with the same column roles."""
    # Each filter is its column, whether the values are required (rather than excluded), and the values.
    filters = frozenset(
        (
            column,
            column in table.required_values,
            frozenset(values.not_ if isinstance(values, ExcludedValues) else values),
        )
        for column, values in table.where.items()
    )
    # `where` is covered by the filters. `decimal` and `text` only say how the file writes its numbers.
    # The order of the `tasks` does not matter.
    separate_options = ("where", "decimal", "text", "tasks")
    other_options = (field.name for field in writable_fields(table) if field.name not in separate_options)
    return tuple(getattr(table, name) for name in other_options), filters, frozenset(table.tasks)


def measure_column_key(measure: str, plan: Plan) -> tuple[str, *tuple[Hashable, ...]]:
    """Return the column that a measure reads, followed by the options that convert its text to values."""
    options = plan.table_measures.get(measure, TableMeasure())
    task_scale = options.task_scale or "none"
    number_by_word = frozenset(options.values.items())  # For example, "correct" may stand for 1.
    score_if_missing = options.missing
    conversion_options = options.scale, number_by_word, score_if_missing, task_scale
    metric_options = (
        options.named_metric,  # Such as "f1", or None if the column already holds scores.
        options.label_column,
        options.positive,  # The label of the positive class.
        options.weight,  # The column of each example's weight.
        options.pass_at,  # The k of pass@k, for which one of k attempts must succeed.
        options.pass_all,  # The k of pass^k, for which all k attempts must succeed.
    )
    return options.get_value_column(measure), *conversion_options, metric_options


def _parse_comparisons(
    hypothesis_or_control: Control, texts: Sequence[str], margin: float, plan: Plan
) -> Iterator[_WrittenComparison]:
    """Yield the comparisons in the predictions `texts`, for each model and measure of a hypothesis or control.

    The type `Control` covers both, because `Hypothesis` extends it.
    """
    # Below, a model or measure of None means that the plan names none, so the table's only or default one is used.
    models: list[str | None] = [
        model for name in hypothesis_or_control.model for model in _expand_model_name(name, plan)
    ]
    for text, model, measure in itertools.product(texts, models or [None], hypothesis_or_control.measure or [None]):
        prediction = grammar.parse_prediction(text)
        for relation, sides in zip(prediction.relations, itertools.pairwise(prediction.sides), strict=True):
            builder = _ExpressionKeyBuilder(plan, model)
            left, right = (builder.build(side, measure) for side in sides)
            depends_on_table = None in builder.models
            model_families = (
                None if depends_on_table else frozenset(strip_sweep_label(str(name)) for name in builder.models)
            )
            yield _WrittenComparison((canonical_comparison(left, relation, right), margin), model_families)


def _expand_model_name(name: str, plan: Plan) -> list[str]:
    """Return the listed models that `name` selects, or else `name` itself, since the table may hold that model."""
    return list(lookup_name(name, plan.table_models).values()) or [name]


class _ExpressionKeyBuilder:
    """Converts parsed expressions to hashable keys, and collects the models that they refer to in `models`."""

    def __init__(self, plan: Plan, model: str | None) -> None:
        self._plan = plan
        self._model = model
        self.models: set[str | None] = set()
        """The model of each term so far. None stands for a term whose model the plan does not name."""

    def build(self, node: grammar.SyntaxNode, measure: str | None) -> Hashable:
        """Return the key of an expression whose terms refer to `measure` unless they name another."""
        has_tasks = bool(self._plan.analysis.tasks)
        match node:
            case grammar.NumberNode():
                return node.value
            case grammar.TermNode():
                return self._term_key(node), (self._measure_key(measure) if measure else measure)
            case grammar.CallNode() if grammar.is_function(node.function.text, has_tasks=has_tasks):
                return node.function.text, *(self.build(argument, measure) for argument in node.arguments)
            case grammar.CallNode():  # Any other function is the name of a measure, as in `accuracy(x)`.
                return self.build(node.arguments[0], measure=node.function.text)
        assert isinstance(node, grammar.ArithmeticNode)
        # For `a + b - c`, `node.first` is `a`, and `node.rest` holds the pairs ("+", `b`) and ("-", `c`).
        rest = tuple((operator, self.build(operand, measure)) for operator, operand in node.rest)
        first = self.build(node.first, measure)
        return (first, rest) if rest else first

    def _term_key(self, term: grammar.TermNode) -> Hashable:
        """Return the key of a term, which includes the models that it may select and their seeds."""
        plan = self._plan
        name = term.name.text
        model = term.model.text if term.model else self._model
        referenced_model = model
        # If neither the term nor its hypothesis names a model, the term's own name may be that of a listed model.
        if not model and lookup_name(name, plan.table_models):
            referenced_model = name
        self.models.add(referenced_model)
        members = _expand_model_name(referenced_model, plan) if referenced_model else plan.table_models
        member_seeds = frozenset((member, declared_seeds(plan, member)) for member in members)
        # `member_seeds` is empty only if the plan lists no models and the term names none.
        return model, name, member_seeds or plan.seeds

    def _measure_key(self, name: str) -> Hashable:
        """Return the key of a measure or a family of measures, based on the columns that it reads."""
        plan = self._plan
        declared_by_label = lookup_name(name, plan.table_measures)
        # The name `acc` normally selects all columns such as `acc[a]` and `acc[b]`. A column that the plan declares as
        # a measure with another name is no longer selected, so such columns are part of the key.
        renamed_columns = {
            options.explicit_value_column
            for options in plan.table_measures.values()
            if options.explicit_value_column
            and options.explicit_value_column != name
            and strip_sweep_label(options.explicit_value_column) == name
        }
        measures_by_label = declared_by_label or {None: name}  # An undeclared measure has no sweep label.
        column_keys = frozenset(
            (label, measure_column_key(measure, plan)) for label, measure in measures_by_label.items()
        )
        return column_keys, frozenset(() if declared_by_label else renamed_columns)
