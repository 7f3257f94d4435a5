"""Reuse, between conditions, everything that is computed before the first norm layer in which they differ.

For example, if two conditions swap statistics only in the fifth norm layer, all layers before it give the same outputs
under both. The network's own `forward` still runs for each condition, but each of those layers returns the output that
was recorded under the earlier condition instead of computing it again.
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from hypotest.lab.models.inspection.call_order import CallOrder, ReusableCall
from hypotest.lab.models.inspection.hooks import wrap_forward
from hypotest.spec.notes import Note

NO_LAYER_REUSE_NOTE = Note(
    "early_layers_not_shared",
    "Measuring takes longer on this network, because its outputs change when the results of its early layers are "
    "reused between conditions. Each condition runs the whole network instead.",
)

_NOTHING_TO_REUSE = -1
"""Stands for the number of norm layers that the first condition shares with its predecessor, since it has none.

It cannot be 0, because a condition that shares no norm layer still reuses the layers before the first norm layer.
"""


class FastPathError(Exception):
    """Raised when a fast method cannot handle a network or a batch, so that the caller falls back to a slower one."""


class LayerReuse:
    """Runs a batch under several conditions, reusing the layer outputs that they have in common.

    Args:
        call_order: The order of the calls in the network's forward pass.
        statistics_keys: For each condition, one key per norm layer. Equal keys mean equal statistics, and None means
            the stored statistics.
    """

    def __init__(self, call_order: CallOrder, statistics_keys: Sequence[Sequence[Hashable]]) -> None:
        self._call_order = call_order
        # Replace the keys by numbers, so that the conditions can be sorted by their lists of keys.
        key_numbers: dict[Hashable, int] = {None: 0}
        numbered_keys = []
        for keys in statistics_keys:
            numbered_keys.append([key_numbers.setdefault(key, len(key_numbers)) for key in keys])
        # In sorted order, each condition follows the one that it shares the most with, so it is enough to keep the
        # latest output of each layer.
        self._order = sorted(range(len(numbered_keys)), key=numbered_keys.__getitem__)
        # For each condition in that order, the number of leading norm layers that it shares with the previous one.
        n_shared = [_NOTHING_TO_REUSE]
        for previous, current in itertools.pairwise(self._order):
            n_shared.append(_common_prefix_length(numbered_keys[previous], numbered_keys[current]))
        # A condition reuses the output of each call that returns before the first norm layer that differs, that is,
        # when at most `count` norm layers have run. Of several such calls that are nested, only the outermost is kept.
        self._to_reuse = [set(call_order.calls_finished_within(n_norm_layers=count)) for count in n_shared]
        # A condition must record the outputs that the next condition reuses. It must also record those that conditions
        # after that reuse, if the next condition skips them and so cannot record them itself. This is worked out
        # backwards from the last condition, which records nothing.
        self._to_record: list[set[ReusableCall]] = [set() for _ in n_shared]
        for position in reversed(range(1, len(n_shared))):
            needed_later = {
                call for call in self._to_record[position] if call.n_norm_layers_at_end <= n_shared[position]
            }
            self._to_record[position - 1] = self._to_reuse[position] | needed_later
        # For each recorded call, its output and that tensor's `_version` at the time of recording.
        self._outputs: dict[ReusableCall, tuple[torch.Tensor, int]] = {}
        self._calls_seen_in_pass: set[ReusableCall] = set()
        self._position_in_order = self._n_norms_run = 0

    @property
    def current_condition(self) -> int:
        """The index, in `statistics_keys`, of the condition that is running."""
        return self._order[self._position_in_order]

    def run_each_condition(self, run: Callable[[], torch.Tensor]) -> dict[int, torch.Tensor]:
        """Call `run` once per condition on one batch, and return the results by condition index.

        `run` must call `check_next_norm_layer` for each norm layer that it runs.
        """
        results = {}
        with ExitStack() as stack:
            stack.callback(self._outputs.clear)
            for call in set().union(*self._to_reuse):
                stack.enter_context(wrap_forward(call.layer, functools.partial(self._run_or_reuse, call)))
            for position, condition in enumerate(self._order):
                self._position_in_order = position
                self._n_norms_run = 0
                self._calls_seen_in_pass = set()
                results[condition] = run()
                _require_for_fast_path(self._n_norms_run == len(self._call_order.norm_layer_names))
        return results

    def check_next_norm_layer(self, layer_name: str) -> None:
        """Count a norm layer as run, and raise `FastPathError` unless it is the next in the call order."""
        expected_names = self._call_order.norm_layer_names
        _require_for_fast_path(
            self._n_norms_run < len(expected_names) and expected_names[self._n_norms_run] == layer_name
        )
        self._n_norms_run += 1

    def _run_or_reuse(
        self, call: ReusableCall, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Return a call's recorded output, or run the call and record its output if a later condition needs it.

        Every call is checked against the call order, since other data may take another path through the network.
        """
        _require_for_fast_path(
            call not in self._calls_seen_in_pass and self._n_norms_run == call.n_norm_layers_at_start
        )
        self._calls_seen_in_pass.add(call)
        if call in self._to_reuse[self._position_in_order]:
            output, version = self._outputs[call]
            _require_for_fast_path(output._version == version)  # torch increments `_version` on every in-place change.
            self._n_norms_run = call.n_norm_layers_at_end
            return output.clone() if call.is_output_modified_later else output
        output = forward(*args, **kwargs)
        _require_for_fast_path(self._n_norms_run == call.n_norm_layers_at_end)
        if call in self._to_record[self._position_in_order]:
            recorded_output = output.clone() if call.is_output_modified_later else output
            self._outputs[call] = recorded_output, recorded_output._version
        return output


def _common_prefix_length(first: Sequence[int], second: Sequence[int]) -> int:
    for position, (first_item, second_item) in enumerate(zip(first, second, strict=True)):
        if first_item != second_item:
            return position
    return len(first)


def _require_for_fast_path(is_met: bool) -> None:
    if not is_met:
        raise FastPathError
