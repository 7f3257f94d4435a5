"""Notes that follow from a design of networks. A note limits what a right verdict is about, and voids none."""

from collections.abc import Iterator

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Claim, Design
from hypotest.sources.networks.catalog import NetworkCatalog, catalog_of
from hypotest.spec.conditions.kind import Step
from hypotest.spec.wording import family_of, listing


def _unseen_by_attacks(cell: Cell, catalog: NetworkCatalog) -> Iterator[str]:
    listed, model = catalog.steps(cell), cell.model
    for position, step in enumerate(listed):
        if step.follows_gradient != "outputs":
            continue
        if any(later.is_own for later in listed[position:]):
            yield (
                f'Under "{family_of(cell.condition)}" the attack does not see the function that follows it. '
                "The verdict is about an attacker who does not know of that."
            )
        if not (source := step.source) or catalog.lineage(source)[-1] == catalog.lineage(model)[-1]:
            continue
        if catalog.plan.models[model].train and catalog.build(source) == catalog.build(model):
            yield f'Model "{model}" starts from the same weights as its source "{source}", which may ease the transfer.'


def scope_notes(claim: Claim, catalog: NetworkCatalog) -> Iterator[str]:
    yield from catalog.label_notes(claim.cells)
    yield from (note for cell in claim.cells for note in _unseen_by_attacks(cell, catalog))
    shared = dict.fromkeys(
        cell.model for cell in claim.cells if catalog.is_one_network(cell.model) and catalog.seeds(cell.model)[1:]
    )
    draws = "unlearning's and conditions'" if any(map(catalog.bases, shared)) else "conditions'"
    if shared and catalog.plan.analysis.unit == "seed" and not all(map(catalog.is_fixed, claim.cells)):
        yield (
            f"Every seed of {listing(shared)} loads the same checkpoint. The seeds differ only in the {draws} "
            "random draws, so the verdict is about that one network."
        )


def missing_controls(claim: Claim, design: Design) -> Iterator[str]:
    """The note that a claim is about particular sites, and that no hypothesis holds them against others like them."""
    catalog = catalog_of(design)

    def ablated(cell: Cell, *, as_control: bool) -> set[tuple[str, Step]]:
        found = ((step, step.sites_ablated) for step in catalog.steps(cell))
        return {(cell.model, sites) for step, sites in found if sites and (sites != step) == as_control}

    if not (particular := {cell: own for cell in claim.cells if (own := ablated(cell, as_control=False))}):
        return
    controlled: set[tuple[str, Step]] = set()
    for comparison in (own for other in design.claims for own in (*other.comparisons, *other.given)):
        named, controls = ([ablated(cell, as_control=kind) for cell in comparison.cells] for kind in (False, True))
        controlled |= set().union(*named) & set().union(*controls)
    names = dict.fromkeys(family_of(cell.condition) for cell, own in particular.items() if not own <= controlled)
    if names:
        quoted = listing((f'"{name}"' for name in names), 4)
        yield (
            f"No hypothesis compares {quoted} with a matched control, so ablating as "
            f"many other sites might do the same. {{like: {next(iter(names))}}} would be one."
        )
