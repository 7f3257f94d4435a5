import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.models.building import build_network, list_norm_layers
from hypotest.lab.training.loop import train
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.data import DataOptions
from hypotest.spec.models import ModelOptions, TrainOptions
from tests.lab.toys import inputs_of, network_of, toy_data, toy_module, under

SWAPS = [Swap(swap="random_class"), Swap(swap="sham", estimator="ema", blend=0.5)]


class Backwards(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.unused, self.first = (nn.BatchNorm2d(3) for _ in range(3))
        self.untracked = nn.InstanceNorm2d(3)

    def forward(self, x):
        return self.last(self.untracked(self.first(x)))


def test_sites_are_the_layers_with_running_statistics_in_call_order():
    assert network_of(Backwards()).norm_layer_names == ("first", "last")


def test_outputs_are_the_eval_mode_modules_on_normalised_inputs():
    module, data = toy_module(), toy_data()
    network = network_of(module)
    network.batch_size = 8
    assert_close(IntervenedModel(network, data, 0).outputs("train"), module.eval()(inputs_of(data.train)))


def test_the_given_module_is_never_changed():
    module, data = toy_module(), toy_data()
    module[5].eval()
    before = copy.deepcopy(module)
    network = network_of(module)
    for swap in SWAPS:
        under(swap, network, data).outputs("train")
    train(network, data.train, TrainOptions(epochs=1), 0)
    assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [layer.training for layer in module.modules()] == [layer.training for layer in before.modules()]
    assert all(parameter.grad is None and parameter.requires_grad for parameter in module.parameters())


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_swap_leaves_no_trace_on_the_shared_network(interrupted):
    network, data = network_of(toy_module()), toy_data()
    before = IntervenedModel(network, data, 0).outputs("train")
    if interrupted:
        handle = network.module[-1].register_forward_hook(lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            under(SWAPS[0], network, data)
        handle.remove()
    else:
        for swap in SWAPS:
            under(swap, network, data).outputs("train")
    assert_close(network.module.state_dict(), toy_module().state_dict(), rtol=0, atol=0)
    assert torch.equal(IntervenedModel(network, data, 0).outputs("train"), before)


def test_dropout_stays_off():
    network, data, modes = network_of(toy_module()), toy_data(), set()
    network.module[3].register_forward_hook(lambda dropout, *_: modes.add(dropout.training))
    for swap in SWAPS:
        under(swap, network, data).outputs("train")
    assert modes == {False}


def test_the_global_generator_is_neither_read_nor_moved():
    model = ModelOptions(
        architecture="resnet8", train=TrainOptions(epochs=1), data=DataOptions(name="digits"), seeds=(0,)
    )
    data, results = toy_data(), []
    for callers_seed in (1, 2):
        state = torch.manual_seed(callers_seed).get_state()
        list_norm_layers(model)
        network = build_network(model, data, 0)
        train(network, data.train, model.train, 0)
        results.append([under(swap, network, data).outputs("train") for swap in SWAPS])
        assert torch.equal(torch.get_rng_state(), state)
    assert_close(*results, rtol=0, atol=0)
