"""The generic functions that each kind of step implements, and the context that they receive.

The functions dispatch on the type of the step's options with `functools.singledispatch`. Every kind must register with
`apply_step`. The other functions have defaults or apply only to some kinds.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from hypotest.lab.data.dataset import ProgressCallback, Split, fits_on_accelerator, ignore_progress
from hypotest.lab.data.splits import SplitView
from hypotest.lab.direction_files import read_direction
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.model_context import CheckFindings, ModelContext
from hypotest.lab.runner_services import RunnerServices
from hypotest.lab.substitutions import NormStatistics
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.statistics import StatisticsRequest

StatisticsProvider = Callable[[IntervenedModel, StatisticsRequest, tuple[Step, ...]], NormStatistics]
"""Returns the normalisation statistics for a swap, given the model, the request and the steps that affect them."""


@dataclass(frozen=True)
class StepContext:
    """The resources that a step may need besides the model that it changes.

    Attributes:
        user_code: Loads and calls user-defined functions.
        get_statistics: Provides the normalisation statistics for swaps.
        on_progress: Called with the amount of work done.
        services: Gives access to other models' networks, stored attack results and files of corrupted images.
        mean_activations: A cache of the mean activations that this network's ablations have needed so far.
        temperatures: A cache of the temperatures that have been fitted for this network, or None to keep none.
        load_direction: Reads a direction from the file that a step names, as a float32 vector of shape (channels,).
        scores_all_tokens: Whether every measure that is taken under this step scores the prediction of each token of a
            text, as perplexity does. It is set only for `dry_run_step`.
    """

    user_code: UserCodeLoader
    get_statistics: StatisticsProvider | None = None
    on_progress: ProgressCallback = ignore_progress
    services: RunnerServices | None = None
    mean_activations: dict[Hashable, Any] = dataclasses.field(default_factory=dict)
    temperatures: dict[Hashable, float] | None = None
    load_direction: Callable[[str], torch.Tensor] = lambda path: read_direction(Path(path))
    scores_all_tokens: bool = False


@dataclass(frozen=True)
class StepUsage:
    """Where a step is used in a plan, which `validate_step` needs to know.

    Attributes:
        condition: The name of the condition that contains the step.
        earlier_steps: The steps before it in that condition.
        later_steps: The steps after it in that condition.
        measure: The name of the measure that is taken under the condition.
        splits: The splits that the measure reads, starting with the one that it scores. This is empty if the step
            changes a model's training data, because no measure is taken then.
    """

    condition: str
    earlier_steps: tuple[Step, ...]
    later_steps: tuple[Step, ...]
    measure: str = ""
    splits: tuple[str, ...] = ()


@functools.singledispatch
def apply_step(
    step: Step, intervened_model: IntervenedModel, earlier_steps: tuple[Step, ...], context: StepContext
) -> IntervenedModel:
    """Return the model with one more step applied. Every kind of step registers an implementation.

    Args:
        step: The step's options.
        intervened_model: The model under the earlier steps. It is not modified.
        earlier_steps: The steps of the condition that have already been applied.
        context: The resources that the step may need.
    """
    raise NotImplementedError(f"{type(step).__name__} has no implementation of apply_step.")


@functools.singledispatch
def validate_step(step: Step, model_context: ModelContext, usage: StepUsage) -> CheckFindings:
    """Validate a step against the model's data, and return notes and flaws.

    A kind registers an implementation if some data is unsuitable for it. That implementation raises `InputError` if the
    step cannot run.
    """
    return ()


@functools.singledispatch
def dry_run_step(step: Step, intervened_model: IntervenedModel, context: StepContext) -> IntervenedModel:
    """Try a step on a few examples before the plan is locked, and return the model to try the next step on."""
    changed_model = apply_step(step, intervened_model, (), context)
    first_two = torch.arange(2, device=intervened_model.data.device)
    changed_model.network(changed_model.view("test").inputs(first_two))
    return changed_model


@functools.singledispatch
def randomness_affects_whole_test_set(step: Step, intervened_model: IntervenedModel, context: StepContext) -> bool:
    """Return whether a user-defined step makes a random draw that affects the whole test set at once.

    Ablating randomly chosen channels is an example. Adding independent noise to each image is not.
    """
    return False


@functools.singledispatch
def hash_extra_data(step: Step, model_context: ModelContext) -> str:
    """Load and validate the data that a step reads besides the model's own, and return its hash.

    The CIFAR-10-C files of a corruption are an example. A kind registers an implementation if it can have such data.
    """
    raise NotImplementedError(f"{type(step).__name__} has extra data, but no implementation that hashes it.")


def with_changed_inputs(
    intervened_model: IntervenedModel, change: Callable[[SplitView, torch.Tensor], torch.Tensor]
) -> IntervenedModel:
    """Return the model with its inputs replaced by `change(view, ids)`.

    `view` gives a split's inputs as the earlier steps have left them, and `ids` says which examples are needed.

    Inputs are normally changed batch by batch. On an accelerator, a split that fits in memory is changed once and kept
    there, because `change` may draw random numbers on the CPU for each image, which would stall every batch of every
    pass.
    """

    @functools.cache
    def get_view(split: str) -> SplitView:
        split_view = intervened_model.view(split)
        data = intervened_model.data
        num_bytes = torch.float32.itemsize * len(split_view) * math.prod(data.shape)
        # Examples that are dicts of tensors (`records`), such as tokenised texts, are always changed batch by batch.
        if data.records or not fits_on_accelerator(data.device, num_bytes):
            return dataclasses.replace(split_view, get_inputs=lambda _whole_split, ids: change(split_view, ids))

        @functools.cache
        def precompute() -> tuple[torch.Tensor, torch.Tensor]:
            batches = [change(split_view, ids) for ids in split_view.ids.split(intervened_model.network.batch_size)]
            row_by_example_id = split_view.get_positions_by_id()
            return torch.cat(batches), row_by_example_id

        def look_up(_: Split, ids: torch.Tensor) -> torch.Tensor:
            inputs, row_by_example_id = precompute()
            return inputs[row_by_example_id[ids]]

        return dataclasses.replace(split_view, get_inputs=look_up)

    return dataclasses.replace(intervened_model, get_view=get_view)
