"""Training one network."""

import math

import torch
from torch.nn import functional

from hypotest.lab.augmentation import draw_moves, moved
from hypotest.lab.data import Split, Tick, no_tick
from hypotest.lab.network import Network
from hypotest.lab.randomness import global_stream, stream
from hypotest.lab.splits import View
from hypotest.spec.models import Train


def train(network: Network, split: Split | View, options: Train, seed: int, tick: Tick = no_tick) -> None:
    """Train in place. Batches and augmentation depend on the seed alone, so all models of one seed see the same."""
    parameters, device = network.module.parameters(), split.labels.device
    optimizer = torch.optim.SGD(parameters, options.lr, options.momentum, weight_decay=options.weight_decay)
    # A last batch of one image has no variance to normalise by.
    used = len(split) - (len(split) % options.batch == 1)
    steps, step = options.epochs * math.ceil(used / options.batch), 0
    network.module.train()
    for epoch in range(options.epochs):
        order = torch.randperm(len(split), generator=stream(seed, f"batches/{epoch}"))
        moves = draw_moves(len(split), options.augment, stream(seed, f"augmentation/{epoch}")).to(device)
        with global_stream(seed, f"dropout/{epoch}", device):
            for index in order[:used].to(device).split(options.batch):
                if options.schedule == "cosine":
                    optimizer.param_groups[0]["lr"] = options.lr * (1 + math.cos(math.pi * step / steps)) / 2
                images = split.pixels(index)
                optimizer.zero_grad()
                outputs = network(images if options.augment == "none" else moved(images, moves[index]))
                functional.cross_entropy(outputs, split.labels[index]).backward()
                optimizer.step()
                step += 1
                tick(len(index))
    optimizer.zero_grad()
    network.module.eval()
