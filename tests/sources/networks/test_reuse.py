"""What a run computes, what it takes from the store, and that no trial depends on which it was."""

import shutil

import pytest

from tests.lab.toys import table_of, toy_arrays, write_tables
from tests.sources.networks.studies import CONDITIONS, MODEL, count_work, run, values


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    return folder, run(folder)


@pytest.fixture
def first(finished, tmp_path):
    """The trials of a finished study, of which `tmp_path` holds a copy."""
    folder, trials = finished
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    return trials


@pytest.fixture
def work(first, monkeypatch):
    return count_work(monkeypatch)


def test_two_runs_in_two_folders_give_identical_trials(first, work, tmp_path):
    run(tmp_path / "elsewhere")
    assert work == {"train": 2, "estimate_statistics": 4, "compute_scores": 8}  # same and random share one table
    file = "trials/study/trials.parquet"
    assert (tmp_path / "elsewhere" / file).read_bytes() == (tmp_path / file).read_bytes()
    assert first["value"].n_unique() > 5


def test_a_second_run_does_no_work(first, work, tmp_path):
    assert run(tmp_path).equals(first)
    assert work == {}


def test_names_are_no_part_of_the_work(first, work, tmp_path):
    (tmp_path / "study.lock").unlink()
    # Two names change places, so work that was kept by name would come back under the wrong one.
    names = {"global": "stored", "same": "random", "random": "same", "sham": "sham"}
    conditions = {names[name]: options for name, options in CONDITIONS.items()}
    renamed = run(tmp_path, models={"net": MODEL}, conditions=conditions)
    assert values(renamed) == {("net", seed, names[name]): value for (_, seed, name), value in values(first).items()}
    assert work == {}


def test_an_added_condition_is_the_only_new_work(first, work, tmp_path):
    (tmp_path / "study.lock").unlink()
    conditions = CONDITIONS | {"mean": {"swap": "same_class", "only": "mean"}}
    assert values(first).items() < values(run(tmp_path, conditions=conditions)).items()
    assert work == {"compute_scores": 2}


def test_no_trial_depends_on_the_others_or_their_order(first, tmp_path):
    conditions = {"extra": {"swap": "random_class", "estimator": "ema"}} | dict(reversed(CONDITIONS.items()))
    models = {"plain": MODEL | {"norm": "none"}, "bn": MODEL}
    trials = run(tmp_path / "anew", conditions=conditions, models=models, seeds=[5, 1])
    assert {trial for trial in values(first).items() if trial[0][1] == 1} < set(values(trials).items())


@pytest.mark.parametrize(
    ("damaged", "redone"),
    [
        (["weights"], {"train": 2}),
        (["scores"], {"compute_scores": 8}),
        (["statistics", "scores"], {"estimate_statistics": 4, "compute_scores": 8}),
    ],
)
def test_damaged_files_are_made_again(first, work, tmp_path, damaged, redone):
    for kind in damaged:
        for file in (tmp_path / "trials/study/store" / kind).iterdir():
            file.write_bytes(file.read_bytes()[:-4] + b"oops")
    assert run(tmp_path).equals(first)
    assert work == redone


def test_an_interrupted_run_goes_on_where_it_stopped(first, work, tmp_path):
    def interrupt(progress):
        if progress.task == "bn, seed 1: same":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "anew", progress=interrupt)
    assert run(tmp_path / "anew").equals(first)
    assert work == {"train": 2, "estimate_statistics": 4, "compute_scores": 8}


def test_nothing_is_reused_for_other_images_or_options(monkeypatch, tmp_path):
    for name, seed in (("a", 1), ("b", 2)):
        tables = {"train.parquet": table_of(*toy_arrays(0)), "test.parquet": table_of(*toy_arrays(seed))}
        write_tables(tmp_path / name, tables)
    variants = [
        {},
        {"data": {"path": "b"}},
        {"data": {"path": "a", "normalize": {"mean": [0.5], "std": [0.5]}}},
        {"architecture": "resnet20"},
        {"train": {"epochs": 2}},
    ]
    work = count_work(monkeypatch)
    models = {f"m{i}": MODEL | variant for i, variant in enumerate(variants)} | {"twin": MODEL}
    run(tmp_path, data={"path": "a"}, models=models, conditions={"global": {}, "same": {"swap": "same_class"}})
    assert work == {"train": 10, "estimate_statistics": 10, "compute_scores": 20}
