"""Seeds count only where something shows that they differ."""

import numpy as np
import pytest
from scipy import stats

import hypotest
from tests.checks import find_note
from tests.study.results import claim, judged, rows_of, write_plan

BETTER = {"h": claim("new > old")}
NEW, OLD = [0.8312, 0.8275, 0.8391, 0.8338, 0.8246], [0.8031, 0.7962, 0.8077, 0.7989, 0.8012]


def verdict(folder, conditions, hypotheses=BETTER, **entries):
    return judged(folder, rows_of(conditions), hypotheses, **entries)["h"]


def test_one_result_under_ten_seeds_is_one_observation(tmp_path):
    result = verdict(tmp_path, {"new": [0.6] * 10, "old": [0.3] * 10})
    assert result.verdict == "invalid"
    find_note(result.reasons[:1], "identical_seeds", "10 seeds", "one result")


def test_accepted_copies_count_once(tmp_path):
    result = verdict(tmp_path, {"new": [0.6] * 10, "old": [0.3] * 10}, accept="identical_seeds")
    assert (result.verdict, result.p, result.accepted) == ("inconclusive", 0.5, ("identical_seeds",))


@pytest.mark.parametrize("paired", [True, False])
def test_accepting_some_copies_gives_the_test_of_the_distinct_runs(tmp_path, paired):
    entries = {"accept": "identical_seeds", "analysis": {"paired": paired}}
    result = verdict(tmp_path, {"new": NEW * 3, "old": OLD * 3}, **entries)
    expected = stats.ttest_rel(NEW, OLD, alternative="greater")
    expected = expected if paired else stats.ttest_ind(NEW, OLD, equal_var=False, alternative="greater")
    assert result.p == pytest.approx(expected.pvalue) and result.comparisons[0].n == 5
    find_note(result.warnings, "some_seeds_copies")


def test_a_few_results_repeated_void_a_verdict_that_they_alone_would_not_give(tmp_path):
    few = {"new": [0.8312, 0.8075, 0.8191], "old": [0.8031, 0.8082, 0.8077]}
    assert verdict(tmp_path, few).verdict == "inconclusive"
    repeated = verdict(tmp_path, {name: values * 4 for name, values in few.items()})
    assert repeated.verdict == "invalid"
    find_note(repeated.reasons[:1], "identical_seeds", "12 seeds", "3 different")


def test_a_copy_that_the_verdict_does_not_rest_on_is_a_note(tmp_path):
    result = verdict(tmp_path, {"new": NEW + NEW[:2], "old": OLD + OLD[:2]})
    assert result.verdict == "supported"
    find_note(result.warnings[:1], "identical_seeds", "5 different")


def test_one_fixed_baseline_against_real_seeds_is_fine(tmp_path):
    result = verdict(tmp_path, {"new": NEW, "old": [0.8] * 5})
    assert (result.verdict, result.warnings) == ("supported", ())


def test_any_value_that_is_read_tells_seeds_apart(tmp_path):
    conditions = {"new": [0.6] * 5, "old": [0.3] * 5, "other": NEW}
    assert verdict(tmp_path, conditions).verdict == "invalid"
    assert verdict(tmp_path, conditions, show={"finer": {"terms": "other"}}).verdict == "supported"


def test_values_at_the_ends_of_the_range_are_no_sign_of_copying(tmp_path):
    assert verdict(tmp_path, {"new": [1] * 6, "old": [0] * 6}).verdict == "supported"


@pytest.mark.parametrize(("seeds", "examples"), [(10, 100), (10, 597), (100, 597)])
def test_accuracies_that_tie_by_chance_hardly_ever_lose_their_verdict(tmp_path, seeds, examples):
    random, effect = np.random.default_rng(0), 2.5 * np.sqrt(2 * 0.09 / examples / seeds)

    def study():
        draws = {"new": 0.9 + effect, "old": 0.9}
        return {name: (random.binomial(examples, p, seeds) / examples).tolist() for name, p in draws.items()}

    assert sum(verdict(tmp_path, study()).verdict == "invalid" for _ in range(15)) == 0


def test_differences_that_only_float32_tells_apart_are_equal(tmp_path):
    old = np.float32([0.9123, 0.2871, 0.1402])
    for factor in (1, 100):
        conditions = {"new": (old + np.float32(0.01)).astype(float) * factor, "old": old.astype(float) * factor}
        assert np.ptp(conditions["new"] - conditions["old"]) > 0
        assert verdict(tmp_path, conditions).p == 2**-3


def test_round_off_does_not_tell_copies_apart(tmp_path):
    jitter = 3e-8 * np.array([0, 1, -1, 2, -2, 1.5])
    assert verdict(tmp_path, {"new": (0.91 + jitter).tolist(), "old": (0.9 - jitter).tolist()}).verdict == "invalid"


def test_timings_tell_runs_apart_only_where_they_are_compared(tmp_path):
    rows = [
        f"{s},{name},{accuracy},{t + s * s}" for name, accuracy, t in (("a", 0.6, 60), ("b", 0.3, 90)) for s in range(6)
    ]
    (tmp_path / "results.csv").write_text("\n".join(["seed,condition,accuracy,seconds", *rows]))
    hypotheses = {"better": claim("a > b", measure="accuracy"), "faster": claim("a < b", measure="seconds")}
    found = hypotest.run(write_plan(tmp_path, hypotheses), tmp_path).verdicts
    assert [h.verdict for h in found] == ["invalid", "supported"]
