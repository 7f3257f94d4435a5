"""Networks that a user's command trains, and those that a user's function derives."""

import pytest
import torch

import hypotest
from hypotest.lab.data.readers.digits import read_digits
from tests.checks import find_note, raises
from tests.sources.networks.studies import digits_file, write_plan
from tests.study.results import claim, text_of

CODE = """
import torch
from torch.nn.utils import prune as pruning

def build():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))

def prune(network, amount):
    pruning.l1_unstructured(network[1], "weight", amount)

def tune(network, data, seed):
    network[1].bias.data[int(data[seed][1])] += 100

def hook(network):
    network[1].weight.data *= 2
    network.register_forward_hook(lambda module, inputs, outputs: outputs.flip(1))
"""
X_TRAIN, Y_TRAIN, X_TEST, Y_TEST = (torch.as_tensor(part) for pair in read_digits() for part in pair)
MODEL = {"architecture": "mine.py:build", "command": "sh train.sh {seed} {out}", "checkpoint": "{out}/*.pt"}


def weights(seed):
    torch.manual_seed(seed)
    means = torch.stack([X_TRAIN[label == Y_TRAIN].flatten(1).float().mean(0) for label in range(10)])
    return means / means.norm(dim=1, keepdim=True) + 0.02 * torch.randn(10, 64)


def accuracy(weight):
    return float(((X_TEST.flatten(1).float() @ weight.T).argmax(1) == Y_TEST).float().mean())


def study(folder, derived, script='cp "ready/$1.bin" "$2/last.pt"', **entries):
    """Its command only copies a checkpoint, which spares it the import of torch."""
    (folder / "ready").mkdir()
    for seed in (0, 1, 1_000_000, 1_000_001):
        torch.save({"1.weight": weights(seed), "1.bias": torch.zeros(10)}, folder / f"ready/{seed}.bin")
    (folder / "mine.py").write_text(CODE)
    (folder / "train.sh").write_text(script)
    models = {"net": MODEL, "other": {"from": "net", **derived}}
    hypotheses = {"h": claim("other.global < net.global")}
    data = digits_file(folder) | {"normalize": "none"}
    return write_plan(folder, data=data, models=models, hypotheses=hypotheses, show={}, **entries)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_hypotest_measures_what_a_command_trains_and_a_function_prunes(tmp_path, workers):
    plan = study(tmp_path, {"apply": "mine.py:prune", "options": {"amount": 0.75}})
    hypotest.run(plan, tmp_path, pilot=2)
    result = hypotest.run(plan, tmp_path, workers=workers)
    (comparison,) = result.verdicts["h"].comparisons
    pruned = [own * (own.abs() > own.abs().quantile(0.75)) for own in map(weights, (0, 1))]
    assert comparison.right.values == pytest.approx([accuracy(weights(seed)) for seed in (0, 1)])
    assert comparison.left.values == pytest.approx(list(map(accuracy, pruned)))
    assert result.verdicts["h"].status == "confirmatory" and "train.sh" in text_of(result.pdf)
    assert hypotest.check(plan, tmp_path).work.trials_stored == 4
    plan.write_text(plan.read_text().replace("sh train.sh", "bash train.sh"))
    assert hypotest.amend(plan, "Another shell.").standing.status == {"h": "exploratory"}


@pytest.mark.parametrize(
    ("script", "code", "facts"),
    [
        ('test $1 = 0 && cp ready/0.bin "$2/last.pt"', "missing_trials", ["status 1", "seed 1"]),
        ('cp ready/0.bin "$2/last.pt"; test $1 = 0 || echo x > "$2/last.pt"', "missing_trials", ["damaged", "seed 1"]),
        ("false", "missing_trials", ["status 1", "seed 0"]),
        ('cp ready/0.bin "$2/last.pt"', "identical_seeds", ["seeds 0, 1"]),
    ],
)
def test_a_command_that_fails_or_ignores_its_seed_voids_the_verdict(tmp_path, script, code, facts):
    result = hypotest.run(study(tmp_path, {"apply": "mine.py:tune"}, script), tmp_path)
    assert result.verdicts["h"].verdict == "invalid"
    find_note(result.verdicts["h"].reasons, code, *facts)


def test_a_function_that_changes_no_weight_voids_the_verdict(tmp_path):
    result = hypotest.run(study(tmp_path, {"apply": "mine.py:prune", "options": {"amount": 0}}), tmp_path)
    assert result.verdicts["h"].reasons[0].code == "idle_condition"


@pytest.mark.parametrize(
    ("derived", "code", "facts"),
    [
        ({"apply": "mine.py:hook"}, "changes_more_than_weights", []),
        ({"apply": "mine.py:prune"}, "function_signature_mismatch", ["'amount'"]),
        ({"apply": "mine.py:tune", "split": "test"}, "derivation_gets_test_data", []),
    ],
)
def test_a_function_that_would_mislead_is_refused(tmp_path, derived, code, facts):
    with raises(code, *facts):
        hypotest.run(study(tmp_path, derived), tmp_path)


def test_the_runs_of_an_edited_command_are_kept_only_if_it_writes_the_same_weights(tmp_path):
    plan = study(tmp_path, {"apply": "mine.py:prune", "options": {"amount": 0.75}})
    hypotest.run(plan, tmp_path)
    (tmp_path / "train.sh").write_text('cp ready/1000000.bin "$2/last.pt"')
    with raises("replay_differs", "different weights"):
        hypotest.amend(plan, "Tidied.", keep_runs=True)
    (tmp_path / "train.sh").write_text('echo Copying; cp "ready/$1.bin" "$2/last.pt"')
    assert hypotest.amend(plan, "A message.", keep_runs=True).standing.status == {"h": "confirmatory"}
    assert hypotest.run(plan, tmp_path).runs.made == 0
