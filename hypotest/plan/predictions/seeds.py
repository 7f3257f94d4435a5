"""Assign seeds to comparisons, and check that they suit the plan's analysis options.

The `check_*` functions raise `InputError`. Most messages start with a verb, as in "has one seed of...". The caller's
`prediction_error_context` completes the sentence by putting the name of the hypothesis or control in front.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.comparisons import Comparison, LinearCombination
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.errors import InputError, SourceExcerpt
from hypotest.spec.formatting import format_count, format_list


def assign_seeds(
    comparison: Comparison, analysis: AnalysisOptions, catalog: Catalog, quote: SourceExcerpt
) -> Comparison:
    """Return the comparison with its seeds filled in. `quote` is its text, for error messages to show.

    Under `paired: false`, the cells are also split into run groups, which are independent of each other. Each group
    becomes a comparison of its own in `comparison.independent_groups`, and holds that group's part of the difference.
    For example, `a - b` has the parts `a` and `-b`.
    """
    weights = comparison.difference.weights
    run_group_keys = dict.fromkeys(weights, 0) if analysis.paired else catalog.run_group_keys(weights)
    run_groups: dict[Hashable, dict[Cell, float]] = defaultdict(dict)
    for cell, key in run_group_keys.items():
        run_groups[key][cell] = weights[cell]
    if len(run_groups) == 1:
        return replace(comparison, seeds=resolve_shared_seeds(comparison.cells, analysis, catalog, quote))
    _check_no_partial_overlap(list(run_groups.values()), catalog, quote)
    group_comparisons = []
    for group_index, group_weights in enumerate(run_groups.values()):
        # The first group carries the constant, so that it is counted once.
        constant = comparison.difference.constant if group_index == 0 else 0.0
        left = LinearCombination(comparison.left.label, group_weights, constant)
        seeds = resolve_shared_seeds(list(group_weights), analysis, catalog, quote)
        group_comparisons.append(
            replace(comparison, left=left, right=LinearCombination(comparison.right.label), seeds=seeds)
        )
    # The comparison gets the seeds of its smallest group. A group with a single run is treated as a constant, so it
    # is chosen only if every group has a single run.
    smallest_group_seeds = min(
        (group.seeds for group in group_comparisons), key=lambda seeds: (len(seeds) == 1, len(seeds))
    )
    return replace(comparison, seeds=smallest_group_seeds, independent_groups=tuple(group_comparisons))


def _check_no_partial_overlap(
    run_groups: Sequence[Mapping[Cell, float]], catalog: Catalog, quote: SourceExcerpt
) -> None:
    """Reject a sum of terms that share only some of their runs, as they are neither paired nor independent."""
    # A run must not be added in two groups, or subtracted in two groups. This maps each run, together with the sign of
    # its weight, to the first group and the first cell that use it.
    first_use: dict[Hashable, tuple[int, Cell]] = {}
    for group_index, weights in enumerate(run_groups):
        for cell, weight in weights.items():
            for seed in catalog.seeds_of(cell):
                if seed < 0:  # A negative seed is a placeholder for a missing run.
                    continue
                run_and_sign = (cell.model, weight > 0, seed)
                first_group_index, other = first_use.setdefault(run_and_sign, (group_index, cell))
                if first_group_index != group_index:
                    problem = (
                        f"adds {other} to {cell}. They share only some of their runs, so they are neither paired nor "
                        "independent."
                    )
                    raise InputError(
                        problem, "Add the runs that one of them lacks.", code="partly_shared_runs", quote=quote
                    )


def resolve_shared_seeds(
    cells: Sequence[Cell], analysis: AnalysisOptions, catalog: Catalog, quote: SourceExcerpt
) -> tuple[int, ...]:
    """Return the seeds by which the cells are paired, or raise `InputError` if the cells have different seeds."""
    if analysis.paired and not all(catalog.seeds_are_declared(cell.model) for cell in cells):
        # The plan does not list the seeds, so take every seed that the table has for any of the models. A seed that one
        # model lacks then invalidates the verdict, instead of shrinking the sample.
        return tuple(sorted({seed for model in {cell.model for cell in cells} for seed in catalog.seeds(model)}))
    first = cells[0]
    # `seeds_of` gives a cell's seeds. They are those of its model, unless a table has unpaired runs per condition.
    seeds = catalog.seeds_of(first)
    other = next((cell for cell in cells if catalog.seeds_of(cell) != seeds), None)
    if other is not None:
        remedy = 'Trials are paired by seed. Give both models the same seeds, or write "analysis: {paired: false}".'
        if not analysis.paired:
            remedy = (
                "These terms are combined seed by seed. Give the models the same seeds, or show each term on its own."
            )
        raise InputError(
            f'compares "{first.model}" (seeds {format_list(seeds, 12)}) '
            f'with "{other.model}" (seeds {format_list(catalog.seeds_of(other), 12)}).',
            remedy,
            code="different_seeds",
            quote=quote,
        )
    return seeds


def check_testable(comparison: Comparison, analysis: AnalysisOptions, catalog: Catalog) -> None:
    """Check that a hypothesis's comparison has enough runs, a valid unit and, in a cross-validation, all folds."""
    for run_group in comparison.independent_groups:
        model = run_group.cells[0].model
        # A group with a single run is treated as a constant. That is right only if the model's weights are the same
        # for every seed, as for a pretrained network.
        is_single_run_against_several = len(run_group.seeds) < 2 <= comparison.max_seeds
        if is_single_run_against_several and not catalog.is_single_network(model):
            problem = f'has a single run of model "{model}", so the variation between its runs cannot be estimated.'
            raise InputError(
                problem,
                "Give the model several runs, or write its value into the prediction as a number.",
                code="single_run",
            )
    n_seeds = len(comparison.seeds)
    folds = analysis.folds  # In a cross-validation, each fold of each repetition counts as a seed.
    check_analysis_unit(comparison.cells, n_seeds, analysis, catalog)
    if folds and n_seeds % folds:
        raise InputError(
            f"a repeated {folds}-fold cross-validation has a multiple of {folds} folds, but this comparison has "
            f"{format_count(n_seeds, 'fold')}.",
            'Give each fold of each repetition its own number, and list them all under "seeds".',
            code="incomplete_folds",
        ).at("analysis", "folds")


class TooFewSeedsError(InputError):
    """Raised when a test has neither several seeds nor examples from which to estimate variance."""


def check_has_example_scores(cells: Iterable[Cell], catalog: Catalog, reason_clause: str, remedy: str) -> None:
    """Check that every cell's measure scores individual examples.

    `reason_clause` starts the error message and says why such scores are needed, as in "is tested over batches".
    """
    for cell in cells:
        if not catalog.is_mean_of_scores(cell):
            raise InputError(
                f'{reason_clause}, but "{cell.measure}" has no score for each example.',
                remedy,
                code="no_example_scores",
            )


def _can_test_over_blocks(cells: Sequence[Cell], analysis: AnalysisOptions, catalog: Catalog) -> bool:
    examples_count_as_random_sample = analysis.examples == "sampled"
    all_cells_can_have_block_sums = all(catalog.has_blocks(cell) for cell in cells)
    return examples_count_as_random_sample and all_cells_can_have_block_sums


def check_analysis_unit(cells: Sequence[Cell], n_seeds: int, analysis: AnalysisOptions, catalog: Catalog) -> None:
    """Check that the cells can be tested over the plan's unit of analysis: seeds, classes or examples."""
    model, unit = cells[0].model, analysis.unit
    # A single seed is enough if the variance can be estimated from blocks of examples.
    if unit == "seed" and n_seeds < (1 if _can_test_over_blocks(cells, analysis, catalog) else 2):
        raise TooFewSeedsError(
            f'has {"one" if n_seeds else "no"} seed of model "{model}", but a statistical test needs at least two.',
            catalog.too_few_seeds_remedy(model),
            code="too_few_seeds",
        )
    # Test-time adaptation makes the examples of a batch depend on each other. Without it, the batch size is 0.
    has_dependent_examples = catalog.adaptation_batch_size(cells) > 0
    if has_dependent_examples:
        if unit != "seed":
            problem = (
                f'is tested with "unit: {unit}", but under test-time adaptation the examples of a batch depend on '
                "each other."
            )
            raise InputError(
                problem, 'Remove "unit". A single network is then tested over its batches.', code="unit_with_adaptation"
            )
        if n_seeds < 2:
            # A single seed is tested over its batches, so each batch has to be a block. A cell `allows_any_blocks` if
            # its block sums can be computed for any grouping of the examples, and it then needs no check.
            check_has_example_scores(
                (cell for cell in cells if not catalog.allows_any_blocks(cell)),
                catalog,
                "is tested over batches",
                'Give the model several seeds, or move this measure to "show".',
            )
    if unit == "seed":
        return
    if n_seeds > 1:
        raise InputError(
            f'is tested with "unit: {unit}", which is for a single network, but model "{model}" has {n_seeds} seeds.',
            'Remove "unit" to test over seeds, or give the model a single seed.',
            code="unit_with_several_seeds",
        )
    remedy = 'Remove "unit", or move this measure to a control or to "show".'
    check_has_example_scores(cells, catalog, f'is tested with "unit: {unit}"', remedy)
    datasets_and_splits = {catalog.scored_data(cell) for cell in cells}
    if len(datasets_and_splits) > 1:
        raise InputError(
            f"pairs its terms by {unit}, but they are scored on different examples.",
            'Remove "unit", or compare terms that have the same data and split.',
            code="different_examples",
        )
