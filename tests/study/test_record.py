"""The record cannot lose a refutation."""

import shutil

import pytest

import hypotest
from tests.sources.networks import studies
from tests.study.results import claim, rows_of, write_plan, write_table

AGAINST = {"new": [1.0, 2.0], "old": [5.0, 6.01]}
FOR = {"new": [5.0, 6.01], "old": [1.0, 2.0]}
BETTER = {"h": claim("new > old")}
FAILING = {"controls": {"late": {"predict": "old > 100"}}}


def run(plan, values=None):
    if values:
        write_table(plan.parent, rows_of(values))
    return hypotest.run(plan, plan.parent).verdicts


@pytest.fixture
def plan(tmp_path):
    hypotest.register(path := write_plan(tmp_path, BETTER, seeds=2))
    return path


@pytest.mark.parametrize(("values", "verdict"), [(AGAINST, "refuted"), (FOR, "invalid")])
@pytest.mark.parametrize("added", [FAILING, {"hypotheses": {"h": claim("new > old", given="old > 100")}}])
def test_a_control_that_is_added_after_the_run_voids_only_support(plan, values, verdict, added):
    run(plan, values)
    hypotest.amend(write_plan(plan.parent, **{"hypotheses": BETTER, "seeds": 2} | added), "A control.")
    (result,) = run(plan)
    assert (result.verdict, result.status) == (verdict, "confirmatory")
    failed = "control_failed" if "controls" in added else "given_failed"
    assert (result.reasons + result.warnings)[0].code == (failed if verdict == "invalid" else "late_control_failed")


def test_a_control_that_is_added_before_the_table_exists_voids_a_refutation_too(plan):
    hypotest.amend(write_plan(plan.parent, BETTER, seeds=2, **FAILING), "A control.")
    assert run(plan, AGAINST)["h"].verdict == "invalid"


def test_a_late_control_leaves_the_refutation_of_a_claim_about_networks(tmp_path):
    entries = {"hypotheses": {"h": claim("global > 100", measure="nll")}, "show": {}}
    assert run(studies.write_plan(tmp_path, **entries))["h"].verdict == "refuted"
    plan = studies.write_plan(tmp_path, **entries, controls={"late": {"predict": "global > 50"}})
    hypotest.amend(plan, "A control.")
    verdicts = hypotest.report(plan, tmp_path).verdicts
    assert (verdicts["h"].verdict, verdicts.controls[0].passed) == ("refuted", False)


@pytest.mark.parametrize("keeps_store", [True, False])
@pytest.mark.parametrize(("values", "status"), [(FOR, "exploratory"), (AGAINST, "confirmatory")])
def test_a_lock_that_is_put_back_gets_its_run_again(plan, values, status, keeps_store):
    before = plan.with_suffix(".lock").read_bytes()
    assert run(plan, AGAINST)["h"].verdict == "refuted"
    whole = plan.with_suffix(".lock").read_bytes()
    plan.with_suffix(".lock").write_bytes(before)
    if not keeps_store:
        shutil.rmtree(plan.parent / "trials")
    verdicts = run(plan, values)
    assert verdicts["h"].status == status and len(verdicts.withdrawn) == (status == "exploratory")
    assert plan.with_suffix(".lock").read_bytes().startswith(whole)


def test_a_lock_that_is_made_anew_confirms_nothing_and_the_earlier_report_is_kept(plan):
    run(plan, AGAINST)
    refutation = (plan.parent / "analysis/study/verdict.pdf").read_bytes()
    for name in ("study.lock", "results.csv"):
        (plan.parent / name).unlink()
    hypotest.register(plan)
    for _ in range(2):
        verdicts = run(plan, FOR)
        assert verdicts["h"].status == "exploratory" and verdicts.warnings[0].code == "unrecorded_table_read"
    (kept,) = (plan.parent / "analysis/study").glob("verdict-*.pdf")
    assert kept.read_bytes() == refutation


def test_a_table_that_lay_under_a_similar_name_is_retrospective(tmp_path):
    write_table(tmp_path, rows_of(FOR))
    hypotest.register(plan := write_plan(tmp_path, BETTER, seeds=2, table="result.csv"))
    (tmp_path / "results.csv").rename(tmp_path / "result.csv")
    assert run(plan)["h"].status == "retrospective"


def test_a_plan_without_seeds_is_not_confirmatory_and_check_says_so(tmp_path):
    standing = hypotest.check(plan := write_plan(tmp_path, BETTER), tmp_path).standing
    assert standing.status == {"h": "exploratory"} and standing.notes[0].code == "seeds_not_listed"
    hypotest.register(plan)
    assert run(plan, FOR)["h"].status == "exploratory"
