"""Compute the activations that an ablation or a patch writes into a network.

The replacement is either a mean over a split, or the activations of another example, which is called the donor. The
`require_*` functions check in advance that a dataset of texts has suitable donors and token positions.

Tokenised texts are kept in a table, `data.records`. For such data, `pixels` returns record ids: rows of that table.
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
from hypotest.lab.passes.edits import EditBatch, apply_hooks, get_site_layouts
from hypotest.lab.passes.grouped import write_rows
from hypotest.lab.substitutions import NormStatistics
from hypotest.spec.conditions.ablation import ResolvedAblation
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count

Activations = dict[tuple[ActivationSite, int], torch.Tensor]
"""Maps (activation site, call number) to a tensor (examples, ..., channels) with only the ablated positions."""

TokenPositions = tuple[int, ...] | None
"""The token positions to ablate, or None for all positions."""


@torch.no_grad()
def record_activations(
    intervened: IntervenedModel, images: SplitView, sites: Sequence[ActivationSite], positions: TokenPositions
) -> Activations:
    """Run the network on the examples, and return the activations at the given sites and positions."""
    activations: Activations = {}
    for index, batch_activations in _record_batches(intervened, images, sites, positions):
        for key, tensor in batch_activations.items():
            activations[key] = write_rows(activations.get(key), len(images), index, tensor)
    return activations


def _has_one_length(intervened: IntervenedModel, split: str, records: TensorRecords) -> bool:
    """Return whether the test texts and those of the split all have the same number of tokens."""
    views = (intervened.view("test"), intervened.view(split))
    record_ids = torch.cat([view.pixels(torch.arange(len(view), device=view.ids.device)) for view in views])
    return len(records.lengths(record_ids).unique()) == 1


@torch.no_grad()
def compute_mean_activations(
    intervened: IntervenedModel, step: ResolvedAblation, sites: Sequence[ActivationSite], tick: ProgressCallback
) -> Activations:
    """Return the mean activation over a split's examples, for each channel and position.

    Positions do not line up between texts of different lengths. Unless the step names positions, such texts get two
    means: one for the first token, whose activations are often outliers, and one for all other tokens.
    `expand_mean_to_length` expands these to a given length.
    """
    sums: Activations = {}
    counts: Activations = {}
    network = intervened.network
    records = intervened.data.records
    positions = step.token_indices
    layouts = get_site_layouts(network, sites)
    source_split = step.splits[0]  # The split over which the mean is taken.
    # Tokens are averaged along the axis that had this length when the layouts were recorded. None keeps one mean for
    # each position.
    token_axis_length = None if positions else network.probe_length
    if step.by_position and records and _has_one_length(intervened, source_split, records):
        token_axis_length = None
    for index, batch_activations in _record_batches(intervened, intervened.view(source_split), sites, positions):
        for key, tensor in batch_activations.items():
            site, call_number = key
            averages_tokens = _has_token_axis(layouts[site][call_number], token_axis_length)
            # Each group of tokens is summed over the examples and, if tokens are averaged, over its tokens too.
            groups = [tensor[:, :1], tensor[:, 1:]] if averages_tokens and step.by_position else [tensor]
            axes = (0, 1) if averages_tokens else (0,)
            group_sums = [group.sum(axes, keepdim=True) for group in groups]
            total = torch.cat(group_sums, dim=axes[-1]).cpu().double()
            if key in sums and sums[key].shape != total.shape:
                problem = f"{site} has no one mean, as its shape depends on the example."
                raise InputError(
                    problem,
                    "Ablate a layer whose output is (examples, tokens, channels).",
                    code="activation_shape_varies",
                )
            # The number of terms in each group's sum. It is laid along axis 1, to broadcast against the sums.
            count = torch.tensor([group.shape[: len(axes)].numel() for group in groups])
            sums[key] = sums.get(key, 0) + total
            counts[key] = counts.get(key, 0) + count.view(1, -1, *[1] * (total.dim() - 2))
        tick(len(index))
    return {key: (total / counts[key].clamp(min=1)).float().to(intervened.data.device) for key, total in sums.items()}


def expand_mean_to_length(mean: torch.Tensor, length: int) -> torch.Tensor:
    """Expand a mean of shape (1, positions, ...) to `length` tokens.

    The first token keeps its own mean, and every other token gets the mean of the remaining positions.
    """
    if mean.shape[1] in (1, length):
        return mean
    others = mean[:, 1:].mean(1, keepdim=True)
    return torch.cat([mean[:, :1], others.expand(-1, length - 1, *others.shape[2:])], 1)


def _has_token_axis(layout: ActivationLayout, length: int | None) -> bool:
    """Return whether one example's activations have channels, and start with an axis of `length` tokens."""
    return layout.channel_axis is not None and len(layout.shape) > 1 and layout.shape[0] == length


def _record_batches(
    intervened: IntervenedModel, images: SplitView, sites: Sequence[ActivationSite], positions: TokenPositions
) -> Iterator[tuple[torch.Tensor, Activations]]:
    """Yield the indices and the recorded activations of each batch."""
    network = intervened.network
    layouts = get_site_layouts(network, sites)

    def run_batch(index: torch.Tensor, buffers: NormStatistics) -> Activations:
        activations: Activations = {}

        def record(
            site: ActivationSite, tensor: torch.Tensor, layout: ActivationLayout, call_number: int
        ) -> torch.Tensor:
            selected = list(positions) if positions else slice(None)
            activations[site, call_number] = layout.to_canonical(tensor)[: len(index), selected].clone()
            return tensor

        with apply_hooks(network, [(site, functools.partial(record, site)) for site in sites], layouts):
            network(images.pixels(index), buffers)
        return activations

    return intervened.map_batches(images, run_batch)


class DonorSampler:
    """Draws, for each example, a different example from `split` to take activations from.

    The draw depends on the seed and the example's id. If no positions are named, a donor has the same number of tokens
    as its recipient.
    """

    def __init__(self, intervened: IntervenedModel, split: str, positions: TokenPositions) -> None:
        self._intervened = intervened
        self._split = split
        lengths_must_match = intervened.network.input_format.is_ragged and not positions
        self._records = intervened.data.records if lengths_must_match else None

    def sample(self, batch: EditBatch) -> SplitView:
        """Return one donor for each example of the batch."""
        candidates = self._intervened.view(self._split)
        ids = batch.images.ids[batch.index]
        generators = batch.images.get_generators(self._intervened.seed, f"resample {self._split}", ids)
        lengths = self._lengths(batch.images, batch.index)
        # An id is a position in the whole training or test split (`root`). Undivided data serves as both of them.
        is_data_undivided = self._intervened.data.split_origin == "none"
        shares_ids = candidates.root is batch.images.root or is_data_undivided
        donor_ids = []
        for row, (example_id, length, generator) in enumerate(zip(ids.tolist(), lengths, generators, strict=True)):
            candidate_ids = self._ids_by_length[length]
            excluded_id = example_id if shares_ids else None
            has_no_donor = candidate_ids in ([], [excluded_id])
            if has_no_donor:
                assert self._records
                raise _no_donor_error(self._records, int(batch.images.pixels(batch.index[row : row + 1])), length)
            donor_id = excluded_id
            while donor_id == excluded_id:
                donor_id = candidate_ids[int(torch.randint(len(candidate_ids), (), generator=generator))]
            donor_ids.append(donor_id)
        return replace(candidates, ids=torch.tensor(donor_ids, device=ids.device))

    @functools.cached_property
    def _ids_by_length(self) -> dict[int, list[int]]:
        candidates = self._intervened.view(self._split)
        ids_by_length = defaultdict(list)
        lengths = self._lengths(candidates, torch.arange(len(candidates), device=candidates.ids.device))
        for example_id, length in zip(candidates.ids.tolist(), lengths, strict=True):
            ids_by_length[length].append(example_id)
        return ids_by_length

    def _lengths(self, images: SplitView, index: torch.Tensor) -> list[int]:
        """Return each example's number of tokens, or zeros if the lengths do not have to match."""
        return self._records.lengths(images.pixels(index)).tolist() if self._records else [0] * len(index)


def require_donors(records: TensorRecords, record_ids: torch.Tensor, candidate_ids: torch.Tensor) -> None:
    """Raise an `InputError` unless each record has a candidate, other than itself, with the same number of tokens."""
    length_counts = Counter(records.lengths(candidate_ids).tolist())
    candidates = set(candidate_ids.tolist())
    for record_id, length in zip(record_ids.tolist(), records.lengths(record_ids).tolist(), strict=True):
        n_self = 1 if record_id in candidates else 0
        if length_counts[length] <= n_self:
            raise _no_donor_error(records, record_id, length)


def _no_donor_error(records: TensorRecords, record_id: int, length: int) -> InputError:
    problem = (
        f"{records.get_location(record_id)}: no other example to draw on has {format_count(length, 'token')}, "
        "as this one does."
    )
    return InputError(
        problem, 'Name the tokens to replace, such as "position: last". Or ablate by the mean.', code="no_donor_example"
    )


def require_positions(records: TensorRecords, record_ids: torch.Tensor, positions: TokenPositions) -> None:
    """Raise an `InputError` if a text is too short for one of the token positions."""
    min_length = max((position + 1 if position >= 0 else -position for position in positions or ()), default=0)
    for record_id, length in zip(record_ids.tolist(), records.lengths(record_ids).tolist(), strict=True):
        if length < min_length:
            problem = (
                f"{records.get_location(record_id)}: the text has {format_count(length, 'token')}, "
                "too few for that position."
            )
            raise InputError(
                problem,
                "Count from 0, or back from -1. Or remove the row.",
                code="position_out_of_range",
                where=("position",),
            )


def require_aligned_tokens(
    records: TensorRecords, record_ids: torch.Tensor, source_ids: torch.Tensor, positions: TokenPositions
) -> None:
    """Raise an `InputError` if a text and the text that it is patched from differ in length.

    Different lengths are allowed if only the first or the last token is patched, since those always correspond.
    """
    if positions and set(positions) <= {0, -1}:
        return
    lengths = records.lengths(record_ids)
    source_lengths = records.lengths(source_ids)
    mismatches = (lengths != source_lengths).nonzero()
    if len(mismatches):
        row = int(mismatches[0, 0])
        location = records.get_location(int(record_ids[row]))
        raise InputError(
            f"{location}: the text has {format_count(int(lengths[row]), 'token')}, and the one that it "
            f"is patched from has {int(source_lengths[row]):,}, so their positions do not line up.",
            'Give both the same number of tokens, or patch only "position: last".',
            code="token_counts_differ",
        )
