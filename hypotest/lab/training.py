"""Training one network."""

import math
from collections.abc import Callable

import torch
from torch.nn import functional

from hypotest.lab.augmentation import draw_moves, moved
from hypotest.lab.data import Split, Tick, no_tick
from hypotest.lab.divergence import finite_tensors, spoil_if_diverged
from hypotest.lab.inspection.tracing import differ
from hypotest.lab.memory import is_out_of_memory
from hypotest.lab.network import PROBES, Network
from hypotest.lab.randomness import global_stream, stream
from hypotest.lab.snapshots import Snapshot, Snapshots
from hypotest.lab.splits import View
from hypotest.spec.errors import InputError
from hypotest.spec.models import Train


def train(
    network: Network,
    split: Split | View,
    options: Train,
    seed: int,
    tick: Tick = no_tick,
    resume: Snapshot | None = None,
    keep: Callable[[Snapshot], object] | None = None,
    warn: Callable[[str], None] = lambda _: None,
) -> None:
    """Train in place. Batches and augmentation depend on the seed alone, so all models of one seed see the same.

    `keep` is given a snapshot after each epoch but the last. Going on from one, as `resume`, gives the same weights
    bit for bit. Training that has diverged stops, and leaves every weight NaN.
    """
    module = network.module
    if network.channels_last and not network.is_trusted:
        network.channels_last = _gradients_agree(network, split)
    trainer, sound = _Trainer(network, split, options, seed, tick), finite_tensors(module)
    for epoch in range(trainer.snapshots.restore(resume) if resume else 0, options.epochs):
        trainer.epoch(epoch)
        trainer.optimizer.zero_grad()
        module.eval()
        if spoil_if_diverged(module, sound):
            break
        if keep and epoch + 1 < options.epochs:
            if obstacle := trainer.snapshots.obstacle():
                warn(
                    f"If this training is interrupted, it starts again: it changes {obstacle}, which cannot be saved. "
                    "Keep such state in a buffer, or in a number or tensor on the layer."
                )
                keep = None
            else:
                keep(trainer.snapshots.take(epoch + 1))


class _Trainer:
    def __init__(self, network: Network, split: Split | View, options: Train, seed: int, tick: Tick) -> None:
        self._network, self._split, self._options, self._seed, self._tick = network, split, options, seed, tick
        parameters = network.module.parameters()
        self.optimizer = torch.optim.SGD(parameters, options.lr, options.momentum, weight_decay=options.weight_decay)
        self.snapshots = Snapshots(network.module, self.optimizer)

    def epoch(self, epoch: int) -> None:
        """An epoch that fails with the channels last is taken again without."""
        network = self._network
        if network.is_trusted or not network.channels_last:
            return self._steps(epoch)
        before = self.snapshots.take(epoch)
        try:
            return self._steps(epoch)
        except (InputError, RuntimeError) as error:  # code that runs only in training may need the usual layout
            if is_out_of_memory(error):
                raise
        self.snapshots.restore(before)
        network.channels_last = False
        try:
            return self._steps(epoch)
        finally:
            network.channels_last = True  # as it would be after resuming

    def _steps(self, epoch: int) -> None:
        split, options, seed, device = self._split, self._options, self._seed, self._split.labels.device
        order = torch.randperm(len(split), generator=stream(seed, f"batches/{epoch}"))
        # A last batch of one image has no variance to normalise by.
        batches = order[: len(split) - (len(split) % options.batch == 1)].to(device).split(options.batch)
        moves = draw_moves(len(split), options.augment, stream(seed, f"augmentation/{epoch}")).to(device)
        self._network.module.train()
        with global_stream(seed, f"dropout/{epoch}", device):
            for step, index in enumerate(batches, epoch * len(batches)):
                if options.schedule == "cosine":
                    angle = math.pi * step / (options.epochs * len(batches))
                    self.optimizer.param_groups[0]["lr"] = options.lr * (1 + math.cos(angle)) / 2
                images = split.pixels(index)
                self.optimizer.zero_grad()
                outputs = self._outputs(images if options.augment == "none" else moved(images, moves[index]))
                functional.cross_entropy(outputs, split.labels[index]).backward()
                self.optimizer.step()
                self._tick(len(index))

    def _outputs(self, images: torch.Tensor) -> torch.Tensor:
        if self._options.precision == "full":
            return self._network(images)
        # bfloat16 has the range of float32, so the loss needs no scaling, and no step is ever skipped.
        with torch.autocast(images.device.type, torch.bfloat16):
            return self._network(images).float()


def _gradients_agree(network: Network, split: Split | View) -> bool:
    """Whether the layout leaves the gradients as they are. In eval mode, since dropout draws in the order of memory."""
    index = torch.arange(min(PROBES, len(split))).to(split.labels.device)
    weights = [weight for weight in network.module.parameters() if weight.requires_grad]
    found = []
    try:
        for network.channels_last in (False, True):
            network.module.zero_grad()
            functional.cross_entropy(network(split.pixels(index)), split.labels[index]).backward()
            found.append(torch.cat([weight.grad.flatten() for weight in weights if weight.grad is not None]))
    except (InputError, RuntimeError, ValueError):
        return False
    finally:
        network.module.zero_grad()
    return not differ(found[0], found[1], 1e-2)
