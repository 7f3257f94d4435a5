"""Stand-ins for the functions that users write, and a small network with norm layers and attention."""

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # A bias before BatchNorm, or on attention's keys, has no effect. Its gradient is rounding noise, which differs
        # between devices, and which methods such as SSD and Adam scale up.
        self.body = nn.Sequential(
            *(nn.Conv2d(3, 6, 3, bias=False), nn.BatchNorm2d(6), nn.Tanh()),
            *(nn.Conv2d(6, 8, 3, 2, bias=False), nn.BatchNorm2d(8), nn.Tanh()),
        )
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True, bias=False)
        self.head = nn.Linear(8, 4)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        tokens = self.body(images).flatten(2).transpose(1, 2)
        logits: torch.Tensor = self.head((tokens + self.attention(tokens, tokens, tokens)[0]).mean(1))
        return 8 * logits


def dimmed(image: torch.Tensor) -> torch.Tensor:
    return image * torch.rand(())


def doubled(module: nn.Module) -> None:
    module.get_submodule("body").register_forward_hook(lambda layer, inputs, output: 2 * output)


def by_batch(module: nn.Module) -> None:
    module.train()


def largest(outputs: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
    return outputs.amax(1) + features.amax(1)


def ascend(module: nn.Module, forget: Dataset[object], retain: Dataset[object]) -> None:
    inputs, labels = next(iter(DataLoader(forget, 16)))
    functional.cross_entropy(module(inputs), labels).backward()
    torch.optim.SGD(module.parameters(), 0.05, maximize=True).step()
