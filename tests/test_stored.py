"""Studies that a release wrote must open, whole, in every later one. Never write the files in stored/ again."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import hypotest
from tests.lab.conftest import one_thread
from tests.runner.studies import count_work

__all__ = ["one_thread"]

STORED = Path(__file__).parent / "stored"
PLANS = pytest.mark.parametrize(
    "plan", sorted(STORED.glob("*/*.yaml")), ids=lambda plan: f"{plan.parent.name}/{plan.stem}"
)


def findings(path):
    verdicts = json.loads(path.read_text("utf-8"))
    rows = [(h["name"], h["verdict"], h["status"], f"{h['p_adjusted']:.4g}") for h in verdicts["hypotheses"]]
    return rows, [claim["name"] for claim in verdicts["withdrawn"]]


@PLANS
def test_its_pdf_verifies_and_exports(plan, tmp_path):
    pdf = plan.parent / "analysis" / plan.stem / "verdict.pdf"
    assert hypotest.verify(pdf).problems == ()
    assert all(
        name in hypotest.export(pdf, to=tmp_path).markdown.read_text("utf-8").replace("\\", "")
        for name, *_ in findings(pdf.with_suffix(".json"))[0]
    )


@PLANS
def test_it_reports_and_runs_with_the_same_findings_and_no_new_work(plan, tmp_path, monkeypatch):
    folder, work = shutil.copytree(plan.parent, tmp_path / "copy"), count_work(monkeypatch)
    expected = findings(plan.parent / "analysis" / plan.stem / "verdict.json")
    assert hypotest.check(folder / plan.name, folder).locked
    for verb in (hypotest.report, hypotest.run):
        result = verb(folder / plan.name, folder)
        assert findings(result.json) == expected
    assert pl.read_parquet(result.trials).equals(pl.read_parquet(plan.parent / result.trials.relative_to(folder)))
    assert not work
    assert (folder / plan.name).with_suffix(".lock").read_text().startswith(plan.with_suffix(".lock").read_text())
