"""The least size of a study that is enough."""

from collections.abc import Callable


def least(is_enough: Callable[[int], bool], most: int, smallest: int = 2) -> int | None:
    """Small sizes are tried one by one, as an exact test's power does not rise steadily; larger ones by bisection."""
    low, high = smallest - 1, smallest
    while not is_enough(high):
        if high >= most:
            return None
        low, high = high, min(most, high + 1 if high < 16 else high * 3 // 2)
    while high - low > max(1, high // 50):  # a simulation cannot tell closer sizes apart
        middle = (low + high) // 2
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high
