import numpy as np
import pytest
from scipy import stats

from hypotest.stats.frequentist import fieller_ratio

PART, WHOLE = np.array([0.1, 0.3, 0.2, 0.15, 0.4]), np.array([0.8, 0.9, 0.5, 0.7, 1.0])


@pytest.mark.parametrize("sign", [1, -1])
def test_the_intervals_ends_are_where_a_paired_t_test_gives_five_percent(sign):
    share, (low, high) = fieller_ratio(PART, sign * WHOLE, 1)
    assert low < share == pytest.approx(sign * 1.15 / 3.9) and share < high
    assert [stats.ttest_rel(PART, end * sign * WHOLE).pvalue for end in (low, high)] == pytest.approx([0.05, 0.05])


@pytest.mark.parametrize("whole", [np.zeros(5), np.full(5, 1e-9), np.array([0.5, -0.4, 0.1, 0.3, -0.1])])
def test_there_is_no_share_of_what_may_be_zero(whole):
    assert fieller_ratio(PART, whole, 1) == (None, None)


def test_an_exact_share_has_an_interval_of_no_width():
    share, ci = fieller_ratio(WHOLE / 4, WHOLE, 1)
    assert [share, *ci] == pytest.approx([0.25] * 3, abs=1e-7)
