"""The activations that an ablation puts in: those of other examples or texts, or their mean."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from hypotest.lab.data.dataset import Tick
from hypotest.lab.data.records import Records
from hypotest.lab.data.splits import View
from hypotest.lab.models.inspection.geometry import Layout
from hypotest.lab.models.inspection.places import Place
from hypotest.lab.passes.edits import Batch, acting, layouts_of
from hypotest.lab.passes.grouped import filled
from hypotest.lab.subjects import Subject
from hypotest.lab.substitutions import Table
from hypotest.spec.conditions.ablation import Ablation
from hypotest.spec.errors import InputError
from hypotest.spec.wording import counted

Activations = dict[tuple[Place, int], torch.Tensor]
"""For each place and each of its calls, a tensor (examples, ..., channels), with only the ablated positions."""

Position = tuple[int, ...] | None


@torch.no_grad()
def recorded(subject: Subject, images: View, places: Sequence[Place], position: Position) -> Activations:
    found: Activations = {}
    for index, part in _passes(subject, images, places, position):
        found |= {key: filled(found.get(key), len(images), index, tensor) for key, tensor in part.items()}
    return found


def _has_one_length(subject: Subject, split: str, records: Records) -> bool:
    """Return whether the test texts and those of the split all have the same number of tokens."""
    views = (subject.view("test"), subject.view(split))
    numbers = torch.cat([view.pixels(torch.arange(len(view), device=view.ids.device)) for view in views])
    return len(records.lengths(numbers).unique()) == 1


@torch.no_grad()
def averaged(subject: Subject, step: Ablation, places: Sequence[Place], tick: Tick) -> Activations:
    """Return the mean activation over a split's examples, for each channel and position.

    Positions do not line up between texts of different lengths. Unless some are named, such texts get two means, which
    `for_length` spreads out: that of the first token, whose activations are often outliers, and that of all others.
    """
    sums: Activations = {}
    counts: Activations = {}
    network, records, position = subject.network, subject.data.records, step.positions
    layouts, length = layouts_of(network, places), None if position else network.probe_length
    if step.by_position and records and _has_one_length(subject, step.splits[0], records):
        length = None
    for index, part in _passes(subject, subject.view(step.splits[0]), places, position):
        for key, tensor in part.items():
            is_pooled = _has_tokens(layouts[key[0]][key[1]], length)
            groups = [tensor[:, :1], tensor[:, 1:]] if is_pooled and step.by_position else [tensor]
            axes = (0, 1) if is_pooled else (0,)
            total = torch.cat([group.sum(axes, keepdim=True) for group in groups], len(axes) - 1).cpu().double()
            if key in sums and sums[key].shape != total.shape:
                problem = f"{key[0]} has no one mean, as its shape depends on the example."
                raise InputError(problem, "Ablate a layer whose output is (examples, tokens, channels).")
            count = torch.tensor([group.shape[: len(axes)].numel() for group in groups])
            sums[key] = sums.get(key, 0) + total
            counts[key] = counts.get(key, 0) + count.view(1, -1, *[1] * (total.dim() - 2))
        tick(len(index))
    return {key: (total / counts[key].clamp(min=1)).float().to(subject.data.device) for key, total in sums.items()}


def for_length(mean: torch.Tensor, length: int) -> torch.Tensor:
    """Return a mean (1, positions, ...) for texts of another length: the first token's, and then that of the others."""
    if mean.shape[1] in (1, length):
        return mean
    others = mean[:, 1:].mean(1, keepdim=True)
    return torch.cat([mean[:, :1], others.expand(-1, length - 1, *others.shape[2:])], 1)


def _has_tokens(layout: Layout, length: int | None) -> bool:
    return layout.channels is not None and len(layout.shape) > 1 and layout.shape[0] == length


def _passes(
    subject: Subject, images: View, places: Sequence[Place], position: Position
) -> Iterator[tuple[torch.Tensor, Activations]]:
    network, layouts = subject.network, layouts_of(subject.network, places)

    def work(index: torch.Tensor, buffers: Table) -> Activations:
        def note(place: Place, tensor: torch.Tensor, layout: Layout, call: int) -> torch.Tensor:
            found[place, call] = layout.canonical(tensor)[
                : len(index), list(position) if position else slice(None)
            ].clone()
            return tensor

        found: Activations = {}
        with acting(network, [(place, functools.partial(note, place)) for place in places], layouts):
            network(images.pixels(index), buffers)
        return found

    return subject.batches(images, work)


class Donors:
    """For each example another of `split`, drawn by the seed. Where no positions are named, it has the same length."""

    def __init__(self, subject: Subject, split: str, position: Position) -> None:
        self._subject, self._split = subject, split
        self._records = subject.data.records if subject.network.feeding.is_ragged and not position else None

    def of(self, batch: Batch) -> View:
        offered, ids = self._subject.view(self._split), batch.images.ids[batch.index]
        streams = batch.images.streams(self._subject.seed, f"resample {self._split}", ids)
        lengths, drawn = self._lengths(batch.images, batch.index), []
        for number, (id, length, generator) in enumerate(zip(ids.tolist(), lengths, streams, strict=True)):
            pool = self._pools[length]
            own = id if offered.root is batch.images.root or self._subject.data.division == "none" else None
            if len(pool) < 2 and pool in ([], [own]):
                assert self._records
                raise _no_donor(self._records, int(batch.images.pixels(batch.index[number : number + 1])), length)
            while (donor := pool[int(torch.randint(len(pool), (), generator=generator))]) == own:
                pass
            drawn.append(donor)
        return replace(offered, ids=torch.tensor(drawn, device=ids.device))

    @functools.cached_property
    def _pools(self) -> dict[int, list[int]]:
        offered, pools = self._subject.view(self._split), defaultdict(list)
        lengths = self._lengths(offered, torch.arange(len(offered), device=offered.ids.device))
        for id, length in zip(offered.ids.tolist(), lengths, strict=True):
            pools[length].append(id)
        return pools

    def _lengths(self, images: View, index: torch.Tensor) -> list[int]:
        return self._records.lengths(images.pixels(index)).tolist() if self._records else [0] * len(index)


def require_donors(records: Records, numbers: torch.Tensor, offered: torch.Tensor) -> None:
    counts, among = Counter(records.lengths(offered).tolist()), set(offered.tolist())
    for number, length in zip(numbers.tolist(), records.lengths(numbers).tolist(), strict=True):
        if counts[length] <= (number in among):
            raise _no_donor(records, number, length)


def _no_donor(records: Records, number: int, length: int) -> InputError:
    problem = f"{records.place(number)}: no other example to draw on has {counted(length, 'token')}, as this one does."
    return InputError(problem, 'Name the tokens to replace, such as "position: last". Or ablate by the mean.')


def require_positions(records: Records, numbers: torch.Tensor, position: Position) -> None:
    needed = max((at + 1 if at >= 0 else -at for at in position or ()), default=0)
    for number, length in zip(numbers.tolist(), records.lengths(numbers).tolist(), strict=True):
        if length < needed:
            problem = f"{records.place(number)}: the text has {counted(length, 'token')}, too few for that position."
            raise InputError(problem, "Count from 0, or back from -1. Or remove the row.", where=("position",))


def require_aligned(records: Records, numbers: torch.Tensor, others: torch.Tensor, position: Position) -> None:
    """Only the first and the last token stand for each other in texts of different lengths."""
    if position and set(position) <= {0, -1}:
        return
    own, theirs = records.lengths(numbers), records.lengths(others)
    for row in (own != theirs).nonzero()[:1, 0].tolist():
        raise InputError(
            f"{records.place(int(numbers[row]))}: the text has {counted(int(own[row]), 'token')}, and the one that it "
            f"is patched from has {int(theirs[row]):,}, so their positions do not line up.",
            'Give both the same number of tokens, or patch only "position: last".',
        )
