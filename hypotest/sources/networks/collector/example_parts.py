"""Score a trial in parts, under looks over examples. A part holds the examples that one look adds.

Each part is measured as an ordinary split that lists its examples, and is stored under a key of its own. An
example's score does not depend on how the split is divided into parts, for two reasons. The example gets the same
random numbers in any split. And a step that estimates something, such as mean activations, does so on the split that
the step names, not on the part that is being measured.
"""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from hypotest.lab.blocks import rank_examples
from hypotest.lab.data.splits import SplitView
from hypotest.lab.measures.base import MeasureResult
from hypotest.lab.models.network import Network
from hypotest.spec import trial_diagnostics
from hypotest.spec.splits import SplitSelection


class SplitParts:
    """A split, divided into the parts that successive looks add.

    Args:
        view: The whole split.
        interim_looks: The sizes of the plan's looks. Those that are not smaller than the split are ignored.

    Attributes:
        sizes: The size of each look: the number of examples that it covers, including those of earlier looks. A cluster
            counts as one example. The last look covers the whole split.
    """

    def __init__(self, view: SplitView, interim_looks: Sequence[int]) -> None:
        self._view = view
        # An example's rank is its place in the shuffled order in which the looks take the examples, counted from 0.
        # The examples of a cluster share one rank.
        ranks = rank_examples(view)
        split_size = int(ranks.max()) + 1
        self.sizes = [*(size for size in interim_looks if size < split_size), split_size]
        self._part_of_example = np.searchsorted(self.sizes, ranks, side="right")

    def count_parts(self, max_look_size: int) -> int:
        """Return the number of parts that the looks need, up to and including the size `max_look_size`."""
        return sum(size <= max_look_size for size in self.sizes)

    @functools.cached_property
    def example_counts(self) -> dict[str, int]:
        """The number of examples in each part, in order, by the part's canonical split name."""
        if len(self.sizes) == 1:
            return {self._view.split_name: len(self._view)}
        ids, whole_split = self._view.ids.cpu().numpy(), self._view.whole_split.name
        counts = {}
        for part in range(len(self.sizes)):
            examples = tuple(ids[self._part_of_example == part].tolist())
            counts[SplitSelection(of=whole_split, examples=examples).canonical_name(whole_split)] = len(examples)
        return counts

    def positions(self, n_parts: int) -> torch.Tensor:
        """Return the positions in the split of the examples in the first `n_parts` parts, in ascending order."""
        return torch.from_numpy(np.flatnonzero(self._part_of_example < n_parts))

    def merge(self, results: Sequence[MeasureResult]) -> MeasureResult:
        """Combine the results of the first parts into those of one trial, with the scores in the order of the split."""
        if len(results) == 1:
            return results[0]
        scores_by_part = torch.cat([result["scores"] for result in results])
        part_of_scored_example = self._part_of_example[self._part_of_example < len(results)]
        scores = torch.empty_like(scores_by_part)
        # The positions of the examples of part 0, then those of part 1, and so on.
        positions_by_part = torch.from_numpy(part_of_scored_example.argsort(kind="stable"))
        scores[positions_by_part] = scores_by_part
        merged = {"scores": scores}
        for name in set(results[0]).intersection(*results) - {"scores"}:
            values = torch.stack([result[name] for result in results])
            if name == "value":  # The trial's value is the mean over those examples whose score is not NaN.
                merged[name] = scores.nanmean()
            elif name in (trial_diagnostics.NO_OP_STEP_COUNT, trial_diagnostics.UNUSED_HOOK_COUNT):
                merged[name] = values.min()  # These count the steps and hooks that had no effect in any part.
            else:
                merged[name] = values.sum()
        return merged


@dataclass
class LookCache:
    """What one look leaves in memory for the next, so that it need not be computed again.

    Attributes:
        networks: The network that was measured last, by its model, seed and weights. Only one is kept, to save memory.
        mean_activations: For each network, the mean activations that its steps have computed. They are passed on as
            `StepContext.mean_activations`.
        temperatures: For each network, the softmax temperatures that its steps have fitted.
    """

    networks: dict[Hashable, Network] = field(default_factory=dict)
    mean_activations: dict[Hashable, dict[Hashable, Any]] = field(default_factory=dict)
    temperatures: dict[Hashable, dict[Hashable, float]] = field(default_factory=dict)
