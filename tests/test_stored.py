"""Studies that a release wrote must open, whole, in every later one. Never write the files in stored/ again."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hypotest
from hypotest.cli.results import show_verification
from tests.sources.networks.studies import count_work
from tests.study.results import text_of

STORED = Path(__file__).parent / "stored"
SOUND = pytest.mark.parametrize("plan", sorted(STORED.glob("format-1/*.yaml")), ids=lambda plan: plan.stem)
WITH_OWN_CODE = ("networks", "own-code", "by-class")
"""Their stores do not say what the code read, so its trials are made again."""
FLAWED = {
    "copies": "identical_seeds",
    "one-checkpoint": "identical_seeds",
    "guessed-normalize": 'gives no "normalize"',
    "own-split": "own_split",
    "spare-outputs": "spare_outputs",
    "margin-in-points": "cannot cross",
}


def findings(path):
    verdicts = json.loads(path.read_text("utf-8"))
    rows = [
        (h["name"], h["verdict"], h["status"], pytest.approx(h["p_adjusted"], 1e-3)) for h in verdicts["hypotheses"]
    ]
    return rows, [claim["name"] for claim in verdicts["withdrawn"]]


@pytest.mark.parametrize("pdf", sorted(STORED.glob("format-1/analysis/**/*.pdf")), ids=lambda pdf: pdf.parent.name)
def test_its_pdf_verifies_and_exports(pdf, tmp_path):
    verification = hypotest.verify(pdf)
    assert verification.problems == verification.outdated == ()
    summary = hypotest.export(pdf, to=tmp_path).markdown.read_text("utf-8").replace("\\", "")
    assert all(name in summary for name, *_ in findings(pdf.with_suffix(".json"))[0])


@SOUND
def test_it_reports_and_runs_with_the_same_findings(plan, tmp_path, monkeypatch):
    folder, work = shutil.copytree(plan.parent, tmp_path / "copy"), count_work(monkeypatch)
    expected = findings(plan.parent / "analysis" / plan.stem / "verdict.json")
    assert hypotest.check(folder / plan.name, folder).locked
    for verb in (hypotest.report, hypotest.run):
        result = verb(folder / plan.name, folder)
        assert findings(result.json) == expected
    stored, is_remade = pl.read_parquet(plan.parent / result.trials.relative_to(folder)), plan.stem in WITH_OWN_CODE
    assert_frame_equal(pl.read_parquet(result.trials), stored, check_exact=not is_remade, rel_tol=1e-3)
    assert bool(work) == is_remade
    assert (folder / plan.name).with_suffix(".lock").read_text().startswith(plan.with_suffix(".lock").read_text())


def test_an_amended_plan_keeps_the_rule_that_it_was_locked_under(tmp_path):
    folder = shutil.copytree(STORED / "format-1", tmp_path / "copy")
    plan = folder / "blind-table.yaml"
    plan.write_text(plan.read_text().replace("It is better.", "It is the better one."))
    assert [change.place for change in hypotest.amend(plan, "Wording.").changes] == ["hypotheses.better.alternative"]
    result = hypotest.run(plan, folder)
    assert (result.verdicts.analysis.round_off, result.verdicts["better"].status) == (1e-6, "confirmatory")
    assert hypotest.verify(result.pdf).complete
    assert hypotest.register(plan, pdf=True).pdf.name == "blind-table-v2.pdf"
    assert "version 1" in text_of(folder / "blind-table.pdf")


def test_a_locked_plan_can_take_up_todays_rule_without_training_again(tmp_path, monkeypatch):
    folder, work = shutil.copytree(STORED / "format-1", tmp_path / "copy"), count_work(monkeypatch)
    plan = folder / "built-in.yaml"
    text = plan.read_text().replace("measure: loss, predict: same > stored", "measure: ece, predict: stored > 0.01")
    plan.write_text(f"{text}analysis: {{examples: sampled, skew: auto}}\n")
    assert set(hypotest.amend(plan, "The new rule.").standing.status.values()) == {"exploratory"}
    with pytest.raises(hypotest.InputError, match="needs a score for each example"):
        hypotest.report(plan, folder)
    result = hypotest.run(plan, folder, anonymous=True)
    assert all(h.comparisons[0].uncertainty.n_blocks > 1 and h.p_skew > h.p for h in result.verdicts)
    assert not work["train"] and hypotest.verify(result.pdf).complete


@pytest.mark.parametrize(("name", "words"), FLAWED.items())
def test_a_flawed_report_verifies_as_it_was_written_and_is_invalid_today(name, words, tmp_path, capsys):
    folder = shutil.copytree(STORED / "format-1-flawed", tmp_path / "copy")
    verification = hypotest.verify(folder / "analysis" / name / "verdict.pdf")
    (outdated,) = verification.outdated
    assert verification.passed and 'finds "claim" invalid' in outdated and words in outdated
    show_verification(verification)
    assert "Outdated: " in (printed := capsys.readouterr().out) and "Verified" not in printed
    with pytest.raises(hypotest.InputError, match="outdated"):
        hypotest.export(folder / f"{name}.yaml", folder)
    for verb in (hypotest.report, hypotest.run):
        result = verb(folder / f"{name}.yaml", folder).verdicts["claim"]
        assert result.verdict == "invalid" and words in result.reasons[0]


def test_a_table_plan_without_seeds_verifies_as_confirmatory_and_is_exploratory_today(tmp_path):
    folder = shutil.copytree(STORED / "format-1-flawed", tmp_path / "copy")
    verification = hypotest.verify(folder / "analysis/open-seeds/verdict.pdf")
    assert verification.passed and "exploratory, not confirmatory" in verification.outdated[0]
    assert hypotest.report(folder / "open-seeds.yaml", folder).verdicts["claim"].status == "exploratory"
