"""Apply an attack to whole splits, as a step of a condition.

A split is attacked once, in parts of a fixed size, and the resulting images are cached for all measures.
"""

import dataclasses
import functools
import math
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hypotest.lab.data.dataset import ProgressCallback, Split, fits_on_accelerator
from hypotest.lab.data.splits import SplitView
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.model_context import ModelContext, describe_inputs
from hypotest.lab.runner_services import AttackResult, RunnerServices
from hypotest.lab.substitutions import NormStatistics
from hypotest.spec.conditions.attack import Attack
from hypotest.spec.conditions.base import InputOptimizationStep, Step, steps_affecting_inputs
from hypotest.spec.errors import InputError

MAX_PART_BYTES = 2**25
"""The most bytes of images that are attacked and stored together. An interruption loses at most one such part."""
MAX_IN_MEMORY_BYTES = 2**28
"""Attacked splits that are larger than this are kept in a temporary file."""
_FLOAT32_BYTES = 4

BatchAttack = Callable[
    [IntervenedModel, SplitView, torch.Tensor, NormStatistics, Sequence[torch.Generator]], AttackResult
]
"""Attacks one batch.

The arguments are the model to attack, a split, the batch's indices in the split, the normalisation statistics to use,
and one generator per example. The result has the attacked images under "images". It may also have diagnostics, such
as whether the attack succeeded on each example, under names from `hypotest.spec.trial_diagnostics`. Each diagnostic is
summed over the split.
"""


def with_attack(
    intervened_model: IntervenedModel,
    step: InputOptimizationStep,
    attack_batch: BatchAttack,
    earlier_steps: tuple[Step, ...],
    on_progress: ProgressCallback,
    services: RunnerServices | None,
) -> IntervenedModel:
    """Return `intervened_model` with its inputs replaced by attacked images, which are computed on first use.

    If the step names a `source` model, the attack is computed on that model's unmodified network. Otherwise it is
    computed on `intervened_model`, that is, under the earlier steps.

    Args:
        intervened_model: The model after the earlier steps.
        step: The attack step.
        attack_batch: The function that attacks one batch.
        earlier_steps: The steps that have already been applied.
        on_progress: Called to report progress.
        services: Loads the source model's network, and caches attacked images that several networks can share.
    """
    input_steps = steps_affecting_inputs((*earlier_steps, step))

    @functools.cache
    def model_to_attack() -> IntervenedModel:
        if not step.source:
            return intervened_model
        assert services
        return IntervenedModel(services.load_network(step.source), intervened_model.data, intervened_model.seed)

    @functools.cache
    def attacked_view(split: str) -> SplitView:
        split_view = intervened_model.view(split)
        shape = intervened_model.data.shape
        attacked_images = _allocate_images(len(split_view), shape, intervened_model.data.device)
        part_size = max(1, MAX_PART_BYTES // (_FLOAT32_BYTES * math.prod(shape)))
        diagnostic_counts = Counter[str]()
        for start in range(0, len(split_view), part_size):
            part = range(start, min(start + part_size, len(split_view)))

            def compute(part: range = part) -> AttackResult:
                return _attack_part(model_to_attack(), split_view, part, attack_batch, step, on_progress)

            # A white-box attack uses the gradients of the network that is measured, so no other network can reuse its
            # images. The images of other attacks are cached in the store.
            if services and not any(input_step.is_white_box for input_step in input_steps):
                result = services.load_or_compute(input_steps, split, part, compute)
            else:
                result = compute()
            if isinstance(attacked_images, torch.Tensor):
                attacked_images[part.start : part.stop].copy_(result["images"])
            else:
                attacked_images[part.start : part.stop] = result["images"].cpu().numpy()
            diagnostic_counts.update({name: int(count) for name, count in result.items() if name != "images"})
        # The images are wrapped in a `Split`, which reads a batch from them wherever they are stored.
        attacked_split = Split(split, attacked_images, split_view.labels)
        # An example's id is its index in the whole training or test set. This maps it to its row in `attacked_images`.
        rows_by_id = split_view.get_positions_by_id()
        return dataclasses.replace(
            split_view,
            get_inputs=lambda _whole_split, ids: attacked_split.inputs(rows_by_id[ids]),
            attack_counts=dict(diagnostic_counts),
        )

    return dataclasses.replace(intervened_model, get_view=attacked_view)


def _attack_part(
    attacked_model: IntervenedModel,
    split_view: SplitView,
    part: range,
    attack_batch: BatchAttack,
    step: InputOptimizationStep,
    on_progress: ProgressCallback,
) -> AttackResult:
    """Attack the examples at the indices `part`, and return the attacked images with the diagnostic counts."""
    part_view = dataclasses.replace(split_view, ids=split_view.ids[part.start : part.stop])
    result = {"images": torch.empty(len(part_view), *attacked_model.data.shape, device=attacked_model.data.device)}

    def run_batch(index: torch.Tensor, norm_statistics: NormStatistics) -> AttackResult:
        generators = part_view.get_generators(attacked_model.seed, "attack", part_view.ids[index])
        return attack_batch(attacked_model, split_view, index + part.start, norm_statistics, generators)

    for index, batch_result in attacked_model.map_batches(part_view, run_batch):
        result["images"][index] = batch_result.pop("images")
        for name, example_flags in batch_result.items():  # A diagnostic, such as whether the attack succeeded.
            result[name] = result.get(name, 0) + example_flags.sum()
        on_progress(len(index) * step.cost_per_example)
    return result


def require_compatible_source(step: InputOptimizationStep, context: ModelContext) -> None:
    """Raise an `InputError` if images that are attacked on the step's source model cannot be given to this model.

    Both models must take inputs of the same shape and scale. A `MatchFeatures` step optimises images to reproduce a
    network's features, and needs no labels. An adversarial `Attack` does need them, so for it both models must also
    have the same classes.
    """
    if not step.source:
        return
    name = context.model
    data = context.data
    source_data = context.dataset_of(step.source)
    # `value_kind` is the scale of the inputs, such as "zero_to_one" or "normalized".
    if (source_data.shape, source_data.value_kind) != (data.shape, data.value_kind):
        raise InputError(
            f'the source model "{step.source}" takes {describe_inputs(source_data)}, but model "{name}" takes '
            f"{describe_inputs(data)}.",
            'Give the data of both models the same "size" and "channels".',
            code="source_inputs_differ",
            where=("source",),
        )
    class_names_differ = source_data.class_names and data.class_names and source_data.class_names != data.class_names
    if isinstance(step, Attack) and (source_data.num_outputs != data.num_outputs or class_names_differ):
        raise InputError(
            f'the data of the source model "{step.source}" and the data of model "{name}" have different classes.',
            "Choose a source model whose data has the same classes, because the attack uses the labels.",
            code="source_classes_differ",
            where=("source",),
        )


def _allocate_images(n_images: int, shape: tuple[int, ...], device: torch.device) -> torch.Tensor | NDArray[Any]:
    """Allocate float32 storage on the device if it fits there, else in host memory, else in a temporary file."""
    if fits_on_accelerator(device, _FLOAT32_BYTES * n_images * math.prod(shape)):
        return torch.empty(n_images, *shape, device=device)
    if _FLOAT32_BYTES * n_images * math.prod(shape) <= MAX_IN_MEMORY_BYTES:
        return np.empty((n_images, *shape), np.float32)
    # The memory map stays valid after the file is closed.
    with tempfile.TemporaryFile() as file:
        # Writing the bytes now makes a full disk raise an error here, and not during the attack.
        file.writelines(bytes(_FLOAT32_BYTES * math.prod(shape)) for _ in range(n_images))
        file.flush()
        return np.memmap(file, np.float32, "r+", shape=(n_images, *shape))
