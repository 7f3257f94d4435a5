"""What an edit costs: nothing before a result, a replay to keep the runs, and otherwise the status."""

import os
import re
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import hypotest
from hypotest.cli.commands import app
from tests.checks import raises
from tests.runner.mishaps import wait_for
from tests.sources.commands.studies import right_values, run, started, study, survivors, values, write_script
from tests.sources.commands.test_inputs import SLURM, assert_refused, gain, signed
from tests.sources.tables.studies import write_files
from tests.study.results import page_texts, text_of

CRASH = "assert not (gain and seed == 1)"
CACHE = """
if not os.path.exists('cache.txt'):
    import features
    open(f'{os.getpid()}.tmp', 'w').write(str(features.SIGN)); os.replace(f'{os.getpid()}.tmp', 'cache.txt')
""" + signed("open('cache.txt').read()")


def test_an_added_print_keeps_all_runs_after_one_replay_for_each_model(tmp_path, monkeypatch):
    hypotest.run(plan := study(tmp_path / "project"), tmp_path / "out")
    write_script(plan.parent, "import logs")
    write_files(plan.parent, {"logs.py": "print('Started.')"})
    monkeypatch.chdir(plan.parent)
    amended = CliRunner().invoke(app, ["amend", "study.yaml", "--reason", "A print.", "--keep-runs"])
    assert amended.exit_code == 0 and "Kept 4 finished runs" in amended.output and len(started(plan.parent)) == 6
    result = hypotest.run(plan, tmp_path / "out")
    assert (result.runs.made, result.verdicts["h"].status, result.verdicts.withdrawn) == (0, "confirmatory", ())
    assert "a replay of 2 gave equal values" in text_of(result.pdf) and hypotest.verify(result.pdf).complete
    write_files(plan.parent, {"logs.py": "raise SystemExit"})  # Only the replays have read it.
    with raises("inputs_changed_since_lock", "logs.py"):
        hypotest.report(plan, tmp_path / "out")


@pytest.mark.parametrize(
    ("edit", "fact"), [("result['accuracy'] += 1e-9", re.compile(r"0\.5[01]0000001")), ("sys.exit(3)", "status 3")]
)
def test_a_replay_that_differs_changes_nothing(tmp_path, edit, fact):
    """Either seed may be replayed, as the choice depends on the lock's random salt."""

    def contents():
        files = (plan.with_suffix(".lock"), *(tmp_path / "trials").rglob("*"), *(tmp_path / "analysis").rglob("*"))
        return {file: file.read_bytes() for file in files if file.is_file()}

    run(plan := study(tmp_path))
    before = contents()
    write_script(tmp_path, edit)
    with raises("replay_differs", fact):
        hypotest.amend(plan, "Tidied.", keep_runs=True)
    assert contents() == before


def test_a_replay_takes_a_run_that_read_the_changed_file(tmp_path):
    write_files(tmp_path, {f"{seed}.txt": "1" for seed in range(2)})
    run(plan := study(tmp_path, signed("open(f'{seed}.txt').read()")))
    write_files(tmp_path, {"0.txt": "1.0", "1.txt": "2"})
    with raises("replay_differs", "seed 1", '"accuracy"'):
        hypotest.amend(plan, "Reformatted.", keep_runs=True)


def test_fixing_a_crash_keeps_the_other_runs_and_the_status(tmp_path):
    plan = study(tmp_path, CRASH)
    assert run(plan).runs.failed == 1
    write_script(tmp_path)
    assert_refused(plan, "train.py")
    hypotest.amend(plan, "A crash.", keep_runs=True)
    result = run(plan)
    assert (result.runs.made, result.runs.reused, result.verdicts["h"].status) == (1, 3, "confirmatory")
    assert values(result) == right_values()


@pytest.mark.parametrize(("extra", "status"), [("", "confirmatory"), (CRASH, "exploratory")])
def test_without_a_replay_a_hypothesis_stays_confirmatory_only_on_the_runs_of_one_version(tmp_path, extra, status):
    run(plan := study(tmp_path, extra))
    write_script(tmp_path, "print('Started.')")
    hypotest.amend(plan, "A print.", keep_runs=True, replay=False)
    assert len(started(tmp_path)) == 4
    result = run(plan)
    assert result.verdicts["h"].status == status and hypotest.verify(result.pdf).complete
    assert "before a change to train.py, without a replay" in page_texts(result.pdf)[0]


@pytest.mark.parametrize("amends", [False, True])
@pytest.mark.parametrize("broken", ["train.py", "helper.py"])
def test_mending_an_import_before_any_result_costs_nothing(tmp_path, broken, amends):
    plan = study(tmp_path, "import helper")
    write_files(tmp_path, {"helper.py": ""})
    mended = (tmp_path / broken).read_text()
    write_files(tmp_path, {broken: f"import nonesuch\n{mended}"})
    assert run(plan).runs.failed == 4
    write_files(tmp_path, {broken: mended})
    if amends:
        hypotest.amend(plan, "An import.")
    result = run(plan)
    assert (result.verdicts["h"].status, result.verdicts.withdrawn) == ("confirmatory", ())
    assert "before any trials had run" in text_of(result.pdf) and hypotest.verify(result.pdf).complete


def test_mending_a_file_that_only_failed_runs_read_costs_nothing(tmp_path):
    write_files(tmp_path, {"method.py": "import nonesuch"})
    plan = study(tmp_path, "if gain: import method")
    assert run(plan).runs.failed == 2
    write_files(tmp_path, {"method.py": ""})
    result = run(plan)
    assert (result.runs.made, result.runs.reused, result.verdicts["h"].status) == (2, 2, "confirmatory")


def test_a_run_that_timed_out_counts_as_seen(tmp_path):
    run(plan := study(tmp_path, "time.sleep(100)", {"timeout": 0.3}))
    write_script(tmp_path)
    assert_refused(plan, "train.py")
    with raises("input_never_used"):
        hypotest.amend(plan, "Faster.", keep_runs=True)
    assert hypotest.amend(plan, "Faster.").standing.status == {"h": "exploratory"}


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_was_interrupted_counts_as_seen(tmp_path, sent):
    write_files(tmp_path, {"prompt.txt": "a"})
    plan = study(tmp_path, "open('prompt.txt').read(); open('waiting', 'w'); time.sleep(100)")
    command = [sys.executable, "-m", "hypotest", "run", plan]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: (tmp_path / "waiting").exists() or process.poll() is not None)
        os.killpg(process.pid, sent)
    wait_for(lambda: not survivors(tmp_path))
    write_files(tmp_path, {"prompt.txt": "b"})
    with raises("inputs_changed_since_lock", "prompt.txt"):
        run(plan)
    assert hypotest.amend(plan, "Another prompt.").standing.status == {"h": "exploratory"}


@pytest.mark.parametrize(
    "options", [{}, {"workers": 2}, pytest.param({"executor": hypotest.Slurm(memory="1G"), "threads": 1}, marks=SLURM)]
)
def test_a_cache_carries_the_inputs_of_the_run_that_wrote_it(tmp_path, options):
    write_files(tmp_path, {"features.py": "SIGN = 1"})
    plan = study(tmp_path, CACHE)
    assert gain(run(plan, **options)) > 0
    write_files(tmp_path, {"features.py": "SIGN = -1"})
    with raises("stale_files_read", "replay", "cache.txt"):
        hypotest.amend(plan, "Tidied.", keep_runs=True)
    hypotest.amend(plan, "The other sign.")
    with raises("stale_files_read", "cache.txt", "features.py"):
        run(plan)
    (tmp_path / "cache.txt").unlink()
    result = run(plan)
    assert result.runs.made == 4 and gain(result) == pytest.approx(-0.202)


def test_a_run_that_read_a_cache_before_its_writer_ended_is_not_reused_without_it(tmp_path):
    """The writer of the cache waits until other runs have ended, so they cannot use its final input record."""
    signals = tmp_path / "signals"
    signals.mkdir()
    overlapping = """
try:
    os.mkdir('../signals/writer')
except FileExistsError:
    while not os.path.exists('cache.txt'): time.sleep(0.01)
    open(f"../signals/{os.getpid()}", 'w')
else:
    import features
    open('cache.tmp', 'w').write(str(features.SIGN)); os.replace('cache.tmp', 'cache.txt')
    while len(os.listdir('../signals')) < 3: time.sleep(0.01)
"""
    project = tmp_path / "project"
    write_files(project, {"features.py": "SIGN = 1"})
    plan = study(project, overlapping + signed("open('cache.txt').read()"))
    assert gain(run(plan, workers=2)) > 0
    write_files(project, {"features.py": "SIGN = -1"})
    hypotest.amend(plan, "The other sign.")
    (project / "cache.txt").unlink()
    (signals / "writer").rmdir()
    result = run(plan)
    assert result.runs.made == 4 and gain(result) == pytest.approx(-0.202)


def test_a_checkpoint_of_a_killed_run_carries_the_inputs_that_it_had_read(tmp_path):
    write_files(tmp_path, {"features.py": "SIGN = 1"})
    plan = study(tmp_path, f"{CACHE}\nif not os.path.exists('go'): open('waiting', 'w'); time.sleep(100)")
    command = [sys.executable, "-m", "hypotest", "run", plan]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: (tmp_path / "waiting").exists() or process.poll() is not None)
        os.killpg(process.pid, signal.SIGKILL)
    wait_for(lambda: not survivors(tmp_path))
    write_files(tmp_path, {"features.py": "SIGN = -1", "go": ""})
    hypotest.amend(plan, "The other sign.")
    with raises("stale_files_read", "cache.txt", "features.py"):
        run(plan)
    (tmp_path / "cache.txt").unlink()
    assert gain(run(plan)) == pytest.approx(-0.202)


def test_a_cache_stays_valid_after_a_replay_without_it_and_may_be_deleted(tmp_path):
    write_files(tmp_path, {"features.py": "SIGN = 1"})
    run(plan := study(tmp_path, CACHE))
    (tmp_path / "cache.txt").rename(tmp_path / "aside.txt")
    assert run(plan).runs.reused == 4
    write_files(tmp_path, {"features.py": "SIGN = 2 - 1"})
    hypotest.amend(study(tmp_path, CACHE, seeds=[0, 1, 2]), "Reworded, and a third seed.", keep_runs=True)
    assert hypotest.check(plan, tmp_path).work.trials_stored == 4


@pytest.mark.parametrize("change", ["script", "command"])
def test_a_checkpoint_of_the_earlier_code_is_not_resumed_from(tmp_path, change):
    resume = """
path = pathlib.Path(f'{seed}-{gain > 0}.ckpt')
if path.exists(): result = json.loads(path.read_text())
path.write_text(json.dumps(result) + ' ' * time.time_ns().bit_count())
"""
    run(plan := study(tmp_path, resume))
    if change == "script":
        write_script(tmp_path, f"result['accuracy'] += gain\n{resume}")
    else:
        plan.write_text(plan.read_text().replace("0.2", "0.4"))
    hypotest.amend(plan, "A larger gain.")
    for _ in range(2):  # The first try rewrites the checkpoint, which leaves it as outdated as it was.
        with raises("stale_files_read", "0-True.ckpt"):
            run(plan)
    for checkpoint in tmp_path.glob("*.ckpt"):
        checkpoint.unlink()
    assert gain(run(plan)) == pytest.approx(0.402, abs=0.003)


def test_a_download_that_the_plan_lists_is_known_by_its_content(tmp_path):
    download = "os.makedirs('data', exist_ok=True)\nif not os.path.exists('data/x'): open('data/x', 'w').write('1')\n"
    extra = download + signed("open('data/x').read()")
    run(plan := study(tmp_path, extra, inputs="data"))
    write_script(tmp_path, f"{extra}\nprint('Done.')")
    assert hypotest.amend(plan, "A print.", keep_runs=True).standing.status == {"h": "confirmatory"}
    write_files(tmp_path, {"data/x": "-1"})
    assert_refused(plan, "data/x")
