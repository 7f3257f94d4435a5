"""The traits by which every stage knows a step of a condition, without asking for its class."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Literal, NamedTuple, Self

from hypotest.spec.conditions.anatomy import Anatomy
from hypotest.spec.conditions.statistics import Estimate
from hypotest.spec.data import Data
from hypotest.spec.errors import Where
from hypotest.spec.flaws import Flaw
from hypotest.spec.kinds import Kind, Meaning

Changes = Literal["statistics", "outputs", "activations", "network", "images", "labels"]


class Sweep(NamedTuple):
    """A family over the parts of a network."""

    caption: str
    """What a figure says of its members."""
    apart: bool
    """Whether each member acts on one part alone."""
    axis: str
    """What the parts are."""


class Step(Kind):
    """One thing that is done to a finished network or its inputs, never to its weights."""

    changes: ClassVar[Changes]
    """What it changes. Only "network" gives another network than the one that all conditions share."""
    is_applied: ClassVar[bool] = True
    """Whether it has a torch half. One that has none stands for other steps."""
    is_rehearsed: ClassVar[bool] = False
    """Whether it is tried on the network before the lock, as a user's function always is."""
    perturbs: ClassVar[bool] = False
    """Whether a measure under it is about robustness, and so is also taken without it."""
    shuffles: ClassVar[bool] = False
    """Whether it parts the images from their labels, as a control for label leaks does."""
    follows_gradient: ClassVar[Literal["outputs", "features"] | None] = None
    """What it differentiates in the pixels, if anything."""
    other_data_key: ClassVar[Where] = ()
    """The keys that lead to `other_data` in its entry."""
    remark: ClassVar[str] = ""
    """A paragraph that the methods print once, if any condition has this kind."""
    axes: ClassVar[Mapping[str, str]] = {}
    """What a figure's axis says of an option that is swept."""

    source: str | None = None
    """The model on whose network it makes images, if that is another."""
    referred: tuple["Step", ...] = ()
    """The steps of the condition that it `refers_to`, once that is looked up."""

    @property
    def reads_label(self) -> bool:
        """Whether an image's true label has a say in what is done to it."""
        return False

    @property
    def chosen_by_label(self) -> str | None:
        """What the true label chooses for an image, where a reader should be told of that."""
        return "what is done to it" if self.reads_label else None

    @property
    def is_random(self) -> bool:
        """Whether the seed can have a say in what it does."""
        return True

    @property
    def is_drawn_once(self) -> bool:
        """Whether one random draw acts on the whole test set, so that only several seeds show how much it matters."""
        return False

    @property
    def is_idle(self) -> bool:
        """Whether its options let it do nothing, so that it is left out."""
        return False

    @property
    def is_on_network(self) -> bool:
        """Whether it leaves images and labels alone."""
        return self.changes not in ("images", "labels")

    @property
    def is_white_box(self) -> bool:
        """Whether it makes images on the very network that they are for."""
        return self.follows_gradient is not None and not self.source

    @property
    def untrainable(self) -> tuple[str, str] | None:
        """Why no network can be trained under it, and the remedy."""
        if self.is_on_network:
            return "it changes a finished network.", "Train under what changes only the images or their labels."
        return None

    @property
    def cost(self) -> int:
        """The forward passes that it takes to make one image."""
        return 0

    @property
    def splits(self) -> tuple[str, ...]:
        """The splits of the model's data that it looks at, beside those that are measured."""
        return ()

    @property
    def estimate(self) -> Estimate | None:
        """The table of statistics that it needs."""
        return None

    @property
    def other_data(self) -> Data | None:
        """The data that it reads beside the model's own."""
        return None

    @property
    def named_data(self) -> Data | None:
        """The other data as the plan names it, which must exist for a run."""
        return self.other_data

    @property
    def swept(self) -> Sweep | None:
        """The family that it is, if it sweeps parts of the network."""
        return None

    @property
    def averages_over(self) -> str | None:
        """The split through which it takes one pass, together with the other conditions that do."""
        return None

    @property
    def counts_channels_in(self) -> tuple[str, ...]:
        """The names or globs of the layers whose channels it needs counted."""
        return ()

    @property
    def cluster(self) -> int:
        """The number of examples whose outputs it makes depend on each other, if any do."""
        return 0

    @property
    def refers_to(self) -> str | None:
        """The name of another condition, or of a column of the data, from which it takes something."""
        return None

    @property
    def matches(self) -> tuple[str, tuple[str, ...] | None] | None:
        """The condition of which it is the matched control, and the layers that it draws from."""
        return None

    @property
    def sites_ablated(self) -> "Step | None":
        """The ablation of particular sites that it is, or of which it is the matched control."""
        return None

    @property
    def drawn_from(self) -> frozenset[str]:
        """The layers in which it draws sites at random."""
        return frozenset()

    def referring(self, listed: tuple["Step", ...] | None) -> Self:
        """The step with the steps of the condition that it refers to. None says that the name is no condition's."""
        return self

    def as_control(self, anatomy: Anatomy, among: Sequence[str] | None) -> Self:
        """Its matched control. A step that ablates no sites stays as it is."""
        return self

    def with_source(self, source: str | None) -> Self:
        return replace(self, source=source)  # type: ignore[type-var]

    def spelled(self, meaning: Meaning) -> Self:
        """The step without any name from the plan, and in the one form that equal steps share."""
        return self

    def pinned(self, content_of: Callable[[Data], str | None]) -> Self:
        """The step with the digest of its other data, where that is known, in the place of a path."""
        return self

    def members(self, anatomy: Anatomy) -> tuple[str, ...] | None:
        """The labels of the family that it is on this network, if it sweeps its parts."""
        return None

    def on_layers(self, anatomy: Anatomy, label: str | None, earlier: Sequence["Step"]) -> Self | None:
        """The step with its layers named one by one, or None if it can do nothing there. `label` is a member's."""
        return self

    def check_layers(self, name: str, layers: Sequence[str], whose: str) -> None:
        """Raise if the condition `name` names a layer that is not among these."""

    def replaces_statistics(self, layers: Sequence[str]) -> bool:
        """Whether nothing is left of the stored statistics of these layers."""
        return False

    def includes(self, other: "Step") -> bool:
        """Whether it does at least all that the other does."""
        return self == other

    def flaws(self, name: str, earlier: Sequence["Step"]) -> Iterable[Flaw]:
        """The flaws that its options show, in the condition `name` and after the `earlier` steps."""
        return ()

    def notes(self, name: str, model: str, sizes: Mapping[str, int], classes: int, has_gaps: bool) -> Iterable[str]:
        """What a reader should know of its trials on that model, from the sizes of the splits."""
        return ()


def sources(listed: Iterable[Step]) -> tuple[str, ...]:
    """The models on whose networks these steps make images, one for each such step."""
    return tuple(step.source for step in listed if step.source)


def with_referred(listed: Iterable[Step]) -> Iterator[Step]:
    """The steps, each followed by those of the condition that it refers to."""
    for step in listed:
        yield step
        yield from with_referred(step.referred)


def behind_images(listed: tuple[Step, ...]) -> tuple[Step, ...]:
    """The steps that have a say in the images and labels which come out of them all."""
    last = max((position for position, step in enumerate(listed) if step.is_white_box), default=0)
    return listed[:last] + tuple(step for step in listed[last:] if not step.is_on_network)


def bearing_on(estimate: Estimate, earlier: tuple[Step, ...]) -> tuple[Step, ...]:
    """The earlier steps that change a table of statistics, which is estimated with batch statistics.

    Swaps do so only through an attack that saw them.
    """
    images = behind_images(earlier) if estimate.sample and not estimate.sample.data else ()
    return tuple(step for step in earlier if step.changes in ("network", "activations") or step in images)
