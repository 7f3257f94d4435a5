"""Measures that users write: a function that names what it needs, and returns a number or one for each image."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from hypotest.lab.data.dataset import Tick, no_tick
from hypotest.lab.data.splits import View
from hypotest.lab.functions import Code
from hypotest.lab.measures.kind import Outcome, measured, outputs_for
from hypotest.lab.randomness import global_stream
from hypotest.lab.subjects import Subject
from hypotest.spec.errors import InputError
from hypotest.spec.measures.own import OwnMeasure
from hypotest.spec.options import arguments
from hypotest.spec.wording import listing

OFFERED = ("outputs", "labels", "features", "images")


@measured.register
def _measured(measure: OwnMeasure, subject: Subject, code: Code, tick: Tick) -> Outcome:
    values = own_values(subject, measure, code, tick)
    return {"scores" if values.dim() else "value": values}


@outputs_for.register
def _outputs_for(measure: OwnMeasure, code: Code) -> tuple[str, ...]:
    return measure.splits if "outputs" in wanted_by(measure, code) else ()


def wanted_by(measure: OwnMeasure, code: Code) -> list[str]:
    """The names in `OFFERED` that the function takes. Raises if it cannot be called with them and its options."""
    signature = inspect.signature(code.function(measure.measure))
    wanted = [name for name in OFFERED if name in signature.parameters]
    try:
        signature.bind(**dict.fromkeys(wanted), **(measure.options or {}))
    except TypeError as error:
        remedy = f'A measure takes any of {listing(OFFERED)} by name, and what the plan gives under "options:".'
        raise InputError(f"{measure.measure} cannot be called: {error}.", remedy) from None
    return wanted


def own_values(subject: Subject, measure: OwnMeasure, code: Code, tick: Tick = no_tick) -> torch.Tensor:
    """The function's result, of the shape () or (images,).

    The function gets copies on the CPU, so it can do no harm to another measure.
    """
    images = subject.view(measure.split)
    offered: dict[str, Callable[[], torch.Tensor]] = {
        "outputs": lambda: subject.outputs(measure.split, tick),
        "labels": lambda: images.labels,
        "features": lambda: subject.features(images, tick),
        "images": lambda: _pixels(subject, images),
    }
    given = {name: offered[name]().to("cpu", copy=True) for name in wanted_by(measure, code)}
    if not all(tensor.isfinite().all() for tensor in given.values()):
        return torch.full((len(images),), torch.nan)  # an argmax would make a diverged network look like a poor one
    with global_stream(subject.seed, "own measure"):
        result = code.call(measure.measure, **given, **arguments(measure.options))
    values = _as_tensor(result)
    if values is None or values.shape not in ((), (len(images),)):
        found = f"shape {tuple(values.shape)}" if values is not None else type(result).__name__
        raise InputError(
            f"{measure.measure} returned {found}.", f"Return one number, or one for each of the {len(images):,} images."
        )
    if measure.span and (values.mean() < measure.span[0] - 1e-6 or values.mean() > measure.span[1] + 1e-6):
        raise InputError(
            f"{measure.measure} gave {values.mean():g}, which is outside its range {list(measure.span)}.",
            'Correct the function or "range".',
        )
    return values


def _pixels(subject: Subject, images: View) -> torch.Tensor:
    if subject.data.records:
        raise InputError('the examples are texts or mappings, so there are no "images".', "Take outputs or features.")
    return replace(subject, edits=(), adapted=None).gather(lambda pixels, _: pixels.cpu(), images)


def _as_tensor(result: Any) -> torch.Tensor | None:
    try:
        return torch.as_tensor(result, dtype=torch.float64).detach().cpu().squeeze().clone()
    except (TypeError, ValueError, RuntimeError):
        return None
