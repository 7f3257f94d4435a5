"""An inconclusive verdict says why, what would decide it, and what a plain t test would have said."""

import numpy as np
from scipy import stats

from tests.checks import codes, find_note
from tests.study.results import SLEEP, claim, judged, rows_of


def result_for(folder, mean, n, predict="a > 0"):
    values = mean + stats.zscore(np.arange(n), ddof=1)  # The standard deviation is 1.
    return judged(folder, rows_of({"a": values}), {"h": claim(predict)})["h"]


def test_a_plain_t_test_that_would_have_decided_is_quoted(tmp_path):
    p = stats.t.sf(1.45 * np.sqrt(5), 4)
    for predict, outcome, advice in (("a > 0", "supported", "support"), ("a < 0", "refuted", "refute")):
        reasons = result_for(tmp_path, 1.45, 5, predict).reasons
        assert codes(reasons) == ["blocked_by_skew", "more_seeds_needed", "plain_t_test"]
        find_note(reasons, "more_seeds_needed", f"would {advice} it")
        find_note(reasons, "plain_t_test", outcome, f"p = {p:.2g}")


def test_an_estimate_at_its_threshold_gets_no_number_of_seeds(tmp_path):
    assert codes(result_for(tmp_path, 0.001, 5).reasons) == [
        "neither_analysis_met",
        "too_close_to_decide",
        "plain_t_test",
    ]


def test_a_decided_hypothesis_gets_no_advice(tmp_path):
    assert judged(tmp_path, rows_of(SLEEP), {"h": claim("x < y")})["h"].reasons == ()
