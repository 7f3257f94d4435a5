"""Answer the questions that a report asks about a finished result, such as whether one comparison holds.

The answers follow from the fields of verdict.json, so they are not stored, and reports of every format have them. None
of them changes a verdict.
"""

import math
from typing import Literal

from hypotest.analysis.results import ComparisonResult, HypothesisResult, Verdicts
from hypotest.plan.comparisons import ShownSeries
from hypotest.plan.design import Design
from hypotest.spec.analysis import AnalysisOptions
from hypotest.stats.differences import Interval

Population = Literal["seeds", "examples", "both", "classes", "folds", "tasks"]
"""What a result generalizes to. "both" stands for new seeds and new examples."""


def get_deciding_posterior(hypothesis: HypothesisResult) -> float | None:
    """Return the posterior probability of the prediction, or of its negation if it was refuted."""
    return hypothesis.posterior_negation if hypothesis.verdict == "refuted" else hypothesis.posterior_probability


def find_posterior_below_threshold(hypothesis: HypothesisResult, analysis: AnalysisOptions) -> float | None:
    """Return the posterior probability with which the verdict would fail under a narrower or wider prior, if any.

    Returns:
        The lowest posterior probability of the verdict over all prior scales that were tried, if it is below the plan's
        threshold. None if the verdict holds at every scale, or is neither supported nor refuted.
    """
    # The curve holds the comparison's posterior probability at each prior scale.
    curve = hypothesis.deciding_comparison.prior_curve
    if not curve or hypothesis.verdict not in ("supported", "refuted"):
        return None
    posteriors = curve.posterior_probability
    lowest = min(posteriors) if hypothesis.verdict == "supported" else 1 - max(posteriors)
    threshold = analysis.posterior
    return lowest if lowest < threshold else None


def has_equal_differences(comparison: ComparisonResult) -> bool:
    """Return whether all differences of the comparison are equal, in which case there is no t statistic."""
    return all(test.t is None for test in comparison.one_sided_tests)


def get_mean_and_bounds(comparison: ComparisonResult) -> tuple[float, Interval]:
    """Return a measured comparison's mean and the bounds that decide it, with floating-point noise replaced by 0.

    Under the sign test, they are the median and its bounds.
    Reports of format 1 have no such bounds, so their 95% confidence interval is used.
    """
    test_of_zero_mean = comparison.against_zero  # The conventional two-sided test.
    assert comparison.estimate is not None and comparison.ci and test_of_zero_mean
    low, high = comparison.bounds or comparison.ci
    ends = -math.inf if low is None else low, math.inf if high is None else high
    all_differences_are_zero = has_equal_differences(comparison) and test_of_zero_mean.p == 1
    if all_differences_are_zero:
        low, high = (0.0 if end == comparison.estimate else end for end in ends)
        return 0.0, (low, high)
    return comparison.estimate, ends


def holds_by_bounds(comparison: ComparisonResult) -> bool | None:
    """Return True if the bounds show that the comparison holds, False if they show that it fails, and else None."""
    holds, fails = [], []
    for test in comparison.one_sided_tests:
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
    deciding = hypothesis.deciding_comparison
    mean, _bounds = get_mean_and_bounds(deciding)
    is_positive = mean > 0
    # Support for `a < b` needs a low upper bound, and support for `a > b` a high lower bound. An equivalence (`~`)
    # depends on the bound that is further from zero, and `!=` on the bound that is nearer to zero.
    support_uses_upper = {"<": True, ">": False, "~": is_positive, "!=": not is_positive}[deciding.relation]
    # A refutation rests on the opposite bound.
    return not support_uses_upper if hypothesis.verdict == "refuted" else support_uses_upper


def compute_max_missed_rate(n: int, alpha: float) -> float:
    """Return how frequent an unusual outcome, such as a diverged training, can be and still go unseen in `n` runs.

    If a share s of all possible runs is unusual, `n` runs include none of them with probability (1 - s)^n. The result
    is the s at which this equals `alpha`. For alpha = 0.05, it is 45% with five runs and 26% with ten. If rarer
    outcomes exist and have extreme values, no test of a mean can keep its error rate at alpha.
    """
    return 1 - math.pow(alpha, 1 / n)


def find_smallest_sample(verdicts: Verdicts) -> ComparisonResult | None:
    """Return the comparison that has the fewest seeds, runs, folds or tasks, or None if no verdict rests on several."""
    comparisons = [
        comparison
        for hypothesis in verdicts
        if hypothesis.verdict != "invalid"
        for comparison in hypothesis.comparisons
        if get_population(comparison, verdicts.analysis) in ("seeds", "both", "folds", "tasks") and comparison.n > 1
    ]
    return min(comparisons, key=lambda comparison: comparison.n, default=None)


def is_tested_over_tasks(comparison: ComparisonResult) -> bool:
    """Return whether each task of a benchmark gives one difference, as under `tasks: sampled`."""
    return comparison.benchmark is not None and comparison.benchmark.rule == "sampled"


def is_over_fixed_tasks(comparison: ComparisonResult) -> bool:
    """Return whether the comparison is about a benchmark's own tasks alone, as under `tasks: fixed`."""
    return comparison.benchmark is not None and comparison.benchmark.rule == "fixed"


def get_population(comparison: ComparisonResult, analysis: AnalysisOptions) -> Population:
    """Return what a measured comparison generalizes to, which is the variation that its bounds include."""
    if is_tested_over_tasks(comparison):
        return "tasks"
    if analysis.unit != "seed":
        return "examples" if analysis.unit == "example" else "classes"
    # `uncertainty` divides the uncertainty into a part from the seeds and a part from the choice of test examples. It
    # is None if the bounds ignore the examples. With a single seed, the part from the seeds is None.
    if comparison.uncertainty:
        return "examples" if comparison.uncertainty.seeds is None else "both"
    return "folds" if analysis.folds else "seeds"


def depends_on_failed_control(series: ShownSeries, verdicts: Verdicts, design: Design) -> bool:
    """Return whether a control failed for one of the models that a shown term depends on."""
    models = {model for cell in series.cells for model in design.catalog.dependency_models(cell)}
    for result, control in zip(verdicts.controls, design.controls.values(), strict=True):
        for check, comparison in zip(result.checks, control, strict=True):
            if not check.passed and not models.isdisjoint(comparison.models_invalidated_on_failure):
                return True
    return False
