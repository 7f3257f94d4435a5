"""The built-in architectures. Each ends in global average pooling and a layer named `linear`.

Start with `build_architecture` below, which maps an architecture's name to a class in `cifar_resnet`, `resnet`,
`wide_resnet` or `vgg`. Those classes create their layers through `layers.LayerFactory`, which applies the plan's choice
of norm, activation and width. `layers` also has the alternative schemes for initial weights.

Lock files record the class name of each layer, and checkpoints use the attribute names, so both must stay stable.
This is why two of the modules each have a class called `Block`.
"""

from collections.abc import Callable
from functools import partial

from torch import nn

from hypotest.lab.models.architectures.cifar_resnet import CifarResNet
from hypotest.lab.models.architectures.layers import LayerFactory, apply_fixup_init, apply_he_init
from hypotest.lab.models.architectures.resnet import Basic, Bottleneck, ResNet
from hypotest.lab.models.architectures.vgg import Vgg
from hypotest.lab.models.architectures.wide_resnet import WideResNet
from hypotest.spec.models import ModelOptions

# The arguments of `ResNet` are the type of residual block (`Basic` or `Bottleneck`), the number of blocks in each stage
# and the first stage's channels.
# Those of `WideResNet` are the depth and the widening factor. `Vgg` takes the number of convolutions in each stage.
_BUILDERS: dict[str, Callable[[LayerFactory, int, int], nn.Module]] = {
    **{f"resnet{depth}": partial(CifarResNet, depth) for depth in (8, 20, 32, 44, 56)},
    "small_resnet": partial(ResNet, Basic, (2, 2, 2, 2), 32),
    # This variant is for images of 64x64 pixels, and has a fifth stage.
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


def build_architecture(model: ModelOptions, n_input_channels: int, n_outputs: int) -> nn.Module:
    """Create a built-in architecture, with initial weights drawn from torch's global generator.

    Args:
        model: The model's options.
        n_input_channels: The number of channels of an image.
        n_outputs: The number of outputs, such as one for each class.

    Returns:
        The new module.
    """
    # `model.shortcuts` says whether residual blocks have skip connections.
    factory = LayerFactory(model.norm, model.width, model.depth, model.activation, model.shortcuts, model.init)
    module = _BUILDERS[model.architecture](factory, n_input_channels, n_outputs)
    if model.init == "fixup":
        apply_fixup_init(module)
    elif model.init == "he":
        apply_he_init(module)
    return module
