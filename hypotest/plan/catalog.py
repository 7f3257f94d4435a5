"""The `Catalog` interface: the models, conditions and measures that a plan's predictions may use.

Each source (networks, commands or a table) implements a catalog. The design and the analysis ask the catalog about
cells, and therefore work in the same way for every source.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import Literal, NamedTuple, Self

from hypotest.plan.names import NameIndex
from hypotest.spec.analysis import TaskScaleName
from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT
from hypotest.spec.notes import Note

NO_CONDITION = ""
"""The condition of a cell whose source has no conditions."""

Seeding = Literal["run", "reported", "none"]
"""How a trial relates to its seed.

"run" means that hypotest runs the trial with that seed. "reported" means that the author states which seed a result
belongs to. "none" means that the seed has no influence on the trial.
"""


class Cell(NamedTuple):
    """A combination of a model, a condition and a measure. It has one trial per seed."""

    model: str
    condition: str
    measure: str

    def __str__(self) -> str:
        return f'"{self.measure}" of model "{self.model}"' + (f' under "{self.condition}"' if self.condition else "")

    def describe_trial(self, seed: int) -> str:
        """Describe one of the cell's trials for a message.

        If a table has fewer unpaired runs than the plan expects, the missing ones get the placeholder seeds -1, -2 and
        so on. Their real seeds are unknown, so the message calls such a run "a further run".
        """
        return f"{self} for seed {seed}" if seed >= 0 else f"{self} for a further run"


class LayerSweep(NamedTuple):
    """A sweep of conditions over the layers, heads, channels or token positions of a network.

    Attributes:
        name: The name of the sweep in the plan.
        caption: The figure's explanation of what each member does.
        is_one_at_a_time: Whether each member acts on a single part, as opposed to a growing range of parts.
        axis: The name of the parts, such as "layer" or "head".
    """

    name: str
    caption: str
    is_one_at_a_time: bool
    axis: str

    @property
    def is_drawn_as_heatmap(self) -> bool:
        """Whether the report draws the sweep as a heatmap, as it does for attention heads and token positions."""
        return self.axis in ("head", "position")


class MeasureInfo(NamedTuple):
    """What is known about the values of one measure.

    Attributes:
        value_range: The smallest and largest possible value, or None if they are unknown or `task_scale` rescales them.
        reliable_range: `value_range`, if it is certain enough to reject a margin or a constant that lies outside it. It
            is None if the range was only guessed from a table's values, and those do not rule out a wider range.
        is_range_guessed: Whether `value_range` was guessed from the values in a table.
        is_bounded: Whether the measure is known, before any result exists, to stay within a finite range.
        is_binary: Whether every example is known to score either 0 or 1.
        is_accuracy_like: Whether the measure behaves like an accuracy: it lies in [0, 1], and chance level is near 0.
        better_direction: 1 if higher values are better, -1 if lower values are, and 0 if that is unknown.
        rare_change: How far the measure would move if all examples were of a rare type that the test set lacks, such as
            0.5 for `membership_auc`. It sets the allowance for rare examples. Most measures state no such number and
            have 0, and the analysis then derives the allowance from the trials.
        kind_name: What the plan gives under the key `measure`, such as "ece" or "wer". It is empty for a measure that
            is the mean of a column.
    """

    value_range: tuple[float, float] | None
    reliable_range: tuple[float, float] | None
    is_range_guessed: bool
    is_bounded: bool
    is_binary: bool
    is_accuracy_like: bool
    better_direction: int
    rare_change: float
    kind_name: str


class Catalog(ABC):
    """The models, conditions and measures that one source offers, and what is known about each cell.

    Only the abstract methods have to be implemented. The defaults of the other methods suit a source that knows nothing
    about how its results were produced.
    """

    models: NameIndex
    measures: NameIndex
    plan_or_table_possessive: str
    """The start of a message that lists the valid names: "The plan's" or "The table's", as in "The plan's models"."""
    has_rows_without_condition = False
    """Whether any model has rows without a condition. Predictions then compare models, as in `ours > baseline`."""
    is_single_precision = False
    """Whether the values are known to have been computed in float32."""

    has_per_example_scores = False
    """Whether trials can have a score for each example."""
    has_results = False
    """Whether the catalog was built from results that already exist, as opposed to the plan alone."""
    seed_limit: int | None = None
    """How many of each model's seeds the current look (interim analysis) uses. None means all of them."""

    @abstractmethod
    def seeds(self, model: str) -> tuple[int, ...]:
        """Return the model's seeds, or only the first `seed_limit` of them if that is set."""

    def seeds_of(self, cell: Cell) -> tuple[int, ...]:
        """Return the seeds of a cell. They are the seeds of its model, except where runs are unpaired."""
        return self.seeds(cell.model)

    def with_first_seeds(self, n_seeds: int) -> Self:
        """Return a copy of the catalog that is limited to the first `n_seeds` seeds of each model."""
        limited = copy.copy(self)
        limited.seed_limit = n_seeds
        return limited

    def run_group_keys(self, weights: Mapping[Cell, float]) -> dict[Cell, Hashable]:
        """Return a group key for each cell of a difference that is tested with Welch's test.

        Cells with the same key come from the same runs, so they are still paired by seed. `weights` gives each
        cell's coefficient in the difference.
        """
        # A derived model shares the runs of the trained or loaded model at the start of its chain of bases.
        return {cell: self.model_and_bases(cell.model)[-1] for cell in weights}

    def is_same_for_all_seeds(self, cell: Cell) -> bool:
        """Return whether every seed of the cell necessarily repeats the same computation."""
        return False

    def seeding(self, cell: Cell) -> Seeding:
        """Return how the cell's trials relate to their seeds."""
        return "reported"

    def is_single_network(self, model: str) -> bool:
        """Return whether all seeds of the model start from the same trained network."""
        return False

    @abstractmethod
    def too_few_seeds_remedy(self, model: str) -> str:
        """Return the remedy to show if the model has fewer than two seeds."""

    def has_blocks(self, cell: Cell) -> bool:
        """Return whether the cell's trials can have block sums, from which the variance over examples is estimated."""
        return self.has_per_example_scores

    @property
    def block_count(self) -> int:
        """The number of blocks that the examples are divided into."""
        return DEFAULT_BLOCK_COUNT

    def is_clustered(self, cell: Cell) -> bool:
        """Return whether the cell's examples come in clusters whose scores are correlated."""
        return False

    def adaptation_batch_size(self, cells: Iterable[Cell]) -> int:
        """Return a batch size that keeps all dependent examples of these cells together, or 0 if there are none.

        Under test-time adaptation, for example, the examples of one batch depend on each other.
        """
        return 0

    def allows_any_blocks(self, cell: Cell) -> bool:
        """Return whether the cell's examples can be regrouped into arbitrary blocks after they have been scored.

        This is needed, for example, for blocks that keep each batch together.
        """
        return self.is_mean_of_scores(cell)

    def is_mean_of_scores(self, cell: Cell) -> bool:
        """Return whether the cell's value is the mean of per-example scores."""
        return False

    def can_be_scored_in_parts(self, cell: Cell) -> bool:
        """Return whether some of the cell's examples can be scored without the others, as looks over examples need."""
        return False

    def scored_data(self, cell: Cell) -> tuple[Hashable, str]:
        """Return a key for the data set and the name of the split that the cell is scored on, or `(None, "")`."""
        return None, ""

    def notes(self, cell: Cell) -> Iterable[Note]:
        """Return the notes on a cell that the author should see before the run."""
        return ()

    def layer_sweep(self, cell: Cell) -> LayerSweep | None:
        """Return the sweep over layers, heads, channels or token positions that has the cell's condition, if any."""
        return None

    def model_and_bases(self, model: str) -> tuple[str, ...]:
        """Return the model followed by the models that it is derived from, starting with its direct base."""
        return (model,)

    def source_models(self, cell: Cell) -> tuple[str, ...]:
        """Return the models on which the cell's attacks or derived data are computed, including those for training."""
        return ()

    def dependency_models(self, cell: Cell) -> set[str]:
        """Return every model that the cell depends on: its own, its `source_models`, and the bases of these."""
        return {name for model in (cell.model, *self.source_models(cell)) for name in self.model_and_bases(model)}

    def task_of(self, model: str) -> str | None:
        """Return the task on which the model was trained, if a table's `task` column says so."""
        return None

    def seeds_are_declared(self, model: str) -> bool:
        """Return whether the plan lists the model's seeds. If not, they are whichever seeds the table contains."""
        return True

    @abstractmethod
    def conditions(self, model: str) -> NameIndex:
        """Return the names of the conditions that are available for the model."""

    @cached_property
    def all_conditions(self) -> NameIndex:
        """The names of the conditions that are available for any model."""
        return NameIndex(dict.fromkeys(name for model in self.models for name in self.conditions(model)))

    @abstractmethod
    def trial_identity(self, cell: Cell, seed: int) -> Hashable:
        """Return a key that is equal for trials that are the same measurement, whatever the plan calls them."""

    @abstractmethod
    def measure_info(self, measure: str) -> MeasureInfo:
        """Return what is known about the values of a measure."""

    @property
    def default_measure(self) -> str | None:
        """The measure for entries that do not name one, or None if there is no obvious choice."""
        return self.measures[0] if len(self.measures) == 1 else None

    def task_scale(self, measure: str) -> TaskScaleName | None:
        """Return how the plan makes the measure comparable between tasks, or None if it does not say."""
        return None

    def is_rescaled(self, measure: str) -> bool:
        """Return whether the measure's `task_scale` changes its values, so that its own range no longer applies."""
        return self.task_scale(measure) in ("log", "normalised")
