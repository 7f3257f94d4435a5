"""Test whether the values in a report and those of a reviewer's rerun differ by more than seed noise explains.

The null hypothesis is that the author's run and the reviewer's run of a seed are interchangeable. At best they are
equal, and at worst they are as different as the runs of two seeds. Five tests look for departures from this:

- "shift": the mean difference is large compared with the variation between seeds.
- "steady_shift": the mean difference is large compared with the variation of the differences themselves. This finds a
  small change to every seed if the training is nearly repeatable.
- "seed_spread": one side's values vary less between seeds than the other's.
- "example_spread": one side's scores vary less between test examples than the other's.
- "exact_repeat": most seeds repeat to the last digit, and the others do not. This is a rule without a p-value.

The first four share an error rate of 5% by Bonferroni's method. docs/reference/reproduce.md explains them, and
benchmarks/reproduction.py measures their error rates.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from hypotest.stats.differences import FloatArray

AgreementTest = Literal["shift", "steady_shift", "seed_spread", "example_spread", "exact_repeat"]

_EQUALITY_TOLERANCE = 1e-12
"""The relative difference that adding the same numbers in another order can cause."""
FLOAT32_TOLERANCE = 1e-6
"""The relative difference that is put down to rounding in float32."""
_MAX_RELATIVE_RESOLUTION = 0.002
"""The largest step between a measure's values that is assumed, as a fraction of the reviewer's largest value."""
_NEGLIGIBLE_SHARE_OF_NOISE = 0.01
"""Two runs of a seed count as equal if they differ by at most this fraction of the standard deviation over seeds."""
_MAX_DENOMINATOR = 100_000
"""Values count as fractions, like accuracies, if they have a common denominator of at most this size."""
_MIN_SEEDS_FOR_SPREAD = 4
# The spreads of the report and of the rerun are tested only if one exceeds the other by these factors.
_MIN_SEED_SPREAD_RATIO = 1.25
_MIN_EXAMPLE_SPREAD_RATIO = 1.1


@dataclass(frozen=True)
class RepeatedBlocks:
    """How the blocks of test examples deviate from a quantity's mean, in the report and in the rerun.

    A block's residual is its contribution to the mean, minus what an average block of its size would contribute. The
    sum of the squared residuals is therefore the variance that comes from the choice of examples.

    Attributes:
        reported: The report's residuals, with a row for each of its seeds and a column for each block.
        rerun: The reviewer's residuals, with a row for each seed that was rerun.
        mean_shift: The reported mean minus the reviewer's, both computed from the blocks of the seeds that were rerun.
        has_equal_trials: Whether every trial behind these blocks has the same value on both sides.
    """

    reported: FloatArray
    rerun: FloatArray
    mean_shift: float
    has_equal_trials: bool


@dataclass(frozen=True)
class RepeatedValues:
    """A quantity's values in one group of runs that are paired by seed.

    Attributes:
        reported: The report's value for each of its seeds. The seeds that were rerun come first.
        rerun: The reviewer's value for each seed that was rerun, in the same order.
        resolution: The smallest step by which the values can differ, such as one example's share of an accuracy.
        blocks: The variation between test examples, if the report has it.
    """

    reported: FloatArray
    rerun: FloatArray
    resolution: float = 0.0
    blocks: RepeatedBlocks | None = None

    @property
    def reported_for_rerun_seeds(self) -> FloatArray:
        """The report's values for the seeds that were rerun."""
        return self.reported[: len(self.rerun)]

    @property
    def differences(self) -> FloatArray:
        """The reported value minus the reviewer's, for each seed that was rerun. It is 0 if they are equal."""
        return np.where(
            are_equal(self.reported_for_rerun_seeds, self.rerun), 0.0, self.reported_for_rerun_seeds - self.rerun
        )


@dataclass(frozen=True)
class RepeatedQuantity:
    """A cell or a comparison that was measured by both the author and the reviewer.

    Attributes:
        groups: Its values. The quantity is the sum of the groups' means. Only an unpaired comparison has several.
        decides_verdict: Whether it is a comparison of a hypothesis. These get most of the error rate.
        has_raw_values: Whether the values are the trials themselves. After weighting them or taking logarithms, rounded
            values look continuous, so the "exact_repeat" rule cannot be applied.
    """

    groups: tuple[RepeatedValues, ...]
    decides_verdict: bool
    has_raw_values: bool = True


class Disagreement(NamedTuple):
    """A test that a quantity failed. `position` is the quantity's index."""

    position: int
    test: AgreementTest


def are_equal(first: FloatArray, second: FloatArray) -> NDArray[np.bool_]:
    """Return for each pair of values whether they agree to twelve digits, or are both NaN."""
    return np.isclose(first, second, rtol=_EQUALITY_TOLERANCE, atol=0, equal_nan=True)


def estimate_resolution(reported: FloatArray, rerun: FloatArray) -> float:
    """Return the smallest gap between any two values of a measure, apart from rounding errors.

    The gap is limited to a small fraction of the reviewer's largest value. Otherwise an invented value that is far
    from the only true one would make its own distance count as a single step.
    """
    magnitude = float(np.abs(rerun).max(initial=0))
    gaps = np.diff(np.unique(np.concatenate([reported, rerun])))
    rounding = FLOAT32_TOLERANCE * magnitude
    return float(gaps[gaps > rounding].min(initial=_MAX_RELATIVE_RESOLUTION * magnitude))


def find_disagreements(quantities: Sequence[RepeatedQuantity]) -> list[Disagreement]:
    """Return the first test that each quantity fails. If the list is empty, the rerun is consistent with the report."""
    # The quantities that decide a verdict share one significance level, and all other quantities share another.
    n_sharing_level = Counter(quantity.decides_verdict for quantity in quantities)
    disagreements = []
    for position, quantity in enumerate(quantities):
        for test, compute_p, level_for_hypotheses, level_for_others in _TESTS:
            level = level_for_hypotheses if quantity.decides_verdict else level_for_others
            threshold = level / n_sharing_level[quantity.decides_verdict]
            test_applies = threshold > 0
            # Unlike `p < threshold`, this also fails values that are so large that p is NaN.
            if test_applies and not compute_p(quantity) >= threshold:
                disagreements.append(Disagreement(position, test))
                break
        else:
            if quantity.has_raw_values and any(map(_differs_although_deterministic, quantity.groups)):
                disagreements.append(Disagreement(position, "exact_repeat"))
    return disagreements


def shift_p_value(quantity: RepeatedQuantity) -> float:
    """Test the mean difference against the noise that the runs would have if they were not repeatable at all.

    Seeds whose values are nearly equal add no noise, so many of them do not dilute a few large differences. If the
    values do not vary between seeds, as for a single network, the noise is estimated from the blocks of examples.
    """
    shift = 0.0
    variances = []
    for group in quantity.groups:
        differences = group.differences
        group_shift = float(differences.mean())
        seed_variance = _pool_variances(group.reported, group.rerun)
        n_differing = int(np.sum(np.abs(differences) > _NEGLIGIBLE_SHARE_OF_NOISE * np.sqrt(seed_variance.value)))
        # The mean divides by the number of seeds, and only the seeds that differ add to the variance of the sum.
        weight = max(1, n_differing) / len(differences) ** 2
        if seed_variance.value > 0 or group.blocks is None:
            variance = weight * (2 * seed_variance.value + group.resolution**2)
            variances.append(_Variance(variance, seed_variance.df if seed_variance.value > 0 else np.inf))
        else:
            blocks = group.blocks
            group_shift = max(group_shift, blocks.mean_shift, key=abs)
            reported, rerun = _mean_residuals(blocks)
            # A difference of a tenth of the standard error (a hundredth of the variance) is too small to matter.
            negligible_variance = max(0.01 * float(np.sum(rerun**2)), (FLOAT32_TOLERANCE * float(group.rerun[0])) ** 2)
            variances.append(_Variance(float(np.sum((reported - rerun) ** 2)) + negligible_variance, len(rerun) - 1))
        shift += group_shift
    return _t_test(shift, variances)


def steady_shift_p_value(quantity: RepeatedQuantity) -> float:
    """Apply a paired t test to the differences, unless their mean is less than half of the study's standard error."""
    if any(len(group.rerun) < 2 for group in quantity.groups):
        return 1.0
    shift = sum(float(group.differences.mean()) for group in quantity.groups)
    study_variance = sum(float(group.rerun.var(ddof=1)) / len(group.reported) for group in quantity.groups)
    if abs(shift) <= np.sqrt(study_variance) / 2:
        return 1.0
    return _t_test(shift, [_variance_of_mean(group.differences, group.resolution) for group in quantity.groups])


def seed_spread_p_value(quantity: RepeatedQuantity) -> float:
    """Apply a paired t test to the values' distances from their median, as in the test of Brown and Forsythe (1974)."""
    p_values = [1.0]
    for group in quantity.groups:
        if len(group.rerun) < _MIN_SEEDS_FOR_SPREAD:
            continue
        reported, rerun = (
            np.abs(values - np.median(values)) for values in (group.reported_for_rerun_seeds, group.rerun)
        )
        if _differ_by_factor(reported.mean(), rerun.mean(), _MIN_SEED_SPREAD_RATIO):
            differences = reported - rerun
            p_values.append(_t_test(float(differences.mean()), [_variance_of_mean(differences, group.resolution)]))
    return min(1.0, min(p_values) * len(quantity.groups))


def example_spread_p_value(quantity: RepeatedQuantity) -> float:
    """Test whether the standard error from the choice of examples is the same, unless it differs by less than 10%.

    If all trials are equal, the runs were repeated exactly, and no noise can explain such a difference.
    """
    p_values = [1.0]
    for group in quantity.groups:
        blocks = group.blocks
        if blocks is None:
            continue
        reported, rerun = _mean_residuals(blocks)
        standard_errors = np.linalg.norm(reported), np.linalg.norm(rerun)
        if max(standard_errors) <= group.resolution or not _differ_by_factor(
            *standard_errors, _MIN_EXAMPLE_SPREAD_RATIO
        ):
            continue
        if blocks.has_equal_trials:
            return 0.0
        differences = np.abs(reported) - np.abs(rerun)
        variance_between_seeds = _pool_variances(
            np.abs(blocks.reported).mean(axis=1), np.abs(blocks.rerun).mean(axis=1)
        )
        seed_variance = _Variance(2 * variance_between_seeds.value / len(blocks.rerun), variance_between_seeds.df)
        p_values.append(_t_test(float(differences.mean()), [_variance_of_mean(differences, 0.0), seed_variance]))
    return min(1.0, min(p_values) * len(quantity.groups))


_TESTS: tuple[tuple[AgreementTest, Callable[[RepeatedQuantity], float], float, float], ...] = (
    ("shift", shift_p_value, 0.025, 0.005),
    ("steady_shift", steady_shift_p_value, 0.005, 0.003),
    ("seed_spread", seed_spread_p_value, 0.005, 0.0),
    ("example_spread", example_spread_p_value, 0.005, 0.0),
)
"""Each test's name, its function and two significance levels.

The first level is divided among the comparisons of hypotheses, and the second among all other quantities. A level of 0
means that the test is not applied.
"""


def _differs_although_deterministic(group: RepeatedValues) -> bool:
    """Return whether some seed differs, although at least half of the seeds show that the runs are deterministic.

    Equal accuracies do not show that, because two slightly different networks often get the same examples right.
    Equal values of a continuous measure, such as a loss, do.
    """
    differences = np.abs(group.differences)
    equal_values = group.rerun[differences == 0]
    has_difference = differences.max() > FLOAT32_TOLERANCE * np.abs(group.rerun).max()
    return bool(has_difference and 2 * len(equal_values) >= len(differences) and not _are_fractions(equal_values))


def _are_fractions(values: FloatArray) -> bool:
    """Return whether the values share a small denominator, as accuracies and rounded numbers do."""
    is_float32 = bool(np.all(values.astype(np.float32) == values))
    tolerance = (FLOAT32_TOLERANCE if is_float32 else _EQUALITY_TOLERANCE) * max(1.0, float(np.abs(values).max()))
    denominators = np.arange(1.0, _MAX_DENOMINATOR + 1)
    for value in values:
        numerators = value * denominators
        denominators = denominators[np.abs(numerators - np.round(numerators)) <= tolerance * denominators]
    return len(denominators) > 0


class _Variance(NamedTuple):
    """An estimate of a variance, with its degrees of freedom."""

    value: float
    df: float


def _pool_variances(first: FloatArray, second: FloatArray) -> _Variance:
    """Return the variance within two samples. It is exactly 0 if both are constant."""
    df = len(first) + len(second) - 2
    squares = sum(float(np.sum((sample - sample.mean()) ** 2)) for sample in (first, second) if np.ptp(sample))
    return _Variance(squares / max(df, 1), df)


def _variance_of_mean(values: FloatArray, resolution: float) -> _Variance:
    return _Variance((float(values.var(ddof=1)) + resolution**2) / len(values), len(values) - 1)


def _t_test(estimate: float, variances: Sequence[_Variance]) -> float:
    """Return the two-sided p-value of an estimate whose variance is a sum, with Satterthwaite's degrees of freedom."""
    total = sum(variance.value for variance in variances)
    if total == 0:
        return float(estimate == 0)
    if not np.isfinite(total):
        return 0.0
    inverse_df = sum((variance.value / total) ** 2 / variance.df for variance in variances if variance.value)
    df = 1 / inverse_df if inverse_df else np.inf
    return float(2 * special.stdtr(df, -abs(estimate) / np.sqrt(total)))


def _mean_residuals(blocks: RepeatedBlocks) -> tuple[FloatArray, FloatArray]:
    """Return the report's and the reviewer's residual of each block, averaged over the seeds that were rerun."""
    return blocks.reported[: len(blocks.rerun)].mean(axis=0), blocks.rerun.mean(axis=0)


def _differ_by_factor(first: float | np.floating, second: float | np.floating, factor: float) -> bool:
    return bool(first > factor * second or second > factor * first)
