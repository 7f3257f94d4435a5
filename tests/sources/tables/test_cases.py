"""The plans in tests/cases/tables, whose second lines give the p that scipy or a closed form gives."""

import re
import shutil
from pathlib import Path

import pytest

import hypotest
from tests.sources.tables.studies import imported, verdicts

CASES = sorted((Path(__file__).parents[2] / "cases" / "tables").iterdir())


def right_p(case):
    return float(re.search(r"p (?:=|near) ([0-9.e-]*[0-9])", (case / "plan.yaml").read_text())[1])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_case_gives_its_p(case):
    found = imported(case / "plan.yaml")
    (result,) = verdicts(found)
    assert result.p == pytest.approx(right_p(case), rel=0.01 if case.name == "data_sets_and_seeds" else 1e-5)
    assert result.verdict != "invalid" and not found.measurements.warnings()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_plan_that_is_drafted_from_its_files_alone_gives_the_same(case, tmp_path):
    shutil.copytree(case, tmp_path / "results", ignore=shutil.ignore_patterns("plan.yaml"))
    plan = hypotest.new(tmp_path / "plans" / "mine.yaml", results=tmp_path / "results")
    text = plan.read_text()
    assert "retrospective" in text
    if "permutation" in (case / "plan.yaml").read_text():
        plan.write_text(f"{text}analysis: {{test: permutation}}\n")
    (drafted,), (written,) = (verdicts(imported(own)) for own in (plan, case / "plan.yaml"))
    if drafted.comparisons[0].estimate * written.comparisons[0].estimate < 0:  # the draft takes the names in order
        plan.write_text(plan.read_text().replace(" > ", " < "))
        (drafted,) = verdicts(imported(plan))
    assert drafted.p == pytest.approx(written.p)


def test_a_folder_without_results_drafts_nothing(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(hypotest.InputError, match="holds no table"):
        hypotest.new(tmp_path / "mine.yaml", results=tmp_path)
    assert not (tmp_path / "mine.yaml").exists()
