"""Put a prediction into words, for a hypothesis whose author did not write its null and alternative."""

import itertools
from collections.abc import Sequence

from hypotest.plan.predictions import grammar
from hypotest.spec.analysis import Relation


def put_into_words(predictions: Sequence[str], margin: float) -> str:
    """Return a clause such as "ours is higher than base by more than 0.02", which states all the predictions.

    Raises:
        InputError: If a prediction has a syntax error.
    """
    clauses = []
    for text in map(grammar.normalize_spacing, predictions):
        parsed = grammar.parse_prediction(text)
        sides = [text[side.start : side.end].replace("`", "") for side in parsed.sides]
        for (left, right), relation in zip(itertools.pairwise(sides), parsed.relations, strict=True):
            clauses.append(_describe_comparison(left, relation, right, margin))
    return " and ".join(clauses)


def _describe_comparison(left: str, relation: Relation, right: str, margin: float) -> str:
    if relation == "~":
        return f"{left} is within {margin:g} of {right}"
    verb = {"<": "is lower than", ">": "is higher than", "!=": "differs from"}[relation]
    return f"{left} {verb} {right}" + (f" by more than {margin:g}" if margin else "")
