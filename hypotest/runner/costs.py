"""The work that conditions and measures take, in forward passes of one image.

Each piece has a key, by which conditions and models tell what they share.
"""

from collections.abc import Hashable, Iterable, Mapping

from hypotest.spec.attacks import AnyAttack
from hypotest.spec.conditions import Step, Temperature, behind_images, is_white_box
from hypotest.spec.measures import AnyMeasure, ClassOffset, Drift, Ligs, Predictiveness, Probe
from hypotest.spec.models import Train

TRAINING_COST = 3
"""A training step on an image takes about as long as this many forward passes."""
REGULARISER_COST = 14

Work = dict[object, int]


def step_cost(train: Train, under: tuple[Step, ...]) -> int:
    """Of one image in one epoch."""
    attacking = sum(step.cost for step in under if isinstance(step, AnyAttack) and is_white_box(step))
    return TRAINING_COST + attacking + REGULARISER_COST * bool(train.ligs)


def image_work(
    listed: tuple[Step, ...], splits: Iterable[str], sizes: Mapping[str, int], seed: int, network: Hashable
) -> Work:
    """Of the attacks among these steps. Images that are made on a source serve every `network`."""
    work: Work = {}
    for position, step in enumerate(listed, 1):
        if isinstance(step, AnyAttack):
            behind = behind_images(listed[:position])
            owner = network if any(map(is_white_box, behind)) else None
            work |= {(behind, split, seed, owner): step.cost * sizes[split] for split in splits}
    return work


def measuring_work(listed: tuple[Step, ...], measure: AnyMeasure, sizes: Mapping[str, int], classes: int) -> Work:
    """Of one measure under one condition, but for attacks and tables of statistics."""
    work: Work = {i: sizes[step.temperature.from_] for i, step in enumerate(listed) if isinstance(step, Temperature)}
    scored = sizes[measure.split]
    match measure:
        case Probe():
            work[measure] = scored + min(sizes[measure.fit], (measure.per_class or sizes[measure.fit]) * classes)
        case Ligs():
            work[measure] = measure.cost * scored
        case Predictiveness():
            work[measure] = 2 * TRAINING_COST * min(scored, measure.batch * measure.batches)
        case ClassOffset():
            work[measure] = scored
        case _ if not isinstance(measure, Drift):
            work |= {split: sizes[split] for split in measure.splits}
    return work
