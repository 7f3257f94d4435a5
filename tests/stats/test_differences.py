import numpy as np
import pytest
from scipy import stats

from tests.stats.known_answers import SLEEP_X, SLEEP_Y, paired, sample_of


@pytest.mark.parametrize("boundary", [0, -0.5, 3])
def test_t_is_scipys(boundary):
    assert sample_of(paired(SLEEP_X, SLEEP_Y)).t_statistic(boundary) == pytest.approx(
        stats.ttest_1samp(SLEEP_X - SLEEP_Y, boundary)[0]
    )


@pytest.mark.parametrize("unit", [2.0**-600, 1, 2.0**600])
def test_squares_neither_overflow_nor_underflow(unit):
    sample = paired([unit, 2 * unit])
    assert not sample.all_equal
    assert sample_of(sample).t_statistic(0) == pytest.approx(3)  # a mean of 1.5 over a standard error of 0.5


def test_t_against_a_distant_boundary_can_be_squared():
    assert 1e50 < sample_of(paired([1e-300, 2e-300])).t_statistic(-1e300) ** 2 < np.inf


@pytest.mark.parametrize(
    ("left", "right", "equal"),
    [
        ([0.3] * 10, [0.6] * 10, True),
        ([4.33, 4.39], [4.28, 4.34], True),
        (np.float32([0.91, 0.52, 0.13]), np.float32([0.81, 0.42, 0.03]), True),
        ([0, 0, 0], [0, 0, 0], True),
        ([100, 100], [99, 99.00009], True),  # one part in a million of the values, not of their differences
        ([100, 100], [99, 99.00011], False),
        ([1e-9, 2e-9], [0, 0], False),
    ],
)
def test_differences_within_a_millionth_of_the_largest_value_are_equal(left, right, equal):
    assert paired(left, right).all_equal is equal


@pytest.mark.parametrize(("boundary", "side"), [(0.049, 1), (0.05, 0), (0.051, -1)])
def test_round_off_does_not_choose_a_side(boundary, side):
    assert sample_of(paired([4.33, 4.39], [4.28, 4.34])).sign_relative_to(boundary) == side


def test_the_mean_does_not_depend_on_the_order():
    assert {paired(values).mean for values in ([1e16, 3, -1e16], [1e16, -1e16, 3])} == {1}
