"""Computing once what variants share: all that comes before the first norm layer in which they differ.

Nothing is traced. The network's own code runs for each variant, but a module that ended before that layer returns what
it returned for an earlier variant.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from hypotest.lab.models.inspection.outline import Outline, Span
from hypotest.lab.models.inspection.tapping import around_forward

UNSHARED = "Conditions do not share their early layers, since the network gives other outputs when those are skipped."


class UnfitError(Exception):
    """A fast way cannot serve this network or this batch."""


class Replay:
    """`signatures` hold, for each variant, one value for each norm layer, which is equal where two variants agree."""

    def __init__(self, outline: Outline, signatures: Sequence[Sequence[Hashable]]) -> None:
        self._outline = outline
        numbers: dict[Hashable, int] = {None: 0}
        paths = [[numbers.setdefault(value, len(numbers)) for value in signature] for signature in signatures]
        # Sorted, each variant follows the one that it shares the most with, so one record of each module is enough.
        self._order = sorted(range(len(paths)), key=paths.__getitem__)
        pairs = zip(self._order, self._order[1:], strict=False)
        shared = [-1, *(_common_start(paths[earlier], paths[later]) for earlier, later in pairs)]
        self._replayed = [set(outline.ended_by(count)) for count in shared]
        self._recorded: list[set[Span]] = [set()]
        for count, replayed in zip(shared[:0:-1], self._replayed[:0:-1], strict=True):
            self._recorded.insert(0, replayed | {span for span in self._recorded[0] if span.end <= count})
        self._tape: dict[Span, tuple[torch.Tensor, int]] = {}
        self._called: set[Span] = set()
        self._turn = self._reached = 0

    @property
    def variant(self) -> int:
        """The one that is running."""
        return self._order[self._turn]

    def each_variant(self, run: Callable[[], torch.Tensor]) -> dict[int, torch.Tensor]:
        """Call `run` once for each variant, on one batch. It must tell `reach` of each norm layer that runs."""
        results = {}
        with ExitStack() as stack:
            stack.callback(self._tape.clear)
            for span in set().union(*self._replayed):
                stack.enter_context(around_forward(span.layer, functools.partial(self._around, span)))
            for turn, variant in enumerate(self._order):
                self._turn, self._reached, self._called = turn, 0, set()
                results[variant] = run()
                _require(self._reached == len(self._outline.sites))
        return results

    def reach(self, site: str) -> None:
        _require(self._outline.sites[self._reached : self._reached + 1] == (site,))
        self._reached += 1

    def _around(self, span: Span, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Data may lead a pass along another path than the outline's, so every step is held against that."""
        _require(span not in self._called and self._reached == span.start)
        self._called.add(span)
        if span in self._replayed[self._turn]:
            output, version = self._tape[span]
            _require(output._version == version)
            self._reached = span.end
            return output.clone() if span.overwritten else output
        output = forward(*args, **kwargs)
        _require(self._reached == span.end)
        if span in self._recorded[self._turn]:
            kept = output.clone() if span.overwritten else output
            self._tape[span] = kept, kept._version
        return output


def _common_start(one: Sequence[int], other: Sequence[int]) -> int:
    return next((i for i, (a, b) in enumerate(zip(one, other, strict=True)) if a != b), len(one))


def _require(holds: bool) -> None:
    if not holds:
        raise UnfitError
