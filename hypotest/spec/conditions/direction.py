"""The base class of the steps that act along a direction in a layer's activations.

A direction is a vector with one number for each channel of a layer. `AddDirection` adds it to the layer's output, and
`AblateDirection` projects it out. Both choose their layers and token positions as an ablation does, so they leave that
to an ablation of the same sites (`site_selection`).
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from hypotest.spec.conditions.ablate import Ablate
from hypotest.spec.conditions.ablation import ResolvedAblation
from hypotest.spec.conditions.base import ExtraDataStep, Step
from hypotest.spec.conditions.network_structure import NetworkStructure, SweepDescription
from hypotest.spec.conditions.positions import PositionOption, describe_positions
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import InlineText, code_span, format_list
from hypotest.spec.kinds import SplitLookup
from hypotest.spec.options import internal_option, option

VECTOR_FILE_DESCRIPTION = (
    "a .npy, .npz, .pt or .safetensors file, relative to the plan, with one number for each channel. If the file holds "
    "several vectors, write FILE#KEY"
)
"""How the reference describes the option that names the vector's file."""

_SweepKeyword = Literal["each_layer", "each_position"]


@dataclass(frozen=True, kw_only=True)
class DirectionStep(ExtraDataStep):
    """Base class of the steps that change the outputs of layers along a vector from a file."""

    layers: tuple[str, ...] = option(
        "The names or glob patterns of the modules whose outputs are changed", min_length=1
    )
    position: PositionOption = option(
        "The token positions to change: first, last, indices, or {column: NAME}, as for an ablation. By default all "
        "are changed",
        None,
    )
    sweep: tuple[_SweepKeyword, ...] | _SweepKeyword | None = option(
        "Turns the condition into a family with one member for each layer or token position: each_layer, "
        "each_position, or both in a list for a grid",
        None,
    )
    is_matched_control: bool = internal_option(False)
    """Whether each example gets a random vector of the same norm in place of the vector in the file."""
    is_sweep_member: bool = internal_option(False)
    """Whether the step is a member of a sweep, which may include sites that the outputs do not depend on."""

    modified_part = "activations"
    needs_dry_run = True  # The step is tried on a few examples before the plan is locked.
    is_usable_in_plans = False  # A plan can use only the subclasses.
    # A paragraph for the report's description of the methods.
    methods_paragraph = (
        "The matched control of a direction replaces its vector by one of the same norm, whose direction is drawn "
        "uniformly at random for each seed and image, and is the same at all layers and positions."
    )

    def __post_init__(self) -> None:
        # Building the ablation validates "position" and "sweep", and puts the sweep's keywords in a fixed order.
        object.__setattr__(self, "sweep", self.site_selection.sweep)

    @property
    def path(self) -> str:
        """The vector's file, as the plan writes it."""
        return str(getattr(self, self._path_key))

    @property
    def _path_key(self) -> str:
        """The name of the subclass's option that holds the vector's file."""
        return str(self.extra_data_key_path[0])  # Each subclass sets this key path, for example to ("add",).

    @property
    def extra_data(self) -> DataOptions:
        """The vector's file, described as a data set that the step reads in addition to the model's data."""
        return DataOptions(path=self.path)

    def with_data_hash(self, get_data_hash: Callable[[DataOptions], str | None]) -> Self:
        """Return a copy in which the hash of the vector, if it is known, takes the place of its path."""
        return replace(self, **{self._path_key: get_data_hash(self.extra_data) or self.path})  # type: ignore[arg-type]

    @property
    def is_random(self) -> bool:
        return self.is_matched_control

    @property
    def site_selection(self) -> ResolvedAblation:
        """An ablation of the layers and positions at which this step acts."""
        return ResolvedAblation(
            ablate="zero",
            layers=self.layers,
            position=self.position,
            sweep=self.sweep,
            is_sweep_member=self.is_sweep_member,
        )

    def _with_sites_of(self, ablation: ResolvedAblation) -> Self:
        return replace(
            self, layers=ablation.layers or (), position=ablation.position, is_sweep_member=ablation.is_sweep_member
        )

    def canonicalize(self, resolve_split: SplitLookup) -> Self:
        """Return a copy whose layers and positions are in the standard form that an ablation of them would have."""
        return self._with_sites_of(self.site_selection.canonicalize(resolve_split))

    @property
    def sweep_description(self) -> SweepDescription | None:
        """The description of the sweep over layers or positions, or None if there is no such sweep."""
        sweep = self.site_selection.sweep_description
        return sweep._replace(caption=sweep.caption.replace("ablated", "changed")) if sweep else None

    def sweep_labels(self, structure: NetworkStructure) -> tuple[str, ...]:
        """Return the label of each member of the sweep on this network."""
        return self.site_selection.sweep_labels(structure)

    def resolve_layers(self, structure: NetworkStructure, label: str | None) -> Self:
        """Return the step, or its sweep member `label`, with the exact module names of one network."""
        return replace(self._with_sites_of(self.site_selection.resolve_layers(structure, label)), sweep=None)

    def to_matched_control(self, structure: NetworkStructure, among: Sequence[str] | None) -> Self:
        """Return the same step with random vectors in place of its own.

        The option `among` lists the layers from which an ablation's control draws its sites, so it does not apply here.
        """
        if among:
            raise InputError(
                '"among" cannot be used to match a direction',
                'Remove "among". The control acts on the same layers, with random vectors.',
                code="among_with_direction",
                where=("among",),
            )
        return replace(self, is_matched_control=True)

    @property
    def matched_step_or_self(self) -> Self:
        """For a matched control, the step that it matches. Otherwise this step itself.

        The property has the same name as in `ResolvedAblation`, so that callers can treat both classes alike.
        """
        return replace(self, is_matched_control=False)

    def canonical_form(self) -> Self:
        """Return a copy that does not record whether the step came from a sweep.

        Store keys use this copy, so that a member of a sweep shares its trials with the same step written on its own.
        """
        return replace(self, is_sweep_member=False)

    @abstractmethod
    def _describe_action(self) -> InlineText:
        """Return the start of a sentence that ends with "the output of" some layers."""

    def describe(self) -> InlineText:
        # For example, "layer", or "layer at one position" for a grid.
        swept_part = " at one ".join(self.site_selection.swept_nouns)
        return [
            self._describe_action(),
            " the output of ",
            code_span(format_list(self.layers, max_items=200)),
            ".",
            describe_positions(self.position),
            f" Each member of the family changes one {swept_part} alone." if self.sweep else "",
        ]


StepWithMatchedControl = ResolvedAblation | DirectionStep
"""The steps for which `like` builds a matched control."""


def list_site_selections(step_list: Iterable[Step]) -> list[Ablate]:
    """Return the ablations among the steps, and for each direction an ablation of the same sites."""
    selections = (step.site_selection if isinstance(step, DirectionStep) else step for step in step_list)
    return [selection for selection in selections if isinstance(selection, Ablate)]
