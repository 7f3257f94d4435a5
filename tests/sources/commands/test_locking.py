"""Which files a command's lock holds, and what is refused before anything runs."""

import pytest

import hypotest
from tests.sources.commands.studies import MODEL, study
from tests.sources.tables.studies import write_files

TAIL = "{seed} {gain} {out}"


def locked(plan):
    return set(hypotest.check(plan, plan.parent).work.files_to_lock)


@pytest.mark.parametrize(
    ("command", "code", "files"),
    [
        ("python go.py", [], {"go.py": "from lib import nets", "lib/nets.py": "import helper", "helper.py": ""}),
        ("python -m pkg.go", [], {"pkg/__init__.py": "", "pkg/go.py": "from . import nets", "pkg/nets.py": ""}),
        ("python go.py", [], {"go.py": "import sys; sys.path.append('../lib'); import far", "../lib/far.py": ""}),
        ("env PYTHONPATH=src python go.py", [], {"go.py": "import far", "src/far.py": ""}),
        ("python go.py", [], {"go.py": "importlib.import_module(f'zoo.{name}')", "zoo/a.py": "", "zoo/b.py": ""}),
        ("sh run.sh", [], {"run.sh": "python sub/go.py $@", "sub/go.py": "import near", "sub/near.py": ""}),
        ("sh bin/run.sh", [], {"bin/run.sh": 'python "$DIR/go.py"', "bin/go.py": ""}),
        ("sh run.sh", [], {"run.sh": "cd ../src; python go.py", "../src/go.py": ""}),
        ("sh run.sh", [], {"run.sh": "cd ..; python -m src.go", "../src/go.py": ""}),
        ("python go.py -c c.json", [], {"go.py": "json.dump(c, open(out / 'c.json', 'w'))", "c.json": ""}),
        ("sh run.sh", [], {"run.sh": "python go.py --config c.yaml > log", "go.py": "", "c.yaml": ""}),
        ("python go.py", [], {"go.py": "open('score_weights.json')", "score_weights.json": ""}),
        ("make go", [], {"Makefile": "go:\n\tpython go.py", "go.py": ""}),
        ("python src/go.py --held-out t.csv", [], {"src/go.py": "", "configs/base.json": "", "t.csv": ""}),
        ("python ../src/go.py", [], {"../src/go.py": "", "../conf/a.yaml": ""}),
        ("python go.py", [], {"go.py": "", "conf/net/a.yaml": "_target_: zoo.nets.A", "zoo/nets.py": "", "a.toml": ""}),
        ("python go.py --data=data/{seed}.csv", [], {"go.py": "", "data/0.csv": "", "data/1.csv": ""}),
        ("python go.py", ["src", "*.txt", "!unused.txt"], {"go.py": "", "src/a/b.rs": "", "prompt.txt": ""}),
    ],
)
def test_the_lock_holds_what_a_command_leads_to_and_nothing_else(tmp_path, command, code, files):
    plan = study(tmp_path / "work", model={"command": f"{command} --log-file old.log {TAIL}", "code": code})
    others = dict.fromkeys(["results.json", "old.log", "unused.txt", "data/big.csv", "lib/unused.py"], "")
    write_files(plan.parent, files | others | {"other.yaml": "hypotheses: {}"})
    assert locked(plan) == files.keys()


def test_a_module_of_an_editable_installation_is_locked(tmp_path, monkeypatch):
    write_files(tmp_path, {"elsewhere/faraway/__init__.py": ""})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "elsewhere"))
    assert locked(study(tmp_path / "work", "import faraway, numpy")) == {"train.py", "../elsewhere/faraway/__init__.py"}


def test_a_linked_script_imports_from_where_it_really_lies(tmp_path):
    write_files(tmp_path, {"repo/go.py": "import nets", "repo/nets.py": ""})
    plan = study(tmp_path / "work", model={"command": f"python go.py {TAIL}"})
    (tmp_path / "work/go.py").symlink_to("../repo/go.py")
    assert locked(plan) == {"go.py", "../repo/nets.py"}


def test_a_file_that_the_script_only_writes_is_no_setting(tmp_path):
    write_files(tmp_path, {"args.json": "{}"})
    assert locked(study(tmp_path, "json.dump({}, open('args.json', 'w'))")) == {"train.py"}


def test_an_amendment_takes_in_what_the_edited_code_or_other_seeds_may_read(tmp_path):
    model = {"command": f"python train.py start/{{seed}}.pt {TAIL}"}
    hypotest.register(study(tmp_path, model=model))
    write_files(tmp_path, {"new.ini": "", "start/7.pt": ""})
    assert locked(study(tmp_path, "open('new.ini')", model)) == {"train.py", "new.ini"}
    assert "start/7.pt" in locked(study(tmp_path, model=model, seeds=[7, 8]))


def test_a_variables_value_is_locked_unless_it_is_a_path(tmp_path, monkeypatch):
    plan = study(tmp_path, model={"command": f"python train.py {TAIL} ${{NET}} ${{DATA}}"})
    monkeypatch.setenv("NET", "org/large")
    monkeypatch.setenv("DATA", "/here")
    hypotest.register(plan)
    monkeypatch.setenv("DATA", "/there")
    assert hypotest.check(plan).locked
    monkeypatch.setenv("NET", "org/small")
    assert not hypotest.check(plan).locked


def test_a_named_file_counts_once_it_appears_but_what_runs_leave_behind_does_not(tmp_path):
    hypotest.register(
        plan := study(tmp_path, model={"command": f"python train.py {TAIL} c.json", "code": [".", "**/*.py"]})
    )
    left = ["trials/study/store/study.json", "trials/study/store/runs/1/out/train.py", "runs/0/args.json"]
    write_files(tmp_path, dict.fromkeys(left, ""))
    assert locked(plan) == {"train.py"}
    write_files(tmp_path, {"c.json": ""})
    assert locked(plan) == {"train.py", "c.json"}


def test_settings_count_as_they_lay_when_the_plan_was_locked(tmp_path):
    plan = study(tmp_path, "import late")
    write_files(tmp_path, {"settings.json": "{}"})
    hypotest.register(plan)
    write_files(tmp_path, {"written.json": "{}"})
    assert hypotest.check(plan).locked
    (tmp_path / "written.json").unlink()
    for name in ("settings.json", "late.py"):
        write_files(tmp_path, {name: "[1]"})
        assert [change.place for change in hypotest.amend(plan, "More.").changes] == [f"{name}, which a command uses"]
    assert hypotest.check(plan).locked


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({"command": f"python trian.py {TAIL}"}, 'Did you mean "train.py"'),
        ({"command": f"python train.py {TAIL} > log"}, "without a shell"),
        ({"command": f"A=1 python train.py {TAIL}"}, "env A=1"),
        ({"command": f"bash -c 'python train.py {TAIL}'"}, "a shell would run"),
        ({"command": f"python train.py '{TAIL}"}, "never closed"),
        ({"command": f"python train.py {TAIL} {{gian}}"}, 'Did you mean "gain"'),
        ({"command": "python train.py {seed} {out}"}, "would do nothing"),
        ({"command": "python train.py {seed} {gain}"}, "does not get {out}"),
        ({"command": f"python train.py {TAIL} ${{NEVER_SET}}"}, "NEVER_SET, which is not set"),
        ({"command": f"python train.py {TAIL} --wd {{wd}}", "options": {"gain": 0, "wd": None}}, "write --wd={wd}"),
        ({"results": None}, 'lacks "results"'),
        ({"results": {"path": MODEL["results"], "seed": "run"}}, "knows the seed"),
        ({"code": "nothing"}, "holds no file"),
    ],
)
def test_a_mistake_is_refused_before_the_lock(tmp_path, model, words):
    with pytest.raises(hypotest.InputError, match=words) as caught:
        hypotest.register(plan := study(tmp_path, model=model))
    assert caught.value.line > 1 and not plan.with_suffix(".lock").exists()


def test_check_reads_the_script_and_warns_of_what_is_likely_wrong(tmp_path):
    with pytest.raises(hypotest.InputError, match=r"train.py:7: this is not valid Python"):
        hypotest.check(study(tmp_path, "def"))
    plan = study(tmp_path, "parser.add_argument('--gain')", {"command": "pyhton train.py --gian {gain} {out}"})
    told = " ".join(hypotest.check(plan).warnings)
    assert '"pyhton" of model "new" is not found' in told and "does not get {seed}" in told and "take --gian" in told
    with pytest.raises(hypotest.InputError, match="is not found"):
        hypotest.run(plan, tmp_path)


def test_a_command_on_one_line_with_its_model_is_told_that_it_needs_quotes(tmp_path):
    write_files(tmp_path, {"plan.yaml": "format: 1\nmodels:\n  a: {command: python train.py {seed}, results: r.csv}\n"})
    with pytest.raises(hypotest.InputError, match="a command needs quotes"):
        hypotest.check(tmp_path / "plan.yaml")
