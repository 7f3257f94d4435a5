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
from hypotest.spec.conditions.base import GradientStep, Step, steps_affecting_inputs
from hypotest.spec.errors import InputError

PART_BYTES = 2**25
"""The most bytes of images that are attacked and stored together. An interruption loses at most one such part."""
MAX_IN_MEMORY_BYTES = 2**28
"""Attacked splits that are larger than this are kept in a temporary file."""
_FLOAT32_BYTES = 4

BatchAttack = Callable[
    [IntervenedModel, SplitView, torch.Tensor, NormStatistics, Sequence[torch.Generator]], AttackResult
]
"""Attacks one batch.

The arguments are the model to attack, a split, the batch's indices in the split, the normalisation statistics to use,
and one generator per example. The result has the attacked images under "images". It may also have boolean flags per
example, under names from `hypotest.spec.trial_diagnostics`, which are counted.
"""


def with_attack(
    intervened: IntervenedModel,
    step: GradientStep,
    attack_batch: BatchAttack,
    earlier_steps: tuple[Step, ...],
    tick: ProgressCallback,
    services: RunnerServices | None,
) -> IntervenedModel:
    """Return `intervened` with its inputs replaced by attacked images, which are computed on first use.

    If the step names a `source` model, the attack is computed on that model's unmodified network. Otherwise it is
    computed on `intervened`, that is, under the earlier steps.

    Args:
        intervened: The model after the earlier steps.
        step: The attack step.
        attack_batch: The function that attacks one batch.
        earlier_steps: The steps that have already been applied.
        tick: Called to report progress.
        services: Provides the source network, and stores images that do not depend on the measured network.
    """
    image_steps = steps_affecting_inputs((*earlier_steps, step))

    @functools.cache
    def model_to_attack() -> IntervenedModel:
        if not step.source:
            return intervened
        assert services
        return IntervenedModel(services.load_network(step.source), intervened.data, intervened.seed)

    @functools.cache
    def attacked_view(split: str) -> SplitView:
        images = intervened.view(split)
        shape = intervened.data.shape
        storage = _allocate_images(len(images), shape, intervened.data.device)
        part_size = max(1, PART_BYTES // (_FLOAT32_BYTES * math.prod(shape)))
        counts = Counter[str]()
        for start in range(0, len(images), part_size):
            part = range(start, min(start + part_size, len(images)))

            def compute(part: range = part) -> AttackResult:
                return _attack_part(model_to_attack(), images, part, attack_batch, step, tick)

            # A white-box attack depends on the measured network, so its images cannot be shared through the store.
            if services and not any(image_step.is_white_box for image_step in image_steps):
                result = services.load_or_compute(image_steps, split, part, compute)
            else:
                result = compute()
            if isinstance(storage, torch.Tensor):
                storage[part.start : part.stop].copy_(result["images"])
            else:
                storage[part.start : part.stop] = result["images"].cpu().numpy()
            counts.update({name: int(count) for name, count in result.items() if name != "images"})
        attacked_split = Split(split, storage, images.labels)
        positions = images.get_positions()  # Maps an example's id to its row in `storage`.
        return dataclasses.replace(
            images, source=lambda _, ids: attacked_split.pixels(positions[ids]), attack_counts=dict(counts)
        )

    return dataclasses.replace(intervened, get_view=attacked_view)


def _attack_part(
    target: IntervenedModel,
    split_view: SplitView,
    part: range,
    attack_batch: BatchAttack,
    step: GradientStep,
    tick: ProgressCallback,
) -> AttackResult:
    """Attack the examples at the indices `part`, and return the images with the count of each flag."""
    images = dataclasses.replace(split_view, ids=split_view.ids[part.start : part.stop])
    result = {"images": torch.empty(len(images), *target.data.shape, device=target.data.device)}

    def run_batch(index: torch.Tensor, buffers: NormStatistics) -> AttackResult:
        generators = images.get_generators(target.seed, "attack", images.ids[index])
        return attack_batch(target, split_view, index + part.start, buffers, generators)

    for index, batch_result in target.map_batches(images, run_batch):
        result["images"][index] = batch_result.pop("images")
        for name, flags in batch_result.items():
            result[name] = result.get(name, 0) + flags.sum()
        tick(len(index) * step.cost_per_image)
    return result


def require_compatible_source(step: GradientStep, context: ModelContext) -> None:
    """Raise an `InputError` if the step's source model has different inputs or, where it matters, different classes."""
    if not step.source:
        return
    name = context.model
    data = context.data
    source_data = context.dataset_of(step.source)
    # `value_kind` tells pixels in [0, 1] from normalised values and other numbers.
    if (source_data.shape, source_data.value_kind) != (data.shape, data.value_kind):
        problem = (
            f'the source "{step.source}" takes {describe_inputs(source_data)}, '
            f'but model "{name}" takes {describe_inputs(data)}.'
        )
        raise InputError(
            problem, 'Give their data the same "size" and "channels".', code="source_inputs_differ", where=("source",)
        )
    class_names_differ = source_data.class_names and data.class_names and source_data.class_names != data.class_names
    if isinstance(step, Attack) and (source_data.num_outputs != data.num_outputs or class_names_differ):
        problem = f'the source "{step.source}" and model "{name}" have data with different classes.'
        raise InputError(
            problem,
            "An attack needs a source that knows the same labels.",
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
