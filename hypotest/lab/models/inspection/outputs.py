"""From whatever a network returns to logits: one row for each image, one column for each class."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Literal

import torch
from torch.nn import functional

from hypotest.lab.models.inspection.tracing import Trace, differ
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.wording import counted, listing

_RETURN_LOGITS = "Let forward return the logits alone, with the shape (images, classes)."


class Reading:
    """How one network's outputs are read. It is settled by a first pass in eval mode, never by a later batch."""

    def __init__(self, trace: Trace, images: int, classes: int | None, name: str) -> None:
        """Find the logits among what a pass returned. Without `classes`, a single tensor of any shape passes."""
        self._name, self._any_shape = name, classes is None and isinstance(trace.output, torch.Tensor)
        parts = _parts(trace.output)
        self._parts, self._position = len(parts), 0 if self._any_shape else self._choose(parts, images, classes)
        rows = _rows(parts[self._position], images)
        self._any_shape &= rows is None
        self.width = 0 if rows is None else rows.shape[1]
        """The number of outputs as the network gives them."""
        self.kind: Literal["logits", "softmax", "one logit", "one probability"] = "logits"
        self.flaws: list[Flaw] = []
        if rows is not None:
            self._settle_kind(rows, trace, classes)

    def logits(self, output: object, images: int, training: bool = False) -> torch.Tensor:
        parts = _parts(output)
        if self._any_shape:
            return parts[0]
        # In training, many networks add the outputs of auxiliary heads after the main one.
        candidates = (_rows(part, images) for part in (parts[self._position :] if len(parts) == self._parts else parts))
        rows = next((rows for rows in candidates if rows is not None and rows.shape[1] == self.width), None)
        if rows is None:
            problem = f"{self._name} returns {_described(parts)} for {counted(images, 'image')}."
            raise InputError(problem, _RETURN_LOGITS)
        if self.kind == "logits":
            return rows
        # Some networks give probabilities in eval mode alone.
        if self.kind == "softmax":
            return torch.where(_are_probabilities(rows), _log(rows), rows) if training else _log(rows)
        if self.kind == "one probability" and (not training or _ends_in_sigmoid(rows)):
            return _log(torch.cat([1 - rows, rows], dim=1))
        return functional.pad(rows, (1, 0))

    def _choose(self, parts: list[torch.Tensor], images: int, classes: int | None) -> int:
        tables = {position: rows for position, part in enumerate(parts) if (rows := _rows(part, images)) is not None}
        if len(tables) > 1:
            tables = {position: rows for position, rows in tables.items() if rows.shape[1] == classes} or tables
        if len(tables) == 2:  # logits beside their own softmax or log-softmax
            (first, one), (second, other) = tables.items()
            for position, logits, derived in ((first, one, other), (second, other, one)):
                if not (differ(logits.softmax(1), derived, 1e-4) and differ(logits.log_softmax(1), derived, 1e-4)):
                    return position
        if len(tables) == 1:
            return next(iter(tables))
        doubt = ", and it is not clear which are the logits" if tables else ""
        problem = f"{self._name} returns {_described(parts)} for {counted(images, 'image')}{doubt}."
        raise InputError(problem, _RETURN_LOGITS)

    def _settle_kind(self, rows: torch.Tensor, trace: Trace, classes: int | None) -> None:
        def came_from(result: torch.Tensor | None) -> bool:
            return result is not None and not differ(result.flatten(), rows.flatten())

        # One number is taken for a two-class score only where it is plain whether 0 or 1/2 divides the classes.
        if self.width == 1 and classes == 2 and (came_from(trace.sigmoid) or came_from(trace.affine)):
            self.kind = "one probability" if came_from(trace.sigmoid) else "one logit"
        elif classes is not None and self.width < classes:
            raise InputError(
                f"{self._name} has {counted(self.width, 'output')}, but the data's labels run from 0 to {classes - 1}.",
                f"Give its last layer {classes} outputs, or number the labels from 0 without gaps.",
            )
        elif self.width > 1 and bool(_are_probabilities(rows)):
            self.kind = "softmax"
        elif came_from(trace.sigmoid):
            problem = (
                f"The outputs of {self._name} come from a sigmoid, but are taken as logits. That leaves accuracy "
                "right, and distorts training and every measure of confidence."
            )
            self.flaws.append(Flaw(problem, "Let forward return the logits.", "sigmoid_outputs"))


def _are_probabilities(rows: torch.Tensor) -> torch.Tensor:
    tolerance = max(1e-4, 2 * torch.finfo(rows.dtype).eps)  # bfloat16 has three digits
    return ((rows >= 0) & ((rows.sum(1, keepdim=True) - 1).abs() < tolerance)).all()


def _log(probabilities: torch.Tensor) -> torch.Tensor:
    """Log-probabilities are logits. The floor keeps a probability that has underflowed from voiding the image."""
    return probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).log()


def _ends_in_sigmoid(rows: torch.Tensor) -> bool:
    step = rows.grad_fn
    while step is not None and re.search(r"View|Reshape|[sS]queeze|Select|Slice|Clone|Alias|Mean", step.name()):
        step = step.next_functions[0][0]
    return step is not None and step.name().startswith("Sigmoid")


def _parts(output: object) -> list[torch.Tensor]:
    """The float tensors in the output; only the logits, where it names them."""
    if isinstance(output, torch.Tensor):
        return [output] if output.is_floating_point() else []
    named = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    if isinstance(named, torch.Tensor):
        return _parts(named)
    if dataclasses.is_dataclass(output) and not isinstance(output, Mapping):
        output = vars(output)
    values = output.values() if isinstance(output, Mapping) else output if isinstance(output, list | tuple) else ()
    return [part for value in values for part in _parts(value)]


def _rows(part: torch.Tensor, images: int) -> torch.Tensor | None:
    """The tensor as (images, outputs), if it differs from that only by axes of length one."""
    if part.dim() == 2 and len(part) == images:
        return part
    if images > 1 and (part.dim() == 0 or len(part) != images):
        return None
    return part.reshape(images, -1) if sum(size > 1 for size in part.shape[images > 1 :]) <= 1 else None


def _described(parts: list[torch.Tensor]) -> str:
    shapes = listing((tuple(part.shape) for part in parts), 4)
    return (
        "no float tensor"
        if not parts
        else f"a tensor of the shape {shapes}"
        if len(parts) == 1
        else f"tensors of the shapes {shapes}"
    )
