"""Conditions: each turns one subject into another, so they compose."""

import dataclasses
import functools
from collections.abc import Callable

import torch

from hypotest.lab.calibration import best_temperature
from hypotest.lab.data import Split, Tick, no_tick
from hypotest.lab.functions import Code
from hypotest.lab.inspection.tracing import differ
from hypotest.lab.network import BUFFERS
from hypotest.lab.randomness import global_stream, stream
from hypotest.lab.subjects import Subject
from hypotest.lab.substitutions import Table
from hypotest.lab.swaps import swapped
from hypotest.spec.conditions import Condition, Estimate, Modify, Shuffle, Step, Swap, Temperature, Transform, steps
from hypotest.spec.errors import InputError
from hypotest.spec.functions import function_of
from hypotest.spec.options import arguments

Tables = Callable[[Subject, Estimate, tuple[Step, ...]], Table]
"""Gives a subject's table of statistics, which depends on nothing but the estimate and those earlier steps."""


def under(
    condition: Condition, subject: Subject, tables: Tables, code: Code, tick: Tick = no_tick, done: int = 0
) -> Subject:
    """`subject` has been through the first `done` of the condition's steps."""
    listed = steps(condition)
    for position, step in enumerate(listed[done:], done):
        match step:
            case Swap():
                subject = swapped(subject, step, tables(subject, step.estimate, bearing_on(step, listed[:position])))
            case Shuffle():
                subject = shuffled(subject)
            case Temperature():
                subject = scaled(subject, step.temperature.from_, tick)
            case Transform():
                subject = transformed(subject, step, code, listed[:position])
            case Modify():
                subject = modified(subject, step, code)
    return subject


def bearing_on(swap: Swap, earlier: tuple[Step, ...]) -> tuple[Step, ...]:
    """The earlier steps that change a swap's table. Other swaps do not, as it is estimated with batch statistics."""
    kinds = (Modify, Shuffle, Transform) if swap.estimate.sample and not swap.other_data else Modify
    return tuple(step for step in earlier if isinstance(step, kinds))


def shuffled(subject: Subject) -> Subject:
    """Images are dealt out within the whole training or test split, so named splits that were apart stay apart."""

    @functools.cache
    def dealing(root: Split) -> torch.Tensor:
        return torch.randperm(len(root), generator=stream(subject.seed, f"shuffle/{root.name}")).to(subject.data.device)

    return dataclasses.replace(subject, source=lambda root, ids: subject.source(root, dealing(root)[ids]))


def scaled(subject: Subject, split: str, tick: Tick = no_tick) -> Subject:
    temperature = best_temperature(subject.outputs(split, tick), subject.view(split).labels)
    return dataclasses.replace(subject, temperature=subject.temperature * temperature)


def transformed(subject: Subject, step: Transform, code: Code, earlier: tuple[Step, ...] = ()) -> Subject:
    """The function gets one image at a time, on the CPU, with random numbers that belong to that image.

    So an image comes out the same on every device, in every split, and whatever swap sorts it into batches.
    A function that is also among the `earlier` steps gets other numbers this time.
    """
    function = function_of(step.transform).name
    repeats = sum(isinstance(other, Transform) and function_of(other.transform).name == function for other in earlier)

    def one(image: torch.Tensor, label: int, name: str) -> torch.Tensor:
        given = {"label": label} if step.label else {}
        with global_stream(subject.seed, f"transform {function} {repeats}/{name}"):
            result = code.call(step.transform, image.clone(), **given, **arguments(step.options))
        if not (isinstance(result, torch.Tensor) and result.shape == image.shape and result.is_floating_point()):
            found = f"{result.dtype} {tuple(result.shape)}" if torch.is_tensor(result) else type(result).__name__
            remedy = f"Return a float tensor of the shape that it is given, {tuple(image.shape)}."
            raise InputError(f"{step.transform} returned {found}.", remedy)
        return result.detach().float()

    def source(root: Split, ids: torch.Tensor) -> torch.Tensor:
        given = zip(subject.source(root, ids).cpu(), root.labels[ids].tolist(), ids.tolist(), strict=True)
        return torch.stack([one(image, label, f"{root.name}/{id}") for image, label, id in given]).to(ids.device)

    return dataclasses.replace(subject, source=source)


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
    return dataclasses.replace(subject, network=network, substitutions=tuple(substitutions))
