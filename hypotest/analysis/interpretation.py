"""Answer the questions that a report asks about a finished result, such as whether one comparison holds.

The answers follow from the fields of verdict.json, so they are not stored, and reports of every format have them. None
of them changes a verdict.
"""

import math
from typing import Literal, NamedTuple

from hypotest.analysis.results import ComparisonResult, HypothesisResult, Verdicts
from hypotest.plan.design import Design, ShownSeries
from hypotest.spec.analysis import AnalysisOptions
from hypotest.stats.differences import Interval

EstimatePosition = Literal["within", "not within", "beyond", "not beyond", "opposite"]
"""Where an estimate lies relative to the margin. "opposite" means that its sign is against the prediction."""
Population = Literal["seeds", "examples", "both", "classes", "folds"]
"""What a result generalizes to. "both" stands for new seeds and new examples."""


class ThresholdChecks(NamedTuple):
    """Whether the evidence for a prediction, or for its negation if it was refuted, meets the plan's thresholds."""

    p_is_below_alpha: bool
    posterior_reaches_threshold: bool


def check_thresholds(hypothesis: HypothesisResult, analysis: AnalysisOptions) -> ThresholdChecks:
    """Compare the deciding p-value and posterior probability with their thresholds."""
    posterior = get_deciding_posterior(hypothesis)
    return ThresholdChecks(
        p_is_below_alpha=hypothesis.deciding_p < analysis.alpha,
        posterior_reaches_threshold=posterior is not None and posterior >= analysis.posterior,
    )


def get_deciding_posterior(hypothesis: HypothesisResult) -> float | None:
    """Return the posterior probability of the prediction, or of its negation if it was refuted."""
    return hypothesis.posterior_negation if hypothesis.verdict == "refuted" else hypothesis.posterior_probability


def find_failing_prior_posterior(hypothesis: HypothesisResult, analysis: AnalysisOptions) -> float | None:
    """Return the verdict's lowest posterior probability over the prior's widths, if that misses the threshold.

    The result is None if the verdict holds under every width, or is neither supported nor refuted.
    """
    curve = hypothesis.comparisons[hypothesis.deciding].prior_curve
    if not curve or hypothesis.verdict not in ("supported", "refuted"):
        return None
    posteriors = curve.posterior_probability
    lowest = min(posteriors) if hypothesis.verdict == "supported" else 1 - max(posteriors)
    return lowest if lowest < analysis.posterior else None


def has_equal_differences(comparison: ComparisonResult) -> bool:
    """Return whether all differences of the comparison are equal, in which case there is no t statistic."""
    # `links` are the comparison's one-sided tests.
    return all(test.t is None for test in comparison.links)


def get_mean_and_bounds(comparison: ComparisonResult) -> tuple[float, Interval]:
    """Return a measured comparison's mean and the bounds that decide it, with floating-point noise replaced by 0.

    Reports of format 1 have no such bounds, so their 95% confidence interval is used.
    """
    assert comparison.estimate is not None and comparison.ci and comparison.against_zero
    low, high = comparison.bounds or comparison.ci
    ends = -math.inf if low is None else low, math.inf if high is None else high
    all_differences_are_zero = has_equal_differences(comparison) and comparison.against_zero.p == 1
    if all_differences_are_zero:
        low, high = (0.0 if end == comparison.estimate else end for end in ends)
        return 0.0, (low, high)
    return comparison.estimate, ends


def holds_by_bounds(comparison: ComparisonResult) -> bool | None:
    """Return True if the bounds show that the comparison holds, False if they show that it fails, and else None."""
    holds, fails = [], []
    for test in comparison.links:
        _mean, (low, high) = get_mean_and_bounds(comparison)
        # A test with side 1 predicts a difference above its boundary, and one with side -1 a difference below it.
        worst_case, best_case = (low, high) if test.side == 1 else (high, low)
        holds.append(test.side * (worst_case - test.boundary) > 0)
        fails.append(test.side * (best_case - test.boundary) < 0)
    if comparison.relation == "!=":  # Either of the two one-sided tests is enough.
        is_shown, is_refuted = any(holds), all(fails)
    else:
        is_shown, is_refuted = all(holds), any(fails)
    if is_shown:
        return True
    return False if is_refuted else None


def rests_on_upper_bound(hypothesis: HypothesisResult) -> bool:
    """Return whether the verdict depends on the upper bound of the deciding comparison, rather than on the lower."""
    deciding = hypothesis.comparisons[hypothesis.deciding]
    mean, _bounds = get_mean_and_bounds(deciding)
    is_positive = mean > 0
    upper_supports = {"<": True, ">": False, "~": is_positive, "!=": not is_positive}[deciding.relation]
    # A refutation rests on the opposite bound.
    return not upper_supports if hypothesis.verdict == "refuted" else upper_supports


def locate_estimate(comparison: ComparisonResult) -> EstimatePosition:
    """Return where a measured comparison's mean lies relative to its margin, without regard to its uncertainty."""
    estimate = comparison.estimate
    assert estimate is not None
    if comparison.relation == "~":
        return "within" if abs(estimate) < comparison.margin else "not within"
    predicted_difference = {"<": -estimate, ">": estimate, "!=": abs(estimate)}[comparison.relation]
    if predicted_difference < 0 and not has_equal_differences(comparison):
        return "opposite"
    return "beyond" if predicted_difference > comparison.margin else "not beyond"


def get_predicted_ranges(comparison: ComparisonResult, low: float, high: float) -> list[Interval]:
    """Return the ranges of the difference, between `low` and `high`, in which the comparison holds."""
    margin = comparison.margin
    below, above = (low, -margin), (margin, high)
    return {"<": [below], ">": [above], "~": [(-margin, margin)], "!=": [below, above]}[comparison.relation]


def get_population(comparison: ComparisonResult, analysis: AnalysisOptions) -> Population:
    """Return what a measured comparison generalizes to, which is the variation that its bounds include."""
    if analysis.unit != "seed":
        return "examples" if analysis.unit == "example" else "classes"
    if comparison.uncertainty:  # It is set only if the examples contribute, and its `seeds` is None for a single seed.
        return "examples" if comparison.uncertainty.seeds is None else "both"
    return "folds" if analysis.folds else "seeds"


def depends_on_failed_control(series: ShownSeries, verdicts: Verdicts, design: Design) -> bool:
    """Return whether a control failed for one of the models that a shown term depends on."""
    models = {model for cell in series.cells for model in design.catalog.dependency_models(cell)}
    for result, control in zip(verdicts.controls, design.controls.values(), strict=True):
        for check, comparison in zip(result.checks, control, strict=True):
            if not check.passed and not models.isdisjoint(comparison.checked_models):
                return True
    return False
