"""Follow the README, the tutorial, the guides and the examples as a reader would, with fewer seeds and epochs.

A code block that follows the words "as `NAME`:" is saved as that file. Any other YAML block holds entries to add to the
page's plan. The page's commands then run in order.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

import hypotest
from hypotest.cli.commands import app
from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_plan

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
GUIDES = ROOT / "docs/guides"
TUTORIAL = ROOT / "docs/tutorial.md"
CODE_BLOCK = re.compile(r"(?:\bas\s`(\S+)`:\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def code_blocks(page):
    """Return each block's file name, language and text."""
    # The plans from these headings on are separate studies. tests/sources/tables/test_tools.py runs those for other
    # tools' files, and a test below runs the benchmark's script.
    return CODE_BLOCK.findall(re.split(r"\n## (?:Lightning|Your own script)\n", page.read_text("utf-8"))[0])


def commands(page):
    return [line for _, language, text in code_blocks(page) if language == "sh" for line in text.splitlines()]


def shortened(plan):
    plan = re.sub(r"seeds: (5|10)\b", "seeds: 2", plan)
    if "epochs: 8" in plan:
        # After two epochs, a network is not yet accurate enough for the plan's control.
        plan = plan.replace("epochs: 8", "epochs: 2").replace("> 0.8", "> 0.01")
    return plan


def save_files(page):
    for name, language, text in code_blocks(page):
        if name:
            Path(name).write_text(shortened(text) if language == "yaml" else text, "utf-8")
        elif language == "yaml":
            (plan_file,) = Path().glob("*.yaml")
            plan = YAML().load(plan_file)
            for section, entries in YAML().load(shortened(text)).items():
                plan.setdefault(section, {}).update(entries)
            YAML().dump(plan, plan_file)


def run_command(command):
    program, *arguments = shlex.split(command.replace("--pilot 3", "--pilot 2"), comments=True)
    if program == "hypotest":
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    elif program == "python":
        subprocess.run([sys.executable, *arguments], check=True)
    else:
        subprocess.run(command, shell=True, check=True)


def follow(page):
    save_files(page)
    for command in commands(page):
        run_command(command)


def judged_hypotheses():
    (verdict_file,) = Path().glob("analysis/*/verdict.json")
    return json.loads(verdict_file.read_text("utf-8"))["hypotheses"]


def assert_valid(status):
    hypotheses = judged_hypotheses()
    assert {hypothesis["status"] for hypothesis in hypotheses} == {status}
    assert "invalid" not in [hypothesis["verdict"] for hypothesis in hypotheses]


# The example without a plan is run by tests/cli/test_compare_command.py. The notebook, which writes its own plan, is
# run by tests/test_notebooks.py.
@pytest.mark.parametrize("name", sorted({path.parent.name for path in EXAMPLES.glob("*/*.yaml")} - {"notebook"}))
def test_an_example_runs_as_its_readme_says(name):
    for file in [*(EXAMPLES / name).glob("*.py"), *(EXAMPLES / name).glob("*.yaml")]:
        Path(file.name).write_text(shortened(file.read_text("utf-8")), "utf-8")
    follow(EXAMPLES / name / "README.md")
    assert_valid("confirmatory")


@pytest.mark.parametrize(
    ("page", "example"),
    [
        ("README.md", "own-script"),
        ("docs/tutorial.md", "own-script"),
        ("docs/guides/language-model-evals.md", "language-model-evals"),
        ("docs/guides/interventions.md", "ablation"),
    ],
)
def test_a_page_shows_the_files_of_its_example(page, example):
    shown = {name: text for name, _, text in code_blocks(ROOT / page) if (EXAMPLES / example / name).is_file()}
    assert any(name.endswith(".yaml") for name in shown)
    for name, text in shown.items():
        read = YAML(typ="safe").load if name.endswith(".yaml") else str
        assert read(text) == read((EXAMPLES / example / name).read_text("utf-8"))


def test_the_readme_has_the_commands_of_its_example():
    without_comments = [command.partition("#")[0].strip() for command in commands(ROOT / "README.md")]
    assert without_comments == [*commands(EXAMPLES / "own-script/README.md"), "pip install ."]


def test_the_tutorial_goes_through_and_its_study_can_be_amended():
    follow(TUTORIAL)
    assert_valid("confirmatory")
    assert Path("analysis/noise/export/verdicts.tex").exists()

    follow(GUIDES / "changing-a-study.md")
    assert_valid("confirmatory")

    run_command(commands(GUIDES / "clusters.md")[0])


def test_the_slurm_command_of_the_guide_has_valid_options(monkeypatch):
    class SubmittedError(Exception):
        pass

    def submit(*arguments, executor, **options):
        raise SubmittedError(executor)

    monkeypatch.setattr("hypotest.study.run", submit)
    with pytest.raises(SubmittedError) as submitted:
        run_command(commands(GUIDES / "clusters.md")[1])
    (executor,) = submitted.value.args
    assert (executor.partition, executor.gpus, executor.sbatch) == ("gpu", 1, {"account": "lab"})


@pytest.mark.parametrize(
    "guide",
    [
        "interventions",
        "regression-and-segmentation",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("own-script", "unlearning", "robustness")),
    ],
)
def test_a_guide_that_trains_networks_goes_through(guide):
    shutil.copy(EXAMPLES / "own-script/train.py", ".")
    follow(GUIDES / f"{guide}.md")
    assert_valid("confirmatory")


@pytest.mark.parametrize(
    ("guide", "status"),
    [("existing-results", "retrospective"), ("language-model-evals", "confirmatory"), ("benchmarks", "confirmatory")],
)
def test_a_guide_that_reads_a_table_gives_the_verdict_that_it_states(guide, status):
    follow(GUIDES / f"{guide}.md")
    (hypothesis,) = judged_hypotheses()
    assert (hypothesis["verdict"], hypothesis["status"]) == ("supported", status)


def test_the_benchmark_guides_script_and_networks_are_valid_plans():
    blocks = CODE_BLOCK.findall((GUIDES / "benchmarks.md").read_text("utf-8"))
    files = {name: text for name, _, text in blocks}
    for name in ("fit.py", "script.yaml", "networks.yaml"):
        Path(name).write_text(files[name].replace("seeds: 3", "seeds: 1"), "utf-8")
    (result,) = hypotest.run("script.yaml").verdicts
    assert (result.verdict, result.status, result.comparisons[0].n) == ("supported", "confirmatory", 5)
    plan = load_plan(PlanFile(Path("networks.yaml")))
    assert (plan.analysis.tasks, len(plan.models)) == ("sampled", 10)


def test_the_benchmark_template_runs():
    run_command("hypotest new mine --template benchmark")
    run_command("hypotest run preregistrations/mine.yaml")
    assert [hypothesis["verdict"] for hypothesis in judged_hypotheses()] == ["supported", "supported"]


@pytest.mark.slow
def test_the_reviewers_guide_goes_through():
    Path("analysis/digits").mkdir(parents=True)
    shutil.copy(ROOT / "analysis/digits/verdict.pdf", "analysis/digits")
    follow(GUIDES / "reviewing.md")
    assert hypotest.verify("clean.pdf").problems == ()
