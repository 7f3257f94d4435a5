"""Ablation and activation patching: replace the activations of chosen layers, channels or attention heads.

The replacement is zero, the mean activation over a split, the activation of another example (`resample`), or the same
example's activation under another condition or text (`patch`). Applying the step only attaches an *edit* to the model,
which is an object that changes activations through hooks during each forward pass. The network itself stays unchanged,
so ablations can share one network and their replacement activations.

Here a *unit* is the smallest thing that a step ablates: one head, one channel or a whole layer. The module
`ablation_units` chooses the units, `token_positions` chooses the tokens, and `replacement_activations` computes what is
written there.
"""

import dataclasses
import functools
from collections.abc import Hashable, Sequence

import torch

from hypotest.lab.ablation_units import (
    ControlSampler,
    UnitMasks,
    build_control_pools,
    build_target_mask,
    get_affected_sites,
    get_target_units,
    list_probe_positions,
    require_effect,
)
from hypotest.lab.conditions.base import StepContext, StepUsage, apply_step, dry_run_step, validate_step
from hypotest.lab.conditions.text import get_record_ids, require_text_column, with_text_column
from hypotest.lab.data.splits import SplitView
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.model_context import CheckFindings, ModelContext
from hypotest.lab.models.inspection.activation_layouts import ActivationLayout
from hypotest.lab.models.inspection.activation_sites import ActivationSite
from hypotest.lab.models.network import Network
from hypotest.lab.passes.continuations import append_recipient_tokens, count_appended_tokens
from hypotest.lab.passes.edits import EditBatch, SiteHook, get_site_layouts
from hypotest.lab.replacement_activations import (
    Activations,
    DonorSampler,
    compute_mean_activations,
    expand_mean_to_length,
    record_activations,
    require_donors,
)
from hypotest.lab.token_positions import (
    TokenSelection,
    require_aligned_tokens,
    require_positions,
    select_tokens,
    validate_token_axis,
)
from hypotest.spec.conditions.ablate import Ablate
from hypotest.spec.conditions.ablation import ResolvedAblation
from hypotest.spec.conditions.base import Step
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count, strip_sweep_label
from hypotest.spec.notes import Note


@apply_step.register
def _apply_ablation(
    step: Ablate, intervened_model: IntervenedModel, earlier_steps: tuple[Step, ...], context: StepContext
) -> IntervenedModel:
    assert isinstance(step, ResolvedAblation), "The step's layer names must be resolved before it is applied."
    edit = _AblationEdit(step, intervened_model, earlier_steps, context)
    return dataclasses.replace(intervened_model, activation_edits=(*intervened_model.activation_edits, edit))


def _get_replacement_split(step: ResolvedAblation) -> str:
    """Return the split from which a `mean` or `resample` ablation takes its replacement activations."""
    return step.splits[0]  # Zero ablation and patching read no split, so for them `step.splits` is empty.


class _AblationEdit:
    """The edit that performs one ablation step during forward passes.

    To compute the replacement activations, the model is run with the condition's earlier steps applied, except for
    earlier ablations, which are switched off.
    """

    def __init__(
        self,
        step: ResolvedAblation,
        intervened_model: IntervenedModel,
        earlier_steps: tuple[Step, ...],
        context: StepContext,
    ) -> None:
        self._step = step
        self._context = context
        self.sites = get_affected_sites(step)
        self.has_token_positions = bool(step.token_positions)
        self._intervened_model = dataclasses.replace(intervened_model, activation_edits=())
        self._network = intervened_model.network
        # Earlier ablations are switched off while the replacements are computed, so they need not be in the cache key
        # below. The exception is an ablation that came before another kind of step, such as a swap or an attack, since
        # it has changed that step's result.
        while earlier_steps and earlier_steps[-1].modified_part == "activations":
            earlier_steps = earlier_steps[:-1]
        self.replacement_key: Hashable = (
            step.ablate,  # "zero", "mean", "resample" or "patch".
            step.from_,  # Where the plan says to take the replacements from.
            step.patch_from_steps,  # The steps of the condition that activations are patched in from.
            step.token_positions,
            earlier_steps,
        )
        """Edits with equal keys can take their replacement activations from the same forward passes."""
        self._control_sampler = ControlSampler(step, self._network, intervened_model.seed)
        # A donor is the random example whose activations replace those of a scored example.
        self._donor_sampler = (
            DonorSampler(self._intervened_model, _get_replacement_split(step), step.token_positions)
            if step.ablate == "resample"
            else None
        )

    def make_hooks(self, batch: EditBatch) -> dict[ActivationSite, SiteHook]:
        """Return, for each site, the function that replaces its activations in this batch."""
        validate_sites(self._step, self._network)
        replacements = self._get_replacements(batch)
        # A matched control ablates random units. `matched_control_draws` lists how many to draw from which layers, and
        # is empty for any other ablation.
        is_matched_control = bool(self._step.matched_control_draws)
        masks = self._control_sampler.sample(batch) if is_matched_control else self._target_masks
        tokens = select_tokens(self._step.token_positions, self._network, batch.split_view, batch.index)
        num_appended = 0 if self.has_token_positions else count_appended_tokens(batch.split_view)
        return {
            site: functools.partial(self._replace_activations, site, masks[site], tokens, num_appended, replacements)
            for site in masks
        }

    @functools.cached_property
    def _target_masks(self) -> UnitMasks:
        """For each site, a mask of shape (1, units) that marks the units to ablate, the same for all examples."""
        return {site: build_target_mask(self._step, site, self._network)[None] for site in self.sites}

    def _get_replacements(self, batch: EditBatch) -> Activations | None:
        """Return the replacement activations for this batch, or None for zero ablation.

        They are computed once for all edits of the batch that have the same `replacement_key`.
        """
        step, intervened_model = self._step, self._intervened_model
        if step.ablate == "zero":
            return None
        if self.replacement_key not in batch.cache:
            edits_with_same_key = (
                edit
                for edit in batch.edits
                if isinstance(edit, _AblationEdit) and edit.replacement_key == self.replacement_key
            )
            sites = list(dict.fromkeys(site for edit in edits_with_same_key for site in edit.sites))
            if step.ablate == "mean":
                cached_means = self._context.mean_activations.setdefault(self.replacement_key, {})
                # The keys are (site, call number), since a pass may call a layer several times. Call 0 always exists.
                missing = [site for site in sites if (site, 0) not in cached_means]
                if missing:
                    cached_means |= compute_mean_activations(intervened_model, step, missing, self._context.on_progress)
                batch.cache[self.replacement_key] = cached_means
            elif self._donor_sampler:
                donors = self._donor_sampler.sample(batch)
                batch.cache[self.replacement_key] = self._record_donors(intervened_model, donors, batch, sites)
            else:
                batch.cache[self.replacement_key] = self._record_patches(batch, sites)
        replacements: Activations = batch.cache[self.replacement_key]
        return replacements

    def _record_patches(self, batch: EditBatch, sites: Sequence[ActivationSite]) -> Activations:
        """Record the activations of the batch's own examples under the condition or text that is patched in."""
        step, split_view = self._step, batch.split_view
        assert self._intervened_model.apply_other_condition
        donor_model = (
            with_text_column(self._intervened_model, step.patch_from_column)
            if step.patch_from_column
            else self._intervened_model.apply_other_condition(step.patch_from_steps)
        )
        donor_view = dataclasses.replace(donor_model.view(split_view.split_name), ids=split_view.ids[batch.index])
        records = donor_model.data.records
        if records:  # The examples are dicts of tensors, such as tokenised texts.
            all_positions = torch.arange(len(donor_view), device=donor_view.ids.device)
            require_aligned_tokens(
                records, split_view.inputs(batch.index), donor_view.inputs(all_positions), step.token_positions
            )
        return self._record_donors(donor_model, donor_view, batch, sites)

    def _record_donors(
        self, donor_model: IntervenedModel, donors: SplitView, batch: EditBatch, sites: Sequence[ActivationSite]
    ) -> Activations:
        """Record the activations of one donor for each example of the batch.

        Under teacher forcing, an answer's tokens are appended to each example's prompt. If the activations of all
        tokens are replaced, that answer is appended to the example's donor too.
        """
        if not self.has_token_positions:
            donors = append_recipient_tokens(donors, batch.split_view, batch.index)
        return record_activations(donor_model, donors, sites, self._step.token_positions)

    def _replace_activations(
        self,
        site: ActivationSite,
        unit_mask: torch.Tensor,
        tokens: TokenSelection,
        num_appended: int,
        replacements: Activations | None,
        tensor: torch.Tensor,
        layout: ActivationLayout,
        call_number: int,
    ) -> torch.Tensor:
        """Return a copy of `tensor` with the masked units replaced. If `replacements` is None, they become zero.

        `call_number` counts from 0 how often the forward pass has already called the site's layer. `num_appended`
        is the number of tokens at the end of `tensor` that belong to an answer.
        """
        result = tensor.clone()
        # This view has the examples on the first axis, any tokens on the second, and the channels last. Writing to it
        # changes `result`.
        result_view = layout.to_batch_first_channels_last(result)
        original = layout.to_batch_first_channels_last(tensor)[tokens]
        channels_per_unit = original.shape[-1] // unit_mask.shape[1]
        mask = unit_mask.to(original.device).repeat_interleave(channels_per_unit, dim=1)
        replacement = original.new_zeros(()) if replacements is None else replacements[site, call_number]
        # A mean for each token position must be adjusted to the length of the texts in this batch.
        lengths_may_differ = self._network.input_format.is_ragged
        if self._step.mean_per_token_position and lengths_may_differ and replacement.dim() > 2:
            replacement = expand_mean_to_length(replacement, original.shape[1], num_appended)
        replacement_fits = replacement.dim() in (0, original.dim()) and all(
            size in (1, original_size) for size, original_size in zip(replacement.shape, original.shape, strict=False)
        )
        mask_fits = len(mask) in (1, len(original)) and mask.shape[1] == original.shape[-1]
        if not (replacement_fits and mask_fits):
            raise InputError(
                f"the activations of {site} have the shape {tuple(original.shape)}, which does not match the "
                "activations that should replace them.",
                "Ablate a layer whose output has one axis for the examples and, for texts, one for the tokens.",
                code="replacement_shape_mismatch",
            )
        mask = mask.view(len(mask), *[1] * (original.dim() - 2), -1)  # Broadcast over tokens or pixels.
        result_view[tokens] = torch.where(mask, replacement.to(original.dtype), original)
        return result


def validate_sites(step: ResolvedAblation, network: Network) -> None:
    """Raise `InputError` unless the network's tensors have the example, token and channel axes that the step needs."""
    targets = get_target_units(step)
    length = network.probe_length  # The number of tokens in the sample inputs, or None unless they are sequences.
    is_matched_control = bool(step.matched_control_draws)
    needs_example_axis = step.ablate != "zero" or is_matched_control or step.token_positions
    # A site has one layout for each time that a forward pass calls its layer. It says which axis holds what.
    for site, layouts in get_site_layouts(network, [*targets, *get_affected_sites(step)]).items():
        for layout in layouts:
            if needs_example_axis and layout.batch_axis is None:
                raise InputError(
                    f"the output of {site} has no axis for the examples of a batch.",
                    'Ablate a layer that contains this one, or use "ablate: zero" without "position" or a matched '
                    "control.",
                    code="no_example_axis",
                )
            if step.token_positions:
                validate_token_axis(step.token_positions, site, layout, length)
            if step.channels:
                _validate_channels(step, site, layout, layouts)


def _validate_channels(
    step: ResolvedAblation, site: ActivationSite, layout: ActivationLayout, layouts: Sequence[ActivationLayout]
) -> None:
    assert step.channels
    width_differs_between_calls = len({call_layout.shape[-1] for call_layout in layouts}) > 1
    if layout.channel_axis is None or width_differs_between_calls:
        raise InputError(
            f'"channels" cannot be used, because hypotest cannot identify the channels in the output of {site}.',
            "Ablate the convolution, linear layer or normalisation layer that produces those channels.",
            code="no_channel_axis",
            where=("channels",),
        )
    width = layout.shape[-1]
    if step.channels[-1] >= width:  # The channels are sorted.
        raise InputError(
            f"{site} has {format_count(width, 'channel')}, so channel number {step.channels[-1]} does not exist.",
            f"Give channels from 0 to {width - 1}.",
            code="channel_out_of_range",
            where=("channels",),
        )


@dry_run_step.register
def _dry_run_ablation(
    step: ResolvedAblation, intervened_model: IntervenedModel, context: StepContext
) -> IntervenedModel:
    """Check that the sites exist and affect the outputs, and that a matched control has enough units to draw.

    A single member of a sweep is not required to affect the outputs. Otherwise, a sweep over all layers and token
    positions would be rejected because of the few combinations that cannot matter.
    """
    network = intervened_model.network
    validate_sites(step, network)
    if not step.is_sweep_member:
        require_effect([step], intervened_model, context.scores_all_tokens)
    # The ablated token positions are mapped to those of the sample input (the probe) that the network is inspected on.
    for positions in list_probe_positions(step, intervened_model, context.scores_all_tokens):
        # A pool is a set of units from which a matched control draws. Building it raises an error if it is too small.
        build_control_pools(step, network, positions)
    return intervened_model


@validate_step.register
def _validate_ablation(step: ResolvedAblation, model_context: ModelContext, usage: StepUsage) -> CheckFindings:
    """Check that there are examples to take replacements from, and that texts line up token by token."""
    data, records = model_context.data, model_context.data.records
    has_replacement_split = bool(step.splits)  # This is so for mean and resample ablations.
    has_training_split = data.test_split_type != "none"  # "none" means that all examples are used for testing.
    if has_replacement_split and _get_replacement_split(step).startswith("train") and not has_training_split:
        raise InputError(
            f'"ablate: {step.ablate}" takes its activations from the training split, but there is none, because the '
            'data has "test_share: 1".',
            'Add "from: test" to the condition, or keep some data for training, for example with "test_share: 0.8".',
            code="no_training_split",
        )
    if has_replacement_split and len(model_context.view(_get_replacement_split(step))) < 2:
        raise InputError(
            f'{model_context.describe_split(_get_replacement_split(step))} has only one example, but "ablate: '
            f'{step.ablate}" needs at least two to take activations from.',
            'Give a larger split under "from".',
            code="too_few_examples",
            where=("from",),
        )
    if step.patch_from_column:
        require_text_column(data, step.patch_from_column)
    if not (records and records.is_ragged):  # The remaining checks are for texts and other sequences.
        return ()

    for split in usage.splits:
        scored_ids = get_record_ids(model_context, split, [*usage.earlier_steps, *usage.later_steps])
        # Each text must be long enough to have the token positions that are ablated.
        require_positions(records, scored_ids, step.token_positions)
        if has_replacement_split:
            donor_ids = get_record_ids(model_context, _get_replacement_split(step), usage.earlier_steps)
            require_positions(records, donor_ids, step.token_positions)
        if step.ablate == "patch":
            require_aligned_tokens(
                records,
                scored_ids,
                get_record_ids(model_context, split, step.patch_from_steps, step.patch_from_column),
                step.token_positions,
            )
        elif step.ablate == "resample" and not step.token_positions:
            # Whole texts are resampled, so each needs another text with the same number of tokens.
            require_donors(records, scored_ids, donor_ids)
    # The note below says how the mean is taken. A matched control needs none, because the ablation that it matches
    # takes the same mean and already gets the note.
    is_matched_control = bool(step.matched_control_draws)
    if step.ablate != "mean" or step.token_positions or is_matched_control:
        return ()
    splits = "test", _get_replacement_split(step)
    lengths = records.lengths(
        torch.cat([get_record_ids(model_context, split, usage.earlier_steps) for split in splits])
    )
    note = _describe_mean_ablation(step, all_same_length=len(lengths.unique()) == 1)
    return [Note(note.code, f'Under "{strip_sweep_label(usage.condition)}", {note}')]


def _describe_mean_ablation(step: ResolvedAblation, all_same_length: bool) -> Note:
    if not step.mean_per_token_position:
        return Note("mean_over_all_tokens", "mean ablation uses a single mean over all tokens, including the first.")
    if all_same_length:
        return Note(
            "mean_per_position",
            "mean ablation uses a separate mean for each position, because all texts have the same length.",
        )
    return Note(
        "first_token_mean_separate",
        "the texts differ in length, so mean ablation uses one mean for the first token and one for all others.",
    )
