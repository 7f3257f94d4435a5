"""Resolve the references between models and conditions.

A step such as a transfer attack names the model on which it is computed as its `source`. A model names the condition
under which it is trained in `train: {under: ...}`. Together these references could form a cycle, which is rejected.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from hypotest.plan.names import lookup_single_name
from hypotest.spec.conditions import Condition, steps
from hypotest.spec.conditions.base import InputOptimizationStep, source_models
from hypotest.spec.conditions.corruption import Corruption
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import strip_sweep_label
from hypotest.spec.models import ModelOptions


def resolve_source_models(conditions: Mapping[str, Condition], models: Sequence[str]) -> dict[str, Condition]:
    """Return the conditions with each `source` replaced by the exact name of its model.

    A condition may also be a list of other conditions. This function does not look inside such a list, so it must be
    called while the list still holds their names, before each name is replaced by that condition's steps.
    """
    resolved = dict(conditions)
    for name, step in conditions.items():
        if isinstance(step, InputOptimizationStep) and step.source is not None:
            where = "conditions", strip_sweep_label(name), "source"
            source = lookup_single_name(step.source, "model", models, f'condition "{name}" has the source', where)
            resolved[name] = step.with_source(source)
    return resolved


def resolve_training_conditions(
    models: Mapping[str, ModelOptions], conditions: Mapping[str, Condition]
) -> dict[str, ModelOptions]:
    """Return the models with each `train.under` replaced by the exact name of its condition.

    An `InputError` is raised if a condition cannot be used for training, or if training a model needs that model.
    """
    resolved = dict(models)
    # Derived models, which have `from_`, inherit `train` from their base. They are sorted last, so that a mistake is
    # reported at the base, where the plan has it.
    for name, model in sorted(models.items(), key=lambda item: bool(item[1].from_)):
        if model.train and model.train.condition_name:
            where = "models", strip_sweep_label(name), "train", "under"
            condition_name = lookup_single_name(
                model.train.condition_name, "condition", list(conditions), f'model "{name}" is trained under', where
            )
            obstacle = _find_obstacle_to_training(conditions[condition_name])
            if obstacle:
                reason, remedy = obstacle
                raise InputError(
                    f'model "{name}" cannot be trained under "{condition_name}": {reason}',
                    remedy,
                    code="invalid_training_condition",
                ).at(*where)
            resolved[name] = replace(model, train=replace(model.train, under=condition_name))
    checked: set[str] = set()
    for name in resolved:
        _reject_cycles((name,), resolved, conditions, checked)
    return resolved


def _find_obstacle_to_training(condition: Condition) -> tuple[str, str] | None:
    """Return the reason and the remedy if no network can be trained under the condition, and otherwise None."""
    step_list = steps(condition)  # This is a tuple, whether the condition has no step, one or several.
    for step in step_list:
        if step.acts_on_network:
            return (
                "that condition changes a network that is already trained.",
                "Use a condition that changes only the examples or their labels.",
            )
        if isinstance(step, Corruption) and step.path:
            return (
                'the files under its "path" contain test images.',
                'Remove "path", so that hypotest corrupts the training images itself.',
            )
    # A white-box step is an attack on the very network that is being trained.
    if any(step.is_white_box for step in step_list[:-1]):
        return (
            'an attack without a "source" is computed for each training batch, so no other step can follow it.',
            "Make the attack the last step of the condition.",
        )
    return None


def _reject_cycles(
    model_chain: tuple[str, ...],
    models: Mapping[str, ModelOptions],
    conditions: Mapping[str, Condition],
    checked: set[str],
) -> None:
    """Raise `InputError` if training the last model in `model_chain` needs that model itself.

    The search is depth first, and each model in `model_chain` is needed to train the one before it. A model that is
    found to be free of cycles is added to `checked`, and is not searched again.
    """
    name = model_chain[-1]
    if name in model_chain[:-1]:
        remedy = 'Choose another "source". For adversarial training, remove "source" from the attack.'
        chain = " needs ".join(model_chain)
        error = InputError(
            f'training model "{name}" would need the trained model itself: {chain}.',
            remedy,
            code="circular_training",
        )
        raise error.at("models", strip_sweep_label(name))
    train = models[name].train
    if name not in checked and train and train.condition_name:
        for source in source_models(steps(conditions[train.condition_name])):
            _reject_cycles((*model_chain, source), models, conditions, checked)
    checked.add(name)
