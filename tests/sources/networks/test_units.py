"""One network, judged over its images or its classes."""

import polars as pl
import pytest
from scipy import stats

import hypotest
from tests.sources.networks.studies import write_plan
from tests.study.results import claim, page_texts


@pytest.mark.parametrize(("unit", "key", "n"), [("example", "example", 1797 - 1200), ("class", "label", 10)])
def test_scores_pair_by_unit_and_travel_with_the_report(tmp_path, unit, key, n):
    entries = {"seeds": 1, "analysis": {"unit": unit}, "hypotheses": {"h": claim("same < global", margin=0.05)}}
    plan = write_plan(tmp_path, **entries)
    assert hypotest.check(plan, tmp_path, effect=0.1, spread=0.3).power[0].n == n
    result = hypotest.run(plan, tmp_path)
    scores = pl.read_parquet(result.trials.with_name("examples.parquet"))
    wide = scores.pivot("condition", index=key, values="value", aggregate_function="mean")
    expected = stats.ttest_1samp(wide["same"] - wide["global"], -0.05, alternative="less")
    assert (result.verdicts["h"].comparisons[0].n, result.verdicts["h"].p) == (n, pytest.approx(expected.pvalue))
    assert "these trained models" in page_texts(result.pdf)[0]
    assert hypotest.verify(result.pdf).problems == ()
