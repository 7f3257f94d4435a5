"""Test-time adaptation: batch statistics, TENT (Wang et al., 2021), or a user-defined function.

A copy of the network sees the examples as a stream of batches and adapts as it goes. `adapt: batch` normalises each
batch by its own statistics. `adapt: tent` also trains the norm layers' scales and shifts to minimise the entropy of the
predictions.

An example's output depends on its batch and on the batches before it. The stream is therefore always the whole test or
training split, even if only a part of it is scored. The batches are fixed, and the seed decides only their order.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence

import torch
from torch import nn

from hypotest.lab.conditions.base import (
    StepContext,
    StepUsage,
    apply_step,
    dry_run_step,
    randomness_affects_whole_test_set,
    validate_step,
)
from hypotest.lab.data.splits import SplitView, select_split
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.model_context import CheckFindings, ModelContext
from hypotest.lab.models.inspection.tracing import find_norm_layers, tensors_differ
from hypotest.lab.models.network import Network
from hypotest.lab.passes.ablations import Scorer
from hypotest.lab.passes.edits import apply_edits, get_site_layouts
from hypotest.lab.passes.grouped import write_rows
from hypotest.lab.randomness import seed_global_generators, shuffled_order
from hypotest.lab.user_errors import report_user_errors
from hypotest.spec.blocks import example_batch_indices
from hypotest.spec.conditions.adapt import Adapt, AdaptationStep, CustomAdapt
from hypotest.spec.conditions.base import Step
from hypotest.spec.errors import InputError
from hypotest.spec.options import copy_arguments
from hypotest.spec.splits import parse_canonical_split

AdaptiveClassifier = Callable[[torch.Tensor], torch.Tensor]
"""Returns the logits of a batch, and may update the network from that batch."""

_DRY_RUN_BATCH_SIZE = 8
"""The largest batch on which a step is tried before the plan is locked."""

_NORM_TYPES = (nn.modules.batchnorm._BatchNorm, nn.GroupNorm, nn.LayerNorm)


@apply_step.register(Adapt)
@apply_step.register(CustomAdapt)
def _apply_adaptation(
    step: AdaptationStep, intervened_model: IntervenedModel, earlier_steps: tuple[Step, ...], context: StepContext
) -> IntervenedModel:
    """Return the model with its outputs taken from an adapting copy of the network."""

    def get_stream(whole_split: str) -> tuple[SplitView, list[torch.Tensor]]:
        """Return the examples of the training or the test split, and their batches in this seed's shuffled order.

        Each batch is a tensor of positions in the split. In a whole split, an example's position is also its id.
        """
        split_view = intervened_model.view(whole_split)
        batch_of_example = torch.from_numpy(example_batch_indices(len(split_view), step.batch))
        positions_by_batch = batch_of_example.argsort(stable=True).to(split_view.ids.device)
        batch_sizes = batch_of_example.bincount().tolist()
        batches = positions_by_batch.split(batch_sizes)
        order = shuffled_order(len(batches), intervened_model.seed, f"stream/{whole_split}", torch.device("cpu"))
        return split_view, [batches[position] for position in order.tolist()]

    @functools.cache
    def compute_stream_outputs(whole_split: str) -> torch.Tensor:
        return _run_stream(step, intervened_model, *get_stream(whole_split), context)

    def get_outputs(split: str) -> torch.Tensor:
        whole_split_name = parse_canonical_split(split).whole_split  # For "test/classes 0 1", this is "test".
        stream_outputs = compute_stream_outputs(whole_split_name)
        return stream_outputs[select_split(intervened_model.data, split).ids]

    def score_outputs(split: str, scorers: Mapping[Hashable, Scorer]) -> dict[Hashable, torch.Tensor]:
        """Score each batch as it passes, for per-pixel outputs, which are too large to keep for a whole split."""
        scored_view = select_split(intervened_model.data, split)
        # For each example of the stream, its position in the scored split, or `len(scored_view)` if it is not in it.
        positions = scored_view.get_positions_by_id()
        scores: dict[Hashable, torch.Tensor] = {}

        def score_batch(ids: torch.Tensor, outputs: torch.Tensor) -> None:
            is_scored = positions[ids] < len(scored_view)
            index = positions[ids][is_scored]
            if not len(index):
                return
            for key, scorer in scorers.items():
                scores[key] = write_rows(scores.get(key), len(scored_view), index, scorer(outputs[is_scored], index))

        _adapt(step, intervened_model, *get_stream(scored_view.whole_split.name), context, score_batch)
        return scores

    return dataclasses.replace(
        intervened_model,
        get_adapted_outputs=get_outputs,
        score_adapted_outputs=score_outputs if intervened_model.data.target_type.is_per_pixel else None,
    )


def _run_stream(
    step: AdaptationStep,
    intervened_model: IntervenedModel,
    split_view: SplitView,
    batches: Sequence[torch.Tensor],
    context: StepContext,
) -> torch.Tensor:
    """Pass the batches through a fresh, adapting copy of the network, and return the logits in the view's order."""
    result = None

    def keep_outputs(index: torch.Tensor, outputs: torch.Tensor) -> None:
        nonlocal result
        result = write_rows(result, len(split_view), index, outputs)  # The first call allocates all the rows.

    _adapt(step, intervened_model, split_view, batches, context, keep_outputs)
    assert result is not None
    return result


def _adapt(
    step: AdaptationStep,
    intervened_model: IntervenedModel,
    split_view: SplitView,
    batches: Sequence[torch.Tensor],
    context: StepContext,
    on_outputs: Callable[[torch.Tensor, torch.Tensor], None],
) -> None:
    """Pass the batches through a fresh, adapting copy of the network, and call `on_outputs(index, logits)` on each.

    A batch is given as a tensor `index`, which holds the positions of its examples in `split_view`.
    """
    network = intervened_model.network.copy()
    # Ablations need the tensor layout at their sites. Finding and caching it takes a forward pass, which must
    # happen before the network starts to adapt.
    get_site_layouts(network, [site for edit in intervened_model.activation_edits for site in edit.sites])
    with (
        seed_global_generators(intervened_model.seed, "adapt", intervened_model.data.device),
        torch.enable_grad(),
        network.planned_precision(),  # This enables TF32 if the plan allows it.
    ):
        classify = (
            _build_custom_classifier(step, network, context)
            if isinstance(step, CustomAdapt)
            else _build_builtin_classifier(step, network)
        )
        for index in batches:
            with torch.no_grad():
                inputs = split_view.inputs(index)
                edit_hooks = apply_edits(network, intervened_model.activation_edits, split_view, index)
            with edit_hooks:
                outputs = classify(inputs).detach()
            on_outputs(index, outputs)
            context.on_progress(len(index))


def _build_builtin_classifier(step: AdaptationStep, network: Network) -> AdaptiveClassifier:
    """Set the network up to use batch statistics and, if the step has a learning rate, TENT."""
    assert isinstance(step, Adapt)
    has_running_statistics = bool(network.norm_layer_names)  # Layers without them, such as LayerNorm, are not listed.
    if has_running_statistics or step.adapt == "batch":
        network.require_swappable()  # Raises unless all of the running statistics can be replaced.
        layers = find_norm_layers(network.module).values()
        if not layers or not all(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in layers):
            raise InputError(
                "this adaptation method needs norm layers that can use the statistics of each batch, but the "
                "network has no norm layers, or has some that are not torch's BatchNorm.",
                "Use a network with torch's BatchNorm layers, or write your own method and give it as adapt: "
                '"file.py:function".',
                code="no_batch_norm_layers",
            )
    network.use_batch_statistics(True)
    updates_per_batch = step.steps
    if not (step.lr and updates_per_batch):
        return torch.no_grad()(network.__call__)
    network.module.requires_grad_(False)
    weights: list[nn.Parameter] = []
    for layer in network.module.modules():
        if isinstance(layer, _NORM_TYPES):
            weights.extend(layer.parameters(recurse=False))
    if not weights:
        raise InputError(
            "TENT trains the scales and shifts of BatchNorm, GroupNorm and LayerNorm layers, but the network has none.",
            'Write your own method, and give it as adapt: "file.py:function".',
            code="no_norm_parameters",
        )
    optimizer = torch.optim.Adam([weight.requires_grad_() for weight in weights], step.lr)

    def tent(inputs: torch.Tensor) -> torch.Tensor:
        for _ in range(updates_per_batch):
            logits = network(inputs)
            optimizer.zero_grad()
            entropy = -(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()
            entropy.backward()
            optimizer.step()
        return logits

    return tent


def _build_custom_classifier(step: CustomAdapt, network: Network, context: StepContext) -> AdaptiveClassifier:
    """Call the user's function, which either modifies the module in place or returns a callable to use instead."""
    returned = context.user_code.call(step.adapt, network.module, **copy_arguments(step.options))
    if not (returned is None or callable(returned)):
        raise InputError(
            f"{step.adapt} returned a value of type {type(returned).__name__}, which cannot be called.",
            "Change the module in place and return None, or return a module or function that maps a batch of inputs "
            "to logits.",
            code="invalid_adaptation_result",
        )

    def classify(inputs: torch.Tensor) -> torch.Tensor:
        with report_user_errors(step.adapt):
            # The network prepares the inputs and extracts the logits as usual, but calls this in place of its module.
            return network.logits_with_module_replaced(network.module if returned is None else returned, inputs)

    return classify


@dry_run_step.register
def _dry_run_adaptation(
    step: AdaptationStep, intervened_model: IntervenedModel, context: StepContext
) -> IntervenedModel:
    split_view = intervened_model.view("test")
    first_ids = torch.arange(min(len(split_view), step.batch, _DRY_RUN_BATCH_SIZE), device=split_view.ids.device)
    _run_stream(step, intervened_model, dataclasses.replace(split_view, ids=first_ids), [first_ids], context)
    return intervened_model


# This asks whether a step makes one random draw that affects all test examples at once, unlike independent noise for
# each image. The order of the stream is such a draw, if the outputs depend on it.
@randomness_affects_whole_test_set.register
def _adaptation_randomness_affects_whole_test_set(
    step: CustomAdapt, intervened_model: IntervenedModel, context: StepContext
) -> bool:
    """Return whether a user-defined adaptation depends on the seed.

    A short stream is run twice, the second time with another seed and with its batches in reverse order.
    """
    split_view = intervened_model.view("test")
    first_ids = torch.arange(
        min(len(split_view), 2 * step.batch, 2 * _DRY_RUN_BATCH_SIZE), device=split_view.ids.device
    )
    split_view = dataclasses.replace(split_view, ids=first_ids)
    batches = first_ids.chunk(2)
    reseeded_model = dataclasses.replace(intervened_model, seed=intervened_model.seed + 1)
    outputs = _run_stream(step, intervened_model, split_view, batches, context)
    reseeded_outputs = _run_stream(step, reseeded_model, split_view, batches[::-1], context)
    return tensors_differ(outputs, reseeded_outputs, tolerance=1e-5)


@validate_step.register
def _validate_adaptation(step: AdaptationStep, model_context: ModelContext, usage: StepUsage) -> CheckFindings:
    """Reject steps before or after adaptation that cannot be combined with it."""
    if usage.later_steps:
        raise InputError(
            "another step follows test-time adaptation, which must be the last step of a condition.",
            "Move the adaptation to the end of the list of steps.",
            code="step_after_adaptation",
        )
    # A swap modifies the "statistics", and a temperature the "outputs".
    if any(
        earlier_step.modified_part in ("statistics", "outputs") or isinstance(earlier_step, AdaptationStep)
        for earlier_step in usage.earlier_steps
    ):
        raise InputError(
            "test-time adaptation cannot follow a swap, a temperature or another adaptation, because it would undo "
            "that step.",
            "Remove the earlier step. Adaptation may follow ablations and steps that change the inputs.",
            code="adaptation_undoes_step",
        )
    records = model_context.data.records  # Set if the examples are dicts of tensors, such as tokenised texts.
    lengths_may_differ = records and records.is_ragged
    follows_ablation = any(earlier_step.modified_part == "activations" for earlier_step in usage.earlier_steps)
    if lengths_may_differ and follows_ablation:
        raise InputError(
            "test-time adaptation cannot follow an ablation when the inputs are sequences that may differ in length.",
            "Put the ablation and the adaptation in separate conditions.",
            code="adaptation_after_ablation",
        )
    return ()
