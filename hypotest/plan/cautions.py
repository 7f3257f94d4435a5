"""What can be said against a design before any trial has run."""

import itertools
from collections.abc import Callable, Iterable, Iterator

from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.design import Claim, Comparison, Design
from hypotest.plan.lab_catalog import LabCatalog
from hypotest.plan.leaks import leak_caution
from hypotest.plan.names import family_of
from hypotest.spec.attacks import Attack
from hypotest.spec.conditions import Relabel, Swap, sources, steps
from hypotest.spec.errors import InputError, listing
from hypotest.spec.options import changed_fields

FEWEST_EXAMPLES = 10


def design_flaws(design: Design) -> list[str]:
    """Controls and hypotheses that cannot succeed, or cannot fail."""
    flaws = [
        f'Control "{name}": {text}'
        for name, control in design.controls.items()
        for comparison in control
        for text in comparison_cautions(comparison, design.catalog)
    ]
    flaws += [f'Hypothesis "{claim.name}": {text}' for claim in design.claims for text in _claim_flaws(claim, design)]
    judged = {cell for claim in design.claims for cell in claim.cells}
    flaws += [*_short_attacks(design), *_idle_options(design)]
    return list(dict.fromkeys(flaws + leak_caution((cell for cell in design.cells if cell not in judged), design)))


def claim_cautions(claim: Claim, design: Design) -> list[str]:
    """Warnings that belong beside a claim's verdict, whatever it is."""
    scope = _lab_cautions(claim, design.catalog) if isinstance(design.catalog, LabCatalog) else ()
    return list(dict.fromkeys([*_claim_flaws(claim, design), *scope]))


def _short_attacks(design: Design) -> Iterator[str]:
    for name, attack in design.plan.conditions.items():
        if isinstance(attack, Attack) and attack.reach < 0.999 * attack.ball.radius:
            yield (
                f'Condition "{name}": its steps add up to {attack.reach:g}, less than the radius of its ball '
                f"({attack.ball.radius:g}). The attack is weaker than that radius says."
            )


def _idle_options(design: Design) -> Iterator[str]:
    for name, model in design.plan.models.items():
        if model.unlearn and not model.unlearn.repair_steps and "repair_lr" in changed_fields(model.unlearn):
            yield f'Model "{name}": "repair_lr" does nothing without "repair_steps".'
    for name, measure in design.plan.measures.items():
        if measure.measure == "membership_auc" and "fpr" in changed_fields(measure):
            yield f'Measure "{name}": "fpr" does nothing to membership_auc, which covers all rates. See membership_tpr.'


def _claim_flaws(claim: Claim, design: Design) -> Iterator[str]:
    for comparison in claim.comparisons + claim.given:
        yield from comparison_cautions(comparison, design.catalog)
    yield from leak_caution(claim.cells, design)
    if isinstance(design.catalog, LabCatalog):
        yield from (text for cell in claim.cells for text in _mistaken_attacks(cell, design.catalog))
    if claim.hypothesis.margin == 0 and all(c.relation == "!=" for c in claim.comparisons):
        yield 'Without a margin, "!=" can be supported but never refuted.'


def _mistaken_attacks(cell: Cell, catalog: LabCatalog) -> Iterator[str]:
    listed = steps(catalog.condition(cell))
    if len(sources(steps(catalog.plan.conditions[catalog.entry(cell)]))) > len(sources(listed)):
        yield (
            f'The source of "{cell.condition}" is the very network of model "{cell.model}". There it is a white-box '
            "attack, and shows no transfer."
        )
    unrelabelled = itertools.takewhile(lambda step: not isinstance(step, Relabel), listed)
    if any(isinstance(step, Attack) and step.towards for step in unrelabelled):
        yield (
            f'Under "{family_of(cell.condition)}" an attack aims at the true label, so it helps the network. For a '
            "targeted attack, list a relabel before it."
        )


def comparison_cautions(comparison: Comparison, catalog: Catalog) -> Iterator[str]:
    """Warn of a margin or constant that the measure cannot reach."""
    difference = comparison.difference
    low = high = difference.constant
    spans = {catalog.span(cell.measure) for cell in comparison.cells}
    margin = f" with margin {comparison.margin:g}" if comparison.margin else ""
    for cell, weight in difference.weights.items():
        span = catalog.span(cell.measure)
        if span is None:
            return
        low += min(weight * end for end in span)
        high += max(weight * end for end in span)
    boundaries = [link.boundary for link in comparison.links]
    if _out_of_range(comparison, low, high):
        least, greatest = (pick(end for span in spans for end in span or ()) for pick in (min, max))
        yield (
            f'"{comparison.label}"{margin} sets a boundary that the measure cannot cross, as its values lie between '
            f"{least:g} and {greatest:g}."
            + " Percentage points and fractions may be mixed: one point is 0.01."
            * (greatest == 1)
        )
    elif spans == {(0, 100)}:
        small = 1 if comparison.against_constant else 0.1
        if any(0 < abs(boundary - difference.constant) < small for boundary in boundaries):
            yield (
                f'"{comparison.label}"{margin} seems to be written in fractions, but the values are in percent. '
                'If so, give the measure "scale: 0.01".'
            )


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


def label_caution(cells: Iterable[Cell], catalog: Catalog) -> list[str]:
    """The warning, if there is one, that some of these cells' conditions read the true label."""
    if not isinstance(catalog, LabCatalog):
        return []
    # That an attacker knows the label is the usual threat, and can only lower a score.
    told = {
        cell: [
            s for s in steps(catalog.condition(cell)) if s.reads_label and not (isinstance(s, Attack) and not s.towards)
        ]
        for cell in cells
    }
    readers = [cell for cell, listed in told.items() if listed]
    names = listing(dict.fromkeys(f'"{family_of(cell.condition)}"' for cell in readers))
    own = any(not isinstance(step, Swap) for listed in told.values() for step in listed)
    what = "what is done to it" if own else "its statistics"
    return [
        f"Under {names}, each image's true label chooses {what}. No deployed system could do that, and the "
        "label may leak into the outputs."
    ] * bool(readers)


def _lab_cautions(claim: Claim, catalog: LabCatalog) -> Iterator[str]:
    yield from label_caution(claim.cells, catalog)
    shared = dict.fromkeys(cell.model for cell in claim.cells if catalog.plan.models[cell.model].shares_weights)
    draws = "unlearning's and " * any(map(catalog.bases, shared)) + "conditions'"
    if shared and catalog.plan.analysis.unit == "seed":
        yield (
            f"Every seed of {listing(shared)} loads the same checkpoint. The seeds differ only in the {draws} "
            "random draws, so the verdict is about that one network on this one test set."
        )
