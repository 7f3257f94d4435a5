"""User-defined measures: a function that returns one number, or one number for each example.

The function asks for its inputs by naming them as parameters (see `AVAILABLE_INPUTS`), so only what it needs is
computed. It receives copies on the CPU, so it cannot affect other measures.
"""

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
def _compute_custom_measure(measure: OwnMeasure, intervened_model: Subject, code: Code, on_progress: Tick) -> Outcome:
    values = own_values(intervened_model, measure, code, on_progress)
    return {"scores" if values.dim() else "value": values}


@outputs_for.register
def _get_custom_output_splits(measure: OwnMeasure, code: Code) -> tuple[str, ...]:
    return measure.splits if "outputs" in wanted_by(measure, code) else ()


def wanted_by(measure: OwnMeasure, code: Code) -> list[str]:
    """Return the names in `AVAILABLE_INPUTS` that the function has as parameters.

    Raises:
        InputError: If the function cannot be called with these inputs and the plan's options.
    """
    signature = inspect.signature(code.function(measure.measure))
    requested = [name for name in OFFERED if name in signature.parameters]
    try:
        signature.bind(**dict.fromkeys(requested), **(measure.options or {}))
    except TypeError as error:
        remedy = f'A measure takes any of {listing(OFFERED)} by name, and what the plan gives under "options:".'
        raise InputError(f"{measure.measure} cannot be called: {error}.", remedy) from None
    return requested


def own_values(intervened_model: Subject, measure: OwnMeasure, code: Code, on_progress: Tick = no_tick) -> torch.Tensor:
    """Call the user's function and return its result, with shape () or (examples,).

    Raises:
        InputError: If the result has another shape, or its mean is outside the measure's declared range.
    """
    split_view = intervened_model.view(measure.split)
    providers: dict[str, Callable[[], torch.Tensor]] = {
        "outputs": lambda: intervened_model.outputs(measure.split, on_progress),
        "labels": lambda: split_view.labels,
        "features": lambda: intervened_model.features(split_view, on_progress),
        "images": lambda: _gather_pixels(intervened_model, split_view),
    }
    inputs = {name: providers[name]().to("cpu", copy=True) for name in wanted_by(measure, code)}
    if not all(tensor.isfinite().all() for tensor in inputs.values()):
        # The function might hide the NaNs, for example in an argmax, and a diverged network would look merely poor.
        return torch.full((len(split_view),), torch.nan)
    with global_stream(intervened_model.seed, "own measure"):
        result = code.call(measure.measure, **inputs, **arguments(measure.options))
    values = _as_tensor(result)
    if values is None or values.shape not in ((), (len(split_view),)):
        description = f"shape {tuple(values.shape)}" if values is not None else type(result).__name__
        raise InputError(
            f"{measure.measure} returned {description}.",
            f"Return one number, or one for each of the {len(split_view):,} images.",
        )
    if measure.span and (values.mean() < measure.span[0] - 1e-6 or values.mean() > measure.span[1] + 1e-6):
        raise InputError(
            f"{measure.measure} gave {values.mean():g}, which is outside its range {list(measure.span)}.",
            'Correct the function or "range".',
        )
    return values


def _gather_pixels(intervened_model: Subject, split_view: View) -> torch.Tensor:
    if intervened_model.data.records:
        raise InputError('the examples are texts or mappings, so there are no "images".', "Take outputs or features.")
    return replace(intervened_model, edits=(), adapted=None).gather(lambda pixels, _: pixels.cpu(), split_view)


def _as_tensor(result: Any) -> torch.Tensor | None:
    """Convert the function's result to a float64 tensor, or return None if it is not numeric."""
    try:
        return torch.as_tensor(result, dtype=torch.float64).detach().cpu().squeeze().clone()
    except (TypeError, ValueError, RuntimeError):
        return None
