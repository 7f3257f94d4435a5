"""The work that conditions and measures take, in forward passes of one image.

Each piece has a key, by which conditions and models tell what they share.
"""

from collections.abc import Hashable, Iterable, Mapping

from hypotest.spec.conditions.kind import Step, behind_images
from hypotest.spec.measures.kind import TRAINING_COST, Costs, Measure
from hypotest.spec.models import Train

REGULARISER_COST = 14


def step_cost(train: Train, under: tuple[Step, ...]) -> int:
    """The cost of one image in one epoch."""
    attacking = sum(step.cost for step in under if step.is_white_box)
    return TRAINING_COST + attacking + (REGULARISER_COST if train.ligs else 0)


def image_work(
    listed: tuple[Step, ...], splits: Iterable[str], sizes: Mapping[str, int], seed: int, network: Hashable
) -> Costs:
    """The cost of the attacks among these steps. Images that are made on a source serve every `network`."""
    work: Costs = {}
    for position, step in enumerate(listed, 1):
        if step.cost:
            behind = behind_images(listed[:position])
            owner = network if any(earlier.is_white_box for earlier in behind) else None
            work |= {(behind, split, seed, owner): step.cost * sizes[split] for split in splits}
    return work


def measuring_work(listed: tuple[Step, ...], measure: Measure, sizes: Mapping[str, int], classes: int) -> Costs:
    """The cost of one measure under one condition, but for attacks and tables of statistics."""
    passing = ((position, step) for position, step in enumerate(listed) if step.changes == "outputs")
    work: Costs = {position: sum(sizes[split] for split in step.splits) for position, step in passing}
    return work | measure.work(sizes, classes)
