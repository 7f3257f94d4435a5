"""Find the flaws that are visible in a network design before any trial has run."""

from collections.abc import Iterator
from dataclasses import replace

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Claim, Design
from hypotest.sources.networks.catalog import catalog_of
from hypotest.sources.networks.leaks import uncontrolled_leaks
from hypotest.spec.flaws import Flaw
from hypotest.spec.wording import family_of


def network_flaws(design: Design) -> Iterator[Flaw]:
    """Yield the flaws of the design's steps, and a flaw for each probe that lacks a label-leak control."""
    catalog = catalog_of(design)
    yield from uncontrolled_leaks(design)
    for cell in design.cells:
        cell_steps = catalog.steps(cell)
        where = "conditions", catalog.entry(cell)
        for position, step in enumerate(cell_steps):
            step_flaws = step.flaws(family_of(cell.condition), cell_steps[:position])
            yield from (replace(flaw, cells=(cell,), where=where) for flaw in step_flaws)


def one_network(design: Design) -> Iterator[Flaw]:
    """Yield a flaw for each comparison in which all seeds must repeat one computation.

    The trials would reveal the same flaw, but only after they have run.
    """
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
    """Yield a flaw for each one-seed hypothesis whose condition or measure draws once for the whole test set.

    Only built-in kinds are covered. User-defined functions are tested in `collector.preflight.dry_run`.
    """
    catalog = catalog_of(design)
    for claim, cell in with_one_seed(design):
        if any(step.is_drawn_once for step in catalog.all_steps(cell)):
            yield single_draw(claim, f'The condition "{catalog.entry(cell)}"')
        elif catalog.measure(cell).is_drawn_once:
            yield single_draw(claim, f'The measure "{family_of(cell.measure)}"')


def with_one_seed(design: Design) -> Iterator[tuple[Claim, Cell]]:
    """Yield each cell that a hypothesis compares on a single seed, together with that hypothesis.

    Controls are left out, because they are only checks and one seed is enough for them.
    """
    for claim in design.claims:
        for comparison in claim.comparisons:
            for run_set in comparison.runs:
                if len(run_set.seeds) == 1:
                    yield from ((claim, cell) for cell in run_set.cells)


def single_draw(claim: Claim, culprit: str) -> Flaw:
    """Return the flaw that a verdict would rest on one random draw. `culprit` names the condition or measure."""
    return Flaw(
        f'{culprit} draws at random once for the whole test set, but hypothesis "{claim.name}" has one seed. '
        "Its verdict would be about that one draw.",
        'Add "seeds: 10", which draws anew for each seed, also on one checkpoint. Remove "unit" if the plan has it.',
        hypotheses=(claim.name,),
        where=("hypotheses", claim.name),
        since=3,
    )


def idle_hooks(condition: str, cells: tuple[tuple[str, str, str], ...]) -> Flaw:
    """Return the flaw that a user's function registers a hook that never runs."""
    return Flaw(
        f'Under "{condition}" the function adds a hook that never runs, so it does not change what it aims at.',
        "Hook a module that the network calls. nn.MultiheadAttention, for one, never calls its out_proj.",
        "idle_condition",
        cells,
        where=("conditions", condition),
    )
