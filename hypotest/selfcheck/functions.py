"""A small network and stand-ins for user-defined functions.

The self-check compares a device's results with the CPU's. It refers to the functions here by strings such as
"functions.py:dim_randomly", so that they are loaded in the same way as a user's code.
"""

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset


class TinyAttentionNetwork(nn.Module):
    """A tiny classifier with BatchNorm and attention layers, so that every kind of condition applies to it."""

    def __init__(self) -> None:
        super().__init__()
        # Biases before BatchNorm and on attention keys are omitted because they have no effect. Their gradients would
        # be rounding noise, which differs between devices and which Adam and some unlearning methods amplify.
        self.body = nn.Sequential(
            nn.Conv2d(3, 6, kernel_size=3, bias=False),
            nn.BatchNorm2d(6),
            nn.Tanh(),
            nn.Conv2d(6, 8, kernel_size=3, stride=2, bias=False),
            nn.BatchNorm2d(8),
            nn.Tanh(),
        )
        self.attention = nn.MultiheadAttention(8, num_heads=2, batch_first=True, bias=False)
        self.head = nn.Linear(8, 4)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        tokens = self.body(images).flatten(2).transpose(1, 2)
        attended, _ = self.attention(tokens, tokens, tokens)
        logits: torch.Tensor = self.head((tokens + attended).mean(1))
        return 8 * logits  # Untrained logits are small, and would give nearly uniform probabilities.


def build_small_network(targets: str) -> nn.Module:
    """Return a network for 9x9 images.

    If `targets` is "masks", it predicts the logits of two classes on a 5x5 grid. Otherwise it predicts three numbers.
    """
    body = [nn.Conv2d(3, 6, kernel_size=3, stride=2, padding=1, bias=False), nn.BatchNorm2d(6), nn.Tanh()]
    head = [nn.Conv2d(6, 2, kernel_size=1)] if targets == "masks" else [nn.Flatten(), nn.Linear(6 * 5 * 5, 3)]
    return nn.Sequential(*body, *head)


def dim_randomly(image: torch.Tensor) -> torch.Tensor:
    """Scale an image by a random factor. This is the function of a `transform` step."""
    return image * torch.rand(())


def double_body_output(module: nn.Module) -> None:
    """Double the output of the network's body with a hook. This is the function of a `modify` step."""
    module.get_submodule("body").register_forward_hook(lambda layer, inputs, output: 2 * output)


def use_batch_statistics(module: nn.Module) -> None:
    """Make BatchNorm use each batch's own statistics. This is the function of an `adapt` step."""
    module.train()


def largest_output_plus_feature(outputs: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
    """Return each example's largest output plus its largest feature. This is a custom measure."""
    return outputs.amax(1) + features.amax(1)


def ascend_on_forget_set(module: nn.Module, forget: Dataset[object], retain: Dataset[object]) -> None:
    """Take one step of gradient ascent on the forget set. This is a custom unlearning method."""
    inputs, labels = next(iter(DataLoader(forget, batch_size=16)))
    functional.cross_entropy(module(inputs), labels).backward()
    torch.optim.SGD(module.parameters(), lr=0.05, maximize=True).step()
