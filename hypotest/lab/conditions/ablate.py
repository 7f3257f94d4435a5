"""Ablations: which activations are replaced, and by what."""

import dataclasses
import functools
from collections.abc import Hashable, Iterable, Sequence

import torch

from hypotest.lab.conditions.kind import Means, Use, apply, check, rehearse
from hypotest.lab.conditions.text import texts_of, with_texts
from hypotest.lab.donors import (
    Activations,
    Donors,
    averaged,
    for_length,
    recorded,
    require_aligned,
    require_donors,
    require_positions,
)
from hypotest.lab.models.inspection.geometry import Layout
from hypotest.lab.models.inspection.places import Place, heads_of
from hypotest.lab.models.network import Network
from hypotest.lab.passes.edits import Action, Batch, layouts_of
from hypotest.lab.setting import Findings, Setting
from hypotest.lab.subjects import Subject
from hypotest.spec.conditions.ablate import Ablate
from hypotest.spec.conditions.ablation import Ablation
from hypotest.spec.conditions.kind import Step
from hypotest.spec.conditions.text import Text
from hypotest.spec.errors import InputError
from hypotest.spec.wording import counted, family_of


@apply.register
def _apply(step: Ablate, subject: Subject, earlier: tuple[Step, ...], means: Means) -> Subject:
    assert isinstance(step, Ablation), "its layers have been looked up"
    return dataclasses.replace(subject, edits=(*subject.edits, _Edit(step, subject, earlier, means)))


def chosen_in(step: Ablation) -> dict[Place, tuple[int, ...]]:
    """The places that the step names, each with its heads or channels. Where it lists none, all are meant."""
    if step.heads:
        return {Place(layer, True): heads for layer, heads in step.chosen_heads.items()}
    return {Place(layer): step.channels or () for layer in step.layers or ()}


def places_of(step: Ablation) -> tuple[Place, ...]:
    """The places at which it may act."""
    pooled = (Place(layer, bool(step.heads)) for _, pool in step.pools for layer in pool)
    return tuple(dict.fromkeys(pooled if step.pools else chosen_in(step)))


def _named(step: Ablation, place: Place, network: Network) -> torch.Tensor:
    """Which of the place's heads or channels the step names. A place that is ablated whole is one unit."""
    geometry, chosen = network.geometry, chosen_in(step)
    units = geometry.width(place, network.probe) if step.channels else 1
    units = heads_of(geometry.core.get_submodule(place.layer)) if place.of_heads else units
    return torch.isin(torch.arange(units), torch.tensor(chosen[place] or (0,) if place in chosen else (-1,)))


def pools_of(step: Ablation, network: Network) -> list[tuple[int, dict[Place, torch.Tensor]]]:
    """How many units a control draws from which. A place that the outputs do not depend on would be no match."""
    pools = []
    for count, layers in step.pools:
        places = (Place(layer, bool(step.heads)) for layer in layers)
        live = (place for place in places if network.geometry.matters(place, step.positions, network.probe))
        pools.append((count, pool := {place: ~_named(step, place, network) for place in live}))
        if (found := sum(int(free.sum()) for free in pool.values())) < count:
            problem = (
                f"the control needs {counted(count, 'other site')} that the outputs depend on, but finds {found:,}."
            )
            raise InputError(problem, "Ablate fewer, or name more layers to draw from: among: [NAME or GLOB].")
    return pools


class _Edit:
    """The activations that stand in come from the subject as the earlier steps leave it, but for their ablations."""

    def __init__(self, step: Ablation, subject: Subject, earlier: tuple[Step, ...], means: Means) -> None:
        self._step, self._means, self._chosen, self.places = step, means, chosen_in(step), places_of(step)
        self._subject, self._network = dataclasses.replace(subject, edits=()), subject.network
        # An ablation has a say in later swaps and attacks, so only those that end the list are passed over.
        while earlier and earlier[-1].changes == "activations":
            earlier = earlier[:-1]
        self.origin: Hashable = step.ablate, step.from_, step.referred, step.positions, earlier
        """Edits that agree in this take their activations from the same passes."""
        self._donors = Donors(self._subject, step.splits[0], step.positions) if step.ablate == "resample" else None

    def actions(self, batch: Batch) -> dict[Place, Action]:
        check_places(self._step, self._network)
        values, masks = self._values(batch), self._drawn(batch) if self._step.pools else self._fixed
        return {place: functools.partial(self._replaced, place, masks[place], values) for place in masks}

    @functools.cached_property
    def _fixed(self) -> dict[Place, torch.Tensor]:
        return {place: _named(self._step, place, self._network)[None] for place in self._chosen}

    @functools.cached_property
    def _pools(self) -> list[tuple[int, dict[Place, torch.Tensor]]]:
        return pools_of(self._step, self._network)

    def _drawn(self, batch: Batch) -> dict[Place, torch.Tensor]:
        """The control's units as (examples, units). An example's depend on nothing but it, the seed and the sites."""
        ids = batch.images.ids[batch.index]
        streams = batch.images.streams(self._subject.seed, f"like {sorted(self._chosen.items())}", ids)
        masks: dict[Place, torch.Tensor] = {}
        for count, pool in self._pools:
            free, sizes = torch.cat(list(pool.values())).nonzero()[:, 0], list(map(len, pool.values()))
            picks = torch.stack([free[torch.randperm(len(free), generator=own)[:count]] for own in streams])
            drawn = torch.zeros(len(ids), sum(sizes), dtype=torch.bool).scatter_(1, picks, True)
            masks |= zip(pool, drawn.split(sizes, 1), strict=True)
        return masks

    def _values(self, batch: Batch) -> Activations | None:
        """What stands in at this edit's places, and at those of the batch's other edits that have the same origin."""
        step, subject = self._step, self._subject
        if step.ablate == "zero":
            return None
        if self.origin not in batch.shared:
            peers = (edit for edit in batch.edits if isinstance(edit, _Edit) and edit.origin == self.origin)
            places = list(dict.fromkeys(place for edit in peers for place in edit.places))
            if step.ablate == "mean":
                known = self._means.averages.setdefault(self.origin, {})
                if missing := [place for place in places if (place, 0) not in known]:
                    known |= averaged(subject, step, missing, self._means.tick)
                batch.shared[self.origin] = known
            elif self._donors:
                batch.shared[self.origin] = recorded(subject, self._donors.of(batch), places, step.positions)
            else:
                batch.shared[self.origin] = self._patches(batch, places)
        found: Activations = batch.shared[self.origin]
        return found

    def _patches(self, batch: Batch, places: Sequence[Place]) -> Activations:
        step, images = self._step, batch.images
        assert self._subject.beside
        donor = with_texts(self._subject, step.column) if step.column else self._subject.beside(step.referred)
        same = dataclasses.replace(donor.view(images.split), ids=images.ids[batch.index])
        if records := donor.data.records:
            every = torch.arange(len(same), device=same.ids.device)
            require_aligned(records, images.pixels(batch.index), same.pixels(every), step.positions)
        return recorded(donor, same, places, step.positions)

    def _replaced(
        self,
        place: Place,
        units: torch.Tensor,
        values: Activations | None,
        tensor: torch.Tensor,
        layout: Layout,
        call: int,
    ) -> torch.Tensor:
        result = tensor.clone()
        view, at = layout.canonical(result), list(self._step.positions) if self._step.positions else slice(None)
        own = layout.canonical(tensor)[:, at]
        mask = units.to(own.device).repeat_interleave(own.shape[-1] // units.shape[1], 1)
        given = own.new_zeros(()) if values is None else values[place, call]
        if self._step.by_position and self._network.feeding.is_ragged and given.dim() > 2:
            given = for_length(given, own.shape[1])
        fits = given.dim() in (0, own.dim()) and all(n in (1, m) for n, m in zip(given.shape, own.shape, strict=False))
        if not (fits and len(mask) in (1, len(own)) and mask.shape[1] == own.shape[-1]):
            problem = f"{place} has the shape {tuple(own.shape)}, which what should stand in for it does not fit."
            raise InputError(problem, "Ablate a layer that has one row for each example, and one for each token.")
        view[:, at] = torch.where(mask.view(len(mask), *[1] * (own.dim() - 2), -1), given.to(own.dtype), own)
        return result


def check_places(step: Ablation, network: Network) -> None:
    """Raise unless the network's tensors have the axes that the step needs."""
    named, length = chosen_in(step), network.probe_length
    for place, layouts in layouts_of(network, [*named, *places_of(step)]).items():
        for layout in layouts:
            if layout.examples is None and (step.ablate != "zero" or step.pools or step.positions):
                problem = f"{place} has no axis with one row for each example."
                raise InputError(problem, "Ablate a layer around it, or set this one to zero.")
            if step.positions:
                _check_position(step.positions, place, layout, length)
            if step.channels:
                _check_channels(step, place, layout, layouts)


def _check_position(position: Iterable[int], place: Place, layout: Layout, length: int | None) -> None:
    if layout.channels is None or len(layout.shape) != 2 or length not in (None, layout.shape[0]):
        remedy = 'Remove "position", or ablate a layer whose output is (examples, tokens, channels).'
        raise InputError(f"{place} has no axis with one row for each token.", remedy, where=("position",))
    if length is None and (beyond := [at for at in position if not -layout.shape[0] <= at < layout.shape[0]]):
        problem = f"{place} has {counted(layout.shape[0], 'position')}, so none is number {beyond[0]}."
        raise InputError(problem, "Count them from 0.", where=("position",))


def _check_channels(step: Ablation, place: Place, layout: Layout, layouts: Sequence[Layout]) -> None:
    assert step.channels
    if layout.channels is None or len({own.shape[-1] for own in layouts}) > 1:
        remedy = "Name the convolution, linear layer or norm layer that gives them."
        raise InputError(f"the channels of {place} cannot be told.", remedy, where=("channels",))
    if step.channels[-1] >= (width := layout.shape[-1]):
        problem = f"{place} has {counted(width, 'channel')}, so none is number {step.channels[-1]}."
        raise InputError(problem, "Count them from 0.", where=("channels",))


@rehearse.register
def _rehearse(step: Ablation, subject: Subject, means: Means) -> Subject:
    network = subject.network
    check_places(step, network)
    for place in chosen_in(step):
        if not network.geometry.matters(place, step.positions, network.probe):
            where = f"{place} at that position" if step.positions else place
            remedy = 'Ablate what it uses. Leave such a layer out of a sweep, by "layers" or "heads".'
            raise InputError(f"the network's outputs do not depend on {where}.", remedy)
    pools_of(step, network)
    return subject


@check.register
def _check(step: Ablation, setting: Setting, use: Use) -> Findings:
    data, records = setting.data, setting.data.records
    if step.splits and step.splits[0].startswith("train") and data.division == "none":
        problem = f'"{step.ablate}" draws on the training split, but the data has "test_share: 1".'
        raise InputError(problem, 'Add "from: test", or leave some for it, as with "test_share: 0.8".')
    if step.splits and len(setting.view(step.splits[0])) < 2:
        raise InputError(f"{setting.named(step.splits[0])} has one example to draw on.", "Widen it.", where=("from",))
    if step.column:
        texts_of(data, step.column)
    if not (records and records.is_ragged):
        return ()

    def texts(split: str, listed: Sequence[Step], column: str | None = None) -> torch.Tensor:
        images = setting.view(split)
        column = column or next((own.text for own in reversed(listed) if isinstance(own, Text)), None)
        numbers = images.pixels(torch.arange(len(images), device=data.device))
        return texts_of(data, column).other(numbers, column) if column else numbers

    for split in use.splits:
        require_positions(records, own := texts(split, [*use.earlier, *use.later]), step.positions)
        if step.splits:
            require_positions(records, others := texts(step.splits[0], use.earlier), step.positions)
        if step.ablate == "patch":
            require_aligned(records, own, texts(split, step.referred, step.column), step.positions)
        elif step.ablate == "resample" and not step.positions:
            require_donors(records, own, others)
    if step.ablate != "mean" or step.positions:
        return ()
    lengths = records.lengths(torch.cat([texts(root, use.earlier) for root in ("test", step.splits[0])]))
    return [f'Under "{family_of(use.condition)}", {_kind_of_mean(step, len(lengths.unique()) == 1)}']


def _kind_of_mean(step: Ablation, has_one_length: bool) -> str:
    if not step.by_position:
        return "mean ablation puts in one mean over all tokens, including the first."
    if has_one_length:
        return "mean ablation puts in the mean of each position, as all texts have one length."
    return "the texts differ in length, so mean ablation puts in one mean for the first token and one for all others."
