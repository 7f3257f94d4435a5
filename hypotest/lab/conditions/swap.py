"""Swaps: which statistics each image gets, and in which layers."""

import dataclasses
import functools

import torch

from hypotest.lab.conditions.kind import Means, Use, apply, check, digest_other_data
from hypotest.lab.data.dataset import Dataset, Split
from hypotest.lab.data.splits import view
from hypotest.lab.models.inspection.tapping import BUFFERS
from hypotest.lab.randomness import stream
from hypotest.lab.setting import Findings, Setting, described
from hypotest.lab.subjects import Subject
from hypotest.lab.substitutions import Substitution, Table
from hypotest.lab.training.augmentation import require_images
from hypotest.spec.conditions.kind import Step, bearing_on
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.errors import InputError, placing


@apply.register
def _apply(step: Swap, subject: Subject, earlier: tuple[Step, ...], means: Means) -> Subject:
    assert means.tables
    return swapped(subject, step, means.tables(subject, step.estimate, bearing_on(step.estimate, earlier)))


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


@check.register
def _check(step: Swap, setting: Setting, use: Use) -> Findings:
    require_images(step.sample.augment if step.sample else "none", setting.data.shape, "swap")
    if not step.sample:
        setting.view("train")
    elif not step.sample.data and (held := len(setting.view(step.sample.from_))) < (needed := step.sample.images or 2):
        problem = f"this swap needs {needed:,} images, but {setting.named(step.sample.from_)} has {held:,}."
        raise InputError(problem, "Draw fewer images, or widen the split.")
    if step.reads_label:
        with placing("models", setting.model, "data"):
            setting.data.class_rows(setting.view(use.splits[0]).root)
    return ()


@digest_other_data.register
def _digest(step: Swap, setting: Setting) -> str:
    sample, own = step.sample, setting.data
    assert sample and sample.data
    other = setting.other_data(sample.data)
    if (other.shape, other.values) != (own.shape, own.values):
        raise InputError(
            f'{sample.data.title} has {described(other)}, but model "{setting.model}" takes {described(own)}.',
            'Give it a "size" and "channels" that match, and values in the same range.',
        )
    if (held := len(view(other, setting.meaning(sample.from_)))) < (sample.images or 0):
        raise InputError(
            f"this swap needs {sample.images:,} images, but that split has {held:,}.", "Draw fewer images."
        )
    return other.digest
