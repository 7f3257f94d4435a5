"""A run belongs to the inputs that produced it: a change to one leaves no stale verdict, and no other matters."""

import hashlib
import os
import shutil
import subprocess

import pytest

import hypotest
from hypotest.registration.lock import Lock
from hypotest.runner.inputs.syscalls import can_trace
from tests.checks import raises
from tests.sources.commands.studies import MODEL, WITH_PACKAGES, run, started, study, values, write_script
from tests.sources.tables.studies import write_files
from tests.study.results import text_of
from tests.study.test_verify import attached

TRACED = pytest.mark.skipif(not can_trace(), reason="this kernel does not let a process trace its children")
SLURM = [
    pytest.mark.slurm,
    pytest.mark.skipif(not os.environ.get("HYPOTEST_TEST_SLURM"), reason="run it under tools/slurm.sh"),
]
COMMAND = WITH_PACKAGES["command"]
DOTENV = "dict(line.split('=') for line in open('.env').read().split())['SIGN']"


def signed(expression):
    """The script's gain takes the sign that this expression gives."""
    return f"result['accuracy'] = 0.5 + (result['accuracy'] - 0.5) * float({expression})"


def gain(result):
    return result.verdicts["h"].comparisons[0].estimate


def assert_refused(plan, name):
    for verb in (hypotest.run, hypotest.report):
        with raises("inputs_changed_since_lock", "--keep-runs", "--no-replay") as caught:
            verb(plan, plan.parent)
        assert name in caught.value.problem


def file_case(name, expression, text="{}", command=COMMAND, marks=()):
    def arrange(folder, sign, monkeypatch):
        write_files(folder, {name: text.format(sign)})

    return pytest.param(os.path.basename(name), expression, command, arrange, marks=marks)  # noqa: PTH119


def variable(folder, sign, monkeypatch):
    monkeypatch.setenv("SIGN", str(sign))


def optional_variable(folder, sign, monkeypatch):
    if sign < 0:
        monkeypatch.setenv("SIGN", str(sign))


def shell_variable(folder, sign, monkeypatch):
    write_files(folder, {"go.sh": 'python -S train.py "$@" "${SIGN:-1}"'})
    optional_variable(folder, sign, monkeypatch)


def program(folder, sign, monkeypatch):
    write_files(folder.parents[1], {"tools/sign": f"#!/bin/sh\necho {sign}\n"})
    (folder.parents[1] / "tools/sign").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder.parents[1] / "tools"), prepend=os.pathsep)


def shadowed_program(folder, sign, monkeypatch):
    program(folder / str(sign) / "a/b", sign, monkeypatch)


def data_variable(folder, sign, monkeypatch):
    write_files(folder.parents[1], {f"data{sign}/sign.txt": str(sign)})
    monkeypatch.setenv("DATA", str(folder.parents[1] / f"data{sign}"))


def module_search_path(folder, sign, monkeypatch):
    write_files(folder.parents[1], {f"checkout{sign}/far.py": f"SIGN = {sign}"})
    monkeypatch.setenv("PYTHONPATH", str(folder.parents[1] / f"checkout{sign}"))


def link(folder, sign, monkeypatch):
    write_files(folder, {f"ckpt/{sign}/sign.txt": str(sign)})
    (folder / "latest").unlink(missing_ok=True)
    (folder / "latest").symlink_to(f"ckpt/{sign}")


def override(folder, sign, monkeypatch):
    write_files(folder, {"local.txt": "-1"} if sign < 0 else {})


def shard(folder, sign, monkeypatch):
    write_files(folder, {"shards/a.txt": "1"} if sign > 0 else {"shards/b.txt": "-2"})


def many_files(folder, sign, monkeypatch):
    write_files(folder, {f"images/{number}.bin": "0" for number in range(400)} | {"images/7.bin": str(sign)})


READ_ALL = "sum(int(path.read_text()) for path in pathlib.Path('{}').iterdir())"
CHANGES = {
    "a prompt": file_case("prompt.txt", "open('prompt.txt').read()"),
    "a module": file_case("helper.py", "__import__('helper').SIGN", "SIGN = {}"),
    "weights in a cache": file_case("../../.cache/mine/w.bin", "open('../../.cache/mine/w.bin').read()"),
    "a dotenv file": file_case(".env", DOTENV, "SIGN={}"),
    "a named folder": file_case("ckpt/new/w.bin", "open(sys.argv[4] + '/w.bin').read()", "{}", f"{COMMAND} ckpt/new"),
    "polars": file_case(
        "../../far/hparams.csv", "__import__('polars').read_csv('../../far/hparams.csv').item()", "a\n{}", marks=TRACED
    ),
    "a child process": file_case("../../far/x", "subprocess.check_output(['cat', '../../far/x'])", marks=TRACED),
    "a variable": ("SIGN", "os.environ['SI' + 'GN']", COMMAND, variable),
    "a variable that was not set": ("SIGN", "os.getenv('SIGN', 1)", MODEL["command"], optional_variable),
    "a variable in a copy": ("SIGN", "dict(os.environ)['SIGN']", COMMAND, variable),
    "a variable in the command": ("SIGN", "sys.argv[4]", f"{COMMAND} ${{SIGN}}", variable),
    "a variable in a shell": ("SIGN", "sys.argv[4]", "sh go.sh {seed} {gain} {out}", shell_variable),
    "a program": pytest.param("sign", "subprocess.check_output('sign')", COMMAND, program, marks=TRACED),
    "another program": pytest.param("sign", "subprocess.check_output('sign')", COMMAND, shadowed_program, marks=TRACED),
    "another data folder": (
        "${DATA}/sign",
        "open(sys.argv[4] + '/sign.txt').read()",
        f"{COMMAND} ${{DATA}}",
        data_variable,
    ),
    "another checkout": ("PYTHONPATH", "__import__('far').SIGN", COMMAND, module_search_path),
    "a link": ("latest/sign.txt", "open('latest/sign.txt').read()", COMMAND, link),
    "a file that appears": pytest.param(
        "local.txt", "open('local.txt').read() if os.path.exists('local.txt') else 1", COMMAND, override, marks=TRACED
    ),
    "one more file": ("shards/*.txt", READ_ALL.format("shards"), COMMAND, shard),
    "one of many files": ("images/7.bin", READ_ALL.format("images"), COMMAND, many_files),
}


@pytest.mark.parametrize(("name", "expression", "command", "arrange"), CHANGES.values(), ids=CHANGES)
def test_a_changed_input_is_refused_and_its_amendment_gives_an_exploratory_verdict(
    tmp_path, monkeypatch, name, expression, command, arrange
):
    plan = study(tmp_path / "home/project", signed(expression), {"command": command})
    arrange(plan.parent, 1, monkeypatch)
    assert gain(run(plan)) == pytest.approx(0.202)
    arrange(plan.parent, -1, monkeypatch)
    assert_refused(plan, name)
    hypotest.amend(plan, "The other sign.")
    result = run(plan)
    assert gain(result) == pytest.approx(-0.202) and len(started(plan.parent)) == 8
    assert (result.verdicts["h"].status, result.verdicts["h"].registered.verdict) == ("exploratory", "supported")


@pytest.mark.parametrize("way", ["deleted trials", "another folder"])
def test_a_changed_input_is_refused_without_the_store_too(tmp_path, way):
    write_files(tmp_path, {"prompt.txt": "-1"})
    refuted = run(plan := study(tmp_path, signed("open('prompt.txt').read()")))
    refutation = refuted.pdf.read_bytes()
    write_files(tmp_path, {"prompt.txt": "1"})
    out = tmp_path if way == "deleted trials" else tmp_path / "again"
    shutil.rmtree(out / "trials", ignore_errors=True)
    with raises("inputs_changed_since_lock", "prompt.txt"):
        hypotest.run(plan, out)
    hypotest.amend(plan, "A better prompt.")
    (result,) = hypotest.run(plan, out).verdicts
    assert (result.verdict, result.status, result.registered.verdict) == ("supported", "exploratory", "refuted")
    assert refutation in [pdf.read_bytes() for pdf in refuted.pdf.parent.glob("*.pdf")]


def test_only_the_runs_that_read_a_changed_file_are_made_again_and_undoing_it_restores_the_status(tmp_path):
    write_files(tmp_path, {"0.txt": "1", "1.txt": "1"})
    run(plan := study(tmp_path, signed("open(f'{seed}.txt').read()")))
    write_files(tmp_path, {"1.txt": "2"})
    hypotest.amend(plan, "Corrected.")
    result = run(plan)
    assert (result.runs.made, result.runs.reused, result.verdicts["h"].status) == (2, 2, "exploratory")
    write_files(tmp_path, {"1.txt": "1"})
    assert hypotest.amend(plan, "Undone.").standing.status == {"h": "confirmatory"}
    assert run(plan).runs.made == 0


def install(folder, version, sign):
    """What `pip install --target` leaves."""
    shutil.rmtree(folder, ignore_errors=True)
    record = "scoring/__init__.py,sha256=other,8\n"
    info = {"METADATA": f"Name: scoring\nVersion: {version}\n", "RECORD": record}
    write_files(folder, {"scoring/__init__.py": f"SIGN = {sign}"})
    write_files(folder / f"scoring-{version}.dist-info", info)


@pytest.mark.parametrize("executor", [None, pytest.param(hypotest.Slurm(memory="1G"), marks=SLURM)])
def test_an_upgrade_between_two_arms_stops_run_but_not_report(tmp_path, monkeypatch, executor):
    monkeypatch.setenv("PYTHONPATH", "vendor")
    install(tmp_path / "vendor", "1.0", 1)
    extra = f"assert gain or os.path.exists('mended')\n{signed('__import__(sys.argv[4]).SIGN')}"
    plan = study(tmp_path, extra, {"command": f"{COMMAND} scoring"})
    assert run(plan, executor=executor, threads=1).runs.failed == 2
    assert "vendor/scoring" not in plan.with_suffix(".lock").read_text()
    (tmp_path / "mended").touch()
    install(tmp_path / "vendor", "2.0", 1)
    with raises("inputs_changed_since_lock", "package scoring", "1.0 -> 2.0"):
        run(plan)
    assert "scoring 1.0" in text_of(hypotest.report(plan, tmp_path).pdf)
    hypotest.amend(plan, "An upgrade.", keep_runs=True, executor=executor, threads=1)
    result = run(plan, executor=executor, threads=1)
    assert result.verdicts["h"].status == "confirmatory" and "scoring 1.0 and 2.0" in text_of(result.pdf)


def test_an_edit_inside_an_installed_package_counts_as_another_version(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "vendor")
    install(tmp_path / "vendor", "1.0", 1)
    run(plan := study(tmp_path, "import scoring", WITH_PACKAGES))
    write_files(tmp_path, {"vendor/scoring/__init__.py": "SIGN = -1"})
    with raises("inputs_changed_since_lock", "scoring", "1.0 -> 1.0 edited"):
        run(plan)


@TRACED
def test_what_no_run_has_read_may_change_and_so_may_what_the_runs_write(tmp_path, monkeypatch):
    extra = f"""
import helper
json.dump({{'seed': seed}}, open('args.json', 'w')); json.load(open('args.json'))
state = json.load(open('state.json')); json.dump(state | {{'last': seed}}, open('state.json', 'w'))
print(seed, file=open(sys.argv[4], 'a')); open('logs/' + str(seed), 'w').close()
subprocess.run('git diff', shell=True, stdout=subprocess.DEVNULL)
copy = dict(os.environ), os.environ['HF_TOKEN'], os.getenv('SLURM_JOB_ID'), os.getenv('CUDA_VISIBLE_DEVICES')
{signed(DOTENV)}
"""
    files = {
        "helper.py": "A = 1",
        "mkdocs.yml": "a",
        "args.json": "{}",
        "state.json": "{}",
        "train.log": "",
        "logs/a": "",
    }
    write_files(tmp_path, files | {".env": "SIGN=1\nOPENAI_API_KEY=first"})
    subprocess.run("git init -q && git add .", shell=True, cwd=tmp_path, check=True)
    write_files(tmp_path, {"mkdocs.yml": "b"})
    monkeypatch.setenv("HF_TOKEN", "first")
    plan = study(tmp_path, extra, {"command": f"{COMMAND} train.log logs ${{HF_TOKEN}}"})
    assert run(plan).verdicts["h"].status == "confirmatory"
    lock = plan.with_suffix(".lock").read_text()
    others = {"mkdocs.yml": "c", "notes.py": "", "args.json": "[]", "train.log": "", "logs/a": "b"}
    write_files(tmp_path, others | {"helper.py": "# A comment.\nA = 1\n", ".env": "SIGN=1\nOPENAI_API_KEY=second"})
    for name in ("HF_TOKEN", "SLURM_JOB_ID", "CUDA_VISIBLE_DEVICES", "UNRELATED"):
        monkeypatch.setenv(name, "1")
    result = run(plan)
    assert result.runs.reused == 4 and plan.with_suffix(".lock").read_text() == lock and "mkdocs" not in lock
    write_files(tmp_path, {"state.json": '{"lr": 5}'})  # The runs rewrite it, but they also read it.
    assert_refused(plan, "state.json")
    hypotest.amend(plan, "Another rate.")
    assert run(plan).runs.made == 4


def test_a_project_and_its_data_may_move(tmp_path, monkeypatch):
    plan = study(tmp_path / "home/project", signed("open(os.environ['DATA'] + '/sign.txt').read()"), WITH_PACKAGES)
    data_variable(plan.parent, 1, monkeypatch)
    run(plan)
    monkeypatch.setenv("DATA", str((tmp_path / "data1").rename(tmp_path / "moved data")))
    moved = shutil.copytree(plan.parent, tmp_path / "moved project")
    shutil.rmtree(plan.parent)
    assert run(moved / "study.yaml").runs.reused == 4


def test_an_input_may_be_left_out_but_not_to_hide_a_change(tmp_path):
    write_files(tmp_path, {"banner.txt": "a"})
    extra = "print(open('banner.txt').read())"
    run(plan := study(tmp_path, extra))
    write_files(tmp_path, {"banner.txt": "b"})
    study(tmp_path, extra, inputs=["!banner.txt"])
    assert hypotest.check(plan, tmp_path).standing.status == {"h": "exploratory"}
    hypotest.amend(plan, "The banner does not matter.", keep_runs=True)
    write_files(tmp_path, {"banner.txt": "c"})
    assert run(plan).verdicts["h"].status == "confirmatory"


def test_an_input_that_is_listed_later_is_watched_from_then_on(tmp_path):
    write_files(tmp_path, {"server/model.txt": "a"})
    run(study(tmp_path))
    plan = study(tmp_path, inputs="server")
    assert hypotest.amend(plan, "Listed.").standing.status == {"h": "confirmatory"}
    write_files(tmp_path, {"server/model.txt": "b"})
    assert_refused(plan, "server/model.txt")
    hypotest.amend(plan, "Another model.")
    assert run(plan).runs.made == 4


@pytest.mark.parametrize(
    ("command", "counted"),
    [("sh go.sh {seed} {gain} {out}", ["data.csv", "notes.md", "unused.py"]), (COMMAND, ["data.csv"])],
    ids=["a shell", "python"],
)
def test_where_reads_cannot_be_traced_the_files_in_the_project_count(tmp_path, monkeypatch, command, counted):
    monkeypatch.setenv("HYPOTEST_TRACE", "0")
    write_files(tmp_path, {"go.sh": 'python -S train.py "$@"', "data.csv": "1", "notes.md": "", "unused.py": ""})
    plan = study(tmp_path, model={"command": command})
    run(plan)
    assert run(plan).runs.reused == 4
    write_files(tmp_path, {"data.csv": "2", "notes.md": "a", "unused.py": "A = 1"})
    assert sorted(change.dotted_path for change in hypotest.amend(plan, "Edits.").changes) == counted


@pytest.mark.parametrize("workers", [1, 2])
def test_an_edit_during_the_study_stops_it_and_undoing_it_loses_nothing(tmp_path, workers):
    def edit_after_the_first_run(progress):
        if progress.fraction and progress.fraction < 1:
            write_script(tmp_path, "result['accuracy'] += 1")

    with raises("inputs_changed_during_run", "train.py", kind=hypotest.RunError):
        run(plan := study(tmp_path, seeds=4), progress=edit_after_the_first_run, workers=workers)
    write_script(tmp_path)
    assert hypotest.check(plan, tmp_path).locked and hypotest.check(plan, tmp_path).work.trials_stored


def test_a_run_is_known_by_what_it_read_even_if_the_file_is_edited_before_it_ends(tmp_path):
    write_files(tmp_path, {"prompt.txt": "1"})
    extra = signed("open('prompt.txt').read()") + "\nprint(flush=True); open('read', 'w').close()\n"
    plan = study(tmp_path, extra + "while not os.path.exists('edited'): time.sleep(0.01)")
    editor = "while [ ! -e read ]; do sleep 0.01; done; echo -1 > prompt.txt; touch edited"
    with (
        subprocess.Popen(editor, shell=True, cwd=tmp_path),
        raises("inputs_changed_during_run", "prompt.txt", kind=hypotest.RunError),
    ):
        run(plan)
    write_files(tmp_path, {"prompt.txt": "1"})
    result = run(plan)
    assert result.runs.reused == 1 and min(values(result).values()) >= 0.5


def test_the_lock_has_one_digest_for_a_folder_of_many_files(tmp_path):
    many_files(tmp_path, 1, None)
    run(plan := study(tmp_path, READ_ALL.format("images")))
    lock = Lock.read(plan.with_suffix(".lock"))
    names = {key.name for key in lock.inputs_of(lock.versions[0].all_revisions) if key.kind.startswith("file")}
    assert names == {"images/", "train.py"}


def test_an_anonymous_report_lets_nobody_test_a_guess_at_a_variable_or_a_short_file(tmp_path, monkeypatch):
    monkeypatch.setenv("WHO", "lovelace")
    write_files(tmp_path, {"name.txt": "lovelace"})
    result = run(study(tmp_path, "open('name.txt')", {"command": f"{COMMAND} ${{WHO}}"}), anonymous=True)
    everything = b"".join(attached(result.pdf).values()).decode(errors="replace") + text_of(result.pdf)
    assert hashlib.sha256(b"lovelace").hexdigest()[:12] not in everything
    assert (
        not any(word in everything for word in ("lovelace", "WHO", "name.txt")) and hypotest.verify(result.pdf).complete
    )
