"""Find the batch and channel axes of the activations that are ablated, and whether they affect the outputs.

Axes are not declared anywhere in a torch module, so they are inferred from small forward passes. The batch axis is the
one that grows with the batch. The channel axis follows from the operations that produced the tensor.
"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn

from hypotest.lab.memory import is_out_of_memory
from hypotest.lab.models.inspection.activation_sites import (
    ActivationSite,
    count_attention_heads,
    disable_attention_fast_path,
    find_hook_layer,
    hook_activation,
)
from hypotest.lab.models.inspection.hooks import TorchFunctionWrapper, wrap_forward
from hypotest.lab.models.inspection.tracing import is_torchscript, tensors_agree, tensors_differ
from hypotest.spec.errors import InputError

ProbeRunner = Callable[[int], torch.Tensor]
"""Runs the network on the given number of copies of one example, and returns the logits."""

_CHANNELS_FIRST_OPS = ("conv", "batch_norm", "group_norm", "instance_norm")
_CHANNELS_LAST_OPS = (
    "linear",
    "addmm",
    "layer_norm",
    "rms_norm",
    "embedding",
    "multi_head_attention",
    "lstm",
    "gru",
    "rnn",
)
_TRANSPOSE_OPS = ("permute", "transpose", "transpose_", "t", "movedim", "moveaxis", "swapaxes", "swapdims", "einsum")
_ATTENTION_OPS = ("scaled_dot_product_attention", "matmul", "__matmul__", "bmm", "einsum")


class ActivationLayout(NamedTuple):
    """The axes of the tensor at an activation site, in one call of its layer.

    Attributes:
        batch_axis: The axis of the examples, or None if it could not be determined.
        channel_axis: The axis of the channels, or None if it could not be determined.
        shape: The shape of one example's activations, with the channels as the last axis.
    """

    batch_axis: int | None
    channel_axis: int | None
    shape: tuple[int, ...]

    def to_batch_first_channels_last(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return a view with the shape (examples, ..., channels). An unknown axis is added with length 1."""
        if self.batch_axis is not None and self.channel_axis is not None:
            tensor = tensor.movedim((self.batch_axis, self.channel_axis), (0, -1))
        elif self.batch_axis is not None:
            tensor = tensor.movedim(self.batch_axis, 0)
        elif self.channel_axis is not None:
            tensor = tensor.movedim(self.channel_axis, -1)
        if self.batch_axis is None:
            tensor = tensor[None]
        return tensor[..., None] if self.channel_axis is None else tensor


class CallInterval(NamedTuple):
    """One call of a layer. `start` and `end` are read from a counter that advances whenever any call starts or ends."""

    layer: nn.Module
    start: int
    end: int


class _ObservedTensor(NamedTuple):
    """The shape of a tensor that was seen at a site, and its channel axis if that could be determined."""

    shape: torch.Size
    channel_axis: int | None


class ActivationInspector:
    """Answers questions about a module's activation sites by running it, and caches the answers.

    Args:
        module: The module to inspect.
        inner_module: The submodule in which layer names are looked up. It is `module` itself, unless a `modify` step
            has wrapped the original network in another module.
        n_tokens: The number of tokens in the example on which the module is run, or None if it is not a sequence.
    """

    def __init__(self, module: nn.Module, inner_module: nn.Module, n_tokens: int | None) -> None:
        self.module = module
        self.inner_module = inner_module
        self._n_tokens = n_tokens
        self._layouts: dict[ActivationSite, tuple[ActivationLayout, ...]] = {}
        self._intervals: list[CallInterval] = []
        self._affects_outputs_cache: dict[tuple[ActivationSite, tuple[int, ...] | None], bool] = {}

    def layouts(
        self, sites: Iterable[ActivationSite], run_on_probe_input: ProbeRunner
    ) -> dict[ActivationSite, tuple[ActivationLayout, ...]]:
        """Return, for each site, one layout per call in a forward pass.

        Raises:
            InputError: If a site is never reached, or cannot be observed without changing the outputs.
        """
        sites = list(sites)
        new_sites = [site for site in dict.fromkeys(sites) if site not in self._layouts]
        if new_sites:
            batch_of_two = self._observe_shapes(new_sites, run_on_probe_input, 2)
            batch_of_three = self._observe_shapes(new_sites, run_on_probe_input, 3)
            for site in new_sites:
                if not batch_of_two[site] or len(batch_of_two[site]) != len(batch_of_three[site]):
                    raise InputError(
                        f"a forward pass in eval mode never reaches {site}.",
                        "Name a module that the network calls, or the modules inside this one. For the projections of "
                        "nn.MultiheadAttention, ablate the whole attention layer or its heads instead.",
                        code="layer_never_reached",
                    )
                calls = zip(batch_of_two[site], batch_of_three[site], strict=True)
                self._layouts[site] = tuple(
                    _infer_layout(with_two.shape, with_two.channel_axis, with_three.shape)
                    for with_two, with_three in calls
                )
        return {site: self._layouts[site] for site in sites}

    def count_channels(self, site: ActivationSite, run_on_probe_input: ProbeRunner) -> int:
        """Return the number of channels at a site, or 0 if it cannot be determined."""
        try:
            layouts = self.layouts([site], run_on_probe_input)[site]
        except InputError:
            return 0
        return min(0 if layout.channel_axis is None else layout.shape[-1] for layout in layouts)

    def affects_outputs(
        self, site: ActivationSite, positions: tuple[int, ...] | None, run_on_probe_input: ProbeRunner
    ) -> bool:
        """Return whether the activations at a site and token positions influence the logits.

        For example, the activations of an auxiliary head have no influence. In a language model's last layer, neither
        have those of any token but the last.
        """
        if (site, positions) not in self._affects_outputs_cache:
            self._affects_outputs_cache[site, positions] = self._test_effect_on_outputs(
                site, positions, run_on_probe_input
            )
        return self._affects_outputs_cache[site, positions]

    @torch.no_grad()
    def _test_effect_on_outputs(
        self, site: ActivationSite, positions: tuple[int, ...] | None, run_on_probe_input: ProbeRunner
    ) -> bool:
        layouts = self.layouts([site], run_on_probe_input)[site]

        def run_filled_with(fill_value: float) -> torch.Tensor:
            layout_cycle = itertools.cycle(layouts)

            def fill(tensor: torch.Tensor) -> torch.Tensor:
                result = tensor.clone()
                selected = list(positions) if positions else slice(None)
                next(layout_cycle).to_batch_first_channels_last(result)[:, selected] = fill_value
                return result

            with disable_attention_fast_path(), hook_activation(site, self.inner_module, fill):
                return run_on_probe_input(1)

        try:
            if run_filled_with(torch.nan).isnan().any():
                return True
        except Exception as error:  # If the NaN makes the network fail, the activations are in use.
            if is_out_of_memory(error):
                raise
            return True
        # A comparison such as `x > 0` turns a NaN into an ordinary value, so try large values too.
        baseline = run_on_probe_input(1).clone()
        return any(tensors_differ(run_filled_with(fill_value), baseline, tolerance=1e-5) for fill_value in (-1e3, 1e3))

    @torch.no_grad()
    def layers_before(self, sites: Iterable[ActivationSite], run_on_probe_input: ProbeRunner) -> tuple[nn.Module, ...]:
        """Return the outermost layers that are called once and return before any of the sites is reached.

        An edit at the sites cannot change what these layers return, so their results can be reused.
        """
        if not self._intervals:
            self._intervals = self._record_calls(run_on_probe_input)
        # A site is either the output of a layer, which is reached when the layer returns, or its attention heads, which
        # are reached inside the layer. `is_reached_inside` says for each layer which of the two applies. If a layer has
        # sites of both types, the heads count, because the pass reaches them first. They are therefore put into the
        # dict last, where they overwrite the entry for the layer's output.
        sites_with_heads_last = sorted(sites, key=lambda site: site.is_attention_heads)
        is_reached_inside: dict[nn.Module, bool] = {}
        for site in sites_with_heads_last:
            hooked_layer, is_computed_before_output = find_hook_layer(site, self.inner_module)
            is_reached_inside[hooked_layer] = is_computed_before_output
        first_reached = min(
            interval.start if is_reached_inside[interval.layer] else interval.end
            for interval in self._intervals
            if interval.layer in is_reached_inside
        )
        call_counts = Counter(interval.layer for interval in self._intervals)
        layers = []
        last_selected_end = -1
        for interval in self._intervals:
            is_outermost = interval.start > last_selected_end
            if is_outermost and interval.end <= first_reached and call_counts[interval.layer] == 1:
                layers.append(interval.layer)
                last_selected_end = interval.end
        return tuple(layers)

    def _record_calls(self, run_on_probe_input: ProbeRunner) -> list[CallInterval]:
        intervals = []
        clock = itertools.count()

        def record(layer: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            start = next(clock)
            output = forward(*args, **kwargs)
            intervals.append(CallInterval(layer, start, next(clock)))
            return output

        with ExitStack() as stack, disable_attention_fast_path():
            for layer in self.module.modules():
                if not is_torchscript(layer):
                    stack.enter_context(wrap_forward(layer, functools.partial(record, layer)))
            run_on_probe_input(2)
        return sorted(intervals, key=lambda interval: interval.start)

    @torch.no_grad()
    def _observe_shapes(
        self, sites: list[ActivationSite], run_on_probe_input: ProbeRunner, n_copies: int
    ) -> dict[ActivationSite, list[_ObservedTensor]]:
        """Run one pass, and return the shape and channel axis of each tensor seen at each site."""
        observations: dict[ActivationSite, list[_ObservedTensor]] = {site: [] for site in sites}
        history = _OpHistory()

        def record(site: ActivationSite, tensor: torch.Tensor) -> torch.Tensor:
            with history.paused():
                layer = self.inner_module.get_submodule(site.layer)
                is_torch_attention = isinstance(layer, nn.MultiheadAttention)
                if site.is_attention_heads and not (
                    is_torch_attention or history.is_merged_heads(tensor, count_attention_heads(layer))
                ):
                    raise InputError(
                        f"{site} cannot be located, because the input of the layer's output projection is not the "
                        "concatenation of the heads' outputs.",
                        "Ablate the channels of a layer instead.",
                        code="heads_not_located",
                    )
                if site.is_attention_heads or is_torch_attention:
                    observations[site].append(_ObservedTensor(tensor.shape, tensor.dim() - 1))
                else:
                    observations[site].append(
                        _ObservedTensor(tensor.shape, history.infer_channel_axis(tensor, self._n_tokens))
                    )
            return tensor

        baseline = run_on_probe_input(n_copies).clone()
        with ExitStack() as stack, disable_attention_fast_path():
            for site in sites:
                stack.enter_context(hook_activation(site, self.inner_module, functools.partial(record, site)))
            with TorchFunctionWrapper(history.on_function):
                observed_outputs = run_on_probe_input(n_copies)
        # Unlike `tensors_differ`, which ignores NaNs, this also requires the same values to be finite in both.
        if not tensors_agree(observed_outputs, baseline, tolerance=1e-4):
            raise InputError(
                f"the network's outputs change when a hook is attached to {sites[0]}, even though the hook modifies "
                "nothing.",
                "Ablate another layer, or implement the intervention yourself with {modify: file.py:function}.",
                code="hook_changes_outputs",
            )
        return observations


class _OpResult(NamedTuple):
    """The shape and the channel axis of an operation's result."""

    shape: torch.Size
    channel_axis: int


class _OpHistory:
    """Tracks the torch operations of a pass so far, in order to infer the axes of the current tensor."""

    def __init__(self) -> None:
        self._latest_result: _OpResult | None = None
        """The result of the last operation whose channel axis is known, such as a convolution."""
        self._results_since_transpose: list[_OpResult] = []
        """All such results since the last operation that moved axes."""
        self._channel_counts_by_numel: dict[int, set[int]] = defaultdict(set)
        """Maps a number of elements to the channel counts of all results of that size."""
        self._attention_products: list[torch.Tensor] = []
        """The results of the last two operations that may have multiplied attention weights by values."""
        self._is_paused = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        yield
        self._is_paused = False

    def on_function(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        op_name = getattr(function, "__name__", "")
        output = result[0] if isinstance(result, tuple) and result else result
        if self._is_paused or not isinstance(output, torch.Tensor):
            return result
        if not output.is_floating_point() or output.dim() < 2:  # Such a tensor holds no activations with channels.
            return result
        if op_name in _TRANSPOSE_OPS or op_name == "__get__":  # The properties .T and .mT appear as __get__.
            self._results_since_transpose.clear()
        elif op_name.startswith((*_CHANNELS_FIRST_OPS, *_CHANNELS_LAST_OPS)):
            self._latest_result = _OpResult(output.shape, 1 if op_name.startswith(_CHANNELS_FIRST_OPS) else -1)
            self._results_since_transpose.append(self._latest_result)
            self._channel_counts_by_numel[output.numel()].add(output.shape[self._latest_result.channel_axis])
        if op_name in _ATTENTION_OPS:
            self._attention_products = [*self._attention_products[-1:], output]
        return result

    def infer_channel_axis(self, tensor: torch.Tensor, n_tokens: int | None) -> int | None:
        """Return the tensor's channel axis, or None if it is ambiguous. `n_tokens` is None except for sequences.

        Convolutions put the channels on axis 1, and linear layers on the last axis. If the axes have been permuted
        since then, the channel axis is recognised by its length, which must equal the number of channels of an earlier
        result with the same number of elements. In a network that also applies linear layers across tokens, such as
        MLP-Mixer, two axes qualify, and the channel axis cannot be determined.
        """
        if tensor.dim() < 3:
            return 1 if tensor.dim() == 2 else None
        if tensor.dim() == 3 and tensor.shape[1:].count(n_tokens) == 1:
            # One axis has the length of the sequence, so the other one holds the channels.
            return 1 if tensor.shape[2] == n_tokens else 2
        channel_counts = self._channel_counts_by_numel[tensor.numel()]
        if tensor.dim() == 3 and len(channel_counts.intersection(tensor.shape[1:])) > 1:
            return None
        for shape, axis in reversed(self._results_since_transpose):
            has_same_size = shape.numel() == tensor.numel() and shape[axis] == tensor.shape[axis]
            # A channels-first result keeps its channel axis through operations such as pooling, which change its size.
            is_channels_first_with_same_rank = axis == 1 and len(shape) == tensor.dim()
            if has_same_size or is_channels_first_with_same_rank:
                return axis % tensor.dim()
        # In a vision transformer, adding the class token gives a tensor whose size no earlier result has. Assume that
        # it has as many channels as the last convolution, which embedded the patches.
        if not channel_counts and self._latest_result and self._latest_result.channel_axis == 1:
            channel_counts = {self._latest_result.shape[1]}
        candidate_axes = [axis for axis in range(1, tensor.dim()) if tensor.shape[axis] in channel_counts]
        return candidate_axes[0] if len(candidate_axes) == 1 else None

    def is_merged_heads(self, merged: torch.Tensor, n_heads: int) -> bool:
        """Return whether `merged` is a recent product of attention weights and values, with the heads concatenated."""
        if merged.dim() != 3 or not n_heads or merged.shape[-1] % n_heads:
            return False
        per_head = merged.unflatten(2, (n_heads, -1))
        # The axes of `per_head` are (examples, tokens, heads, channels), with the first two exchanged in a network that
        # is not batch-first. Attention usually computes its product with the heads before the tokens.
        arrangements = per_head.permute(0, 2, 1, 3), per_head, per_head.permute(1, 2, 0, 3)
        return any(
            product.shape in (arrangement.shape, arrangement.flatten(0, 1).shape)
            and not tensors_differ(product.flatten(), arrangement.flatten())
            for product in self._attention_products
            for arrangement in arrangements
        )


def _infer_layout(shape_of_two: torch.Size, channel_axis: int | None, shape_of_three: torch.Size) -> ActivationLayout:
    """Infer a layout from a tensor's shapes in batches of two and of three examples.

    The batch axis is the only axis whose length changes, provided that it changes from 2 to 3.
    """
    sizes = list(zip(shape_of_two, shape_of_three, strict=False))
    changed_axes = [axis for axis, (before, after) in enumerate(sizes) if before != after]
    batch_axis = None
    if len(changed_axes) == 1 and sizes[changed_axes[0]] == (2, 3):
        batch_axis = changed_axes[0]
    layout = ActivationLayout(batch_axis, None if channel_axis == batch_axis else channel_axis, ())
    reordered_shape = layout.to_batch_first_channels_last(torch.empty(shape_of_two, device="meta")).shape
    return layout._replace(shape=tuple(reordered_shape[1:]))
