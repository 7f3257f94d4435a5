"""Steering and directional ablation: add a vector to the outputs of layers, or project it out of them.

This implements both `add` and `ablate: direction`. Applying the step runs nothing yet. It only attaches an *edit* to
the model, which is an object that supplies the hooks for later forward passes. The vector has one number for each
channel, and acts alike at each token or pixel.

A step's `site_selection` is an ordinary ablation of the same layers and token positions. It is never applied, and only
lets this module reuse the code that finds and validates the sites of an ablation.
"""

import dataclasses
import functools

import torch

from hypotest.lab.ablation_units import get_affected_sites
from hypotest.lab.conditions.ablate import validate_sites
from hypotest.lab.conditions.base import (
    StepContext,
    StepUsage,
    apply_step,
    dry_run_step,
    hash_extra_data,
    validate_step,
)
from hypotest.lab.direction_files import hash_direction
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.model_context import CheckFindings, ModelContext
from hypotest.lab.models.inspection.activation_layouts import ActivationLayout
from hypotest.lab.models.inspection.activation_sites import ActivationSite
from hypotest.lab.models.network import Network
from hypotest.lab.passes.edits import EditBatch, SiteHook, get_site_layouts
from hypotest.lab.token_positions import TokenSelection, select_tokens
from hypotest.spec.conditions.ablate_direction import AblateDirection
from hypotest.spec.conditions.add import AddDirection
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.direction import DirectionStep
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count


@apply_step.register
def _apply_direction(
    step: AddDirection | AblateDirection,
    intervened_model: IntervenedModel,
    earlier_steps: tuple[Step, ...],
    context: StepContext,
) -> IntervenedModel:
    edit = _DirectionEdit(step, context.load_direction(step.path), intervened_model)
    return dataclasses.replace(intervened_model, activation_edits=(*intervened_model.activation_edits, edit))


class _DirectionEdit:
    """The edit that adds or removes one direction during forward passes."""

    def __init__(self, step: DirectionStep, vector: torch.Tensor, intervened_model: IntervenedModel) -> None:
        self._step = step
        self._vector = vector
        self._network = intervened_model.network
        self._seed = intervened_model.seed
        self.sites = get_affected_sites(step.site_selection)  # The outputs of the layers that the step names.
        self.has_token_positions = bool(step.site_selection.token_positions)

    def make_hooks(self, batch: EditBatch) -> dict[ActivationSite, SiteHook]:
        """Return, for each site, the function that changes its activations in this batch."""
        _validate_layers(self._step, self._vector, self._network)
        # In float64, the norm of a very short or very long vector neither underflows nor overflows.
        vectors = self._vector.double()[None]
        if self._step.is_matched_control:
            vectors = self._draw_unit_vectors(batch) * vectors.norm()
        if isinstance(self._step, AddDirection):
            vectors = self._step.scale * vectors
        else:
            vectors = vectors / vectors.norm(dim=1, keepdim=True)
        tokens = select_tokens(self._step.site_selection.token_positions, self._network, batch.split_view, batch.index)
        return dict.fromkeys(self.sites, functools.partial(self._change_activations, vectors.float(), tokens))

    def _draw_unit_vectors(self, batch: EditBatch) -> torch.Tensor:
        """Draw a uniformly random direction for each example, as a tensor of shape (examples, channels).

        An example's draw depends only on the example, the seed and the vector that is matched. The members of a sweep
        over scales or layers therefore share their random directions, as they share the vector itself.
        """
        # `like` is the plan's key for a matched control.
        random_stream_label = f"like direction {hash_direction(self._vector)}"
        if random_stream_label not in batch.cache:
            # `batch.index` holds positions in the view. An id is a position in the whole training or test split.
            example_ids = batch.split_view.ids[batch.index]
            generators = batch.split_view.get_generators(self._seed, random_stream_label, example_ids)
            draws = [torch.randn(len(self._vector), generator=each, dtype=torch.float64) for each in generators]
            batch.cache[random_stream_label] = torch.stack([draw / draw.norm() for draw in draws])
        unit_vectors: torch.Tensor = batch.cache[random_stream_label]
        return unit_vectors

    def _change_activations(
        self,
        vectors: torch.Tensor,
        tokens: TokenSelection,
        tensor: torch.Tensor,
        layout: ActivationLayout,
        call_number: int,
    ) -> torch.Tensor:
        """Return a copy of `tensor` with `vectors` added or projected out.

        `vectors` has one row for each example, or a single row for all. For a projection, its rows have norm 1.
        `tokens` is the index that selects the step's tokens in each example. `call_number`, which every hook receives,
        counts the layer's calls in this forward pass. It is not needed here, since all calls are treated alike.
        """
        result = tensor.clone()
        original = layout.to_batch_first_channels_last(tensor)[tokens]
        # Broadcast over tokens or pixels.
        vectors = vectors.to(original.device).view(len(vectors), *[1] * (original.dim() - 2), -1)
        if isinstance(self._step, AddDirection):
            changed = original + vectors
        else:
            changed = original - (original * vectors).sum(-1, keepdim=True) * vectors
        layout.to_batch_first_channels_last(result)[tokens] = changed.to(result.dtype)
        return result


def _validate_layers(step: DirectionStep, vector: torch.Tensor, network: Network) -> None:
    """Raise `InputError` unless each layer has the step's positions, and as many channels as the vector has numbers."""
    validate_sites(step.site_selection, network)
    for site, layouts in get_site_layouts(network, get_affected_sites(step.site_selection)).items():
        for layout in layouts:
            if layout.channel_axis is None or layout.batch_axis is None:
                raise InputError(
                    f"a direction cannot be used at {site}, because hypotest cannot identify the examples and the "
                    "channels in its output.",
                    "Choose a block, or the convolution, linear layer or normalisation layer that produces the "
                    "channels.",
                    code="no_channel_axis",
                    where=("layers",),
                )
            n_channels = layout.shape[-1]  # A layout lists the channels last, whichever axis holds them.
            if n_channels != len(vector):
                raise InputError(
                    f"the vector in {step.path} has {format_count(len(vector), 'number')}, but the output of {site} "
                    f"has {format_count(n_channels, 'channel')}.",
                    "Use a vector that was computed for this layer of this network, or choose another layer.",
                    code="direction_width_mismatch",
                    where=step.extra_data_key_path,  # The key under which the step names the vector's file.
                )


@dry_run_step.register
def _dry_run_direction(step: DirectionStep, intervened_model: IntervenedModel, context: StepContext) -> IntervenedModel:
    """Check that the vector fits the layers, and that the outputs depend on them."""
    _validate_layers(step, context.load_direction(step.path), intervened_model.network)
    return dry_run_step(step.site_selection, intervened_model, context)


@validate_step.register
def _validate_direction(step: DirectionStep, model_context: ModelContext, usage: StepUsage) -> CheckFindings:
    """Check that each text has the step's token positions."""
    return validate_step(step.site_selection, model_context, usage)


@hash_extra_data.register
def _hash_direction_file(step: DirectionStep, model_context: ModelContext) -> str:
    """Return the hash of the step's vector, which is the data that it reads besides the model's own."""
    return hash_direction(model_context.load_direction(step.path))
