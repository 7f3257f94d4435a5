"""Workers, and all that can end a run: the trials must come out as if nothing had happened."""

import errno
import json
import os
import re
import signal
import sys

import polars as pl
import pytest

import hypotest
from hypotest.registration.lock import Lock
from hypotest.runner.executors import local
from tests.checks import raises
from tests.runner.mishaps import DIE, HANG, STEPS, command, is_gone, run, steps_taken, study, wait_for, wait_for_mishap

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses signals and /proc")

FORK = """
if not os.fork():  # a child that holds the worker's pipes until the study has its report
    for _ in range(1200):
        (HERE / "analysis").exists() or time.sleep(0.1)
    (HERE / "child gave up").touch() if not (HERE / "analysis").exists() else None
    os._exit(0)
"""


def test_a_dead_worker_is_replaced_and_its_network_goes_on(tmp_path, undisturbed):
    updates = []
    assert run(study(tmp_path, FORK + DIE), workers=2, progress=updates.append).equals(undisturbed)
    assert steps_taken(tmp_path) == STEPS + 1
    assert not (tmp_path / "child gave up").exists()
    assert ["ended by SIGKILL" in progress.warning for progress in updates if progress.warning] == [True]
    assert any(progress.task.endswith("training, from epoch 3") for progress in updates)
    assert max(progress.fraction or 0 for progress in updates) > 0.5
    assert json.loads((tmp_path / "trials/study/manifest.json").read_text())["device"] == "cpu (1 thread)"
    assert list((tmp_path / "trials/study/store/training").iterdir()) == []


@pytest.mark.slow
def test_a_network_that_keeps_killing_its_worker_is_named_and_the_rest_go_on(tmp_path, undisturbed, monkeypatch):
    monkeypatch.setattr(local, "MAX_WORKER_DEATHS", 1)
    plan = study(tmp_path, "os._exit(9)")
    with raises("workers_kept_dying", re.compile(r"net, seed \d"), "status 9", kind=hypotest.RunError):
        run(plan, workers=2)
    assert hypotest.check(plan, tmp_path).work.trials_stored == 8
    assert run(plan).equals(undisturbed)


@pytest.mark.slow
def test_a_mistake_in_a_worker_names_its_place(tmp_path):
    with raises("user_code_failed", re.compile(r"study.yaml:\d+: "), re.compile(r"net.py:\d+: AssertionError")):
        run(study(tmp_path, "(HERE / 'broken').touch()"), workers=2)


def test_a_worker_refuses_code_that_was_edited_after_the_start(tmp_path):
    def edit(progress):
        if progress.task == "starting the workers":
            (tmp_path / "net.py").write_text((tmp_path / "net.py").read_text().replace("ReLU", "Tanh"))

    with raises("inputs_changed_during_run", "net.py", kind=hypotest.RunError):
        run(study(tmp_path), workers=2, progress=edit)
    assert not (tmp_path / "steps").exists()


def test_training_refuses_initial_weights_that_changed_after_the_start(tmp_path):
    def edit(progress):
        if progress.fraction is not None:
            (tmp_path / "other start").touch()

    with raises("initial_weights_changed", '"net"', kind=hypotest.RunError):
        run(study(tmp_path), progress=edit)
    assert not (tmp_path / "steps").exists()


@pytest.mark.parametrize(("send", "status"), [(os.killpg, 130), (os.kill, -9)], ids=["ctrl-c", "kill -9"])
@pytest.mark.slow
def test_workers_end_with_the_command_and_the_next_goes_on(tmp_path, undisturbed, send, status):
    plan = study(tmp_path, HANG)
    with command(plan, "--workers", "2", "--device", "cpu") as process:
        worker = wait_for_mishap(tmp_path)
        send(process.pid, signal.SIGINT if status == 130 else signal.SIGKILL)
        assert process.wait() == status
        wait_for(lambda: is_gone(worker))
    assert "Traceback" not in process.log.read_text()
    assert run(plan).equals(undisturbed)
    assert steps_taken(tmp_path) <= STEPS + 1 + 2 * 3  # the other may lose the epoch in hand and one unsaved


@pytest.mark.slow
def test_two_runs_at_once_take_turns(tmp_path, undisturbed):
    plan = study(tmp_path, "while not (HERE / 'go').exists(): time.sleep(0.05)")
    with command(plan, "--device", "cpu") as first, command(plan, "--device", "cpu") as second:
        wait_for(lambda: "Waiting for another run" in first.log.read_text() + second.log.read_text())
        (tmp_path / "go").touch()
        assert (first.wait(), second.wait()) == (0, 0)
    assert steps_taken(tmp_path) == STEPS
    assert [entry.kind for entry in Lock.read(plan.with_suffix(".lock")).entries] == [
        "register",
        "run",
        "inputs",
        "verdicts",
    ]
    assert pl.read_parquet(tmp_path / "trials/study/trials.parquet").equals(undisturbed)
    assert hypotest.verify(tmp_path / "analysis/study/verdict.pdf").passed
    assert list(tmp_path.rglob("*.busy")) == []


@pytest.mark.slow
def test_a_disk_that_fills_up_at_any_write_loses_nothing(tmp_path, undisturbed, monkeypatch):
    plan, flush, room = study(tmp_path), os.fsync, [0]

    def fsync(descriptor):
        if (room.append(room.pop() - 1) or room[0]) < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        flush(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    failures = 0
    # One more file fits each time. The study's record, the tables, verdicts and report are written by every run.
    for room[0] in [1, 1, 1] + [2] * 33 + list(range(3, 15)):
        try:
            trials = run(plan)
            break
        except hypotest.RunError as error:
            assert "No space left on device" in str(error)
            failures += 1
    assert failures > 30 and trials.equals(undisturbed)
    # A failed write is noticed after the next epoch. So an epoch is taken twice to no avail at most, and once for good.
    assert steps_taken(tmp_path) <= 3 * STEPS
    assert list(tmp_path.rglob("*.tmp")) == []


@pytest.mark.parametrize("damaged", [False, True])
def test_training_goes_on_from_its_last_epoch_unless_that_is_damaged(tmp_path, undisturbed, damaged):
    plan = study(tmp_path, "raise KeyboardInterrupt")
    with pytest.raises(KeyboardInterrupt):
        run(plan)
    (snapshot,) = (tmp_path / "trials/study/store/training").iterdir()
    if damaged:
        snapshot.write_bytes(snapshot.read_bytes()[:-4] + b"oops")
    assert run(plan).equals(undisturbed)
    assert steps_taken(tmp_path) == STEPS + (7 if damaged else 1)


def test_training_that_runs_out_of_memory_says_why_its_batch_stays(tmp_path):
    with raises("out_of_memory", "net, seed 0", '"batch"', kind=hypotest.RunError):
        run(study(tmp_path, "torch.empty(2**50)"))
