"""Locate each layer's call relative to the norm layers of a forward pass.

`hypotest.lab.passes.replay` uses this to skip the layers that run before the first norm layer in which two conditions
differ.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from torch import nn

from hypotest.lab.models.inspection.norm_layers import NormLayers
from hypotest.lab.models.inspection.tracing import ForwardTrace


@dataclass(frozen=True, eq=False)
class ReplayableCall:
    """The call of a layer that runs once per pass and returns a tensor.

    Attributes:
        layer: The layer.
        start: The number of norm layers that have run when the call starts.
        end: The number of norm layers that have run when the call returns.
        is_overwritten: Whether a later operation changes the returned tensor in place.
        last_nested_call: The index, in the trace's `calls`, of the last call made inside this one.
    """

    layer: nn.Module
    start: int
    end: int
    is_overwritten: bool
    last_nested_call: int


class CallOutline:
    """The order of a pass's norm layers, and the calls between them whose results can be reused.

    Attributes:
        norm_layer_names: The layers whose statistics were passed to torch's batch norm, in call order.
        supports_mixed_batches: Whether examples in one batch can be given different statistics. That requires that only
            torch's batch norm reads the statistics, and that the data does not affect the path to any norm layer. The
            second cannot be tested by comparing outputs, since a network that sorts or routes its examples may happen
            to leave a few test examples in order.
    """

    def __init__(self, trace: ForwardTrace, norms: NormLayers) -> None:
        owners = [norm.owner for norm in trace.norm_calls]
        self.norm_layer_names = tuple(owner for owner in owners if owner is not None)
        is_data_dependent = trace.first_data_dependence is not None and trace.first_data_dependence < len(owners)
        all_use_batch_norm = set(self.norm_layer_names) == set(norms.names)
        self.supports_mixed_batches = all_use_batch_norm and not (
            norms.obstacles or trace.direct_reads or is_data_dependent
        )

        call_counts = Counter(id(call.layer) for call in trace.calls)
        self._calls: dict[int, ReplayableCall] = {}
        for position, result in sorted(trace.results.items()):
            layer = trace.calls[position].layer
            if call_counts[id(layer)] == 1:
                start, end = (sum(owner is not None for owner in owners[:count]) for count in result.norm_call_range)
                is_overwritten = result.output._version != result.version
                self._calls[position] = ReplayableCall(layer, start, end, is_overwritten, result.n_calls - 1)

    def calls_finished_within(self, n_norm_layers: int) -> Iterator[ReplayableCall]:
        """Yield the outermost calls that return when at most `n_norm_layers` norm layers have run."""
        covered_until = -1
        for position, call in self._calls.items():
            if position > covered_until and call.end <= n_norm_layers:
                covered_until = call.last_nested_call
                yield call
