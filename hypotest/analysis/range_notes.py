"""Write notes about measured values that sit at chance, at the ceiling, or far inside a wide margin."""

from collections.abc import Iterator, Mapping

from hypotest.analysis.comparison_data import ComparisonData
from hypotest.plan.boundaries import WIDE_MARGIN
from hypotest.plan.catalog import Catalog
from hypotest.plan.design import ResolvedHypothesis
from hypotest.spec.notes import Note
from hypotest.trials.manifest import Manifest

NEAR_CHANCE = 1.25
"""An accuracy counts as chance level if it is at most this multiple of 1 / number of classes."""
NEAR_CEILING = 0.99


def floor_and_ceiling_notes(
    claim: ResolvedHypothesis, data_by_index: Mapping[int, ComparisonData], catalog: Catalog, manifest: Manifest
) -> Iterator[Note]:
    """Yield a note for each comparison whose sides are both at chance or both at the ceiling.

    In either case, a real difference has little room to show.
    """
    for index, data in data_by_index.items():
        comparison = claim.comparisons[index]
        cells = comparison.cells
        if len(cells) < 2 or not all(catalog.is_accuracy_like(cell.measure) for cell in cells):
            continue
        # Only networks have a record in the manifest, and so a known number of classes.
        chance = {cell: 1 / manifest.models[cell.model].classes for cell in cells if cell.model in manifest.models}
        if chance and all(data.cell_means[cell] <= NEAR_CHANCE * level for cell, level in chance.items()):
            yield (
                Note(
                    "both_at_chance",
                    f'In "{comparison.label}" both sides are at or below chance ({max(chance.values()):.3g}). '
                    "The network may be broken under both, which says little about how they differ.",
                )
            )
        elif min(data.cell_means.values()) >= NEAR_CEILING:
            yield Note(
                "both_at_ceiling",
                f'In "{comparison.label}" both sides are at the ceiling, where a difference has little room.',
            )


def wide_margin_notes(
    claim: ResolvedHypothesis, data_by_index: Mapping[int, ComparisonData], catalog: Catalog
) -> Iterator[Note]:
    """Yield a note for each comparison whose wide margin is far larger than the observed difference.

    Such a prediction is correctly refuted, but a reader could wrongly conclude that there is no difference at all.
    """
    for index, data in data_by_index.items():
        comparison = claim.comparisons[index]
        margin = comparison.margin
        are_fractions = all(catalog.value_range(cell.measure) == (0, 1) for cell in comparison.cells)
        is_wide = WIDE_MARGIN <= margin < 1
        if are_fractions and comparison.relation in "<>" and is_wide and abs(data.estimate) < margin / 5:
            yield (
                Note(
                    "wide_margin",
                    f'In "{comparison.label}" the margin of {margin:g} is {100 * margin:g} percentage points, far more '
                    "than the sides differ. The verdict is about that margin, "
                    "and says nothing of a smaller difference.",
                )
            )
