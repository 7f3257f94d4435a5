"""A study of the user's own network, conditions and measure."""

import numpy as np
import polars as pl
import pytest

import hypotest
from tests.checks import find_note, raises
from tests.sources.networks.studies import count_work, run, values, write_plan

NETS = """
import pathlib, torch
from torch import nn

def start(hidden):
    torch.manual_seed(int(pathlib.Path(__file__).with_name("start").read_text()))
    return Net(hidden)

class Net(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.late, self.early = nn.BatchNorm1d(hidden), nn.BatchNorm2d(1)
        self.hidden, self.head = nn.Linear(64, hidden), nn.Linear(hidden, 10)

    def forward(self, x):
        return self.head(self.late(self.hidden(self.early(x).flatten(1))).relu())
"""
SCORES = """
def right(outputs, labels):
    return outputs.argmax(1) == labels

def mean_right(outputs, labels):
    return right(outputs, labels).double().mean()

def blank(image):
    return image * 0
"""
ENTRIES = {
    "models": {"mine": {"architecture": "nets.py:Net", "options": {"hidden": 8}, "train": {"epochs": 2}}},
    "conditions": {
        "global": {},
        "blank": {"transform": "scores.py:blank"},
        "up_to": {"swap": "same_class", "sweep": "first_layers"},
    },
    "splits": {"few": {"of": "test", "part": [0, 0.1]}},
    "measures": {
        "own": {"measure": "scores.py:right", "split": "few", "range": [0, 1]},
        "usual": {"measure": "accuracy", "split": "few"},
    },
    "hypotheses": {"h": {"null": "No.", "alternative": "Yes.", "measure": "own", "predict": "blank < global"}},
    "show": {"all": {"measure": ["own", "usual"], "terms": ["global", "up_to"]}},
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "nets.py").write_text(NETS)
    (tmp_path / "scores.py").write_text(SCORES)
    return tmp_path


def test_a_study_runs_verifies_without_the_code_and_reruns_only_what_an_edit_touches(folder, monkeypatch):
    trials = run(folder, **ENTRIES)
    own, usual = (values(trials.filter(pl.col("condition") != "blank", measure=name)) for name in ("own", "usual"))
    assert own == usual
    assert [name for _, seed, name in own if seed == 0] == ["global", "up_to[early]", "up_to[late]"]
    assert own["mine", 0, "global"] > 0.5 > 0.15 > values(trials)["mine", 0, "blank"]

    (folder / "scores.py").write_text(f"# Tidied.\n{SCORES}")
    assert not hypotest.register(folder / "study.yaml").is_new
    (folder / "scores.py").write_text(SCORES.replace("==", "!="))
    for verb in (hypotest.register, lambda plan: hypotest.run(plan, folder)):
        with raises("inputs_changed_since_lock", "scores.py:"):
            verb(folder / "study.yaml")
    amended = hypotest.amend(folder / "study.yaml", "Count the errors.")
    assert [(claim.name, claim.fate) for claim in amended.standing.withdrawn] == [("h", "altered")]
    assert amended.standing.status == {"h": "exploratory"}
    work = count_work(monkeypatch)
    again = values(run(folder, **ENTRIES).filter(measure="own"))
    assert again["mine", 0, "global"] == pytest.approx(1 - own["mine", 0, "global"])
    assert work == {}  # no training, statistics or accuracy

    for name in ("nets.py", "scores.py"):
        (folder / name).unlink()
    assert hypotest.verify(hypotest.report(folder / "study.yaml", folder).pdf).problems == ()


def test_moving_a_file_leaves_its_trials_seen(folder):
    run(folder, **ENTRIES)
    (folder / "scores.py").rename(folder / "moved.py")
    plan = folder / "study.yaml"
    plan.write_text(plan.read_text().replace("scores.py", "moved.py").replace("blank < global", "blank > global"))
    assert hypotest.amend(plan, "A better idea.").standing.status == {"h": "exploratory"}


@pytest.mark.parametrize(
    ("old", "new", "code", "facts"),
    [
        ("image * 0", "image * zero", "user_code_failed", ["scores.py:9", "NameError"]),
        ("argmax(1) ==", "argmax(2) ==", "user_code_failed", ["scores.py:3", "IndexError"]),
        (
            "return outputs.argmax(1) == labels",
            "return 100 * (outputs.argmax(1) == labels)",
            "measure_out_of_range",
            [],
        ),
        ("def blank", "def blanked", "function_not_found", ['"blanked"']),
    ],
)
def test_a_mistake_in_the_code_is_found_before_the_plan_is_locked(folder, old, new, code, facts):
    (folder / "scores.py").write_text(SCORES.replace(old, new))
    with raises(code, *facts) as caught:
        run(folder, **ENTRIES)
    assert caught.value.line > 1
    assert not (folder / "study.lock").exists()


def test_one_number_cannot_be_shown_by_class(folder):
    measures = {"own": {"measure": "scores.py:mean_right"}}
    plan = write_plan(folder, **ENTRIES | {"measures": measures, "show": {"s": {"terms": "global", "by": "class"}}})
    with raises("measure_lacks_example_scores"):
        hypotest.check(plan, folder)


def test_a_layer_that_runs_twice_can_be_measured_but_not_swapped(folder):
    (folder / "nets.py").write_text(NETS.replace("self.early(x)", "self.early(self.early(x))"))
    assert hypotest.check(write_plan(folder, **ENTRIES | {"show": {}}), folder).work.trials == 4
    with raises("norm_layer_reused", "early"):
        run(folder, **ENTRIES)
    assert not (folder / "study.lock").exists()


def test_weights_that_the_function_loads_are_part_of_the_recipe_and_must_be_accepted(folder, monkeypatch):
    entries = ENTRIES | {"show": {}, "models": {"mine": ENTRIES["models"]["mine"] | {"architecture": "nets.py:start"}}}
    work = count_work(monkeypatch)
    (folder / "start").write_text("1")
    with raises("same_start", "accept: [same_start]"):
        hypotest.run(write_plan(folder, **entries), folder)
    hypotest.run(plan := write_plan(folder, **entries, accept=["same_start"]), folder)
    (folder / "start").write_text("2")
    hypotest.amend(plan, "Another start.")
    (result,) = hypotest.run(plan, folder).verdicts
    assert work["train"] == 4
    find_note(result.warnings[:1], "same_start", '"mine"', "nets.py:start")
    assert result.accepted == ("same_start",) and result.verdict != "invalid"


def test_a_file_may_import_the_package_that_it_lies_in(folder):
    (folder / "my_package/nets").mkdir(parents=True)
    (folder / "my_package/parts.py").write_text(NETS)
    (folder / "my_package/nets/all.py").write_text("from my_package.parts import Net")
    model = ENTRIES["models"]["mine"] | {"architecture": "my_package/nets/all.py:Net"}
    plan = write_plan(folder, **ENTRIES | {"models": {"mine": model}})
    hypotest.register(plan)
    (folder / "my_package/parts.py").write_text(NETS.replace("relu", "tanh"))
    find_note(hypotest.check(plan, folder).warnings, "plan_differs_from_lock")


def test_a_transform_on_data_that_is_not_pixels_gets_a_note(folder):
    rng = np.random.default_rng(0)
    np.savez(folder / "d.npz", x=rng.normal(size=(200, 1, 8, 8)).astype("f4"), y=np.array(list("abcdefghij") * 20))
    model = {"architecture": "nets.py:Net", "options": {"hidden": 8}, "train": {"epochs": 1}}
    plan = write_plan(
        folder, **ENTRIES | {"models": {"mine": model}, "data": {"path": "d.npz"}, "splits": {"few": {"of": "test"}}}
    )
    find_note(hypotest.check(plan, folder).warnings, "transform_on_non_pixels", "scores.py:blank")
