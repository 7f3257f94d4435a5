import pytest

import hypotest
from tests.sources.networks.studies import write_plan


@pytest.mark.parametrize(
    ("time", "minutes"),
    [(90, 90), ("90", 90), ("5:30", 6), ("2:00:00", 120), ("1-12", 2160), ("1-0:30", 1470), ("0-1:1:1", 62)],
)
def test_times_mean_what_they_mean_to_sbatch(time, minutes):
    assert hypotest.Slurm(time=time).minutes == minutes


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"time": "2h"}, "Give minutes"),
        ({"time": 0}, "Give minutes"),
        ({"gpus": -1}, "0 or more"),
        ({"sbatch": {"A": "lab"}}, "long name"),
        ({"sbatch": {"job-name": "x"}}, "Leave it out"),
        ({"sbatch": {"cpus_per_task": "4"}}, "Use --threads"),
    ],
)
def test_bad_options_for_slurm(options, words):
    with pytest.raises(hypotest.InputError, match=words):
        hypotest.Slurm(**options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"workers": 0}, "--workers is 0"),
        ({"threads": 1.5}, "--threads is 1.5"),
        ({"executor": "slurm"}, r"hypotest.Slurm"),
        ({"executor": hypotest.Slurm(), "device": "cuda"}, "--gpus 0"),
        ({"executor": hypotest.Slurm()}, "needs sbatch"),
    ],
)
def test_a_run_that_cannot_start_locks_nothing(tmp_path, monkeypatch, options, words):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(hypotest.InputError, match=words):
        hypotest.run(write_plan(tmp_path), tmp_path, **options)
    assert [file.name for file in tmp_path.iterdir()] == ["study.yaml"]
