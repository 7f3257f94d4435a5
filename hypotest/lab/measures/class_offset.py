"""The class offset: how far from zero a norm layer leaves each class's mean activation.

The value is the root mean square, over classes and channels, of the class mean of (x - mean) / sqrt(variance + eps).
Here x is the layer's input, and the mean and variance are the statistics with which the condition normalises the image.
For example, suppose that each training image is normalised with the exact statistics of its own class. The first norm
layer then centres every class, and the offset is zero.

The value is not a mean over examples, so its uncertainty comes from a jackknife over blocks.
"""

import contextlib

import torch

from hypotest.lab.blocks import assign_blocks, jackknife
from hypotest.lab.data.dataset import ProgressCallback
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.base import MeasureResult, compute_measure
from hypotest.lab.substitutions import NormStatistics
from hypotest.spec.errors import InputError
from hypotest.spec.measures.class_offset import ClassOffset


class _LayerReached(BaseException):
    """Stops a forward pass at the measured layer. It is not an `Exception`, so the network cannot swallow it."""


@compute_measure.register
def compute_class_offset(
    measure: ClassOffset, intervened_model: IntervenedModel, user_code: UserCodeLoader, on_progress: ProgressCallback
) -> MeasureResult:
    """Compute the class offset at the measure's layer, which defaults to the first norm layer."""
    network = intervened_model.network
    layer = measure.layer or network.norm_layer_names[0]
    if layer not in network.norm_layer_names:
        raise InputError(
            f'the class offset cannot be measured at the norm layer "{layer}", because the network does not run that '
            "layer under this condition.",
            'Choose another norm layer with the measure\'s option "layer".',
            code="layer_not_run",
        )
    recorded: list[torch.Tensor] = []

    def record_normalised_input(layer_name: str, inputs: torch.Tensor) -> None:
        if layer_name == layer:
            channel_means = inputs.reshape(*inputs.shape[:2], -1).mean(2)  # The shape is (rows, channels).
            centred = channel_means - network.norm_layers.get_statistic(layer_name, "mean")
            variance = network.norm_layers.get_statistic(layer_name, "variance")
            recorded.append(centred / (variance + network.norm_layers.eps(layer_name)).sqrt())
            raise _LayerReached

    def run_up_to_layer(batch_inputs: torch.Tensor, swapped_statistics: NormStatistics) -> torch.Tensor:
        with contextlib.suppress(_LayerReached):
            network(batch_inputs, swapped_statistics)
        # A network may fold frames or patches into the batch, so that `recorded` has several rows for each image.
        rows_by_example = torch.unflatten(recorded.pop(), 0, (len(batch_inputs), -1))
        return rows_by_example.mean(1)

    split_view = intervened_model.view(measure.split)
    with network.hook_norm_inputs(record_normalised_input):
        # This runs the function on each batch under the condition. The result has the shape (examples, channels).
        activations = intervened_model.map_examples(run_up_to_layer, split_view, on_progress).cpu().double()
    _, class_indices, class_sizes = split_view.labels.cpu().unique(return_inverse=True, return_counts=True)
    class_sums = activations.new_zeros(len(class_sizes), activations.shape[1]).index_add_(0, class_indices, activations)
    class_means = class_sums / class_sizes[:, None]
    blocks = assign_blocks(split_view)

    def offset_without_block(block: int) -> torch.Tensor:
        """Return the offset with one block left out. A class that lies wholly in the block keeps its mean."""
        in_block = blocks == block
        remaining_sizes = class_sizes - class_indices[in_block].bincount(minlength=len(class_sizes))
        remaining_sums = class_sums.index_add(0, class_indices[in_block], -activations[in_block])
        means = torch.where(remaining_sizes[:, None] > 0, remaining_sums / remaining_sizes[:, None], class_means)
        return means.square().mean().sqrt()

    value = class_means.square().mean().sqrt()
    # "blocks" holds the jackknife's result, from which the analysis computes the standard error.
    return {"value": value, "blocks": jackknife(value, offset_without_block, blocks)}
