"""The names that a plan's predictions may use, and what each of them stands for."""

import copy
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import Literal, NamedTuple, Self

from hypotest.plan.names import PLAIN, Names
from hypotest.plan.numbers import as_number
from hypotest.spec.blocks import BLOCKS

NO_CONDITION = ""

Seeding = Literal["run", "reported", "none"]
"""hypotest runs a trial with its seed; the author says which seed a file is of; or the seed has no part in it."""


class Cell(NamedTuple):
    """The trials of one model, condition and measure: one for each seed."""

    model: str
    condition: str
    measure: str

    def __str__(self) -> str:
        return f'"{self.measure}" of model "{self.model}"' + (f' under "{self.condition}"' if self.condition else "")

    def named(self, seed: int) -> str:
        """One of the cell's trials, as a message names it. A seed below 0 stands for a run that is still to come."""
        return f"{self} for seed {seed}" if seed >= 0 else f"{self} for a further run"


class LayerSweep(NamedTuple):
    """A family of conditions over the parts of a network. Its members are `apart` if each acts on one alone."""

    name: str
    caption: str
    apart: bool
    axis: str
    """What the parts are."""


class Catalog(ABC):
    """Each source of trials has one."""

    models: Names
    measures: Names
    owner: str
    """Where the names come from, for messages: "The plan's"."""
    whole_models = False
    """Whether there are no conditions, so that a model's name is a whole term."""
    is_single_precision = False
    """Whether the values are known to come from computations in float32."""

    has_examples = False
    """Whether trials can come with the scores of their examples."""
    most_seeds: int | None = None
    """At a look, the number of each model's seeds that count."""

    @abstractmethod
    def seeds(self, model: str) -> tuple[int, ...]:
        """The model's seeds, or the first `most_seeds` of them."""

    def seeds_of(self, cell: Cell) -> tuple[int, ...]:
        """The seeds of a cell's trials. They are its model's, unless runs do not pair."""
        return self.seeds(cell.model)

    def first(self, seeds: int) -> Self:
        """The catalog as a look at so many seeds sees it."""
        fewer = copy.copy(self)
        fewer.most_seeds = seeds
        return fewer

    def runs_behind(self, weights: Mapping[Cell, float]) -> dict[Cell, Hashable]:
        """Under Welch's test, a key for each term of a difference. Terms that share one still pair by seed."""
        return {cell: self.lineage(cell.model)[-1] for cell in weights}

    def is_fixed(self, cell: Cell) -> bool:
        """Whether every seed of the cell is bound to repeat one computation."""
        return False

    def seeding(self, cell: Cell) -> Seeding:
        """How the cell's trials come to depend on their seed."""
        return "reported"

    def is_one_network(self, model: str) -> bool:
        """Whether all of the model's seeds start from one finished network."""
        return False

    @abstractmethod
    def more_differences(self, model: str) -> str:
        """The remedy for a model that has fewer than two seeds."""

    def has_blocks(self, cell: Cell) -> bool:
        """Whether the cell's trials can show how its examples vary."""
        return self.has_examples

    @property
    def most_blocks(self) -> int:
        """The number of blocks that examples are dealt into."""
        return BLOCKS

    def is_clustered(self, cell: Cell) -> bool:
        """Whether its examples come in groups that stand or fall together."""
        return False

    def cluster(self, cells: Iterable[Cell]) -> int:
        """The size of the batches that hold all examples whose scores depend on each other in these cells, or 0."""
        return 0

    def scores_examples(self, cell: Cell) -> bool:
        """Whether the cell's value is the mean of a score for each image."""
        return False

    def images(self, cell: Cell) -> tuple[Hashable, str]:
        """The data and the split that a cell is scored on, where they are known."""
        return None, ""

    def notes(self, cell: Cell) -> Iterable[str]:
        """What an author should know of a cell before the run."""
        return ()

    def label_notes(self, cells: Iterable[Cell]) -> list[str]:
        """The note, if there is one, that some of these cells' conditions read the true label."""
        return []

    def layer_sweep(self, cell: Cell) -> LayerSweep | None:
        """The sweep over layers that the cell's condition is a member of."""
        return None

    def axis_label(self, key: str) -> str:
        """What a figure's axis says of an option that is swept."""
        return key

    def bases(self, model: str) -> tuple[str, ...]:
        """The models that it is derived from, the nearest first."""
        return ()

    def lineage(self, model: str) -> tuple[str, ...]:
        """The model, then its bases."""
        return model, *self.bases(model)

    def sources(self, cell: Cell) -> tuple[str, ...]:
        """The models on whose networks images are made for the cell, or for the training of a network behind it."""
        return ()

    def behind(self, cell: Cell) -> set[str]:
        """The cell's model and its sources, with their bases."""
        return {name for model in (cell.model, *self.sources(cell)) for name in self.lineage(model)}

    def is_snapshot(self, model: str) -> bool:
        """Whether its networks come with its base's training, at no cost of their own."""
        return False

    def seed_of_source(self, source: str, seed: int) -> int:
        """The seed of the source's network on which this seed's images are made."""
        return seed

    def clean(self, cell: Cell) -> Cell | None:
        """For a cell about robustness, the accuracy without attack or corruption. It is measured, but is no trial."""
        return None

    def seeds_are_declared(self, model: str) -> bool:
        """Whether the plan lists the model's seeds, which are otherwise those that happen to be in a table."""
        return True

    @abstractmethod
    def conditions(self, model: str) -> Names: ...

    @cached_property
    def all_conditions(self) -> Names:
        return Names(dict.fromkeys(name for model in self.models for name in self.conditions(model)))

    @cached_property
    def odd_names(self) -> dict[str, list[tuple[str, list[str]]]]:
        """The families that a prediction must write in backticks, but for numbers, with their words and signs.

        They are listed under the longest of those.
        """
        found = defaultdict(list)
        for name in {**self.models.families, **self.all_conditions.families}:
            if name.strip() and not PLAIN.fullmatch(name) and isinstance(as_number(name), str):
                parts = re.findall(r"\w+|\S", name)
                found[max(parts, key=len)].append((name, parts))
        return dict(found)

    @abstractmethod
    def identity(self, cell: Cell, seed: int) -> Hashable:
        """What a trial is, whatever the plan calls it. Equal for trials that are the same measurement."""

    @abstractmethod
    def span(self, measure: str) -> tuple[float, float] | None:
        """The least and the greatest value that a measure can take, where that is known."""

    def bounds(self, measure: str) -> tuple[float, float] | None:
        """The span, unless it is a guess from values that may well have been larger."""
        return self.span(measure)

    def is_guessed(self, measure: str) -> bool:
        """Whether the span comes from a table's values."""
        return False

    def better(self, measure: str) -> int:
        """It is 1 if a better network has a higher value, -1 if a lower one, and 0 if that is not known."""
        return 0

    @property
    def default_measure(self) -> str | None:
        """What an entry that names no measure is about."""
        return self.measures[0] if len(self.measures) == 1 else None

    def is_binary(self, measure: str) -> bool:
        """Whether each example is known to score 0 or 1."""
        return False

    def is_continuous(self, measure: str) -> bool:
        """Whether an example's score is known to be a real number with no ceiling, so that scores do not tie."""
        return False

    def is_share(self, measure: str) -> bool:
        """Whether a measure is like an accuracy: between 0 and 1, with chance near the bottom."""
        return self.span(measure) == (0, 1)
