"""User-defined measures: a function that returns one number, or one number for each example.

The function asks for its inputs by naming them as parameters (see `AVAILABLE_INPUTS`), so only what it needs is
computed. It receives copies on the CPU, so it cannot affect other measures.
"""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from hypotest.lab.data.dataset import ProgressCallback, ignore_progress
from hypotest.lab.data.splits import SplitView
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.base import MeasureResult, compute_measure, get_output_splits
from hypotest.lab.randomness import seed_global_generators
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list
from hypotest.spec.measures.custom import CustomMeasure
from hypotest.spec.options import copy_arguments

AVAILABLE_INPUTS = ("outputs", "labels", "features", "images")


@compute_measure.register
def _compute_custom_measure(
    measure: CustomMeasure, intervened_model: IntervenedModel, user_code: UserCodeLoader, on_progress: ProgressCallback
) -> MeasureResult:
    values = call_custom_measure(intervened_model, measure, user_code, on_progress)
    # The result's key says whether the function returned one number per example or one for the whole split.
    return {"scores" if values.dim() else "value": values}


@get_output_splits.register
def _get_custom_output_splits(measure: CustomMeasure, user_code: UserCodeLoader) -> tuple[str, ...]:
    """Return the splits on which the measure needs the network's outputs."""
    return measure.splits if "outputs" in get_requested_inputs(measure, user_code) else ()


def get_requested_inputs(measure: CustomMeasure, user_code: UserCodeLoader) -> list[str]:
    """Return the names in `AVAILABLE_INPUTS` that the function has as parameters.

    Raises:
        InputError: If the function cannot be called with these inputs and the plan's options.
    """
    function_reference = measure.measure  # For a custom measure, this has the form file.py:function.
    signature = inspect.signature(user_code.load_function(function_reference))
    requested = [name for name in AVAILABLE_INPUTS if name in signature.parameters]
    try:
        signature.bind(**dict.fromkeys(requested), **(measure.options or {}))
    except TypeError as error:
        raise InputError(
            f"{function_reference} cannot be called: {error}.",
            f"The function may have any of the parameters {format_list(AVAILABLE_INPUTS)}, which hypotest fills in "
            'by name. Its other parameters must match the keys under "options:".',
            code="function_signature_mismatch",
        ) from None
    return requested


def call_custom_measure(
    intervened_model: IntervenedModel,
    measure: CustomMeasure,
    user_code: UserCodeLoader,
    on_progress: ProgressCallback = ignore_progress,
) -> torch.Tensor:
    """Call the user's function and return its result, with shape () or (examples,).

    Raises:
        InputError: If the result has another shape, or its mean is outside the measure's declared range.
    """
    split_view = intervened_model.view(measure.split)
    compute_by_input_name: dict[str, Callable[[], torch.Tensor]] = {
        "outputs": lambda: intervened_model.outputs(measure.split, on_progress),
        "labels": lambda: split_view.targets(slice(None)),
        "features": lambda: intervened_model.features(split_view, on_progress),
        "images": lambda: _gather_inputs(intervened_model, split_view),
    }
    inputs = {
        name: compute_by_input_name[name]().to("cpu", copy=True) for name in get_requested_inputs(measure, user_code)
    }
    if not all(tensor.isfinite().all() for tensor in inputs.values()):
        # The function might hide the NaNs, for example in an argmax, and a diverged network would look merely poor.
        return torch.full((len(split_view),), torch.nan)
    with seed_global_generators(intervened_model.seed, "own measure"):  # The string labels the random stream.
        result = user_code.call(measure.measure, **inputs, **copy_arguments(measure.options))
    values = _as_tensor(result)
    if values is None or values.shape not in ((), (len(split_view),)):
        description = f"a value of type {type(result).__name__}"
        if values is not None:
            description = f"an array with shape {tuple(values.shape)}"
        raise InputError(
            f"{measure.measure} returned {description}.",
            f"Return a single number, or one number for each of the {len(split_view):,} examples.",
            code="invalid_measure_result",
        )
    if measure.value_range and _is_outside(values.mean(), measure.value_range):
        raise InputError(
            f"{measure.measure} gave the value {values.mean():g}, which is outside the measure's range "
            f"{list(measure.value_range)}.",
            'Fix the function, or change the measure\'s "range".',
            code="measure_out_of_range",
        )
    return values


def _is_outside(value: torch.Tensor, value_range: tuple[float, float]) -> bool:
    """Return whether the value lies outside the range by more than a rounding error."""
    low, high = value_range
    return bool(value < low - 1e-6 or value > high + 1e-6)


def _gather_inputs(intervened_model: IntervenedModel, split_view: SplitView) -> torch.Tensor:
    examples_are_dicts_of_tensors = bool(intervened_model.data.records)
    if examples_are_dicts_of_tensors:
        raise InputError(
            'the measure\'s function has the parameter "images", but the examples are texts or dicts of tensors.',
            'Use the parameter "outputs" or "features" instead.',
            code="data_not_images",
        )
    # Only the inputs are needed, so ablations and test-time adaptation are left out.
    return replace(intervened_model, activation_edits=(), get_adapted_outputs=None).map_examples(
        lambda inputs, _swapped_statistics: inputs.cpu(), split_view
    )


def _as_tensor(result: Any) -> torch.Tensor | None:
    """Convert the function's result to a float64 tensor, or return None if it is not numeric."""
    try:
        return torch.as_tensor(result, dtype=torch.float64).detach().cpu().squeeze().clone()
    except (TypeError, ValueError, RuntimeError):
        return None
