"""Models and conditions that name each other: an attack's `source:`, and `train: {under: ...}`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from hypotest.plan.lookup import select_one
from hypotest.plan.names import family_of
from hypotest.spec.attacks import AnyAttack
from hypotest.spec.conditions import Condition, Corruption, OnNetwork, is_white_box, sources, steps
from hypotest.spec.errors import InputError
from hypotest.spec.models import Model


def with_sources(conditions: Mapping[str, Condition], models: Sequence[str]) -> dict[str, Condition]:
    """Each source under its model's exact name. For conditions that are no lists."""
    found = dict(conditions)
    for name, step in conditions.items():
        if isinstance(step, AnyAttack) and step.source is not None:
            where = "conditions", family_of(name), "source"
            source = select_one(step.source, "model", models, f'condition "{name}" has the source', where)
            found[name] = replace(step, source=source)
    return found


def with_training(models: Mapping[str, Model], conditions: Mapping[str, Condition]) -> dict[str, Model]:
    """Each `under` as its condition's exact name. Refuses what cannot be trained on."""
    found = dict(models)
    for name, model in sorted(models.items(), key=lambda item: bool(item[1].from_)):  # a mistake is the base's
        if model.train and model.train.under:
            where = "models", family_of(name), "train", "under"
            under = select_one(
                model.train.under, "condition", list(conditions), f'model "{name}" is trained under', where
            )
            if flaw := _flaw(conditions[under]):
                raise InputError(f'model "{name}" cannot be trained under "{under}": {flaw[0]}', flaw[1]).at(*where)
            found[name] = replace(model, train=replace(model.train, under=under))
    done: set[str] = set()
    for name in found:
        _refuse_circles((name,), found, conditions, done)
    return found


def _flaw(condition: Condition) -> tuple[str, str] | None:
    listed = steps(condition)
    if any(isinstance(step, OnNetwork) for step in listed):
        return "it changes a finished network.", "Train under what changes only the images or their labels."
    if any(map(is_white_box, listed[:-1])):
        return "an attack without a source is made anew for each batch.", "Put it last."
    if any(isinstance(step, Corruption) and step.path for step in listed):
        return "those files hold test images.", 'Remove "path", so that the training images are corrupted here.'
    return None


def _refuse_circles(
    path: tuple[str, ...], models: Mapping[str, Model], conditions: Mapping[str, Condition], done: set[str]
) -> None:
    if (name := path[-1]) in path[:-1]:
        remedy = 'Take another source. For adversarial training, remove "source" from the attack.'
        error = InputError(f'model "{name}" needs its own network to be trained: {" needs ".join(path)}.', remedy)
        raise error.at("models", family_of(name))
    if name not in done and (train := models[name].train) and train.under:
        for source in sources(steps(conditions[train.under])):
            _refuse_circles((*path, source), models, conditions, done)
    done.add(name)
