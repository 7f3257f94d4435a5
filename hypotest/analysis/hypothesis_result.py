"""Build the reported result of one hypothesis from its judgements at each look.

The result includes notes that qualify the verdict, for example if both sides are at chance level or near 100%.

A `Judgement` is the verdict on one hypothesis at one look. Its `family` holds the hypotheses whose p-values are
corrected together, and its `position` is this hypothesis's index among them. Its `tested` holds the hypothesis together
with the data and the uncorrected test results of each comparison.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from hypotest.analysis import robustness
from hypotest.analysis.benchmark_result import build_benchmark_result
from hypotest.analysis.comparison_data import ComparisonData
from hypotest.analysis.comparison_result import build_comparison_result, build_unmeasured_result, to_evidence_result
from hypotest.analysis.inconclusive import explain_inconclusive
from hypotest.analysis.look import Judgement
from hypotest.analysis.results import ComparisonResult, ExampleLooks, HierarchicalFit, HypothesisResult, LookResult
from hypotest.plan.catalog import Catalog
from hypotest.plan.comparisons import Comparison, ResolvedHypothesis, collect_cells
from hypotest.plan.flaws import WIDE_MARGIN
from hypotest.registration.status import Status
from hypotest.spec.analysis import Verdict
from hypotest.spec.formatting import format_list, format_noun_list
from hypotest.spec.notes import Note
from hypotest.trials.manifest import Manifest

MAX_LEAVE_ONE_OUT = 100
"""The most seeds for which a leave-one-out check is run. With more, no single seed has much influence."""
_MAX_RESIDUAL_ENTRIES = 50_000_000
"""A memory limit for the leave-one-out check, which copies the (seeds, blocks) residuals once per seed."""

MIN_TASKS_FOR_FIT = 3
"""The fewest tasks to which a random-effects model is fitted. Fewer say too little about how the effect varies."""

NEAR_CHANCE = 1.25
"""An accuracy counts as chance level if it is at most this multiple of 1 / number of classes."""
NEAR_CEILING = 0.99
"""An accuracy counts as being at the ceiling if it is at least this high."""


def build_hypothesis_result(
    history: Sequence[Judgement],
    status: Status,
    next_look: int | None,
    extra_notes: Sequence[Note],
    fit_robustness_models: bool,
) -> HypothesisResult:
    """Return everything that is reported about one hypothesis.

    Args:
        history: Its judgement at each look so far. The last one gives the verdict.
        status: Whether it is confirmatory, exploratory or retrospective.
        next_look: The size of the look that it is waiting for, if any.
        extra_notes: Further notes to include, which the caller derives from outside these looks.
        fit_robustness_models: Whether to fit the Student-t and hierarchical models.
    """
    last = history[-1]
    inspector = last.look.inspector
    tested, evidence = last.tested, last.evidence
    verdict = last.verdict
    design = inspector.design
    claim = tested.claim
    hypothesis = claim.hypothesis
    reasons = tested.invalid_reasons
    if verdict == "inconclusive":
        reasons = tuple(explain_inconclusive(last))
    example_looks = _planned_example_looks(last)
    if next_look:
        unit = example_looks.unit if example_looks else "seed"
        reasons = (
            Note(
                "awaiting_next_look",
                f"It is undecided so far. The next look (interim analysis) needs {next_look:,} {unit}s, "
                "which have not all run.",
            ),
        )
    inspector_remarks = inspector.remarks_on(claim)
    # `scope_notes` say how far the verdict generalises. `confound_notes` name other ways in which the compared models
    # differ, besides the one that is tested.
    all_notes = (
        *last.notes,
        *dict.fromkeys([*design.notes_for(claim), *inspector_remarks.scope_notes, *_duplicate_seed_notes(last)]),
        *extra_notes,
        *floor_and_ceiling_notes(claim, tested.data_by_comparison, design.catalog, inspector.measurements.manifest),
        *_sign_test_notes(last),
        *wide_margin_notes(claim, tested.data_by_comparison, design.catalog),
        *inspector.cell_notes(collect_cells(claim.comparisons + claim.given)),
        *inspector_remarks.confound_notes,
    )
    support, negation = to_evidence_result(evidence.support), to_evidence_result(evidence.negation)
    corrected_support, corrected_negation = last.family.corrected_p_values(last.position)
    comparisons = tuple(_comparison_results(last, fit_robustness_models))
    return HypothesisResult(
        name=claim.name,
        verdict=verdict,
        status=status,
        null=hypothesis.null,
        alternative=hypothesis.alternative,
        predict=hypothesis.predict,
        margin=hypothesis.margin,
        p=support.p,
        p_adjusted=float(corrected_support.p),
        p_negation=negation.p,
        p_negation_adjusted=float(corrected_negation.p),
        # The `skew` fields hold the p-values with the skew allowance, which `stats` calls `deciding_p`.
        p_skew=support.p_skew,
        p_skew_adjusted=float(corrected_support.deciding_p),
        p_negation_skew=negation.p_skew,
        p_negation_skew_adjusted=float(corrected_negation.deciding_p),
        posterior_probability=support.posterior,
        posterior_negation=negation.posterior,
        family_size=last.family.family_size(last.position),
        # The index of the deciding comparison.
        deciding=int(evidence.refuting_index if verdict == "refuted" else evidence.weakest_index),
        reasons=reasons,
        warnings=tuple(all_notes),  # Notes are stored under this name in verdict.json.
        # Whether the trials cancel out in every comparison, as in `a - a`.
        by_construction=all(comparison.is_constant for comparison in claim.comparisons),
        comparisons=comparisons,
        given=tested.given,
        hierarchical=(*_fits_over_models(last), *_fits_over_tasks(last, comparisons)) if fit_robustness_models else (),
        # The accuracies without attack or corruption, for a hypothesis about robustness.
        clean=inspector_remarks.clean_accuracies,
        accepted=tuple(sorted(design.plan.accepted_flaws(hypothesis))),
        looks=tuple(map(_look_result, history)) if design.plan.analysis.looks else (),
        next_look=next_look,
        example_looks=example_looks,
    )


def _planned_example_looks(judgement: Judgement) -> ExampleLooks | None:
    design = judgement.look.inspector.design
    if not design.looks_count_examples:
        return None
    has_clusters = any(map(design.catalog.is_clustered, judgement.tested.claim.cells))
    return ExampleLooks(sizes=judgement.planned_looks, unit="cluster" if has_clusters else "example")


def _look_result(judgement: Judgement) -> LookResult:
    tested = judgement.tested
    # At this look, the p-values with the skew allowance must be below these thresholds to give a verdict.
    support_threshold, refutation_threshold = judgement.significance_levels
    indices = range(len(tested.claim.comparisons))
    support, negation = tested.evidence.support, tested.evidence.negation
    return LookResult(
        n=judgement.size,
        verdict=judgement.verdict,
        estimates=tuple(
            tested.data_by_comparison[i].estimate if i in tested.data_by_comparison else None for i in indices
        ),
        bounds=tuple(map(judgement.bounds.get, indices)),
        p=float(support.p),
        p_skew=float(support.deciding_p),
        level=support_threshold,
        p_negation=float(negation.p),
        p_negation_skew=float(negation.deciding_p),
        level_negation=refutation_threshold,
    )


def _duplicate_seed_notes(judgement: Judgement) -> Iterator[Note]:
    for index, data in judgement.tested.data_by_comparison.items():
        comparison = judgement.tested.claim.comparisons[index]
        # `diverged` lists the seeds, or the indices of the tasks, at which a run diverged or failed.
        if data.has_one_difference_per_task or data.diverged:
            continue
        # The data holds fewer differences than the comparison has seeds if copies were dropped.
        if data.has_one_difference_per_run_group and comparison.max_seeds > 1:
            yield (
                Note(
                    "all_seeds_copies",
                    f'In "{comparison.label}" the {comparison.max_seeds:,} seeds are copies of one result, '
                    "and count as one.",
                )
            )
        elif any(
            differences.n < len(runs.seeds)
            for differences, runs in zip(data.differences_by_run_group, comparison.run_groups, strict=True)
        ):
            distinct_counts = format_list(differences.n for differences in data.differences_by_run_group)
            yield (
                Note(
                    "some_seeds_copies",
                    f'In "{comparison.label}" some seeds are copies of others and count once, '
                    f"which leaves {distinct_counts} distinct seeds.",
                )
            )


def _sign_test_notes(judgement: Judgement) -> Iterator[Note]:
    """Yield a note if the sign test counted diverged runs as losses, or if it replaced the plan's test.

    The sign test replaces any other test when all differences are equal, because there is then no variance to estimate.
    """
    for index, data in judgement.tested.data_by_comparison.items():
        comparison = judgement.tested.claim.comparisons[index]
        noun = "task" if data.has_one_difference_per_task else "seed"
        if data.diverged:
            names = (
                [comparison.tasks[task_index] for task_index in data.diverged]
                if data.has_one_difference_per_task
                else data.diverged
            )
            yield Note(
                "diverged_counts_as_loss",
                f'In "{comparison.label}" a run diverged or failed for {format_noun_list(noun, names, 10)}. The sign '
                f"test counts such a {noun} as a loss, both when it tests the prediction and when it tests the "
                f"opposite.",
            )
        is_decided = judgement.verdict in ("supported", "refuted")
        is_over_runs = data.analysis.unit == "seed" and not data.has_one_difference_per_run_group
        has_zero_standard_error = not data.sample.standard_errors
        all_differences_equal = has_zero_standard_error and not comparison.is_constant
        # If the differences have a known range (`value_range`), the test that is used instead is about their mean, so
        # the note below does not apply.
        sign_test_replaced_plan_test = all_differences_equal and data.analysis.test != "sign" and not data.value_range
        if is_decided and is_over_runs and sign_test_replaced_plan_test:
            yield Note(
                "about_most_not_mean",
                f'In "{comparison.label}" every {noun} gave the same difference, so the p-value is that of a sign '
                f"test. The verdict therefore describes most {noun}s. It does not describe their mean, which a "
                f"rare {noun} with a very different result could change.",
            )


def _comparison_results(judgement: Judgement, fit_robustness_models: bool) -> Iterator[ComparisonResult]:
    tested = judgement.tested
    # The results of `_leave_one_out`, by the indices of the comparisons.
    leave_one_out_cache: dict[frozenset[int], dict[int, Verdict] | None] = {}
    for index, comparison in enumerate(tested.claim.comparisons):
        lookup = judgement.look.inspector.lookup  # Gives access to the measured trials.
        benchmark = build_benchmark_result(comparison, lookup)
        if index not in tested.data_by_comparison:
            unmeasured = build_unmeasured_result(comparison, lookup.expected_sample_size(comparison))
            yield dataclasses.replace(unmeasured, benchmark=benchmark)
            continue
        data = tested.data_by_comparison[index]
        result = build_comparison_result(comparison, data, tested.test_results[index], judgement.bounds[index])
        if not tested.invalid_reasons:
            # A seed is left out of all comparisons that share a model with this one.
            related = frozenset(
                i for i, other in enumerate(tested.claim.comparisons) if other.models & comparison.models
            )
            if related not in leave_one_out_cache:
                leave_one_out_cache[related] = _leave_one_out(judgement, related)
            # A Student-t model of the differences, which limits the influence of outliers.
            robust = robustness.fit_robust_model(comparison, data) if fit_robustness_models else None
            result = dataclasses.replace(result, leave_one_out=leave_one_out_cache[related], robust=robust)
        yield dataclasses.replace(result, benchmark=benchmark)


def _leave_one_out(judgement: Judgement, indices: frozenset[int]) -> dict[int, Verdict] | None:
    """Leave each seed, class or task out of the comparisons at `indices`, and return the verdicts that then differ.

    The other hypotheses' p-values stay fixed. The result is None if the check does not apply or would be too large.
    """
    all_data = [judgement.tested.data_by_comparison[index] for index in indices]
    first, *others = all_data
    includes_example_variance = any(data.example_variation for data in all_data)
    # If the analysis includes the variance between examples, two observations must remain. A single seed would be
    # tested over its examples, which answers a different question.
    min_observations = 3 if includes_example_variance else 2
    if first.analysis.unit == "example" or not min_observations <= len(first.observation_ids) <= MAX_LEAVE_ONE_OUT:
        return None
    if any(
        (other.observation_ids, other.has_one_difference_per_task)
        != (first.observation_ids, first.has_one_difference_per_task)
        for other in others
    ):
        return None
    residual_entries = 0
    for data in all_data:
        if data.example_variation:
            residual_entries += sum(matrix.size for matrix in data.example_variation.residuals)
    if len(first.observation_ids) * residual_entries > _MAX_RESIDUAL_ENTRIES:
        return None
    samples = {index: data.summarize_leave_one_out() for index, data in zip(indices, all_data, strict=True)}
    # Judge the hypothesis again, with these samples in place of its real data.
    verdict_without_each = judgement.decide_with(samples).verdicts
    verdicts = zip(first.observation_ids, verdict_without_each, strict=True)
    return {left_out: verdict for left_out, verdict in verdicts if verdict != judgement.verdict}


def _fits_over_models(judgement: Judgement) -> Iterator[HierarchicalFit]:
    """Yield a random-effects fit for each comparison that the hypothesis repeats over several models."""
    tested = judgement.tested
    analysis = judgement.look.inspector.design.plan.analysis
    if tested.invalid_reasons or analysis.unit != "seed":
        return
    # Comparisons with the same text and the same measure differ only in their model.
    groups: dict[object, dict[int, Comparison]] = defaultdict(dict)
    for index, comparison in enumerate(tested.claim.comparisons):
        groups[comparison.text, comparison.scope.measure][index] = comparison
    for group in groups.values():
        if len(group) > 1 and all(
            robustness.has_independent_differences(tested.data_by_comparison[index]) for index in group
        ):
            # These comparisons are paired by seed, so each has a single array of differences.
            samples = [tested.data_by_comparison[index].differences_by_run_group[0] for index in group]
            yield robustness.fit_hierarchical_model(
                group, samples, supported=judgement.verdict == "supported", analysis=analysis
            )


def _fits_over_tasks(judgement: Judgement, results: Sequence[ComparisonResult]) -> Iterator[HierarchicalFit]:
    """Yield a random-effects fit for each comparison over a benchmark. It predicts the effect on a new task."""
    if judgement.tested.invalid_reasons:
        return
    for index, (comparison, result) in enumerate(zip(judgement.tested.claim.comparisons, results, strict=True)):
        if result.benchmark and len(result.benchmark.tasks) >= MIN_TASKS_FOR_FIT:
            yield robustness.fit_model_over_tasks(index, comparison, result.benchmark.tasks)


def floor_and_ceiling_notes(
    claim: ResolvedHypothesis, data_by_index: Mapping[int, ComparisonData], catalog: Catalog, manifest: Manifest
) -> Iterator[Note]:
    """Yield a note for each comparison whose sides are both at chance or both at the ceiling.

    In either case, a real difference has little room to show.
    """
    for index, data in data_by_index.items():
        comparison = claim.comparisons[index]
        cells = tuple(data.cell_means)
        if len(cells) < 2 or not all(catalog.measure_info(cell.measure).is_accuracy_like for cell in cells):
            continue
        # Only networks have a record in the manifest, and so a known number of classes.
        chance = {cell: 1 / manifest.models[cell.model].n_classes for cell in cells if cell.model in manifest.models}
        if chance and all(data.cell_means[cell] <= NEAR_CHANCE * level for cell, level in chance.items()):
            yield (
                Note(
                    "both_at_chance",
                    f'In "{comparison.label}" both sides are at or below chance ({max(chance.values()):.3g}). '
                    "The network may be broken under both, which says little about how they differ.",
                )
            )
        elif min(data.cell_means.values()) >= NEAR_CEILING:
            yield Note(
                "both_at_ceiling",
                f'In "{comparison.label}" both sides are at the ceiling of 99% or more, '
                "so a difference has little room to show.",
            )


def wide_margin_notes(
    claim: ResolvedHypothesis, data_by_index: Mapping[int, ComparisonData], catalog: Catalog
) -> Iterator[Note]:
    """Yield a note for each comparison whose wide margin is far larger than the observed difference.

    Such a prediction is correctly refuted, but a reader could wrongly conclude that there is no difference at all.
    """
    for index, data in data_by_index.items():
        comparison = claim.comparisons[index]
        margin = comparison.margin
        are_fractions = all(catalog.measure_info(cell.measure).value_range == (0, 1) for cell in comparison.cells)
        # A margin of `WIDE_MARGIN` or more was probably meant in percentage points, such as 0.5 for 0.005.
        is_wide = WIDE_MARGIN <= margin < 1
        is_directional = comparison.relation in "<>"
        if are_fractions and is_directional and is_wide and abs(data.estimate) < margin / 5:
            yield (
                Note(
                    "wide_margin",
                    f'In "{comparison.label}" the margin of {margin:g} is {100 * margin:g} percentage points, far more '
                    "than the sides differ. The verdict is only about that margin, "
                    "and does not rule out a smaller difference.",
                )
            )
