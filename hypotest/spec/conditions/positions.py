"""The token positions at which a step acts: the same for all examples, or read from a column of the data."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.formatting import InlineText, code_span, format_noun_list
from hypotest.spec.options import Options, option

_NAMED_POSITIONS = {"first": 0, "last": -1}


@dataclass(frozen=True, kw_only=True)
class PositionColumn(Options):
    """One token position for each example, from a column of a table of texts."""

    column: str = option(
        "The column that holds each example's token index, or a word of its text. A word stands for its last token",
        min_length=1,
    )
    holds: Literal["indices", "words"] | None = option(
        "What the column holds. It is needed only if the entries are whole numbers that also occur in the texts", None
    )


PositionOption = tuple[int | Literal["first", "last"], ...] | PositionColumn | None
"""The option `position`, as a plan writes it."""

TokenPositions = tuple[int, ...] | PositionColumn | None
"""The option `position` in its canonical form.

It is a sorted tuple of token indices that apply to all examples, or a column that gives each example its own position,
or None for all positions.
"""


def canonicalize_positions(position: PositionOption) -> TokenPositions:
    """Return the option with "first" as 0 and "last" as -1, sorted and without repeats."""
    if not isinstance(position, tuple):
        return position
    return tuple(sorted({_NAMED_POSITIONS[token] if isinstance(token, str) else token for token in position})) or None


def reading_order(index: int) -> tuple[bool, int]:
    """Return a key that sorts token indices in the order of the text, such as 0, 1, -2, -1."""
    return index < 0, index


def join_position_label(site_label: str, token: int) -> str:
    """Return the label of a member of a sweep over positions, such as `5` for token 5.

    If the sweep also runs over layers, heads or channels, `site_label` names one of those and comes first. For example,
    `h.2, 5` is token 5 in the layer named `h.2`.
    """
    return f"{site_label}, {token}" if site_label else str(token)


def split_position_label(label: str) -> tuple[str, int]:
    """Return the arguments from which `join_position_label` made a label."""
    site_label, _, token = label.rpartition(", ")
    return site_label, int(token)


def describe_positions(position: PositionOption) -> InlineText:
    """Return a sentence that says at which tokens a step acts, with a space before it. It is empty for all tokens."""
    if isinstance(position, PositionColumn):
        return [
            " This is done only at the token that the column ",
            code_span(position.column),
            " names for each image.",  # The report replaces "image" by the data's own noun, such as "prompt".
        ]
    return f" This is done only at the token {format_noun_list('position', position)}." if position else ""
