"""From a model's options to its network."""

import torch

from hypotest.lab.checkpoints import Weights, load_weights
from hypotest.lab.data import Dataset
from hypotest.lab.network import Network
from hypotest.lab.randomness import global_stream
from hypotest.lab.resnet import ResNet
from hypotest.spec.data import Normalize
from hypotest.spec.models import Model


def build_network(
    model: Model, data: Dataset, seed: int, weights: Weights | None = None, source: object = ""
) -> Network:
    """The network with the initial weights of `seed`, or with `weights`, which came from `source`."""
    # A checkpoint may know more classes than the data has, as when the data is a subset.
    outputs = max(data.outputs, len(weights["linear.bias"].reshape(-1)) if weights and "linear.bias" in weights else 0)
    with global_stream(seed, "initial weights"):
        module = ResNet(model.architecture, model.norm, data.shape[0], outputs)
    if weights is not None:
        load_weights(module, weights, source)
    return Network(module, data.normalization(model.data.normalize), data.shape, data.device)


def layer_names(model: Model) -> tuple[str, ...]:
    """The layers that hold running statistics, in call order. Needs neither data nor weights."""
    with global_stream(0, "initial weights"):
        module = ResNet(model.architecture, model.norm, channels=1, classes=2)
    return Network(module, Normalize(mean=(0.0,), std=(1.0,)), (1, 8, 8), torch.device("cpu")).sites
