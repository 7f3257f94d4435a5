"""Against a real Slurm, and only the one that tools/slurm.sh starts."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import polars as pl
import pytest

import hypotest
from tests.checks import raises
from tests.runner.mishaps import HANG, STEPS, command, run, steps_taken, study, wait_for, wait_for_mishap
from tests.sources.networks.studies import seeds_run, staged

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif(not os.environ.get("HYPOTEST_TEST_SLURM"), reason="run it under tools/slurm.sh"),
]
WAIT = "while not (HERE / 'go').exists(): time.sleep(0.05)"


def slurm(*arguments):
    return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout.strip()


def array_task_of(pid):
    variables = Path(f"/proc/{pid}/environ").read_text()
    return "_".join(re.search(rf"SLURM_ARRAY_{part}_ID=(\d+)", variables)[1] for part in ("JOB", "TASK"))


def test_the_command_attaches_to_its_array_which_gives_the_trials_of_a_local_run(tmp_path, undisturbed, monkeypatch):
    monkeypatch.setenv("SQUEUE_STATES", "completed")  # a user's own filter must not hide the array
    plan = study(tmp_path, WAIT)
    options = ["--executor=slurm", "--partition=tests", "--time=0:10:00", "--memory=2G", "--sbatch", "comment=mine"]
    with command(plan, *options) as first:
        asked = slurm("scontrol", "show", "job", array_task_of(wait_for_mishap(tmp_path)))
        os.killpg(first.pid, signal.SIGINT)
        assert first.wait() == 130
    for setting in ("Partition=tests", "TimeLimit=00:10:00", "MinMemoryNode=2G", "Comment=mine", "ArrayTaskId="):
        assert setting in asked
    assert re.search(r"scancel\s+--name\s+hypotest-", first.log.read_text())

    def release(progress):
        if "submitted earlier" in progress.task:
            (tmp_path / "go").touch()

    assert run(plan, executor=hypotest.Slurm(), progress=release).equals(undisturbed)
    assert steps_taken(tmp_path) == STEPS
    assert len(list((tmp_path / "trials/study/store/slurm").glob("*_log.out"))) == 2


@pytest.mark.slow
def test_an_array_task_that_nears_its_time_limit_is_requeued_and_resumes(tmp_path, undisturbed):
    plan = study(tmp_path, HANG)
    with command(plan, "--executor", "slurm", "--memory", "2G") as process:
        task = array_task_of(wait_for_mishap(tmp_path))
        slurm("scancel", "--signal", "USR2", task)  # what Slurm sends shortly before the limit
        wait_for(lambda: slurm("squeue", "--noheader", "--job", task, "--format=%T") == "PENDING")
        # Slurm waits two minutes before it restarts a requeued job. The test shortens that, but leaves the old
        # allocation time to be torn down.
        time.sleep(3)
        slurm("scontrol", "update", f"JobId={task}", "StartTime=now")
        assert process.wait() == 0
    assert pl.read_parquet(tmp_path / "trials/study/trials.parquet").equals(undisturbed)
    assert steps_taken(tmp_path) == STEPS + 1


@pytest.mark.slow
def test_a_cancelled_array_task_is_named_and_the_next_command_submits_only_that(tmp_path, undisturbed):
    # A worker that died of Slurm's SIGTERM would be replaced, and the next might finish before the SIGKILL.
    plan, cancelled = study(tmp_path, f"signal.signal(signal.SIGTERM, signal.SIG_IGN); {HANG}"), []

    def cancel(progress):
        if (tmp_path / "pid").exists() and not cancelled:
            cancelled.append(slurm("scancel", array_task_of(wait_for_mishap(tmp_path))))

    with raises(
        "slurm_tasks_unfinished", "1 network", re.compile(r"\(net, seed \d\)"), "_log.out", kind=hypotest.RunError
    ):
        run(plan, executor=hypotest.Slurm(memory="2G"), progress=cancel)
    assert run(plan, executor=hypotest.Slurm()).equals(undisturbed)
    assert steps_taken(tmp_path) == STEPS + 1
    assert len(list((tmp_path / "trials/study/store/slurm").glob("*_log.out"))) == 3


@pytest.mark.parametrize(("options", "words"), [({"partition": "none"}, "partition"), ({"gpus": 1}, "gres")])
def test_what_slurm_refuses_is_passed_on(tmp_path, options, words):
    with raises("slurm_submission_failed", re.compile(f"(?i)invalid.*{words}"), "--partition", kind=hypotest.RunError):
        run(study(tmp_path), executor=hypotest.Slurm(**options), device="auto")


@pytest.mark.slow
def test_each_look_gets_arrays_that_fit_the_clusters_largest_and_name_no_wckey(tmp_path):
    """The first look has four networks, and tools/slurm.sh allows arrays of two."""
    result = hypotest.run(staged(tmp_path, seeds=3), tmp_path, executor=hypotest.Slurm(memory="2G"))
    assert seeds_run(result) == {("early", 2), ("late", 3)}
    assert len(list((tmp_path / "trials/study/store/weights").glob("*.safetensors"))) == 5
    scripts = [path.read_text() for path in tmp_path.glob("trials/study/store/slurm/*_submission.sh")]
    assert any("--array=0-1" in script for script in scripts) and "wckey" not in "".join(scripts)


def test_the_partition_in_sbatchs_own_variable_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "no-such-partition")
    with raises("slurm_submission_failed", "partition", kind=hypotest.RunError):
        run(study(tmp_path), executor=hypotest.Slurm())
    assert not (tmp_path / "steps").exists()
