"""Whatever a network returns, the measures get its logits, and a probe its head's input."""

import re
from collections import namedtuple
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tests.checks import raises, states
from tests.lab.own import DATA, Net, built, data_of, filled, logits, plain_logits

IMAGES = DATA.train.stored_inputs
Pair = namedtuple("Pair", "aux_logits logits")


@dataclass
class Result:
    hidden: torch.Tensor
    scores: torch.Tensor


def returning(shape, outputs=3):
    return Net(lambda net, x: shape(net.usual(x), x.flatten(1)), outputs=outputs)


SHAPES = {
    "first of two": lambda z, f: (z, f),
    "second of two": lambda z, f: [f, z],
    "with labels and a loss": lambda z, f: (z.argmax(1), None, z.sum() * 0, z),
    "with a list of maps": lambda z, f: (z, [f.view(-1, 3, 4, 4)]),
    "before its softmax": lambda z, f: (z, z.softmax(1)),
    "after its softmax": lambda z, f: (z.softmax(1), z),
    "dict": lambda z, f: {"features": f, "out": z},
    "dict with logits": lambda z, f: {"aux": -z, "logits": z},
    "attribute": lambda z, f: Pair(-z, z),
    "dataclass": lambda z, f: Result(f, z),
    "1x1 map": lambda z, f: z[:, :, None, None],
    "squeezed": lambda z, f: z.squeeze(),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_logits_are_found(shape):
    network = built(returning(SHAPES[shape]))
    assert_close(logits(network), plain_logits(Net()))
    assert_close(network(IMAGES[:1]), plain_logits(Net())[:1])


@pytest.mark.parametrize("last", [torch.softmax, torch.log_softmax])
@pytest.mark.parametrize("always", [True, False])
def test_probabilities_give_the_same_confidence_and_gradients(last, always):
    net = Net(lambda net, x: last(net.usual(x), 1) if always or not net.training else net.usual(x))
    network, reference = built(net), Net()
    assert_close(logits(network).softmax(1), plain_logits(reference).softmax(1))
    network.module.train()
    for module in (network, reference.train()):
        nn.functional.cross_entropy(module(IMAGES), DATA.train.labels).backward()
    assert_close(network.module.conv.weight.grad, reference.conv.weight.grad)


def test_a_probability_of_zero_stays_finite():
    outputs = logits(built(returning(lambda z, _: (1e4 * z).softmax(1))))
    assert outputs.isfinite().all()
    assert torch.equal(outputs.argmax(1), plain_logits(Net()).argmax(1))


@pytest.mark.parametrize(
    "last",
    [lambda z, _: z, lambda z, _: z[:, 0], lambda z, _: z.sigmoid().squeeze(1), lambda z, t: z if t else z.sigmoid()],
)
@pytest.mark.parametrize("training", [False, True])
def test_one_output_for_two_classes(last, training):
    data = data_of(classes=2)
    network = built(Net(lambda net, x: last(net.usual(x), net.training), outputs=1), data)
    network.module.train(training)
    expected = Net(outputs=1).train(training)(data.train.stored_inputs).sigmoid()
    assert_close(network(data.train.stored_inputs).softmax(1), torch.cat([1 - expected, expected], 1))


@pytest.mark.parametrize(
    ("net", "classes", "code", "facts"),
    [
        (returning(lambda z, _: (z, -z)), 3, "logits_ambiguous", ["(4, 3), (4, 3)", "4 examples"]),
        (returning(lambda z, _: z.argmax(1)), 3, "logits_not_found", ["float"]),
        (returning(lambda z, _: None), 3, "logits_not_found", ["float"]),
        (Net(lambda net, x: net.conv(x)), 3, "logits_not_found", ["(4, 4, 4, 4)"]),
        (Net(outputs=2), 3, "too_few_outputs", ["2 outputs", "0 to 2", "3 outputs"]),
        (returning(lambda z, _: z.tanh(), 1), 2, "too_few_outputs", ["1 output", "return its sigmoid"]),
    ],
)
def test_outputs_that_cannot_be_read(net, classes, code, facts):
    with raises(code, *facts):
        built(net, data_of(classes=classes))


def test_flaws():
    flaw = built(Net(outputs=10)).flaws[0]
    assert flaw.accept_name == "spare_outputs" and states(flaw.problem, "10 outputs", re.compile(r"\b2\b"))
    assert built(returning(lambda z, _: z.sigmoid())).flaws[0].accept_name == "sigmoid_outputs"


def pooled(net):
    return net.eval().bn(net.conv(IMAGES)).relu().mean((2, 3))


def test_features_are_the_input_of_the_layer_that_gives_the_outputs():
    net = Net(lambda net, x: (net.usual(x), net.projection(x.flatten(1))), projection=nn.Linear(48, 8))
    assert_close(built(net).features(IMAGES), pooled(net))


def test_features_under_a_swap():
    mean = torch.arange(4.0) / 4
    overwritten = Net()
    overwritten.bn.running_mean.copy_(mean)
    assert_close(built(Net()).features(IMAGES, {"bn.running_mean": mean}), pooled(overwritten))


def test_a_convolution_may_be_the_head():
    net = Net(lambda net, x: net.last(net.bn(net.conv(x)).relu()).mean((2, 3)), last=nn.Conv2d(4, 3, 1))
    assert_close(built(net).features(IMAGES), pooled(net))


def test_a_named_layer_that_works_in_place():
    module = filled(nn.Sequential(nn.Conv2d(3, 2, 1), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(32, 3)))
    assert_close(built(module, features="1").features(IMAGES), module[0](IMAGES).flatten(1))


def test_features_of_one_image_that_must_be_doubled():
    net = Net(lambda net, x: net.head(net.bn(net.conv(x)).relu().mean((2, 3)).squeeze()).log_softmax(1))
    assert_close(built(net).features(IMAGES[:1]), pooled(net)[:1])


def test_features_that_cannot_be_had():
    with raises("unknown_layer", '"haed"', '"head"'):
        built(Net(), features="haed")
    headless = built(Net(lambda net, x: net.conv(x).mean((2, 3))[:, :3]))
    twice = built(Net(lambda net, x: net.usual(x) + net.usual(-x)), features="conv")
    for network, fact in ((headless, "default"), (twice, "2 times")):
        with raises("no_feature_layer", fact, '"features:"'):
            network.features(IMAGES)
