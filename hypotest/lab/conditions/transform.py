"""A step that changes each image with a user-defined function.

The function receives one image at a time, on the CPU, with the global random generators seeded for that image. An image
therefore comes out the same on every device, in every split, and however the images are batched.
"""

import dataclasses

import torch

from hypotest.lab.conditions.base import StepContext, StepUsage, apply_step, validate_step, with_changed_inputs
from hypotest.lab.data.splits import SplitView
from hypotest.lab.intervened_model import CustomStepEffect, IntervenedModel
from hypotest.lab.model_context import CheckFindings, ModelContext
from hypotest.lab.randomness import seed_global_generators
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.transform import Transform
from hypotest.spec.errors import InputError
from hypotest.spec.functions import parse_function_reference
from hypotest.spec.notes import Note
from hypotest.spec.options import copy_arguments


@apply_step.register
def apply_transform(
    step: Transform, intervened_model: IntervenedModel, earlier_steps: tuple[Step, ...], context: StepContext
) -> IntervenedModel:
    """Return the model with transformed inputs. A function that is applied twice gets new random numbers each time."""
    function_name = parse_function_reference(step.transform).name
    # This records whether any image changes, so that a function without any effect can be reported.
    effect = CustomStepEffect()
    num_earlier_uses = sum(
        isinstance(earlier_step, Transform) and parse_function_reference(earlier_step.transform).name == function_name
        for earlier_step in earlier_steps
    )

    def transform_example(example: torch.Tensor, label: int, example_key: str) -> torch.Tensor:
        # An all-NaN image comes from an attack on a diverged network. A cast to 8 bits in the function would hide that.
        if example.isnan().all():
            return example
        label_argument = {"label": label} if step.label else {}  # With `label: true`, the function gets the label.
        with seed_global_generators(
            intervened_model.seed, f"transform {function_name} {num_earlier_uses}/{example_key}"
        ):
            # `step.options` holds the keyword arguments that the plan gives for the user's function.
            result = context.user_code.call(
                step.transform, example.clone(), **label_argument, **copy_arguments(step.options)
            )
        if not (isinstance(result, torch.Tensor) and result.shape == example.shape and result.is_floating_point()):
            description = f"a value of type {type(result).__name__}"
            if torch.is_tensor(result):
                description = f"a {result.dtype} tensor with shape {tuple(result.shape)}"
            raise InputError(
                f"{step.transform} returned {description}.",
                f"Return a floating-point tensor with the same shape as the input, {tuple(example.shape)}.",
                code="invalid_transform_result",
            )
        effect.changed_anything = effect.changed_anything or not torch.equal(result.detach().float(), example)
        return result.detach().float()

    def transform_batch(split_view: SplitView, ids: torch.Tensor) -> torch.Tensor:
        whole_split = split_view.whole_split
        labels = dataclasses.replace(split_view, ids=ids).labels
        inputs_after_earlier_steps = split_view.get_inputs(whole_split, ids).cpu()
        examples = zip(inputs_after_earlier_steps, labels.tolist(), ids.tolist(), strict=True)
        results = [
            transform_example(example, label, f"{whole_split.name}/{example_id}")
            for example, label, example_id in examples
        ]
        return torch.stack(results).to(ids.device)

    return dataclasses.replace(
        with_changed_inputs(intervened_model, transform_batch),
        custom_step_effects=(*intervened_model.custom_step_effects, effect),
    )


@validate_step.register
def _validate_transform(step: Transform, model_context: ModelContext, usage: StepUsage) -> CheckFindings:
    are_texts_or_dicts = bool(model_context.data.records)
    if are_texts_or_dicts:
        raise InputError(
            "a transform needs each example to be a single tensor, but the examples are texts or dicts of tensors.",
            "To change texts, put the changed texts in another column of the data, and use the condition "
            "{text: COLUMN}.",
            code="transform_needs_tensors",
        )
    is_measured = bool(usage.splits)  # The splits that are evaluated. There are none if the step is used for training.
    is_in_unit_range = model_context.data.value_kind == "zero_to_one"
    if is_measured and not is_in_unit_range:
        yield Note(
            "transform_on_non_pixels",
            f"The inputs are not pixels in [0, 1], and {step.transform} receives them without any rescaling.",
        )
