"""Check that the fast methods for forward passes are used, are correct, and fall back where they would not be."""

import inspect
from collections import Counter

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from hypotest.lab import passes, shared_passes
from hypotest.lab.conditions.base import StepContext
from hypotest.lab.conditions.statistics import draw_training_samples, estimate_statistics
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.shared_passes import run_conditions
from hypotest.spec.conditions import ComposedCondition, UnchangedCondition
from hypotest.spec.conditions.shuffle import Shuffle
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.conditions.temperature import HeldOutSplit, Temperature
from tests.checks import codes, raises
from tests.lab import plain
from tests.lab.toys import FrozenNorm, architecture, inputs_of, network_of, toy_data, toy_module, under

DATA = toy_data()
TEST = DATA.splits["test"]
SAME = Swap(swap="same_class")
BRIGHT = inputs_of(TEST)[::20].max().item() + 0.01
"""Some images have a brighter pixel, but none of the four on which the fast ways are tried."""


def tables(intervened_model, estimate, _):
    return estimate_statistics(intervened_model, estimate)


def together(network, conditions):
    intervened_models = run_conditions(
        IntervenedModel(network, DATA, 0), dict.fromkeys(conditions, ("test",)), StepContext(None, tables)
    )
    return {condition: intervened_model.outputs("test") for condition, intervened_model in intervened_models}


def layer_sweeps(sites):
    cuts = range(1, len(sites))
    layers = [*((site,) for site in sites), *(sites[:cut] for cut in cuts), *(sites[cut:] for cut in cuts)]
    return [UnchangedCondition(), SAME, *(Swap(swap="same_class", layers=chosen) for chosen in dict.fromkeys(layers))]


def by_hand(module, condition):
    drawn = zip(DATA.classes.tolist(), draw_training_samples(DATA, True, 0), strict=True)
    table = {label: plain.statistics(module, inputs_of(DATA.train)[sample]) for label, sample in drawn}
    layers = [] if condition == UnchangedCondition() else condition.layers
    return plain.outputs(module, inputs_of(TEST), TEST.labels.tolist(), table, layers=layers)


class Tricky(nn.Module):
    """Three blocks and a head, wired by `wiring`."""

    def __init__(self, wiring):
        super().__init__()
        self.wiring, self.relu, self.stash = wiring, nn.ReLU(inplace=True), Stash()
        self.clip = nn.Hardtanh(-99, BRIGHT, inplace=True)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            self.a, self.b, self.c = (
                nn.Sequential(nn.Conv2d(n, 4, 3, padding=1), nn.BatchNorm2d(4)) for n in (3, 4, 4)
            )
            self.head = nn.Linear(4, 6)
            for block in (self.a, self.b, self.c):
                nn.init.uniform_(block[1].weight, 0.5, 1.5), nn.init.uniform_(block[1].bias, -0.5, 0.5)

    def forward(self, x):
        return self.head(self.wiring(self, x).mean((2, 3)))


class Stash(nn.Module):
    def forward(self, x, into=None):
        if into is None:
            return x.mul_(2)
        into.append(x.tanh())
        return x + 1


def in_place(net, x):
    x = net.relu(net.a(x))
    x += net.b(x.clone())
    return net.relu(net.c(x)).add_(x)


def result_ignored(net, x):
    x = net.a(x).tanh()
    net.stash(x)
    return net.c(net.b(x).tanh()) + x


def through_a_list(net, x):
    found = [torch.zeros(())]
    x = net.stash(net.a(x), found)
    return net.c(net.b(x).tanh()) + found[-1]


def behind_the_counter(net, x):
    x = net.a(x)
    x.data.mul_(2)
    return net.c(net.b(x).tanh())


def side_by_side(net, x):
    x = net.a(x).tanh()
    return net.b(x) * net.c(x).tanh()


def halves_in_the_batch(net, x):
    x = net.a(x).tanh()
    return torch.cat(net.b(torch.cat(x.chunk(2, dim=2))).chunk(2), dim=2) + net.c(x)


def batch_reversed(net, x):
    return net.c(net.b(net.a(x).tanh().flip(0)).flip(0).tanh())


def viewed(net, x):
    x = net.a(x).tanh()
    return net.c(net.b(x.view(len(x), -1).view_as(x)).tanh())


def viewed_in_large_batches(net, x):
    x = net.a(x).tanh()
    x = net.b(x).tanh()
    return net.c(x.view(len(x), -1).view_as(x) if len(x) > 4 else x)


def read_by_strides(net, x):
    x = net.a(x).tanh()
    return net.c(net.b(x.as_strided(x.shape, (144, 36, 6, 1))).tanh())


def other_order_in_large_batches(net, x):
    x = net.a(x).tanh()
    return net.b(x) * net.c(x).tanh() if len(x) <= 4 else net.c(x).tanh() * net.b(x)


def sorted_by_value(net, x):
    order = (x.amax((1, 2, 3)) > BRIGHT).float().argsort(stable=True)
    return net.c(net.b(net.a(x[order]).tanh()).tanh())[order.argsort()]


def clipped_in_passing(net, x):
    x = x.clone()
    return net.c(net.b(net.a(net.clip(x)).tanh())) + x.amax((1, 2, 3), keepdim=True)


WIRINGS = [in_place, result_ignored, through_a_list, behind_the_counter, side_by_side, halves_in_the_batch]
WIRINGS += [batch_reversed, viewed, viewed_in_large_batches, read_by_strides, other_order_in_large_batches]
WIRINGS += [sorted_by_value, clipped_in_passing]
MODULES = {wiring.__name__: lambda wiring=wiring: Tricky(wiring) for wiring in WIRINGS}
MODULES |= {"toy": toy_module, "resnet8": lambda: architecture("resnet8", classes=6)}


@pytest.mark.parametrize("make", MODULES.values(), ids=MODULES)
def test_every_sweep_equals_overwritten_buffers_and_sharing_changes_no_bit(make):
    assert 3 < (inputs_of(TEST).amax((1, 2, 3)) > BRIGHT).sum() < 57
    module = make()
    network = network_of(module)
    network.batch_size = 20  # so the last batch has one image
    for condition, found in together(network, layer_sweeps(network.norm_layer_names)).items():
        assert_close(found, by_hand(module, condition), atol=2e-4, rtol=1e-4)
        assert torch.equal(found, under(condition, network, DATA).outputs("test"))


def test_conditions_of_every_kind_share_a_sweep_without_a_change():
    network, shuffle = network_of(toy_module()), Shuffle(shuffle="images")
    swaps = [Swap(swap=kind) for kind in ("same_class", "wrong_class", "random_class", "sham")]
    swaps += [Swap(swap="same_class", **options) for options in ({"blend": 0.3}, {"blend": 0.6}, {"estimator": "ema"})]
    swaps += [Swap(swap="same_class", only=only) for only in ("mean", "variance")]
    scaled = Temperature(temperature=HeldOutSplit(from_="train"))
    lists = [(shuffle, SAME), (SAME, shuffle), (SAME, scaled), (swaps[1], swaps[-1]), (scaled, shuffle, swaps[2])]
    found = together(
        network, [UnchangedCondition(), shuffle, *swaps, *(ComposedCondition(steps=steps) for steps in lists)]
    )
    for condition, outputs in found.items():
        assert torch.equal(outputs, under(condition, network, DATA).outputs("test"))
    assert len({outputs.numpy().tobytes() for outputs in found.values()}) == len(found) - 1  # [shuffle, same] twice


def count_images(network):
    """For each convolution, the images that it has worked on, but for the few of the checks."""
    seen = Counter()
    for name, layer in network.module.named_modules():
        if isinstance(layer, nn.Conv2d):

            def counting(x, name=name, forward=layer.forward):
                seen[name] += len(x) * (len(x) > 20)
                return forward(x)

            layer.forward = counting
    return seen


def test_a_layer_sweep_runs_only_what_follows_each_layer():
    network = network_of(architecture("resnet8", classes=6))
    seen = count_images(network)
    together(
        network, [UnchangedCondition(), *(Swap(swap="same_class", layers=(site,)) for site in network.norm_layer_names)]
    )
    # The k-th convolution runs for the unchanged network, and for each swap of the k - 1 layers before it.
    assert list(seen.values()) == [61 * k for k in range(1, 8)]


def test_cumulative_sweeps_share_their_swapped_layers_too():
    network = network_of(architecture("resnet8", classes=6))
    seen = count_images(network)
    together(network, [Swap(swap="same_class", layers=network.norm_layer_names[:count]) for count in range(1, 8)])
    assert list(seen.values()) == [61, 61, 122, 183, 244, 305, 366]


def test_batches_stay_full_under_a_swap_by_class():
    intervened_model, sizes = under(SAME, network_of(toy_module()), DATA), []
    (
        intervened_model.outputs("test", sizes.append),
        intervened_model.features(intervened_model.view("test"), sizes.append),
    )
    assert sizes == [61, 61]


def test_a_layer_with_arithmetic_of_its_own_takes_the_plain_way():
    sizes = []
    under(SAME, network := network_of(toy_module(FrozenNorm)), DATA).outputs("test", sizes.append)
    assert sizes == [13, 9, 16, 11, 12]
    assert codes(network.slow_path_notes) == ["mixed_batches_unsupported"]


def test_a_fast_way_that_is_wrong_is_not_taken(monkeypatch):
    monkeypatch.setattr(torch, "addcmul", lambda shift, x, scale, out: shift + 1.01 * x * scale)
    found = under(SAME, network_of(toy_module()), DATA).outputs("test")
    assert_close(found, by_hand(toy_module(), SAME), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("wiring", "expected"), [(in_place, True), (viewed, False), (read_by_strides, False)])
def test_channels_go_last_only_where_that_changes_nothing(wiring, expected):
    network = network_of(Tricky(wiring))
    assert network.channels_last is expected is (not network.slow_path_notes)


def test_a_layer_that_some_batches_skip_is_still_refused():
    network = network_of(Tricky(lambda net, x: net.c(net.b(net.a(x)) if len(x) <= 20 else net.a(x))))
    with raises("layer_calls_vary"):
        under(Swap(swap="sham", batch=64), network, toy_data(sizes={0: 60, 1: 60})).outputs("test")


def test_a_long_battery_is_taken_in_portions(monkeypatch):
    sweeps, run = [], passes.run_with_substitutions

    def counting_run(*args, **kwargs):
        *_, substitution_lists, _ = inspect.signature(run).bind(*args, **kwargs).args[:5]
        sweeps.append(len(substitution_lists))
        return run(*args, **kwargs)

    monkeypatch.setattr(passes, "run_with_substitutions", counting_run)
    blends = [Swap(swap="same_class", blend=step / 100) for step in range(70)]
    together(network_of(toy_module()), blends)
    monkeypatch.setattr(
        shared_passes, "MAX_PASS_BYTES", 3 * 61 * (4 * 6 + 8) + 700
    )  # three conditions' outputs and rows
    together(network_of(toy_module()), blends[:7])
    assert sweeps == [64, 6, 3, 3, 1]


def short_of_memory(network, most):
    def check(_, inputs):
        if len(inputs[0]) > most:
            torch.empty(2**50)

    network.module.register_forward_pre_hook(check)
    return network


@pytest.mark.parametrize("norm", [nn.BatchNorm2d, FrozenNorm])
def test_a_pass_that_runs_out_of_memory_halves_its_batch(norm):
    conditions = [UnchangedCondition(), Swap(swap="sham"), Swap(swap="same_class", batch=8)]
    network = short_of_memory(network_of(toy_module(norm)), 20)
    assert_close(together(network, conditions), together(network_of(toy_module(norm)), conditions))
    assert network.batch_size == 15


def test_an_estimators_batch_is_never_made_smaller():
    with pytest.raises(RuntimeError, match="allocate"):
        under(SAME, short_of_memory(network_of(toy_module()), 8), DATA)
