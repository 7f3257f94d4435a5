"""One mean as a share of another, with Fieller's interval."""

import math

import numpy as np
from scipy import special

from hypotest.stats.differences import SINGLE_PRECISION, Floats, Interval


def share_of(part: Floats, whole: Floats, largest: float) -> tuple[float | None, Interval | None]:
    """mean(part) / mean(whole) of paired values, and the shares r at which a t test at 5% keeps part - r * whole = 0.

    There is no share of a whole that cannot be told from zero: the interval would have no ends. `largest` is the
    magnitude of the trials, against which round-off is judged.
    """
    a, b, n = float(part.mean()), float(whole.mean()), len(part)
    if abs(b) <= SINGLE_PRECISION * largest:
        return None, None
    if n < 2:
        return a / b, None
    (aa, ab), (_, bb) = np.cov(part, whole) / n * special.stdtrit(n - 1, 0.975) ** 2
    if b * b <= bb:
        return None, None
    middle, root = a * b - ab, math.sqrt(max(0.0, (a * b - ab) ** 2 - (b * b - bb) * (a * a - aa)))
    return a / b, (float((middle - root) / (b * b - bb)), float((middle + root) / (b * b - bb)))
