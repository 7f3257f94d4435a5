"""Probes under a condition that the label chooses, and the control that tells whether they read the label from it."""

from collections.abc import Iterable, Iterator

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.plan.lab_catalog import LabCatalog
from hypotest.plan.names import family_of
from hypotest.spec.conditions import Shuffle, Step, Swap, steps
from hypotest.spec.flaws import Flaw
from hypotest.spec.measures import Probe


def leak_controls(cells: Iterable[Cell], design: Design) -> dict[Cell, list[Cell]]:
    """Those of `cells` that probe such a condition, each with its controls in the design.

    A control fits the same probe on the same model, with the images shuffled against their labels, under the same
    kind of swap and at least as much of it.
    """
    catalog = design.catalog
    if not isinstance(catalog, LabCatalog):
        return {}

    def probed(among: Iterable[Cell], shuffled: bool) -> Iterator[tuple[Cell, object, list[Step]]]:
        for cell in among:
            if isinstance(probe := catalog.measure(cell), Probe):
                done = steps(catalog.condition(cell))
                if (readers := [step for step in done if step.reads_label]) and shuffled == _hides_images(done):
                    yield cell, (cell.model, probe.fit, probe.per_class), readers

    exposed = list(probed(cells, shuffled=False))
    controls = list(probed(design.cells, shuffled=True)) if exposed else []
    return {
        cell: [
            control
            for control, its_probe, its_readers in controls
            if its_probe == probe and all(any(_includes(other, step) for other in its_readers) for step in readers)
        ]
        for cell, probe, readers in exposed
    }


def uncontrolled_leaks(design: Design) -> Iterator[Flaw]:
    """A flaw for each probe under such a condition that lacks that control."""
    for cell, controls in leak_controls(design.cells, design).items():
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


def _includes(whole: Step, part: Step) -> bool:
    if not (isinstance(whole, Swap) and isinstance(part, Swap)):
        return whole == part
    everywhere = set(whole.layers or ()) >= set(part.layers or ())
    return whole.swap == part.swap and everywhere and whole.only in (None, part.only) and whole.blend <= part.blend


def _hides_images(done: tuple[Step, ...]) -> bool:
    """Whether images are shuffled, and not after a function has marked them with their own labels."""
    marked = False
    for step in done:
        if isinstance(step, Shuffle):
            return not marked
        marked |= step.reads_label and not isinstance(step, Swap)
    return False
