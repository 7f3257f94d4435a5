"""Named splits: views of the training or the test images."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from hypotest.lab.data.dataset import Dataset, Split
from hypotest.lab.randomness import Streams, stream
from hypotest.spec.splits import Selection, steps_of

Pixels = Callable[[Split, torch.Tensor], torch.Tensor]
"""The pixels that stand at some positions of the training or the test split."""


Viewer = Callable[[str], "View"]
"""A function from a split, spelled out, to its images and labels."""


def untouched(root: Split, ids: torch.Tensor) -> torch.Tensor:
    return root.pixels(ids)


@dataclass(frozen=True, eq=False)
class View:
    """The images of `root` at the positions `ids`, as `source` gives them."""

    root: Split
    ids: torch.Tensor
    source: Pixels = untouched
    relabelled: torch.Tensor | None = None
    """For all of `root`, the labels that stand in for its own."""
    findings: Mapping[str, int] = field(default_factory=dict)
    """What the attack that made the images has counted."""
    split: str = ""
    """The split, spelled out, that holds all of `ids`."""

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def labels(self) -> torch.Tensor:
        return (self.root.labels if self.relabelled is None else self.relabelled)[self.ids]

    def streams(self, seed: int, purpose: str, ids: torch.Tensor) -> Sequence[torch.Generator]:
        """Random numbers that belong to each image, whatever split and batch it is in."""
        return Streams(seed, f"{purpose}/{self.root.name}", ids)

    def pixels(self, index: torch.Tensor) -> torch.Tensor:
        return self.source(self.root, self.ids[index])

    def positions(self) -> torch.Tensor:
        """For each id of the root, its position in the view."""
        positions = torch.full((len(self.root),), len(self), device=self.ids.device)
        positions[self.ids] = torch.arange(len(self), device=self.ids.device)
        return positions

    def shared_with(self, other: "View") -> int:
        """The number of images that are in both."""
        return int(torch.isin(self.ids.cpu(), other.ids.cpu()).sum()) if self.root is other.root else 0

    def found_in(self, other: "View") -> int:
        """The number of its examples whose input is also one of the other's, in whichever split or position."""
        return int(np.isin(self._contents, other._contents).sum())

    @cached_property
    def copies(self) -> int:
        """The number of its examples whose input repeats an earlier one's."""
        return len(self) - len(np.unique(self._contents))

    @cached_property
    def _contents(self) -> NDArray[np.uint64]:
        return np.take(self.root.contents, self.ids.cpu().numpy())

    def at_most(self, per_class: int, generator: torch.Generator) -> "View":
        """The view with at most so many images of each class, drawn at random."""
        drawn = [own[torch.randperm(len(own), generator=generator)[:per_class]] for _, own in _by_class(self.labels)]
        return replace(self, ids=self.ids[torch.cat(drawn).sort().values.to(self.ids.device)])


def view(data: Dataset, split: str) -> View:
    """The split that `split` spells out, as `Selection.applied_to` writes it. Its images keep their order."""
    name, selections = steps_of(split)
    root = data.splits[name]
    ids = torch.arange(len(root))
    for selection in selections:
        if selection.examples:
            ids = ids[torch.isin(ids, torch.tensor(selection.examples))]
        elif selection.without:
            ids = ids[torch.isin(ids, view(data, selection.without).ids.cpu(), invert=True)]
        else:
            ids = ids[_kept(selection, root.labels.cpu()[ids])]
    return View(root, ids.to(data.device), split=split)


def _kept(selection: Selection, labels: torch.Tensor) -> torch.Tensor:
    if selection.part:
        places = _places(labels)
        return (selection.part[0] <= places) & (places < selection.part[1])
    return torch.isin(labels, torch.tensor(selection.classes or selection.except_), invert=not selection.classes)


def _places(labels: torch.Tensor) -> torch.Tensor:
    """For each image a place in [0, 1). A class's images are evenly spaced, in an order that no seed changes.

    Files are often sorted by class, so a range of positions would not do. The random start gives a part its share
    even of classes that have one image each.
    """
    places = torch.empty(len(labels), dtype=torch.float64)
    for label, own in _by_class(labels):
        generator = stream(label, "part")
        start = torch.rand((), generator=generator).double()
        places[own] = (torch.randperm(len(own), generator=generator) + start) / len(own)
    return places


def _by_class(labels: torch.Tensor) -> list[tuple[int, torch.Tensor]]:
    """Each label that occurs, with the positions of its images."""
    classes, sizes = labels.cpu().unique(return_counts=True)
    return list(zip(classes.tolist(), labels.cpu().argsort(stable=True).split(sizes.tolist()), strict=False))
