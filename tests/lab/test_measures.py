import pytest
import torch
from torch import nn

from hypotest.lab.measures import scores
from hypotest.lab.subjects import Subject
from hypotest.spec.measures import Measure
from tests.lab.toys import inputs_of, network_of, toy_data, toy_module


@pytest.mark.parametrize("split", ["train", "test"])
def test_accuracy_scores_each_image_of_its_split(split):
    module, data = toy_module().eval(), toy_data()
    expected = module(inputs_of(data.splits[split])).argmax(1) == data.splits[split].labels
    assert 0 < expected.sum() < len(expected)
    actual = scores(Subject(network_of(module), data, 0), Measure(measure="accuracy", split=split))
    assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_only_images_with_outputs_that_are_not_finite_score_nan(value):
    data = toy_data()
    # Pixels below the threshold become `value`, and are the outputs.
    network = network_of(nn.Sequential(nn.Flatten(), nn.Threshold(-2.0, value)))
    expected = (inputs_of(data.train) <= -2).flatten(1).any(1)
    assert 0 < expected.sum() < len(expected)
    assert torch.equal(scores(Subject(network, data, 0), Measure(measure="accuracy", split="train")).isnan(), expected)
