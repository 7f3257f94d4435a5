import pytest
import torch
from torch.testing import assert_close

from hypotest.lab.building import layer_names
from hypotest.lab.resnet import Block, ResNet, norm_layer
from hypotest.spec.data import Data
from hypotest.spec.models import Model


# He et al. (2016), table 6, in millions. They did not train the 8-layer member.
@pytest.mark.parametrize(("depth", "published"), [(8, None), (20, 0.27), (32, 0.46), (44, 0.66), (56, 0.85)])
def test_parameter_counts(depth, published):
    count = sum(parameter.numel() for parameter in ResNet(f"resnet{depth}", "batch", 3, 10).parameters())
    # 2n 3x3 convolutions a width, each with a scale and a shift; the two that widen have half as many inputs.
    stages = sum((depth - 2) // 3 * (9 * width**2 + 2 * width) for width in (16, 32, 64)) - 9 * (32**2 + 64**2) // 2
    assert count == (9 * 3 + 2) * 16 + stages + 65 * 10
    assert published is None or round(count / 1e6, 2) == published


@pytest.mark.parametrize("norm", ["batch", "group", "layer", "instance", "none"])
def test_only_batch_norm_has_layers_to_swap(norm):
    model = Model(architecture="resnet8", norm=norm, checkpoint="any", data=Data(name="digits"), seeds=(0,))
    names = ("bn1", *(f"layer{stage}.0.bn{i}" for stage in (1, 2, 3) for i in (1, 2)))
    assert layer_names(model) == (names if norm == "batch" else ())


@pytest.mark.parametrize(("norm", "groups"), [("layer", 1), ("group", 8), ("instance", 16)])
def test_other_norms_standardise_their_groups(norm, groups):
    x = torch.randn(2, 16, 3, 3, generator=torch.Generator().manual_seed(0))
    variance, mean = torch.var_mean(x.view(2, groups, -1), dim=2, keepdim=True, correction=0)
    assert_close(norm_layer(norm, 16)(x), ((x.view(2, groups, -1) - mean) / (variance + 1e-5).sqrt()).view_as(x))


def test_a_widening_shortcut_takes_every_second_pixel_and_pads_both_sides():
    block, x = Block(2, 4, "batch").eval(), torch.arange(50.0).view(1, 2, 5, 5)
    torch.nn.init.zeros_(block.bn2.weight)
    expected = torch.zeros(1, 4, 3, 3)
    expected[:, 1:3] = x[:, :, [0, 2, 4]][:, :, :, [0, 2, 4]]
    assert torch.equal(block(x), expected)
