import re
import subprocess
import sys
from pathlib import Path

import pypdf
import pytest
from typer.testing import CliRunner

from hypotest import Progress
from hypotest.cli.commands import app
from hypotest.cli.progress import show_progress

PLAN = "preregistrations/mine.yaml"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hypotest(*arguments, status=0):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def edit(before, after):
    text = Path(PLAN).read_text(encoding="utf-8")
    assert before in text
    Path(PLAN).write_text(text.replace(before, after), encoding="utf-8")


def test_a_study_of_a_table_from_new_to_verify():
    hypotest("new", "mine", "--template", "table")
    assert "n for 80%" in hypotest("check", PLAN)
    assert "Locked as version 1" in hypotest("register", PLAN)
    assert "2 hypotheses: 2 supported" in hypotest("run", PLAN, "--out", "out")
    edit("margin: 0.005", "margin: 0.03")
    assert "hypotest amend" in hypotest("run", PLAN, status=2)
    assert "margin: 0.005 -> 0.03" in hypotest("amend", PLAN, "--reason", "A higher bar.")
    assert "1 supported, 1 refuted" in hypotest("report", PLAN, "--out", "out")
    assert "Verified: the report follows" in hypotest("verify", "out/analysis/mine/verdict.pdf")

    writer = pypdf.PdfWriter(clone_from="out/analysis/mine/verdict.pdf")
    writer.remove_page(1)
    writer.write("short.pdf")
    assert "Not verified" in hypotest("verify", "short.pdf", status=1)
    assert "not a PDF" in hypotest("verify", PLAN, status=2)


@pytest.mark.slow
def test_the_default_template_runs_and_shows_progress():
    hypotest("new", "mine")
    output = hypotest("run", PLAN, "--device", "cpu")
    assert "Trials 0%" in output and "own_class_hurts_more (confirmatory" in output
    assert output.endswith(f"Report: {Path('analysis/mine/verdict.pdf')}\n")
    assert re.search(r"(\d+) trials, \1 of them finished", hypotest("check", PLAN))


def test_a_mistake_names_file_line_and_remedy_before_anything_is_written():
    hypotest("new", "mine")
    edit("predict: own < other", "predict: own < ohter")
    line = next(n for n, text in enumerate(Path(PLAN).read_text().split("\n"), 1) if "ohter" in text)
    for verb in ("check", "register", "run"):
        output = hypotest(verb, PLAN, status=2)
        assert f"{Path(PLAN)}:{line}: " in output and 'Did you mean "other"?' in output
    assert {path.name for path in Path().rglob("*.*")} == {"mine.yaml", "hypotest.schema.json"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("new", "mine"), "already exists"),
        (("run", PLAN, "--gpus", "2"), "Add --executor slurm"),
        (("run", PLAN, "--executor", "pbs"), "Use local or slurm"),
        (("run", PLAN, "--executor", "slurm", "--sbatch", "--time=5"), "Use --time"),
        (("new", "other", "--template", "tabel"), 'Did you mean "table"?'),
        (("run", "absent.yaml"), "cannot be read"),
        (("run", PLAN, "--device", "abacus"), "cpu"),
        (("run", PLAN, "--pilot", "0"), "from 1"),
        (("run", PLAN, "--out", PLAN), "not a folder"),
        (("report", PLAN), "no stored trials"),
        (("amend", PLAN, "--reason", "Why not."), "not been registered"),
    ],
)
def test_bad_input_exits_with_2(arguments, words):
    hypotest("new", "mine")
    assert words in hypotest(*arguments, status=2)
    assert not Path(PLAN).with_suffix(".lock").exists()


def test_output_that_cannot_be_written_exits_with_1():
    hypotest("new", "mine", "--template", "table")
    Path("trials").write_text("in the way")
    assert "could not be written" in hypotest("run", PLAN, status=1)


def test_help_loads_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "hypotest", "--help"], capture_output=True, text=True, check=True
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and "verify" in done.stdout
    assert not imported & {"torch", "numpy", "polars", "scipy", "pydantic", "matplotlib"}


def test_a_log_has_a_line_for_each_step_and_none_for_each_count(capsys):
    with show_progress() as listener:
        for task in ("Decoding: 1 of 3", "Decoding: 2 of 3", "Decoding: 3 of 3", "Analysing"):
            listener(Progress(task))
    assert capsys.readouterr().err.splitlines() == ["Decoding: 1 of 3", "Analysing"]


@pytest.mark.parametrize("template", ["evals", pytest.param("command", marks=pytest.mark.slow)])
def test_the_templates_of_items_and_of_a_script_run(template):
    hypotest("new", "mine", "--template", template)
    assert "1 hypothesis: 1 supported" in hypotest("run", PLAN)
    assert "Verified" in hypotest("verify", "analysis/mine/verdict.pdf")


def test_a_plan_is_drafted_from_results_and_said_to_be_retrospective():
    hypotest("new", "made", "--template", "table")
    assert "retrospective" in hypotest("new", "mine", "--from", "preregistrations")
    assert "has not been filled in" in hypotest("check", PLAN, status=2)
