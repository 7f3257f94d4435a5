"""The studies and the examples that the repository ships."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import hypotest
from hypotest.cli.commands import app
from hypotest.registration.lock import Lock
from tests.checks import codes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = "docs/tutorial.md"
SLOW_PAGES = ["docs/guides/robustness.md"]
RUNS = [(optimizer, task) for optimizer in ("sgd", "lion") for task in ("birds", "cars")]
TRAIN = """
import json, sys
given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
json.dump({"test_acc": 0.8 + int(given["--seed"]) / 100}, open(given["--out"] + "/metrics.json", "w"))
"""


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def examples(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    found = ((name_of(page), text) for page in PAGES for text in pattern.findall(page.read_text("utf-8")))
    return [pytest.param(text, id=name, marks=[pytest.mark.slow] if name in SLOW_PAGES else []) for name, text in found]


@pytest.mark.parametrize(
    "study",
    [
        "digits",
        "digits/pilot",
        "adversarial-vulnerability-longer",
        "benign-statistics-public",
        "unlearning-illusion-authors",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("benign-statistics-cpu", "unlearning-illusion-cpu", "adversarial-vulnerability-cpu")
        ),
    ],
)
def test_the_committed_reports_verify(study):
    verification = hypotest.verify(ROOT / "analysis" / study / "verdict.pdf")
    assert verification.problems == verification.outdated == ()
    assert ("default_rule_differs" in codes(verification.notes)) == study.endswith("-cpu")


@pytest.mark.parametrize(
    ("name", "trained", "derived"),
    [("benign-statistics", 84, 0), ("unlearning-illusion", 48, 408), ("adversarial-vulnerability", 396, 0)],
)
def test_the_paper_scale_plans_pass_their_check_without_any_data(tmp_path, name, trained, derived):
    check = hypotest.check(ROOT / f"preregistrations/{name}.yaml", tmp_path)
    assert (check.work.networks_to_train, check.work.networks_to_derive) == (trained, derived)
    assert codes(check.warnings) == ["missing_files_not_checked"]


def test_the_demo_works_on_a_copy_whose_lock_notes_a_rerun(tmp_path):
    class StartedError(Exception):
        pass

    def stop_at_the_first_trial(progress):
        if progress.fraction is not None:
            raise StartedError

    assert "run build/demo/digits.yaml --out build/demo" in (ROOT / "Makefile").read_text()
    folder = shutil.copytree(ROOT / "preregistrations", tmp_path / "preregistrations")
    with pytest.raises(StartedError):
        hypotest.run(folder / "digits.yaml", tmp_path, progress=stop_at_the_first_trial)
    lock = Lock.read(folder / "digits.lock")
    assert lock.entries[:-1] == Lock.read(ROOT / "preregistrations/digits.lock").entries and lock.runs[-1].is_rerun


def shortened(plan):
    return re.sub(r"seeds: \d+", "seeds: 2", plan).replace("epochs: 8", "epochs: 2").replace("[2, 4, 8]", "[0, 1, 2]")


@pytest.mark.parametrize(
    "text", [plan for plan in examples("yaml") if plan.id != TUTORIAL and "format: 1" in plan.values[0]]
)
def test_the_docs_plans_run(tmp_path, text):
    rows = [f"finished,{s},{name},{task},{80 + s + len(name)}" for s in (0, 1) for name, task in RUNS]
    (tmp_path / "export.csv").write_text("\n".join(["State,seed,optimizer,task,eval/top1", *rows]))
    (tmp_path / "train.py").write_text(TRAIN)
    (tmp_path / "example.yaml").write_text(shortened(text), encoding="utf-8")
    verdicts = hypotest.run(tmp_path / "example.yaml", tmp_path).verdicts
    assert "invalid" not in [hypothesis.verdict for hypothesis in verdicts.hypotheses]


def test_the_tutorial_goes_through(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (plan,), commands = ([p.values[0] for p in examples(kind) if p.id == TUTORIAL] for kind in ("yaml", "sh"))
    Path("contrast.yaml").write_text(shortened(plan), encoding="utf-8")
    for command in "".join(commands).splitlines():
        result = CliRunner().invoke(app, command.replace("--pilot 3", "--pilot 2").split()[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert "Verified: the report follows" in result.output


@pytest.mark.parametrize("text", [program for program in examples("python") if program.id != "docs/development.md"])
def test_the_docs_program_runs(tmp_path, monkeypatch, capsys, text):
    monkeypatch.chdir(tmp_path)
    exec(text, {})
    assert capsys.readouterr().out.split() == ["7", "supported", "True"]


def test_the_generated_pages_are_current():
    pages = runpy.run_path(ROOT / "tools/reference.py")["build_pages"]()
    outdated = [path.name for path, text in pages.items() if path.read_text("utf-8") != text]
    assert pages and not outdated, "Run: python tools/reference.py"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
