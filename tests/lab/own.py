"""Helpers for testing user-defined networks, and for comparing their swaps with the reference in `plain`."""

import numpy as np
import torch
from torch import nn

from hypotest.lab.conditions.statistics import estimate_statistics
from hypotest.lab.conditions.swap import with_swapped_statistics
from hypotest.lab.data.dataset import Dataset
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.models.building import build_network
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.data import DataOptions
from hypotest.spec.models import ModelOptions
from tests.lab import plain

CLASSES = 3


def data_of(shape=(3, 4, 4), classes=CLASSES, size=6):
    """Return a data set of floats in [0, 1] whose mean depends on the class. Each class has `size` examples."""
    rng, labels = np.random.default_rng(0), np.tile(np.arange(classes), size)
    level = (labels / classes).reshape(-1, *[1] * len(shape))
    train, test = ((((rng.random((len(labels), *shape)) + level) / 2).astype(np.float32), labels) for _ in range(2))
    return Dataset.from_arrays(train, test, torch.device("cpu"))


DATA = data_of()


def model_of(architecture="nets.py:build", normalize="none", **options):
    """Return model options for a user-defined architecture, pretrained unless the options say otherwise."""
    options = options if {"train", "checkpoint"} & options.keys() else {"pretrained": True} | options
    return ModelOptions(
        architecture=architecture, data=DataOptions(name="digits", normalize=normalize), seeds=(0, 1), **options
    )


class Given:
    """A stand-in for `UserCodeLoader`, in which every function returns the given module."""

    def __init__(self, module):
        self.call = lambda _: module


def built(module, data=DATA, weights=None, **options):
    """Return the `Network` that hypotest builds when the user's function returns `module`."""
    return build_network(model_of(**options), data, 0, weights, "net.pt", Given(module))


def filled(module, seed=0):
    """Fill the module with random values, which are the same for any module whose tensors have the same shapes."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point():
                tensor.uniform_(*((0.5, 1.5) if name.endswith("var") else (-0.7, 0.7)), generator=generator)
    return module


class Net(nn.Module):
    """A convolution, a norm layer and a head. Pass `run(net, x)` to replace the usual forward pass."""

    def __init__(self, run=None, norm=None, outputs=CLASSES, **more):
        super().__init__()
        self.conv, self.bn, self.head = nn.Conv2d(3, 4, 1), norm or nn.BatchNorm2d(4), nn.Linear(4, outputs)
        for name, layer in more.items():
            self.add_module(name, layer)
        self.run = run or Net.usual
        filled(self)

    def forward(self, x):
        return self.run(self, x)

    def usual(self, x):
        return self.top(self.bn(self.conv(x)))

    def top(self, x):
        return self.head(x.relu().mean((2, 3)))


def swap_outputs(network, data=DATA):
    """Return hypotest's test outputs under a swap to the statistics of a wrong class."""
    intervened_model, swap = IntervenedModel(network, data, 0), Swap(swap="wrong_class")
    return with_swapped_statistics(
        intervened_model, swap, estimate_statistics(intervened_model, swap.statistics_request)
    ).outputs("test")


def plain_swap_outputs(module, data=DATA, prepare=lambda images: images):
    """Return the reference implementation's result for `swap_outputs`."""
    train, test, classes = data.train, data.splits["test"], len(data.classes)
    table = {
        label: plain.statistics(module, prepare(train.stored_inputs[train.labels == label])) for label in range(classes)
    }
    return plain.outputs(module, prepare(test.stored_inputs), ((test.labels + classes // 2) % classes).tolist(), table)


@torch.no_grad()
def logits(network, data=DATA):
    """Return the `Network`'s logits on the training images."""
    return network(data.train.stored_inputs)


@torch.no_grad()
def plain_logits(module, data=DATA):
    """Return the bare module's logits on the training images."""
    return module.eval()(data.train.stored_inputs.clone())
