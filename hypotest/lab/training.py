"""Training one network."""

import math

import torch
from torch.nn import functional

from hypotest.lab.data import Split, Tick, no_tick
from hypotest.lab.network import Network
from hypotest.lab.randomness import stream
from hypotest.spec.models import Train


def train(network: Network, split: Split, options: Train, seed: int, tick: Tick = no_tick) -> None:
    """Train in place. The batches depend on the seed alone, so all models of one seed see the same ones."""
    parameters = network.module.parameters()
    optimizer = torch.optim.SGD(parameters, options.lr, options.momentum, weight_decay=options.weight_decay)
    # A last batch of one image has no variance to normalise by.
    used = len(split) - (len(split) % options.batch == 1)
    steps, step = options.epochs * math.ceil(used / options.batch), 0
    network.module.train()
    for epoch in range(options.epochs):
        order = torch.randperm(len(split), generator=stream(seed, f"batches/{epoch}"))
        for index in order[:used].to(split.labels.device).split(options.batch):
            if options.schedule == "cosine":
                optimizer.param_groups[0]["lr"] = options.lr * (1 + math.cos(math.pi * step / steps)) / 2
            optimizer.zero_grad()
            functional.cross_entropy(network(split.pixels(index)), split.labels[index]).backward()
            optimizer.step()
            step += 1
            tick(len(index))
    optimizer.zero_grad()
    network.module.eval()
