"""One sweep through a split for many ablations, which computes once what lies before each of them.

For each batch, an untouched pass notes what the modules before each place return. Under an ablation those modules
return that again, without running. This changes no bit, which is checked against the plain way on the first batch.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils import _pytree as pytree

from hypotest.lab.data.dataset import Tick
from hypotest.lab.data.splits import View
from hypotest.lab.memory import is_out_of_memory
from hypotest.lab.models.inspection.places import layer_by_layer
from hypotest.lab.models.inspection.tapping import around_forward
from hypotest.lab.models.network import Network
from hypotest.lab.passes.batching import in_batches
from hypotest.lab.passes.edits import Actions, Batch, Edit, acting, actions_of, layouts_of
from hypotest.lab.passes.grouped import filled, groups, rows_of
from hypotest.lab.passes.replay import UNSHARED, UnfitError
from hypotest.lab.substitutions import Table, Variant

Scorer = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""From the outputs of some examples, and their positions in the split, to one row for each."""

Tape = dict[nn.Module, Any]


class Wish(NamedTuple):
    """One condition's edits, and what is kept of its outputs."""

    edits: Sequence[Edit]
    scorers: Mapping[Hashable, Scorer]


@torch.no_grad()
def ablated(
    network: Network, images: View, variant: Variant, wishes: Sequence[Wish], tick: Tick
) -> list[dict[Hashable, torch.Tensor]]:
    """For each wish, what each of its scorers gives for all examples. `variant` holds for all of them."""
    edits = [edit for wish in wishes for edit in wish.edits]
    layouts = layouts_of(network, [place for edit in edits for place in edit.places])
    skipped = [
        network.geometry.before([place for edit in wish.edits for place in edit.places], network.probe)
        if wish.edits and wishes[1:]
        else ()
        for wish in wishes
    ]
    fits = {layers: True for layers in skipped if layers}

    def outputs(pixels: torch.Tensor, buffers: Table, actions: Actions, tape: Tape) -> torch.Tensor:
        with _replaying(tape), acting(network, actions, layouts):
            return network(pixels, buffers)

    def check(buffers: Table, index: torch.Tensor) -> None:
        """Hold each set of skipped modules against the plain way, under the first condition that has it."""
        batch, pixels = Batch(images, index, edits), images.pixels(index)
        tape = _recorded(network, pixels, buffers, fits)
        for layers in fits:
            actions = actions_of(wishes[skipped.index(layers)].edits, batch)
            expected = outputs(pixels, buffers, actions, {}).clone()
            try:
                found = outputs(pixels, buffers, actions, _part(tape, layers))
                fits[layers] = bool(found.isclose(expected, 0, 0, equal_nan=True).all())
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                fits[layers] = False

    def work(buffers: Table, index: torch.Tensor) -> list[dict[Hashable, torch.Tensor]]:
        batch, pixels = Batch(images, index, edits), images.pixels(index)
        tape, found = _recorded(network, pixels, buffers, [layers for layers in fits if fits[layers]]), []
        for wish, layers in zip(wishes, skipped, strict=True):
            actions = actions_of(wish.edits, batch)
            try:
                rows = outputs(pixels, buffers, actions, _part(tape, layers) if fits.get(layers) else {})
            except UnfitError:
                rows = outputs(pixels, buffers, actions, {})
            found.append({key: scorer(rows, index) for key, scorer in wish.scorers.items()})
        return found

    results: list[dict[Hashable, torch.Tensor]] = [{} for _ in wishes]
    for number, (group, buffers) in enumerate(groups(network, images, variant, rows_of(images, variant))):
        if fits and not number:
            check(buffers, group[:2])
            network.slow_paths |= {} if all(fits.values()) else {UNSHARED: None}
        for index, parts in in_batches(network, group, functools.partial(work, buffers), images):
            for result, own in zip(results, parts, strict=True):
                result |= {key: filled(result.get(key), len(images), index, part) for key, part in own.items()}
            tick(len(index) * len(wishes))
    return results


def _recorded(network: Network, pixels: torch.Tensor, buffers: Table, wanted: Iterable[Sequence[nn.Module]]) -> Tape:
    """What these modules return in an untouched pass. One that it does not call just once is left out."""
    calls: dict[nn.Module, list[Any]] = defaultdict(list)

    def note(layer: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        calls[layer].append(_copied(output := forward(*args, **kwargs)))
        return output

    if layers := {layer for own in wanted for layer in own}:
        with ExitStack() as stack, layer_by_layer():
            for layer in layers:
                stack.enter_context(around_forward(layer, functools.partial(note, layer)))
            network(pixels, buffers)
    return {layer: outputs[0] for layer, outputs in calls.items() if len(outputs) == 1}


def _part(tape: Tape, layers: Sequence[nn.Module]) -> Tape:
    if not all(layer in tape for layer in layers):
        raise UnfitError
    return {layer: tape[layer] for layer in layers}


def _replaying(tape: Tape) -> ExitStack:
    def again(layer: nn.Module, *_: object) -> Any:
        return _copied(tape[layer])

    with ExitStack() as stack:
        for layer in tape:
            stack.enter_context(around_forward(layer, functools.partial(again, layer)))
        return stack.pop_all()


def _copied(output: Any) -> Any:
    """Later steps may work in place."""
    return pytree.tree_map_only(torch.Tensor, torch.clone, output)
