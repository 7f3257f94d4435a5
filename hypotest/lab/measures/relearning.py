"""Relearning speed: how quickly a little fine-tuning restores the accuracy on a split.

Fast relearning suggests that unlearning hid the knowledge instead of removing it. A copy of the network is fine-tuned
on one fixed batch by SGD with momentum, with dropout off. The value is the normalised area under the accuracy curve,
which, unlike the time to reach a threshold, is defined even if the accuracy never recovers.
"""

import itertools

import torch
from torch.nn import functional

from hypotest.lab.data.dataset import ProgressCallback
from hypotest.lab.data.splits import SplitView
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.base import MeasureResult, compute_measure, mask_non_finite, validate_measure
from hypotest.lab.model_context import CheckFindings, ModelContext
from hypotest.lab.models.network import Network
from hypotest.lab.passes.grouped import group_by_statistics, run_grouped, statistics_row_per_example
from hypotest.lab.randomness import make_generator, shuffled_order
from hypotest.lab.training.augmentation import augment_view, require_images
from hypotest.spec.measures.base import TRAINING_STEP_COST
from hypotest.spec.measures.relearning import MOMENTUM, Relearning


@compute_measure.register
def compute_relearning(
    measure: Relearning, intervened_model: IntervenedModel, user_code: UserCodeLoader, on_progress: ProgressCallback
) -> MeasureResult:
    """Score each image by the fraction of the fine-tuning during which it is classified correctly."""
    scored_view = intervened_model.view(measure.split)
    tuning_view = intervened_model.view(measure.fit)  # The split from which the batch for fine-tuning is drawn.
    batch_size = measure.images
    network = _copy_with_swapped_statistics(intervened_model, scored_view)
    velocities: dict[torch.Tensor, torch.Tensor] = {}
    order = shuffled_order(len(tuning_view), intervened_model.seed, "relearning", intervened_model.data.device)
    batch_index = order[:batch_size]
    correctness_curve = [_score_correctness(network, scored_view, on_progress)]
    for start, end in itertools.pairwise(measure.evaluation_steps):
        network.use_batch_statistics(measure.norm_mode == "train")
        for iteration in range(start, end):
            generator = make_generator(intervened_model.seed, f"relearning/{iteration}")
            inputs = augment_view(tuning_view, measure.augment, generator, network.target_type).inputs(batch_index)
            with torch.enable_grad():
                loss = functional.cross_entropy(network(inputs), tuning_view.labels[batch_index])
                gradient_by_weight = network.gradients(loss)
            for weight, gradient in gradient_by_weight.items():
                velocities[weight] = MOMENTUM * velocities.get(weight, 0) + gradient
                weight.detach().sub_(velocities[weight], alpha=measure.lr)
            on_progress(TRAINING_STEP_COST * len(batch_index))  # Progress is counted in forward passes of one image.
        correctness_curve.append(_score_correctness(network, scored_view, on_progress))
    fractions_done = torch.tensor(measure.evaluation_steps) / measure.steps
    return {"scores": torch.trapezoid(torch.stack(correctness_curve), fractions_done, dim=0)}


def _copy_with_swapped_statistics(intervened_model: IntervenedModel, split_view: SplitView) -> Network:
    """Return a copy of the network whose running statistics are those that the condition swaps in."""
    network, substitutions = intervened_model.network.copy(), intervened_model.substitutions
    # In general, examples are grouped by the statistics that they get. This measure is allowed only if all get the
    # same ones, so the first group is the only one.
    statistics_indices = statistics_row_per_example(split_view, substitutions)
    _, statistics = next(group_by_statistics(intervened_model.network, split_view, substitutions, statistics_indices))
    for state_dict_key, values in statistics.items():  # A key is, for example, "bn1.running_mean".
        network.norm_layers.get_statistic_by_key(state_dict_key).copy_(values)
    return network


def _score_correctness(network: Network, split_view: SplitView, on_progress: ProgressCallback) -> torch.Tensor:
    network.use_batch_statistics(False)
    # `run_grouped` applies `function` to each batch. Here that is the network's own forward pass. The copy already
    # holds the swapped statistics, so it needs no substitutions.
    outputs = run_grouped(network, function=network, split_view=split_view, substitutions=(), on_progress=on_progress)
    # An example whose outputs are not finite gets the score NaN.
    return mask_non_finite((outputs.argmax(1) == split_view.labels).float(), outputs).cpu()


@validate_measure.register
def _validate_relearning(measure: Relearning, model_context: ModelContext, name: str) -> CheckFindings:
    require_images(measure.augment, model_context.data.shape)
    model_context.view(measure.fit)  # Raises if the split is empty.
    return ()
