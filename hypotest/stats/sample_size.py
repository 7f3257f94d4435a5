"""Search for the smallest sample size that satisfies a criterion."""

from collections.abc import Callable


def find_min_sample_size(is_enough: Callable[[int], bool], max_size: int, min_size: int = 2) -> int | None:
    """Return the smallest size for which `is_enough` is true, to within 2%, or None if `max_size` is not enough.

    Sizes up to 16 are tried one by one, because the power of an exact test is not monotonic in the sample size.
    Larger sizes grow geometrically, and the result is then refined by bisection.
    """
    low, high = min_size - 1, min_size
    while not is_enough(high):
        if high >= max_size:
            return None
        low = high
        high = min(max_size, high + 1 if high < 16 else high * 3 // 2)
    while high - low > max(1, high // 50):  # A simulation is too noisy to distinguish closer sizes.
        middle = (low + high) // 2
        if is_enough(middle):
            high = middle
        else:
            low = middle
    return high
