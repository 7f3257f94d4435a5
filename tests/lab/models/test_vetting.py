"""Swaps sort images by class, so a network whose outputs depend on anything but the image is refused."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from hypotest.spec.errors import InputError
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


BATCH = 'the layer "bn" of nets.py:build normalises by the statistics of its batch.*\nIn eval mode'
REFUSED = {
    "no running statistics": (lambda: Net(norm=nn.BatchNorm2d(4, track_running_stats=False)), BATCH),
    "no effect yet": (hidden, BATCH),
    "overridden train": (AlwaysTraining, BATCH),
    "training=True": (
        lambda: Net(lambda net, x: net.top(F.batch_norm(net.conv(x), None, None, training=True))),
        "nets.py:build normalises by the statistics of its batch",
    ),
    "batch mean": (lambda: Net(lambda net, x: net.usual(x - 0.1 * x.mean(0))), "depend on the other images"),
    "batch range": (lambda: Net(lambda net, x: net.usual(x / x.max())), "depend on the other images"),
    "softmax along the batch": (lambda: Net(lambda net, x: net.usual(x).softmax(0)), "depend on the other images"),
    "recurrent along the batch": (
        lambda: Net(lambda net, x: net.rnn(net.usual(x))[0], rnn=nn.GRU(3, 3)),
        "depend on the other images",
    ),
    "batch size": (lambda: Net(lambda net, x: net.usual(x) / len(x)), "depend on the size of its batch"),
    "dropout": (lambda: Net(lambda net, x: net.usual(F.dropout(x))), "other outputs each time.*\n.*self.training"),
    "memory": (lambda: Net(norm=Remembering()), 'changes its buffer "bn.level" even in eval mode'),
    "global layer": (lambda: Net(lambda net, x: OUTSIDE(net.usual(x))), r"\(3, 3\) that is not among its own"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_refused(kind):
    make, message = REFUSED[kind]
    with pytest.raises(InputError, match=message):
        built(make())


def test_weights_standardised_by_batch_norm_are_no_leak():
    def run(net, x):
        weight = F.batch_norm(net.conv.weight.reshape(1, 4, -1), None, None, training=True)
        return net.top(F.conv2d(x, weight.view_as(net.conv.weight)))

    assert_close(logits(built(Net(run))), plain_logits(Net(run)))


def test_a_network_that_skips_its_norm_layer_for_a_single_image():
    network = built(Net(lambda net, x: net.usual(x) if len(x) > 1 else net.top(net.conv(x))))
    network.batch = 1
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
    with pytest.raises(InputError, match=rf"shape \(4, 3, 4, 4\), failed at .*test_vetting.py:{line}: RuntimeError"):
        built(Net(run))
    network = built(Net(lambda net, x: 1 / 0 if len(x) == 18 else net.usual(x)))
    with pytest.raises(InputError, match=r"shape \(18, 3, 4, 4\), failed at .*test_vetting.py:\d+: ZeroDivisionError"):
        logits(network)
