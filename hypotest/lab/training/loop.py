"""The training loop."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch

from hypotest.lab.attacks.pgd import run_pgd
from hypotest.lab.data.dataset import ProgressCallback, Split, ignore_progress
from hypotest.lab.data.splits import SplitView
from hypotest.lab.measures.ligs import compute_ligs_penalty
from hypotest.lab.memory import is_out_of_memory
from hypotest.lab.models.inspection.channels_last import channels_last_preserves_gradient
from hypotest.lab.models.network import N_PROBES, Network
from hypotest.lab.randomness import make_generator, seed_global_generators, shuffled_order
from hypotest.lab.training.augmentation import crop_and_flip, crop_and_flip_targets, draw_crops_and_flips
from hypotest.lab.training.divergence import fill_nan_if_diverged, finite_tensor_names
from hypotest.lab.training.snapshots import Snapshot, Snapshotter
from hypotest.spec.conditions.attack import Attack
from hypotest.spec.errors import InputError
from hypotest.spec.models import TrainOptions
from hypotest.spec.notes import Note


def train(
    network: Network,
    split: Split | SplitView,
    options: TrainOptions,
    seed: int,
    on_progress: ProgressCallback = ignore_progress,
    resume: Snapshot | None = None,
    save_snapshot: Callable[[Snapshot], object] | None = None,
    warn: Callable[[Note], None] = lambda _: None,
    attack: Attack | None = None,
    on_epoch: Callable[[int], bool] = lambda _: True,
) -> None:
    """Train a network in place.

    Batch order and augmentation depend only on the seed, so all models with the same seed see the same batches. If
    training diverges, it stops and every weight is set to NaN.

    Args:
        network: The network to train.
        split: The training examples.
        options: The optimiser, schedule and other training options.
        seed: The seed for batch order, augmentation and dropout.
        on_progress: Called with the size of each batch, to report progress.
        resume: A snapshot to continue from. The final weights are bit-identical to those of an uninterrupted run.
        save_snapshot: Called with a snapshot after every epoch except the last.
        warn: Called with a note if the network's state cannot be saved in snapshots.
        attack: For adversarial training, the attack that is run on each batch against the current weights.
        on_epoch: Called with the number of completed epochs, at the start and after each epoch. Training stops if it
            returns False.
    """
    module = network.module
    # A network that is not one of hypotest's built-in architectures may have wrong gradients in the channels_last
    # memory format, so check them before using that format.
    if network.channels_last and not network.is_built_in:
        with network.full_precision():  # This uses float32 even if the plan allows TF32.
            network.channels_last = channels_last_preserves_gradient(
                functools.partial(_weight_gradient, network, split)
            )
    trainer = _Trainer(network, split, options, seed, on_progress, attack)
    initially_finite_names = finite_tensor_names(module)
    first_epoch = trainer.snapshotter.restore(resume) if resume else 0
    if not on_epoch(first_epoch):
        return
    for epoch in range(first_epoch, options.epochs):
        # On a GPU, keep the convolution kernels in channels_last during the epoch, so that no call has to convert them.
        weight_layout = network.channels_last_weights() if split.labels.is_cuda else nullcontext()
        tf32_if_plan_allows = network.planned_precision()
        with tf32_if_plan_allows, weight_layout:
            trainer.run_epoch(epoch)
            trainer.optimizer.zero_grad()
        module.eval()
        if fill_nan_if_diverged(module, initially_finite_names):
            # Further training would leave the weights NaN, so report the remaining epochs as done without running them.
            for n_epochs in range(epoch + 1, options.epochs + 1):
                if not on_epoch(n_epochs):
                    break
            break
        if not on_epoch(epoch + 1):
            break
        if save_snapshot and epoch + 1 < options.epochs:
            unsavable_state = trainer.snapshotter.find_unsavable_state()
            if unsavable_state:
                text = (
                    f"Training changes {unsavable_state}, which cannot be saved in a checkpoint, so an interrupted "
                    "training will restart from the first epoch. To make it resumable, keep such state in a buffer "
                    "of a fixed shape, or in an attribute of the layer that is a number or a tensor."
                )
                warn(Note("training_not_resumable", text))
                save_snapshot = None
            else:
                save_snapshot(trainer.snapshotter.take(epoch + 1))


class _Trainer:
    """Holds the optimiser of one training run, and runs its epochs."""

    def __init__(
        self,
        network: Network,
        split: Split | SplitView,
        options: TrainOptions,
        seed: int,
        on_progress: ProgressCallback,
        attack: Attack | None,
    ) -> None:
        self._network = network
        self._split = split
        self._options = options
        self._seed = seed
        self._on_progress = on_progress
        self._attack = attack
        self.optimizer = _make_optimizer(network.module, options)
        self.snapshotter = Snapshotter(network.module, self.optimizer)

    def run_epoch(self, epoch: int) -> None:
        """Train for one epoch. If it fails in the channels_last memory format, repeat it in the default format."""
        network = self._network
        if network.is_built_in or not network.channels_last:
            return self._train_on_batches(epoch)
        snapshot = self.snapshotter.take(epoch)
        try:
            return self._train_on_batches(epoch)
        except (InputError, RuntimeError) as error:  # Code that runs only in training may need the default format.
            if is_out_of_memory(error):
                raise
        self.snapshotter.restore(snapshot)
        network.channels_last = False
        try:
            return self._train_on_batches(epoch)
        finally:
            # The next epoch tries channels_last again, as it would after resuming from a snapshot.
            network.channels_last = True

    def _train_on_batches(self, epoch: int) -> None:
        split, options, seed = self._split, self._options, self._seed
        device = split.labels.device
        order = shuffled_order(len(split), seed, f"batches/{epoch}", device)
        if len(split) % options.batch == 1:
            # Drop a last batch of one example, since batch norm cannot compute its variance.
            order = order[:-1]
        batches = order.split(options.batch)
        crops_and_flips = draw_crops_and_flips(
            len(split), options.augment, make_generator(seed, f"augmentation/{epoch}")
        ).to(device)
        self._network.module.train()
        with seed_global_generators(seed, f"dropout/{epoch}", device):
            for iteration, index in enumerate(batches, start=epoch * len(batches)):
                self.optimizer.param_groups[0]["lr"] = _learning_rate(options, iteration, len(batches))
                inputs, targets = split.inputs(index), split.targets(index)
                if options.augment != "none":
                    inputs = crop_and_flip(inputs, crops_and_flips[index])
                    targets = crop_and_flip_targets(targets, crops_and_flips[index], self._network.target_type)
                self.optimizer.zero_grad()
                self._loss(inputs, targets, iteration).backward()
                if options.clip:
                    torch.nn.utils.clip_grad_norm_(self._network.module.parameters(), max_norm=options.clip)
                self.optimizer.step()
                self._on_progress(len(index))

    def _loss(self, inputs: torch.Tensor, targets: torch.Tensor, iteration: int) -> torch.Tensor:
        """Return the training loss of one batch.

        The attack and the LIGS (local input gradient similarity) regulariser run the network in eval mode, as measures
        do, so they do not update its running statistics.
        """
        target_type = self._network.target_type
        if self._attack:
            with self._in_eval_mode():
                # All images of the batch draw from one generator.
                generators = [make_generator(self._seed, f"training attack/{iteration}")] * len(inputs)
                inputs = run_pgd(
                    self._outputs,
                    inputs,
                    targets,
                    self._attack,
                    generators,
                    with_diagnostics=False,
                    target_type=target_type,
                ).images
        loss = target_type.loss(self._outputs(inputs), targets)
        regulariser = self._options.ligs  # The options of the LIGS regulariser, or None if it is not used.
        if regulariser:
            noise_generator = make_generator(self._seed, f"regulariser/{iteration}")
            noise = torch.randn(inputs.shape, generator=noise_generator).to(inputs.device)
            # The penalty calls the network without autocast, because bfloat16 would round away so small a perturbation.
            with self._in_eval_mode():
                loss = loss + regulariser.weight * compute_ligs_penalty(
                    self._network, inputs, targets, regulariser.noise * noise
                )
        return loss

    @contextmanager
    def _in_eval_mode(self) -> Iterator[None]:
        self._network.module.eval()
        yield
        self._network.module.train()

    def _outputs(self, inputs: torch.Tensor) -> torch.Tensor:
        if self._options.precision == "full":
            return self._network(inputs)
        # bfloat16 has the range of float32, so no loss scaling is needed and no step is ever skipped.
        with torch.autocast(inputs.device.type, torch.bfloat16):
            return self._network(inputs).float()


def _make_optimizer(module: torch.nn.Module, options: TrainOptions) -> torch.optim.Optimizer:
    weights, lr, momentum, decay = module.parameters(), options.lr, options.momentum, options.weight_decay
    if options.optimizer == "sgd":
        return torch.optim.SGD(weights, lr, momentum, weight_decay=decay)
    if options.optimizer == "rmsprop":
        return torch.optim.RMSprop(weights, lr, momentum=momentum, weight_decay=decay)
    optimizer_class = torch.optim.AdamW if options.optimizer == "adamw" else torch.optim.Adam
    return optimizer_class(weights, lr, betas=(momentum, 0.999), weight_decay=decay)


def _learning_rate(options: TrainOptions, iteration: int, iterations_per_epoch: int) -> float:
    """Return the learning rate at an iteration, after the schedule and the linear warmup."""
    rate = options.lr
    if options.schedule == "cosine":
        rate = rate * (1 + math.cos(math.pi * iteration / (options.epochs * iterations_per_epoch))) / 2
    return rate * min(1.0, (iteration + 1) / (options.warmup * iterations_per_epoch)) if options.warmup else rate


def _weight_gradient(network: Network, split: Split | SplitView, channels_last: bool) -> torch.Tensor:
    """Return the flattened gradient of the weights on the first few examples, in the given memory format.

    `N_PROBES` is the number of examples on which a network is inspected. The network is in eval mode, because
    dropout masks would differ between memory formats.
    """
    index = torch.arange(min(N_PROBES, len(split))).to(split.labels.device)
    network.channels_last = channels_last
    loss = network.target_type.loss(network(split.inputs(index)), split.targets(index))
    return torch.cat([gradient.flatten() for gradient in network.gradients(loss).values()])
