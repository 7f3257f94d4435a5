"""The network of the notebook. It is in a file so that a plan can name it too."""

from collections import OrderedDict

from torch import nn


def build():
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(1, 8, 3),
            relu1=nn.ReLU(),
            conv2=nn.Conv2d(8, 12, 3),
            relu2=nn.ReLU(),
            pool=nn.MaxPool2d(2),
            flatten=nn.Flatten(),
            head=nn.Linear(48, 10),
        )
    )
