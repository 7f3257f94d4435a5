"""Record the order in which a forward pass calls its norm layers and its other layers.

Two conditions that replace running statistics compute the same values up to the first norm layer whose statistics
differ. `hypotest.lab.passes.layer_reuse` uses the order of the calls to reuse the results of the layers before that
one.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from torch import nn

from hypotest.lab.models.inspection.norm_layers import NormLayers
from hypotest.lab.models.inspection.tracing import ForwardTrace


@dataclass(frozen=True, eq=False)
class ReusableCall:
    """The call of a layer that runs once per pass and returns a tensor.

    Attributes:
        layer: The layer.
        n_norm_layers_at_start: The number of norm layers that have run when the call starts.
        n_norm_layers_at_end: The number of norm layers that have run when the call returns.
        is_output_modified_later: Whether a later operation changes the returned tensor in place.
        last_nested_call: The index, in the trace's `calls`, of the last call made inside this one.
    """

    layer: nn.Module
    n_norm_layers_at_start: int
    n_norm_layers_at_end: int
    is_output_modified_later: bool
    last_nested_call: int


class CallOrder:
    """The order of a pass's norm layers, and the calls between them whose results can be reused.

    Attributes:
        norm_layer_names: The layers whose statistics were passed to torch's batch norm, in call order.
        supports_mixed_batches: Whether the examples in one batch can be given different statistics. This has two
            requirements. Nothing but torch's batch norm may read the statistics. And the values of the inputs must not
            affect control flow or indexing until the last norm layer has run, since a network that sorts or routes its
            examples would give them each other's statistics. Comparing outputs would not reliably reveal that, because
            a few sample inputs may happen to stay in order.
    """

    def __init__(self, trace: ForwardTrace, norms: NormLayers) -> None:
        # An entry is None for a call of batch norm whose statistics belong to no known layer.
        name_per_norm_call = [norm_call.layer_name for norm_call in trace.norm_calls]
        self.norm_layer_names = tuple(name for name in name_per_norm_call if name is not None)
        # The number of calls of batch norm before values first affected control flow or indexing, if they ever did.
        n_norm_calls_before = trace.n_norm_calls_before_data_dependence
        is_data_dependent = n_norm_calls_before is not None and n_norm_calls_before < len(name_per_norm_call)
        norm_layers_that_ran = set(norms.used_names)
        all_use_batch_norm = set(self.norm_layer_names) == norm_layers_that_ran
        can_swap_statistics = not norms.swap_obstacles
        only_batch_norm_reads_statistics = not trace.layers_with_statistics_read_directly
        self.supports_mixed_batches = (
            all_use_batch_norm and can_swap_statistics and only_batch_norm_reads_statistics and not is_data_dependent
        )

        def count_norm_layers(n_norm_calls: int) -> int:
            """Return how many of the first `n_norm_calls` calls of batch norm belong to a known layer."""
            return sum(name is not None for name in name_per_norm_call[:n_norm_calls])

        call_counts = Counter(id(call.layer) for call in trace.calls)
        self._calls: dict[int, ReusableCall] = {}
        # `trace.results` describes what layer calls returned, by their index in `trace.calls`. It has only the calls
        # that returned a tensor and left their arguments unchanged.
        for call_index, result in sorted(trace.results.items()):
            layer = trace.calls[call_index].layer
            if call_counts[id(layer)] == 1:
                self._calls[call_index] = ReusableCall(
                    layer,
                    count_norm_layers(result.n_norm_calls_at_start),
                    count_norm_layers(result.n_norm_calls_at_end),
                    # Torch's `_version` counts a tensor's in-place changes.
                    is_output_modified_later=result.output._version != result.version_at_return,
                    last_nested_call=result.n_layer_calls_at_end - 1,
                )

    def calls_finished_within(self, n_norm_layers: int) -> Iterator[ReusableCall]:
        """Yield the outermost calls that return when at most `n_norm_layers` norm layers have run."""
        last_selected_call = -1
        for call_index, call in self._calls.items():
            if call_index > last_selected_call and call.n_norm_layers_at_end <= n_norm_layers:
                last_selected_call = call.last_nested_call
                yield call
