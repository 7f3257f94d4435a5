"""Models and conditions that name each other: an attack's `source:`, and `train: {under: ...}`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from hypotest.plan.lookup import select_one
from hypotest.spec.conditions import Condition, steps
from hypotest.spec.conditions.kind import Step, sources
from hypotest.spec.errors import InputError
from hypotest.spec.models import Model
from hypotest.spec.wording import family_of


def with_sources(conditions: Mapping[str, Condition], models: Sequence[str]) -> dict[str, Condition]:
    """The conditions, none of them a list, with each source under its model's exact name.

    For conditions that are no lists.
    """
    found = dict(conditions)
    for name, step in conditions.items():
        if isinstance(step, Step) and step.source is not None:
            where = "conditions", family_of(name), "source"
            source = select_one(step.source, "model", models, f'condition "{name}" has the source', where)
            found[name] = step.with_source(source)
    return found


def with_training(models: Mapping[str, Model], conditions: Mapping[str, Condition]) -> dict[str, Model]:
    """The models, with each `under` as its condition's exact name. Refuses what cannot be trained on."""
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
    if reason := next(filter(None, (step.untrainable for step in listed)), None):
        return reason
    if any(step.is_white_box for step in listed[:-1]):
        return "an attack without a source is made anew for each batch.", "Put it last."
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
