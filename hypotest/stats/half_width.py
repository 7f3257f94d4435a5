"""Compute confidence-interval half-widths and p-values for an estimate with several variance components.

Each component contributes with its own degrees of freedom:

    half-width(level) = sqrt(sum over components of (critical value at that level * standard error)^2)

The one-sided p-value is the level at which the half-width equals the distance from the estimate to the boundary. With a
single component, this is the ordinary t test.

The arrays hold one entry for each study. A verdict has one study, and a power simulation has thousands.

A t test rejects too often when the differences are skewed against the prediction, and a small sample cannot rule that
out. The skew allowance therefore widens the critical values to those that the t statistic has when the differences are
gamma distributed in the unfavourable direction.

`tools/skew_table.py` writes those values to `skew.csv`, next to Student's critical values at the same levels. The two
are nearly proportional on the arcsinh scale, so they are stored and linearly interpolated on that scale.
"""

import functools
import math
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special
from scipy.optimize import elementwise

from hypotest.spec.analysis import MAX_SKEW
from hypotest.stats.differences import MAX_T, BoolArray, FloatArray
from hypotest.stats.frequentist import TailProbability, critical_t, t_test
from hypotest.stats.samples import SampleSummary, VarianceComponent

_MAX_ARCSINH_T = np.arcsinh(MAX_T)
_SKEWNESS_STEP = 0.25
"""The spacing of the skewness values in the table."""
_FLOOR_RISES_FROM, _FLOOR_RISES_UNTIL = 0.05, 0.01
"""The assumed skewness has a lower limit, or floor, which rises by 1 as the significance level falls from 5% to 1%."""


class SkewAllowance(NamedTuple):
    """How much skewness the critical values allow for.

    Attributes:
        setting: The plan's `skew`: "auto", or a fixed skewness. With 0 there is no allowance.
        grows_at_small_levels: Whether "auto" assumes more skewness at significance levels below 5%, such as those of
            Holm's correction. The far tail of the t statistic is more sensitive to skew that a small sample hides.
    """

    setting: Literal["auto"] | float = 0
    grows_at_small_levels: bool = False

    def __bool__(self) -> bool:
        return bool(self.setting)

    def assumed_skewness(
        self, n: FloatArray, adverse_skewness: FloatArray, levels: FloatArray, runs_per_group: FloatArray | None = None
    ) -> FloatArray:
        """Return the skewness to allow for in a sample of `n` differences. The arrays are broadcast together.

        "auto" gives 2 for up to five differences. For more, it gives 1 + 1.5 * adverse_skewness, but no more than the
        largest skewness in the table, and no less than a floor. The floor falls from 2 at five differences to 1 at ten.
        With `grows_at_small_levels`, at levels of 1% or less it instead falls from 2 at ten differences to 1 at
        fifteen.

        Args:
            n: The number of differences.
            adverse_skewness: The observed skewness, signed so that positive values make false support more likely.
            levels: The significance levels.
            runs_per_group: If several groups of runs are combined, their typical size. The floor then depends on this
                size instead of on `n`.
        """
        if self.setting != "auto":
            return np.full(np.broadcast(n, adverse_skewness, levels).shape, self.setting)
        sample_size = n if runs_per_group is None else runs_per_group
        floor = 3 - sample_size / 5  # This is 2 for a size of five, and 1 for a size of ten.
        if self.grows_at_small_levels:
            clipped_levels = np.clip(levels, _FLOOR_RISES_UNTIL, _FLOOR_RISES_FROM)
            floor = floor + np.log(_FLOOR_RISES_FROM / clipped_levels) / np.log(_FLOOR_RISES_FROM / _FLOOR_RISES_UNTIL)
        skewness: FloatArray = np.clip(1 + 1.5 * adverse_skewness, np.clip(floor, 1, 2), MAX_SKEW)
        return np.where(n > 5, skewness, 2.0) if runs_per_group is None else skewness


NO_SKEW_ALLOWANCE = SkewAllowance()


class SkewCriticalValues(NamedTuple):
    """The arcsinh of Student's and of the skewed critical values at the same levels, each (studies, levels)."""

    student: FloatArray
    skewed: FloatArray

    @classmethod
    def from_table(cls, component: VarianceComponent, side: int, allowance: SkewAllowance) -> "SkewCriticalValues":
        """Interpolate the table for a component's sample size and observed skewness in each study.

        The interpolation between sample sizes is linear in 1 / sqrt(n), which is how the skewness of a mean scales.
        `side` is 1 to test that the mean is above a boundary, or -1 to test that it is below.
        """
        sample_sizes, tables = _load_tables()
        # These have one row for each study, or a single row if all studies share the value.
        n = _as_column(component.n_units)  # The number of independent observations, such as seeds.
        adverse_skewness = _as_column(-side * component.skewness)
        runs_per_group = None if component.runs_per_group is None else _as_column(component.runs_per_group)
        # `student` is the grid of the tables' last axis: the arcsinh of Student's critical value at each level.
        if allowance.grows_at_small_levels and len(n) == 1:
            student, tables = _add_breakpoints_to_tables(n.item())
        else:
            student = tables[0, 0]  # Without skewness, the critical values are Student's.
        levels = special.stdtr(n - 1, -np.sinh(student))  # The significance level of each grid point.
        skewness = allowance.assumed_skewness(n, adverse_skewness, levels, runs_per_group)
        size_position = np.interp(n**-0.5, sample_sizes**-0.5, np.arange(len(sample_sizes)))
        positions = np.broadcast_arrays(size_position, skewness / _SKEWNESS_STEP, np.arange(len(student)))
        skewed = _interpolate_table(tables, *positions)
        return cls(student=np.broadcast_to(student, skewed.shape), skewed=skewed)

    def to_skewed(self, t: FloatArray) -> FloatArray:
        """Convert Student's `t` to the skewed t with the same tail probability."""
        return _interpolate(t, self.student, self.skewed)

    def to_student(self, t: FloatArray) -> FloatArray:
        """Convert a skewed `t` to the Student's t with the same tail probability."""
        return _interpolate(t, self.skewed, self.student)


def _as_column(values: FloatArray | float) -> FloatArray:
    return np.asarray(values, dtype=np.float64).reshape(-1, 1)


def _interpolate_table(
    tables: FloatArray, size_position: FloatArray, skewness_position: FloatArray, level_index: NDArray[np.intp]
) -> FloatArray:
    """Look up `tables` at fractional positions along its first two axes, by bilinear interpolation."""
    size_index = np.minimum(size_position.astype(int), tables.shape[0] - 2)
    skewness_index = np.minimum(skewness_position.astype(int), tables.shape[1] - 2)

    def at_size(size_index: NDArray[np.intp]) -> FloatArray:
        below, above = (
            tables[size_index, skewness_index, level_index],
            tables[size_index, skewness_index + 1, level_index],
        )
        return np.asarray(below + (skewness_position - skewness_index) * (above - below))

    at_lower_index, at_upper_index = at_size(size_index), at_size(size_index + 1)
    return np.asarray(at_lower_index + (size_position - size_index) * (at_upper_index - at_lower_index))


def _interpolate(t: FloatArray, x_grid: FloatArray, y_grid: FloatArray) -> FloatArray:
    """Map each study's `t` from `x_grid` to `y_grid` linearly on the arcsinh scale, extrapolating at both ends."""
    x = np.arcsinh(t)
    studies = np.arange(len(t))
    # The index of the grid point to the left of x. The outermost segments also serve for values beyond the grid.
    left = (x_grid[:, 1:-1] <= x[:, None]).sum(axis=1)
    x0, x1 = x_grid[studies, left], x_grid[studies, left + 1]
    y0, y1 = y_grid[studies, left], y_grid[studies, left + 1]
    result: FloatArray = np.sinh(np.clip(y0 + (x - x0) * (y1 - y0) / (x1 - x0), -_MAX_ARCSINH_T, _MAX_ARCSINH_T))
    return result


@functools.cache
def _load_tables() -> tuple[FloatArray, FloatArray]:
    """Return the sample sizes in descending order, and the critical values (sample sizes, skewnesses, levels).

    Entries are added for an infinite sample size and for zero skewness, where the critical values are Student's.
    """
    header, *lines = Path(__file__).with_name("skew.csv").read_text("utf-8").splitlines()
    # A row holds a sample size, a skewness and then the skewed critical value at each level. In the header, each of
    # those columns is labelled with Student's critical value at the same level.
    student = np.array(header.split(",")[2:], dtype=np.float64)
    rows = np.loadtxt(lines, delimiter=",")
    sample_sizes = np.unique([*rows[:, 0], np.inf])[::-1]
    tables = np.zeros((len(sample_sizes), round(MAX_SKEW / _SKEWNESS_STEP) + 1, 1)) + student
    # Index 0 keeps Student's values, for the infinite sample size and for zero skewness. The file's sizes ascend.
    tables[1:, 1:] = rows[:, 2:].reshape(len(sample_sizes) - 1, -1, len(student))[::-1]
    return sample_sizes, tables


@functools.lru_cache(256)
def _add_breakpoints_to_tables(n: float) -> tuple[FloatArray, FloatArray]:
    """Add grid points at the significance levels of 5% and 1%, for a sample of `n` differences.

    The assumed skewness changes its slope at these two levels, so linear interpolation across them would be inexact.

    Returns:
        The new grid, as the arcsinh of Student's critical values, and the tables interpolated onto it.
    """
    _, tables = _load_tables()
    student = tables[0, 0]
    breakpoints = np.arcsinh(critical_t(np.array([_FLOOR_RISES_FROM, _FLOOR_RISES_UNTIL]), n - 1))
    grid = np.union1d(student, breakpoints)
    # The matrix product interpolates the last axis of `tables` from the old grid onto the new one.
    return grid, tables @ np.array([np.interp(grid, student, indicator) for indicator in np.eye(len(student))])


class _Search(NamedTuple):
    """The range of z-scores in which a p-value is searched for, and the tolerance of the search."""

    lowest: float
    highest: float
    tolerance: float


_PRECISE_SEARCH = _Search(lowest=-8.0, highest=37.0, tolerance=1e-9)
"""The search for real verdicts, which covers p-values from about 1 to 1e-299."""
_FAST_SEARCH = _Search(lowest=0.0, highest=10.0, tolerance=5e-3)
"""A coarser search for simulations, which do not need to distinguish p-values above one half."""


class _ScaledComponent(NamedTuple):
    """A variance component with one entry per study, divided by the `HalfWidth`'s scale."""

    standard_errors: FloatArray
    df: FloatArray
    skew_table: SkewCriticalValues | None
    uses_approximate_t: bool

    def width(self, levels: FloatArray, studies: NDArray[np.intp]) -> FloatArray:
        """Return critical value * standard error, for the studies with the given indices."""
        critical_value = _approximate_critical_t if self.uses_approximate_t else critical_t
        t = critical_value(levels, self.df[studies])
        if self.skew_table:
            t = SkewCriticalValues(*(values[studies] for values in self.skew_table)).to_skewed(t)
        return t * self.standard_errors[studies]


def _approximate_critical_t(levels: FloatArray, df: FloatArray | float) -> FloatArray:
    """Interpolate Student's critical values to about four digits. All studies must have the same `df`."""
    shared_df = float(np.ravel(df)[0])
    z_scores, arcsinh_t = _critical_t_table(shared_df)
    return np.asarray(np.sinh(np.interp(-special.ndtri(levels), z_scores, arcsinh_t)))


@functools.lru_cache(256)
def _critical_t_table(df: float) -> tuple[FloatArray, FloatArray]:
    """Return a grid of z-scores, and the arcsinh of Student's critical value at each."""
    z_scores = np.linspace(_FAST_SEARCH.lowest, _FAST_SEARCH.highest, 201)
    return z_scores, np.arcsinh(critical_t(special.ndtr(-z_scores), df))


class HalfWidth:
    """The half-width of a one-sided confidence interval, as a function of the significance level.

    Args:
        sample: The estimate and its variance components.
        side: 1 to test that the mean is above a boundary, or -1 to test that it is below.
        skew: The plan's skew allowance. If there is one, each component's critical values are widened for skew, and a
            further component allows for types of example that are too rare to be in the test set.
    """

    def __init__(self, sample: SampleSummary, side: int = 1, skew: SkewAllowance = NO_SKEW_ALLOWANCE) -> None:
        self._shape = sample.means.shape
        # A hypothetical sample is a what-if version of a real study's data, such as one with more seeds.
        self._is_hypothetical = sample.is_hypothetical
        self._rare_allowance = sample.rare_allowance if skew else None
        self._search = _FAST_SEARCH if sample.is_simulated else _PRECISE_SEARCH
        # Widths are computed relative to this scale, so that their squares cannot overflow or underflow.
        scale = self._flatten(
            sample.standard_errors
            + (
                self._rare_allowance.max_change_per_example / self._rare_allowance.n_examples
                if self._rare_allowance
                else 0
            )
        )
        self._scale = np.where(scale > 0, scale, 1.0)
        self._components: list[_ScaledComponent] = []
        for component in sample.components:
            if not component.standard_errors.any():
                continue
            standard_errors = self._flatten(component.standard_errors) / self._scale
            # The table of skewed critical values is indexed by the number of observations, `n_units`.
            df = self._flatten(component.n_units - 1 if skew else component.df)
            skew_table = None
            if skew:
                component = component._replace(skewness=self._flatten(component.skewness))
                skew_table = SkewCriticalValues.from_table(component, side, skew)
            studies_share_df = np.ndim(component.df) == 0
            uses_approximate_t = sample.is_simulated and studies_share_df
            self._components.append(_ScaledComponent(standard_errors, df, skew_table, uses_approximate_t))

    def at_level(self, level: float) -> FloatArray:
        """Return each study's half-width at a one-sided significance level."""
        studies = np.arange(len(self._scale))
        return np.reshape(self._scaled_width(np.full(len(studies), level), studies) * self._scale, self._shape)

    def p_value_at(self, distances: FloatArray, compute_where: BoolArray) -> TailProbability:
        """Return the p-values: the levels at which the half-width equals `distances`.

        The result is meaningful only in the studies where `compute_where` is true.
        """
        with np.errstate(over="ignore"):
            scaled = np.clip(self._flatten(distances) / self._scale, -MAX_T, MAX_T)
        if len(self._components) == 1 and not self._rare_allowance:
            (component,) = self._components
            p, log10_p = t_test(
                component.skew_table.to_student(scaled) if component.skew_table else scaled, component.df
            )
        else:
            z_scores = np.full(len(scaled), self._search.lowest)
            studies = np.flatnonzero(compute_where)
            if len(studies):
                z_scores[studies] = self._solve_z_scores(np.arcsinh(scaled[studies]), studies)
            p, log10_p = special.ndtr(-z_scores), special.log_ndtr(-z_scores) / math.log(10)
        return TailProbability(p.reshape(self._shape), log10_p.reshape(self._shape))

    def _solve_z_scores(self, targets: FloatArray, studies: NDArray[np.intp]) -> FloatArray:
        """Find the z-scores at which arcsinh(scaled half-width) equals `targets`, clipped to the search range."""

        def width_minus_target(z_scores: FloatArray, targets: FloatArray, studies: NDArray[np.intp]) -> FloatArray:
            return np.arcsinh(self._scaled_width(special.ndtr(-z_scores), studies.astype(np.intp))) - targets

        low, high, tolerance = self._search
        if self._is_hypothetical and len(studies) == 1:
            # For one study, SciPy's scalar solver is several times as fast. It differs in the last digits, so the
            # p-values that a report stores do not use it.
            with suppress(ValueError):  # The root is outside the range.
                z_score = optimize.brentq(
                    lambda z_score: width_minus_target(np.array([z_score]), targets, studies).item(),
                    low,
                    high,
                    xtol=tolerance,
                )
                return np.array([z_score])
        root = elementwise.find_root(
            width_minus_target, (low, high), args=(targets, studies), tolerances={"xatol": tolerance}
        )
        _, value_at_high = root.f_bracket
        nearest_end = np.where(value_at_high < 0, high, low)
        return np.where(root.success, root.x, nearest_end)

    def _scaled_width(self, levels: FloatArray, studies: NDArray[np.intp]) -> FloatArray:
        """Return the half-width divided by the scale.

        Critical values are negative at levels above one half, so the squares are summed with their signs.
        """
        widths = [component.width(levels, studies) for component in self._components]
        # A type of example with frequency 1 - level^(1/n) is absent from n examples with probability `level`.
        if self._rare_allowance:
            widths.append(
                -np.expm1(np.log(levels) / self._rare_allowance.n_examples)
                * self._rare_allowance.max_change_per_example
                / self._scale[studies]
            )
        total = sum((width * np.abs(width) for width in widths), np.zeros(len(studies)))
        signed: FloatArray = np.sign(total) * np.sqrt(np.abs(total))
        return signed

    def _flatten(self, values: FloatArray | float) -> FloatArray:
        return np.broadcast_to(values, self._shape).astype(np.float64).ravel()
