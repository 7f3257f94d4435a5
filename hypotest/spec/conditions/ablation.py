"""An ablation on one network: the modules that its names mean, its sweep's members, and its matched control."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from hypotest.spec.conditions.ablate import Ablate
from hypotest.spec.conditions.anatomy import Anatomy, lies_in
from hypotest.spec.conditions.kind import Step
from hypotest.spec.errors import InputError, suggest
from hypotest.spec.wording import counted, listing


@dataclass(frozen=True, kw_only=True)
class Ablation(Ablate):
    """An ablation without any name from the plan. Once it is on a network, `layers` and `heads` name modules."""

    column: str | None = None
    """The column of texts from which a patch is taken, unless that is the condition `referred`."""
    referred: tuple[Step, ...] = ()
    pools: tuple[tuple[int, tuple[str, ...]], ...] = ()
    """For a matched control, how many other sites are drawn from which layers. It spares those that it names."""

    is_in_plans: ClassVar[bool] = False

    @property
    def is_random(self) -> bool:
        return super().is_random or bool(self.pools) or any(step.is_random for step in self.referred)

    @property
    def reads_label(self) -> bool:
        return any(step.reads_label for step in self.referred)

    @property
    def sites_ablated(self) -> Self:
        return replace(self, pools=())

    @property
    def drawn_from(self) -> frozenset[str]:
        return frozenset(layer for _, pool in self.pools for layer in pool)

    def referring(self, listed: tuple[Step, ...] | None) -> Self:
        return replace(self, column=self.from_) if listed is None else replace(self, from_="condition", referred=listed)

    def members(self, anatomy: Anatomy) -> tuple[str, ...] | None:
        return tuple(_family(self, anatomy)) if self.sweep else None

    def on_layers(self, anatomy: Anatomy, label: str | None, earlier: Sequence[Step]) -> Self:
        if self.sweep and label:
            layer, unit = _family(self, anatomy)[label]
            if self.sweep == "each_head":
                return replace(self, layers=None, heads={layer: (unit,)}, sweep=None)
            if self.heads:
                return replace(self, heads={layer: self.heads_in(anatomy)[layer]}, sweep=None)
            channels = (unit,) if self.sweep == "each_channel" else self.channels
            return replace(self, layers=(layer,), channels=channels, sweep=None)
        if self.heads:
            return replace(self, heads=dict(self.heads_in(anatomy)))
        return replace(self, layers=anatomy.matching(self.layers or (), "layers"))

    def as_control(self, anatomy: Anatomy, among: Sequence[str] | None) -> Self:
        allowed = anatomy.matching(among, "among") if among else None
        if self.channels:
            if allowed:
                raise InputError('"among" cannot narrow the channels', "Remove it. They are of the same layers.")
            return replace(self, pools=tuple((len(self.channels), (layer,)) for layer in self.layers or ()))
        if self.heads:
            pool = tuple(layer for layer in anatomy.attention if allowed is None or lies_in(layer, allowed))
            wanted = {pool: sum(map(len, self.chosen_heads.values()))}
        else:
            own = self.layers or ()
            others = [name for name in allowed or anatomy.named if not any(_overlap(name, layer) for layer in own)]
            wanted = Counter(
                tuple(name for name in others if allowed or _role(name, anatomy) == _role(layer, anatomy))
                for layer in own
            )
        for pool, count in wanted.items():
            spare = (anatomy.named[name].heads - len(self.chosen_heads.get(name, ())) for name in pool)
            if (found := sum(spare) if self.heads else len(pool)) < count:
                noun = "other head" if self.heads else "other layer"
                problem = f"its control needs {counted(count, noun)} of the same kind, but finds {found}"
                raise InputError(problem, "Ablate fewer, or name those to draw from: among: [NAME or GLOB].")
        return replace(self, pools=tuple((count, pool) for pool, count in wanted.items()))

    def heads_in(self, anatomy: Anatomy) -> dict[str, tuple[int, ...]]:
        """The heads by the names of their modules, in the network's order."""
        if not (attention := anatomy.attention):
            remedy = "Heads are found in modules that have num_heads or the like. Ablate a layer's channels instead."
            raise InputError("no attention heads can be located", remedy, where=("heads",) if self.heads else ())
        if not self.heads:
            within = anatomy.matching(self.layers, "layers") if self.layers else attention
            if not (layers := [layer for layer in attention if lies_in(layer, within)]):
                remedy = f"Its attention layers are: {listing(attention, 6)}."
                raise InputError("these layers hold no attention heads", remedy, where=("layers",))
            return {layer: tuple(range(anatomy.named[layer].heads)) for layer in layers}
        found: dict[str, set[int]] = {}
        for given, heads in self.chosen_heads.items():
            numbered = [layer for number, layer in enumerate(attention) if str(number) == given]
            inside = numbered if given.isdecimal() else [layer for layer in attention if lies_in(layer, [given])]
            if len(inside) != 1:
                remedy = suggest(given, attention, f"They are numbered 0 to {len(attention) - 1}, and called")
                raise InputError(f'"{given}" is not one of the attention layers', remedy, where=("heads", given))
            if heads[-1] >= (count := anatomy.named[inside[0]].heads):
                remedy = f"It has {counted(count, 'head')}, numbered from 0."
                raise InputError(f'there is no head {heads[-1]} in "{inside[0]}"', remedy, where=("heads", given))
            found.setdefault(inside[0], set()).update(heads)
        return {layer: tuple(sorted(found[layer])) for layer in attention if layer in found}


@functools.lru_cache(4)
def _family(step: Ablation, anatomy: Anatomy) -> dict[str, tuple[str, int]]:
    """The layer of each member of a sweep by its label, with its head or channel."""
    if step.sweep == "each_head":
        heads = step.heads_in(anatomy).items()
        return {f"L{anatomy.attention.index(layer)}H{head}": (layer, head) for layer, own in heads for head in own}
    layers = step.heads_in(anatomy) if step.heads else anatomy.matching(step.layers or (), "layers")
    if step.sweep == "each_layer":
        return {layer: (layer, 0) for layer in layers}
    return dict(_channels(step, anatomy, tuple(layers)))


def _channels(step: Ablation, anatomy: Anatomy, layers: Sequence[str]) -> Iterator[tuple[str, tuple[str, int]]]:
    for layer in layers:
        if not (channels := step.channels or range(anatomy.named[layer].channels)):
            remedy = 'List them under "channels", or run this where the data is, which shows their number.'
            raise InputError(f'the channels of "{layer}" cannot be counted', remedy, where=("sweep",))
        yield from ((f"{layer}:{channel}" if layers[1:] else str(channel), (layer, channel)) for channel in channels)


def _overlap(one: str, other: str) -> bool:
    return lies_in(one, [other]) or lies_in(other, [one])


def _role(layer: str, anatomy: Anatomy) -> tuple[str, str]:
    """What a layer shares with its counterparts in other blocks: `layer2.1.bn2` with `layer3.0.bn2`, but not `.bn1`."""
    path, _, last = layer.rpartition(".")
    varying, kept = (layer, "") if last.isdecimal() or not path else (path, last)
    return anatomy.named[layer].kind, re.sub(r"\d+", "#", varying) + kept
