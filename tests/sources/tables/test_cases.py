"""The plans in tests/cases/tables, whose second lines give the p that scipy or a closed form gives."""

import re
import shutil
from pathlib import Path

import pytest

import hypotest
from tests.sources.tables.studies import imported, verdicts, write_files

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


def runs(path, *models):
    return {path.format(m, s): {"lr": 0.1, "rmse": 1 + i + s * s} for i, m in enumerate(models) for s in range(3)}


@pytest.mark.parametrize(
    ("files", "terms"),
    [
        (runs("{}_{}.json", "base", "ours_aug"), {"base", "ours_aug"}),
        (runs("{}_s{}.json", "lr0.1", "lr0.2"), {"lr0.1", "lr0.2"}),
        (runs("rank_{}/seed_{}.json", 4, 8), {"model[4]", "model[8]"}),
        (
            {"r.csv": "method,seed,metric,value\n" + "".join(f"{m},{s},rmse,{s}\n" for m in "ab" for s in (0, 1))},
            {"a", "b"},
        ),
    ],
)
def test_a_draft_finds_the_models_and_seeds_in_names(tmp_path, files, terms):
    write_files(tmp_path / "results", files)
    design = imported(hypotest.new(tmp_path / "mine.yaml", results=tmp_path / "results")).design
    assert {(cell.model, cell.measure) for cell in design.cells} == {(term, "rmse") for term in terms}
    assert design.claims[0].budget > 1
