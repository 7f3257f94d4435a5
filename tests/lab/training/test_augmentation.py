from collections import Counter

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from hypotest.lab.models.building import build_network
from hypotest.lab.training.augmentation import crop_and_flip, draw_crops_and_flips
from hypotest.lab.training.loop import train
from hypotest.spec.data import DataOptions
from hypotest.spec.models import ModelOptions, TrainOptions
from tests.lab.toys import toy_data


def moves(augment, count=4000):
    return draw_crops_and_flips(count, augment, torch.Generator().manual_seed(0))


def test_a_move_is_pad_crop_and_flip():
    images, drawn = torch.rand(40, 3, 5, 7), moves("crop_flip", 40)
    for image, (top, left, flip), actual in zip(
        images.numpy(), drawn.tolist(), crop_and_flip(images, drawn), strict=True
    ):
        crop = np.pad(image, ((0, 0), (4, 4), (4, 4)))[:, top : top + 5, left : left + 7]
        assert np.array_equal(actual, np.flip(crop, 2) if flip else crop)


@pytest.mark.parametrize(("augment", "kinds"), [("crop_flip", 162), ("crop", 81), ("flip", 2), ("none", 1)])
def test_every_move_is_drawn_about_equally_often(augment, kinds):
    counts = Counter(map(tuple, moves(augment, 200 * kinds).tolist()))
    assert len(counts) == kinds
    assert (4, 4, 0) in counts
    assert all(abs(count - 200) < 4.5 * 200**0.5 for count in counts.values())


def trained(architecture="wide_resnet", norm="batch"):
    options = TrainOptions(epochs=2, batch=32, augment="crop_flip")
    model = ModelOptions(
        architecture=architecture, norm=norm, width=0.05, train=options, data=DataOptions(name="digits"), seeds=(0,)
    )
    data, seen = toy_data(), []
    network = build_network(model, data, 0)
    network.module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    train(network, data.train, options, 0)
    return network.module.state_dict(), torch.cat(seen)


def test_dropout_and_augmentation_follow_the_seed_and_leave_the_callers_generator_alone():
    first, images = trained()
    torch.rand(3)
    state = torch.get_rng_state()
    assert_close(trained()[0], first, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(trained("simple_cnn", "none")[1], images)
    assert len(images.flatten(1).unique(dim=0)) > 61 * 1.8  # the second epoch shows other crops
