"""The flaws that show in the trials, and which verdicts a flaw could have produced."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from hypotest.analysis.pairing import MissingTrialsError, Paired, Pairing
from hypotest.analysis.results import Verdict
from hypotest.analysis.robustness import masked_gradients
from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.design import Comparison, Design
from hypotest.plan.flaws import Flaws, design_flaws
from hypotest.plan.lab_catalog import LabCatalog
from hypotest.plan.leaks import leak_controls
from hypotest.spec import findings
from hypotest.spec.errors import listing
from hypotest.spec.flaws import Flaw, idle_hooks
from hypotest.tables.trials import Manifest, Measurements


def all_flaws(design: Design, measurements: Measurements, pairing: Pairing) -> Flaws:
    """Those of the design, those that the run recorded, and those that its trials show."""
    found = [*_edits(design, measurements), *design_flaws(design), *measurements.manifest.flaws]
    found += [flaw for cell in design.clean for flaw in masked_gradients(cell, design, pairing)]
    found += [
        idle_hooks(cell.condition, (cell,))
        for cell in design.cells
        if (hooks := pairing.noted(cell, findings.IDLE_HOOKS)) is not None and hooks.any()
    ]
    return Flaws([*found, *_leaks(design, pairing, measurements.manifest)])


def idle_steps(comparison: Comparison, paired: Paired, pairing: Pairing) -> Iterator[Flaw]:
    """The flaw, if there is one, that the two sides are the same because a user's function did nothing."""
    sample = paired.differences
    if np.abs(sample.values - comparison.difference.constant).max() > sample.tolerance:
        return
    for cell in comparison.cells:
        if (idle := pairing.noted(cell, findings.IDLE_STEPS)) is not None and idle.all():
            yield Flaw(
                f'A function under "{cell.condition}" changed nothing, so both sides of "{comparison.label}" are the '
                "same computation.",
                "Check that it acts on what the network uses, and that a transform returns its result.",
                "idle_condition",
            )


def could_favour(flaw: Flaw, comparison: Comparison, estimate: float, verdict: Verdict, catalog: Catalog) -> bool:
    """Whether a flaw that flatters its trials pushes the comparison's difference towards that verdict."""
    if not any(cell in flaw.cells for cell in comparison.cells):
        return False
    weights = {cell: w for cell, w in comparison.difference.weights.items() if cell in flaw.cells + flaw.baseline}
    if not all(catalog.better(cell.measure) for cell in weights):
        return True
    push = round(math.fsum(weight * catalog.better(cell.measure) for cell, weight in weights.items()), 12)
    if comparison.relation in "<>":
        return push * comparison.links[0].side * (1 if verdict == "supported" else -1) > 0
    found_alike = (comparison.relation == "~") == (verdict == "supported")
    return bool(push) if found_alike else push * estimate > 0


def _edits(design: Design, measurements: Measurements) -> Iterator[Flaw]:
    if not measurements.intact:
        which = listing(measurements.altered(), 5) or "a trial"
        yield Flaw(
            f"The stored tables are not what the run wrote. Changed, added or removed since: {which}.",
            'Run "hypotest run" on the plan, which writes them again.',
            cells=design.cells,
        )


def _leaks(design: Design, pairing: Pairing, manifest: Manifest) -> Iterator[Flaw]:
    """One for each control that shows a leak, on all the probes that it is a control of."""
    catalog, probes = design.catalog, defaultdict[Cell, list[Cell]](list)
    for cell, controls in leak_controls(design.cells, design).items():
        for control in controls:
            probes[control].append(cell)
    for control, cells in probes.items():
        assert isinstance(catalog, LabCatalog)
        try:
            level = pairing.by_seed([control], catalog.seeds(control.model))[control].mean()
        except MissingTrialsError:
            continue
        record, split = manifest.models[control.model], catalog.measure(control).split
        chance = record.guessing.get(split, 1 / record.classes)
        if level > chance + 3 * math.sqrt(chance * (1 - chance) / record.examples[split]):
            yield Flaw(
                f'With the images shuffled against their labels ("{control.condition}"), the probe of model '
                f'"{control.model}" still scores {level:.3f}, where guessing gives {chance:.3g}. So it can read the '
                "label from the condition itself, and a high score need not mean that the features survived.",
                "Compare the probe with that control, not with a condition that cannot leak.",
                "label_leak",
                tuple(cells),
                flatters=True,
                baseline=(control,),
            )
