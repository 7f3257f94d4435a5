"""What every unlearning method works with: the network in its norm mode, the two splits, and plain SGD."""

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from torch.nn import functional

from hypotest.lab.data.dataset import Dataset, Tick
from hypotest.lab.data.splits import View, view
from hypotest.lab.functions import Code
from hypotest.lab.models.network import Network
from hypotest.lab.randomness import full_batches, shuffled_order, stream
from hypotest.lab.training.augmentation import augmented
from hypotest.spec.unlearning.kind import Method

Gradients = dict[torch.Tensor, torch.Tensor]


class Batch(NamedTuple):
    pixels: torch.Tensor
    labels: torch.Tensor


class Student:
    """Only the norm layers follow `norm_mode`. All others are in eval mode, so dropout is off."""

    def __init__(self, network: Network, data: Dataset, options: Method, seed: int, code: Code, tick: Tick) -> None:
        self.network, self.data, self.seed, self.code = network, data, seed, code
        self.weights: list[torch.Tensor] = [weight for weight in network.module.parameters() if weight.requires_grad]
        self._options, self._tick = options, tick
        self.enter_mode()

    @cached_property
    def forget(self) -> View:
        return view(self.data, self._options.forget)

    @cached_property
    def retain(self) -> View:
        return view(self.data, self._options.retain)

    def enter_mode(self) -> None:
        self.network.use_batch_statistics(self._options.norm_mode == "train")

    def batches(self, images: View, purpose: str, size: int | None = None) -> Iterator[Batch]:
        """Batches without end, in a new order each epoch.

        All are full, since a small one would skew the running statistics.
        """
        for epoch in itertools.count():
            shown = self._augmented(images, f"{purpose}/{epoch}")
            for index in full_batches(self._order(images, f"{purpose}/{epoch}"), size or self._options.batch):
                yield Batch(shown.pixels(index), images.labels[index])

    def mixed_batches(self, retain_share: float) -> Iterator[tuple[Batch, int]]:
        """Batches without end, each with the number of its first images that are of the forget set.

        Where that is smaller than its part of a batch, the retained part shrinks with it.
        """
        if not retain_share:
            yield from ((batch, len(batch.labels)) for batch in self.batches(self.forget, "forget"))
        whole = min(self._options.batch, round(len(self.forget) / (1 - retain_share)))
        size = max(1, round(whole * (1 - retain_share)))
        others = max(1, whole - size)
        parts = self.batches(self.forget, "forget", size), self.batches(self.retain, "retain", others)
        for lost, kept in zip(*parts, strict=True):
            yield Batch(torch.cat([lost.pixels, kept.pixels]), torch.cat([lost.labels, kept.labels])), size

    def once_through(
        self, images: View, purpose: str, most: int | None = None, *, plain: bool = False
    ) -> Iterator[Batch]:
        """Batches of nearly equal size that hold each image once, shuffled. `plain` ones are not augmented."""
        order = self._order(images, purpose)[:most]
        images = images if plain else self._augmented(images, purpose)
        for index in order.tensor_split(min(-(-len(order) // self._options.batch), max(1, len(order) // 2))):
            yield Batch(images.pixels(index), images.labels[index])

    def outputs(self, pixels: torch.Tensor) -> torch.Tensor:
        self._tick(len(pixels) * (3 if torch.is_grad_enabled() else 1))
        return self.network(pixels)

    def loss(self, batch: Batch) -> torch.Tensor:
        return functional.cross_entropy(self.outputs(batch.pixels), batch.labels)

    def divergence_from(
        self, teacher: Network, pixels: torch.Tensor, temperature: float, outputs: torch.Tensor | None = None
    ) -> torch.Tensor:
        """KL(teacher || student) at that temperature, times its square, which keeps the gradient's scale."""
        with torch.no_grad():
            target = (teacher(pixels) / temperature).log_softmax(1)
        self._tick(len(pixels))
        own = ((self.outputs(pixels) if outputs is None else outputs) / temperature).log_softmax(1)
        return functional.kl_div(own, target, reduction="batchmean", log_target=True) * temperature**2

    def descend(self, loss: torch.Tensor, lr: float) -> None:
        self.step(self.network.gradients(loss), lr)

    def step(self, gradients: Gradients, lr: float) -> None:
        for weight, gradient in gradients.items():
            weight.detach().sub_(gradient, alpha=lr)

    def _augmented(self, images: View, purpose: str) -> View:
        return augmented(images, self._options.augment, stream(self.seed, f"unlearning/augmentation/{purpose}"))

    def _order(self, images: View, purpose: str) -> torch.Tensor:
        return shuffled_order(len(images), self.seed, f"unlearning/{purpose}", self.data.device)
