"""Options of the `ablate` step, which replaces the activations of layers, channels or attention heads."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.network_structure import SweepDescription
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import InlineText, code_span, describe_split_images, format_list, format_noun_list
from hypotest.spec.kinds import SplitLookup
from hypotest.spec.options import HashableArguments, internal_option, option

_NAMED_POSITIONS = {"first": 0, "last": -1}
# How the report plots each sweep. `axis` is what the x-axis shows, and `caption` is a clause in the figure's caption.
_SWEEP_DESCRIPTIONS = {
    "each_layer": SweepDescription(
        caption="only the layer on the axis is ablated", is_one_at_a_time=True, axis="layer"
    ),
    "each_head": SweepDescription(caption="only one head is ablated at a time", is_one_at_a_time=True, axis="head"),
    "each_channel": SweepDescription(
        caption="only the channel on the axis is ablated", is_one_at_a_time=True, axis="channel"
    ),
}


@dataclass(frozen=True, kw_only=True)
class Ablate(Step):
    """Replaces the outputs of chosen layers, channels or attention heads with zeros or with other activations."""

    ablate: Literal["zero", "mean", "resample", "patch"] = option(
        "What replaces the outputs: zeros (zero), their mean over a split (mean), the activations of a random example "
        "(resample), or those of the same example under another condition or with another text (patch)"
    )
    from_: str | None = option(
        "Where the replacement comes from. For mean and resample it is a split, by default train. For patch it is a "
        "condition or a column of texts",
        None,
    )
    layers: tuple[str, ...] | None = option(
        "The names or glob patterns of the modules whose outputs are replaced", None, min_length=1
    )
    channels: tuple[int, ...] | None = option(
        "The channels to ablate in each of the layers, numbered from 0. By default all are ablated", None, min_length=1
    )
    heads: dict[str, int | tuple[int, ...]] | None = option(
        'The attention heads to ablate, as {LAYER: [HEAD, ...]}, in place of "layers". LAYER is the name or number of '
        "an attention layer. Layers and heads are numbered from 0",
        None,
    )
    position: tuple[int | Literal["first", "last"], ...] | None = option(
        "The token positions to ablate: first, last, or indices, where 0 is the first token and -1 the last. By "
        "default all are ablated",
        None,
        min_length=1,
    )
    sweep: Literal["each_layer", "each_head", "each_channel"] | None = option(
        "Turns the condition into a family with one member for each layer, head or channel", None
    )
    mean_per_token_position: bool = internal_option(False, stored_as="by_position")
    """Whether `ablate: mean` on texts computes a separate mean for each token position.

    In plans that were locked before format 3, all positions share one mean.
    """

    yaml_key = "ablate"
    changes = "activations"
    needs_dry_run = True
    methods_paragraph = (
        "The replacement activations come from forward passes in which none of the condition's other ablations is "
        "applied. An attention head is ablated at its output, before the outputs of the heads are merged."
    )

    def __post_init__(self) -> None:
        if self.heads is not None:
            head_lists = {layer: [heads] if isinstance(heads, int) else heads for layer, heads in self.heads.items()}
            if not head_lists or any(not heads or min(heads) < 0 for heads in head_lists.values()):
                remedy = "List at least one head for each layer, numbered from 0, as in heads: {7: [3, 9]}."
                raise InputError(
                    '"heads" is empty, or contains an empty list or a negative head number.',
                    remedy,
                    code="invalid_head_list",
                    where=("heads",),
                )
            sorted_heads = {layer: tuple(sorted(set(heads))) for layer, heads in head_lists.items()}
            object.__setattr__(self, "heads", HashableArguments(sorted_heads))
        if self.channels:
            if min(self.channels) < 0:
                raise InputError(
                    f'"channels" contains {min(self.channels)}, but channels are numbered from 0.',
                    "Use channel numbers of 0 or more.",
                    code="negative_channel_index",
                    where=("channels",),
                )
            object.__setattr__(self, "channels", tuple(sorted(set(self.channels))))
        self._check_sites()
        if self.ablate == "patch" and not self.from_:
            remedy = (
                'Add "from" with the name of a condition, as in from: intact, or of a data column that holds other '
                "texts."
            )
            raise InputError(
                '"ablate: patch" needs "from", which says where the activations are taken from.',
                remedy,
                code="patch_without_source",
                where=("ablate",),
            )
        if self.ablate == "zero" and self.from_:
            raise InputError(
                '"from" has no effect with "ablate: zero".',
                'Remove "from".',
                code="option_has_no_effect",
                where=("from",),
            )

    def _check_sites(self) -> None:
        """Check that the options say where to ablate, and do not mix heads with layers or channels."""
        ablates_heads = bool(self.heads) or self.sweep == "each_head"
        if not (self.layers or ablates_heads):
            remedy = "Add layers: [NAME], or heads: {LAYER: [HEAD]}, or sweep: each_head."
            raise InputError(
                "this ablation does not say where it acts: it names no layers and no attention heads.",
                remedy,
                code="ablation_without_sites",
                where=("ablate",),
            )
        if self.heads and self.layers:
            remedy = (
                "Define one condition for the layers and one for the heads, and combine them in a list, as in both: "
                "[first, second]."
            )
            raise InputError(
                'an ablation takes "layers" or "heads", not both.', remedy, code="layers_and_heads", where=("heads",)
            )
        if ablates_heads and (self.channels or self.sweep == "each_channel"):
            raise InputError(
                "an ablation cannot select both heads and channels, because a head is always ablated in all its "
                "channels.",
                "Select either heads or channels.",
                code="heads_and_channels",
                where=("ablate",),
            )

    @property
    def is_random(self) -> bool:
        return self.ablate == "resample"

    @property
    def splits(self) -> tuple[str, ...]:
        return (self.from_ or "train",) if self.ablate in ("mean", "resample") else ()

    @property
    def layer_sweep(self) -> SweepDescription | None:
        """The description of the sweep over layers, heads or channels, or None if there is no such sweep."""
        return _SWEEP_DESCRIPTIONS[self.sweep] if self.sweep else None

    @property
    def layers_needing_channel_count(self) -> tuple[str, ...]:
        """The names or globs of the layers whose number of channels is needed to list the sweep's members."""
        if self.sweep == "each_channel" and not self.channels:
            return self.layers or ()
        return ()

    def canonicalize(self, resolve_split: SplitLookup) -> Self:
        # "from" is the key under which the plan names the split, so that an error can point there.
        from_ = resolve_split(self.splits[0], "from") if self.splits else self.from_
        return replace(self, from_=from_, position=self.token_indices)

    def describe(self) -> InlineText:
        split = describe_split_images(self.from_ or "train")
        replacements: dict[str, InlineText] = {
            "zero": "zeros",
            "mean": f"its mean over the {split}",
            "resample": f"the output for one of the {split}, which is drawn at random for each seed and image",
            "patch": ["the output for the same image, taken from ", code_span(str(self.from_))],
        }
        sites: InlineText = [
            "each attention head",
            [" in ", code_span(format_list(self.layers, max_items=200))] if self.layers else "",
        ]
        if self.heads:
            phrases = (
                f"{format_noun_list('head', heads, max_items=200)} of attention layer {layer}"
                for layer, heads in self.heads_by_layer.items()
            )
            sites = "; ".join(phrases)
        elif self.sweep != "each_head":
            channels = f"{format_noun_list('channel', self.channels, max_items=200)} of " if self.channels else ""
            sites = [channels, code_span(format_list(self.layers or (), max_items=200))]
        return [
            "The output of ",
            sites,
            " is replaced by ",
            replacements[self.ablate],
            f". This is done only at the token {format_noun_list('position', self.position)}."
            if self.position
            else ".",
            f" Each member of the family ablates one {self.layer_sweep.axis} alone." if self.layer_sweep else "",
        ]

    @property
    def token_indices(self) -> tuple[int, ...] | None:
        """The sorted token indices to ablate, with "first" as 0 and "last" as -1. None means all tokens."""
        if not self.position:
            return None
        indices = {_NAMED_POSITIONS[token] if isinstance(token, str) else token for token in self.position}
        return tuple(sorted(indices))

    @property
    def heads_by_layer(self) -> Mapping[str, tuple[int, ...]]:
        """The `heads` option with a narrower type. `__post_init__` has already made every value a tuple."""
        return {layer: heads for layer, heads in (self.heads or {}).items() if isinstance(heads, tuple)}
