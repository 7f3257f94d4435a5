"""`hypotest compare` and the gate, through the commands that their guides give."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from hypotest.cli.commands import app
from hypotest.spec.errors import TrialsOnly
from tests.checks import states
from tests.sources.tables.studies import write_files
from tests.sources.tables.test_tools import PLANS, TOOLS

ROOT = Path(__file__).parents[2]
QUICK_GUIDE = (ROOT / "docs/guides/quick-comparison.md").read_text("utf-8")
GATE_GUIDE = (ROOT / "docs/guides/ci-gate.md").read_text("utf-8")
TOOL_COMMANDS = dict(re.findall(r"(?m)^# (.+)\n(hypotest compare (?:.*\\\n)*.*)", QUICK_GUIDE))
RESULTS_CSV = re.search(r"(?s)```csv\n(.*?)```", QUICK_GUIDE)[1]
FIRST_COMMAND = 'hypotest compare results.csv --model method --measure acc --predict "ours > base"'


@pytest.fixture(autouse=True)
def _beside_the_guides_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hypotest.stats.mcmc.is_installed", lambda: False)  # The fits are slow.
    Path("results.csv").write_text(RESULTS_CSV)


def invoke(command):
    _, *arguments = shlex.split(command.replace("\\\n", " "))
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def copy_gate_example():
    shutil.copytree(ROOT / "examples/ci-gate", ".", dirs_exist_ok=True)
    subprocess.run([sys.executable, "make_logs.py"], check=True)


@pytest.mark.parametrize("tool", PLANS)
def test_each_tool_goes_from_its_files_to_a_verdict_in_one_command(tool, tmp_path):
    files, values = TOOLS[tool]()
    write_files(tmp_path, files)
    first, second = dict.fromkeys(model for model, _ in values)
    command = TOOL_COMMANDS[tool].replace("ours > base", f"{first} > {second}")
    done = invoke(f"{command} --json")
    assert done.exit_code == 0, done.output
    (hypothesis,) = json.loads(done.stdout)["hypotheses"]
    assert hypothesis["verdict"] != "invalid"
    (comparison,) = hypothesis["comparisons"]
    for side in (comparison["left"], comparison["right"]):
        runs = [value for (model, _), value in values.items() if model == side["label"]]
        assert side["mean"] == pytest.approx(sum(runs) / len(runs))


@pytest.mark.parametrize(
    ("command", "output"), re.findall(r"(?s)```sh\n(hypotest [^`]*?)\n```\n\n```text\n(.*?)```", QUICK_GUIDE)
)
def test_the_guide_shows_the_real_output(command, output):
    assert invoke(command).output == output


def test_the_suggested_command_keeps_the_other_flags():
    done = invoke('hypotest compare results.csv --predict "ours > base" --require supported')
    (command,) = re.findall(r"(?m)^ *(hypotest compare .*)", done.stderr)
    suggested = command.replace("COLUMN", "method", 1).replace("COLUMN", "acc")
    assert done.exit_code == 2 and "--require supported" in suggested
    assert invoke(suggested).exit_code == 0


def test_the_gate_example_passes_an_equal_checkpoint_and_blocks_a_worse_or_incomplete_one():
    copy_gate_example()
    gate = Path("gate.sh").read_text()
    assert gate in GATE_GUIDE and Path("test_gate.py").read_text() in GATE_GUIDE
    done = invoke(gate)
    assert done.exit_code == 0 and done.output in GATE_GUIDE
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_gate.py"], check=True)
    (log,) = Path("out/new").iterdir()
    text = log.read_text()
    for changed, verdict in {
        text.replace('"acc": 1.0', '"acc": 0.0', 50): "inconclusive",
        text.replace('"acc": 1.0', '"acc": 0.0', 150): "refuted",
        text.partition("\n")[2]: "invalid",
    }.items():
        log.write_text(changed)
        done = invoke(f"{gate} --json")
        assert (done.exit_code, json.loads(done.stdout)["hypotheses"][0]["verdict"]) == (3, verdict)


def test_the_gate_for_inspect_reads_its_logs(tmp_path):
    write_files(tmp_path, TOOLS["Inspect"]()[0])
    command = re.search(r"(?s)```sh\n(hypotest compare \"logs/\*\.eval.*?)```", GATE_GUIDE)[1]
    command = command.replace("`openai/new` > `openai/old`", "b > a").replace("5000", "12")
    done = invoke(f"{command} --json")
    assert done.exit_code == 3
    assert json.loads(done.stdout)["hypotheses"][0]["comparisons"][0]["estimate"] == pytest.approx(0.25 - 0.75 + 0.01)


@pytest.mark.parametrize(("margin", "status"), [(0, 0), (5, 3)])
def test_run_and_report_have_the_gate_too(margin, status):
    assert invoke(f"{FIRST_COMMAND} --margin {margin} --save mine.yaml --require supported").exit_code == status
    for subcommand in ("run", "report"):
        done = invoke(f"hypotest {subcommand} mine.yaml --json --require supported")
        assert done.exit_code == status
        assert done.stdout == Path("analysis/mine/verdict.json").read_text("utf-8")


def test_a_machine_that_cannot_judge_does_not_pass_the_gate(monkeypatch):
    def store_trials(*arguments, **options):
        raise TrialsOnly("The trials are stored.", code="missing_library")

    monkeypatch.setattr("hypotest.study.run", store_trials)
    assert invoke("hypotest run mine.yaml").exit_code == 0
    assert invoke("hypotest run mine.yaml --require supported").exit_code == 1


def test_the_table_alone_warns_of_a_row_that_cannot_be_compared():
    Path("results.csv").write_text(f"{RESULTS_CSV}Total,30,1148.8\n")
    done = invoke("hypotest compare results.csv --model method --measure acc --markdown")
    assert states(done.stderr, "Total", "invalid")


def test_flags_become_the_keys_of_the_plan():
    flags = "--where method!=mixup --where method!=other --range 0,1 --scale 0.01 --seeds 0,1,2 --unpaired --skew 0"
    assert invoke(f"{FIRST_COMMAND} {flags} --save mine.yaml").exit_code == 0
    plan = " ".join(Path("mine.yaml").read_text().split())
    facts = "not: - mixup - other", "range: - 0 - 1", "scale: 0.01", "seeds: - 0 - 1 - 2", "paired: false", "skew: 0"
    assert states(plan, *facts)


@pytest.mark.parametrize(
    "flags", ["--measure seed", "--where method", "--json --latex", "--require refuted", "--alpha high"]
)
def test_an_invalid_flag_exits_with_2(flags):
    assert invoke(f"{FIRST_COMMAND} {flags}").exit_code == 2


def test_a_comparison_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", *shlex.split(FIRST_COMMAND), "--predict", "ours > mixup"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "polars" in imported and not imported & {"pymc", "matplotlib", "torch", "pingouin", "pandas"}


def test_a_metric_is_computed_from_predictions():
    case = Path(__file__).parents[1] / "cases/results/predictions_and_labels/data"
    flags = "--example id --metric f1 --prediction predicted_label --label true_label --positive yes"
    done = invoke(f'hypotest compare "{case}/{{model}}.csv" {flags} --predict "alder > birch" --json')
    assert done.exit_code == 0, done.output
    (hypothesis,) = json.loads(done.stdout)["hypotheses"]
    assert hypothesis["comparisons"][0]["estimate"] == pytest.approx(0.323, abs=5e-4)  # From the case's header.
