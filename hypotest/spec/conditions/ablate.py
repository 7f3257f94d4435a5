"""Options of the `ablate` step, which replaces the activations of layers, channels or attention heads."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.network_structure import ALL_ATTENTION_LAYERS, SweepDescription
from hypotest.spec.conditions.positions import (
    PositionOption,
    TokenPositions,
    canonicalize_positions,
    describe_positions,
)
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import (
    InlineText,
    code_span,
    describe_split_images,
    format_count,
    format_list,
    format_noun_list,
)
from hypotest.spec.kinds import SplitLookup
from hypotest.spec.options import HashableArguments, Options, internal_option, option

SweepKeyword = Literal["each_layer", "each_head", "each_channel", "each_position"]
HeadsOption = dict[str, int | tuple[int, ...]]

# For each sweep, a clause in the caption of its figure.
_SWEEP_CAPTIONS = {
    "layer": "only the layer on the axis is ablated",
    "head": "only one head is ablated at a time",
    "channel": "only the channel on the axis is ablated",
    "position": "only one token position is ablated at a time",
}


def _sort_heads(heads_option: HeadsOption) -> HashableArguments:
    """Return the option `heads` with a sorted tuple for each layer, or raise `InputError` if a list is invalid."""
    head_lists = {layer: [heads] if isinstance(heads, int) else heads for layer, heads in heads_option.items()}
    if not head_lists or any(not heads or min(heads) < 0 for heads in head_lists.values()):
        raise InputError(
            '"heads" is empty, or contains an empty list or a negative head number.',
            "List at least one head for each layer, numbered from 0, as in heads: {7: [3, 9]}.",
            code="invalid_head_list",
            where=("heads",),
        )
    return HashableArguments({layer: tuple(sorted(set(heads))) for layer, heads in head_lists.items()})


def get_head_lists(heads_option: HeadsOption | None) -> Mapping[str, tuple[int, ...]]:
    """Return the option `heads` with a narrower type. `_sort_heads` has already made every value a tuple."""
    return {layer: heads for layer, heads in (heads_option or {}).items() if isinstance(heads, tuple)}


def format_head_label(layer_number: int | str, head: int) -> str:
    """Return the label of a head, such as `L7H3` for head 3 of attention layer 7."""
    return f"L{layer_number}H{head}"


def _describe_heads(heads_by_layer: Mapping[str, tuple[int, ...]]) -> str:
    return "; ".join(
        f"{format_noun_list('head', heads, max_items=200)} of attention layer {layer}"
        for layer, heads in heads_by_layer.items()
    )


@dataclass(frozen=True, kw_only=True)
class Circuit(Options):
    """The attention heads that an ablation leaves intact."""

    heads: HeadsOption = option("The heads to keep, as {LAYER: [HEAD, ...]}")

    def __post_init__(self) -> None:
        object.__setattr__(self, "heads", _sort_heads(self.heads))

    @property
    def size(self) -> int:
        """The number of heads."""
        return sum(map(len, get_head_lists(self.heads).values()))

    def describe(self) -> str:
        """List the heads, by short labels such as L7H3 if the plan numbers their layers."""
        heads_by_layer = get_head_lists(self.heads)
        if not all(layer.isdecimal() for layer in heads_by_layer):
            return _describe_heads(heads_by_layer)
        labels = (format_head_label(layer, head) for layer, heads in heads_by_layer.items() for head in heads)
        return f"{format_list(labels, max_items=200)}, by layer (L) and head (H)"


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
    heads: HeadsOption | None = option(
        'The attention heads to ablate, as {LAYER: [HEAD, ...]}, in place of "layers". LAYER is the name or number of '
        "an attention layer. Layers and heads are numbered from 0",
        None,
    )
    keep_only: Circuit | None = option(
        'A circuit, as {heads: {LAYER: [HEAD, ...]}}. All other attention heads are ablated, or with "layers" all '
        "others inside those modules",
        None,
    )
    position: PositionOption = option(
        "The token positions to ablate: first, last, or indices, where 0 is the first token and -1 the last. "
        "{column: NAME} gives each example its own position. By default all are ablated",
        None,
    )
    sweep: tuple[SweepKeyword, ...] | SweepKeyword | None = option(
        "Turns the condition into a family with one member for each layer, head, channel or token position: "
        "each_layer, each_head, each_channel or each_position. A pair such as [each_layer, each_position] gives a grid",
        None,
    )
    mean_per_token_position: bool = internal_option(False, stored_as="by_position")
    """Whether `ablate: mean` on texts computes a separate mean for each token position.

    In plans that were locked before format 3, all positions share one mean.
    """

    selector_key = "ablate"  # The YAML key that marks a step as being of this kind.
    modified_part = "activations"
    needs_dry_run = True  # The step is tried on a few examples before the plan is locked.
    # The report's Methods section prints this once if any condition has an ablation.
    methods_paragraph = (
        "The replacement activations come from forward passes in which none of the condition's other ablations is "
        "applied. An attention head is ablated at its output, before the outputs of the heads are merged."
    )

    def __post_init__(self) -> None:
        if self.heads is not None:
            object.__setattr__(self, "heads", _sort_heads(self.heads))
        if self.position == ():
            raise InputError(
                '"position" is an empty list.',
                'List at least one position, or remove "position" to ablate all.',
                code="invalid_value",
                where=("position",),
            )
        if isinstance(self.sweep, tuple):
            self._canonicalize_sweep()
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

    def _canonicalize_sweep(self) -> None:
        """Store a single keyword as a string, and a pair with "each_position" last."""
        keywords = sorted(set(self.sweep_keywords), key=lambda keyword: keyword == "each_position")
        is_single_keyword = len(keywords) == 1
        is_pair_with_position = keywords[1:] == ["each_position"]
        if not (is_single_keyword or is_pair_with_position):
            raise InputError(
                f'"sweep" cannot be [{format_list(self.sweep_keywords)}].',
                "Give one keyword, or pair one with each_position, as in sweep: [each_layer, each_position].",
                code="invalid_sweep_values",
                where=("sweep",),
            )
        object.__setattr__(self, "sweep", keywords[0] if is_single_keyword else tuple(keywords))

    def _check_sites(self) -> None:
        """Check that the options say where to ablate, and that they do not contradict each other."""
        if self.keep_only and (self.heads or self.site_sweep_keyword):
            other_option = '"heads"' if self.heads else f'"sweep: {self.site_sweep_keyword}"'
            raise InputError(
                f'"keep_only" cannot be combined with {other_option}, because it already says which heads are ablated.',
                "To ablate heads of the circuit too, define a second condition for them, and combine the two in a "
                "list, as in both: [first, second].",
                code="keep_only_with_other_sites",
                where=("keep_only",),
            )
        if self.sweeps_positions and self.position and not isinstance(self.position, tuple):
            raise InputError(
                '"each_position" cannot be combined with a column of positions.',
                'Remove one of the two. To narrow the sweep, list its indices under "position".',
                code="position_column_in_sweep",
                where=("position",),
            )
        ablates_heads = bool(self.heads or self.keep_only) or self.site_sweep_keyword == "each_head"
        if not (self.layers or ablates_heads):
            remedy = "Add layers: [NAME], or heads: {LAYER: [HEAD]}, or keep_only: {heads: ...}, or sweep: each_head."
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
        if ablates_heads and (self.channels or self.site_sweep_keyword == "each_channel"):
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
        """The split from which `mean` or `resample` takes the replacement activations, if either is used."""
        return (self.from_ or "train",) if self.ablate in ("mean", "resample") else ()

    @property
    def sweep_keywords(self) -> tuple[SweepKeyword, ...]:
        return (self.sweep,) if isinstance(self.sweep, str) else self.sweep or ()

    @property
    def site_sweep_keyword(self) -> SweepKeyword | None:
        """The keyword of the sweep over layers, heads or channels, or None if there is no such sweep."""
        return next((keyword for keyword in self.sweep_keywords if keyword != "each_position"), None)

    @property
    def sweeps_positions(self) -> bool:
        return "each_position" in self.sweep_keywords

    @property
    def swept_nouns(self) -> list[str]:
        """What each member of the sweep ablates one of, such as `["layer", "position"]`."""
        return [keyword.removeprefix("each_") for keyword in self.sweep_keywords]

    @property
    def sweep_description(self) -> SweepDescription | None:
        """The caption and axis for the figure of this step's sweep, or None if the step has no sweep."""
        if not self.sweep:
            return None
        # In the sweep's figure, the last noun runs along the axis. A sweep over a grid has one more noun, for the rows.
        *row_nouns, axis = self.swept_nouns
        caption = _SWEEP_CAPTIONS[axis]
        if row_nouns:
            caption = f"only one token position of one {row_nouns[0]} is ablated at a time"
        return SweepDescription(caption=caption, is_one_at_a_time=True, axis=axis)

    @property
    def layers_needing_token_positions(self) -> tuple[str, ...]:
        """The names or globs of the layers whose token positions are needed to list the sweep's members."""
        if not self.sweeps_positions or self.position:
            return ()
        ablates_heads = self.heads or self.keep_only or self.site_sweep_keyword == "each_head"
        return (ALL_ATTENTION_LAYERS,) if ablates_heads else self.layers or ()

    @property
    def layers_needing_channel_count(self) -> tuple[str, ...]:
        """The names or globs of the layers whose number of channels is needed to list the sweep's members."""
        if self.site_sweep_keyword == "each_channel" and not self.channels:
            return self.layers or ()
        return ()

    def canonicalize(self, resolve_split: SplitLookup) -> Self:
        # "from" is the key under which the plan names the split, so that an error can point there.
        from_ = resolve_split(self.splits[0], "from") if self.splits else self.from_
        return replace(self, from_=from_, position=self.token_positions)

    def describe(self) -> InlineText:
        split = describe_split_images(self.from_ or "train")
        replacements: dict[str, InlineText] = {
            "zero": "zeros",
            "mean": f"its mean over the {split}",
            "resample": f"the output for one of the {split}, which is drawn at random for each seed and image",
            "patch": ["the output for the same image, taken from ", code_span(str(self.from_))],
        }
        return [
            "The output of ",
            self._describe_sites(),
            " is replaced by ",
            replacements[self.ablate],
            ".",
            f" The circuit is {self.keep_only.describe()}." if self.keep_only else "",
            describe_positions(self.position),
            f" Each member of the family ablates one {' at one '.join(self.swept_nouns)} alone." if self.sweep else "",
        ]

    def _describe_sites(self) -> InlineText:
        layers = code_span(format_list(self.layers or (), max_items=200))
        if self.heads:
            return _describe_heads(self.heads_by_layer)
        if self.keep_only or self.site_sweep_keyword == "each_head":
            exception = f" outside a circuit of {format_count(self.keep_only.size, 'head')}" if self.keep_only else ""
            return ["each attention head", [" in ", layers] if self.layers else "", exception]
        return [f"{format_noun_list('channel', self.channels, max_items=200)} of " if self.channels else "", layers]

    @property
    def token_positions(self) -> TokenPositions:
        """The tokens to ablate, with "first" as 0 and "last" as -1. None means all tokens."""
        return canonicalize_positions(self.position)

    @property
    def heads_by_layer(self) -> Mapping[str, tuple[int, ...]]:
        """The heads to ablate, by their layer."""
        return get_head_lists(self.heads)
