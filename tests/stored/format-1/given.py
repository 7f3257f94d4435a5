import torch
from torch import nn


def build():
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 3, bias=False))
    network[1].weight.data = torch.arange(192.0).reshape(3, 64) % 7 / 8
    return network
