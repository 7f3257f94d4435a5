"""Linear combinations of cells. Each side of a comparison is reduced to one."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from hypotest.plan.catalog import Catalog, Cell


@dataclass(frozen=True)
class LinearCombination:
    """The expression `constant + sum(weight * trial)`, which is evaluated separately for each seed.

    Attributes:
        label: The expression as the plan writes it.
        weights: The weight of each cell's trial.
        constant: The constant term.
    """

    label: str
    weights: Mapping[Cell, float] = field(default_factory=dict)
    constant: float = 0.0

    def plus(self, other: "LinearCombination", factor: float, label: str) -> "LinearCombination":
        """Return `self + factor * other`, with the given label."""
        weights = dict(self.weights)
        for cell, weight in other.weights.items():
            weights[cell] = weights.get(cell, 0.0) + factor * weight
        return LinearCombination(label, weights, self.constant + factor * other.constant)

    def times(self, factor: float, label: str) -> "LinearCombination":
        """Return `factor * self`, with the given label."""
        return LinearCombination(label).plus(self, factor, label)

    def with_label(self, label: str) -> "LinearCombination":
        """Return the same combination under another label."""
        return self.times(1, label)

    def cancels_out(self, catalog: Catalog) -> bool:
        """Return whether all trials cancel out, which leaves only the constant."""
        # Checking the first seed alone is cheap, and usually shows already that some trial remains.
        return not (self.weights_by_identity(catalog, seeds=1) or self.weights_by_identity(catalog))

    def weights_by_identity(self, catalog: Catalog, seeds: int | None = None) -> dict[Hashable, float]:
        """Return the weights keyed by the identity of the trials, instead of by the plan's names for them.

        Cells that are the same measurement under different names are merged, and weights that cancel are dropped. If
        `seeds` is given, only that many seeds are compared.
        """
        weights: dict[Hashable, float] = {}
        for cell, weight in self.weights.items():
            trials = tuple(catalog.trial_identity(cell, seed) for seed in catalog.seeds(cell.model)[:seeds])
            weights[trials] = weights.get(trials, 0.0) + weight
        largest = max(map(abs, self.weights.values()), default=0.0)
        return {trials: weight for trials, weight in weights.items() if abs(weight) > 1e-12 * largest}
