import torch
from torch import nn


def build(k=10):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, k))


class Q(nn.Module):
    def forward(s, x):
        return torch.round(x * 64) / 64


def rounded():
    return nn.Sequential(Q(), *build())


def plain():
    return nn.Sequential(nn.Identity(), *build())
