"""Swaps: which statistics each image gets, and in which layers."""

import dataclasses
import functools

import torch

from hypotest.lab.data import Dataset, Split
from hypotest.lab.network import BUFFERS
from hypotest.lab.randomness import stream
from hypotest.lab.subjects import Subject
from hypotest.lab.substitutions import Substitution, Table
from hypotest.spec.conditions import Swap


def swapped(subject: Subject, swap: Swap, table: Table) -> Subject:
    """`subject` under `swap`. `layers`, `only` and `blend` are arithmetic on `table`; nothing is estimated again."""
    network = subject.network
    chosen = {}
    # A user's condition may have cut some of the model's layers out.
    for site in (site for site in network.sites if site in (swap.layers or network.sites)):
        for statistic in [swap.only] if swap.only else BUFFERS:
            name = f"{site}.{BUFFERS[statistic]}"
            chosen[name] = table[name]
    added = Substitution(chosen, functools.partial(rows, swap, subject.data, subject.seed), swap.swap, swap.blend)
    return dataclasses.replace(subject, substitutions=(*subject.substitutions, added))


def rows(swap: Swap, data: Dataset, seed: int, split: Split) -> torch.Tensor:
    """For each image of `split`, its row in the swap's table."""
    if not swap.reads_label:
        return torch.zeros_like(split.labels)
    own, classes = data.class_rows(split), len(data.classes)
    if swap.swap == "same_class":
        return own
    if swap.swap == "wrong_class":
        return (own + classes // 2) % classes
    steps = torch.randint(1, classes, (len(split),), generator=stream(seed, f"random class/{split.name}"))
    return (own + steps.to(own.device)) % classes
