"""Warnings that come from where the measured values lie."""

from collections.abc import Iterator, Mapping

import numpy as np

from hypotest.analysis.pairing import Paired
from hypotest.plan.catalog import Catalog
from hypotest.plan.design import Claim
from hypotest.tables.trials import Manifest

NEAR_CHANCE = 1.25
"""An accuracy of at most this many times 1 / classes."""
NEAR_CEILING = 0.99
WIDE_MARGIN = 0.2
"""From here on, a margin on fractions may well be meant in points."""


def level_warnings(claim: Claim, paired: Mapping[int, Paired], catalog: Catalog, manifest: Manifest) -> Iterator[str]:
    """Two conditions that both sit at chance, or at the ceiling, leave no room for a difference to show."""
    for index, pair in paired.items():
        comparison = claim.comparisons[index]
        cells = comparison.cells
        if len(cells) < 2 or not all(catalog.is_share(cell.measure) for cell in cells):
            continue
        chance = {c: 1 / manifest.models[c.model].classes for c in cells if c.model in manifest.models}
        if chance and all(pair.levels[cell] <= NEAR_CHANCE * level for cell, level in chance.items()):
            yield (
                f'In "{comparison.label}" both sides are at or below chance ({max(chance.values()):.3g}). '
                "The network may be broken under both, which says little about how they differ."
            )
        elif min(pair.levels.values()) >= NEAR_CEILING:
            yield f'In "{comparison.label}" both sides are at the ceiling, where a difference has little room.'


def slip_warnings(claim: Claim, paired: Mapping[int, Paired], catalog: Catalog, manifest: Manifest) -> Iterator[str]:
    """Results that look like a slip in the plan or in the table."""
    for index, pair in paired.items():
        comparison = claim.comparisons[index]
        margin, fractions = comparison.margin, all(catalog.span(cell.measure) == (0, 1) for cell in comparison.cells)
        if fractions and WIDE_MARGIN <= margin < 1 and abs(pair.differences.mean) < margin / 5:
            yield (
                f'In "{comparison.label}" the margin of {margin:g} is {100 * margin:g} percentage points, far more '
                f"than the sides differ. If {margin:g} points were meant, that is a margin of {margin / 100:g}."
            )
        constant = not (np.ptp(pair.left) or np.ptp(pair.right))
        if manifest.table and constant and not set(pair.levels.values()) <= {0, 1, 100}:
            yield (
                f'In "{comparison.label}" every seed has the very same values. If the seed had no effect on the runs, '
                f"they are one result and not {pair.differences.n}, and the verdict does not stand."
            )
