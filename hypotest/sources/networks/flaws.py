"""The flaws that a design of networks shows before any trial has run."""

from collections.abc import Iterator
from dataclasses import replace

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Claim, Design
from hypotest.sources.networks.catalog import catalog_of
from hypotest.sources.networks.leaks import uncontrolled_leaks
from hypotest.spec.flaws import Flaw
from hypotest.spec.wording import family_of


def network_flaws(design: Design) -> Iterator[Flaw]:
    catalog = catalog_of(design)
    yield from uncontrolled_leaks(design)
    for cell in design.cells:
        listed, where = catalog.steps(cell), ("conditions", catalog.entry(cell))
        for position, step in enumerate(listed):
            found = step.flaws(family_of(cell.condition), listed[:position])
            yield from (replace(flaw, cells=(cell,), where=where) for flaw in found)


def one_network(design: Design) -> Iterator[Flaw]:
    """Comparisons in which every seed is bound to repeat one computation. The trials would show the same."""
    catalog = catalog_of(design)
    if design.plan.analysis.unit != "seed" or design.takes_examples:
        return
    for claim in design.claims:
        for comparison in claim.comparisons:
            if all(map(catalog.is_fixed, comparison.cells)):
                yield Flaw(
                    f'In "{comparison.label}" every seed loads the same weights and draws nothing at random, so the '
                    f"{len(comparison.seeds):,} seeds are copies of one result.",
                    'Judge this network over its examples with "analysis: {examples: sampled}". Or give '
                    'each seed a network of its own: checkpoint: "runs/{seed}.pt".',
                    hypotheses=(claim.name,),
                    where=("models", comparison.cells[0].model, "seeds"),
                )


def single_draws(design: Design) -> Iterator[Flaw]:
    """Yield a flaw for each hypothesis that has one seed, and rests on a built-in draw for the whole test set."""
    catalog = catalog_of(design)
    for claim, cell in with_one_seed(design):
        if any(step.is_drawn_once for step in catalog.all_steps(cell)):
            yield single_draw(claim, f'The condition "{catalog.entry(cell)}"')
        elif catalog.measure(cell).is_drawn_once:
            yield single_draw(claim, f'The measure "{family_of(cell.measure)}"')


def with_one_seed(design: Design) -> Iterator[tuple[Claim, Cell]]:
    """Yield each cell that a hypothesis compares with a single seed. Controls are only checks, and need no more."""
    for claim in design.claims:
        runs = (own for comparison in claim.comparisons for own in comparison.runs)
        yield from ((claim, cell) for own in runs if len(own.seeds) == 1 for cell in own.cells)


def single_draw(claim: Claim, what: str) -> Flaw:
    return Flaw(
        f'{what} draws at random once for the whole test set, but hypothesis "{claim.name}" has one seed. '
        "Its verdict would be about that one draw.",
        'Add "seeds: 10", which draws anew for each seed, also on one checkpoint. Remove "unit" if the plan has it.',
        hypotheses=(claim.name,),
        where=("hypotheses", claim.name),
        since=3,
    )


def idle_hooks(condition: str, cells: tuple[tuple[str, str, str], ...]) -> Flaw:
    return Flaw(
        f'Under "{condition}" the function adds a hook that never runs, so it does not change what it aims at.',
        "Hook a module that the network calls. nn.MultiheadAttention, for one, never calls its out_proj.",
        "idle_condition",
        cells,
        where=("conditions", condition),
    )
