"""A plan's design: every prediction reduced to comparisons of trials, and those to one-sided links."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.linear import Linear
from hypotest.plan.schema import Hypothesis, Plan
from hypotest.spec.analysis import Link, Relation, Unit, links_of

Reach = Mapping[Cell, int]


class Topic(NamedTuple):
    """The model and measure that bare terms are about. `label` names those of which the entry takes several."""

    model: str | None
    measure: str | None
    label: str


@dataclass(frozen=True)
class Comparison:
    """Two neighbouring sides of a prediction, for one model, measure and family member."""

    left: Linear
    relation: Relation
    right: Linear
    margin: float
    seeds: tuple[int, ...]
    topic: Topic
    by_construction: bool
    """Whether the trials cancel, so that the difference is the same whatever is measured."""
    bases: frozenset[str] = frozenset()
    """The models that its own are derived from."""
    behind: frozenset[str] = frozenset()
    """The comparison's models, their sources, and the bases of both."""
    unpaired: tuple["Comparison", ...] = ()
    """Where runs do not pair, the share of the difference that each set of runs has. `seeds` are then the fewest."""

    @property
    def runs(self) -> tuple["Comparison", ...]:
        """The independent sets of runs behind it, within each of which trials pair by seed."""
        return self.unpaired or (self,)

    @property
    def budget(self) -> int:
        return max(len(runs.seeds) for runs in self.runs)

    def first(self, seeds: int) -> "Comparison":
        return replace(self, seeds=self.seeds[:seeds], unpaired=tuple(runs.first(seeds) for runs in self.unpaired))

    @property
    def text(self) -> str:
        return f"{self.left.label} {self.relation} {self.right.label}"

    @property
    def label(self) -> str:
        return f"{self.topic.label}: {self.text}" if self.topic.label else self.text

    @cached_property
    def difference(self) -> Linear:
        return self.left.plus(self.right, -1, self.label)

    @property
    def cells(self) -> tuple[Cell, ...]:
        return tuple(self.difference.weights)

    @cached_property
    def models(self) -> frozenset[str]:
        return frozenset(cell.model for cell in self.cells)

    @property
    def about(self) -> frozenset[str]:
        """The models that fail with it, as a control. Not a base that one is held against, lest its siblings fail."""
        return self.models - self.bases

    @property
    def against_constant(self) -> bool:
        return not (self.left.weights and self.right.weights)

    @property
    def links(self) -> tuple[Link, ...]:
        return links_of(self.relation, self.margin)


@dataclass(frozen=True)
class Claim:
    """A hypothesis, ready to be judged."""

    name: str
    hypothesis: Hypothesis
    comparisons: tuple[Comparison, ...]
    given: tuple[Comparison, ...]

    @property
    def cells(self) -> tuple[Cell, ...]:
        return cells_of(self.comparisons)

    @property
    def budget(self) -> int:
        """The most seeds that it may take."""
        return max(comparison.budget for comparison in self.comparisons)

    def depends_on(self, control: Comparison) -> bool:
        """Whether the control is about a model that this claim uses, or about a base or a source of one."""
        return any(own.behind & control.about for own in self.comparisons)


@dataclass(frozen=True)
class Series:
    """One term of a `show` entry, for one model, measure and family member."""

    value: Linear
    seeds: tuple[int, ...]
    topic: Topic
    term: str
    member: str | None
    whole: Linear | None = None
    """What it is also given as a share of."""

    @property
    def cells(self) -> tuple[Cell, ...]:
        return tuple(dict.fromkeys([*self.value.weights, *(self.whole.weights if self.whole else ())]))


@dataclass(frozen=True)
class Design:
    plan: Plan
    catalog: Catalog
    claims: tuple[Claim, ...]
    controls: dict[str, tuple[Comparison, ...]]
    shows: dict[str, tuple[Series, ...]]
    reach: Reach | None = None
    """Under looks, the number of seeds that a run measures of each cell. Without it, all are measured."""

    def at(self, seeds: int) -> "Design":
        """The design as a look at so many seeds sees it."""

        def first(comparisons: Iterable[Comparison]) -> tuple[Comparison, ...]:
            return tuple(comparison.first(seeds) for comparison in comparisons)

        return Design(
            self.plan,
            self.catalog.first(seeds),
            tuple(replace(c, comparisons=first(c.comparisons), given=first(c.given)) for c in self.claims),
            {name: first(control) for name, control in self.controls.items()},
            {name: tuple(replace(s, seeds=s.seeds[:seeds]) for s in show) for name, show in self.shows.items()},
        )

    @property
    def takes_examples(self) -> bool:
        """Whether the choice of examples is a part of the uncertainty, beside the seeds."""
        analysis = self.plan.analysis
        return self.catalog.has_examples and analysis.examples == "sampled" and analysis.unit == "seed"

    @cached_property
    def in_blocks(self) -> frozenset[Cell]:
        """The cells whose block sums are kept: those that are judged, and those that are shown over examples."""
        return frozenset().union(*self._with_examples)

    @cached_property
    def in_batches(self) -> frozenset[tuple[Cell, int]]:
        """The cells whose sums are also kept by batch, as they meet a network that adapts to batches of that size."""
        clustered = ((cells, self.catalog.cluster(cells)) for cells in self._with_examples)
        return frozenset((cell, size) for cells, size in clustered if size for cell in cells)

    @cached_property
    def _with_examples(self) -> list[tuple[Cell, ...]]:
        series = (own for show in self.shows.values() for own in show)
        shown = [
            cells
            for own in series
            for cells, is_wanted in (
                (own.cells, own.whole and len(own.seeds) == 1),
                (tuple(own.value.weights), self.shows_examples(own)),
            )
            if is_wanted
        ]
        return [*(c.cells for claim in self.claims for c in claim.comparisons), *shown] if self.takes_examples else []

    def shows_examples(self, series: Series) -> bool:
        """Whether a shown term gets an interval that takes in the examples: of one network, or in a map of heads."""
        catalog, cells = self.catalog, series.value.weights
        axes = {sweep.axis for sweep in map(catalog.layer_sweep, cells) if sweep}
        is_one = all(catalog.is_one_network(cell.model) for cell in cells)
        return is_one or "head" in axes or bool(axes and len(series.seeds) == 1)

    def blocks_kept(self, *, is_pilot: bool) -> frozenset[Cell]:
        """What a pilot's plan only shows, the study's may judge. So a pilot keeps the block sums of all its cells."""
        return self.cell_set if is_pilot and self.takes_examples else self.in_blocks

    @property
    def expected(self) -> tuple[tuple[str, str, str, tuple[int, ...]], ...]:
        """Each cell with its seeds, as a manifest lists them."""
        return tuple((*cell, self.seeds_of(cell)) for cell in self.cells)

    @cached_property
    def by_example(self) -> frozenset[Cell]:
        """The cells whose every score is kept: for the plan's unit, or for an exact test of one network."""
        analysis = self.plan.analysis
        if analysis.unit != "seed":
            return self.cell_set
        flipped = (
            c for claim in self.claims for c in claim.comparisons if self.takes_examples and analysis.test != "t"
        )
        return frozenset(
            cells_of(c for c in flipped if c.budget == 1 or all(map(self.catalog.is_one_network, c.models)))
        )

    def unit_of(self, claim: Claim) -> Unit:
        """What there would have to be more of to decide the claim."""
        is_one = self.takes_examples and (claim.budget == 1 or all(map(self.catalog.is_fixed, claim.cells)))
        return "example" if is_one else self.plan.analysis.unit

    @cached_property
    def cells(self) -> tuple[Cell, ...]:
        """Every cell that a control, a hypothesis or `show` names. No others are run."""
        groups = [*self.controls.values(), *(claim.comparisons + claim.given for claim in self.claims)]
        shown = (cell for show in self.shows.values() for series in show for cell in series.cells)
        return tuple(dict.fromkeys([*cells_of(c for group in groups for c in group), *shown]))

    @cached_property
    def cell_set(self) -> frozenset[Cell]:
        return frozenset(self.cells)

    @cached_property
    def models(self) -> tuple[str, ...]:
        """The models that some cell measures, or needs as a source."""
        return tuple(dict.fromkeys([*(cell.model for cell in self.cells), *self.sources]))

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """The models on which images are made. Each comes after those that its training needs."""
        return tuple(dict.fromkeys(source for cell in self.cells for source in self.catalog.sources(cell)))

    @cached_property
    def networks(self) -> tuple[tuple[str, int], ...]:
        """Each of `models` with each seed that is needed of it, the sources first."""
        catalog, seeds = self.catalog, {source: set[int]() for source in self.sources}
        for cell in self.cells:
            for source in catalog.sources(cell):
                seeds[source].update(catalog.seed_of_source(source, seed) for seed in self.seeds_of(cell))
        needed = ((source, seed) for source, own in seeds.items() for seed in sorted(own))
        return tuple(dict.fromkeys([*needed, *((cell.model, seed) for cell, seed in self.trials())]))

    @cached_property
    def clean(self) -> dict[Cell, Cell]:
        """The cells about robustness, each with its clean counterpart."""
        return {cell: clean for cell in self.cells if (clean := self.catalog.clean(cell))}

    @cached_property
    def shown_by_class(self) -> frozenset[Cell]:
        shows = (show for name, show in self.shows.items() if self.plan.show[name].by)
        return frozenset(cell for show in shows for series in show for cell in series.value.weights)

    def controls_on(self, claim: Claim) -> list[Comparison]:
        """The controls' comparisons whose failure voids the claim."""
        found = {item for own in claim.comparisons for model in own.behind for item in self._controls_about[model]}
        return [self._all_controls[position] for position in sorted(found)]

    @cached_property
    def _all_controls(self) -> list[Comparison]:
        return [comparison for control in self.controls.values() for comparison in control]

    @cached_property
    def _controls_about(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = defaultdict(list)
        for position, comparison in enumerate(self._all_controls):
            for model in comparison.about:
                positions[model].append(position)
        return positions

    def notes_on(self, claim: Claim) -> list[str]:
        """The notes that an author should see before the run. They limit what a verdict is about, and void none."""
        notes = list(dict.fromkeys(text for cell in claim.cells for text in self.catalog.notes(cell)))
        if claim.hypothesis.margin == 0 and all(c.relation == "!=" for c in claim.comparisons):
            notes.append('Without a margin, "!=" can be supported but never refuted.')
        return notes

    def needed_by(self, claim: Claim) -> tuple[Comparison, ...]:
        """The comparisons in which a gap voids the claim."""
        return *claim.comparisons, *claim.given, *self.controls_on(claim)

    def trials(self, cells: Iterable[Cell] | None = None) -> Iterator[tuple[Cell, int]]:
        """Each of `cells`, by default all, with each of its seeds."""
        for cell in self.cells if cells is None else cells:
            for seed in self.seeds_of(cell):
                yield cell, seed

    def seeds_of(self, cell: Cell) -> tuple[int, ...]:
        return self.catalog.seeds_of(cell)[: self.reach[cell] if self.reach else None]


def cells_of(comparisons: Iterable[Comparison]) -> tuple[Cell, ...]:
    return tuple(dict.fromkeys(cell for comparison in comparisons for cell in comparison.cells))
