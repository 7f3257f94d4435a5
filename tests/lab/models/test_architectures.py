import pytest
import torch
from torch.testing import assert_close

from hypotest.lab.models.architectures.cifar_resnet import Block
from hypotest.lab.models.architectures.layers import LayerFactory, make_norm_layer
from hypotest.lab.models.building import list_norm_layers
from hypotest.spec.data import DataOptions
from hypotest.spec.models import ARCHITECTURES, ModelOptions
from tests.checks import raises
from tests.lab.toys import architecture


# He et al. (2016), table 6, in millions. They did not train the 8-layer member.
@pytest.mark.parametrize(("depth", "published"), [(8, None), (20, 0.27), (32, 0.46), (44, 0.66), (56, 0.85)])
def test_parameter_counts(depth, published):
    count = sum(parameter.numel() for parameter in architecture(f"resnet{depth}").parameters())
    # 2n 3x3 convolutions a width, each with a scale and a shift; the two that widen have half as many inputs.
    stages = sum((depth - 2) // 3 * (9 * width**2 + 2 * width) for width in (16, 32, 64)) - 9 * (32**2 + 64**2) // 2
    assert count == (9 * 3 + 2) * 16 + stages + 65 * 10
    assert published is None or round(count / 1e6, 2) == published


@pytest.mark.parametrize("norm", ["batch", "group", "layer", "instance", "none"])
def test_only_batch_norm_has_layers_to_swap(norm):
    model = ModelOptions(
        architecture="resnet8", norm=norm, checkpoint="any", data=DataOptions(name="digits"), seeds=(0,)
    )
    names = ("bn1", *(f"layer{stage}.0.bn{i}" for stage in (1, 2, 3) for i in (1, 2)))
    assert list_norm_layers(model) == (names if norm == "batch" else ())


@pytest.mark.parametrize(("norm", "groups"), [("layer", 1), ("group", 8), ("instance", 16)])
def test_other_norms_standardise_their_groups(norm, groups):
    x = torch.randn(2, 16, 3, 3, generator=torch.Generator().manual_seed(0))
    variance, mean = torch.var_mean(x.view(2, groups, -1), dim=2, keepdim=True, correction=0)
    assert_close(make_norm_layer(norm, 16)(x), ((x.view(2, groups, -1) - mean) / (variance + 1e-5).sqrt()).view_as(x))


def test_a_widening_shortcut_takes_every_second_pixel_and_pads_both_sides():
    block, x = Block(LayerFactory("batch", 1), 2, 4, stride=2).eval(), torch.arange(50.0).view(1, 2, 5, 5)
    torch.nn.init.zeros_(block.bn2.weight)
    expected = torch.zeros(1, 4, 3, 3)
    expected[:, 1:3] = x[:, :, [0, 2, 4]][:, :, :, [0, 2, 4]]
    assert torch.equal(block(x), expected)


def parameters(name, **options):
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in architecture(name, **options).parameters())


@pytest.mark.parametrize(
    ("name", "torchvision_count", "head"), [("resnet18", 11_689_512, 512), ("resnet50", 25_557_032, 2048)]
)
def test_resnets_are_torchvisions_but_for_stem_and_head(name, torchvision_count, head):
    assert parameters(name) == torchvision_count - 64 * 3 * (7 * 7 - 3 * 3) - (head + 1) * 990


@pytest.mark.parametrize(
    ("name", "torchvision_count", "channels"),
    [
        ("vgg11", 132_868_840, 2752),
        ("vgg13", 133_053_736, 2944),
        ("vgg16", 138_365_992, 4224),
        ("vgg19", 143_678_248, 5504),
    ],
)
def test_vggs_are_torchvisions_but_for_head_and_biases(name, torchvision_count, channels):
    head = (512 * 49 + 1) * 4096 + 4097 * 4096 + 4097 * 1000
    assert parameters(name) == torchvision_count - head - channels + 513 * 10


# Zagoruyko and Komodakis (2016), table 5, in millions.
@pytest.mark.parametrize(("name", "published"), [("wide_resnet", 11.0), ("wide_resnet28", 36.5)])
def test_wide_resnets_have_the_published_size(name, published):
    assert round(parameters(name) / 1e6, 1) == published


def test_the_papers_own_networks_are_as_described():
    def widths(name):
        return [m.num_features for m in architecture(name).modules() if isinstance(m, torch.nn.BatchNorm2d)]

    assert widths("small_resnet") == [32] * 5 + [64] * 5 + [128] * 5 + [256] * 5
    assert widths("small_resnet64") == widths("small_resnet") + [512] * 5
    assert widths("simple_cnn") == [64, 128, 256]


def test_width_multiplies_the_channels():
    assert parameters("resnet18", width=0.5) == parameters("small_resnet")


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize(("norm", "width", "size"), [("batch", 0.07, 8), ("layer", 0.1, 28), ("none", 0.05, 33)])
def test_every_parameter_gets_a_gradient_at_any_width_and_size(name, norm, width, size):
    module = architecture(name, channels=1, classes=3, norm=norm, width=width)
    outputs = module(torch.randn(2, 1, size, size))
    outputs.sum().backward()
    assert outputs.shape == (2, 3)
    assert all(parameter.grad is not None for parameter in module.parameters())
    assert any("running_mean" in key for key in module.state_dict()) == (norm == "batch")


@pytest.mark.parametrize("name", ["vgg11", "small_resnet"])
def test_instance_norm_is_refused_where_it_would_see_one_pixel(name):
    with raises("images_too_small"):
        architecture(name, norm="instance", width=0.1)(torch.randn(2, 3, 8, 8))


@pytest.mark.parametrize(("name", "depth", "same"), [("resnet8", 3, "resnet20"), ("simple_cnn", 2, None)])
def test_depth_multiplies_the_blocks_of_each_stage(name, depth, same):
    shapes = [weight.shape for weight in architecture(name, depth=depth).parameters()]
    if same:
        assert shapes == [weight.shape for weight in architecture(same).parameters()]
    else:
        assert [shape[0] for shape in shapes if len(shape) == 4] == [64, 64, 128, 128, 256, 256]
        assert sum(isinstance(layer, torch.nn.ReLU) for layer in architecture(name, depth=depth).modules()) == 6


@pytest.mark.parametrize("name", ["resnet8", "resnet18", "resnet50", "wide_resnet", "vgg11"])
def test_every_activation_is_the_chosen_one(name):
    """Without biases, a network of tanh is an odd function but for max-pools, and one ReLU would spoil that."""
    module = architecture(name, width=1 / 16, activation="tanh", norm="none", init="he").eval()
    for position, layer in enumerate(getattr(module, "features", ())):
        module.features[position] = torch.nn.Identity() if isinstance(layer, torch.nn.MaxPool2d) else layer
    x = torch.randn(2, 3, 8, 8)
    assert_close(module(x) - module.linear.bias, module.linear.bias - module(-x))
    assert (module(x) - module.linear.bias).abs().max() > 1e-3


@pytest.mark.parametrize("name", ["resnet8", "resnet18", "resnet50", "wide_resnet"])
@pytest.mark.parametrize("shortcuts", [True, False])
def test_without_shortcuts_one_silent_block_cuts_the_input_off(name, shortcuts):
    module = architecture(name, width=1 / 8, shortcuts=shortcuts).eval()
    torch.nn.init.zeros_(module.layer2[0].conv2.weight)
    one, other = module(100 * torch.randn(2, 3, 8, 8))
    assert torch.allclose(one, other, atol=1e-7, rtol=0) != shortcuts
    assert shortcuts or not any("shortcut" in key for key in module.state_dict())


# Zhang et al. (2019), section 3: L branches of m layers.
@pytest.mark.parametrize(("name", "branches", "layers"), [("resnet20", 9, 2), ("resnet50", 16, 3)])
def test_fixup_follows_its_three_rules(name, branches, layers):
    module = architecture(name, norm="none", init="fixup")
    block = module.layer3[1]
    *inner, last = (block.get_submodule(f"conv{number}").weight for number in range(1, layers + 1))
    assert not last.any() and not module(torch.randn(2, 3, 8, 8)).any()
    for weight in inner:
        expected = (2 / weight[0].numel()) ** 0.5 * branches ** (-1 / (2 * layers - 2))
        assert weight.std().item() == pytest.approx(expected, rel=0.03)
    scalars = [key.rpartition(".")[2] for key, weight in block.named_parameters() if weight.numel() == 1]
    assert sorted(scalars) == ["shift"] * 2 * layers + ["stretch"]
