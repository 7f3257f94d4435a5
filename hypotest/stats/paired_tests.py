"""The one-sided paired tests that a plan can choose. Each takes any number of studies at once."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hypotest.spec.analysis import TestName
from hypotest.stats import signflip
from hypotest.stats.differences import Floats
from hypotest.stats.frequentist import Tail, t_test
from hypotest.stats.half_width import HalfWidth
from hypotest.stats.samples import Sample


class Test(ABC):
    title: str
    """The test's name in a report."""
    is_exact = False
    """Whether it counts arrangements of signs, so that n differences give no p below 2^-n."""
    most_simulated: int
    """The largest n for which a simulation must draw the values, and not only their mean and spread."""

    @abstractmethod
    def tails(self, sample: Sample, boundary: float) -> tuple[Tail, Tail, bool]:
        """The evidence that the mean lies above `boundary`, that it lies below, and whether no p was sampled."""


class TTest(Test):
    title = "paired t test"
    most_simulated = 0

    def tails(self, sample: Sample, boundary: float) -> tuple[Tail, Tail, bool]:
        return *_t_tails(sample, boundary), True


@dataclass(frozen=True)
class SignFlipTest(Test):
    """Beyond `most_simulated`, a simulation takes it for a t test on `efficiency` times as many normal differences."""

    title: str
    one_study: Callable[[Floats, float], signflip.Tails]
    untied: Callable[[Floats], tuple[Floats, Floats]]
    most_simulated: int
    efficiency: float

    is_exact = True

    def tails(self, sample: Sample, boundary: float) -> tuple[Tail, Tail, bool]:
        is_counted = True
        if sample.values is None:
            n, t = sample.n, sample.leading.t(boundary) * math.sqrt(self.efficiency)
            above, below = (np.maximum(t_test(side * t, n - 1)[0], 2.0**-n) for side in (1, -1))
        elif sample.is_untied:
            above, below = self.untied(sample.values - boundary)
        else:
            studies = sample.values.reshape(-1, sample.values.shape[-1])
            found = [self.one_study(values - boundary, sample.tolerance) for values in studies]
            above, below = (np.reshape([tails[side] for tails in found], sample.means.shape) for side in (0, 1))
            is_counted = all(tails.exact for tails in found)
        if sample.parts[1:]:  # flipping the seeds says nothing of other examples
            combined = _t_tails(sample, boundary)
            above, below = np.maximum(above, combined[0].p), np.maximum(below, combined[1].p)
        return _tail(above), _tail(below), is_counted


def _t_tails(sample: Sample, boundary: float) -> tuple[Tail, Tail]:
    distances = sample.means - boundary
    beyond = HalfWidth(sample).reaching(np.abs(distances), sample.errors > 0)
    within = Tail(1 - beyond.p, np.log1p(-np.minimum(beyond.p, 0.5)) / math.log(10))
    above, below = (Tail(*np.where(side * distances > 0, beyond, within)) for side in (1, -1))
    return above, below


def _tail(p: Floats) -> Tail:
    return Tail(p, np.log10(np.maximum(p, 1e-300)))


TESTS: dict[TestName, Test] = {
    "t": TTest(),
    "wilcoxon": SignFlipTest(
        "Wilcoxon signed-rank test", signflip.wilcoxon_test, signflip.wilcoxon_untied, 100, 3 / math.pi
    ),
    "permutation": SignFlipTest(
        "sign-flip permutation test", signflip.permutation_test, signflip.permutation_untied, 12, 1.0
    ),
}
