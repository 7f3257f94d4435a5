"""The seeds that a comparison rests on, and whether they suit the plan's analysis."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.design import Claim, Comparison
from hypotest.plan.linear import Linear
from hypotest.spec.analysis import Analysis
from hypotest.spec.errors import InputError, Quote
from hypotest.spec.wording import counted, listing


def with_seeds(comparison: Comparison, analysis: Analysis, catalog: Catalog, quote: Quote) -> Comparison:
    """The comparison with its seeds, and under `paired: false` with its independent sets of runs."""
    sets: dict[Hashable, dict[Cell, float]] = defaultdict(dict)
    weights = comparison.difference.weights
    for cell, key in (dict.fromkeys(weights, 0) if analysis.paired else catalog.runs_behind(weights)).items():
        sets[key][cell] = weights[cell]
    if len(sets) == 1:
        return replace(comparison, seeds=shared_seeds(comparison.cells, analysis, catalog, quote))
    _refuse_overlaps(list(sets.values()), catalog, quote)
    unpaired = tuple(
        replace(
            comparison,
            left=Linear(comparison.left.label, own, 0.0 if position else comparison.difference.constant),
            right=Linear(comparison.right.label),
            seeds=shared_seeds(list(own), analysis, catalog, quote),
        )
        for position, own in enumerate(sets.values())
    )
    fewest = min((runs.seeds for runs in unpaired), key=lambda seeds: (len(seeds) == 1, len(seeds)))
    return replace(comparison, seeds=fewest, unpaired=unpaired)


def _refuse_overlaps(sets: Sequence[Mapping[Cell, float]], catalog: Catalog, quote: Quote) -> None:
    """Terms that are added up, and come partly from the same runs, are neither paired nor independent."""
    first: dict[Hashable, tuple[int, Cell]] = {}
    for position, weights in enumerate(sets):
        for cell, weight in weights.items():
            for seed in (seed for seed in catalog.seeds_of(cell) if seed >= 0):
                place, other = first.setdefault((cell.model, weight > 0, seed), (position, cell))
                if place != position:
                    problem = f"adds {other} to {cell}, which share some of their runs, but not all."
                    raise InputError(problem, "Fill in the runs that one of them lacks.", quote=quote)


def shared_seeds(cells: Sequence[Cell], analysis: Analysis, catalog: Catalog, quote: Quote) -> tuple[int, ...]:
    if analysis.paired and not all(catalog.seeds_are_declared(cell.model) for cell in cells):
        # A seed that only one model has is missing from the others. That voids the verdict, and never shrinks n.
        return tuple(sorted({seed for model in {cell.model for cell in cells} for seed in catalog.seeds(model)}))
    first, seeds = cells[0], catalog.seeds_of(cells[0])
    for other in (cell for cell in cells if catalog.seeds_of(cell) != seeds):
        remedy = 'Trials pair by seed. Give both models the same seeds, or write "analysis: {paired: false}".'
        if not analysis.paired:
            remedy = "These are taken seed by seed, so give them the same seeds, or show each on its own."
        raise InputError(
            f'compares "{first.model}" (seeds {listing(seeds, 12)}) '
            f'with "{other.model}" (seeds {listing(catalog.seeds_of(other), 12)}).',
            remedy,
            quote=quote,
        )
    return seeds


def check_comparison(comparison: Comparison, analysis: Analysis, catalog: Catalog) -> None:
    """A single run beside several would pass for a constant. Only a finished network is one."""
    for runs in comparison.unpaired:
        model = runs.cells[0].model
        if len(runs.seeds) < 2 <= comparison.budget and not catalog.is_one_network(model):
            problem = f'has a single run of model "{model}", which cannot show how its runs vary.'
            raise InputError(problem, "Give it several runs, or write its value into the prediction as a number.")
    seeds, folds = len(comparison.seeds), analysis.folds
    check_unit(comparison.cells, seeds, analysis, catalog)
    if folds and seeds % folds:
        raise InputError(
            f"{counted(seeds, 'fold')} are no whole number of runs of {folds}-fold cross-validation.",
            'Give each fold of each repetition a number of its own, and list them all under "seeds".',
        ).at("analysis", "folds")


class TooFewSeedsError(InputError):
    """A test has neither several seeds nor examples to go by."""


def check_looks(claims: Sequence[Claim], analysis: Analysis, catalog: Catalog) -> None:
    if not analysis.looks:
        return
    if not all(catalog.seeds_are_declared(cell.model) for claim in claims for cell in claim.cells):
        remedy = f'Add "seeds: {analysis.looks[-1]}", or list them.'
        raise InputError("looks need the seeds that the study may take in all.", remedy).at("analysis", "looks")
    if analysis.looks[-1] > (budget := max(claim.budget for claim in claims)):
        problem = f"a look at {analysis.looks[-1]} seeds lies beyond the plan's {budget}."
        raise InputError(problem, '"seeds" is the budget. Raise it, or remove that look.').at("analysis", "looks")


def check_scores(cells: Iterable[Cell], catalog: Catalog, need: str, remedy: str) -> None:
    for cell in cells:
        if not catalog.scores_examples(cell):
            raise InputError(f'{need}, but "{cell.measure}" has no score for each example.', remedy)


def check_unit(cells: Sequence[Cell], seeds: int, analysis: Analysis, catalog: Catalog) -> None:
    model, unit = cells[0].model, analysis.unit
    if unit == "seed" and seeds < (1 if all(map(catalog.has_blocks, cells)) and analysis.examples == "sampled" else 2):
        raise TooFewSeedsError(
            f'has {"one" if seeds else "no"} seed of model "{model}", and a test needs two differences or more.',
            catalog.more_differences(model),
        )
    if catalog.cluster(cells):
        if unit != "seed":
            problem = f"is judged with unit: {unit}, but under adaptation the examples of a batch depend on each other."
            raise InputError(problem, 'Remove "unit". One network is then judged over its batches.')
        if seeds < 2:
            check_scores(
                cells, catalog, "is judged over batches", 'Give the model several seeds, or move it to "show".'
            )
    if unit == "seed":
        return
    if seeds > 1:
        raise InputError(
            f'is judged with unit: {unit}, which serves a single network, but model "{model}" has {seeds} seeds.',
            'Remove "unit" to judge over seeds, or give the model one seed.',
        )
    remedy = 'Remove "unit", or move this measure to a control or to "show".'
    check_scores(cells, catalog, f"is judged with unit: {unit}", remedy)
    if len({catalog.images(cell) for cell in cells}) > 1:
        raise InputError(
            f"pairs by {unit}, but its terms are scored on different examples.",
            'Remove "unit", or compare terms that have the same data and split.',
        )
