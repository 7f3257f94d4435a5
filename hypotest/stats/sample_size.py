"""Search for the smallest sample size that satisfies a criterion."""

from collections.abc import Callable


def find_min_sample_size(is_enough: Callable[[int], bool], max_size: int, min_size: int = 2) -> int | None:
    """Return the smallest size for which `is_enough` is true, to within 2%, or None if `max_size` is not enough.

    Sizes up to 16 are tried one by one, because the power of an exact test is not monotonic in the sample size.
    Larger sizes grow geometrically, and the result is then refined by bisection.
    """
    too_small, candidate = min_size - 1, min_size
    while not is_enough(candidate):
        if candidate >= max_size:
            return None
        too_small = candidate
        candidate = min(max_size, candidate + 1 if candidate < 16 else candidate * 3 // 2)
    while candidate - too_small > max(1, candidate // 50):  # A simulation is too noisy to distinguish closer sizes.
        middle = (too_small + candidate) // 2
        if is_enough(middle):
            candidate = middle
        else:
            too_small = middle
    return candidate
