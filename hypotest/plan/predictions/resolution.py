"""From a plan and its catalog to the design, refusing predictions that cannot be judged."""

import itertools
from collections.abc import Iterator, Sequence

from hypotest.plan.catalog import Catalog
from hypotest.plan.design import Claim, Comparison, Design, Series, Topic
from hypotest.plan.linear import Linear
from hypotest.plan.lookup import select, unknown
from hypotest.plan.predictions import grammar
from hypotest.plan.predictions.limits import Size
from hypotest.plan.predictions.messages import wording
from hypotest.plan.predictions.terms import Scope
from hypotest.plan.predictions.units import (
    check_comparison,
    check_looks,
    check_scores,
    check_unit,
    shared_seeds,
    with_seeds,
)
from hypotest.plan.schema import Entry, Hypothesis, Plan, Show
from hypotest.spec.analysis import Analysis, oriented
from hypotest.spec.errors import InputError, Quote, blame


def resolve(plan: Plan, catalog: Catalog) -> Design:
    controls, claims, shows, size, analysis = {}, [], {}, Size(), plan.analysis
    for name, control in plan.controls.items():
        with blame("controls", name):
            owner = f'control "{name}"'
            controls[name] = _comparisons(control, "predict", control.margin, analysis, catalog, owner, size)
    for name, hypothesis in plan.hypotheses.items():
        with blame("hypotheses", name):
            claims.append(_claim(name, hypothesis, analysis, catalog, size))
    for name, show in plan.show.items():
        with blame("show", name):
            shows[name] = tuple(_series(show, analysis, catalog, f'show entry "{name}"', size))
    check_looks(claims, analysis, catalog)
    return Design(plan, catalog, tuple(claims), controls, shows)


def _claim(name: str, hypothesis: Hypothesis, analysis: Analysis, catalog: Catalog, size: Size) -> Claim:
    owner = f'hypothesis "{name}"'
    comparisons = _comparisons(hypothesis, "predict", hypothesis.margin, analysis, catalog, owner, size)
    with wording(owner, "predict", 0):
        for comparison in comparisons:
            check_comparison(comparison, analysis, catalog)
    return Claim(name, hypothesis, comparisons, _comparisons(hypothesis, "given", 0.0, analysis, catalog, owner, size))


def _topics(entry: Entry, catalog: Catalog, owner: str) -> list[Topic]:
    """Each model and measure that the entry takes in turn."""
    if entry.model and catalog.whole_models:
        remedy = 'Remove "model:" and name the models in the prediction, or say in "table:" where the conditions are.'
        raise InputError(f"{owner} chooses a model, but the table has no conditions.", remedy, where=("model",))
    only = catalog.models[0] if len(catalog.models) == 1 else None
    models = _chosen(entry.model, "model", catalog.models, catalog, owner) or [only]
    measures = _chosen(entry.measure, "measure", catalog.measures, catalog, owner) or [catalog.default_measure]
    return [
        Topic(
            model, measure, ", ".join(str(n) for n, among in ((model, models), (measure, measures)) if len(among) > 1)
        )
        for model, measure in itertools.product(models, measures)
    ]


def _chosen(given: Sequence[str], noun: str, names: Sequence[str], catalog: Catalog, owner: str) -> list[str | None]:
    chosen: list[str | None] = []
    for index, name in enumerate(given):
        found = select(name, names)
        if not found:
            remedy = unknown(name, noun, names, catalog.owner)
            raise InputError(f'{owner} is about "{name}", which is not a {noun}.', remedy, where=(noun, index))
        chosen += found.values()
    return list(dict.fromkeys(chosen))


def _comparisons(
    entry: Entry, key: str, margin: float, analysis: Analysis, catalog: Catalog, owner: str, size: Size
) -> tuple[Comparison, ...]:
    found: dict[object, Comparison] = {}
    for topic in _topics(entry, catalog, owner):
        for index, text in enumerate(getattr(entry, key)):
            with wording(owner, key, index):
                for new in _chain(text, margin, topic, analysis, catalog):
                    if new.relation == "~" and margin == 0:
                        raise _no_margin(text, key)
                    size.add(len(new.cells), new.budget)
                    # A comparison that names its own models comes up again for each model of a list. It is one link.
                    left, right = ((frozenset(side.weights.items()), side.constant) for side in (new.left, new.right))
                    found.setdefault(oriented(left, new.relation, right), new)
    return tuple(found.values())


def _chain(text: str, margin: float, topic: Topic, analysis: Analysis, catalog: Catalog) -> Iterator[Comparison]:
    scope = Scope(text, catalog, topic.model, topic.measure)
    prediction = grammar.parse_prediction(text)
    sides = [(node, scope.evaluate(node)) for node in prediction.sides]
    for relation, ((first, lefts), (last, rights)) in zip(prediction.relations, itertools.pairwise(sides), strict=True):
        quote = Quote(text, first.start, last.end)
        for left, right in scope.pair(lefts, rights, first.start, last.end).values():
            difference = left.plus(right, -1, "")
            if not any(difference.weights.values()):
                problem = "compares a term with itself." if difference.weights else "compares two constants."
                raise InputError(problem, "Compare a condition with another, or with a number.", quote=quote)
            bases = frozenset(base for cell in difference.weights for base in catalog.bases(cell.model))
            fixed = difference.cancels(catalog)
            behind = frozenset().union(*map(catalog.behind, difference.weights))
            yield with_seeds(
                Comparison(left, relation, right, margin, (), topic, fixed, bases, behind), analysis, catalog, quote
            )


def _whole(text: str, topic: Topic, catalog: Catalog, owner: str) -> Linear:
    with wording(owner, "share_of", 0):
        family = Scope(text, catalog, topic.model, topic.measure).evaluate(grammar.parse_expression(text))
        if None not in family or not any(family[None].weights.values()):
            problem = "gives shares of " + ("a constant." if None in family else "a whole family.")
            raise InputError(problem, "Name one term that is measured.", quote=Quote(text, 0, len(text)))
        family[None].cancels(catalog)  # raises if a condition does not fit its model
        return family[None]


def _series(show: Show, analysis: Analysis, catalog: Catalog, owner: str, size: Size) -> Iterator[Series]:
    for topic in _topics(show, catalog, owner):
        whole = _whole(show.share_of, topic, catalog, owner) if show.share_of else None
        for index, text in enumerate(show.terms):
            with wording(owner, "terms", index):
                quote = Quote(text, 0, len(text))
                family = Scope(text, catalog, topic.model, topic.measure).evaluate(grammar.parse_expression(text))
                for label, value in family.items():
                    if not value.weights:
                        raise InputError("shows a constant.", "Name a condition.", quote=quote)
                    value.cancels(catalog)  # raises if a condition does not fit its model
                    if show.by:
                        check_scores(value.weights, catalog, 'is shown "by: class"', 'Remove "by".')
                    cells = [*value.weights, *(whole.weights if whole else ())]
                    seeds = shared_seeds(cells, analysis, catalog, quote)
                    size.add(len(cells), len(seeds))
                    if whole:
                        check_unit(cells, len(seeds), analysis, catalog)
                    yield Series(value, seeds, topic, text, label, whole)


def _no_margin(text: str, key: str) -> InputError:
    remedy = 'Add "margin:", the largest difference that still counts as none, such as margin: 0.01.'
    if key == "given":
        remedy = '"given" takes no margin. Write the bounds out: -0.01 < a - b < 0.01.'
    position = text.index(" ~ ") + 1
    return InputError("claims equivalence without a margin.", remedy, quote=Quote(text, position, position + 1))
