"""Find a module's norm layers, observe their inputs, and decide whether their statistics can be swapped.

A swap is a step that replaces the running means and variances of norm layers with statistics estimated from chosen
examples. That is only valid if each layer runs once per pass and reads its statistics when it runs. The checks
use a *trace*: a record of the layer calls in one forward pass on a few examples.
"""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn

from hypotest.lab.models.inspection.hooks import (
    STATISTIC_BUFFERS,
    TorchFunctionWrapper,
    batch_norm_arguments,
    first_tensor,
    substitute_tensors,
    wrap_forward,
)
from hypotest.lab.models.inspection.tracing import ForwardTrace, LayerCall, is_torchscript, tensors_differ
from hypotest.lab.randomness import make_generator
from hypotest.spec.errors import InputError

NormInputHook = Callable[[str, torch.Tensor], None]
"""Receives a norm layer's name and its input."""
BatchNormOverride = Callable[[str, dict[str, Any]], torch.Tensor | None]
"""Receives a layer's name and its batch norm arguments. Returns the result, or None to let torch compute it."""

_LOOKS_LIKE_STATISTICS = re.compile(r"_?(running|moving|stored|pop)_?(mean|var|variance|std)")
_USE_BATCH_NORM_REMEDY = "Use one of torch's BatchNorm layers, and call it in forward."
_SEPARATE_LAYERS_REMEDY = "Use a separate norm layer, with its own buffers, in each place."


class SwapObstacle(NamedTuple):
    """A reason why a network's statistics cannot be swapped, as the parts of an `InputError`."""

    problem: str
    remedy: str
    code: str


class NormLayerInfo(NamedTuple):
    """What is needed to estimate one norm layer's statistics."""

    eps: float
    channel_axis: int | None
    """The channel axis of the layer's first argument.

    It is None if that argument may not be what is normalised, as in a custom layer that calls `F.batch_norm`. The input
    is then read from the call of torch's batch norm instead.
    """


class NormLayers:
    """The layers of a module that have running statistics.

    A layer is recognised by its `running_mean` and `running_var` buffers, and not by its class. Only these buffers are
    swapped, so a variant such as a frozen or fused BatchNorm still runs its own `forward`.

    Attributes:
        layers: All layers with running statistics, by name.
        used_names: The names of the layers that the traced pass used, in call order.
        unused_names: The names of the other layers, such as those of a head that runs only in training.
        swap_obstacles: The reasons, if any, why the statistics cannot be swapped.
        are_plain_batch_norm: Whether every layer takes its channels on axis 1, and only torch's batch norm reads
            the statistics.
    """

    def __init__(self, layers: Mapping[str, nn.Module], trace: ForwardTrace) -> None:
        self.layers = layers
        # Statistics are "read directly" if an operation other than torch's batch norm uses them. A layer whose
        # statistics are read in that way counts as used, even if it is never called.
        names_in_trace = [
            *trace.layer_names_in_order,
            *(
                name
                for name in layers
                if name in trace.layers_with_statistics_read_directly or is_torchscript(layers[name])
            ),
        ]
        self.used_names = tuple(dict.fromkeys(name for name in names_in_trace if name in layers))
        self.unused_names = tuple(name for name in layers if name not in self.used_names)
        self.swap_obstacles: list[SwapObstacle] = []
        self._info: dict[str, NormLayerInfo] = {}
        for name in self.used_names:
            result = self._inspect_layer(name, trace)
            if isinstance(result, NormLayerInfo):
                self._info[name] = result
            else:
                self.swap_obstacles.append(result._replace(problem=f'the norm layer "{name}" {result.problem}'))
        self.swap_obstacles += self._find_hidden_statistics(trace)
        self.are_plain_batch_norm = not trace.layers_with_statistics_read_directly and all(
            info.channel_axis == 1 for info in self._info.values()
        )

    def require_swappable(self) -> None:
        if self.swap_obstacles:
            obstacle = self.swap_obstacles[0]
            raise InputError(obstacle.problem, obstacle.remedy, code=obstacle.code)

    def get_statistic(self, layer_name: str, statistic: str) -> torch.Tensor:
        """Return a norm layer's running "mean" or "variance". During a substitution, return the substitute."""
        buffer: torch.Tensor = getattr(self.layers[layer_name], STATISTIC_BUFFERS[statistic])
        return buffer.detach() if buffer.requires_grad else buffer

    def get_statistic_by_key(self, name: str) -> torch.Tensor:
        """Return a running statistic by its state-dict key, such as `bn1.running_mean`."""
        layer_name, _, buffer = name.rpartition(".")
        return self.get_statistic(layer_name, "mean" if buffer == STATISTIC_BUFFERS["mean"] else "variance")

    def substitute_statistics(self, buffers: Mapping[str, torch.Tensor]) -> AbstractContextManager[object]:
        """Return a context in which `buffers` replace the running statistics.

        Use this around a backward pass, which runs layers again if the module uses activation checkpointing.
        """
        return substitute_tensors(self.layers, buffers)

    def eps(self, name: str) -> float:
        """Return the epsilon that a norm layer adds to the variance."""
        return self._info[name].eps if name in self._info else _get_declared_eps(self.layers[name])

    @contextmanager
    def hook_inputs(self, hook: NormInputHook) -> Iterator[None]:
        """Call `hook(name, input)` just before each layer normalises. The input has its channels along axis 1."""

        def on_layer(name: str, axis: int, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            inputs = first_tensor(args, kwargs)
            assert inputs is not None
            hook(name, inputs if axis == 1 else inputs.movedim(axis, 1))
            return forward(*args, **kwargs)

        def on_function(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            arguments = batch_norm_arguments(function, args, kwargs)
            if arguments is not None:
                for name in layers_hooked_at_batch_norm:
                    if arguments.get("running_mean") is self.layers[name].running_mean:
                        hook(name, arguments["input"])
            return function(*args, **kwargs)

        layers_hooked_at_batch_norm = [name for name, info in self._info.items() if info.channel_axis is None]
        with ExitStack() as stack:
            for name, info in self._info.items():
                if info.channel_axis is not None:
                    stack.enter_context(
                        wrap_forward(self.layers[name], functools.partial(on_layer, name, info.channel_axis))
                    )
            if layers_hooked_at_batch_norm:
                stack.enter_context(TorchFunctionWrapper(on_function))
            yield

    def override_batch_norm(self, normalise: BatchNormOverride) -> TorchFunctionWrapper:
        """Return a context in which `normalise` may replace each call of torch's batch norm on a layer's statistics.

        Use it only if `CallOrder.supports_mixed_batches`, which says that the examples of one batch can safely be
        normalised with different statistics.
        """
        layer_name_by_mean_id = {id(layer.running_mean): name for name, layer in self.layers.items()}

        def on_function(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            arguments = batch_norm_arguments(function, args, kwargs)
            if arguments is not None:
                layer_name = layer_name_by_mean_id.get(id(arguments.get("running_mean")))
                result = None if layer_name is None else normalise(layer_name, arguments)
                if result is not None:
                    return result
            return function(*args, **kwargs)

        return TorchFunctionWrapper(on_function)

    @contextmanager
    def require_each_runs_once(self) -> Iterator[None]:
        """Raise an `InputError` unless the enclosed pass runs exactly the norm layers of the traced pass, once each."""

        def raise_calls_vary(name: str, *_: object) -> None:
            raise InputError(
                f'the number of times that the norm layer "{name}" runs depends on the input, so it has no single set '
                "of statistics.",
                "To swap statistics, make every norm layer run exactly once in each forward pass.",
                code="layer_calls_vary",
            )

        def mark_as_run(name: str, _: torch.Tensor) -> None:
            if name not in not_yet_run:
                raise_calls_vary(name)
            del not_yet_run[name]

        not_yet_run = dict.fromkeys(self.used_names)
        with ExitStack() as stack:
            for name in self.unused_names:
                stack.enter_context(wrap_forward(self.layers[name], functools.partial(raise_calls_vary, name)))
            with self.hook_inputs(mark_as_run):
                yield
        if not_yet_run:
            raise_calls_vary(next(iter(not_yet_run)))

    def check_statistics_not_read_early(self, run_forward: Callable[[], torch.Tensor]) -> None:
        """Record an obstacle if the network reads a layer's statistics before that layer runs.

        While statistics are being estimated, each layer's new values are written to its buffers just before it runs, so
        an earlier read would get the old values. This check writes perturbed values in the same way. It then compares
        the outputs with those of a second pass, in which the buffers hold the perturbed values from the start.
        """

        def perturb(name: str, _: torch.Tensor) -> None:
            variance = substitutes[f"{name}.running_var"]
            substitutes[f"{name}.running_mean"].add_(0.1 * variance.sqrt())
            variance.mul_(1.2)

        substitutes = {
            f"{name}.{buffer}": getattr(self.layers[name], buffer).detach().clone()
            for name in self.used_names
            for buffer in STATISTIC_BUFFERS.values()
        }
        with substitute_tensors(self.layers, substitutes):
            with self.hook_inputs(perturb):
                outputs_during_write = run_forward()
            if tensors_differ(outputs_during_write, run_forward(), tolerance=1e-3):
                self.swap_obstacles.append(
                    SwapObstacle(
                        "the network reads a norm layer's running statistics before that layer runs, so they cannot be "
                        "estimated.",
                        "Read running_mean and running_var only inside the norm layer that they belong to.",
                        code="statistics_read_early",
                    )
                )

    def _inspect_layer(self, name: str, trace: ForwardTrace) -> NormLayerInfo | SwapObstacle:
        """Return a layer's eps and channel axis, or the reason why its statistics cannot be swapped."""
        layer = self.layers[name]
        # `trace.calls` are the calls of layers, and `trace.norm_calls` are the calls of torch's batch norm function.
        calls = [call for call in trace.calls if call.layer is layer]
        norm_calls = [norm_call for norm_call in trace.norm_calls if norm_call.layer_name == name]
        if is_torchscript(layer):
            return SwapObstacle(
                "is a TorchScript module, which does not support hooks.",
                "Return the original module, without applying torch.jit.script or torch.jit.trace.",
                code="norm_layer_is_torchscript",
            )
        n_calls = max(len(calls), len(norm_calls))
        if n_calls > 1:
            return SwapObstacle(
                f"runs {n_calls} times in one forward pass, so it has no single set of statistics.",
                _SEPARATE_LAYERS_REMEDY,
                code="norm_layer_reused",
            )
        for other in self.used_names:
            if other != name and any(
                getattr(self.layers[other], buffer) is getattr(layer, buffer) for buffer in STATISTIC_BUFFERS.values()
            ):
                problem = f'shares its statistics with "{other}".'
                return SwapObstacle(problem, _SEPARATE_LAYERS_REMEDY, code="norm_statistics_shared")
        if isinstance(layer, nn.modules.instancenorm._InstanceNorm):
            return SwapObstacle(
                "is an InstanceNorm. Its running statistics are averages of each example's own statistics, whereas a "
                "swap computes them over many examples together.",
                "Use a network with BatchNorm, or create this layer with track_running_stats=False.",
                code="instance_norm_not_swappable",
            )
        if norm_calls:
            normalises_first_argument = (
                len(calls) == 1 and norm_calls[0].enclosing_call is calls[0] and _has_torch_forward(layer)
            )
            return NormLayerInfo(
                float(norm_calls[0].arguments.get("eps", 1e-5)), channel_axis=1 if normalises_first_argument else None
            )
        if not calls:
            return SwapObstacle(
                "is never called, although its statistics are used, so hypotest cannot observe its input.",
                _USE_BATCH_NORM_REMEDY,
                code="norm_layer_never_runs",
            )
        for axis in (1, -1):
            if _acts_as_norm(calls[0], axis):
                return NormLayerInfo(_get_declared_eps(layer), axis)
        return SwapObstacle(
            "does not normalise its input with the current values of its running_mean and running_var.",
            "Use one of torch's BatchNorm layers, or make this layer read both buffers in every forward pass, without "
            "caching anything that is computed from them.",
            code="norm_layer_ignores_statistics",
        )

    def _find_hidden_statistics(self, trace: ForwardTrace) -> Iterator[SwapObstacle]:
        """Yield an obstacle for each layer with statistics that a swap would silently leave unchanged."""
        calls_with_statistics = [
            norm_call.enclosing_call
            for norm_call in trace.norm_calls
            if norm_call.layer_name is None and norm_call.arguments.get("running_mean") is not None
        ]
        calls_with_statistics += [
            call for call in trace.calls if any(map(_LOOKS_LIKE_STATISTICS.fullmatch, call.layer._buffers))
        ]
        for call in calls_with_statistics:
            # `call` is None if torch's batch norm was called outside any layer.
            if call is None or (call.name not in self.layers and not _has_disabled_statistics(call.layer)):
                location = f'the layer "{call.name}"' if call and call.name else "the network"
                yield SwapObstacle(
                    f"{location} normalises with stored statistics that a swap cannot replace.",
                    "Use one of torch's BatchNorm layers, or keep the statistics in buffers called running_mean and "
                    "running_var.",
                    code="hidden_statistics",
                )


def _has_disabled_statistics(layer: nn.Module) -> bool:
    """Return whether the layer was created with `track_running_stats=False` or an equivalent."""
    return "running_mean" in layer._buffers and layer._buffers["running_mean"] is None


def _has_torch_forward(layer: nn.Module) -> bool:
    forward = getattr(layer.forward, "__func__", None)
    return forward in (nn.BatchNorm2d.forward, nn.SyncBatchNorm.forward)


def _get_declared_eps(layer: nn.Module) -> float:
    return float(getattr(layer, "eps", getattr(layer, "epsilon", 1e-5)))


def _acts_as_norm(call: LayerCall, axis: int) -> bool:
    """Return whether a custom layer uses its input only through (x - mean) / sqrt(variance + eps) along `axis`.

    The layer is run twice with different statistics, each time on an input that standardises to the same values. A true
    norm layer gives the same output both times.
    """
    layer = call.layer
    inputs = first_tensor(call.args, call.kwargs)
    running_mean: torch.Tensor = getattr(layer, STATISTIC_BUFFERS["mean"])
    if inputs is None or inputs.dim() < 2 or running_mean.shape != (inputs.shape[axis],):
        return False
    generator = make_generator(0, "self-check")
    standardised = torch.randn(inputs.movedim(axis, -1).shape, generator=generator).to(inputs.device)
    outputs = []
    # The variances are large, so that an eps that the layer does not declare has little effect.
    for magnitude in (10, 100):
        mean, variance = (magnitude * (1 + torch.rand(2, len(running_mean), generator=generator))).to(inputs.device)
        shifted_inputs = (
            (mean + (variance + _get_declared_eps(layer)).sqrt() * standardised).movedim(-1, axis).contiguous()
        )
        args = [shifted_inputs if value is inputs else value for value in call.args]
        kwargs = {key: shifted_inputs if value is inputs else value for key, value in call.kwargs.items()}
        with substitute_tensors({"norm": layer}, {"norm.running_mean": mean, "norm.running_var": variance}):
            outputs.append(layer.forward(*args, **kwargs))
    return isinstance(outputs[0], torch.Tensor) and not tensors_differ(outputs[0], outputs[1], tolerance=1e-2)
