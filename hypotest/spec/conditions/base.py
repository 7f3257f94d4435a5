"""The base class of steps, and helpers that work on sequences of steps.

Other packages learn what a step does from the properties declared here instead of checking its class. Every property
has a neutral default, so a new kind of step overrides only those that apply to it.

Two terms recur. A site is a layer, channel or attention head that an ablation acts on. A matched control repeats an
ablation on the same number of other sites, drawn at random.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Literal, NamedTuple, Self

from hypotest.spec.conditions.network_structure import NetworkStructure
from hypotest.spec.conditions.statistics import StatisticsRequest
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import KeyPath
from hypotest.spec.flaws import Flaw
from hypotest.spec.kinds import Kind, SplitLookup
from hypotest.spec.notes import Note

StepTarget = Literal["statistics", "outputs", "activations", "network", "images", "labels"]
"""What a step modifies. "statistics" are those of the normalisation layers, and "images" includes text inputs."""


class SweepDescription(NamedTuple):
    """How to plot a sweep that has one member per layer, head or channel of a network.

    Attributes:
        caption: The figure's explanation of what each member does.
        is_one_at_a_time: Whether each member acts on a single part, as opposed to a growing range of parts.
        axis: The name of the parts, such as "layer" or "head".
    """

    caption: str
    is_one_at_a_time: bool
    axis: str


class Step(Kind):
    """One intervention on a trained network or on its inputs. A step never changes the model's weights.

    A step is read from the plan and then resolved. `canonicalize` removes the plan's names for splits,
    `with_referred_steps` attaches any other condition that the step names, and `resolve_layers` expands patterns to the
    layers of one network. Subclasses may replace a property with a constant.
    """

    changes: ClassVar[StepTarget]
    """What the step modifies. Only "network" steps work on a private copy. The others share one network."""
    has_implementation: ClassVar[bool] = True
    """Whether the step has a torch implementation. A step without one is replaced by other steps before it runs."""
    needs_dry_run: ClassVar[bool] = False
    """Whether the step is tried on the network before the plan is locked. User-defined steps always are."""
    tests_robustness: ClassVar[bool] = False
    """Whether the step tests robustness, in which case the accuracy without the step is also recorded."""
    shuffles_images: ClassVar[bool] = False
    """Whether the step breaks the pairing of images and labels, as a control for label leaks does."""
    gradient_target: ClassVar[Literal["outputs", "features"] | None] = None
    """What the step differentiates with respect to the input pixels, or None if it takes no such gradient."""
    extra_data_keys: ClassVar[KeyPath] = ()
    """The YAML keys, within the step's entry, that lead to the option behind `extra_data`."""
    methods_paragraph: ClassVar[str] = ""
    """A paragraph that the report's methods section prints once if any condition uses this kind of step."""
    axis_labels: ClassVar[Mapping[str, str]] = {}
    """Axis labels for figures that sweep an option of this step, by option name."""

    source: str | None = None
    """The model on whose network the step generates images, if that is not the model being measured."""
    referred: tuple["Step", ...] = ()
    """The steps of the condition named by `referred_name`, once `with_referred_steps` has attached them."""

    @property
    def reads_label(self) -> bool:
        """Whether what the step does to an example depends on the example's true label."""
        return False

    @property
    def label_dependence_phrase(self) -> str | None:
        """A phrase for what the true label selects, such as "its statistics". None if no note is needed."""
        return "what is done to it" if self.reads_label else None

    @property
    def is_random(self) -> bool:
        """Whether what the step does can depend on the seed."""
        return True

    @property
    def has_shared_random_draw(self) -> bool:
        """Whether one random draw affects the whole test set, so that its variance shows only across seeds."""
        return False

    @property
    def is_no_op(self) -> bool:
        """Whether the options make the step do nothing, in which case it is dropped from its condition."""
        return False

    @property
    def acts_on_network(self) -> bool:
        """Whether the step acts on the network, leaving the images and labels unchanged."""
        return self.changes not in ("images", "labels")

    @property
    def is_white_box(self) -> bool:
        """Whether the step generates images from the gradients of the very network that is then measured on them."""
        return self.gradient_target is not None and not self.source

    @property
    def training_objection(self) -> tuple[str, str] | None:
        """The reason and the remedy if this step cannot be used in `train: {under: ...}`, or None if it can."""
        if self.acts_on_network:
            return "it changes a finished network.", "Train under what changes only the images or their labels."
        return None

    @property
    def cost_per_image(self) -> int:
        """The cost of generating one image, in forward passes."""
        return 0

    @property
    def splits(self) -> tuple[str, ...]:
        """The splits of the model's data that the step reads, in addition to those being measured."""
        return ()

    @property
    def statistics_request(self) -> StatisticsRequest | None:
        """The normalisation statistics that must be estimated for this step, if any."""
        return None

    @property
    def extra_data(self) -> DataOptions | None:
        """The data set that the step reads in addition to the model's, if any."""
        return None

    @property
    def declared_extra_data(self) -> DataOptions | None:
        """The extra data as the plan names it, which must exist for a run. It may be the folder around `extra_data`."""
        return self.extra_data

    @property
    def layer_sweep(self) -> SweepDescription | None:
        """The description of the step's sweep over layers, heads or channels, or None if it has no such sweep."""
        return None

    @property
    def mean_activation_split(self) -> str | None:
        """The split over which the step averages activations. Steps that name the same split share one pass over it."""
        return None

    @property
    def layers_needing_channel_count(self) -> tuple[str, ...]:
        """The names or globs of the layers whose channels must be counted before the step can be resolved."""
        return ()

    @property
    def cluster_size(self) -> int:
        """The size of the batches within which the step makes outputs depend on each other, or 0 if it does not."""
        return 0

    @property
    def referred_name(self) -> str | None:
        """The name of another condition, or of a data column, from which the step takes activations."""
        return None

    @property
    def control_target(self) -> tuple[str, tuple[str, ...] | None] | None:
        """For a matched control, the name of the condition to match and the layers to draw from. Otherwise None."""
        return None

    @property
    def underlying_ablation(self) -> "Step | None":
        """The step itself if it is a resolved ablation, the ablation it matches if it is a control, and else None."""
        return None

    @property
    def control_pool_layers(self) -> frozenset[str]:
        """The layers from which a matched control draws its random sites."""
        return frozenset()

    def with_referred_steps(self, referred_steps: tuple["Step", ...] | None) -> Self:
        """Return the step with the steps of the condition named by `referred_name` attached.

        `referred_steps` is None if no condition has that name, which is then taken to be a data column.
        """
        return self

    def to_matched_control(self, structure: NetworkStructure, among: Sequence[str] | None) -> Self:
        """Return the matched control of this step, drawing from the layers `among` if they are given.

        A step that is not an ablation is returned unchanged.
        """
        return self

    def with_source(self, source: str | None) -> Self:
        """Return a copy with another `source`. Only steps that have this option support it."""
        return replace(self, source=source)  # type: ignore[type-var]

    def canonicalize(self, resolve_split: SplitLookup) -> Self:
        """Return a copy with canonical split names, in a form that is equal for equivalent steps.

        The result contains no split name that the plan chose, so it can identify a trial in the store.
        """
        return self

    def with_data_hash(self, get_data_hash: Callable[[DataOptions], str | None]) -> Self:
        """Return a copy that identifies its extra data by content hash instead of by path, if the hash is known."""
        return self

    def sweep_labels(self, structure: NetworkStructure) -> tuple[str, ...] | None:
        """Return the label of each member of the step's `layer_sweep` on this network, or None if there is no sweep."""
        return None

    def resolve_layers(self, structure: NetworkStructure, label: str | None, earlier: Sequence["Step"]) -> Self | None:
        """Return the step with its layer patterns expanded to the exact layer names of one network.

        Args:
            structure: The layers of the network.
            label: The label of the sweep member to return, or None if the step has no `layer_sweep`.
            earlier: The resolved steps that precede this one in the condition.

        Returns:
            The resolved step, or None if the step would have no effect on this network.

        Raises:
            InputError: If the step names a part that the network does not have.
        """
        return self

    def check_layer_names(self, name: str, layers: Sequence[str], owner: str) -> None:
        """Raise `InputError` if the step names a normalisation layer that is not among `layers`.

        `name` is the name of the condition and `owner` describes the model. Both are used in the message.
        """

    def replaces_all_statistics(self, layers: Sequence[str]) -> bool:
        """Return whether the step completely replaces the running statistics of all these layers."""
        return False

    def subsumes(self, other: "Step") -> bool:
        """Return whether this step does at least everything that `other` does."""
        return self == other

    def find_flaws(self, name: str, earlier: Sequence["Step"]) -> Iterable[Flaw]:
        """Return the flaws evident from the step's options, in the condition `name` and after the `earlier` steps."""
        return ()

    def find_notes(
        self, name: str, model: str, sizes: Mapping[str, int], classes: int, has_gaps: bool
    ) -> Iterable[Note]:
        """Return notes for the report about this step's trials on one model.

        Args:
            name: The name of the condition.
            model: The name of the model.
            sizes: The number of examples in each split.
            classes: The number of classes.
            has_gaps: Whether some of the trials have no value.
        """
        return ()


def source_models(step_list: Iterable[Step]) -> tuple[str, ...]:
    """Return the `source` model of each step that has one, in order and including repeats."""
    return tuple(step.source for step in step_list if step.source)


def walk_steps(step_list: Iterable[Step]) -> Iterator[Step]:
    """Yield each step, followed recursively by the steps of the condition that it refers to."""
    for step in step_list:
        yield step
        yield from walk_steps(step.referred)


def steps_affecting_inputs(step_list: tuple[Step, ...]) -> tuple[Step, ...]:
    """Return the steps that influence the final images and labels of a condition.

    A step that acts on the network does so only if a white-box attack comes after it.
    """
    last_attack = max((position for position, step in enumerate(step_list) if step.is_white_box), default=0)
    input_steps = tuple(step for step in step_list[last_attack:] if not step.acts_on_network)
    return step_list[:last_attack] + input_steps


def steps_affecting_statistics(request: StatisticsRequest, earlier: tuple[Step, ...]) -> tuple[Step, ...]:
    """Return the `earlier` steps that influence the estimation of normalisation statistics.

    The estimation runs on batch statistics, so an earlier swap matters only if it influenced an attack whose images are
    used.
    """
    input_steps = steps_affecting_inputs(earlier) if request.sample and not request.sample.data else ()
    return tuple(step for step in earlier if step.changes in ("network", "activations") or step in input_steps)
