"""Views of a data set: subsets of the training or the test split, possibly with changed inputs or labels.

A plan can name splits such as "the test images of class 3". By the time they reach this module, the names have been
expanded into canonical split names, such as "test/classes 3". These consist of "train" or "test" and a series of
selections (see `hypotest.spec.splits`). `select_split` turns such a name into a `SplitView`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from hypotest.lab.data.clusters import apply_to_whole_clusters
from hypotest.lab.data.dataset import Dataset, Split
from hypotest.lab.randomness import PerExampleGenerators, make_generator
from hypotest.spec.splits import SplitSelection, parse_canonical_split

InputGetter = Callable[[Split, torch.Tensor], torch.Tensor]
"""Returns the inputs of the examples with the given ids in the training or the test split."""


TargetTransform = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""Maps some examples' targets and their ids to the targets that fit their changed inputs."""


def get_original_inputs(whole_split: Split, ids: torch.Tensor) -> torch.Tensor:
    """Return the inputs as they are in the data set. This is the default `InputGetter`."""
    return whole_split.inputs(ids)


@dataclass(frozen=True, eq=False)
class SplitView:
    """A subset of the training or the test split, with the inputs and labels that a condition gives it.

    An `id` is a position in `whole_split`, whereas an `index` is a position in the view.

    Attributes:
        whole_split: The whole training or test split.
        ids: The ids of the examples in the view.
        get_inputs: The function that returns the inputs. A step that changes inputs, such as a corruption, replaces it.
        label_override: Labels for all of `whole_split` that replace the true labels, if a step has changed them.
        attack_counts: Diagnostic counts from the attack that produced the inputs, if any.
        split_name: The canonical name of a split that contains all of `ids`.
        transform_targets: Crops and flips masks in the way in which `get_inputs` crops and flips their images.
    """

    whole_split: Split
    ids: torch.Tensor
    get_inputs: InputGetter = get_original_inputs
    label_override: torch.Tensor | None = None
    attack_counts: Mapping[str, int] = field(default_factory=dict)
    split_name: str = ""
    transform_targets: TargetTransform | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def labels(self) -> torch.Tensor:
        return (self.whole_split.labels if self.label_override is None else self.label_override)[self.ids]

    def get_generators(self, seed: int, random_stream: str, ids: torch.Tensor) -> Sequence[torch.Generator]:
        """Return one random generator for each id. An example gets the same numbers in any split and any batch.

        `random_stream` is a label such as "attack". Different labels give independent random numbers.
        """
        return PerExampleGenerators(seed, f"{random_stream}/{self.whole_split.name}", ids)

    def inputs(self, index: torch.Tensor) -> torch.Tensor:
        """Return the inputs at the given positions in the view."""
        return self.get_inputs(self.whole_split, self.ids[index])

    def targets(self, index: torch.Tensor | slice) -> torch.Tensor:
        """Return the classes, numbers or masks at the given positions in the view."""
        if self.whole_split.numbers_or_masks is None:
            return self.labels[index]
        ids = self.ids[index]
        targets = self.whole_split.targets(ids)
        return self.transform_targets(targets, ids) if self.transform_targets else targets

    def get_positions_by_id(self) -> torch.Tensor:
        """Return, for each id in `whole_split`, its position in the view, or `len(self)` if it is not in the view."""
        positions = torch.full((len(self.whole_split),), len(self), device=self.ids.device)
        positions[self.ids] = torch.arange(len(self), device=self.ids.device)
        return positions

    def count_shared_examples(self, other: "SplitView") -> int:
        """Return the number of examples that are in both views."""
        return int(torch.isin(self.ids.cpu(), other.ids.cpu()).sum()) if self.whole_split is other.whole_split else 0

    def count_inputs_in(self, other: "SplitView") -> int:
        """Return the number of examples whose input is identical to that of some example in `other`."""
        return int(np.isin(self._input_hashes, other._input_hashes).sum())

    @cached_property
    def clusters(self) -> NDArray[np.intp] | None:
        """Each example's cluster, numbered as in `whole_split`, or None if the plan defines no clusters."""
        clusters = self.whole_split.clusters
        return None if clusters is None else clusters[self.ids.cpu().numpy()]

    @property
    def num_clusters(self) -> int:
        """The number of clusters in the view, or the number of examples if the plan defines no clusters."""
        return len(self) if self.clusters is None else len(np.unique(self.clusters))

    @cached_property
    def num_duplicates(self) -> int:
        """The number of examples whose input repeats that of an earlier example in the view."""
        return len(self) - len(np.unique(self._input_hashes))

    @cached_property
    def _input_hashes(self) -> NDArray[np.uint64]:
        return np.take(self.whole_split.input_hashes, self.ids.cpu().numpy())

    def sample_per_class(self, per_class: int, generator: torch.Generator) -> "SplitView":
        """Return a view of at most `per_class` randomly drawn examples of each class, in their original order."""
        drawn = []
        for _, positions in _group_by_class(self.labels):
            drawn.append(positions[torch.randperm(len(positions), generator=generator)[:per_class]])
        return replace(self, ids=self.ids[torch.cat(drawn).sort().values.to(self.ids.device)])


SplitViewGetter = Callable[[str], SplitView]
"""Returns the view for a canonical split name."""


def select_split(data: Dataset, split: str) -> SplitView:
    """Return the examples that a canonical split name selects, in their original order.

    Args:
        data: The data set.
        split: The canonical name, such as "test" or a split derived from it, as `hypotest.spec.splits` writes it.

    Returns:
        A view with the original inputs and labels. It may be empty.
    """
    whole_split_name, selections = parse_canonical_split(split)
    whole_split = data.splits[whole_split_name]
    ids = torch.arange(len(whole_split))
    for selection in selections:
        if selection.examples:  # The ids to keep.
            ids = ids[torch.isin(ids, torch.tensor(selection.examples))]
        elif selection.without:  # The name of a split whose examples are left out.
            ids = ids[torch.isin(ids, select_split(data, selection.without).ids.cpu(), invert=True)]
        else:
            ids = ids[_build_selection_mask(selection, SplitView(whole_split, ids))]
    return SplitView(whole_split, ids.to(data.device), split_name=split)


def _build_selection_mask(selection: SplitSelection, view: SplitView) -> torch.Tensor:
    """Return a mask of the examples that a selection keeps.

    The selection gives a range of fractions, such as (0, 0.2) for a fifth of each class (`part`), the classes to keep
    (`classes`), or the classes to leave out (`except_`). A range of fractions keeps each cluster whole.
    """
    labels = view.whole_split.labels.cpu()[view.ids]
    if selection.part:
        # Each cluster gets one fraction, which all its examples share. It has the label of its first example.
        fractions = apply_to_whole_clusters(
            lambda cluster_labels: _assign_fractions(torch.from_numpy(cluster_labels)).numpy(),
            labels.numpy(),
            view.clusters,
        )
        start, end = selection.part
        return torch.from_numpy((start <= fractions) & (fractions < end))
    return torch.isin(labels, torch.tensor(selection.classes or selection.except_), invert=not selection.classes)


def _assign_fractions(labels: torch.Tensor) -> torch.Tensor:
    """Assign each example a number in [0, 1), so that any interval selects a stratified sample.

    The numbers of each class are evenly spaced, and are given to its examples in a random order that does not depend on
    the plan's seeds. Selecting a range of positions instead would not work, because files are often sorted by class.

    Each class's numbers are also shifted by a random offset. Without it, a class with one example would always get the
    number 0. With it, that example falls in an interval with a probability equal to the interval's length.
    """
    fractions = torch.empty(len(labels), dtype=torch.float64)
    for label, positions in _group_by_class(labels):
        generator = make_generator(seed=label, random_stream="part")
        offset = torch.rand((), generator=generator).double()
        fractions[positions] = (torch.randperm(len(positions), generator=generator) + offset) / len(positions)
    return fractions


def _group_by_class(labels: torch.Tensor) -> list[tuple[int, torch.Tensor]]:
    """Return each label that occurs, with the positions of its examples."""
    classes, sizes = labels.cpu().unique(return_counts=True)
    positions_sorted_by_class = labels.cpu().argsort(stable=True)
    return list(zip(classes.tolist(), positions_sorted_by_class.split(sizes.tolist()), strict=False))
