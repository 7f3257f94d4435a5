"""Training that is interrupted and resumed, uses mixed precision, or cannot use the channels_last format."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from hypotest.lab.training.loop import train
from hypotest.spec.models import TrainOptions
from tests.checks import codes
from tests.lab.toys import architecture, network_of, toy_data, toy_module

DATA = toy_data()


class Viewing(nn.Module):
    def forward(self, x):
        return x.view(len(x), -1).view_as(x) if self.training else x


class WarmingUp(nn.Module):
    def __init__(self, where):
        super().__init__()
        self.steps, self.history = 0, []
        self.register_buffer("count", torch.zeros(()), persistent=where == "saved buffer")
        self.where = where

    def forward(self, x):
        if self.training and self.where == "attribute":
            self.steps += 1
        elif self.training and self.where == "list":
            self.history.append(1)
        elif self.training:
            self.count += 1
        return x * (1 + (self.steps + self.count) / 10)


class Recurrent(nn.Module):
    """It also keeps an activation, and a weight that a hook derives."""

    def __init__(self):
        super().__init__()
        self.gru, self.mix = nn.GRU(16, 16, batch_first=True), nn.utils.spectral_norm(nn.Linear(16, 16))

    def forward(self, x):
        self.seen = x.detach()
        return self.mix(self.gru(x.flatten(2))[0]).reshape(x.shape)


def with_layer(layer):
    module = toy_module()
    module[3] = layer
    return module


def trained(module, resume=None, epochs=3, **options):
    network, kept = network_of(module), []
    options = TrainOptions(**{"epochs": epochs, "batch": 16, "lr": 0.02, "augment": "crop_flip"} | options)
    train(network, DATA.train, options, 0, resume=resume, save_snapshot=kept.append)
    return network.module.state_dict(), kept


@pytest.mark.parametrize(
    ("module", "options"),
    [
        (toy_module(), {}),
        (toy_module(), {"momentum": 0, "schedule": "constant"}),
        (toy_module(), {"precision": "mixed"}),
        (architecture("wide_resnet", classes=6, width=1 / 16), {}),
        (with_layer(Viewing()), {}),
        *((with_layer(WarmingUp(where)), {}) for where in ("saved buffer", "unsaved buffer", "attribute")),
        (with_layer(Recurrent()), {}),
    ],
    ids=["dropout", "no momentum", "mixed", "wide resnet", "view", "buffer", "unsaved buffer", "number", "recurrent"],
)
def test_going_on_from_any_epoch_gives_the_same_weights(module, options):
    whole, kept = trained(module, **options)
    assert [int(snapshot["epochs"]) for snapshot in kept] == [1, 2]
    for snapshot in kept:
        resumed, later = trained(module, snapshot, **options)
        assert len(later) == 2 - snapshot["epochs"]
        assert_close(resumed, whole, rtol=0, atol=0)


def counting_hook():
    class Counter:  # local, so pickle could not take it
        steps = 0

        def __call__(self, layer, inputs, output):
            self.steps += layer.training
            return output * (1 + self.steps / 10)

    layer = nn.Identity()
    layer.register_forward_hook(Counter())
    return layer


@pytest.mark.parametrize(("layer", "name"), [(counting_hook(), "3._forward_hooks"), (WarmingUp("list"), "3.history")])
def test_a_network_that_no_snapshot_would_restore_gets_none_and_a_warning(layer, name):
    kept, warnings = [], []
    train(
        network_of(with_layer(layer)),
        DATA.train,
        TrainOptions(epochs=3, lr=0.01),
        0,
        save_snapshot=kept.append,
        warn=warnings.append,
    )
    assert kept == []
    assert codes(warnings) == ["training_not_resumable"] and f'"{name}"' in warnings[0]


def test_an_epoch_that_is_taken_again_leaves_no_trace_of_the_first_attempt():
    actual, _ = trained(with_layer(Viewing()))
    assert actual["1.num_batches_tracked"] == 12
    assert_close(actual, trained(with_layer(nn.Identity()))[0], atol=1e-4, rtol=1e-4)


def test_a_layout_that_spoils_the_gradients_is_not_used():
    class Careless(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, grad: grad.as_strided(grad.shape, (64, 16, 4, 1)))

    class Layer(nn.Module):
        def forward(self, x):
            return Careless.apply(x)

    assert_close(trained(with_layer(Layer()))[0], trained(with_layer(nn.Identity()))[0], atol=1e-4, rtol=1e-4)


def test_mixed_precision_computes_in_bfloat16_and_keeps_float32_weights():
    module, kinds = with_layer(nn.Identity()), set()
    full, _ = trained(copy.deepcopy(module), epochs=1)
    module[0].register_forward_hook(lambda layer, _, output: kinds.add((layer.training, output.dtype)))
    mixed, _ = trained(module, epochs=1, precision="mixed")
    assert kinds == {(True, torch.bfloat16), (False, torch.float32)}
    assert_close(mixed, full, atol=0.03, rtol=0.03)


def test_training_stops_once_it_has_diverged():
    weights, kept = trained(toy_module(), epochs=50, lr=1e30)
    assert weights["0.weight"].isnan().all()
    assert (weights["1.num_batches_tracked"], kept) == (4, [])


def test_an_infinite_running_variance_is_divergence_too():
    module = toy_module()
    module[0].weight.data *= 1e20  # batch norm hides that in training, but the variance overflows
    weights, _ = trained(module)
    assert weights["1.running_var"].isinf().all() and weights["10.weight"].isnan().all()


def test_a_softmax_is_still_recognised_in_mixed_precision():
    actual, _ = trained(nn.Sequential(*toy_module(), nn.Softmax(1)), epochs=1, precision="mixed")
    assert_close(actual, trained(toy_module(), epochs=1, precision="mixed")[0], atol=5e-3, rtol=5e-3)
