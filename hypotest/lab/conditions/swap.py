"""Swaps: normalise with other statistics than the running statistics that the network has stored.

The statistics can be those of each image's own class, a wrong class, a random class, a named split, or a "sham"
sample that ignores the labels. The `statistics` module estimates them. A swap never writes to the network. The
estimated statistics have one row for each class, or a single row, and the swap only records which row each image gets.
Many swaps can therefore share one network and one estimate.
"""

import dataclasses
import functools

import torch

from hypotest.lab.conditions.base import StepContext, StepUsage, apply_step, hash_extra_data, validate_step
from hypotest.lab.data.dataset import Dataset, Split
from hypotest.lab.data.splits import select_split
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.model_context import CheckFindings, ModelContext, describe_inputs
from hypotest.lab.models.inspection.hooks import STATISTIC_BUFFERS
from hypotest.lab.randomness import make_generator
from hypotest.lab.substitutions import NormStatistics, Substitution
from hypotest.lab.training.augmentation import require_images
from hypotest.spec.conditions.base import Step, steps_affecting_statistics
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.errors import InputError, locate_errors_at


@apply_step.register
def _apply_swap(
    step: Swap, intervened_model: IntervenedModel, earlier_steps: tuple[Step, ...], context: StepContext
) -> IntervenedModel:
    assert context.get_statistics
    # The request says how to estimate the statistics: from which examples, with which estimator, and whether by class.
    request = step.statistics_request
    steps_that_change_estimate = steps_affecting_statistics(request, earlier_steps)
    norm_statistics = context.get_statistics(intervened_model, request, steps_that_change_estimate)
    return with_swapped_statistics(intervened_model, step, norm_statistics)


def with_swapped_statistics(
    intervened_model: IntervenedModel, swap: Swap, norm_statistics: NormStatistics
) -> IntervenedModel:
    """Return the model with a swap applied, given the estimated statistics.

    The swap's `layers` option selects layers, `only` selects the mean or the variance, and `blend` mixes in a share of
    the network's own statistics. None of them requires a new estimate.
    """
    network = intervened_model.network
    selected_statistics = {}
    statistic_names = [swap.only] if swap.only else list(STATISTIC_BUFFERS)
    # Iterate over the network's layers, because a user-defined step may have removed some that the swap names.
    for layer_name in network.norm_layer_names:
        if swap.layers and layer_name not in swap.layers:
            continue
        for statistic in statistic_names:
            name = f"{layer_name}.{STATISTIC_BUFFERS[statistic]}"
            selected_statistics[name] = norm_statistics[name]
    substitution = Substitution(
        statistics=selected_statistics,
        assign_rows=functools.partial(assign_statistics_rows, swap, intervened_model.data, intervened_model.seed),
        # The type of swap, such as "same_class". Swaps of one type assign the same rows, so they get the same key.
        assignment_key=swap.swap,
        blend=swap.blend,
    )
    return dataclasses.replace(intervened_model, substitutions=(*intervened_model.substitutions, substitution))


def assign_statistics_rows(swap: Swap, data: Dataset, seed: int, split: Split) -> torch.Tensor:
    """Return, for each image of `split`, which row of the estimated statistics normalises it."""
    if not swap.reads_label:  # There is one row for all images.
        return torch.zeros_like(split.labels)
    own_class_rows = data.get_class_indices(split)
    num_classes = len(data.classes)
    if swap.swap == "same_class":
        return own_class_rows
    if swap.swap == "wrong_class":
        return (own_class_rows + num_classes // 2) % num_classes
    # For "random_class", a non-zero offset picks one of the other classes.
    offsets = torch.randint(1, num_classes, (len(split),), generator=make_generator(seed, f"random class/{split.name}"))
    return (own_class_rows + offsets.to(own_class_rows.device)) % num_classes


@validate_step.register
def _validate_swap(step: Swap, model_context: ModelContext, usage: StepUsage) -> CheckFindings:
    """Check that there are enough images to estimate from, and that every scored class has training images."""
    # `step.sample` is set if the plan names the examples to estimate from. Only images can be augmented.
    augmentation = step.sample.augment if step.sample else "none"
    error_key = "swap"  # The key of the plan at which an error is reported.
    require_images(augmentation, model_context.data.shape, error_key)
    if not step.sample:  # Class and sham statistics are estimated on the training split.
        model_context.view("train")  # Raises if the split is empty.
    elif not step.sample.data:  # A split of the model's own data.
        available = len(model_context.view(step.sample.from_))
        # A variance needs at least two examples.
        needed = step.sample.requested_size or 2
        if available < needed:
            raise InputError(
                f"this swap needs {needed:,} examples to estimate its statistics, but "
                f"{model_context.describe_split(step.sample.from_)} has only {available:,}.",
                'Give a larger split under "from", or lower "images" if you have set it.',
                code="too_few_swap_images",
            )
    if step.reads_label:
        with locate_errors_at("models", model_context.model, "data"):
            scored_split = usage.splits[0]  # Of the splits that the measure reads, the first is the one that it scores.
            scored_view = model_context.view(scored_split)
            # This raises if a class has no training images. The scored examples may be a subset of a split, such as
            # the test split, and the classes of that whole split are checked.
            model_context.data.get_class_indices(scored_view.whole_split)
    return ()


@hash_extra_data.register
def _hash_sample_data(step: Swap, model_context: ModelContext) -> str:
    """Check that the data set which the swap samples from matches the model's inputs, and return its hash."""
    sample, data = step.sample, model_context.data
    assert sample and sample.data
    other_data = model_context.load_extra_data(sample.data)
    if (other_data.shape, other_data.value_kind) != (data.shape, data.value_kind):
        raise InputError(
            f"{sample.data.title} has {describe_inputs(other_data)}, "
            f'but model "{model_context.model}" takes {describe_inputs(data)}.',
            'Set "size" and "channels" in the swap\'s data to match the model, and make sure that its values are in '
            "the same range.",
            code="swap_input_mismatch",
        )
    available = len(select_split(other_data, model_context.resolve_split(sample.from_)))
    if available < (sample.requested_size or 0):
        raise InputError(
            f"this swap needs {sample.requested_size:,} examples to estimate its statistics, but the split that "
            f"it samples from has only {available:,}.",
            f'Lower "images" to at most {available}.',
            code="too_few_swap_images",
        )
    return other_data.digest
