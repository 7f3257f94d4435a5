import torch
from torch import nn


def build(k=10):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, k))


def seeded(s):
    torch.manual_seed(s)
    return build()
