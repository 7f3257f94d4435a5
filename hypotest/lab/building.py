"""From a model's options to its network."""

import torch

from hypotest.lab.architectures import built_in
from hypotest.lab.checkpoints import Weights, load_weights
from hypotest.lab.data import Dataset
from hypotest.lab.functions import Code
from hypotest.lab.network import Network
from hypotest.lab.randomness import global_stream
from hypotest.spec.data import Normalize
from hypotest.spec.models import Model


def build_network(
    model: Model,
    data: Dataset,
    seed: int,
    weights: Weights | None = None,
    source: object = "",
    code: Code | None = None,
) -> Network:
    """The network with the initial weights of `seed`, or with `weights`, which came from `source`."""
    # A checkpoint may know more classes than the data has, as when the data is a subset.
    outputs = max(data.outputs, len(weights["linear.bias"].reshape(-1)) if weights and "linear.bias" in weights else 0)
    with global_stream(seed, "initial weights"):
        module = built_in(model, data.shape[0], outputs)
    if weights is not None:
        load_weights(module, weights, source)
    return Network(module, data.normalization(model.data.normalize), data.shape, data.device, model.features)


def layer_names(model: Model, code: Code | None = None, data: Dataset | None = None) -> tuple[str, ...]:
    """The layers that hold running statistics, in call order. Needs neither data nor weights."""
    with global_stream(0, "initial weights"):
        module = built_in(model, channels=1, classes=2)
    return Network(module, Normalize(mean=(0.0,), std=(1.0,)), (1, 64, 64), torch.device("cpu")).sites
