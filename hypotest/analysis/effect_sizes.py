"""What a power calculation takes to be true of a comparison: the author's expectation, or what a pilot showed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from hypotest.analysis.pairing import differences
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Comparison
from hypotest.plan.schema import Expectation
from hypotest.stats.differences import Floats


@dataclass(frozen=True, eq=False)
class EffectSize:
    """Differences are normal with this mean and spread.

    Those from one pilot vary together, as they did there: their noise is one standard normal for each of the pilot's
    seeds, weighted by `loadings`. Without loadings it is independent of all other noise.
    """

    mean: float
    spread: float
    loadings: Floats | None = None


def expected(comparison: Comparison, expectation: Expectation) -> EffectSize:
    return EffectSize(-expectation.effect if comparison.relation == "<" else expectation.effect, expectation.spread)


def piloted(comparison: Comparison, pilot: Mapping[Cell, Floats]) -> EffectSize | None:
    """The effect that a pilot showed, or None if the pilot lacks one of the comparison's cells."""
    if not all(cell in pilot for cell in comparison.cells):
        return None
    sample = differences(comparison, {cell: pilot[cell] for cell in comparison.cells})
    if sample.all_equal:
        touched = [link.boundary for link in comparison.links if sample.side_of(link.boundary) == 0]
        return EffectSize(touched[0] if touched else sample.mean, 0.0)
    return EffectSize(
        sample.mean, sample.spread, (sample.values - sample.mean) / (sample.spread * math.sqrt(sample.n - 1))
    )


def chance_to_pass(control: Comparison, effect: EffectSize, n: int) -> float:
    """Against a constant a control must hold in each of n seeds; otherwise on their mean."""
    spread = effect.spread / (1 if control.against_constant else math.sqrt(n))
    gaps = np.array([link.side * (effect.mean - link.boundary) for link in control.links])
    links = special.ndtr(gaps / spread) if spread else gaps > 0
    once = float(links.sum()) - (control.relation == "~")
    return min(1.0, max(0.0, once)) ** (n if control.against_constant else 1)
