"""Reproducing a report: honest and forged studies, the author's project, and the reviewer's consent."""

import dataclasses
import json
import shutil
import sys
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

import hypotest
from hypotest.cli.commands import app
from hypotest.study import looks
from hypotest.study.reproduction.project import ProjectFiles
from tests.checks import codes, find_note, raises
from tests.sources.commands import studies as commands
from tests.sources.networks import studies as networks
from tests.study import test_verify

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(autouse=True)
def reviewers_cache(tmp_path_factory, monkeypatch):
    """Each test is another reviewer."""
    folder = tmp_path_factory.mktemp("reviewer")
    monkeypatch.setenv("HYPOTEST_CACHE", str(folder))
    return folder


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A finished study whose script is attached, and reads a settings file above the plan's folder, which is not."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "settings.txt").write_text("0")
    extra = 'result["accuracy"] += float(open("../settings.txt").read())'
    plan = commands.study(folder / "plans", extra, attach_code=True, inputs=["../settings.txt"])
    shutil.copy(commands.run(plan).pdf, folder / "verdict.pdf")
    shutil.copy(hypotest.report(plan, plan.parent, anonymous=True).pdf, folder / "anonymous.pdf")
    return folder


def forge(plan, monkeypatch, table, value):
    """Run a study with one of its tables altered before it is hashed, so that the report passes verification."""
    collect = looks.collect_by_looks

    def collect_altered(*arguments):
        measured = collect(*arguments)
        return dataclasses.replace(
            measured, **{table: getattr(measured, table).with_columns(value=value)}
        ).with_hashes()

    with monkeypatch.context() as patch:
        patch.setattr(looks, "collect_by_looks", collect_altered)
        return hypotest.run(plan, plan.parent).pdf


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_spot_check_grows_into_a_full_rerun_and_leaves_the_project_alone(project):
    before = contents(project)
    spot = hypotest.reproduce(project / "verdict.pdf", project=project, runs=1, yes=True)
    assert (spot.outcome, spot.is_complete, spot.runs.made, spot.verdicts) == ("identical", False, 2, ())
    assert {(trial.model, trial.seed): trial.rerun for trial in spot.trials} == commands.right_values(spot.seeds)
    full = hypotest.reproduce(project / "verdict.pdf", project=project, yes=True)
    assert (full.outcome, full.is_complete, full.runs.made, full.runs.reused) == ("identical", True, 2, 2)
    assert [verdict.rerun for verdict in full.verdicts] == [verdict.reported for verdict in full.verdicts] != []
    assert contents(project) == before
    # Runs whose inputs were edited in the reviewer's folder are made again, from the checked files.
    next(full.folder.rglob("settings.txt")).write_text("0.1")
    again = hypotest.reproduce(project / "verdict.pdf", project=project, yes=True)
    assert (again.outcome, again.runs.made) == ("identical", 4)


def test_nothing_is_run_or_written_without_a_yes(project, reviewers_cache):
    result = CliRunner().invoke(
        app, ["reproduce", str(project / "verdict.pdf"), "--project", str(project)], input="y\n"
    )
    assert result.exit_code == 2 and "train.py {seed}" in result.stderr and "--yes" in result.stderr
    with raises("consent_needed", "train.py"):
        hypotest.reproduce(project / "verdict.pdf", project=project)
    assert not (reviewers_cache / "reproductions").exists()


def test_each_missing_or_changed_input_is_named(project, tmp_path):
    with raises("inputs_unavailable", "../settings.txt is missing", "--project"):
        hypotest.reproduce(project / "verdict.pdf", yes=True)
    copy = shutil.copytree(project, tmp_path / "copy")
    (copy / "settings.txt").write_text("1")
    (copy / "plans/train.py").unlink()
    with raises("inputs_unavailable", "../settings.txt differs", "train.py is missing"):
        hypotest.reproduce(project / "anonymous.pdf", project=copy, yes=True)


def test_an_anonymous_report_needs_the_authors_lock(project):
    with raises("needed_texts_withheld", "--project"):
        hypotest.reproduce(project / "anonymous.pdf", yes=True)
    assert hypotest.reproduce(project / "anonymous.pdf", project=project, runs=1, yes=True).outcome == "identical"


def test_invented_values_are_different_although_the_project_has_cached_them(tmp_path, monkeypatch):
    extra = 'result = json.load(open(f"cached-{gain}")) if os.path.exists(f"cached-{gain}") else result'
    plan = commands.study(tmp_path, extra)
    pdf = forge(plan, monkeypatch, "trials", pl.when(model="new").then(0.95).otherwise("value"))
    (tmp_path / "cached-0.2").write_text('{"accuracy": 0.95}')
    assert hypotest.verify(pdf).passed
    result = CliRunner().invoke(app, ["reproduce", str(pdf), "--project", str(tmp_path), "--yes", "--json"])
    printed = json.loads(result.stdout)
    assert (result.exit_code, printed["outcome"], printed["reasons"][0]["code"]) == (1, "different", "shift")


def test_a_run_that_fails_here_is_not_an_outcome_and_is_tried_again(tmp_path, monkeypatch):
    pdf = commands.run(commands.study(tmp_path, 'assert "BROKEN" not in os.environ', attach_code=True)).pdf
    monkeypatch.setenv("BROKEN", "1")
    with raises("rerun_failed", "log.txt", kind=hypotest.RunError):
        hypotest.reproduce(pdf, runs=1, yes=True)
    monkeypatch.delenv("BROKEN")
    assert hypotest.reproduce(pdf, runs=1, yes=True).outcome == "identical"


def test_altered_block_sums_are_different_although_every_trial_is_true(tmp_path, monkeypatch):
    plan = networks.write_plan(tmp_path, conditions={"global": {}, "same": {"swap": "same_class"}})
    accuracy = (pl.col("value").sum() / pl.col("size").sum()).over("condition", "seed")
    pdf = forge(plan, monkeypatch, "block_sums", (pl.col("value") + accuracy * pl.col("size")) / 2)
    result = hypotest.reproduce(pdf, runs=1)  # Built-in networks and data need no consent.
    assert all(trial.is_equal for trial in result.trials)
    assert (result.outcome, codes(result.reasons)) == ("different", ["example_spread"])


def test_one_edited_accuracy_is_different_if_the_other_seed_gives_the_same_weights(tmp_path, monkeypatch):
    plan = networks.write_plan(tmp_path, conditions={"global": {}, "same": {"swap": "same_class"}})
    edited = pl.col("value") + pl.when(condition="global", seed=1).then(2 / 597).otherwise(0)
    result = hypotest.reproduce(forge(plan, monkeypatch, "trials", edited))
    assert result.outcome == "different"
    find_note(result.reasons, "exact_repeat", "seed 1")


def test_a_table_is_read_again_and_must_match_exactly(tmp_path):
    pdf = test_verify.study(tmp_path)
    with raises("table_needs_project", "--project"):
        hypotest.reproduce(pdf)
    assert hypotest.reproduce(pdf, project=tmp_path).outcome == "identical"
    (table,) = tmp_path.glob("*.csv")
    table.write_text(table.read_text().replace("0.7", "0.7001", 1))
    result = hypotest.reproduce(pdf, project=tmp_path)
    assert result.outcome == "different"
    find_note(result.reasons, "trial_differs", "0.7001")
    with raises("report_not_verified"):
        hypotest.reproduce(test_verify.with_files(pdf, tmp_path, verdict_json=b"{}"), project=tmp_path)


def test_a_report_of_format_2_with_looks_reruns_only_the_seeds_that_it_reached():
    folder = STORED / "format-2"
    result = hypotest.reproduce(folder / "analysis/command-looks/verdict.pdf", project=folder, yes=True)
    stored = pl.read_parquet(folder / "trials/command-looks/trials.parquet")
    assert result.outcome == "identical" and result.is_complete
    assert sorted(trial.rerun for trial in result.trials) == sorted(stored["value"])


def test_the_seeds_are_drawn_anew_for_each_reviewer():
    previews = []
    for _ in range(3):
        with raises("consent_needed"):
            hypotest.reproduce(
                Path(__file__).parents[2] / "analysis/digits/verdict.pdf", runs=5, confirm=previews.append
            )
        if len({preview.seeds for preview in previews}) > 1:
            break
    # Three draws of 5 out of 10 seeds are all equal once in 63,504 times.
    assert len({preview.seeds for preview in previews}) > 1
    assert (previews[0].n_runs, previews[0].n_reported_runs, previews[0].needs_consent) == (5, 10, False)


def test_names_that_climb_out_of_the_plans_folder_stay_inside_the_reproduction(tmp_path):
    files = ProjectFiles(attached={"../../../up.py": b"", "lib/down.py": b""})
    top = tmp_path / "a/b/c/top"
    files.write(files.nested_plan_folder(top, original=None))
    assert len(contents(top)) == len(contents(tmp_path)) == 2


def test_an_attachment_with_an_absolute_path_is_never_written(tmp_path):
    script = tmp_path / "elsewhere/train.py"
    script.parent.mkdir()
    commands.write_script(script.parent)
    model = {"command": f"python -S {script} {{seed}} {{gain}} {{out}}"}
    plan = commands.study(tmp_path / "deep/er/study", model=model, attach_code=True)
    result = commands.run(plan)
    assert result.attached_code == (str(script),)
    script.unlink()
    with raises("inputs_unavailable", script):
        hypotest.reproduce(result.pdf, yes=True)
    assert not script.exists()


def test_an_attached_function_is_imported_only_after_a_yes(tmp_path):
    marker = tmp_path / "imported"
    folder = tmp_path / "study"
    conditions = {"global": {}, "faint": {"transform": "mine.py:faint"}}
    plan = networks.write_plan(folder, conditions=conditions, attach_code=True)
    (folder / "mine.py").write_text(f"open({str(marker)!r}, 'w').close()\ndef faint(image):\n    return image / 2\n")
    pdf = shutil.copy(hypotest.run(plan, folder).pdf, tmp_path)
    shutil.rmtree(folder)
    marker.unlink()
    with raises("consent_needed", "mine.py:faint"):
        hypotest.reproduce(pdf)
    assert not marker.exists()
    assert hypotest.reproduce(pdf, runs=1, yes=True).outcome == "identical" and marker.exists()


def test_kept_runs_are_compared_with_the_amended_code(tmp_path):
    plan = commands.study(tmp_path, attach_code=True)
    commands.run(plan)
    commands.write_script(tmp_path, 'result["accuracy"] -= gain')
    hypotest.amend(plan, "Tidy up.", keep_runs=True, replay=False, out=tmp_path)
    result = hypotest.reproduce(commands.run(plan).pdf, yes=True)
    assert result.outcome == "different" and "runs_were_kept" in codes(result.notes)


def test_without_torch_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with raises("missing_library", "hypotest-verdicts", kind=hypotest.RunError):
        hypotest.reproduce(STORED / "format-1/analysis/built-in/verdict.pdf")
