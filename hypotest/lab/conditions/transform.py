"""A user's function from one image to another."""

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
def transformed(step: Transform, subject: Subject, earlier: tuple[Step, ...], means: Means) -> Subject:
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
            result = means.code.call(step.transform, image.clone(), **given, **arguments(step.options))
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

    return dataclasses.replace(with_pixels(subject, change), effects=(*subject.effects, effect))


@check.register
def _check(step: Transform, setting: Setting, use: Use) -> Findings:
    if setting.data.records:
        remedy = "Put the changed texts into a column of the data, and write {text: COLUMN}."
        raise InputError("a transform takes one tensor, but the examples are texts or mappings.", remedy)
    if use.splits and setting.data.values != "unit":
        yield f"The data is not pixels in [0, 1], and {step.transform} gets it as it is."
