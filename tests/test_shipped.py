"""The studies and the examples that the repository ships."""

import re
import shutil
from pathlib import Path

import pytest

import hypotest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [pytest.param(text, id=page.name) for page in PAGES for text in pattern.findall(page.read_text("utf-8"))]


@pytest.mark.parametrize("pdf", ["digits/verdict.pdf", "digits/pilot/verdict.pdf", "benign-statistics-cpu/verdict.pdf"])
def test_the_committed_reports_verify(pdf):
    assert hypotest.verify(ROOT / "analysis" / pdf).problems == ()


@pytest.mark.parametrize(
    ("name", "trained", "derived"), [("benign-statistics", 40, 0), ("unlearning-illusion", 15, 100)]
)
def test_the_paper_scale_plans_pass_their_check_without_any_data(tmp_path, name, trained, derived):
    check = hypotest.check(ROOT / f"preregistrations/{name}.yaml", tmp_path)
    assert (check.work.networks_to_train, check.work.networks_to_derive) == (trained, derived)
    assert [warning.partition(",")[0] for warning in check.warnings] == ["Not there yet"]


def test_the_demo_adds_nothing_to_its_lock(tmp_path):
    class StartedError(Exception):
        pass

    def stop_at_the_first_trial(progress):
        if progress.fraction is not None:
            raise StartedError

    folder = shutil.copytree(ROOT / "preregistrations", tmp_path / "preregistrations")
    with pytest.raises(StartedError):
        hypotest.run(folder / "digits.yaml", tmp_path, progress=stop_at_the_first_trial)
    assert (folder / "digits.lock").read_bytes() == (ROOT / "preregistrations/digits.lock").read_bytes()


@pytest.mark.parametrize("text", examples("yaml"))
def test_the_docs_plans_are_valid(tmp_path, text):
    (tmp_path / "example.yaml").write_text(text, encoding="utf-8")
    assert hypotest.check(tmp_path / "example.yaml", tmp_path).work.trials > 0


@pytest.mark.parametrize("text", examples("python"))
def test_the_docs_program_runs(tmp_path, monkeypatch, capsys, text):
    monkeypatch.chdir(tmp_path)
    exec(text, {})
    assert capsys.readouterr().out.split() == ["5", "supported", "True"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
