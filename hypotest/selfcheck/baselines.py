"""Plain PyTorch baselines, written as a researcher would write them. They use no code from hypotest.

To keep the comparison fair, they have the usual optimisations: images are already in memory, the network is not copied,
gradients are off where they are not needed, and inner loops do not synchronise with the device.
"""

from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

BATCH_SIZE = 128
_IMAGE_SIDE = 32
_PADDING = 4

RunningStatistics = dict[str, tuple[torch.Tensor, torch.Tensor]]
"""The running mean and variance of each BatchNorm layer, by layer name."""


def find_batch_norm_layers(model: nn.Module) -> dict[str, Any]:
    """Return the model's BatchNorm layers by name."""
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.BatchNorm2d)}


def copy_statistics(model: nn.Module) -> RunningStatistics:
    """Return a copy of the model's running statistics."""
    return {
        name: (layer.running_mean.clone(), layer.running_var.clone())
        for name, layer in find_batch_norm_layers(model).items()
    }


def load_statistics(
    model: nn.Module,
    statistics: RunningStatistics,
    layers: tuple[str, ...] | None = None,
    only_statistic: str | None = None,
) -> None:
    """Copy running statistics into the model, for the given `layers` or else for all.

    `only_statistic` is "mean" or "variance" to copy just that statistic, or None to copy both.
    """
    for name, layer in find_batch_norm_layers(model).items():
        if layers is None or name in layers:
            mean, variance = statistics[name]
            if only_statistic != "variance":
                layer.running_mean.copy_(mean)
            if only_statistic != "mean":
                layer.running_var.copy_(variance)


@torch.no_grad()
def estimate_class_statistics(
    model: nn.Module, images: torch.Tensor, indices_by_class: list[torch.Tensor]
) -> list[RunningStatistics]:
    """Estimate each class's running statistics by resetting them and passing its images through in train mode.

    `indices_by_class` holds the image indices of each class. The model's original statistics are restored afterwards.
    """
    original = copy_statistics(model)
    per_class = []
    model.train()
    for class_indices in indices_by_class:
        for layer in find_batch_norm_layers(model).values():
            layer.reset_running_stats()
        for batch in class_indices.split(BATCH_SIZE):
            model(images[batch])
        per_class.append(copy_statistics(model))
    load_statistics(model.eval(), original)
    return per_class


@torch.no_grad()
def compute_accuracy(
    model: nn.Module,
    images: torch.Tensor,
    labels: torch.Tensor,
    assigned_classes: torch.Tensor | None = None,
    class_statistics: list[RunningStatistics] | None = None,
    layers: tuple[str, ...] | None = None,
    only_statistic: str | None = None,
) -> float:
    """Return the accuracy when image i is normalised with `class_statistics[assigned_classes[i]]`.

    Without `assigned_classes` and `class_statistics`, the model keeps its own statistics. `layers` and
    `only_statistic` are as in `load_statistics`.
    """
    original = copy_statistics(model)
    correct = torch.zeros((), device=images.device)
    for class_index, statistics in enumerate(class_statistics or [original]):
        load_statistics(model, statistics, layers, only_statistic)
        indices = (
            torch.arange(len(labels), device=labels.device)
            if assigned_classes is None
            else (assigned_classes == class_index).nonzero()[:, 0]
        )
        for batch in indices.split(BATCH_SIZE):
            correct += (model(images[batch]).argmax(1) == labels[batch]).sum()
    load_statistics(model, original)
    return correct.item() / len(labels)


class AugmentedImages(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    """Applies a random crop with 4 pixels of padding and a random flip to one image at a time.

    It works on tensors, which is faster than torchvision's transforms on PIL images.
    """

    def __init__(
        self, images: torch.Tensor, labels: torch.Tensor, mean: tuple[float, ...], std: tuple[float, ...]
    ) -> None:
        self.images, self.labels = images, labels
        self.mean, self.std = torch.tensor(mean).view(3, 1, 1), torch.tensor(std).view(3, 1, 1)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        top, left = torch.randint(2 * _PADDING + 1, (2,)).tolist()
        padded = functional.pad(self.images[index], (_PADDING,) * 4)
        image = padded[:, top : top + _IMAGE_SIDE, left : left + _IMAGE_SIDE]
        image = image.flip(2) if torch.rand(()) < 0.5 else image
        return (image / 255 - self.mean) / self.std, self.labels[index]


def train_one_epoch(model: nn.Module, data: AugmentedImages, device: torch.device, workers: int) -> None:
    """Train for one epoch with SGD and a standard `DataLoader` that has `workers` processes."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4)
    model.train()
    for images, labels in DataLoader(
        data, BATCH_SIZE, shuffle=True, num_workers=workers, pin_memory=device.type == "cuda"
    ):
        optimizer.zero_grad()
        outputs = model(images.to(device, non_blocking=True))
        functional.cross_entropy(outputs, labels.to(device, non_blocking=True)).backward()
        optimizer.step()
