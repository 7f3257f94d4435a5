"""Changing a plan after its results, or after a pilot, from the first run to the verified report."""

import json
import shutil
import subprocess

import polars as pl
import pytest

import hypotest
from tests.checks import codes, find_note, raises
from tests.sources.networks.studies import count_work, write_plan
from tests.study.results import claim, page_texts, text_of

CONDITIONS = {"global": {}, "same": {"swap": "same_class"}}
HARM, GAIN = claim("same < global", margin=0.05), claim("same > global")


def plan_in(folder, **entries):
    stated = {"conditions": CONDITIONS, "hypotheses": {"harm": HARM, "gain": GAIN}, "show": {}}
    return write_plan(folder, **stated | entries)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    hypotest.run(plan_in(folder), folder, device="cpu")
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "study")


def amended(folder, verb=hypotest.report, **entries):
    plan = plan_in(folder, **entries)
    hypotest.amend(plan, "Second thoughts.")
    result = verb(plan, folder)
    assert hypotest.verify(result.pdf).problems == ()
    return result


def standing(result):
    verdicts = result.verdicts
    return {h.name: h.status for h in verdicts.hypotheses}, {w.name: w.fate for w in verdicts.withdrawn}


def test_a_changed_plan_is_refused_with_the_change(folder):
    for verb in (hypotest.run, hypotest.report):
        with raises("plan_changed_since_lock", "hypotheses.harm.margin: 0.05 -> 0.01"):
            verb(plan_in(folder, hypotheses={"harm": HARM | {"margin": 0.01}, "gain": GAIN}), folder)


def test_adding_seeds_makes_every_hypothesis_exploratory_and_trains_only_the_new(folder, monkeypatch):
    calls = count_work(monkeypatch)
    result = amended(folder, hypotest.run, seeds=3)
    assert standing(result) == (
        dict.fromkeys(["harm", "gain"], "exploratory"),
        dict.fromkeys(["harm", "gain"], "altered"),
    )
    assert calls["train"] == 1
    assert "− models.bn.seeds: [0, 1] + models.bn.seeds: [0, 1, 2]" in text_of(result.pdf)


def test_report_cannot_stand_in_for_trials_that_have_not_run(folder):
    with raises("trials_not_run"):
        amended(folder, seeds=3)


def test_a_loosened_margin_is_exploratory_and_shown_as_a_diff(folder):
    result = amended(folder, hypotheses={"harm": HARM | {"margin": 0.01}, "gain": GAIN})
    assert standing(result) == ({"harm": "exploratory", "gain": "confirmatory"}, {"harm": "altered"})
    assert result.verdicts["gain"].family_size == 2
    diff = "after trials had run Reason given: Second thoughts. "
    diff += "− hypotheses.harm.margin: 0.05 + hypotheses.harm.margin: 0.01"
    assert diff in text_of(result.pdf)


def test_a_dropped_hypothesis_stays_listed_and_in_the_correction(folder):
    result = amended(folder, hypotheses={"harm": HARM})
    assert standing(result) == ({"harm": "confirmatory"}, {"gain": "dropped"})
    assert result.verdicts["harm"].p_adjusted == pytest.approx(min(1, 2 * result.verdicts["harm"].p))
    assert "gain same > global was confirmatory" in page_texts(result.pdf)[0]


def test_renaming_a_condition_changes_no_status_and_no_number(folder):
    before = json.loads((folder / "analysis/study/verdict.json").read_text(encoding="utf-8"))["hypotheses"]
    hypotheses = {"harm": HARM | {"predict": "own < global"}, "gain": GAIN | {"predict": "own > global"}}
    result = amended(folder, conditions={"global": {}, "own": CONDITIONS["same"]}, hypotheses=hypotheses)
    assert standing(result) == (dict.fromkeys(["harm", "gain"], "confirmatory"), {})
    assert [h.p_adjusted for h in result.verdicts.hypotheses] == [h["p_adjusted"] for h in before]


def test_deleting_the_lock_does_not_make_stored_trials_confirmatory(folder):
    (folder / "study.lock").unlink()
    verdicts = hypotest.run(plan_in(folder, hypotheses={"harm": HARM}), folder).verdicts
    assert verdicts["harm"].status == "exploratory"


def test_an_edited_trial_is_named_on_the_first_page_and_fails_verification(folder):
    path = folder / "trials/study/trials.parquet"
    pl.read_parquet(path).with_columns(
        value=pl.when(pl.int_range(pl.len()) == 0).then(0.5).otherwise("value")
    ).write_parquet(path)
    result = hypotest.report(folder / "study.yaml", folder)
    assert (
        'not what the run wrote. Changed, added or removed since: "accuracy" of model "bn"' in page_texts(result.pdf)[0]
    )
    find_note(hypotest.verify(result.pdf).problems[:1], "altered_trials", "seed 0")


def test_running_again_leaves_the_lock_and_the_report_as_they_are(folder):
    files = [folder / "study.lock", folder / "analysis/study/verdict.json", folder / "analysis/study/verdict.pdf"]
    before = [file.read_bytes() for file in files]
    hypotest.run(folder / "study.yaml", folder, device="cpu")
    assert [file.read_bytes() for file in files] == before


def test_a_pilot_of_one_seed_is_disclosed_and_gives_no_power(tmp_path):
    pilot = hypotest.run(plan := plan_in(tmp_path), tmp_path, pilot=1)
    assert set(pl.read_parquet(pilot.trials)["seed"]) == {1_000_000} and hypotest.verify(pilot.pdf).problems == ()
    checked = hypotest.check(plan, tmp_path)
    assert {power.basis for power in checked.power} == {None} and "pilot_has_one_seed" in codes(checked.warnings)
    assert "The author ran 1 pilot" in page_texts(hypotest.run(plan, tmp_path).pdf)[0]


def test_a_pilot_leaves_the_plan_open_and_is_disclosed(tmp_path):
    pilot = hypotest.run(plan_in(tmp_path), tmp_path, pilot=2)
    assert pilot.pdf == tmp_path / "analysis/study/pilot/verdict.pdf"
    assert not set(pl.read_parquet(pilot.trials)["seed"]) & {0, 1}
    assert {h.status for h in pilot.verdicts.hypotheses} == {"exploratory"}
    assert hypotest.verify(pilot.pdf).problems == ()

    one_network = plan_in(tmp_path, seeds=1, analysis={"unit": "example"})
    assert [power.basis for power in hypotest.check(one_network, tmp_path).power] == [None, None]

    renamed = {"conditions": {"global": {}, "own": CONDITIONS["same"], "other": {"swap": "wrong_class"}}}
    plan = plan_in(tmp_path, **renamed, hypotheses={"harm": claim("own < global"), "new": claim("own < other")})
    assert [power.basis for power in hypotest.check(plan, tmp_path).power] == ["pilot", None]
    result = hypotest.run(plan, tmp_path)
    assert standing(result) == (dict.fromkeys(["harm", "new"], "confirmatory"), {})
    assert "The author ran 1 pilot" in page_texts(result.pdf)[0]
    assert "− hypotheses.harm.margin: 0.05 + hypotheses.harm.margin: 0" in text_of(result.pdf)
    assert hypotest.verify(result.pdf).problems == ()


def commit(folder):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "*.lock"], ["commit", "-m", "Lock the plan"], ["rev-parse", "HEAD"]):
        done = subprocess.run([*command, *arguments], cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout[:12]


def test_the_report_names_the_commit_that_held_the_lock(tmp_path):
    hypotest.register(plan_in(tmp_path))
    first = commit(tmp_path)
    assert f"Git commit {first} held the lock" in page_texts(hypotest.run(tmp_path / "study.yaml", tmp_path).pdf)[0]
    assert f"Git commit {first} held version 1" in page_texts(amended(tmp_path, hypotest.run, title="Reworded").pdf)[0]


def test_a_commit_after_the_first_trials_is_no_evidence(folder):
    hypotest.amend(plan_in(folder, title="Reworded"), "A better title.")
    commit(folder)
    assert "None. No timestamp or git commit" in page_texts(hypotest.run(folder / "study.yaml", folder).pdf)[0]
