"""Linear combinations of trials: what each side of a comparison comes down to."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from hypotest.plan.catalog import Catalog, Cell


@dataclass(frozen=True)
class Linear:
    """`constant + sum(weight * trial)`, taken within each seed. `label` is how the plan writes it."""

    label: str
    weights: Mapping[Cell, float] = field(default_factory=dict)
    constant: float = 0.0

    def plus(self, other: "Linear", factor: float, label: str) -> "Linear":
        """`self + factor * other`."""
        weights = dict(self.weights)
        for cell, weight in other.weights.items():
            weights[cell] = weights.get(cell, 0.0) + factor * weight
        return Linear(label, weights, self.constant + factor * other.constant)

    def times(self, factor: float, label: str) -> "Linear":
        return Linear(label).plus(self, factor, label)

    def cancels(self, catalog: Catalog) -> bool:
        """Whether no trial is left of it. The first seed mostly shows that one is."""
        return not (self.meaning(catalog, 1) or self.meaning(catalog))

    def meaning(self, catalog: Catalog, seeds: int | None = None) -> dict[Hashable, float]:
        """The weights by what their trials are, not by what they are called. Those that cancel are left out."""
        weights: dict[Hashable, float] = {}
        for cell, weight in self.weights.items():
            trials = tuple(catalog.identity(cell, seed) for seed in catalog.seeds(cell.model)[:seeds])
            weights[trials] = weights.get(trials, 0.0) + weight
        largest = max(map(abs, self.weights.values()), default=0.0)
        return {trials: weight for trials, weight in weights.items() if abs(weight) > 1e-12 * largest}
