"""What each target type means: classes for classification, numbers for regression, and masks for segmentation.

A `TargetType` (defined in `base`) says how targets are read and checked, which outputs a network must give, what the
loss is, and how augmentation moves the targets. Other code asks `Dataset.target_type` or `Network.target_type`, and
does not test which type it has. `hypotest.spec.targets` has each type's default measure and its wording.

Start with `base`. The modules `classes`, `numbers` and `masks` each implement one type.
"""

from hypotest.lab.targets.base import TargetType
from hypotest.lab.targets.classes import ClassTargets
from hypotest.lab.targets.masks import MaskTargets
from hypotest.lab.targets.numbers import NumberTargets
from hypotest.spec.targets import TargetTypeName

__all__ = ["CLASS_TARGETS", "TargetType", "get_target_type"]

CLASS_TARGETS = ClassTargets()
_TARGET_TYPES = {target_type.name: target_type for target_type in (CLASS_TARGETS, NumberTargets(), MaskTargets())}


def get_target_type(name: TargetTypeName) -> TargetType:
    """Return the target type that the data option `targets` names."""
    return _TARGET_TYPES[name]
