"""From a user's file to a network, and from that to a modified one."""

import copy
import re
import sys
import threading
import warnings

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close

from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.models.building import build_network, check_seeds_vary_weights, list_norm_layers
from hypotest.lab.training.loop import train
from hypotest.spec.models import TrainOptions
from tests.checks import raises
from tests.lab.own import (
    DATA,
    Net,
    built,
    data_of,
    filled,
    logits,
    model_of,
    plain_logits,
    plain_swap_outputs,
    swap_outputs,
)

TRAIN = TrainOptions(epochs=1, batch=8)
NETS = """
import functools
import torch
from torch import nn

def build(width=4):
    layers = nn.Conv2d(3, width, 1), nn.BatchNorm2d(width), nn.Dropout(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(16 * width, 3))

def lazy():
    return nn.Sequential(nn.LazyConv2d(4, 1), nn.LazyBatchNorm2d(), nn.Dropout(), nn.Flatten(), nn.LazyLinear(3))

def seeded():
    torch.manual_seed(0)
    return build()

class Backwards(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.unused, self.first = (nn.BatchNorm2d(3) for _ in range(3))

    def forward(self, x):
        return self.last(self.first(x)).mean((2, 3))

cached = functools.cache(build)
NET = build()
kept = lambda: NET
frozen = lambda: build().requires_grad_(False)
nothing = lambda: None
uncalled = lambda: Backwards
"""


@pytest.fixture
def code(tmp_path):
    (tmp_path / "nets.py").write_text(NETS)
    return UserCodeLoader(lambda path: tmp_path / path)


def network(code, name="build", seed=0, weights=None, **options):
    return build_network(model_of(f"nets.py:{name}", **options), DATA, seed, weights, "net.pt", code)


def test_options_reach_the_function(code):
    assert network(code, options={"width": 7}).module[0].out_channels == 7
    with raises("user_code_failed", "nets.py:build", "unexpected keyword argument 'depth'", "options"):
        network(code, options={"depth": 7})


@pytest.mark.parametrize("name", ["build", "lazy"])
def test_each_seed_has_its_own_start_and_trained_weights_load_again(code, name):
    state = torch.get_rng_state()
    first, again, other = (network(code, name, seed, train=TRAIN) for seed in (0, 0, 1))
    assert torch.equal(logits(first), logits(again))
    assert not torch.allclose(logits(first), logits(other))
    assert first.warnings == ()
    train(first, DATA.train, TRAIN, 0)
    assert not torch.allclose(logits(first), logits(again))
    assert torch.equal(logits(network(code, name, 0, first.module.state_dict(), train=TRAIN)), logits(first))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", ["cached", "kept", "seeded"])
def test_a_start_that_ignores_the_seed_is_a_flaw_and_never_trained_twice(code, tmp_path, name):
    model = model_of(f"nets.py:{name}", train=TRAIN)
    assert [flaw.accept_name for flaw in check_seeds_vary_weights(model, DATA, code)] == ["same_start"]
    first = network(code, name, 3, train=TRAIN)
    start = logits(first)
    train(first, DATA.train, TRAIN, 3)
    network(code, name, 3, first.module.state_dict(), train=TRAIN)
    study = UserCodeLoader(lambda path: tmp_path / path)
    check_seeds_vary_weights(model, DATA, study)  # which every study asks first
    for each in (code, study):
        assert torch.equal(logits(network(each, name, 4, train=TRAIN)), start)


def test_one_pretrained_network_is_the_same_for_every_seed(code):
    assert torch.equal(logits(network(code, seed=0)), logits(network(code, seed=1)))


def test_layer_names(code):
    model = model_of("nets.py:Backwards")
    assert list_norm_layers(model, code, DATA) == ("first", "last")
    assert list_norm_layers(model, code) == ("last", "unused", "first")
    assert list_norm_layers(model_of("nets.py:lazy"), code) == ("1",)


@pytest.mark.parametrize(
    ("name", "error_code", "facts"),
    [
        ("nothing", "not_a_module", ["None"]),
        ("uncalled", "not_a_module", ["Backwards"]),
        ("frozen", "no_trainable_weights", []),
    ],
)
def test_functions_that_give_no_network(code, name, error_code, facts):
    with raises(error_code, *facts):
        network(code, name, train=TRAIN)


def test_a_built_in_architecture_needs_images():
    with raises("data_not_images", "resnet8", "(5,)"):
        build_network(model_of("resnet8", train=TRAIN), data_of((5,)), 0)


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_a_library_that_is_missing_or_broken(monkeypatch, tmp_path, library):
    model = model_of(f"{library}:resnet18")
    monkeypatch.setitem(sys.modules, library, None)
    with raises("missing_library", f"pip install {library}"):
        list_norm_layers(model)
    monkeypatch.delitem(sys.modules, library)
    (tmp_path / f"{library}.py").write_text("raise RuntimeError('operator torchvision::nms does not exist')")
    monkeypatch.syspath_prepend(tmp_path)
    with raises("library_import_failed", "RuntimeError: operator", re.compile(r"\n.*torchvision")):
        list_norm_layers(model)


def inner_wrapped():
    net = Net()
    net.bn = nn.DataParallel(nn.DataParallel(net.bn))
    return net


def patched():
    net = Net()
    forward, head = net.forward, net.head
    net.forward = lambda x: forward(x) + 0 * head.bias
    return net


def compiled():
    with warnings.catch_warnings(action="ignore"):  # of torch's own imports
        net = Net()
        net.forward = torch.compile(net.forward, backend=lambda *_: pytest.fail("compiled"))
        return nn.DataParallel(torch.compile(net, backend=lambda *_: pytest.fail("compiled")))


@pytest.mark.parametrize("make", [inner_wrapped, patched, compiled, lambda: Net().half(), lambda: Net().double()])
def test_wrapped_modules_get_the_weights_and_the_plain_names(make):
    reference, module = filled(Net(), seed=1), make()
    before = copy.deepcopy(module.state_dict())
    result = built(module, weights=reference.state_dict(), checkpoint="net.pt")
    assert result.norm_layer_names == ("bn",)
    assert_close(swap_outputs(result), plain_swap_outputs(reference))
    assert_close(module.state_dict(), before, rtol=0, atol=0)


def old_weight_norm(layer):
    with warnings.catch_warnings(action="ignore"):  # deprecated
        return nn.utils.weight_norm(layer)


@pytest.mark.parametrize(
    ("saved", "used"),
    [
        (old_weight_norm, old_weight_norm),
        (old_weight_norm, parametrizations.weight_norm),
        (parametrizations.weight_norm, old_weight_norm),
        (nn.utils.spectral_norm, nn.utils.spectral_norm),
        (lambda layer: prune.l1_unstructured(layer, "weight", 0.5),) * 2,
    ],
)
def test_reparametrised_layers(saved, used):
    reference, module = Net(), Net()
    saved(reference.conv), used(module.conv)
    result = built(module, weights=filled(reference, seed=1).state_dict(), checkpoint="net.pt")
    assert_close(logits(result), plain_logits(reference))
    assert_close(logits(result.modified_copy(lambda _: None)), plain_logits(reference))


def test_a_module_that_cannot_be_copied():
    net = Net()
    net.lock = threading.Lock()
    with raises("network_not_copyable", "TypeError") as caught:
        built(net)
    assert caught.value.remedy


class Halved(nn.Module):
    def forward(self, x):
        return x if self.training else x / 2


def test_a_modified_copy_leaves_the_network_alone():
    original = built(Net())
    hooked = original.modified_copy(lambda net: net.head.register_forward_hook(lambda _, __, z: z / 2))
    wrapped = original.modified_copy(lambda net: nn.Sequential(net, Halved()))
    for result in (hooked, wrapped):
        assert result.norm_layer_names == ("bn",)
        assert_close(swap_outputs(result), plain_swap_outputs(Net()) / 2)
    reset, reference = original.modified_copy(lambda net: net.bn.reset_running_stats()), Net()
    reference.bn.reset_running_stats()
    assert_close(logits(reset), plain_logits(reference))
    assert_close(logits(original), plain_logits(Net()))


def exchange(net):
    net.bn.weight, net.bn.bias = net.bn.bias, net.bn.weight


@pytest.mark.parametrize(
    ("change", "code", "facts"),
    [
        (lambda net: net.head.bias.data.add_(1e-6), "condition_changes_weights", ["head.bias"]),
        (exchange, "condition_changes_weights", ["bn.weight, bn.bias"]),
        (
            lambda net: prune.l1_unstructured(net.conv, "weight", 0.5) and None,
            "condition_changes_weights",
            ["conv.weight"],
        ),
        (lambda net: setattr(net, "bn", nn.Identity()), "condition_changes_weights", ["bn.weight"]),
        (lambda net: nn.Sequential(net, nn.Linear(3, 3)), "condition_changes_weights", ["1.weight"]),
        (lambda net: net.bn.eval(), "returned_part_of_network", ["BatchNorm2d"]),
        (lambda net: net.half(), "condition_changes_weights", []),
        (lambda net: net.train(), "batch_statistics_in_eval", ["modified"]),
        (lambda net: copy.deepcopy(net).train(), "batch_statistics_in_eval", ["modified"]),
        (lambda net: nn.Sequential(nn.Dropout(), net), "outputs_not_repeatable", ["modified"]),
    ],
)
def test_modifications_that_are_refused(change, code, facts):
    with raises(code, *facts) as caught:
        built(Net()).modified_copy(change)
    assert caught.value.remedy


def test_a_flop_counters_buffers_in_a_checkpoint_are_passed_over(code):
    saved = network(code, seed=1)
    counted = {
        f"{path}.{name}".lstrip("."): torch.zeros(1)
        for path, _ in saved.module.named_modules()
        for name in ("total_ops", "total_params")
    }
    loaded = network(code, weights=saved.module.state_dict() | counted)
    assert torch.equal(logits(loaded), logits(saved)) and loaded.warnings == ()
