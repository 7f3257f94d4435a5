"""Find verdicts that no data could produce.

There are two causes: too few seeds for an exact test to reach alpha, and too few examples to clear a margin.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from hypotest.analysis.power.effect_sizes import predict_rare_allowance
from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import ResolvedHypothesis
from hypotest.plan.design import Design
from hypotest.registration.status import Statuses
from hypotest.spec.analysis import AnalysisOptions, Verdict
from hypotest.spec.errors import InputError
from hypotest.spec.notes import Note
from hypotest.stats.decision import CorrectedPValues, SequentialDesign
from hypotest.stats.differences import FloatArray
from hypotest.stats.evidence import NO_EVIDENCE, PredictionEvidence, StatisticalEvidence
from hypotest.stats.paired_tests import PAIRED_TESTS
from hypotest.stats.rule import DecisionRule

MAX_EXTRA_DIFFERENCES = 64
"""How many sample sizes, from the planned one upwards, are tried in order to recommend a sufficient one."""


def list_last_look_sizes(design: Design, split_sizes: Mapping[Cell, int]) -> list[int]:
    """Return each hypothesis's sample size at its last look.

    That is its number of seeds or, under looks over examples, the size of its largest split. `split_sizes` gives the
    size of each cell's split. Where it is unknown, the split is taken to be just larger than the last interim look.
    """
    if not design.looks_count_examples:
        return [claim.max_seeds for claim in design.hypotheses]
    unknown_size = design.plan.analysis.looks[-1] + 1
    return [max(split_sizes.get(cell, unknown_size) for cell in claim.cells) for claim in design.hypotheses]


def build_sequential_design(
    design: Design,
    statuses: Statuses,
    last_look_sizes: Sequence[int] | None = None,
    analysis: AnalysisOptions | None = None,
) -> SequentialDesign:
    """Return the object that corrects a design's p-values for its looks and for the number of its hypotheses.

    Withdrawn hypotheses count towards that number.

    `last_look_sizes` and `analysis` override the plan's values, which lets a power simulation try other sample sizes.
    """
    confirmatory = [statuses.status[claim.name] == "confirmatory" for claim in design.hypotheses]
    return SequentialDesign(
        last_look_sizes or list_last_look_sizes(design, split_sizes={}),
        confirmatory,
        len(statuses.withdrawn),
        DecisionRule(analysis or design.plan.analysis),
        can_stop_early=[design.can_stop_early(claim.comparisons) for claim in design.hypotheses],
    )


def find_impossible_verdicts(
    design: Design, statuses: Statuses, difference_counts: Mapping[str, int], example_counts: Mapping[Cell, int]
) -> list[dict[Verdict, Note]]:
    """Find the verdicts that each hypothesis cannot get, whatever the trials show.

    Args:
        design: The design to check.
        statuses: The hypotheses' statuses, which determine the families.
        difference_counts: The number of differences of each hypothesis, by name, where it is known.
        example_counts: The number of examples in each cell, where it is known.

    Returns:
        For each hypothesis, a mapping from each impossible verdict to a warning that explains it.
    """
    difference_warnings = _too_few_differences(design, statuses, difference_counts)
    return [
        dict(_too_few_examples(claim, design, example_counts)) | warnings
        for claim, warnings in zip(design.hypotheses, difference_warnings, strict=True)
    ]


def _too_few_examples(
    claim: ResolvedHypothesis, design: Design, example_counts: Mapping[Cell, int]
) -> Iterator[tuple[Verdict, Note]]:
    """Yield each verdict that is impossible because there are too few examples, with a warning.

    Only measures that score each example as 0 or 1, such as accuracy, are checked. The mean must clear its boundary by
    the allowance for rare examples. For instance, 20 examples cannot show that an accuracy is above 0.95, even if all
    of them are classified correctly.
    """
    rule = DecisionRule(design.plan.analysis)
    can_support, can_refute = True, False
    fewest_examples = math.inf
    for comparison in claim.comparisons:
        # This describes the allowance for rare examples that the analysis will apply. It is None if none is expected.
        rare_allowance = predict_rare_allowance(comparison, example_counts, design.catalog)
        is_binary = all(design.catalog.measure_info(cell.measure).is_binary for cell in comparison.cells)
        if (
            not rare_allowance
            or not is_binary
            or (required_distance := rule.min_decisive_distance(rare_allowance)) is None
        ):
            can_refute = True
            continue
        # The difference `left - right` is a weighted sum of cells plus a constant. `a > b` has the weights 1 and -1.
        weights = np.array(list(comparison.difference.weights.values()))
        margin = comparison.margin
        # The range of the difference when every score is between 0 and 1.
        low = comparison.difference.constant + weights[weights < 0].sum()
        high = comparison.difference.constant + weights[weights > 0].sum()
        outside_margin = max(high, -low) - margin
        # The farthest that the difference could be from its boundary, in favour of the comparison and against it.
        distance_for, distance_against = {
            ">": (high - margin, margin - low),
            "<": (-margin - low, high + margin),
            "~": (margin, outside_margin),
            "!=": (outside_margin, margin),
        }[comparison.relation]
        # Even if all n examples agree, the sign test's p-value is 2^-n.
        if (
            design.sampling_unit(claim) in ("example", "class")
            and 2.0**-rare_allowance.n_examples >= rule.options.alpha
        ):
            required_distance = math.inf
        can_support = can_support and distance_for > required_distance
        can_refute = can_refute or distance_against > required_distance
        fewest_examples = min(fewest_examples, rare_allowance.n_examples)
    # `a != b` without a margin can never be refuted. More examples would not change that, so it gets no such warning.
    is_refutable = bool(_count_refuting_tests(claim))
    needs_warning: dict[Verdict, bool] = {"supported": not can_support, "refuted": is_refutable and not can_refute}
    for verdict, is_impossible in needs_warning.items():
        if is_impossible:
            warning = Note(
                "too_few_examples",
                f"This hypothesis cannot be {verdict}, because {fewest_examples:,} examples are too few to clear its "
                "margin or threshold, whatever their scores. Score more examples, or change the margin or threshold.",
            )
            yield verdict, warning


def _too_few_differences(
    design: Design, statuses: Statuses, difference_counts: Mapping[str, int]
) -> list[dict[Verdict, Note]]:
    """Return each hypothesis's verdicts that are impossible because it has too few differences.

    With n differences, the sign, Wilcoxon and permutation tests cannot give a p-value below 2^-n.
    """
    analysis, claims = design.plan.analysis, design.hypotheses
    if not PAIRED_TESTS[analysis.test].is_exact:
        return [{} for _ in claims]
    best_evidence = [
        _best_possible_evidence(
            claim, difference_counts.get(claim.name, math.inf) + np.arange(MAX_EXTRA_DIFFERENCES, dtype=float)
        )
        for claim in claims
    ]
    sequential = build_sequential_design(design, statuses)
    # Correct the p-values of the family of hypotheses as the last look would.
    family = sequential.family_at_look(sequential.looks[-1], best_evidence)
    return [
        dict(_exact_test_warnings(family.corrected_p_values(position), difference_counts[claim.name], analysis))
        if claim.name in difference_counts
        else {}
        for position, claim in enumerate(claims)
    ]


def check_decidable(
    design: Design, statuses: Statuses, difference_counts: Mapping[str, int], example_counts: Mapping[Cell, int]
) -> None:
    """Reject a design in which every hypothesis is certain to stay inconclusive.

    The arguments are those of `find_impossible_verdicts`.

    Raises:
        InputError: If no hypothesis can be supported or refuted.
    """
    impossible = find_impossible_verdicts(design, statuses, difference_counts, example_counts)
    claims = zip(design.hypotheses, impossible, strict=True)
    if all(
        "supported" in verdicts and ("refuted" in verdicts or not _count_refuting_tests(claim))
        for claim, verdicts in claims
    ):
        problem = f'no hypothesis can be decided, whatever the results. The first one is "{design.hypotheses[0].name}".'
        raise InputError(problem, impossible[0]["supported"], code="no_decidable_hypothesis").at(
            "hypotheses", design.hypotheses[0].name
        )


def _exact_test_warnings(
    best_p_values: tuple[CorrectedPValues, CorrectedPValues], n: int, analysis: AnalysisOptions
) -> Iterator[tuple[Verdict, Note]]:
    """Yield each verdict that needs more than `n` differences, with a warning.

    `best_p_values` holds the smallest possible p-values of the prediction and its negation with n, n + 1, ...
    differences.
    """
    support, negation = best_p_values
    smallest_p: dict[Verdict, FloatArray] = {"supported": support.deciding_p, "refuted": negation.deciding_p}
    for verdict, smallest in smallest_p.items():
        # The first position that passes is the number of further differences that are needed. It is 0 if there are
        # enough already, and also if no size passes, since more differences would then not help.
        n_missing = int(np.argmax(smallest < analysis.alpha))
        if n_missing:
            warning = Note(
                "too_few_differences",
                f"This hypothesis cannot be {verdict}: with {n} differences, the {analysis.test} test's corrected "
                f"p-value is at least {smallest[0]:.3g}, and alpha is {analysis.alpha:g}. "
                f"It needs {n + n_missing} or more differences.",
            )
            yield verdict, warning


def _best_possible_evidence(claim: ResolvedHypothesis, n: FloatArray) -> PredictionEvidence:
    """Return the smallest p-values that an exact test can give with `n` differences, for and against a prediction."""

    def evidence(n_tests: int) -> StatisticalEvidence:
        p = np.minimum(1.0, n_tests * 2.0**-n)
        return NO_EVIDENCE._replace(p=p, deciding_p=p) if n_tests else NO_EVIDENCE

    is_two_sided = any(comparison.relation == "!=" for comparison in claim.comparisons)
    return PredictionEvidence(evidence(2 if is_two_sided else 1), evidence(_count_refuting_tests(claim)))


def _count_refuting_tests(claim: ResolvedHypothesis) -> int:
    """Return the number of tests that could each refute the prediction.

    `<` and `>` have one. `~` has two, as the difference may lie beyond either end of the margin. `!=` has one if it has
    a margin, and otherwise none.
    """
    count = 0
    for comparison in claim.comparisons:
        if comparison.relation != "!=":
            count += len(comparison.one_sided_tests)
        elif comparison.margin > 0:
            count += 1
    return count
