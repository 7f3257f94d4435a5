"""Probes under a condition that the label chooses, and the control that tells whether they read the label from it."""

from collections.abc import Iterator

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.sources.networks.catalog import catalog_of
from hypotest.spec.conditions.kind import Step
from hypotest.spec.flaws import Flaw
from hypotest.spec.wording import family_of


def leak_controls(design: Design) -> dict[Cell, list[Cell]]:
    """The cells that probe a condition which the label chooses, each with its controls in the design.

    A control fits the same probe on the same model, with the images shuffled against their labels, under the same
    kind of swap and at least as much of it.
    """
    catalog = catalog_of(design)

    def probed(shuffled: bool) -> Iterator[tuple[Cell, object, list[Step]]]:
        for cell in design.cells:
            if (fitted := catalog.measure(cell).learns_from) is not None:
                done = catalog.steps(cell)
                if (readers := [step for step in done if step.reads_label]) and shuffled == _hides_images(done):
                    yield cell, (cell.model, fitted), readers

    exposed = list(probed(shuffled=False))
    controls = list(probed(shuffled=True)) if exposed else []
    return {
        cell: [
            control
            for control, its_probe, its_readers in controls
            if its_probe == probe and all(any(other.includes(step) for other in its_readers) for step in readers)
        ]
        for cell, probe, readers in exposed
    }


def uncontrolled_leaks(design: Design) -> Iterator[Flaw]:
    """A flaw for each probe under such a condition that lacks that control."""
    for cell, controls in leak_controls(design).items():
        if not controls:
            name = family_of(cell.condition)
            yield Flaw(
                f'A probe under "{name}" may read the label from the condition itself, and the plan has no label-leak '
                f'control for it on model "{cell.model}".',
                f"Show the same probe after a shuffle: shuffled: {{shuffle: images}} and leak: [shuffled, {name}]. "
                "Without a leak it falls to chance.",
                "label_leak",
                (cell,),
                flatters=True,
                where=("conditions", name),
            )


def _hides_images(done: tuple[Step, ...]) -> bool:
    """Whether images are shuffled, and not after a function has marked them with their own labels."""
    marked = False
    for step in done:
        if step.shuffles:
            return not marked
        marked |= step.reads_label and step.changes != "statistics"
    return False
