"""Swaps sort images by class, so a network whose outputs depend on anything but the image is refused."""

import re

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from tests.checks import raises
from tests.lab.own import Net, built, logits, plain_logits, plain_swap_outputs, swap_outputs

OUTSIDE = nn.Linear(3, 3)


class AlwaysTraining(Net):
    def train(self, mode=True):
        super().train(mode)
        self.bn.train()


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.zeros(()))

    def forward(self, x):
        self.level.lerp_(x.mean(), 1e-3)
        return x


def hidden():
    """The layer's scale is zero until training changes it, so no output shows what it does."""
    net = Net(norm=nn.BatchNorm2d(4, track_running_stats=False))
    nn.init.zeros_(net.bn.weight)
    return net


BATCH = ("batch_statistics_in_eval", '"bn"', "nets.py:build", "track_running_stats=True")
REFUSED = {
    "no running statistics": (lambda: Net(norm=nn.BatchNorm2d(4, track_running_stats=False)), *BATCH),
    "no effect yet": (hidden, *BATCH),
    "overridden train": (AlwaysTraining, *BATCH),
    "training=True": (
        lambda: Net(lambda net, x: net.top(F.batch_norm(net.conv(x), None, None, training=True))),
        "batch_statistics_in_eval",
        "nets.py:build",
    ),
    "batch mean": (lambda: Net(lambda net, x: net.usual(x - 0.1 * x.mean(0))), "outputs_depend_on_batch"),
    "batch range": (lambda: Net(lambda net, x: net.usual(x / x.max())), "outputs_depend_on_batch"),
    "softmax along the batch": (lambda: Net(lambda net, x: net.usual(x).softmax(0)), "outputs_depend_on_batch"),
    "recurrent along the batch": (
        lambda: Net(lambda net, x: net.rnn(net.usual(x))[0], rnn=nn.GRU(3, 3)),
        "outputs_depend_on_batch",
    ),
    "batch size": (lambda: Net(lambda net, x: net.usual(x) / len(x)), "batch_size_dependence"),
    "dropout": (lambda: Net(lambda net, x: net.usual(F.dropout(x))), "outputs_not_repeatable", "self.training"),
    "memory": (lambda: Net(norm=Remembering()), "buffers_change_in_eval", '"bn.level"'),
    "global layer": (lambda: Net(lambda net, x: OUTSIDE(net.usual(x))), "unregistered_parameter", "(3, 3)"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_refused(kind):
    make, code, *facts = REFUSED[kind]
    with raises(code, *facts):
        built(make())


def test_weights_standardised_by_batch_norm_are_no_leak():
    def run(net, x):
        weight = F.batch_norm(net.conv.weight.reshape(1, 4, -1), None, None, training=True)
        return net.top(F.conv2d(x, weight.view_as(net.conv.weight)))

    assert_close(logits(built(Net(run))), plain_logits(Net(run)))


def test_a_network_that_skips_its_norm_layer_for_a_single_image():
    network = built(Net(lambda net, x: net.usual(x) if len(x) > 1 else net.top(net.conv(x))))
    network.batch_size = 1
    assert_close(swap_outputs(network), plain_swap_outputs(Net()))


def test_an_override_of_train_may_return_nothing():
    class Forgetful(Net):
        def train(self, mode=True):
            super().train(mode)

    assert_close(logits(built(Forgetful())), plain_logits(Net()))


def test_a_diverged_network_is_not_refused():
    net = Net()
    nn.init.constant_(net.conv.weight, torch.nan)
    assert logits(built(net)).isnan().all()


def test_an_exception_names_the_line_and_the_shape():
    def run(net, x):
        return net.head(x) if len(x) == 18 else net.head(x.flatten(1))

    line = run.__code__.co_firstlineno + 1
    with raises("user_code_failed", "(4, 3, 4, 4)", f"test_validation.py:{line}", "RuntimeError"):
        built(Net(run))
    network = built(Net(lambda net, x: 1 / 0 if len(x) == 18 else net.usual(x)))
    with raises("user_code_failed", "(18, 3, 4, 4)", re.compile(r"test_validation.py:\d+"), "ZeroDivisionError"):
        logits(network)
