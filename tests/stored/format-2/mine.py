from pathlib import Path

from parts import head
from torch import nn

HERE = Path(__file__).parent


def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 6), nn.BatchNorm1d(6), nn.ReLU(), head())


def dim(image):
    return image * float((HERE / "factor.txt").read_text())


def shrink(module, forget, retain):
    module[4].weight.data *= float((HERE / "shrink.txt").read_text())
