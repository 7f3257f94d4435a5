import numpy as np
import torch
from torch import nn


def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 3))


def load():
    labels = np.arange(60) % 3
    images = np.random.RandomState(0).randint(0, 160, (60, 1, 8, 8)) + 40 * labels[:, None, None, None]
    return (images[:30].astype("uint8"), labels[:30]), (images[30:].astype("uint8"), labels[30:])


def dim(image, factor):
    return image * factor


def halve(network):
    network[3].register_forward_hook(lambda module, inputs, output: output / 2)


def gap(outputs, labels):
    return outputs.gather(1, labels[:, None])[:, 0] - outputs.mean(1)


def shrink(module, forget, retain):
    with torch.no_grad():
        module[4].weight[0] *= 0.5
