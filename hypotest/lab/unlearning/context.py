"""The network being unlearned, with the batches, losses and SGD step that all unlearning methods share."""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from torch.nn import functional

from hypotest.lab.data.dataset import Dataset, ProgressCallback
from hypotest.lab.data.splits import SplitView, select_split
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.models.network import Network
from hypotest.lab.randomness import make_generator, shuffled_order, split_into_full_batches
from hypotest.lab.training.augmentation import augment_view
from hypotest.spec.unlearning.base import UnlearningMethod

Gradients = dict[torch.Tensor, torch.Tensor]
"""Maps each weight to a tensor of the same shape, usually its gradient."""


class LabelledBatch(NamedTuple):
    """A batch of inputs and their labels."""

    inputs: torch.Tensor
    labels: torch.Tensor


class UnlearningContext:
    """A network that is being unlearned, together with its forget and retain sets.

    The method's `norm_mode` says whether the norm layers are in train or eval mode. All other layers stay in eval mode,
    so dropout is off. The `random_stream` argument of the batching methods, such as "forget" or "retain", is a label
    from which the random numbers for shuffling and augmentation are derived, together with the seed.
    """

    def __init__(
        self,
        network: Network,
        data: Dataset,
        options: UnlearningMethod,
        seed: int,
        user_code: UserCodeLoader,
        on_progress: ProgressCallback,
    ) -> None:
        self.network = network
        self.data = data
        self.seed = seed
        self.user_code = user_code
        self.weights: list[torch.Tensor] = [weight for weight in network.module.parameters() if weight.requires_grad]
        self._options = options
        self._on_progress = on_progress
        self.apply_norm_mode()

    @cached_property
    def forget_set(self) -> SplitView:
        return select_split(self.data, self._options.forget)

    @cached_property
    def retain_set(self) -> SplitView:
        return select_split(self.data, self._options.retain)

    def apply_norm_mode(self) -> None:
        """Put the norm layers in the mode that the method asks for, and all other layers in eval mode."""
        # `use_batch_statistics` puts the whole module in eval mode first, and then sets the mode of the norm layers.
        self.network.use_batch_statistics(enabled=self._options.norm_mode == "train")

    def iter_batches(
        self, split_view: SplitView, random_stream: str, size: int | None = None
    ) -> Iterator[LabelledBatch]:
        """Yield batches without end, reshuffled in each epoch.

        An incomplete last batch is dropped, because a small batch would distort the running statistics.
        """
        for epoch in itertools.count():
            augmented_view = self._augment(split_view, f"{random_stream}/{epoch}")
            for index in split_into_full_batches(
                self._order(split_view, f"{random_stream}/{epoch}"), size or self._options.batch
            ):
                yield LabelledBatch(augmented_view.inputs(index), augmented_view.targets(index))

    def iter_mixed_batches(self, retain_share: float) -> Iterator[tuple[LabelledBatch, int]]:
        """Yield batches of forget images followed by retain images without end, each with its number of forget images.

        `retain_share` is the fraction of each batch that comes from the retain set. If the forget set is too small to
        fill the rest, the whole batch is made smaller, so that the fraction stays the same.
        """
        if not retain_share:
            # This generator is infinite, so the rest of the method is never reached.
            yield from ((batch, len(batch.labels)) for batch in self.iter_batches(self.forget_set, "forget"))
        batch_size = min(self._options.batch, round(len(self.forget_set) / (1 - retain_share)))
        num_forget = max(1, round(batch_size * (1 - retain_share)))
        num_retain = max(1, batch_size - num_forget)
        forget_batches = self.iter_batches(self.forget_set, "forget", num_forget)
        retain_batches = self.iter_batches(self.retain_set, "retain", num_retain)
        for forget_batch, retain_batch in zip(forget_batches, retain_batches, strict=True):
            inputs = torch.cat([forget_batch.inputs, retain_batch.inputs])
            labels = torch.cat([forget_batch.labels, retain_batch.labels])
            yield LabelledBatch(inputs, labels), num_forget

    def iter_epoch(
        self, split_view: SplitView, random_stream: str, max_examples: int | None = None, *, augment: bool = True
    ) -> Iterator[LabelledBatch]:
        """Yield each image once, shuffled, in batches of nearly equal size."""
        order = self._order(split_view, random_stream)[:max_examples]
        if augment:
            split_view = self._augment(split_view, random_stream)
        num_batches = math.ceil(len(order) / self._options.batch)
        num_batches = min(num_batches, max(1, len(order) // 2))  # Batch statistics need at least two images.
        for index in order.tensor_split(num_batches):
            yield LabelledBatch(split_view.inputs(index), split_view.targets(index))

    def compute_outputs(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the network's logits. For progress, a pass with gradients counts as three forward passes."""
        self._on_progress(len(inputs) * (3 if torch.is_grad_enabled() else 1))
        return self.network(inputs)

    def compute_loss(self, batch: LabelledBatch) -> torch.Tensor:
        """Return the network's training loss on the batch, which for classes is the mean cross-entropy."""
        return self.data.target_type.loss(self.compute_outputs(batch.inputs), batch.labels)

    def compute_distillation_loss(
        self, teacher: Network, inputs: torch.Tensor, temperature: float, outputs: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Return KL(teacher || student) at a temperature, times the squared temperature to keep the gradient's scale.

        The student is the network that is being unlearned. Pass its `outputs` if they have already been computed.
        """
        with torch.no_grad():
            teacher_log_probs = (teacher(inputs) / temperature).log_softmax(1)
        self._on_progress(len(inputs))
        if outputs is None:
            outputs = self.compute_outputs(inputs)
        log_probs = (outputs / temperature).log_softmax(1)
        return functional.kl_div(log_probs, teacher_log_probs, reduction="batchmean", log_target=True) * temperature**2

    def take_sgd_step(self, loss: torch.Tensor, lr: float) -> None:
        """Take one SGD step that decreases `loss`."""
        self.apply_gradients(self.network.gradients(loss), lr)

    def apply_gradients(self, gradients: Gradients, lr: float) -> None:
        """Take one plain SGD step, without momentum or weight decay."""
        for weight, gradient in gradients.items():
            weight.detach().sub_(gradient, alpha=lr)

    def _augment(self, split_view: SplitView, random_stream: str) -> SplitView:
        return augment_view(
            split_view,
            self._options.augment,
            make_generator(self.seed, f"unlearning/augmentation/{random_stream}"),
            self.data.target_type,
        )

    def _order(self, split_view: SplitView, random_stream: str) -> torch.Tensor:
        """Return the view's positions in a shuffled order that depends only on the seed and `random_stream`."""
        return shuffled_order(len(split_view), self.seed, f"unlearning/{random_stream}", self.data.device)
