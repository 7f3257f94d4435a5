"""Small networks for the digits data, with random weights from a fixed seed."""

import torch
from torch import nn


def drawn(module):
    torch.manual_seed(0)
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point():
                tensor.uniform_(*((0.5, 1.5) if name.endswith("running_var") else (-0.5, 0.5)))
    return module.eval()


class Block(nn.Module):
    """A residual block that works in place and calls its ReLU twice. Its channel count equals the image height."""

    def __init__(self):
        super().__init__()
        self.conv, self.bn, self.relu = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)

    def forward(self, x):
        out = self.relu(self.bn(self.conv(x)))
        out = out * 0.2
        out += x
        return self.relu(out)


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.blocks = nn.Conv2d(1, 8, 3, padding=1), nn.Sequential(Block(), Block(), Block())
        self.unused, self.idle, self.head = nn.Linear(8, 3), nn.Linear(8, 3), nn.Linear(8, 10)

    def forward(self, x):
        x = self.blocks(self.stem(x)).mean((2, 3))
        self.unused(x)
        return self.head(x)


class Hiding(nn.Module):
    """A network in which a layer changes its argument in place, so that skipping the layer changes the outputs."""

    def __init__(self):
        super().__init__()
        self.one, self.clip, self.two, self.three = nn.Linear(64, 9), nn.ReLU(True), nn.Linear(9, 9), nn.Linear(9, 10)

    def forward(self, x):
        x = self.one(x.flatten(1)).clone()
        self.clip(x)
        return self.three(self.two(x) + x)


class Encoder(nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        self.batch_first, self.embed, self.head = batch_first, nn.Linear(8, 12), nn.Linear(12, 10)
        layer = nn.TransformerEncoderLayer(12, 2, 16, batch_first=batch_first)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, x):
        x = self.embed(x[:, 0])
        return self.head(self.encoder(x)[:, -1] if self.batch_first else self.encoder(x.transpose(0, 1))[-1])


class Attention(nn.Module):
    """An attention layer like timm's. With `interleaved`, the channels of one head are not contiguous."""

    def __init__(self, interleaved):
        super().__init__()
        self.num_heads, self.interleaved = 2, interleaved
        self.qkv, self.proj = nn.Linear(8, 24), nn.Linear(8, 10)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        x = (q @ k.transpose(2, 3)).softmax(-1) @ v
        return self.proj((x.permute(0, 2, 3, 1) if self.interleaved else x.transpose(1, 2)).flatten(2))


class Attending(nn.Module):
    def __init__(self, interleaved):
        super().__init__()
        self.attn = Attention(interleaved)

    def forward(self, x):
        return self.attn(x[:, 0]).mean(1)


def build(kind, **options):
    return drawn(globals()[kind](**options))


def halved(image):
    return image / 2


def by_batch(module, momentum):
    """Each batch moves the running statistics, and is then scored with them."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = momentum

    def step(inputs):
        module.train()(inputs)
        return module.eval()(inputs)

    return step
