"""The base classes of steps, and helpers that work on sequences of steps.

`Step` declares what can be asked of every step. Its members have neutral defaults, so a new kind of step overrides only
those that apply to it. What applies to one group of steps is declared by that group's class, such as
`InputOptimizationStep`, `Swap` or `Ablate`, and callers select those steps with `isinstance`.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Literal, Self

from hypotest.spec.conditions.statistics import StatisticsRequest
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import KeyPath
from hypotest.spec.flaws import Flaw
from hypotest.spec.kinds import Kind, SplitLookup
from hypotest.spec.notes import Note
from hypotest.spec.targets import ANY_TARGET_TYPE, ONLY_CLASSES, TargetTypeName

ModifiedPart = Literal["statistics", "outputs", "activations", "network", "inputs", "labels"]
"""What a step modifies. "statistics" are those of the normalisation layers."""


class Step(Kind):
    """One intervention on a trained network or on its inputs. A step never changes the model's weights.

    A step starts out with its options as the plan writes them. `canonicalize` then replaces the plan's names of splits
    by their canonical names. For swaps and ablations, `sources/networks/conditions.py` also expands the layer patterns
    for each network. A subclass may override a property with a constant.
    """

    modified_part: ClassVar[ModifiedPart]
    """What the step modifies. A step that modifies the "network" gets a copy of it. All others share one network."""
    needs_dry_run: ClassVar[bool] = False
    """Whether the step is tried on a few examples before the plan is locked. User-defined steps are always tried."""
    tests_robustness: ClassVar[bool] = False
    """Whether the step tests robustness, in which case the accuracy without the step is also recorded."""

    @property
    def methods_paragraph(self) -> str:
        """A paragraph that the report's methods section prints once if any condition uses this kind of step."""
        return ""

    @property
    def reads_label(self) -> bool:
        """Whether what the step does to an example depends on the example's true label."""
        return False

    @property
    def target_types(self) -> tuple[TargetTypeName, ...]:
        """The target types of the data on which the step can be used.

        By default, a step is only for classification if it reads or changes the labels, or changes the logits.
        """
        needs_classes = self.reads_label or self.modified_part in ("labels", "outputs")
        return ONLY_CLASSES if needs_classes else ANY_TARGET_TYPE

    @property
    def label_dependence_phrase(self) -> str | None:
        """A phrase for what depends on an example's true label under this step, such as "its statistics".

        The report warns that the condition uses the true label, and this phrase completes the warning. It is None if no
        warning is needed.
        """
        return "what is done to it" if self.reads_label else None

    @property
    def is_random(self) -> bool:
        """Whether what the step does can depend on the seed."""
        return True

    @property
    def has_shared_random_draw(self) -> bool:
        """Whether the step makes one random choice for the whole test set, such as a sample to estimate statistics on.

        The variance that such a choice causes cannot be estimated from the examples of a single seed.
        """
        return False

    @property
    def is_no_op(self) -> bool:
        """Whether the options make the step do nothing, in which case it is dropped from its condition."""
        return False

    @property
    def acts_on_network(self) -> bool:
        """Whether the step acts on the network, leaving the images and labels unchanged."""
        return self.modified_part not in ("inputs", "labels")

    @property
    def is_white_box(self) -> bool:
        """Whether the step generates images from the gradients of the very network that is then measured on them."""
        return False

    @property
    def splits(self) -> tuple[str, ...]:
        """The splits of the model's data that the step reads, in addition to those being measured."""
        return ()

    def canonicalize(self, resolve_split: SplitLookup) -> Self:
        """Return a copy with canonical split names, in a form that is equal for equivalent steps.

        `resolve_split` maps the plan's name of a split to its canonical name. The result contains no split name that
        the plan chose, so it can identify a trial in the store.
        """
        return self

    def find_flaws(self, condition_name: str, earlier_steps: Sequence["Step"]) -> Iterable[Flaw]:
        """Return the flaws that are evident from the step's options and the steps before it in its condition."""
        return ()

    def find_notes(
        self,
        condition_name: str,
        model_name: str,
        split_sizes: Mapping[str, int],
        class_count: int,
        has_missing_values: bool,
    ) -> Iterable[Note]:
        """Return notes for the report about this step's trials on one model.

        Args:
            condition_name: The name of the condition.
            model_name: The name of the model.
            split_sizes: The number of examples in each split.
            class_count: The number of classes.
            has_missing_values: Whether some of the trials have no value.
        """
        return ()


class InputOptimizationStep(Step):
    """Base class of the steps that generate images by following a network's gradient with respect to the pixels."""

    selector_key = "attack"  # The key with which a plan writes such a step.
    modified_part = "inputs"
    tests_robustness = True

    source: str | None
    """The model on whose network the step generates images, if that is not the model being measured."""

    @property
    def is_white_box(self) -> bool:
        return not self.source

    @property
    @abstractmethod
    def cost_per_example(self) -> int:
        """The cost of generating one image, in forward passes."""

    def with_source(self, source: str | None) -> Self:
        """Return a copy with another `source`."""
        return replace(self, source=source)  # type: ignore[type-var]


class ExtraDataStep(Step):
    """Base class of the steps that can read a data set in addition to the model's."""

    extra_data_key_path: ClassVar[KeyPath]
    """Where the step's entry in the plan names that data set, such as `("swap", "data")`. Errors point there."""

    @property
    @abstractmethod
    def extra_data(self) -> DataOptions | None:
        """The additional data set, or None if the step's options name none."""

    @abstractmethod
    def with_data_hash(self, get_data_hash: Callable[[DataOptions], str | None]) -> Self:
        """Return a copy that identifies its extra data by content hash instead of by path, if the hash is known.

        `get_data_hash` takes the options of a data set, and returns the hash of its content or None.
        """


def source_models(step_list: Iterable[Step]) -> tuple[str, ...]:
    """Return the `source` model of each step that has one, in order and including repeats."""
    return tuple(step.source for step in step_list if isinstance(step, InputOptimizationStep) and step.source)


def steps_affecting_inputs(step_list: tuple[Step, ...]) -> tuple[Step, ...]:
    """Return the steps that influence the final images and labels of a condition.

    A step that acts on the network influences the images only if a white-box attack follows it, because the attack then
    uses the gradients of the changed network.
    """
    # Every step before the last white-box attack is kept. Without such an attack, the index 0 keeps none of them.
    last_attack_index = max((index for index, step in enumerate(step_list) if step.is_white_box), default=0)
    later_input_steps = tuple(step for step in step_list[last_attack_index:] if not step.acts_on_network)
    return step_list[:last_attack_index] + later_input_steps


def steps_affecting_statistics(request: StatisticsRequest, earlier: tuple[Step, ...]) -> tuple[Step, ...]:
    """Return the `earlier` steps that influence the estimation of normalisation statistics.

    While statistics are estimated, the network normalises with batch statistics and ignores its running ones. An
    earlier swap therefore matters only if it influenced an attack whose images the estimate uses.
    """
    # Earlier steps change the images only if the request names a sample of the model's own data. A request without
    # a `sample` (class or sham statistics) uses unchanged training images, and another data set is also left unchanged.
    uses_changed_inputs = request.sample and not request.sample.data  # `data` is set only for another data set.
    input_steps = steps_affecting_inputs(earlier) if uses_changed_inputs else ()
    return tuple(step for step in earlier if step.modified_part in ("network", "activations") or step in input_steps)
