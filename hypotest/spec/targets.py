"""The target types: whether a network is to predict a class, numbers or a mask for each example.

This module has what can be known about a target type without torch. `hypotest.lab.targets` has the rest, such as how
targets are read and what the loss is.

Every step, measure and unlearning method lists the target types that it supports in `Kind.target_types`, and
`require_target_type` turns any other use into an error.
"""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from hypotest.spec.errors import InputError
from hypotest.spec.formatting import InlineText

TargetTypeName = Literal["classes", "numbers", "masks"]


class TargetTypeInfo(NamedTuple):
    """The default measure of a target type, and the words for it.

    Attributes:
        default_measure: The measure of a hypothesis that names none.
        target_phrase: What each example has, for messages.
        loss_phrase: The loss that training minimises and attacks maximise, for reports.
        count_template: How a report states the number of classes or targets. `{s}` is the ending of a plural.
    """

    default_measure: str
    target_phrase: str
    loss_phrase: str
    count_template: str


TARGET_TYPES: dict[TargetTypeName, TargetTypeInfo] = {
    "classes": TargetTypeInfo("accuracy", "a class for each example", "the cross-entropy", "{count} classes"),
    "numbers": TargetTypeInfo("mse", "numbers as targets", "the mean squared error", "{count} numeric target{s}"),
    "masks": TargetTypeInfo(
        "iou", "masks as targets", "the mean cross-entropy of the labelled pixels", "masks of {count} classes"
    ),
}

ANY_TARGET_TYPE: tuple[TargetTypeName, ...] = tuple(TARGET_TYPES)
ONLY_CLASSES: tuple[TargetTypeName, ...] = ("classes",)


def get_default_measure(target_types: Iterable[TargetTypeName]) -> str:
    """Return the default measure of a plan whose models have these target types. If they differ, it is accuracy."""
    names = set(target_types)
    return TARGET_TYPES[names.pop() if len(names) == 1 else "classes"].default_measure


def reword_for_targets(target_types: Iterable[TargetTypeName], text: InlineText) -> InlineText:
    """Adjust a description that was written for classes to the target types of a plan's models.

    Two phrases hold only for classes. An attack's "the cross-entropy of the label" becomes the loss of the target type.
    A split's "from 0% to 10% of each class in a fixed shuffled order" loses the words "of each class". Text with
    special formatting, such as code, is left unchanged.
    """
    names = sorted(set(target_types))
    if isinstance(text, dict) or names == ["classes"]:  # A dict is a piece of text with special formatting.
        return text
    if not isinstance(text, str):
        return [reword_for_targets(names, part) for part in text]
    loss = TARGET_TYPES[names[0]].loss_phrase if len(names) == 1 else "the training loss"
    return text.replace("the cross-entropy of the label", loss).replace("% of each class in", "% in")


def require_target_type(
    supported: Collection[TargetTypeName], actual: TargetTypeName, subject: str, data_phrase: str = "the data"
) -> None:
    """Raise `InputError` unless the data's target type is among the supported ones.

    Args:
        supported: The target types with which `subject` works.
        actual: The data's target type.
        subject: How the message refers to what needs them, such as `the measure "ece"`.
        data_phrase: How the message refers to the data.
    """
    if actual in supported:
        return
    needed = " or ".join(TARGET_TYPES[name].target_phrase for name in supported)
    if actual == "classes":
        remedy = f'If the data has such targets, add "targets: {next(iter(supported))}" to its options.'
    else:
        remedy = (
            f'Remove it. Data with "targets: {actual}" can be measured by {TARGET_TYPES[actual].default_measure} or by '
            "your own function, under conditions that need no classes, such as swap: {from: SPLIT}, adapt: batch, "
            "ablations, corruptions and untargeted pgd attacks with the default loss."
        )
    raise InputError(
        f"{subject} needs {needed}, but {data_phrase} has {TARGET_TYPES[actual].target_phrase}.",
        remedy,
        code="wrong_target_type",
    )
