"""Probes under a condition that the label chooses, and the control that tells whether they read the label from it."""

from collections.abc import Iterable

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.plan.lab_catalog import LabCatalog
from hypotest.plan.names import family_of
from hypotest.spec.conditions import Shuffle, Step, Swap, steps
from hypotest.spec.errors import listing
from hypotest.spec.measures import Probe


def leak_controls(cells: Iterable[Cell], design: Design) -> dict[Cell, list[Cell]]:
    """Those of `cells` that probe such a condition, each with its controls in the design.

    A control probes the same model under the same kind of swap, with the images shuffled against their labels.
    """
    catalog = design.catalog
    if not isinstance(catalog, LabCatalog):
        return {}

    def probed(among: Iterable[Cell], shuffled: bool) -> dict[Cell, tuple[str, frozenset[object]]]:
        listed = {cell: steps(catalog.condition(cell)) for cell in among if isinstance(catalog.measure(cell), Probe)}
        return {
            cell: (cell.model, _channels(done))
            for cell, done in listed.items()
            if _channels(done) and shuffled == _hides_images(done)
        }

    exposed = probed(cells, shuffled=False)
    controls = probed(design.cells, shuffled=True) if exposed else {}
    return {cell: [control for control, other in controls.items() if other == kind] for cell, kind in exposed.items()}


def leak_caution(cells: Iterable[Cell], design: Design) -> list[str]:
    """The warning, if one is due, that some of these cells lack that control."""
    lacking = [cell for cell, controls in leak_controls(cells, design).items() if not controls]
    if not lacking:
        return []
    names = listing(dict.fromkeys(f'"{family_of(cell.condition)}"' for cell in lacking))
    models = listing(dict.fromkeys(f'"{cell.model}"' for cell in lacking))
    return [
        f"A probe under {names} may read the label from the condition itself, and the plan has no label-leak control "
        f"for it on model {models}. That is the same probe after a shuffle: shuffled: {{shuffle: images}} and leak: "
        f"[shuffled, {family_of(lacking[0].condition)}]. Without a leak it falls to chance."
    ]


def _channels(done: Iterable[Step]) -> frozenset[object]:
    """The ways by which the label reaches the network."""
    return frozenset(step.swap if isinstance(step, Swap) else step for step in done if step.reads_label)


def _hides_images(done: tuple[Step, ...]) -> bool:
    """Whether images are shuffled, and not after a function has marked them with their own labels."""
    marked = False
    for step in done:
        if isinstance(step, Shuffle):
            return not marked
        marked |= step.reads_label and not isinstance(step, Swap)
    return False
