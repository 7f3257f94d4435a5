"""Check that a plan's looks (interim analyses) suit its design."""

from hypotest.plan.design import Design
from hypotest.spec.errors import InputError

MIN_FIRST_LOOK = 30
"""The fewest examples at a first look. A smaller number was almost certainly meant to count seeds."""


def check_looks(design: Design) -> None:
    """Raise `InputError` if the design's looks cannot be carried out."""
    if design.looks_count_examples:
        _check_looks_over_examples(design)
    elif design.plan.analysis.looks:
        _check_looks_over_seeds(design)


def _check_looks_over_examples(design: Design) -> None:
    analysis = design.plan.analysis
    if analysis.looks[0] < MIN_FIRST_LOOK:
        raise InputError(
            f"the plan has one seed, so its looks count examples, but a look at {analysis.looks[0]} examples is too "
            "small.",
            f'Start at {MIN_FIRST_LOOK} or more, as in "looks: [250, 1000, 4000]". For looks over seeds, add "seeds" '
            "with the largest number of seeds that the study may use.",
            code="look_too_small",
        ).at("analysis", "looks")
    if analysis.test == "sign":
        raise InputError(
            'looks over examples cannot be combined with "test: sign", because the difference that the sign test needs '
            "in order to count a seed as a win can depend on the number of examples.",
            "Remove one of the two.",
            code="incompatible_analysis_options",
        ).at("analysis", "looks")


def _check_looks_over_seeds(design: Design) -> None:
    """Check that the plan declares its seeds, and has enough of them for the last look."""
    analysis, claims = design.plan.analysis, design.hypotheses
    if not all(design.catalog.seeds_are_declared(cell.model) for claim in claims for cell in claim.cells):
        raise InputError(
            '"looks" needs "seeds", which sets the largest number of seeds that the study may use.',
            f'Add "seeds: {analysis.looks[-1]}" to the plan, or list the seeds.',
            code="looks_without_seeds",
        ).at("analysis", "looks")
    max_seed_count = max(claim.max_seeds for claim in claims)  # The most seeds that any hypothesis can use.
    if analysis.looks[-1] > max_seed_count:
        remedy = 'Increase "seeds", or remove that look.'
        looks_may_be_meant_as_examples = max_seed_count == 1 or analysis.looks[0] >= MIN_FIRST_LOOK
        if looks_may_be_meant_as_examples:
            remedy += " Looks count examples only if hypotest scores the networks itself, and every model has one seed."
        problem = f"there is a look at {analysis.looks[-1]} seeds, but the plan has only {max_seed_count}."
        raise InputError(problem, remedy, code="look_beyond_budget").at("analysis", "looks")
