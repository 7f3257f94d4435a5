"""Find the flaws that are evident from a design before any trial has run, and look up which hypotheses they affect.

These flaws include margins and constants that do not suit the scale of their measure. A margin or a constant sets a
boundary, which is the value that a one-sided test compares the mean difference with. The typical mistake is to write it
in percentage points when the measure is a fraction, or the other way round.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.comparisons import Comparison, ResolvedHypothesis, collect_cells
from hypotest.plan.design import Design
from hypotest.plan.task_scales import (
    find_example_tests_on_log_scale,
    find_missing_task_scales,
    find_thresholds_on_log_scale,
)
from hypotest.spec.errors import InputError, locate_errors_at
from hypotest.spec.flaws import Flaw

WIDE_MARGIN = 0.2
"""On a measure in [0, 1], a margin at least this large was probably meant in percentage points."""


class FlawIndex:
    """A collection of distinct flaws, indexed by the cells and hypotheses that they affect."""

    def __init__(self, flaws: Iterable[Flaw]) -> None:
        self.distinct_flaws = list(dict.fromkeys(flaws))
        self._positions: dict[object, list[int]] = defaultdict(list)
        for position, flaw in enumerate(self.distinct_flaws):
            for key in (*flaw.cells, *flaw.hypotheses):
                self._positions[key].append(position)

    def affecting(self, keys: Iterable[Cell | str]) -> list[Flaw]:
        """Return the flaws that affect any of the given cells or hypothesis names, in their original order."""
        positions: set[int] = set()
        for key in keys:
            positions.update(self._positions.get(key, ()))
        return [self.distinct_flaws[position] for position in sorted(positions)]

    def affecting_hypothesis(self, claim: ResolvedHypothesis) -> list[Flaw]:
        """Return the flaws that affect the hypothesis, either directly or through one of its cells."""
        return self.affecting((claim.name, *claim.cells))


def find_comparison_flaws(design: Design) -> Iterator[Flaw]:
    """Yield the flaws in the margins, constants and choice of test of the design's hypotheses and controls."""
    for claim in design.hypotheses:
        for comparison in claim.comparisons + claim.given:
            for flaw in find_boundary_flaws(comparison, design.catalog):
                where = "hypotheses", claim.name, "margin" if comparison.margin else "predict"
                yield replace(flaw, hypotheses=(claim.name,), where=where)
        yield from _find_rank_test_flaws(claim, design)
        yield from _find_tests_without_example_scores(claim, design)
    # A measure is on a log scale if its option `task_scale: log` replaces the values by their logarithms.
    yield from find_example_tests_on_log_scale(design)
    yield from find_thresholds_on_log_scale(design)
    for name, control in design.controls.items():
        for comparison in control:
            for flaw in find_boundary_flaws(comparison, design.catalog):
                dependent_hypotheses = tuple(claim.name for claim in design.hypotheses if claim.depends_on(comparison))
                problem = f'In the control "{name}", {flaw.problem}'
                yield replace(
                    flaw, problem=problem, hypotheses=dependent_hypotheses, where=("controls", name, "predict")
                )


def _find_tests_without_example_scores(claim: ResolvedHypothesis, design: Design) -> Iterator[Flaw]:
    """Yield a flaw if a test needs a score for each example, but a table's metric, such as F1, has none."""
    # A comparison over sampled tasks takes the tasks as its observations, so it needs no scores of single examples.
    cells = collect_cells([comparison for comparison in claim.comparisons if not comparison.is_over_sampled_tasks])
    for cell in cells:
        options = design.plan.table_measures.get(cell.measure)
        # `cells_with_example_scores` holds the cells for which the analysis needs the score of every example.
        if options and not options.is_mean_of_examples and cell in design.cells_with_example_scores:
            yield Flaw(
                f'With one run, "test: {design.plan.analysis.test}" compares the scores of single examples, but '
                f'"{cell.measure}" is not a plain mean of such scores.',
                'Under "analysis", write "test: t".',
                code="test_needs_example_scores",
                hypotheses=(claim.name,),
                where=("analysis", "test"),
            )
            return


def _find_rank_test_flaws(claim: ResolvedHypothesis, design: Design) -> Iterator[Flaw]:
    """Yield a flaw wherever a Wilcoxon test would compare scores of 0 and 1 against a margin or a constant."""
    if design.plan.analysis.test != "wilcoxon" or design.sampling_unit(claim) != "example":
        return
    for comparison in claim.comparisons:
        # The difference `left - right` includes any constant. Without the constant, the scores are compared with
        # `boundary - constant`, and only 0 is safe for a test of ranks.
        has_margin_or_constant = any(
            test.boundary != comparison.difference.constant for test in comparison.one_sided_tests
        )
        is_binary = all(design.catalog.measure_info(cell.measure).is_binary for cell in comparison.cells)
        if has_margin_or_constant and is_binary:
            yield Flaw(
                f'In "{comparison.label}", each example scores 0 or 1. The Wilcoxon test cannot compare the mean of '
                "such scores with a margin or a constant, because it uses only their ranks.",
                'Under "analysis", write "test: t" or "test: permutation".',
                code="ranks_of_binary_scores",
                hypotheses=(claim.name,),
                where=("analysis", "test"),
            )


def reject_unaccepted_flaws(design: Design, source_flaws: Iterable[Flaw]) -> None:
    """Raise an error for the first flaw that the plan does not accept. This is meant for plans that are not yet locked.

    Args:
        design: The design to check.
        source_flaws: The flaws that the source has found, which are checked along with those of the design.

    Raises:
        InputError: If a flaw is not accepted, or if an option is set but has no effect.
    """
    _reject_unused_options(design)
    # A `task_scale` makes a measure comparable between tasks. If results exist already, this check is skipped,
    # because their magnitudes on the different tasks show whether one is needed.
    missing_task_scales = () if design.catalog.has_results else find_missing_task_scales(design)
    flaws = FlawIndex((*find_comparison_flaws(design), *source_flaws, *missing_task_scales))
    # For each flaw, whether each hypothesis that it affects lists the flaw's name under `accept`.
    acceptances: dict[Flaw, list[bool]] = defaultdict(list)
    for claim in design.hypotheses:
        for flaw in flaws.affecting_hypothesis(claim):
            acceptances[flaw].append(flaw.accept_name in claim.hypothesis.accept)
    for flaw in flaws.distinct_flaws:
        # Every hypothesis that the flaw affects must accept it. A flaw that affects no hypothesis just gets a note if
        # it can only make a network look better than it is. For example, a `show` entry may plot accuracy against the
        # number of steps of an attack, and deliberately start with too few.
        is_tolerated = all(acceptances[flaw]) if acceptances[flaw] else flaw.only_inflates_scores
        if flaw.accept_name not in design.plan.accept and not is_tolerated:
            problem = flaw.problem[:1].lower() + flaw.problem[1:]
            # `message_code` is the name under which a plan can accept the flaw, if it has one, or else its `code`.
            raise InputError(problem, flaw.remedy_with_accept_hint, code=flaw.message_code).at(*flaw.where)


def _reject_unused_options(design: Design) -> None:
    """Raise `InputError` if an unlearning method or a measure sets an option that has no effect."""
    for name, model in design.plan.models.items():
        if model.unlearn:
            with locate_errors_at("models", name, "unlearn"):
                model.unlearn.reject_unused_options()
    for name, measure in design.plan.measures.items():
        with locate_errors_at("measures", name):
            measure.reject_unused_options()


def find_boundary_flaws(comparison: Comparison, catalog: Catalog) -> Iterator[Flaw]:
    """Yield a flaw if the comparison's margin or constant is impossible or implausible for its measures.

    Nothing is checked if the range of any of the measures is unknown.
    """
    # `task_averages` has one item for each use of mean(), sum(), iqm() or improvement() over the tasks of a benchmark.
    if any(average.statistic == "improvement" for average in comparison.task_averages):
        yield from _find_improvement_flaws(comparison)
        return
    difference = comparison.difference
    margin = comparison.margin
    # Work out the range [low, high] of values that the difference can take.
    low = high = difference.constant
    value_ranges = set()
    for cell, weight in difference.weights.items():
        # The range is None unless it is certain. It no longer applies if a `task_scale` has rescaled the values.
        value_range = catalog.measure_info(cell.measure).reliable_range
        if value_range is None or catalog.is_rescaled(cell.measure):
            return
        low += min(weight * end for end in value_range)
        high += max(weight * end for end in value_range)
        value_ranges.add(value_range)
    comparison_phrase = f'"{comparison.label}" with margin {margin:g}' if margin else f'"{comparison.label}"'
    # If a plan does not declare a measure's range, it may have been guessed from the values in a table.
    is_guessed = any(catalog.measure_info(cell.measure).is_range_guessed for cell in comparison.cells)
    range_hint = ' If the plan is correct as written, declare the "range" of the measure.' if is_guessed else ""
    if _is_out_of_range(comparison, low, high):
        least = min(min(value_range) for value_range in value_ranges)
        greatest = max(max(value_range) for value_range in value_ranges)
        points_hint = " One percentage point is 0.01." if greatest == 1 else ""
        yield Flaw(
            f"{comparison_phrase} sets a boundary that the measure cannot cross, because its values lie between "
            f"{least:g} and {greatest:g}.",
            f"Write the margin or constant in the units of the measure.{points_hint}{range_hint}",
            code="boundary_out_of_range",
        )
    elif value_ranges == {(0, 100)} and is_guessed:
        # In percent, a threshold below 1 or a difference below 0.1 was more likely meant as a fraction.
        suspicious_below = 1 if comparison.is_against_constant else 0.1
        if any(0 < abs(test.boundary - difference.constant) < suspicious_below for test in comparison.one_sided_tests):
            remedy = f'Add "scale: 0.01" to the measure, which converts its values to fractions.{range_hint}'
            yield Flaw(
                f"{comparison_phrase} seems to be written in fractions, but the values are in percent.",
                remedy,
                code="fractions_against_percent",
            )
    elif value_ranges == {(0, 1)} and margin >= WIDE_MARGIN and comparison.relation in ("~", "!="):
        yield Flaw(
            f"{comparison_phrase} treats a difference of {100 * margin:g} percentage points as negligible.",
            f"If {margin:g} is meant in percentage points, write margin: {margin / 100:g}.",
            accept_name="wide_margin",
        )
    elif value_ranges == {(0, 1)}:
        shortfall = _tolerated_shortfall(comparison)
        if shortfall >= WIDE_MARGIN:
            yield Flaw(
                f"{comparison_phrase} holds even if it is wrong by {100 * shortfall:g} percentage points.",
                f"If {shortfall:g} is meant in percentage points, write {shortfall / 100:g}.",
                accept_name="wide_margin",
            )


def _find_improvement_flaws(comparison: Comparison) -> Iterator[Flaw]:
    """Yield a flaw if `improvement()`, which is a probability whatever the measure's range, cannot cross a boundary."""
    difference = comparison.difference
    low = high = difference.constant
    for average in comparison.task_averages:
        if average.statistic != "improvement":
            return
        first_cells_by_task = average.arguments[0]  # In improvement(ours, base), the cells of `ours` on each task.
        # The weights of these cells add up to the coefficient of improvement() in the difference.
        factor = math.fsum(difference.weights[cell] for cells in first_cells_by_task.values() for cell in cells)
        low += min(factor, 0)
        high += max(factor, 0)
    if _is_out_of_range(comparison, low, high):
        yield Flaw(
            f'"{comparison.label}" sets a boundary that improvement() cannot cross, because it lies between 0 and 1.',
            'Compare it with a probability, as in "improvement(ours, base) > 0.5".',
            code="boundary_out_of_range",
        )


def _tolerated_shortfall(comparison: Comparison) -> float:
    """Return by how much the side that should be larger may fall below the other while the comparison still holds.

    For `a > b - 0.01` this is 0.01. It is 0 unless the comparison is one-sided and is a contrast, which means
    that the coefficients of its cells sum to zero.
    """
    weights = comparison.difference.weights.values()
    test, *other_tests = comparison.one_sided_tests
    if other_tests or comparison.is_against_constant or abs(sum(weights)) > 1e-9:
        return 0.0
    positive_weight = sum(weight for weight in weights if weight > 0)
    return test.predicted_sign * (comparison.difference.constant - test.boundary) / positive_weight


def _is_out_of_range(comparison: Comparison, low: float, high: float) -> bool:
    """Return whether a difference confined to [low, high] is unable to cross one of the comparison's boundaries.

    A boundary of 0 at the edge of the range is allowed if the comparison can hold, since `a > 0` is a useful control.
    """
    # The difference is the left side minus the right. It cannot be positive if `high` is 0, or negative if `low` is 0.
    if (comparison.relation == ">" and high == 0) or (comparison.relation == "<" and low == 0):
        return True
    if comparison.margin >= high - low:
        return True
    for test in comparison.one_sided_tests:
        is_inside = low < test.boundary < high
        is_zero_in_range = test.boundary == 0 and low <= 0 <= high
        if not (is_inside or is_zero_in_range):
            return True
    return False
