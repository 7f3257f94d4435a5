"""The tokens that a sweep over positions covered, as the manifest stores them."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class SweptTokens:
    """The tokens at the positions of one sweep, in the texts that one measure scores.

    Attributes:
        condition: The name of the sweep in the plan.
        measure: The name of the measure.
        tokens: The token that the first text has at each position.
        varying_positions: The positions at which some other text has another token.
        shortest: The number of tokens in the shortest text.
        longest: The number of tokens in the longest text.
    """

    condition: str
    measure: str
    tokens: dict[int, str]
    varying_positions: tuple[int, ...]
    shortest: int
    longest: int
