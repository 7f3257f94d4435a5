"""Check the robustness of verdicts with two further Bayesian models.

A Student-t model checks sensitivity to outliers, and a random-effects model checks whether an effect generalises across
models or tasks. The report shows both and flags any disagreement, but neither changes a verdict.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from hypotest.analysis.comparison_data import ComparisonData
from hypotest.analysis.comparison_result import to_evidence_result
from hypotest.analysis.results import HierarchicalFit, PosteriorSummary, RobustFit, TaskResult
from hypotest.plan.comparisons import Comparison
from hypotest.spec.analysis import AnalysisOptions
from hypotest.stats import mcmc
from hypotest.stats.differences import Differences, FloatArray
from hypotest.stats.rule import DecisionRule
from hypotest.stats.student_t import compute_location_quantiles

_PROBABILITY_TOLERANCE = 0.01
"""A model's probability must miss the threshold by more than this to count as a disagreement."""
_MIN_DISAGREEMENT_RATIO = 3
"""The factor by which two models' probabilities against a prediction must differ to count as a disagreement.

Their different priors alone can cause a factor of two.
"""
_MAD_TO_STD = 1.4826
"""The ratio of a normal distribution's standard deviation to its median absolute deviation."""


def fit_robust_model(comparison: Comparison, data: ComparisonData) -> RobustFit | None:
    """Fit a Student-t model to the differences, which limits the influence of outliers.

    The result is compared with the normal model of the same differences. Both ignore the variance from sampling
    examples. The result is None if the differences are not independent, and under the sign test, which
    outliers cannot sway.
    """
    if not has_independent_differences(data) or data.analysis.test == "sign":
        return None
    (differences,) = data.differences_by_run_group
    analysis = data.analysis
    reason = _reason_to_skip_robust_fit(differences, analysis)
    if reason:
        return RobustFit(skipped=reason)
    normal_rule = DecisionRule(analysis).assuming_normality()
    normal_result = normal_rule.test(data.sample.without_example_variance, comparison.relation, comparison.margin)
    centre = float(np.median(differences.values))
    # The priors are relative to this scale. It uses the MAD, because an outlier would inflate the standard deviation
    # and then look typical.
    scale = _MAD_TO_STD * float(np.median(np.abs(differences.values - centre)))
    draws = centre + scale * compute_location_quantiles((differences.values - centre) / scale)
    location = _summarize_posterior(draws, comparison)
    wrong_side_probabilities = [
        float((test.predicted_sign * (draws - test.boundary) < 0).mean()) for test in comparison.one_sided_tests
    ]
    # Each pair has a statement's probability under the Student-t model and under the normal model. The first statement
    # is the prediction, whose evidence is `support`. The second is its negation, and `refutations` has the evidence for
    # each way in which the prediction can be false.
    probability_pairs = [(location.probability, to_evidence_result(normal_result.support).posterior)]
    if normal_result.refutations:
        # "!=" is refuted only if both of its one-sided tests are, and the other relations if any one is.
        robust_negation = (
            min(wrong_side_probabilities) if comparison.relation == "!=" else max(wrong_side_probabilities)
        )
        normal_negation = max(to_evidence_result(evidence).posterior or 0 for evidence in normal_result.refutations)
        probability_pairs.append((robust_negation, normal_negation))
    disagrees = any(_disagree(robust, normal, threshold=analysis.posterior) for robust, normal in probability_pairs)
    return RobustFit(location=location, disagrees=disagrees)


def fit_hierarchical_model(
    comparisons: Mapping[int, Comparison], samples: Sequence[Differences], supported: bool, analysis: AnalysisOptions
) -> HierarchicalFit:
    """Fit a random-effects model, in which each model's effect is drawn from one normal distribution.

    Args:
        comparisons: Comparisons that differ only in their model, by their index in the hypothesis.
        samples: The differences of each comparison, in the same order.
        supported: Whether the hypothesis was supported for the listed models.
        analysis: The plan's analysis options.

    Returns:
        The fit. It disagrees with a supported verdict if the mean effect misses the posterior threshold.
    """
    first = next(iter(comparisons.values()))
    label = first.text
    indices = tuple(comparisons)
    means = np.array([sample.mean for sample in samples])
    errors = np.array([0.0 if sample.all_equal else sample.std / math.sqrt(sample.n) for sample in samples])
    if not errors.all():
        return HierarchicalFit(label=label, comparisons=indices, skipped="for some model all differences are equal")
    sizes = np.array([sample.n for sample in samples], dtype=np.float64)
    # A comparison's `scope` holds the model and the measure for which the prediction is repeated.
    names = [str(comparison.scope.model) for comparison in comparisons.values()]
    fit = _fit_random_effects(HierarchicalFit(label=label, comparisons=indices), first, names, means, errors, sizes)
    if not (supported and fit.mean and fit.diagnostics and not fit.diagnostics.problems):
        return fit
    return dataclasses.replace(fit, disagrees=fit.mean.probability < analysis.posterior - _PROBABILITY_TOLERANCE)


def fit_model_over_tasks(index: int, comparison: Comparison, tasks: Sequence[TaskResult]) -> HierarchicalFit:
    """Fit a random-effects model, in which each task's effect is drawn from one normal distribution.

    `index` is the comparison's position in its hypothesis.
    """
    fit = HierarchicalFit(label=comparison.label, comparisons=(index,), over="tasks")
    means = np.array([task.estimate for task in tasks])
    if not np.ptp(means):
        return dataclasses.replace(fit, skipped="all tasks have the same difference")
    # The model needs a positive standard error, so a task with one run or with identical runs gets a tiny one. Any
    # noise in that task's mean is then attributed to the variation between tasks.
    negligible_error = 1e-3 * float(means.std())
    errors = np.array([max(task.standard_error or 0.0, negligible_error) for task in tasks])
    sizes = np.array([max(2, task.n_runs) for task in tasks], dtype=np.float64)
    return _fit_random_effects(fit, comparison, [task.name for task in tasks], means, errors, sizes)


def _fit_random_effects(
    fit: HierarchicalFit,
    comparison: Comparison,
    names: Sequence[str],
    means: FloatArray,
    errors: FloatArray,
    sizes: FloatArray,
) -> HierarchicalFit:
    """Fit the random-effects model, and return `fit` with the results filled in.

    A group is a model or a task. The last four arguments give each group's name, its mean difference, the standard
    error of that mean, and its number of runs.
    """
    if not mcmc.is_installed():
        return dataclasses.replace(fit, skipped="PyMC is not installed")
    centre = float(means.mean())
    scale = math.hypot(*(means - centre), *errors) / math.sqrt(len(means) - 1)
    standardized_means = (means - centre) / scale
    try:
        draws, diagnostics = mcmc.sample_hierarchy(standardized_means, errors / scale, sizes)
    except Exception as error:  # A broken compiler must not prevent the verdicts, which do not depend on this fit.
        return dataclasses.replace(fit, skipped=f"the sampler could not be run ({type(error).__name__})")
    # These are draws of the true effects' mean and standard deviation, and of each group's true standard error.
    mean, spread, true_errors = draws["mean"][:, None], draws["spread"][:, None], draws["error"]
    noise = np.random.RandomState(0).standard_normal((len(mean), len(means) + 1))
    new_group_noise, group_noise = noise[:, :1], noise[:, 1:]
    # Given the other parameters, a group's effect is normal around a weighted average of its own and the overall mean.
    data_weight = spread**2 / (spread**2 + true_errors**2)
    effects = (
        data_weight * standardized_means + (1 - data_weight) * mean + np.sqrt(data_weight) * true_errors * group_noise
    )

    def summary(values: FloatArray) -> PosteriorSummary:
        return _summarize_posterior(centre + scale * values.ravel(), comparison)

    # If the groups are tasks, the fields `models` and `new_model` hold the effects on each task and on a new task.
    return dataclasses.replace(
        fit,
        models={name: summary(effects[:, position]) for position, name in enumerate(names)},
        mean=summary(mean),
        spread=scale * float(np.median(spread)),
        new_model=summary(mean + spread * new_group_noise),
        diagnostics=diagnostics,
    )


def has_independent_differences(data: ComparisonData) -> bool:
    """Return whether there are several paired differences, and they are independent of each other.

    The differences of cross-validation folds are not independent, unless they are averaged into one for each task.
    """
    is_paired = len(data.differences_by_run_group) == 1  # Paired runs form a single run group.
    has_several_differences = not data.has_one_difference_per_run_group
    return is_paired and has_several_differences and (data.has_one_difference_per_task or not data.analysis.folds)


def _reason_to_skip_robust_fit(differences: Differences, analysis: AnalysisOptions) -> str | None:
    values = np.sort(differences.values)
    if differences.all_equal:
        return "all differences are equal"
    if differences.n < 3:
        return "two differences cannot show an outlier"
    half = differences.n // 2
    # The values are sorted, so if two that are half the sample apart are equal, so are all between them.
    if (values[half:] - values[: differences.n - half] <= differences.tolerance).any():
        return "most differences are equal, and a Student-t fit would collapse onto them"
    if analysis.unit == "example" and len(np.unique(values)) < differences.n / 10:
        return "the differences take only a few values, and a Student-t fit would collapse onto one"
    return None


def _summarize_posterior(draws: FloatArray, comparison: Comparison) -> PosteriorSummary:
    """Summarise posterior draws of a mean difference.

    As in the decision rule, the probability is that of the weakest one-sided test, or of the strongest for `!=`.
    """
    probabilities = [
        float((test.predicted_sign * (draws - test.boundary) > 0).mean()) for test in comparison.one_sided_tests
    ]
    low, median, high = np.quantile(draws, [0.025, 0.5, 0.975]).tolist()
    probability = max(probabilities) if comparison.relation == "!=" else min(probabilities)
    return PosteriorSummary(median=median, interval=(low, high), probability=probability)


def _disagree(robust: float, normal: float | None, threshold: float) -> bool:
    """Return whether two probabilities are on opposite sides of the threshold by more than their priors explain.

    `robust` comes from the Student-t model, and `normal` from the normal model.
    """
    if (
        normal is None
        or (robust >= threshold) == (normal >= threshold)
        or abs(robust - threshold) <= _PROBABILITY_TOLERANCE
    ):
        return False
    return 1 - min(robust, normal) > _MIN_DISAGREEMENT_RATIO * (1 - max(robust, normal))
