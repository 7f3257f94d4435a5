"""Swaps: normalise with other statistics than the running statistics that the network has stored.

The statistics can be those of each image's own class, a wrong class, a random class, a named split, or a "sham"
sample that ignores the labels. `statistics` estimates them. A swap never writes to the network. It records which row of
statistics each image gets, so many swaps can share one network and one estimate.
"""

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
def _apply_swap(step: Swap, intervened_model: Subject, earlier_steps: tuple[Step, ...], context: Means) -> Subject:
    assert context.tables
    norm_statistics = context.tables(intervened_model, step.estimate, bearing_on(step.estimate, earlier_steps))
    return swapped(intervened_model, step, norm_statistics)


def swapped(intervened_model: Subject, swap: Swap, norm_statistics: Table) -> Subject:
    """Return the model with a swap applied, given the estimated statistics.

    The options `layers`, `only` and `blend` select from or interpolate these statistics. Nothing is estimated again.
    """
    network = intervened_model.network
    selected = {}
    statistic_names = [swap.only] if swap.only else list(BUFFERS)
    # Iterate over the network's layers, because a user-defined step may have removed some that the swap names.
    for site in network.sites:
        if swap.layers and site not in swap.layers:
            continue
        for statistic in statistic_names:
            name = f"{site}.{BUFFERS[statistic]}"
            selected[name] = norm_statistics[name]
    substitution = Substitution(
        selected, functools.partial(rows, swap, intervened_model.data, intervened_model.seed), swap.swap, swap.blend
    )
    return dataclasses.replace(intervened_model, substitutions=(*intervened_model.substitutions, substitution))


def rows(swap: Swap, data: Dataset, seed: int, split: Split) -> torch.Tensor:
    """Return, for each image of `split`, which row of the estimated statistics normalises it."""
    if not swap.reads_label:
        return torch.zeros_like(split.labels)
    true_rows = data.class_rows(split)
    num_classes = len(data.classes)
    if swap.swap == "same_class":
        return true_rows
    if swap.swap == "wrong_class":
        return (true_rows + num_classes // 2) % num_classes
    offsets = torch.randint(1, num_classes, (len(split),), generator=stream(seed, f"random class/{split.name}"))
    return (true_rows + offsets.to(true_rows.device)) % num_classes


@check.register
def _validate_swap(step: Swap, model_context: Setting, usage: Use) -> Findings:
    """Check that there are enough images to estimate from, and that every scored class has training images."""
    require_images(step.sample.augment if step.sample else "none", model_context.data.shape, "swap")
    if not step.sample:
        model_context.view("train")  # Raises if the split is empty.
    elif not step.sample.data:
        available = len(model_context.view(step.sample.from_))
        needed = step.sample.images or 2
        if available < needed:
            problem = (
                f"this swap needs {needed:,} images, but {model_context.named(step.sample.from_)} has {available:,}."
            )
            raise InputError(problem, "Draw fewer images, or widen the split.")
    if step.reads_label:
        with placing("models", model_context.model, "data"):
            model_context.data.class_rows(model_context.view(usage.splits[0]).root)
    return ()


@digest_other_data.register
def _hash_sample_data(step: Swap, model_context: Setting) -> str:
    """Check that the data set which the swap samples from matches the model's inputs, and return its hash."""
    sample, data = step.sample, model_context.data
    assert sample and sample.data
    other_data = model_context.other_data(sample.data)
    if (other_data.shape, other_data.values) != (data.shape, data.values):
        raise InputError(
            f"{sample.data.title} has {described(other_data)}, "
            f'but model "{model_context.model}" takes {described(data)}.',
            'Give it a "size" and "channels" that match, and values in the same range.',
        )
    available = len(view(other_data, model_context.meaning(sample.from_)))
    if available < (sample.images or 0):
        raise InputError(
            f"this swap needs {sample.images:,} images, but that split has {available:,}.", "Draw fewer images."
        )
    return other_data.digest
