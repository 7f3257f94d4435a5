import os
import sys
from pathlib import Path

import pytest

import hypotest
from hypotest.runner import supervisor
from hypotest.runner.executors import slurm
from hypotest.spec.execution import count_usable_cores
from tests.checks import raises
from tests.sources.networks.studies import write_plan


@pytest.mark.parametrize(
    ("time", "minutes"),
    [(90, 90), ("90", 90), ("5:30", 6), ("2:00:00", 120), ("1-12", 2160), ("1-0:30", 1470), ("0-1:1:1", 62)],
)
def test_times_mean_what_they_mean_to_sbatch(time, minutes):
    assert hypotest.Slurm(time=time).minutes == minutes


@pytest.mark.parametrize(
    ("options", "code", "facts"),
    [
        ({"time": "2h"}, "invalid_time_limit", ["MINUTES"]),
        ({"time": 0}, "invalid_time_limit", ["MINUTES"]),
        ({"gpus": -1}, "invalid_resource_count", ["--gpus", "0"]),
        ({"sbatch": {"A": "lab"}}, "invalid_sbatch_option", ["account=lab"]),
        ({"sbatch": {"job-name": "x"}}, "reserved_sbatch_option", ["job-name"]),
        ({"sbatch": {"cpus_per_task": "4"}}, "reserved_sbatch_option", ["--threads"]),
    ],
)
def test_bad_options_for_slurm(options, code, facts):
    with raises(code, *facts):
        hypotest.Slurm(**options)


@pytest.mark.parametrize(
    ("options", "code", "facts"),
    [
        ({"workers": 0}, "invalid_resource_count", ["--workers", "0"]),
        ({"threads": 1.5}, "invalid_resource_count", ["--threads", "1.5"]),
        ({"executor": "slurm"}, "invalid_executor", ["hypotest.Slurm"]),
        ({"executor": hypotest.Slurm(), "device": "cuda"}, "device_conflicts_with_gpus", ["--gpus 0"]),
        ({"executor": hypotest.Slurm()}, "slurm_not_found", ["sbatch"]),
    ],
)
def test_a_run_that_cannot_start_locks_nothing(tmp_path, monkeypatch, options, code, facts):
    monkeypatch.setenv("PATH", "")
    with raises(code, *facts):
        hypotest.run(write_plan(tmp_path), tmp_path, **options)
    assert [file.name for file in tmp_path.iterdir()] == ["study.yaml"]


@pytest.mark.parametrize(
    ("sbatch", "gpus"),
    [
        ({"gres": "gpu:a100:1"}, 1),
        ({"gres": "tmp:10G,gpu:2"}, 2),
        ({"gres": "gpu:a100"}, 1),
        ({"gpus-per-node": "v100:4"}, 4),
        ({"gpus": "2"}, 2),
        ({"gres": "tmp:10G"}, 0),
    ],
)
def test_gpus_that_sbatch_reserves_are_used(sbatch, gpus):
    assert hypotest.Slurm(sbatch=sbatch).gpus == gpus


def test_gpus_are_reserved_beside_other_resources_and_the_users_account_is_kept(monkeypatch):
    monkeypatch.setenv("SBATCH_ACCOUNT", "lab")
    monkeypatch.setenv("SBATCH_QOS", "low")
    options = slurm._sbatch_options(hypotest.Slurm(gpus=2, sbatch={"gres": "tmp:10G", "qos": "high"}))
    assert (options["gres"], options["account"], options["qos"]) == ("gpu:2,tmp:10G", "lab", "high")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_only_the_cores_that_this_process_may_use_are_counted():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert count_usable_cores() == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_a_commands_program_is_found_on_its_own_path_and_not_by_the_operating_system(tmp_path, monkeypatch):
    """Windows would look beside the base interpreter first."""
    started = []
    monkeypatch.setattr(supervisor.subprocess, "Popen", lambda arguments, **options: started.append(arguments))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    supervisor._start(supervisor.SupervisorSettings(0, "", 1, "", "", may_trace=False), ["python", "train.py"])
    assert Path(started[0][0]).parent == Path(sys.executable).parent
