"""The studies that the repository ships, and the programs, links and generated pages of its docs."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

import hypotest
from hypotest.registration.lock import Lock
from tests.checks import codes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/**/README.md"))]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def programs():
    """Return the docs' Python programs, except those that tests/test_structure.py and tests/test_examples.py run."""
    pattern = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
    pages = [page for page in PAGES if not name_of(page).startswith(("docs/development.md", "docs/guides/"))]
    return [pytest.param(text, id=name_of(page)) for page in pages for text in pattern.findall(page.read_text("utf-8"))]


@pytest.mark.parametrize(
    "study",
    [
        "digits",
        "digits/pilot",
        "segmentation-recalibration",
        "circuit-faithfulness",
        "unlearning-illusion-authors",
        "sentiment-steering",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in (
                "benign-statistics-public",
                "adversarial-vulnerability-longer",
                "benign-statistics-cpu",
                "unlearning-illusion-cpu",
                "adversarial-vulnerability-cpu",
            )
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


def test_no_page_has_a_plan_that_is_never_run():
    """tests/test_examples.py runs the complete plans of the README, the tutorial and the guides."""
    pattern = re.compile(r"^```ya?ml\nformat: 1$", re.MULTILINE)
    for name in (name_of(page) for page in PAGES if pattern.search(page.read_text("utf-8"))):
        assert name in ("README.md", "docs/tutorial.md") or name.startswith("docs/guides/")


@pytest.mark.parametrize("text", programs())
def test_the_docs_program_runs(tmp_path, monkeypatch, capsys, text):
    monkeypatch.chdir(tmp_path)
    exec(text, {})
    assert capsys.readouterr().out.split() == ["8", "supported", "True"]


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
