"""What a power calculation takes to be true of a comparison: the author's expectation, or what a pilot showed."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from hypotest.analysis.blocks import CellBlocks, examples_of, rare_examples
from hypotest.analysis.pairing import differences
from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.design import Comparison
from hypotest.plan.schema import Expectation
from hypotest.spec.blocks import BLOCKS
from hypotest.stats.differences import Differences, Floats, side_of
from hypotest.stats.samples import Part, RareExamples, paired, part_of, with_examples


class Pilot(NamedTuple):
    """The latest pilot's values for the cells that it measured, and their block sums where it has any."""

    values: Mapping[Cell, Floats]
    blocks: Mapping[Cell, CellBlocks]


class Noise(NamedTuple):
    """Normal differences with this standard deviation.

    Those from one pilot vary together, as they did there: their noise is one standard normal for each of the pilot's
    seeds, weighted by `loadings`. Without loadings it is independent of all other noise.
    """

    spread: float
    loadings: Floats | None = None


@dataclass(frozen=True, eq=False)
class EffectSize:
    mean: float
    runs: tuple[Noise, ...]
    """The noise in each of the comparison's sets of runs."""
    examples: Part | None = None
    """The examples' part of the uncertainty, which is the same in every study."""
    is_test_set_known: bool = True
    """Whether `mean` is that on the study's own test set, as a pilot's is, and not that on all examples."""
    rare: RareExamples | None = None


def expected(
    comparison: Comparison, expectation: Expectation, counts: Mapping[Cell, int], catalog: Catalog
) -> EffectSize:
    """`counts` has the number of examples of each cell, where they are known and sampled."""
    mean = -expectation.effect if comparison.relation == "<" else expectation.effect
    runs, part = tuple(Noise(expectation.spread) for _ in comparison.runs), None
    if not all(cell in counts for cell in comparison.cells):
        return EffectSize(mean, runs)
    if expectation.example_spread and comparison.budget > 1:
        count = min(counts[cell] for cell in comparison.cells)
        blocks = min(count, BLOCKS)
        part = part_of(blocks, np.array(expectation.example_spread * math.sqrt(blocks / count)), np.array(0.0))
    return EffectSize(mean, runs, part, False, foreseen_rare(comparison, counts, catalog))


def foreseen_rare(comparison: Comparison, counts: Mapping[Cell, int], catalog: Catalog) -> RareExamples | None:
    """What the rule will allow for rare examples, from the measures that are known to score 0 or 1."""
    binary = (cell for cell in comparison.cells if cell in counts and catalog.is_binary(cell.measure))
    return rare_examples(comparison, {cell: RareExamples(1, counts[cell]) for cell in binary})


def piloted(comparison: Comparison, pilot: Pilot, catalog: Catalog) -> EffectSize | None:
    """The effect that a pilot showed, or None if the pilot lacks one of the comparison's cells."""
    if not all(cell in pilot.values for cell in comparison.cells):
        return None
    found = [differences(runs, {cell: pilot.values[cell] for cell in runs.cells}) for runs in comparison.runs]
    mean = math.fsum(own.mean for own in found)
    touched = [link.boundary for link in comparison.links if not side_of(mean, link.boundary, found[0].tolerance)]
    effect = EffectSize([*touched, mean][0], tuple(map(_noise, found)))
    if not all(cell in pilot.blocks for cell in comparison.cells):
        return effect
    examples = examples_of(comparison, {cell: pilot.blocks[cell] for cell in comparison.cells}, catalog)
    sample = with_examples(paired(found[0].values, found[0].tolerance), examples.residuals, examples.effective)
    return dataclasses.replace(effect, examples=sample.parts[-1], rare=examples.rare)


def _noise(sample: Differences) -> Noise:
    if sample.all_equal:
        return Noise(0.0)
    return Noise(sample.spread, (sample.values - sample.mean) / (sample.spread * math.sqrt(sample.n - 1)))


def chance_to_pass(control: Comparison, effect: EffectSize, n: int) -> float:
    """Against a constant a control must hold in each of n seeds; otherwise on their mean."""
    is_each = control.against_constant and not control.unpaired
    spread = math.hypot(*(noise.spread for noise in effect.runs)) / (1 if is_each else math.sqrt(n))
    gaps = np.array([link.side * (effect.mean - link.boundary) for link in control.links])
    links = special.ndtr(gaps / spread) if spread else gaps > 0
    once = float(links.sum()) - (control.relation == "~")
    return min(1.0, max(0.0, once)) ** (n if is_each else 1)
