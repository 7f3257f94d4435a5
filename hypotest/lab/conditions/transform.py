"""A step that changes each image with a user-defined function.

The function receives one image at a time, on the CPU, with the global random generators seeded for that image. An image
therefore comes out the same on every device, in every split, and however the images are batched.
"""

import dataclasses

import torch

from hypotest.lab.conditions.kind import Means, Use, apply, check, with_pixels
from hypotest.lab.data.splits import View
from hypotest.lab.randomness import global_stream
from hypotest.lab.setting import Findings, Setting
from hypotest.lab.subjects import Effect, Subject
from hypotest.spec.conditions.kind import Step
from hypotest.spec.conditions.transform import Transform
from hypotest.spec.errors import InputError
from hypotest.spec.functions import function_of
from hypotest.spec.options import arguments


@apply.register
def transformed(step: Transform, intervened_model: Subject, earlier_steps: tuple[Step, ...], context: Means) -> Subject:
    """Return the model with transformed inputs. A function that is applied twice gets new random numbers each time."""
    function_name = function_of(step.transform).name
    effect = Effect()
    repeats = sum(
        isinstance(earlier_step, Transform) and function_of(earlier_step.transform).name == function_name
        for earlier_step in earlier_steps
    )

    def transform_image(image: torch.Tensor, label: int, image_key: str) -> torch.Tensor:
        # An all-NaN image comes from an attack on a diverged network. A cast to 8 bits in the function would hide that.
        if image.isnan().all():
            return image
        label_argument = {"label": label} if step.label else {}
        with global_stream(intervened_model.seed, f"transform {function_name} {repeats}/{image_key}"):
            result = context.code.call(step.transform, image.clone(), **label_argument, **arguments(step.options))
        if not (isinstance(result, torch.Tensor) and result.shape == image.shape and result.is_floating_point()):
            description = f"{result.dtype} {tuple(result.shape)}" if torch.is_tensor(result) else type(result).__name__
            remedy = f"Return a float tensor of the shape that it is given, {tuple(image.shape)}."
            raise InputError(f"{step.transform} returned {description}.", remedy)
        effect.has_changed = effect.has_changed or not torch.equal(result.detach().float(), image)
        return result.detach().float()

    def change(split_view: View, ids: torch.Tensor) -> torch.Tensor:
        root, labels = split_view.root, dataclasses.replace(split_view, ids=ids).labels
        examples = zip(split_view.source(root, ids).cpu(), labels.tolist(), ids.tolist(), strict=True)
        results = [transform_image(image, label, f"{root.name}/{image_id}") for image, label, image_id in examples]
        return torch.stack(results).to(ids.device)

    return dataclasses.replace(with_pixels(intervened_model, change), effects=(*intervened_model.effects, effect))


@check.register
def _validate_transform(step: Transform, model_context: Setting, usage: Use) -> Findings:
    if model_context.data.records:
        remedy = "Put the changed texts into a column of the data, and write {text: COLUMN}."
        raise InputError("a transform takes one tensor, but the examples are texts or mappings.", remedy)
    if usage.splits and model_context.data.values != "unit":
        yield f"The data is not pixels in [0, 1], and {step.transform} gets it as it is."
