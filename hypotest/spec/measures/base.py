"""The base class of measures.

Other packages read the properties declared here, or select a group of measures by a base class such as
`MeasureWithReference`. Adding a measure therefore requires no change elsewhere.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple, Self

from hypotest.spec.conditions.base import Step
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import InlineText, describe_split_images
from hypotest.spec.kinds import Kind, SplitLookup
from hypotest.spec.options import option
from hypotest.spec.splits import SplitSelection

ValueRange = tuple[float, float]
"""The smallest and the largest possible value of a measure."""
CostsByKey = dict[object, int]
"""The cost of each piece of work, in forward passes of one example.

Measures that need the same work, such as a pass over the test split, give it the same key, so it is counted once.
"""

TRAINING_STEP_COST = 3
"""The approximate cost of a training step on one image, in forward passes."""


class ProbeFit(NamedTuple):
    """The options that determine a probe: which `classifier` is fitted, and on which examples of which `split`."""

    split: str
    per_class: int | None
    classifier: str


@dataclass(frozen=True, kw_only=True)
class Measure(Kind):
    """A number that is computed from one network under one condition.

    Subclasses override the class variables and properties that apply to them, and may replace a property with a
    constant. The defaults assume nothing about the measure, so they suit a user-defined function.
    """

    measure: str
    split: str = option("The split on which the measure is computed", "test", min_length=1)
    class_: int | None = option(
        "Score only the examples of the class with this number. Named classes are numbered from 0 in sorted order",
        None,
        ge=0,
    )
    task_scale: Literal["none", "log"] | None = option(
        "How the measure is made comparable between the tasks of a benchmark: not at all, or by its logarithm", None
    )

    selector_key = "measure"  # The YAML key whose value selects the kind, as in `measure: ece`.
    descriptions_by_name: ClassVar[Mapping[str, str]] = {}
    """For a class that implements several measures, the description of each one for the documentation."""
    is_mean_of_scores: ClassVar[bool] = True
    """Whether each example gets its own score and the value is the mean of these scores."""
    is_random: ClassVar[bool] = True
    """Whether the value for a fixed network can depend on the seed."""
    has_shared_random_draw: ClassVar[bool] = False
    """Whether one random choice affects all scores, such as the examples on which a probe is fitted.

    The variance that such a choice causes can only be estimated from several seeds.
    """
    uses_whole_split: ClassVar[bool] = True
    """Whether the value depends on every example in `split`."""
    uses_class_outputs: ClassVar[bool] = False
    """Whether the measure treats output k of the network as the score of class k."""
    reads_outputs: ClassVar[bool] = False
    """Whether the measure needs the network's ordinary outputs on each of its `splits`."""
    scores_examples_independently: ClassVar[bool] = False
    """Whether an example's score depends only on that example's outputs, so outputs can be discarded batch by batch."""
    norm_statistics_used: ClassVar[Literal["given", "stored", "batch"] | None] = None
    """Which statistics of the normalisation layers the measure uses directly, if any.

    - "given": The running statistics in effect under the condition, which a swap may have replaced.
    - "stored": Both the statistics in effect under the condition and the network's original running statistics.
    - "batch": Only the statistics of the batches that the measure itself passes through the network.
    """
    trains_network: ClassVar[bool] = False
    """Whether the measure trains a copy of the network.

    Such a measure cannot be taken under an ablation, test-time adaptation, or a step that uses each example's label.
    """
    uses_input_gradient: ClassVar[bool] = False
    """Whether the measure takes gradients with respect to the input.

    Such a measure is about robustness, so the accuracy on unperturbed images is recorded with it.
    """
    stores_sample_limits: ClassVar[bool] = False
    """Whether the value is stored with numbers that limit the precision that the test examples allow (`SampleLimits`).

    For example, an AUROC is imprecise if the smaller class has few examples, so the size of that class is stored. The
    analysis uses these numbers in the uncertainty from sampling examples.
    """
    recorded_breakdown: ClassVar[Literal["bins", "layers"] | None] = None
    """The detailed results that are stored with the value for a figure: one per confidence bin, or one per layer."""

    @property
    def allows_any_blocks(self) -> bool:
        """Whether the measure's block sums can be computed however the examples are divided into blocks.

        Under test-time adaptation, for example, the blocks have to be the batches on which the network adapts.
        """
        return self.is_mean_of_scores

    @property
    def reference_steps(self) -> tuple[Step, ...]:
        """The steps of a `MeasureWithReference`'s reference condition, once they have been attached."""
        return ()

    @property
    def value_range(self) -> ValueRange | None:
        """The smallest and the largest possible value, or None unless both are known."""
        return None

    @property
    def rare_change(self) -> float:
        """How far the value would move if all examples were of a type that the sample lacks, or 0 if that is unknown.

        It sets the allowance for rare examples, but only for a measure that is not a mean of per-example scores and
        does not store `SampleLimits`.
        """
        return 0.0

    @property
    def can_be_scored_in_parts(self) -> bool:
        """Whether the value is a mean of scores, each of which can be computed without the split's other examples."""
        return self.is_mean_of_scores and self.scores_examples_independently

    @property
    def splits(self) -> tuple[str, ...]:
        """All splits that the measure reads. The scored split comes first."""
        return (self.split,)

    @property
    def has_chance_level(self) -> bool:
        """Whether random guessing scores one over the number of classes."""
        return False

    @property
    def uses_choices(self) -> bool:
        """Whether the measure is taken among the `choices` of a language model's data, if the data has any."""
        return False

    @property
    def is_binary(self) -> bool:
        """Whether every example scores either 0 or 1."""
        return False

    @property
    def better_direction(self) -> int:
        """The direction of improvement: 1 if higher is better, -1 if lower is better, and 0 if it is unknown."""
        return 1 if self.has_chance_level else 0  # Accuracy and confidence, for example, have a chance level.

    @property
    def treats_outputs_as_logits(self) -> bool:
        """Whether the measure treats the outputs as logits, instead of using only their ranking."""
        return self.uses_class_outputs

    @property
    def ignores_temperature(self) -> bool:
        """Whether dividing the outputs by a temperature leaves the value unchanged."""
        return False

    @property
    def reads_features(self) -> bool:
        """Whether the measure needs the network's penultimate features."""
        return False

    @property
    def probe_fit(self) -> ProbeFit | None:
        """How the measure fits a classifier under each condition, or None if it fits none.

        Such a classifier can learn the label from a condition that depends on the label. The check for label leaks
        therefore looks for a control that fits the same classifier.
        """
        return None

    @property
    def scored_images_phrase(self) -> str:
        """A phrase for the scored images, such as "test images in class 3"."""
        return describe_split_images(self.split) + ("" if self.class_ is None else f" in class {self.class_}")

    def describe_for_prompts(self, has_choices: bool) -> InlineText:
        """Describe the measure of a language model's answers, which may be chosen among the data's `choices`."""
        return self.describe()

    def canonicalize(self, resolve_split: SplitLookup) -> Self:
        """Return a copy with canonical split names, in which `class_` has become part of the split.

        The result contains no name that the plan chose, so it can identify a trial in the store. It has no `task_scale`
        either, which only the analysis applies. A subclass with further options naming a split must extend this method.
        """
        key_for_errors = "split"
        split = self._restrict_to_class(resolve_split(self.split, key_for_errors))
        return replace(self, split=split, class_=None, task_scale=None)

    def resolve_layers(self, layers: Sequence[str], measure_name: str, model_name: str) -> Self:
        """Check the layer that the measure names against a model's normalisation layers, or choose a default.

        Args:
            layers: The names of the model's normalisation layers.
            measure_name: The measure's name in the plan, for error messages.
            model_name: The model's name in the plan, for error messages.

        Returns:
            The measure with any default layer filled in.

        Raises:
            InputError: If the measure needs a layer that the model does not have.
        """
        return self

    def without_reporting_options(self) -> Self:
        """Return the measure without the options that have no effect on the computed value."""
        return self

    def estimate_costs(self, split_sizes: Mapping[str, int], class_count: int) -> CostsByKey:
        """Estimate the cost under one condition, given the size of each split and the number of classes."""
        return {split: split_sizes[split] for split in self.splits}

    def _restrict_to_class(self, split: str) -> str:
        return split if self.class_ is None else SplitSelection(of=split, classes=(self.class_,)).canonical_name(split)


class MeasureWithReference(Measure):
    """Base class of the measures that also need the network's outputs under a second condition, their reference."""

    @property
    @abstractmethod
    def reference_condition_name(self) -> str | None:
        """The name of the reference condition, or None if the reference is the unchanged network."""

    @abstractmethod
    def with_reference_steps(self, condition_steps: tuple[Step, ...]) -> "MeasureWithReference":
        """Return the measure with the steps of its reference condition attached."""


def check_range(bounds: tuple[float, ...] | None) -> None:
    """Raise `InputError` unless the `range` option is None or two increasing numbers."""
    if bounds is not None and (len(bounds) != 2 or bounds[0] >= bounds[1]):
        raise InputError(
            f'"range" must be two numbers, the smaller one first, but is {list(bounds)}.',
            "For example, write range: [0, 1].",
            code="invalid_range",
            where=("range",),
        )
