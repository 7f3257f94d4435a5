"""What the user's code reads is part of a trial, and nothing outdated is printed as current."""

import importlib
import os
import re
import shutil
import sys
from pathlib import Path

import polars as pl
import pytest
import torch
from safetensors.torch import save

import hypotest
from tests.checks import raises
from tests.sources.networks.studies import count_work, write_plan
from tests.study.results import text_of

HEAD = "import json, sys\nfrom pathlib import Path\nHERE = Path(__file__).parent\n"
SCORE = "def score(labels):\n    return float({})\n"
WAYS = {
    "its own file": ("score.py", HEAD + SCORE.format("LEVEL") + "LEVEL = {}\n", None),
    "a neighbour": ("level.py", "LEVEL = {}", HEAD + "import level\n" + SCORE.format("level.LEVEL")),
    "settings in a call": (
        "level.json",
        "{}",
        HEAD + SCORE.format("json.load(f := open(HERE / 'level.json')) + bool(f.close())"),
    ),
    "settings at import": (
        "level.txt",
        "{}",
        HEAD + "LEVEL = (HERE / 'level.txt').read_text()\n" + SCORE.format("LEVEL"),
    ),
    "a hidden folder": (".config/level", "{}", HEAD + SCORE.format("(HERE / '.config/level').read_text()")),
    "another folder": (
        "../lib/far_level.py",
        "LEVEL = {}",
        HEAD + "sys.path.append(str(HERE.parent / 'lib'))\nimport far_level\n" + SCORE.format("far_level.LEVEL"),
    ),
}
CLAIM = {"null": "No.", "alternative": "Yes.", "predict": "plain > 0", "measure": "score"}
ENTRIES = {
    "models": {"net": {"architecture": "simple_cnn", "width": 0.0625, "train": {"epochs": 1, "batch": 600}}},
    "conditions": {"plain": {}, "unused": {}},
    "measures": {"score": {"measure": "score.py:score"}},
    "hypotheses": {"h": CLAIM},
    "show": {},
}


class Study:
    def __init__(self, folder, way):
        self.folder = folder / "study"
        self.plan = write_plan(self.folder, **ENTRIES)
        self._file, self._text, code = WAYS[way]
        (folder / "lib").mkdir()
        (self.folder / ".config").mkdir()
        if code:
            (self.folder / "score.py").write_text(code)
        self.edit(1)

    def edit(self, level):
        """With the size and time of the file as they were, so that only its content tells."""
        (file := self.folder / self._file).write_text(
            self._text.replace("= {}", f"= {level}").replace("{}", str(level))
        )
        os.utime(file, (1e9, 1e9))

    def run(self, **options):
        (result,) = hypotest.run(self.plan, self.folder, **options).verdicts
        return result.comparisons[0].estimate, result.status


@pytest.mark.parametrize("way", WAYS)
def test_an_edit_needs_an_amendment_and_gives_new_trials(tmp_path, way):
    study = Study(tmp_path, way)
    assert study.run() == (1, "confirmatory")
    study.edit(2)
    for verb in (hypotest.run, hypotest.report, hypotest.export):
        with raises("inputs_changed_since_lock"):
            verb(study.plan, study.folder)
    hypotest.amend(study.plan, "Another level.")
    with raises("trials_not_run"):
        hypotest.report(study.plan, study.folder)
    assert study.run() == (2, "exploratory")
    study.edit(1)
    assert hypotest.amend(study.plan, "Undone.").standing.status == {"h": "confirmatory"}


@pytest.mark.parametrize("way", ["a neighbour", "another folder"])
def test_a_module_that_the_caller_has_imported_is_imported_anew(tmp_path, monkeypatch, way):
    study, name = Study(tmp_path, way), "level" if way == "a neighbour" else "far_level"
    for folder in (study.folder, tmp_path / "lib"):
        monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    callers = importlib.import_module(name)
    try:
        study.edit(2)
        assert study.run() == (2, "confirmatory")
        assert sys.modules[name] is callers and callers.LEVEL == 1
    finally:
        del sys.modules[name]


def test_the_store_itself_knows_what_was_read(tmp_path):
    study = Study(tmp_path, "settings in a call")
    assert study.run(pilot=2)[0] == 1
    study.edit(2)
    assert study.run(pilot=2)[0] == 2


def test_a_moved_study_repeats_no_work_and_an_unrelated_amendment_keeps_its_status(tmp_path):
    study = Study(tmp_path, "another folder")
    study.run()
    moved = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-moved")) / "study"
    (moved.parent / "lib/far_level.py").write_text("# a comment\r\nLEVEL = 1\r\n")
    assert hypotest.check(moved / "study.yaml", moved).locked
    write_plan(study.folder, **ENTRIES, title="Reworded")
    assert hypotest.amend(study.plan, "A title.").standing.status == {"h": "confirmatory"}
    assert hypotest.check(study.plan, study.folder).work.trials_stored == 2


def test_a_settings_file_that_appears_later_is_an_edit(tmp_path):
    study = Study(tmp_path, "settings at import")
    level = "(HERE / 'local.txt').read_text() if (HERE / 'local.txt').exists() else 1"
    (study.folder / "score.py").write_text(HEAD + SCORE.format(level))
    study.run()
    (study.folder / "local.txt").write_text("5")
    with raises("inputs_changed_since_lock", "local.txt: added"):
        study.run()


def test_a_log_or_a_cache_that_the_code_writes_is_no_input(tmp_path):
    study = Study(tmp_path, "settings at import")
    cached = "if not (HERE / 'cache').exists():\n    (HERE / 'cache').write_text('1')\n"
    logged = "with open(HERE / 'log', 'a') as log:\n    log.write('x')\n(HERE / 'log').read_text()\n"
    (study.folder / "score.py").write_text(HEAD + cached + logged + SCORE.format("(HERE / 'cache').read_text()"))
    assert study.run() == study.run() == (1, "confirmatory")


@pytest.mark.parametrize("workers", [None, pytest.param(2, marks=pytest.mark.slow)])
def test_a_file_that_only_a_trial_reads_counts_too(tmp_path, workers):
    method = "def scale(module, forget, retain):\n    for weight in module.parameters():\n"
    (tmp_path / "mine.py").write_text(f"{HEAD}{method}        weight.data *= float((HERE / 'by.txt').read_text())\n")
    (tmp_path / "by.txt").write_text("1.0")
    models = ENTRIES["models"] | {
        "scaled": {"from": "net", "unlearn": {"method": "mine.py:scale", "norm_mode": "eval"}}
    }
    splits = {"forget": {"of": "train", "classes": [0]}, "retain": {"of": "train", "except": [0]}}
    hypotheses = {"h": CLAIM | {"model": "scaled", "measure": "confidence"}}
    plan = write_plan(
        tmp_path, **ENTRIES | {"models": models, "measures": None, "hypotheses": hypotheses}, splits=splits
    )
    hypotest.run(plan, tmp_path, workers=workers)
    (tmp_path / "by.txt").write_text("0.0")
    with raises("inputs_changed_since_lock", re.compile(r"by.txt: \w+ -> ")):
        hypotest.report(plan, tmp_path)
    hypotest.amend(plan, "Another factor.")
    result = hypotest.run(plan, tmp_path)
    assert pl.read_parquet(result.trials)["value"].to_list() == pytest.approx([0.1, 0.1])  # all outputs are zero
    assert result.verdicts["h"].status == "exploratory" and hypotest.verify(result.pdf).passed


def test_a_settings_file_that_appears_later_is_an_edit_for_every_command(tmp_path):
    study = Study(tmp_path, "settings at import")
    (study.folder / "score.py").write_text(HEAD + SCORE.format("f.read_text() if (f := HERE / 'more').exists() else 1"))
    assert study.run() == (1, "confirmatory")
    (study.folder / "more").write_text("-1")
    for verb in (hypotest.run, hypotest.report, hypotest.export):
        with raises("inputs_changed_since_lock", "more: added"):
            verb(study.plan, study.folder)


def test_a_settings_file_belongs_only_to_the_code_that_reads_it_and_its_name_is_withheld(tmp_path):
    study = Study(tmp_path, "settings at import")
    (study.folder / "net.py").write_text(
        "from torch import nn\ndef build():\n    return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))\n"
    )
    (study.folder / "lab").mkdir()
    (settings := study.folder / "lab/acme.txt").write_text("1")
    (study.folder / "score.py").write_text(HEAD + SCORE.format("(HERE / 'lab/acme.txt').read_text()"))
    models = {"net": {"architecture": "net.py:build", "train": {"epochs": 1}}}
    hypotheses = {"h": CLAIM, "other": CLAIM | {"measure": "accuracy"}}
    hypotest.run(write_plan(study.folder, **ENTRIES | {"models": models, "hypotheses": hypotheses}), study.folder)
    settings.write_text("2")
    amended = hypotest.amend(study.plan, "Corrected acme.txt.")
    assert amended.standing.status == {"h": "exploratory", "other": "confirmatory"}
    assert "acme" not in text_of(hypotest.run(study.plan, study.folder, anonymous=True).pdf)


NATIVE = HEAD + "import os, subprocess\nimport polars\nfrom safetensors.torch import load_file\n"
ELSEWHERE = "HERE.parents[1] / 'else' / 'where'"


@pytest.mark.parametrize(
    ("file", "level"),
    [
        ("project/study/level.csv", "polars.read_csv(HERE / 'level.csv')['level'][0]"),
        ("else/where/level.csv", f"polars.read_csv({ELSEWHERE} / 'level.csv')['level'][0]"),
        ("else/where/level.safetensors", f"load_file(os.path.join({ELSEWHERE}, 'level.safetensors'))['level']"),
        ("project/study/level.csv", "subprocess.check_output(['tail', '-1', HERE / 'level.csv'])"),
    ],
    ids=["polars", "polars elsewhere", "safetensors elsewhere", "a child process"],
)
def test_a_file_that_python_does_not_open_itself_counts_too(tmp_path, file, level):
    def write(level):
        (path := tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(save({"level": torch.tensor(level)}) if "safet" in file else b"level\n%d\n" % level)

    study = Study(tmp_path / "project", "settings at import")
    (study.folder / "score.py").write_text(NATIVE + SCORE.format(level))
    write(1)
    assert study.run() == (1, "confirmatory")
    study.edit(5)  # No run reads that file.
    assert hypotest.check(study.plan, study.folder).locked
    write(2)
    with raises("inputs_changed_since_lock", Path(file).name):
        hypotest.report(study.plan, study.folder)


def test_a_variable_that_a_function_reads_counts_but_not_one_that_it_sets_for_itself(tmp_path, monkeypatch):
    study = Study(tmp_path, "settings at import")
    code = "import os\nos.environ.setdefault('SCALE', '1')\n"
    (study.folder / "score.py").write_text(code + SCORE.format("int(os.getenv('LEVEL', 1)) * int(os.environ['SCALE'])"))
    assert study.run() == study.run() == (1, "confirmatory") and "SCALE" not in os.environ
    monkeypatch.setenv("LEVEL", "2")
    with raises("inputs_changed_since_lock", "LEVEL"):
        study.run()
    hypotest.amend(study.plan, "Another level.")
    assert study.run() == (2, "exploratory")


def test_a_harmless_edit_keeps_the_runs_after_a_replay_and_a_harmful_one_does_not(tmp_path, monkeypatch):
    study = Study(tmp_path, "a neighbour")
    study.run()
    lock, work = study.plan.with_suffix(".lock"), count_work(monkeypatch)
    before = lock.read_text()
    study.edit(2)
    with raises("replay_differs", "was 1", "now 2"):
        hypotest.amend(study.plan, "Tidied.", keep_runs=True)
    assert lock.read_text() == before
    study.edit(1)
    (study.folder / "score.py").write_text((study.folder / "score.py").read_text() + "print('Loaded.')\n")
    amended = hypotest.amend(study.plan, "A print.", keep_runs=True)
    assert (amended.kept_runs.n_kept, amended.kept_runs.n_replayed, amended.standing.status) == (
        2,
        1,
        {"h": "confirmatory"},
    )
    result = hypotest.run(study.plan, study.folder)
    assert (result.runs.made, result.runs.reused, work["train"]) == (0, 2, 0) and hypotest.verify(result.pdf).complete
    study.edit(3)
    hypotest.amend(study.plan, "Another level.")
    assert study.run() == (3, "exploratory")


def test_other_initial_weights_cannot_be_kept(tmp_path):
    code = "from torch import nn\ndef build():\n    return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))\n"
    (tmp_path / "net.py").write_text(code)
    models = {"net": {"architecture": "net.py:build", "train": {"epochs": 1}}}
    plan = write_plan(tmp_path, models=models, conditions={"plain": {}, "same": {}}, show={})
    hypotest.run(plan, tmp_path)
    (tmp_path / "net.py").write_text(code.replace("10))", "10, bias=False))"))
    with raises("runs_cannot_be_kept", "initial weights"):
        hypotest.amend(plan, "Tidied.", keep_runs=True, replay=False)


def test_a_cache_that_the_earlier_code_wrote_is_refused_after_an_edit(tmp_path):
    study = Study(tmp_path, "a neighbour")
    cached = "import level\nif not (HERE / 'cache').exists():\n    (HERE / 'cache').write_text(str(level.LEVEL))\n"
    (study.folder / "score.py").write_text(HEAD + cached + SCORE.format("(HERE / 'cache').read_text()"))
    assert study.run() == (1, "confirmatory")
    study.edit(2)
    with raises("stale_files_read", "replay"):
        hypotest.amend(study.plan, "Tidied.", keep_runs=True)
    hypotest.amend(study.plan, "Another level.")
    with raises("stale_files_read", "cache", "level.py"):
        study.run()
    (study.folder / "cache").unlink()
    assert study.run() == (2, "exploratory")


def test_mending_a_function_that_failed_before_any_result_costs_nothing(tmp_path):
    method = "def scale(module, forget, retain):\n    next(module.parameters()).data *= FACTOR\n"
    (tmp_path / "mine.py").write_text(method)
    models = ENTRIES["models"] | {"cut": {"from": "net", "unlearn": {"method": "mine.py:scale", "norm_mode": "eval"}}}
    splits = {"forget": {"of": "train", "classes": [0]}, "retain": {"of": "train", "except": [0]}}
    entries = {"models": models, "measures": None, "hypotheses": {"h": CLAIM | {"model": "cut", "measure": "nll"}}}
    plan = write_plan(tmp_path, **ENTRIES | entries, splits=splits)
    with raises("user_code_failed", "NameError"):
        hypotest.run(plan, tmp_path)
    (tmp_path / "mine.py").write_text(method.replace("FACTOR", "0.5"))
    assert hypotest.run(plan, tmp_path).verdicts["h"].status == "confirmatory"
