"""Conditions: each turns one subject into another, so they compose."""

import dataclasses
import functools
from collections.abc import Callable

import torch

from hypotest.lab.attacks.making import attacked
from hypotest.lab.calibration import best_temperature
from hypotest.lab.corruptions import corrupt
from hypotest.lab.data import Tick, no_tick
from hypotest.lab.functions import Code
from hypotest.lab.inspection.tracing import differ
from hypotest.lab.network import BUFFERS
from hypotest.lab.outside import Outside
from hypotest.lab.randomness import global_stream, shuffled_order, stream
from hypotest.lab.splits import Source, View, view
from hypotest.lab.subjects import Effect, Subject
from hypotest.lab.substitutions import Table
from hypotest.lab.swaps import swapped
from hypotest.spec.attacks import Attack, MatchFeatures
from hypotest.spec.conditions import (
    Condition,
    Corruption,
    Estimate,
    Modify,
    Relabel,
    Shuffle,
    Step,
    Swap,
    Temperature,
    Transform,
    behind_images,
    composed,
    is_white_box,
    steps,
)
from hypotest.spec.errors import InputError
from hypotest.spec.functions import function_of
from hypotest.spec.options import arguments

Tables = Callable[[Subject, Estimate, tuple[Step, ...]], Table]
"""Gives a subject's table of statistics, which depends on nothing but the estimate and those earlier steps."""


def under(
    condition: Condition,
    subject: Subject,
    tables: Tables,
    code: Code,
    tick: Tick = no_tick,
    done: int = 0,
    outside: Outside | None = None,
) -> Subject:
    """`subject` has been through the first `done` of the condition's steps."""
    listed = steps(condition)
    for position, step in enumerate(listed[done:], done):
        earlier = listed[:position]
        match step:
            case Swap():
                subject = swapped(subject, step, tables(subject, step.estimate, bearing_on(step, earlier)))
            case Shuffle():
                subject = shuffled(subject)
            case Temperature():
                subject = scaled(subject, step.temperature.from_, tick)
            case Transform():
                subject = transformed(subject, step, code, earlier)
            case Modify():
                subject = modified(subject, step, code)
            case Relabel():
                subject = relabelled(subject, step, earlier)
            case Corruption():
                subject = corrupted(subject, step, earlier, outside)
            case Attack() | MatchFeatures():
                subject = attacked(subject, step, earlier, tick, outside)
    return subject


def training_images(
    listed: tuple[Step, ...], split: str, subject: Subject, code: Code, tick: Tick, outside: Outside
) -> tuple[View, Attack | None]:
    """What these steps make of a split before training, and the attack that is left to be made on each batch."""

    def no_tables(*_: object) -> Table:
        raise AssertionError("no network is trained under a swap")

    attack = listed[-1] if listed and is_white_box(listed[-1]) else None
    once = composed(listed[:-1] if attack else listed)
    return under(once, subject, no_tables, code, tick, outside=outside).view(split), attack


def bearing_on(swap: Swap, earlier: tuple[Step, ...]) -> tuple[Step, ...]:
    """The earlier steps that change a swap's table, which is estimated with batch statistics.

    Other swaps do so only through an attack that saw them.
    """
    images = behind_images(earlier) if swap.estimate.sample and not swap.other_data else ()
    return tuple(step for step in earlier if isinstance(step, Modify) or step in images)


def shuffled(subject: Subject) -> Subject:
    """Images are dealt out within the whole training or test split, so named splits that were apart stay apart."""

    @functools.cache
    def dealt(name: str) -> Source:
        whole = subject.view(name)
        dealing = shuffled_order(len(whole), subject.seed, f"shuffle/{name}", subject.data.device)
        return lambda _, ids: whole.pixels(dealing[ids])

    def viewer(split: str) -> View:
        own = view(subject.data, split)
        return dataclasses.replace(subject.view(own.root.name), ids=own.ids, source=dealt(own.root.name))

    return dataclasses.replace(subject, viewer=viewer)


def relabelled(subject: Subject, step: Relabel, earlier: tuple[Step, ...] = ()) -> Subject:
    """The new label is one of the training split's classes. A random one may be the image's own."""
    classes = subject.data.classes

    def viewer(split: str) -> View:
        images = subject.view(split)
        labels = images.root.labels if images.relabelled is None else images.relabelled
        if step.relabel == "next":
            rows = torch.searchsorted(classes.cpu(), labels.cpu(), right=True) % len(classes)
        else:
            generator = stream(subject.seed, f"relabel {earlier.count(step)}/{images.root.name}")
            rows = torch.randint(len(classes), labels.shape, generator=generator)
        return dataclasses.replace(images, relabelled=classes[rows.to(classes.device)])

    return dataclasses.replace(subject, viewer=viewer)


def corrupted(subject: Subject, step: Corruption, earlier: tuple[Step, ...], outside: Outside | None) -> Subject:
    """An image gets the same random numbers at every severity."""
    repeats = sum(isinstance(other, Corruption) and other.corruption == step.corruption for other in earlier)

    published = outside.corrupted(step, subject.data) if outside and step.path else None

    def change(images: View, ids: torch.Tensor) -> torch.Tensor:
        if step.path:
            assert published is not None and images.root.name == published.name
            return published.pixels(ids)
        streams = images.streams(subject.seed, f"{step.corruption} {repeats}", ids)
        return corrupt(images.source(images.root, ids), step.corruption, step.severity, streams)

    return _with_pixels(subject, change)


def _with_pixels(subject: Subject, change: Callable[[View, torch.Tensor], torch.Tensor]) -> Subject:
    """`change` is called batch by batch, with the images as they were and the ids of those that are wanted."""

    def viewer(split: str) -> View:
        images = subject.view(split)
        return dataclasses.replace(images, source=lambda _, ids: change(images, ids))

    return dataclasses.replace(subject, viewer=viewer)


def scaled(subject: Subject, split: str, tick: Tick = no_tick) -> Subject:
    temperature = best_temperature(subject.outputs(split, tick), subject.view(split).labels)
    return dataclasses.replace(subject, temperature=subject.temperature * temperature)


def transformed(subject: Subject, step: Transform, code: Code, earlier: tuple[Step, ...] = ()) -> Subject:
    """The function gets one image at a time, on the CPU, with random numbers that belong to that image.

    So an image comes out the same on every device, in every split, and whatever swap sorts it into batches.
    A function that is also among the `earlier` steps gets other numbers this time.
    """
    function, effect = function_of(step.transform).name, Effect()
    repeats = sum(isinstance(other, Transform) and function_of(other.transform).name == function for other in earlier)

    def one(image: torch.Tensor, label: int, name: str) -> torch.Tensor:
        if image.isnan().all():  # it was made on a diverged network, which a cast to 8 bits must not hide
            return image
        given = {"label": label} if step.label else {}
        with global_stream(subject.seed, f"transform {function} {repeats}/{name}"):
            result = code.call(step.transform, image.clone(), **given, **arguments(step.options))
        if not (isinstance(result, torch.Tensor) and result.shape == image.shape and result.is_floating_point()):
            found = f"{result.dtype} {tuple(result.shape)}" if torch.is_tensor(result) else type(result).__name__
            remedy = f"Return a float tensor of the shape that it is given, {tuple(image.shape)}."
            raise InputError(f"{step.transform} returned {found}.", remedy)
        effect.has_changed = effect.has_changed or not torch.equal(result.detach().float(), image)
        return result.detach().float()

    def change(images: View, ids: torch.Tensor) -> torch.Tensor:
        root, labels = images.root, dataclasses.replace(images, ids=ids).labels
        given = zip(images.source(root, ids).cpu(), labels.tolist(), ids.tolist(), strict=True)
        return torch.stack([one(image, label, f"{root.name}/{id}") for image, label, id in given]).to(ids.device)

    return dataclasses.replace(_with_pixels(subject, change), effects=(*subject.effects, effect))


def modified(subject: Subject, step: Modify, code: Code) -> Subject:
    with global_stream(subject.seed, "modify", subject.data.device):
        network = subject.network.modified(lambda module: code.call(step.modify, module, **arguments(step.options)))
    kept = {f"{site}.{buffer}": (site, kind) for site in network.sites for kind, buffer in BUFFERS.items()}
    substitutions = []
    for earlier in subject.substitutions:
        table = {name: rows for name, rows in earlier.table.items() if name in kept}
        for name in table:
            if differ(subject.network.stored(*kept[name]), network.stored(*kept[name])):
                problem = f'{step.modify} changes "{name}", which an earlier swap has replaced.'
                raise InputError(problem, "Put this condition before the swap, or keep the two to different layers.")
        substitutions.append(dataclasses.replace(earlier, table=table))
    effects = *subject.effects, Effect(network.differs_from(subject.network), network.idle_hooks)
    return dataclasses.replace(subject, network=network, substitutions=tuple(substitutions), effects=effects)
