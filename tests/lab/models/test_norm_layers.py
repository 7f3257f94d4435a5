"""Every way of writing a norm layer is either swapped as BatchNorm is, or refused when a swap needs it."""

import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from tests.checks import raises
from tests.lab.own import DATA, Net, built, data_of, filled, logits, plain_logits, plain_swap_outputs, swap_outputs


class Frozen(nn.Module):
    """Buffers alone, in BatchNorm's order, and arithmetic of its own."""

    view = (-1, 1, 1)

    def __init__(self, channels=4):
        super().__init__()
        self.eps = 1e-5
        for name in ("weight", "bias", "running_mean", "running_var"):
            self.register_buffer(name, torch.ones(channels))

    def affine(self):
        scale = self.weight * (self.running_var + self.eps).rsqrt()
        return scale.view(self.view), (self.bias - self.running_mean * scale).view(self.view)

    def forward(self, x):
        scale, shift = self.affine()
        return x * scale + shift


class FrozenLast(Frozen):
    view = (-1,)


class Caching(Frozen):
    cache = None

    def affine(self):
        self.cache = self.cache or super().affine()
        return self.cache


class Copying(Frozen):
    def forward(self, x):
        return F.batch_norm(x, self.running_mean.clone(), self.running_var.clone(), self.weight, self.bias)


class ScalesFirst(Frozen):
    def forward(self, x):
        return super().forward(2 * x)


class WithActivation(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x).relu_()


class Transposing(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x.movedim(-1, 1)).movedim(1, -1)


class OtherNames(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("moving_mean", torch.zeros(4, 1, 1))
        self.register_buffer("moving_var", torch.ones(4, 1, 1))

    def forward(self, x):
        return (x - self.moving_mean) / self.moving_var.sqrt()


def functional(bn, x):
    return F.batch_norm(x, bn.running_mean, bn.running_var, bn.weight, bn.bias)


def channels_last(net, x):
    return net.top(net.bn(net.conv(x).movedim(1, -1)).movedim(-1, 1))


def untraceable(net, x):
    x = net.bn(net.conv(x.mul_(2).div_(2)))
    if x.isfinite().all().item():
        x += torch.from_numpy(x.detach().numpy() * 0)
    return net.top(x)


def folded(net, x):
    scale = net.bn.weight * (net.bn.running_var + net.bn.eps).rsqrt()
    bias = (net.conv.bias - net.bn.running_mean) * scale + net.bn.bias
    return net.top(F.conv2d(x, net.conv.weight * scale.view(-1, 1, 1, 1), bias))


def aliased():
    net = Net(lambda net, x: net.top(net.other(net.conv(x))))
    net.other = net.bn
    return net


def fused():
    from torch.ao.nn.intrinsic.qat import ConvBn2d
    from torch.ao.quantization import QConfig

    class Exact(nn.Identity):
        pass

    net, both = Net(), ConvBn2d(3, 4, 1, bias=True, qconfig=QConfig(Exact, Exact))
    both.weight, both.bias, both.bn = net.conv.weight, net.conv.bias, net.bn
    return nn.Sequential(both, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), net.head)


def scripted(how):
    net = Net()
    layers = nn.Sequential(net.conv, net.bn, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), net.head).eval()
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated
        if how == "part":
            layers[1] = torch.jit.script(layers[1])
            return layers
        return torch.jit.script(layers) if how == "script" else torch.jit.trace(layers, DATA.train.stored_inputs)


def sharing():
    net = Net(lambda net, x: net.top(net.second(net.bn(net.conv(x)))), second=nn.BatchNorm2d(4))
    net.second.running_mean, net.second.running_var = net.bn.running_mean, net.bn.running_var
    return net


def kept_elsewhere():
    net = Net(lambda net, x: net.top(F.batch_norm(net.conv(x), *net.kept)))
    net.kept = [net.bn.running_mean, net.bn.running_var]
    return net


# The images are 4x4 and the layer has 4 channels, so no shape gives the channels' axis away.
AS_BATCH_NORM = {
    "plain": Net,
    "sync": lambda: Net(norm=nn.SyncBatchNorm(4)),
    "frozen": lambda: Net(norm=Frozen()),
    "frozen, by keyword": lambda: Net(lambda net, x: net.top(net.bn(x=net.conv(x))), Frozen()),
    "frozen, channels last": lambda: Net(channels_last, FrozenLast()),
    "channels last": lambda: Net(channels_last, Transposing(4)),
    "copied statistics": lambda: Net(norm=Copying()),
    "with activation": lambda: Net(norm=WithActivation(4)),
    "by keyword": lambda: Net(lambda net, x: net.top(net.bn(input=net.conv(x)))),
    "through forward": lambda: Net(lambda net, x: net.top(net.bn.forward(net.conv(x)))),
    "functional": lambda: Net(lambda net, x: net.top(functional(net.bn, net.conv(x)))),
    "untraceable and in place": lambda: Net(untraceable),
    "two names": aliased,
    "fused with its convolution": fused,
    "bare squeeze": lambda: Net(
        lambda net, x: net.head(F.avg_pool2d(net.bn(net.conv(x)).relu(), 4).squeeze().flatten(1))
    ),
}


@pytest.mark.parametrize("batch", [1, 64])
@pytest.mark.parametrize("kind", AS_BATCH_NORM)
def test_a_swap_equals_overwriting_batch_norm(kind, batch):
    network = built(AS_BATCH_NORM[kind]())
    network.batch_size = batch
    assert len(network.norm_layer_names) == 1
    assert network.warnings == ()
    assert_close(swap_outputs(network), plain_swap_outputs(Net()))
    assert_close(logits(network), plain_logits(Net()))
    assert (swap_outputs(network) - network(DATA.splits["test"].stored_inputs)).abs().max() > 0.05


@pytest.mark.parametrize("shape", [(5,), (2, 5), (2, 3, 3, 3)])
def test_inputs_of_other_shapes(shape):
    data, size = data_of(shape), torch.Size(shape).numel()
    norm = nn.BatchNorm3d if len(shape) == 4 else nn.BatchNorm1d
    module = filled(nn.Sequential(norm(shape[0]), nn.Tanh(), nn.Flatten(), nn.Linear(size, 3)))
    assert_close(swap_outputs(built(module, data), data), plain_swap_outputs(module, data))


REFUSED = {
    "twice": (lambda: Net(lambda net, x: net.top(net.bn(net.bn(net.conv(x))))), "norm_layer_reused", '"bn"', "2 times"),
    "twice, frozen": (
        lambda: Net(lambda net, x: net.top(net.bn(net.bn(net.conv(x)))), Frozen()),
        "norm_layer_reused",
        "2 times",
    ),
    "twice, once functionally": (
        lambda: Net(lambda net, x: net.top(functional(net.bn, net.bn(net.conv(x))))),
        "norm_layer_reused",
        '"bn"',
        "2 times",
    ),
    "shared buffers": (sharing, "norm_statistics_shared", '"bn"', '"second"'),
    "cached scale": (lambda: Net(norm=Caching()), "norm_layer_ignores_statistics", '"bn"'),
    "other input": (lambda: Net(norm=ScalesFirst()), "norm_layer_ignores_statistics", '"bn"'),
    "folded in each pass": (lambda: Net(folded), "norm_layer_never_runs", '"bn"'),
    "read early": (
        lambda: Net(lambda net, x: net.top(net.bn(net.conv(x) * net.bn.running_var.view(-1, 1, 1)))),
        "statistics_read_early",
    ),
    "kept elsewhere": (kept_elsewhere, "hidden_statistics"),
    "other names": (lambda: Net(norm=OtherNames()), "hidden_statistics", '"bn"'),
    "instance": (
        lambda: Net(norm=nn.InstanceNorm2d(4, track_running_stats=True)),
        "instance_norm_not_swappable",
        '"bn"',
    ),
    **{how: (lambda how=how: scripted(how), "norm_layer_is_torchscript", '"1"') for how in ("script", "trace", "part")},
}


@pytest.mark.parametrize("kind", REFUSED)
def test_what_cannot_be_swapped_is_still_measured(kind):
    make, code, *facts = REFUSED[kind]
    network = built(make())
    assert_close(logits(network), plain_logits(make()))
    for needs_statistics in (network.require_swappable, lambda: swap_outputs(network)):
        with raises(code, *facts) as caught:
            needs_statistics()
        assert caught.value.remedy


@pytest.mark.parametrize("norm", [nn.GroupNorm(2, 4), nn.InstanceNorm2d(4), nn.LayerNorm(4)])
def test_layers_without_running_statistics_are_no_sites(norm):
    network = built(Net(norm=norm))
    network.require_swappable()
    assert network.norm_layer_names == ()


def test_a_head_that_runs_only_in_training_is_left_out_and_named():
    def run(net, x):
        return (net.usual(x), net.top(net.aux(net.conv(x)))) if net.training else net.usual(x)

    network = built(Net(run, aux=nn.BatchNorm2d(4)))
    assert network.norm_layer_names == ("bn",)
    assert "skip 1 norm layer that nets.py:build does not run in eval mode: aux." in network.warnings[0]
    assert_close(swap_outputs(network), plain_swap_outputs(Net()))
    network.module.train()
    assert_close(network(DATA.train.stored_inputs), Net()(DATA.train.stored_inputs))


@pytest.mark.parametrize(
    "later", [lambda net, x: x, lambda net, x: net.bn(net.bn(x)), lambda net, x: net.rare(net.bn(x))]
)
def test_a_path_that_the_first_pass_did_not_take(later):
    def run(net, x):
        return net.top(later(net, net.conv(x))) if len(x) == 6 else net.usual(x)

    with raises("layer_calls_vary"):
        swap_outputs(built(Net(run, rare=nn.BatchNorm2d(4))))


def test_eps_is_the_one_in_use():
    def run(net, x):
        return net.top(F.batch_norm(net.conv(x), net.bn.running_mean, net.bn.running_var, eps=0.25))

    assert built(Net(run)).norm_layers.eps("bn") == 0.25
    assert built(Net(norm=nn.BatchNorm2d(4, eps=0.5))).norm_layers.eps("bn") == 0.5


@pytest.mark.parametrize("kind", ["plain", "functional", "frozen"])
def test_a_hook_sees_the_stand_ins_and_may_end_the_pass(kind):
    class Reached(BaseException):
        pass

    def stop(site, inputs):
        assert_close(inputs, Net().conv(DATA.train.stored_inputs))
        assert network.norm_layers.get_statistic(site, "mean") is mean
        raise Reached

    network, mean = built(AS_BATCH_NORM[kind]()), torch.zeros(4)
    with pytest.raises(Reached), network.hook_norm_inputs(stop):
        network(DATA.train.stored_inputs, {"bn.running_mean": mean})
    assert_close(logits(network), plain_logits(Net()))
    assert not any("forward" in vars(layer) for layer in network.module.modules())
