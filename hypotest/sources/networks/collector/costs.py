"""Estimate the cost of training, conditions and measures, in forward passes of one image.

Costs are returned as dicts with a key for each piece of work. Work that several conditions or models share has the same
key, so merging the dicts counts it once.
"""

from collections.abc import Hashable, Iterable, Mapping

from hypotest.spec.conditions.base import InputOptimizationStep, Step, steps_affecting_inputs
from hypotest.spec.measures.base import TRAINING_STEP_COST, CostsByKey, Measure
from hypotest.spec.models import TrainOptions

REGULARISER_COST = 14
"""The extra cost per image of training with the regulariser for local input gradient similarity (`train.ligs`)."""


def training_cost_per_example(train: TrainOptions, training_interventions: tuple[Step, ...]) -> int:
    """Return the cost of training on one example for one epoch.

    `training_interventions` are the steps of the condition under which the model is trained, such as the attack of
    adversarial training. `TRAINING_STEP_COST` covers the ordinary forward and backward pass.
    """
    # A white-box attack is computed anew on each batch, so its cost arises again in every epoch.
    attack_cost = sum(
        step.cost_per_example
        for step in training_interventions
        if isinstance(step, InputOptimizationStep) and step.is_white_box
    )
    return TRAINING_STEP_COST + attack_cost + (REGULARISER_COST if train.ligs else 0)


def attack_costs(
    steps: tuple[Step, ...], splits: Iterable[str], split_sizes: Mapping[str, int], seed: int, network_key: Hashable
) -> CostsByKey:
    """Return the costs of the attacks among these steps.

    An `InputOptimizationStep` is an attack, or another step that optimises images by their gradients. A white-box
    attack has to be made for each network, so its key includes `network_key`. Images that are made on a source model
    are shared by all networks, so their key does not.
    """
    costs: CostsByKey = {}
    for step_count, step in enumerate(steps, 1):
        if isinstance(step, InputOptimizationStep):
            input_steps_so_far = steps_affecting_inputs(steps[:step_count])
            network_if_not_shared = network_key if any(earlier.is_white_box for earlier in input_steps_so_far) else None
            costs |= {
                (input_steps_so_far, split, seed, network_if_not_shared): step.cost_per_example * split_sizes[split]
                for split in splits
            }
    return costs


def measurement_costs(
    steps: tuple[Step, ...], measure: Measure, split_sizes: Mapping[str, int], n_classes: int
) -> CostsByKey:
    """Return the costs of a measure under a condition, without attacks and the estimation of BatchNorm statistics."""
    costs: CostsByKey = {}
    for step_index, step in enumerate(steps):
        # A step that modifies the outputs, like temperature scaling, is fitted in one pass over its splits.
        if step.modified_part == "outputs":
            costs[step_index] = sum(split_sizes[split] for split in step.splits)
    return costs | measure.estimate_costs(split_sizes, n_classes)
