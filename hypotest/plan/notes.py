"""Notes that follow from a design alone. A note limits what a right verdict is about, and voids none."""

from collections.abc import Iterable, Iterator

from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.design import Claim, Design
from hypotest.plan.lab_catalog import LabCatalog
from hypotest.plan.mentions import mentions
from hypotest.plan.names import family_of
from hypotest.spec.attacks import Attack
from hypotest.spec.conditions import Modify, Swap, Transform, steps
from hypotest.spec.errors import listing


def design_notes(design: Design) -> list[str]:
    """The notes that an author should see before the run."""
    return [f'Hypothesis "{claim.name}": {text}' for claim in design.claims for text in _on_reach(claim, design)]


def claim_notes(claim: Claim, design: Design) -> list[str]:
    """The notes that belong beside a claim's verdict, whatever it is."""
    scope = (
        _on_scope(claim, design.catalog) if isinstance(design.catalog, LabCatalog) else _open_families(claim, design)
    )
    return list(dict.fromkeys([*_on_reach(claim, design), *scope]))


def _on_reach(claim: Claim, design: Design) -> Iterator[str]:
    if isinstance(design.catalog, LabCatalog):
        yield from dict.fromkeys(text for cell in claim.cells for text in _own_source(cell, design.catalog))
    if claim.hypothesis.margin == 0 and all(c.relation == "!=" for c in claim.comparisons):
        yield 'Without a margin, "!=" can be supported but never refuted.'


def _own_source(cell: Cell, catalog: LabCatalog) -> Iterator[str]:
    def transfers(listed: Iterable[object]) -> int:
        return sum(bool(isinstance(step, Attack) and step.source and step.ball.radius) for step in listed)

    if transfers(steps(catalog.plan.conditions[catalog.entry(cell)])) > transfers(steps(catalog.condition(cell))):
        yield (
            f'The source of "{cell.condition}" is the very network of model "{cell.model}". There it is a white-box '
            "attack, and shows no transfer."
        )


def _open_families(claim: Claim, design: Design) -> Iterator[str]:
    """Of a table, whose families have the members that its rows have, unless the plan lists or names them."""
    named = mentions([claim.hypothesis])
    written = {*named.models, *named.conditions, *named.bare}
    found = (
        name for cell in claim.cells for name in cell[:2] if name not in written and name not in design.plan.listed
    )
    if families := dict.fromkeys(f'"{family_of(name)}"' for name in found if family_of(name) in written - {name}):
        yield f"The verdict is about those members of {listing(families)} that the table holds, as the plan lists none."


def _unseen_by_attacks(cell: Cell, catalog: LabCatalog) -> Iterator[str]:
    listed, models = steps(catalog.condition(cell)), catalog.plan.models
    for position, step in enumerate(listed):
        if not isinstance(step, Attack):
            continue
        if any(isinstance(later, Transform | Modify) for later in listed[position:]):
            yield (
                f'Under "{family_of(cell.condition)}" the attack does not see the function that follows it. '
                "The verdict is about an attacker who does not know of that."
            )
        is_other = step.source and catalog.lineage(step.source)[-1] != catalog.lineage(cell.model)[-1]
        if (
            step.source
            and is_other
            and models[cell.model].train
            and catalog.build(step.source) == catalog.build(cell.model)
        ):
            yield (
                f'Model "{cell.model}" starts from the same weights as its source "{step.source}", which may ease the '
                "transfer."
            )


def label_note(cells: Iterable[Cell], catalog: Catalog) -> list[str]:
    """The note, if there is one, that some of these cells' conditions read the true label."""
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


def _on_scope(claim: Claim, catalog: LabCatalog) -> Iterator[str]:
    yield from label_note(claim.cells, catalog)
    yield from (note for cell in claim.cells for note in _unseen_by_attacks(cell, catalog))
    shared = dict.fromkeys(cell.model for cell in claim.cells if catalog.plan.models[cell.model].shares_weights)
    draws = "unlearning's and " * any(map(catalog.bases, shared)) + "conditions'"
    if shared and catalog.plan.analysis.unit == "seed":
        yield (
            f"Every seed of {listing(shared)} loads the same checkpoint. The seeds differ only in the {draws} "
            "random draws, so the verdict is about that one network on this one test set."
        )
