"""Notes about the means by which trials were measured, from what the run has shown."""

import math
from collections.abc import Iterator, Sequence

from hypotest.analysis.pairing import MissingTrialsError, Pairing
from hypotest.analysis.robustness import vanished_gradients
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.plan.lab_catalog import LabCatalog
from hypotest.plan.names import family_of
from hypotest.spec.conditions import EMA_MOMENTUM, Swap, Temperature, steps
from hypotest.tables.trials import Manifest

MOST_RESET = 0.1
"""The share of a moving average that may still be its starting value, without a note."""


def lab_notes(cells: Sequence[Cell], design: Design, pairing: Pairing, manifest: Manifest) -> list[str]:
    """What the run has shown about the means by which these cells were measured."""
    if not isinstance(design.catalog, LabCatalog):
        return []
    found = (
        *_short_averages(cells, design.catalog, manifest),
        *_no_temperature(cells, design.catalog, pairing),
        *vanished_gradients(cells, design, pairing, manifest),
    )
    return list(dict.fromkeys(found))


def _short_averages(cells: Sequence[Cell], catalog: LabCatalog, manifest: Manifest) -> Iterator[str]:
    for cell in cells:
        record = manifest.models[cell.model]
        for step in steps(catalog.condition(cell)):
            if isinstance(step, Swap) and step.estimator == "ema":
                images = step.estimate.images(record.examples, record.classes)
                if (reset := (1 - EMA_MOMENTUM) ** math.ceil(images / step.estimate.batch)) > MOST_RESET:
                    yield (
                        f'Under "{family_of(cell.condition)}" the moving average of model "{cell.model}" sees about '
                        f"{images:,} images, so {reset:.0%} of each statistic is still its starting value of 0 or 1."
                    )


def _no_temperature(cells: Sequence[Cell], catalog: LabCatalog, pairing: Pairing) -> Iterator[str]:
    for cell in cells:
        if any(isinstance(step, Temperature) for step in steps(catalog.condition(cell))):
            try:
                pairing.by_seed([cell], catalog.seeds(cell.model))
            except MissingTrialsError:
                yield (
                    f'Some trials under "{family_of(cell.condition)}" have no value. A network that makes no error on '
                    "the temperature's split has no best temperature; a larger split may help."
                )
