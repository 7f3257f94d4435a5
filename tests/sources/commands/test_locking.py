"""What a command's lock holds before it has run, and what is refused before anything runs."""

import pytest

import hypotest
from hypotest.registration.lock import Lock
from tests.checks import find_note, raises
from tests.sources.commands.studies import MODEL, run, started, study, write_script
from tests.sources.tables.studies import write_files
from tests.study.results import text_of

TAIL = "{seed} {gain} {out}"


def locked(plan):
    return set(hypotest.check(plan, plan.parent).work.files_to_lock)


def test_what_a_command_names_or_the_plan_lists_is_locked_before_any_run(tmp_path):
    model = {"command": f"python train.py --data=data/{{seed}}.csv @flags.txt {TAIL}", "code": ["src", "!src/old.rs"]}
    plan = study(tmp_path, model=model | {"inputs": "prompts/*.txt"}, inputs=["vocabulary.json"])
    locked_files = ["data/0.csv", "data/1.csv", "flags.txt", "src/a/b.rs", "prompts/a.txt", "vocabulary.json"]
    write_files(tmp_path, dict.fromkeys([*locked_files, "data/2.csv", "src/old.rs", "mkdocs.yml"], "x"))
    assert locked(plan) == {"train.py", *locked_files}


def test_a_folder_of_weights_may_be_listed_as_code(tmp_path):
    write_files(tmp_path, {"ckpt/new/weights.bin": "1"})
    assert locked(study(tmp_path, model={"code": ["ckpt/new"]})) == {"train.py", "ckpt/new/weights.bin"}


def test_a_listed_input_that_does_not_exist_yet_is_only_a_warning(tmp_path):
    (warning,) = (text for text in hypotest.check(study(tmp_path, inputs="data")).warnings if "inputs" in text)
    find_note([warning], "listed_input_missing", '"data"')


def test_an_edit_between_the_lock_and_the_first_run_needs_an_amendment_and_costs_nothing(tmp_path):
    hypotest.register(plan := study(tmp_path))
    write_script(tmp_path, "result['accuracy'] += gain")
    with pytest.raises(hypotest.InputError, match=r"(?s)train.py.*affects no hypothesis"):
        run(plan)
    assert not started(tmp_path)
    assert [change.dotted_path for change in hypotest.amend(plan, "Better.").changes] == ["train.py"]
    assert run(plan).verdicts["h"].status == "confirmatory"


def test_the_lock_covers_a_module_before_a_run_has_shown_that_it_is_read(tmp_path):
    write_files(tmp_path, {"helper.py": "BONUS = 0", "unrelated-notes.txt": "a"})
    hypotest.register(plan := study(tmp_path, "import helper"))
    write_files(tmp_path, {"helper.py": "BONUS = 1", "unrelated-notes.txt": "b"})
    result = run(plan)
    (amendment,) = Lock.read(plan.with_suffix(".lock")).versions[1:]
    assert [change.name for change in amendment.input_changes] == ["helper.py"]
    assert result.verdicts["h"].status == "confirmatory" and "+ helper.py" in text_of(result.pdf)
    assert "unrelated" not in plan.with_suffix(".lock").read_text()
    assert hypotest.verify(result.pdf).complete and run(plan).runs.reused == 4


def test_a_variables_value_is_locked_unless_it_is_a_path(tmp_path, monkeypatch):
    plan = study(tmp_path, model={"command": f"python train.py {TAIL} ${{NET}} ${{DATA}}"})
    monkeypatch.setenv("NET", "org/large")
    monkeypatch.setenv("DATA", "/here")
    hypotest.register(plan)
    monkeypatch.setenv("DATA", "/there")
    assert hypotest.check(plan).locked
    monkeypatch.setenv("NET", "org/small")
    assert not hypotest.check(plan).locked


def test_what_runs_leave_behind_is_not_locked_with_a_listed_folder(tmp_path):
    plan = study(tmp_path, model={"code": [".", "**/*.py"]})
    write_files(tmp_path, dict.fromkeys(["trials/other/store/study.json", "trials/other/store/runs/1/train.py"], ""))
    assert locked(plan) == {"train.py"}


@pytest.mark.parametrize(
    ("model", "code", "facts"),
    [
        ({"command": f"python trian.py {TAIL}"}, "file_not_found", ['"train.py"']),
        ({"command": f"python train.py {TAIL} > log"}, "shell_operator_in_command", []),
        ({"command": f"A=1 python train.py {TAIL}"}, "command_starts_with_variable", ["env A=1"]),
        ({"command": f"bash -c 'python train.py {TAIL}'"}, "placeholder_in_shell_script", []),
        ({"command": f"python train.py '{TAIL}"}, "unclosed_quote", []),
        ({"command": f"python train.py {TAIL} {{gian}}"}, "undefined_placeholder", ['"gain"']),
        ({"command": "python train.py {seed} {out}"}, "unused_command_option", []),
        ({"command": "python train.py {seed} {gain}"}, "output_folder_not_passed", ["{out}"]),
        ({"command": f"python train.py {TAIL} ${{NEVER_SET}}"}, "unset_environment_variable", ["NEVER_SET"]),
        (
            {"command": f"python train.py {TAIL} --wd {{wd}}", "options": {"gain": 0, "wd": None}},
            "flag_without_value",
            ["--wd={wd}"],
        ),
        ({"results": None}, "missing_key", ['"results"']),
        ({"results": {"path": MODEL["results"], "seed": "run"}}, "role_set_by_run", ['"seed"']),
        ({"code": "nothing"}, "file_not_found", ['"nothing"']),
    ],
)
def test_a_mistake_is_refused_before_the_lock(tmp_path, model, code, facts):
    with raises(code, *facts) as caught:
        hypotest.register(plan := study(tmp_path, model=model))
    assert caught.value.line > 1 and not plan.with_suffix(".lock").exists()


def test_check_reads_the_script_and_warns_of_what_is_likely_wrong(tmp_path):
    with raises("invalid_python", "train.py:7: "):
        hypotest.check(study(tmp_path, "def"))
    plan = study(tmp_path, "parser.add_argument('--gain')", {"command": "pyhton train.py --gian {gain} {out}"})
    told = hypotest.check(plan).warnings
    find_note(told, "program_not_found", '"pyhton"', '"new"')
    find_note(told, "command_without_seed", "{seed}")
    find_note(told, "unknown_script_flags", "--gian")
    with raises("program_not_found"):
        hypotest.run(plan, tmp_path)


def test_a_command_on_one_line_with_its_model_is_told_that_it_needs_quotes(tmp_path):
    write_files(tmp_path, {"plan.yaml": "format: 1\nmodels:\n  a: {command: python train.py {seed}, results: r.csv}\n"})
    with raises("invalid_yaml", 'command: "'):
        hypotest.check(tmp_path / "plan.yaml")
