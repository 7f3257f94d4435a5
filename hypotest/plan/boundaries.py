"""Margins and constants that do not suit their measure, as when percentage points and fractions are mixed."""

from collections.abc import Callable, Iterator

from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.design import Comparison, Design
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw

FEWEST_EXAMPLES = 10
WIDE_MARGIN = 0.2
"""From this size on, a margin on fractions may well be meant in points."""


def boundary_flaws(comparison: Comparison, catalog: Catalog) -> Iterator[Flaw]:
    difference, margin = comparison.difference, comparison.margin
    low = high = difference.constant
    spans = set()
    for cell, weight in difference.weights.items():
        if (span := catalog.bounds(cell.measure)) is None:
            return
        low += min(weight * end for end in span)
        high += max(weight * end for end in span)
        spans.add(span)
    told = f'"{comparison.label}" with margin {margin:g}' if margin else f'"{comparison.label}"'
    is_guessed = any(catalog.is_guessed(cell.measure) for cell in comparison.cells)
    or_range = ' If it is meant as it stands, give the measure its "range".' if is_guessed else ""
    if _out_of_range(comparison, low, high):
        least, greatest = (pick(end for span in spans for end in span) for pick in (min, max))
        points = " One percentage point is 0.01." if greatest == 1 else ""
        yield Flaw(
            f"{told} sets a boundary that the measure cannot cross, as its values lie between {least:g} and "
            f"{greatest:g}.",
            f"Write it in the measure's units.{points}{or_range}",
        )
    elif spans == {(0, 100)} and is_guessed:
        small = 1 if comparison.against_constant else 0.1
        if any(0 < abs(link.boundary - difference.constant) < small for link in comparison.links):
            remedy = f'Give the measure "scale: 0.01".{or_range}'
            yield Flaw(f"{told} seems to be written in fractions, but the values are in percent.", remedy)
    elif spans == {(0, 1)} and margin >= WIDE_MARGIN and comparison.relation in ("~", "!="):
        yield Flaw(
            f"{told} takes a difference of {100 * margin:g} percentage points for none.",
            f"If {margin:g} points are meant, write margin: {margin / 100:g}.",
            "wide_margin",
        )
    elif spans == {(0, 1)} and (loss := _loss_allowed(comparison)) >= WIDE_MARGIN:
        yield Flaw(
            f"{told} holds even if it is wrong by {100 * loss:g} percentage points.",
            f"If {loss:g} points are meant, write {loss / 100:g}.",
            "wide_margin",
        )


def _loss_allowed(comparison: Comparison) -> float:
    """How far on the other side of each other two terms may lie, as in `a > b - 0.01`."""
    weights, (link, *others) = comparison.difference.weights.values(), comparison.links
    if others or comparison.against_constant or abs(sum(weights)) > 1e-9:
        return 0.0
    return link.side * (comparison.difference.constant - link.boundary) / sum(w for w in weights if w > 0)


def _out_of_range(comparison: Comparison, low: float, high: float) -> bool:
    """Whether a difference between `low` and `high` cannot cross a boundary. "a > 0" may still be worth a control."""
    if (comparison.relation, high) == (">", 0) or (comparison.relation, low) == ("<", 0):
        return True
    boundaries = (link.boundary for link in comparison.links)
    return comparison.margin >= high - low or any(not (low < b < high or low <= b == 0 <= high) for b in boundaries)


def check_resolution(design: Design, examples: Callable[[Cell], int]) -> None:
    """Under `unit: example` or `class`, refuse a boundary that fewer than ten examples would decide.

    Scores of 0 and 1 can all be equal by chance, and would then "prove" any margin, however small. A constant
    works as a margin does: "a > b - 0.0001", or "a > 0.9999".
    """
    if design.plan.analysis.unit == "seed":
        return
    for claim in design.claims:
        for comparison in claim.comparisons:
            if all(design.catalog.is_continuous(cell.measure) for cell in comparison.cells):
                continue
            size = examples(comparison.cells[0])
            for link in comparison.links:
                offset = link.boundary - comparison.difference.constant
                distance = abs(offset - round(offset)) * size
                if 1e-9 < distance < FEWEST_EXAMPLES - 1e-9:
                    raise InputError(
                        f'in hypothesis "{claim.name}", "{comparison.label}" turns on {distance:.3g} of {size:,} '
                        f"examples, too few to judge with unit: {design.plan.analysis.unit}.",
                        f"Use a margin of 0 or at least {FEWEST_EXAMPLES / size * 1.005:.3g}, and keep constants "
                        "as far from 0 and 1.",
                    ).at("hypotheses", claim.name, "margin" if comparison.margin else "predict")
