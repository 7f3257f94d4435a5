"""Training one network."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch.nn import functional

from hypotest.lab.attacks.pgd import pgd
from hypotest.lab.data.dataset import Split, Tick, no_tick
from hypotest.lab.data.splits import View
from hypotest.lab.measures.ligs import instability
from hypotest.lab.memory import is_out_of_memory
from hypotest.lab.models.inspection.vetting import layout_keeps
from hypotest.lab.models.network import PROBES, Network
from hypotest.lab.randomness import global_stream, shuffled_order, stream
from hypotest.lab.training.augmentation import draw_moves, moved
from hypotest.lab.training.divergence import finite_tensors, spoil_if_diverged
from hypotest.lab.training.snapshots import Snapshot, Snapshots
from hypotest.spec.conditions.attack import Attack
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
    attack: Attack | None = None,
    reached: Callable[[int], bool] = lambda _: True,
) -> None:
    """Train in place. Batches and augmentation depend on the seed alone, so all models of one seed see the same.

    `keep` is given a snapshot after each epoch but the last. Going on from one, as `resume`, gives the same weights
    bit for bit. Training that has diverged stops, and leaves every weight NaN. With `attack`, each batch is first
    attacked on the network as it then is. `reached` is told each number of epochs done, and says whether to go on.
    """
    module = network.module
    if network.channels_last and not network.is_trusted:
        with network.exactly():
            network.channels_last = layout_keeps(functools.partial(_gradient, network, split))
    trainer, sound = _Trainer(network, split, options, seed, tick, attack), finite_tensors(module)
    first = trainer.snapshots.restore(resume) if resume else 0
    for epoch in range(first, options.epochs if reached(first) else 0):
        with network.arithmetic(), network.laid_out() if split.labels.is_cuda else nullcontext():
            trainer.epoch(epoch)
            trainer.optimizer.zero_grad()
        module.eval()
        if spoil_if_diverged(module, sound):
            all(map(reached, range(epoch + 1, options.epochs + 1)))
            break
        if not reached(epoch + 1):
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
    def __init__(
        self, network: Network, split: Split | View, options: Train, seed: int, tick: Tick, attack: Attack | None
    ) -> None:
        self._network, self._split, self._options, self._seed, self._tick = network, split, options, seed, tick
        self._attack = attack
        self.optimizer = _optimizer(network.module, options)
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
        order = shuffled_order(len(split), seed, f"batches/{epoch}", device)
        # A last batch of one image has no variance to normalise by.
        batches = order[: len(split) - (len(split) % options.batch == 1)].split(options.batch)
        moves = draw_moves(len(split), options.augment, stream(seed, f"augmentation/{epoch}")).to(device)
        self._network.module.train()
        with global_stream(seed, f"dropout/{epoch}", device):
            for step, index in enumerate(batches, epoch * len(batches)):
                self.optimizer.param_groups[0]["lr"] = _rate(options, step, len(batches))
                images = split.pixels(index)
                images = images if options.augment == "none" else moved(images, moves[index])
                self.optimizer.zero_grad()
                self._loss(images, split.labels[index], step).backward()
                if options.clip:
                    torch.nn.utils.clip_grad_norm_(self._network.module.parameters(), options.clip)
                self.optimizer.step()
                self._tick(len(index))

    def _loss(self, images: torch.Tensor, labels: torch.Tensor, step: int) -> torch.Tensor:
        """Attack and regulariser see the network in eval mode, as measures do, and so leave its statistics alone."""
        if self._attack:
            with self._in_eval_mode():
                streams = [stream(self._seed, f"training attack/{step}")] * len(images)
                images = pgd(self._outputs, images, labels, self._attack, streams, checked=False).images
        loss = functional.cross_entropy(self._outputs(images), labels)
        if regulariser := self._options.ligs:
            noise = torch.randn(images.shape, generator=stream(self._seed, f"regulariser/{step}")).to(images.device)
            with self._in_eval_mode():  # in float32, which alone resolves so small a step
                loss = loss + regulariser.weight * instability(self._network, images, labels, regulariser.noise * noise)
        return loss

    @contextmanager
    def _in_eval_mode(self) -> Iterator[None]:
        self._network.module.eval()
        yield
        self._network.module.train()

    def _outputs(self, images: torch.Tensor) -> torch.Tensor:
        if self._options.precision == "full":
            return self._network(images)
        # bfloat16 has the range of float32, so the loss needs no scaling, and no step is ever skipped.
        with torch.autocast(images.device.type, torch.bfloat16):
            return self._network(images).float()


def _optimizer(module: torch.nn.Module, options: Train) -> torch.optim.Optimizer:
    weights, lr, momentum, decay = module.parameters(), options.lr, options.momentum, options.weight_decay
    if options.optimizer == "sgd":
        return torch.optim.SGD(weights, lr, momentum, weight_decay=decay)
    if options.optimizer == "rmsprop":
        return torch.optim.RMSprop(weights, lr, momentum=momentum, weight_decay=decay)
    kind = torch.optim.AdamW if options.optimizer == "adamw" else torch.optim.Adam
    return kind(weights, lr, (momentum, 0.999), weight_decay=decay)


def _rate(options: Train, step: int, steps_an_epoch: int) -> float:
    rate = options.lr
    if options.schedule == "cosine":
        rate = rate * (1 + math.cos(math.pi * step / (options.epochs * steps_an_epoch))) / 2
    return rate * min(1.0, (step + 1) / (options.warmup * steps_an_epoch)) if options.warmup else rate


def _gradient(network: Network, split: Split | View, channels_last: bool) -> torch.Tensor:
    """The gradient in the weights, on a few images. It is taken in eval mode, as dropout draws in memory's order."""
    index, network.channels_last = torch.arange(min(PROBES, len(split))).to(split.labels.device), channels_last
    loss = functional.cross_entropy(network(split.pixels(index)), split.labels[index])
    return torch.cat([gradient.flatten() for gradient in network.gradients(loss).values()])
