"""Test-time adaptation: batch statistics, TENT (Wang et al., 2021), or a user-defined function.

A copy of the network sees the examples as a stream of batches and adapts as it goes. `batch` normalises each batch by
its own statistics. TENT also trains the norm layers' scales and shifts to minimise the entropy of the predictions.

An example's output depends on its batch and on the batches before it. The stream is therefore always the whole test or
training split, whichever part of it is scored. The batches are fixed, and the seed decides only their order.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import torch
from torch import nn

from hypotest.lab.conditions.kind import Means, Use, apply, check, draws_once, rehearse
from hypotest.lab.data.splits import View, view
from hypotest.lab.models.inspection.tracing import differ, norm_layers
from hypotest.lab.models.network import Network
from hypotest.lab.passes.edits import editing, layouts_of
from hypotest.lab.passes.grouped import filled
from hypotest.lab.randomness import global_stream, shuffled_order
from hypotest.lab.setting import Findings, Setting
from hypotest.lab.subjects import Subject
from hypotest.lab.user_code import user_code
from hypotest.spec.blocks import batches_of
from hypotest.spec.conditions.adapt import Adapt, Adaptation, OwnAdapt
from hypotest.spec.conditions.kind import Step
from hypotest.spec.errors import InputError
from hypotest.spec.options import arguments
from hypotest.spec.splits import steps_of

Learner = Callable[[torch.Tensor], torch.Tensor]
"""Returns the logits of a batch, and may update the network from that batch."""

_NORM_TYPES = (nn.modules.batchnorm._BatchNorm, nn.GroupNorm, nn.LayerNorm)


@apply.register(Adapt)
@apply.register(OwnAdapt)
def _apply_adaptation(
    step: Adaptation, intervened_model: Subject, earlier_steps: tuple[Step, ...], context: Means
) -> Subject:
    """Return the model with its outputs taken from an adapting copy of the network."""

    @functools.cache
    def compute_stream_outputs(root: str) -> torch.Tensor:
        split_view = intervened_model.view(root)
        batch_numbers = torch.from_numpy(batches_of(len(split_view), step.batch))
        batches = batch_numbers.argsort(stable=True).to(split_view.ids.device).split(batch_numbers.bincount().tolist())
        order = shuffled_order(len(batches), intervened_model.seed, f"stream/{root}", torch.device("cpu"))
        return _run_stream(
            step, intervened_model, split_view, [batches[position] for position in order.tolist()], context
        )

    def get_outputs(split: str) -> torch.Tensor:
        return compute_stream_outputs(steps_of(split)[0])[view(intervened_model.data, split).ids]

    return dataclasses.replace(intervened_model, adapted=get_outputs)


def _run_stream(
    step: Adaptation, intervened_model: Subject, split_view: View, batches: Sequence[torch.Tensor], context: Means
) -> torch.Tensor:
    """Pass the batches through a fresh, adapting copy of the network, and return the logits in the view's order."""
    network = intervened_model.network.copy()
    result = None
    # Finding the layouts takes a forward pass, which must happen before the network starts to adapt.
    layouts_of(network, [place for edit in intervened_model.edits for place in edit.places])
    with (
        global_stream(intervened_model.seed, "adapt", intervened_model.data.device),
        torch.enable_grad(),
        network.arithmetic(),
    ):
        classify = (
            _build_custom_classifier(step, network, context)
            if isinstance(step, OwnAdapt)
            else _build_builtin_classifier(step, network)
        )
        for index in batches:
            with torch.no_grad():
                pixels = split_view.pixels(index)
                edit_hooks = editing(network, intervened_model.edits, split_view, index)
            with edit_hooks:
                result = filled(result, len(split_view), index, classify(pixels).detach())
            context.tick(len(index))
    assert result is not None
    return result


def _build_builtin_classifier(step: Adaptation, network: Network) -> Learner:
    """Set the network up to use batch statistics and, if the step has a learning rate, TENT."""
    assert isinstance(step, Adapt)
    if network.sites or step.adapt == "batch":
        network.require_swappable()
        layers = norm_layers(network.module).values()
        if not layers or not all(isinstance(layer, _NORM_TYPES[0]) for layer in layers):
            remedy = "Adapt a network with torch's BatchNorm layers, or write the method as file.py:function."
            raise InputError("the network has no norm layers that can use the statistics of a batch.", remedy)
    network.use_batch_statistics(True)
    if not (step.lr and step.steps):
        return torch.no_grad()(network.__call__)
    network.module.requires_grad_(False)
    weights: list[nn.Parameter] = []
    for layer in network.module.modules():
        if isinstance(layer, _NORM_TYPES):
            weights.extend(layer.parameters(recurse=False))
    if not weights:
        remedy = "TENT trains those of BatchNorm, GroupNorm and LayerNorm. Write another method as file.py:function."
        raise InputError("the network's norm layers have no scales or shifts.", remedy)
    optimizer = torch.optim.Adam([weight.requires_grad_() for weight in weights], step.lr)
    steps = step.steps

    def tent(pixels: torch.Tensor) -> torch.Tensor:
        for _ in range(steps):
            logits = network(pixels)
            optimizer.zero_grad()
            entropy = -(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()
            entropy.backward()
            optimizer.step()
        return logits

    return tent


def _build_custom_classifier(step: OwnAdapt, network: Network, context: Means) -> Learner:
    """Call the user's function, which either modifies the module in place or returns a callable to use instead."""
    returned = context.code.call(step.adapt, network.module, **arguments(step.options))
    if not (returned is None or callable(returned)):
        remedy = "Return nothing, or a module or function that takes a batch of inputs and gives its logits."
        raise InputError(f"{step.adapt} returned a {type(returned).__name__}.", remedy)

    def classify(pixels: torch.Tensor) -> torch.Tensor:
        with user_code(step.adapt):
            return network.through(network.module if returned is None else returned, pixels)

    return classify


@rehearse.register
def _dry_run_adaptation(step: Adaptation, intervened_model: Subject, context: Means) -> Subject:
    split_view = intervened_model.view("test")
    sample_ids = torch.arange(min(len(split_view), step.batch, 8), device=split_view.ids.device)
    _run_stream(step, intervened_model, dataclasses.replace(split_view, ids=sample_ids), [sample_ids], context)
    return intervened_model


@draws_once.register
def _adaptation_has_shared_randomness(step: OwnAdapt, intervened_model: Subject, context: Means) -> bool:
    """Return whether the outputs change with other random numbers and the reverse order of batches."""
    split_view = intervened_model.view("test")
    sample_ids = torch.arange(min(len(split_view), 2 * step.batch, 16), device=split_view.ids.device)
    split_view = dataclasses.replace(split_view, ids=sample_ids)
    batches = sample_ids.chunk(2)
    reseeded_model = dataclasses.replace(intervened_model, seed=intervened_model.seed + 1)
    outputs = _run_stream(step, intervened_model, split_view, batches, context)
    reseeded_outputs = _run_stream(step, reseeded_model, split_view, batches[::-1], context)
    return differ(outputs, reseeded_outputs, 1e-5)


@check.register
def _validate_adaptation(step: Adaptation, model_context: Setting, usage: Use) -> Findings:
    """Reject steps before or after adaptation that cannot be combined with it."""
    if usage.later:
        raise InputError(
            "nothing can follow adaptation, which sees the stream as the other steps leave it.", "Put it last."
        )
    if any(earlier_step.changes in ("statistics", "outputs") or earlier_step.cluster for earlier_step in usage.earlier):
        remedy = "Adapt after steps that change the inputs, or after an ablation."
        raise InputError("adaptation would undo an earlier swap, temperature or adaptation.", remedy)
    records = model_context.data.records
    if records and records.is_ragged and any(earlier_step.changes == "activations" for earlier_step in usage.earlier):
        raise InputError("adaptation on sequences cannot follow an ablation.", "Measure each on its own.")
    return ()
