"""Write the notes that follow from a network design.

A note limits what a correct verdict is about. Unlike a flaw, it never invalidates the verdict.
"""

from collections.abc import Iterator

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, ResolvedHypothesis
from hypotest.sources.networks.catalog import NetworkCatalog, get_network_catalog
from hypotest.spec.conditions.ablation import ResolvedAblation
from hypotest.spec.conditions.attack import Attack
from hypotest.spec.formatting import format_list, strip_sweep_label
from hypotest.spec.notes import Note


def _attack_notes(cell: Cell, catalog: NetworkCatalog) -> Iterator[Note]:
    """Yield notes on attacks that do not see a later user function, or whose source starts from the same weights."""
    cell_steps = catalog.steps(cell)
    model = cell.model
    for position, step in enumerate(cell_steps):
        if not isinstance(step, Attack):
            continue
        if any(later.is_custom for later in cell_steps[position:]):
            yield Note(
                "attack_misses_function",
                f'Under "{strip_sweep_label(cell.condition)}" the attack does not see the function '
                "that follows it. "
                "The verdict is about an attacker who does not know of that.",
            )
        source = step.source
        # The last model of a lineage is the one from which the others are derived.
        if not source or catalog.lineage(source)[-1] == catalog.lineage(model)[-1]:
            continue
        if catalog.plan.models[model].train and catalog.architecture_key(source) == catalog.architecture_key(model):
            yield Note(
                "source_shares_initial_weights",
                f'Model "{model}" starts from the same weights as its source "{source}", which may ease the transfer.',
            )


def find_scope_notes(claim: ResolvedHypothesis, catalog: NetworkCatalog) -> Iterator[Note]:
    """Yield notes on label-dependent conditions, limited attacks, and seeds that share one checkpoint."""
    yield from catalog.label_notes(claim.cells)
    yield from (note for cell in claim.cells for note in _attack_notes(cell, catalog))
    shared_models = dict.fromkeys(
        cell.model
        for cell in claim.cells
        if catalog.is_single_network(cell.model) and len(catalog.seeds(cell.model)) > 1
    )
    has_derived_model = any(catalog.plan.models[model].from_ for model in shared_models)
    draws = "unlearning's and conditions'" if has_derived_model else "conditions'"
    if (
        shared_models
        and catalog.plan.analysis.unit == "seed"
        and not all(map(catalog.is_same_for_all_seeds, claim.cells))
    ):
        yield Note(
            "seeds_share_checkpoint",
            f"Every seed of {format_list(shared_models)} loads the same checkpoint. "
            f"The seeds differ only in the {draws} "
            "random draws, so the verdict is about that one network.",
        )


def find_missing_control_notes(claim: ResolvedHypothesis, design: Design) -> Iterator[Note]:
    """Yield a note if a hypothesis ablates particular sites and no hypothesis compares them with a matched control."""
    catalog = get_network_catalog(design)

    def ablated_sites(cell: Cell, *, as_control: bool) -> set[tuple[str, ResolvedAblation]]:
        """Return the sites that the cell ablates or, with `as_control`, those for which it is a matched control."""
        model_sites = set()
        for step in catalog.steps(cell):
            if not isinstance(step, ResolvedAblation):
                continue
            is_matched_control = bool(step.pools)  # These are the layers from which a control draws its sites.
            if is_matched_control == as_control:
                model_sites.add((cell.model, step.underlying_ablation))
        return model_sites

    sites_by_cell = {cell: ablated_sites(cell, as_control=False) for cell in claim.cells}
    if not any(sites_by_cell.values()):
        return
    controlled: set[tuple[str, ResolvedAblation]] = set()
    for other_claim in design.hypotheses:
        for comparison in (*other_claim.comparisons, *other_claim.given):
            targets = [ablated_sites(cell, as_control=False) for cell in comparison.cells]
            controls = [ablated_sites(cell, as_control=True) for cell in comparison.cells]
            controlled |= set().union(*targets) & set().union(*controls)
    names = dict.fromkeys(
        strip_sweep_label(cell.condition) for cell, sites in sites_by_cell.items() if not sites <= controlled
    )
    if names:
        quoted = format_list((f'"{name}"' for name in names), 4)
        yield Note(
            "no_matched_control",
            f"No hypothesis compares {quoted} with a matched control, so ablating as "
            f"many other sites might do the same. {{like: {next(iter(names))}}} would be one.",
        )
