"""The built-in architectures. Each ends in a global average and one layer called `linear`."""

from collections.abc import Callable
from functools import partial

from torch import nn

from hypotest.lab.models.architectures.cifar_resnet import CifarResNet
from hypotest.lab.models.architectures.initialisation import fixup, he
from hypotest.lab.models.architectures.layers import Style
from hypotest.lab.models.architectures.resnet import Basic, Bottleneck, ResNet
from hypotest.lab.models.architectures.vgg import Vgg
from hypotest.lab.models.architectures.wide_resnet import WideResNet
from hypotest.spec.models import Model

_BUILDERS: dict[str, Callable[[Style, int, int], nn.Module]] = {
    **{f"resnet{depth}": partial(CifarResNet, depth) for depth in (8, 20, 32, 44, 56)},
    "small_resnet": partial(ResNet, Basic, (2, 2, 2, 2), 32),
    "small_resnet64": partial(ResNet, Basic, (2, 2, 2, 2, 2), 32),
    "resnet18": partial(ResNet, Basic, (2, 2, 2, 2), 64),
    "resnet50": partial(ResNet, Bottleneck, (3, 4, 6, 3), 64),
    "wide_resnet": partial(WideResNet, 16, 8),
    "wide_resnet28": partial(WideResNet, 28, 10),
    "vgg11": partial(Vgg, (1, 1, 2, 2, 2)),
    "vgg13": partial(Vgg, (2, 2, 2, 2, 2)),
    "vgg16": partial(Vgg, (2, 2, 3, 3, 3)),
    "vgg19": partial(Vgg, (2, 2, 4, 4, 4)),
    "simple_cnn": partial(Vgg, (1, 1, 1)),
}


def built_in(model: Model, channels: int, classes: int) -> nn.Module:
    """A new module, with initial weights from torch's global generator."""
    style = Style(model.norm, model.width, model.depth, model.activation, model.shortcuts, model.init)
    module = _BUILDERS[model.architecture](style, channels, classes)
    if model.init != "default":
        (fixup if model.init == "fixup" else he)(module)
    return module
