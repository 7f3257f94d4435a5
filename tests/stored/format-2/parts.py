from torch import nn


def head():
    return nn.Linear(6, 3)
