"""Giving meaning to a parsed expression: names become trials, and families pair by label."""

import re
from collections.abc import Sequence

from hypotest.plan.catalog import NO_CONDITION, Catalog, Cell
from hypotest.plan.linear import Linear
from hypotest.plan.lookup import select, unknown
from hypotest.plan.names import written
from hypotest.plan.predictions.grammar import REDUCTIONS, Arithmetic, Call, Name, Node, Number, Term
from hypotest.spec.errors import InputError, Quote
from hypotest.spec.wording import listing

LARGEST = 1e100
"""Numbers stay far enough below the largest float that differences, and their squares, are finite."""

Family = dict[str | None, Linear]
"""An expression's value for each label. One that is no family has the single label None."""


class Scope:
    """One expression's text, and the model and measure that its bare terms are about (None if the entry has none)."""

    def __init__(self, text: str, catalog: Catalog, model: str | None, measure: str | None) -> None:
        self._text = text
        self._catalog = catalog
        self._model = model
        self._measure = measure

    def evaluate(self, node: Node) -> Family:
        self._check_odd_names()
        family = self._value(node, self._measure)
        if not all(abs(x) < LARGEST for value in family.values() for x in (value.constant, *value.weights.values())):
            raise self._error(node, "holds numbers that are too large.", "Use smaller factors.")
        return family

    def pair(self, left: Family, right: Family, start: int, end: int) -> dict[str | None, tuple[Linear, Linear]]:
        """Match two values by label. One that is no family goes with every member of the other."""
        if None not in left and None not in right and left.keys() != right.keys():
            raise InputError(
                f"pairs families whose labels differ: {listing(left, 8)} against {listing(right, 8)}.",
                "Families pair by label. Give both the same labels, name single members, or use sum() or mean().",
                quote=Quote(self._text, start, end),
            )
        labels = right if None in left else left
        return {label: (left.get(label) or left[None], right.get(label) or right[None]) for label in labels}

    def _value(self, node: Node, measure: str | None) -> Family:
        match node:
            case Number():
                self._check_is_no_name(node)
                return {None: Linear(self._source(node), constant=node.value)}
            case Term():
                return self._term(node, measure)
            case Call() if node.function.text in REDUCTIONS:
                return self._reduce(node, measure)
            case Call():
                return self._under_measure(node)
        assert isinstance(node, Arithmetic)
        result = self._value(node.first, measure)
        if not node.rest:
            return {label: value.times(1, f"({value.label})") for label, value in result.items()}
        for operator, operand in node.rest:
            pairs = self.pair(result, self._value(operand, measure), node.start, operand.end)
            result = {label: self._apply(operator, *pair, node) for label, pair in pairs.items()}
        return result

    def _apply(self, operator: str, left: Linear, right: Linear, node: Node) -> Linear:
        label = left.label + right.label if left.label in ("-", "+") else f"{left.label} {operator} {right.label}"
        if operator in ("+", "-"):
            return left.plus(right, float(f"{operator}1"), label)
        if right.weights and (left.weights or operator == "/"):
            remedy = 'Predictions are linear. Write "a / b > 2" as "a > 2 * b".'
            raise self._error(node, "multiplies or divides by a trial.", remedy)
        if operator == "*":
            return right.times(left.constant, label) if right.weights else left.times(right.constant, label)
        if right.constant == 0:
            raise self._error(node, "divides by zero.", "Divide by another number.")
        return left.times(1 / right.constant, label)

    def _reduce(self, node: Call, measure: str | None) -> Family:
        family = self._value(node.argument, measure)
        if None in family:
            remedy = "A sweep makes a family: layer: {swap: same_class, sweep: each_layer}. Add single terms with +."
            raise self._error(node, f"takes the {node.function.text} of something that is not a family.", remedy)
        total = Linear("")
        for value in family.values():
            total = total.plus(value, 1 / len(family) if node.function.text == "mean" else 1, self._source(node))
        return {None: total}

    def _under_measure(self, node: Call) -> Family:
        return {
            _joined(outer, inner): value.times(1, f"{written(measure)}({value.label})")
            for outer, measure in self._select(node.function, "measure", self._catalog.measures).items()
            for inner, value in self._value(node.argument, measure).items()
        }

    def _term(self, node: Term, measure: str | None) -> Family:
        catalog = self._catalog
        if measure is None:
            remedy = f'Add "measure:" to it. {catalog.owner} measures are: {listing(catalog.measures)}.'
            raise self._error(node, "does not say which measure it is about.", remedy)
        if catalog.whole_models:
            return self._whole_models(node, measure)
        if node.model:
            models = self._select(node.model, "model", catalog.models)
        elif self._model is None:
            remedy = f'Add "model:" to it, or write MODEL.CONDITION. {catalog.owner} models are: '
            raise self._error(node, "does not say which model it is about.", f"{remedy}{listing(catalog.models)}.")
        else:
            models = {None: self._model}
        family: Family = {}
        for outer, model in models.items():
            for inner, condition in self._select(node.name, "condition", catalog.conditions(model), model).items():
                label = f"{written(model)}.{written(condition)}" if node.model else written(condition)
                family[_joined(outer, inner)] = Linear(label, {Cell(model, condition, measure): 1.0})
        return family

    def _whole_models(self, node: Term, measure: str) -> Family:
        if node.model:
            remedy = 'Write the model\'s name alone, or say in "table:" which column holds the condition.'
            raise self._error(node, "names a condition, but the table has none.", remedy)
        models = self._select(node.name, "model", self._catalog.models)
        return {
            label: Linear(written(model), {Cell(model, NO_CONDITION, measure): 1.0}) for label, model in models.items()
        }

    def _select(self, name: Name, noun: str, names: Sequence[str], model: str = "") -> dict[str | None, str]:
        found = select(name.text, names)
        if found:
            return found
        remedy = unknown(name.text, noun, names, self._catalog.owner)
        elsewhere = any(select(name.text, self._catalog.conditions(other)) for other in self._catalog.models)
        whose = f' of model "{model}"' if model and elsewhere else ""
        raise self._error(name, f'compares "{name.text}", which is not a {noun}{whose}.', remedy)

    def _check_odd_names(self) -> None:
        """Refuse a name such as `a-b` without its backticks, which would be read as a difference."""
        catalog = self._catalog
        conditions = catalog.conditions(self._model) if self._model else catalog.all_conditions
        bare = re.sub(r"`[^`]*`|\[[^\]]*\]", lambda match: "\0" * len(match[0]), self._text)
        words = set(re.findall(r"\w+|\S", bare))
        for name, parts in (odd for word in sorted(words) for odd in catalog.odd_names.get(word, ())):
            if not (words.issuperset(parts) and (name in catalog.models.families or name in conditions.families)):
                continue
            pattern = r"\s*".join(map(re.escape, parts))
            if match := re.search(rf"(?<!\w){pattern}(?!\w)", bare):
                remedy = f"Write `{name}`. If you mean arithmetic, put one of its terms in round brackets."
                problem = f'writes the name "{name}" without backticks.'
                raise InputError(problem, remedy, quote=Quote(self._text, *match.span()))

    def _check_is_no_name(self, number: Number) -> None:
        """Refuse a condition called `0.5` without its backticks, which would be read as a constant."""
        catalog, text = self._catalog, self._source(number)
        conditions = catalog.conditions(self._model) if self._model else catalog.all_conditions
        names = catalog.models if catalog.whole_models else conditions
        if text not in ("-", "+") and text in names:
            remedy = f"Write `{text}` for the name. For the number, spell it otherwise: 0{text}."
            raise self._error(number, f'writes "{text}", which is both a name and a number.', remedy)

    def _source(self, node: Node) -> str:
        return self._text[node.start : node.end]

    def _error(self, node: Node, problem: str, remedy: str) -> InputError:
        return InputError(problem, remedy, quote=Quote(self._text, node.start, node.end))


def _joined(*labels: str | None) -> str | None:
    return ", ".join(label for label in labels if label is not None) or None
