"""The author's source files in a report."""

import json
import subprocess
from importlib.metadata import version

import pytest

import hypotest
from hypotest.cli.results import show_result
from tests.checks import find_note
from tests.sources.commands import studies as commands
from tests.sources.networks import studies as networks
from tests.study.results import text_of
from tests.study.test_verify import attached, problems_by_step, with_files

MINE = "import certifi\nfrom helpers import dim\nimport settings\n\ndef faint(image):\n    return dim(image)\n"


def code_in(pdf):
    return {name: content.decode() for name, content in attached(pdf).items() if name.startswith("code-")}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("functions")
    (folder / "mine.py").write_text(MINE)
    (folder / "helpers.py").write_text("def dim(image):\n    return image / 2\n")
    (folder / "settings.py").write_text("KEY = 'hunter2'\n")
    conditions = {"global": {}, "faint": {"transform": "mine.py:faint"}}
    return hypotest.run(networks.write_plan(folder, conditions=conditions, attach_code=True), folder)


def test_functions_are_attached_and_listed_but_no_settings(study, capsys):
    assert sorted(code_in(study.pdf)) == ["code-1-helpers.py", "code-2-mine.py"]
    assert code_in(study.pdf)["code-2-mine.py"] == MINE and b"hunter2" not in b"".join(attached(study.pdf).values())
    show_result(study)
    assert "Attached to the report: helpers.py" in capsys.readouterr().out
    text = text_of(study.pdf)
    assert "2 of 3 source files" in text and f"certifi {version('certifi')}" in text
    find_note(study.warnings[:1], "source_files_withheld", "settings.py")
    found = hypotest.verify(study.pdf)
    assert found.complete and "code" in [step.name for step in found.steps]


def test_other_code_than_was_locked_fails(study, tmp_path):
    altered = with_files(study.pdf, tmp_path, **{"code-2-mine_py": b"x = 1"})
    find_note(problems_by_step(altered)["code"], "source_file_altered", "mine.py")
    added = with_files(study.pdf, tmp_path, **{"code-9-a_py": b"x = 1"})
    find_note(problems_by_step(added)["code"], "unlisted_source_file")
    fewer = json.dumps(json.loads(attached(study.pdf)["code.json"])[1:]).encode()
    hidden = with_files(study.pdf, tmp_path, code_json=fewer, **{"code-1-helpers_py": None})
    find_note(problems_by_step(hidden)["code"], "source_file_omitted", "helpers.py")


def test_it_is_no_part_of_the_lock_and_never_in_an_anonymous_report(tmp_path):
    (tmp_path / "config.yaml").write_text("key: hunter2\n")
    plan = commands.study(tmp_path, "import certifi", commands.WITH_PACKAGES)
    plain = commands.run(plan).pdf
    assert not code_in(plain) and "code is not attached" in text_of(plain)
    assert f"certifi {version('certifi')}" in text_of(plain)
    lock = plan.with_suffix(".lock").read_bytes()
    commands.study(tmp_path, "import certifi", commands.WITH_PACKAGES, attach_code=True)
    assert list(code_in(hypotest.report(plan, tmp_path).pdf)) == ["code-1-train.py"]
    anonymous = hypotest.report(plan, tmp_path, anonymous=True).pdf
    assert not code_in(anonymous) and "certifi" not in text_of(anonymous)
    assert plan.with_suffix(".lock").read_bytes() == lock
    (tmp_path / "train.py").unlink()
    result = hypotest.report(plan, tmp_path)
    assert not code_in(result.pdf)
    find_note(result.warnings, "locked_files_unavailable", "train.py")


def test_settings_in_any_folder_and_what_git_ignores_stay_out(tmp_path):
    private = ["configs/prod/db.py", ".hidden/aws/prod.py", "configuration.py", "mine.py"]
    for name in (*private, "lib/nets.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("KEY = 1\n")
    (tmp_path / ".gitignore").write_text("mine.py\n")
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    result = commands.run(commands.study(tmp_path, model={"code": [*private, "lib/nets.py"]}, attach_code=True))
    assert result.attached_code == ("lib/nets.py", "train.py") and len(code_in(result.pdf)) == 2
    find_note(hypotest.verify(result.pdf).notes, "source_files_unattached", *private)
    unlisted = [file for file in json.loads(attached(result.pdf)["code.json"]) if file["path"] != "mine.py"]
    found = problems_by_step(with_files(result.pdf, tmp_path, code_json=json.dumps(unlisted).encode()))
    find_note(found["code"], "source_file_omitted")
