"""Compute the activations that an ablation or a patch writes into a network.

The replacement is either a mean over a split, or the activations of another example, which is called the donor.
`require_donors` checks in advance that a dataset of texts has suitable donors.

Tokenised texts are kept in a table, `data.records`. The inputs of such data are record ids: rows of that table.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from hypotest.lab.data.dataset import ProgressCallback
from hypotest.lab.data.records import TensorRecords
from hypotest.lab.data.splits import SplitView
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.models.inspection.activation_layouts import ActivationLayout
from hypotest.lab.models.inspection.activation_sites import ActivationSite
from hypotest.lab.passes.continuations import prepare_forward_pass
from hypotest.lab.passes.edits import EditBatch, apply_hooks, get_site_layouts
from hypotest.lab.passes.grouped import write_rows
from hypotest.lab.substitutions import NormStatistics
from hypotest.lab.token_positions import select_tokens
from hypotest.spec.conditions.ablation import ResolvedAblation
from hypotest.spec.conditions.positions import TokenPositions
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count

Activations = dict[tuple[ActivationSite, int], torch.Tensor]
"""Maps (activation site, call number) to a tensor of shape (examples, ..., channels).

One forward pass may call a layer several times, and the calls are numbered from 0. If an ablation names token
positions, the tensor holds only those positions.
"""


@torch.no_grad()
def record_activations(
    intervened_model: IntervenedModel, split_view: SplitView, sites: Sequence[ActivationSite], positions: TokenPositions
) -> Activations:
    """Run the network on the examples, and return the activations at the given sites and positions."""
    activations: Activations = {}
    for index, batch_activations in _record_batches(intervened_model, split_view, sites, positions):
        for key, tensor in batch_activations.items():
            activations[key] = write_rows(
                activations.get(key), length=len(split_view), index=index, batch_result=tensor
            )
    return activations


def _all_texts_have_same_length(intervened_model: IntervenedModel, split: str, records: TensorRecords) -> bool:
    """Return whether the test texts and those of the split all have the same number of tokens."""
    views = (intervened_model.view("test"), intervened_model.view(split))
    record_ids = torch.cat([view.inputs(torch.arange(len(view), device=view.ids.device)) for view in views])
    return len(records.lengths(record_ids).unique()) == 1


@torch.no_grad()
def compute_mean_activations(
    intervened_model: IntervenedModel,
    step: ResolvedAblation,
    sites: Sequence[ActivationSite],
    on_progress: ProgressCallback,
) -> Activations:
    """Return the mean activation over a split's examples, for each channel and position.

    For texts, there are three cases:

    - If the step names token positions, or if `step.mean_per_token_position` is set and all texts have the same length,
      each position has its own mean. If a column gives the positions, each example contributes its own token.
    - If that option is set but the lengths differ, positions do not line up between texts. There are then two means:
      one for the first token, whose activations are often outliers, and one for all other tokens.
      `expand_mean_to_length` expands these to a given length.
    - Otherwise there is one mean over all tokens.
    """
    sums: Activations = {}
    counts: Activations = {}
    network = intervened_model.network
    records = intervened_model.data.records
    positions = step.token_positions
    layouts = get_site_layouts(network, sites)
    mean_split = step.splits[0]  # The split over which the mean is taken.
    # The layouts give the shapes that the activations had on a few sample texts, each of `probe_length` tokens. The
    # axis of that length is therefore the token axis, over which to average. A length of None matches no axis, so each
    # position then keeps its own mean.
    token_axis_length = None if positions else network.probe_length
    if step.mean_per_token_position and records and _all_texts_have_same_length(intervened_model, mean_split, records):
        token_axis_length = None
    for index, batch_activations in _record_batches(
        intervened_model, intervened_model.view(mean_split), sites, positions
    ):
        for key, tensor in batch_activations.items():
            site, call_number = key
            averages_tokens = _has_token_axis(layouts[site][call_number], token_axis_length)
            # Each group of tokens is summed over the examples and, if tokens are averaged, over its tokens too.
            groups = [tensor[:, :1], tensor[:, 1:]] if averages_tokens and step.mean_per_token_position else [tensor]
            axes = (0, 1) if averages_tokens else (0,)
            group_sums = [group.sum(axes, keepdim=True) for group in groups]
            total = torch.cat(group_sums, dim=axes[-1]).cpu().double()
            if key in sums and sums[key].shape != total.shape:
                raise InputError(
                    f"the mean activation of {site} is not defined, because its shape differs between examples.",
                    "Ablate a layer whose output has the shape (examples, tokens, channels).",
                    code="activation_shape_varies",
                )
            # The number of terms in each group's sum. It is laid along axis 1, to broadcast against the sums.
            count = torch.tensor([group.shape[: len(axes)].numel() for group in groups])
            sums[key] = sums.get(key, 0) + total
            counts[key] = counts.get(key, 0) + count.view(1, -1, *[1] * (total.dim() - 2))
        on_progress(len(index))
    return {
        key: (total / counts[key].clamp(min=1)).float().to(intervened_model.data.device) for key, total in sums.items()
    }


def expand_mean_to_length(mean: torch.Tensor, length: int, num_appended: int = 0) -> torch.Tensor:
    """Expand a mean of shape (1, positions, ...) to `length` tokens.

    The first token keeps its own mean, and every other token gets the mean of the remaining positions.

    There is one exception. The tokens may be a prompt followed by an answer of `num_appended` tokens. If `mean` has
    exactly as many positions as that prompt, each token of the prompt keeps its own mean.
    """
    if mean.shape[1] in (1, length):
        return mean
    num_with_own_mean = mean.shape[1] if mean.shape[1] == length - num_appended else 1
    others = mean[:, 1:].mean(1, keepdim=True)
    return torch.cat([mean[:, :num_with_own_mean], others.expand(-1, length - num_with_own_mean, *others.shape[2:])], 1)


def _has_token_axis(layout: ActivationLayout, length: int | None) -> bool:
    """Return whether one example's activations have channels, and start with an axis of `length` tokens."""
    return layout.channel_axis is not None and len(layout.shape) > 1 and layout.shape[0] == length


def _record_batches(
    intervened_model: IntervenedModel, split_view: SplitView, sites: Sequence[ActivationSite], positions: TokenPositions
) -> Iterator[tuple[torch.Tensor, Activations]]:
    """Yield the indices and the recorded activations of each batch."""
    network = intervened_model.network
    layouts = get_site_layouts(network, sites)

    def run_batch(index: torch.Tensor, swapped_statistics: NormStatistics) -> Activations:
        """Record the examples at `index`, with `swapped_statistics` in place of the norm layers' running statistics."""
        activations: Activations = {}
        token_selection = select_tokens(positions, network, split_view, index)

        def record(
            site: ActivationSite, tensor: torch.Tensor, layout: ActivationLayout, call_number: int
        ) -> torch.Tensor:
            # A single example is passed twice if the module cannot handle a batch of one. The slice drops the copy.
            batch_activations = layout.to_batch_first_channels_last(tensor)[: len(index)]
            activations[site, call_number] = batch_activations[token_selection].clone()
            return tensor

        with apply_hooks(network, [(site, functools.partial(record, site)) for site in sites], layouts):
            run_forward_pass = prepare_forward_pass(network, split_view, index, swapped_statistics)
            run_forward_pass()
        return activations

    return intervened_model.map_batches(split_view, run_batch)


class DonorSampler:
    """Draws, for each example, a different example from `split` to take activations from.

    The draw depends on the seed and the example's id. If no positions are named, a donor has the same number of tokens
    as its recipient.
    """

    def __init__(self, intervened_model: IntervenedModel, split: str, positions: TokenPositions) -> None:
        self._intervened_model = intervened_model
        self._split = split
        lengths_can_differ = intervened_model.network.input_format.is_ragged
        lengths_must_match = lengths_can_differ and not positions
        # The records are needed only to look up the lengths of texts.
        self._records = intervened_model.data.records if lengths_must_match else None

    def sample(self, batch: EditBatch) -> SplitView:
        """Return one donor for each example of the batch that is being ablated."""
        candidates = self._intervened_model.view(self._split)
        ids = batch.split_view.ids[batch.index]
        generators = batch.split_view.get_generators(self._intervened_model.seed, f"resample {self._split}", ids)
        lengths = self._lengths(batch.split_view, batch.index)
        # An example must not be its own donor. An id is a position in the whole training or test split, so equal ids
        # mean the same example only within one of those, or if the same data serves for both training and testing.
        has_no_separate_test_split = self._intervened_model.data.test_split_type == "none"
        ids_are_comparable = candidates.whole_split is batch.split_view.whole_split or has_no_separate_test_split
        donor_ids = []
        for row, (example_id, length, generator) in enumerate(zip(ids.tolist(), lengths, generators, strict=True)):
            candidate_ids = self._ids_by_length[length]
            excluded_id = example_id if ids_are_comparable else None
            has_no_donor = candidate_ids in ([], [excluded_id])
            if has_no_donor:
                assert self._records
                raise _no_donor_error(self._records, int(batch.split_view.inputs(batch.index[row : row + 1])), length)
            donor_id = excluded_id
            while donor_id == excluded_id:
                donor_id = candidate_ids[int(torch.randint(len(candidate_ids), (), generator=generator))]
            donor_ids.append(donor_id)
        return replace(candidates, ids=torch.tensor(donor_ids, device=ids.device))

    @functools.cached_property
    def _ids_by_length(self) -> dict[int, list[int]]:
        candidates = self._intervened_model.view(self._split)
        ids_by_length = defaultdict(list)
        lengths = self._lengths(candidates, torch.arange(len(candidates), device=candidates.ids.device))
        for example_id, length in zip(candidates.ids.tolist(), lengths, strict=True):
            ids_by_length[length].append(example_id)
        return ids_by_length

    def _lengths(self, split_view: SplitView, index: torch.Tensor) -> list[int]:
        """Return each example's number of tokens, or zeros if the lengths do not have to match."""
        return self._records.lengths(split_view.inputs(index)).tolist() if self._records else [0] * len(index)


def require_donors(records: TensorRecords, record_ids: torch.Tensor, candidate_ids: torch.Tensor) -> None:
    """Raise an `InputError` unless each text has a possible donor: another candidate with as many tokens."""
    length_counts = Counter(records.lengths(candidate_ids).tolist())
    candidates = set(candidate_ids.tolist())
    for record_id, length in zip(record_ids.tolist(), records.lengths(record_ids).tolist(), strict=True):
        n_donors = length_counts[length] - (1 if record_id in candidates else 0)
        if n_donors <= 0:
            raise _no_donor_error(records, record_id, length)


def _no_donor_error(records: TensorRecords, record_id: int, length: int) -> InputError:
    return InputError(
        f"{records.get_location(record_id)}: this text has {format_count(length, 'token')}, "
        "and there is no other text of the same length from which to resample its activations.",
        'Name the tokens to replace, for example with "position: last", or use "ablate: mean" instead.',
        code="no_donor_example",
    )
