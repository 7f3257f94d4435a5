"""Reuse, between conditions, everything that is computed before the first norm layer in which they differ.

No graph is captured. The network's own code runs for each condition, but a layer that finishes before that norm layer
returns the output that was recorded for an earlier condition.
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from hypotest.lab.models.inspection.call_outline import CallOutline, ReplayableCall
from hypotest.lab.models.inspection.hooks import wrap_forward
from hypotest.spec.notes import Note

NO_SHARING_NOTE = Note(
    "early_layers_not_shared",
    "Conditions do not share their early layers, since the network gives other outputs when those are skipped.",
)


class FastPathError(Exception):
    """Raised when a fast method cannot handle a network or a batch, so that the caller falls back to a slower one."""


class LayerReplay:
    """Runs a batch under several conditions, replaying the layer outputs that they have in common.

    Args:
        outline: The order of the calls in the network's forward pass.
        signatures: For each condition, one key per norm layer. Equal keys mean equal statistics, and None means the
            stored statistics.
    """

    def __init__(self, outline: CallOutline, signatures: Sequence[Sequence[Hashable]]) -> None:
        self._outline = outline
        # Number the keys, so that signatures can be sorted.
        key_numbers: dict[Hashable, int] = {None: 0}
        numbered = [[key_numbers.setdefault(key, len(key_numbers)) for key in signature] for signature in signatures]
        # In sorted order, each condition follows the one that it shares the most with, so it is enough to keep the
        # latest output of each layer.
        self._order = sorted(range(len(numbered)), key=numbered.__getitem__)
        # The number of leading norm layers that each condition shares with the previous one. The first gets -1,
        # since it cannot even replay the calls that finish before any norm layer.
        n_shared = [-1]
        for previous, current in itertools.pairwise(self._order):
            n_shared.append(_common_prefix_length(numbered[previous], numbered[current]))
        # A call's `start` and `end` are the numbers of norm layers that have run when it starts and when it returns.
        self._to_replay = [set(outline.calls_finished_within(count)) for count in n_shared]
        # A condition records the calls that the next one replays, and those that the next one would have to record but
        # has in common with it. This is worked out backwards from the last condition, which records nothing.
        self._to_record: list[set[ReplayableCall]] = [set() for _ in n_shared]
        for position in reversed(range(1, len(n_shared))):
            needed_later = {call for call in self._to_record[position] if call.end <= n_shared[position]}
            self._to_record[position - 1] = self._to_replay[position] | needed_later
        self._outputs: dict[ReplayableCall, tuple[torch.Tensor, int]] = {}
        self._called: set[ReplayableCall] = set()
        self._position = self._n_norms_run = 0

    @property
    def current_condition(self) -> int:
        """The index, in `signatures`, of the condition that is running."""
        return self._order[self._position]

    def run_each_condition(self, run: Callable[[], torch.Tensor]) -> dict[int, torch.Tensor]:
        """Call `run` once per condition on one batch, and return the results by condition index.

        `run` must call `record_norm_layer` for each norm layer that it runs.
        """
        results = {}
        with ExitStack() as stack:
            stack.callback(self._outputs.clear)
            for call in set().union(*self._to_replay):
                stack.enter_context(wrap_forward(call.layer, functools.partial(self._run_or_replay, call)))
            for position, condition in enumerate(self._order):
                self._position = position
                self._n_norms_run = 0
                self._called = set()
                results[condition] = run()
                _require(self._n_norms_run == len(self._outline.norm_layer_names))
        return results

    def record_norm_layer(self, layer_name: str) -> None:
        """Record that a norm layer is running, and raise `FastPathError` unless the outline expects that layer next."""
        expected_names = self._outline.norm_layer_names
        _require(self._n_norms_run < len(expected_names) and expected_names[self._n_norms_run] == layer_name)
        self._n_norms_run += 1

    def _run_or_replay(
        self, call: ReplayableCall, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Return a call's recorded output, or run the call and record its output if a later condition needs it.

        Every call is checked against the outline, since other data may take another path through the network.
        """
        _require(call not in self._called and self._n_norms_run == call.start)
        self._called.add(call)
        if call in self._to_replay[self._position]:
            output, version = self._outputs[call]
            _require(output._version == version)  # torch increments `_version` on every in-place change.
            self._n_norms_run = call.end
            # `is_overwritten` means that a later operation changes this output in place.
            return output.clone() if call.is_overwritten else output
        output = forward(*args, **kwargs)
        _require(self._n_norms_run == call.end)
        if call in self._to_record[self._position]:
            recorded_output = output.clone() if call.is_overwritten else output
            self._outputs[call] = recorded_output, recorded_output._version
        return output


def _common_prefix_length(first: Sequence[int], second: Sequence[int]) -> int:
    return next((i for i, (a, b) in enumerate(zip(first, second, strict=True)) if a != b), len(first))


def _require(condition_holds: bool) -> None:
    if not condition_holds:
        raise FastPathError
