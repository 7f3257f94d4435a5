"""Second opinions from sampled models. They are reported, flag disagreement, and never decide."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from hypotest.analysis.description import as_result
from hypotest.analysis.paired import Paired
from hypotest.analysis.results import HierarchicalFit, Posterior, RobustFit
from hypotest.plan.design import Comparison
from hypotest.spec.analysis import Analysis
from hypotest.stats import sampling
from hypotest.stats.differences import Differences, Floats
from hypotest.stats.evidence import weigh_comparison

_NOISE = 0.01
"""A sampled probability must miss the threshold by this much to disagree, so that sampler noise alone does not."""
_PRIORS_GAP = 3
"""The priors alone can double the probability against a prediction. To disagree, it must differ by more than this."""
_MAD_TO_SPREAD = 1.4826
"""The standard deviation of normal values over their median absolute deviation."""


def robust_fit(comparison: Comparison, paired: Paired) -> RobustFit | None:
    """A Student-t model of the differences, on which a few outlying ones have little pull.

    It is held against the normal model of the same differences, which leaves the examples out as it does.
    """
    if not has_independent_differences(paired):
        return None
    (differences,), analysis = paired.runs, paired.analysis
    if reason := _why_not_robust(differences, analysis):
        return RobustFit(skipped=reason)
    plain = dataclasses.replace(analysis, skew=0, test="t")
    tested = weigh_comparison(paired.sample.leading, comparison.relation, comparison.margin, plain)
    centre = float(np.median(differences.values))
    # The priors are set in this unit. An outlier would inflate the standard deviation, and so be taken for typical.
    unit = _MAD_TO_SPREAD * float(np.median(np.abs(differences.values - centre)))
    try:
        draws, diagnostics = sampling.sample_student_t((differences.values - centre) / unit)
    except Exception as error:  # a broken compiler must not cost the verdicts, which do not rest on this
        return RobustFit(skipped=_failure(error))
    draws = centre + unit * draws
    location = _posterior(draws, comparison)
    reverse = [float((link.side * (draws - link.boundary) < 0).mean()) for link in comparison.links]
    pairs = [(location.probability, as_result(tested.support).posterior)]
    if tested.refutations:
        sampled = min(reverse) if comparison.relation == "!=" else max(reverse)
        pairs.append((sampled, max(as_result(evidence).posterior or 0 for evidence in tested.refutations)))
    disagrees = not diagnostics.problems and any(_disagree(*pair, analysis.posterior) for pair in pairs)
    return RobustFit(location=location, diagnostics=diagnostics, disagrees=disagrees)


def hierarchical_fit(
    comparisons: Mapping[int, Comparison], samples: Sequence[Differences], supported: bool, analysis: Analysis
) -> HierarchicalFit:
    """Each model's effect is drawn from one normal distribution, from which a new model's would be drawn too.

    `comparisons`, by their index in the hypothesis, differ only in their model. It disagrees if the hypothesis was
    `supported` for the listed models, but the prediction is not credible for the average one.
    """
    first = next(iter(comparisons.values()))
    label, indices = first.text, tuple(comparisons)
    means = np.array([sample.mean for sample in samples])
    errors = np.array([0.0 if sample.all_equal else sample.spread / math.sqrt(sample.n) for sample in samples])
    if not errors.all():
        return HierarchicalFit(label=label, comparisons=indices, skipped="for some model all differences are equal")
    centre = float(means.mean())
    unit = math.hypot(*(means - centre), *errors) / math.sqrt(len(means) - 1)
    sizes = np.array([sample.n for sample in samples], dtype=np.float64)
    standard = (means - centre) / unit
    try:
        draws, diagnostics = sampling.sample_hierarchy(standard, errors / unit, sizes)
    except Exception as error:  # as in robust_fit
        return HierarchicalFit(label=label, comparisons=indices, skipped=_failure(error))
    mean, spread, errors = draws["mean"][:, None], draws["spread"][:, None], draws["error"]
    noise = np.random.RandomState(0).standard_normal((len(mean), len(means) + 1))
    trust = spread**2 / (spread**2 + errors**2)
    effects = trust * standard + (1 - trust) * mean + np.sqrt(trust) * errors * noise[:, 1:]

    def summary(values: Floats) -> Posterior:
        return _posterior(centre + unit * values.ravel(), first)

    average = summary(mean)
    return HierarchicalFit(
        label=label,
        comparisons=indices,
        models={str(c.topic.model): summary(effects[:, i]) for i, c in enumerate(comparisons.values())},
        mean=average,
        spread=unit * float(np.median(spread)),
        new_model=summary(mean + spread * noise[:, :1]),
        diagnostics=diagnostics,
        disagrees=supported and not diagnostics.problems and average.probability < analysis.posterior - _NOISE,
    )


def has_independent_differences(paired: Paired) -> bool:
    return len(paired.runs) == 1 and not paired.is_one_network and not paired.analysis.folds


def _why_not_robust(differences: Differences, analysis: Analysis) -> str | None:
    values = np.sort(differences.values)
    if differences.all_equal:
        return "all differences are equal"
    if differences.n < 3:
        return "two differences cannot show an outlier"
    half = differences.n // 2
    if (values[half:] - values[: differences.n - half] <= differences.tolerance).any():
        return "most differences are equal, and a Student-t fit would collapse onto them"
    if analysis.unit == "example" and len(np.unique(values)) < differences.n / 10:
        return "the differences take only a few values, and a Student-t fit would collapse onto one"
    return None


def _posterior(draws: Floats, comparison: Comparison) -> Posterior:
    """The probability follows the decision rule: that of the weakest link, or under `!=` of the strongest."""
    links = [float((link.side * (draws - link.boundary) > 0).mean()) for link in comparison.links]
    low, median, high = np.quantile(draws, [0.025, 0.5, 0.975]).tolist()
    return Posterior(
        median=median, interval=(low, high), probability=(max if comparison.relation == "!=" else min)(links)
    )


def _disagree(sampled: float, exact: float | None, threshold: float) -> bool:
    if exact is None or (sampled >= threshold) == (exact >= threshold) or abs(sampled - threshold) <= _NOISE:
        return False
    return 1 - min(sampled, exact) > _PRIORS_GAP * (1 - max(sampled, exact))


def _failure(error: Exception) -> str:
    return f"the sampler could not be run ({type(error).__name__})"
