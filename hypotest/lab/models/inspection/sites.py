"""The norm layers that a pass reaches: how to see the input of each, and what stands in the way of a swap."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn

from hypotest.lab.models.inspection.tapping import (
    BUFFERS,
    AroundFunctions,
    around_forward,
    batch_norm_arguments,
    first_tensor,
    standing_in,
)
from hypotest.lab.models.inspection.tracing import Call, Trace, differ, is_script
from hypotest.lab.randomness import stream
from hypotest.spec.errors import InputError

Hook = Callable[[str, torch.Tensor], None]
Instead = Callable[[str, dict[str, Any]], torch.Tensor | None]
"""Is given a layer's name and the arguments of its batch norm. Returns the result, or None to let torch compute it."""
Obstacle = tuple[str, str]
"""A problem and its remedy."""

_LOOKS_LIKE_STATISTICS = re.compile(r"_?(running|moving|stored|pop)_?(mean|var|variance|std)")
_USE_BATCH_NORM = "Use one of torch's BatchNorm layers there, and call it."
_ONE_EACH = "Give each use a layer of its own."


class Site(NamedTuple):
    eps: float
    axis: int | None
    """The channels' axis in the layer's first argument; None where its input is read off torch's batch norm."""


class Sites:
    """Layers are found by their buffers and are never replaced, so frozen and fused ones keep their own arithmetic."""

    def __init__(self, layers: Mapping[str, nn.Module], trace: Trace) -> None:
        self.layers = layers
        used = [*trace.order, *(name for name in layers if name in trace.reads or is_script(layers[name]))]
        self.names = tuple(dict.fromkeys(name for name in used if name in layers))
        self.idle = tuple(name for name in layers if name not in self.names)
        """Layers that the pass did not reach, such as those of a head that runs only in training."""
        self.obstacles: list[Obstacle] = []
        self._sites: dict[str, Site] = {}
        for name in self.names:
            found = self._examine(name, trace)
            if isinstance(found, Site):
                self._sites[name] = found
            else:
                self.obstacles.append((f'the norm layer "{name}" {found[0]}', found[1]))
        self.obstacles += self._hidden_statistics(trace)
        self.are_plain = not trace.reads and all(site.axis == 1 for site in self._sites.values())

    def require_swappable(self) -> None:
        if self.obstacles:
            raise InputError(*self.obstacles[0])

    def eps(self, name: str) -> float:
        return self._sites[name].eps if name in self._sites else _declared_eps(self.layers[name])

    @contextmanager
    def before(self, hook: Hook) -> Iterator[None]:
        """Call `hook(name, input)` just before each layer normalises. The input has its channels along axis 1."""

        def on_layer(name: str, axis: int, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            inputs = first_tensor(args, kwargs)
            assert inputs is not None
            hook(name, inputs if axis == 1 else inputs.movedim(axis, 1))
            return forward(*args, **kwargs)

        def on_function(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            if (arguments := batch_norm_arguments(function, args, kwargs)) is not None:
                for name in functional:
                    if arguments.get("running_mean") is self.layers[name].running_mean:
                        hook(name, arguments["input"])
            return function(*args, **kwargs)

        functional = [name for name, site in self._sites.items() if site.axis is None]
        with ExitStack() as stack:
            for name, site in self._sites.items():
                if site.axis is not None:
                    stack.enter_context(around_forward(self.layers[name], functools.partial(on_layer, name, site.axis)))
            if functional:
                stack.enter_context(AroundFunctions(on_function))
            yield

    def instead(self, normalise: Instead) -> AroundFunctions:
        """A context in which each call of torch's batch norm on a layer's own statistics goes to `normalise` first."""
        owners = {id(layer.running_mean): name for name, layer in self.layers.items()}

        def on_function(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            arguments = batch_norm_arguments(function, args, kwargs)
            owner = None if arguments is None else owners.get(id(arguments.get("running_mean")))
            result = None if owner is None or arguments is None else normalise(owner, arguments)
            return function(*args, **kwargs) if result is None else result

        return AroundFunctions(on_function)

    @contextmanager
    def each_once(self) -> Iterator[None]:
        """Refuse a pass whose data leads it past other norm layers than the first pass met."""

        def refuse(name: str, *_: object) -> None:
            problem = (
                f'how often the norm layer "{name}" runs depends on the input, so it has no one set of statistics.'
            )
            raise InputError(problem, "For a swap, every norm layer must run once in each pass.")

        def count(name: str, _: torch.Tensor) -> None:
            if name not in waiting:
                refuse(name)
            del waiting[name]

        waiting = dict.fromkeys(self.names)
        with ExitStack() as stack:
            for name in self.idle:
                stack.enter_context(around_forward(self.layers[name], functools.partial(refuse, name)))
            with self.before(count):
                yield
        for name in waiting:
            refuse(name)

    def check_timing(self, run: Callable[[], torch.Tensor]) -> None:
        """Statistics are estimated by writing them just before a layer reads them. Check that this is early enough."""

        def nudge(name: str, _: torch.Tensor) -> None:
            variance = stand_ins[f"{name}.running_var"]
            stand_ins[f"{name}.running_mean"].add_(0.1 * variance.sqrt())
            variance.mul_(1.2)

        stand_ins = {
            f"{n}.{b}": getattr(self.layers[n], b).detach().clone() for n in self.names for b in BUFFERS.values()
        }
        with standing_in(self.layers, stand_ins):
            with self.before(nudge):
                during = run()
            if differ(during, run(), 1e-3):
                problem = "the network reads running statistics before their layer runs, so they cannot be estimated."
                self.obstacles.append((problem, "Let each norm layer alone read its running_mean and running_var."))

    def _examine(self, name: str, trace: Trace) -> Site | Obstacle:
        layer = self.layers[name]
        calls = [call for call in trace.calls if call.layer is layer]
        norms = [norm for norm in trace.norms if norm.owner == name]
        if is_script(layer):
            return "is TorchScript, which cannot be looked into.", "Return the module as it was before torch.jit."
        if (count := max(len(calls), len(norms))) > 1:
            return f"runs {count} times in one pass, so it has no one set of statistics.", _ONE_EACH
        for other in self.names:
            if other != name and any(getattr(self.layers[other], b) is getattr(layer, b) for b in BUFFERS.values()):
                return f'shares its statistics with "{other}".', _ONE_EACH
        if isinstance(layer, nn.modules.instancenorm._InstanceNorm):
            problem = "is an InstanceNorm, whose running statistics average over single images, unlike a swap's."
            return problem, "Swap a network with BatchNorm, or give this layer track_running_stats=False."
        if norms:
            plain = len(calls) == 1 and norms[0].inside is calls[0] and _is_torchs(layer)
            return Site(float(norms[0].arguments.get("eps", 1e-5)), 1 if plain else None)
        if not calls:
            return "never runs, though its statistics are read, so its input cannot be seen.", _USE_BATCH_NORM
        for axis in (1, -1):
            if _normalises(calls[0], axis):
                return Site(_declared_eps(layer), axis)
        problem = "does not normalise its input by its running_mean and running_var as they are at the call."
        return problem, f"Let it read both in every pass, and cache nothing made from them. {_USE_BATCH_NORM}"

    def _hidden_statistics(self, trace: Trace) -> Iterator[Obstacle]:
        """Statistics that a swap would leave as they are, while seeming to replace them all."""
        remedy = f"Keep them in buffers called running_mean and running_var. {_USE_BATCH_NORM}"
        suspects = [
            norm.inside for norm in trace.norms if norm.owner is None and norm.arguments.get("running_mean") is not None
        ]
        suspects += [call for call in trace.calls if any(map(_LOOKS_LIKE_STATISTICS.fullmatch, call.layer._buffers))]
        for call in suspects:
            if call is None or (call.name not in self.layers and not _has_none(call.layer)):
                place = f'the layer "{call.name}"' if call and call.name else "the network"
                yield f"{place} normalises by statistics that a swap cannot reach.", remedy


def _has_none(layer: nn.Module) -> bool:
    """Whether it is a layer that could keep running statistics, but was made without."""
    return "running_mean" in layer._buffers and layer._buffers["running_mean"] is None


def _is_torchs(layer: nn.Module) -> bool:
    forward = getattr(layer.forward, "__func__", None)
    return forward in (nn.BatchNorm2d.forward, nn.SyncBatchNorm.forward)


def _declared_eps(layer: nn.Module) -> float:
    return float(getattr(layer, "eps", getattr(layer, "epsilon", 1e-5)))


def _normalises(call: Call, axis: int) -> bool:
    """Whether a layer with arithmetic of its own sees its input only as (x - mean) / sqrt(variance + eps).

    Then it answers alike for two inputs that differ just as its statistics do.
    """
    layer, inputs = call.layer, first_tensor(call.args, call.kwargs)
    stored: torch.Tensor = getattr(layer, BUFFERS["mean"])
    if inputs is None or inputs.dim() < 2 or stored.shape != (inputs.shape[axis],):
        return False
    generator = stream(0, "self-check")
    standard = torch.randn(inputs.movedim(axis, -1).shape, generator=generator).to(inputs.device)
    answers = []
    for level in (10, 100):  # large, so that an eps which the layer does not declare hardly counts
        mean, variance = (level * (1 + torch.rand(2, len(stored), generator=generator))).to(inputs.device)
        given = (mean + (variance + _declared_eps(layer)).sqrt() * standard).movedim(-1, axis).contiguous()
        args = [given if value is inputs else value for value in call.args]
        kwargs = {key: given if value is inputs else value for key, value in call.kwargs.items()}
        with standing_in({"": layer}, {"running_mean": mean, "running_var": variance}):
            answers.append(layer.forward(*args, **kwargs))
    return isinstance(answers[0], torch.Tensor) and not differ(answers[0], answers[1], 1e-2)
