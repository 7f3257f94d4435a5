"""The baselines: what a researcher writes in an afternoon. Nothing here comes from hypotest.

They are given every ordinary advantage: images that are already in memory, no copy of the network, no gradients where
none are needed, and no wait for the device inside a loop.
"""

from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

BATCH = 128

Statistics = dict[str, tuple[torch.Tensor, torch.Tensor]]


def norm_layers(model: nn.Module) -> dict[str, Any]:
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.BatchNorm2d)}


def current(model: nn.Module) -> Statistics:
    return {name: (layer.running_mean.clone(), layer.running_var.clone()) for name, layer in norm_layers(model).items()}


def overwrite(
    model: nn.Module, statistics: Statistics, layers: tuple[str, ...] | None = None, only: str | None = None
) -> None:
    for name, layer in norm_layers(model).items():
        if layers is None or name in layers:
            if only != "variance":
                layer.running_mean.copy_(statistics[name][0])
            if only != "mean":
                layer.running_var.copy_(statistics[name][1])


@torch.no_grad()
def class_statistics(model: nn.Module, images: torch.Tensor, classes: list[torch.Tensor]) -> list[Statistics]:
    """Reset, then pass each class's images through in train mode."""
    stored, found = current(model), []
    model.train()
    for own in classes:
        for layer in norm_layers(model).values():
            layer.reset_running_stats()
        for index in own.split(BATCH):
            model(images[index])
        found.append(current(model))
    overwrite(model.eval(), stored)
    return found


@torch.no_grad()
def accuracy(
    model: nn.Module,
    images: torch.Tensor,
    labels: torch.Tensor,
    rows: torch.Tensor | None = None,
    table: list[Statistics] | None = None,
    layers: tuple[str, ...] | None = None,
    only: str | None = None,
) -> float:
    """Image i gets `table[rows[i]]`; without rows, the network stays as it is."""
    stored, correct = current(model), torch.zeros((), device=images.device)
    for row, statistics in enumerate(table or [stored]):
        overwrite(model, statistics, layers, only)
        chosen = torch.arange(len(labels), device=labels.device) if rows is None else (rows == row).nonzero()[:, 0]
        for index in chosen.split(BATCH):
            correct += (model(images[index]).argmax(1) == labels[index]).sum()
    overwrite(model, stored)
    return correct.item() / len(labels)


class Augmented(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    """Pad-4 crops and flips of one image at a time, on tensors, which is faster than torchvision's way through PIL."""

    def __init__(
        self, images: torch.Tensor, labels: torch.Tensor, mean: tuple[float, ...], std: tuple[float, ...]
    ) -> None:
        self.images, self.labels = images, labels
        self.mean, self.std = torch.tensor(mean).view(3, 1, 1), torch.tensor(std).view(3, 1, 1)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        top, left = torch.randint(9, (2,)).tolist()
        image = functional.pad(self.images[index], (4, 4, 4, 4))[:, top : top + 32, left : left + 32]
        image = image.flip(2) if torch.rand(()) < 0.5 else image
        return (image / 255 - self.mean) / self.std, self.labels[index]


def train_one_epoch(model: nn.Module, data: Augmented, device: torch.device, workers: int) -> None:
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)
    model.train()
    for images, labels in DataLoader(data, BATCH, shuffle=True, num_workers=workers, pin_memory=device.type == "cuda"):
        optimizer.zero_grad()
        outputs = model(images.to(device, non_blocking=True))
        functional.cross_entropy(outputs, labels.to(device, non_blocking=True)).backward()
        optimizer.step()
