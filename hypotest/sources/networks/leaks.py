"""Match probes that may leak labels with the controls that would reveal the leak.

Some conditions depend on an image's true label, such as swapping in the statistics of its class. A probe (a classifier
fitted on the network's features) can then read the label from the condition itself. The control repeats the probe with
the images shuffled against their labels: without a leak, it scores at chance.
"""

from collections.abc import Iterator

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.sources.networks.catalog import get_network_catalog
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.shuffle import Shuffle
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import strip_sweep_label


def match_leak_controls(design: Design) -> dict[Cell, list[Cell]]:
    """Return each cell that probes under a label-dependent condition, with its controls in the design.

    A control fits the same probe on the same model with the images shuffled against their labels. Its condition must
    include each label-dependent step of the cell: the same kind of swap, and at least as much of it.
    """
    catalog = get_network_catalog(design)

    def find_probes(shuffled: bool) -> Iterator[tuple[Cell, object, list[Step]]]:
        """Yield the controls (`shuffled`) or the cells at risk, each with its probe's key and label-dependent steps."""
        for cell in design.cells:
            probe_options = catalog.measure(cell).probe_key
            if probe_options is None:
                continue
            cell_steps = catalog.steps(cell)
            label_steps = [step for step in cell_steps if step.reads_label]
            if label_steps and shuffled == _shuffles_away_labels(cell_steps):
                yield cell, (cell.model, probe_options), label_steps

    def covers(control_steps: list[Step], label_steps: list[Step]) -> bool:
        swaps = [step for step in control_steps if isinstance(step, Swap)]
        return all(step in control_steps or any(swap.subsumes(step) for swap in swaps) for step in label_steps)

    at_risk = list(find_probes(shuffled=False))
    candidates = list(find_probes(shuffled=True)) if at_risk else []
    controls: dict[Cell, list[Cell]] = {}
    for cell, probe, label_steps in at_risk:
        controls[cell] = [
            control
            for control, control_probe, control_steps in candidates
            if control_probe == probe and covers(control_steps, label_steps)
        ]
    return controls


def find_uncontrolled_leaks(design: Design) -> Iterator[Flaw]:
    """Yield a flaw for each probe under a label-dependent condition that has no label-leak control."""
    for cell, controls in match_leak_controls(design).items():
        if not controls:
            name = strip_sweep_label(cell.condition)
            yield Flaw(
                f'A probe under "{name}" may read the label from the condition itself, and the plan has no label-leak '
                f'control for it on model "{cell.model}".',
                f"Show the same probe after a shuffle: shuffled: {{shuffle: images}} and leak: [shuffled, {name}]. "
                "Without a leak it falls to chance.",
                "label_leak",
                (cell,),
                flatters=True,  # A leak can only raise the score.
                where=("conditions", name),
            )


def _shuffles_away_labels(cell_steps: tuple[Step, ...]) -> bool:
    """Return whether the steps shuffle the images before any step has written their labels into them."""
    carries_label = False
    for step in cell_steps:
        if isinstance(step, Shuffle):
            return not carries_label
        # A swap of statistics leaves the images as they are.
        carries_label |= step.reads_label and step.changes != "statistics"
    return False
