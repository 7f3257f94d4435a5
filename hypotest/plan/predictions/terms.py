"""Evaluate a parsed expression into linear combinations of cells.

A name can refer to a whole sweep, such as one condition per layer. An expression therefore evaluates to one value for
each sweep member, keyed by the member's label. Such a set of members is called a family.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from hypotest.plan.catalog import NO_CONDITION, Catalog, Cell
from hypotest.plan.comparisons import LinearCombination, TaskAverage, TaskStatistic
from hypotest.plan.names import lookup_name, quote_name, suggest_known_names
from hypotest.plan.predictions.grammar import (
    SUM_AND_MEAN,
    TASK_STATISTICS,
    ArithmeticNode,
    CallNode,
    NameNode,
    NumberNode,
    SyntaxNode,
    TermNode,
    is_function,
)
from hypotest.spec.errors import InputError, SourceExcerpt
from hypotest.spec.formatting import format_list

MAX_COEFFICIENT = 1e100
"""The limit on constants and weights, which keeps differences and their squares finite."""

ValuesByLabel = dict[str | None, LinearCombination]
"""An expression's value for each sweep label. An expression without a sweep has the single key None."""


class ExpressionEvaluator:
    """Evaluates the syntax tree of one prediction or expression.

    Args:
        text: The source text, for labels and error messages.
        catalog: The names that the expression may use.
        model: The model of terms that do not name one, or None if the entry has no default.
        measure: The measure of terms that do not name one, or None if the entry has no default.
        has_tasks: Whether the plan sets `analysis.tasks`. Functions such as `mean()` then average over a benchmark's
            tasks, with one member of the family for each task.
    """

    def __init__(
        self, text: str, catalog: Catalog, model: str | None, measure: str | None, has_tasks: bool = False
    ) -> None:
        self._has_tasks = has_tasks
        self._text = text
        self._catalog = catalog
        self._model = model
        self._measure = measure

    def evaluate(self, node: SyntaxNode) -> ValuesByLabel:
        """Return the node's value for each sweep label.

        Raise `InputError` for unknown names or nonlinear arithmetic.
        """
        self._check_unquoted_names()
        values = self._evaluate_node(node, self._measure)
        for value in values.values():
            if not all(abs(number) < MAX_COEFFICIENT for number in (value.constant, *value.weights.values())):
                raise self._error(
                    node, "contains numbers that are too large.", "Use smaller factors.", code="number_too_large"
                )
        return values

    def pair_by_label(
        self, left: ValuesByLabel, right: ValuesByLabel, start: int, end: int
    ) -> dict[str | None, tuple[LinearCombination, LinearCombination]]:
        """Match the members of two values by label. A value without a sweep is paired with every member of the other.

        `start` and `end` give the span of text to underline if the labels differ.
        """
        both_are_families = None not in left and None not in right
        if both_are_families and left.keys() != right.keys():
            raise InputError(
                f"pairs families whose labels differ: {format_list(left, 8)} against {format_list(right, 8)}.",
                "The members of two families are paired by label. Give both the same labels, name single members, or "
                "use sum() or mean().",
                code="family_labels_differ",
                quote=SourceExcerpt(self._text, start, end),
            )
        labels = right if None in left else left
        return {label: (left.get(label) or left[None], right.get(label) or right[None]) for label in labels}

    def _evaluate_node(self, node: SyntaxNode, measure: str | None) -> ValuesByLabel:
        match node:
            case NumberNode():
                self._check_number_is_not_a_name(node)
                return {None: LinearCombination(self._source_text(node), constant=node.value)}
            case TermNode():
                return self._evaluate_term(node, measure)
            case CallNode() if node.function.text in SUM_AND_MEAN:
                return self._evaluate_sum_or_mean(node, measure)
            case CallNode() if is_function(node.function.text, self._has_tasks):
                return self._evaluate_task_statistic(node, measure)
            case CallNode():
                return self._evaluate_measure_call(node)
        assert isinstance(node, ArithmeticNode)
        # For `a + b - c`, `first` is the node of `a`, and `rest` holds the pairs ("+", b) and ("-", c).
        result = self._evaluate_node(node.first, measure)
        if not node.rest:  # A node without operators is an expression in round brackets.
            return {label: value.with_label(f"({value.label})") for label, value in result.items()}
        for operator, operand in node.rest:
            pairs = self.pair_by_label(result, self._evaluate_node(operand, measure), node.start, operand.end)
            result = {label: self._apply_operator(operator, *pair, node) for label, pair in pairs.items()}
        return result

    def _apply_operator(
        self, operator: str, left: LinearCombination, right: LinearCombination, node: SyntaxNode
    ) -> LinearCombination:
        # The parser reads `-a` as a product whose left factor is the number -1 with the text "-".
        is_unary_sign = left.label in ("-", "+")
        label = left.label + right.label if is_unary_sign else f"{left.label} {operator} {right.label}"
        if operator in ("+", "-"):
            return left.plus(right, -1.0 if operator == "-" else 1.0, label)
        # A value without weights is a plain number.
        if right.weights and (left.weights or operator == "/"):
            remedy = 'A prediction must be linear in its terms. For example, write "a / b > 2" as "a > 2 * b".'
            raise self._error(
                node, "multiplies two measured terms, or divides by one.", remedy, code="nonlinear_prediction"
            )
        if operator == "*":
            return right.times(left.constant, label) if right.weights else left.times(right.constant, label)
        if right.constant == 0:
            raise self._error(node, "divides by zero.", "Divide by another number.", code="division_by_zero")
        return left.times(1 / right.constant, label)

    def _evaluate_sum_or_mean(self, node: CallNode, measure: str | None) -> ValuesByLabel:
        """Evaluate `sum(...)` or `mean(...)` over the members of a sweep."""
        members = self._evaluate_family(node, node.arguments[0], measure)
        total = LinearCombination("")
        for value in members.values():
            total = total.plus(value, 1 / len(members) if node.function.text == "mean" else 1, self._source_text(node))
        if self._has_tasks:
            total = replace(total, task_averages=(TaskAverage("mean", (_cells_by_task(members),)),))
        return {None: total}

    def _evaluate_task_statistic(self, node: CallNode, measure: str | None) -> ValuesByLabel:
        """Evaluate `iqm(a)`, the interquartile mean, or `improvement(a, b)`, the probability that `a` beats `b`.

        The result has the weights of `mean(a)` or of `mean(a) - mean(b)`. Before it applies them, the analysis replaces
        the trials by numbers for which that mean equals the statistic (see `stats.tasks`).
        """
        statistic = cast(TaskStatistic, node.function.text)
        if statistic == "improvement" and len(node.arguments) != 2:
            remedy = 'Write "improvement(ours, base) > 0.5".'
            raise self._error(
                node,
                "calls improvement() with one model, but that function needs two.",
                remedy,
                code="needs_two_models",
            )
        families = [self._evaluate_family(node, argument, measure) for argument in node.arguments]
        total = LinearCombination("")
        for family, sign in zip(families, (1, -1), strict=False):
            for value in family.values():
                if list(value.weights.values()) != [1] or value.constant:
                    remedy = f"Write only a model's name inside {statistic}(), and do any arithmetic outside it."
                    raise self._error(
                        node, f"does arithmetic inside {statistic}().", remedy, code="arithmetic_in_statistic"
                    )
                total = total.plus(value, sign / len(family), self._source_text(node))
        return {None: replace(total, task_averages=(TaskAverage(statistic, tuple(map(_cells_by_task, families))),))}

    def _evaluate_family(
        self, call: CallNode, argument: SyntaxNode, measure: str | None
    ) -> dict[str, LinearCombination]:
        """Evaluate an argument of a function such as `mean`, which must have a value for each member of a family."""
        members = self._evaluate_node(argument, measure)
        function = call.function.text
        if None in members:
            remedy = (
                f'{function}() applies to a family. A table\'s "task" defines one, and so does a sweep, as in layer: '
                "{swap: same_class, sweep: each_layer}. To add single terms, use +."
            )
            raise self._error(
                call, f"takes the {function} of something that is not a family.", remedy, code="not_a_family"
            )
        family = {str(label): value for label, value in members.items()}
        if self._has_tasks:
            self._check_members_are_tasks(call, family)
        return family

    def _check_members_are_tasks(self, call: CallNode, family: dict[str, LinearCombination]) -> None:
        """Reject a family in which two members have the same task, or a member is already an average over tasks."""
        member_tasks = [self._catalog.task_of(next(iter(value.weights)).model) for value in family.values()]
        member_tasks = [task for task in member_tasks if task is not None]
        if len(set(member_tasks)) < len(member_tasks) or any(value.task_averages for value in family.values()):
            raise self._error(
                call,
                f"takes the {call.function.text} over something other than the tasks.",
                'In a plan with tasks, these functions average over tasks. For other averages, write "(a + b) / 2".',
                code="average_not_over_tasks",
            )

    def _evaluate_measure_call(self, node: CallNode) -> ValuesByLabel:
        """Evaluate `measure(expression)`, which sets the measure of the terms inside the brackets."""
        function = node.function.text
        # In a plan without tasks, a call such as `iqm(a)` ends up here too. It is valid only if `iqm` is a measure.
        is_task_statistic = len(node.arguments) > 1 or (
            function in TASK_STATISTICS and not lookup_name(function, self._catalog.measures)
        )
        if is_task_statistic:
            raise self._error(
                node,
                f"uses {function}(), which averages over tasks, but the plan has no tasks.",
                'In a table, name their column with "task". Otherwise add "analysis: {tasks: fixed}", which declares '
                "the members of the family to be tasks.",
                code="statistic_without_tasks",
            )
        values: ValuesByLabel = {}
        for measure_label, measure in self._look_up(node.function, "measure", self._catalog.measures).items():
            for argument_label, value in self._evaluate_node(node.arguments[0], measure).items():
                display_label = f"{quote_name(measure)}({value.label})"
                values[_join_labels(measure_label, argument_label)] = value.with_label(display_label)
        return values

    def _evaluate_term(self, node: TermNode, measure: str | None) -> ValuesByLabel:
        catalog = self._catalog
        if measure is None:
            measures = format_list(catalog.measures)
            # `plan_or_table_possessive` is the text "The plan's" or "The table's".
            remedy = f'Add "measure:" to it. {catalog.plan_or_table_possessive} measures are: {measures}.'
            raise self._error(node, "does not say which measure it is about.", remedy, code="measure_not_given")
        # If the trials are rows of a table that names no conditions, each term is a model, as in `ours > baseline`.
        if catalog.has_rows_without_condition:
            return self._evaluate_model_term(node, measure)
        if node.model:
            models = self._look_up(node.model, "model", catalog.models)
        elif self._model is None and (method := self._only_method()):
            models = lookup_name(method, catalog.models)
        elif self._model is None:
            remedy = f'Add "model:" to it, or write MODEL.CONDITION. {catalog.plan_or_table_possessive} models are: '
            raise self._error(
                node,
                "does not say which model it is about.",
                f"{remedy}{format_list(catalog.models)}.",
                code="model_not_given",
            )
        else:
            models = {None: self._model}  # The default model is not a sweep, so it has no label.
        values: ValuesByLabel = {}
        for model_label, model in models.items():
            for condition_label, condition in self._look_up(
                node.name, "condition", catalog.conditions(model), model
            ).items():
                label = (
                    f"{quote_name(model)}.{quote_name(condition)}"
                    if node.model or model_label
                    else quote_name(condition)
                )
                values[_join_labels(model_label, condition_label)] = LinearCombination(
                    label, {Cell(model, condition, measure): 1.0}
                )
        return values

    def _only_method(self) -> str | None:
        """Return the name of the table's only method, or None if the table has several methods or has no tasks.

        A table with tasks has one model for each method and task. If the models are `ours[mnist]` and `ours[cifar10]`,
        the only method is "ours".
        """
        models = self._catalog.models
        names_without_labels = list(models.members_by_entry)
        is_one_method = len(names_without_labels) == 1 and self._catalog.task_of(models[0])
        return names_without_labels[0] if is_one_method else None

    def _evaluate_model_term(self, node: TermNode, measure: str) -> ValuesByLabel:
        """Evaluate a term for a table without conditions, in which each term names a model."""
        if node.model:
            remedy = (
                "Write the model's name alone. If the table does have conditions, name their column with "
                '"condition:" under "table:".'
            )
            raise self._error(
                node, "names a condition, but the table has none.", remedy, code="table_without_conditions"
            )
        models = self._look_up(node.name, "model", self._catalog.models)
        return {
            label: LinearCombination(quote_name(model), {Cell(model, NO_CONDITION, measure): 1.0})
            for label, model in models.items()
        }

    def _look_up(self, name: NameNode, noun: str, names: Sequence[str], model: str = "") -> dict[str | None, str]:
        """Return the entries of `names` that `name` refers to, by label. Raise `InputError` if there are none."""
        matches = lookup_name(name.text, names)
        if matches:
            return matches
        remedy = suggest_known_names(name.text, noun, names, self._catalog.plan_or_table_possessive)
        is_condition_of_any_model = any(
            lookup_name(name.text, self._catalog.conditions(other)) for other in self._catalog.models
        )
        model_clause = f' of model "{model}"' if model and is_condition_of_any_model else ""
        raise self._error(
            name, f'compares "{name.text}", which is not a {noun}{model_clause}.', remedy, code=f"unknown_{noun}"
        )

    def _check_unquoted_names(self) -> None:
        """Reject a name such as `a-b` that is written without backticks, because it would parse as a subtraction."""
        catalog = self._catalog
        conditions = catalog.conditions(self._model) if self._model else catalog.all_conditions
        # Blank out quoted names and labels, keeping the positions of all other characters.
        unquoted_text = re.sub(r"`[^`]*`|\[[^\]]*\]", lambda match: "\0" * len(match[0]), self._text)
        words = set(re.findall(r"\w+|\S", unquoted_text))
        # The names that need backticks are indexed by their longest token: `top-1` is found under "top".
        candidates = []
        for word in sorted(words):
            candidates += catalog.models.backtick_names_by_longest_token.get(word, [])
            candidates += catalog.all_conditions.backtick_names_by_longest_token.get(word, [])
        for name, tokens in candidates:
            # The keys of `members_by_entry` are the names without any sweep label, such as `blend` for `blend[0.5]`.
            can_be_used_here = name in catalog.models.members_by_entry or name in conditions.members_by_entry
            if not (can_be_used_here and words.issuperset(tokens)):
                continue
            pattern = r"\s*".join(map(re.escape, tokens))
            match = re.search(rf"(?<!\w){pattern}(?!\w)", unquoted_text)
            if match:
                remedy = (
                    f"Write `{name}`. If you mean an arithmetic expression, put one of its terms in round brackets."
                )
                problem = f'writes the name "{name}" without backticks.'
                raise InputError(
                    problem, remedy, code="name_needs_backticks", quote=SourceExcerpt(self._text, *match.span())
                )

    def _check_number_is_not_a_name(self, number: NumberNode) -> None:
        """Reject a number such as 0.5 if a condition has that name, because the user may have meant the condition."""
        catalog, text = self._catalog, self._source_text(number)
        conditions = catalog.conditions(self._model) if self._model else catalog.all_conditions
        names = catalog.models if catalog.has_rows_without_condition else conditions
        is_unary_sign = text in ("-", "+")  # The parser turns a sign into the factor -1 or 1.
        if not is_unary_sign and text in names:
            remedy = (
                f"For the name, write `{text}` in backticks. For the number, write it differently, such as 0{text}."
            )
            raise self._error(
                number, f'writes "{text}", which is both a name and a number.', remedy, code="ambiguous_number"
            )

    def _source_text(self, node: SyntaxNode) -> str:
        return self._text[node.start : node.end]

    def _error(self, node: SyntaxNode, problem: str, remedy: str, *, code: str) -> InputError:
        return InputError(problem, remedy, code=code, quote=SourceExcerpt(self._text, node.start, node.end))


def _cells_by_task(family: dict[str, LinearCombination]) -> dict[str, tuple[Cell, ...]]:
    return {task: tuple(value.weights) for task, value in family.items()}


def _join_labels(*labels: str | None) -> str | None:
    """Join the labels of nested sweeps, as in "bn, 0.5". Return None if there is no sweep."""
    return ", ".join(label for label in labels if label is not None) or None
