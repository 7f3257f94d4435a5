"""How large a design may be. docs/plans.md lists the limits."""

from hypotest.spec.errors import InputError

MOST_COMPARISONS = 20_000
MOST_TRIALS = 2_000_000


class TooLargeError(InputError):
    """Whatever a table turns out to hold, the design stays past the limits."""


class Size:
    """Counts a design while it is resolved, so that one past the limits is refused before it fills the memory."""

    def __init__(self) -> None:
        self._comparisons = self._trials = 0

    def add(self, cells: int, seeds: int) -> None:
        """Count one more comparison or shown term. A trial counts each time that it is used."""
        self._comparisons, self._trials = self._comparisons + 1, self._trials + cells * seeds
        if self._comparisons > MOST_COMPARISONS or self._trials > MOST_TRIALS:
            raise TooLargeError(
                f"takes the plan past {MOST_COMPARISONS:,} comparisons and shown terms, or {MOST_TRIALS:,} uses of a "
                "trial in them.",
                "Use fewer seeds or smaller sweeps, or split the plan.",
            )
