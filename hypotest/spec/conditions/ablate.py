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
_SWEEP_DESCRIPTIONS = {
    "each_layer": SweepDescription("only the layer on the axis is ablated", is_one_at_a_time=True, axis="layer"),
    "each_head": SweepDescription("only one head is ablated at a time", is_one_at_a_time=True, axis="head"),
    "each_channel": SweepDescription("only the channel on the axis is ablated", is_one_at_a_time=True, axis="channel"),
}


@dataclass(frozen=True, kw_only=True)
class Ablate(Step):
    """Replaces the outputs of some layers, channels or attention heads with other activations."""

    ablate: Literal["zero", "mean", "resample", "patch"] = option(
        "Zeros, the mean over a split, a random example's activations, or the same example's from elsewhere"
    )
    from_: str | None = option(
        "For mean and resample a split, by default train; for patch a condition or a column of texts", None
    )
    layers: tuple[str, ...] | None = option(
        "Names or globs of the modules whose outputs are replaced", None, min_length=1
    )
    channels: tuple[int, ...] | None = option("Only these channels of each layer, from 0", None, min_length=1)
    heads: dict[str, int | tuple[int, ...]] | None = option(
        "Or attention heads, as {LAYER: [heads]}: an attention layer's number or name, and heads, both from 0", None
    )
    position: tuple[int | Literal["first", "last"], ...] | None = option(
        "Only at these tokens: first, last, or numbers, from 0 or back from -1", None, min_length=1
    )
    sweep: Literal["each_layer", "each_head", "each_channel"] | None = option(
        "A family with a member for each layer, head or channel", None
    )
    by_position: bool = internal_option(False)
    """Whether a mean over texts is taken per token position. Before format 3, all tokens shared one mean."""

    yaml_key = "ablate"
    changes = "activations"
    needs_dry_run = True
    methods_paragraph = (
        "The activations that stand in come from passes in which nothing else of the same condition is ablated. "
        "Attention heads, if any, are ablated in their outputs, before those are merged."
    )

    def __post_init__(self) -> None:
        if self.heads is not None:
            head_lists = {layer: [heads] if isinstance(heads, int) else heads for layer, heads in self.heads.items()}
            if not head_lists or any(not heads or min(heads) < 0 for heads in head_lists.values()):
                remedy = "List some heads of each layer, from 0: heads: {7: [3, 9]}."
                raise InputError(
                    '"heads" names no head, or one below 0.', remedy, code="invalid_head_list", where=("heads",)
                )
            sorted_heads = {layer: tuple(sorted(set(heads))) for layer, heads in head_lists.items()}
            object.__setattr__(self, "heads", HashableArguments(sorted_heads))
        if self.channels:
            if min(self.channels) < 0:
                raise InputError(
                    "channels are numbered from 0 up.",
                    "Give their numbers.",
                    code="negative_channel_index",
                    where=("channels",),
                )
            object.__setattr__(self, "channels", tuple(sorted(set(self.channels))))
        self._check_sites()
        if self.ablate == "patch" and not self.from_:
            remedy = 'Add "from": a condition, such as from: intact, or a column of the data with other texts.'
            raise InputError(
                "a patch needs a place to take the activations from.",
                remedy,
                code="patch_without_source",
                where=("ablate",),
            )
        if self.ablate == "zero" and self.from_:
            raise InputError(
                'zeros come from nowhere, so "from" would do nothing.',
                "Remove it.",
                code="option_has_no_effect",
                where=("from",),
            )

    def _check_sites(self) -> None:
        """Check that the options say where to ablate, and do not mix heads with layers or channels."""
        ablates_heads = bool(self.heads) or self.sweep == "each_head"
        if not (self.layers or ablates_heads):
            remedy = "Add layers: [NAME], or heads: {LAYER: [HEAD]}, or sweep: each_head."
            raise InputError(
                "this ablation does not say where it acts.", remedy, code="ablation_without_sites", where=("ablate",)
            )
        if self.heads and self.layers:
            remedy = "Give each a condition of its own, and apply them together with a list: both: [first, second]."
            raise InputError(
                'an ablation takes "layers" or "heads", not both.', remedy, code="layers_and_heads", where=("heads",)
            )
        if ablates_heads and (self.channels or self.sweep == "each_channel"):
            raise InputError(
                "a head is ablated in all its channels.",
                "Ablate heads or channels.",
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
        """The names or globs of the layers whose channels must be counted before the ablation can be resolved."""
        if self.sweep == "each_channel" and not self.channels:
            return self.layers or ()
        return ()

    def canonicalize(self, resolve_split: SplitLookup) -> Self:
        from_ = resolve_split(self.splits[0], "from") if self.splits else self.from_
        return replace(self, from_=from_, position=self.token_indices)

    def describe(self) -> InlineText:
        split = describe_split_images(self.from_ or "train")
        replacements: dict[str, InlineText] = {
            "zero": "zeros",
            "mean": f"its mean over the {split}",
            "resample": f"that of one of the {split}, drawn at random for each seed and image",
            "patch": ["that of the same image, taken from ", code_span(str(self.from_))],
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
            f". Only at the token {format_noun_list('position', self.position)}." if self.position else ".",
            f" Each member does so for one {self.layer_sweep.axis} alone." if self.layer_sweep else "",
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
