import torch
import torch.nn as nn


class ViT(nn.Module):
    def __init__(s):
        super().__init__()
        s.p = nn.Conv2d(1, 32, 4, 4)
        s.pos = nn.Parameter(torch.randn(4, 32) * 0.1)
        s.cls = nn.Parameter(torch.zeros(1, 1, 32))
        s.block = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
        s.head = nn.Linear(32, 10)

    def forward(s, x):
        x = s.p(x).flatten(2).transpose(1, 2) + s.pos
        return s.head(s.block(torch.cat([s.cls.expand(len(x), -1, -1), x], 1))[:, 0])


def silence(network, layer):
    network.get_submodule(layer).register_forward_hook(lambda module, inputs, output: output * 0)
