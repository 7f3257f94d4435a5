"""Notes that come from where the measured values lie."""

from collections.abc import Iterator, Mapping

from hypotest.analysis.paired import Paired
from hypotest.plan.boundaries import WIDE_MARGIN
from hypotest.plan.catalog import Catalog
from hypotest.plan.design import Claim
from hypotest.trials.manifest import Manifest

NEAR_CHANCE = 1.25
"""An accuracy of at most this many times 1 / classes."""
NEAR_CEILING = 0.99


def level_notes(claim: Claim, paired: Mapping[int, Paired], catalog: Catalog, manifest: Manifest) -> Iterator[str]:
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


def margin_notes(claim: Claim, paired: Mapping[int, Paired], catalog: Catalog) -> Iterator[str]:
    """A wide margin that the sides come nowhere near. Its refutation is right, but may say less than it seems."""
    for index, pair in paired.items():
        comparison = claim.comparisons[index]
        margin, fractions = comparison.margin, all(catalog.span(cell.measure) == (0, 1) for cell in comparison.cells)
        if fractions and comparison.relation in "<>" and WIDE_MARGIN <= margin < 1 and abs(pair.estimate) < margin / 5:
            yield (
                f'In "{comparison.label}" the margin of {margin:g} is {100 * margin:g} percentage points, far more '
                "than the sides differ. The verdict is about that margin, and says nothing of a smaller difference."
            )
