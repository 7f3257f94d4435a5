"""What passes show of the places that are ablated: whether they matter, and which of their axes are which."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn

from hypotest.lab.memory import is_out_of_memory
from hypotest.lab.models.inspection.places import Place, heads_of, hook_of, layer_by_layer, tapped
from hypotest.lab.models.inspection.tapping import AroundFunctions, around_forward
from hypotest.lab.models.inspection.tracing import agree, differ, is_script
from hypotest.spec.errors import InputError

Probe = Callable[[int], torch.Tensor]
"""Runs the network on so many copies of one example."""

_CHANNELS_FIRST = ("conv", "batch_norm", "group_norm", "instance_norm")
_CHANNELS_LAST = (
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
_TRANSPOSING = ("permute", "transpose", "transpose_", "t", "movedim", "moveaxis", "swapaxes", "swapdims", "einsum")
_ATTENDING = ("scaled_dot_product_attention", "matmul", "__matmul__", "bmm", "einsum")


class Layout(NamedTuple):
    """The axes of a place's tensor in one call of its module. None stands for one that cannot be told."""

    examples: int | None
    channels: int | None
    shape: tuple[int, ...]
    """The shape of one example's `canonical` tensor."""

    def canonical(self, tensor: torch.Tensor) -> torch.Tensor:
        """A view as (examples, ..., channels). An axis that cannot be told is added, with the length 1."""
        moves = [(axis, to) for axis, to in ((self.examples, 0), (self.channels, -1)) if axis is not None]
        tensor = tensor.movedim(*map(tuple, zip(*moves, strict=True))) if moves else tensor
        tensor = tensor[None] if self.examples is None else tensor
        return tensor[..., None] if self.channels is None else tensor


class Span(NamedTuple):
    """One call of a module. `start` and `end` count the starts and ends of all calls before."""

    layer: nn.Module
    start: int
    end: int


class Geometry:
    """Each answer is found when it is first asked for. Layers have their names in `core`, a part of `module`."""

    def __init__(self, module: nn.Module, core: nn.Module, length: int | None) -> None:
        """`length` is the number of tokens in the example that it is probed with, if that is a sequence."""
        self.module, self.core, self._length = module, core, length
        self._layouts: dict[Place, tuple[Layout, ...]] = {}
        self._spans: list[Span] = []
        self._mattering: dict[tuple[Place, tuple[int, ...] | None], bool] = {}

    def layouts(self, places: Iterable[Place], probe: Probe) -> dict[Place, tuple[Layout, ...]]:
        """For each place, one layout for each time that a pass reaches it. Raises for a place that it never does."""
        places = list(places)
        if new := [place for place in dict.fromkeys(places) if place not in self._layouts]:
            two, three = (self._survey(new, probe, copies) for copies in (2, 3))
            for place in new:
                if not two[place] or len(two[place]) != len(three[place]):
                    raise InputError(
                        f"a pass in eval mode never reaches {place}.",
                        "Name a module that the network calls, or those inside this one. For nn.MultiheadAttention, "
                        "ablate it, or its heads.",
                    )
                self._layouts[place] = tuple(_layout(*a, b[0]) for a, b in zip(two[place], three[place], strict=True))
        return {place: self._layouts[place] for place in places}

    def width(self, place: Place, probe: Probe) -> int:
        """The number of the place's channels, or 0 if they cannot be counted."""
        try:
            layouts = self.layouts([place], probe)[place]
        except InputError:
            return 0
        return min(0 if layout.channels is None else layout.shape[-1] for layout in layouts)

    def matters(self, place: Place, positions: tuple[int, ...] | None, probe: Probe) -> bool:
        """Whether what stands there reaches the outputs. From an auxiliary head it does not, nor from the earlier
        tokens of a language model's last block.
        """
        if (place, positions) not in self._mattering:
            self._mattering[place, positions] = self._reaches_outputs(place, positions, probe)
        return self._mattering[place, positions]

    @torch.no_grad()
    def _reaches_outputs(self, place: Place, positions: tuple[int, ...] | None, probe: Probe) -> bool:
        layouts = self.layouts([place], probe)[place]

        def filled_with(level: float) -> torch.Tensor:
            calls = itertools.cycle(layouts)

            def fill(tensor: torch.Tensor) -> torch.Tensor:
                next(calls).canonical(result := tensor.clone())[:, list(positions) if positions else slice(None)] = (
                    level
                )
                return result

            with layer_by_layer(), tapped(place, self.core, fill):
                return probe(1)

        try:
            if filled_with(torch.nan).isnan().any():
                return True
        except Exception as error:  # the network has tripped over it
            if is_out_of_memory(error):
                raise
            return True
        plain = probe(1).clone()  # a threshold may have swallowed it
        return any(differ(filled_with(level), plain, 1e-5) for level in (-1e3, 1e3))

    @torch.no_grad()
    def before(self, places: Iterable[Place], probe: Probe) -> tuple[nn.Module, ...]:
        """The outermost modules that run once, and have ended when a pass first reaches one of the places."""
        spans = self._spans = self._spans or self._calls(probe)
        hooks = dict(hook_of(place, self.core) for place in sorted(places, key=lambda place: place.of_heads))
        moment = min(span.start if hooks[span.layer] else span.end for span in spans if span.layer in hooks)
        counts, found, covered = Counter(span.layer for span in spans), [], -1
        for span in spans:
            if covered < span.start and span.end <= moment and counts[span.layer] == 1:
                found.append(span.layer)
                covered = span.end
        return tuple(found)

    def _calls(self, probe: Probe) -> list[Span]:
        spans, clock = [], iter(range(2**62))

        def note(layer: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            start, output = next(clock), forward(*args, **kwargs)
            spans.append(Span(layer, start, next(clock)))
            return output

        with ExitStack() as stack, layer_by_layer():
            for layer in (layer for layer in self.module.modules() if not is_script(layer)):
                stack.enter_context(around_forward(layer, functools.partial(note, layer)))
            probe(2)
        return sorted(spans, key=lambda span: span.start)

    @torch.no_grad()
    def _survey(
        self, places: list[Place], probe: Probe, copies: int
    ) -> dict[Place, list[tuple[torch.Size, int | None]]]:
        """Each tensor's shape with the axis of its channels."""
        seen: dict[Place, list[tuple[torch.Size, int | None]]] = {place: [] for place in places}
        history = _History()

        def note(place: Place, tensor: torch.Tensor) -> torch.Tensor:
            with history.paused():
                layer = self.core.get_submodule(place.layer)
                is_torchs = isinstance(layer, nn.MultiheadAttention)
                if place.of_heads and not (is_torchs or history.has_attended(tensor, heads_of(layer))):
                    remedy = (
                        "Its heads do not stand side by side where they are merged. Ablate a layer's channels instead."
                    )
                    raise InputError(f"{place} cannot be located.", remedy)
                is_last = place.of_heads or is_torchs
                seen[place].append(
                    (tensor.shape, tensor.dim() - 1 if is_last else history.channels(tensor, self._length))
                )
            return tensor

        plain = probe(copies).clone()
        with ExitStack() as stack, layer_by_layer():
            for place in places:
                stack.enter_context(tapped(place, self.core, functools.partial(note, place)))
            with AroundFunctions(history.on_function):
                found = probe(copies)
        if not agree(found, plain, 1e-4):
            problem = f"the network gives other outputs once {places[0]} is looked into, though nothing is changed."
            raise InputError(problem, "Ablate another layer, or write the intervention as {modify: file.py:function}.")
        return seen


class _Result(NamedTuple):
    """What a layer with channels has given."""

    shape: torch.Size
    axis: int


class _History:
    """What the functions of a pass so far tell of the tensor in hand."""

    def __init__(self) -> None:
        self._latest: _Result | None = None
        self._in_order: list[_Result] = []
        """The results since axes were last moved."""
        self._widths: dict[int, set[int]] = defaultdict(set)
        """The numbers of channels of all results, by their numbers of values."""
        self._attended: list[torch.Tensor] = []
        self._is_paused = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        yield
        self._is_paused = False

    def on_function(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        result, name = function(*args, **kwargs), getattr(function, "__name__", "")
        first = result[0] if isinstance(result, tuple) and result else result
        if self._is_paused or not isinstance(first, torch.Tensor) or not first.is_floating_point() or first.dim() < 2:
            return result
        if name in _TRANSPOSING or name == "__get__":  # which gives .T and .mT
            self._in_order.clear()
        elif name.startswith((*_CHANNELS_FIRST, *_CHANNELS_LAST)):
            self._latest = _Result(first.shape, 1 if name.startswith(_CHANNELS_FIRST) else -1)
            self._in_order.append(self._latest)
            self._widths[first.numel()].add(first.shape[self._latest.axis])
        if name in _ATTENDING:
            self._attended = [*self._attended[-1:], first]
        return result

    def channels(self, tensor: torch.Tensor, length: int | None) -> int | None:
        """Convolutions have their channels on axis 1, and linear layers on the last, until the axes are moved.

        Then it is the axis as long as the channels of earlier results of this size. Where layers have mixed the tokens
        too, both axes are, and the channels cannot be told.
        """
        if tensor.dim() < 3:
            return 1 if tensor.dim() == 2 else None
        if tensor.dim() == 3 and tensor.shape[1:].count(length) == 1:
            return 1 if tensor.shape[2] == length else 2
        widths = self._widths[tensor.numel()]
        if tensor.dim() == 3 and len(widths.intersection(tensor.shape[1:])) > 1:
            return None
        for shape, axis in reversed(self._in_order):
            is_same = shape.numel() == tensor.numel() and shape[axis] == tensor.shape[axis]
            if is_same or (axis == 1 and len(shape) == tensor.dim()):
                return axis % tensor.dim()
        if not widths and self._latest and self._latest.axis == 1:  # as for patches with a class token
            widths = {self._latest.shape[1]}
        fitting = [axis for axis in range(1, tensor.dim()) if tensor.shape[axis] in widths]
        return fitting[0] if len(fitting) == 1 else None

    def has_attended(self, merged: torch.Tensor, heads: int) -> bool:
        """Whether the tensor is the last product of attention weights and values, with its heads side by side."""
        if merged.dim() != 3 or not heads or merged.shape[-1] % heads:
            return False
        apart = merged.unflatten(2, (heads, -1))
        orders = apart.permute(0, 2, 1, 3), apart, apart.permute(1, 2, 0, 3)
        return any(
            product.shape in (order.shape, order.flatten(0, 1).shape) and not differ(product.flatten(), order.flatten())
            for product in self._attended
            for order in orders
        )


def _layout(two: torch.Size, channels: int | None, three: torch.Size) -> Layout:
    """From a tensor's shapes for two examples and for three."""
    changed = [axis for axis, pair in enumerate(zip(two, three, strict=False)) if pair[0] != pair[1]]
    examples = changed[0] if len(changed) == 1 and (two[changed[0]], three[changed[0]]) == (2, 3) else None
    layout = Layout(examples, None if channels == examples else channels, ())
    return layout._replace(shape=tuple(layout.canonical(torch.empty(two, device="meta")).shape[1:]))
