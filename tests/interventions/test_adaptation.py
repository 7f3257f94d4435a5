"""Test-time adaptation against a plain second implementation, and batches as the unit of its tests."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from hypotest.analysis.pairing import pair_comparison
from hypotest.analysis.trial_lookup import TrialLookup
from hypotest.lab.randomness import shuffled_order
from tests.checks import raises
from tests.interventions import nets
from tests.interventions.studies import measurements, prepared, write
from tests.interventions.test_layers import IMAGES, LABELS, own
from tests.study.results import claim

PLACES = torch.from_numpy(np.random.RandomState(0).permutation(len(LABELS)))


def batches(size, seed=0):
    listed = PLACES.argsort().split(size)
    return [listed[position] for position in shuffled_order(len(listed), seed, "stream/test", torch.device("cpu"))]


def tent(module, stream, lr, images=IMAGES):
    """After Wang et al.'s description: batch statistics, and Adam on the norm layers' scales and shifts."""
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
    for layer in norms:
        layer.running_mean = layer.running_var = None
    optimizer = torch.optim.Adam([weight for layer in norms for weight in (layer.weight, layer.bias)], lr)
    actual = torch.empty(len(LABELS))
    for index in stream:
        logits = module(images[index])
        actual[index] = logits.detach().log_softmax(1)[range(len(index)), LABELS[index]]
        torch.distributions.Categorical(logits=logits).entropy().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return actual


def study(folder, conditions, predict="c > intact", measures=None, **entries):
    entries = own(folder, "Convolutional") | {"analysis": {}} | entries
    return write(
        folder, conditions, measures, hypotheses={"helps": claim(predict, measure="log_probability")}, **entries
    )


def test_batch_statistics_tent_and_a_function_agree_with_plain_loops(tmp_path):
    conditions = {
        "c": {"adapt": "batch", "batch": 50},
        "tent": {"adapt": "tent", "batch": 50, "lr": 0.05},
        "dim": {"transform": "nets.py:halved"},
        "both": ["dim", "tent"],
        "mine": {"adapt": "nets.py:by_batch", "batch": 50, "options": {"momentum": 0.3}},
    }
    measures = {"log_probability": {"measure": "log_probability"}, "zero": {"measure": "log_probability", "class": 0}}
    trials = measurements(study(tmp_path, conditions, measures=measures, seeds=[0, 7])).trials
    actual = {row[:3]: row[3] for row in trials.select("condition", "measure", "seed", "value").rows()}
    for seed in (0, 7):
        stream, step = batches(50, seed), nets.by_batch(nets.build("Convolutional"), 0.3)
        mine = torch.empty(len(LABELS))
        for index in stream:
            mine[index] = step(IMAGES[index]).detach().log_softmax(1)[range(len(index)), LABELS[index]]
        expected = {
            "c": tent(nets.build("Convolutional"), stream, 0.0),
            "tent": tent(nets.build("Convolutional"), stream, 0.05),
            "both": tent(nets.build("Convolutional"), stream, 0.05, IMAGES / 2),
            "mine": mine,
        }
        for name, scores in expected.items():
            assert actual[name, "log_probability", seed] == pytest.approx(scores.mean().item(), abs=1e-4)
            assert actual[name, "zero", seed] == pytest.approx(scores[LABELS == 0].mean().item(), abs=1e-4)
    assert abs(actual["tent", "log_probability", 0] - actual["c", "log_probability", 0]) > 0.01
    assert actual["tent", "log_probability", 0] != actual["tent", "log_probability", 7]


def test_a_batch_is_one_observation(tmp_path):
    path = study(tmp_path, {"c": {"adapt": "batch", "batch": 199}})
    design = prepared(path).design
    sample = pair_comparison(TrialLookup(design, measurements(path)), design.hypotheses[0].comparisons[0]).sample
    with torch.no_grad():
        plain = nets.build("Convolutional")(IMAGES).log_softmax(1)[range(len(LABELS)), LABELS]
    gains = tent(nets.build("Convolutional"), batches(199), 0.0) - plain
    means = [gains[index].mean().item() for index in batches(199)]
    assert (sample.n, float(sample.df)) == (3, 2)
    assert float(sample.standard_errors) == pytest.approx(stats.sem(means), rel=1e-3)


@pytest.mark.parametrize(
    ("conditions", "entries", "code", "facts"),
    [
        ({"c": {"adapt": "batch"}}, {"analysis": {"unit": "example"}}, "unit_with_adaptation", []),
        ({"c": {"adapt": "batch", "batch": 600}}, {}, "too_few_batches", []),
        ({"c": {"adapt": "batch", "lr": 0.1}}, {}, "option_has_no_effect", ['"lr"', "tent"]),
        ({"c": {"adapt": "tnet"}}, {}, "invalid_choice", ['"tent"']),
        ({"a": {"adapt": "tent"}, "b": {"shuffle": "images"}, "c": ["a", "b"]}, {}, "step_after_adaptation", []),
        ({"a": {"adapt": "tent"}, "b": {"swap": "sham"}, "c": ["b", "a"]}, {}, "adaptation_undoes_step", []),
        ({"c": {"adapt": "tent"}}, {"show": {"d": {"measure": "drift", "terms": "c"}}}, "adapted_outputs_only", []),
    ],
)
def test_what_adaptation_cannot_serve_is_refused(tmp_path, conditions, entries, code, facts):
    with raises(code, *facts):
        prepared(study(tmp_path, conditions, **entries))


def test_batch_statistics_need_batch_norm(tmp_path):
    with raises("no_batch_norm_layers"):
        prepared(study(tmp_path, {"c": {"adapt": "batch"}}, **own(tmp_path, "Hiding")))
