"""What a reviewer who reads only the first page learns, and the plan's keys that affect it."""

import json

import pytest

import hypotest
from hypotest.reporting.pdf.proofreading import find_missing_results
from tests.checks import find_note, raises
from tests.sources.networks import studies as networks
from tests.study.results import SLEEP, claim, page_texts, rows_of, write_plan, write_table
from tests.study.test_verify import attached

ABOUT = "Lovelace et al., *Sleep* (arXiv 1908.00001)"
HYPOTHESES = {"more": claim("x < y"), "much": claim("x < y - 1.5", alternative="Much more.")}
SHOW = {"hours": {"terms": ["x", "y"]}}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    write_table(folder := tmp_path_factory.mktemp("study"), rows_of(SLEEP))
    plan = write_plan(folder, HYPOTHESES, about=ABOUT, show=SHOW)
    return plan, hypotest.run(plan, folder)


def test_the_first_page_tells_the_finding_its_limits_and_how_to_check_it(study):
    first = page_texts(study[1].pdf)[0]
    facts = [
        f"About: {ABOUT}",
        "The values compared in more",
        "was 1.58 lower than under y (2.33), over 10 seeds",
        "would not have decided it either (p = 0.42)",  # (1.58 - 1.5) / 0.389 on 9 df
        "26% of all runs were unusual, 10 seeds would include none in 5% of studies",  # 1 - 0.05 ** (1 / 10)
        "The first claim, more, is supported.",
        "not a 95% interval",
        "pip install tools/verifier",
    ]
    assert [fact for fact in facts if fact not in first] == []
    assert "n = " not in first and "Hypotheses" not in first


@pytest.mark.parametrize(("true", "forged"), [("−1.58 [", "1.58 ["), ("(0.75)", "(0.57)"), ("p = 0.0", "p = 0.000")])
def test_a_changed_number_on_the_first_page_is_caught_without_typesetting_it_again(study, true, forged):
    first, *others = page_texts(study[1].pdf)
    assert true in first and not list(find_missing_results([first, *others], study[1].verdicts))
    problems = find_missing_results([first.replace(true, forged), *others], study[1].verdicts)
    find_note(problems, "result_not_printed", "summary", '"more"')


def test_verdict_json_has_the_p_value_that_is_printed(tmp_path):
    write_table(tmp_path, rows_of(SLEEP | {"z": [1.0]}))
    hypotheses = {"yes": claim("x < y"), "no": claim("x > y"), "gap": claim("x < z")}
    result = hypotest.run(write_plan(tmp_path, hypotheses, analysis={"skew": 0, "correction": "none"}), tmp_path)
    stated = [hypothesis["p_value"] for hypothesis in json.loads(result.json.read_text())["hypotheses"]]
    assert stated == [pytest.approx(0.0014164451), pytest.approx(0.0014164451), None]  # R's one-sided p


def test_about_and_headline_are_not_locked_and_an_anonymous_report_withholds_about(tmp_path):
    write_table(tmp_path, rows_of(SLEEP))
    locked = hypotest.register(write_plan(tmp_path, HYPOTHESES, show=SHOW))
    plan = write_plan(tmp_path, HYPOTHESES, show=SHOW, about=ABOUT, headline="hours")
    assert hypotest.register(plan).hash == locked.hash
    pdf = hypotest.run(plan, tmp_path, anonymous=True).pdf
    assert "hours: These results are descriptive" in page_texts(pdf)[0]
    assert b"Lovelace" not in b"".join(attached(pdf).values()) and hypotest.verify(pdf).complete


def test_a_headline_must_name_a_hypothesis_or_a_show_entry(tmp_path):
    with raises("unknown_headline", "huors", "more, much, hours"):
        hypotest.check(write_plan(tmp_path, HYPOTHESES, show=SHOW, headline="huors"), tmp_path)


def test_the_first_page_defines_its_conditions_and_says_what_changed_since_the_pilot(tmp_path):
    def write(margin):
        hypotheses = {"harm": claim("same < global", measure="accuracy", margin=margin)}
        return networks.write_plan(tmp_path, seeds=1, hypotheses=hypotheses, show={})

    hypotest.run(write(0.05), tmp_path, pilot=1)
    first = page_texts(hypotest.run(write(0.02), tmp_path).pdf)[0]
    assert all(words in first for words in ("same: ", "own class", "global: ", "1 run and 597 examples"))
    assert "hypotheses.harm.margin (from “0.05” to “0.02”)" in first and "before the plan was locked" in first


@pytest.fixture(scope="module")
def large_study(tmp_path_factory):
    """Nine hypotheses are too many for the full table. The mean of `y - x` is 1.58, and that of `y - z` is 1.33."""
    write_table(folder := tmp_path_factory.mktemp("large"), rows_of(SLEEP | {"z": [1.0] * 10}))
    hypotheses = {
        "gains": claim("y - x > y - z", margin=5),
        "alike": claim("x ~ y", margin=9),
        "barely": claim("y > x", margin=0.8),
        **{f"again{number}": claim("y > x") for number in range(6)},
    }
    controls = {"slept": {"predict": "y > -1"}}
    analysis = {"correction": "none", "skew": 0, "posterior": 0.5}
    return hypotest.run(write_plan(folder, hypotheses, controls=controls, analysis=analysis), folder)


def test_the_compact_table_labels_differences_and_gives_thresholds_and_controls(large_study):
    first = page_texts(large_study.pdf)[0]
    facts = [
        "Δ 1.6 vs Δ 1.3",
        "] > 5 ",
        "] within ±9 ",
        "] > 0.8 ",
        "slept: y > -1",
        "The first claim, gains, is refuted.",
    ]
    assert [fact for fact in facts if fact not in first] == []
    assert "does not mean that there is no effect" in first and "stopped early" not in first
    # The t statistic of `barely` is (1.58 - 0.8) / 0.389 = 2.0, and the critical value is 1.83.
    assert first.count("supported borderline") == 1


@pytest.mark.parametrize(
    ("true", "forged", "code"),
    [
        ("] > 5 ", "] > 0 ", "result_not_printed"),
        ("gains, is refuted", "gains, is supported", "verdict_count_not_printed"),
    ],
)
def test_a_changed_threshold_or_first_verdict_is_caught(large_study, true, forged, code):
    first, *others = page_texts(large_study.pdf)
    assert true in first and not list(find_missing_results([first, *others], large_study.verdicts))
    find_note(find_missing_results([first.replace(true, forged), *others], large_study.verdicts), code, "gains")
