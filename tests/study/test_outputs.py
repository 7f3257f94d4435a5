"""hypotest replaces only what it wrote for the same study, and only once the new file is whole."""

import polars as pl
import pytest

import hypotest
from tests.checks import raises
from tests.study.results import claim, rows_of, text_of, write_plan, write_table

VALUES = {"x": [1.0, 2.0], "y": [3.0, 4.5]}


def study(folder, title="One", **entries):
    folder.mkdir(exist_ok=True)
    write_table(folder, rows_of(VALUES))
    return write_plan(folder, {"h": claim("x < y")}, title=title, **entries)


def contents(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("has_record", "code"), [(True, "folder_of_other_study"), (False, "unrecorded_output_file")])
def test_two_plans_of_one_name_do_not_share_their_outputs(tmp_path, has_record, code):
    first, second = study(tmp_path / "a"), study(tmp_path / "b", "Other")
    hypotest.run(first, tmp_path)
    if not has_record:  # as in a fresh clone
        (tmp_path / "trials/study/store/study.json").unlink()
    before = contents(tmp_path)
    for verb in (hypotest.run, hypotest.report, hypotest.export):
        with raises(code, "--out"):
            verb(second, tmp_path)
    assert contents(tmp_path) == before
    assert hypotest.run(first, tmp_path).verdicts.title == "One"


def test_a_plan_that_moves_with_its_lock_keeps_its_outputs(tmp_path):
    hypotest.run(study(tmp_path / "a"), tmp_path)
    assert hypotest.report((tmp_path / "a").rename(tmp_path / "b") / "study.yaml", tmp_path).pdf.exists()


def test_a_table_among_the_outputs_is_not_overwritten(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = study(tmp_path, table="trials/study/trials.parquet")
    with raises("table_is_an_output"):
        hypotest.register(plan)
    (tmp_path / "trials/study").mkdir(parents=True)
    pl.read_csv(tmp_path / "results.csv").write_parquet(tmp_path / "trials/study/trials.parquet")
    before = contents(tmp_path)
    with raises("unrecorded_output_file"):
        hypotest.run(plan, tmp_path)
    assert contents(tmp_path) == before


def test_an_export_replaces_only_its_own_unedited_files(tmp_path):
    plan, paper = study(tmp_path), tmp_path / "paper"
    hypotest.run(plan, tmp_path)
    paper.mkdir()
    (paper / "summary.md").write_text("My own.")
    with raises("export_would_overwrite"):
        hypotest.export(plan, tmp_path, to=paper)
    assert contents(paper) == {paper / "summary.md": b"My own."}

    (paper / "summary.md").unlink()
    earlier = hypotest.export(plan, tmp_path, to=paper)
    (paper / "figures/mine.svg").write_text("My own.")
    hypotest.amend(write_plan(tmp_path, {"renamed": claim("x < y")}, title="One"), "A name.")
    hypotest.report(plan, tmp_path)
    later = hypotest.export(plan, tmp_path, to=paper)
    assert (
        set(paper.glob("figures/*")) == {*later.figures, paper / "figures/mine.svg"}
        and later.figures != earlier.figures
    )

    other = hypotest.run(study(tmp_path / "b", "Other"), tmp_path / "b").pdf
    with raises("export_would_overwrite"):
        hypotest.export(other, to=paper)
    later.markdown.write_text("Edited.")
    with raises("export_would_overwrite"):
        hypotest.export(plan, tmp_path, to=paper)


@pytest.mark.parametrize("change", ["table", "amendment"])
def test_an_outdated_report_is_not_exported_for_its_plan(tmp_path, change):
    pdf = hypotest.run(plan := study(tmp_path), tmp_path).pdf
    if change == "table":
        write_table(tmp_path, rows_of(VALUES | {"x": [9.0, 8.0]}))
    else:
        hypotest.amend(study(tmp_path, "Reworded"), "A title.")
    with raises("outdated_report"):
        hypotest.export(plan, tmp_path)
    assert hypotest.export(pdf).markdown.exists()


def test_each_version_of_a_plan_keeps_its_pdf(tmp_path):
    first = hypotest.register(plan := study(tmp_path), pdf=True).pdf
    before = first.read_bytes()
    hypotest.amend(study(tmp_path, "Reworded"), "A title.")
    second = hypotest.register(plan, pdf=True).pdf
    assert (first.read_bytes(), second.name) == (before, "study-v2.pdf") and "Reworded" in text_of(second)
    assert hypotest.register(plan, pdf=True).pdf == second
