"""What hypotest cannot know about a network that was trained elsewhere, it asks before the lock."""

import numpy as np
import pytest
import torch

import hypotest
from hypotest.lab.models.architectures import build_architecture
from hypotest.spec.data import DataOptions
from hypotest.spec.models import ModelOptions
from tests.checks import find_note, raises
from tests.sources.networks.studies import write_plan
from tests.study.results import page_texts

NET = {"architecture": "simple_cnn", "width": 0.0625}
X, Y = np.random.default_rng(0).integers(0, 256, (60, 8, 8), dtype=np.uint8), np.arange(60) % 3
CLAIM = {"null": "No.", "alternative": "Yes.", "predict": "changed > plain", "measure": "nll"}


def save(path, classes=3):
    torch.save(
        build_architecture(
            ModelOptions(**NET, checkpoint="x", data=DataOptions(name="digits"), seeds=(0,)), 1, classes
        ).state_dict(),
        path,
    )


@pytest.fixture
def plan(tmp_path):
    np.savez(tmp_path / "whole.npz", x=X, y=Y)
    np.savez(tmp_path / "split.npz", x_train=X[:30], y_train=Y[:30], x_test=X[30:], y_test=Y[30:])
    np.savez(tmp_path / "twice.npz", x_train=X, y_train=Y, x_test=X, y_test=Y)
    np.savez(tmp_path / "lone.npz", x_test=X, y_test=Y)
    save(tmp_path / "net.pt")
    save(tmp_path / "wide.pt", 1000)

    def written(path="split.npz", checkpoint="net.pt", test_share=None, **entries):
        usual = {
            "data": {"path": path, "normalize": "none"} | ({"test_share": test_share} if test_share else {}),
            "models": {"net": NET | {"checkpoint": checkpoint}},
            "conditions": {"plain": {}, "changed": {"corruption": "contrast", "severity": 5}},
            "analysis": {"unit": "example"},
            "hypotheses": {"h": CLAIM},
        }
        return write_plan(tmp_path, **usual | {"seeds": None, "show": {}} | entries)

    return written


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"path": "whole.npz"}, "own_split"),
        ({"checkpoint": "wide.pt"}, "spare_outputs"),
        ({"path": "twice.npz"}, "seen_images"),
    ],
)
def test_it_is_refused_unless_accepted(plan, options, name):
    with raises(name, f"accept: [{name}]"):
        hypotest.register(plan(**options))
    assert hypotest.register(plan(**options, accept=[name])).is_new


def test_a_named_split_may_be_divided_and_a_probe_needs_no_fitting_head(plan):
    assert hypotest.check(plan("lone.npz", test_share=0.8)).work.trials == 2
    assert hypotest.check(plan(checkpoint="wide.pt", hypotheses={"h": CLAIM | {"measure": "probe"}})).work.trials == 2


def test_a_test_share_of_one_divides_nothing_and_leaves_no_training_images(plan, tmp_path):
    with raises("no_training_split"):
        hypotest.check(plan("whole.npz", test_share=1, conditions={"plain": {}, "changed": {"swap": "sham"}}))
    result = hypotest.run(plan("whole.npz", test_share=1), tmp_path)
    assert result.verdicts["h"].comparisons[0].n == 60
    assert "The weights of model net existed before the plan was locked" in page_texts(result.pdf)[0]


def test_checkpoints_that_arrive_after_the_lock_are_checked_by_the_first_run_while_amending_is_free(plan, tmp_path):
    hypotest.register(path := plan(checkpoint="later.pt"))
    save(tmp_path / "later.pt", 1000)
    with raises("spare_outputs", "accept: [spare_outputs]"):
        hypotest.run(path, tmp_path)
    standing = hypotest.amend(plan(checkpoint="later.pt", accept=["spare_outputs"]), "It has 1,000 outputs.").standing
    assert (standing.status, standing.notes) == ({"h": "confirmatory"}, ())


def test_one_checkpoint_under_several_seeds_is_one_observation(plan, tmp_path):
    entries = {
        "seeds": 6,
        "analysis": {"examples": "fixed"},
        "conditions": {"plain": {}, "changed": {"swap": "same_class"}},
    }
    (result,) = hypotest.run(plan(**entries), tmp_path).verdicts  # each class fits one batch, whose order is no draw
    assert result.verdict == "invalid"
    find_note(result.reasons[:1], "identical_seeds", "6 seeds")


TOKENS = """
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(256, 3)

    def forward(self, ids):
        return self.words(ids.long().clamp(0, 255)).mean(1)
"""


@pytest.mark.parametrize(("highest", "length", "data"), [(50, 16, {}), (256, 10, {}), (256, 16, {"values": "numbers"})])
def test_token_ids_in_eight_bits_give_the_trials_of_any_other_type(tmp_path, highest, length, data):
    ids, found = np.random.default_rng(0).integers(0, highest, (60, length)), []
    for kind in ("uint8", "int64"):
        plan = tokens(tmp_path / kind, ids.astype(kind), {"normalize": "none"} | data)
        found.append(hypotest.run(plan, plan.parent).verdicts["h"].comparisons[0].estimate)
    assert found[0] == found[1] != 0


@pytest.mark.parametrize(("kind", "data"), [("uint8", {"normalize": "none"}), ("int64", {})])
def test_token_ids_that_would_be_scaled_are_refused(tmp_path, kind, data):
    with raises("scaled_token_ids"):
        hypotest.check(tokens(tmp_path, np.random.default_rng(0).integers(0, 256, (60, 16)).astype(kind), data))


def tokens(folder, ids, data):
    models, conditions = (
        {"net": {"architecture": "net.py:Net", "train": {"epochs": 1}}},
        {"plain": {}, "changed": {"shuffle": "images"}},
    )
    plan = write_plan(
        folder, data={"path": "ids.npz"} | data, models=models, conditions=conditions, hypotheses={"h": CLAIM}, show={}
    )
    (folder / "net.py").write_text(TOKENS)
    np.savez(folder / "ids.npz", x=ids, y=Y)
    return plan
