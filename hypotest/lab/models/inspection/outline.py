"""Where each module's call lies among the norm layers of a pass."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from torch import nn

from hypotest.lab.models.inspection.sites import Sites
from hypotest.lab.models.inspection.tracing import Trace


@dataclass(frozen=True, eq=False)
class Span:
    """The one call of a module that returns a tensor. `start` and `end` count the norm layers that have run by then."""

    layer: nn.Module
    start: int
    end: int
    overwritten: bool
    """Whether a later step changes that tensor in place."""
    last_inside: int
    """The position among the calls of the last one that it makes itself."""


class Outline:
    def __init__(self, trace: Trace, sites: Sites) -> None:
        owners = [norm.owner for norm in trace.norms]
        self.sites = tuple(owner for owner in owners if owner is not None)
        steered = trace.steered is not None and trace.steered < len(owners)
        self.is_regular = not (sites.obstacles or trace.reads or steered) and set(self.sites) == set(sites.names)
        """Whether only torch's batch norm reads the statistics, and the data has no say in the way there.

        A network that sorts or routes its images may leave a few of them in order, so no trial could vouch for it.
        """
        counts = Counter(id(call.layer) for call in trace.calls)
        self._spans: dict[int, Span] = {}
        for position, ending in sorted(trace.endings.items()):
            if counts[id(layer := trace.calls[position].layer)] == 1:
                start, end = (sum(owner is not None for owner in owners[:count]) for count in ending.norms)
                overwritten = ending.output._version != ending.version
                self._spans[position] = Span(layer, start, end, overwritten, ending.calls - 1)

    def ended_by(self, count: int) -> Iterator[Span]:
        """The outermost calls that have ended when no more than `count` norm layers have run."""
        covered = -1
        for position, span in self._spans.items():
            if position > covered and span.end <= count:
                covered = span.last_inside
                yield span
